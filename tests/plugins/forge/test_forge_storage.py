import asyncio
import json
import sqlite3
import stat
import sys
import threading
from contextlib import suppress

import pytest
import sqlalchemy

from hostcore import ForgeStorageError, MissingExtraError, ToolNotFoundError
from hostcore_forge.storage import reads, writes
from hostcore_forge.storage.engine import Store
from support import free_port
from support.forge import PASSWORD, Arithmetic, coded, doubler

ROWS = "SELECT * FROM hostcore_forge_tools ORDER BY id"


async def test_a_load_writes_nothing(open_env, database):
    await (await open_env(database)).forge.register(doubler())
    with database.failing(table="meta"):
        before, later = database.sql(ROWS), await open_env(database)
        assert "double" in await later.tools()
        assert await later.forge.is_active("double")
    assert (database.sql(ROWS), later.problems) == (before, [])


async def test_what_a_newer_release_wrote_survives(env, database):
    await env.forge.register(doubler(), agent_id="a")
    await env.forge.register(doubler("novel"))
    database.sql("ALTER TABLE hostcore_forge_tools ADD COLUMN colour TEXT")
    change = "UPDATE hostcore_forge_tools SET colour = 'red', request = '<v2>', definition = :d"
    database.sql(f"{change} WHERE name = 'double'", d=json.dumps(doubler(signed="yes")))
    database.sql(f"{change} WHERE name = 'novel'", d=json.dumps({"name": "novel", "wasm": "AGFz"}))

    await env.forge.promote("double")
    await env.forge.demote("double")
    await env.forge.reactivate("double")
    await env.forge.upsert(doubler(description="Again."))
    assert await env.tool_call("double", {"n": 1}) == 2
    assert database.sql("SELECT colour, request FROM hostcore_forge_tools") == [("red", "<v2>")] * 2
    assert (await env.forge.get("double")).definition == doubler(description="Again.", signed="yes")
    with pytest.raises(ToolNotFoundError):
        await env.tool_call("novel")
    assert "newer hostcore" in env.problems[0]


async def test_a_newer_schema_is_refused_and_left_alone(open_env, database):
    running = await open_env(database)
    await running.forge.register(doubler())
    database.sql("UPDATE hostcore_forge_meta SET version = 99")
    before = database.sql(ROWS)
    for env in (running, await open_env(database)):
        with pytest.raises(ForgeStorageError, match=r"version 99.*Upgrade hostcore"):
            await env.forge.register(doubler("more"))
        assert "double" not in await env.tools()
        with pytest.raises(ForgeStorageError, match="version 99"):
            await env.forge.is_active("double")
    assert database.sql(ROWS) == before


async def test_a_migration_is_whole_or_not_at_all(open_env, database, monkeypatch):
    await (await open_env(database)).forge.register(doubler())
    statements = ["ALTER TABLE hostcore_forge_tools ADD COLUMN colour TEXT", "NOT SQL"]
    step = lambda connection: [connection.exec_driver_sql(s) for s in statements]  # noqa: E731
    for module in (reads, writes):
        monkeypatch.setattr(module, "MIGRATIONS", [step])
    upgraded = await open_env(database)
    with pytest.raises(ForgeStorageError):
        await upgraded.forge.ready()
    assert database.sql("SELECT version FROM hostcore_forge_meta") == [(1,)]

    statements.pop()
    assert await upgraded.tool_call("double", {"n": 2}) == 4
    assert database.sql(
        "SELECT version, colour FROM hostcore_forge_meta, hostcore_forge_tools"
    ) == [(2, None)]


async def test_only_one_of_two_that_start_together_creates_the_tables(open_env, database):
    both, creators = threading.Barrier(2, timeout=1), set()

    def wait_for_the_other(connection, cursor, statement, *_):
        if "CREATE TABLE hostcore_forge_meta" in statement:
            creators.add(threading.get_ident())
            with suppress(threading.BrokenBarrierError):
                both.wait()

    envs = [await open_env(database), await open_env(database)]
    sqlalchemy.event.listen(sqlalchemy.Engine, "before_cursor_execute", wait_for_the_other)
    try:
        await asyncio.gather(*(env.forge.ready() for env in envs))
    finally:
        sqlalchemy.event.remove(sqlalchemy.Engine, "before_cursor_execute", wait_for_the_other)
    assert len(creators) == 1


async def test_the_tools_of_a_long_idle_session_go_at_a_later_registration(open_env, database):
    forge = (await open_env(database)).forge
    for session in ("crashed", "used", "changed"):
        for name in "ab":
            await forge.register(doubler(f"{session}_{name}"), session_id=session)
    await forge.register(doubler("agents"), agent_id="a")
    await forge.record_use("crashed_a", success=True, seconds=0)
    database.sql("UPDATE hostcore_forge_tools SET state_at = '2020-01-01'")
    database.sql("UPDATE hostcore_forge_tools SET last_used_at = state_at WHERE successes = 1")
    database.sql("UPDATE hostcore_forge_audit SET at = '2020-01-01'")
    await forge.record_use("used_a", success=True, seconds=0)
    await forge.upsert(doubler("changed_a"), session_id="changed")

    await (await open_env(database, session_days=0)).forge.register(doubler())
    assert len(await forge.list()) == 8
    await (await open_env(database)).forge.register(doubler("crashed_a"))
    owners = [tool.session_id for tool in await forge.list()]
    assert owners == ["used", "used", "changed", "changed", None, None, None]
    assert (await forge.audit("crashed_b"))[-1][4:6] == ("expire", "library")


async def test_counts_wait_out_failing_writes(open_env, database):
    env = await open_env(database)
    await env.forge.register(doubler())
    with database.failing():
        assert [await env.tool_call("double", {"n": n}) for n in range(3)] == [0, 2, 4]
        with pytest.raises(ForgeStorageError):
            await env.forge.flush()
    await env.close()
    assert database.sql("SELECT successes FROM hostcore_forge_tools") == [(3,)]
    assert database.sql("SELECT * FROM hostcore_forge_writers") == []


async def test_a_count_whose_confirmation_is_lost_is_not_made_twice(env, monkeypatch):
    await env.forge.register(doubler())
    write_usage = Store.write_usage

    def commit_and_lose_the_answer(store, job):
        monkeypatch.setattr(Store, "write_usage", write_usage)
        write_usage(store, job)
        raise ForgeStorageError("connection reset")

    monkeypatch.setattr(Store, "write_usage", commit_and_lose_the_answer)
    for _ in range(2):
        await env.tool_call("double", {"n": 1})
    assert (await env.forge.usage("double")).uses == 2


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("postgresql://me:{password}@127.0.0.1:{port}/x", "Connection refused"),
        ("postgres://me@127.0.0.1:{port}/x?password={password}", "Connection refused"),
        ("postgresql://me:p@{password}@127.0.0.1:{port}/x", "%40"),
        ("postgres://127.0.0.1:{port}/x?password=p@127.0.0.1:{port}/{password}", "%40"),
        ("postgres://me:{password}@127.0.0.1/x?port=none", "must be postgresql"),
        ("mysql://me:{password}@127.0.0.1:{port}/x", "must be postgresql"),
        ("{password}", "must be postgresql"),
        ("${{UNSET_URL}}", "UNSET_URL"),
        ("sqlite:///settings.yaml", "not a database"),
    ],
)
async def test_a_bad_database_costs_only_forged_tools(sandbox, open_env, url, message):
    sandbox.write("user/settings.yaml", "# " + "not a database " * 20)
    env = await open_env(database_url=url.format(password=PASSWORD, port=free_port()))
    assert await env.tool_call("add", {"a": 1, "b": 1}) == 2
    assert "add" in await env.tools()
    with pytest.raises(ToolNotFoundError, match="Did you mean 'add'"):
        await env.tool_call("addd")
    with pytest.raises(ForgeStorageError, match=message) as raised:
        await env.forge.list()
    assert message in env.problems[0]
    assert PASSWORD not in f"{env.problems} {raised.value!r} {raised.value.__cause__}"


async def test_a_missing_driver_names_its_extra(open_env, monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    env = await open_env(database_url=f"postgresql://127.0.0.1:{free_port()}/x")
    with pytest.raises(MissingExtraError, match=r"\[postgres\]"):
        await env.forge.list()
    assert "add" in await env.tools()


async def test_the_default_database_is_private_and_no_project_can_move_it(sandbox):
    sandbox.write("project/.hostcore/settings.yaml", "forge: {enabled: true, database_url: x}")
    async with sandbox.open(plugins=[Arithmetic()]) as env:
        await env.forge.register(doubler())
        assert "forge_tool" not in await env.tools()
    file = sandbox.user / "data/forge.db"
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    assert sqlite3.connect(file).execute("PRAGMA journal_mode").fetchone() == ("wal",)


async def test_an_env_without_forged_tools_pays_nothing(sandbox):
    script = """if True:
        import sys, hostcore
        def loaded(): return [m for m in ("hostcore_forge", "sqlalchemy") if m in sys.modules]
        with hostcore.Env.open_sync() as env:
            env.tools()
            print(loaded())
            env.forge.list(), env.forge.cleanup_session("s"), env.forge.get("x")
            print(loaded())
    """
    async with sandbox.open() as env:
        await env.tools()
    sandbox.python("-c", script)
    assert sandbox.python("-c", script).stdout == "[]\n['hostcore_forge']\n"
    assert not (sandbox.user / "data/forge.db").exists()

    async with sandbox.open() as env:
        await env.forge.ready()
    assert sandbox.python("-c", script).stdout == "['hostcore_forge']\n" * 2


async def test_reading_a_file_does_not_import_sqlalchemy(sandbox):
    async with sandbox.open() as env:
        await env.forge.register(coded("one", "def run(): return 1", {}, 1))
    script = """if True:
        import sys, hostcore
        with hostcore.Env.open_sync() as env:
            print("one" in env.tools(), len(env.forge.list()), env.forge.is_active("one"))
            print(env.forge.audit()[0].event, env.forge.effects("one"))
        print("sqlalchemy" in sys.modules or "jsonschema" in sys.modules)
    """
    assert sandbox.python("-c", script).stdout == "True 1 True\nregister []\nFalse\n"
