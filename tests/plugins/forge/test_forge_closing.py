"""Writes that had to wait: their order, and what becomes of them at close."""

import asyncio
import gc
import re
import sqlite3
import time

import psutil
import pytest

from hostcore import ForgeEffect, ForgeStorageError, ToolContext
from hostcore_forge import usage
from hostcore_forge.storage.engine import Store
from support.forge import Arithmetic, doubler

STORED = "SELECT status, successes FROM hostcore_forge_tools"


async def test_a_retried_restriction_does_not_replace_a_newer_one(env, database):
    await env.forge.register(doubler())
    with database.failing(), pytest.raises(ForgeStorageError):
        await env.forge.suspend("double", "older")
    assert (await env.forge.demote("double", "newer")).reason == "newer"
    await env.forge.flush()
    assert database.sql(STORED) == [("demoted", 0)]


async def test_a_retried_cleanup_spares_tools_made_after_it(env, database):
    await env.forge.register(doubler("old"), session_id="s")
    with database.failing("DELETE"):
        with pytest.raises(ForgeStorageError):
            await env.forge.cleanup_session("s")
        with pytest.raises(ForgeStorageError):
            await env.forge.register(doubler("new"), session_id="s")
    await env.forge.register(doubler("new"), session_id="s")
    await env.forge.flush()
    assert [(t.name, t.state.status) for t in await env.forge.list()] == [("new", "active")]


async def test_ending_a_session_without_tools_writes_nothing(env, database):
    await env.forge.register(doubler(), session_id="other")
    with database.failing(table="meta"):
        assert await env.forge.cleanup_session("s") == 0
        assert await env.forge.remove("unknown") is False
        await env.forge.flush()


async def test_sessions_that_end_in_an_outage_are_retried_together(env, monkeypatch):
    for session in ("s0", "s19", "alive"):
        await env.forge.register(doubler(), session_id=session)
    attempts = []

    def unreachable(store, job):
        attempts.append(job)
        raise ForgeStorageError("connection refused")

    with monkeypatch.context() as outage:
        outage.setattr(Store, "read", unreachable)
        outage.setattr(Store, "change", unreachable)
        for n in range(20):
            with pytest.raises(ForgeStorageError):
                await env.forge.cleanup_session(f"s{n}")
    assert len(attempts) < 3 * 20
    assert [t.session_id for t in await env.forge.list() if t.state.status == "active"] == ["alive"]
    await env.forge.flush()
    assert [tool.session_id for tool in await env.forge.list()] == ["alive"]


async def test_a_retried_restriction_that_turns_out_ambiguous_is_reported(env, database):
    await env.forge.register(doubler(), session_id="a")
    await env.forge.register(doubler("other"), session_id="b")
    with database.failing(table="meta"):
        with pytest.raises(ForgeStorageError):
            await env.forge.suspend("double")
        database.sql("UPDATE hostcore_forge_tools SET name = 'double'")
    await env.forge.flush()
    assert "Several forged tools" in env.problems[-1]


async def test_close_waits_for_a_restriction_whose_caller_gave_up(open_env, database):
    await (await open_env(database)).forge.register(doubler())
    env = await open_env(database)
    suspending = asyncio.create_task(env.forge.suspend("double"))
    await asyncio.sleep(0)
    suspending.cancel()
    await env.close()
    assert database.sql(STORED) == [("suspended", 0)]


async def test_close_raises_for_a_restriction_and_still_stores_the_counts(sandbox, database):
    env = await sandbox.open(settings=database.settings(), plugins=[Arithmetic()])
    await env.forge.register(doubler())
    with database.failing("INSERT", "audit"):
        with database.failing("INSERT", "writers"):
            await env.tool_call("double", {"n": 1})
        with pytest.raises(ForgeStorageError):
            await env.forge.suspend("double")
        with pytest.raises(ForgeStorageError, match=r"'double' as suspended.*disk on fire"):
            await env.close()
    assert database.sql(STORED) == [("active", 1)]


async def test_counts_that_outlast_their_env_are_stored_once_by_a_later_one(
    sandbox, open_env, database
):
    env = await open_env(database)
    await env.forge.register(doubler())
    with database.failing():
        for n in range(3):
            await env.tool_call("double", {"n": n})
        await env.forge.record_effect("double", "mail")
        await env.close()
    assert "kept 3 uses and 1 effect record" in env.problems[-1]
    (file,) = sandbox.user.glob("data/forge-unsent/*/*")
    kept = file.read_bytes()
    for calls in (1, 2):
        file.write_bytes(kept)  # As if its reader had been killed before it deleted the file.
        later = await open_env(database)
        await later.tool_call("double", {"n": 1})
        assert (database.sql(STORED), file.exists()) == ([("active", 3 + calls)], False)
    assert [effect.action for effect in await later.forge.effects()] == ["mail"]


async def test_writes_that_fail_for_long_cost_no_count_and_bounded_memory(
    open_env, new_database, monkeypatch
):
    monkeypatch.setattr(usage, "MOST_WAITING_EFFECTS", 3)
    database = new_database("sqlite")
    env = await open_env(database)
    await env.forge.register(doubler())

    def records():
        gc.collect()
        kinds = (usage.UseCounts, ForgeEffect, ForgeStorageError)
        return sum(type(each) in kinds for each in gc.get_objects())

    before = records()
    with database.failing("INSERT", "writers"):
        for n in range(40):
            await env.forge.record_use("double", success=n % 2 == 0, seconds=n)
            await env.forge.record_effect("double", f"mail {n}")
        assert records() - before <= 10
    await env.forge.flush()
    assert (await env.forge.usage("double"))[:4] == (40, 20, 20, 19.5)
    assert [e.action for e in await env.forge.effects()] == ["mail 37", "mail 38", "mail 39"]
    assert sum("drops its oldest effect records" in problem for problem in env.problems) == 1


@pytest.mark.parametrize(
    ("outcomes", "status"), [("--", "suspended"), ("-+--", "active"), ("-+---", "suspended")]
)
async def test_failures_that_had_to_wait_count_in_a_row(open_env, database, outcomes, status):
    forge = (await open_env(database, max_failures=3)).forge
    await forge.register(doubler())
    await forge.record_use("double", success=False, seconds=0)
    with database.failing("INSERT", "writers"):
        for outcome in outcomes:
            await forge.record_use("double", success=outcome == "+", seconds=0)
    await forge.flush()
    assert (await forge.state("double")).status == status


async def test_close_reports_counts_that_cannot_be_kept_either(sandbox, database):
    sandbox.write("user/data/forge-unsent", "not a folder")
    env = await sandbox.open(settings=database.settings(), plugins=[Arithmetic()])
    await env.forge.register(doubler())
    with database.failing():
        assert await env.tool_call("double", {"n": 1}) == 2
        await env.close()
    assert re.search(r"without storing 1 use\..*disk on fire", env.problems[-1])


async def test_a_slow_database_does_not_cost_a_finished_call_its_result(env, database):
    await env.forge.register(doubler())
    with database.engine.begin() as locking:
        locking.exec_driver_sql("UPDATE hostcore_forge_tools SET reason = ''")
        context = ToolContext(deadline=time.monotonic() + 1)
        assert await env.tool_call("double", {"n": 1}, context) == 2
    await env.forge.flush()
    assert database.sql(STORED) == [("active", 1)]


async def test_a_restriction_whose_retry_fails_yields_to_a_newer_one(open_env, new_database):
    database = new_database("sqlite")
    env = await open_env(database)
    await env.forge.register(doubler())
    when = "BEFORE UPDATE ON hostcore_forge_tools WHEN new.status = 'suspended'"
    database.sql(f"CREATE TRIGGER fault {when} BEGIN SELECT RAISE(ABORT, 'no'); END")
    with pytest.raises(ForgeStorageError):
        await env.forge.suspend("double")
    await env.forge.demote("double")
    database.sql("DROP TRIGGER fault")
    await env.forge.flush()
    assert database.sql(STORED) == [("demoted", 0)]


async def test_a_neighbours_restriction_does_not_fail_a_close(open_env, database):
    env, neighbour = await open_env(database), await open_env(database)
    await env.forge.register(doubler())
    await neighbour.tools()
    with database.failing():
        with pytest.raises(ForgeStorageError):
            await env.forge.suspend("double")
        await neighbour.close()
    await env.close()
    assert database.sql(STORED) == [("suspended", 0)]


async def test_text_that_is_not_unicode_loses_no_restriction_or_count(env, database):
    await env.forge.register(doubler())
    await env.forge.record_effect("double", "caf\udce9\0")
    await env.tool_call("double", {"n": 1})
    await env.forge.suspend("double", "caf\udce9\0")
    assert database.sql(STORED) == [("suspended", 1)]


async def test_an_outage_does_not_fail_the_close_of_an_env_that_only_ended_a_session(
    sandbox, database
):
    async with sandbox.open(settings=database.settings(), plugins=[Arithmetic()]) as env:
        await env.forge.register(doubler(), session_id="gone")
        with database.failing("DELETE"):
            with pytest.raises(ForgeStorageError):
                await env.forge.cleanup_session("gone")
            await env.close()
    assert env.closed


@pytest.mark.parametrize("is_late", [False, True])
async def test_a_closed_env_has_no_file_open(open_env, new_database, monkeypatch, is_late):
    """An open one keeps its disk from being unmounted or made read-only."""
    database = new_database("sqlite")
    async with await open_env(database) as first:
        await first.forge.register(doubler())

    class SlowToClose(sqlite3.Connection):
        def close(self):
            time.sleep(0.2)  # As when a busy machine keeps the thread waiting.
            super().close()

    connect = sqlite3.connect
    monkeypatch.setattr(sqlite3, "connect", lambda *a, **k: connect(*a, **k, factory=SlowToClose))
    env = await open_env(database)
    forge = env.forge
    assert "double" in await env.tools()
    await env.close()
    if is_late:
        assert await forge.cleanup_session("s") == 0
    file = database.url.removeprefix("sqlite:///")
    assert [each.path for each in psutil.Process().open_files() if file in each.path] == []


async def test_a_use_that_ends_after_the_close_is_kept_too(sandbox, open_env, database):
    env = await open_env(database)
    forge = env.forge
    await forge.register(doubler())
    await env.close()
    with database.failing():
        await forge.record_use("double", success=True, seconds=1)
    assert "kept 1 use" in env.problems[-1]
    await (await open_env(database)).tool_call("double", {"n": 1})
    assert database.sql(STORED) == [("active", 2)]


async def test_a_use_that_waits_is_reported_before_its_call_returns(env, database):
    await env.forge.register(doubler())
    with database.failing():
        await env.tool_call("double", {"n": 1})
        assert re.search("writes that wait.*disk on fire", env.problems[-1])
