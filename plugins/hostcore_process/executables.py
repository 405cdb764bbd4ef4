"""From a program's name to the file and interpreter that run it, Windows batch files included."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from hostcore import (
    Executable,
    ExecutableNotFoundError,
    FileError,
    ProcessError,
    UnsafeArgumentError,
)
from hostcore.files import read_text

_MAX_SHIM_BYTES = 8 * 1024
_OWN_FOLDER = r"%(?:~dp0|dp0%)\\?"
_TARGET = rf'"{_OWN_FOLDER}(?P<target>[^"%]+)" +%\*\s*$'
_RUNS_NODE = rf'(?im)(?:"%_prog%"|^\s*@?node|\\node\.exe") +(?P<flags>(?:-[^\s"%]+ +)*){_TARGET}'
_RUNS_PROGRAM = rf"(?im)^@?{_TARGET}"
_ASSIGNMENT = r'(?i)\bSET +"?(\w+)=([^"\n]*)'


class Shim(NamedTuple):
    """What a shim runs. `node_args` is None where the target is a program of its own."""

    target: str
    node_args: list[str] | None
    env: dict[str, str]


def read_shim(file: Path) -> Shim | None:
    """What an npm or pnpm shim runs; None for a batch file that does anything more."""
    try:
        text = read_text(file, _MAX_SHIM_BYTES) or ""
    except FileError:
        return None
    env: dict[str, str] = {}
    for name, value in re.findall(_ASSIGNMENT, text):
        if name.upper() == "NODE_PATH":
            expanded = re.sub(_OWN_FOLDER, lambda _: os.path.join(file.parent, ""), value)
            env["NODE_PATH"] = ";".join(e for e in expanded.split(";") if e and "%" not in e)
        elif name == "_prog" and re.search(r"(^|\\)node(\.exe)?$", value):
            continue
        elif name.upper() not in ("DP0", "PATHEXT"):
            return None
    match = re.search(_RUNS_NODE, text) or re.search(_RUNS_PROGRAM, text)
    if match is None:
        return None
    target = os.path.normpath(file.parent / match["target"].replace("\\", os.sep))
    flags = match.groupdict().get("flags")
    if not os.path.isfile(target) or (flags is None and not target.lower().endswith(".exe")):
        return None
    return Shim(target, None if flags is None else flags.split(), env)


def cmd_line(words: Sequence[str]) -> str:
    """The one string that makes cmd.exe run a batch file with exactly these arguments."""
    cmd = os.environ.get("SYSTEMROOT", r"C:\Windows") + r"\System32\cmd.exe"
    for position, word in enumerate(words):
        if found := re.search(r"[%\r\n]", word):
            # The word itself may be a credential.
            where = f"Argument {position}" if position else "The path"
            raise UnsafeArgumentError(
                f"{where} of {words[0]} holds {found[0]!r}, which cmd.exe would act on and "
                "nothing escapes. Run the program behind that batch file directly."
            )
    return f'"{cmd}" /v:off /d /s /c "{" ".join(map(_quoted, words))}"'


def _quoted(word: str) -> str:
    # A doubled quote keeps cmd.exe inside quotes, where & | < > ^ are text; \" would not.
    escaped = re.sub(r'(?<!\\)(\\++)(?="|\Z)', r"\1\1", word)
    return '"' + escaped.replace('"', '""') + '"'


_NODE_SCRIPTS = (".js", ".mjs", ".cjs")
_SCRIPTS = (".py", *_NODE_SCRIPTS)
_BATCH_FILES = (".cmd", ".bat")
_WINDOWS_RUNS = (".com", ".exe", *_BATCH_FILES, *_SCRIPTS)


class Resolver:
    """A finder of executables by one platform's rules, on the `PATH` of one set of variables."""

    def __init__(self, variables: Mapping[str, str], cwd: Path, windows: bool) -> None:
        self._variables = {k.upper(): v for k, v in variables.items()} if windows else variables
        self._cwd = cwd
        self._windows = windows

    def resolve(self, name: str) -> Executable:
        file = self._find(name)
        suffix = file.suffix.lower()
        if self._windows and suffix in _BATCH_FILES:
            return self._unwrapped(file)
        if suffix not in _SCRIPTS or self._has_shebang(file):
            return Executable(str(file), path=str(file))
        if suffix == ".py":
            return Executable(sys.executable, (str(file),), {}, "python-script", str(file))
        return Executable(self._node(file), (str(file),), {}, "node-script", str(file))

    def _find(self, name: str) -> Path:
        spelt = name.replace("\\", os.sep) if self._windows else name
        is_bare = not os.path.dirname(spelt) and not spelt.startswith("~" + os.sep)
        folders = self._folders() if is_bare else [self._cwd]
        places = [folder / (spelt if is_bare else os.path.expanduser(spelt)) for folder in folders]
        files = [f for place in places for f in self._with_extensions(place) if os.path.isfile(f)]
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
        """The absolute folders of `PATH`. Any other entry would lead into the working directory."""
        if self._windows:
            entries = [entry.strip('"') for entry in self._variables.get("PATH", "").split(";")]
        else:
            entries = self._variables.get("PATH", os.defpath).split(":")
        return [folder for folder in map(Path, entries) if folder.is_absolute()]

    def _with_extensions(self, place: Path) -> Iterator[Path]:
        if not self._windows or place.suffix.lower() in _WINDOWS_RUNS:
            yield place
        if self._windows:
            for suffix in (self._variables.get("PATHEXT") or ".COM;.EXE;.BAT;.CMD").split(";"):
                if suffix.lower() in _WINDOWS_RUNS:
                    yield from (Path(f"{place}{suffix.lower()}"), Path(f"{place}{suffix}"))

    def _has_shebang(self, script: Path) -> bool:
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
