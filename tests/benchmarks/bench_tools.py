"""Listing installed bundles, and the cost of one validated call."""

import os
import shutil
import sys

PLAIN = "text: str, count: int = 1"
RICH = "texts: list[str], order: Literal['up', 'down'] = 'up', limit: int | None = None"
FUNCTION = '''
{mark}
def {name}({parameters}) -> str:
    """Do the work of {name}.

    Args:
        text: What to work on.
    """
    return "done"
'''
OURS = """from hostcore import hookimpl, static, tool
{functions}
@hookimpl
{static}
def hostcore_tools():
    return [{names}]
"""
THEIRS = """import llm
{functions}
@llm.hookimpl
def register_tools(register):
    for function in [{names}]:
        register(function)
"""

CALLS = 3000
LOOP = f"""
import asyncio, dataclasses, sys, time

async def add_async(a: int, b: int) -> int:
    return a + b

def add_sync(a: int, b: int) -> int:
    return a + b

@dataclasses.dataclass
class Sum:
    total: int

async def add_typed(a: int, b: int) -> Sum:
    return Sum(a + b)

add = globals()[sys.argv[1]]

async def measure(call):
    await call("add", {{"a": 1, "b": 2}})
    started = time.perf_counter()
    for _ in range({CALLS}):
        await call("add", {{"a": 1, "b": 2}})
    print(time.perf_counter() - started)
"""
OUR_CALLS = """
from hostcore import Env

async def main():
    async with Env.open(".") as env:
        assert env.policy.denial("tool", "wipe_disk")
        if "add" not in await env.tools():
            env.tool_add("add", add)
        await measure(env.tool_call)

asyncio.run(main())
"""
TOOL_FILE = """
from hostcore import tool

@tool
async def add(a: int, b: int) -> int:
    return a + b
"""
THEIR_CALLS = """
{imported}
server = Server("bench")
server.tool(name="add")(add)
asyncio.run(measure(server.call_tool))
"""
SDK = THEIR_CALLS.format(imported="from mcp.server.mcpserver import MCPServer as Server")
FASTMCP = THEIR_CALLS.format(imported="from fastmcp import FastMCP as Server")
OVERLAY = """
from hostcore import Policy, hookimpl

@hookimpl
def hostcore_policy():
    return Policy(deny_tools=["wipe*", "*_delete", "shell"])
"""


def install_bundles(sandbox, bundles, parameters=PLAIN, static="@static", delay=0):
    """The same functions as plugins of hostcore and, without the delay, of llm."""
    shutil.rmtree(sandbox.site)
    for number in range(bundles):
        names = [f"tool_{number}_{index}" for index in range(5)]

        def module(template, mark, names=names):
            functions = (FUNCTION.format(mark=mark, name=n, parameters=parameters) for n in names)
            fields = {"functions": "".join(functions), "names": ", ".join(names), "static": static}
            return "from typing import Literal\n" + template.format(**fields)

        pause = f"import time; time.sleep({delay})\n" if delay else ""
        package = sandbox.install(f"bundle{number}", pause + module(OURS, "@tool")).name
        sandbox.write(f"site/{package}_llm.py", module(THEIRS, ""))
        with open(sandbox.site / f"{package}-1.0.dist-info/entry_points.txt", "a") as file:
            file.write(f"[llm]\nbundle{number} = {package}_llm\n")
        os.utime(sandbox.site / package / "__init__.py", (1, 1))


def run(bench):
    sandbox = bench.sandbox
    listing, llm = bench.hostcore("tools"), bench.peer("llm", "tools", "list")
    for work, options in {
        "@static, 200 ms to import each": {"delay": 0.2},
        "not static": {"static": ""},
        "not static, container and Literal hints": {"static": "", "parameters": RICH},
        "@static": {},
    }.items():
        install_bundles(sandbox, 100, **options)
        assert "tool_99_4" in listing() and "tool_99_4" in llm()
        bench.compare(f"`tools`, 100 bundles, {work}", listing, llm, against="`llm tools list`")
    call = bench.hostcore("tools", "call", "tool_50_2", '{"text": "a"}')
    bench.compare("`tools call`, 100 bundles", call, llm, against="`llm tools list`")
    install_bundles(sandbox, 1000)
    bench.compare("`tools`, 1,000 bundles, @static", listing, bench.floor(), against="the floor")

    shutil.rmtree(sandbox.site)
    sandbox.install("rules", OVERLAY, overlay=True)
    for kind, peer, program, place in (
        ("async", "mcp SDK", SDK, ""),
        ("async", "FastMCP", FASTMCP, ""),
        ("sync", "mcp SDK", SDK, ""),
        ("typed", "mcp SDK", SDK, ""),
        ("async", "mcp SDK", SDK, " in `tools/`"),
    ):
        if place:
            sandbox.write("user/tools/maths.py", TOOL_FILE)
        bench.compare(
            f"`tool_call`, {kind} `add`{place}",
            bench.command(sys.executable, "-c", LOOP + OUR_CALLS, f"add_{kind}"),
            bench.peer("python", "-c", LOOP + program, f"add_{kind}"),
            against=peer,
            per=CALLS,
            self_timed=True,
        )
