import asyncio
import json
import threading

import pytest
import sqlalchemy

from hostcore import (
    ForgeError,
    ForgeStorageError,
    NotFoundError,
    ToolContext,
    ToolNotFoundError,
    ToolRefusedError,
)
from support import eventually
from support.forge import composed, doubler

STATUS = "SELECT status FROM hostcore_forge_tools"
STATED_SECONDS = 1


@pytest.mark.parametrize("restriction", ["suspend", "demote", "remove"])
async def test_a_restriction_holds_although_its_write_fails(open_env, database, restriction):
    env, neighbour = await open_env(database), await open_env(database)
    await env.forge.register(doubler())
    assert await neighbour.tool_call("double", {"n": 1}) == 2

    with database.failing("INSERT", "audit"):
        with pytest.raises(ForgeStorageError, match="disk on fire"):
            await getattr(env.forge, restriction)("double")
        assert (await env.forge.state("double", stored=True)).status == "active"
        for here in (env, neighbour):
            assert not await here.forge.is_active("double")
            assert "double" not in await here.tools()
            with pytest.raises(ToolRefusedError):
                await here.tool_call("double", {"n": 1})

    await env.forge.flush()
    assert database.sql(STATUS) == [("suspended" if restriction == "suspend" else "demoted",)]


async def test_a_failed_cleanup_holds_and_is_finished_unasked(env, database):
    context = ToolContext(session_id="s")
    await env.forge.register(doubler(), context=context)
    with database.failing("DELETE"):
        with pytest.raises(ForgeStorageError):
            await env.forge.cleanup_session("s")
        assert "double" not in await env.tools(context=context)
    await eventually(lambda: database.sql(STATUS) == [])


async def test_a_restriction_is_stored_although_its_caller_gives_up(env, database):
    await env.forge.register(doubler())
    suspending = asyncio.create_task(env.forge.suspend("double"))
    await asyncio.sleep(0)
    suspending.cancel()
    assert not await env.forge.is_active("double")
    assert database.sql(STATUS) == [("suspended",)]


async def test_a_reactivation_holds_only_once_stored(env, database):
    await env.forge.register(doubler())
    await env.forge.suspend("double")
    with database.failing(), pytest.raises(ForgeStorageError):
        await env.forge.reactivate("double")
    await env.forge.flush()
    assert not await env.forge.is_active("double")


async def test_a_reactivation_loses_to_a_restriction_from_another_task(env):
    forge = env.forge
    await forge.register(doubler())
    await forge.suspend("double", "old")
    lifted, _ = await asyncio.gather(forge.reactivate("double"), forge.suspend("double", "new"))
    assert lifted[:2] == (await forge.state("double"))[:2] == ("suspended", "new")
    assert "reactivate" not in [entry.event for entry in await forge.audit()]

    _, lifted = await asyncio.gather(forge.demote("double"), forge.reactivate("double"))
    assert lifted.status == "active"


async def test_a_reactivation_follows_older_restrictions_that_still_wait(env, database):
    forge = env.forge
    await forge.register(doubler())
    for newer, expected in (([], "active"), ([forge.demote], "demoted")):
        with database.failing(), pytest.raises(ForgeStorageError):
            await forge.suspend("double")
        changes = [forge.reactivate, *newer]
        lifted, *_ = await asyncio.gather(*(change("double") for change in changes))
        await forge.flush()
        assert [(lifted.status,)] == database.sql(STATUS) == [(expected,)]


async def test_a_reactivation_loses_to_a_restriction_from_another_connection(env, database):
    await env.forge.register(doubler())
    await env.forge.suspend("double", "old")
    waiting = threading.Event()

    def notice(connection, cursor, statement, *_):
        if statement.startswith("UPDATE hostcore_forge_meta"):
            waiting.set()

    with database.engine.begin() as other:
        other.exec_driver_sql("UPDATE hostcore_forge_meta SET revision = revision + 1")
        sqlalchemy.event.listen(sqlalchemy.Engine, "before_cursor_execute", notice)
        lifting = asyncio.create_task(env.forge.reactivate("double"))
        await eventually(waiting.is_set)
        sqlalchemy.event.remove(sqlalchemy.Engine, "before_cursor_execute", notice)
        other.exec_driver_sql("UPDATE hostcore_forge_tools SET reason = 'new', state_revision = 3")
    assert (await lifting)[:2] == ("suspended", "new")


async def test_the_hosts_word_outlasts_loads_whatever_its_reason_says(open_env, database):
    forge = (await open_env(database)).forge
    for name in ("suspended", "demoted"):
        await forge.register(doubler(name))
        await forge.record_use(name, success=True, seconds=0)
    await forge.suspend("suspended", "missing tool: add")
    await forge.set_state("demoted", "demoted", "missing tool: add", set_by="library")
    before = database.sql("SELECT * FROM hostcore_forge_tools ORDER BY id")

    for later in (await open_env(database, plugins=[]), await open_env(database)):
        assert not {"suspended", "demoted"} & set(await later.tools())
        assert [tool.usage.confidence for tool in await later.forge.list()] == [1, 0]
    assert database.sql("SELECT * FROM hostcore_forge_tools ORDER BY id") == before


async def test_the_request_is_kept_until_it_is_named(env):
    forge = env.forge
    tool = await forge.register(doubler())
    await forge.set_state("double", "suspended", request={"needs": ["net"]})
    assert (await forge.reactivate("double")).request == {"needs": ["net"]}
    assert (await forge.set_state("double", "active", request=None)).request is None
    for unfit in ({1}, float("nan")):
        with pytest.raises(ForgeError, match="must be JSON"):
            await forge.set_state("double", "active", request=unfit)

    await forge.remove("double")
    for write in (forge.reactivate, forge.suspend):
        assert (await write(tool.id))[:2] == ("demoted", "removed")


@pytest.mark.parametrize("by", ["id", "name"])
@pytest.mark.parametrize("remover", ["env", "sql"])
async def test_a_state_change_on_a_tool_removed_elsewhere_gives_removed(
    open_env, database, by, remover
):
    other, withdrawn = await open_env(database), []
    env = await open_env(database)
    env.on_event("TOOL_REMOVED", lambda event: withdrawn.append(event["tool"].name))
    forge = env.forge
    changes = {
        "suspend": lambda tool, seen: forge.suspend(tool, "why"),
        "demote": lambda tool, seen: forge.demote(tool, "why"),
        "reactivate": lambda tool, seen: forge.reactivate(tool),
        "library": lambda tool, seen: forge.set_state(tool, "suspended", set_by="library"),
        "conditional": lambda tool, seen: forge.set_state(tool, "active", if_state=seen),
    }
    for name, change in changes.items():
        tool = await other.forge.register(doubler(name))
        assert await env.tool_call(name, {"n": 1}) == 2
        assert (await env.tool_info(name)).name == name
        if remover == "env":
            await other.forge.remove(name)
        else:
            database.sql("DELETE FROM hostcore_forge_tools")
        entries = await forge.audit()

        assert (await change(getattr(tool, by), tool.state))[:2] == ("demoted", "removed")
        with pytest.raises(ToolNotFoundError):
            await env.tool_call(name, {"n": 1})
        assert (await forge.list(), await forge.audit()) == ([], entries)
        with pytest.raises(NotFoundError):
            await change("never", tool.state)
    await eventually(lambda: withdrawn == list(changes))
    assert (await forge.register(doubler("suspend"))).state.status == "active"


async def test_what_others_do_is_honoured_within_the_stated_time(sandbox, env, database):
    entered, proceed, events = asyncio.Event(), asyncio.Event(), []

    async def pause() -> int:
        entered.set()
        await proceed.wait()
        return 1

    env.tool_add("pause", pause)
    proceed.set()
    for name in ("off", "gone", "future"):
        await env.forge.register(doubler(name))
    await env.forge.register(composed("slow", [{"tool": "pause"}, {"tool": "pause"}], {}, 1))
    assert {"off", "gone", "future", "slow"} <= set(await env.tools())
    env.on_event("TOOL_REMOVED", lambda event: events.append(event["tool"].name))
    entered.clear(), proceed.clear()
    running = asyncio.create_task(env.tool_call("slow"))
    await entered.wait()

    sandbox.write("user/settings.json", json.dumps(database.settings()))
    assert sandbox.json("forge", "demote", "slow")["state"] == "demoted"
    database.sql("UPDATE hostcore_forge_tools SET status = 'demoted' WHERE name = 'off'")
    database.sql("UPDATE hostcore_forge_tools SET status = 'quarantined' WHERE name = 'future'")
    database.sql("DELETE FROM hostcore_forge_tools WHERE name = 'gone'")
    await asyncio.sleep(STATED_SECONDS)

    proceed.set()
    with pytest.raises(ToolRefusedError, match="demoted"):
        await running
    await eventually(lambda: sorted(events) == ["future", "gone", "off", "slow"])
    for name in ("off", "gone", "future"):
        with pytest.raises(ToolNotFoundError if name == "gone" else ToolRefusedError):
            await env.tool_call(name, {"n": 1})


async def test_a_missing_step_suspends_and_its_return_reactivates(env, database):
    def shout(text: str) -> str:
        return text.upper()

    env.tool_add("shout", shout)
    for name, step in (("inner", "shout"), ("outer", "inner")):
        steps = [{"tool": step, "input": "$input"}]
        await env.forge.register(composed(name, steps, {"text": "a"}, "A"))

    env.tool_remove("shout")
    with pytest.raises(ToolRefusedError, match="missing tool: inner"):
        await env.tool_call("outer", {"text": "b"})
    assert (await env.forge.reactivate("inner"))[:3] == (
        "suspended",
        "missing tool: shout",
        "library",
    )
    assert database.sql(STATUS) == [("suspended",)] * 2

    env.tool_add("shout", shout)
    assert {"inner", "outer"} <= set(await env.tools())
    assert database.sql(STATUS) == [("active",)] * 2
    assert [(entry.event, entry.by) for entry in await env.forge.audit("outer")][1:] == [
        ("suspend", "library"),
        ("reactivate", "library"),
    ]


async def test_a_host_that_lacks_a_step_does_not_fight_those_that_have_it(open_env, database):
    whole, lacking = await open_env(database), await open_env(database, plugins=[])
    await whole.forge.register(doubler())
    for _ in range(4):
        assert "double" not in await lacking.tools()
        assert await whole.tool_call("double", {"n": 1}) == 2
    assert len(await whole.forge.audit()) == 3
