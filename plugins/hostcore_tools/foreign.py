"""Other libraries' objects in a result. They are known by name or method, and none is imported."""

from __future__ import annotations

import dataclasses
import os
import re
from collections import UserString
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set, ValuesView
from functools import lru_cache
from io import BytesIO, StringIO
from types import SimpleNamespace
from typing import Any

from hostcore import File, ToolFailedError, ToolResult

_MCP_BLOCKS = {"TextContent", "ImageContent", "AudioContent", "EmbeddedResource", "ResourceLink"}
# The MCP SDK's and FastMCP's `Image`, `Audio`, `File` and `ToolResult`.
_TO_MCP = ("to_image_content", "to_audio_content", "to_resource_content", "to_mcp_result")
# Arrays and tables, whose text leaves out the middle: numpy and torch, polars, pyarrow.
_TO_LIST = ("tolist", "to_dicts", "to_pylist", "to_list")
_PNG_MODES = ("1", "L", "LA", "I;16", "P", "RGB", "RGBA")
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+>")


def _classes(kind: type, *packages: str) -> set[str]:
    """The names of the type's classes that come from these packages."""
    return {c.__name__ for c in kind.__mro__ if c.__module__.partition(".")[0] in packages}


@lru_cache(256)
def content_reader(kind: type) -> Callable[[Any], ToolResult | None] | None:
    """What makes content of this type's values, if they are such as images or MCP's objects."""
    if issubclass(kind, ToolResult):
        return lambda result: result
    if issubclass(kind, File):
        return lambda file: ToolResult([file.block()])
    if methods := [method for method in _TO_MCP if hasattr(kind, method)]:
        return lambda value: _from_mcp(getattr(value, methods[0])())
    if _classes(kind, "mcp", "mcp_types") & {*_MCP_BLOCKS, "CallToolResult"}:
        return _from_mcp
    if "BinaryContent" in _classes(kind, "pydantic_ai"):
        return lambda value: _media(value.data, value.media_type)
    if "Image" in _classes(kind, "PIL"):
        return _picture
    if "Figure" in _classes(kind, "matplotlib"):
        return _figure
    return _notebook_image if hasattr(kind, "_repr_png_") else None


def content_of(value: Any) -> ToolResult | None:
    """An image, a sound, a file or one of MCP's own objects, as content; None for anything else."""
    read = content_reader(type(value))  # type: ignore[arg-type]
    return read(value) if read else None


def _figure(figure: Any) -> ToolResult:
    figure.savefig(file := BytesIO(), format="png")
    return _media(file.getvalue(), "image/png")


def _notebook_image(value: Any) -> ToolResult | None:
    return _media(png, "image/png") if isinstance(png := value._repr_png_(), bytes) else None


def _from_mcp(value: Any) -> ToolResult:
    if isinstance(value, list | tuple):  # FastMCP's blocks, or those with structured data.
        return ToolResult(*value) if isinstance(value, tuple) else ToolResult(value)
    data = value.model_dump(mode="json", by_alias=True, exclude_none=True)
    if "content" not in data:
        return ToolResult([data])
    result = ToolResult(data["content"], data.get("structuredContent"), data.get("_meta"))
    if data.get("isError"):
        raise ToolFailedError(result.text or "The tool failed, and gave no reason.", result)
    return result


def _picture(image: Any) -> ToolResult:
    if image.mode in ("I", "F"):  # A conversion would clip its values.
        raise ValueError(f"no image format holds the mode {image.mode!r}. Convert the image first.")
    file, is_animated = BytesIO(), getattr(image, "is_animated", False)
    if image.mode not in _PNG_MODES:
        image = image.convert("RGBA" if image.mode[-1] in "Aa" else "RGB")
    image.save(file, "PNG", save_all=is_animated, exif=image.info.get("exif"))
    return _media(file.getvalue(), "image/png")


def _media(data: bytes, mime_type: str) -> ToolResult:
    return ToolResult([File(data, mime_type).block()])


def simpler(value: Any) -> Any:
    """One step towards JSON data. An iterator stands for a list."""
    kind = type(value)
    if isinstance(value, BytesIO | StringIO):
        return value.getvalue()
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, SimpleNamespace):
        return vars(value)
    if not hasattr(kind, "__pydantic_serializer__"):
        if dataclasses.is_dataclass(kind):
            return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        if fields := getattr(kind, "__attrs_attrs__", None):
            return {field.name: getattr(value, field.name) for field in fields if field.repr}
    if tables := _classes(kind, "pandas") & {"DataFrame", "Series"}:
        # The one layout that keeps the index, and columns of the same name.
        return (value.to_frame() if "Series" in tables else value).to_dict("split")
    if _classes(kind, "pandas") & {"NAType", "NaTType"}:
        return None
    if _classes(kind, "numpy") and getattr(getattr(value, "dtype", None), "kind", "") in (*"mM",):
        value = value.astype(str)  # Times in nanoseconds would become bare numbers.
    for method in _TO_LIST:
        if hasattr(kind, method):
            return getattr(value, method)()
    if "Row" in _classes(kind, "sqlite3") and len(named := dict(value)) == len(value):
        return named
    is_text = isinstance(value, str | UserString)
    if isinstance(value, Iterator | Sequence | Set | ValuesView) and not is_text:
        return iter(value)
    return value


def last_resort(value: Any) -> Any:
    """An unknown object's own text, or its items. Python's `<name at 0x...>` tells nothing."""
    has_text = any("__str__" in vars(kind) for kind in type(value).__mro__[:-1])
    if not has_text and isinstance(value, Iterable) and not isinstance(value, type):
        if hasattr(value, "keys") and hasattr(value, "__getitem__"):
            return dict(value)  # Its items are only its keys.
        return iter(value)
    text = str(value)
    if _ADDRESS.search(text) or (text[:1] + text[-1:] == "<>" and not has_text):
        raise TypeError(
            f"it holds an object of type {type(value).__name__}, which has no meaningful text. "
            "The tool must return data, text or an image: tell its author."
        )
    return text
