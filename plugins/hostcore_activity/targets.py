"""Where the settings and the policy's locks send the log."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

from hostcore import SettingsError
from hostcore.paths import absolute

if TYPE_CHECKING:
    from hostcore import Env
    from hostcore_hookspecs.policy import Lock

STDOUT, STDERR = "/dev/stdout", "/dev/stderr"
_STREAMS = {
    **dict.fromkeys((STDOUT, "/dev/fd/1", "/proc/self/fd/1"), STDOUT),
    **dict.fromkeys((STDERR, "/dev/fd/2", "/proc/self/fd/2"), STDERR),
}


def _asking(env: Env) -> list[Lock]:
    """The locks that ask for a log. To say where it goes, or to require it, is to ask."""
    locks = {lock.path[-1]: lock for lock in env.policy.locks_on(("activity",))}
    if (switch := locks.get("enabled")) and not switch.value and not switch.origin.listed:
        return []
    keys = ("enabled", "file", "syslog", "required")
    asking = [locks[key] for key in keys if key in locks and locks[key].value]
    # Any user can list a policy file, so it has no say beside the organisation's.
    return [lock for lock in asking if not lock.origin.listed] or asking


def is_locked_on(env: Env) -> bool:
    return bool(_asking(env))


def is_enabled(env: Env) -> bool:
    """True also where `activity` holds a value of the user's own, as it once could."""
    return env.settings_store.get("activity.enabled") is not False or is_locked_on(env)


def _named_file(env: Env) -> str | None:
    if not (named := env.settings_store.get("activity.file")):
        return None
    try:
        text = env.expand(named, "activity.file")
    except SettingsError as error:
        env.report(f"{error} Until then, the activity log is in the data folder.")
        return None
    return _STREAMS.get(text) or str(absolute(text, env.paths.user or env.paths.harness))


def unfilled_lock(env: Env) -> str | None:
    """Why the file that policy names is not known here, as when a user unsets its variable."""
    try:
        for lock in _asking(env):
            if lock.path[-1] == "file":
                env.expand(lock.value, "activity.file")
    except SettingsError as error:
        return str(error)
    return None


def files_of(env: Env) -> list[str]:
    """The files and streams that get the log. A user's own adds to one that is locked on."""
    named, files = _named_file(env), []
    if named and Path(named) != Path(os.devnull):
        files.append(named)
    locked = [lock.path[-1] for lock in _asking(env)]
    is_replaced = named and ("file" in locked or not locked)
    if env.paths.data and not is_replaced:
        files.append(str(env.paths.data / "activity.jsonl"))
    return list({_STREAMS.get(file) or os.path.realpath(file): file for file in files}.values())
