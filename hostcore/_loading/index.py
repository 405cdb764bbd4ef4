"""The index of static plugins, which keeps records' data and replaces callables by addresses.

Missing or broken, it changes no answer.
"""

from __future__ import annotations

import copy
import io
import os
import pickle
import sys
import zlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from hostcore.files import CacheFile, Memo
from hostcore_hookspecs.declarations import Claim
from hostcore_hookspecs.hooks import Deferred
from hostcore_hookspecs.records import Events

from . import discovery, importing
from .discovery import Candidate


class PluginManifest(NamedTuple):
    """A plugin's hooks, claims and records. A static one has the `stamp` of its `roots`' files."""

    hooks: Sequence[str] = ()
    requires: Sequence[str] = ()
    claims: Sequence[Claim] = ()
    folder: str | None = None
    themed: bool = False
    roots: Sequence[str] = ()
    stamp: list[tuple[str, int, int]] | None = None
    prepared_by: Mapping[str, object] = {}
    frozen: Mapping[str, bytes] = {}


class Index:
    """The cache of entry points and manifests, for one interpreter and set of distributions."""

    def __init__(self, cache: Path | None, search_path: list[str]) -> None:
        interpreter = [sys.executable, sys.version, sys.flags.optimize, search_path]
        name = f"index-{zlib.crc32(os.fsencode(repr(interpreter))):08x}"
        installed = discovery.installation_stamp(search_path)
        key = [interpreter, installed, importing.stamp(importing.HOST_ROOTS)]
        self._file = CacheFile(cache and cache / name, key)
        stored = self._file.read()
        found = map(Candidate._make, stored[0]) if stored else discovery.installed(search_path)
        self.candidates = list(found)
        self._entries: dict[object, tuple[Any, ...]] = stored[1] if stored else {}
        self._dirty = not stored
        self.checked = Memo(CacheFile(cache and cache / "checked", interpreter[1]), 1000)
        """The schemas and values that were found right, so that a warm start needs no validator."""

    def get(self, candidate: Candidate) -> PluginManifest | None:
        """The candidate's manifest, if its files are as they were."""
        fields = self._entries.get(candidate.target)
        manifest = PluginManifest(*fields) if fields else None
        return manifest if manifest and importing.stamp(manifest.roots) == manifest.stamp else None

    def put(self, candidate: Candidate, manifest: PluginManifest) -> None:
        self._entries[candidate.target] = tuple(manifest)
        self._dirty = True

    def drop(self, candidate: Candidate) -> None:
        if isinstance(candidate.target, str) and candidate.target in self._entries:
            del self._entries[candidate.target]
            self._dirty = True
            self.save()

    def save(self) -> None:
        self.checked.save()
        if self._dirty:
            self._dirty = False
            self._file.write([list(map(tuple, self.candidates)), self._entries])


Address: TypeAlias = tuple[object, ...]

_CONTRACT = "hostcore_hookspecs."
_SCALARS = (str, int, float, bool, bytes, type(None), type(Path()), Events)


class NotIndexableError(Exception):
    """A record holds something that is neither plain data nor a callable."""


class _Slot(NamedTuple):
    address: Address


def _detach(value: Any, address: Address, callables: dict[Address, Callable[..., Any]]) -> Any:
    kind = type(value)
    if kind in _SCALARS:
        return value
    if kind.__module__.startswith(_CONTRACT) and not callable(value):
        fields = value._asdict() if hasattr(value, "_asdict") else vars(value)
        state = {name: _detach(item, (*address, name), callables) for name, item in fields.items()}
        if isinstance(value, tuple):
            return kind(**state)
        record = copy.copy(value)
        vars(record).update(state)
        return record
    if isinstance(value, Mapping):
        return {key: _detach(item, (*address, key), callables) for key, item in value.items()}
    if kind in (list, tuple, set, frozenset):
        # Addressed by name where there is one, since a hook's order may differ between runs.
        names = [getattr(item, "name", None) for item in value]
        named = all(isinstance(name, str) for name in names) and len(set(names)) == len(names)
        labels = names if named else range(len(names))
        pairs = zip(labels, value, strict=True)
        return kind(_detach(item, (*address, label), callables) for label, item in pairs)
    if not callable(value):
        raise NotIndexableError
    callables[address] = value
    return _Slot(address)


def callables_in(kind: str, records: Sequence[Any]) -> dict[Address, Callable[..., Any]]:
    callables: dict[Address, Callable[..., Any]] = {}
    _detach(list(records), (kind,), callables)
    return callables


class _Pickler(pickle.Pickler):
    def persistent_id(self, value: object) -> Address | None:
        return value.address if type(value) is _Slot else None


class _Unpickler(pickle.Unpickler):
    """Builds the contract's records and paths, and nothing else: a cache must not run code."""

    find: Callable[[Any], Callable[..., Any]]

    def find_class(self, module: str, name: str) -> Any:
        is_path = module.partition(".")[0] == "pathlib" and name == type(Path()).__name__
        if is_path or (module.startswith(_CONTRACT) and "." not in name):
            found = super().find_class(module, name)
            if isinstance(found, type) and (is_path or found.__module__ == module):
                return found
        raise pickle.UnpicklingError(f"{module}.{name} does not belong in the index")

    def persistent_load(self, address: Address) -> Deferred:
        return Deferred(self.find, address)


def freeze(kind: str, records: Sequence[Any]) -> bytes:
    buffer = io.BytesIO()
    callables: dict[Address, Callable[..., Any]] = {}
    try:
        _Pickler(buffer, pickle.HIGHEST_PROTOCOL).dump(_detach(list(records), (kind,), callables))
        # What could not be read back would break every later start.
        thaw(buffer.getvalue(), callables.__getitem__)
    except Exception as error:
        raise NotIndexableError from error
    return buffer.getvalue()


def thaw(frozen: bytes, find: Callable[[Any], Callable[..., Any]]) -> list[Any]:
    unpickler = _Unpickler(io.BytesIO(frozen))
    unpickler.find = find
    records: list[Any] = unpickler.load()
    return records
