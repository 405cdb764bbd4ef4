"""Large results and arguments, and clients that vanish, on each revision and transport."""

import asyncio

import psutil

from support.serving import (
    bare_client,
    connected,
    handshake,
    message,
    older_message,
    on_stdio,
    raw_connection,
    raw_request,
    serving_http,
    text_of,
)

TOOLS = """
import os
from hostcore import ToolContext, tool

@tool
def text(size: int) -> str:
    "Give that many characters."
    return "x" * size

@tool(storage=True)
async def length(context: ToolContext, text: str) -> int:
    "Count the characters."
    return len(text)

@tool
async def pid() -> int:
    "Name this process."
    return os.getpid()
"""
MEGABYTE = 1_000_000
# Garbage of a bounded size awaits Python's collector. Keeping each message would pass this soon.
SPARE_MEGABYTES = 35


async def growth(process, perform, size):
    """The megabytes by which a warm server has grown at most, over `size` rounds."""
    for _ in range(3):
        await perform()
    before = most = process.memory_info().rss
    for _ in range(size):
        await perform()
        most = max(most, process.memory_info().rss)
    return round((most - before) / 2**20)


async def of_a_client(client, size):
    async def perform():
        assert await text_of(client, "text", size=MEGABYTE) == "x" * MEGABYTE
        assert await text_of(client, "length", text="y" * MEGABYTE) == str(MEGABYTE)

    return await growth(psutil.Process(int(await text_of(client, "pid"))), perform, size)


async def of_vanishing_clients(server, size):
    async def hang_up(request):
        reader, writer = await raw_connection(server, request)
        await reader.readexactly(1000)
        writer.transport.abort()

    async def perform():
        for name, arguments in ("text", {"size": MEGABYTE}), ("length", {"text": "y" * MEGABYTE}):
            call = older_message("tools/call", name=name, arguments=arguments)
            reply = await http.post(
                server.url, json=call, headers=await handshake(http, server.url)
            )
            assert not reply.json()["result"]["isError"]
        call = {"name": "text", "arguments": {"size": 3 * MEGABYTE}}
        await hang_up(raw_request(server, message("tools/call", **call)))
        session = await handshake(http, server.url)
        await hang_up(raw_request(server, older_message("tools/call", **call), session))
        for _ in range(5):
            await handshake(http, server.url)

    async with bare_client(server) as http:
        return await growth(server.process, perform, size)


async def main(sandbox, size):
    sandbox.write("user/tools/large.py", TOOLS)
    grown = {}
    for revision, mode in ("2026-07-28", "auto"), ("2025-11-25", "legacy"):
        async with serving_http(sandbox) as server, connected(server, mode, revision) as client:
            grown[f"http {revision}"] = await of_a_client(client, size)
        async with on_stdio(sandbox, mode=mode) as client:
            grown[f"stdio {revision}"] = await of_a_client(client, size)
    async with serving_http(sandbox) as server:
        grown["vanishing"] = await of_vanishing_clients(server, size)
    assert max(grown.values()) <= SPARE_MEGABYTES, grown
    return {"rounds": size, "megabytes_grown": grown}


def run(sandbox, size, seed):
    return asyncio.run(main(sandbox, size))
