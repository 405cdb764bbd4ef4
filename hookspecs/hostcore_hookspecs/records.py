"""The records that every plugin may give or be given. Each built-in's own are in `api`."""

from __future__ import annotations

import os
import re
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Literal, NamedTuple, TypeAlias

from .errors import FileError

__all__ = [
    "DEFAULT_COMMAND",
    "Approver",
    "Check",
    "Command",
    "Events",
    "Extension",
    "Finding",
    "Folder",
    "LayerInfo",
    "Origin",
    "Paths",
    "PluginInfo",
    "PluginRoot",
    "PluginStatus",
    "Policy",
    "Service",
    "Setting",
    "SettingView",
    "Summary",
]

DEFAULT_COMMAND = "."
"""The name of the command that `hostcore` runs when it is given none."""

HostEnv: TypeAlias = Any
"""`hostcore.Env`, which the contract cannot import."""

PluginRoot: TypeAlias = Literal["built-in", "overlay", "package", "user", "embedder"]
PluginStatus: TypeAlias = Literal["active", "disabled", "denied", "failed"]


@dataclass(frozen=True)
class Setting:
    """One settings key that a plugin reads.

    `key` is a dotted path in which `*` stands for any one name. `schema` is a JSON Schema for the
    merged value. `project` lets a project's file set it: never allow that for a URL, credential,
    command, variable, code folder, place to write, or anything that enables or loosens. `secret`
    masks it in every listing. `files` is a glob of further files, in the user folder and in its
    subfolder for this project, whose content is mounted at `key`. `view(paths, options, policy)`
    gives the `SettingView` of a top-level key that reads otherwise than it is stored.

    With `approval` and `project`, a project's value counts once `hostcore trust` has approved it.
    With `approval` alone it never counts: the plugin finds it in `LayerInfo.requested`, and makes
    its own `ProjectRequest`s of it.
    """

    key: str
    default: Any = None
    description: str = ""
    schema: Mapping[str, Any] | None = None
    project: bool = False
    secret: bool = False
    files: str | None = None
    view: Callable[[Paths, Mapping[str, Any], Any], SettingView] | None = None
    approval: bool = False


class SettingView:
    """How one top-level key reads and is written. `merged` holds all settings as stored."""

    def read(self, merged: Mapping[str, Any]) -> Any:
        """The key's value."""
        raise NotImplementedError

    def locate(self, path: tuple[str, ...], merged: Mapping[str, Any]) -> tuple[str, ...]:
        """The path that an alias stands for."""
        return path

    def to_store(self, path: tuple[str, ...], value: Any, merged: Mapping[str, Any]) -> Any:
        """What to store for a write of `value`. Raises to refuse it."""
        return value


class Approver:
    """What says whether a project's value of a key with `approval` counts. This one says no."""

    def approves(self, path: tuple[str, ...], value: Any) -> bool:
        return False

    def saved(self, path: tuple[str, ...], value: Any) -> None:
        """Hear that the user has saved this value to the project's file."""

    def revision(self) -> object:
        """Something that changes whenever an answer may. The store asks at each poll."""


@dataclass(frozen=True)
class Policy:
    """An organisation's rules, with the fields of a policy file, as plain data.

    `locked` maps dotted keys to values, and the deny lists hold globs. An allowlist that is None
    allows all, and an empty one nothing.
    """

    locked: Mapping[str, Any] = field(default_factory=dict)
    deny_tools: Sequence[str] = ()
    deny_models: Sequence[str] = ()
    deny_mcp: Sequence[str] = ()
    deny_plugins: Sequence[str] = ()
    deny_skills: Sequence[str] = ()
    allow_models: Sequence[str] | None = None
    allow_plugins: Sequence[str] | None = None
    allow_mcp: Sequence[Mapping[str, Any]] | None = None
    rules: Sequence[Mapping[str, Any]] = ()
    redact: Sequence[str] = ()
    required_skills: Sequence[str] = ()
    require_overlays: Sequence[str] = ()
    require_pins: bool = False
    pins: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    rate_limits: Sequence[Mapping[str, Any]] = ()


class Origin(NamedTuple):
    """One layer's value for a key. `ignored` marks a value that the layer may not set."""

    layer: str
    value: Any
    file: Path | None
    line: int | None
    ignored: bool = False


class LayerInfo(NamedTuple):
    """One file or memory source. `data` is shared, holds secrets, and must not be changed.

    `requested` holds a project's values of the keys with `approval`, approved or not.
    """

    name: str
    label: str
    file: Path | None
    read_only: bool
    error: FileError | None
    data: dict[str, Any]
    requested: dict[str, Any] = {}

    def __repr__(self) -> str:
        return f"<LayerInfo {self.label}>"


class Paths(NamedTuple):
    """An Env's folders. All but `harness` are None where the Env does without them.

    `local` is the part of the user folder that is private to this project, and `system` is the
    administrator's. None of the folders need exist yet.
    """

    harness: Path
    project: Path | None = None
    user: Path | None = None
    local: Path | None = None
    cache: Path | None = None
    data: Path | None = None
    system: Path | None = None


def typed(text: str, base: Path | None = None) -> str:
    """The path meant by `text`, which may be written for a shell or be a `file:` URL.

    The name of something that exists stays, unless a shell would not read its start as written:
    a project could hold a folder named `$HOME`.
    """
    if not re.match(r"""[\s~$%"']|file:/""", text):
        # Up to the last name that a shell would change. What lies below need not exist yet.
        unusual = re.match(r"""(?s).*(?:[$%"'\\][^/]*|\s\Z)""", text)
        if not unusual or os.path.lexists(Path(base or "", unusual[0])):
            return text
    text = re.sub(r"""(^|(?<=/))(["'])(.+?)\2(?=/|$)""", r"\3", text.strip())
    if url := re.match(r"file:(?://(?:localhost)?)?(?=/)", text):
        from urllib.request import url2pathname

        return url2pathname(text[url.end() :])
    if os.name == "nt":
        return os.path.expanduser(os.path.expandvars(re.sub(r"(?i)\$env:", "$", text)))
    parts = re.split(r"\\([^\w/])", text)  # Every other one is an escaped character.
    parts[::2] = map(os.path.expandvars, parts[::2])
    return os.path.expanduser("".join(parts))


def absolute(path: str | os.PathLike[str], base: Path | None = None) -> Path:
    """`path`, taken from `base` if it is relative. Text is `typed`; a `Path` may have `~`."""
    meant = typed(path, base) if isinstance(path, str) else os.path.expanduser(path)
    return Path(os.path.abspath(os.path.join(base or "", meant)))


class Command(NamedTuple):
    """A click command as the host keeps it, so that `--help` needs no import."""

    name: str
    summary: str
    command: Callable[..., Any]


class Finding(NamedTuple):
    """What a check found, and what to do about it."""

    message: str
    fix: str = ""
    level: Literal["ok", "warning", "error"] = "error"


class Check(NamedTuple):
    """A check for `hostcore doctor`. `run(env)` gives `Finding`s, sync or async."""

    name: str
    run: Callable[[HostEnv], Any]


class Folder(NamedTuple):
    """A folder that matters to a session."""

    kind: Literal["project", "harness", "settings", "tools"]
    title: str
    path: Path


class PluginInfo(NamedTuple):
    """Where a plugin came from and how it fared. `contributions` maps kinds to names."""

    name: str
    root: PluginRoot
    distribution: str | None = None
    version: str | None = None
    status: PluginStatus = "active"
    reason: str | None = None
    contributions: Mapping[str, Sequence[str]] = {}
    file: str | None = None
    folder: str | None = None
    load_seconds: float | None = None


class Events:
    """A plugin's events, and the only way to emit them.

    Make one at module level and pass it as `Extension(events=...)`. An Env accepts an event from
    the very object that installed it and from no other.
    """

    def __init__(self, *names: str) -> None:
        self.names = names
        self.EVENT = SimpleNamespace(**{name: name for name in names})

    def __reduce__(self) -> tuple[type[Events], tuple[str, ...]]:
        return Events, self.names

    def emit(self, env: HostEnv, event: str, payload: Mapping[str, Any] | None = None) -> None:
        """Call the listeners of `event` on `env`."""
        env._events.emit(self, event, payload or {})

    def added(self, env: HostEnv, kind: str, member: object) -> None:
        """Fire `hostcore_member_added`, then the event `<KIND>_ADDED` with `{kind: member}`."""
        env._events.announce(self, kind, member, "added")

    def removed(self, env: HostEnv, kind: str, member: object) -> None:
        """Fire `hostcore_member_removed`, then `<KIND>_REMOVED` with `{kind: member}`."""
        env._events.announce(self, kind, member, "removed")


@dataclass(frozen=True)
class Service:
    """An object made per Env, by `factory(env)`, on first use.

    `env.service(key)` gives it, typed as `key`; the factory defaults to `key` itself. The
    attributes named in `methods` and `getters` also become members of the Env. If it has a
    `close` method, sync or async, the Env calls that when it closes, last made first. If it
    has `async def hostcore_drain(self, final)`, that is awaited before and after all are closed.
    """

    key: Callable[..., Any]
    factory: Callable[[HostEnv], Any] | None = None
    methods: Sequence[str] = ()
    getters: Sequence[str] = ()
    name: str = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", self.name_of(self.key))

    @staticmethod
    def name_of(key: Callable[..., Any]) -> str:
        """The name under which a service key is claimed."""
        return f"{key.__module__}.{key.__qualname__}"


class Summary(NamedTuple):
    """One line of the overview: what there is, or the next step where there is nothing."""

    names: Sequence[str]
    when_empty: str
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class Extension:
    """What a plugin adds to each Env that loads it. Every name in it is a claim.

    - `methods` and `getters` take the Env as their first argument.
    - `options` are `Env.open` keywords with their defaults, read from `env.options`.
    - `init` names start-up switches, on by default, read from `env.options["init"]`.
    - `overview` maps a title to the function that gives its line in `hostcore`'s overview.
    - `prepare` maps a kind of record, such as `"tool"`, to a function that checks one and returns
      it with data filled in. It runs on every plugin's records; a failure rejects the plugin that
      declared the record, and the index keeps the result.
    - `requests` gives the `ProjectRequest`s that the Env's project makes of this plugin.
    - `approver` makes the `Approver` of a project's settings. One plugin may have it.
    - `policy_check(source)` raises for what is wrong in a `PolicySource`, which is then not used.
    """

    methods: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    getters: Mapping[str, Callable[[HostEnv], Any]] = field(default_factory=dict)
    events: Events | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    init: Sequence[str] = ()
    services: Sequence[Service] = ()
    overview: Mapping[str, Callable[[HostEnv], Awaitable[Summary]]] = field(default_factory=dict)
    prepare: Mapping[str, Callable[[Any], Any]] = field(default_factory=dict)
    requests: Callable[[HostEnv], Iterable[Any]] | None = None
    approver: Callable[[Paths], Approver] | None = None
    policy_check: Callable[[Any], None] | None = None
