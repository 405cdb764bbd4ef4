"""All the checks of one plugin."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path

from hostcore import Finding, HostcoreError
from hostcore.text import count, did_you_mean
from hostcore_hookspecs.hooks import SPECS

from ..children import Answer, ChildError, Children
from ..report import Row, milliseconds, rows_of
from .inspection import inspect_plugin
from .sampling import IMPORTS_BEGIN
from .statics import static_findings, take_sample
from .target import Target

SLOW_AT_EVERY_START = 0.1
SLOW_ON_FIRST_USE = 0.25


def review(name: str, project: Path) -> list[Row]:
    rows: list[Row] = []
    with Children(project) as children:
        try:
            rows.extend(_rows(children, name))
        except ChildError as error:
            fix = (
                "Importing a plugin and calling its hooks must not wait, or end the process. "
                "The other active plugins run too, so one of them may be the cause."
            )
            rows += rows_of("loading", [Finding(f"It cannot be examined: {error}.", fix)])
    return [row._replace(origin=name) for row in rows]


def _rows(children: Children, name: str) -> Iterator[Row]:
    inspection = children.call(inspect_plugin, name, str(children.project)).data
    if "refusal" in inspection:
        raise HostcoreError(inspection["refusal"])
    yield from (Row(*fields) for fields in inspection["rows"])
    if not inspection["target"]:
        return
    target = Target(*inspection["target"])
    first = take_sample(children, target)
    if "failure" in first.data:
        if inspection["loads"]:
            message = f"In a fresh process, importing it raises {first.data['failure']}."
            fix = "Make it import all that it needs, and read no file in the working folder."
            yield from rows_of("import", [Finding(message, fix)])
        return
    yield from rows_of("hooks", map(_unknown_hook, first.data["unknown"]))
    if inspection["starts"] and first.data["skills"]:
        yield from rows_of("skills", _skills(children, first.data["skills"]))
    yield from rows_of("static", static_findings(children, target, first.data))
    yield from rows_of("import", [_import_time(children, target, first)])


def _unknown_hook(name: str) -> Finding:
    known = list(SPECS)
    return Finding(
        f"{name} is named like a hook, but there is no such hook.{did_you_mean(name, known)}",
        "Correct its name and mark it with @hookimpl, or name it otherwise.",
    )


def _skills(children: Children, folders: list[str]) -> list[Finding]:
    """The skills plugin has the rules, and its command is the way to them."""
    command = ("-m", "hostcore", "skills", "check", *folders, "--format", "json")
    try:
        remarks = children.python(*command).data
    except ChildError as error:
        fix = f"Run `hostcore skills check {folders[0]}`."
        return [Finding(f"Its skills cannot be checked: {error}.", fix, "warning")]
    findings = [
        Finding(
            f"{remark['file']}{f', line {line}' if (line := remark['line']) else ''}: "
            f"{remark['message']}",
            "Correct that file.",
            remark["level"],
        )
        for remark in remarks
    ]
    good = f"The Agent Skills rules hold in {count(len(folders), 'folder')}."
    return findings or [Finding(good, level="ok")]


def _import_time(children: Children, target: Target, first: Answer) -> Finding:
    eager = first.data["eager"]
    is_deferred = target.root in ("built-in", "package") and not eager
    limit = SLOW_ON_FIRST_USE if is_deferred else SLOW_AT_EVERY_START
    best = first
    if best.data["seconds"] > limit:  # The machine may have been busy.
        again = take_sample(children, target)
        best = again if again.data.get("seconds", float("inf")) < best.data["seconds"] else best
    when = "on first use" if is_deferred else "at every start"
    message = f"Importing it takes {milliseconds(best.data['seconds'])}, {when}."
    if best.data["seconds"] <= limit:
        return Finding(message, level="ok")
    fix = "Import heavy libraries, and do slow work, inside the functions that need them."
    if target.root == "package" and eager and "hostcore_start" not in eager:
        fix += f" With @static on {', '.join(eager)}, start-up would not import it at all."
    heavy = _heaviest(best.stderr, target.package, limit / 5)
    return Finding(f"{message} That is slow.{heavy}", fix, "warning")


def _heaviest(log: str, package: str, least: float) -> str:
    """The libraries that cost most, from the lines that `-X importtime` prints."""
    seconds: dict[str, float] = {}
    lines = re.findall(r"(?m)^import time: +\d+ \| +(\d+) \| +(\w+)", log.split(IMPORTS_BEGIN)[-1])
    for microseconds, library in lines:
        if library != package and int(microseconds) / 1e6 > seconds.get(library, least):
            seconds[library] = int(microseconds) / 1e6
    worst = sorted(seconds, key=seconds.__getitem__, reverse=True)[:3]
    shares = ", ".join(f"{library} ({milliseconds(seconds[library])})" for library in worst)
    return shares and f" It imports {shares}."
