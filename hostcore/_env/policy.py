"""The policies of the overlays and of the files, added up, and followed as the files change."""

import fnmatch
import os
import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, TypeAlias

from hostcore.files import Memo
from hostcore.text import normalise
from hostcore.tree import (
    MISSING,
    KeyPath,
    Tree,
    format_key,
    get_in,
    leaves,
    parse_key,
    related,
    same,
    set_in,
)
from hostcore_hookspecs.declarations import DENY_LISTS
from hostcore_hookspecs.errors import FileError, HostcoreError, PolicyError
from hostcore_hookspecs.policy import NOUNS, Denial, GlobIndex, Lock, PolicyOrigin, PolicySource
from hostcore_hookspecs.records import Policy

from . import policy_files

_Denials: TypeAlias = list[tuple[re.Pattern[str], Denial]]

# An editor empties or removes a file before it writes it, and rules must not lapse meanwhile.
_SETTLE_SECONDS = 0.15


class Policies:
    """`env.policy`: the rules that no layer of settings can lift.

    `revision` grows at each change. `errors` says what is wrong now, while the last good rules
    hold. Without a `system` folder, only the overlays count.
    """

    check_protected = staticmethod(policy_files.check_protected)

    def __init__(
        self, overlays: Iterable[tuple[str, Policy | Path]], system: Path | None, checked: Memo
    ) -> None:
        self.sources: list[PolicySource] = []
        self.locks: list[Lock] = []
        self.errors: list[PolicyError] = []
        self.revision = 0
        self.checks: list[Callable[[PolicySource], None]] = []
        self._system = system
        self._checked = checked
        self._fixed: list[PolicySource] = []
        self._overlay_files: list[PolicyOrigin] = []
        for name, given in overlays:
            if isinstance(given, Path):
                self._overlay_files.append(PolicyOrigin(name, given))
            else:
                unset = vars(Policy())
                fields = {name: v for name, v in vars(given).items() if v != unset[name]}
                source = PolicySource(given, PolicyOrigin(name))
                self._fixed.append(policy_files.validated(fields, source, checked))
        listed = policy_files.listed_files() if system else ()
        self._listed = [PolicyOrigin(file=file, listed=True) for file in listed]
        self._last_good: dict[PolicyOrigin, tuple[str, PolicySource]] = {}
        self._apply(self._read_files())
        if self.errors:
            raise self.errors[0]

    def _read_files(self) -> dict[PolicyOrigin, str | tuple[str]]:
        """Each file's text, or in a tuple why it cannot be used."""
        seen: dict[PolicyOrigin, str | tuple[str]] = {}
        try:
            system = policy_files.system_files(self._system) if self._system else []
        except HostcoreError as error:
            seen[PolicyOrigin()] = (str(error),)
            system = [o.file for o in self._last_good if o.file and not (o.overlay or o.listed)]
        own = [PolicyOrigin(file=file) for file in system]
        for origin in (*self._overlay_files, *own, *self._listed):
            try:
                if origin in own:
                    policy_files.check_protected(Path(str(origin.file)))
                    if PolicyOrigin() in seen:  # A user may have put this very file there.
                        seen[origin] = self._last_good[origin][0]
                        continue
                seen[origin] = policy_files.text_of(Path(str(origin.file)))
            except HostcoreError as error:
                seen[origin] = (str(error),)
        return seen

    def reload(self) -> bool:
        """Follow the files. True if the rules or `errors` may have changed."""
        if (seen := self._read_files()) == self._seen:
            return False
        for _ in range(4):
            time.sleep(_SETTLE_SECONDS)
            if seen == (seen := self._read_files()):
                break
        self._apply(seen)
        return True

    def _apply(self, seen: dict[PolicyOrigin, str | tuple[str]]) -> None:
        good = {origin: self._last_good[origin] for origin in seen if origin in self._last_good}
        errors = []
        for origin, text in seen.items():
            try:
                if isinstance(text, tuple):
                    raise PolicyError(f"The policy {text[0]}")
                if origin not in good or good[origin][0] != text:
                    good[origin] = text, self._read(origin, text)
            except PolicyError as error:
                errors.append(error)
        sources = [*self._fixed, *(good[origin][1] for origin in seen if origin in good)]
        wanted = [lock for source in sources for lock in locks_of(source)]
        locks, conflicts = self._resolve_locks(wanted)
        denials = {kind: list(_denials(sources, kind)) for kind in DENY_LISTS}
        self._seen, self._last_good, self._denials = seen, good, denials
        self.sources, self.locks, self.errors = sources, locks, errors + conflicts
        # Globs are slow, and a tool's name is tested at every call.
        indexes = {k: GlobIndex(_spellings(k, d.pattern) for _, d in denials[k]) for k in denials}
        self.denial = lru_cache(4096)(partial(_first_denial, denials, indexes))
        self.revision += 1

    def _resolve_locks(self, wanted: list[Lock]) -> tuple[list[Lock], list[PolicyError]]:
        """Of two locks that differ, the organisation's holds, and else the one that held before."""
        held = {lock.path: lock.value for lock in self.locks}
        wanted.sort(key=lambda k: (k.origin.listed, not same(held.get(k.path, MISSING), k.value)))
        locks: list[Lock] = []
        conflicts = []
        for lock in wanted:
            rivals = [k for k in locks if related(_key(k), _key(lock))]
            differing = (
                k for k in rivals if _key(k) != _key(lock) or not same(k.value, lock.value)
            )
            if other := next(differing, None):
                both = f"{other.origin.subject} and {lock.origin}"
                fault = f"lock {format_key(lock.path)} to different values. Make them agree."
                conflicts.append(PolicyError(f"{both} {fault}"))
            elif all(k.origin.listed == lock.origin.listed for k in rivals):
                locks.append(lock)  # A user's repeat would pass the organisation's off as a user's.
        return locks, conflicts

    def read(self, file: str | os.PathLike[str]) -> PolicySource:
        """One policy file, which need not be in force. Raises `PolicyError` if it is wrong."""
        return self._read(PolicyOrigin(file=Path(file)))

    def _read(self, origin: PolicyOrigin, text: str | None = None) -> PolicySource:
        try:
            text = policy_files.text_of(Path(str(origin.file))) if text is None else text
            source = policy_files.parsed(text, origin, self._checked)
            list(locks_of(source))
            for check in self.checks:
                check(source)
        except PolicyError:
            raise
        except FileError as error:
            raise PolicyError(f"The policy {error}") from None
        except Exception as error:
            raise PolicyError(f"In {origin}: {error}") from error
        return source

    def entries(self, field: str) -> list[tuple[Any, PolicyOrigin]]:
        """The items of a list that adds up, such as `"rules"`, from every source."""
        return list(_entries(self.sources, field))

    def allowlists(self, field: str) -> list[tuple[Sequence[Any], PolicyOrigin]]:
        """Each source's allowlist, such as `"allow_mcp"`, if it sets one. All of them must pass."""
        found = ((getattr(source.policy, field), source) for source in self.sources)
        return [(items, source.at(field)) for items, source in found if items is not None]

    def locks_on(self, path: KeyPath) -> list[Lock]:
        """The locks at, above and inside `path`."""
        return [lock for lock in self.locks if related(lock.path, path)]

    def locked_values(self, locks: Iterable[Lock] | None = None) -> Tree:
        tree: Tree = {}
        for lock in self.locks if locks is None else locks:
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
                f"{format_key(lock.path)} is locked by {lock.origin}. "
                "Ask its maintainers if it has to change."
            )
        return value

    def rules(self, kind: str) -> _Denials:
        """Each rule of one deny list, compiled, for a plugin whose names depend on the rule."""
        return list(self._denials[kind])

    def enforce(self, kind: str, name: str, *other_names: str) -> None:
        """Raise `PolicyError` if a deny list matches any of a thing's names."""
        if self._denials.get(kind) and (denial := self.denial(kind, name, *other_names)):
            raise denial.error(f"The {NOUNS.get(kind, kind)} {name!r}")


def locks_of(source: PolicySource) -> Iterator[Lock]:
    for key, value in source.policy.locked.items():
        for path, leaf in leaves(value, top := parse_key(key)):
            steps = ("locked", key, *path[len(top) :])
            if leaf == {}:
                raise source.error(
                    f"it locks {format_key(path)} to an empty mapping, which holds nothing, since "
                    "mappings merge. Lock its keys, or use a deny list.",
                    *steps,
                )
            yield Lock(path, leaf, source.at(*steps))


def _key(lock: Lock) -> KeyPath:
    """What a lock is on, however it spells a plugin's name."""
    return tuple(map(normalise, lock.path)) if lock.path[0] == "plugins" else lock.path


def _entries(sources: Iterable[PolicySource], field: str) -> Iterator[tuple[Any, PolicyOrigin]]:
    for source in sources:
        for number, item in enumerate(getattr(source.policy, field)):
            yield item, source.at(field, number)


def _spellings(kind: str, pattern: str) -> set[str]:
    return {pattern, normalise(pattern)} if kind == "plugin" else {pattern}


def glob(kind: str, pattern: str) -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, _spellings(kind, pattern))), re.IGNORECASE)


def _denials(sources: list[PolicySource], kind: str) -> Iterator[tuple[re.Pattern[str], Denial]]:
    for pattern, origin in _entries(sources, DENY_LISTS[kind]):
        yield glob(kind, pattern), Denial(origin, DENY_LISTS[kind], pattern)


def _first_denial(
    denials: dict[str, _Denials], indexes: dict[str, GlobIndex], kind: str, *names: str
) -> Denial | None:
    """The first entry that matches any of a thing's names, whatever their case."""
    likely = map(denials[kind].__getitem__, indexes[kind].candidates(names))
    return next((denial for regex, denial in likely if any(map(regex.match, names))), None)


def _leaves_alone(value: Any, inner: KeyPath, locked: Any) -> bool:
    if not inner:
        return same(value, locked)
    if not isinstance(value, dict):
        return False
    child = get_in(value, inner[:1])
    return child is MISSING or _leaves_alone(child, inner[1:], locked)
