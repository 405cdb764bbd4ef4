"""Asking programs for their versions."""

from __future__ import annotations

import asyncio
import os
import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from hostcore import ExecutableNotFoundError, ProcessError

from .deadline import attempt

if TYPE_CHECKING:
    from hostcore import Env

USUAL = ("python", "uv", "node", "pnpm", "git")
# Programs run what they find in their folder and above it, and nothing lies above this one.
_NEUTRAL_FOLDER = os.environ.get("SYSTEMROOT", "C:\\Windows") if os.name == "nt" else "/"
_VERSION_MANAGERS = (
    *("PYENV_ROOT", "PYENV_VERSION", "ASDF_DIR", "ASDF_DATA_DIR", "MISE_DATA_DIR"),
    *("VOLTA_HOME", "COREPACK_HOME", "RUSTUP_HOME", "CARGO_HOME", "JAVA_HOME"),
)
# Without these, asking for a version can download one.
_NO_DOWNLOADS = {"COREPACK_ENABLE_NETWORK": "0", "RUSTUP_AUTO_INSTALL": "0"}
_VERSION = r"\d+(?:\.\d+)+(?:[\w.+-]*\w)?"


async def runtimes(env: Env) -> dict[str, Any]:
    more = env.settings_store.get("environment.runtimes") or {}
    wanted = dict.fromkeys(USUAL, True) | (
        dict.fromkeys(more, True) if type(more) is list else more
    )
    commands = {name: command for name, command in wanted.items() if command}
    found = await asyncio.gather(*(_runtime(env, *item) for item in commands.items()))
    return dict(zip(commands, found, strict=True))


async def _runtime(env: Env, name: str, command: Sequence[str] | bool) -> dict[str, Any]:
    field: dict[str, Any] = {"version": None, "path": None}

    async def ask() -> None:
        if not hasattr(env, "spawn"):
            raise ProcessError("The plugin 'process' is not active. See `hostcore plugins`.")
        program, *args = (name, "--version") if isinstance(command, bool) else command
        try:
            executable = env.resolve_executable(
                _python(env) if program == "python" else program, cwd=_NEUTRAL_FOLDER
            )
        except ExecutableNotFoundError:
            if name in USUAL and command is True:  # Agents read this: nobody asked to install it.
                raise ProcessError("not on PATH") from None
            raise
        field["path"] = executable.path
        child = await env.spawn(
            executable, args, cwd=_NEUTRAL_FOLDER, env=_NO_DOWNLOADS, allow=_VERSION_MANAGERS
        )
        try:
            child.close_stdin()
            await child.wait(check=True)
        finally:
            await child.kill(grace=0)
        outputs = (await child.read(4096)).decode(errors="replace"), child.stderr_tail[:4096]
        # Stdout first, since stderr may hold a warning with numbers of its own.
        found = (re.search(pattern, text) for text in outputs for pattern in (_VERSION, r"\d+"))
        version = next(filter(None, found), None)
        if version is None:
            raise ProcessError(f"{program} printed no version number.")
        field["version"] = version[0]

    _, error = await attempt(ask())
    return {**field, "error": error} if error else field


def _python(env: Env) -> str:
    """The one that an agent's shell would run, or else ours."""
    for name in ("python", "python3"):
        with suppress(ExecutableNotFoundError):
            return env.resolve_executable(name).path
    return sys.executable
