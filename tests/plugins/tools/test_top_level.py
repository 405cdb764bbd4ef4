"""Code is imported in a thread, but a top level that needs the loop's own thread still works."""

import time

import pytest

from support.serving import on_stdio, text_of

TOOL = """
from hostcore import hookimpl, static, tool

@tool
async def use():
    return {use}

@hookimpl
@static
def hostcore_tools():
    return [use]
"""
SQLITE = (
    "import sqlite3\ndb = sqlite3.connect(':memory:')",
    "db.execute('select ?', [{}]).fetchone()[0]",
)
TOP_LEVELS = {
    "signal": ("import signal\nsignal.signal(signal.SIGWINCH, signal.SIG_DFL)", "{}"),
    "loop": (
        "import asyncio\nloop = asyncio.get_event_loop()",
        "await loop.run_in_executor(None, str, {})",
    ),
    "task": ("import asyncio\ntask = asyncio.create_task(asyncio.sleep(0, ''))", "await task + {}"),
    "sqlite": SQLITE,
}


def source(top, use, answer):
    return top + TOOL.format(use=use.format(repr(answer)))


@pytest.mark.filterwarnings("ignore:coroutine 'sleep' was never awaited")
@pytest.mark.parametrize("kind", TOP_LEVELS)
async def test_a_tool_file_works_at_the_start_and_after_an_edit(sandbox, kind):
    sandbox.write("user/tools/a.py", source(*TOP_LEVELS[kind], "old"))
    async with sandbox.open() as env:
        assert await env.tool_call("use") == "old"
        sandbox.write("user/tools/a.py", source(*TOP_LEVELS[kind], "newer"))
        assert await env.tool_call("use") == "newer"
        assert not env.problems


async def test_a_helper_may_hold_the_connection(sandbox):
    sandbox.write("user/tools/_store.py", SQLITE[0])
    sandbox.write("user/tools/a.py", "from ._store import db")
    sandbox.write("user/tools/b.py", source("from ._store import db", SQLITE[1], "found"))
    async with sandbox.open() as env:
        assert await env.tool_call("use") == "found"


@pytest.mark.parametrize("kind", ["signal", "sqlite"])
async def test_a_static_plugin_works_from_the_index_too(sandbox, kind):
    sandbox.install("lazy", source(*TOP_LEVELS[kind], "found"))
    time.sleep(0.05)
    assert sandbox.json("tools", "call", "use") == "found"
    async with on_stdio(sandbox) as client:
        assert await text_of(client, "use") == "found"


async def test_a_file_that_fails_in_either_thread_is_reported(sandbox):
    sandbox.write("user/tools/a.py", "raise RuntimeError('no event loop will do')")
    async with sandbox.open() as env:
        assert "no event loop will do" in env.problems[0]
