import asyncio

import pytest

from hostcore import (
    EnvClosedError,
    ForgeError,
    ForgeLimitError,
    NotFoundError,
    ToolContext,
    ToolFailedError,
    ToolNotFoundError,
    ToolRefusedError,
)
from support.forge import Arithmetic, composed, doubler, inverter


def names(tools):
    return [tool.name for tool in tools]


async def test_tiers_are_listed_and_offered_by_scope(env):
    forge = env.forge
    await forge.register(doubler("mine"), session_id="s1", agent_id="a1")
    await forge.register(doubler("ours"), agent_id="a1")
    await forge.register(doubler("everyones"))
    await forge.register(doubler("theirs"), session_id="s2")

    assert [t.tier for t in await forge.list()] == ["session", "agent", "shared", "session"]
    assert names(await forge.list("session")) == ["mine", "theirs"]
    assert names(await forge.list("session", session_id="s2")) == ["theirs"]
    assert names(await forge.list(agent_id="a1")) == ["ours", "everyones"]

    async def offered(**ids):
        tools = await env.tools(context=ToolContext(**ids))
        return {name for name, info in tools.items() if info.origin == "forge"}

    assert await offered() == {"everyones"}
    assert await offered(session_id="s1", agent_id="a1") == {"mine", "ours", "everyones"}
    assert await offered(session_id="s2", agent_id="a2") == {"theirs", "everyones"}
    assert await env.tool_call("mine", {"n": 4}, ToolContext(session_id="s1")) == 8
    with pytest.raises(ToolNotFoundError):
        await env.tool_call("mine", {"n": 4}, ToolContext(session_id="s2", agent_id="a1"))


async def test_limits_hold_between_tasks_and_at_promotion(open_env, database):
    forge = (await open_env(database, max_agent_tools=1)).forge
    attempts = (forge.register(doubler(f"t{n}"), session_id="s", agent_id="a") for n in range(14))
    outcomes = await asyncio.gather(*attempts, return_exceptions=True)
    assert sum(isinstance(outcome, ForgeLimitError) for outcome in outcomes) == 4
    first, second, *rest = await forge.list()
    assert len(rest) == 8

    await forge.promote(first.id)
    with pytest.raises(ForgeLimitError, match=r"forge\.max_agent_tools"):
        await forge.promote(second.id)
    await forge.register(doubler("fits_now"), session_id="s")


async def test_no_caller_reaches_two_tools_of_one_name(env):
    forge = env.forge
    one = await forge.register(doubler(), session_id="s1", agent_id="a")
    two = await forge.register(doubler(), session_id="s2")
    for scope in ({}, {"agent_id": "a"}, {"session_id": "s1"}):
        with pytest.raises(ForgeError, match="exists"):
            await forge.register(doubler(), **scope)
    for taken in ("add", "forge_tool"):
        with pytest.raises(ForgeError, match="exists"):
            await forge.register(inverter(taken))
    with pytest.raises(ForgeError, match="exists"):
        await forge.promote(one.id, "shared")
    with pytest.raises(ForgeError, match="has the id"):
        await forge.register(doubler("other"), id=one.id)
    with pytest.raises(ForgeError, match=f"Give an id: {one.id}.*{two.id}"):
        await forge.suspend("double")
    assert await forge.is_active(one.id)


async def test_promotion_goes_upward_only(env):
    forge = env.forge
    await forge.register(doubler(), session_id="s", agent_id="a")
    assert (await forge.promote("double"))[2:5] == ("agent", None, "a")
    for tier in ("session", "agent"):
        with pytest.raises(ForgeError, match="upward"):
            await forge.promote("double", tier)
    assert await forge.cleanup_session("s") == 0
    assert (await forge.promote("double"))[2:5] == ("shared", None, None)
    assert "double" in await env.tools()


async def test_a_good_record_makes_a_tool_eligible_but_only_the_host_shares(env):
    forge = env.forge
    await forge.register(doubler(), session_id="s", agent_id="a")
    for success in (True, True, False, True):
        await forge.record_use("double", success=success, seconds=2)
    with pytest.raises(ForgeError, match="not eligible"):
        await forge.promote("double", by="library")

    await forge.record_use("double", success=True, seconds=7)
    tool = await forge.get("double")
    assert tool.eligible
    assert tool.usage[:5] == (5, 4, 1, 3, 0.8)
    assert tool.usage.last_used_at > tool.created_at
    assert (await forge.promote("double", by="library")).tier == "agent"
    with pytest.raises(ForgeError, match="Only the host"):
        await forge.promote("double", by="library")


async def test_auto_promotion_stops_at_the_agent(open_env, database):
    env = await open_env(database, auto_promote=True, promotion_uses=2)
    context = ToolContext(session_id="s", agent_id="a")
    await env.forge.register(doubler(), context=context)
    tiers = []
    for _ in range(4):
        await env.tool_call("double", {"n": 1}, context)
        tiers.append((await env.forge.get("double")).tier)
    assert tiers == ["session", "agent", "agent", "agent"]


async def test_a_promotion_may_not_leave_a_step_behind(env):
    await env.forge.register(doubler(), session_id="s")
    outer = composed("outer", [{"tool": "double", "input": "$input"}], {"n": 1}, 2)
    await env.forge.register(outer, session_id="s")
    with pytest.raises(ForgeError, match="Promote that one first"):
        await env.forge.promote("outer", "shared")
    with pytest.raises(ForgeError, match="Name the agent"):
        await env.forge.promote("double")
    await env.forge.promote("double", "shared")
    await env.forge.promote("outer", "shared")
    assert await env.tool_call("outer", {"n": 5}) == 10


async def test_upsert_replaces_the_definition_and_keeps_the_rest(env):
    first = await env.forge.upsert(doubler())
    await env.tool_call("double", {"n": 1})
    await env.forge.suspend("double", "review")
    second = await env.forge.upsert(inverter("double"))
    assert (second.id, second.usage.uses, second.state.reason) == (first.id, 1, "review")
    assert second.revision > first.revision
    await env.forge.reactivate("double")
    assert await env.tool_call("double", {"n": 4}) == 0.25


async def test_removal_and_cleanup_keep_the_audit_log(env):
    forge = env.forge
    kept = await forge.register(doubler("kept"), session_id="other")
    gone = await forge.register(doubler("gone"), session_id="s")
    await forge.register(doubler("also"), session_id="s")
    await forge.suspend("gone", "why\nnot\x00")
    assert await forge.cleanup_session("s") == 2
    assert await forge.list() == [kept]
    assert (await forge.remove("kept"), await forge.remove("kept")) == (True, False)

    entries = await forge.audit(gone.id)
    assert [entry.event for entry in entries] == ["register", "suspend", "cleanup"]
    assert entries[1].details == {"reason": "why not\\x00"}
    assert [entry.event for entry in await forge.audit(limit=2)] == ["cleanup", "remove"]
    assert await forge.get("gone") is await forge.usage("gone") is None
    with pytest.raises(NotFoundError):
        await forge.record_use("gone", success=True, seconds=0)


async def test_a_session_can_be_cleaned_up_after_the_forge_has_closed(env, database):
    await env.forge.register(doubler(), session_id="s")
    await env.close()
    assert await env.forge.cleanup_session("s") == 1
    assert database.sql("SELECT id FROM hostcore_forge_tools") == []


async def test_failures_in_a_row_suspend_until_the_host_resumes(open_env, database):
    env = await open_env(database, max_failures=3)
    await env.forge.register(inverter())

    async def fail(times):
        for n in range(times):
            with pytest.raises(ToolFailedError, match=r"step 1: .*ZeroDivisionError"):
                await env.tool_call("invert", {"n": 0}, ToolContext(session_id=f"s{n}"))

    await fail(2)
    await env.tool_call("invert", {"n": 1})
    await fail(3)
    with pytest.raises(ToolRefusedError, match=r"suspended \(3 failures in a row\)"):
        await env.tool_call("invert", {"n": 1})
    assert "invert" not in await (await open_env(database)).tools()

    await env.forge.reactivate("invert")
    await fail(2)
    assert await env.forge.is_active("invert")
    assert (await env.forge.usage("invert"))[:3] == (8, 1, 7)


async def test_effects_show_what_a_tool_did_beyond_reading(env):
    during = []

    async def send(to: str) -> str:
        during.append((await env.forge.effects(limit=1))[0].outcome)
        if to == "nobody":
            raise ValueError(to)
        return "sent"

    env.tool_add("send", send)
    steps = [{"tool": "add", "input": {"a": 1, "b": 1}}, {"tool": "send", "input": "$input"}]
    await env.forge.register(composed("notify", steps, {"to": "x"}, "sent"))
    with pytest.raises(ToolFailedError):
        await env.tool_call("notify", {"to": "nobody"}, ToolContext(session_id="s"))
    await env.forge.record_effect("notify", "paged")

    assert during == ["started", "started"]
    assert [effect[4:7] for effect in await env.forge.effects("notify")] == [
        ("send", "succeeded", None),
        ("send", "failed", "s"),
        ("paged", "succeeded", None),
    ]


@pytest.mark.parametrize(
    ("scope", "message"),
    [
        ({"tier": "global"}, "no tier 'global'"),
        ({"tier": "session"}, "Give session_id"),
        ({"tier": "agent", "session_id": "s"}, "Give agent_id"),
        ({"session_id": "a\x00b"}, "cannot be an id"),
        ({"session_id": ""}, "cannot be an id"),
    ],
)
async def test_a_bad_scope_is_refused(open_env, scope, message):
    with pytest.raises(ForgeError, match=message):
        await (await open_env()).forge.register(doubler(), **scope)


def test_it_works_with_no_storage_and_without_await(sandbox):
    with sandbox.open_sync(settings_dir=None, plugins=[Arithmetic()]) as env:
        forge = env.forge
        forge.register(doubler())
        assert env.tool_call("double", {"n": 3}) == 6
        assert (forge.persistent, forge.usage("double").uses) == (False, 1)
    with pytest.raises(EnvClosedError):
        forge.register(doubler("late"))
    assert not list(sandbox.root.rglob("*.db"))
