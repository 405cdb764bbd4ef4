"""What the path's hooks and the activity log add to a call, and reading a full log."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))

from support.activity import line, log_file

CALLS = 3000
PROGRAM = """
import asyncio, time
from types import SimpleNamespace
from hostcore import Env, ToolContext, hookimpl

async def add(a: int, b: int) -> int:
    return a + b

async def waiting():
    pass

def blocking():
    pass

hooks = {{f"hostcore_{{name}}": hookimpl({hook}) for name in {hooks}}}

async def main():
    async with Env.open(".", plugins=[SimpleNamespace(**hooks)], settings={settings}) as env:
        env.tool_add("add", add)
        context = ToolContext(client={client!r})
        await env.tool_call("add", {{"a": 1, "b": 2}}, context)
        started = time.perf_counter()
        for _ in range({calls}):
            await env.tool_call("add", {{"a": 1, "b": 2}}, context)
    print(time.perf_counter() - started)

asyncio.run(main())
"""
PLAIN = {"hook": None, "hooks": [], "settings": {}, "client": None, "calls": CALLS}
ALL = ["tool_check", "result_filter", "activity"]


def run(bench):
    for work, changes in {
        "with a context, unheard": {},
        "logged": {"client": "bench"},
        "logged with its arguments": {
            "client": "bench",
            "settings": {"activity": {"arguments": True}},
        },
        "with an async check, filter and listener": {"hook": "waiting", "hooks": ALL},
        "with a sync check, filter and listener": {"hook": "blocking", "hooks": ALL},
    }.items():
        program = bench.python(PROGRAM.format(**PLAIN | changes))
        bench.compare(f"`tool_call`, {work}", program, per=CALLS, self_timed=True)

    file = log_file(bench.sandbox)
    for rotated in file.parent.glob(f"{file.name}.*"):
        rotated.unlink()
    for size in (100, 150_000):
        lines = [line(f"tool_{n % 1000}") for n in range(size)]
        for number, start in enumerate(range(0, size, 30_000)):
            name = f"{file}.{number}" if number else file
            Path(name).write_text("".join(lines[start : start + 30_000]))
        for words in ("-n 50", "tool_7", "--summary", "--format json"):
            command = bench.hostcore("logs", *words.split())
            bench.compare(f"`hostcore logs {words}`, {size:,} records", command)
