"""Images, sounds and files, as tools return them and models are given them."""

from __future__ import annotations

import os
import re
from base64 import b64decode, b64encode
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote, unquote

__all__ = ["Audio", "File", "Image", "media_of"]

_MEDIA_TYPE = re.compile(r"[\w.+-]+/[\w.+-]+(;[ -~]*)?", re.ASCII)
# Vendors refuse these other spellings.
_USUAL = {"image/jpg": "image/jpeg", "audio/x-wav": "audio/wav", "audio/mp3": "audio/mpeg"}
_UNKNOWN = "application/octet-stream"


class File:
    """A file's bytes, with their media type, such as `application/pdf`, and maybe its name."""

    # No dataclass, which pydantic and others would take apart as data.
    __slots__ = ("data", "media_type", "name")
    _example, _prefix = "application/pdf", ""

    def __init__(self, data: bytes, media_type: str, name: str | None = None) -> None:
        kind = type(self).__name__
        if not isinstance(data, bytes | bytearray | memoryview):
            raise TypeError(
                f"{kind} takes bytes, not {type(data).__name__}. For a file on disk, use "
                f"{kind}.from_path(path)."
            )
        spelt = str(media_type).lower()
        if not (_MEDIA_TYPE.fullmatch(spelt) and spelt.startswith(self._prefix)):
            raise ValueError(
                f"{kind} needs a media type such as {self._example!r}, not {media_type!r:.80}."
            )
        self.data = bytes(data)
        self.media_type = _USUAL.get(spelt, spelt)
        self.name = name

    @classmethod
    def from_path(cls, path: str | os.PathLike[str], media_type: str | None = None) -> Self:
        """Read a file. Its extension gives the media type, unless you do."""
        from mimetypes import guess_type

        file = Path(path)
        guessed, compression = guess_type(f"./{file.name}", strict=False)
        media_type = media_type or (None if compression else guessed) or _UNKNOWN
        return cls(file.read_bytes(), media_type, file.name)

    def block(self) -> dict[str, Any]:
        """It as MCP's content block. The media type decides which kind."""
        if (kind := self.media_type.partition("/")[0]) in ("image", "audio"):
            return {
                "type": kind,
                "data": b64encode(self.data).decode(),
                "mimeType": self.media_type,
            }
        uri = f"attachment:{quote(self.name or 'file', safe='', errors='replace')}"
        resource = {"uri": uri, "mimeType": self.media_type}
        if kind == "text" or self.media_type.endswith(("/json", "+json")):
            with suppress(UnicodeDecodeError):  # Every model can read text.
                return {"type": "resource", "resource": {**resource, "text": self.data.decode()}}
        return {"type": "resource", "resource": {**resource, "blob": b64encode(self.data).decode()}}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, File) and all(
            getattr(self, field) == getattr(other, field) for field in File.__slots__
        )

    def __hash__(self) -> int:
        return hash(self.data)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({len(self.data)} bytes, {self.media_type!r})"

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: Any) -> Any:
        """Lets a pydantic model have it as a field."""
        return {"type": "is-instance", "cls": cls}


class Image(File):
    """An image's bytes, with their media type, such as `image/png`."""

    __slots__ = ()
    _example, _prefix = "image/png", "image/"


class Audio(File):
    """A sound's bytes, with their media type, such as `audio/wav`."""

    __slots__ = ()
    _example, _prefix = "audio/wav", "audio/"


def media_of(block: Mapping[str, Any]) -> File | None:
    """The `Image`, `Audio` or `File` in a content block, if any. Bad base64 raises `ValueError`."""
    inner = block.get("resource", block)
    if (encoded := inner.get("data", inner.get("blob"))) is not None:
        spelt = "".join(str(encoded).split())
        data, default = b64decode(spelt + "=" * (-len(spelt) % 4), validate=True), _UNKNOWN
    elif inner is not block and "text" in inner:
        data, default = str(inner["text"]).encode(errors="replace"), "text/plain"
    else:
        return None
    given = str(inner.get("mimeType")).lower()
    media_type = given if _MEDIA_TYPE.fullmatch(given) else default
    name = unquote(re.split("[:/]", str(inner.get("uri", "")))[-1]) or None
    kind = {"image": Image, "audio": Audio}.get(media_type.partition("/")[0], File)
    return kind(data, media_type, name)
