"""Each limit of a server, overstepped. Those too large to reach quickly are made smaller."""

import asyncio
import json

import pytest
from mcp import MCPError

from hostcore import ToolContext
from support import eventually
from support.serving import INITIALIZE, bare_client, connected, message, post, text_of


def visit(context: ToolContext):
    context.storage["visits"] = context.storage.get("visits", 0) + 1
    return context.storage["visits"]


@pytest.fixture
async def env(sandbox):
    async with sandbox.open() as env:
        env.tool_add("visit", visit, storage=True)
        yield env


async def test_a_session_too_many_is_refused_until_another_ends(env, monkeypatch):
    monkeypatch.setattr("hostcore_serve.asgi.MAX_SESSIONS", 1)
    listener = await env.mcp_serve()
    async with bare_client(listener) as http:
        async with connected(listener, "legacy") as client:
            assert (await http.post(listener.url, json=INITIALIZE)).status_code == 503
            assert await text_of(client, "visit") == "1"
        assert (await http.post(listener.url, json=INITIALIZE)).status_code == 200


async def test_an_idle_session_ends_and_its_storage_goes(env, monkeypatch):
    monkeypatch.setattr("hostcore_serve.asgi.IDLE_SECONDS", 0.5)
    env.tool_add(
        "whose", lambda args, context: context.session_id, {"inputSchema": {}, "raw": True}
    )
    listener = await env.mcp_serve()
    async with bare_client(listener) as http:

        async def send(method, id=None, **params):
            body = {"jsonrpc": "2.0", "method": method, "params": params}
            return await http.post(listener.url, json={**body, "id": id} if id else body)

        opening = await http.post(listener.url, json=INITIALIZE)
        http.headers["Mcp-Session-Id"] = opening.headers["Mcp-Session-Id"]
        await send("notifications/initialized")
        await send("tools/call", 2, name="visit")
        whose = (await send("tools/call", 3, name="whose")).json()["result"]["content"][0]["text"]
        context = ToolContext(session_id=whose)
        assert await env.tool_call("visit", {}, context) == 2
        async with asyncio.timeout(30):
            while await env.tool_call("visit", {}, context) > 1:
                await asyncio.sleep(0.05)
        assert (await send("ping", 4)).status_code == 404


async def test_the_named_session_unused_for_longest_makes_room(env, monkeypatch):
    monkeypatch.setattr("hostcore_serve.sessions.MAX_NAMED", 2)
    listener, call = await env.mcp_serve(), message("tools/call", name="visit")
    counts = ""
    for name in "abacab":
        reply = await post(listener, call, **{"Hostcore-Session": name})
        counts += (
            "!" if "state is gone" in reply.text else reply.json()["result"]["content"][0]["text"]
        )
    assert counts == "11213!"


async def test_a_stream_too_many_is_refused_until_another_ends(env, monkeypatch):
    monkeypatch.setattr("hostcore_serve.notices.MAX_STREAMS", 1)
    async with connected(await env.mcp_serve()) as client:

        async def can_listen():
            try:
                async with client.listen(tools_list_changed=True):
                    return True
            except MCPError as error:
                assert "limit" in str(error)

        async with client.listen(tools_list_changed=True):
            assert not await can_listen()
        async with asyncio.timeout(30):
            while not await can_listen():
                await asyncio.sleep(0.02)


async def test_of_a_flood_of_progress_the_latest_thousand_are_sent(env):
    async def flood(context: ToolContext):
        for step in range(1, 1501):
            context.progress(step)
        return "done"

    env.tool_add("flood", flood)
    call = message("tools/call", name="flood")
    call["params"]["_meta"]["progressToken"] = "p"
    lines = (await post(await env.mcp_serve(), call)).text.splitlines()
    *notices, reply = [json.loads(line[5:]) for line in lines if line.startswith("data:")]
    assert [notice["params"]["progress"] for notice in notices] == list(range(501, 1501))
    assert reply["result"]["content"][0]["text"] == "done"


async def test_a_call_that_is_not_answered_in_time_is_cancelled(env, monkeypatch):
    monkeypatch.setattr("hostcore_serve.calls.ANSWER_SECONDS", 0.05)
    ended = []

    async def asking(context: ToolContext):
        try:
            await context.ask("Which?")
        finally:
            ended.append(1)

    env.tool_add("asking", asking)
    call = message("tools/call", {"elicitation": {}}, name="asking")
    assert "input_required" in (await post(await env.mcp_serve(), call)).text
    await eventually(lambda: ended)


async def test_a_page_has_900_000_bytes_or_one_entry(env):
    for name, size in {"a1": 449_000, "a2": 449_000, "a3": 449_000, "a4": 1_200_000}.items():
        env.tool_add(name, lambda: None, description="x" * size)
    listener, pages, cursor = await env.mcp_serve(include=["a?", "visit"]), [], {}
    while True:
        page = (await post(listener, message("tools/list", **cursor))).json()["result"]
        pages.append([tool["name"] for tool in page["tools"]])
        if "nextCursor" not in page:
            break
        cursor = {"cursor": page["nextCursor"]}
    assert pages == [["a1", "a2"], ["a3"], ["a4"], ["visit"]]
