"""`tools call --output`: a result as files."""

from __future__ import annotations

import json
import os
from base64 import b64decode
from contextlib import suppress
from itertools import count
from mimetypes import guess_extension
from typing import Any

import click

from hostcore import File, FileError, HostcoreError, ToolResult
from hostcore.cli import Output
from hostcore.text import inert
from hostcore_hookspecs.api.media import media_of

from .results import BytesResult


def saved(result: ToolResult, path: str) -> Output | None:
    """Write the result's files, the first to `path`. Gives the rest of it, to be printed."""
    files, others, faults = [], [], []
    for block in result.content:
        try:
            file = media_of(block)
        except ValueError:
            faults.append("The result has a file whose base64 is broken, which was not saved.")
            continue
        files += [file] if file else []
        others += [] if file else [block]
    rest = ToolResult(others, result.structured)
    if not (files or faults):
        if whole := _whole(result):
            files, rest = [whole], ToolResult(_beside_data(result))
        else:
            faults.append("The result has nothing to save.")
    if path == "-" and files[1:]:
        faults.append(
            f"Only the first of the result's {len(files)} files was written. To save all, give "
            "--output a file's name."
        )
    text = rest.text or _json(rest)
    if path == "-":
        click.echo(files[0].data if files else b"", nl=False)
    rows = [] if path == "-" else _written(files, path)
    note = "\n".join("Saved {path} ({media_type}, {size:,} bytes).".format(**row) for row in rows)
    if path != "-" and not faults:
        return Output(
            {"files": rows, "text": rest.text, "structured": rest.structured}, text, note=note
        )
    for line in filter(None, (text, note)):
        click.echo(inert(line), err=True)
    if faults:
        raise HostcoreError(" ".join(dict.fromkeys(faults)))
    return None


def _written(files: list[File], path: str) -> list[dict[str, object]]:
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
    return rows


def _json(result: ToolResult) -> str:
    data = result.structured
    return "" if data is None else json.dumps(data, indent=2, ensure_ascii=False) + "\n"


def _whole(result: ToolResult) -> File | None:
    """A result that holds no file, as one. None if it is empty, or only points elsewhere."""
    if isinstance(result, BytesResult):
        with suppress(ValueError):  # Redaction has changed it.
            return File(b64decode(result.text, validate=True), "application/octet-stream")
    if text := _json(result):
        return File(text.encode(), "application/json")
    is_text = {block.get("type") for block in result.content} == {"text"}
    return File(result.text.encode(), "text/plain") if is_text else None


def _beside_data(result: ToolResult) -> list[Any]:
    """The blocks that say more than the result's data, if it has any, does."""
    if result.structured is None:
        return []
    with suppress(ValueError):
        if json.loads(result.text) == result.structured:
            return []
    return list(result.content)


def _free_place(path: str, file: File) -> str:
    """A new name beside `path`. The tool's own name for the file never decides where it goes."""
    stem, kind = os.path.splitext(path)[0], file.media_type.partition(";")[0]
    suffix = guess_extension(kind, strict=False) or f".{kind.partition('/')[2][:20]}"
    places = (f"{stem}-{number}{suffix}" for number in count(2))
    return next(place for place in places if not os.path.lexists(place))
