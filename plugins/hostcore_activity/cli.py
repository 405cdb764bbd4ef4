"""`hostcore logs`."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from fnmatch import translate
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, get_args

import click

from hostcore import FileError
from hostcore.cli import Listing, Number, Output, env_command, shortened, width_of
from hostcore.text import count, one_line
from hostcore_hookspecs.uses import UseKind

from .logfile import Reader
from .recorder import VERSION, is_whole
from .targets import STDERR, STDOUT, files_of, is_enabled

if TYPE_CHECKING:
    from hostcore import Env

Record: TypeAlias = dict[str, Any]

_SHOWN = 50
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def _moment(_: click.Context, __: object, text: str | None) -> datetime | None:
    if text is None:
        return None
    with suppress(ValueError, OverflowError):
        if ago := re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhdw])", text.strip().lower()):
            return datetime.now(UTC) - timedelta(**{_UNITS[ago[2]]: float(ago[1])})
        return datetime.fromisoformat(text.strip()).astimezone()
    raise click.BadParameter(
        "give an age such as 30m, 2h or 7d, or a time such as 2027-01-31T09:00."
    )


class _Query:
    """What the user wants of the log. It counts the lines that it could not read."""

    def __init__(self, name: str, kind: str | None, failed: bool, since: datetime | None) -> None:
        self.is_narrowed = bool(name or kind or failed or since)
        self._name = name and re.compile(f"{re.escape(name)}\\Z|{translate(name)}", re.IGNORECASE)
        self._kind = kind
        self._failed = failed
        self._since = since
        self._damaged = self._newer = 0

    def records(self, lines: Iterable[bytes]) -> Iterator[Record]:
        for line in lines:
            try:
                record = json.loads(line)
                if record["version"] > VERSION:
                    self._newer += 1
                elif not is_whole(record):
                    self._damaged += 1
                elif self._wants(record):
                    yield record
            except (ValueError, TypeError, KeyError, RecursionError):
                self._damaged += 1

    def _wants(self, record: Record) -> bool:
        began, names = datetime.fromisoformat(record["time"]), (record["name"], record["server"])
        return (
            self._kind in (None, record["kind"])
            and not (self._failed and record["outcome"] == "ok")
            and not (self._since and began < self._since)
            and not (self._name and not any(map(self._name.match, filter(None, names))))
        )

    def problems(self) -> Iterator[str]:
        if self._damaged:
            yield f"Left out of the log: {count(self._damaged, 'damaged line')}."
        if self._newer:
            yield f"Left out of the log: {count(self._newer, 'record')} of a newer hostcore."


def _duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    if seconds >= 1:
        return f"{seconds:.1f} s"
    return f"{seconds * 1000:.{0 if seconds >= 0.01 else 1}f} ms"


def _dollars(cost: float) -> str:
    return f"${cost:,.{2 if cost >= 1 else 4}f}" if cost >= 0.0001 or not cost else "<$0.0001"


def _number(count: int | None) -> str:
    return "unknown" if count is None else f"{count:,}"


def _detail(record: Record) -> str:
    parts = []
    if record["kind"] == "change" and isinstance(change := record["args"], dict):
        fields = change.get("fields")
        what = f": {', '.join(map(str, fields))}" if fields and isinstance(fields, list) else ""
        return f"{change.get('change')}{what}{' (withheld)' if record['rule'] else ''}"
    if error := record["error"]:
        parts += [record["rule"] or error["cause"] or error["type"], error["message"]]
    elif usage := record["usage"]:
        tokens = (
            f"{_number(usage['input_tokens'])} tokens in, {_number(usage['output_tokens'])} out"
        )
        parts += [tokens, usage["cost"] is not None and _dollars(usage["cost"])]
    parts += [record["args"] and json.dumps(record["args"], ensure_ascii=False)]
    return "  ".join(filter(None, parts))


def _listing(records: list[Record], **options: Any) -> Listing:
    width, today = width_of(sys.stdout), datetime.now().date()

    def when(record: Record) -> str:
        moment = datetime.fromisoformat(record["time"]).astimezone()
        if width is None:
            return moment.isoformat(timespec="seconds")
        return f"{moment:%H:%M:%S}" if moment.date() == today else f"{moment:%Y-%m-%d %H:%M}"

    def fitted(field: str, share: int) -> tuple[str, Any]:
        def cell(record: Record) -> str:
            text = one_line(record[field] or "")
            return shortened(text, max(width // share, 8)) if width else text

        return field, cell

    several = width is None or len({record["principal"]["id"] for record in records}) > 1
    return Listing(
        records,
        [
            ("time", when),
            "kind",
            fitted("name", 4),
            "outcome",
            *[("principal", lambda record: record["principal"]["id"])] * several,
            fitted("client", 7),
            ("took", lambda record: _duration(record["seconds"])),
            ("detail", _detail),
        ],
        **options,
    )


def _cost(row: Mapping[str, Any]) -> str:
    if row["cost"] is None:
        return "unknown"
    return _dollars(row["cost"]) + (f" and {row['unpriced']} unpriced" if row["unpriced"] else "")


class _Summary(Output):
    """One table for the models, below one for everything else."""

    def text(self) -> str:
        counts = ["calls", "failed", "refused"]
        times = [
            (title, lambda row, field=f"{title}_seconds": _duration(row[field]))
            for title in ("median", "max", "total")
        ]
        tokens = [
            (title, lambda row, field=f"{title}_tokens": _number(row[field]))
            for title in ("input", "output")
        ]
        models = [row for row in self.data if row["kind"] == "model"]
        others = [row for row in self.data if row["kind"] != "model"]
        tables = (
            Listing(others, ["name", "kind", *counts, *times]),
            Listing(
                models, [("model", lambda row: row["name"]), *counts, *tokens, ("cost", _cost)]
            ),
        )
        return "\n\n".join(filter(None, (table.text() for table in tables)))


class _Following(Output):
    """The latest records, and then each new one, until Ctrl-C. As JSON, one object a line."""

    def __init__(self, file: Path, query: _Query, limit: int) -> None:
        super().__init__(None)
        self._file = file
        self._query = query
        self._limit = limit

    def show(self, as_json: bool) -> None:
        with Reader(self._file) as reader, suppress(KeyboardInterrupt):
            recent = _latest(self._query.records(reader.newest_first()), self._limit)
            self._print(recent, as_json, [])
            for lines in reader.following():
                new = list(self._query.records(lines))
                self._print(new, as_json, recent)
                recent = [*recent, *new][-_SHOWN:]

    def _print(self, records: list[Record], as_json: bool, above: list[Record]) -> None:
        if records and as_json:
            click.echo("\n".join(map(json.dumps, records)))
        elif records:
            # Laid out below the rows that are shown already, so that the columns stay in line.
            lines = _listing([*above, *records], one_line_a_row=True).text().split("\n")
            click.echo("\n".join(lines[-len(records) :] if above else lines))


def _latest(newest_first: Iterable[Record], limit: int | None) -> list[Record]:
    # Records are written as they end, and shown as they began.
    as_written = [*islice(newest_first, limit)][::-1]
    return sorted(as_written, key=lambda record: record["time"])


@click.command()
@click.argument("name", default="")
@click.option("-f", "--follow", is_flag=True, help="Go on showing uses as they end.")
@click.option("--failed", is_flag=True, help="Only the uses that failed or were refused.")
@click.option("--kind", type=click.Choice([*get_args(UseKind), "change"]), help="Only this kind.")
@click.option("--since", metavar="WHEN", callback=_moment, help="An age, such as 2h, or a time.")
@click.option(
    "-n",
    "--limit",
    type=Number(1),
    metavar="N",
    help=f"Only the latest N. By default {_SHOWN} on a terminal or with --follow, else all.",
)
@click.option("--summary", is_flag=True, help="Totals by name, with each model's tokens and cost.")
@env_command
def logs(
    env: Env,
    name: str,
    follow: bool,
    failed: bool,
    kind: str | None,
    since: datetime | None,
    limit: int | None,
    summary: bool,
) -> Output:
    """Show what models, MCP clients and this program have used, oldest first.

    NAME is a glob of a tool, prompt, skill, resource, model or MCP server.
    """
    if follow and summary:
        raise click.UsageError("Choose --follow or --summary, not both.")
    kept = [Path(file) for file in files_of(env) if file not in (STDOUT, STDERR)]
    if not kept:
        where = f"activity.file is {env.settings_store.get('activity.file')}"
        return _listing([], note=f"No file has the log, since {where}.")
    file = next((each for each in kept if each.is_file()), kept[-1])
    query = _Query(name, kind, failed, since)
    if follow:
        return _Following(file, query, limit or _SHOWN)
    is_json = click.get_current_context().params["output_format"] == "json"
    is_cut = not (limit or summary or is_json) and sys.stdout.isatty()
    try:
        with Reader(file) as reader:
            found = islice(query.records(reader.newest_first()), _SHOWN + 1 if is_cut else limit)
            if summary:
                from .summary import summarised

                rows = summarised(found)
            else:
                rows = _latest(found, None)
    except OSError as error:
        raise FileError(file, f"cannot be read ({error.strerror}). Check its access.") from error
    for problem in query.problems():
        env.report(problem)
    notes = []
    if is_cut and len(rows) > _SHOWN:
        del rows[0]
        notes.append(f"These are the latest {_SHOWN}. --limit N shows more.")
    if not rows:
        notes.append("No use matches." if query.is_narrowed else f"Nothing is recorded in {file}.")
    if not is_enabled(env):
        notes.append("The log is off. `hostcore config set activity.enabled true` turns it on.")
    note = "\n".join(notes)
    return _Summary(rows, note=note) if summary else _listing(rows, note=note)
