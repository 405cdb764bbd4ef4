"""In a child: what the host accepts from a plugin, but its users would trip over."""

from __future__ import annotations

import re
from collections.abc import Iterator
from inspect import iscoroutinefunction, unwrap
from pathlib import Path
from typing import Any

from hostcore import (
    EndpointError,
    Endpoints,
    Env,
    Finding,
    ModelProtocol,
    PluginInfo,
    PromptMembers,
)
from hostcore.text import did_you_mean
from hostcore.tree import format_key, leaves

from ..report import Row, rows_of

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
    if info.status != "active":
        return []
    own = {
        kind: [record for plugin, record in env.declared(kind) if plugin.name == info.name]
        for kind in ("tool", "provider", "setting", "skill", "prompt", "defaults")
    }
    names = [*_names(info, own), *_argument_names(own["tool"])]
    return [
        *rows_of("names", names or [Finding("Its names are portable.", level="ok")]),
        *rows_of("hooks", _idleness(info)),
        *rows_of("tools", _descriptions(own["tool"])),
        *rows_of("providers", _protocols(env, own["provider"])),
        *rows_of("settings", _defaults(env, own["defaults"])),
        *rows_of("prompts", _prompts(env, own["prompt"])),
        *rows_of("policy", _locks(env, info)),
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


def _idleness(info: PluginInfo) -> Iterator[Finding]:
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


def _locks(env: Env, info: PluginInfo) -> Iterator[Finding]:
    declared = env.settings_schema()
    for lock in env.policy.locks:
        if lock.overlay == info.name and not env.settings_store.schema.declares(lock.path):
            key = format_key(lock.path)
            yield Finding(
                f"It locks {key}, which no active plugin declares.{did_you_mean(key, declared)}",
                "Correct the key, or depend on the package that reads it.",
                "warning",
            )
