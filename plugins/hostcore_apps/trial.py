"""Starting an entry as its app would, to see which tools it gives."""

from __future__ import annotations

import asyncio
import json
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

from hostcore import HostcoreError, __version__
from hostcore.text import one_line
from hostcore_hookspecs.api.apps import App

SECONDS = 120
_LONGEST_LINE = 256 * 1024 * 1024
# What a program has when no shell has started it. A trial detects no more than this process.
_BASIC = re.compile(
    r"HOME|LOGNAME|USER(NAME|PROFILE)?|SHELL|LANG|LC_ALL|TERM|TZ|TMPDIR|TE?MP|(LOCAL)?APPDATA"
    r"|SYSTEM(ROOT|DRIVE)|COMSPEC|PATHEXT|PROGRAM(FILES|DATA)|HOSTCORE_DETECT"
)
_WITHHELD_BY_GEMINI = re.compile("(?i)TOKEN|SECRET|PASSW|KEY|AUTH|CRED|PRIVATE|CERT")
_SESSION = ("DBUS_SESSION_BUS_ADDRESS", "XDG_RUNTIME_DIR", "DISPLAY", "WAYLAND_DISPLAY")


def words_of(entry: Mapping[str, Any]) -> list[str]:
    parts = (entry["command"], entry.get("args") or ())
    return [word for part in parts for word in ([part] if isinstance(part, str) else part)]


def _inherited(name: str, app: App, entry: Mapping[str, Any]) -> dict[str, str]:
    if name == "gemini":
        return {k: v for k, v in os.environ.items() if not _WITHHELD_BY_GEMINI.search(k)}
    if not (app.is_desktop or name == "codex"):
        return dict(os.environ)
    kept = ["PATH", *entry.get("env_vars", ())] if name == "codex" else [*_SESSION]
    kept += ["PATH"] if os.name == "nt" else []
    given = {k: v for k, v in os.environ.items() if _BASIC.fullmatch(k) or k in kept}
    return {"PATH": os.defpath, **given}


def _filled(variable: re.Match[str]) -> str:
    return os.environ.get(variable[1] or variable[2], "")


async def tools_of(
    name: str, app: App, entry: Mapping[str, Any], words: list[str], project: Path
) -> list[dict[str, Any]]:
    """The tools that `words` list, with the variables and folder that the app gives `entry`."""
    own = {k: str(v) for k, v in (entry.get("env") or entry.get("environment") or {}).items()}
    if name == "gemini":
        own = {k: re.sub(r"\$(?:(\w+)|\{(\w+)\})", _filled, v) for k, v in own.items()}
    folder = {"claude-desktop": Path(project.anchor), "cursor": Path.home()}.get(name, project)
    with TemporaryFile() as log:
        try:
            child = await asyncio.create_subprocess_exec(
                *(str(word).replace("${workspaceFolder}", str(folder)) for word in words),
                cwd=folder,
                env=_inherited(name, app, entry) | own,
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                stderr=log,
                limit=_LONGEST_LINE,
            )
        except OSError as error:
            reason = f"{words[0]}: {error.strerror}."
        else:
            try:
                return await asyncio.wait_for(_listed(child), SECONDS)
            except TimeoutError:
                reason = f"It gave no list in {SECONDS} s."
            except (EOFError, OSError, ValueError) as error:
                reason = str(error)
            finally:
                await _stop(child)
            log.seek(0)
            reason += " " + log.read().decode(errors="replace")[-1000:]
    raise HostcoreError(
        f"The entry does not answer when it is started as {name} would start it, without the rest "
        f"of your shell's variables. The app's file is unchanged. {one_line(reason).strip()}"
    )


async def _listed(child: asyncio.subprocess.Process) -> list[dict[str, Any]]:
    def send(**message: Any) -> None:
        assert child.stdin
        child.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")

    async def ask(method: str, **params: Any) -> Any:
        send(id=method, method=method, params=params)
        assert child.stdout
        async for line in child.stdout:
            if (reply := json.loads(line)).get("id") == method:
                if "error" in reply:
                    raise ValueError(reply["error"]["message"])
                return reply["result"]
        raise EOFError

    client = {"name": "hostcore-connect", "version": __version__}
    await ask("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=client)
    send(method="notifications/initialized")
    page = await ask("tools/list")
    tools: list[dict[str, Any]] = page["tools"]
    while cursor := page.get("nextCursor"):
        page = await ask("tools/list", cursor=cursor)
        tools += page["tools"]
    return tools


async def _stop(child: asyncio.subprocess.Process) -> None:
    assert child.stdin
    child.stdin.close()
    try:
        await asyncio.wait_for(child.wait(), 10)
    except TimeoutError:
        with suppress(ProcessLookupError):
            child.kill()
        await child.wait()
