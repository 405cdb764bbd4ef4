"""Ending a server while a call runs."""

import asyncio
import json
import re
import signal
import subprocess
import sys
from types import SimpleNamespace

import pytest
from mcp import MCPError

from support import eventually
from support.processes import living
from support.serving import connected, message, post, raw_connection, raw_request, serving_http

BUSY = """
import asyncio
from pathlib import Path
from hostcore import ToolContext, tool

@tool
async def busy(context: ToolContext):
    child = await context.env.spawn("sleep", ["600"])
    Path("child").write_text(str(child.pid))
    try:
        await asyncio.sleep(600)
    finally:
        await asyncio.sleep(0.05)
        Path("cleaned").touch()
"""
CALL = message("tools/call", name="busy")


async def on_stdio(server, _):
    server.stdin.write(f"{json.dumps(CALL)}\n".encode())
    return json.loads(await server.stdout.readline())["error"]["message"]


async def address(server, sandbox):
    url = (await server.stdout.readline()).decode().strip()
    token = (sandbox.user / "serve-token").read_text().strip()
    return SimpleNamespace(url=url, headers={"Authorization": f"Bearer {token}"})


async def over_http(server, sandbox):
    return (await post(await address(server, sandbox), CALL)).json()["error"]["message"]


async def in_a_session(server, sandbox):
    async with connected(await address(server, sandbox), "legacy") as client:
        with pytest.raises(MCPError) as refusal:
            await client.call_tool("busy")
    return str(refusal.value)


@pytest.mark.parametrize(
    "calling, number",
    [
        (on_stdio, signal.SIGINT),
        (on_stdio, signal.SIGTERM),
        (over_http, signal.SIGINT),
        (over_http, signal.SIGTERM),
        (in_a_session, signal.SIGTERM),
    ],
)
async def test_the_tool_cleans_up_and_its_client_is_told(sandbox, calling, number):
    sandbox.write("user/tools/busy.py", BUSY)
    # Ctrl-C does not wait for the drain, and SIGTERM only until its end.
    seconds = 0.1 if number == signal.SIGTERM else 600
    sandbox.write("user/settings.yaml", f"serve: {{drain_seconds: {seconds}}}")
    server = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "hostcore", "serve", *([] if calling is on_stdio else ["--http"])),
        cwd=sandbox.project,
        # A shell's background job ignores SIGINT, and so would the server.
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),
        **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE),
    )
    try:
        async with asyncio.timeout(60):
            told, child = asyncio.create_task(calling(server, sandbox)), sandbox.project / "child"
            await eventually(lambda: child.exists() and child.read_text())
            server.send_signal(number)
            assert await server.wait() == 0
            assert re.search("is closing|closed|ended", await told)
    finally:
        if server.returncode is None:
            server.kill()
        _, errors = await server.communicate()
    said = [line for line in errors.decode().splitlines() if "bearer token" not in line]
    has_drained = number == signal.SIGTERM and calling is not on_stdio
    assert ["serve.drain_seconds" in line for line in said] == [True] * has_drained
    assert (sandbox.project / "cleaned").exists()
    assert living([child.read_text()]) == []


async def test_closing_the_env_lets_the_tool_clean_up_too(sandbox, monkeypatch):
    sandbox.write("user/tools/busy.py", BUSY)
    monkeypatch.chdir(sandbox.project)
    async with sandbox.open() as env:
        reply = asyncio.create_task(post(await env.mcp_serve(), CALL))
        await eventually((sandbox.project / "child").exists)
    assert (sandbox.project / "cleaned").exists()
    assert (await reply).json()["result"]["isError"]


UNRULY = """
import asyncio, time
from pathlib import Path
from hostcore import tool

@tool
async def stubborn():
    Path("began").touch()
    while True:
        try:
            await asyncio.sleep(600)
        except BaseException:
            pass

@tool
async def blocking():
    Path("began").touch()
    time.sleep(600)

@tool
async def large():
    Path("began").touch()
    return "x" * 30_000_000
"""


@pytest.mark.parametrize(
    "name, end, status, warning",
    [
        ("stubborn", lambda server: server.stdin.close(), 0, "ignores cancellation"),
        ("blocking", lambda server: server.stdin.close(), 1, "blocks the event loop"),
        ("blocking", lambda server: server.terminate(), 1, "blocks the event loop"),
    ],
)
async def test_it_ends_without_a_tool_that_will_not(sandbox, name, end, status, warning):
    sandbox.write("user/tools/unruly.py", UNRULY)
    server = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "hostcore", "serve"),
        cwd=sandbox.project,
        **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE),
    )
    try:
        server.stdin.write(f"{json.dumps(message('tools/call', name=name))}\n".encode())
        await eventually((sandbox.project / "began").exists)
        end(server)
        assert await asyncio.wait_for(server.wait(), 60) == status
    finally:
        if server.returncode is None:
            server.kill()
        _, errors = await server.communicate()
    assert warning in errors.decode()


async def test_it_ends_quietly_beside_clients_that_neither_read_nor_finish(sandbox):
    sandbox.write("user/tools/unruly.py", UNRULY)
    sandbox.write("user/settings.yaml", "serve: {drain_seconds: 0.1}")
    async with serving_http(sandbox) as server:
        request = raw_request(server, message("tools/call", name="large"))
        pipes = [await raw_connection(server, sent) for sent in (request[:-5], b"", request)]
        await pipes[-1][0].readexactly(1000)
    for _, writer in pipes:
        writer.close()
    assert len(server.log.read_text().splitlines()) == 2  # The token's file, and the drain's end.
