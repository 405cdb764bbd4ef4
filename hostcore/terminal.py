"""Questions for the user, put on the terminal itself, since standard input may be a pipe."""

from __future__ import annotations

import asyncio
import json
import os
import sys
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import click

from hostcore import schemas
from hostcore.text import inert, one_line

if TYPE_CHECKING:
    from hostcore_hookspecs.api.tools import Question

__all__ = ["Terminal", "browse", "open_browser"]

_YES_OR_NO = {"y": True, "yes": True, "n": False, "no": False}


class Terminal:
    """The terminal of a user who can answer questions."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._reading: Future[bytes] | None = None

    @classmethod
    def open(cls) -> Terminal | None:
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
        if sys.platform != "win32":
            import termios

            with suppress(termios.error):
                termios.tcflush(self._descriptor, termios.TCIFLUSH)

    async def line(self, prompt: str) -> str | None:
        """None at the end of input (Ctrl-D)."""
        click.echo(prompt, nl=False, err=True)
        # A read cannot be stopped, so one left by a question that timed out serves the next.
        if self._reading is None or self._reading.done():
            self._reading = Future()
            self._reading.set_running_or_notify_cancel()
            threading.Thread(target=self._read, args=[self._reading], daemon=True).start()
        if line := await asyncio.wrap_future(self._reading):
            return os.fsdecode(line).strip()
        click.echo(err=True)
        return None

    def _read(self, into: Future[bytes]) -> None:
        try:
            into.set_result(os.read(self._descriptor, 65536))
        except OSError:
            into.set_result(b"")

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
        hint = choices or {"boolean": "y/n"}.get(
            str(schema.get("type")), schema.get("type", "JSON")
        )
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


def browse(
    address: str, paste: Callable[[str], bool], prompt: str = "Open {}", retry: str = "Try again."
) -> None:
    """Show `address` in `prompt` and in a browser, and offer `paste` each word that is typed."""

    def relay() -> None:
        # Not sys.stdin: a thread left holding its lock would abort the interpreter's exit.
        while typed := os.read(sys.stdin.fileno(), 65536):
            if any(map(paste, os.fsdecode(typed).split())):
                return
            click.echo(retry, err=True)

    click.echo(prompt.format(inert(address)), err=True)
    threading.Thread(target=relay, daemon=True).start()
    # Without a display, Python would start a text browser over this very terminal.
    has_display = sys.platform != "linux" or os.environ.keys() & {"DISPLAY", "WAYLAND_DISPLAY"}
    if os.environ.get("BROWSER") or (has_display and sys.stderr.isatty()):
        open_browser(address)
