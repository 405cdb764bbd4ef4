"""The entries of the `secrets` setting, each read as a source and its options."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from hostcore import SecretError, resolve
from hostcore.text import did_you_mean
from hostcore.tree import format_key, merge
from hostcore_hookspecs.api.secrets import LOGIN_PREFIX

if TYPE_CHECKING:
    from hostcore import Env

PRINCIPAL = "${principal}"
_OPTIONS = ("ttl", "timeout")
_TTL_SECONDS = 300
_TIMEOUT_SECONDS = 30
_LONGEST_TIMEOUT = 86_400
_EXAMPLE = "{command: [PROGRAM, ARGUMENT]}, {file: PATH} or {keyring: true}"


class Entry(NamedTuple):
    """One secret's definition. `value` is what stands under the key of its `source`."""

    name: str
    source: str
    value: Any
    ttl: float
    timeout: float
    fetch: Callable[..., Any]
    parameters: Collection[str]

    @property
    def is_personal(self) -> bool:
        if self.source in ("command", "file"):
            return PRINCIPAL in str(self.value)
        return "principal" in self.parameters


def _seconds(name: str, data: dict[str, Any], option: str, default: float) -> float:
    try:
        seconds = float(str(data.get(option, default)))
    except ValueError:
        seconds = -1
    if not (seconds >= 0 if option == "ttl" else 0 < seconds <= _LONGEST_TIMEOUT):
        key = format_key(("secrets", name, option))
        raise SecretError(f"{key} must be a number of seconds, such as {default or 60}.")
    return seconds


class Entries:
    """The secrets of one revision of the settings."""

    def __init__(self, env: Env) -> None:
        self._env = env
        self.revision = env.settings_store.revision
        self._read: dict[str, Entry] = {}

    @cached_property
    def written(self) -> dict[str, Any]:
        """Each entry as the layers give it. A layer's source replaces a lower one's."""
        found: dict[str, Any] = {}
        for layer in self._env.settings_store.layers():
            given = None if layer.name == "project" else layer.data.get("secrets")
            for name, data in given.items() if isinstance(given, dict) else ():
                if isinstance(data, dict) and isinstance(below := found.get(name), dict):
                    if own := data.keys() - _OPTIONS:
                        below = {k: v for k, v in below.items() if k in (*own, *_OPTIONS)}
                    data = merge(below, data)
                found[name] = data
        return found

    def named(self, name: str) -> Entry:
        if name not in self._read:
            self._read[name] = self._checked(name)
        return self._read[name]

    def _checked(self, name: str) -> Entry:
        key = format_key(("secrets", name))
        data = self.written.get(name, {"keyring": True} if name.startswith(LOGIN_PREFIX) else None)
        if data is None:
            raise SecretError(
                f"There is no secret {name!r}.{did_you_mean(name, self.written)} Define {key} in "
                f"your own settings, or run `hostcore secrets set {name}`."
            )
        sources = {source.name: source for _, source in self._env.declared("secret source")}
        chosen = sorted(data.keys() - _OPTIONS) if isinstance(data, dict) else []
        for other in (word for word in chosen if word not in sources):
            raise SecretError(
                f"{key} has {other!r}, which is no option, and no active plugin's source."
                f"{did_you_mean(other, [*sources, *_OPTIONS])} The sources are: "
                f"{', '.join(sources)}."
            )
        if len(chosen) != 1:
            raise SecretError(f"{key} must name one source, as in {_EXAMPLE}.")
        (source,) = chosen
        # A file is cheap to read, and whoever replaces it expects that to count at once.
        ttl = _seconds(name, data, "ttl", 0 if source == "file" else _TTL_SECONDS)
        timeout = _seconds(name, data, "timeout", _TIMEOUT_SECONDS)
        fetch = resolve(sources[source].fetch)
        try:
            parameters = list(inspect.signature(fetch).parameters)[1:]
        except ValueError:  # Some of Python's own functions have no signature.
            parameters = []
        return Entry(name, source, data[source], ttl, timeout, fetch, parameters)
