"""The hooks, and what a plugin marks them with.

Hooks are called in claim order: built-ins, overlays, packages, the user's files, the embedder's
plugins, by normalised name within each. Only those in `AWAITED_HOOKS` may be async.

A declaration hook takes no arguments and is called at most once per Env, while it opens; with
`@static`, the index answers instead. If it raises, returns the wrong type or claims a name that
is taken, its plugin fails to load: a package or user plugin is left out whole and reported, and
any other fails start-up. Returning `None` declares nothing.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast

import pluggy

if TYPE_CHECKING:
    from .api.models import ModelInfo, Provider
    from .api.probe import Probe
    from .api.prompts import Prompt
    from .api.secrets import SecretSource
    from .api.skills import Skill
    from .api.tools import Tool, ToolContext, ToolInfo
    from .records import Check, Extension, HostEnv, Policy, Setting
    from .uses import Activity, UseKind


__all__ = [
    "API_VERSION",
    "SPECS",
    "Deferred",
    "for_clients",
    "hookimpl",
    "is_static",
    "resolve",
    "static",
]

API_VERSION = 1
"""The hook version of this release. A plugin names its own in `hostcore_api`."""

AWAITED_HOOKS = ("hostcore_tool_check", "hostcore_result_filter", "hostcore_activity")
"""The hooks on the path of a use. An async one runs on the loop, and a sync one in a thread."""

GUARDING_HOOKS = ("hostcore_tool_check", "hostcore_result_filter")
"""The hooks that hold rules. While a plugin that has one has failed, what it guards is refused."""

hookspec = pluggy.HookspecMarker("hostcore")
hookimpl = pluggy.HookimplMarker("hostcore")

_F = TypeVar("_F", bound=Callable[..., Any])
_T = TypeVar("_T")


def static(hook: _F) -> _F:
    """Promise that a declaration hook's result depends on the package's files alone.

    A plugin whose declarations are all static is listed from the index, and imported only when
    one of its callables or run-time hooks is needed.
    """
    hook.__dict__["hostcore_static"] = True
    return hook


def is_static(hook: Callable[..., Any]) -> bool:
    """Whether `hook` carries `@static`."""
    return getattr(hook, "hostcore_static", False) is True


def for_clients(hook: _F) -> _F:
    """Have a `hostcore_activity` hear only of uses with a `client`, so that others cost nothing."""
    hook.__dict__["hostcore_for_clients"] = True
    return hook


class Deferred:
    """A stand-in for a callable in a record from the index. Calling it imports its plugin.

    `preload(step)` does that import ahead of time in the calling thread, if the plugin allows it.
    """

    __slots__ = ("address", "find", "preload")

    def __init__(
        self,
        find: Callable[[Any], Callable[..., Any]],
        address: object,
        preload: Callable[..., None] | None = None,
    ) -> None:
        self.find = find
        self.address = address
        self.preload = preload

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.find(self.address)(*args, **kwargs)


def resolve(value: _T) -> _T:
    """The real object behind a record's callable, for code that inspects it before calling."""
    return cast(_T, value.find(value.address)) if isinstance(value, Deferred) else value


@hookspec
def hostcore_providers() -> Iterable[Provider] | None:
    """Declare model providers. Each name is a claim."""


@hookspec
def hostcore_tools() -> Iterable[Tool | Callable[..., Any]] | None:
    """Declare tools: `@tool` functions or `Tool` records. Each name is a claim.

    A tool whose schema cannot be derived fails its plugin.
    """


@hookspec
def hostcore_skills() -> Iterable[Path | Skill] | None:
    """Declare skills: absolute folders that hold skills, or records.

    Skills are text and layer: a later one of the same name replaces the earlier. Folders are read
    at each use, so a bad skill in one is left out and does not fail the plugin.
    """


@hookspec
def hostcore_prompts() -> Iterable[Path | Prompt] | None:
    """Declare prompts: absolute folders of Markdown files, or records. They layer as skills do."""


@hookspec
def hostcore_settings_schema() -> Iterable[Setting] | None:
    """Declare every settings key that the plugin reads.

    A key is a claim, and so is everything inside it.
    """


@hookspec
def hostcore_settings() -> Mapping[str, Any] | Path | None:
    """Give a layer of defaults: a mapping, or the absolute path of a YAML or JSON file.

    Plugins' layers lie above the schema's defaults, overlays' above those, and all below the
    user's settings. A value that its key's schema refuses fails the plugin.
    """


@hookspec
def hostcore_extend() -> Extension | None:
    """Add members, events, options and services to the Env that loaded this plugin."""


@hookspec
def hostcore_policy() -> Policy | Path | None:
    """Give a policy, or the absolute path of a policy file, whose edits are then followed.

    Overlays only; called before any other plugin is imported. Policies add up. Two that lock one
    key to different values fail start-up.
    """


@hookspec
def hostcore_probes() -> Iterable[Probe] | None:
    """Declare fields for `hostcore environment extended`. Each name is a claim."""


@hookspec
def hostcore_secret_sources() -> Iterable[SecretSource] | None:
    """Declare kinds of source for the `secrets` setting. Each name is a claim."""


@hookspec
def hostcore_commands() -> Iterable[Callable[..., Any]] | None:
    """Declare click commands and groups for the `hostcore` program. Each name is a claim.

    A command named `plugins NAME` joins the `plugins` group, and `DEFAULT_COMMAND` runs when
    none is given.
    """


@hookspec
def hostcore_checks() -> Iterable[Check] | None:
    """Declare checks of the plugin's health, read with `env.declared("check")`."""


@hookspec
def hostcore_start(env: HostEnv) -> None:
    """Do what depends on settings, such as `env.tool_add`.

    Called once the Env is whole, on its event loop. If a package or user plugin raises, that Env
    is closed and a new one is opened without the plugin, so nothing of it remains; a failure in
    any other plugin fails start-up. A plugin with this hook is imported at every open.
    """


@hookspec
def hostcore_member_added(env: HostEnv, kind: str, member: Any) -> None:
    """Hear that an agent, tool, endpoint or MCP server came, just before the Env event.

    A failure is logged, and stops neither the change nor the other plugins.
    """


@hookspec
def hostcore_member_removed(env: HostEnv, kind: str, member: Any) -> None:
    """Hear that an agent, tool, endpoint or MCP server went, just before the Env event.

    A failure is logged, and stops neither the change nor the other plugins.
    """


@hookspec
def hostcore_model_info(env: HostEnv, model: ModelInfo) -> Mapping[str, Any] | None:
    """Give extra fields for a model's record, whenever the catalog is read.

    The first plugin to give a field keeps it. A failure is reported, and costs only that
    plugin's fields. Call `env.model_info_changed()` when yours change.
    """


@hookspec
def hostcore_tool_check(
    env: HostEnv, name: str, args: Mapping[str, Any], context: ToolContext, tool: ToolInfo
) -> bool | None:
    """Refuse a tool call, by raising or by returning False.

    Called before every call, once policy allows it and `args` fit the tool's schema. The first
    refusal reaches the caller, and skips the remaining plugins.
    """


@hookspec
def hostcore_result_filter(
    env: HostEnv, kind: UseKind, name: str, result: Any, context: ToolContext
) -> Any:
    """Give a replacement for a result, or None to keep it.

    `result` is what the caller would get, or the text of its error. Overlays' filters run last. If
    one fails, the caller gets a `ResultWithheldError`. A model's reply is not filtered.
    """


@hookspec
def hostcore_activity(env: HostEnv, record: Activity) -> None:
    """Hear of a use that has ended, refusals included.

    Each plugin gets its records in order, in the background; closing the Env waits for it. A
    failure is logged, and changes nothing.
    """


SPECS = {name: spec for name, spec in globals().items() if name.startswith("hostcore_")}
"""Every hook, by name."""
