"""The code that a worker needs: the tool's function, the interpreter and its libraries."""

from __future__ import annotations

import inspect
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from hostcore import PluginError

LOOSE_FOLDER = Path("/run/hostcore")
"""Where a worker finds a tool's file that no import would, such as one from the user folder."""
_stamps: WeakKeyDictionary[Callable[..., Any], tuple[int, int]] = WeakKeyDictionary()


class Address(NamedTuple):
    """Where a worker finds a tool's function. A `loose` file is in no importable module."""

    module: str
    attribute: str
    file: Path
    loose: bool


def has_changed(function: Callable[..., Any]) -> bool:
    """Whether its file differs from when this was first asked. A worker would import the new."""
    plain = inspect.unwrap(function)
    try:
        status = os.stat(plain.__globals__["__file__"])
    except (AttributeError, KeyError, TypeError, OSError):
        return plain in _stamps
    stamp = status.st_size, status.st_mtime_ns
    return _stamps.setdefault(plain, stamp) != stamp


def address_of(function: Callable[..., Any]) -> Address:
    has_changed(function)  # A tool's definition is checked with this, just after its import.
    names = getattr(inspect.unwrap(function), "__globals__", {})
    attribute = next((name for name, value in names.items() if value is function), None)
    if attribute is None or not os.path.isfile(names.get("__file__") or ""):
        raise PluginError(
            "a sandboxed tool runs in another process, so its function must stand at the top level "
            "of a file. Move it out of any class or function."
        )
    spec, file = names.get("__spec__"), Path(os.path.abspath(names["__file__"]))
    if spec and spec.loader:
        return Address(spec.name, attribute, file, loose=False)
    return Address(names["__name__"], attribute, file, loose=True)


def loose_files(address: Address) -> Iterator[Path]:
    """The tool's own file and, for a tool file, the helpers beside it."""
    if address.loose:
        yield address.file
        for helper in address.file.parent.glob("_*") if "." in address.module else ():
            if helper.suffix == ".py" or (helper.is_dir() and helper.name != "__pycache__"):
                yield helper


def search_path(address: Address, project: Path) -> list[str]:
    """`sys.path` less the project's folders, unless they are installed or hold the tool."""
    entries = [Path(os.path.abspath(entry)) for entry in sys.path]
    ours = [prefix.resolve() for prefix in prefixes()]
    inside = [e for e in entries if e.resolve().is_relative_to(project)]
    foreign = [e for e in inside if not any(map(e.resolve().is_relative_to, ours))]
    usual = [entry for entry in entries if entry not in foreign]
    own = [entry for entry in foreign if address.file.is_relative_to(entry)]
    return list(map(str, dict.fromkeys([*usual, *own])))


def _is_library(entry: Path) -> bool:
    """Whether a folder on the path holds nothing but the interpreter's or installed code."""
    if entry.name in ("site-packages", "dist-packages") or entry.is_file():
        return True
    if (entry / "pyproject.toml").exists() or (entry / "setup.py").exists():
        return False
    return entry.is_relative_to(Path(os.__file__).parent) or any(entry.glob("*.dist-info"))


def prefixes() -> list[Path]:
    names = (sys.prefix, sys.exec_prefix, sys.base_prefix, sys.base_exec_prefix)
    return list(map(Path, dict.fromkeys(names)))


def needed(path: list[str], hidden: Sequence[Path]) -> Iterator[Path]:
    """What a worker reads. Of a folder that may hold more, such as a checkout, only the code."""
    for prefix in prefixes():
        yield from (prefix / name for name in ("bin", "lib", "lib64", "ssl", "pyvenv.cfg"))
    program = Path(sys.executable)
    yield program
    while program.is_symlink():
        program = Path(os.path.normpath(program.parent / program.readlink()))
        yield program
    for entry in map(Path, path):
        if _is_library(entry):
            yield entry
        else:
            yield from (marker.parent for marker in entry.glob("*/__init__.py"))
    modules = sys.modules.copy()
    for name, module in modules.items():
        # A namespace package may be any folder at all, so only what is inside it counts.
        parent = getattr(modules.get(name.rpartition(".")[0]), "__dict__", {})
        if name != "__main__" and not parent.get("__file__"):
            for place in locations(getattr(module, "__dict__", {}).get("__spec__")):
                if not any(map(place.resolve().is_relative_to, hidden)):
                    yield place


def locations(spec: ModuleSpec | None) -> list[Path]:
    """A regular package's folders, or a module's file."""
    if spec is None or not (spec.has_location and spec.origin):
        return []
    return [Path(os.path.abspath(at)) for at in spec.submodule_search_locations or [spec.origin]]
