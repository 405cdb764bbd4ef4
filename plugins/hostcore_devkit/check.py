"""`hostcore plugins check`, which examines one plugin in fresh processes."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from hostcore import Finding, HostcoreError
from hostcore.text import count, did_you_mean
from hostcore_hookspecs.hooks import SPECS

from .children import Answer, ChildError, Children
from .inspection import inspect_plugin
from .report import Row, milliseconds, rows_of
from .sampling import IMPORTS_BEGIN, Target, sample

_STATIC_FIX = (
    "Remove @static, or decide at run time: in the tool, in its `available=`, or in "
    "hostcore_start. As it is, the index serves one process's result to all the others."
)
_OVER_A_YEAR = 403.3 * 86_400
_HOME_VARIABLES = ("HOME", "USERPROFILE", "HOSTCORE_HOME", "XDG_CONFIG_HOME")
# These zones are 26 hours apart, so their dates always differ.
_FIRST_SAMPLE_VARIABLES = {"PYTHONHASHSEED": "1", "TZ": "WEST+12"}


class Change(NamedTuple):
    """How a process differs from the first. A variable that is None is removed."""

    variables: Mapping[str, str | None] = {}
    cwd: Path | None = None
    clock_shift: float = 0


def take_sample(children: Children, target: Target, *changes: Change) -> Answer:
    """Run `sample` in a fresh process, with `changes` to its surroundings."""
    variables: dict[str, str | None] = {**children.variables, **_FIRST_SAMPLE_VARIABLES}
    for change in changes:
        variables.update(change.variables)
    return children.call(
        sample,
        target,
        sum(change.clock_shift for change in changes),
        variables={name: value for name, value in variables.items() if value is not None},
        cwd=next((change.cwd for change in changes if change.cwd), None),
    )


def _is_flipped(variable: str) -> bool:
    return variable not in _HOME_VARIABLES and not variable.startswith("PYTHON")


def _changes(children: Children, read: list[str]) -> dict[str, Change]:
    home = children.folder / "home"
    home.mkdir()

    def flipped(name: str) -> str | None:
        if name == "PATH":
            return str(home)  # Without one, programs are still found in the system's folders.
        return None if children.variables.get(name) else "1"

    return {
        **{
            f"the variable {name}": Change({name: flipped(name)})
            for name in filter(_is_flipped, read)
        },
        "the home folder": Change(dict.fromkeys(_HOME_VARIABLES, str(home))),
        "the working folder": Change(cwd=children.project),
        "the time": Change({"TZ": "EAST-14"}, clock_shift=_OVER_A_YEAR),
        "the hash seed (the order of a set)": Change({"PYTHONHASHSEED": "2"}),
    }


def static_findings(children: Children, target: Target, first: dict[str, Any]) -> Iterator[Finding]:
    """Whether a plugin's `@static` hooks give the same results in processes that differ."""
    usual: dict[str, dict[str, str]] = first["static"]
    if not usual:
        return

    def differences(*changes: Change) -> set[tuple[str, str]] | None:
        """The records that differ, by hook and name. None if the import fails."""
        try:
            other = take_sample(children, target, *changes).data["static"]
        except (ChildError, KeyError):
            return None
        return {
            (hook, name)
            for hook, records in usual.items()
            for _, name in records.items() ^ other.get(hook, {}).items()
        }

    changes = _changes(children, first["variables"])
    together = differences(*changes.values())
    explained: set[tuple[str, str]] = set()
    findings: list[Finding] = []
    for cause, change in {"chance, the clock or the process": Change(), **changes}.items():
        # Changed all at once, two variables could cancel out, as in `if A and not B`.
        if together is not None and together <= explained and len(first["variables"]) < 2:
            break
        found = differences(change)
        if found is None:
            message = f"Its import fails after a change to {cause}."
            fix = "Read that when it is needed, not on import."
            findings.append(Finding(message, fix, "warning"))
        else:
            findings += _not_static(found - explained, cause)
            explained |= found
    findings += _not_static((together or set()) - explained, "its surroundings")
    # No sample can try every value, so `== "production"` would pass unseen.
    for hook in sorted(usual.keys() - {hook for hook, _ in explained}):
        if asked := ", ".join(filter(_is_flipped, first["asked"][hook])):
            message = f"{hook} is @static, but reads {asked}. Another value may change its result."
            findings.append(Finding(message, _STATIC_FIX, "warning"))
    yield from findings or [Finding(f"The same in every process: {', '.join(usual)}.", level="ok")]


def _not_static(records: set[tuple[str, str]], cause: str) -> Iterator[Finding]:
    for hook in sorted({hook for hook, _ in records}):
        names = sorted(name for owner, name in records if owner == hook and name)
        which = f" ({', '.join(names[:5])})" if names else ""
        yield Finding(f"{hook} is @static, but its result{which} depends on {cause}.", _STATIC_FIX)


SLOW_AT_EVERY_START = 0.1
SLOW_ON_FIRST_USE = 0.25


def review(name: str, project: Path) -> list[Row]:
    """The findings of `hostcore plugins check` for one plugin."""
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
    """The findings of `hostcore skills check`, since the skills plugin has the rules."""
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
    heavy = _slowest_imports(best.stderr, target.package, limit / 5)
    return Finding(f"{message} That is slow.{heavy}", fix, "warning")


def _slowest_imports(log: str, package: str, least: float) -> str:
    """The libraries that cost most, from the lines that `-X importtime` prints."""
    seconds: dict[str, float] = {}
    lines = re.findall(r"(?m)^import time: +\d+ \| +(\d+) \| +(\w+)", log.split(IMPORTS_BEGIN)[-1])
    for microseconds, library in lines:
        if library != package and int(microseconds) / 1e6 > seconds.get(library, least):
            seconds[library] = int(microseconds) / 1e6
    worst = sorted(seconds, key=seconds.__getitem__, reverse=True)[:3]
    shares = ", ".join(f"{library} ({milliseconds(seconds[library])})" for library in worst)
    return shares and f" It imports {shares}."
