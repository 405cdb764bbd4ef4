"""One Markdown file as a prompt."""

from __future__ import annotations

import os
import re
from pathlib import Path

from hostcore import FileError, Prompt, PromptArgument
from hostcore.files import inside, read_text
from hostcore.formats import Document

MAX_FILE_BYTES = 1024 * 1024
ALL_ARGUMENTS = "ARGUMENTS"

_DESCRIPTION_WIDTH = 200


def require_inside(path: Path | str, project: Path | None) -> None:
    if project and not inside(path, project):
        raise FileError(path, "is a link that leaves the project. Copy its content in.")


def read_markdown(file: Path, project: Path | None) -> str:
    """The text of a file that exists, which may be a link only to somewhere in `project`."""
    require_inside(file, project)
    if (text := read_text(file, MAX_FILE_BYTES)) is None:
        problem = "is a link to nothing" if os.path.islink(file) else "has just been removed"
        raise FileError(file, f"{problem}. Restore or remove it.")
    return text


def first_line(body: str) -> str:
    """The description of a prompt that declares none."""
    return body.partition("\n")[0].strip("# \t")[:_DESCRIPTION_WIDTH]


def prompt_from(document: Document, name: str, file: Path, source: str) -> Prompt:
    if not document.body:
        raise FileError(file, "has no text to send. Write some.", document.body_line)
    return Prompt(
        name,
        document.text("description") or first_line(document.body),
        document.body,
        _arguments(document),
        document.text("argument-hint") or document.text("argument_hint"),
        file,
        source,
    )


def _arguments(document: Document) -> tuple[PromptArgument, ...]:
    declared = document.fields.get("arguments")
    if isinstance(declared, list):
        arguments = [_argument(document, index, item) for index, item in enumerate(declared)]
    elif isinstance(declared, dict):
        arguments = [_argument(document, name, item) for name, item in declared.items()]
    else:
        words = document.text("arguments").replace(",", " ").split() if declared else ()
        arguments = list(map(PromptArgument, words))
    seen = {ALL_ARGUMENTS}
    for argument in arguments:
        if argument.name in seen or not re.fullmatch(r"[^\W\d]\w*(-\w+)*", argument.name):
            reason = (
                f"cannot have the argument {argument.name!r}. Give each a name of its own that "
                "starts with a letter, as in `arguments: [file, focus]`."
            )
            raise document.fault("arguments", reason)
        seen.add(argument.name)
    return tuple(arguments)


def _argument(document: Document, place: str | int, item: object) -> PromptArgument:
    """An item of a list, which names itself, or the value under a name in a mapping."""

    def text(*inner: str) -> str:
        return document.text("arguments", place, *inner)

    if not isinstance(item, dict):
        return PromptArgument(place, text()) if isinstance(place, str) else PromptArgument(text())
    optional = "default" in item or text("required").lower() in ("false", "no", "off", "0")
    name = place if isinstance(place, str) else text("name")
    default = "" if item.get("default") is None else text("default")
    return PromptArgument(name, text("description"), default if optional else None)
