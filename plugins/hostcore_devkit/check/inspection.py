"""In a child: how the plugin fares in the user's Env."""

from __future__ import annotations

import re
from collections.abc import AsyncIterator, Callable
from types import SimpleNamespace
from typing import Any

from importlib_metadata import EntryPoint

from hostcore import Env, Finding, HostcoreError, PluginInfo, hookimpl
from hostcore.text import did_you_mean, normalise

from ..report import Row, rows_of
from .lint import lint
from .sampling import is_declaration
from .target import OVERLAY_GROUP, Target, hooks_of, plugin_entry_points

_AGAIN = "Correct it, and check again."
_PART = "part under test"
_MOST_RECORDS = 100


async def inspect_plugin(name: str, project: str) -> dict[str, Any]:
    """Its `target`, if its code may be run, and `rows`; or a `refusal`."""
    points = plugin_entry_points()
    point = _entry_point(name, points)
    name = point.name if point else name
    try:
        env = await _open(project, name, enabled=True)
    except HostcoreError as error:
        # Without the overlays' policy, it is unknown whether any other plugin may run.
        is_overlay = point and point.group == OVERLAY_GROUP
        target = Target(name, "overlay", point.value) if point and is_overlay else None
        fix = "`hostcore doctor` names every cause. The remaining checks need start-up to work."
        is_own = target and f"overlay {name!r}" in str(error)
        finding = Finding(f"Start-up fails. {error}", _AGAIN if is_own else fix)
        return {
            "target": target,
            "rows": rows_of("loading", [finding]),
            "starts": False,
            "loads": False,
        }
    async with env:
        plugins = env.plugins()
        namesakes = [plugin for plugin in plugins if normalise(plugin.name) == normalise(name)]
        if not namesakes:
            near = did_you_mean(name, (plugin.name for plugin in plugins))
            hint = "`hostcore plugins` lists the names; `pip install -e FOLDER` installs one."
            return {"refusal": f"No plugin is named {name!r}.{near} {hint}"}
        info = namesakes[0]
        if info.status in ("denied", "disabled"):
            return {"refusal": f"The plugin {name!r} is not run here: {info.reason}."}
        target = Target(info.name, info.root, info.file or _module_of(info, points))
        faults = [_clause(plugin.reason) for plugin in namesakes if plugin.reason]
        if info.status == "failed":
            faults += [fault async for fault in _faults_of_parts(project, target)]
        findings = [Finding(fault, _AGAIN) for fault in dict.fromkeys(faults)]
        rows: list[Row] = [
            *rows_of("loading", findings or [Finding(_loads(info), level="ok")]),
            *rows_of("conflicts", _displaced(info, plugins)),
            *lint(env, info),
        ]
        return {"target": target, "rows": rows, "starts": True, "loads": not faults}


def _entry_point(name: str, points: list[EntryPoint]) -> EntryPoint | None:
    """By its own name, or by that of a distribution that has no other."""
    wanted = normalise(name)
    named = [point for point in points if normalise(point.name) == wanted]
    owned = [point for point in points if point.dist and normalise(point.dist.name) == wanted]
    return next(iter(named or (owned if len(owned) == 1 else ())), None)


def _module_of(info: PluginInfo, points: list[EntryPoint]) -> str:
    """Its entry point's value. A built-in that yields its name to a package gains a prefix."""
    own = (point for point in points if point.dist and point.dist.name == info.distribution)
    return next((p.value for p in own if info.name in (p.name, f"hostcore-{p.name}")), "")


async def _open(project: str, name: str, *, enabled: bool, **options: Any) -> Env:
    return await Env.open(project, lazy=True, settings={"plugins": {name: enabled}}, **options)


def _loads(info: PluginInfo) -> str:
    origin = info.file or f"{info.distribution} {info.version}"
    return f"{info.name} ({origin}) loads: its hooks, schemas and claims are accepted."


def _clause(reason: str) -> str:
    """A reason without the plugin's label, which differs between the whole and its parts."""
    clause = reason.split(" failed to load: ", 1)[-1]
    clause = re.sub(r"^The (plugin|overlay) .*?\) (?=claims )", "it ", clause)
    return clause if clause.startswith("hostcore_") else clause[:1].upper() + clause[1:]


def _displaced(info: PluginInfo, plugins: list[PluginInfo]) -> list[Finding]:
    """It keeps a name that a later plugin wants, and that one fails in its stead."""
    owner = re.compile(rf"belongs to the (plugin|overlay) {re.escape(repr(info.name))} ")
    return [
        Finding(other.reason, f"If that name must stay, disable {other.name}.")
        for other in plugins
        if other.reason and owner.search(other.reason)
    ]


async def _faults_of_parts(project: str, target: Target) -> AsyncIterator[str]:
    """The host stops at a plugin's first fault, so offer it each hook and record alone."""

    async def fault(hook: str, function: Callable[..., Any]) -> str | None:
        part = SimpleNamespace(hostcore_name=_PART, **{hook: function})
        try:
            await (await _open(project, target.name, enabled=False, plugins=[part])).close()
        except HostcoreError as error:
            return _clause(str(error)) if _PART in str(error) else None
        return None

    try:
        hooks = hooks_of(target.load())
    except BaseException:
        return  # The host has said why.
    # It would miss the settings and members that the other hooks declare.
    hooks.pop("hostcore_start", None)
    for hook, function in hooks.items():
        if first := await fault(hook, function):
            yield first
            for record in _records(function)[:_MOST_RECORDS] if is_declaration(hook) else ():
                if found := await fault(hook, _giving(record)):
                    yield found


def _records(function: Callable[..., Any]) -> list[Any]:
    try:
        result = function()
    except BaseException:
        return []
    return result if isinstance(result, list) else []


def _giving(record: object) -> Callable[[], list[object]]:
    return hookimpl(lambda: [record])
