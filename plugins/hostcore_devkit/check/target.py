"""Importing a plugin without an Env, so that it can be examined whether or not it loads."""

from __future__ import annotations

import pkgutil
import sys
from collections.abc import Callable
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from importlib_metadata import EntryPoint

_FILE_PACKAGE = "checked_plugin"
OVERLAY_GROUP = "hostcore.overlays"


def plugin_entry_points() -> list[EntryPoint]:
    """The entry points of every installed plugin, overlays first."""
    from importlib_metadata import entry_points

    found = entry_points()
    groups = (OVERLAY_GROUP, "hostcore.core", "hostcore")
    return [point for group in groups for point in found.select(group=group)]


class Target(NamedTuple):
    """A plugin's code: an entry point's `module:attribute`, or the path of a `file`."""

    name: str
    root: str
    place: str

    @property
    def package(self) -> str:
        """The top-level module that its code runs under."""
        if self.root == "user":
            return _FILE_PACKAGE
        return self.place.partition(":")[0].partition(".")[0].strip()

    def load(self) -> object:
        if self.root == "user":
            return _run_file(Path(self.place))
        plugin = pkgutil.resolve_name(self.place.partition("[")[0].replace(" ", ""))
        return plugin() if isinstance(plugin, type) else plugin


def _run_file(file: Path) -> ModuleType:
    """As a module of its folder, so that `from ._shared import x` works."""
    package = sys.modules[_FILE_PACKAGE] = ModuleType(_FILE_PACKAGE)
    package.__path__ = [str(file.parent)]
    spec = spec_from_file_location(f"{_FILE_PACKAGE}.plugin", file)
    assert spec
    module = sys.modules[spec.name] = module_from_spec(spec)
    exec(compile(file.read_bytes(), file, "exec", dont_inherit=True), vars(module))
    return module


def hooks_of(plugin: object) -> dict[str, Callable[..., Any]]:
    """The functions that are marked as hooks, or named like one, by the hook's name."""
    from inspect import getattr_static, isroutine

    hooks = {}
    for name in dir(plugin):
        if isroutine(getattr_static(plugin, name, None)):
            function = getattr(plugin, name)
            options = getattr(function, "hostcore_impl", None)
            if options is not None or name.startswith("hostcore_"):
                hooks[(options or {}).get("specname") or name] = function
    return hooks
