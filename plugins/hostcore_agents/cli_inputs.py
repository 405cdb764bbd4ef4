"""What `hostcore ask` reads besides its words: piped text, attachments, a schema and options."""

from __future__ import annotations

import json
import os
import re
import stat
import sys
import threading
from collections.abc import Iterable
from contextlib import suppress
from importlib import import_module
from typing import TYPE_CHECKING, Any

import click

from hostcore.cli import style
from hostcore.files import clean, decode
from hostcore.paths import absolute

if TYPE_CHECKING:
    from hostcore import File

MAX_INPUT_BYTES = 16 * 1024 * 1024
_QUIET_INPUT_SECONDS = 3
# A pipe has no name, and a downloaded image often has the wrong one.
_STARTS = {
    "image/png": rb"\x89PNG",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"(?s)RIFF....WEBP",
    "audio/wav": rb"(?s)RIFF....WAVE",
    "audio/mpeg": rb"ID3[\2-\4]|\xff[\xf2\xf3\xfb]",
    "application/pdf": rb"%PDF-",
}
_TYPES = {"str": "string", "int": "integer", "float": "number", "bool": "boolean"}


def note(text: str) -> None:
    click.echo(style(text, dim=True), err=True)


def _limited(data: bytes, what: str) -> bytes:
    if len(data) > MAX_INPUT_BYTES:
        raise click.UsageError(f"{what} is over {MAX_INPUT_BYTES:,} bytes. Send less.")
    return data


def _piped_bytes() -> bytes:
    if sys.stdin is None or sys.stdin.isatty():
        return b""
    if stat.S_ISFIFO(os.fstat(sys.stdin.fileno()).st_mode):
        # The import is most of our own time, and the program before us may still be at work.
        with suppress(ImportError):  # The run will say what to install.
            import_module("pydantic_ai")
    text = "Waiting for the piped input to end. If there is none, add </dev/null."
    reminder = threading.Timer(_QUIET_INPUT_SECONDS, note, [text])
    reminder.start()
    try:
        return _limited(sys.stdin.buffer.read(MAX_INPUT_BYTES + 1), "The piped input")
    finally:
        reminder.cancel()


def piped() -> str:
    """The text on standard input; none from a terminal."""
    try:
        return decode(_piped_bytes()).replace("\r\n", "\n")
    except UnicodeDecodeError as error:
        advice = "Convert it first or, for an image or a PDF, add: -a -"
        raise click.UsageError(f"The piped input is not UTF-8 text. {advice}") from error


def _read(path: str) -> bytes:
    """A file, or a pipe such as the shell's `<(...)`."""
    if re.match(r"https?://", path):
        raise click.UsageError("ask downloads nothing. Save the file, or pipe it in and add: -a -")
    try:
        with absolute(path).open("rb") as file:
            return _limited(file.read(MAX_INPUT_BYTES + 1), repr(path))
    except OSError as error:
        raise click.UsageError(f"{path!r} cannot be read ({error.strerror}).") from error


def attachment(path: str) -> File | str:
    """A file under the type that its content has; a text with its name. `-` is standard input."""
    import mimetypes

    from hostcore import File

    data, name = (_piped_bytes(), "The piped input") if path == "-" else (_read(path), repr(path))
    if not data:
        raise click.UsageError(f"{name} is empty, so there is nothing to attach.")
    media_type = next((kind for kind, start in _STARTS.items() if re.match(start, data)), None)
    with suppress(UnicodeDecodeError):
        if not media_type and "\0" not in (text := clean(decode(data))):
            return text if path == "-" else f"The file {name}:\n\n{text}"
    media_type = media_type or mimetypes.guess_type(path)[0]
    if not media_type or media_type.startswith("text/"):
        raise click.UsageError(
            f"{name} is not UTF-8 text, nor an image, sound or document of a known kind. "
            "Convert it, or give its name the usual ending."
        )
    return File(data, media_type)


def schema(given: str) -> dict[str, Any]:
    """A JSON Schema: itself, in a file, or as fields such as `name, age int: in years`."""
    is_path = os.path.isfile(given) or re.fullmatch(r"[^{,:\n]*[./][^,:\n]*|[A-Z]:\\.*", given)
    try:
        text = (clean(decode(_read(given))) if is_path else given).strip()
        found = json.loads(text) if text.startswith(("{", "[")) else _fields(text)
        json.dumps(found, allow_nan=False)  # Python reads NaN, which no vendor does.
    except (ValueError, RecursionError) as error:
        raise click.UsageError(f"--schema is not valid JSON: {error}.") from error
    if not isinstance(found, dict) or found.setdefault("type", "object") != "object":
        raise click.UsageError("--schema must describe an object. Make this one a property of one.")
    return found


def _fields(text: str) -> dict[str, Any]:
    properties: dict[str, Any] = {}
    for field in [*filter(str.strip, text.split("\n" if "\n" in text else ","))] or [text]:
        parts = re.fullmatch(rf"([\w-]+)(?: +({'|'.join(_TYPES)}))? *(?::(.*))?", field.strip())
        if not parts:
            raise click.UsageError(
                f"--schema cannot read {field.strip()[:80]!r}. Give JSON, a file, or fields such "
                f"as 'name, age int: in years', with the types {', '.join(_TYPES)}."
            )
        properties[parts[1]] = {"type": _TYPES[parts[2] or "str"]}
        if parts[3]:
            properties[parts[1]]["description"] = parts[3].strip()
    return {"type": "object", "properties": properties, "required": [*properties]}


def model_settings(options: Iterable[tuple[str, str]]) -> dict[str, Any]:
    """The values of `-o`. Lists and mappings are JSON; the setting's own type reads the rest."""
    settings: dict[str, Any] = {}
    for name, value in options:
        settings[name] = value
        if value.lstrip().startswith(("[", "{")) or value in ("true", "false"):
            with suppress(ValueError, RecursionError):
                settings[name] = json.loads(value)
    return settings
