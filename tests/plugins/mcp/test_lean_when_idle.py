"""No listing starts a server whose lists are cached, and one that was only listed stops."""

import asyncio
import json
import time
from contextlib import AsyncExitStack

import psutil
import pytest

from support import eventually
from support.mcp_people import people_server
from support.mcp_servers import Fake, configure, listening, opened, sdk_server, status
from support.proxying import Upstream
from support.searching import found
from support.serving import connected, on_stdio

LISTINGS = ("tools", "mcp_prompts", "mcp_resources", "mcp_resource_templates")


@pytest.fixture(autouse=True)
def hurry(monkeypatch):
    monkeypatch.setattr("hostcore_mcp.idle.LISTED_SECONDS", 0.1)


async def stopped(env, name="s"):
    await eventually(lambda: status(env, name).state == "idle")


async def uris(env):
    return [resource["uri"] for resource in await env.mcp_resources()]


def with_resources(sandbox, *names):
    resources = [{"name": name, "uri": f"doc://{name}"} for name in names]
    results = {"resources/list": json.dumps({"resources": resources})}
    results["resources/read"] = json.dumps({"contents": [{"uri": "doc://a", "text": "Hello."}]})
    return str(sandbox.write("results.json", json.dumps(results)))


async def test_idle_serve_processes_run_no_server_after_every_kind_of_listing(sandbox):
    fakes = {name: Fake(sandbox, name) for name in "abc"}
    configure(sandbox, **{name: fake.entry() for name, fake in fakes.items()})

    def running():
        lines = (p.info["cmdline"] for p in psutil.process_iter(["cmdline"]))
        return [
            line for line in lines if f"{sandbox.root}/" in f"{line}" and "mcp_fake" in f"{line}"
        ]

    async with AsyncExitStack() as clients:
        for mode in ("auto", "legacy"):
            client = await clients.enter_async_context(on_stdio(sandbox, mode=mode))
            assert "c__echo" in [tool.name for tool in (await client.list_tools()).tools]
            assert len((await client.list_prompts()).prompts) == 15
            assert len((await client.list_resources()).resources) == 5
            await client.list_resource_templates()
            await eventually(lambda: not running())
            assert [fake.count("start") for fake in fakes.values()] == [1, 1, 1]


async def test_a_listing_of_tools_alone_leaves_every_list_cached(sandbox):
    fake = Fake(sandbox)
    async with opened(sandbox, s=fake.entry()) as env:
        await env.tools()
        await stopped(env)
        cold = [await getattr(env, listing)() for listing in LISTINGS]
    async with opened(sandbox, s=fake.entry()) as env:
        for _ in range(2):
            assert [await getattr(env, listing)() for listing in LISTINGS][1:] == cold[1:]
        assert [p["name"] for p in await env.mcp_prompts("s")] == [f"s__p{n}" for n in range(5)]
    assert fake.count("start") == 1


@pytest.mark.parametrize("use", ["call", "read", "subscribe", "connect"])
async def test_a_server_that_was_used_stops_only_by_a_setting(sandbox, use):
    up = Upstream(sandbox)
    configure(sandbox, s=up.entry())
    async with sandbox.open() as env:
        if use == "subscribe":
            (await env.mcp_subscribe("s", "doc://a", print))()
        elif use == "read":
            await env.mcp_resource("s", "doc://a")
        else:
            await (env.tool_call("s__pid") if use == "call" else env.mcp_connect("s"))
        await asyncio.sleep(0.4)
        assert status(env, "s").state == "connected"
        env.settings_store.set(("mcp", "s", "idle_seconds"), 0.1)
        await stopped(env)
        await env.tool_call("s__pid")
        assert up.count("start") == 2


async def test_a_call_or_a_subscription_outlasts_the_idle_time(sandbox):
    fake, up = Fake(sandbox), Upstream(sandbox)
    servers = {"s": fake.entry(idle_seconds=0.1), "up": up.entry(idle_seconds=0.1)}
    async with opened(sandbox, **servers) as env:
        end = await env.mcp_subscribe("up", "doc://a", print)
        assert (await env.tool_call("s__sleep", {"seconds": 0.5})).text == "sleep"
        assert (status(env, "up").state, up.count("start")) == ("connected", 1)
        end()
        await stopped(env, "up")


async def test_a_change_notice_drops_the_cached_list_for_every_process(sandbox):
    entry = Fake(sandbox, results_file=with_resources(sandbox, "a")).entry()
    notice = {"hundreds": 1, "notice": {"method": "notifications/resources/list_changed"}}
    entry["args"][2] = json.dumps({**json.loads(entry["args"][2]), "tools": ["notices"]})
    async with opened(sandbox, s=entry) as idle, opened(sandbox, s=entry) as busy:
        assert await uris(idle) == ["doc://a"]
        await stopped(idle)
        with_resources(sandbox, "b")
        assert await uris(idle) == ["doc://a"]
        heard = []
        busy.on_event("MCP_NOTIFIED", heard.append)
        await busy.tool_call("s__notices", notice)
        await eventually(lambda: heard)
        assert await uris(idle) == ["doc://b"]


async def test_what_a_used_server_lists_is_not_kept_for_other_runs(sandbox):
    entry = Fake(sandbox, results_file=with_resources(sandbox, "a", "of-this-run")).entry()
    async with opened(sandbox, s=entry) as env:
        await env.tool_call("s__echo")
        assert await uris(env) == ["doc://a", "doc://of-this-run"]
    with_resources(sandbox, "a")
    async with opened(sandbox, s=entry) as env:
        assert await uris(env) == ["doc://a"]


@pytest.mark.parametrize(("keys", "seconds"), [({"cache_seconds": 10}, 10), ({}, 60)])
async def test_a_list_lasts_until_its_hint_or_the_setting(sandbox, monkeypatch, keys, seconds):
    real = time.time
    async with people_server() as up:
        for later, reads in ((0, 1), (seconds - 5, 1), (seconds + 1, 2)):
            monkeypatch.setattr(time, "time", lambda later=later: real() + later)
            async with opened(
                sandbox, s={"url": up.url, "headers": {"X-User": "a"}, **keys}
            ) as env:
                assert await uris(env) == ["doc://a"]
            assert sum("resources/list" in request for request in up.seen) == reads


async def test_a_uri_with_a_credential_reaches_no_cache(sandbox):
    key = "sesame-0123456789abcdef"
    entry = Fake(sandbox, results_file=with_resources(sandbox, key)).entry(env={"API_KEY": key})
    async with opened(sandbox, s=entry) as env:
        assert await uris(env) == [f"doc://{key}"]
        await stopped(env)
        files = [file for file in env.paths.cache.rglob("*") if file.is_file()]
    assert files and not [file for file in files if key.encode() in file.read_bytes()]


async def test_a_resource_that_no_cached_list_has_is_still_found(sandbox):
    entry = Fake(sandbox, results_file=with_resources(sandbox, "old")).entry()
    async with opened(sandbox, s=entry) as env, connected(await env.mcp_serve()) as client:
        await client.list_resources()
        await stopped(env)
        with_resources(sandbox, "a")
        assert (await client.read_resource("doc://a")).contents[0].text == "Hello."


async def test_the_lists_of_a_server_that_asks_for_roots_are_kept_for_those_roots(sandbox):
    up = Upstream(sandbox, keeps_roots_at=["list"])
    for root, starts in (("a", 1), ("b", 2), ("a", 2), ("b", 2)):

        async def roots(root=root):
            return [{"uri": f"file:///{root}"}]

        async with opened(sandbox, s=up.entry()) as env:
            await env.mcp_set_roots(roots)
            assert await uris(env) == ["doc://a", "doc://b"]
        assert up.count("start") == starts


async def test_a_completion_starts_no_server_that_has_none(sandbox):
    fake = Fake(sandbox)
    async with opened(sandbox, s=fake.entry()) as env:
        await env.tools()
        await stopped(env)
        ref, typed = {"type": "ref/prompt", "name": "s__p0"}, {"name": "a", "value": ""}
        assert await env.mcp_complete("s", ref, typed) == {"values": []}
    assert fake.count("start") == 1


async def test_searches_ask_a_running_server_again_only_after_a_call(sandbox, monkeypatch):
    """The SDKs send `ttlMs: 0`. Nor does a broken server make a search ask the others."""
    monkeypatch.setattr("hostcore_mcp.server._RECENT_LIVE_SECONDS", 600)
    server, broken = sdk_server(), {"command": str(sandbox.root / "none")}
    async with listening(server.streamable_http_app()) as origin:
        async with opened(sandbox, s={"url": f"{origin}/mcp"}, broken=broken) as env:
            assert await found(env, "add") == ["s__add"]
            server.add_tool(lambda: None, "otter")
            assert await found(env, "otter") == []
            await env.tool_call("s__add", {"a": 1, "b": 2})
            assert await found(env, "otter") == ["s__otter"]
