"""Settings that are wrong, or have no effect."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from difflib import get_close_matches
from tempfile import TemporaryDirectory

from hostcore import Env, FileError, Finding, PolicyError, SettingsError
from hostcore.text import count, did_you_mean, normalise
from hostcore.tree import MISSING, KeyPath, Tree, format_key, get_in, leaves, same

from ..check.target import OVERLAY_GROUP, plugin_entry_points
from .files import SettingsFile, SettingsFiles


def ignored_settings(env: Env, files: SettingsFiles, problems: list[str]) -> list[Finding]:
    broken = [str(error) for error in env.settings_store.errors]
    reasons = tuple(plugin.reason for plugin in env.plugins() if plugin.reason)
    findings = [Finding(error, "Correct that file, or move it away.") for error in broken]
    findings += [
        Finding(problem, "Follow that advice, or remove what is ignored.", "warning")
        for problem in problems
        if problem not in broken and not problem.startswith(reasons)
    ]
    for file in files.readable:
        for key, reason, fix in (*_locked(env, file), *_unread(env, file)):
            findings.append(Finding(str(file.fault(key, reason)), fix, "warning"))
    good = f"{count(len(files.readable), 'settings file')}; nothing is ignored."
    return findings or [Finding(good, level="ok")]


def _locked(env: Env, file: SettingsFile) -> Iterator[tuple[KeyPath, str, str]]:
    for lock in env.policy.locks:
        value = get_in(file.data, lock.path)
        if value is not MISSING and not same(value, lock.value):
            key = format_key(lock.path)
            reason = f"{key} is ignored, since the overlay {lock.overlay!r} locks it."
            yield lock.path, reason, "Remove it, or ask the overlay's maintainers."


def _unread(env: Env, file: SettingsFile) -> Iterator[tuple[KeyPath, str, str]]:
    """Programs keep keys of their own, so only one that looks like a mistake counts."""
    declared, declares = env.settings_schema(), env.settings_store.schema.declares
    for path, near in _misspelt(env, file.data):
        if len(path) == 1 or declares(path):
            reason = f"no plugin reads {format_key(path)}. Did you mean {near!r}?"
            yield path, reason, "Correct it, unless a program of yours reads it."
    for path, _ in leaves(file.data):
        if declares(path[:1]) and not declares(path):
            key = format_key(path)
            reason = f"no plugin reads {key}.{did_you_mean(key, declared)}"
            yield path, reason, "Correct or remove it."
    names = {normalise(plugin.name) for plugin in env.plugins()}
    for name in _switches(file):
        if normalise(name) not in names:
            reason = f"no plugin is named {name!r}.{did_you_mean(name, names)}"
            yield ("plugins", name), reason, "Correct or remove it."


def _misspelt(env: Env, data: Tree, path: KeyPath = ()) -> Iterator[tuple[KeyPath, str]]:
    """Each unknown key, at any depth, that is nearly a declared one; and that one's name."""
    known = env.settings_store.schema.names_under(path)
    for name, value in data.items():
        if name not in known and (near := get_close_matches(name[:200], known, 1, 0.8)):
            yield (*path, name), near[0]
        if isinstance(value, dict):
            yield from _misspelt(env, value, (*path, name))


def _switches(file: SettingsFile) -> dict[str, object]:
    table = file.data.get("plugins")
    return table if isinstance(table, dict) and file.layer != "project" else {}


async def wrong_values(files: SettingsFiles) -> list[FileError]:
    """Start-up stops at the first, so offer each value to an Env that has no files."""
    faults = []
    with TemporaryDirectory(prefix="hostcore-") as empty:
        off = {"plugins": dict.fromkeys(_not_to_run(files), False)}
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


def _not_to_run(files: SettingsFiles) -> list[str]:
    """The disabled plugins; or every package's, if a file that may disable one is unreadable."""
    if files.are_trusted_readable:
        switches = {name: on for file in files.readable for name, on in _switches(file).items()}
        return [name for name, on in switches.items() if on is not True]
    points = [point for point in plugin_entry_points() if point.group != OVERLAY_GROUP]
    return [point.name for point in points if point.dist and point.dist.name != "hostcore"]
