"""A snapshot: its fields, where it is kept, and when it is stale."""

from __future__ import annotations

import json
import os
import sys
from contextlib import suppress
from datetime import UTC, datetime
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hostcore import ExtensionConflict, FileError, Probe, ToolMembers, Uses, __version__
from hostcore.files import CacheFile, read_text, write_atomic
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


def check_probe_name(probe: Probe) -> Probe:
    """`probe`, or an error if it is named like one of the snapshot's own fields."""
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


def platform_cli(env: Env) -> dict[str, Any]:
    commands = [c.name.partition(" ")[0] for _, c in env.declared("command") if c.summary]
    return {
        "name": "hostcore",
        "version": __version__,
        "commands": sorted({*HOST_COMMANDS, *commands} - {DEFAULT_COMMAND}),
    }


def custom_tools(env: Env, wait: bool) -> list[dict[str, Any]]:
    """The tools in the user's folders, less those that models, who read this, may not see."""
    if tools := env.service(ToolMembers, None):
        tools.tools_rescan(wait=wait)
    return [
        {"name": tool.name, "path": plugin.file}
        for plugin, tool in env.declared("tool")
        if plugin.root == "user" and not tool.secret
        if not env.policy.denial("tool", tool.name, *tool.aliases)
        if not env.service(Uses).hides("tool", tool.name, aliases=tool.aliases)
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


_PROBED_SETTINGS = ("network_url", "workspace_port", "runtimes")


def fingerprint(env: Env) -> str:
    """A hash of all that a snapshot depends on and that is quick to learn.

    The folder's inode and the machine's id keep a repository from shipping a snapshot that fits.
    """
    facts: list[object] = [system(), __version__, sys.prefix, str(env.folder)]
    facts += [os.environ.get("PATH"), os.path.expanduser("~")]
    facts += [env.settings_store.get(("environment", name)) for name in _PROBED_SETTINGS]
    with suppress(OSError):
        facts.append(env.folder.stat().st_ino)
        facts.append(Path("/etc/machine-id").read_bytes())
    return sha256(ascii(facts).encode()).hexdigest()[:32]


class SnapshotCache:
    """Where the snapshot is kept: the project's file or, if that is unwritable, a cache file."""

    def __init__(self, env: Env) -> None:
        self._env = env
        self._file = env.folder / ".session" / "environment.json"
        name = sha256(os.fsencode(env.folder)).hexdigest()[:16]
        self._spare_path = env.paths.cache and env.paths.cache / "environment" / name
        self._spare = CacheFile(self._spare_path, FORMAT_VERSION)

    def fresh(self, *others: Any) -> dict[str, Any] | None:
        """The newest snapshot that is not stale, of those kept and the `others`."""
        found = filter(self._is_fresh, (self._read_project_file(), self._spare.read(), *others))
        return max(found, key=lambda snapshot: snapshot["capturedAt"], default=None)

    def _read_project_file(self) -> Any:
        with suppress(FileError, ValueError, RecursionError):
            return None if self._link() else json.loads(read_text(self._file) or "")
        return None

    def _is_fresh(self, snapshot: Any) -> bool:
        minutes = self._env.settings_store.get("environment.cache_staleness_minutes")
        try:
            age = datetime.now(UTC) - datetime.fromisoformat(snapshot["capturedAt"])
            return bool(
                0 <= age.total_seconds() < minutes * 60
                and snapshot["formatVersion"] == FORMAT_VERSION
                and snapshot["fingerprint"] == fingerprint(self._env)
                and _is_complete(snapshot)
            )
        except (ValueError, TypeError, LookupError):
            return False

    def _link(self) -> Path | None:
        return next(filter(os.path.islink, (self._file.parent, self._file)), None)

    def save(self, snapshot: dict[str, Any]) -> None:
        text = json.dumps(snapshot, indent=2) + "\n"
        try:
            if link := self._link():
                raise FileError(link, "is a symbolic link, and is not followed. Remove it.")
            if not os.path.lexists(ignore := self._file.with_name(".gitignore")):
                write_atomic(ignore, "*\n", private=False, durable=False)
            write_atomic(self._file, text, private=False, durable=False)
        except FileError as error:
            self._env.report(f"The environment snapshot is not saved in the project. {error}")
            self._spare.write(json.loads(text))  # A cache file takes only the plainest types.
        else:
            if self._spare_path:
                with suppress(OSError):
                    self._spare_path.unlink()


def _is_complete(snapshot: dict[str, Any]) -> bool:
    if not all(isinstance(snapshot[name], kind) for name, kind in CORE_FIELDS.items()):
        return False
    network, here = snapshot["network"], platform_field()
    parts = [
        *snapshot["runtimes"].values(),
        *snapshot["customTools"],
        network["dns"],
        network["http"],
    ]
    return all(isinstance(part, dict) for part in parts) and all(
        snapshot["platform"][name] == here[name] for name in ("os", "arch", "kernel")
    )
