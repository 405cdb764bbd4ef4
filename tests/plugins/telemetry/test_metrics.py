"""Prometheus metrics: what they count, and that no caller can choose or multiply their labels."""

import asyncio
import gc
import subprocess
import sys
from contextlib import suppress
from urllib.parse import urlsplit

import httpx2
import pytest

from hostcore import HostcoreError, Principal, Tool, ToolContext
from hostcore_hookspecs.api.telemetry import Metrics
from hostcore_telemetry.metrics import MOST_NAMES
from support import eventually
from support.chat import INPUT_TOKENS, OUTPUT_TOKENS, OpenAIChat
from support.forge import doubler
from support.plugins import plugin
from support.policies import policy  # noqa: F401
from support.prometheus import check_metrics, samples, scraping, total
from support.proxying import Upstream
from support.serving import connected

USES = "hostcore_uses_total"


def scrape(env, named=True):
    return env.service(Metrics).render(named=named).decode()


async def attempt(env, name, context=None, **args):
    with suppress(HostcoreError):
        await env.tool_call(name, args, context)


async def test_uses_are_counted_and_timed_by_outcome_server_and_name(sandbox, kit):
    settings = {"mcp": {"up": Upstream(sandbox).entry()}}
    async with sandbox.open(plugins=kit, settings=settings) as env:
        assert [each.value for each in samples(scrape(env), USES)] == [0, 0, 0]
        await attempt(env, "fail")  # Refused before it has ever run.
        await attempt(env, "fail", text="x")
        for name, args in [("add", {"a": 1}), ("add", {"a": 2}), ("up__plain", {})]:
            await env.tool_call(name, args)
        await env.mcp_prompt("up__see")
        text = scrape(env)
    keys = ("kind", "server", "name", "outcome")
    assert {tuple(map(s.labels.get, keys)): s.value for s in samples(text, USES) if s.value} == {
        ("tool", "", "fail", "refused"): 1,
        ("tool", "", "fail", "failed"): 1,
        ("tool", "", "add", "ok"): 2,
        ("tool", "up", "up__plain", "ok"): 1,
        ("prompt", "up", "", "ok"): 1,
    }
    assert total(text, "hostcore_use_duration_seconds_count", name="add") == 2
    assert total(text, "hostcore_use_duration_seconds_sum", name="up__plain") > 0
    check_metrics(text)


async def test_nothing_that_a_caller_wrote_is_a_label(sandbox, kit, policy):  # noqa: F811
    policy("deny_tools: ['*drop*']")
    settings = {"mcp": {"up": Upstream(sandbox).entry()}, "forge": {"enabled": True}}
    async with sandbox.open(plugins=kit, settings=settings) as env:
        env.service(Metrics)
        who = ToolContext(principal=Principal("own-ann"), client="own-app", session_id="own-1")
        for name in ("own_a", "own_drop", "up__own_b"):
            await attempt(env, name, who)
        await env.forge.register(doubler("own_forged"), context=who)
        await env.tool_call("own_forged", doubler()["tests"][0]["input"], who)
        await env.mcp_prompt("up__own_c")  # This server answers to any name.
        async with connected(await env.mcp_serve()) as client:
            await client.read_resource((await client.list_resources()).resources[-1].uri)
            with suppress(Exception):
                await client.call_tool("own_d")
        text = scrape(env)
    assert "own" not in text and "://" not in text
    assert total(text, USES, name="(other)", outcome="refused") == 4
    assert total(text, USES, name="(other)", outcome="ok") >= 1
    assert total(text, USES, kind="resource", outcome="ok") == 1


async def test_an_excess_of_names_folds_into_one(sandbox):
    async def nothing() -> None:
        pass

    tools = [Tool(f"t{n}", nothing, "Do nothing.") for n in range(MOST_NAMES + 5)]
    async with sandbox.open(plugins=[plugin(tools=tools)]) as env:
        env.service(Metrics)
        for each in [*tools, tools[0]]:
            await env.tool_call(each.name)
        counts = {s.labels["name"]: s.value for s in samples(scrape(env), USES, outcome="ok")}
    assert (len(counts), counts["(other)"], counts["t0"]) == (MOST_NAMES + 1, 5, 2)


async def test_totals_have_no_names(sandbox, kit):
    async with sandbox.open(plugins=kit) as env:
        env.service(Metrics)
        await env.tool_call("add", {"a": 1})
        await env.tool_call("echo", {"text": "x"})
        text = scrape(env, named=False)
    assert "name=" not in text and "server=" not in text
    assert [s.value for s in samples(text, USES, outcome="ok")] == [2]
    assert [s.value for s in samples(text, "hostcore_use_duration_seconds_bucket", le="+Inf")] == [
        2
    ]
    check_metrics(text)


async def test_a_call_is_in_flight_until_it_is_cancelled(sandbox, kit):
    async with sandbox.open(plugins=kit) as env:
        env.service(Metrics)
        call = asyncio.ensure_future(env.tool_call("wait"))
        await eventually(lambda: total(scrape(env), "hostcore_uses_in_flight", kind="tool") == 1)
        call.cancel()
        await asyncio.wait([call])
        assert total(scrape(env), "hostcore_uses_in_flight") == 0
        assert total(scrape(env), USES, outcome="failed") == 1


async def test_a_models_tokens_are_counted(sandbox):
    chat = OpenAIChat("One.", "Two.")
    try:
        async with sandbox.open(settings={"providers": {"ai": chat.endpoint()}}) as env:
            env.service(Metrics)
            agent = await env.agent_create("ai/m")
            await agent.run("Hello")
            await agent.run("Again")
            with pytest.raises(HostcoreError):
                await (await env.agent_create("made/up")).run("Hello")
            text = scrape(env)
    finally:
        chat.stop()
    tokens = samples(text, "hostcore_model_tokens_total", name="ai/m")
    assert {s.labels["type"]: s.value for s in tokens} == {
        "input": 2 * INPUT_TOKENS,
        "output": 2 * OUTPUT_TOKENS,
    }
    assert total(text, USES, kind="model") == 3 and "made" not in text


async def test_a_bad_policy_shows_until_it_is_mended(sandbox, policy):  # noqa: F811
    async with sandbox.open() as env:
        for text, is_bad in (("deny_tools: [a]", 0), ("deny_tools: [", 1), ("deny_tools: []", 0)):
            policy(text)
            env.settings_store.reload()
            assert [s.value for s in samples(scrape(env), "hostcore_policy_error")] == [is_bad]


WORKER = """
import asyncio, sys
import prometheus_client
from hostcore import Env
from hostcore_hookspecs.api.telemetry import Metrics

async def wait() -> None:
    await asyncio.sleep(600)

async def quick() -> None:
    pass

async def main():
    async with await Env.open() as env:
        env.service(Metrics)
        prometheus_client.Counter("strangers", "Another library's.").inc()
        env.tool_add("wait", wait)
        env.tool_add("quick", quick)
        waiting = asyncio.ensure_future(env.tool_call("wait"))
        await asyncio.sleep(0)
        await env.tool_call("quick")
        print(flush=True)
        await waiting

asyncio.run(main())
"""


async def test_workers_add_up_and_a_dead_one_has_nothing_in_flight(sandbox, monkeypatch):
    import prometheus_client  # noqa: F401  Before the variable, so this process writes no files.

    (folder := sandbox.root / "metrics").mkdir()
    monkeypatch.setenv("PROMETHEUS_MULTIPROC_DIR", str(folder))
    command = [sys.executable, "-c", WORKER]
    workers = [subprocess.Popen(command, cwd=sandbox.project, stdout=subprocess.PIPE) for _ in "ab"]
    try:
        assert all(worker.stdout.readline() for worker in workers)
        async with sandbox.open() as env:
            for in_flight, worker in zip((2, 1), workers, strict=True):
                text = scrape(env)
                assert total(text, "hostcore_uses_in_flight") == in_flight
                assert total(text, USES, name="quick") == 2
                assert total(text, "hostcore_use_duration_seconds_count", name="quick") == 2
                worker.kill()
                worker.wait()
            assert "strangers" not in text
            check_metrics(text)
            check_metrics(scrape(env, named=False))
    finally:
        for worker in workers:
            worker.kill()
            worker.communicate()


async def test_prometheus_scrapes_a_server(sandbox, kit):
    async with sandbox.open(plugins=kit) as env:
        listener = await env.mcp_serve()
        token = listener.headers["Authorization"].split()[1]
        async with scraping(sandbox.root, [urlsplit(listener.url).netloc], token) as query:
            async with connected(listener) as client:
                await client.call_tool("add", {"a": 1})
            [(labels, count)] = await query(f'{USES}{{name="add"}}')
        assert (labels["outcome"], count) == ("ok", 1)
        async with httpx2.AsyncClient(verify=False) as http:
            anonymous = await http.get(listener.url.replace("/mcp", "/metrics"))
        assert total(anonymous.text, USES) == 1 and '"add"' not in anonymous.text


async def test_a_counted_use_frees_its_arguments_without_the_garbage_collector(sandbox, kit):
    text = "large" * 1000
    before = sys.getrefcount(text)
    async with sandbox.open(plugins=kit) as env:
        scrape(env)
        await env.tool_call("echo", {"text": "first"})
        gc.disable()
        try:
            await env.tool_call("echo", {"text": "hi", "password": text})
            await eventually(lambda: sys.getrefcount(text) == before)
        finally:
            gc.enable()
