"""Findings, as `doctor` and `plugins check` print them."""

from __future__ import annotations

import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from hostcore import Finding
from hostcore.cli import Output, broken, style
from hostcore.masking import masked
from hostcore.text import count, one_line

_COLOURS = {"ok": "green", "warning": "yellow", "error": "red"}
LEVELS = tuple(_COLOURS)
_LEVEL_WIDTH = max(map(len, LEVELS))
_NARROWEST = 30


class Row(NamedTuple):
    """A finding, with the `name` of its check and the plugin that is its `origin`."""

    name: str
    origin: str
    level: str
    message: str
    fix: str


def rows_of(name: str, findings: Iterable[Finding], origin: str = "devkit") -> list[Row]:
    return [
        Row(name, origin, found.level, masked(found.message, ()), masked(found.fix, ()))
        for found in findings
    ]


def milliseconds(seconds: float) -> str:
    return f"{max(seconds * 1000, 1):,.0f} ms"


class Report(Output):
    """A table of findings, with the exit status that follows from them."""

    def __init__(self, rows: Sequence[Row], strict: bool) -> None:
        errors, warnings = (sum(r.level == level for r in rows) for level in ("error", "warning"))
        super().__init__(
            [row._asdict() for row in rows],
            note=f"{count(errors, 'error')}, {count(warnings, 'warning')}.",
            status=int(bool(errors or (strict and warnings))),
        )
        self._rows = [Row(*map(one_line, row)) for row in rows]

    def text(self) -> str:
        if sys.stdout.isatty():
            return "\n".join(self._terminal_lines())
        return "\n".join(
            "\t".join((row.level, row.name, row.message, row.fix)).rstrip() for row in self._rows
        )

    def _terminal_lines(self) -> Iterator[str]:
        name_width = max(len(row.name) for row in self._rows)
        margin = _LEVEL_WIDTH + name_width + 4
        room = max(shutil.get_terminal_size().columns - margin, _NARROWEST)
        for row in self._rows:
            first, *rest = broken(row.message, room)
            level = style(row.level.ljust(_LEVEL_WIDTH), fg=_COLOURS[row.level])
            yield f"{level}  {row.name.ljust(name_width)}  {first}"
            for line in (*rest, *(broken(f"Fix: {row.fix}", room) if row.fix else ())):
                yield " " * margin + line
