"""Windows batch files: seeing through npm's and pnpm's, and quoting for the rest."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from hostcore import FileError, UnsafeArgumentError
from hostcore.files import read_text

_MAX_BYTES = 8 * 1024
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
    """None for a batch file that does anything but start one script or program."""
    try:
        text = read_text(file, _MAX_BYTES) or ""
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
