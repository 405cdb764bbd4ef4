"""Calls over HTTP and stdio, beside a FastMCP server with the same tool and the same client."""

import asyncio
import json
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from functools import partial

import httpx2
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

CALLS = 240
TOKEN = "the-benchmark-has-no-secrets"
ADD = '''
async def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b
'''
FASTMCP = f"""
import sys
from fastmcp import FastMCP

server = FastMCP("bench")
@server.tool{ADD}
http = dict(transport="http", host="127.0.0.1", port=int(sys.argv[1])) if sys.argv[1:] else {{}}
server.run(show_banner=False, log_level="error", **http)
"""
REVISION = "2026-07-28"
ENVELOPE = {
    "io.modelcontextprotocol/protocolVersion": REVISION,
    "io.modelcontextprotocol/clientCapabilities": {},
}


@contextmanager
def listening(sandbox, *command):
    """Start a server whose last argument is to be its port. Gives that, and the process."""
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([*command, str(port)], cwd=sandbox.project, **quiet) as server:
        try:
            while True:
                assert server.poll() is None, f"{command[0]} has exited"
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.1)
            yield port, server
        finally:
            server.terminate()


async def timed(callers):
    async def repeat(call):
        for _ in range(CALLS // len(callers)):
            await call()

    await asyncio.gather(*(call() for call in callers))
    started = time.perf_counter()
    await asyncio.gather(*map(repeat, callers))
    return time.perf_counter() - started


async def on_sockets(port, callers):
    """A client that costs next to nothing, so that the server is what is measured."""
    params = {"name": "add", "arguments": {"a": 1, "b": 2}, "_meta": ENVELOPE}
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})
    request = (
        f"POST /mcp HTTP/1.1\r\nHost: 127.0.0.1:{port}\r\nAuthorization: Bearer {TOKEN}\r\n"
        "Content-Type: application/json\r\nAccept: application/json, text/event-stream\r\n"
        f"MCP-Protocol-Version: {REVISION}\r\nMcp-Method: tools/call\r\nMcp-Name: add\r\n"
        f"Content-Length: {len(body)}\r\n\r\n{body}"
    ).encode()

    async def call(reader, writer):
        writer.write(request)
        head = await reader.readuntil(b"\r\n\r\n")
        reply = await reader.readexactly(int(head.split(b"content-length:")[1].split()[0]))
        assert b'"text":"3"' in reply, reply

    pipes = [await asyncio.open_connection("127.0.0.1", port) for _ in range(callers)]
    seconds = await timed([partial(call, *pipe) for pipe in pipes])
    for _, writer in pipes:
        writer.close()
    return seconds


async def with_client(server, callers, mode):
    async with Client(server, mode=mode) as client:

        async def call():
            assert (await client.call_tool("add", {"a": 1, "b": 2})).content[0].text == "3"

        return await timed([call] * callers)


async def over_http(port, callers, mode):
    async with httpx2.AsyncClient(headers={"Authorization": f"Bearer {TOKEN}"}) as http:
        transport = streamable_http_client(f"http://127.0.0.1:{port}/mcp", http_client=http)
        return await with_client(transport, callers, mode)


def run(bench):
    sandbox = bench.sandbox
    sandbox.write("user/tools/add.py", f"from hostcore import tool\n@tool{ADD}")
    token_file = sandbox.write("token", TOKEN)
    ours = [sys.executable, "-m", "hostcore", "serve"]
    theirs = [str(bench.peers / "bin" / "python"), "-c", FASTMCP]

    def compare(work, measure, *servers):
        sides = [lambda server=server: asyncio.run(measure(server)) for server in servers]
        bench.compare(work, *sides, against="FastMCP", per=CALLS, self_timed=True)

    with (
        listening(sandbox, *ours, "--http", "--token-file", token_file, "--port") as (our_port, _),
        listening(sandbox, *theirs) as (their_port, _),
    ):
        for client, measure in {
            "bare sockets": on_sockets,
            "official client": partial(over_http, mode="auto"),
            "official client on 2025-11-25": partial(over_http, mode="legacy"),
        }.items():
            for callers in (1, 8):
                work = f"`serve --http`, {callers} calling, {client}"
                compare(work, partial(measure, callers=callers), our_port, their_port)

    variables = {**sandbox.variables, "FASTMCP_LOG_LEVEL": "ERROR"}
    programs = [
        StdioServerParameters(command=program, args=args, env=variables, cwd=sandbox.project)
        for program, *args in (ours, theirs)
    ]
    compare("`serve`, official client", partial(with_client, callers=1, mode="auto"), *programs)
