"""Taking a snapshot: the probes of runtimes, network and workspace, and those of plugins."""

from __future__ import annotations

import asyncio
import json
import logging
import os
import re
import socket
import sys
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from hostcore import (
    ExecutableNotFoundError,
    Probe,
    ProcessError,
    ProcessMembers,
    __version__,
    threads,
)
from hostcore.http import is_loopback

from .snapshot import (
    FORMAT_VERSION,
    custom_tools,
    fingerprint,
    platform_cli,
    platform_field,
    working_directory,
)

if TYPE_CHECKING:
    from hostcore import Env


PROBE_SECONDS = 3


async def attempt(work: Awaitable[Any]) -> tuple[Any, str | None]:
    """A probe's result, or else the text of its failure or timeout."""
    deadline = asyncio.timeout(PROBE_SECONDS)
    try:
        async with deadline:
            return await work, None
    except (Exception, SystemExit) as error:
        if deadline.expired():
            return None, f"No answer within {PROBE_SECONDS} s."
        return None, str(error) or type(error).__name__


_DEFAULT_RUNTIMES = ("python", "uv", "node", "pnpm", "git")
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
    """Each program's version and path."""
    more = env.settings_store.get("environment.runtimes") or {}
    wanted = dict.fromkeys(_DEFAULT_RUNTIMES, True) | (
        dict.fromkeys(more, True) if type(more) is list else more
    )
    commands = {name: command for name, command in wanted.items() if command}
    found = await asyncio.gather(*(_runtime(env, *item) for item in commands.items()))
    return dict(zip(commands, found, strict=True))


async def _runtime(env: Env, name: str, command: Sequence[str] | bool) -> dict[str, Any]:
    field: dict[str, Any] = {"version": None, "path": None}

    async def ask() -> None:
        if env.service(ProcessMembers, None) is None:
            raise ProcessError("The plugin 'process' is not active. See `hostcore plugins`.")
        program, *args = (name, "--version") if isinstance(command, bool) else command
        try:
            executable = env.resolve_executable(
                _python(env) if program == "python" else program, cwd=_NEUTRAL_FOLDER
            )
        except ExecutableNotFoundError:
            if (
                name in _DEFAULT_RUNTIMES and command is True
            ):  # Agents read this: nobody asked to install it.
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
    """The Python that an agent's shell would run, or else this process's."""
    for name in ("python", "python3"):
        with suppress(ExecutableNotFoundError):
            return env.resolve_executable(name).path
    return sys.executable


async def network(url: str, skip: bool) -> dict[str, Any]:
    """The results of one name lookup and one `GET` for `url`."""
    # A user name, a password or a query may be a credential.
    shown = re.sub(r"(?<=://)[^/]*@|[?#].*", "", url) or None
    try:
        host = _host(url)
        proxy = None if skip or not host or is_loopback(url) else _proxy_host(url)
    except ValueError:
        error = "environment.network_url, or the proxy variable for it, is not a URL. Correct it."
        return {
            "dns": {"target": None, "resolved": False, "elapsedMs": 0, "error": error},
            "http": {"target": None, "statusCode": None, "elapsedMs": 0, "error": error},
        }
    if skip or not host:
        return {
            "dns": {"target": host, "skipped": True},
            "http": {"target": shown, "skipped": True},
        }
    # Behind a proxy, the proxy's is the only name that this machine has to look up.
    name = proxy or host
    dns, http = await asyncio.gather(
        _timed(name, "resolved", False, lambda: bool(socket.getaddrinfo(name, None))),
        _timed(shown, "statusCode", None, partial(_status, url)),
    )
    return {"dns": dns, "http": {**http, "proxy": proxy} if proxy else http}


def _proxy_host(url: str) -> str | None:
    from urllib.request import getproxies, proxy_bypass

    parts, proxies = urlsplit(url), getproxies()
    proxy = proxies.get(parts.scheme) or proxies.get("all")
    if not proxy or proxy_bypass(parts.netloc.rpartition("@")[2]):
        return None
    return _host(proxy if "://" in proxy else f"//{proxy}")


def _host(url: str) -> str | None:
    parts = urlsplit(url)
    # A `/`, `?` or `#` in a password makes a port of it. Raise now, or an error would quote it.
    _ = parts.port
    return parts.hostname


def _status(url: str) -> int:
    """The status of a `GET`. It is sync, since a hung async DNS lookup would delay the exit."""
    import httpx2

    def is_not_ours(record: logging.LogRecord) -> bool:
        """httpx2 logs each URL whole."""
        return str(httpx2.URL(url)) not in record.getMessage()

    client = httpx2.Client(verify=httpx2.create_ssl_context(), trust_env=not is_loopback(url))
    logging.getLogger("httpx2").addFilter(is_not_ours)
    try:
        # The caller's deadline comes first. This one only lets the abandoned thread end.
        with client, client.stream("GET", url, timeout=PROBE_SECONDS + 1) as response:
            return response.status_code
    finally:
        logging.getLogger("httpx2").removeFilter(is_not_ours)


async def _timed(
    target: str | None, field: str, on_failure: object, probe: Callable[[], object]
) -> dict[str, Any]:
    started = time.monotonic()
    value, error = await attempt(threads.in_thread(probe))
    elapsed = round((time.monotonic() - started) * 1000)
    if error:
        return {"target": target, field: on_failure, "elapsedMs": elapsed, "error": error}
    return {"target": target, field: value, "elapsedMs": elapsed}


async def workspace(port: int | None, skip: bool) -> dict[str, Any]:
    """Whether something listens on a local port."""
    if port is None:
        return {"port": None, "running": False, "url": None}
    url = f"http://localhost:{port}"
    if skip:
        return {"port": port, "running": None, "url": url, "skipped": True}
    running, error = await attempt(_is_listening(int(port)))
    field = {"port": port, "running": bool(running), "url": url}
    return {**field, "error": error} if error else field


async def _is_listening(port: int) -> bool:
    for address in ("127.0.0.1", "::1"):
        with suppress(OSError):
            loop = asyncio.get_running_loop()
            transport, _ = await loop.create_connection(asyncio.Protocol, address, port)
            transport.close()
            return True
    return False


async def capture(env: Env, skip_network: bool, read_only: bool) -> dict[str, Any]:
    """A new snapshot. Its probes run at once.

    A `read_only` one, for a tool call, tries no port and waits for no tool file to be imported.
    """
    settings, taken_under = env.settings["environment"], fingerprint(env)
    found, reached, served = await asyncio.gather(
        runtimes(env),
        network(settings.get("network_url") or "", skip_network),
        workspace(settings.get("workspace_port"), read_only),
    )
    return {
        "formatVersion": FORMAT_VERSION,
        "capturedAt": datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z"),
        "capturedBy": f"hostcore environment@{__version__}",
        "fingerprint": taken_under,
        "platform": platform_field(),
        "runtimes": found,
        "platformCli": platform_cli(env),
        "customTools": custom_tools(env, wait=not read_only),
        "network": reached,
        "workspace": served,
        "workingDirectory": working_directory(env.folder),
    }


async def extension_fields(env: Env) -> dict[str, Any]:
    """The fields of plugins' probes."""
    probes = [probe for _, probe in env.declared("probe")]
    outcomes = await asyncio.gather(*(attempt(_value(env, probe)) for probe in probes))
    return {
        probe.name: value if error is None else {"error": error}
        for probe, (value, error) in zip(probes, outcomes, strict=True)
    }


async def _value(env: Env, probe: Probe) -> Any:
    value = await threads.run(probe.run, env)
    return json.loads(json.dumps(value, allow_nan=False, default=_plain))


def _plain(value: object) -> object:
    if isinstance(value, Mapping):
        return dict(value)
    return sorted(value, key=str) if isinstance(value, set | frozenset) else str(value)
