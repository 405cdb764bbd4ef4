"""Importing a plugin's module, and finding the files that its declarations depend on."""

from __future__ import annotations

import os
import sys
import time
import zlib
from collections.abc import Iterable, Iterator
from functools import reduce
from importlib import import_module, invalidate_caches
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from pathlib import Path
from types import ModuleType, SimpleNamespace

import hostcore_hookspecs as contract
from hostcore import _shield
from hostcore_hookspecs.declarations import declare_marked_tools

HOST_ROOTS = [os.path.dirname(_shield.__file__), os.path.dirname(contract.__file__)]
# A file changed after this moment may be newer than the code that this process runs.
_STARTED = time.time_ns() - 10_000_000


def _module_name(entry_point: str) -> str:
    return entry_point.partition("[")[0].partition(":")[0].strip()


def load(target: object) -> tuple[object, str | None]:
    """A candidate's target as the object that has the hooks, and its package's folder."""
    if isinstance(target, Path):
        return _import_file(target), None
    module, plugin = getattr(target, "__name__", ""), target
    if isinstance(target, str):
        _shield.admit_package((module := _module_name(target)).partition(".")[0])
        attributes = target.partition("[")[0].partition(":")[2].strip()
        plugin = reduce(getattr, filter(None, attributes.split(".")), import_module(module))
    folder = home if (home := _home(module)) and os.path.isdir(home) else None
    return plugin() if isinstance(plugin, type) else plugin, folder


def _package_of(folder: Path) -> str:
    return f"hostcore_user_{zlib.crc32(os.fsencode(folder)):08x}"


def forget_folder(folder: Path) -> None:
    """Let a folder's helper files be run again."""
    for name in [name for name in sys.modules if name.partition(".")[0] == _package_of(folder)]:
        del sys.modules[name]
    invalidate_caches()


def _import_file(path: Path) -> ModuleType:
    """Run a user's file afresh, as a module of its folder, so `from ._shared import x` works."""
    package = _package_of(path.parent)
    if package not in sys.modules:
        folder = ModuleSpec(package, None, is_package=True)
        folder.submodule_search_locations = [str(path.parent)]
        sys.modules[package] = module_from_spec(folder)
    name = f"{package}.{path.stem.replace('.', '_')}"
    module = sys.modules[name] = module_from_spec(ModuleSpec(name, None, origin=str(path)))
    module.__file__ = str(path)
    # Compiled from source: a cached .pyc can miss an edit made within the same second.
    exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
    declare_marked_tools(module)
    return module


def _home(name: str) -> str | None:
    """The outermost regular package, or the lone file, that holds a loaded module."""
    parts = name.split(".")
    for depth in range(1, len(parts) + 1):
        module = sys.modules.get(".".join(parts[:depth]), SimpleNamespace())
        file = getattr(module, "__dict__", {}).get("__file__")
        if isinstance(file, str):
            return os.path.dirname(file) if hasattr(module, "__path__") else file
    return None


def source_roots(entry_point: str, also_imported: Iterable[str]) -> list[str]:
    """A plugin's own package, and the editable code that it draws on.

    Code in site-packages changes only with its distribution, which the index watches as a whole.
    """
    own = _home(name := _module_name(entry_point))
    if own is None or _shield.is_installed(os.path.realpath(own)):
        return [own] if own else []
    used = (
        value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None)
        for value in vars(sys.modules[name]).values()
    )
    others = {_home(n) for n in {*also_imported, *used} if isinstance(n, str)} - {own, None}
    editable = (
        home for home in others if home and not _shield.is_installed(os.path.realpath(home))
    )
    return [own, *sorted(set(editable) - set(HOST_ROOTS))]


def _files_under(root: str) -> Iterator[tuple[str, os.stat_result]]:
    try:
        entries = sorted(os.scandir(root), key=lambda entry: entry.name)
    except NotADirectoryError:
        yield root, os.stat(root)
        return
    for entry in entries:
        if not entry.is_dir():
            yield entry.path, entry.stat()
        elif entry.name != "__pycache__" and entry.name[0] != "." and not entry.is_symlink():
            yield from _files_under(entry.path)


def stamp(roots: Iterable[str]) -> list[tuple[str, int, int]] | None:
    """The size and nanosecond time of every file under `roots`; None if one cannot be seen."""
    try:
        return [(f, s.st_size, s.st_mtime_ns) for root in roots for f, s in _files_under(root)]
    except OSError:
        return None


def predates_this_process(files: list[tuple[str, int, int]]) -> bool:
    """By the time of change, which a move or a copy does not carry over as it does the other."""
    try:
        return all(os.stat(file).st_ctime_ns < _STARTED for file, _, _ in files)
    except OSError:
        return False


def mentions(target: object, word: str) -> bool:
    """Whether a plugin's source has `word` in it, found without running any of it."""
    roots = [str(target)]
    if target and isinstance(target, str):
        spec = _shield.installed_spec(_module_name(target).partition(".")[0])
        roots = list(spec.submodule_search_locations or [spec.origin or ""]) if spec else []
    try:
        files = [file for root in roots for file, _ in _files_under(root) if file.endswith(".py")]
        return any(word.encode() in Path(file).read_bytes() for file in files)
    except OSError:
        return False
