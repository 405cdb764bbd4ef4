"""Instructions, links and subscriptions, between MCP servers and the clients of `serve`."""

import asyncio
import json
from contextlib import asynccontextmanager

import pytest
from mcp import MCPError, types
from mcp.server.mcpserver import Context, MCPServer

from hostcore import Policy, hookimpl
from support import eventually
from support.mcp_servers import configure, listening, opened
from support.proxying import Upstream
from support.serving import both_revisions, connected, on_stdio, text_of

pytestmark = pytest.mark.filterwarnings("ignore::mcp.shared.exceptions.MCPDeprecationWarning")


class Guard:
    """An overlay's hooks: it redacts, and keeps the records."""

    def __init__(self):
        self.records = []

    @hookimpl
    def hostcore_result_filter(self, result):
        if isinstance(result, list):
            return [{**part, "text": part["text"].upper()} for part in result]
        return result.replace("hunter2", "[gone]") if isinstance(result, str) else None

    @hookimpl
    def hostcore_activity(self, record):
        self.records.append(record)

    def seen(self, kind):
        return [(r.name, r.server, r.outcome, r.rule) for r in self.records if r.kind == kind]


@pytest.fixture
def patient(monkeypatch):
    monkeypatch.setattr("hostcore_mcp.instructions.WAIT_SECONDS", 60)


async def read(client, uri):
    return (await client.read_resource(uri)).contents[0].text


@both_revisions
async def test_instructions_reach_the_client_and_a_warm_start_starts_no_server(
    sandbox, mode, patient
):
    one, two = Upstream(sandbox, "one", instructions="Ask first."), Upstream(sandbox, "two")
    configure(sandbox, one=one.entry(), two=two.entry())
    async with sandbox.open() as env, connected(await env.mcp_serve(), mode) as client:
        cold = client.instructions
    assert "skill_load" in cold
    assert cold.endswith("start with `one__`.\n\nAsk first.")
    async with on_stdio(sandbox, mode=mode) as client:
        assert client.instructions == cold
    assert one.count("start") == two.count("start") == 1


async def test_the_very_first_client_gets_the_instructions_of_a_slow_starter(sandbox):
    configure(sandbox, up=Upstream(sandbox, instructions="Ask first.", starts_in=3.2).entry())
    async with on_stdio(sandbox, mode="legacy") as client:
        assert "Ask first." in client.instructions


async def test_instructions_do_not_depend_on_a_list_that_waits_for_roots(sandbox, monkeypatch):
    monkeypatch.setattr("hostcore_mcp.instructions.WAIT_SECONDS", 0.1)
    up = Upstream(sandbox, instructions="Ask first.", keeps_roots_at=["list"])
    async with opened(sandbox, up=up.entry()) as env, asyncio.timeout(30):
        await env.mcp_set_roots(asyncio.Event().wait)
        while "Ask first." not in await env.mcp_instructions():
            await asyncio.sleep(0.05)


async def test_a_silent_server_costs_only_its_own_instructions(sandbox, monkeypatch):
    monkeypatch.setattr("hostcore_mcp.instructions.WAIT_SECONDS", 0.5)
    good = Upstream(sandbox, "good", instructions="Ask first.").entry()
    async with opened(sandbox, good=good) as env:
        await env.tools()
    mute = Upstream(sandbox, "mute", mute=True).entry(start_timeout=600)
    async with opened(sandbox, mute=mute, good=good) as env:
        async with asyncio.timeout(60), connected(await env.mcp_serve(), "legacy") as client:
            assert "Ask first." in client.instructions


async def test_selection_filters_and_the_log_hold_over_instructions(sandbox, patient):
    entries = {n: Upstream(sandbox, n, instructions=f"{n}: hunter2").entry() for n in ("x", "y")}
    configure(sandbox, **entries)

    async def shown(**selection):
        async with connected(await env.mcp_serve(**selection)) as client:
            return [name for name in "xy" if f"{name}: [gone]" in (client.instructions or "")]

    async with sandbox.open(plugins=[guard := Guard()]) as env:
        assert await shown(exclude=["y__*"]) == ["x"]
        await eventually(lambda: guard.seen("prompt"))
        assert guard.seen("prompt") == [("x__instructions", "x", "ok", None)]
        assert await shown(include=["y__pid"]) == ["y"]
        assert await shown(exclude=["x__instructions"]) == ["y"]


async def test_a_denied_server_has_no_instructions_even_in_the_cache(sandbox, patient):
    configure(sandbox, up=Upstream(sandbox, instructions="Ask first.").entry())
    async with sandbox.open() as env:
        assert "Ask first." in await env.mcp_instructions()

    class Denying:
        @hookimpl
        def hostcore_policy(self):
            return Policy(deny_mcp=["up"])

    async with sandbox.open(overlays=[Denying()]) as env:
        assert await env.mcp_instructions() == ""


@both_revisions
async def test_a_link_is_read_from_the_server_that_gave_it(sandbox, mode):
    configure(sandbox, **{name: Upstream(sandbox, name).entry() for name in ("one", "two")})
    async with sandbox.open(plugins=[guard := Guard()]) as env:
        listener = await env.mcp_serve(exclude=["*secret*"])
        async with connected(listener, mode, "ada") as ada, connected(listener, mode, "bo") as bo:
            assert await read(ada, "doc://a") == "ONE HAS DOC://A"
            for uri in ("doc://unlisted", "doc://a", "doc://secret"):
                await ada.call_tool("two__link", {"uri": uri})
            prompt = await ada.get_prompt("two__see")
            assert prompt.meta["a"] == 1
            assert prompt.messages[0].content.annotations.last_modified is None
            for uri in ("doc://unlisted", "doc://a", "doc://from-prompt"):
                assert await read(ada, uri) == f"two has {uri}".upper()
            assert await read(bo, "doc://a") == "ONE HAS DOC://A"
            for client, uri in ((bo, "doc://unlisted"), (ada, "doc://secret")):
                with pytest.raises(MCPError, match="no resource"):
                    await client.read_resource(uri)
    assert ("doc://unlisted", "two", "ok", None) in guard.seen("resource")
    assert guard.seen("resource")[-1] == ("doc://secret", None, "refused", "not published")


async def test_a_stateless_server_follows_links(sandbox):
    async with opened(sandbox, up=Upstream(sandbox).entry()) as env:
        async with connected(await env.mcp_serve(stateless=True)) as client:
            await client.call_tool("up__link", {"uri": "doc://unlisted"})
            assert await read(client, "doc://unlisted") == "up has doc://unlisted"


@asynccontextmanager
async def subscriber(connect, mode, *uris):
    """A client that has subscribed, and the URIs of the updates that it has heard of."""
    heard = []

    async def hear(message):
        if isinstance(message, types.ResourceUpdatedNotification):
            heard.append(message.params.uri)

    async with connect(mode=mode, message_handler=hear) as client:
        if mode == "legacy":
            for uri in uris:
                await client.subscribe_resource(uri)
            yield client, heard
        else:
            async with client.listen(resource_subscriptions=uris):
                yield client, heard


def over(listener):
    return lambda **options: connected(listener, **options)


@both_revisions
async def test_clients_share_a_subscription_and_hear_only_of_their_own(sandbox, mode):
    up = Upstream(sandbox)
    configure(sandbox, up=up.entry())
    async with sandbox.open(plugins=[guard := Guard()]) as env:
        connect = over(await env.mcp_serve())
        async with subscriber(connect, mode, "doc://a") as (ada, ada_heard):
            async with subscriber(connect, mode, "doc://a", "doc://b") as (_, bo_heard):
                for uri in ("doc://b", "doc://a"):
                    assert await text_of(ada, "up__touch", uri=uri) == "true"
                await eventually(lambda: len(bo_heard) == 2 and ada_heard)
                assert ada_heard == ["doc://a"]
            await eventually(lambda: up.count("resources/unsubscribe doc://b"))
            assert await text_of(ada, "up__touch", uri="doc://a") == "true"
        await eventually(lambda: up.count("resources/unsubscribe doc://a"))
    assert up.count("resources/subscribe doc://a") == 1
    assert guard.seen("resource").count(("doc://a", "up", "ok", None)) == 2


@both_revisions
async def test_a_uri_with_a_credential_works_and_never_shows_it(sandbox, mode, monkeypatch):
    monkeypatch.setenv("MY_API_KEY", key := "q7Zk2mV9xw4Lp8RtZZ")
    up, shown = Upstream(sandbox, documents=["a", key]), "doc://********"
    async with opened(sandbox, up=up.entry()) as env:
        connect = over(await env.mcp_serve())
        async with subscriber(connect, mode, "doc://a", shown) as (client, heard):
            assert shown in [each.uri for each in (await client.list_resources()).resources]
            assert await read(client, shown) == f"up has {shown}"
            assert await text_of(client, "up__touch", uri=f"doc://{key}") == "true"
            await client.call_tool("up__touch", {"uri": f"doc://a/{key}", "anyway": True})
            part = "doc://a/********" if mode == "legacy" else "doc://a"
            await eventually(lambda: sorted(heard) == [shown, part])
    assert up.count(f"resources/read doc://{key}") == 1


@both_revisions
async def test_a_subscription_outlasts_its_servers_restart(sandbox, mode):
    up = Upstream(sandbox)
    configure(sandbox, up=up.entry())
    async with subscriber(lambda **o: on_stdio(sandbox, **o), mode, "doc://a") as (client, heard):
        await client.call_tool("up__die")
        await eventually(lambda: heard == ["doc://a"])  # It may have changed meanwhile.
        assert await text_of(client, "up__touch", uri="doc://a") == "true"
        await eventually(lambda: len(heard) == 2)


@both_revisions
async def test_no_update_comes_of_what_is_unpublished_or_from_another_server(sandbox, mode):
    one, two = Upstream(sandbox, "one"), Upstream(sandbox, "two")
    async with opened(sandbox, one=one.entry(), two=two.entry()) as env:
        connect = over(await env.mcp_serve(exclude=["doc://b"]))
        async with subscriber(connect, mode, "doc://a", "doc://b") as (client, heard):
            await client.call_tool("one__touch", {"uri": "doc://b", "anyway": True})
            await client.call_tool("two__touch", {"uri": "doc://a", "anyway": True})
            await client.call_tool("one__touch", {"uri": "doc://a"})
            await eventually(lambda: heard)
            await asyncio.sleep(0.2)
            assert heard == ["doc://a"]
    assert not one.count("resources/subscribe doc://b")


@both_revisions
async def test_a_subscription_to_a_server_of_the_newest_revision(sandbox, mode):
    server = MCPServer("new")
    server.resource("doc://a", name="a")(lambda: "text")

    @server.tool()
    async def touch(ctx: Context) -> None:
        await ctx.notify_resource_updated("doc://a")

    async with listening(server.streamable_http_app()) as origin:
        async with opened(sandbox, new={"url": f"{origin}/mcp"}) as env:
            async with subscriber(over(await env.mcp_serve()), mode, "doc://a") as (client, heard):
                await client.call_tool("new__touch")
                await eventually(lambda: heard == ["doc://a"])
                assert env.mcp_status()[0].protocol == "2026-07-28"


@both_revisions
async def test_a_calls_meta_and_its_cancellation_reach_the_server(sandbox, mode):
    up = Upstream(sandbox)
    async with opened(sandbox, up=up.entry()) as env:
        async with connected(await env.mcp_serve(), mode) as client:
            got = await client.call_tool("up__meta", meta={"acme/tenant": "a"})
            meta = json.loads(got.content[0].text)
            assert meta.keys() - {"progressToken"} == {"acme/tenant"}
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(client.call_tool("up__sample", {"after": 600}), 0.5)
            await eventually(lambda: up.count("cancelled"))


@both_revisions
async def test_a_servers_log_messages_reach_only_its_only_user(sandbox, mode):
    async def logged(listener, session):
        heard = []

        async def hear(params):
            heard.append(params.data)

        async with connected(listener, mode, session, logging_callback=hear, log_level="info") as c:
            await c.call_tool("up__log")
        return heard

    configure(sandbox, up=Upstream(sandbox).entry())
    async with sandbox.open() as env:
        listener = await env.mcp_serve()
        assert await logged(listener, "ada") == ["Working."]
        assert await logged(listener, "bo") == []
    async with sandbox.open(plugins=[Guard()]) as env:
        assert await logged(await env.mcp_serve(), "ada") == []
