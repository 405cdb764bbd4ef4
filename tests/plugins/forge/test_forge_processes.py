import asyncio
import multiprocessing
from contextlib import suppress

import pytest

from hostcore import ForgeStorageError, ToolRefusedError
from support import eventually, forge_workers
from support.forge import doubler
from support.forge_workers import CALLS, ROUNDS

PROCESSES = 8
# Imported once for all the processes, which then start almost together.
SLOW_IMPORTS = [
    "hostcore._env.env",
    "hostcore_forge.storage.engine",
    "psycopg",
    "pydantic.json_schema",
    "pytest",
    "sqlalchemy.dialects.postgresql",
    "sqlalchemy.dialects.sqlite",
]


@pytest.fixture
def start(sandbox, database):
    context, started = multiprocessing.get_context("forkserver"), []
    context.set_forkserver_preload(SLOW_IMPORTS)

    def start(work, me, **forge):
        ours, theirs = context.Pipe()
        setup = sandbox.project, sandbox.variables, database.settings(**forge)
        process = context.Process(target=forge_workers.main, args=(work, me, theirs, *setup))
        process.start()
        theirs.close()
        process.pipe = ours
        started.append(process)
        return process

    yield start
    for process in started:
        process.kill()
        process.join()


async def test_eight_processes_race_on_schema_names_limits_counts_and_states(start, env):
    racers = [start(forge_workers.race, me, max_agent_tools=7) for me in range(PROCESSES)]

    def meeting():
        said = [racer.pipe.recv() for racer in racers]
        for racer in racers:
            racer.pipe.send(None)
        return said

    meeting(), meeting()
    assert [sum(meeting()) for _ in range(3)] == [1, 10, 7]
    meeting()
    for _ in range(ROUNDS):
        meeting()
        assert sum(meeting()) == 1
    meeting()
    assert [racer.join() or racer.exitcode for racer in racers] == [0] * PROCESSES

    assert len(await env.forge.list()) == 18
    tool = await env.forge.get("double")
    assert tool.usage.successes == PROCESSES * CALLS * 2
    assert tool.state[:3] == ("suspended", "the host's word", "host")
    assert (await env.forge.audit("double"))[-1].by == "host"


async def test_killed_writers_leave_whole_transactions_and_all_that_they_confirmed(start, env):
    await env.forge.register(doubler())
    writers = [start(forge_workers.write_until_killed, me) for me in range(3)]
    said = [writer.pipe.recv() for writer in writers for _ in range(4)]
    for writer in writers:
        await asyncio.sleep(0.03)
        writer.kill()
        with suppress(EOFError):
            while True:
                said.append(writer.pipe.recv())

    await env.forge.prune(days=30)  # A change, so it waits for any commit that is under way.
    double, *tools = await env.forge.list()
    assert 0 <= double.usage.uses - said.count("called") <= len(writers)
    suspended = {tool.id for tool in tools if tool.state.status == "suspended"}
    assert 0 <= len(suspended) - said.count("suspended") <= len(writers)
    logged = [(entry.event, entry.tool_id) for entry in await env.forge.audit()]
    assert {id for event, id in logged if event == "register"} == {t.id for t in [double, *tools]}
    assert {id for event, id in logged if event == "suspend"} == suspended
    await env.forge.register(doubler("no_lock_is_left"))


@pytest.mark.xdist_group("postgresql")
async def test_a_database_restart_loses_nothing(server, new_database, open_env):
    database = new_database("postgresql")
    env = await open_env(database)

    async def crash(really: bool) -> None:
        if really:
            server.stop()

    env.tool_add("crash", crash)
    steps = [{"tool": "crash", "input": "$input"}]
    tests = [{"input": {"really": False}, "output": None}]
    await env.forge.register(doubler("trip", input_schema={}) | {"steps": steps, "tests": tests})
    await env.forge.register(doubler())

    await env.tool_call("trip", {"really": True})
    with pytest.raises(ForgeStorageError):
        await env.forge.suspend("double")
    assert not await env.forge.is_active("double")
    with pytest.raises(ForgeStorageError):
        await env.tool_call("trip", {"really": False})
    assert "trip" not in (tools := await env.tools())
    assert "add" in tools

    added = []
    env.on_event("TOOL_ADDED", lambda event: added.append(event["tool"].name))
    server.start()
    stored = "SELECT name, status, successes FROM hostcore_forge_tools ORDER BY name"
    await eventually(
        lambda: database.sql(stored) == [("double", "suspended", 0), ("trip", "active", 1)]
    )
    await eventually(lambda: added == ["trip"])
    assert [effect.outcome for effect in await env.forge.effects()] == ["succeeded"] * 2
    with pytest.raises(ToolRefusedError):
        await env.tool_call("double", {"n": 1})


@pytest.mark.xdist_group("postgresql")
async def test_a_frozen_server_costs_only_the_forged_tools(server, new_database, open_env):
    env = await open_env(new_database("postgresql"), database_timeout=1)
    await env.forge.register(doubler())
    with server.frozen():
        assert "double" not in await env.tools()
        assert await env.tool_call("add", {"a": 1, "b": 1}) == 2
        assert "has not answered" in env.problems[-1]
        await env.close()
