"""The checks that `doctor` has itself: settings, file modes, plugins and endpoints."""

from __future__ import annotations

import asyncio
import os
import shlex
import stat
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from hostcore import (
    EndpointError,
    EndpointInfo,
    Endpoints,
    Env,
    FileError,
    Finding,
    HostcoreError,
    PluginInfo,
    PolicyError,
    SettingsError,
    SettingsStore,
    Source,
)
from hostcore.paths import PROJECT_FOLDER, SETTINGS_NAMES, local_folder, user_folders
from hostcore.text import count, did_you_mean, normalise
from hostcore.tree import MISSING, KeyPath, Tree, format_key, get_in, leaves, same
from hostcore_hookspecs.api.login import LOGIN_FILES

from .children import ChildError, Children
from .report import milliseconds
from .sampling import OVERLAY_GROUP, plugin_entry_points
from .timeouts import interrupting_plugins
from .unread import UnreadKey, fault_at, unread_keys

_STRAY_NAMES = (
    *(f"config.{ending}" for ending in ("yaml", "yml", "json", "toml")),
    *("settings.toml", "settings.jsonc", "mcp.json", ".mcp.json", "mcp.yaml"),
)


class SettingsFile(NamedTuple):
    """One settings file that could be read, and its layer."""

    layer: str
    path: Path
    data: Tree

    def fault(self, key: KeyPath, reason: str) -> FileError:
        return fault_at(self.path, key, reason)


class SettingsFiles:
    """The user's and the project's settings files, read without an Env.

    `readable` holds each layer's main file. `errors` cover logins and themes too. `strays` are
    files that are named like settings, and are not read.
    """

    def __init__(self, project: Path) -> None:
        self.user, self.cache, self.data = user_folders()
        self.readable: list[SettingsFile] = []
        self.errors: list[FileError] = []
        self.strays: list[Path] = []
        self.are_trusted_readable = True
        self._read("user", self.user)
        if (project / PROJECT_FOLDER).resolve() != self.user.resolve():
            self._read("project", project / PROJECT_FOLDER, within=project)
        self._read("local", local_folder(self.user, project))

    def _read(self, layer: str, folder: Path, within: Path | None = None) -> None:
        main = Source.file(*(folder / name for name in SETTINGS_NAMES), within=within)
        with SettingsStore([main], poll=None) as store:
            self.errors += store.errors
            self.are_trusted_readable &= bool(within or not store.errors)
            for key in list(store.settings)[:1]:
                self.readable.append(
                    SettingsFile(layer, store.explain((key,))[0].file or folder, store.get(()))
                )
        self.strays += filter(os.path.isfile, (folder / name for name in _STRAY_NAMES))
        others = [Source.folder(folder / "themes", within=within)]
        others += [] if within else [Source.glob(folder, LOGIN_FILES)]
        with SettingsStore(others, poll=None) as store:
            self.errors += store.errors


def ignored_settings(env: Env, files: SettingsFiles, problems: list[str]) -> list[Finding]:
    """Settings that cannot be read, or have no effect."""
    broken = [str(error) for error in env.settings_store.errors]
    reasons = tuple(plugin.reason for plugin in env.plugins() if plugin.reason)
    findings = [Finding(error, "Correct that file, or move it away.") for error in broken]
    findings += [
        Finding(problem, "Follow that advice, or remove what is ignored.", "warning")
        for problem in problems
        if problem not in broken and not problem.startswith(reasons)
    ]
    for stray in files.strays:
        fix = f"Move what it holds to {SETTINGS_NAMES[0]}, unless a program of yours reads it."
        fix = (
            f"Run `hostcore mcp import {shlex.quote(str(stray))}`." if "mcp" in stray.name else fix
        )
        findings.append(Finding(f"{stray} is not read.", fix, "warning"))
    for file in files.readable:
        unread = list(unread_keys(env, file.data))
        slips = list(_slips(env, unread))
        for key, reason, fix in (*_locked(env, file), *slips, *_unknown_plugins(env, file)):
            findings.append(Finding(str(file.fault(key, reason)), fix, "warning"))
        named = {key for key, _, _ in slips}
        if own := ", ".join(format_key(key.path) for key in unread if key.path not in named):
            said = f"{file.path} has keys that no active plugin declares, left to your code: {own}."
            findings.append(Finding(said, level="ok"))
    good = f"{count(len(files.readable), 'settings file')}; nothing is ignored."
    return findings or [Finding(good, level="ok")]


def _locked(env: Env, file: SettingsFile) -> Iterator[tuple[KeyPath, str, str]]:
    for lock in env.policy.locks:
        value = get_in(file.data, lock.path)
        if value is not MISSING and not same(value, lock.value):
            key = format_key(lock.path)
            reason = f"{key} is ignored, since {lock.origin} locks it."
            yield lock.path, reason, "Remove it, or ask its maintainers."


def _slips(env: Env, unread: list[UnreadKey]) -> Iterator[tuple[KeyPath, str, str]]:
    """The unread keys that look like mistakes. Programs keep keys of their own."""
    for key in unread:
        is_in_a_section = len(key.path) > 1 and not env.settings_store.schema.declares(key.path)
        if is_in_a_section:
            near = "" if key.meant else did_you_mean(format_key(key.path), env.settings_schema())
            yield key.path, f"{key}{near}", "Correct or remove it."
        elif key.meant:
            yield key.path, str(key), "Correct it, unless a program of yours reads it."


def _unknown_plugins(env: Env, file: SettingsFile) -> Iterator[tuple[KeyPath, str, str]]:
    names = {normalise(plugin.name) for plugin in env.plugins()}
    for name in _switches(file):
        if normalise(name) not in names:
            reason = f"no plugin is named {name!r}.{did_you_mean(name, names)}"
            yield ("plugins", name), reason, "Correct or remove it."


def _switches(file: SettingsFile) -> dict[str, object]:
    table = file.data.get("plugins")
    return table if isinstance(table, dict) and file.layer != "project" else {}


async def wrong_values(files: SettingsFiles) -> list[FileError]:
    """Every wrong value, each tried in an Env with no files, since start-up stops at the first."""
    faults = []
    with TemporaryDirectory(prefix="hostcore-") as empty:
        off = {"plugins": dict.fromkeys(_plugins_to_skip(files), False)}
        async with Env.open(empty, settings_dir=None, lazy=True, settings=off) as env:
            for file in files.readable:
                for path, value in leaves(file.data) if file.data else ():
                    if file.layer != "project" or env.settings_store.schema.project_may_set(path):
                        try:
                            with suppress(PolicyError):
                                env.settings_store.set(path, value, scope="explicit")
                        except SettingsError as error:
                            faults.append(file.fault(path, str(error)))
    return faults


def _plugins_to_skip(files: SettingsFiles) -> list[str]:
    """The disabled plugins; or every package's, if a file that may disable one is unreadable."""
    if files.are_trusted_readable:
        switches = {name: on for file in files.readable for name, on in _switches(file).items()}
        return [name for name, on in switches.items() if on is not True]
    points = [point for point in plugin_entry_points() if point.group != OVERLAY_GROUP]
    return [point.name for point in points if point.dist and point.dist.name != "hostcore"]


_CODE_FOLDERS = ("plugins", "providers", "tools")
_CREDENTIAL_FILES = (LOGIN_FILES, "mcp-auth-*.json", "serve-token")


def mode_findings(files: SettingsFiles, env: Env | None) -> list[Finding]:
    """Credentials that other users can read, and settings and code that they can change."""
    if os.name != "posix":
        return [Finding("File modes are not checked on this system.", level="ok")]
    homes = [files.user, *sorted(files.user.glob("projects/*"))]
    code = [files.user / name for name in _CODE_FOLDERS]
    code += [folder.path for folder in env.folders if folder.kind == "tools"] if env else []
    private = list(_with_credentials(files, homes, env))
    trusted = [
        *homes,
        *(home / name for home in homes for name in SETTINGS_NAMES),
        *(path for folder in code for path in (folder, *sorted(folder.glob("*.py")))),
        files.cache,
        files.data,
    ]
    findings = [
        finding
        for path in dict.fromkeys([*private, *trusted])
        if os.path.exists(path) and (finding := _exposure(path, is_private=path in private))
    ]
    for folder in (files.user, files.cache, files.data):
        findings += _unwritable(folder)
    good = Finding(f"{files.user} is safe from other users.", level="ok")
    return list(dict.fromkeys(findings)) or [good]


def _with_credentials(files: SettingsFiles, homes: list[Path], env: Env | None) -> Iterator[Path]:
    mounted = [s.files for s in env.settings_schema().values() if s.files] if env else []
    for pattern in (*_CREDENTIAL_FILES, *mounted):
        for home in homes:
            yield from sorted(home.glob(pattern))
    for layer, path, data in files.readable:
        if env and layer != "project" and _has_credential(env, data):
            yield path


def _has_credential(env: Env, data: dict[str, Any]) -> bool:
    """Where a secret comes from is masked whole in listings, but is seldom a credential."""
    entries = [*data["secrets"].values()] if isinstance(data.get("secrets"), dict) else []
    if entries and all(isinstance(entry, dict) for entry in entries):
        data = {**data, "secrets": None, "args": entries}
    return bool(env.settings_store.masked((), data) != data)


def _exposure(path: Path, is_private: bool) -> Finding | None:
    if sys.platform == "win32":
        return None
    status = path.stat()
    mode, quoted = stat.S_IMODE(status.st_mode), shlex.quote(str(path))
    if is_private and mode & 0o077:
        return Finding(
            f"{path} holds a credential, and its mode {mode:o} lets other users at it.",
            f"Run `chmod 600 {quoted}`.",
        )
    # Many systems give each user a group of their own, and let it write by default.
    if mode & stat.S_IWOTH or (mode & stat.S_IWGRP and status.st_gid != os.getegid()):
        return Finding(
            f"{path} has the mode {mode:o}, so other users can change what hostcore trusts.",
            f"Run `chmod go-w {quoted}`.",
        )
    return None


def _unwritable(folder: Path) -> list[Finding]:
    nearest = next(path for path in (folder, *folder.parents) if os.path.exists(path))
    if not nearest.is_dir():
        return [Finding(f"{nearest} is a file, where hostcore needs a folder.", "Move it away.")]
    if not os.access(nearest, os.W_OK | os.X_OK):
        fix = "Make it writable, or set HOSTCORE_HOME to a folder that is."
        return [Finding(f"{nearest} is not writable, so nothing is saved there.", fix, "warning")]
    return []


SLOW_SECONDS = 0.25


def plugin_findings(env: Env, seconds: float) -> Iterator[Finding]:
    """Whether each plugin loaded, and how long that takes."""
    plugins = env.plugins()
    usual = [p for p in plugins if p.root == "built-in" and p.status == "active"]
    untimed = list(filter(_needs_timing, plugins))
    yield Finding(f"{count(len(usual), 'built-in plugin')}.", level="ok")
    # First, so that a child that hangs or dies cannot hide them.
    yield from (_plugin_finding(p, False) for p in plugins if p not in usual and p not in untimed)
    if not untimed:
        return
    off = {p.name for p in plugins} - {p.name for p in plugins if p.status == "active"}
    try:
        with Children(env.folder) as children:
            loaded, indexed = children.call(load_afresh, sorted(off), seconds / 2).data
    except ChildError as error:
        names = ", ".join(plugin.name for plugin in untimed)
        fix = "Run `hostcore plugins check NAME` on each."
        yield Finding(f"One of these cannot be imported, since {error}: {names}.", fix)
        return
    fresh = {info[:3]: info for info in map(PluginInfo._make, loaded)}
    for plugin in untimed:
        info = fresh.get(plugin[:3], plugin)
        # The child lacks the user's files and settings, so only a failed import counts.
        if info.reason and "importing it" not in info.reason:
            info = info._replace(status="active", reason=None)
        yield _plugin_finding(info, plugin.name in indexed)


def _needs_timing(plugin: PluginInfo) -> bool:
    """Whether its load time is unknown, or was long but perhaps only for an outdated index."""
    is_quick = plugin.load_seconds is not None and plugin.load_seconds <= SLOW_SECONDS
    return plugin.root == "package" and plugin.status == "active" and not is_quick


async def load_afresh(off: list[str], seconds: float) -> tuple[list[PluginInfo], list[str]]:
    """In a child: the plugins as they load with no index, and those that are then indexed."""

    async def loaded() -> list[PluginInfo]:
        settings = {"plugins": dict.fromkeys(off, False)}
        async with Env.open(".", settings_dir="user", lazy=True, settings=settings) as env:
            return env.plugins()

    with interrupting_plugins(seconds):
        first = await loaded()
        off = [*off, *(plugin.name for plugin in first if plugin.status == "failed")]
        return first, [p.name for p in await loaded() if p.load_seconds is None]


def _plugin_finding(plugin: PluginInfo, is_indexed: bool) -> Finding:
    name, seconds = plugin.name, plugin.load_seconds or 0
    check = f"`hostcore plugins check {name}`"
    if plugin.status == "failed":
        # Start-up begins again after such a failure, so the time is not that of the hook.
        took = (
            "" if "hostcore_start" in str(plugin.reason) else f" It took {milliseconds(seconds)}."
        )
        return Finding(
            f"{plugin.reason}{took}",
            f"{check} lists all that is wrong; `hostcore plugins disable {name}` does without it.",
        )
    if plugin.status != "active":
        return Finding(f"{name} is not loaded: {plugin.reason}.", level="ok")
    origin = plugin.file or f"{plugin.distribution} {plugin.version}"
    message = f"{name} ({origin}) loads in {milliseconds(seconds)}"
    if is_indexed:
        return Finding(f"{message}, on first use.", level="ok")
    if seconds > SLOW_SECONDS:
        return Finding(f"{message}, which slows start-up.", f"{check} says why.", "warning")
    return Finding(f"{message}.", level="ok")


_SETTLING_SECONDS = 3


async def endpoint_findings(env: Env, seconds: float) -> list[Finding]:
    """Whether each endpoint answers now, whatever the cache says of it."""
    # Within the check's own time, so that a silent endpoint costs only its own line.
    deadline = asyncio.get_running_loop().time() + seconds * 0.8
    with suppress(TimeoutError):
        # This finds local servers and renews tokens.
        ready = env.service(Endpoints).ready()
        await asyncio.wait_for(ready, min(_SETTLING_SECONDS, seconds * 0.3))
    endpoints = env.endpoints(secret=True).values()
    findings = list(await asyncio.gather(*(_endpoint_finding(env, e, deadline) for e in endpoints)))
    findings += [
        Finding(f"{endpoint.name}: {note}", "Keep only the key that you mean to use.", "warning")
        for endpoint in endpoints
        for note in endpoint.notes
    ]
    unfetched = [e.name for e in endpoints if not e.url and env.service(Endpoints).secrets(e.name)]
    if (model := env.settings.get("model")) and model.partition("/")[0] not in unfetched:
        try:
            env.connection(remember=False, fetch=False)
        except HostcoreError as error:
            fix = "Choose one from `hostcore models`, with `hostcore config set model NAME`."
            findings.append(Finding(f"The default model cannot be used. {error}", fix))
    return findings or [Finding("None yet; `hostcore login` adds one.", level="ok")]


async def _endpoint_finding(env: Env, endpoint: EndpointInfo, deadline: float) -> Finding:
    name = endpoint.name
    if env.service(Endpoints).secrets(name):
        test = "`hostcore models --refresh` tests it."
        if endpoint.error:
            return Finding(f"{name}: {endpoint.error}", test, "warning")
        return Finding(f"{name}: not tested, since that would fetch a secret. {test}", level="ok")
    try:
        async with asyncio.timeout_at(deadline):
            models, _ = await env.service(Endpoints).trial(name, {}, None)
    except TimeoutError:
        message = f"{name}: {endpoint.url} did not answer in time."
        return Finding(message, "Check that it is up, or allow more time with --timeout.")
    except HostcoreError as error:
        return Finding(f"{name}: {error}", _endpoint_fix(endpoint, error))
    if not models:
        fix = f"Add a model to that server, or name one under providers.{name}.models."
        return Finding(f"{name}: {endpoint.url} offers no model that you may use.", fix, "warning")
    return Finding(f"{name}: {count(len(models), 'model')} at {endpoint.url}", level="ok")


def _endpoint_fix(endpoint: EndpointInfo, error: HostcoreError) -> str:
    name, kind = endpoint.name, error.kind if isinstance(error, EndpointError) else "settings"
    if kind == "auth":
        return f"Run `hostcore login {name}`."
    if kind == "rate_limit":
        return "Wait, and try again."
    if endpoint.origin == "detected":
        return "It was detected: correct or unset its provider's variables."
    return (
        f"`hostcore config explain providers.{name}` shows where it is set, and "
        f"`hostcore logout {name}` removes it."
    )
