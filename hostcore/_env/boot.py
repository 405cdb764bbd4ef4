"""All that opening an Env does before any start hook: loading plugins, policy and settings."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from hostcore import _shield
from hostcore._listeners import log
from hostcore._loading.discovery import Candidate, given, in_claim_order
from hostcore._loading.index import Index
from hostcore._loading.plugin import Plugin
from hostcore._loading.registry import Claims, Registry
from hostcore._loading.user_files import CodeFolders, ToolFiles
from hostcore.host_commands import HOST_COMMANDS
from hostcore.text import normalise
from hostcore.tree import format_key, leaves
from hostcore_hookspecs.declarations import Claim, claims_of
from hostcore_hookspecs.errors import PluginError, PolicyError
from hostcore_hookspecs.records import Events, Extension, PluginRoot, Setting

from .options import HOST_OPTIONS, HOST_SWITCHES, completed, paths_for, with_host_defaults
from .policy import Policies
from .settings import HOST_SETTINGS, EnvSettings

Selection: TypeAlias = Callable[[Sequence[Candidate], Index], Sequence[Candidate]]
"""Narrows the installed plugins, and then the user's files, for help texts and for tests."""

HOST_EVENTS = Events("SETTINGS_CHANGED", "SETTINGS_LOADED")
_MOST_KEYS = 10


class ProcessExtension(NamedTuple):
    """What one call of `Env.extend` adds to every Env in the process."""

    owner: str
    extension: Extension
    settings: Sequence[Setting]

    @property
    def claims(self) -> list[Claim]:
        return [*claims_of("extension", [self.extension]), *claims_of("setting", self.settings)]


process_extensions: list[ProcessExtension] = []


def reserved_claims(members: Iterable[str]) -> Claims:
    """What is taken before any plugin asks. `members` are the Env's own."""
    names = {
        "member": [name for name in members if name[0] != "_"],
        "event": HOST_EVENTS.names,
        "option": HOST_OPTIONS,
        "init switch": HOST_SWITCHES,
        "command": [*HOST_COMMANDS, "plugins list", "plugins enable", "plugins disable"],
        "setting": [setting.key for setting in HOST_SETTINGS],
    }
    claims = Claims()
    claims.take([(kind, name) for kind, group in names.items() for name in group], "the host")
    for extension in process_extensions:
        claims.take(extension.claims, extension.owner)
    return claims


def only(*roots: PluginRoot) -> Selection:
    return lambda candidates, _: [found for found in candidates if found.root in roots]


class Boot:
    """An Env's plugins, policy and settings, before any start hook has run.

    It is made with only the overlays imported, which is enough to say which plugins are enabled.
    `complete` then loads the rest. `members` are the names that the Env has of itself.
    """

    def __init__(
        self,
        members: Sequence[str],
        project: Path | None,
        options: Mapping[str, Any],
        select: Selection | None = None,
    ) -> None:
        self._members = members
        self.options = with_host_defaults(options)
        self.paths = paths_for(project, self.options)
        index = Index(self.paths.cache, _shield.search_path(str(project) if project else None))
        if not any(candidate.root == "built-in" for candidate in index.candidates):
            raise PluginError("hostcore's own plugins are not installed. Install it with pip.")
        self.registry = registry = Registry(index, self.options["strict"])
        select = select or (lambda candidates, _: candidates)
        registry.add(select(index.candidates, index))
        overlays = [plugin for plugin in registry.plugins if plugin.root == "overlay"]
        for overlay in overlays:
            registry.attempt(overlay, overlay.declare)
        registry.raise_fatal(overlays)
        self.policies = Policies((p.name, policy) for p, policy in registry.records("policy"))
        self.settings = EnvSettings(registry, self.paths, self.options, self.policies)
        self.store = self.settings.store
        self.folders = CodeFolders(self.paths, self.options, self.store)
        self.tool_files = ToolFiles(self.folders.tools)
        registry.add(select(self.folders.candidates(), index))
        registry.add(in_claim_order(map(given, self.options["plugins"])))
        self.exclude(registry.plugins)

    def arrange_settings(self) -> None:
        """Take in what `Env.extend`, and the plugins that have loaded by now, declare."""
        declared = [setting for added in process_extensions for setting in added.settings]
        self.settings.arrange(declared + [record for _, record in self.registry.records("setting")])

    def switches(self) -> dict[str, object]:
        """`plugins.*` by normalised name, so that another spelling evades no later layer."""
        tables = (layer.data.get("plugins") for layer in self.store.layers())
        return {
            normalise(name): value
            for table in tables
            if isinstance(table, dict)
            for name, value in table.items()
        }

    def exclude(self, plugins: Sequence[Plugin]) -> None:
        """Mark the denied and disabled ones, before any of them is imported."""
        switches = self.switches()
        for plugin in plugins:
            if plugin.is_always_on:
                continue
            package = plugin.candidate.distribution if plugin.root == "package" else None
            names = (plugin.key, plugin.key.rpartition("/")[2], normalise(package or plugin.key))
            if denial := self.policies.denial("plugin", *names):
                if plugin.root == "embedder":
                    raise PolicyError(f"The plugin {plugin.name!r} is {denial}. Leave it out.")
                self.registry.mark(plugin, "denied", str(denial))
            elif switches.get(plugin.key) is False and plugin.root != "embedder":
                self.registry.mark(plugin, "disabled", f"plugins.{plugin.name} is false")

    def complete(
        self,
        failed: Mapping[str, PluginError] = {},
        *,
        check_values: bool = True,
        check_requires: bool = True,
    ) -> Boot:
        """Load the other plugins and all settings. `failed` names plugins to leave out."""
        registry = self.registry
        if check_values:
            self.settings.check_values()
        for plugin in registry.active():
            if plugin.key in failed:
                registry.mark(plugin, "failed", failed[plugin.key])
            elif plugin.root != "overlay":
                registry.attempt(plugin, plugin.declare)
        while True:
            registry.settle(lambda: reserved_claims(self._members), check_requires)
            registry.raise_fatal(registry.plugins)
            self.options = self.completed(self.options)
            self.arrange_settings()
            if not (wrong := next(self.settings.wrong_defaults(), None)):
                break
            plugin, message = wrong
            registry.reject(plugin, f"its default for {message}")
        for plugin in registry.active():
            plugin.remember()
        if check_values:
            self.settings.check_values()
        registry.index.save()
        return self

    def completed(self, options: Mapping[str, Any]) -> dict[str, Any]:
        """`options` with the defaults and `init` switches that the active plugins declare."""
        return completed(options, [record for _, record in self.registry.records("extension")])

    def problems(self) -> Iterator[str]:
        """What has been left out or ignored, each with its fix."""
        yield from self.folders.skipped
        yield from self.plugin_problems(self.registry.plugins)
        yield from map(str, self.store.errors)
        yield from self.ignored_keys()

    def plugin_problems(self, plugins: Iterable[Plugin]) -> Iterator[str]:
        switches = self.switches()
        for plugin in plugins:
            if plugin.error:
                log.debug("The plugin %r failed.", plugin.name, exc_info=plugin.error)
                silence = f" `hostcore plugins disable {plugin.name}` ends this warning."
                has_name = self.registry.named(plugin.key) is plugin
                yield f"{plugin.error} It is left out.{silence if has_name else ''}"
            elif plugin.is_always_on and switches.get(plugin.key) is False:
                what = "an overlay" if plugin.root == "overlay" else "that plugin"
                yield f"plugins.{plugin.name} is ignored: no setting switches {what} off."

    def ignored_keys(self) -> Iterator[str]:
        for document in self.store.stack.documents():
            if allowed := document.source.filter:
                data = self.store.schema.coerce(document.mounted)
                keys = [
                    format_key(path) for path, v in leaves(data) if v != {} and not allowed(path)
                ]
                if keys:
                    more = f" and {len(keys) - _MOST_KEYS} more" if len(keys) > _MOST_KEYS else ""
                    yield (
                        f"{document.label}: ignored {', '.join(keys[:_MOST_KEYS])}{more}, which a "
                        "project may not set. If you trust a value, set it yourself with "
                        "`hostcore config set KEY VALUE --scope local`."
                    )
