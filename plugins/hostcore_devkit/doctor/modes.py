"""Who may read the user's credentials, and who may change the user's settings and code."""

from __future__ import annotations

import os
import shlex
import stat
from collections.abc import Iterator
from pathlib import Path

from hostcore import Env, Finding
from hostcore.paths import SETTINGS_NAMES
from hostcore_hookspecs.api.login import LOGIN_FILES

from .files import SettingsFiles

_CODE_FOLDERS = ("plugins", "providers", "tools")
_CREDENTIAL_FILES = (LOGIN_FILES, "mcp-auth-*.json", "serve-token")


def mode_findings(files: SettingsFiles, env: Env | None) -> list[Finding]:
    if os.name != "posix":
        return [Finding("File modes are not checked on this system.", level="ok")]
    homes = [files.user, *sorted(files.user.glob("projects/*"))]
    code = [files.user / name for name in _CODE_FOLDERS]
    code += [folder.path for folder in env.folders if folder.kind == "tools"] if env else []
    private = list(_with_credentials(files, homes, env))
    trusted = [
        *homes,
        *(home / name for home in homes for name in SETTINGS_NAMES),
        *(path for folder in code for path in (folder, *sorted(folder.glob("*.py")))),
        files.cache,
        files.data,
    ]
    findings = [
        finding
        for path in dict.fromkeys([*private, *trusted])
        if os.path.exists(path) and (finding := _exposure(path, is_private=path in private))
    ]
    for folder in (files.user, files.cache, files.data):
        findings += _unwritable(folder)
    good = Finding(f"{files.user} is safe from other users.", level="ok")
    return list(dict.fromkeys(findings)) or [good]


def _with_credentials(files: SettingsFiles, homes: list[Path], env: Env | None) -> Iterator[Path]:
    mounted = [s.files for s in env.settings_schema().values() if s.files] if env else []
    for pattern in (*_CREDENTIAL_FILES, *mounted):
        for home in homes:
            yield from sorted(home.glob(pattern))
    for layer, path, data in files.readable:
        if env and layer != "project" and env.settings_store.masked((), data) != data:
            yield path


def _exposure(path: Path, is_private: bool) -> Finding | None:
    status = path.stat()
    mode, quoted = stat.S_IMODE(status.st_mode), shlex.quote(str(path))
    if is_private and mode & 0o077:
        return Finding(
            f"{path} holds a credential, and its mode {mode:o} lets other users at it.",
            f"Run `chmod 600 {quoted}`.",
        )
    # Many systems give each user a group of their own, and let it write by default.
    if mode & stat.S_IWOTH or (mode & stat.S_IWGRP and status.st_gid != os.getegid()):
        return Finding(
            f"{path} has the mode {mode:o}, so other users can change what hostcore trusts.",
            f"Run `chmod go-w {quoted}`.",
        )
    return None


def _unwritable(folder: Path) -> list[Finding]:
    nearest = next(path for path in (folder, *folder.parents) if os.path.exists(path))
    if not nearest.is_dir():
        return [Finding(f"{nearest} is a file, where hostcore needs a folder.", "Move it away.")]
    if not os.access(nearest, os.W_OK | os.X_OK):
        fix = "Make it writable, or set HOSTCORE_HOME to a folder that is."
        return [Finding(f"{nearest} is not writable, so nothing is saved there.", fix, "warning")]
    return []
