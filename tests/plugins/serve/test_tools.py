import asyncio
from pathlib import Path

import httpx2
import pytest
from mcp import MCPError
from opentelemetry.trace import NoOpTracerProvider

from hostcore import Policy, ToolContext, ToolFailedError, ToolResult, tool
from support import eventually
from support.plugins import plugin
from support.serving import (
    both_revisions,
    connected,
    error_of,
    message,
    post,
    routing,
    text_of,
    tool_names,
    write_skill,
)


@tool(safe=True)
def add(a: int, b: int = 1) -> int:
    """Add two numbers."""
    return a + b


@tool(aliases=["rm.all"])
def wipe() -> str:
    """Delete everything."""
    return "wiped"


@tool(safe=True, secret=True)
def vault() -> str:
    """Give a password."""
    return "hunter2"


@tool(safe=True)
async def relay(context: ToolContext, name: str) -> str:
    """Call another tool."""
    return await context.env.tool_call(name, {}, context)


@pytest.fixture
async def env(sandbox):
    async with sandbox.open(plugins=[plugin(tools=[add, wipe, vault, relay])]) as env:
        yield env


async def refusal(client, name):
    with pytest.raises(MCPError) as caught:
        await client.call_tool(name, {})
    assert caught.value.code == -32602
    return caught.value.message


@both_revisions
async def test_tools_are_listed_validated_and_called(env, mode):
    async with connected(await env.mcp_serve(), mode) as client:
        listed = {tool.name: tool for tool in (await client.list_tools()).tools}
        assert list(listed) == sorted(listed)
        assert listed["add"].description == "Add two numbers."
        assert listed["add"].input_schema["required"] == ["a"]
        assert listed["add"].annotations.read_only_hint
        assert not listed["wipe"].annotations.read_only_hint
        assert await text_of(client, "add", a=1, b=2) == "3"
        assert "integer" in await error_of(client, "add", a="one")
        assert "Did you mean 'add'?" in await refusal(client, "ad")


async def test_a_secret_tool_does_not_exist(env):
    async with connected(await env.mcp_serve(include=["*", "vault"])) as client:
        assert "vault" not in await tool_names(client)
        assert await refusal(client, "vault") == (
            "No tool is named 'vault'. Use a name from the list of tools."
        )
        assert "Did you mean" not in await refusal(client, "vaults")
        assert "hunter2" not in await error_of(client, "relay", name="vault")


@pytest.mark.parametrize(
    "selection",
    [
        {"safe": True},
        {"exclude": ["wi*"]},
        {"exclude": ["other, WIPE"]},
        {"exclude": ["tool:wipe"]},
        {"exclude": ["rm.*"]},
        {"include": ["add", "relay"]},
        {"include": ["*"], "exclude": ["wipe"]},
    ],
    ids=str,
)
async def test_a_filter_holds_on_listings_calls_and_calls_that_tools_make(env, selection):
    async with connected(await env.mcp_serve(**selection)) as client:
        assert "wiped" not in await error_of(client, "relay", name="wipe")
        assert "No tool is named 'wipe'" in await refusal(client, "wipe")
        assert "'wipe'" not in await refusal(client, "wiper")
        assert await tool_names(client) & {"add", "wipe"} == {"add"}
    assert await env.tool_call("wipe") == "wiped"


async def test_a_filter_holds_for_a_tool_that_does_not_pass_its_context_on(env):
    async def careless():
        return await env.tool_call("wipe")

    env.tool_add("careless", careless)
    async with connected(await env.mcp_serve(exclude=["wipe"])) as client:
        assert "does not offer" in await error_of(client, "careless")


async def test_a_filter_for_another_kind_leaves_tools_alone(env):
    async with connected(await env.mcp_serve(exclude=["prompt:*", "t*"])) as client:
        assert await text_of(client, "relay", name="wipe") == "wiped"
    with pytest.raises(TypeError, match="list of globs"):
        await env.mcp_serve(exclude="wipe")


async def test_policy_and_check_hooks_hold(sandbox):
    def check(name, args):
        if args.get("a") == 13:
            raise ValueError("13 is unlucky")

    rules = plugin("rules", policy=Policy(deny_tools=["wipe"]))
    tools = plugin(tools=[add, wipe], tool_check=check)
    async with (
        sandbox.open(overlays=[rules], plugins=[tools]) as env,
        connected(await env.mcp_serve()) as client,
    ):
        assert "wipe" not in await tool_names(client)
        assert "denied" in await error_of(client, "wipe")
        assert await error_of(client, "add", a=13) == "13 is unlucky"


@both_revisions
async def test_results_keep_their_content_and_structure(env, mode):
    image = {"type": "image", "data": "AAAA", "mimeType": "image/png"}

    def broken():
        raise ToolFailedError("no", ToolResult([image]))

    env.tool_add("picture", lambda: ToolResult([image], {"width": None}, {"acme/id": 7}))
    env.tool_add("numbers", lambda: [1, 2], output_schema={"type": "array"})
    env.tool_add("nothing", lambda: None)
    env.tool_add("broken", broken)
    async with connected(await env.mcp_serve(), mode) as client:
        picture = await client.call_tool("picture")
        assert picture.content[0].mime_type == "image/png"
        assert (picture.structured_content, picture.meta["acme/id"]) == ({"width": None}, 7)
        numbers = await client.call_tool("numbers")
        assert numbers.content[0].text == "[1, 2]"
        assert numbers.structured_content == ([1, 2] if mode == "auto" else None)
        assert (await client.call_tool("nothing")).content == []
        failed = await client.call_tool("broken")
        assert failed.is_error and failed.content[0].data == "AAAA"


@both_revisions
async def test_one_tool_that_mcp_cannot_carry_costs_only_itself(env, mode):
    env.tool_add("odd", lambda: None, mcp={"icons": "none"})
    env.tool_add("free", lambda x: x, {"type": "object", "properties": {"x": True}})
    async with connected(await env.mcp_serve(), mode) as client:
        assert await tool_names(client) & {"add", "odd", "free"} == {"add", "free"}
    assert any("'odd' is left out" in problem for problem in env.problems)


@both_revisions
async def test_progress_arrives_in_order_before_the_result(env, mode):
    def count(context: ToolContext):
        for done in range(1, 21):
            context.progress(done, 20, f"step {done}")
        return "counted"

    async def hear(*progress):
        heard.append(progress)

    heard = []
    env.tool_add("count", count)
    async with connected(await env.mcp_serve(), mode) as client:
        await client.call_tool("count", progress_callback=hear)
        assert heard == [(done, 20, f"step {done}") for done in range(1, 21)]


@both_revisions
async def test_a_cancelled_call_stops_its_tool_which_may_clean_up(env, mode):
    steps = []

    async def slow():
        try:
            steps.append("started")
            await asyncio.sleep(600)
        finally:
            await asyncio.sleep(0.01)
            steps.append("cleaned up")

    def busy(context: ToolContext):
        steps.append("looking")
        steps.append("told" if context.cancellation.wait(60) else "never told")

    env.tool_add("slow", slow)
    env.tool_add("busy", busy)
    async with connected(await env.mcp_serve(), mode) as client:
        calls = [asyncio.create_task(client.call_tool(name)) for name in ("slow", "busy")]
        await eventually(lambda: len(steps) == 2)
        for call in calls:
            call.cancel()
        await eventually(lambda: len(steps) == 4)
        assert set(steps[2:]) == {"cleaned up", "told"}
        assert await text_of(client, "add", a=1) == "2"


async def test_sessions_do_not_share_storage(env):
    def visit(context: ToolContext):
        context.storage["visits"] = context.storage.get("visits", 0) + 1
        return context.storage["visits"]

    env.tool_add("visit", visit, storage=True)
    listener = await env.mcp_serve()
    async with connected(listener, "legacy") as one, connected(listener, "legacy") as other:
        assert [await text_of(client, "visit") for client in (one, one, other)] == ["1", "2", "1"]


async def test_a_long_list_comes_in_pages_that_survive_a_change(env):
    for number in range(25):
        env.tool_add(f"long{number:02}", lambda: None, description="x" * 100_000)
    expected = set(await env.tools()) - {"environment"}
    async with connected(await env.mcp_serve(), "legacy") as client:
        pages = [await client.list_tools()]
        env.tool_remove("long00")
        while cursor := pages[-1].next_cursor:
            pages.append(await client.list_tools(cursor=cursor))
        assert len(pages) > 2
        assert [tool.name for page in pages for tool in page.tools] == sorted(expected)
        with pytest.raises(MCPError, match="cursor"):
            await client.list_tools(cursor="made up")


@both_revisions
async def test_a_result_has_the_structure_that_its_schema_promises(env, mode):
    env.tool_add("word", lambda: "text", output_schema={"type": "string"})
    env.tool_add("empty", lambda: "", output_schema={"type": "string"})
    env.tool_add("path", lambda: Path("a"), output_schema={"type": "string"})
    env.tool_add("maybe", lambda: None, output_schema={"type": ["object", "null"]})
    env.tool_add("plain", lambda: "text")
    expected = {"word": "text", "empty": "", "path": "a", "maybe": None, "plain": None}
    async with connected(await env.mcp_serve(), mode) as client:
        for name, structured in expected.items():
            result = await client.call_tool(name)
            assert result.structured_content == (structured if mode == "auto" else None)


async def test_an_excluded_alias_holds_for_a_tool_that_no_client_has_listed(env):
    env.tool_add("asking", lambda: "ran", aliases=["rm.asking"], interactive=True)
    listener = await env.mcp_serve(exclude=["rm.*"])
    able = {"elicitation": {"form": {}}}

    async def relayed(name):
        call = message("tools/call", able, name="relay", arguments={"name": name})
        return (await post(listener, call)).json()["result"]["content"][0]["text"]

    assert "does not offer" in await relayed("asking")
    env.tool_add("later", lambda: "ran", aliases=["rm.later"])
    assert "does not offer" in await relayed("later")
    env.tool_remove("later")
    env.tool_add("later", lambda: "ran")
    assert await relayed("later") == "ran"


async def test_a_tool_cannot_list_the_skills_that_are_left_out(sandbox, env):
    write_skill(sandbox, "public")
    write_skill(sandbox, "payroll")
    async with connected(await env.mcp_serve(exclude=["skill:payroll"])) as client:
        assert "payroll" not in repr(await client.call_tool("relay", {"name": "skill_load"}))
        assert "public" in await text_of(client, "skill_load")
    async with connected(await env.mcp_serve(exclude=["wipe"])) as client:
        assert "payroll" in await text_of(client, "relay", name="skill_load")


async def test_a_call_that_is_still_on_its_way_does_not_start_after_a_close(env):
    asked, release, ran = asyncio.Event(), asyncio.Event(), []

    async def slow_to_find():
        asked.set()
        return await release.wait()

    env.tool_add("late", lambda: ran.append("late"), available=slow_to_find)
    app, call = env.mcp_app(token="t"), message("tools/call", name="late")
    headers = {**routing(call), "Authorization": "Bearer t"}
    async with httpx2.AsyncClient(transport=httpx2.ASGITransport(app), headers=headers) as http:
        reply = asyncio.create_task(http.post("http://localhost/mcp", json=call))
        await asked.wait()
        await app.close()
        release.set()
        assert "closing" in (await reply).text
    assert ran == []


@both_revisions
async def test_malformed_content_is_an_error_that_says_so(env, mode):
    odd = ToolResult([{"type": "image"}])

    def broken():
        raise ToolFailedError("It broke.", odd)

    env.tool_add("odd", lambda: odd)
    env.tool_add("broken", broken)
    async with connected(await env.mcp_serve(), mode) as client:
        assert "content.0 is not in MCP's shape" in await error_of(client, "odd")
        assert await error_of(client, "broken") == "It broke."


async def test_spans_are_made_once_there_is_a_provider(env, monkeypatch):
    async def traced(_, request, call_next):
        spans.append(request.method)
        return await call_next(request)

    spans = []
    monkeypatch.setattr("mcp.server._otel.OpenTelemetryMiddleware.__call__", traced)
    listener, call = await env.mcp_serve(), message("tools/list")
    await post(listener, call)
    assert spans == []
    monkeypatch.setattr("opentelemetry.trace._TRACER_PROVIDER", NoOpTracerProvider())
    await post(listener, call)
    assert spans == ["tools/list"]
