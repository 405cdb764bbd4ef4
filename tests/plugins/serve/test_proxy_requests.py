"""Roots and sampling, between MCP servers and the clients of `serve`."""

import asyncio
import json
import os

import psutil
import pytest
from mcp import types
from mcp.server.lowlevel.server import Server

from hostcore import Policy, hookimpl
from support import eventually, need
from support.mcp_servers import configure, listening, opened
from support.proxying import Upstream
from support.serving import both_revisions, connected, error_of, on_stdio, text_of

pytestmark = pytest.mark.filterwarnings("ignore::mcp.shared.exceptions.MCPDeprecationWarning")


def with_roots(uris):
    async def roots(_):
        return types.ListRootsResult(roots=[types.Root(uri=uri) for uri in uris])

    return {"list_roots_callback": roots}


def with_model(name, asked):
    async def sample(_, params):
        asked.append(params.messages[0].content.text)
        content = types.TextContent(text=f"{name} says")
        return types.CreateMessageResult(role="assistant", content=content, model=name)

    return {"sampling_callback": sample}


async def json_of(client, name, **arguments):
    return json.loads(await text_of(client, name, **arguments))


async def roots_of(client, tool="up__roots"):
    return [root["uri"] for root in (await json_of(client, tool))["roots"]]


async def test_without_a_client_the_project_is_the_root(sandbox):
    entries = {"up": Upstream(sandbox).entry(), "shy": Upstream(sandbox).entry(roots=False)}
    async with opened(sandbox, **entries) as env:
        (root,) = json.loads((await env.tool_call("up__roots")).text)["roots"]
        assert root["uri"] == sandbox.project.as_uri()
        assert json.loads((await env.tool_call("shy__offered")).text) == ["elicitation"]


@both_revisions
@pytest.mark.parametrize("tool, at", [("up__roots", []), ("up__kept", ["initialized"])])
async def test_each_client_over_http_has_only_its_own_roots(sandbox, mode, tool, at):
    async with opened(sandbox, up=Upstream(sandbox, keeps_roots_at=at).entry()) as env:
        listener = await env.mcp_serve()
        async with (
            connected(listener, mode, **with_roots(["file:///ada"])) as ada,
            connected(listener, mode, **with_roots(["file:///bo"])) as bo,
            connected(listener, mode) as rootless,
        ):
            assert await roots_of(ada, tool) == ["file:///ada"]
            got = await asyncio.gather(*(roots_of(c, tool) for c in [bo, rootless, ada] * 3))
            assert got == [["file:///bo"], [sandbox.project.as_uri()], ["file:///ada"]] * 3
            pids = {await json_of(client, "up__pid") for client in [ada, bo, rootless] * 2}
    assert len(pids) == 3
    await eventually(lambda: not any(map(psutil.pid_exists, pids)))


@both_revisions
async def test_a_clients_roots_reach_no_list_of_tools(sandbox, mode):
    async with opened(sandbox, up=Upstream(sandbox, describes_roots=True).entry()) as env:
        listener, notices = await env.mcp_serve(), []
        env.on_event("MCP_NOTIFIED", notices.append)
        async with connected(listener, mode, **with_roots(["file:///ada"])) as ada:
            assert await roots_of(ada) == ["file:///ada"]
            await eventually(lambda: notices)
            async with connected(listener, mode) as bo:
                listed = repr(await bo.list_tools())
            assert "Works in" in listed and "file:///ada" not in listed
            assert await roots_of(ada) == ["file:///ada"]


@both_revisions
async def test_a_server_that_never_asks_costs_no_question_and_no_process(sandbox, mode):
    asked, up = [], Upstream(sandbox)

    async def roots(_):
        asked.append(1)
        return types.ListRootsResult(roots=[])

    async with opened(sandbox, up=up.entry()) as env:
        async with connected(await env.mcp_serve(), mode, list_roots_callback=roots) as client:
            await text_of(client, "up__pid")
    assert (asked, up.count("start")) == ([], 1)


@both_revisions
async def test_roots_and_their_changes_on_standard_input(sandbox, mode):
    up = Upstream(sandbox, keeps_roots_at=["initialized", "list_changed"])
    once = Upstream(sandbox, "once", keeps_roots_at=["initialized"])
    configure(sandbox, up=up.entry(), once=once.entry())
    async with on_stdio(sandbox, mode=mode, **with_roots(uris := ["file:///a"])) as client:
        assert await roots_of(client, "up__kept") == await roots_of(client, "once__kept") == uris
        uris.append("file:///b")
        if mode == "legacy":
            await client.send_roots_list_changed()
        async with asyncio.timeout(30):
            while await roots_of(client, "up__kept") != uris:
                await asyncio.sleep(0.05)
    assert up.count("start") == 1


async def test_idle_instances_make_room_for_others(sandbox, monkeypatch):
    monkeypatch.setattr("hostcore_mcp.instances.MAX_INSTANCES", 1)
    up = Upstream(sandbox, keeps_roots_at=["initialized"])
    async with opened(sandbox, up=up.entry()) as env:
        listener, pids = await env.mcp_serve(), []
        await env.tool_call("up__kept")
        for uri in ("file:///a", "file:///b"):
            async with connected(listener, **with_roots([uri])) as client:
                assert await roots_of(client, "up__kept") == [uri]
                pids.append(await json_of(client, "up__pid"))
        await eventually(lambda: not psutil.pid_exists(pids[0]))


async def test_roots_never_widen_the_folders_of_a_filesystem_server(sandbox):
    data = sandbox.write("data/inner/note.txt", "hello").parent.parent
    program = need("mcp-server-filesystem")
    entries = {"given": {"command": program, "args": [str(data)]}, "bare": {"command": program}}
    entries["script"] = {"command": need("node"), "args": [os.path.realpath(program), str(data)]}
    entries["shell"] = {"command": "sh", "args": ["-c", f"exec {program} '{data}'"]}

    async def folders(client, server):
        return (await text_of(client, f"{server}__list_allowed_directories")).splitlines()[1:]

    async with opened(sandbox, **entries) as env:
        listener = await env.mcp_serve()
        async with connected(listener) as client:
            for server in ("given", "script", "shell"):
                assert await folders(client, server) == [str(data)]
            assert await folders(client, "bare") == [str(sandbox.project)]
        asked = [sandbox.home.as_uri(), f"{data.as_uri()}/%2e%2e", (data / "inner").as_uri()]
        async with connected(listener, **with_roots(asked)) as client:
            assert await folders(client, "given") == [str(data / "inner")]


@both_revisions
async def test_sampling_is_off_until_the_user_allows_it(sandbox, mode):
    entries = {"off": Upstream(sandbox).entry(), "on": Upstream(sandbox).entry(sampling=True)}
    configure(sandbox, **entries)
    async with on_stdio(sandbox, mode=mode, **with_model("ada", asked := [])) as client:
        assert "sampling" not in await json_of(client, "off__offered")
        assert "code" in await json_of(client, "off__sample", text="no")
        assert (await json_of(client, "on__sample", text="yes"))["content"]["text"] == "ada says"
    assert asked == ["yes"]


def test_a_project_cannot_allow_sampling_unasked(sandbox):
    def declare(**keys):
        entry = Upstream(sandbox).entry(**keys)
        sandbox.write("project/.hostcore/settings.yaml", json.dumps({"mcp": {"up": entry}}))

    declare()
    sandbox.run("trust", "--yes")
    assert "up__sample" in sandbox.run("tools").stdout
    declare(sampling=True)
    assert "up__sample" not in sandbox.run("tools").stdout
    assert "sampling" in sandbox.run("trust", "--yes").stdout


@both_revisions
async def test_each_session_gets_only_its_own_sampling_requests(sandbox, mode):
    async with opened(sandbox, up=Upstream(sandbox).entry(sampling=True)) as env:
        listener, asked = await env.mcp_serve(), {"ada": [], "bo": []}
        async with (
            connected(listener, mode, "ada", **with_model("ada", asked["ada"])) as ada,
            connected(listener, mode, "bo", **with_model("bo", asked["bo"])) as bo,
            connected(listener, mode) as other,
        ):
            calls = zip((ada, bo, other), ("a", "b", "c"), strict=True)
            got = await asyncio.gather(
                *(json_of(client, "up__sample", text=text, after=0.2) for client, text in calls)
            )
    assert [each.get("model") for each in got] == ["ada", "bo", None]
    assert asked == {"ada": ["a"], "bo": ["b"]}


async def test_calls_with_no_session_sample_each_for_its_own_client(sandbox):
    async with opened(sandbox, up=Upstream(sandbox).entry(sampling=True)) as env:
        listener, asked = await env.mcp_serve(), {"ada": [], "bo": []}
        async with (
            connected(listener, **with_model("ada", asked["ada"])) as ada,
            connected(listener, **with_model("bo", asked["bo"])) as bo,
        ):
            calls = [(ada, "a"), (bo, "b"), (ada, "a")]
            got = await asyncio.gather(
                *(json_of(client, "up__sample", text=text, after=0.1) for client, text in calls)
            )
    assert [each.get("model") for each in got] == ["ada", "bo", "ada"]
    assert asked == {"ada": ["a", "a"], "bo": ["b"]}


async def test_a_call_that_was_given_up_samples_for_no_later_caller(sandbox):
    up = Upstream(sandbox)
    async with opened(sandbox, up=up.entry(sampling=True)) as env:
        listener = await env.mcp_serve()
        async with (
            connected(listener, **with_model("ada", [])) as ada,
            connected(listener, **with_model("bo", asked := [])) as bo,
        ):
            first = await json_of(ada, "up__pid")
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(json_of(ada, "up__sample", text="a", after=600), 1)
            await eventually(lambda: not psutil.pid_exists(first))
            await json_of(bo, "up__sample", text="b")
    assert asked == ["b"]


async def test_policy_filters_and_the_log_hold_over_sampling(sandbox):
    records = []

    class Overlay:
        @hookimpl
        def hostcore_policy(self):
            return Policy(deny_models=["sampling/denied"])

        @hookimpl
        def hostcore_result_filter(self, kind, result):
            if kind == "model" and isinstance(result, dict):
                return json.loads(json.dumps(result).replace("hunter2", "[gone]"))
            return None

        @hookimpl
        def hostcore_activity(self, record):
            records.append(record)

    configure(sandbox, **dict.fromkeys(("up", "denied"), Upstream(sandbox).entry(sampling=True)))
    async with sandbox.open(overlays=[Overlay()]) as env:
        async with connected(await env.mcp_serve(), **with_model("ada", asked := [])) as client:
            await json_of(client, "up__sample", text="hunter2")
            assert "code" in await json_of(client, "denied__sample", text="no")
    assert asked == ["[gone]"]
    seen = [(r.name, r.client, r.outcome) for r in records if r.kind == "model"]
    assert seen == [("sampling/up", "mcp", "ok"), ("sampling/denied", "mcp", "refused")]


@both_revisions
async def test_a_server_of_the_newest_revision_asks_within_each_request(sandbox, mode):
    async def tools(*_):
        return types.ListToolsResult(
            tools=[types.Tool(name="ask", input_schema={"type": "object"})]
        )

    async def call(_, params):
        if answers := params.input_responses:
            text = f"{answers['r'].roots[0].uri} {answers['s'].model}"
            return types.CallToolResult(content=[types.TextContent(text=text)])
        message = {"role": "user", "content": {"type": "text", "text": "hi"}}
        sample = types.CreateMessageRequest(params={"messages": [message], "maxTokens": 9})
        return types.InputRequiredResult(
            input_requests={"r": types.ListRootsRequest(), "s": sample}
        )

    server = Server("new", on_list_tools=tools, on_call_tool=call)
    async with listening(server.streamable_http_app()) as origin:
        async with opened(sandbox, new={"url": f"{origin}/mcp", "sampling": True}) as env:
            listener = await env.mcp_serve()

            async def ask_as(name):
                offers = {**with_roots([f"file:///{name}"]), **with_model(name, [])}
                async with connected(listener, mode, **offers) as client:
                    return await text_of(client, "new__ask")

            got = await asyncio.gather(ask_as("ada"), ask_as("bo"))
            assert got == ["file:///ada ada", "file:///bo bo"]
            async with connected(listener, mode) as client:
                assert "offers sampling" in await error_of(client, "new__ask")


@both_revisions
async def test_a_servers_only_user_keeps_it_when_the_roots_change(sandbox, mode):
    up = Upstream(sandbox, keeps_roots_at=["list_changed"])
    async with opened(sandbox, up=up.entry()) as env:
        offers = with_roots(uris := ["file:///a"])
        async with connected(await env.mcp_serve(), mode, "ada", **offers) as client:
            assert await roots_of(client) == uris
            uris[0] = "file:///b"
            if mode == "legacy":
                await client.send_roots_list_changed()
            async with asyncio.timeout(30):
                while await roots_of(client) != uris:
                    await asyncio.sleep(0.05)
    assert up.count("start") == 1
