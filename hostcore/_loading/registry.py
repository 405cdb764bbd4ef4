"""The registry: which plugins are active, and which names each one owns."""

import zlib
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any, cast

import pluggy

from hostcore._settings.schema import overlap
from hostcore.tree import KeyPath, parse_key
from hostcore_hookspecs import hooks
from hostcore_hookspecs.api import YIELDED_CLAIMS
from hostcore_hookspecs.declarations import HOOK_OF, Claim
from hostcore_hookspecs.errors import ExtensionConflict, PluginError
from hostcore_hookspecs.records import PluginStatus

from .discovery import Candidate, Index, mentions
from .plugin import Plugin


class Claims:
    """The table of who owns which `(kind, name)`: the one check behind "never override"."""

    def __init__(self) -> None:
        self._owners: dict[Claim, str] = {}
        self._settings: dict[str, list[tuple[KeyPath, str]]] = {}

    def check(self, claims: Sequence[Claim], claimant: str) -> None:
        seen = set()
        subject = claimant[0].upper() + claimant[1:]
        for claim in claims:
            kind, name = claim
            if claim in seen:
                raise ExtensionConflict(f"{subject} claims the {kind} {name!r} twice. Keep one.")
            seen.add(claim)
            if owner := self._owners.get(claim) or self._overlapping_owner(claim):
                raise ExtensionConflict(
                    f"{subject} claims the {kind} {name!r}, which belongs to {owner}. "
                    "Plugins never override: rename it, or disable one of the two."
                )

    def _overlapping_owner(self, claim: Claim) -> str | None:
        if claim[0] != "setting":
            return None
        path = parse_key(claim[1])
        return next((o for key, o in self._settings.get(path[0], ()) if overlap(key, path)), None)

    def take(self, claims: Sequence[Claim], claimant: str, root: str = "") -> None:
        """Take all of `claims`, or raise `ExtensionConflict` and take none."""
        self.check(claims, claimant)
        for claim in claims:
            if root == "built-in" and claim in YIELDED_CLAIMS:
                continue
            self._owners[claim] = claimant
            if claim[0] == "setting":
                path = parse_key(claim[1])
                self._settings.setdefault(path[0], []).append((path, claimant))

    def release(self, claim: Claim) -> None:
        self._owners.pop(claim, None)


class Registry:
    """An Env's plugins in claim order. A plugin is active whole or not at all.

    pluggy registers and validates the hooks, but they are called one plugin at a time: its own loop
    runs in reverse order of import, stops at the first failure, and hides whose result is whose.
    """

    def __init__(self, index: Index, strict: bool) -> None:
        self.index = index
        self.plugins: list[Plugin] = []
        self.claims = Claims()
        self._strict = strict
        self._manager = pluggy.PluginManager("hostcore")
        self._manager.add_hookspecs(cast(Any, SimpleNamespace(**hooks.SPECS)))
        self._by_key: dict[str, Plugin] = {}
        self._implementers: dict[str, list[Plugin]] = {}
        self._losers: list[Plugin] = []

    def add(self, candidates: Iterable[Candidate]) -> list[Plugin]:
        """Add plugins without running them. Of two with one name, the first keeps it."""
        added = [Plugin(candidate, self._manager, self.index) for candidate in candidates]
        for plugin in added:
            first = self._by_key.setdefault(plugin.key, plugin)
            if first.root == "built-in" != plugin.root and ("plugin", first.key) in YIELDED_CLAIMS:
                first.name = first.key = f"hostcore-{first.key}"
                self._by_key.update({first.key: first, plugin.key: plugin})
            elif first is not plugin:
                taken = f"its name is taken by {first.candidate.label}"
                error = plugin.candidate.failure(f"{taken}. Rename or remove one of the two.")
                self.mark(plugin, "failed", ExtensionConflict(*error.args))
        self.plugins += added
        self._implementers.clear()
        return added

    def admit(self, plugin: Plugin) -> None:
        """Settle one more declared plugin while the Env runs."""
        if not self._drop_unmet([plugin], self.active()) and self._prepare([plugin], self.active()):
            take = partial(self.claims.take, plugin.manifest.claims, plugin.candidate.label)
            self.attempt(plugin, take)

    def remove(self, plugin: Plugin) -> None:
        """Forget a plugin that has given the Env nothing but its claims."""
        for claim in plugin.manifest.claims if plugin.status == "active" else ():
            self.claims.release(claim)
        self.plugins.remove(plugin)
        if self._by_key.get(plugin.key) is plugin:
            del self._by_key[plugin.key]
            if self._manager.has_plugin(plugin.name):
                self._manager.unregister(name=plugin.name)
        self._implementers.clear()

    def named(self, key: str) -> Plugin | None:
        return self._by_key.get(key)

    def active(self) -> list[Plugin]:
        return [plugin for plugin in self.plugins if plugin.status == "active"]

    def implementers(self, hook: str) -> list[Plugin]:
        """The active plugins that have a hook, in claim order.

        A failed plugin that seems to have a guarding hook counts too, so that it fails closed.
        """

        def has_it(plugin: Plugin) -> bool:
            if plugin.error and hook in hooks.GUARDING_HOOKS:
                may_guard = not plugin.name.startswith(("tools/", "providers/"))
                target = plugin.candidate.target
                return hook in plugin.manifest.hooks or mentions(target, hook, if_denied=may_guard)
            return plugin.status == "active" and hook in plugin.manifest.hooks

        if hook not in self._implementers:
            self._implementers[hook] = list(filter(has_it, self.plugins))
        return self._implementers[hook]

    def records(self, kind: str) -> list[tuple[Plugin, Any]]:
        return [(p, record) for p in self.implementers(HOOK_OF[kind]) for record in p.records(kind)]

    def mark(self, plugin: Plugin, status: PluginStatus, reason: PluginError | str | None) -> None:
        plugin.status, plugin.reason = status, None if reason is None else str(reason)
        plugin.error = reason if isinstance(reason, PluginError) else None
        self._implementers.clear()

    def reject(self, plugin: Plugin, clause: str) -> None:
        self.mark(plugin, "failed", plugin.candidate.failure(clause))

    def attempt(self, plugin: Plugin, step: Callable[[], None]) -> bool:
        """Run one step of loading; a failure leaves the plugin out."""
        try:
            step()
        except PluginError as error:
            self.mark(plugin, "failed", error)
        return plugin.status == "active"

    def raise_fatal(self, plugins: Iterable[Plugin]) -> None:
        for plugin in plugins:
            if plugin.error and (plugin.is_essential or self._strict):
                raise plugin.error

    def settle(self, reserved: Callable[[], Claims], check_requires: bool = True) -> None:
        """Give out the names in claim order, then prepare the winners' records.

        Whenever that rejects a plugin, the rest start over: it may have been in another's way.
        """
        while self._losers:
            self.mark(self._losers.pop(), "active", None)
        while True:
            claims, losers = reserved(), {}
            for plugin in self.active():
                try:
                    claims.take(plugin.manifest.claims, plugin.candidate.label, plugin.root)
                except ExtensionConflict as conflict:
                    losers[plugin] = conflict
            winners = [plugin for plugin in self.active() if plugin not in losers]
            if check_requires and self._drop_unmet(winners, winners):
                continue
            if self._prepare(winners, winners):
                break
        self.claims = claims
        for plugin, error in losers.items():
            self.mark(plugin, "failed", error)
            self._losers.append(plugin)

    def _drop_unmet(self, plugins: list[Plugin], winners: list[Plugin]) -> bool:
        present = {plugin.key for plugin in winners}
        for plugin in plugins:
            for name in plugin.manifest.requires:
                if name in present:
                    continue
                needed = self.named(name)
                if needed and needed.status in ("disabled", "denied") and plugin.root == "built-in":
                    self.mark(plugin, "disabled", f"needs the {needed.status} plugin {name!r}")
                else:
                    self.reject(plugin, _unmet(name, needed))
                return True
        return False

    def _prepare(self, plugins: list[Plugin], winners: list[Plugin]) -> bool:
        preparers = {
            kind: ([plugin.name, zlib.crc32(repr(plugin.manifest.stamp).encode())], prepare)
            for plugin in winners
            for extension in plugin.records("extension")
            for kind, prepare in extension.prepare.items()
        }
        outcomes = [self.attempt(p, partial(p.prepare, preparers)) for p in plugins]
        return all(outcomes)


def _unmet(name: str, needed: Plugin | None) -> str:
    if needed is None:
        state = "is not installed. Install it."
    elif needed.status == "disabled":
        state = f"is disabled. Run `hostcore plugins enable {name}`."
    else:
        state = "is denied by policy." if needed.status == "denied" else "failed to load."
    return f"it requires the plugin {name!r}, which {state}"
