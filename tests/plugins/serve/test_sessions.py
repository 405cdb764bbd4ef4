"""State is kept, or its client is told why not: with no session, after eviction or a restart."""

import asyncio
import os
import re

import pytest

from hostcore import ToolContext, tool
from support import eventually
from support.forge import doubler
from support.plugins import plugin
from support.serving import (
    INITIALIZE,
    bare_client,
    both_revisions,
    connected,
    error_of,
    handshake,
    older_message,
    raw_connection,
    raw_request,
    serving_http,
    text_of,
    tool_names,
)

COUNTER = """
from hostcore import ToolContext, tool

@tool(storage=True)
def visit(context: ToolContext) -> int:
    context.storage["visits"] = context.storage.get("visits", 0) + 1
    return context.storage["visits"]
"""


@tool(safe=True)
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@tool
async def passing(context: ToolContext) -> int:
    """Visit, with the context."""
    return await context.env.tool_call("visit", {}, context)


@tool
async def dropping(context: ToolContext) -> int:
    """Visit, without the context."""
    return await context.env.tool_call("visit", {})


@pytest.fixture
async def env(sandbox):
    sandbox.write("user/tools/counter.py", COUNTER)
    tools = plugin(tools=[add, passing, dropping])
    async with sandbox.open(plugins=[tools], settings={"forge": {"enabled": True}}) as env:
        yield env


async def visits(client, count):
    return "".join([await text_of(client, "visit") for _ in range(count)])


async def older_visit(http, listener, session):
    reply = await http.post(
        listener.url, json=older_message("tools/call", name="visit"), headers=session
    )
    assert reply.headers["Mcp-Session-Id"] == session["Mcp-Session-Id"]
    return reply.json()["result"]["content"][0]["text"]


@pytest.mark.parametrize("mode, name", [("auto", "ada"), ("legacy", "ada"), ("legacy", None)])
async def test_a_counter_counts(env, mode, name):
    async with connected(await env.mcp_serve(), mode, name) as client:
        assert await visits(client, 3) == "123"


@pytest.mark.parametrize("mode, stateless", [("auto", False), ("auto", True), ("legacy", True)])
async def test_a_client_without_a_session_is_told_what_to_send(env, mode, stateless):
    async with connected(await env.mcp_serve(stateless=stateless), mode) as client:
        assert ("visit" in await tool_names(client)) != stateless
        assert re.search(
            r"visit needs a session.*Hostcore-Session: NAME", await error_of(client, "visit")
        )
        for outer in ("passing", "dropping"):
            assert "Hostcore-Session: NAME" in await error_of(client, outer)


async def test_a_forged_step_needs_a_session_too_and_its_refusal_is_no_failure(env):
    steps = {"steps": [{"tool": "visit"}], "output": "ok", "input_schema": {"type": "object"}}
    tests = [{"input": {}, "output": "ok"}]
    await env.forge.register({"name": "via", "description": "Visit.", **steps, "tests": tests})
    listener = await env.mcp_serve()
    async with connected(listener) as client:
        for _ in range(8):
            assert "Hostcore-Session: NAME" in await error_of(client, "via")
    async with connected(listener, session="ada") as client:
        assert await text_of(client, "via") == "ok"
        assert await visits(client, 1) == "2"


@both_revisions
async def test_an_inner_call_is_in_its_clients_session_whatever_its_context(env, mode):
    listener = await env.mcp_serve()
    for name in ("ada", "bob"):
        async with connected(listener, mode, name) as client:
            counts = [await text_of(client, tool) for tool in ("dropping", "passing", "visit")]
            assert counts == ["1", "2", "3"]


async def test_a_named_session_outlasts_handshakes_and_revisions(env):
    listener = await env.mcp_serve()
    for mode, expected in ("legacy", "12"), ("legacy", "34"), ("auto", "56"):
        async with connected(listener, mode, "ada") as client:
            assert await visits(client, 2) == expected


@pytest.mark.parametrize("first", ["visit", "double"])
async def test_an_evicted_session_is_told_once(env, monkeypatch, first):
    monkeypatch.setattr("hostcore_serve.sessions.MAX_NAMED", 1)
    listener = await env.mcp_serve()
    async with connected(listener, session="ada") as ada, connected(listener, session="bob") as bob:
        await text_of(ada, "forge_tool", **doubler())
        assert await visits(ada, 2) == "12"
        assert await text_of(bob, "add", a=1, b=1) == "2"
        assert await text_of(ada, "add", a=1, b=1) == "2"
        assert re.search("state is gone", await error_of(ada, first))
        assert await visits(ada, 2) == "12"
        assert await visits(bob, 1) == "1"  # It had nothing to lose.


async def test_an_eviction_is_told_where_nothing_can_be_written(env, monkeypatch):
    monkeypatch.setattr("hostcore_serve.sessions.MAX_NAMED", 1)
    env.paths.data.mkdir(parents=True, exist_ok=True)
    (env.paths.data / "serve-sessions").touch()
    listener = await env.mcp_serve()
    async with connected(listener, session="ada") as ada, connected(listener, session="bob") as bob:
        assert await visits(ada, 1) + await visits(bob, 1) == "11"
        assert "state is gone" in await error_of(ada, "passing")
    assert any("serve-sessions cannot be written" in problem for problem in env.problems)


async def test_a_restart_is_told_once(sandbox):
    sandbox.write("user/tools/counter.py", COUNTER)
    async with serving_http(sandbox) as server, connected(server, session="ada") as ada:
        assert await visits(ada, 2) == "12"
    async with serving_http(sandbox) as server, connected(server, "legacy", "ada") as ada:
        assert re.search(r"state is gone.*restarted", await error_of(ada, "visit"))
        assert await visits(ada, 2) == "12"


async def test_the_note_of_a_session_hides_its_name_and_goes_when_old(env):
    folder = env.paths.data / "serve-sessions"
    folder.mkdir(parents=True)
    (folder / "old").touch()
    os.utime(folder / "old", (0, 0))
    async with connected(await env.mcp_serve(), session="my-name") as client:
        await visits(client, 1)
    [note] = folder.iterdir()
    assert note.name != "old" and "my-name" not in note.name + note.read_text()


async def test_idle_sessions_keep_their_state_and_no_tasks(env):
    listener = await env.mcp_serve()
    async with bare_client(listener) as http:
        first = await handshake(http, listener.url)
        assert await older_visit(http, listener, first) == "1"
        for _ in range(60):
            await handshake(http, listener.url)
        tasks = len(asyncio.all_tasks())
        for _ in range(60):
            await handshake(http, listener.url)
        await eventually(lambda: len(asyncio.all_tasks()) <= tasks + 5)
        assert await older_visit(http, listener, first) == "2"
        assert (await http.delete(listener.url, headers=first)).status_code == 200
        ping = await http.post(listener.url, json=older_message("ping"), headers=first)
        assert ping.status_code == 404


async def test_a_client_that_comes_back_hears_of_changes_again(env, monkeypatch):
    monkeypatch.setattr("hostcore_serve.handshakes.MAX_IDLE_OPEN", 0)
    listener = await env.mcp_serve()
    async with bare_client(listener) as http:
        session = await handshake(http, listener.url)
        async with http.stream("GET", listener.url, headers=session) as stream:
            assert await older_visit(http, listener, session) == "1"
            env.tool_add("late", lambda: None)
            assert "tools/list_changed" in await anext(stream.aiter_text())


async def test_a_call_whose_connection_is_lost_runs_on_among_many_idle_clients(env, monkeypatch):
    monkeypatch.setattr("hostcore_serve.handshakes.MAX_IDLE_OPEN", 1)
    steps, go_on = [], asyncio.Event()

    async def slow():
        steps.append("began")
        await go_on.wait()
        steps.append("ended")

    env.tool_add("slow", slow)
    listener = await env.mcp_serve()
    async with bare_client(listener) as http:
        call = older_message("tools/call", name="slow")
        request = raw_request(listener, call, await handshake(http, listener.url))
        _, writer = await raw_connection(listener, request)
        await eventually(lambda: steps)
        writer.close()
        for _ in range(5):
            await handshake(http, listener.url)
        go_on.set()
        await eventually(lambda: steps == ["began", "ended"])


async def test_vanished_clients_lock_nobody_out(env, monkeypatch):
    monkeypatch.setattr("hostcore_serve.handshakes.MAX_IDLE_OPEN", 1)
    monkeypatch.setattr("hostcore_serve.asgi.MAX_SESSIONS", 4)
    listener = await env.mcp_serve()
    async with bare_client(listener) as http:
        first = await handshake(http, listener.url)
        for _ in range(10):
            assert (await http.post(listener.url, json=INITIALIZE)).status_code == 200
        ping = await http.post(listener.url, json=older_message("ping"), headers=first)
        assert ping.status_code == 404
