"""An Env's settings: the host's own keys, the layers, and the rules that hold over them."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, partial, reduce
from pathlib import Path
from typing import Any

from hostcore._loading.plugin import Plugin
from hostcore._loading.registry import Registry
from hostcore._settings.documents import Source
from hostcore._settings.layers import Rules
from hostcore._settings.schema import Schema
from hostcore._settings.store import SettingsStore
from hostcore.files import inside
from hostcore.paths import PACKAGE_FOLDER, PROJECT_FOLDER, SETTINGS_NAMES, Paths
from hostcore.tree import MISSING, KeyPath, format_key, get_in, merge
from hostcore_hookspecs.errors import PolicyError
from hostcore_hookspecs.policy import PolicySource
from hostcore_hookspecs.records import Approver, Setting

from .policy import Policies, locks_of
from .policy_files import check_protected

_FOLDERS = {"type": "array", "items": {"type": "string", "minLength": 1}}

HOST_SETTINGS = (
    Setting(
        "plugins",
        {},
        "Plugins by name; false disables one.",
        {"type": "object", "additionalProperties": {"type": "boolean"}},
    ),
    Setting("plugin_dirs", [], "More folders of plugin files, beside `plugins/`.", _FOLDERS),
    Setting("tools", [], "More folders of tool files, beside `tools/`.", _FOLDERS),
    Setting(
        "themes",
        {},
        "Themes by name, for the embedding program. Each file in a `themes/` folder adds one.",
        {"type": "object"},
        project=True,
    ),
)


class EnvSettings:
    """An Env's store, and its layers. It starts with the layers that decide which plugins load."""

    def __init__(
        self, registry: Registry, paths: Paths, options: Mapping[str, Any], policies: Policies
    ) -> None:
        self._registry = registry
        self._paths = paths
        self._options = options
        self._policies = policies
        self._owners: dict[Source, Plugin] = {}
        # Each file's source is made once, so that a new order loses no unsaved write.
        self._source: Callable[..., Source] = cache(lambda make, *args, **kw: make(*args, **kw))
        self._top = [
            Source.memory(options["settings"], name="explicit", catch_all=paths.user is None),
            Source.memory(policies.locked_values(), name="policy", read_only=True),
        ]
        # An Env that fails to start must leave nothing behind, so nothing is saved until then.
        self.store = SettingsStore(poll=None, autosave=False)
        self.arrange(None)

    def arrange(self, declared: Sequence[Setting] | None) -> None:
        """Take in the settings that are `declared`. Until they are known, no project is read."""
        paths = self._paths
        self.schema = Schema([*HOST_SETTINGS, *(declared or ())], self._registry.index.checked)
        viewed = {s.key: s.view for s in self.schema.settings.values() if s.view}
        views = {k: view(paths, self._options, self._policies) for k, view in viewed.items()}
        extensions = () if declared is None else self._registry.records("extension")
        self._approver = next((e.approver for _, e in extensions if e.approver), None)
        approver = cache(partial(self._approver, paths)) if self._approver else Approver
        rules = Rules(self.schema, views, self._policies, self._options["auth"], approver)
        manifests = [plugin.manifest for plugin in self._registry.active()]
        themed = [Path(each.folder) for each in manifests if each.themed and each.folder]
        layers = [
            Source.memory(self.schema.defaults, name="default", read_only=True),
            *(s for folder in themed for s in self._themes(folder, name="plugin", read_only=True)),
            *self._defaults("plugin"),
            *self._folder(paths.harness, "harness", read_only=True),
            *self._defaults("overlay"),
            *self._folder(paths.system, "system", read_only=True, guard=check_protected),
            *self._folder(paths.user, "user"),
            *(() if declared is None else self._project()),
            *self._folder(paths.local, "local"),
        ]
        self.store.arrange([*layers, *self._top], rules)

    def check_locks(self, source: PolicySource) -> None:
        """Raise if a policy locks a setting to a value that it cannot have."""
        locks = list(locks_of(source))
        values = self.schema.coerce(self._policies.locked_values(locks))
        tree = merge(self.store.stack.merged(), values) if locks else {}
        for path, _, origin in locks:
            if get_in(values, path) is MISSING:
                fault = f"it locks {format_key(path)} to null, which holds nothing."
                raise PolicyError(f"In {origin}: {fault} Lock it to a value.")
            for place, message in self.schema.violations(tree, path):
                if get_in(values, place) is not MISSING:
                    raise PolicyError(f"In {origin}: {message}")

    def take_locks(self) -> None:
        """Follow a change of policy."""
        with self.store.stack.lock:
            self.store.stack.own[-1].data = self._top[-1].data = self._policies.locked_values()
            self.store.changed()

    def _defaults(self, noun: str) -> Iterator[Source]:
        for plugin, (data, file) in self._registry.records("defaults"):
            if plugin.candidate.noun == noun:
                source = Source.memory(data, name=f"{noun} {plugin.name}", read_only=True)
                source.origin, self._owners[source] = file, plugin
                yield source

    def _themes(self, folder: Path, **options: Any) -> Iterator[Source]:
        if self._options["themes"]:
            yield self._source(Source.folder, folder / "themes", mount="themes.*", **options)

    def _folder(self, folder: Path | None, name: str, **options: Any) -> Iterator[Source]:
        if folder is None or folder == PACKAGE_FOLDER:
            return
        if name != "system":
            yield from self._themes(folder, name=name, **options)
        names = (folder / file for file in SETTINGS_NAMES)
        memo = None if name == "system" else self._registry.index.parsed  # The cache is the user's.
        own = {"required": True, "catch_all": name == "user", "memo": memo}
        yield self._source(Source.file, *names, name=name, **own, **options)
        for setting in self.schema.settings.values() if name in ("user", "local") else ():
            if setting.files:
                yield self._source(Source.glob, folder, setting.files, name=name, mount=setting.key)

    def _project(self) -> Iterator[Source]:
        project, user = self._paths.project, self._paths.user
        if project is None:
            return
        folder = project / PROJECT_FOLDER
        if not (user and os.path.isdir(folder) and inside(folder, user) and inside(user, folder)):
            options = {"within": project, "private": False, "filter": self._project_may_set}
            yield from self._folder(folder, "project", **options)

    def _project_may_set(self, leaf: KeyPath) -> bool:
        is_request = self.schema.needs_approval(leaf)
        return bool(self._approver) if is_request else self.schema.project_may_set(leaf)

    def wrong_defaults(self) -> Iterator[tuple[Plugin, str]]:
        """Plugins' bad defaults. The user's values are left out, so that all users fare alike."""
        layers = [la for la in self.store.stack.layers() if la.document.source in self._owners]
        for document, data, _ in layers:
            if (plugin := self._owners[document.source]).root != "overlay":
                for key in sorted(data.keys() & {"plugins", "plugin_dirs", "tools"}):
                    yield plugin, f"{key} is read before it loads. Only an overlay may give one."
        tree = reduce(merge, (layer.data for layer in layers), self.schema.defaults)
        for path, message in self.schema.violations(tree) if layers else ():
            for document, data, _ in reversed(layers):
                if get_in(data, path) is not MISSING:
                    yield self._owners[document.source], message

    def check_values(self) -> None:
        """A wrong value stops start-up, unless it is in one of a set of files, such as a login."""
        faults = self.store.stack.faults
        while found := next((f for f in faults() if f[0].source not in self._owners), None):
            document, fault = found
            if not document.source.patterns:
                raise fault
            document.adopt(None, {})
            document.error = fault
            self.store.changed()
