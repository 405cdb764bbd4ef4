"""Finding and importing a plugin without an Env, and sampling its hooks in a child process."""

from __future__ import annotations

import enum
import hashlib
import inspect
import json
import os
import pkgutil
import re
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from importlib.util import module_from_spec, spec_from_file_location
from itertools import takewhile
from pathlib import Path
from traceback import walk_stack
from types import FrameType, ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple, get_args

import click

import hostcore
from hostcore.files import read_code
from hostcore.text import normalise
from hostcore_hookspecs.api.tools import marked_tool
from hostcore_hookspecs.hooks import SPECS, is_static

if TYPE_CHECKING:
    from importlib_metadata import EntryPoint


_FILE_PACKAGE = "checked_plugin"
OVERLAY_GROUP = "hostcore.overlays"
_GROUPS = (OVERLAY_GROUP, "hostcore.core", "hostcore")


def plugin_entry_points() -> list[EntryPoint]:
    """The entry points of every installed plugin, overlays first."""
    from importlib_metadata import distributions

    found: dict[str, list[EntryPoint]] = {}
    for distribution in distributions():
        with suppress(Exception):  # Start-up names one that is unreadable or damaged.
            if points := [each for each in distribution.entry_points if each.group in _GROUPS]:
                found.setdefault(normalise(distribution.name), points)
    every = [point for points in found.values() for point in points]
    return sorted(every, key=lambda point: _GROUPS.index(point.group))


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
    """Run a user's file as a module of its folder, so that `from ._shared import x` works."""
    package = sys.modules[_FILE_PACKAGE] = ModuleType(_FILE_PACKAGE)
    package.__path__ = [str(file.parent)]
    spec = spec_from_file_location(f"{_FILE_PACKAGE}.plugin", file)
    assert spec
    module = sys.modules[spec.name] = module_from_spec(spec)
    exec(compile(read_code(file), file, "exec", dont_inherit=True), vars(module))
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


IMPORTS_BEGIN = "import time: the plugin's imports begin"
_DEEPEST = 30


def sample(fields: list[str], clock_shift: float) -> dict[str, Any]:
    """Import a plugin, and give its import time, hooks and digests of its `@static` results."""
    target = Target(*fields)
    # What every start has loaded anyway is not the plugin's cost.
    for name in dir(hostcore):
        getattr(hostcore, name)
    _shift_clock(clock_shift)
    variables = _watch_variables(target.package)
    print(IMPORTS_BEGIN, file=sys.stderr, flush=True)
    started = time.perf_counter()
    try:
        hooks = hooks_of(target.load())
    except BaseException as error:
        return {"failure": type(error).__name__}
    declarations = {name: hook for name, hook in hooks.items() if is_declaration(name)}
    results, asked, every = {}, {}, set(variables)
    for name, hook in declarations.items():
        variables.clear()
        results[name] = _result(hook)
        asked[name] = sorted(variable for variable, is_own in variables.items() if is_own)
        every.update(variables)
    seconds = time.perf_counter() - started
    static = [name for name, hook in declarations.items() if is_static(hook)]
    eager = (declarations.keys() - static) | (hooks.keys() & {"hostcore_start"})
    return {
        "seconds": seconds,
        "variables": sorted(every),
        "asked": asked,
        "static": {name: _digests(results[name]) for name in static},
        "eager": sorted(eager),
        "unknown": [
            name
            for name, hook in hooks.items()
            if not (name in SPECS or hasattr(hook, "hostcore_impl"))
        ],
        "skills": [
            str(record)
            for record in results.get("hostcore_skills", ())
            if isinstance(record, Path) and record.is_absolute() and record.is_dir()
        ],
    }


def is_declaration(name: str) -> bool:
    """Whether the hook `name` declares records, as those that take no arguments do."""
    specification = SPECS.get(name)
    return inspect.isfunction(specification) and not specification.__code__.co_argcount


def _result(hook: Callable[[], Any]) -> list[Any]:
    try:
        result = hook()
        is_one = isinstance(result, Mapping | str) or not isinstance(result, Iterable)
        return [result] if is_one else list(result)
    except BaseException as error:
        return [type(error)]


def _shift_clock(seconds: float) -> None:
    if seconds:
        now, localtime, gmtime = time.time, time.localtime, time.gmtime
        vars(time).update(
            time=lambda: now() + seconds,
            time_ns=lambda: int((now() + seconds) * 1e9),
            localtime=lambda at=None: localtime(now() + seconds if at is None else at),
            gmtime=lambda at=None: gmtime(now() + seconds if at is None else at),
        )


def _watch_variables(package: str) -> dict[str, bool]:
    """The names that the plugin asks for from now on, each with whether its own code does.

    A library's count if the plugin calls it, but not those that it reads on being imported.
    """
    names: dict[str, bool] = {}
    kind: Any = type(os.environ)
    read = kind.__getitem__

    def watched(variables: object, name: str) -> Any:
        stack = (_package_of(frame) for frame, _ in walk_stack(sys._getframe(1)))
        callers = takewhile(lambda caller: caller != "importlib", stack)
        outside = [caller for caller in callers if caller not in sys.stdlib_module_names]
        if package in outside:
            key = os.fsdecode(name)
            names[key] = names.get(key) or outside[0] == package
        return read(variables, name)

    kind.__getitem__ = watched
    return names


def _package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _digests(records: list[Any]) -> dict[str, str]:
    """Each record's name by its digest. Order does not count, and a value may hold a credential."""
    digests = {}
    for value in records:
        record = marked_tool(value) or value
        text = re.sub(r" at 0x[0-9a-fA-F]+", "", json.dumps(_data(record, _DEEPEST)))
        digest = hashlib.sha256(text.encode()).hexdigest()
        name = record.key if isinstance(record, hostcore.Setting) else getattr(record, "name", "")
        digests[digest] = "" if isinstance(record, Path) else str(name)
    return digests


def _data(value: Any, room: int) -> Any:
    """As much of a record as the index keeps, or derives from it."""
    if not room:
        return None
    if isinstance(value, click.Command):
        return [value.name, value.help, value.short_help, value.hidden]
    if isinstance(value, hostcore.Tool) and value.schema is None:
        value = [*value, *_signature(value.fn)]
    elif isinstance(value, enum.EnumType):
        value = dict(value.__members__)
    elif isinstance(value, type) and hasattr(value, "model_fields"):
        value = {name: [field, field.annotation] for name, field in value.model_fields.items()}
    elif get_args(value):
        value = [repr(value), *get_args(value)]
    elif callable(value):
        return None  # The index keeps no code.
    elif type(value).__module__.startswith("hostcore_hookspecs") and not isinstance(value, tuple):
        value = vars(value)
    if isinstance(value, Mapping):
        return sorted([repr(key), _data(item, room - 1)] for key, item in value.items())
    if isinstance(value, list | tuple):
        return [_data(item, room - 1) for item in value]
    return sorted(map(repr, value)) if isinstance(value, set | frozenset) else repr(value)


def _signature(function: Callable[..., Any]) -> list[Any]:
    parameters: list[inspect.Parameter] = []
    # A hint that only a type checker can resolve leaves them all as text.
    for resolved in (False, True):
        with suppress(Exception):
            parameters = list(inspect.signature(function, eval_str=resolved).parameters.values())
    return [function.__doc__, *([p.name, p.default, p.annotation] for p in parameters)]
