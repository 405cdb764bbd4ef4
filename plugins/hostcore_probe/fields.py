"""The snapshot's own fields, and those of them that need no probing."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hostcore import ExtensionConflict, Probe
from hostcore.host_commands import HOST_COMMANDS
from hostcore_hookspecs.records import DEFAULT_COMMAND

if TYPE_CHECKING:
    from hostcore import Env

FORMAT_VERSION = 1
CORE_FIELDS: dict[str, type] = {
    "formatVersion": int,
    "capturedAt": str,
    "capturedBy": str,
    "fingerprint": str,
    "platform": dict,
    "runtimes": dict,
    "platformCli": dict,
    "customTools": list,
    "network": dict,
    "workspace": dict,
    "workingDirectory": dict,
}


def outside_the_core(probe: Probe) -> Probe:
    if probe.name in CORE_FIELDS:
        raise ExtensionConflict(
            f"The field {probe.name!r} belongs to the built-in plugin 'probe'. Rename the Probe."
        )
    return probe


def system() -> tuple[str, str, str, str]:
    """The machine's name, and its system's name, architecture and kernel."""
    if sys.platform == "win32":
        import platform

        return platform.node(), "windows", platform.machine(), platform.version()
    name = os.uname()
    return name.nodename, name.sysname.lower(), name.machine, name.release


def platform_field() -> dict[str, Any]:
    _, name, arch, kernel = system()
    shell = os.environ.get("SHELL") or os.environ.get("COMSPEC")
    return {"os": name, "arch": arch, "kernel": kernel, "shell": shell}


def platform_cli(env: Env, version: str) -> dict[str, Any]:
    commands = [c.name.partition(" ")[0] for _, c in env.declared("command") if c.summary]
    return {
        "name": "hostcore",
        "version": version,
        "commands": sorted({*HOST_COMMANDS, *commands} - {DEFAULT_COMMAND}),
    }


def custom_tools(env: Env) -> list[dict[str, Any]]:
    """Models read the snapshot, so it has only what they may see."""
    if hasattr(env, "tools_rescan"):
        env.tools_rescan()
    return [
        {"name": tool.name, "path": plugin.file}
        for plugin, tool in env.declared("tool")
        if plugin.root == "user" and not tool.secret
        if not env.policy.denial("tool", tool.name, *tool.aliases)
    ]


def working_directory(project: Path) -> dict[str, Any]:
    try:
        cwd = Path.cwd()
    except FileNotFoundError:
        return {"cwd": None, "projectRoot": str(project), "resolvedVia": "explicit"}
    markers = [name for name in (".hostcore", ".git") if os.path.exists(project / name)]
    if markers and cwd.is_relative_to(project):
        via = markers[0]
    else:
        via = "cwd" if cwd == project else "explicit"
    return {"cwd": str(cwd), "projectRoot": str(project), "resolvedVia": via}
