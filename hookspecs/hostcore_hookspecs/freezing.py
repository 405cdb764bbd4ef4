"""The contract's records as bytes, for the index: data is kept, and callables become `Deferred`."""

from __future__ import annotations

import copy
import io
import pickle
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from .hooks import Deferred
from .records import Events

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
    preload: Callable[..., None] | None

    def find_class(self, module: str, name: str) -> Any:
        is_path = module.partition(".")[0] == "pathlib" and name == type(Path()).__name__
        if is_path or (module.startswith(_CONTRACT) and "." not in name):
            found = super().find_class(module, name)
            if isinstance(found, type) and (is_path or found.__module__ == module):
                return found
        raise pickle.UnpicklingError(f"{module}.{name} does not belong in the index")

    def persistent_load(self, address: Address) -> Deferred:
        return Deferred(self.find, address, self.preload)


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


def thaw(
    frozen: bytes,
    find: Callable[[Any], Callable[..., Any]],
    preload: Callable[..., None] | None = None,
) -> list[Any]:
    unpickler = _Unpickler(io.BytesIO(frozen))
    unpickler.find, unpickler.preload = find, preload
    records: list[Any] = unpickler.load()
    return records
