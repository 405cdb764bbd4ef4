"""From a program's name to the file and interpreter that run it."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

from hostcore import Executable, ExecutableNotFoundError, ProcessError

from .shims import read_shim

_NODE_SCRIPTS = (".js", ".mjs", ".cjs")
_SCRIPTS = (".py", *_NODE_SCRIPTS)
_BATCH_FILES = (".cmd", ".bat")
_WINDOWS_RUNS = (".com", ".exe", *_BATCH_FILES, *_SCRIPTS)


class Resolver:
    """One platform's rules, applied to one set of variables."""

    def __init__(self, variables: Mapping[str, str], cwd: Path, windows: bool) -> None:
        self._variables = {k.upper(): v for k, v in variables.items()} if windows else variables
        self._cwd = cwd
        self._windows = windows

    def resolve(self, name: str) -> Executable:
        file = self._find(name)
        suffix = file.suffix.lower()
        if self._windows and suffix in _BATCH_FILES:
            return self._unwrapped(file)
        if suffix not in _SCRIPTS or self._names_its_interpreter(file):
            return Executable(str(file), path=str(file))
        if suffix == ".py":
            return Executable(sys.executable, (str(file),), {}, "python-script", str(file))
        return Executable(self._node(file), (str(file),), {}, "node-script", str(file))

    def _find(self, name: str) -> Path:
        spelt = name.replace("\\", os.sep) if self._windows else name
        is_bare = not os.path.dirname(spelt) and not spelt.startswith("~" + os.sep)
        folders = self._folders() if is_bare else [self._cwd]
        places = [folder / (spelt if is_bare else os.path.expanduser(spelt)) for folder in folders]
        files = [f for place in places for f in self._spellings(place) if os.path.isfile(f)]
        for file in files:
            if self._windows or file.suffix.lower() in _SCRIPTS or os.access(file, os.X_OK):
                return file
        if files:
            raise ProcessError(f"{files[0]} is not executable. Allow it with chmod +x.")
        if not is_bare:
            raise ExecutableNotFoundError(f"There is no program at {places[0]}. Check the path.")
        if name and os.path.isfile(self._cwd / name):
            fix = f"To run the file in {self._cwd}, write ./{name}"
        elif " " in name:
            fix = "No shell is used, so give the program and each argument separately."
        else:
            fix = "Install it, or give its full path."
        raise ExecutableNotFoundError(f"The program {name!r} is not on PATH. {fix}")

    def _folders(self) -> list[Path]:
        """An empty or relative entry would mean the working directory, which may be anyone's."""
        if self._windows:
            entries = [entry.strip('"') for entry in self._variables.get("PATH", "").split(";")]
        else:
            entries = self._variables.get("PATH", os.defpath).split(":")
        return [folder for folder in map(Path, entries) if folder.is_absolute()]

    def _spellings(self, place: Path) -> Iterator[Path]:
        if not self._windows or place.suffix.lower() in _WINDOWS_RUNS:
            yield place
        if self._windows:
            for suffix in (self._variables.get("PATHEXT") or ".COM;.EXE;.BAT;.CMD").split(";"):
                if suffix.lower() in _WINDOWS_RUNS:
                    yield from (Path(f"{place}{suffix.lower()}"), Path(f"{place}{suffix}"))

    def _names_its_interpreter(self, script: Path) -> bool:
        if self._windows or not os.access(script, os.X_OK | os.R_OK):
            return False
        with script.open("rb") as file:
            return file.read(2) == b"#!"

    def _node(self, script: Path) -> str:
        try:
            return str(self._find("node.exe" if self._windows else "node"))
        except ExecutableNotFoundError:
            message = f"{script} needs Node.js, but `node` is not on PATH. Install it."
            raise ExecutableNotFoundError(message) from None

    def _unwrapped(self, file: Path) -> Executable:
        shim = read_shim(file)
        if shim is None:
            return Executable(str(file), kind="cmd-shim", path=str(file))
        if shim.node_args is None:
            return Executable(shim.target, path=str(file))
        beside = file.with_name("node.exe")
        node = str(beside) if beside.is_file() else self._node(file)
        return Executable(node, (*shim.node_args, shim.target), shim.env, "node-script", str(file))
