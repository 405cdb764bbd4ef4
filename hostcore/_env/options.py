"""The options of `Env.open`."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any

from hostcore.paths import PACKAGE_FOLDER, Paths, absolute, local_folder, user_folders
from hostcore.text import did_you_mean
from hostcore_hookspecs.errors import HostcoreError
from hostcore_hookspecs.records import Extension

HOST_OPTIONS: dict[str, Any] = {
    "settings": {},
    "settings_dir": None,
    "dir": None,
    "plugins": [],
    "tool_dirs": None,
    "themes": True,
    "auth": True,
    "strict": False,
    "lazy": False,
    "client_name": None,
    "init": {},
}
HOST_SWITCHES = ("providers", "tools")

_EMPTY: tuple[object, ...] = ([], {}, ())
_PATH = (str, os.PathLike)
_TYPES: dict[str, tuple[Any, str]] = {
    "settings": (Mapping, "a mapping"),
    "client_name": (str, "text"),
    "init": (Mapping, "a mapping of switches"),
    "plugins": ((list, tuple), "a list of modules or objects"),
    "tool_dirs": ((list, tuple), "a list of folders"),
    **dict.fromkeys(("settings_dir", "dir"), (_PATH, "a non-empty path")),
    **dict.fromkeys(("themes", "auth", "strict", "lazy"), (bool, "True or False")),
}


def project_folder(path: str | os.PathLike[str]) -> Path:
    if not isinstance(path, _PATH) or path == "":
        raise TypeError(f"Env.open takes the project's folder, not {path!r}.")
    folder = Path(os.path.realpath(absolute(path)))
    if not os.path.isdir(folder):
        raise HostcoreError(f"{folder} is not a folder. Give the folder of an existing project.")
    if not os.access(folder, os.X_OK):
        raise HostcoreError(f"{folder} may not be entered. Give another project, as with -C DIR.")
    return folder


def with_host_defaults(given: Mapping[str, Any]) -> dict[str, Any]:
    """`given`, checked and in one spelling, so that options which mean the same are equal."""
    options = deepcopy(HOST_OPTIONS)
    for name, value in given.items():
        kind, wanted = _TYPES.get(name, (object, ""))
        if value is None and kind not in (bool, object):
            continue
        if not isinstance(value, kind) or (kind is _PATH and value == ""):
            raise TypeError(f"Env.open's {name}= takes {wanted}, not a {type(value).__name__}.")
        options[name] = list(value) if isinstance(value, tuple) else value
    chosen = options["settings_dir"] if "settings_dir" in given else user_folders()[0]
    options["settings_dir"] = chosen and absolute(chosen)
    options["dir"] = absolute(options["dir"] or PACKAGE_FOLDER)
    return options


def completed(options: Mapping[str, Any], extensions: Sequence[Extension]) -> dict[str, Any]:
    """`options` with the plugins' defaults. Anything that nobody declared is a `TypeError`."""
    defaults = {name: value for e in extensions for name, value in e.options.items()}
    switches = [name for extension in extensions for name in extension.init]
    on = dict.fromkeys((*HOST_SWITCHES, *switches), True)
    for name in options.keys() - HOST_OPTIONS.keys() - defaults.keys():
        known = [*HOST_OPTIONS, *defaults]
        raise TypeError(f"Env.open has no option {name!r}.{did_you_mean(name, known)}")
    for name, value in options["init"].items():
        if name not in on or not isinstance(value, bool):
            raise TypeError(f"init= takes True or False for {', '.join(on)}; not {name}={value!r}.")
    # An empty list and an empty mapping say the same, so neither changes an empty default.
    empty = {n: v for n, v in defaults.items() if v in _EMPTY and options.get(n) in _EMPTY}
    return {**defaults, **options, **empty, "init": {**on, **options["init"]}}


def paths_for(project: Path | None, options: Mapping[str, Any]) -> Paths:
    harness, chosen = options["dir"], options["settings_dir"]
    if not harness.is_dir():
        raise HostcoreError(f"dir= names {harness}, which is not a folder. Correct the path.")
    if chosen is None:
        return Paths(harness, project)
    usual = user_folders()
    user, cache, data = usual if chosen == usual[0] else user_folders(chosen)
    return Paths(harness, project, user, project and local_folder(user, project), cache, data)
