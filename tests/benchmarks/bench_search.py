"""Tool search beside FastMCP's: recall, query time and the size of the list.

Each `--search-data FOLDER` holds `tools.json`, a list of MCP tools, and `queries.json`, a list of
`{"query": ..., "expected": [names]}`. `--search-model` is the folder of an embedding model.
"""

import json
import re
import sys
from itertools import cycle, islice

TIMED_TOOLS, TIMED_QUERIES = 1000, 100

# Both programs print one measure: the share of queries answered, CPU seconds for all, or bytes.
COMMON = """
import asyncio, json, sys, time
data, measure, through_mcp, model = sys.argv[1:]
tools, queries = json.load(open(data))

async def report(search, client):
    if measure == "list":
        listed = await client.list_tools()
        listed = getattr(listed, "tools", listed)
        return print(sum(len(tool.model_dump_json(exclude_none=True)) for tool in listed))
    await search("find a tool")
    started = time.process_time()
    found = [await search(each["query"]) for each in queries]
    seconds = time.process_time() - started
    hits = sum(bool({*names} & {*each["expected"]}) for names, each in zip(found, queries))
    print(seconds if measure == "time" else hits / len(queries))
"""
OURS = """
from hostcore import Env

async def main():
    async with Env.open(".", settings={"tool_search": {"model": model}}) as env:
        for tool in tools:
            env.tool_add(tool["name"], dict, tool["inputSchema"], description=tool["description"])

        async def search(query):
            return [tool.name for tool in await env.tool_search(query)]

        async def served(query):
            result = await client.call_tool("tool_search", {"query": query})
            return [tool["name"] for tool in result.structured_content["tools"]]

        if not through_mcp:
            return await report(search, None)
        import httpx2
        from mcp import Client
        from mcp.client.streamable_http import streamable_http_client

        server = await env.mcp_serve(search=through_mcp == "search")
        async with httpx2.AsyncClient(headers=server.headers, timeout=600) as http:
            async with Client(streamable_http_client(server.url, http_client=http)) as client:
                await report(served, client)

asyncio.run(main())
"""
PEER = """
from fastmcp import Client, FastMCP
from fastmcp.server.transforms.search import BM25SearchTransform
from fastmcp.tools import Tool

async def main():
    ranker = BM25SearchTransform()
    server = FastMCP("peer", transforms=[ranker])
    own = [Tool(name=t["name"], description=t["description"], parameters=t["inputSchema"])
           for t in tools]
    for tool in own:
        server.add_tool(tool)

    async def search(query):
        return [tool.name for tool in await ranker._search(own, query)]

    async def served(query):
        await client.call_tool("search_tools", {"query": query})
        return []

    async with Client(server) as client:
        await report(served if through_mcp else search, client)

asyncio.run(main())
"""


def run(bench):
    if not bench.options.search_data:
        print("The topic `search` needs --search-data FOLDER.", file=sys.stderr)
    for folder in bench.options.search_data:
        tools, queries = (
            json.loads((folder / f"{n}.json").read_text()) for n in ("tools", "queries")
        )
        tools = [{"inputSchema": {"type": "object"}, **t, "name": _valid(t["name"])} for t in tools]
        queries = [{**each, "expected": [*map(_valid, each["expected"])]} for each in queries]
        _compare(bench, folder.name, tools, queries)


def _valid(name):
    return re.sub(r"[^\w-]|^(?=\d)", "_", name, flags=re.ASCII)[:64]


def _compare(bench, name, tools, queries):
    copies = enumerate(islice(cycle(tools), TIMED_TOOLS))
    many = [{**tool, "name": f"{tool['name'][:59]}_{number}"} for number, tool in copies]
    whole = bench.sandbox.write("whole.json", json.dumps([tools, queries]))
    timed = bench.sandbox.write("timed.json", json.dumps([many, queries[:TIMED_QUERIES]]))

    def ours(data, measure, through_mcp="", model=""):
        return bench.python(COMMON + OURS, data, measure, through_mcp, model)

    def peer(data, measure, through_mcp=""):
        return bench.peer("python", "-c", COMMON + PEER, data, measure, through_mcp, "")

    def timing(work, *sides):
        count = len(queries[:TIMED_QUERIES])
        bench.compare(f"{name}: {work}", *sides, against="FastMCP", per=count, self_timed=True)

    theirs = float(peer(whole, "recall")())
    models = {"no extra": "", "with the extra": bench.options.search_model}
    for label, model in ((label, model) for label, model in models.items() if model is not None):
        recall = float(ours(whole, "recall", model=model)())
        work = f"{name}: recall@5 over {len(tools)} tools, {label}"
        print(f"| {work} | {recall:.1%} | FastMCP {theirs:.1%} | |", flush=True)
        work = f"a query over {TIMED_TOOLS:,} tools, {label}"
        timing(work, ours(timed, "time", model=model), peer(timed, "time"))
    work = "the same through MCP, no extra (ours over HTTP, the peer's in memory)"
    timing(work, ours(timed, "time", "search"), peer(timed, "time", "search"))
    sides = ours(whole, "list", "plain"), ours(whole, "list", "search"), peer(whole, "list")
    plain, short, theirs = (int(side()) for side in sides)
    work = f"{name}: the list with search, {plain:,} bytes without"
    print(f"| {work} | {short:,} bytes | FastMCP {theirs:,} bytes | |", flush=True)
