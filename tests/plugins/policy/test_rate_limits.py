"""Rate limits and the cap on concurrent calls, in memory and in Redis."""

# ruff: noqa: F811
import asyncio
import json
import re
import signal
import sys
import time
from contextlib import suppress

import pytest
import redis
from hypothesis import given, settings
from hypothesis import strategies as st

from hostcore import PolicyError, Principal, RefusedError, ToolContext, ToolFailedError
from hostcore_hookspecs.api.limits import LimitError, Limits
from hostcore_policy import limits_redis
from support import eventually
from support.activity import written
from support.mcp_servers import Fake
from support.redis_server import PASSWORD, redis_server  # noqa: F401
from support.serving import both_revisions, connected, error_of, text_of, write_skill

TOOLS = """
import asyncio
from pathlib import Path
from hostcore import ToolContext, tool

@tool
async def one(n: int = 1):
    return n

@tool
async def two():
    return 2

@tool
async def fail():
    raise ValueError("no")

@tool
async def hold(context: ToolContext):
    (context.env.folder / f"held-{context.principal.id}").touch()
    await asyncio.sleep(600)

@tool
async def outer(context: ToolContext):
    calls = context.env.tool_call("one", {}, context), context.env.tool_call("one")
    return sum(await asyncio.gather(*calls))

@tool
def outer_in_thread(context: ToolContext):
    return context.wait(context.env.tool_call("outer"))
"""
ADA, BOB = (ToolContext(principal=Principal(name), client="test") for name in ("ada", "bob"))


@pytest.fixture(autouse=True)
def tools(sandbox):
    sandbox.write("user/tools/some.py", TOOLS)


@pytest.fixture(params=["memory", "redis"])
def store(request, sandbox):
    """`store(**settings)` writes the section `limits`."""
    url = request.param == "redis" and {"redis_url": request.getfixturevalue("redis_server").url}
    configure(sandbox, **url or {})
    return lambda **more: configure(sandbox, **url or {}, **more)


def configure(sandbox, **limits):
    sandbox.write("user/settings.yaml", json.dumps({"limits": limits}))


async def refusal(env, name="one", context=ADA):
    with pytest.raises(LimitError) as caught:
        await env.tool_call(name, {}, context)
    return caught.value


async def passed(env, name, times, context=ADA):
    calls = (env.tool_call(name, {}, context) for _ in range(times))
    outcomes = await asyncio.gather(*calls, return_exceptions=True)
    assert all(isinstance(each, int | LimitError) for each in outcomes), outcomes
    return sum(isinstance(each, int) for each in outcomes)


async def until_passed(env):
    async with asyncio.timeout(30):
        while not await passed(env, "one", 1):
            await asyncio.sleep(0.05)


async def holding(env, sandbox):
    (mark := sandbox.project / "held-ada").unlink(missing_ok=True)
    task = asyncio.create_task(env.tool_call("hold", {}, ADA))
    await eventually(mark.exists)
    return task


async def stop(task):
    task.cancel()
    with suppress(asyncio.CancelledError):
        await task


async def test_each_person_has_a_count_and_is_told_when_to_retry(sandbox, policy, store):
    policy("rate_limits: [{id: calm, tool: '*', per_principal: 3/hour}]")
    async with sandbox.open() as env:
        assert await passed(env, "one", 20) == 3
        error = await refusal(env, "two")
        assert await passed(env, "one", 20, BOB) == 3
    assert 3500 < error.retry_after <= 3600
    assert re.search(rf"3 per hour.*'calm'.*line 1.*Retry in {error.retry_after} s", str(error))
    [record] = [each for each in written(sandbox) if each["name"] == "two"]
    assert (record["outcome"], record["rule"]) == ("refused", "calm")


async def test_a_retry_at_the_stated_time_passes(sandbox, policy, store):
    policy("rate_limits: [{tool: one, per_principal: 1/second}]")
    async with sandbox.open() as env:
        outcomes = await asyncio.gather(
            *(env.tool_call("one", {}, ADA) for _ in range(5)), return_exceptions=True
        )
        await asyncio.sleep(max(getattr(each, "retry_after", 0) for each in outcomes))
        assert await env.tool_call("one", {}, ADA) == 1


async def test_a_refused_call_uses_up_nothing(sandbox, policy, store):
    policy("""
        rules: [{effect: deny, tool: fail}]
        rate_limits:
          - {tool: "*", per_principal: 10/hour}
          - {tool: "*", per_principal: 10 per hour, id: again}
          - {tool: one, per_principal: 2/day; 100/hour}
    """)
    async with sandbox.open() as env:
        for name, args in [("fail", {}), ("one", {"n": "x"})] * 3:
            with pytest.raises(RefusedError):
                await env.tool_call(name, args, ADA)
        assert await passed(env, "one", 30) == 2
        assert [await passed(env, "two", 1) for _ in range(9)] == [1] * 8 + [0]
        assert (await refusal(env)).retry_after > 3600  # The longest of the waits.


async def test_edits_apply_at_once_and_keep_the_other_counts(sandbox, policy, store):
    one, two = (f"{{tool: {name}, per_principal: 1/hour}}" for name in ("one", "two"))
    async with sandbox.open() as env:
        for text, expected in [
            ("", [2, 2]),
            (f"rate_limits: [{one}]", [1, 2]),
            (f"deny_tools: [x]\nrate_limits: [{two}, {one}]", [0, 1]),
            ("", [2, 2]),
        ]:
            policy(text)
            env.settings_store.reload()
            assert [await passed(env, name, 2) for name in ("one", "two")] == expected


async def test_a_member_that_is_not_awaited_is_limited_too(sandbox, policy, store):
    write_skill(sandbox, "review")
    policy("rate_limits: [{kind: skill, per_principal: 1/hour}]")
    async with sandbox.open() as env:
        env.skill_load("review")
        with pytest.raises(LimitError):
            env.skill_load("review")
        with pytest.raises(LimitError, match="1 per hour"):
            await asyncio.to_thread(env.skill_load, "review")
        assert await passed(env, "one", 3) == 3


async def test_a_second_name_for_a_server_has_the_same_count(sandbox, policy):
    entry = Fake(sandbox).entry()
    sandbox.write("user/settings.yaml", json.dumps({"mcp": {"tracker": entry, "t2": entry}}))
    policy("rate_limits: [{server: tracker, per_principal: 1/hour}]")
    async with sandbox.open() as env:
        await env.tool_call("tracker__echo", {"text": "a"})
        with pytest.raises(LimitError):
            await env.tool_call("t2__echo", {"text": "a"})


@both_revisions
async def test_a_served_client_reads_the_refusal(sandbox, policy, mode):
    policy("rate_limits: [{tool: one, per_principal: 1/minute}]")
    async with sandbox.open() as env, connected(await env.mcp_serve(), mode) as client:
        assert await text_of(client, "one") == "1"
        assert re.search(r"Retry in \d+ s", await error_of(client, "one"))


async def test_the_cap_is_each_persons_and_every_end_frees_a_slot(sandbox, store):
    store(concurrent_calls=2)
    async with sandbox.open() as env:
        first, second = await holding(env, sandbox), await holding(env, sandbox)
        assert (await refusal(env)).rule == "limits.concurrent_calls"
        assert await passed(env, "one", 1, BOB) == 1
        await stop(first)
        for _ in range(20):
            with pytest.raises(ToolFailedError):
                await env.tool_call("fail", {}, ADA)
            assert await env.tool_call("one", {}, ADA) == 1
        await stop(second)


async def test_inner_calls_count_in_rates_but_take_no_slot(sandbox, policy, store):
    policy("""
        locked: {limits.concurrent_calls: 1}
        rate_limits: [{tool: one, per_principal: 5/hour}]
    """)
    store(concurrent_calls=50)
    async with sandbox.open() as env:
        assert await env.tool_call("outer", {}, ADA) == 2
        assert await env.tool_call("outer_in_thread", {}, ADA) == 2
        held = await holding(env, sandbox)
        assert (await refusal(env)).rule == "limits.concurrent_calls"
        await stop(held)
        assert [await passed(env, "one", 1) for _ in range(2)] == [1, 0]
        assert await passed(env, "two", 1) == 1


@pytest.mark.parametrize(
    "rate",
    ["fast", "100", "0/minute", "5/0 minutes", "-1/hour", "1/week", "1.5/second", "1/9 year"],
)
async def test_a_bad_rate_stops_the_start(sandbox, policy, rate):
    policy(f"rate_limits:\n  - tool: one\n    per_principal: '{rate}'")
    with pytest.raises(PolicyError, match=r"line 3: .* is not a rate. Write one such as 100/min"):
        await sandbox.open()


def test_no_count_is_ever_passed_or_wasted(sandbox, policy):
    policy("""
        rate_limits: [{tool: "*", per_principal: 5/day}, {tool: one, per_principal: 2/day}]
    """)
    people = map(str, range(10**6))

    @settings(max_examples=25)
    @given(st.lists(st.sampled_from(["one", "two"]), max_size=9))
    def check(names):
        context, ran = ToolContext(principal=Principal(next(people))), []
        for name in names:
            if len(ran) < 5 and (name == "two" or ran.count("one") < 2):
                env.tool_call(name, {}, context)
                ran.append(name)
            else:
                with pytest.raises(LimitError):
                    env.tool_call(name, {}, context)

    with sandbox.open_sync() as env:
        check()


async def test_replicas_share_their_counts(sandbox, policy, redis_server, monkeypatch):
    monkeypatch.setattr(limits_redis, "LEASE_SECONDS", 2)
    file = sandbox.write("redis-url", redis_server.url)
    limits = {"redis_url": "${secret:redis}", "concurrent_calls": 50}
    secrets = {"redis": {"file": str(file)}}
    sandbox.write("user/settings.yaml", json.dumps({"limits": limits, "secrets": secrets}))
    policy("rate_limits: [{tool: '*', per_principal: 12/hour}, {tool: one, per_principal: 5/day}]")
    async with sandbox.open(lazy=False) as first, sandbox.open() as second:
        assert first is not second
        assert sum(await asyncio.gather(passed(first, "one", 20), passed(second, "one", 20))) == 5
        assert sum([await passed(env, "two", 1) for env in (first, second) * 5]) == 7


HOLDER = """
import sys
from hostcore import Env, Principal, ToolContext
from hostcore_policy import limits_redis

limits_redis.LEASE_SECONDS = 2
with Env.open_sync(".") as env:
    env.tool_call("hold", {}, ToolContext(principal=Principal("ada")))
"""


async def test_a_slot_lasts_as_long_as_its_replica(sandbox, redis_server):
    configure(sandbox, redis_url=redis_server.url, concurrent_calls=1)
    replica = await asyncio.create_subprocess_exec(
        sys.executable, "-c", HOLDER, cwd=sandbox.project
    )
    try:
        async with sandbox.open() as env:
            await eventually((sandbox.project / "held-ada").exists)
            await asyncio.sleep(2.2)
            assert (await refusal(env)).rule == "limits.concurrent_calls"
            replica.kill()
            await until_passed(env)
    finally:
        with suppress(ProcessLookupError):
            replica.kill()
        await replica.wait()


@pytest.mark.parametrize("fault", ["down", "mute", "full"])
async def test_without_redis_limited_calls_are_refused_until_it_is_back(
    sandbox,
    policy,
    redis_server,
    fault,
    caplog,
):
    configure(sandbox, redis_url=redis_server.url)
    policy("rate_limits: [{tool: one, per_principal: 1000/hour}]")
    with redis.from_url(redis_server.url) as admin:
        begin, end = {
            "down": (redis_server.stop, redis_server.start),
            "mute": [
                lambda number=number: redis_server.process.send_signal(number)
                for number in (signal.SIGSTOP, signal.SIGCONT)
            ],
            "full": [lambda most=most: admin.config_set("maxmemory", most) for most in (1, 0)],
        }[fault]
        async with sandbox.open() as env:
            assert await passed(env, "one", 1) == 1
            assert await env.service(Limits).is_ready()
            begin()
            began, waiting = time.monotonic(), asyncio.create_task(passed(env, "one", 200))
            assert await passed(env, "two", 1) == 1
            assert not waiting.done()
            assert await waiting == 0
            assert time.monotonic() < began + 10
            assert (await refusal(env)).rule == "limits unavailable"
            assert not await env.service(Limits).is_ready()
            end()
            await until_passed(env)
            assert await env.service(Limits).is_ready()
    assert "refused until the Redis" in caplog.text
    assert PASSWORD not in caplog.text


async def test_a_stalled_loop_is_not_taken_for_a_mute_redis(sandbox, redis_server, monkeypatch):
    monkeypatch.setattr(limits_redis, "_REPLY_SECONDS", 0.3)
    configure(sandbox, redis_url=redis_server.url, concurrent_calls=5)
    async with sandbox.open() as env:
        await until_passed(env)
        redis_server.process.send_signal(signal.SIGSTOP)
        call = asyncio.create_task(passed(env, "one", 1))
        await asyncio.sleep(0.05)
        redis_server.process.send_signal(signal.SIGCONT)
        time.sleep(0.7)
        assert await call == 1


def test_a_sync_program_counts_in_a_redis_on_a_socket_and_frees_its_slot(sandbox, redis_server):
    configure(sandbox, redis_url=redis_server.socket_url, concurrent_calls=1)
    for _ in range(2):
        with sandbox.open_sync() as env:
            assert [env.tool_call("one") for _ in range(3)] == [1] * 3


async def test_a_wrong_url_is_explained_and_not_quoted(sandbox, caplog):
    configure(sandbox, redis_url=f"redis://:{PASSWORD}/x@127.0.0.1:1", concurrent_calls=1)
    async with sandbox.open() as env:
        assert (await refusal(env)).rule == "limits unavailable"
    assert "Percent-encode" in caplog.text
    assert PASSWORD not in caplog.text


async def test_a_worker_never_counts_alone(sandbox, policy):
    async with sandbox.open() as env:
        env.service(Limits).require_shared()
        policy("rate_limits: [{tool: one, per_principal: 5/hour}]")
        env.settings_store.reload()
        assert [await passed(env, name, 1) for name in ("one", "two")] == [0, 1]
        assert "Set limits.redis_url" in "".join(env.problems)
