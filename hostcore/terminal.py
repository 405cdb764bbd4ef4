"""Questions for the user, put on the terminal itself, since standard input may be a pipe."""

import asyncio
import json
import os
import sys
import threading
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Self

import click

from hostcore import schemas, threads
from hostcore.text import inert, one_line
from hostcore_hookspecs.api.tools import Question

__all__ = ["Terminal", "open_browser"]

_YES_OR_NO = {"y": True, "yes": True, "n": False, "no": False}


class Terminal:
    """The terminal of a user who can answer questions."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._reading: asyncio.Task[bytes] | None = None

    @classmethod
    def open(cls) -> Self | None:
        """None unless the user can both see a question and answer it."""
        if not sys.stderr.isatty():
            return None
        if sys.stdin and sys.stdin.isatty():
            return cls(sys.stdin.fileno())
        try:
            return cls(os.open("CONIN$" if os.name == "nt" else "/dev/tty", os.O_RDONLY))
        except OSError:
            return None

    def discard_typed(self) -> None:
        """What was typed before a question was shown is no answer to it."""
        if sys.platform == "win32":
            import msvcrt

            while msvcrt.kbhit():
                msvcrt.getwch()
        else:
            import termios

            with suppress(termios.error):
                termios.tcflush(self._descriptor, termios.TCIFLUSH)

    async def line(self, prompt: str) -> str | None:
        """None at the end of input (Ctrl-D)."""
        click.echo(prompt, nl=False, err=True)
        # A read cannot be stopped, so one left by a question that timed out serves the next.
        if self._reading is None or self._reading.done():
            self._reading = asyncio.create_task(threads.in_thread(self._read))
        if line := await asyncio.shield(self._reading):
            encoding = os.device_encoding(self._descriptor) or "utf-8"  # A console's code page.
            return line.decode(encoding, "surrogateescape").strip()
        click.echo(err=True)
        return None

    def _read(self) -> bytes:
        with suppress(OSError):
            return os.read(self._descriptor, 65536)
        return b""

    async def answer(self, question: Question) -> Any:
        click.echo(inert("\n".join(filter(None, (question.message, question.url)))), err=True)
        if question.url:
            return await self._value("Continue", {"type": "boolean"}) or None
        schema = question.schema or {"type": "string"}
        if "properties" not in schema:
            return await self._value("Answer", schema)
        answers, required = {}, schema.get("required", ())
        for name, field in schema["properties"].items():
            value = await self._value(field.get("title", name), field)
            if value is not None:
                answers[name] = value
            elif name in required:
                return None
        return answers

    async def _value(self, label: str, schema: Mapping[str, Any]) -> Any:
        """The default, or else None, for an empty line."""
        validator = schemas.validator(schema)
        choices = "/".join(map(str, schema.get("enum", ())))
        kind = schema.get("type", "JSON")
        hint = choices or ("y/n" if kind == "boolean" else kind)
        while text := await self.line(f"{one_line(f'{label} [{hint}]')}: "):
            data: Any = _YES_OR_NO.get(text.lower(), text)
            with suppress(ValueError):
                data = json.loads(text)
            for reading in (text, data):
                if validator.is_valid(reading):
                    return reading
            click.echo(one_line(next(validator.iter_errors(data)).message), err=True)
        return None if text is None else schema.get("default")


def open_browser(address: str) -> None:
    import webbrowser

    # Some browsers return only when they are closed.
    threading.Thread(target=webbrowser.open, args=(address,), daemon=True).start()
