import asyncio

import pytest

from hostcore import ForgeError
from hostcore_forge.storage import writes
from support.forge import doubler


@pytest.fixture
async def env(env, database, monkeypatch):
    """With five old entries and five old effects, which take several batches."""
    monkeypatch.setattr(writes, "PRUNED_AT_ONCE", 3)
    await env.forge.register(doubler())
    for _ in range(2):
        await env.forge.suspend("double")
        await env.forge.reactivate("double")
    for _ in range(5):
        await env.forge.record_effect("double", "old")
    for log in ("audit", "effects"):
        database.sql(f"UPDATE hostcore_forge_{log} SET at = '2020-01-01'")
    return env


async def test_only_a_prune_deletes_from_the_logs_and_only_what_is_old(env):
    await env.forge.register(doubler("newer"))
    await env.forge.record_effect("double", "new")
    await env.tool_call("double", {"n": 1})
    tools = await env.forge.list()
    assert await env.forge.prune(days=30) == 10
    entries = await env.forge.audit(limit=10**30)
    assert [(entry.name, entry.event) for entry in entries] == [
        ("newer", "register"),
        ("", "prune"),
    ]
    assert entries[1].details["before"] < entries[0].at
    assert [effect.action for effect in await env.forge.effects()] == ["new"]
    assert await env.forge.list() == tools


async def test_an_emptied_log_numbers_on_and_keeps_what_dates_a_session(env):
    await env.forge.register(doubler("mine"), session_id="s")
    assert await env.forge.prune(days=0) == 10
    assert [(e.id, e.event) for e in await env.forge.audit()] == [(6, "register"), (7, "prune")]


async def test_a_cancelled_prune_is_in_the_log_and_can_be_run_again(env):
    pruning = asyncio.create_task(env.forge.prune(days=1))
    while "prune" not in [entry.event for entry in await env.forge.audit()]:
        pass
    pruning.cancel()
    assert await env.forge.effects()
    await env.forge.prune(days=1)
    assert [entry.event for entry in await env.forge.audit()] == ["prune", "prune"]
    assert await env.forge.effects() == []


@pytest.mark.parametrize("days", [-1, float("nan"), 10**9])
async def test_an_impossible_age_is_refused(open_env, days):
    with pytest.raises(ForgeError, match="Give 0 to 36,500"):
        await (await open_env()).forge.prune(days=days)
