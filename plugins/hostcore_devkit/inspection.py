"""The part of `plugins check` that loads a plugin in the user's Env, in a child process."""

from __future__ import annotations

import re
from collections.abc import AsyncIterator, Callable, Iterator
from inspect import iscoroutinefunction, unwrap
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from importlib_metadata import EntryPoint

from hostcore import (
    EndpointError,
    Endpoints,
    Env,
    Finding,
    HostcoreError,
    ModelProtocol,
    PluginInfo,
    PromptMembers,
    hookimpl,
)
from hostcore.text import did_you_mean, normalise
from hostcore.tree import format_key, leaves
from hostcore_hookspecs.api.devkit import PolicyAdvice

from .report import Row, rows_of
from .sampling import OVERLAY_GROUP, Target, hooks_of, is_declaration, plugin_entry_points

_SHELL_WORD = r"[A-Za-z0-9][A-Za-z0-9_-]*"
_NAME_RULES = {
    "plugin": (rf"(\w+/)?{_SHELL_WORD}", "ASCII letters, digits, `_` and `-`"),
    "provider": (r"[a-z0-9][a-z0-9_-]*", "lowercase ASCII letters, digits, `_` and `-`"),
    "setting": (r"[a-z0-9_.*]+", "snake_case"),
    "skill": (r"(?=.{1,64}$)[a-z0-9]+(-[a-z0-9]+)*", "up to 64 lowercase letters, digits and `-`"),
    "prompt": (r"[\w:.-]+", "letters, digits, `_` and `-`"),
}
# Anthropic refuses a whole request for one other name.
_ARGUMENT = r"[A-Za-z0-9_.-]{1,64}"
_CHAT_PROTOCOLS = ("openai", "anthropic", "gemini", "ollama")


def lint(env: Env, info: PluginInfo) -> list[Row]:
    """What the host accepts from a plugin, but its users would trip over."""
    if info.status != "active":
        return []
    own = {
        kind: [record for plugin, record in env.declared(kind) if plugin.name == info.name]
        for kind in ("tool", "provider", "setting", "skill", "prompt", "defaults")
    }
    names = [*_names(info, own), *_argument_names(own["tool"])]
    return [
        *rows_of("names", names or [Finding("Its names are portable.", level="ok")]),
        *rows_of("hooks", _no_contributions(info)),
        *rows_of("tools", _descriptions(own["tool"])),
        *rows_of("providers", _protocols(env, own["provider"])),
        *rows_of("settings", _defaults(env, own["defaults"])),
        *rows_of("prompts", _prompts(env, own["prompt"])),
        *rows_of("policy", env.service(PolicyAdvice).findings(info.name)),
    ]


def _names(info: PluginInfo, own: dict[str, list[Any]]) -> Iterator[Finding]:
    named = [("plugin", info.name), *(("setting", setting.key) for setting in own["setting"])]
    for kind in ("provider", "skill", "prompt"):
        named += [(kind, record.name) for record in own[kind] if not isinstance(record, Path)]
    for kind, name in named:
        pattern, rule = _NAME_RULES[kind]
        if not re.fullmatch(pattern, name):
            yield Finding(f"The {kind} name {name!r} is not portable.", f"Use {rule}.", "warning")


def _argument_names(tools: list[Any]) -> Iterator[Finding]:
    for tool in tools:
        for name in (tool.schema or {}).get("properties", ()):
            if not re.fullmatch(_ARGUMENT, name):
                yield Finding(
                    f"Not every vendor accepts the argument {name!r} of the tool {tool.name!r}.",
                    "Use up to 64 ASCII letters, digits, `_`, `.` or `-`.",
                )


def _no_contributions(info: PluginInfo) -> Iterator[Finding]:
    has_files = info.folder and any(Path(info.folder, n).exists() for n in ("themes", "AGENTS.md"))
    if not (info.contributions or has_files):
        yield Finding(
            "It gives nothing.",
            "Return its tools or other records from a @hookimpl function, in the module that its "
            "entry point names.",
            "warning",
        )


def _descriptions(tools: list[Any]) -> Iterator[Finding]:
    for tool in tools:
        if not tool.description.strip():
            message = f"The tool {tool.name!r} has no description, so models must guess its use."
            yield Finding(message, "Give its function a docstring.", "warning")


def _protocols(env: Env, providers: list[Any]) -> Iterator[Finding]:
    if (endpoints := env.service(Endpoints, None)) is None:
        return
    for provider in providers:
        whose = f"The protocol of the provider {provider.name!r}"
        try:
            name, protocol = endpoints.protocol(provider)
        except EndpointError as error:
            yield Finding(str(error), "Name another provider, or give a ModelProtocol class.")
            continue
        except Exception as error:
            fix = "Its class must take no arguments."
            yield Finding(f"{whose} cannot be made ({type(error).__name__}: {error}).", fix)
            continue
        models = type(protocol).models
        if models is ModelProtocol.models or not iscoroutinefunction(unwrap(models)):
            fix = "Give it `async def models(self, api)`, which returns a list."
            yield Finding(f"{whose} cannot list models.", fix)
        if not (hasattr(protocol, "wire") or name in _CHAT_PROTOCOLS):
            yield Finding(
                f"{whose} cannot chat, so `hostcore ask` and agents cannot run its models.",
                f"Give it a `wire` method, or a `name` among {', '.join(_CHAT_PROTOCOLS)}.",
                "warning",
            )


def _defaults(env: Env, records: list[Any]) -> Iterator[Finding]:
    declared = env.settings_schema()
    for data, _ in records:
        for path, _ in leaves(data) if data else ():
            if not env.settings_store.schema.declares(path):
                key = format_key(path)
                yield Finding(
                    f"It gives a default for {key}, which no active plugin declares."
                    f"{did_you_mean(key, declared)}",
                    "Correct the key, declare it, or depend on the package that does.",
                    "warning",
                )


def _prompts(env: Env, records: list[Any]) -> Iterator[Finding]:
    folders = [str(record) for record in records if isinstance(record, Path)]
    if folders and (prompts := env.service(PromptMembers, None)):
        prompts.prompts()
        for problem in env.problems:
            if problem.startswith(tuple(folders)):
                yield Finding(problem, "Correct that file.")


_AGAIN = "Correct it, and check again."
_PART = "part under test"
_MOST_RECORDS = 100


async def inspect_plugin(name: str, project: str) -> dict[str, Any]:
    """Load a plugin in the user's Env. Gives `rows` and a `target` to sample, or a `refusal`."""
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
    """The entry point of that name, or the only one of the distribution of that name."""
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
    """The later plugins that fail because this one has a name that they want."""
    owner = re.compile(rf"belongs to the (plugin|overlay) {re.escape(repr(info.name))} ")
    return [
        Finding(other.reason, f"If that name must stay, disable {other.name}.")
        for other in plugins
        if other.reason and owner.search(other.reason)
    ]


async def _faults_of_parts(project: str, target: Target) -> AsyncIterator[str]:
    """The faults of each hook and record loaded alone, since the host stops at the first."""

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
                if found := await fault(hook, _hook_returning(record)):
                    yield found


def _records(function: Callable[..., Any]) -> list[Any]:
    try:
        result = function()
    except BaseException:
        return []
    return result if isinstance(result, list) else []


def _hook_returning(record: object) -> Callable[[], list[object]]:
    return hookimpl(lambda: [record])
