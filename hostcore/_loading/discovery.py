"""Plugins' code: finding it, importing it, and the index that saves doing either again."""

import os
import re
import site
import sys
import time
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import reduce
from importlib import import_module, invalidate_caches
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import hostcore_hookspecs as contract
from hostcore import __version__, _shield
from hostcore.files import CacheFile, Memo, changed_ns, listing, read_code
from hostcore.text import normalise
from hostcore_hookspecs.declarations import Claim, declare_marked_tools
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
        is_unknown = self.damage and not (self.target or self.distribution)
        return PluginError(clause if is_unknown else f"T{self.label[1:]} failed to load: {clause}")


def in_claim_order(candidates: Iterable[Candidate]) -> list[Candidate]:
    return sorted(
        candidates,
        key=lambda c: (ROOTS.index(c.root), normalise(c.name), normalise(c.distribution or "")),
    )


def _metadata_files(search_path: list[str]) -> Iterator[str]:
    """What says which plugins are on the path. An entry that cannot be listed stands for itself."""
    # Python leaves a folder off the path, in silence, if one above it cannot be entered.
    sites = site.getsitepackages()
    meant = (*sites, *(named for folder in sites for named in _shield.pth_folders(folder)))
    yield from (folder for folder in meant if not os.path.isdir(folder))
    for entry in (entry or "." for entry in search_path):
        try:
            names = sorted(os.listdir(entry))
        except OSError:
            yield entry
            continue
        yield from (f"{entry}/{name}" for name in names if name.endswith(".pth"))
        distributions = (name for name in names if name.endswith((".dist-info", ".egg-info")))
        yield from (f"{entry}/{name}/entry_points.txt" for name in distributions)


def installation_stamp(search_path: list[str]) -> list[object]:
    """Something that changes whenever a distribution on the path comes, goes or is edited."""
    stamp: list[object] = []
    for file in _metadata_files(search_path):
        try:
            status = os.stat(file)
            stamp.append((file, status.st_size, status.st_mtime_ns, status.st_mode, status.st_uid))
        except OSError as error:
            stamp.append((file, error.errno))
    return stamp


def unreadable(files: Iterable[str]) -> Iterator[str]:
    """Each file or folder that is there and cannot be read, which Python would skip in silence."""
    for file in files:
        try:
            if os.path.isfile(file):
                os.close(os.open(file, os.O_RDONLY))
            else:
                os.listdir(file)
        except OSError as error:
            is_absent = isinstance(error, FileNotFoundError | NotADirectoryError)
            places = (file, os.path.dirname(file))
            if not is_absent or any(os.path.islink(p) and not os.path.exists(p) for p in places):
                yield f"{file} cannot be read ({error.strerror})"


def installed(search_path: list[str]) -> list[Candidate]:
    """The entry points on `search_path` in claim order. Damaged metadata gives one that fails."""
    import importlib_metadata

    importlib_metadata.MetadataPathFinder.invalidate_caches()
    doubt = "so an overlay's rules may be missing. Ask its owner to make it readable, or remove it."
    found = [
        Candidate(reason, "overlay", "", damage=f"{reason}, {doubt}")
        for reason in unreadable(_metadata_files(search_path))
    ]
    homes: dict[tuple[str, bool], object] = {}
    for distribution in importlib_metadata.distributions(path=search_path):
        may_be_overlay = True
        try:
            if "hostcore" not in (text := distribution.read_text("entry_points.txt") or ""):
                continue
            may_be_overlay = bool(re.search(r"(?i)\[\s*hostcore[-_.]overlay", text))
            points = [point for point in distribution.entry_points if point.group in GROUPS]
            if may_be_overlay and GROUPS[1] not in {point.group for point in points}:
                raise ValueError(f"it has no entry point under exactly [{GROUPS[1]}]")
            metadata = distribution.metadata
            name, version = metadata["Name"], metadata["Version"]
        except Exception as error:
            name, _, version = Path(str(distribution)).stem.partition("-")
            cause = next(unreadable([f"{distribution}/METADATA"]), error)
            damage = f"the metadata in {distribution} is damaged ({cause}). Reinstall it."
            found += [
                Candidate(name, _root(GROUPS[may_be_overlay], name), "", name, version, damage)
            ]
            continue
        for point in points:
            root = _root(point.group, name)
            # As with modules, the first copy on the path hides the others; but never an overlay
            # that it lacks.
            if homes.setdefault((normalise(name), root == "overlay"), distribution) is distribution:
                core = (root, point.group) == ("built-in", GROUPS[2])
                found.append(Candidate(point.name, root, point.value, name, version, core=core))
    return in_claim_order(found)


def _root(group: str, distribution: str) -> PluginRoot:
    if group == "hostcore.overlays":
        return "overlay"
    return "built-in" if distribution == "hostcore" else "package"


def files_in(folder: Path, prefix: str) -> Iterator[Candidate]:
    """The plugin files of one folder. Names that start with `_` are left for helpers."""
    for reason in unreadable([str(folder)]):
        yield Candidate(prefix + folder.name, "user", folder, damage=f"{reason}. Make it readable.")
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


HOST_ROOTS = [os.path.dirname(_shield.__file__), os.path.dirname(contract.__file__)]
# A file changed after this moment may be newer than the code that this process runs.
_STARTED = time.time_ns() - 10_000_000


def _module_name(entry_point: str) -> str:
    return entry_point.partition("[")[0].partition(":")[0].strip()


def load(target: object) -> tuple[object, str | None]:
    """A candidate's target as the object that has the hooks, and its package's folder."""
    if isinstance(target, Path):
        return _import_file(target), None
    module, plugin = getattr(target, "__name__", ""), target
    if isinstance(target, str):
        _shield.admit_package((module := _module_name(target)).partition(".")[0])
        attributes = target.partition("[")[0].partition(":")[2].strip()
        plugin = reduce(getattr, filter(None, attributes.split(".")), import_module(module))
    folder = home if (home := _home(module)) and os.path.isdir(home) else None
    return plugin() if isinstance(plugin, type) else plugin, folder


def _package_of(folder: Path) -> str:
    return f"hostcore_user_{zlib.crc32(os.fsencode(folder)):08x}"


def forget_folder(folder: Path) -> None:
    """Let a folder's helper files be run again."""
    for name in [name for name in sys.modules if name.partition(".")[0] == _package_of(folder)]:
        del sys.modules[name]
    invalidate_caches()


def _import_file(path: Path) -> ModuleType:
    """Run a user's file afresh, as a module of its folder, so `from ._shared import x` works."""
    package = _package_of(path.parent)
    if package not in sys.modules:
        folder = ModuleSpec(package, None, is_package=True)
        folder.submodule_search_locations = [str(path.parent)]
        sys.modules[package] = module_from_spec(folder)
    name = f"{package}.{path.stem.replace('.', '_')}"
    module = sys.modules[name] = module_from_spec(ModuleSpec(name, None, origin=str(path)))
    module.__file__ = str(path)
    # Compiled from source: a cached .pyc can miss an edit made within the same second.
    exec(compile(read_code(path), path, "exec", dont_inherit=True), vars(module))
    declare_marked_tools(module)
    return module


def _home(name: str) -> str | None:
    """The outermost regular package, or the lone file, that holds a loaded module."""
    parts = name.split(".")
    for depth in range(1, len(parts) + 1):
        module = sys.modules.get(".".join(parts[:depth]), SimpleNamespace())
        file = getattr(module, "__dict__", {}).get("__file__")
        if isinstance(file, str):
            return os.path.dirname(file) if hasattr(module, "__path__") else file
    return None


def source_roots(entry_point: str, also_imported: Iterable[str]) -> list[str]:
    """A plugin's own package, and the editable code that it draws on.

    Code in site-packages changes only with its distribution, which the index watches as a whole.
    """
    own = _home(name := _module_name(entry_point))
    if own is None or _shield.is_installed(os.path.realpath(own)):
        return [own] if own else []
    used = (
        value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None)
        for value in vars(sys.modules[name]).values()
    )
    others = {_home(n) for n in {*also_imported, *used} if isinstance(n, str)} - {own, None}
    editable = (
        home for home in others if home and not _shield.is_installed(os.path.realpath(home))
    )
    return [own, *sorted(set(editable) - set(HOST_ROOTS))]


def _files_under(root: str) -> Iterator[tuple[str, os.stat_result]]:
    try:
        entries = sorted(os.scandir(root), key=lambda entry: entry.name)
    except NotADirectoryError:
        yield root, os.stat(root)
        return
    for entry in entries:
        is_hidden = entry.name == "__pycache__" or entry.name[0] == "."
        if entry.is_file():
            yield entry.path, entry.stat()
        elif entry.is_dir(follow_symlinks=False) and not is_hidden:
            yield from _files_under(entry.path)


def stamp(roots: Iterable[str]) -> list[tuple[str, int, int]] | None:
    """The size and nanosecond time of every file under `roots`; None if one cannot be seen."""
    try:
        return [(f, s.st_size, s.st_mtime_ns) for root in roots for f, s in _files_under(root)]
    except OSError:
        return None


def predates_this_process(files: list[tuple[str, int, int]]) -> bool:
    """By the time of change, which a move or a copy does not carry over as it does the other."""
    try:
        return all(changed_ns(os.stat(file)) < _STARTED for file, _, _ in files)
    except OSError:
        return False


def _code_of(target: object) -> list[str]:
    """The file or the folders of a plugin's top-level module, found without running any of it."""
    if not (target and isinstance(target, str)):
        return [str(target)] if isinstance(target, Path) else []
    spec = _shield.installed_spec(_module_name(target).partition(".")[0])
    return list(spec.submodule_search_locations or [spec.origin or ""]) if spec else []


def unreadable_code(target: object) -> Iterator[str]:
    """What cannot be read at the top of a plugin's package, which may then import as empty."""
    for root in _code_of(target):
        names = (name for name in listing(root) if name[0] != "." and name != "__pycache__")
        yield from unreadable([root, *(os.path.join(root, name) for name in names)])


def mentions(target: object, word: str, if_denied: bool = False) -> bool:
    """Whether a plugin's source has `word` in it; `if_denied` if it may not be read."""
    try:
        files = [f for root in _code_of(target) for f, _ in _files_under(root) if f.endswith(".py")]
        return any(word.encode() in read_code(f) for f in files if os.path.isfile(f))
    except UnicodeError:
        return if_denied
    except OSError as error:
        return if_denied and isinstance(error, PermissionError)


class PluginManifest(NamedTuple):
    """A plugin's hooks, claims and records. A static one has the `stamp` of its `roots`' files."""

    hooks: Sequence[str] = ()
    requires: Sequence[str] = ()
    claims: Sequence[Claim] = ()
    folder: str | None = None
    themed: bool = False
    roots: Sequence[str] = ()
    stamp: list[tuple[str, int, int]] | None = None
    prepared_by: Mapping[str, object] = {}
    frozen: Mapping[str, bytes] = {}


class Index:
    """The cache of entry points and manifests, for one interpreter and set of distributions."""

    def __init__(self, cache: Path | None, search_path: list[str]) -> None:
        interpreter = [sys.executable, sys.version, sys.flags.optimize, search_path]
        name = f"index-{zlib.crc32(os.fsencode(repr(interpreter))):08x}"
        key = [interpreter, installation_stamp(search_path), stamp(HOST_ROOTS)]
        self._file = CacheFile(cache and cache / name, key)
        stored = self._file.read()
        found = map(Candidate._make, stored[0]) if stored else installed(search_path)
        self.candidates = list(found)
        self._entries: dict[object, tuple[Any, ...]] = stored[1] if stored else {}
        self._dirty = not stored
        release = sys.version, __version__
        self.checked = Memo(CacheFile(cache and cache / "checked", release), 1000)
        """The schemas and values that were found right, so that a warm start needs no validator."""
        self.parsed = Memo(CacheFile(cache and cache / f"settings{name[5:]}", key), 20)
        """The data of settings files, so that it needs no YAML parser."""

    def get(self, candidate: Candidate) -> PluginManifest | None:
        """The candidate's manifest, if its files are as they were."""
        fields = self._entries.get(candidate.target)
        manifest = PluginManifest(*fields) if fields else None
        return manifest if manifest and stamp(manifest.roots) == manifest.stamp else None

    def put(self, candidate: Candidate, manifest: PluginManifest) -> None:
        self._entries[candidate.target] = tuple(manifest)
        self._dirty = True

    def drop(self, candidate: Candidate) -> None:
        if isinstance(candidate.target, str) and candidate.target in self._entries:
            del self._entries[candidate.target]
            self._dirty = True
            self.save()

    def save(self) -> None:
        self.checked.save()
        self.parsed.save()
        # What could not be read this time may be readable the next, with no change that shows.
        if self._dirty and not any(candidate.damage for candidate in self.candidates):
            self._dirty = False
            self._file.write([list(map(tuple, self.candidates)), self._entries])
