"""The catalog in the three real frameworks, each with a scripted model behind `http_client`."""

import asyncio
import base64
import gc
import json
import re
import weakref
from dataclasses import dataclass
from pathlib import Path

import pytest

from hostcore import (
    AgentError,
    Audio,
    EnvClosedError,
    Extension,
    File,
    Image,
    Principal,
    ToolContext,
    ToolResult,
    tool,
)
from hostcore_hookspecs.api.telemetry import CALL_ID
from support.activity import written
from support.chat import KEY, OpenAIChat, OpenAIResponses, calls
from support.frameworks import (
    FRAMEWORKS,
    agents_run,
    langchain_agent,
    langchain_run,
    no_tracing,  # noqa: F401
    sdk_agent,
)
from support.model_servers import llama_cpp
from support.plugins import bundle, plugin

pytestmark = pytest.mark.xdist_group("pydantic-ai")

PNG = b"\x89PNG\r\n\x1a\n" + bytes(20)


@pytest.fixture(params=FRAMEWORKS)
def framework(request):
    return FRAMEWORKS[request.param]


@pytest.fixture(params=["openai-agents", "langchain"])
def listing(request):
    """A framework that takes a plain list."""
    return FRAMEWORKS[request.param]


@pytest.fixture
def model(serve):
    return lambda *turns: serve(*turns, kind=OpenAIResponses)


async def test_a_model_corrects_its_call_and_each_use_is_its_principals(
    sandbox, model, kit, framework
):
    server, heard = model(calls(add={"a": "four"}), calls(add={"a": 4}), "Five."), []
    listener = plugin("listener", activity=lambda record: heard.append(record))
    async with sandbox.open(plugins=[*kit.plugins, listener]) as env:
        tools = await framework.tools(env, principal=Principal("ada"))
        assert await framework.run(env, tools) == "Five."
    error, result = server.seen[-1].results
    assert ("integer" in error, result, kit.ran) == (True, "5", ["add"])
    assert server.seen[0].tools["add"]["required"] == ["a"]
    used = [(r.outcome, r.principal.id, r.session_id) for r in heard if r.kind == "tool"]
    assert used == [(outcome, "ada", tools.session_id) for outcome in ("refused", "ok")]
    assert [r.outcome for r in heard if r.kind == "model"] == ["ok"] * 3


async def test_what_may_run(sandbox, model, kit, framework):
    cases = [
        ({}, "allow=['wipe']"),
        ({"allow": ["wi*"]}, "wiped"),
        ({"safe": False}, "wiped"),
        ({"approve": lambda tool, args: tool.name == "wipe"}, "wiped"),
        ({"approve": lambda tool, args: False}, "did not allow"),
    ]
    server = model(*[calls(wipe={}), "Done."] * len(cases))
    async with sandbox.open(plugins=kit.plugins) as env:
        for options, told in cases:
            await framework.run(env, await framework.tools(env, **options))
            assert told in server.seen[-1].results[0]
        await framework.run(env, await framework.tools(env, safe=True))
    assert ("wipe" in server.seen[-1].tools, kit.ran) == (False, ["wipe"] * 3)


async def test_images_arrive_unless_they_would_fail_the_request(sandbox, model, framework):
    server = model(calls(draw={}, smear={}), "Seen.", calls(draw={}))
    async with sandbox.open() as env:
        env.tool_add("draw", lambda: Image(PNG, "image/jpeg"))
        env.tool_add("smear", lambda: Image(b"<svg/>", "image/svg+xml"))
        for images in (True, False):
            await framework.run(env, await framework.tools(env, images=images))
    seeing, blind = server.requests[1].text, server.requests[3].text
    assert re.findall(r'"(data:[^"]*)"', seeing) == [
        f"data:image/png;base64,{base64.b64encode(PNG).decode()}"
    ]
    assert "An image is not shown" in seeing and "input_image" in seeing
    assert "base64" not in blind and "[image" in blind


async def test_over_chat_completions_images_follow_the_turns_results(sandbox, serve, framework):
    server = serve(calls(draw={}, add={}), calls(add={}), "Seen.", kind=OpenAIChat)
    async with sandbox.open() as env:
        env.tool_add("draw", lambda: Image(PNG, "image/png"))
        env.tool_add("add", lambda: 2)
        await framework.run(env, await framework.tools(env), responses=False)
    messages = server.seen[-1].body["messages"]
    assert " ".join(m["role"] for m in messages) == "user assistant tool tool user assistant tool"
    assert messages[4]["content"][-1]["image_url"]["url"].endswith(base64.b64encode(PNG).decode())
    assert server.requests[-1].text.count("base64") == 1


async def test_results_of_other_kinds(sandbox, model, framework):
    @dataclass
    class Point:
        x: int

    def typed() -> Point:
        return Point(1)

    file = {"uri": "file:///a.png", "mimeType": "image/png", "blob": base64.b64encode(PNG).decode()}
    server = model(calls(typed={}, sound={}, report={}, embedded={}))
    async with sandbox.open() as env:
        env.tool_add("typed", typed)
        env.tool_add("sound", lambda: Audio(b"RIFF", "audio/wav"))
        env.tool_add("report", lambda: File(b"%PDF-1.4", "application/pdf", "r.pdf"))
        env.tool_add("embedded", lambda: ToolResult([{"type": "resource", "resource": file}]))
        await framework.run(env, await framework.tools(env))
    notes = ["[audio audio/wav]", "[resource application/pdf attachment:r.pdf]"]
    *results, embedded = server.seen[1].results
    assert [text.partition("\n")[0] for text in results] == ['{"x": 1}', *notes]
    assert "not shown" in results[2] and "not shown" not in str(embedded)
    assert f"data:image/png;base64,{file['blob']}" in server.requests[1].text


async def test_cancelling_a_run_stops_its_tool(sandbox, model, framework):
    model(calls(wait={}))
    started, stopped = asyncio.Event(), asyncio.Event()

    async def wait() -> None:
        started.set()
        try:
            await asyncio.Event().wait()
        finally:
            stopped.set()

    async with sandbox.open() as env, asyncio.timeout(60):
        env.tool_add("wait", wait)
        run = asyncio.create_task(framework.run(env, await framework.tools(env)))
        await started.wait()
        run.cancel()
        await stopped.wait()
        with pytest.raises(asyncio.CancelledError):
            await run


async def test_writes_run_alone_and_reads_together(sandbox, model, framework):
    model(calls(*[(name, {}) for name in ("read", "read", "write", "write", "read")]))
    steps, both = [], asyncio.Barrier(2)

    async def step(name):
        steps.append(name)
        await (both.wait() if len(steps) <= 2 else asyncio.sleep(0.01))
        steps.append("end")

    async with sandbox.open() as env, asyncio.timeout(60):
        env.tool_add("read", lambda: step("read"), safe=True)
        env.tool_add("write", lambda: step("write"))
        await framework.run(env, await framework.tools(env))
    assert " ".join(steps) == "read read end end write end write end read end"


async def test_a_tool_may_run_an_agent_on_the_same_tools(sandbox, model, listing):
    server = model(calls(delegate={}), calls(write={}), "Inner.", "Outer.")

    async def delegate() -> str:
        return await listing.run(env, tools)

    async with sandbox.open() as env, asyncio.timeout(60):
        env.tool_add("delegate", delegate)
        env.tool_add("write", lambda: "written")
        tools = await listing.tools(env)
        assert await listing.run(env, tools) == "Outer."
    assert [seen.results for seen in server.seen[2:]] == [["written"], ["Inner."]]


async def test_each_list_has_a_session_that_ends_with_it(sandbox, model, listing):
    server = model(*[calls(count={}), "Done."] * 5)

    def count(context: ToolContext) -> int:
        context.storage["n"] = context.storage.get("n", 0) + 1
        return context.storage["n"]

    async with sandbox.open() as env:
        env.tool_add("count", count, storage=True)
        first, second = await listing.tools(env), await listing.tools(env)
        sessions = [ToolContext(session_id=tools.session_id) for tools in (first, second)]
        part = [each for each in second if each.name == "count"]
        del second
        gc.collect()
        for tools in (first, first, part, part):
            await listing.run(env, tools)
        await first.close()
        assert [await env.tool_call("count", {}, session) for session in sessions] == [1, 3]
        with pytest.raises(Exception, match="closed, and has left its session"):
            await listing.run(env, first)
    assert [seen.results for seen in server.seen[1:8:2]] == [["1"], ["2"], ["1"], ["2"]]


async def test_users_of_one_agents_context_share_no_storage(sandbox, model, framework):
    server = model(*[calls(visit={}), "Done."] * 2)

    def visit(context: ToolContext) -> str:
        return context.storage.setdefault("first", context.principal.id)

    async with sandbox.open() as env:
        env.tool_add("visit", visit, storage=True)
        only = (await env.agent_create(tools=["visit"])).context
        for name in ("ada", "bob"):
            await framework.run(env, await framework.tools(env, only, principal=Principal(name)))
    assert [seen.results for seen in server.seen[1::2]] == [["ada"], ["bob"]]


async def test_a_list_that_is_never_closed_frees_its_storage(sandbox):
    freed = asyncio.Event()

    async def keep(context: ToolContext) -> None:
        weakref.finalize(context.storage.setdefault("kept", set()), freed.set)

    async with sandbox.open() as env, asyncio.timeout(60):
        env.tool_add("keep", keep, storage=True)
        tools = {each.name: each for each in await env.langchain_tools()}
        await tools["keep"].ainvoke({})
        assert not freed.is_set()
        del tools
        await freed.wait()


async def test_a_long_result_is_cut_and_the_rest_can_be_read(sandbox, model, listing):
    def read_on(seen):
        return calls(result_read={"id": re.search(r"id '(\w+)'", seen.results[0])[1], "find": "NE"})

    server = model(calls(dump={}), read_on, "Done.", calls(dump={}))
    async with sandbox.open() as env:
        env.tool_add("dump", lambda: "hay\n" * 20_000 + "NEEDLE\n" + "hay\n" * 20_000)
        await listing.run(env, await listing.tools(env))
        await listing.run(env, await listing.tools(env, max_result_chars=None))
    cut, page = server.seen[2].results
    assert len(cut) <= 50_000 and "NEEDLE" not in cut and page.startswith("NEEDLE")
    assert "NEEDLE" in server.seen[4].results[0] and "result_read" not in server.seen[4].tools


async def test_search_stands_in_for_too_many_tools(sandbox, model, kit, listing):
    inner = [{"name": "add", "arguments": {"a": 4}}, {"name": "wipe"}]
    server = model(calls(*(("tool_call", call) for call in inner)))
    async with sandbox.open(plugins=kit.plugins) as env:
        assert "add" in [each.name for each in await listing.tools(env, search=None)]
        for number in range(128):
            env.tool_add(f"t{number}", lambda: None)
        await listing.run(env, await listing.tools(env, search=None))
    assert "tool_search" in server.seen[0].tools and "add" not in server.seen[0].tools
    assert (server.seen[1].results[0], kit.ran) == ("5", ["add"])


async def test_arguments_that_a_framework_has_its_own_use_for(sandbox, model, listing):
    names = ["self", "config", "run_manager", "callbacks", "args", "title", "$filter"]
    node = {"type": "object", "properties": {"next": {"$ref": "#/$defs/node"}}}
    properties = {name: {"type": "string"} for name in names} | {"tree": {"$ref": "#/$defs/node"}}
    schema = {"type": "object", "properties": properties, "$defs": {"node": node}}
    server = model(
        lambda seen: calls(echo={n: "x" for n in seen.tools["echo"]["properties"] if n != "tree"})
    )
    async with sandbox.open() as env:
        env.tool_add("echo", lambda args, context: args, schema, raw=True)
        await listing.run(env, await listing.tools(env))
    assert json.loads(server.seen[1].results[0]) == dict.fromkeys(names, "x")


async def test_the_agents_sdks_model_hears_of_arguments_that_are_no_object(sandbox, model, kit):
    server = model(calls(("add", "{oops"), ("add", "[1]"), ("wipe", "")))
    async with sandbox.open(plugins=kit.plugins) as env:
        await agents_run(env, await env.openai_agents_tools(safe=False))
    broken, listed, empty = server.seen[1].results
    assert "not JSON" in broken and "they are a list" in listed and empty == "wiped"


async def test_policy_holds_after_the_listing(sandbox, model, kit, listing, policy):
    server = model(calls(add={"a": 1}))
    policy("deny_tools: [wipe]")
    async with sandbox.open(plugins=kit.plugins) as env:
        tools = await listing.tools(env)
        policy("deny_tools: [add]")
        env.settings_store.reload()
        await listing.run(env, tools)
    assert "wipe" not in server.seen[0].tools and "add" in server.seen[0].tools
    assert kit.ran == [] and "deny_tools" in server.seen[1].results[0]
    (use,) = (use for use in written(sandbox) if use["kind"] == "tool")
    assert (use["name"], use["outcome"], "deny_tools" in use["rule"]) == ("add", "refused", True)


async def test_streamed_runs(sandbox, model, kit):
    import agents

    server = model(*[calls(add={"a": 4}), "Five."] * 2)
    async with sandbox.open(plugins=kit.plugins) as env:
        run = agents.Runner.run_streamed(sdk_agent(env, await env.openai_agents_tools()), "Hi")
        assert [event async for event in run.stream_events()] and run.final_output == "Five."
        agent = langchain_agent(env, await env.langchain_tools())
        pieces = agent.astream({"messages": ["Hi"]}, stream_mode="messages")
        assert "".join([message.text async for message, _ in pieces]) == "5Five."
    assert all(seen.body["stream"] for seen in server.seen) and kit.ran == ["add"] * 2


def test_a_sync_env_serves_sync_and_async_runs(sandbox, model, kit):
    server = model(*[calls(add={"a": 4}), "Five."] * 3)
    with sandbox.open_sync(plugins=kit.plugins) as env:
        tools = env.langchain_tools()
        langchain_agent(env, tools).invoke({"messages": ["Hi"]})
        asyncio.run(langchain_run(env, tools))
        asyncio.run(agents_run(env, env.openai_agents_tools()))
        add = next(each for each in tools if each.name == "add")
        failed = add.invoke({"type": "tool_call", "id": "1", "name": "add", "args": {}})
        assert (failed.status, add.invoke({"a": 1})) == ("error", "2")
        tools.close_sync()
        with pytest.raises(AgentError, match="closed"):
            add.invoke({"a": 1})
    with pytest.raises(EnvClosedError):
        add.invoke({"a": 1})
    assert [seen.results for seen in server.seen[1::2]] == [["5"]] * 3


def test_langchains_call_ids_reach_the_traces(sandbox):
    with sandbox.open_sync() as env:
        env.tool_add("which", lambda args, context: context.extra[CALL_ID][1], {}, raw=True)
        which = next(each for each in env.langchain_tools() if each.name == "which")
        call = {"type": "tool_call", "id": "c7", "name": "which", "args": {}}
        assert which.invoke(call).content == asyncio.run(which.ainvoke(call)).content == "c7"


async def test_a_sync_call_that_blocks_its_env_fails_and_does_not_hang(sandbox, kit, monkeypatch):
    monkeypatch.setattr("hostcore_agents.tool_lists.LOOP_TIMEOUT", 0.05)
    async with sandbox.open(plugins=kit.plugins) as env:
        add = next(each for each in await env.langchain_tools() if each.name == "add")
        for inputs in ([{"a": 1}], [{"a": 1}, {"a": 2}]):  # The second runs on other threads.
            with pytest.raises(AgentError, match="open_sync"):
                add.batch(inputs)
        await asyncio.sleep(0.01)
    assert kit.ran == []


async def test_wrong_options_are_named(sandbox, framework):
    ada = ToolContext(principal=Principal("ada"))
    async with sandbox.open() as env:
        for options in ({"principal": "ada"}, {"alow": []}, {"approve": True}):
            with pytest.raises(TypeError, match=next(iter(options))):
                await framework.tools(env, **options)
        with pytest.raises(TypeError, match="another principal's"):
            await framework.tools(env, ada, principal=Principal("bob"))


async def test_a_plugin_that_had_one_of_these_members_keeps_it(sandbox):
    older = plugin(extend=Extension(methods={"langchain_tools": lambda env: "its own"}))
    async with sandbox.open(plugins=[older]) as env:
        assert env.langchain_tools() == "its own"


def test_no_framework_needs_another(sandbox):
    sandbox.install("finder", bundle())
    script = """if True:
        import sys
        sys.modules["pydantic_ai"] = sys.modules["agents"] = None
        from hostcore import Env, HostcoreError

        with Env.open_sync(".") as env:
            print(next(t for t in env.langchain_tools() if t.name == "search").invoke({}))
            try:
                env.openai_agents_tools()
            except HostcoreError as error:
                print(error)
    """
    result = sandbox.python("-c", script)
    assert result.stdout.startswith("found\n"), result.stderr
    assert "pip install openai-agents" in result.stdout


async def test_a_real_model_calls_a_plugins_tool_through_each(sandbox):
    words = []

    @tool(safe=True)
    def note(word: str) -> str:
        """Write a word down."""
        words.append(word)
        return "saved"

    # Half of a call's tokens would be its tags.
    template = Path(__file__).with_name("worked_calls.jinja").read_text()
    template = sandbox.write("short.jinja", re.sub(r"<tool_call>\\n|\\n</tool_call>", "", template))
    flags = ["--chat-template-file", str(template), "--temp", "0", "-n", "64", "-t", "1"]
    with llama_cpp(sandbox.home, KEY, *flags) as url:
        endpoint = {"provider": "llama-cpp", "url": url, "auth": KEY}
        settings = {"providers": {"local": endpoint}, "model": "local/smol"}
        async with sandbox.open(plugins=[plugin(tools=[note])], settings=settings) as env:
            await env.models_ready()
            only = (await env.agent_create(tools=["note"])).context
            for word, each in zip(("garden", "window", "pencil"), FRAMEWORKS.values(), strict=True):
                tools = await each.tools(env, only)
                await each.run(env, tools, f"Write down the word {word}.", responses=False)
    assert words == ["garden", "window", "pencil"]
