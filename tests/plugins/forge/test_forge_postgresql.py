"""PostgreSQL as it is met: behind a proxy, in other encodings, and with a clock of its own."""

import os
from contextlib import closing, suppress
from datetime import datetime, timedelta

import pytest

from hostcore import ForgeStorageError, ToolContext
from hostcore_forge import states
from hostcore_forge.storage import reads
from support import eventually
from support.forge import Database, Relay, doubler

pytestmark = pytest.mark.xdist_group("postgresql")
STORED = "SELECT status, successes FROM hostcore_forge_tools"


@pytest.fixture
def database(new_database):
    return new_database("postgresql")


@pytest.fixture
def relay(server, database):
    with closing(Relay(server.port)) as relay:
        relay.database = Database(database.url.replace(f":{server.port}/", f":{relay.port}/"))
        yield relay


async def test_an_idle_connection_that_goes_mute_costs_no_call(relay, open_env, database):
    env = await open_env(relay.database, database_timeout=4)
    await env.forge.register(doubler())
    for calls in (1, 2):
        relay.mute()
        assert await env.tool_call("double", {"n": 2}) == 4
        assert database.sql(STORED) == [("active", calls)]
    assert env.problems == []


@pytest.mark.parametrize("words", [b"UPDATE hostcore_forge_tools", b"COMMIT"])
async def test_a_connection_that_goes_mute_in_a_write_loses_and_repeats_nothing(
    relay, open_env, database, words
):
    env = await open_env(relay.database, database_timeout=1)
    await env.forge.register(doubler())
    relay.mute_at = words
    with suppress(ForgeStorageError):
        await env.forge.suspend("double")
    assert relay.muted
    await eventually(lambda: database.sql(STORED) == [("suspended", 0)])
    await env.forge.reactivate("double")
    relay.mute_at = b"UPDATE hostcore_forge_tools"
    assert await env.tool_call("double", {"n": 2}) == 4
    await eventually(lambda: database.sql(STORED) == [("active", 1)])
    assert relay.mute_at is None


async def test_a_new_connection_that_goes_mute_is_replaced(relay, open_env, database):
    await (await open_env(database)).forge.register(doubler())
    env, added = await open_env(relay.database, database_timeout=1), []
    env.on_event("TOOL_ADDED", lambda event: added.append(event["tool"].name))
    relay.mute_at = b"version()"
    assert "double" not in await env.tools()
    assert "has not answered for 1 s" in env.problems[-1]
    await eventually(lambda: "double" in added)


@pytest.mark.parametrize("encoding", ["SQL_ASCII", "LATIN1", "WIN1252", "EUC_JP"])
async def test_text_is_kept_whole_in_any_encoding(server, open_env, encoding):
    name, text = f"test_{os.urandom(6).hex()}", "café → 会话 \U0001f600"
    server.start()
    with Database(server.url).engine.connect() as connection:
        connection.execution_options(isolation_level="AUTOCOMMIT").exec_driver_sql(
            f"CREATE DATABASE {name} ENCODING '{encoding}' TEMPLATE template0"
        )
    database = Database(server.url.removesuffix("postgres") + name)
    env, context = await open_env(database), ToolContext(session_id=text)
    await env.forge.register(doubler(description=text), context=context)
    assert await env.tool_call("double", {"n": 2}, context) == 4
    await env.forge.suspend("double", text)
    (tool,) = await (await open_env(database)).forge.list()
    assert (tool.session_id, tool.state.reason, tool.definition["description"]) == (text,) * 3
    assert (await env.forge.cleanup_session(text), env.problems) == (1, [])


async def test_a_machine_a_year_ahead_deletes_nothing_and_leaves_no_wrong_time(
    open_env, database, monkeypatch
):
    class Ahead(datetime):
        @classmethod
        def now(cls, tz):
            return datetime.now(tz) + timedelta(365)

    env = await open_env(database)
    await env.forge.register(doubler("live"), session_id="s")
    with monkeypatch.context() as clock:
        clock.setattr(states, "datetime", Ahead)
        clock.setattr(reads, "datetime", Ahead)
        wrong = await open_env(database)
        await wrong.forge.register(doubler())
        await wrong.tool_call("double", {"n": 1})
        assert await wrong.forge.prune(days=90) == 0
    assert [tool.name for tool in await env.forge.list()] == ["live", "double"]
    await env.tool_call("double", {"n": 1})
    assert (await env.forge.usage("double")).last_used_at <= states.now()
