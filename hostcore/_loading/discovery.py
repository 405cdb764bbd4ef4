"""Finding plugins: in installed distributions, the user's folders, and the embedder's objects."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from hostcore.files import listing
from hostcore.text import normalise
from hostcore_hookspecs.errors import PluginError
from hostcore_hookspecs.records import PluginRoot

ROOTS: tuple[PluginRoot, ...] = ("built-in", "overlay", "package", "user", "embedder")
GROUPS = ("hostcore", "hostcore.overlays", "hostcore.core")


class Candidate(NamedTuple):
    """A plugin that has been found but not run.

    `target` is an entry point's `module:attribute`, the `Path` of a file, or the plugin itself.
    Nothing switches off a `core` one, which only a built-in can be.
    """

    name: str
    root: PluginRoot
    target: object
    distribution: str | None = None
    version: str | None = None
    damage: str | None = None
    core: bool = False

    @property
    def noun(self) -> str:
        return "overlay" if self.root == "overlay" else "plugin"

    @property
    def label(self) -> str:
        """The plugin and its origin, for messages."""
        source = self.target if isinstance(self.target, Path) else "given to Env.open"
        origin = f"{self.distribution} {self.version}" if self.distribution else source
        return f"the {self.noun} {self.name!r} ({origin})"

    def failure(self, clause: str) -> PluginError:
        return PluginError(f"T{self.label[1:]} failed to load: {clause}")


def in_claim_order(candidates: Iterable[Candidate]) -> list[Candidate]:
    return sorted(
        candidates,
        key=lambda c: (ROOTS.index(c.root), normalise(c.name), normalise(c.distribution or "")),
    )


def installation_stamp(search_path: list[str]) -> list[object]:
    """Something that changes whenever a distribution on the path comes, goes or is edited."""
    stamp: list[object] = []
    for entry in search_path:
        try:
            names = [n for n in os.listdir(entry or ".") if n.endswith((".dist-info", ".egg-info"))]
            files = [f"{entry or '.'}/{name}/entry_points.txt" for name in sorted(names)]
        except OSError:
            files = [entry]
        for file in files:
            try:
                status = os.stat(file)
                stamp.append((file, status.st_size, status.st_mtime_ns))
            except OSError:
                stamp.append(file)
    return stamp


def installed(search_path: list[str]) -> list[Candidate]:
    """The entry points on `search_path` in claim order. Damaged metadata gives one that fails."""
    import importlib_metadata

    importlib_metadata.MetadataPathFinder.invalidate_caches()
    found = []
    homes: dict[str, object] = {}
    for distribution in importlib_metadata.distributions(path=search_path):
        text = ""
        try:
            if "hostcore" not in (text := distribution.read_text("entry_points.txt") or ""):
                continue
            points = [point for point in distribution.entry_points if point.group in GROUPS]
            metadata = distribution.metadata
            name, version = metadata["Name"], metadata["Version"]
        except Exception as error:
            name, _, version = Path(str(distribution)).stem.partition("-")
            damage = f"the metadata in {distribution} is damaged ({error}). Reinstall it."
            root = _root(GROUPS[GROUPS[1] in text], name)
            found += [Candidate(name, root, "", name, version, damage)] if text else []
            continue
        # As with modules, the first copy on the path hides the others.
        if homes.setdefault(normalise(name), distribution) is distribution:
            for point in points:
                root = _root(point.group, name)
                core = (root, point.group) == ("built-in", GROUPS[2])
                found.append(Candidate(point.name, root, point.value, name, version, core=core))
    return in_claim_order(found)


def _root(group: str, distribution: str) -> PluginRoot:
    if group == "hostcore.overlays":
        return "overlay"
    return "built-in" if distribution == "hostcore" else "package"


def files_in(folder: Path, prefix: str) -> Iterator[Candidate]:
    """The plugin files of one folder. Names that start with `_` are left for helpers."""
    for name in listing(folder):
        if name.endswith(".py") and not name.startswith(("_", ".")):
            yield Candidate(prefix + name.removesuffix(".py"), "user", folder / name)


def given(plugin: object, root: PluginRoot = "embedder") -> Candidate:
    """A module, class or object as a candidate, named by `hostcore_name` or its own name."""
    if isinstance(plugin, str | os.PathLike):
        raise TypeError(f"plugins= takes modules or objects, not {plugin!r}. Import it first.")
    is_named = isinstance(plugin, ModuleType | type)
    own_name = getattr(plugin if is_named else type(plugin), "__name__", "plugin")
    return Candidate(getattr(plugin, "hostcore_name", own_name), root, plugin)
