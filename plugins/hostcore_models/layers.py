"""What each layer of settings says about each endpoint, before any of it is merged."""

from __future__ import annotations

from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from hostcore_hookspecs.api.login import LOGIN_FILES

if TYPE_CHECKING:
    from hostcore import Env

DETECTED = "detected"


class Entry(NamedTuple):
    """One layer's part of one endpoint. `file` is set if that layer is a login file."""

    layer: str
    data: dict[str, Any]
    file: Path | None = None
    is_damaged: bool = False


def entries_by_endpoint(env: Env) -> dict[str, list[Entry]]:
    """Lowest layer first."""
    found: dict[str, list[Entry]] = {}
    for layer in env.settings_store.layers():
        file = layer.file if layer.file and fnmatchcase(layer.file.name, LOGIN_FILES) else None
        if file and layer.error and not layer.data:
            name = file.stem.removeprefix(LOGIN_FILES.partition("*")[0])
            found.setdefault(name, []).append(Entry(layer.name, {}, file, True))
        endpoints = layer.data.get("providers")
        for name, data in endpoints.items() if isinstance(endpoints, dict) else ():
            if isinstance(data, dict):
                found.setdefault(name, []).append(Entry(layer.name, data, file))
    return found


def is_set(env: Env, key: str) -> bool:
    """Whether any layer but the schema's defaults gives a top-level key."""
    return any(key in la.data and la.name != "default" for la in env.settings_store.layers())
