"""The folders in which hostcore keeps things."""

import os
import sys
from contextlib import suppress
from pathlib import Path

from hostcore._shield import python_path
from hostcore_hookspecs.errors import HostcoreError
from hostcore_hookspecs.records import Paths, absolute, typed

__all__ = [
    "PACKAGE_FOLDER", "PROJECT_FOLDER", "SETTINGS_NAMES", "Paths", "absolute", "find_project",
    "local_folder", "python_path", "system_folder", "typed", "user_folders", "which",
]  # fmt: skip

PROJECT_FOLDER = ".hostcore"
SETTINGS_NAMES = ("settings.yaml", "settings.yml", "settings.json")
PACKAGE_FOLDER = Path(__file__).parent


def user_folders(home: str | os.PathLike[str] | None = None) -> tuple[Path, Path, Path]:
    """The user folder, and the cache and data folders that go with it."""
    if chosen := home or os.environ.get("HOSTCORE_HOME"):
        user = absolute(chosen)
        return user, user / "cache", user / "data"
    from platformdirs import PlatformDirs

    folders = PlatformDirs("hostcore", appauthor=False)
    with suppress(RuntimeError):
        found = folders.user_config_path, folders.user_cache_path, folders.user_data_path
        # A folder named `~` would be the project's.
        if all(folder.is_absolute() for folder in found):
            return found
    raise HostcoreError("This user has no home folder. Set HOME or HOSTCORE_HOME.")


def system_folder() -> Path:
    """The administrator's folder. No variable moves it, as one would with platformdirs."""
    if sys.platform == "win32":
        import ctypes

        program_data = ctypes.create_unicode_buffer(260)
        ctypes.windll.shell32.SHGetFolderPathW(None, 35, None, 0, program_data)
        return Path(program_data.value or "C:/ProgramData", "hostcore")
    return Path("/Library/Application Support" if sys.platform == "darwin" else "/etc", "hostcore")


def which(name: str, path: str | None = None) -> str | None:
    """`shutil.which`, without its look into the working folder on Windows: that is a project's."""
    if os.name != "nt":
        import shutil

        return shutil.which(name, path=path)
    endings = tuple((os.environ.get("PATHEXT") or ".COM;.EXE;.BAT;.CMD").lower().split(";"))
    names = [name] if name.lower().endswith(endings) else [name + ending for ending in endings]
    entries = os.get_exec_path(None if path is None else {"PATH": path})
    folders = [""] if os.path.dirname(name) else filter(os.path.isabs, entries)
    return next(filter(os.path.isfile, (os.path.join(f, n) for f in folders for n in names)), None)


def local_folder(user: Path, project: Path) -> Path:
    from hashlib import sha256

    digest = sha256(os.fsencode(project)).hexdigest()[:16]
    return user / "projects" / f"{project.name[:40] or 'root'}-{digest}"


def find_project(start: Path) -> Path:
    """The nearest folder upward with `.hostcore/` or `.git`, else `start`."""
    user = os.path.realpath(user_folders()[0])
    for folder in (start, *start.parents):
        marker = folder / PROJECT_FOLDER
        if os.path.exists(folder / ".git") or (
            os.path.isdir(marker) and os.path.realpath(marker) != user
        ):
            return folder
    return start
