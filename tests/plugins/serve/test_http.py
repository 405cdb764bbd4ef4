import asyncio
import json
import logging
import os
import re
import socket
import subprocess
import sys
from types import SimpleNamespace
from urllib.parse import urljoin, urlsplit

import httpx2
import psutil
import pytest
from starlette.applications import Starlette
from starlette.routing import Mount

from hostcore import EnvClosedError, HostcoreError, ToolContext
from support import eventually, free_port
from support.serving import (
    bare_client,
    connected,
    handshake,
    message,
    older_message,
    post,
    routing,
    text_of,
    tool_names,
)

CALL = message("tools/call", name="hello")
HELLO = "from hostcore import tool\n@tool\ndef hello():\n    return 'hi'\n"


@pytest.fixture
async def env(sandbox):
    sandbox.write("user/tools/hello.py", HELLO)
    async with sandbox.open() as env:
        yield env


def is_listening(url):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", urlsplit(url).port)) == 0


async def test_the_token_host_origin_path_and_size_are_checked(env, caplog):
    caplog.set_level(logging.DEBUG)
    listener = await env.mcp_serve()
    token, address = listener.token, urlsplit(listener.url)
    assert (address.hostname, address.path) == ("127.0.0.1", "/mcp")
    assert listener.headers == {"Authorization": f"Bearer {token}"}
    for status, headers in [
        (200, {}),
        (200, {"Authorization": f"bearer {token}"}),
        (200, {"Host": "localhost:1", "Origin": "http://localhost:6274"}),
        (401, {"Authorization": ""}),
        (401, {"Authorization": token}),
        (401, {"Authorization": f"Basic {token}"}),
        (401, {"Authorization": f"Bearer {token[:-1]}"}),
        (401, {"Authorization": "Bearer é".encode()}),
        (421, {"Host": "rebound.invalid"}),
        (421, {"Host": "localhost.rebound.invalid"}),
        (403, {"Origin": "https://site.invalid"}),
        (403, {"Origin": "null"}),
    ]:
        assert (await post(listener, CALL, **headers)).status_code == status, headers
    large = message("tools/call", name="hello", arguments={"text": "x" * 17_000_000})
    assert (await post(listener, large)).status_code == 413
    elsewhere = SimpleNamespace(url=listener.url + "x", headers=listener.headers)
    assert (await post(elsewhere, CALL)).status_code == 404
    assert token not in repr(listener) + caplog.text


async def test_bad_options_are_refused_and_leave_nothing_running(env):
    taken = urlsplit((await env.mcp_serve()).url).port
    with pytest.raises(HostcoreError, match=f"Port {taken} cannot be used"):
        await env.mcp_serve(port=taken)
    for token in ("", "two words", "line\r\nbreak"):
        with pytest.raises(HostcoreError, match="The token must be"):
            await env.mcp_serve(token=token)


async def test_closing_frees_the_port_and_stops_running_calls(env, caplog):
    steps = []

    async def slow():
        steps.append("started")
        try:
            await asyncio.sleep(600)
        finally:
            steps.append("stopped")

    env.tool_add("slow", slow)
    first, second = await env.mcp_serve(), await env.mcp_serve()
    assert first.token != second.token
    call = asyncio.create_task(post(first, message("tools/call", name="slow")))
    await eventually(lambda: steps)
    await first.close()
    await first.close()
    assert steps == ["started", "stopped"]
    assert "closing" in (await call).json()["error"]["message"]
    assert not is_listening(first.url) and is_listening(second.url)
    async with connected(second, "legacy") as client:
        await tool_names(client)
        await env.close()
        assert not is_listening(second.url)
        assert [r for r in caplog.records if r.name.startswith(("uvicorn.e", "hostcore"))] == []
    with pytest.raises(EnvClosedError):
        await env.mcp_serve()


async def test_a_long_call_keeps_its_connection_alive(env, monkeypatch):
    monkeypatch.setattr("hostcore_serve.exchange.KEEP_ALIVE_SECONDS", 0.01)
    release = asyncio.Event()

    async def slow():
        return await release.wait()

    env.tool_add("slow", slow)
    listener, call = await env.mcp_serve(), message("tools/call", name="slow")
    async with (
        httpx2.AsyncClient(headers={**routing(call), **listener.headers}, timeout=60) as http,
        http.stream("POST", listener.url, json=call) as reply,
    ):
        chunks = reply.aiter_bytes()
        assert (await anext(chunks)).isspace() and (await anext(chunks)).isspace()
        release.set()
        assert b'"text":"true"' in b"".join([chunk async for chunk in chunks])
    release.clear()
    async with connected(listener) as client:
        asyncio.get_running_loop().call_later(0.2, release.set)
        assert await text_of(client, "slow") == "true"


@pytest.mark.parametrize("accept", ["application/json, text/event-stream", "application/json"])
@pytest.mark.parametrize("kind", ["session", "stateless", "newer"])
async def test_a_reply_is_a_stream_only_if_it_has_notices(env, monkeypatch, kind, accept):
    monkeypatch.setattr("hostcore_serve.exchange.KEEP_ALIVE_SECONDS", 0.01)
    release = asyncio.Event()

    async def slow(context: ToolContext):
        await release.wait()
        context.progress(1, 2)
        return "é" * 200_000

    env.tool_add("slow", slow)
    listener = await env.mcp_serve(stateless=kind == "stateless")
    call = (message if kind == "newer" else older_message)("tools/call", name="slow")
    call["params"].setdefault("_meta", {})["progressToken"] = "p"
    async with bare_client(listener) as http:
        headers = routing(call) if kind == "newer" else {}
        headers |= await handshake(http, listener.url) if kind == "session" else {}
        headers["Accept"] = accept
        async with http.stream("POST", listener.url, json=call, headers=headers) as reply:
            release.set()  # A sign of life has begun the reply.
            text = (await reply.aread()).decode()
    if accept == "application/json":
        result = json.loads(text)
    else:
        assert reply.headers["content-type"] == "text/event-stream" and text.startswith(": ping")
        notice, result = map(json.loads, re.findall(r"^data: (.*)", text, re.MULTILINE))
        assert notice["params"] == {"progressToken": "p", "progress": 1, "total": 2}
    assert result["result"]["content"][0]["text"] == "é" * 200_000


async def test_an_older_client_keeps_its_connection_and_gets_a_large_result(env):
    def port(context: ToolContext):
        return context.extra["mcp_caller"].current.request.client.port

    env.tool_add("port", port)
    env.tool_add("large", lambda: "é\r\n" * 400_000)
    async with connected(await env.mcp_serve(), "legacy") as client:
        assert len({await text_of(client, "port") for _ in range(8)}) < 4
        assert await text_of(client, "large") == "é\r\n" * 400_000


async def test_the_sync_env_serves_too(sandbox):
    with sandbox.open_sync() as env:
        env.tool_add("hello", lambda: "hi")
        with env.mcp_serve() as listener:
            async with connected(listener) as client:
                assert await text_of(client, "hello") == "hi"
        assert not is_listening(listener.url)


async def test_the_app_can_be_mounted_under_an_organisations_name(env):
    app = env.mcp_app(token="shared", hosts=["mcp.acme.invalid"], origins=["https://acme.invalid"])
    transport = httpx2.ASGITransport(Starlette(routes=[Mount("/agents", app)]))
    headers = {**routing(CALL), "Authorization": "Bearer shared", "Origin": "https://acme.invalid"}
    async with httpx2.AsyncClient(transport=transport, headers=headers) as http:
        reply = await http.post("http://mcp.acme.invalid/agents/mcp", json=CALL)
        assert reply.json()["result"]["content"][0]["text"] == "hi"
        assert (await http.post("http://other.invalid/agents/mcp", json=CALL)).status_code == 421
        # An older client needs no session, and so no particular replica.
        old = {**CALL, "params": {"name": "hello"}}
        older = {"MCP-Protocol-Version": "2025-11-25"}
        reply = await http.post("http://localhost/agents/mcp", json=old, headers=older)
        assert '"hi"' in reply.text and "mcp-session-id" not in reply.headers
        await app.close()
        assert (await http.post("http://localhost/agents/mcp", json=CALL)).status_code == 503


async def test_create_app_runs_under_uvicorn(sandbox):
    sandbox.write("user/tools/hello.py", HELLO)
    source = "from hostcore_serve.asgi import create_app\napp = create_app('.', token='shared')"
    sandbox.write("site/fleet.py", source)
    port = free_port()
    address = SimpleNamespace(
        url=f"http://127.0.0.1:{port}/mcp", headers={"Authorization": "Bearer shared"}
    )
    command = [sys.executable, "-m", "uvicorn", "fleet:app", "--port", str(port)]
    with subprocess.Popen(command, cwd=sandbox.project, stderr=subprocess.PIPE) as server:
        try:
            await eventually(lambda: is_listening(address.url))
            for mode in ("auto", "legacy"):
                async with connected(address, mode) as client:
                    assert await text_of(client, "hello") == "hi"
        finally:
            server.terminate()
        assert b"Application shutdown complete" in server.stderr.read()


@pytest.mark.parametrize("given", [None, "\ufeffa-token-saved-by-an-editor\r\n"])
async def test_the_command_reads_or_makes_its_token_file_and_never_shows_it(sandbox, given):
    sandbox.write("user/tools/hello.py", HELLO)
    file = sandbox.user / "serve-token"
    command = [sys.executable, "-m", "hostcore", "serve", "--http", "--verbose"]
    if given:
        file = sandbox.write("own-token", given)
        command += ["--token-file", str(file), "--port", str(free_port())]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=sandbox.project, **pipes) as server:
        try:
            url, token = server.stdout.readline().strip(), file.read_text("utf-8-sig").strip()
            (bound,) = psutil.Process(server.pid).net_connections()
            assert bound.laddr == ("127.0.0.1", int(command[-1]) if given else urlsplit(url).port)
            address = SimpleNamespace(url=url, headers={"Authorization": f"Bearer {token}"})
            async with connected(address) as client:
                assert await text_of(client, "hello") == "hi"
        finally:
            server.terminate()
        out, errors = server.communicate(timeout=30)
    assert (server.returncode, out) == (0, "")
    assert str(file) in errors and token not in errors
    assert (
        token in given and "chmod 600" in errors if given else file.stat().st_mode & 0o777 == 0o600
    )


def test_wrong_calls_of_the_command(sandbox):
    result = sandbox.run("serve", "--port", "1")
    assert result.returncode == 2 and "need --http" in result.stderr
    result = sandbox.run("serve", preexec_fn=lambda: os.close(0))
    assert result.returncode == 2 and "input is closed" in result.stderr
    empty = sandbox.write("token", "")
    result = sandbox.run("serve", "--http", "--token-file", str(empty))
    assert result.returncode == 1 and "must hold the token alone" in result.stderr
    assert empty.read_text() == ""


@pytest.mark.parametrize("path", ["/v1/agent-tools", "/tools/", "/"])
async def test_another_path_is_served_and_is_in_the_url(env, path):
    listener = await env.mcp_serve(path=path)
    assert urlsplit(listener.url).path == path
    for mode in ("auto", "legacy"):
        async with connected(listener, mode) as client:
            assert await text_of(client, "hello") == "hi"
    usual = SimpleNamespace(url=urljoin(listener.url, "/mcp"), headers=listener.headers)
    reply = await post(usual, CALL)
    assert (reply.status_code, reply.text) == (404, f"MCP is served at {path}.")


@pytest.mark.parametrize(
    "path", ["mcp", "", "/a b", "/a?b", "/a#b", "/a/../b", "//a", "/%41", "/é", None]
)
async def test_a_path_that_a_client_would_spell_otherwise_is_refused(env, path):
    with pytest.raises(HostcoreError, match="Start it with /"):
        await env.mcp_serve(path=path)
    with pytest.raises(HostcoreError, match="Start it with /"):
        env.mcp_app(token="t", path=path)
