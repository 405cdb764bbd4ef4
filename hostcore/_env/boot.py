"""All that opening an Env does before any start hook: its options, plugins, policy and settings."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from copy import copy
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from hostcore import _shield, masking, paths
from hostcore._listeners import Listeners, log
from hostcore._loading.discovery import Candidate, Index, given, in_claim_order, unreadable_code
from hostcore._loading.plugin import Plugin
from hostcore._loading.registry import Claims, Registry
from hostcore._loading.user_files import UserFiles
from hostcore.host_commands import HOST_COMMANDS
from hostcore.paths import PACKAGE_FOLDER, Paths, absolute, local_folder, user_folders
from hostcore.text import did_you_mean, normalise
from hostcore.tree import format_key, leaves
from hostcore_hookspecs.declarations import Claim, claims_of
from hostcore_hookspecs.errors import HostcoreError, PluginError, PolicyError
from hostcore_hookspecs.policy import Denial, needed_plugins
from hostcore_hookspecs.records import Events, Extension, PluginRoot, Setting

from .policy import Policies, glob
from .settings import HOST_SETTINGS, EnvSettings

HOST_SWITCHES = ("providers", "tools")

_EMPTY: tuple[object, ...] = ([], {}, ())
_PATH = (str, os.PathLike)
# Each option's default, its types, and those in words.
HOST_OPTIONS: dict[str, tuple[Any, Any, str]] = {
    "settings": ({}, Mapping, "a mapping"),
    **dict.fromkeys(("settings_dir", "dir"), (None, _PATH, "a non-empty path")),
    "plugins": ([], (list, tuple), "a list of modules or objects"),
    "tool_dirs": (None, (list, tuple), "a list of folders"),
    **dict.fromkeys(("themes", "auth"), (True, bool, "True or False")),
    **dict.fromkeys(("strict", "lazy"), (False, bool, "True or False")),
    "client_name": (None, str, "text"),
    "init": ({}, Mapping, "a mapping of switches"),
}


def project_folder(path: str | os.PathLike[str]) -> Path:
    if not isinstance(path, _PATH) or path == "":
        raise TypeError(f"Env.open takes the project's folder, not {path!r}.")
    folder = Path(os.path.realpath(absolute(path)))
    if not os.path.isdir(folder):
        raise HostcoreError(f"{folder} is not a folder. Give the folder of an existing project.")
    if not os.access(folder, os.X_OK):
        raise HostcoreError(f"{folder} may not be entered. Give another project, as with -C DIR.")
    return folder


def with_host_defaults(given: Mapping[str, Any]) -> dict[str, Any]:
    """`given`, checked and in one spelling, so that options which mean the same are equal."""
    options = {name: copy(default) for name, (default, _, _) in HOST_OPTIONS.items()}
    for name, value in given.items():
        _, kind, wanted = HOST_OPTIONS.get(name, (None, object, ""))
        if value is None and kind not in (bool, object):
            continue
        if not isinstance(value, kind) or (kind is _PATH and value == ""):
            raise TypeError(f"Env.open's {name}= takes {wanted}, not a {type(value).__name__}.")
        options[name] = list(value) if isinstance(value, tuple) else value
    chosen = options["settings_dir"] if "settings_dir" in given else user_folders()[0]
    options["settings_dir"] = chosen and absolute(chosen)
    options["dir"] = absolute(options["dir"] or PACKAGE_FOLDER)
    return options


def paths_for(project: Path | None, options: Mapping[str, Any]) -> Paths:
    harness, chosen = options["dir"], options["settings_dir"]
    if not harness.is_dir():
        raise HostcoreError(f"dir= names {harness}, which is not a folder. Correct the path.")
    if chosen is None:
        return Paths(harness, project)
    usual = user_folders()
    user, cache, data = usual if chosen == usual[0] else user_folders(chosen)
    return Paths(harness, project, user, project and local_folder(user, project), cache, data)


Selection: TypeAlias = Callable[[Sequence[Candidate], Index], Sequence[Candidate]]
"""Narrows the installed plugins, and then the user's files, for help texts and for tests."""

HOST_EVENTS = Events("SETTINGS_CHANGED", "SETTINGS_LOADED", "POLICY_CHANGED")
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

    One that is not `governed` reads no policy file, for the commands that say why one is wrong.
    """

    def __init__(
        self,
        members: Sequence[str],
        project: Path | None,
        options: Mapping[str, Any],
        select: Selection | None = None,
        governed: bool = True,
    ) -> None:
        self._members = members
        self.options = with_host_defaults(options)
        system = paths.system_folder() if governed else None
        self.paths = paths_for(project, self.options)._replace(system=system)
        index = Index(self.paths.cache, _shield.search_path(str(project) if project else None))
        if not any(candidate.root == "built-in" for candidate in index.candidates):
            raise PluginError("hostcore's own plugins are not installed. Install it with pip.")
        self.registry = registry = Registry(index, self.options["strict"])
        select = select or (lambda candidates, _: candidates)
        registry.add(select(index.candidates, index))
        overlays = [plugin for plugin in registry.plugins if plugin.root == "overlay"]
        for overlay in overlays:
            if self._is_readable(overlay) and registry.attempt(overlay, overlay.declare):
                if not (overlay.manifest.hooks or overlay.manifest.folder):
                    registry.reject(overlay, "it has no hooks, so its code is lost. Reinstall it.")
        registry.raise_fatal(overlays)
        policies = ((p.name, policy) for p, policy in registry.records("policy"))
        self.policies = Policies(policies, system, index.checked)
        self.policy_listeners = Listeners()
        self._require_overlays([*index.candidates, *(overlay.candidate for overlay in overlays)])
        self._folders = [Path(p.manifest.folder) for p in overlays if p.manifest.folder]
        self.required = self._required_plugins()
        self.settings = EnvSettings(registry, self.paths, self.options, self.policies)
        self.store = self.settings.store
        masking.watch(self.store)
        self.user_files = UserFiles(self.paths, self.options, self.store)
        registry.add(select(self.user_files.candidates(), index))
        registry.add(in_claim_order(map(given, self.options["plugins"])))
        self.exclude(registry.plugins)

    def _is_readable(self, plugin: Plugin) -> bool:
        """Reject a plugin whose package cannot be read, which Python may import as an empty one."""
        if reason := next(unreadable_code(plugin.candidate.target), None):
            self.registry.reject(plugin, f"{reason}. Ask its owner to make it readable.")
        return not reason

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

    def _require_overlays(self, installed: Iterable[Candidate]) -> None:
        names = ((c.name, c.distribution or c.name) for c in installed if c.root == "overlay")
        present = {normalise(name) for pair in names for name in pair}
        for name, origin in self.policies.entries("require_overlays"):
            if normalise(name) not in present:
                raise PolicyError(
                    f"{origin.subject} requires the overlay {name!r}, which is not installed "
                    f"for {sys.executable}. Install it."
                )

    def _required_plugins(self) -> dict[str, str]:
        """The plugins that policy locks on or depends on, each with who needs it."""
        sources, locks = self.policies.sources, self.policies.locks
        folders = [*self._folders, *filter(None, [self.paths.system])]
        on = (k for k in self.policies.locks_on(("plugins",)) if k.value is True)
        locked = {normalise(lock.path[-1]): lock.origin.subject for lock in on}
        return {**dict(needed_plugins(sources, locks, folders)), **locked}

    def _denial(self, plugin: Plugin) -> Denial | None:
        # Policy also follows a built-in that has yielded its name to another plugin.
        own_name, package = normalise(plugin.candidate.name), plugin.candidate.distribution
        names = [plugin.key, own_name.rpartition("/")[2]]
        names += [normalise(package)] if package and plugin.root == "package" else []
        # A package could give its entry point any name, and a user could give a file any.
        fixed = normalise(package) if package else plugin.key
        if is_file := plugin.root == "user":
            fixed = fixed if "/" in fixed else f"plugins/{fixed}"
        is_spared = plugin.root == "built-in"
        for patterns, origin in () if is_spared else self.policies.allowlists("allow_plugins"):
            meant = (p for p in patterns if not is_file or p == "*" or "/" in p)
            if not any(glob("plugin", pattern).match(fixed) for pattern in meant):
                return Denial(origin, "allow_plugins")
        return self.policies.denial("plugin", *names)

    def exclude(self, plugins: Sequence[Plugin]) -> None:
        """Mark the denied and disabled ones, before any of them is imported."""
        switches = self.switches()
        for plugin in plugins:
            is_required = normalise(plugin.candidate.name) in self.required
            plugin.is_essential |= is_required
            if plugin.is_always_on:
                continue
            if denial := self._denial(plugin):
                if plugin.root == "embedder":
                    raise PolicyError(f"The plugin {plugin.name!r} is {denial}. Leave it out.")
                self.registry.mark(plugin, "denied", str(denial))
            elif self._is_off(plugin, switches) and not (is_required or plugin.root == "embedder"):
                self.registry.mark(plugin, "disabled", f"plugins.{plugin.name} is false")

    def _is_off(self, plugin: Plugin, switches: Mapping[str, object]) -> bool:
        locked = (normalise(k.path[-1]) for k in self.policies.locks_on(("plugins",)))
        own_name = normalise(plugin.candidate.name)
        return switches.get(own_name if own_name in locked else plugin.key) is False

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
            for source in self.policies.sources:  # First, since this names the file.
                self.settings.check_locks(source)
            self.settings.check_values()
        for plugin in registry.active():
            if plugin.key in failed:
                registry.mark(plugin, "failed", failed[plugin.key])
            elif plugin.root != "overlay" and registry.attempt(plugin, plugin.declare):
                if not plugin.manifest.hooks:
                    self._is_readable(plugin)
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
        if check_requires and (missing := next(self._missing_plugins(self.required), None)):
            raise PolicyError(missing)
        self._check_policies()
        if check_values:
            self.settings.check_values()
            for document in self.store.stack.documents():  # Now that all secret keys are declared.
                document.memoise(self.store.schema.is_secret)
        registry.index.save()
        return self

    def _missing_plugins(self, required: Mapping[str, str]) -> Iterator[str]:
        installed = {normalise(found.name) for found in self.registry.index.candidates}
        for name, who in required.items():
            subject = f"{who} requires the plugin {name!r}"
            found = [p for p in self.registry.plugins if normalise(p.candidate.name) == name]
            if not (found or name in installed):
                yield f"{subject}, which is not installed. Install it."
            elif found and found[0].status != "active":
                yield f"{subject}, which is {found[0].status}: {found[0].reason}. Change that."

    def _check_policies(self) -> None:
        """Have the plugins check each policy, now and whenever a file changes."""
        extensions = self.registry.records("extension")
        checks = [extension.policy_check for _, extension in extensions if extension.policy_check]
        self.policies.checks = [self.settings.check_locks, *checks]
        for source in self.policies.sources:
            for check in self.policies.checks:
                check(source)
        self.store.before_poll = self._follow_policy

    def _follow_policy(self) -> None:
        before = list(map(str, self.policies.errors))
        if not self.policies.reload():
            return
        self.settings.take_locks()
        self.policy_listeners.notify("changed", {})
        for error in self.policies.errors:
            if str(error) not in before:
                log.warning("%s The last good rules hold.", error)
        for problem in self._missing_plugins(self._required_plugins()):
            log.warning("%s Then restart this program.", problem)

    def completed(self, options: Mapping[str, Any]) -> dict[str, Any]:
        """`options` with the plugins' defaults. Anything that nobody declared is a `TypeError`."""
        extensions = [record for _, record in self.registry.records("extension")]
        defaults = {name: value for e in extensions for name, value in e.options.items()}
        on = dict.fromkeys((*HOST_SWITCHES, *(name for e in extensions for name in e.init)), True)
        for name in options.keys() - HOST_OPTIONS.keys() - defaults.keys():
            known = [*HOST_OPTIONS, *defaults]
            raise TypeError(f"Env.open has no option {name!r}.{did_you_mean(name, known)}")
        for name, value in options["init"].items():
            if name not in on or not isinstance(value, bool):
                given = f"{name}={value!r}"
                raise TypeError(f"init= takes True or False for {', '.join(on)}; not {given}.")
        # An empty list and an empty mapping say the same, so neither changes an empty default.
        empty = {n: v for n, v in defaults.items() if v in _EMPTY and options.get(n) in _EMPTY}
        return {**defaults, **options, **empty, "init": {**on, **options["init"]}}

    def problems(self) -> Iterator[str]:
        """What has been left out or ignored, each with its fix."""
        yield from self.user_files.skipped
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
            elif switches.get(plugin.key) is False and (
                plugin.is_always_on or plugin.key in self.required
            ):
                what = "an overlay" if plugin.root == "overlay" else "that plugin"
                yield f"plugins.{plugin.name} is ignored: no setting switches {what} off."

    def ignored_keys(self) -> Iterator[str]:
        for document in self.store.stack.documents():
            if allowed := document.source.filter:
                found = leaves(self.store.schema.coerce(document.mounted))
                keys = [format_key(path) for path, v in found if v != {} and not allowed(path)]
                if keys:
                    more = f" and {len(keys) - _MOST_KEYS} more" if len(keys) > _MOST_KEYS else ""
                    yield (
                        f"{document.label}: ignored {', '.join(keys[:_MOST_KEYS])}{more}, which a "
                        "project may not set. If you trust a value, set it yourself with "
                        "`hostcore config set KEY VALUE --scope local`."
                    )
