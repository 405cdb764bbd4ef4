"""The rules for a plugin's hooks: how they are written, what they return, and what that claims.

The host applies these rules, and so need not know any kind itself.
"""

from __future__ import annotations

import inspect
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any, TypeAlias

import pluggy

from .errors import PluginError
from .hooks import API_VERSION, AWAITED_HOOKS, SPECS, hookimpl, is_static
from .records import (
    DEFAULT_COMMAND,
    Check,
    Command,
    Events,
    Extension,
    PluginRoot,
    Policy,
    Service,
    Setting,
)

Claim: TypeAlias = tuple[str, str]

HOOK_OF = {
    "policy": "hostcore_policy",
    "extension": "hostcore_extend",
    "setting": "hostcore_settings_schema",
    "defaults": "hostcore_settings",
    "provider": "hostcore_providers",
    "tool": "hostcore_tools",
    "skill": "hostcore_skills",
    "prompt": "hostcore_prompts",
    "probe": "hostcore_probes",
    "secret source": "hostcore_secret_sources",
    "command": "hostcore_commands",
    "check": "hostcore_checks",
}
_NAMED_KINDS = ("provider", "tool", "probe", "secret source", "command")


DENY_LISTS = {
    "tool": "deny_tools",
    "model": "deny_models",
    "mcp": "deny_mcp",
    "plugin": "deny_plugins",
    "skill": "deny_skills",
}
"""The field of `Policy` for each kind of name."""


def _api(module: str) -> Any:
    """A built-in's records, imported only once a plugin declares one."""
    return import_module(f"hostcore_hookspecs.api.{module}")


def _wrong(value: object, wanted: str) -> PluginError:
    name = getattr(value, "__name__", None)
    found = f"{type(value).__name__} {name}" if name else f"a value of type {type(value).__name__}"
    return PluginError(f"it gave {found}, not {wanted}.")


def _expect(value: Any, kind: Any, wanted: str) -> Any:
    if not isinstance(value, kind):
        raise _wrong(value, wanted)
    return value


def _names(values: Any, what: str) -> list[str]:
    if isinstance(values, str | Mapping) or not isinstance(values, Iterable):
        raise _wrong(values, f"a list for {what}")
    return [_expect(value, str, f"text in {what}") for value in values]


def _absolute(path: Path, must_be: Callable[[Path], bool], noun: str) -> Path:
    if not (path.is_absolute() and must_be(path)):
        raise PluginError(
            f"it gave {path}, which is not the absolute path of a {noun}. Build the path from "
            f"Path(__file__).parent, and check that the package ships that {noun}."
        )
    return path


def _named(record: Any, kind: Any, wanted: str, *callables: str) -> Any:
    _expect(record, kind, wanted)
    if not _expect(record.name, str, "text as a name"):
        raise PluginError(f"it gave {wanted} with an empty name.")
    for field in callables:
        _expect(getattr(record, field), Callable, f"a function as the {field} of {record.name!r}")
    return record


def _tool(value: Any) -> Any:
    record = _api("tools").marked_tool(value) or value
    return _named(record, _api("tools").Tool, "a @tool function or a Tool", "fn")


def _text(value: Any, kind: type) -> Any:
    if isinstance(value, Path):
        return _absolute(value, os.path.isdir, "folder")
    return _named(value, kind, f"a Path or a {kind.__name__}")


def _command(value: Any) -> Command:
    import click

    _named(value, click.Command, "a click command")
    if value.name != DEFAULT_COMMAND and not re.fullmatch(r"(plugins )?\w[\w.-]*", value.name):
        raise PluginError(f"the command name {value.name!r} is not one word. Rename it.")
    return Command(value.name, "" if value.hidden else value.get_short_help_str(100) or " ", value)


def _setting(value: Any) -> Setting:
    setting: Setting = _expect(value, Setting, "a Setting")
    _expect(setting.key, str, "text as a setting's key")
    _expect(setting.description, str, f"text as the description of {setting.key}")
    if setting.project and setting.secret:
        raise PluginError(f"the setting {setting.key} is secret, so it cannot be project=True.")
    if setting.files is not None and not re.fullmatch(r"[^/\\]+", setting.files):
        raise PluginError(f"the files of {setting.key} must be a glob of names, without folders.")
    _expect(setting.schema, Mapping | None, f"a mapping as the schema of {setting.key}")
    return setting


def _defaults(value: Any) -> Any:
    _expect(value, Mapping | Path, "a mapping or a Path")
    return _absolute(value, os.path.isfile, "file") if isinstance(value, Path) else value


def _policy(value: Any) -> Policy | Path:
    if isinstance(value, Path):
        return _absolute(value, os.path.isfile, "file")
    policy: Policy = _expect(value, Policy, "a Policy or a Path")
    _expect(policy.locked, Mapping, "a mapping for locked")
    lists: dict[str, Any] = {r: _names(getattr(policy, r), r) for r in DENY_LISTS.values()}
    return replace(policy, **lists)


def checked_extension(value: Any) -> Extension:
    extension: Extension = _expect(value, Extension, "an Extension")
    for field in ("methods", "getters", "overview", "prepare"):
        functions = _expect(getattr(extension, field), Mapping, f"a mapping for {field}")
        for name, function in functions.items():
            _expect(function, Callable, f"a function as {field}[{name!r}]")
    for field in ("requests", "approver", "policy_check"):
        _expect(getattr(extension, field), Callable | None, f"a function for {field}")
    _expect(extension.events, Events | None, 'Events("NAME", ...) for events')
    _expect(extension.options, Mapping, "a mapping for options")
    _names(extension.init, "init")
    for service in _expect(extension.services, list | tuple, "a list for services"):
        _expect(service, Service, "a Service")
        _names(service.methods, "methods")
        _names(service.getters, "getters")
    for kind, name in claims_of("extension", [extension]):
        is_python_name = isinstance(name, str) and name.isidentifier() and name[0] != "_"
        if kind in ("member", "event", "option") and not is_python_name:
            raise PluginError(f"the {kind} name {name!r} must be a public Python name.")
    return extension


_SINGLE: dict[str, Callable[[Any], Any]] = {
    "policy": _policy,
    "extension": checked_extension,
    "defaults": _defaults,
}
_EACH: dict[str, Callable[[Any], Any]] = {
    "setting": _setting,
    "provider": lambda value: _named(value, _api("models").Provider, "a Provider"),
    "tool": _tool,
    "skill": lambda value: _text(value, _api("skills").Skill),
    "prompt": lambda value: _text(value, _api("prompts").Prompt),
    "probe": lambda value: _named(value, _api("probe").Probe, "a Probe", "run"),
    "secret source": lambda v: _named(v, _api("secrets").SecretSource, "a SecretSource", "fetch"),
    "command": _command,
    "check": lambda value: _named(value, Check, "a Check", "run"),
}


def records_from(kind: str, result: Any) -> list[Any]:
    """A hook's result as checked records. Raises, with a clause that says what is wrong."""
    if result is None:
        return []
    if kind in _SINGLE:
        return [_SINGLE[kind](result)]
    is_one_record = isinstance(result, str | bytes | Mapping) or hasattr(result, "_fields")
    if is_one_record or not isinstance(result, Iterable):
        raise _wrong(result, "a list")
    return [_EACH[kind](value) for value in result]


def claims_of(kind: str, records: Iterable[Any]) -> Iterator[Claim]:
    for record in records:
        if provider := kind == "tool" and getattr(record, "provider", None):
            yield kind, f"{provider}/{record.name}"
        elif kind in _NAMED_KINDS:
            yield kind, record.name
        elif kind == "setting":
            yield kind, record.key
        elif kind == "extension":
            yield from _extension_claims(record)


def _extension_claims(extension: Extension) -> Iterator[Claim]:
    names: dict[str, Iterable[str]] = {
        "member": [
            *extension.methods,
            *extension.getters,
            *(name for s in extension.services for name in (*s.methods, *s.getters)),
        ],
        "event": extension.events.names if extension.events else (),
        "option": extension.options,
        "init switch": extension.init,
        "service": [service.name for service in extension.services],
        "overview line": extension.overview,
        "preparer": extension.prepare,
        "role": ["approver"] if extension.approver else (),
    }
    return ((kind, name) for kind, group in names.items() for name in group)


def requirements(code: object) -> list[str]:
    """The plugins that `code` requires. Raises if it requires a newer hostcore."""
    version, own = getattr(code, "hostcore_api", API_VERSION), API_VERSION
    if not isinstance(version, int):
        raise PluginError(f"its hostcore_api is {version!r}. Give a number, such as {own}.")
    if version > own:
        raise PluginError(
            f"it was written for hook version {version}, and this hostcore has version {own}. "
            "Upgrade hostcore."
        )
    names = getattr(code, "hostcore_requires", ())
    names = [names] if isinstance(names, str) else names
    if not (isinstance(names, list | tuple | set) and all(isinstance(n, str) for n in names)):
        raise PluginError("its hostcore_requires must be a list of plugin names.")
    return list(names)


def register(
    manager: pluggy.PluginManager, code: object, name: str, root: PluginRoot
) -> dict[str, pluggy.HookImpl]:
    """The hooks of a plugin's `code`, by name. Raises, with a clause that says what is wrong."""
    implemented: set[str] = set()
    # A module's imports and constants are most of its names, and pluggy is slow to rule them out.
    functions = (
        name for name, value in getattr(code, "__dict__", {}).items() if inspect.isroutine(value)
    )
    for attribute in sorted(functions) if inspect.ismodule(code) else dir(code):
        if (options := manager.parse_hookimpl_opts(code, attribute)) is None:
            if attribute in SPECS and inspect.isroutine(inspect.getattr_static(code, attribute)):
                raise PluginError(
                    f"its {attribute} lacks @hookimpl, and would never be called. Add it."
                )
        elif (hook := options.get("specname") or attribute) in implemented:
            raise PluginError(f"it implements {hook} twice. Merge the two.")
        elif hook in SPECS:
            _check_implementation(SPECS[hook], getattr(code, attribute), options)
            implemented.add(hook)
        elif not options.get("optionalhook"):
            from difflib import get_close_matches

            near = " or ".join(map(repr, get_close_matches(hook, SPECS)))
            raise PluginError(f"there is no hook named {hook}.{near and f' Did you mean {near}?'}")
    if "hostcore_policy" in implemented and root != "overlay":
        raise PluginError(
            "only overlays may implement hostcore_policy. Register it in the entry-point group "
            "hostcore.overlays."
        )
    if other := manager.get_name(code):
        raise PluginError(f"it is the same object as the plugin {other!r}. Keep one.")
    try:
        manager.register(code, name)
    except pluggy.PluginValidationError as error:
        raise PluginError(" ".join(str(error).split())) from None
    impls = {hook: reversed(getattr(manager.hook, hook).get_hookimpls()) for hook in implemented}
    return {hook: next(i for i in impls[hook] if i.plugin is code) for hook in sorted(impls)}


def _check_implementation(
    spec: Callable[..., Any], function: Callable[..., Any], options: Mapping[str, object]
) -> None:
    """Refuse what pluggy would let through. Raises, with a clause that says what is wrong."""
    hook = spec.__name__
    for option in ("wrapper", "hookwrapper", "tryfirst", "trylast"):
        if options.get(option):
            raise PluginError(f"its {hook} uses {option}=True, a way to override. Remove that.")
    is_async = inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function)
    if is_async and hook not in AWAITED_HOOKS:
        raise PluginError(f"its {hook} is `async def`, but that hook is synchronous. Use `def`.")
    if hook not in HOOK_OF.values():
        if is_static(function):
            raise PluginError(f"its {hook} is a run-time hook, and cannot be @static. Remove that.")
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise PluginError(f"its {hook} yields, and so would never run. Remove the `yield`.")
    offered = spec.__code__.co_varnames[: spec.__code__.co_argcount]
    for parameter in inspect.signature(function).parameters.values():
        if parameter.name not in offered or parameter.kind is parameter.KEYWORD_ONLY:
            takes = f"only {', '.join(offered)}, by position" if offered else "no arguments"
            raise PluginError(f"its {hook} asks for {parameter.name!r}, but that hook has {takes}.")


def declare_marked_tools(module: Any) -> None:
    """Give a user's file, which needs only its `@tool` functions, the hook that declares them."""
    marked = {
        id(record): record
        for value in vars(module).values()
        if callable(value) and hasattr(value, "hostcore_tool")
        if getattr(value, "__module__", module.__name__) == module.__name__
        if (record := _api("tools").marked_tool(value))
    }
    if marked and "hostcore_tools" not in vars(module):
        module.hostcore_tools = hookimpl(lambda: list(marked.values()))


def contributions(
    hooks: Iterable[str], claims: Iterable[Claim], records: Callable[[str], list[Any]]
) -> dict[str, list[str]]:
    """What a plugin gives, by kind. A hook that declares no names is listed itself."""
    names: dict[str, list[str]] = {}
    for kind, name in claims:
        names.setdefault(kind, []).append(name)
    for kind in ("skill", "prompt", "check"):
        names[kind] = [str(r) if isinstance(r, Path) else r.name for r in records(kind)]
    nameless = (HOOK_OF["policy"], HOOK_OF["defaults"])
    names["hook"] = [hook for hook in hooks if hook not in HOOK_OF.values() or hook in nameless]
    return {kind: group for kind, group in names.items() if group}


def headline(given: Mapping[str, Sequence[str]]) -> list[str]:
    """A plugin's `contributions` in a few words, such as `2 tools`."""
    words = []
    kinds = ("provider", "tool", "skill", "prompt", "command", "member", "setting", "probe")
    for kind in (*kinds, "secret source"):
        if number := len(given.get(kind, ())):
            noun = f"{kind} source" if kind in ("skill", "prompt") else kind
            words.append(f"{number} {noun}{'s' * (number > 1)}")
    plainer = {HOOK_OF["policy"]: "policy", HOOK_OF["defaults"]: "defaults"}
    return words + [plainer.get(hook, hook) for hook in given.get("hook", ())]
