"""The import finder that keeps a project's files out of our imports and of plugin discovery.

`python -c`, `python -m` and scripts put a folder that may be a stranger's on `sys.path`. Editing
that list would break the embedding program's own imports, and would not cover the libraries that
we import later, on first use. So a finder hides those folders from hostcore and its plugins alone.
"""

# Nothing is hidden yet, so these are all built into Python. `importlib` and `typing` are not.
import os
import site
import sys
from _frozen_importlib import ModuleSpec
from _frozen_importlib_external import PathFinder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType

_projects: set[str] = set()
_plugin_packages: set[str] = set()


def _within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(os.path.join(folder, ""))


def _site_folders() -> list[str]:
    return [os.path.realpath(p) for p in (*site.getsitepackages(), site.getusersitepackages())]


def is_installed(path: str) -> bool:
    """Whether a real path lies in the running interpreter's standard library or site-packages."""
    library = os.path.dirname(os.path.realpath(os.__file__))
    return any(_within(path, folder) for folder in (library, *_site_folders()))


def _working_folder() -> str:
    try:
        return os.getcwd()
    except OSError:
        return ""


def _suspect_entries(projects: set[str], path: list[str]) -> set[str]:
    working = _working_folder()
    # Everything lies below the home and root folders, so there only the folder itself counts.
    wide = {os.path.realpath(os.path.expanduser("~")), os.path.abspath(os.sep)}
    own = os.path.dirname(os.path.dirname(os.path.realpath(__file__)))
    suspects = set()
    for entry in path:
        if not (working or os.path.isabs(entry)):
            continue
        real = os.path.realpath(entry)
        exposed = real in (working, *projects) or any(_within(real, p) for p in projects - wide)
        if exposed and real != own and not is_installed(real):
            suspects.add(entry)
    return suspects


def pth_folders(folder: str) -> list[str]:
    """What the `.pth` files of a folder name. Discovery reports one that cannot be read."""
    lines: list[str] = []
    try:
        for name in sorted(name for name in os.listdir(folder) if name.endswith(".pth")):
            with open(os.path.join(folder, name), "rb") as file:
                lines += map(str.rstrip, os.fsdecode(file.read()).splitlines())
    except OSError:
        pass
    named = (line for line in lines if line and not line.startswith(("#", "import ", "import\t")))
    return [os.path.join(folder, line) for line in named if "\0" not in line]


def _editable_roots() -> set[str]:
    """The folders that the user put on the path by installing them."""
    return {os.path.realpath(root) for folder in _site_folders() for root in pth_folders(folder)}


class _ProjectShield:
    """A finder that steps in when our import would otherwise resolve into a project."""

    def __init__(self) -> None:
        self.owns_process = False
        self._state: object = None
        self._hidden: list[str] = []

    def hidden(self) -> list[str]:
        state = (tuple(sys.path), _working_folder(), len(_projects))
        if state != self._state:
            suspects = _suspect_entries(_projects, sys.path)
            editable = _editable_roots() if suspects else set()
            self._hidden = [e for e in suspects if os.path.realpath(e) not in editable]
            self._state = state
        return self._hidden

    def trusted_spec(self, name: str) -> ModuleSpec | None:
        hidden = self.hidden()
        for finder in sys.meta_path:
            if finder is not self:
                path = [e for e in sys.path if e not in hidden] if finder is PathFinder else None
                if spec := finder.find_spec(name, path):
                    return spec
        return None

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if path is not None or not PathFinder.find_spec(name, self.hidden()):
            return None
        importer = "hostcore" if self.owns_process else self._importer(sys._getframe(1))
        spec = None if importer == "program" else self.trusted_spec(name)
        if spec is None and importer == "hostcore":
            raise ModuleNotFoundError(f"No module named {name!r} outside the project", name=name)
        return spec

    def _importer(self, frame: "FrameType | None") -> str:
        """The nearest caller that is either ours or the embedding program's.

        A library's own thread, task or exit handler may be working for either. It gets what is
        installed, and the project's module only if nothing is.
        """
        folders = [os.path.realpath(entry) for entry in self.hidden()]
        otherwise = "program"
        while frame is not None:
            module, file = frame.f_globals.get("__name__", ""), frame.f_globals.get("__file__")
            package = module.partition(".")[0]
            if package.partition("_")[0] == "hostcore" or package in _plugin_packages:
                return "hostcore"
            if module == "asyncio.events":
                otherwise = "library"
            real = os.path.realpath(file) if file else ""
            in_project = any(_within(real, f) for f in folders) and not is_installed(real)
            if package == "__main__" or in_project:
                return otherwise
            frame = frame.f_back
        return "library"


_shield = _ProjectShield()


def shield_imports() -> None:
    """From now on, hostcore and its plugins import nothing from the working directory."""
    if _shield not in sys.meta_path and _shield.hidden():
        sys.meta_path.insert(0, _shield)


def own_process() -> None:
    """There is no embedding program, so nothing at all imports from a project."""
    _shield.owns_process = True


def owns_process() -> bool:
    """Whether this is the `hostcore` program, and not an embedder's."""
    return _shield.owns_process


def search_path(project: str | None) -> list[str]:
    """`sys.path` less the working directory and the project, which imports will now skip too."""
    projects = set() if project is None else {project}
    suspects = _suspect_entries(projects, sys.path)
    if suspects:
        _projects.update(projects)
        shield_imports()
    return [entry for entry in sys.path if entry not in suspects]


def python_path(project: str) -> str:
    """`PYTHONPATH` for a child, which reads it before anything of ours can hide the project."""
    given = "" if sys.flags.ignore_environment else os.environ.get("PYTHONPATH", "")
    placed = (os.path.join(_working_folder(), entry) for entry in given.split(os.pathsep))
    entries = list(filter(os.path.isabs, placed))
    suspects = _suspect_entries({project}, entries)
    return os.pathsep.join(entry for entry in entries if entry not in suspects)


def installed_spec(package: str) -> ModuleSpec | None:
    """Where a top-level module is, leaving projects aside, found without running it."""
    return _shield.trusted_spec(package)


def admit_package(package: str) -> None:
    """Shield a plugin's imports too, and refuse a project's module loaded under its name."""
    _plugin_packages.add(package)
    loaded = getattr(sys.modules.get(package), "__file__", None)
    if loaded and _shield.hidden():
        spec = installed_spec(package)
        if not (spec and spec.origin and os.path.samefile(spec.origin, loaded)):
            raise ImportError(f"{loaded} was imported in place of the installed {package!r}")
