"""A command's result: as JSON, as plain text for a pipe, or fitted to a terminal."""

import json
import os
import re
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import IO, Any

import click

from hostcore.text import inert, one_line

_GAP = "  "
_NARROWEST = 12
# A short table has room for more of its last column; a long one is scanned a line a row.
_SHORT_TABLE = 25
_LINES_A_ROW = 3
_STATE_COLOURS = {
    **dict.fromkeys(("failed", "error"), "red"),
    **dict.fromkeys(("denied", "disabled", "refused"), "yellow"),
}


def style(text: str, **how: Any) -> str:
    """Colour, unless `NO_COLOR` is set. `click.echo` drops it where there is no terminal."""
    plain = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    return text if plain else click.style(text, **how)


def width_of(stream: IO[str]) -> int | None:
    """The columns of the terminal that `stream` is, or None if it is none."""
    if not stream.isatty():
        return None
    import shutil

    return shutil.get_terminal_size().columns


def _length(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def shortened(text: str, width: int) -> str:
    if _length(text) <= width:
        return text
    text = text[: width - 1]
    while _length(text) >= width:
        text = text[:-1]
    return text + "…"


def broken(line: str, width: int, indent: int = 0) -> list[str]:
    """One line as several, never breaking a word, which may be a path or address to copy."""
    if len(line) <= width:
        return [line]
    from textwrap import wrap

    margin = " " * indent
    return wrap(
        line, width, subsequent_indent=margin, break_long_words=False, break_on_hyphens=False
    ) or [""]


def wrapped(text: str, width: int | None) -> str:
    """`text` within `width`. A line goes on under its indent, or under its last column."""
    if width is None:
        return text

    def indent(line: str) -> int:
        starts = re.finditer(r"^ *(?:- )?|  +", line[: width // 2])
        return max(start.end() for start in starts)

    lines = text.split("\n")
    return "\n".join(part for line in lines for part in broken(line, width, indent(line)))


def table(titles: list[str], rows: list[list[str]], width: int, wraps: bool) -> str:
    """Rows under their titles. Laid out here since rich takes seconds for thousands of rows."""
    filled = [i for i in range(len(titles)) if not i or any(row[i] for row in rows)]
    titles, *rows = ([cells[i] for i in filled] for cells in (titles, *rows))
    *widths, last = (max(map(_length, column)) for column in zip(titles, *rows, strict=True))
    spare = width - sum(widths) - len(_GAP) * len(widths)
    if widths and spare < min(last, _NARROWEST):
        # Names stay whole, to be copied: one that is too long takes a line of its own.
        narrower = max(widths[0] + spare - min(last, 2 * _NARROWEST), min(widths[0], _NARROWEST))
        spare, widths[0] = spare + widths[0] - narrower, narrower
    room = max(spare, _NARROWEST)
    most = _LINES_A_ROW if wraps and len(rows) <= _SHORT_TABLE else 1

    def lines(cells: list[str], is_header: bool = False) -> Iterator[str]:
        def paint(index: int, cell: str) -> str:
            if is_header:
                return style(cell, bold=True)
            colour = _STATE_COLOURS.get(cell) if index else cell and "cyan"
            return style(cell, fg=colour) if colour else cell

        *first, text = cells
        if first and _length(first[0]) > widths[0]:
            yield paint(0, first[0])
            first[0] = ""
        parts = broken(text, room) if most > 1 else [text]
        if len(parts) > most:
            parts[most - 1 :] = [" ".join(parts[most - 1 :])]
        for part in parts:
            padded = (paint(i, c) + " " * (widths[i] - _length(c)) for i, c in enumerate(first))
            yield _GAP.join([*padded, paint(len(first), shortened(part, room))]).rstrip()
            first = [""] * len(first)

    return "\n".join([*lines(titles, True), *(line for row in rows for line in lines(row))])


def _jsonable(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    if hasattr(value, "__dataclass_fields__"):
        return {name: getattr(value, name) for name in value.__dataclass_fields__}
    if isinstance(value, set | frozenset):
        return sorted(value, key=str)
    if hasattr(value, "isoformat"):
        return value.isoformat()
    return value.value if hasattr(type(value), "__members__") else str(value)


def json_text(data: Any) -> str:
    """`data` as JSON that is inert on a terminal: indented there, one line in a pipe."""
    indent = 2 if sys.stdout.isatty() else None
    return json.dumps(data, indent=indent, default=_jsonable)


class Output:
    """What a command gives: `data` for `--format json`, and `text` for people.

    `text` may be a function, so that JSON output does not pay for it. Without one, text is shown
    as it is and other data as JSON. `wrap` lets a terminal's lines break between words, which suits
    a report but not a value to copy. `note` goes to stderr, and `status` is the exit status.
    """

    def __init__(
        self,
        data: Any,
        text: str | Callable[[], str] | None = None,
        *,
        wrap: bool = False,
        note: str = "",
        status: int = 0,
    ) -> None:
        self.data = data
        self.note = note
        self.status = status
        self._text = text
        self._wrap = wrap

    def text(self) -> str:
        if self._text is not None:
            text = inert(self._text if isinstance(self._text, str) else self._text())
            return wrapped(text, width_of(sys.stdout)) if self._wrap else text
        if not isinstance(self.data, str):
            return inert(json.dumps(self.data, indent=2, ensure_ascii=False, default=_jsonable))
        return inert(self.data) if sys.stdout.isatty() else self.data

    def show(self, as_json: bool) -> None:
        if text := json_text(self.data) if as_json else self.text():
            # A bare value reaches a pipe as it is, escape codes and all.
            verbatim = text is self.data
            click.echo(text, nl=not text.endswith("\n"), color=verbatim or None)
        if self.note and not as_json:
            click.echo(wrapped(inert(self.note), width_of(sys.stderr)), err=True)


class Listing(Output):
    """Rows, each with a `name` and an `origin`. JSON has every field; text has `columns`.

    A column is a field's name, or a title with the function that gives its cell from a row. The
    last column is fitted to a terminal. A pipe gets tab-separated lines without a header.
    """

    def __init__(
        self,
        rows: Sequence[Mapping[str, Any]],
        columns: Sequence[str | tuple[str, Callable[[Any], object]]],
        *,
        when_empty: str = "",
        one_line_a_row: bool = False,
        note: str = "",
        status: int = 0,
    ) -> None:
        super().__init__(rows, note=note if rows else when_empty or note, status=status)
        self._wrap = not one_line_a_row
        self._columns = [
            (column, lambda row, name=column: row.get(name)) if isinstance(column, str) else column
            for column in columns
        ]

    def text(self) -> str:
        rows = [[_cell(get(row)) for _, get in self._columns] for row in self.data]
        width = width_of(sys.stdout)
        if width is None or not rows:
            return "\n".join(map("\t".join, rows))
        titles = [title.replace("_", " ").upper() for title, _ in self._columns]
        return table(titles, rows, width, self._wrap)


def _cell(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list | tuple):
        return ", ".join(map(_cell, value))
    return "" if value is None else one_line(str(value))


_showing: set[object] = set()


def make_way() -> str:
    """What to print before a message, so that it does not land on a spinner's line."""
    return "\r\x1b[2K" if _showing else ""


@contextmanager
def waiting(message: str, after: float = 0.3) -> Iterator[None]:
    """Show a spinner on a terminal after `after` seconds; elsewhere, one line after ten."""
    finished = threading.Event()

    def spin() -> None:
        if not sys.stderr.isatty():
            if not finished.wait(10):
                click.echo(f"{message}...", err=True)
        elif not finished.wait(after):
            from rich.console import Console
            from rich.live import Live
            from rich.spinner import Spinner
            from rich.text import Text

            spinner, console = Spinner("dots", Text(message)), Console(stderr=True)
            diverted = sys.stdout is sys.stderr
            with Live(spinner, console=console, transient=True, redirect_stdout=diverted):
                _showing.add(spinner)
                finished.wait()
            _showing.discard(spinner)

    thread = threading.Thread(target=spin, daemon=True)
    thread.start()
    try:
        yield
    finally:
        finished.set()
        thread.join()
