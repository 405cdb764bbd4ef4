"""A tool's result as vendors take it: its text, its images, and the record that holds them."""

from __future__ import annotations

import base64
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from copy import deepcopy
from typing import TYPE_CHECKING, Any

from .media import Image
from .subsets import sendable

if TYPE_CHECKING:
    from .tools import ToolResult, ToolShape

__all__ = ["data_url", "exported", "images_moved", "in_base64", "shown"]

# Any other image would fail its request, and each later one of that conversation.
_IMAGE_TYPES = {
    "image/png": rb"\x89PNG",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8",
    "image/webp": rb"(?s)RIFF....WEBP",
}
_LARGEST_IMAGE = 5 * 1024 * 1024  # In base64.


def in_base64(image: Image) -> str:
    return base64.b64encode(image.data).decode()


def data_url(image: Image) -> str:
    return f"data:{image.media_type};base64,{in_base64(image)}"


def _binary_parts(result: ToolResult) -> Iterator[tuple[bool, Any]]:
    """Whether each image, sound or binary file is an image, and its base64."""
    for block in result.content:
        if block.get("type") in ("image", "audio"):
            yield block["type"] == "image", block.get("data")
        elif isinstance(file := block.get("resource"), Mapping) and "blob" in file:
            yield str(file.get("mimeType")).lower().startswith("image/"), file["blob"]


def _image(encoded: Any) -> Image | None:
    """An image under the type that it really has; None if a vendor would refuse it."""
    with suppress(ValueError, TypeError):
        if len(encoded) <= _LARGEST_IMAGE:
            data = base64.b64decode(encoded)
            for media_type, start in _IMAGE_TYPES.items():
                if re.match(start, data):
                    return Image(data, media_type)
    return None


def shown(result: ToolResult, *, images: bool = True) -> tuple[str, list[Image]]:
    """The text and the images for a model. The text is never blank, which vendors refuse."""
    text, data = result.text, result.structured
    if not text and data is not None:
        text = data if isinstance(data, str) else json.dumps(data, ensure_ascii=False, default=str)
    if not text or text.isspace():
        text = "The result is empty." if result.content else "Done."
    parts = [*_binary_parts(result)]
    found = [_image(encoded) for is_image, encoded in parts if images and is_image]
    if None in found:
        text += "\n[An image is not shown: it must be a PNG, JPEG, GIF or WebP under 3.9 MB.]"
    if not all(is_image for is_image, _ in parts):
        text += "\n[The content of a sound or a binary file is not shown.]"
    return sendable(text), [image for image in found if image]


def images_moved(messages: Iterable[Any], *, keep: bool = True) -> list[Any]:
    """Chat Completions' messages, or Responses' items, with tools' images in user messages.

    Chat Completions takes no image in a tool's message, and nothing between those of one turn.
    Without `keep`, the images are left out.
    """
    moved: list[Any] = []
    held: list[Any] = []
    for message in messages:
        if message.get("role") == "tool":
            field, id_field, text, image = "content", "tool_call_id", "text", "image_url"
        elif message.get("type") == "function_call_output":
            field, id_field, text, image = "output", "call_id", "input_text", "input_image"
        else:
            moved += [{"role": "user", "content": held}, message] if held else [message]
            held = []
            continue
        parts = message[field] if isinstance(message.get(field), list) else []
        if not (images := [part for part in parts if part.get("type") == image]):
            moved.append(message)
            continue
        rest = [part for part in parts if part.get("type") != image]
        moved.append({**message, field: rest or "[image]"})
        if keep:
            held += [
                {"type": text, "text": f"From the call {message.get(id_field)}:"},
                *images,
            ]
    return [*moved, {"role": "user", "content": held}] if held else moved


def exported(
    result: ToolResult, shape: ToolShape, call_id: str | None, name: str | None, failed: bool
) -> dict[str, Any]:
    """`ToolResult.export`."""
    text, images = shown(result, images=shape not in ("openai", "mcp"))
    parts: list[dict[str, Any]]
    match shape:
        case "openai":
            return _given(role="tool", tool_call_id=call_id, content=text)
        case "openai-responses":
            parts = [{"type": "input_image", "image_url": data_url(image)} for image in images]
            output = [{"type": "input_text", "text": text}, *parts] if parts else text
            return _given(type="function_call_output", call_id=call_id, output=output)
        case "anthropic":
            parts = [{"type": "text", "text": text}]
            for image in images:
                source = _given(type="base64", media_type=image.media_type, data=in_base64(image))
                parts.append({"type": "image", "source": source})
            return _given(type="tool_result", tool_use_id=call_id, content=parts, is_error=failed)
        case "gemini":
            parts = [
                {"inlineData": {"mimeType": image.media_type, "data": in_base64(image)}}
                for image in images
                if image.media_type != "image/gif"
            ]
            if len(parts) < len(images):
                text += "\n[An image is not shown: Gemini takes no GIF.]"
            response = {"error" if failed else "output": text}
            answer = _given(id=call_id, name=name, response=response, parts=parts or None)
            return {"functionResponse": answer}
    data, parts = result.structured, [dict(block) for block in result.content]
    record = _given(
        content=parts or ([] if data is None else [{"type": "text", "text": text}]),
        # Clients before 2026-07-28 take only an object.
        structuredContent=dict(data) if isinstance(data, Mapping) else None,
        isError=failed,
        _meta=dict(result.meta) if result.meta else None,
    )
    return deepcopy(record)


def _given(**fields: Any) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if value is not None}
