"""What `hostcore install` has added, for the plugins whose catalogs it joins."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol
from weakref import WeakKeyDictionary

if TYPE_CHECKING:
    from ..records import HostEnv
    from .trust import ProjectRequest

__all__ = ["FOLDER", "Install", "Installs", "PluginServers", "installs", "previews"]

FOLDER = "installed"

previews: WeakKeyDictionary[Any, Install] = WeakKeyDictionary()
"""By Env, an install that is not saved, which that Env lists while the user is shown it."""


class Install(NamedTuple):
    """One install: its files in `root`, and a `data` folder that survives updates.

    `folders` are its folders by kind, `skill` or `prompt`. `servers` are entries of the `mcp`
    setting, in which `${PLUGIN_ROOT}` and `${PLUGIN_DATA}` are not filled in yet.
    """

    name: str
    root: Path
    data: Path
    folders: Mapping[str, Sequence[Path]]
    servers: Mapping[str, Mapping[str, Any]]


class Installs(Protocol):
    """The service of the `install` plugin. It may be called from any thread."""

    def active(self) -> Sequence[Install]:
        """Those that policy allows now, in the order in which they get names: oldest first."""


class PluginServers(Protocol):
    """The service with which the `mcp` plugin reads the servers of a plugin folder."""

    def converted(self, name: str, fields: Any, literal: bool) -> tuple[dict[str, Any], list[str]]:
        """A server of `.mcp.json` as an entry, with notes; or `SettingsError`.

        In a `literal` one, `${...}` stays text, but for the plugin's two folders.
        """

    def described(self, install: Install, name: str) -> ProjectRequest:
        """All that one of its servers would use, and why it would not start, if so."""


def installs(env: HostEnv) -> Sequence[Install]:
    """`Installs.active`. With nothing installed, it imports nothing."""
    try:
        names = os.listdir(f"{env.paths.user}/{FOLDER}") if env.paths.user else []
    except OSError:
        names = []
    has_any = env in previews or any(name[0] != "." for name in names)
    service = env.service(Installs, None) if has_any else None
    return service.active() if service else ()
