"""`tools call --output`: a result as files."""

from __future__ import annotations

import json
import os
from base64 import b64decode
from contextlib import suppress
from itertools import count
from mimetypes import guess_extension

import click

from hostcore import File, FileError, HostcoreError, ToolResult
from hostcore.cli import Output
from hostcore_hookspecs.api.media import media_of

from .results import BytesResult


def saved(result: ToolResult, path: str) -> Output | None:
    """Write the result's files, the first to `path`. Gives the rest of it, to be printed."""
    files, others = [], []
    for block in result.content:
        try:
            file = media_of(block)
        except ValueError:
            file, block = None, {"type": "text", "text": "[a file whose base64 is broken]"}
        files += [file] if file else []
        others += [] if file else [block]
    rest = ToolResult(others, result.structured)
    if not files:
        files, rest = [_whole(type(result)(others, result.structured))], ToolResult()
    if path == "-":
        click.echo(files[0].data, nl=False)
        if files[1:]:
            raise HostcoreError(
                f"Only the first of the result's {len(files)} files was written. To save all, "
                "give --output a file's name."
            )
        return None
    rows: list[dict[str, object]] = []
    for file in files:
        place = _free_place(path, file) if rows else path
        try:
            with open(place, "xb" if rows else "wb") as stream:
                stream.write(file.data)
        except OSError as error:
            raise FileError(
                place, f"cannot be saved ({error.strerror}). The tool has run."
            ) from error
        rows.append({"path": place, "media_type": file.media_type, "size": len(file.data)})
    note = "\n".join("Saved {path} ({media_type}, {size:,} bytes).".format(**row) for row in rows)
    data = {"files": rows, "text": rest.text, "structured": rest.structured}
    return Output(data, rest.text or _json(rest), note=note)


def _json(result: ToolResult) -> str:
    data = result.structured
    return "" if data is None else json.dumps(data, indent=2, ensure_ascii=False) + "\n"


def _whole(result: ToolResult) -> File:
    """A result that holds no file, as one."""
    if isinstance(result, BytesResult):
        with suppress(ValueError):  # Redaction has changed it.
            return File(b64decode(result.text, validate=True), "application/octet-stream")
    if text := _json(result):
        return File(text.encode(), "application/json")
    return File(result.text.encode(), "text/plain")


def _free_place(path: str, file: File) -> str:
    """A new name beside `path`. The tool's own name for the file never decides where it goes."""
    stem, kind = os.path.splitext(path)[0], file.media_type.partition(";")[0]
    suffix = guess_extension(kind, strict=False) or f".{kind.partition('/')[2][:20]}"
    places = (f"{stem}-{number}{suffix}" for number in count(2))
    return next(place for place in places if not os.path.lexists(place))
