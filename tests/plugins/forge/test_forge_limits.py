"""Each quota in the settings, at its default, and each fixed limit: reached, then overstepped."""

import asyncio

import pytest

from hostcore import (
    ForgeError,
    ForgeLimitError,
    HostcoreError,
    ToolContext,
    ToolFailedError,
    ToolRefusedError,
)
from support import eventually
from support.forge import coded, composed, doubler, inverter


@pytest.fixture
async def env(open_env):
    return await open_env(enabled=True)


@pytest.mark.parametrize(("tier", "most"), [("session", 10), ("agent", 50)])
async def test_a_full_scope_refuses_one_more_until_there_is_room(env, tier, most):
    key, mine = f"forge.max_{tier}_tools", {f"{tier}_id": "mine"}
    for n in range(most):
        await env.forge.register(doubler(f"t{n}"), **mine)
    await env.forge.demote("t0")
    with pytest.raises(ForgeLimitError, match=f"may have {most} forged tools.*{key}"):
        await env.forge.register(doubler(), **mine)
    await env.forge.register(doubler(), **{f"{tier}_id": "another"})

    env.settings_store.set(key, most + 1, scope="explicit")
    await env.forge.register(doubler(), **mine)
    env.settings_store.set(key, 0, scope="explicit")
    await env.forge.upsert(doubler("t1", description="Replaced."), **mine)
    with pytest.raises(ForgeLimitError):
        await env.forge.register(doubler("first"), **{f"{tier}_id": "new"})
    assert len(await env.forge.list(**mine)) == most + 1


async def test_a_model_over_its_quota_is_refused_before_any_test_runs(open_env):
    env, ran = await open_env(enabled=True, max_session_tools=1), []
    env.tool_add("mark", lambda: ran.append(1))
    marking = composed("marking", [{"tool": "mark"}], {}, None)
    context = ToolContext(session_id="s", from_model=True)
    await env.tool_call("forge_tool", doubler(), context)
    with pytest.raises(ToolFailedError, match="no room for 'marking'"):
        await env.tool_call("forge_tool", marking, context)
    assert ran == []


async def test_the_fifth_failure_in_a_row_suspends(env):
    context = ToolContext(session_id="s")
    await env.forge.register(inverter(), context=context)
    for _ in range(5):
        with pytest.raises(ToolFailedError):
            await env.tool_call("invert", {"n": 0}, context)
    with pytest.raises(ToolRefusedError, match="5 failures in a row"):
        await env.tool_call("invert", {"n": 1}, context)


@pytest.mark.parametrize(
    "setting",
    [
        {"max_session_tools": -1},
        {"max_failures": 0},
        {"code_seconds": 0},
        {"code_megabytes": 2**50},
    ],
)
async def test_a_quota_that_cannot_hold_is_refused(open_env, setting):
    with pytest.raises(HostcoreError, match=next(iter(setting))):
        await open_env(**setting)


async def test_names_ids_and_reasons_have_a_length(env):
    await env.forge.register(doubler("n" * 64), session_id="s" * 200)
    assert (await env.forge.suspend("n" * 64, "r" * 1001)).reason == "r" * 999 + "…"
    with pytest.raises(ForgeError, match="up to 64"):
        await env.forge.register(doubler("n" * 65))
    with pytest.raises(ForgeError, match="1 to 200"):
        await env.forge.register(doubler(), session_id="s" * 201)


async def test_the_thirty_third_code_call_waits_its_turn(env):
    waiting, gate = [], asyncio.Event()

    async def wait() -> None:
        waiting.append(1)
        await gate.wait()

    env.tool_add("wait", wait, safe=True)
    code = "def run(really=True): return wait() if really else None"
    await env.forge.register(coded("waiting", code, {"really": False}, None, tools=["wait"]))
    calls = asyncio.gather(*(env.tool_call("waiting") for _ in range(33)))
    await eventually(lambda: len(waiting) >= 32)
    await asyncio.sleep(0.2)
    assert len(waiting) == 32
    gate.set()
    assert await calls == [None] * 33
