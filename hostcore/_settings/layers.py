"""A store's layers in memory: merging, explaining and checking them, and routing each write."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, partial, reduce
from typing import Any, NamedTuple

from hostcore.masking import scrubbed
from hostcore.tree import (
    MISSING,
    KeyPath,
    Tree,
    blocker,
    format_key,
    get_in,
    leaves,
    merge,
    related,
    same,
    set_in,
)
from hostcore_hookspecs.errors import FileError, SettingsError
from hostcore_hookspecs.records import Approver, LayerInfo, Origin, SettingView

from .documents import Document
from .schema import Schema


class Rules(NamedTuple):
    """A store's schema, views and policy. One used alone has no `policy`, and masks nothing."""

    schema: Schema = Schema()
    views: Mapping[str, SettingView] = {}
    policy: Any = None
    auth: bool = True
    approver: Callable[[], Approver] = Approver

    def needs_approval(self, document: Document, leaf: KeyPath) -> bool:
        return document.source.name == "project" and self.schema.needs_approval(leaf)

    def counts(self, document: Document, leaf: KeyPath, value: Any) -> bool:
        """Whether a leaf needs no approval, has it, or is the user's own write."""
        return not self.needs_approval(document, leaf) or (
            self.schema.project_may_set(leaf)
            and ((leaf, value) in document.edits or self.approver().approves(leaf, value))
        )

    def admit(self, document: Document) -> Tree:
        """A layer's mounted data, as it should count."""
        tree = self.schema.as_written(self.schema.coerce(document.mounted), cache(document.spelt))
        return tree if self.auth else self.schema.without_credentials(tree)

    def authorise(self, path: KeyPath, value: Any, merged: Tree) -> Any:
        """What to write in place of `value`. Raises to refuse the write."""
        if path and path[0] in self.views:
            value = self.views[path[0]].to_store(path, value, merged)
        if isinstance(value, dict | str):
            value = self.schema.coerce(value, path)
        return self.policy.unlocked(path, value) if self.policy else value

    def masked(self, path: KeyPath, value: Any) -> Any:
        return scrubbed(value, path, self.schema.is_secret) if self.policy else value


class Layer(NamedTuple):
    """A document, with the part of its data that counts."""

    document: Document
    data: Tree
    requested: Tree = {}

    def info(self) -> LayerInfo:
        (file, *trees), source = self, self.document.source
        return LayerInfo(source.name, file.label, file.path, source.read_only, file.error, *trees)

    def __repr__(self) -> str:
        return repr(self.info())  # Without the data, which holds secrets.


def route(
    layers: Sequence[Layer], path: KeyPath, value: Any, scope: str | None
) -> list[tuple[Document, KeyPath, Any]]:
    """The edits that put `value` at `path`, or remove `path` if `value` is MISSING.

    Each leaf goes to, or is removed from, the last writable layer that has it.
    """
    writable = [
        layer._replace(data=merge(layer.data, layer.requested)) if scope else layer
        for layer in reversed(layers)
        if not layer.document.source.read_only and scope in (None, layer.document.source.name)
    ]
    for document, *_ in writable:
        # What a file holds is unknown until it has been read once, so it may be the owner.
        if document.error and not document.ever_read and related(document.mount, path):
            if document.mount or document.source.catch_all or scope:
                raise document.error
    removed: set[KeyPath] = set()
    edits = [
        (layer.document, stale, MISSING)
        for layer in writable
        for stale in _stale(layer, path, get_in(layer.data, path), value, removed)
    ]
    return edits + [
        (_owner(writable, leaf, path, scope), leaf, item) for leaf, item in leaves(value, path)
    ]


def _stale(
    layer: Layer, path: KeyPath, old: Any, new: Any, removed: set[KeyPath]
) -> Iterator[KeyPath]:
    """What `layer` holds under `path` that the new value lacks, and no later layer gave up."""
    if old is MISSING or not (new is MISSING or isinstance(new, dict)):
        return
    mount = layer.document.mount
    if new is MISSING and len(path) >= len(mount):
        own = {leaf for leaf, _ in leaves(old, path)}
        unfiltered = old == get_in(layer.document.data, path[len(mount) :])
        if own.isdisjoint(removed) and (unfiltered or not isinstance(old, dict)):
            removed |= own
            yield path
            return
    if isinstance(old, dict):
        for name, child in old.items():
            yield from _stale(layer, (*path, name), child, get_in(new, (name,)), removed)


def _accepts(document: Document, leaf: KeyPath) -> bool:
    inside_mount = len(leaf) > len(document.mount) and related(document.mount, leaf)
    return inside_mount and (document.source.filter is None or document.source.filter(leaf))


def _owner(writable: list[Layer], leaf: KeyPath, path: KeyPath, scope: str | None) -> Document:
    able = [layer for layer in writable if _accepts(layer.document, leaf)]
    owners = (
        layer
        for layer in able
        if get_in(layer.data, leaf) is not MISSING
        or (layer.document.path is None and blocker(layer.data, leaf))
    )
    takers = (
        layer
        for layer in able
        if layer.document.source.catch_all or (scope and not layer.document.source.patterns)
    )
    layer = next(owners, None) or next(takers, None)
    if layer is None:
        raise SettingsError(_no_owner(leaf, scope, bool(writable)))
    above = blocker(layer.data, leaf)
    if above and len(above) < len(path) and get_in(layer.data, above) is not None:
        raise SettingsError(
            f"{format_key(leaf)} cannot be set: {format_key(above)} is not a mapping in "
            f"{layer.document.label}. Unset {format_key(above)} first."
        )
    return layer.document


def _no_owner(leaf: KeyPath, scope: str | None, any_writable: bool) -> str:
    key = format_key(leaf)
    if scope is None:
        return f"No writable source owns {key}. Give the store a source with catch_all=True."
    if not any_writable:
        return f"There is no writable {scope!r} layer here to hold {key}. Choose another scope."
    return f"The {scope} layer may not set {key}. Choose another scope, such as user or local."


def _filtered(tree: Tree, keep: Callable[..., bool], above: KeyPath = ()) -> Tree:
    result = {}
    for name, value in tree.items():
        path = (*above, name)
        if isinstance(value, dict) and value:
            if kept := _filtered(value, keep, path):
                result[name] = kept
        elif keep(path, value):
            result[name] = value
    return result


class Stack:
    """A store's documents in order, in memory; the last wins. Hold `lock` around every use."""

    def __init__(self, parent: Stack | None) -> None:
        self.parent = parent
        self.lock: threading.RLock = parent.lock if parent else threading.RLock()
        self.rules = Rules()
        self.own: list[Document] = []
        self._counted: dict[Document, tuple[Tree, Layer]] = {}
        self._merged: Tree | None = None

    def arrange(self, documents: list[Document], rules: Rules) -> None:
        self.own, self.rules, self._counted = documents, rules, {}
        self.invalidate()

    def invalidate(self) -> None:
        self._merged = None

    def forget_edits(self) -> None:
        with self.lock:
            for document in self.own:
                document.edits.clear()

    def documents(self) -> list[Document]:
        return [*self.parent.documents(), *self.own] if self.parent else self.own

    def layers(self) -> list[Layer]:
        return [self._layer(document) for document in self.documents()]

    def _layer(self, document: Document) -> Layer:
        cached = self._counted.get(document)
        if cached is None or cached[0] is not document.data:
            data, requested = self.rules.admit(document), {}
            if admits := document.source.filter:
                data = _filtered(data, lambda leaf, _: admits(leaf))
                requested = _filtered(data, lambda p, _: self.rules.needs_approval(document, p))
                data = _filtered(data, partial(self.rules.counts, document))
            cached = self._counted[document] = (document.data, Layer(document, data, requested))
        return cached[1]

    def merged(self) -> Tree:
        if self._merged is None:
            self._merged = reduce(merge, (layer.data for layer in self.layers()), {})
        return self._merged

    def origins(self, path: KeyPath) -> list[Origin]:
        found = []
        for document, data, _ in reversed(self.layers()):
            value, ignored = get_in(data, path), False
            if value is MISSING and document.source.filter:
                value, ignored = get_in(document.mounted, path), True
            if value is not MISSING:
                file = document.path or document.source.origin
                shown = self.rules.masked(path, value)
                found.append(
                    Origin(document.source.name, shown, file, document.line_of(path), ignored)
                )
        return found

    def giver(self, path: KeyPath) -> Layer:
        """The last layer that gives `path`, or else the nearest key above it."""
        for layer in reversed(self.layers()):
            if get_in(layer.data, path) is not MISSING or blocker(layer.data, path):
                return layer
        return self.giver(path[:-1]) if path else self.layers()[0]

    def faults(self) -> Iterable[tuple[Document, FileError]]:
        """The wrong values in the merged settings, each as an error of the layer that gave it."""
        for path, message in self.rules.schema.violations(self.merged()):
            document = self.giver(path).document
            yield document, FileError(document.label, message, document.line_of(path))

    def adopt(self, document: Document, text: str | None, data: Tree, checked: bool) -> None:
        """Take a file's new content, unless it is `checked` and brings a wrong value."""
        known = set(self.rules.schema.violations(self.merged())) if checked else set()
        good = (document.text, document.data, document.ever_read)
        document.adopt(text, data)
        self.invalidate()
        for path, message in self.rules.schema.violations(self.merged()) if checked else ():
            if (path, message) not in known:
                error = FileError(document.label, message, document.line_of(path))
                document.text, document.data, document.ever_read = good
                raise error

    def write(self, path: KeyPath, value: Any, scope: str | None) -> bool:
        """Apply a write whole, or raise and change nothing. False if there was nothing to do."""
        edits = route(self.layers(), path, value, scope)
        before = {document: (document.data, len(document.edits)) for document, _, _ in edits}
        try:
            for document, key, item in edits:
                document.edit(key, item)
            self.invalidate()
            written = [edit for edit in edits if edit[2] is not MISSING]
            self._check(path, written, may_be_shadowed=scope is not None)
        except BaseException:
            for document, (data, count) in before.items():
                document.data = data
                del document.edits[count:]
            self.invalidate()
            raise
        return bool(edits)

    def _check(
        self, path: KeyPath, written: list[tuple[Document, KeyPath, Any]], may_be_shadowed: bool
    ) -> None:
        tree = self.merged()
        for document, key, item in written:
            if self.rules.needs_approval(document, key):
                if not self.rules.schema.project_may_set(key):
                    raise SettingsError(_no_owner(key, document.source.name, True))
            shown = get_in(tree, key)
            if same(shown, item) or (item == {} and isinstance(shown, dict)):
                continue
            giver, rank = self.giver(key).document, self.documents().index
            if not may_be_shadowed and rank(giver) > rank(document):
                raise SettingsError(
                    f"Setting {format_key(key)} would have no effect, because {giver.label} "
                    "overrides it. Change it there."
                )
            tree = set_in(tree, key, item)
        for _, message in self.rules.schema.violations(tree, path) if written else ():
            raise SettingsError(message)
