"""The end of a session, as a server announces it."""

import sqlalchemy

from hostcore import ToolContext, ToolSessions
from support.forge import doubler


async def test_ending_a_session_deletes_its_tools_and_no_others(open_env, database):
    env = await open_env(database, enabled=True)
    assert (await env.tool_info("forge_tool")).needs_session
    for session in ("s1", "s2"):
        await env.tool_call("forge_tool", doubler(), ToolContext(session_id=session))
    kept = await env.forge.register(doubler("kept"), session_id="s1", agent_id="a")
    await env.forge.promote(kept.id)

    await env.service(ToolSessions).end("s1")
    rows = database.sql("SELECT name, session_id FROM hostcore_forge_tools ORDER BY name")
    assert rows == [("double", "s2"), ("kept", None)]
    assert "double" not in await env.tools(context=ToolContext(session_id="s1"))


async def test_ending_a_session_that_forged_nothing_asks_no_database(open_env, database):
    env = await open_env(database)
    await env.forge.register(doubler(), session_id="s1")
    await env.service(ToolSessions).end("s1")
    statements = []

    def note(connection, cursor, statement, *_):
        statements.append(statement)

    sqlalchemy.event.listen(sqlalchemy.Engine, "before_cursor_execute", note)
    try:
        for session in ("s1", "s2", ""):
            await env.service(ToolSessions).end(session)
        assert statements == []
        assert await env.forge.list() == []
        assert statements
    finally:
        sqlalchemy.event.remove(sqlalchemy.Engine, "before_cursor_execute", note)
