"""The declared settings: their defaults, their checks, and who may set and see them."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import reduce
from operator import getitem
from typing import Any

from hostcore import masking, schemas
from hostcore.files import CacheFile, Memo
from hostcore.tree import (
    MISSING,
    KeyPath,
    Numeral,
    Tree,
    format_key,
    merge,
    parse_key,
    plain,
    related,
    same,
    set_in,
)
from hostcore_hookspecs.api import YIELDED_SECTIONS
from hostcore_hookspecs.errors import PluginError
from hostcore_hookspecs.records import Setting

_BOOLEANS = {
    **dict.fromkeys(("yes", "on", "true", "1"), True),
    **dict.fromkeys(("no", "off", "false", "0"), False),
}


def overlap(first: KeyPath, second: KeyPath) -> bool:
    """Whether two declared keys can name the same place, or one inside the other."""
    return all(a == b or "*" in (a, b) for a, b in zip(first, second, strict=False))


def check_setting(setting: Setting, checked: Memo | None = None) -> None:
    """Raise, with a clause that says what is wrong, for a bad key, schema or default."""
    if (path := parse_key(setting.key))[0] == "*":
        raise PluginError(f"the setting {setting.key} starts with *. Start it with a name.")
    default = plain(setting.default, path)
    if setting.schema and not (checked and checked.get(repr(setting))):
        validator = schemas.validator(setting.schema, mask="it")
        for fault in validator.iter_errors(default) if default is not None else ():
            raise PluginError(f"the default of {setting.key} is wrong: {fault.message}.")
        if checked:
            checked.put(repr(setting), True)


def _fits(pattern: KeyPath, path: KeyPath) -> bool:
    return all(want in ("*", name) for want, name in zip(pattern, path, strict=False))


def _find(tree: Any, pattern: KeyPath, above: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    """What `tree` holds at `pattern`, and whatever stands where a mapping should lead there."""
    if not pattern or not isinstance(tree, dict):
        yield above, tree
        return
    for name in tree if pattern[0] == "*" else tree.keys() & pattern[:1]:
        yield from _find(tree[name], pattern[1:], (*above, name))


class Schema:
    """The declared settings of a store. `checked` remembers the values that were found right."""

    def __init__(self, settings: Iterable[Setting] = (), checked: Memo | None = None) -> None:
        self.settings = {parse_key(setting.key): setting for setting in settings}
        self._by_top: dict[str, list[KeyPath]] = {}
        self._validators: dict[KeyPath, schemas.Validator] = {}
        self._checked = checked or Memo(CacheFile(None, None), 0)
        self._spelt = [p for p, s in self.settings.items() if _keeps_spelling(s.schema)]
        self._lists = {p[-1] for p, s in self.settings.items() if _lists_texts(s.schema or {})}
        self.defaults: Tree = {}
        for pattern in sorted(self.settings, key=len):
            self._by_top.setdefault(pattern[0], []).append(pattern)
            if "*" not in pattern:
                default = plain(self.settings[pattern].default, pattern)
                self.defaults = merge(self.defaults, set_in({}, pattern, default))

    def _around(self, path: KeyPath) -> list[KeyPath]:
        patterns = self._by_top.get(path[0], ()) if path else self.settings
        return [pattern for pattern in patterns if _fits(pattern, path)]

    def names_under(self, path: KeyPath) -> set[str]:
        """The names that are declared directly inside `path`."""
        keys = {pattern[len(path)] for pattern in self._around(path) if len(pattern) > len(path)}
        return {*keys, *self.schema_at(path).get("properties", ())} - {"*"}

    def governing(self, path: KeyPath) -> list[Setting]:
        """The settings that `path` is, or lies in; the most specific last."""
        patterns = [pattern for pattern in self._around(path) if len(pattern) <= len(path)]
        patterns.sort(key=lambda pattern: (len(pattern), -pattern.count("*")))
        return [self.settings[pattern] for pattern in patterns]

    def declares(self, path: KeyPath) -> bool:
        """Whether `path` is a declared key, lies in one, or leads to one."""
        return bool(self._around(path))

    def project_may_set(self, leaf: KeyPath) -> bool:
        """Declared keys need `project=True`. Others are free, unless they name a credential."""
        if leaf[0] not in self._by_top:
            return not masking.is_secret_key(leaf)
        governing = self.governing(leaf)
        inside = [self.settings[p] for p in self._around(leaf) if len(p) > len(leaf)]
        return bool(governing) and all(setting.project for setting in (governing[-1], *inside))

    def needs_approval(self, leaf: KeyPath) -> bool:
        """Whether a project's value at `leaf` is a request, for `hostcore trust`."""
        return any(setting.approval for setting in self.governing(leaf))

    def schema_at(self, path: KeyPath) -> Mapping[str, Any]:
        """The JSON Schema that applies to `path`, as far as plain `properties` say."""
        found = (
            reduce(schemas.child, path[len(parse_key(setting.key)) :], setting.schema or {})
            for setting in reversed(self.governing(path))
        )
        return next(filter(None, found), {})

    def _is_declared_secret(self, path: KeyPath) -> bool:
        return any(setting.secret for setting in self.governing(path))

    def is_secret(self, path: KeyPath) -> bool:
        """Whether `path` is a secret by its name or declaration, or is a misplaced `key`."""
        if masking.is_secret_key(path) or self._is_declared_secret(path):
            return True
        is_key = path[-1:] == ("key",) and self.declares(path[:1])
        return is_key and not (self.project_may_set(path) or self.schema_at(path))

    def without_credentials(self, value: Any, above: KeyPath = ()) -> Any:
        """`value` less every `auth` field and every setting declared secret."""
        if isinstance(value, list):
            return [self.without_credentials(item, above) for item in value]
        if not isinstance(value, dict):
            return value
        return {
            name: self.without_credentials(child, (*above, name))
            for name, child in value.items()
            if name != "auth" and not self._is_declared_secret((*above, name))
        }

    def coerce(self, tree: Any, path: KeyPath = ()) -> Any:
        """`tree` with text read as a declared boolean, number or list, and no empty section."""
        if isinstance(tree, dict):
            result = tree
            for name in tree if path else tree.keys() & self._by_top.keys():
                value = self.coerce(tree[name], (*path, name))
                if value is not tree[name]:
                    result = set_in(result, (name,), value)
            return result
        if tree is None:
            is_section = any(len(pattern) > len(path) for pattern in self._around(path))
            if is_section or self.schema_at(path).get("type") in ("object", "array"):
                return MISSING
        elif type(tree) in (str, int) and path:
            # Looking up every value's schema would be slow.
            if str(tree).lower() in _BOOLEANS or path[-1] in self._lists or _is_numeral(tree):
                return _as_declared(tree, self.schema_at(path))
        return tree

    def as_written(self, tree: Tree, spelt: Callable[[], Any]) -> Tree:
        """`tree` with `1.10` and `007` kept as text where a setting takes text and numbers.

        `spelt` gives the same tree, parsed with `numerals=True`.
        """
        for pattern in self._spelt:
            for path, value in _find(tree, pattern):
                written = _as_written(value, self.settings[pattern].schema or {}, path, spelt)
                if written != value and len(path) == len(pattern):
                    tree = set_in(tree, path, written)
        return tree

    def violations(self, tree: Tree, under: KeyPath = ()) -> Iterator[tuple[KeyPath, str]]:
        """The wrong values in or around `under`, each with its message."""
        for name in under[:1] or tree:
            top, dot, rest = name.partition(".")
            if dot and top in self._by_top and name not in self._by_top and name in tree:
                yield (name,), f"{name} is written as one name. Nest it: {top}: {{{rest}: ...}}"
        for pattern in self._around(under):
            setting, found = self.settings[pattern], []
            for path, value in _find(tree, pattern):
                if len(path) < len(pattern):
                    if value is not None and related(path, under) and path not in YIELDED_SECTIONS:
                        yield path, f"{format_key(path)} must be a mapping. Correct or unset it."
                # A default goes unchecked, so that an Env with no settings loads no validator.
                elif setting.schema and not same(value, setting.default) and related(path, under):
                    found.append((path, value))
            yield from self._refusals(pattern, found, under) if found else ()

    def _refusals(
        self, pattern: KeyPath, found: list[tuple[KeyPath, Any]], under: KeyPath
    ) -> Iterator[tuple[KeyPath, str]]:
        schema = self.settings[pattern].schema or {}
        # One entry for all that a key matches, since there may be thousands.
        if self._checked.get(content := repr((schema, found))):
            return
        if pattern not in self._validators:
            self._validators[pattern] = schemas.validator(schema, mask="its value", known=True)
        faults = [
            (p, fault) for p, v in found for fault in self._validators[pattern].iter_errors(v)
        ]
        if not faults:
            self._checked.put(content, True)
        for path, fault in faults:
            if related(place := (*path, *map(str, fault.instance_path)), under):
                yield place, f"{format_key(place)} is wrong: {fault.message}. Correct or unset it."


def _lists_texts(schema: Mapping[str, Any]) -> bool:
    return schema.get("type") == "array" and "string" in schemas.child(schema, 0).get("type", ())


def _is_numeral(value: object) -> bool:
    return isinstance(value, str) and len(value) < 16 and value.replace(".", "", 1).isdecimal()


def _as_declared(value: str | int, schema: Mapping[str, Any]) -> Any:
    """`value` in the type that `schema` declares, if it has one clear meaning there."""
    kind, text = schema.get("type"), str(value)
    if kind == "boolean":
        return _BOOLEANS.get(text.lower(), value)
    if kind in ("integer", "number") and _is_numeral(value):
        return float(text) if "." in text else int(text)
    if _lists_texts(schema) and isinstance(value, str):
        # A path may hold spaces, except in a list of arguments, where more may follow it.
        is_path = schemas.child(schema, 0)["type"] == "string" and text.startswith((*"~/$.\"'",))
        return [text] if re.fullmatch(r"[^,\n]+" if is_path else r"[^\s,]+", text) else text
    return value


def _takes_text_and_numbers(schema: Mapping[str, Any]) -> bool:
    return {"string", "number"} <= {*schema.get("type", ())}


def _keeps_spelling(schema: Mapping[str, Any] | None) -> bool:
    if not schema:
        return False
    steps: list[str | int] = [0, "*", *schema.get("properties", ())]
    inner = (schemas.child(schema, step) for step in steps)
    return _takes_text_and_numbers(schema) or any(map(_keeps_spelling, inner))


def _as_written(
    value: Any, schema: Mapping[str, Any], path: tuple[str | int, ...], spelt: Callable[[], Any]
) -> Any:
    def inner(step: str | int) -> Any:
        return _as_written(value[step], schemas.child(schema, step), (*path, step), spelt)

    if schema and isinstance(value, dict):
        return {name: inner(name) for name in value}
    if schema and isinstance(value, list):
        return list(map(inner, range(len(value))))
    is_null_item = value is None and isinstance(path[-1], int)  # It may be `~`, the home folder.
    if (type(value) in (int, float) or is_null_item) and _takes_text_and_numbers(schema):
        with suppress(LookupError, TypeError):
            written = reduce(getitem, path, spelt())
            # An unsaved write may have replaced what the file has there.
            if isinstance(written, Numeral) and same(written.value, value):
                return written.text
    return value
