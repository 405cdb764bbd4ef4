"""The overlays' policies, added up."""

import fnmatch
import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from hostcore.text import normalise
from hostcore.tree import (
    MISSING,
    KeyPath,
    Tree,
    format_key,
    get_in,
    leaves,
    parse_key,
    plain,
    related,
    same,
    set_in,
)
from hostcore_hookspecs.declarations import DENY_LISTS
from hostcore_hookspecs.errors import PluginError, PolicyError
from hostcore_hookspecs.records import Denial, Lock, Policy


class Policies:
    """`env.policy`: the locks and deny lists, which no layer of settings can lift."""

    def __init__(self, policies: Iterable[tuple[str, Policy]] = ()) -> None:
        self.locks: list[Lock] = []
        self._denials: dict[str, list[tuple[re.Pattern[str], Denial]]] = {k: [] for k in DENY_LISTS}
        # Globs are slow, and a tool's name is tested at every call.
        self.denial = lru_cache(4096)(self._denial)
        for overlay, policy in policies:
            for key, value in policy.locked.items():
                for path, leaf in leaves(plain(value, parse_key(key)), parse_key(key)):
                    self._lock(Lock(path, leaf, overlay))
            for kind, rule in DENY_LISTS.items():
                for pattern in getattr(policy, rule):
                    spellings = {pattern, normalise(pattern)} if kind == "plugin" else {pattern}
                    regex = re.compile("|".join(map(fnmatch.translate, spellings)), re.IGNORECASE)
                    self._denials[kind].append((regex, Denial(overlay, rule, pattern)))

    def _lock(self, lock: Lock) -> None:
        if lock.value == {}:
            raise PluginError(
                f"The overlay {lock.overlay!r} locks {format_key(lock.path)} to an empty mapping, "
                "which holds nothing, since mappings merge. Lock its keys, or use a deny list."
            )
        for other in self.locks_on(lock.path):
            if not (other.path == lock.path and same(other.value, lock.value)):
                raise PolicyError(
                    f"The overlays {other.overlay!r} and {lock.overlay!r} lock "
                    f"{format_key(lock.path)} to different values. Make them agree."
                )
        self.locks.append(lock)

    def locks_on(self, path: KeyPath) -> list[Lock]:
        """The locks at, above and inside `path`."""
        return [lock for lock in self.locks if related(lock.path, path)]

    def locked_values(self) -> Tree:
        tree: Tree = {}
        for lock in self.locks:
            tree = set_in(tree, lock.path, lock.value)
        return tree

    def unlocked(self, path: KeyPath, value: Any) -> Any:
        """`value` less the locked keys that it only repeats. Raises if it would change one."""
        for lock in self.locks_on(path):
            inner = lock.path[len(path) :]
            if inner and (value is MISSING or _leaves_alone(value, inner, lock.value)):
                value = set_in(value, inner, MISSING) if value is not MISSING else value
                continue
            raise PolicyError(
                f"{format_key(lock.path)} is locked by the overlay {lock.overlay!r}. "
                "Ask its maintainers if it has to change."
            )
        return value

    def rules(self, kind: str) -> list[tuple[re.Pattern[str], Denial]]:
        """Each rule of one deny list, compiled, for a plugin whose names depend on the rule."""
        return list(self._denials[kind])

    def _denial(self, kind: str, *names: str) -> Denial | None:
        """The first rule that matches any of a thing's names, whatever their case."""
        for regex, denial in self._denials[kind]:
            if any(map(regex.match, names)):
                return denial
        return None

    def enforce(self, kind: str, name: str, *other_names: str) -> None:
        """Raise `PolicyError` if a rule matches any of a thing's names."""
        if self._denials.get(kind) and (denial := self.denial(kind, name, *other_names)):
            noun = "MCP server" if kind == "mcp" else kind
            raise denial.error(f"The {noun} {name!r}")


def _leaves_alone(value: Any, inner: KeyPath, locked: Any) -> bool:
    if not inner:
        return same(value, locked)
    if not isinstance(value, dict):
        return False
    child = get_in(value, inner[:1])
    return child is MISSING or _leaves_alone(child, inner[1:], locked)
