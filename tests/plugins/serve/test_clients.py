"""What one client leaves behind, and what another can see of it."""

import asyncio
import json

import httpx2
import pytest
from mcp import MCPError

from hostcore import Extension, Tool, ToolContext, ToolSource, tool
from support import eventually
from support.forge import doubler
from support.plugins import plugin
from support.serving import connected, error_of, on_stdio, text_of, tool_names

FORGING = {"forge": {"enabled": True}}


@tool(safe=True)
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@tool(storage=True)
def visit(context: ToolContext) -> int:
    """Count a visit."""
    context.storage["visits"] = context.storage.get("visits", 0) + 1
    return context.storage["visits"]


@tool
async def make(context: ToolContext) -> str:
    """Forge a tool, as a plugin may."""
    return (await context.env.forge.register(doubler(), context=context)).name


def opened(sandbox):
    return sandbox.open(plugins=[plugin(tools=[add, visit, make])], settings=FORGING)


def removals(env):
    names = []
    env.on_event(env.EVENT.TOOL_REMOVED, lambda event: names.append(event["tool"].name))
    return names


async def test_forged_tools_are_one_clients_and_go_with_it_or_the_server(sandbox):
    async with opened(sandbox) as env:
        listener, removed = await env.mcp_serve(), removals(env)
        async with (
            connected(listener, "legacy") as stays,
            connected(listener, session="ada") as modern,
        ):
            await text_of(stays, "forge_tool", **doubler("kept"))
            await text_of(modern, "forge_tool", **doubler("modern"))
            async with connected(listener, "legacy") as leaves:
                await text_of(leaves, "forge_tool", **doubler())
                assert await text_of(leaves, "double", n=3) == "6"
                assert await tool_names(stays) & {"double", "kept", "modern"} == {"kept"}
            await eventually(lambda: removed)
            assert {tool.name for tool in await env.forge.list()} == {"kept", "modern"}
            await listener.close()
            assert await env.forge.list() == []


async def test_forged_tools_go_when_the_env_closes_under_the_server(sandbox):
    async with opened(sandbox) as env, connected(await env.mcp_serve(), "legacy") as client:
        await text_of(client, "forge_tool", **doubler())
    async with opened(sandbox) as env:
        assert await env.forge.list() == []


async def test_forged_tools_go_when_standard_input_ends(sandbox):
    sandbox.write("user/settings.yaml", json.dumps(FORGING))
    sandbox.write("user/tools/a.py", "import hostcore\n@hostcore.tool\ndef add(a, b): return a + b")
    async with on_stdio(sandbox, mode="legacy") as client:
        await text_of(client, "forge_tool", **doubler())
    async with sandbox.open() as env:
        assert await env.forge.list() == []


@pytest.mark.parametrize("stateless, session", [(True, "ada"), (False, None)])
async def test_a_client_without_a_session_leaves_nothing_behind(sandbox, stateless, session):
    async with (
        opened(sandbox) as env,
        connected(await env.mcp_serve(stateless=stateless), session=session) as client,
    ):
        assert "forge_tool" not in await tool_names(client)
        assert "needs a session" in await error_of(client, "forge_tool", **doubler())
        assert "needs a session" in await error_of(client, "make")
        assert await env.forge.list() == []


async def test_clients_that_name_their_sessions_keep_them_apart(sandbox):
    async with opened(sandbox) as env:
        listener = await env.mcp_serve()
        async with connected(listener, session="ada") as ada:
            await text_of(ada, "forge_tool", **doubler())
            assert await text_of(ada, "visit") == "1"
        for session in ("bob", None):
            async with connected(listener, session=session) as other:
                assert not session or await text_of(other, "visit") == "1"
                assert "double" not in await tool_names(other)
                with pytest.raises(MCPError, match="No tool is named 'double'"):
                    await other.call_tool("double", {"n": 3})
        async with connected(listener, session="ada") as ada:
            assert await text_of(ada, "visit") == "2"
            assert await text_of(ada, "double", n=3) == "6"


async def test_the_client_on_standard_input_has_a_session(sandbox):
    sandbox.write("user/settings.yaml", json.dumps(FORGING))
    sandbox.write("user/tools/a.py", "import hostcore\n@hostcore.tool\ndef add(a, b): return a + b")
    async with on_stdio(sandbox) as client:
        await text_of(client, "forge_tool", **doubler())
        assert await text_of(client, "double", n=3) == "6"


@pytest.mark.parametrize("version", ["2024-11-05", "2025-11-25"])
async def test_a_session_that_never_ends_its_handshake_shares_nothing(sandbox, version):
    about = {"capabilities": {}, "clientInfo": {"name": "hasty", "version": "1"}}
    async with opened(sandbox) as env:
        listener = await env.mcp_serve()
        headers = {**listener.headers, "Accept": "application/json, text/event-stream"}
        async with (
            connected(listener, session="ada") as other,
            httpx2.AsyncClient(headers=headers) as http,
        ):

            async def send(method, **params):
                body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
                return await http.post(listener.url, json=body)

            assert await text_of(other, "visit") == "1"
            opening = await send("initialize", protocolVersion=version, **about)
            http.headers["Mcp-Session-Id"] = opening.headers["Mcp-Session-Id"]
            assert '"text":"1"' in (await send("tools/call", name="visit")).text
            assert '"text":"2"' in (await send("tools/call", name="visit")).text
            assert await text_of(other, "visit") == "2"


async def test_any_source_hears_of_a_sessions_end_and_the_reply_does_not_wait(sandbox):
    class Notes:
        def __init__(self, env):
            pass

        async def list_tools(self, context):
            return [keep]

        async def find_tool(self, name, context):
            return keep if name == "keep" else None

        async def end_session(self, session_id):
            await release.wait()
            ended.append(session_id)

    def whose(context: ToolContext):
        return context.session_id

    keep = Tool("keep", whose, schema={"type": "object"}, needs_session=True)
    release, ended = asyncio.Event(), []
    notes = plugin(tools=[tool(whose)], extend=Extension(services=[ToolSource(Notes)]))
    async with sandbox.open(plugins=[notes]) as env:
        listener = await env.mcp_serve()
        async with connected(listener) as client:
            assert "keep" not in await tool_names(client)
            temporary = await text_of(client, "whose")
        release.set()
        async with connected(listener, "legacy") as client:
            lasting = await text_of(client, "keep")
            assert ended == [temporary]
        await eventually(lambda: ended == [temporary, lasting])
