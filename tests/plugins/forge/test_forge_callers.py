"""Whose failures suspend a tool that several sessions reach."""

import pytest

from hostcore import Principal, ToolContext, ToolFailedError
from support.forge import inverter
from support.serving import connected, error_of


async def fail(env, **who):
    with pytest.raises(ToolFailedError):
        await env.tool_call("invert", {"n": 0}, ToolContext(agent_id="a", **who))


@pytest.mark.parametrize("tier", ["shared", "agent"])
@pytest.mark.parametrize("session", ["s", None])
async def test_one_caller_suspends_it_for_nobody_from_any_number_of_envs(
    open_env, database, tier, session
):
    envs = [await open_env(database, max_failures=2) for _ in range(2)]
    await envs[0].forge.register(inverter(), tier=tier, agent_id="a")
    for n in range(6):
        await fail(envs[n % 2], session_id=session)
    other = ToolContext(session_id="other", agent_id="a")
    assert await envs[0].tool_call("invert", {"n": 1}, other) == 1
    assert (await envs[0].forge.usage("invert"))[:3] == (7, 1, 6)


async def test_enough_callers_in_a_row_suspend_it(open_env, database):
    env, other = [await open_env(database, max_failures=3) for _ in range(2)]
    await env.forge.register(inverter())
    for session in "abab":
        await fail(env, session_id=session)
    await other.tool_call("invert", {"n": 1})
    for session in "cacac":
        await fail(env, session_id=session)
    await fail(other, session_id="c")
    assert await env.forge.is_active("invert")
    await fail(other, principal=Principal("bob"))
    assert (await env.forge.state("invert"))[:2] == ("suspended", "3 failures in a row")
    await env.forge.remove("invert")
    assert database.sql("SELECT id FROM hostcore_forge_writers WHERE id LIKE 'failed%'") == []


async def test_failures_that_had_to_wait_are_still_one_callers(open_env, database):
    env = await open_env(database, max_failures=3)
    await env.forge.register(inverter())
    with database.failing("INSERT", "writers"):
        for session in "aaabbb":
            await fail(env, session_id=session)
        await env.close()
    later = await open_env(database, max_failures=3)
    await fail(later, session_id="a")
    await fail(later, session_id="b")
    assert await later.forge.is_active("invert")
    await fail(later, session_id="c")
    assert not await later.forge.is_active("invert")


async def test_a_served_client_without_a_session_is_one_caller(open_env):
    env = await open_env(max_failures=2)
    await env.forge.register(inverter())
    async with await env.mcp_serve(stateless=True) as listener, connected(listener) as client:
        for _ in range(4):
            assert "ZeroDivisionError" in await error_of(client, "invert", n=0)
    assert await env.forge.is_active("invert")
