"""What MCP servers cost behind ten idle `serve` processes, and for each of 1,000 people."""

import asyncio
import gc
import json
import resource
import socket
import subprocess
import sys
import time
from contextlib import AsyncExitStack

import psutil
from mcp import Client, StdioServerParameters

from hostcore import Principal, ToolContext

PEOPLE = 1000
SERVER = """
import sys
from mcp.server.mcpserver import MCPServer

server = MCPServer("bench", log_level="ERROR")
for number in range(50):
    @server.tool(f"add{number}", description="Add two numbers. " * 20)
    async def add(a: int, b: int) -> int:
        return a + b

@server.prompt()
def review() -> str:
    return "Review it."

@server.resource("doc://a")
def document() -> str:
    return "A."

server.run("streamable-http", port=int(sys.argv[2])) if sys.argv[2:] else server.run()
"""


async def idle_windows(sandbox, script):
    servers = {name: {"command": sys.executable, "args": [script, name]} for name in "abc"}
    sandbox.write("user/settings.yaml", json.dumps({"mcp": servers}))
    serve = StdioServerParameters(
        command=sys.executable,
        args=["-m", "hostcore", "serve"],
        env=sandbox.variables,
        cwd=sandbox.project,
    )
    async with AsyncExitStack() as windows:
        for mode in ("auto", "legacy") * 5:
            client = await windows.enter_async_context(Client(serve, mode=mode))
            for kind in ("tools", "prompts", "resources", "resource_templates"):
                await getattr(client, f"list_{kind}")()
        await asyncio.sleep(5)
        children = psutil.Process().children(recursive=True)
        running = sum(script in child.cmdline() for child in children)
        memory = sum(child.memory_full_info().uss for child in children) / 2**20
    sandbox.write("user/settings.yaml", "")
    work = "ten idle `serve` processes with three servers, after every kind of listing"
    print(f"| {work} | {running} servers running, {memory:.0f} MB in all | | |")


async def people(sandbox, port):
    entry = {"url": f"http://127.0.0.1:{port}/mcp", "headers": {"X-User": "${principal.id}"}}
    async with sandbox.open(settings={"mcp": {"s": entry}}) as env:

        async def each_calls():
            started = time.process_time()
            for number in range(PEOPLE):
                context = ToolContext(principal=Principal(f"person-{number}"))
                await env.tool_call("s__add0", {"a": 1, "b": 2}, context)
            gc.collect()
            return (time.process_time() - started) / PEOPLE * 1000

        await env.tool_call("s__add0", {"a": 1, "b": 2})
        before = psutil.Process().memory_info().rss
        first, later = await each_calls(), await each_calls()
        memory = (psutil.Process().memory_info().rss - before) / PEOPLE / 1024
    costs = f"{memory:.0f} KB; CPU {first:.1f} ms for the first call, {later:.1f} ms for the next"
    print(f"| each of {PEOPLE:,} people at a remote server of 50 tools | {costs} | | |")


def run(bench):
    script = str(bench.sandbox.write("server.py", SERVER))
    asyncio.run(idle_windows(bench.sandbox, script))
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 8 * PEOPLE), most))
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    with subprocess.Popen([sys.executable, script, "remote", str(port)]) as server:
        try:
            while not psutil.Process(server.pid).net_connections():
                time.sleep(0.1)
            asyncio.run(people(bench.sandbox, port))
        finally:
            server.kill()
