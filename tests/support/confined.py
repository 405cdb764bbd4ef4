"""Sandboxed tools, and ways to call them."""

import inspect
import os
import stat

import pytest

from hostcore import ToolContext
from support import need

TOOLS = """
import enum, os, socket, subprocess
from hostcore import ToolContext, ToolResult, tool
from ._shared import GREETING

class Mood(enum.Enum):
    GLAD = "glad"

def shell(script):
    return subprocess.run(script, shell=True, capture_output=True, text=True).stdout

@tool(sandbox=True)
def sh(script: str):
    return shell(script)

@tool(sandbox=True)
async def paused(before: str, after: str, context: ToolContext):
    said = shell(before)
    await context.ask("Go on?")
    return said + shell(after)

@tool(sandbox=True, safe=True)
async def paused_look(before: str, after: str, context: ToolContext):
    return await paused(before, after, context)

@tool(sandbox=True)
def py(code: str):
    exec(code)

@tool(sandbox=True)
def value(code: str):
    return eval(code)

@tool(sandbox=True, safe=True)
def look(script: str):
    return shell(script)

@tool(sandbox=True, safe=True, read_only=lambda args: "cat" in args["script"])
def judged(script: str):
    return shell(script)

@tool(sandbox=True, network=True)
def online(port: int):
    return socket.socket().connect_ex(("127.0.0.1", port)) == 0, os.environ.get("HTTPS_PROXY")

@tool(sandbox=True)
def offline(port: int):
    return online(port)

@tool(sandbox=True, storage=True)
async def chat(mood: Mood, context: ToolContext):
    print("noise")
    context.status_set("busy")
    context.progress(1)
    context.storage["calls"] = context.storage.get("calls", 0) + 1
    text = f"{GREETING} {await context.ask('Name?')} {mood.name} {context.storage['calls']}"
    return ToolResult([{"type": "text", "text": text}])

@tool(sandbox=True)
def fail(hard: bool):
    return os._exit(7) if hard else 1 / 0
"""


@pytest.fixture(autouse=True)
def tool_files(sandbox):
    need("bwrap")
    sandbox.write("user/tools/boxed.py", TOOLS)
    sandbox.write("user/tools/_shared.py", "GREETING = 'hello'")


async def succeeding(env, *commands, tool="sh"):
    script = "\n".join(f"({c}) >/dev/null 2>&1 && echo {n}" for n, c in enumerate(commands))
    return [commands[int(n)] for n in (await env.tool_call(tool, {"script": script})).split()]


async def during(env, before, meanwhile, after="", tool="paused"):
    """A call that runs two scripts, and waits for `meanwhile()` between them."""

    async def on_ask(question):
        if inspect.isawaitable(work := meanwhile()):
            await work
        return "yes"

    return await env.tool_call(tool, {"before": before, "after": after}, ToolContext(on_ask=on_ask))


def tree(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*"))


def contents(folder):
    """Each path's mode, and its bytes or its link."""
    found = {}
    for path in folder.rglob("*"):
        mode = path.lstat().st_mode
        value = (
            os.readlink(path) if stat.S_ISLNK(mode) else stat.S_ISREG(mode) and path.read_bytes()
        )
        found[str(path.relative_to(folder))] = stat.filemode(mode), value
    return found
