"""The fields that plugins add to models' records."""

from __future__ import annotations

from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from hostcore import ModelInfo

if TYPE_CHECKING:
    from hostcore import Env

_OWN = frozenset(ModelInfo._fields)
_IN_HOOK = ContextVar("in_model_info", default=False)


class Extras:
    def __init__(self, env: Env) -> None:
        self._env = env
        # The last extended records. Making thousands anew at each reading would set off the
        # garbage collector, whose passes grow with the catalog.
        self._last: dict[str, ModelInfo] = {}

    def clear(self) -> None:
        self._last = {}

    def added_to(self, records: dict[str, ModelInfo]) -> dict[str, ModelInfo]:
        hooks = self._env.hook_callers("hostcore_model_info")
        # A hook that reads the catalog would otherwise call itself without end.
        if not hooks or _IN_HOOK.get():
            return records
        failures: dict[str, Exception] = {}
        token = _IN_HOOK.set(True)
        try:
            for name, record in records.items():
                extra: dict[str, Any] = {}
                for plugin, hook in hooks:
                    try:
                        extra = {**(hook(model=record) or {}), **extra}
                    except Exception as error:
                        failures.setdefault(plugin.name, error)
                records[name] = self._extended(record, extra)
        finally:
            _IN_HOOK.reset(token)
        for name, failure in failures.items():
            self._env.report(
                f"hostcore_model_info of the plugin {name!r} failed, so its fields are left out. "
                f"{type(failure).__name__}: {failure}"
            )
        return records

    def _extended(self, record: ModelInfo, extra: dict[str, Any]) -> ModelInfo:
        if not _OWN.isdisjoint(extra):
            extra = {field: extra[field] for field in extra if field not in _OWN}
        last = self._last.get(record.name)
        try:
            if last and last.extra == extra and last[:-1] == record[:-1]:
                return last
        except ValueError:  # Arrays refuse to be compared.
            pass
        # `extra` is the last field, and `_replace` would take longer than the hooks.
        extended = self._last[record.name] = ModelInfo._make((*record[:-1], extra))
        return extended
