"""A slow iterator, import, check or filter holds up no other call, and ends with its own."""

import asyncio
import dataclasses
import gc
import itertools
import sqlite3
import threading
import time
from collections.abc import Iterable
from types import SimpleNamespace

import attrs
import pydantic
import pytest

from hostcore import ToolContext, ToolFailedError, ToolTimeoutError
from support import eventually
from support.plugins import bundle, plugin
from support.serving import error_of, on_stdio, text_of

# Far beyond every limit here. Work that blocked the loop would last this long.
LONG = 30


@pytest.fixture
def gate():
    gate = threading.Event()
    yield gate
    gate.set()


@pytest.fixture(params=["timeout", "deadline"])
def times_out(request):
    """Add a tool with one of the two kinds of limit, and see its call time out."""

    async def call(env, function, **options):
        is_own = request.param == "timeout"
        env.tool_add("slow", function, **({"timeout": 0.2} if is_own else {}))
        began = time.monotonic()
        context = ToolContext(deadline=None if is_own else began + 0.2)
        with pytest.raises(ToolTimeoutError) as caught:
            await env.tool_call("slow", {}, context, **options)
        assert time.monotonic() - began < LONG / 2
        return str(caught.value)

    return call


@dataclasses.dataclass(frozen=True)
class Page:
    rows: object


def is_async_too(function, is_async):
    async def waiting():
        return function()

    return waiting if is_async else function


@pytest.mark.parametrize("is_async", [True, False])
@pytest.mark.parametrize("place", [lambda rows: rows, lambda rows: {"a": [Page(rows)]}])
async def test_an_iterator_is_read_within_the_call(env, gate, times_out, place, is_async):
    env.tool_add("quick", is_async_too(lambda: place(iter("ab")), is_async))
    assert await env.tool_call("quick") == place(["a", "b"])
    await times_out(env, is_async_too(lambda: place(map(gate.wait, [LONG])), is_async))


async def test_an_async_iterator_is_read_too(env, times_out):
    async def numbers(source):
        for number in source:
            yield number

    env.tool_add("quick", lambda: numbers(range(3)))
    assert await env.tool_call("quick") == [0, 1, 2]
    await times_out(env, lambda: numbers(itertools.count()))


async def test_an_endless_iterator_is_dropped_when_its_call_ends(env, times_out):
    dropped = threading.Event()

    def endless():
        try:
            while True:
                yield time.sleep(0.001)
        finally:
            dropped.set()

    await times_out(env, lambda: endless())
    await eventually(lambda: gc.collect() >= 0 and dropped.is_set())


async def test_an_iterator_that_raises_fails_the_call(env):
    env.tool_add("ratios", lambda: (1 / n for n in (1, 0)))
    with pytest.raises(ToolFailedError, match="ZeroDivisionError"):
        await env.tool_call("ratios")


@pytest.mark.parametrize("is_async", [True, False])
async def test_a_cursor_is_read_in_the_thread_that_made_it(env, is_async):
    query = is_async_too(lambda: sqlite3.connect(":memory:").execute("select 1, 2"), is_async)
    env.tool_add("query", query)
    assert await env.tool_call("query") == [(1, 2)]


class Model(pydantic.BaseModel, frozen=True):
    rows: Iterable[int]
    ids: object = pydantic.Field(default_factory=itertools.count, exclude=True)


@attrs.frozen
class Record:
    rows: object
    ids: object = attrs.field(factory=itertools.count, repr=False)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("holder", [dict, Page, Model, Record, SimpleNamespace])
async def test_a_filter_that_reads_an_iterator_leaves_it_to_the_caller(sandbox, holder):
    def look(env, result):
        env.tool_result(result)

    async with sandbox.open(plugins=[plugin(result_filter=look)]) as env:
        env.tool_add("rows", lambda: [holder(rows=iter([1, 2]))])
        assert (await env.tool_call("rows", as_result=True)).structured == [{"rows": [1, 2]}]
        (held,) = await env.tool_call("rows")
        assert type(held) is holder
        assert (held["rows"] if holder is dict else held.rows) == [1, 2]


async def test_converting_is_within_the_call(env, gate, times_out):
    class Lazy:
        def __str__(self):
            return str(gate.wait(LONG))

    assert "ran, but" in await times_out(env, lambda: [Lazy()], as_result=True)


async def test_the_loop_runs_while_a_large_result_is_converted(env):
    rows = [{"id": n, "name": "row"} for n in range(300_000)]

    async def table():
        return {"rows": rows}

    env.tool_add("table", table)
    call, turns = asyncio.ensure_future(env.tool_call("table", as_result=True)), 0
    while not call.done():
        turns += 1
        await asyncio.sleep(0.001)
    assert turns > 5 and call.result().structured == {"rows": rows}


async def test_a_large_result_is_freed_over_many_turns_of_the_loop(env):
    freed, seen = [], set()

    class Row(str):
        def __del__(self):
            freed.append(None)

    env.tool_add("table", lambda: {"rows": [Row("a row of some length") for _ in range(60_000)]})
    result = await env.tool_call("table", as_result=True)
    async with asyncio.timeout(LONG):
        while len(freed) < 60_000:
            seen.add(len(freed))
            await asyncio.sleep(0)
    assert len(seen) > 10 and len(result.structured["rows"]) == 60_000


async def test_a_check_that_blocks_ends_with_the_call(sandbox, gate, times_out):
    async with sandbox.open(plugins=[plugin(tool_check=lambda: gate.wait(LONG))]) as env:
        assert "did not run" in await times_out(env, lambda: pytest.fail("it ran"))


@pytest.mark.parametrize("raises", [True, False])
async def test_a_filter_that_blocks_ends_with_the_call(sandbox, gate, times_out, raises):
    def private():
        if raises:
            raise ValueError("private")
        return "private"

    async with sandbox.open(plugins=[plugin(result_filter=lambda: gate.wait(LONG))]) as env:
        assert "private" not in await times_out(env, private)


async def test_the_steps_share_one_timeout(sandbox):
    async def pause():
        await asyncio.sleep(0.2)

    async with sandbox.open(plugins=[plugin(tool_check=pause, result_filter=pause)]) as env:
        env.tool_add("slow", pause, timeout=0.5)
        with pytest.raises(ToolTimeoutError):
            await env.tool_call("slow")


async def test_a_guard_takes_none_of_the_timeout(env):
    async def person(call):
        return await asyncio.sleep(1.2, True)

    env.tool_add("quick", is_async_too(lambda: 1, True), timeout=1)
    assert await env.tool_call("quick", {}, ToolContext(guard=person)) == 1


async def test_what_on_timeout_gives_is_filtered_after_the_deadline(sandbox, gate):
    async with sandbox.open(plugins=[plugin(result_filter=lambda result: result.upper())]) as env:
        env.tool_add("slow", lambda: gate.wait(LONG), on_timeout=lambda *_: "part")
        context = ToolContext(deadline=time.monotonic() + 0.5)
        assert await env.tool_call("slow", {}, context) == "PART"


class Hold:
    """Source that waits, while a file of ours exists."""

    def __init__(self, sandbox):
        self.file, self.reached = sandbox.root / "hold", sandbox.root / "reached"
        self.source = (
            "import os, time\n"
            "def hold():\n"
            f"    for _ in range({LONG * 100}):\n"
            f"        if not os.path.exists({str(self.file)!r}): return\n"
            f"        open({str(self.reached)!r}, 'w').close(); time.sleep(0.01)\n"
        )
        self.at_import = f"{self.source}hold()\n"

    def __enter__(self):
        self.file.touch()
        self._began = time.monotonic()

    def __exit__(self, *_):
        self.file.unlink()
        self.reached.unlink(missing_ok=True)
        assert time.monotonic() - self._began < LONG * 0.8


@pytest.fixture
def hold(sandbox):
    return Hold(sandbox)


def timed(source):
    return source.replace("safe=True", "timeout=0.5")


async def test_the_loop_runs_while_an_env_imports_its_tool_files(sandbox, hold, capsys):
    sandbox.write("user/tools/slow.py", bundle("slow", before=f"{hold.at_import}print('noise')\n"))
    with hold:
        opening = asyncio.ensure_future(sandbox.open())
        await eventually(hold.reached.exists)
        print("the program's own")
    async with await opening as env:
        assert await env.tool_call("slow") == "found"
    assert capsys.readouterr() == ("the program's own\n", "noise\n")


async def test_an_edit_that_is_slow_to_import_holds_up_only_its_own_tools(sandbox, hold):
    sandbox.write("user/tools/a.py", timed(bundle("slow", "old")))
    sandbox.write("user/tools/b.py", bundle("quick", "old"))
    async with sandbox.open() as env:
        with hold:
            sandbox.write("user/tools/a.py", bundle("slow", "new", before=hold.at_import))
            with pytest.raises(ToolTimeoutError, match="being imported"):
                await env.tool_call("slow")
            sandbox.write("user/tools/b.py", bundle("quick", "newer"))
            assert await env.tool_call("quick") == "newer"
        assert "slow" in await env.tools()
        assert await env.tool_call("slow") == "new"


async def test_an_edit_replaces_one_that_hangs(sandbox, hold):
    async with sandbox.open() as env:
        with hold:
            sandbox.write("user/tools/a.py", bundle("say", "first", before=hold.at_import))
            call = asyncio.ensure_future(env.tool_call("say"))
            await eventually(hold.reached.exists)
            sandbox.write("user/tools/a.py", bundle("say", "second"))
            env.tools_rescan(wait=False)
            assert await call == "second"
        await asyncio.sleep(0.1)
        assert await env.tool_call("say") == "second" and not env.problems


def test_the_commands_timeout_covers_the_tool_files(sandbox, hold):
    sandbox.write("user/tools/heavy.py", bundle("slow", before=hold.at_import))
    with hold:
        result = sandbox.run("tools", "call", "slow", "--timeout", "0.3")
    assert result.returncode == 1 and "timed out after 0.3 s" in result.stderr
    assert "heavy.py" in result.stderr


def indexed(sandbox, source):
    folder = sandbox.install("lazy", source)
    time.sleep(0.05)
    assert sandbox.run("tools").returncode == 0
    return folder


SERVED = """
from hostcore import hookimpl, tool

@tool(timeout=1)
def rows():
    return (hold() for _ in range(2))

@tool(timeout=1)
def checked(): ...

@tool(timeout=1)
def filtered(): ...

@tool
def quick():
    return "quick"

@hookimpl
def hostcore_tools():
    return [rows, checked, filtered, quick]

@hookimpl
def hostcore_tool_check(name):
    if name == "checked":
        hold()

@hookimpl
def hostcore_result_filter(name):
    if name == "filtered":
        hold()
"""


async def test_serve_answers_while_any_step_of_a_call_blocks(sandbox, hold):
    sandbox.write("user/plugins/served.py", hold.source + SERVED)
    sandbox.write("user/tools/edited.py", timed(bundle("edited")))
    indexed(sandbox, timed(bundle("lazy", static=True, before=hold.at_import)))
    async with on_stdio(sandbox, mode="legacy") as client:
        for name in ("rows", "checked", "filtered", "lazy", "edited"):
            with hold:
                if name == "edited":
                    sandbox.write("user/tools/edited.py", bundle(name, before=hold.at_import))
                call = asyncio.ensure_future(error_of(client, name))
                await eventually(hold.reached.exists)
                await client.session.send_ping()
                assert await text_of(client, "quick") == "quick"
                assert "timed out" in await call, name
        await asyncio.sleep(0.5)
        assert await text_of(client, "lazy") == "found"


async def test_a_static_plugin_that_is_upgraded_under_serve_asks_for_a_restart(sandbox):
    folder = indexed(sandbox, bundle("search", "old", static=True))
    async with on_stdio(sandbox) as client:
        (folder / "__init__.py").write_text(bundle("search", "newer", static=True))
        for _ in range(2):
            assert "Restart this program" in await error_of(client, "search")
    assert sandbox.json("tools", "call", "search") == "newer"
