"""`serve` in front of one trivial stdio server, beside FastMCP's proxy and mcp-proxy.

The client and the server are bare JSON-RPC, so that the proxy is what is measured.
"""

import http.client
import json
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack, closing, contextmanager
from functools import partial

import psutil
from bench_serve import ENVELOPE, REVISION, TOKEN, listening

OLDER = "2025-11-25"
CALLS = 200
MANY_TOOLS = 5000
UPSTREAM = """
import json, sys

def tool(name):
    fields = {key: {"type": "integer", "description": f"The {key} of {name}."} for key in "ab"}
    schema = {"type": "object", "properties": fields}
    return {"name": name, "description": f"Do {name} with two numbers.", "inputSchema": schema}

def text(value):
    return {"content": [{"type": "text", "text": value}]}

more = map("t{}".format, range(int(sys.argv[1])))
tools = [tool(name) for name in ("add", "text", "rows", *more)]
rows = {"rows": [{"id": n, "name": f"row {n}", "tags": ["a", "b"]} for n in range(9000)]}
about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "upstream", "version": "1"}}
results = {
    "initialize": {"protocolVersion": "2025-11-25", **about},
    "tools/list": {"tools": tools},
    "add": text("3"),
    "text": text("A line of a long file, with a few words.\\n" * 25_000),
    "rows": {**text(json.dumps(rows)), "structuredContent": rows},
}
replies = {key: f'"result":{json.dumps(result)}' for key, result in results.items()}
for request in map(json.loads, sys.stdin):
    if "id" in request:
        key = (request.get("params") or {}).get("name", request["method"])
        reply = replies.get(key, '"error":{"code":-32601,"message":"Method not found"}')
        print(f'{{"jsonrpc":"2.0","id":{json.dumps(request["id"])},{reply}}}', flush=True)
"""
FASTMCP = """
import asyncio, sys
from fastmcp import Client
from fastmcp.client.transports import StdioTransport
from fastmcp.server import create_proxy

async def main(python, script, tools, port=None):
    http = dict(transport="http", host="127.0.0.1", port=int(port)) if port else {}
    async with Client(StdioTransport(python, [script, tools])) as client:
        await create_proxy(client).run_async(show_banner=False, log_level="error", **http)

asyncio.run(main(*sys.argv[1:]))
"""
# What any proxy on the official SDK costs, with no catalog, check or log.
BARE_SDK = """
import asyncio, sys, uvicorn
from mcp import Client, StdioServerParameters, stdio_server
from mcp.server import Server

async def main(python, script, tools, port=None):
    program = StdioServerParameters(command=python, args=[script, tools])
    async with Client(program, cache=None, validate_tool_results=False) as client:
        server = Server(
            "bare",
            on_list_tools=lambda _, params: client.list_tools(),
            on_call_tool=lambda _, params: client.call_tool(params.name, params.arguments),
            get_tool_input_schema=lambda _: None,
        )
        server.middleware.clear()
        if port:
            app = server.streamable_http_app(json_response=True)
            await uvicorn.Server(uvicorn.Config(app, port=int(port), log_level="error")).serve()
        else:
            async with stdio_server() as streams:
                await server.run(*streams, server.create_initialization_options())

asyncio.run(main(*sys.argv[1:]))
"""


class Client:
    """One caller of a proxy's `process`. `prefix` is what the proxy puts before a tool's name."""

    def __init__(self, process, revision, prefix):
        self.process, self.revision, self.prefix, self.id = process, revision, prefix, 0
        if revision == OLDER:
            info = {"name": "bench", "version": "1"}
            self.ask("initialize", protocolVersion=OLDER, capabilities={}, clientInfo=info)
            self.exchange({"jsonrpc": "2.0", "method": "notifications/initialized"})

    def ask(self, method, **params):
        params |= {} if self.revision == OLDER else {"_meta": ENVELOPE}
        self.id += 1
        return self.exchange({"jsonrpc": "2.0", "id": self.id, "method": method, "params": params})

    def call(self, name="add", least=1):
        reply = self.ask("tools/call", name=self.prefix + name, arguments={"a": 1, "b": self.id})
        assert b'"isError":false' in reply and len(reply) > least, reply[:500]

    def list(self, least=3):
        page = json.loads(self.ask("tools/list"))["result"]
        count = len(page["tools"])
        while cursor := page.get("nextCursor"):
            page = json.loads(self.ask("tools/list", cursor=cursor))["result"]
            count += len(page["tools"])
        assert count >= least

    def cpu_seconds(self, work, times):
        """Of all the proxy's threads, by Linux's clock for it. psutil counts in steps of 10 ms."""
        clock = ~self.process.pid << 3 | 2
        before = time.clock_gettime(clock)
        for _ in range(times):
            work(self)
        return time.clock_gettime(clock) - before


class StdioClient(Client):
    def exchange(self, message):
        self.process.stdin.write(f"{json.dumps(message)}\n".encode())
        self.process.stdin.flush()
        while "id" in message and (line := self.process.stdout.readline()):
            if b'"id":' in line[:30]:
                return line
        return None


class HttpClient(Client):
    def __init__(self, connection, process, revision, prefix):
        self.connection = connection
        self.headers = {
            "Authorization": f"Bearer {TOKEN}",
            "Content-Type": "application/json",
            "Accept": "application/json, text/event-stream",
            "MCP-Protocol-Version": revision,
        }
        super().__init__(process, revision, prefix)

    def cpu_seconds(self, work, times):
        self.connection.close()  # The peers close one that has been idle for 5 s.
        self.call()
        return super().cpu_seconds(work, times)

    def exchange(self, message):
        headers = dict(self.headers)
        if self.revision != OLDER:
            headers["Mcp-Method"] = message["method"]
            headers |= {"Mcp-Name": name} if (name := message["params"].get("name")) else {}
        self.connection.request("POST", "/mcp", json.dumps(message).encode(), headers)
        reply = self.connection.getresponse()
        if session := reply.getheader("Mcp-Session-Id"):
            self.headers["Mcp-Session-Id"] = session
        return reply.read().removeprefix(b"event: message\r\ndata: ")


class Proxies:
    """The proxies' commands, for a server that has `more` tools than its three."""

    def __init__(self, bench, more=0):
        sandbox = self.sandbox = bench.sandbox
        program, *args = [sys.executable, str(sandbox.write("upstream.py", UPSTREAM)), str(more)]
        settings = {"mcp": {"up": {"command": program, "args": args}}}
        sandbox.write("user/settings.yaml", json.dumps(settings))
        ours = [sys.executable, "-m", "hostcore", "serve"]
        fastmcp = [bench.peers / "bin/python", "-c", FASTMCP, program, *args]
        bridge = bench.peers / "mcp-proxy/bin/mcp-proxy"
        bare = [sys.executable, "-c", BARE_SDK, program, *args]
        self.stdio = {"hostcore": ours, "FastMCP": fastmcp, "the bare SDK": bare}
        self.http = {
            "hostcore": [*ours, "--http", "--token-file", sandbox.write("token", TOKEN), "--port"],
            "FastMCP": fastmcp,
            "the bare SDK": bare,
            "mcp-proxy": [bridge, program, *args, "--log-level", "ERROR", "--port"],
        }

    @contextmanager
    def on_stdio(self, name, revision=OLDER):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(self.stdio[name], cwd=self.sandbox.project, **pipes) as process:
            yield StdioClient(process, revision, "up__" if name == "hostcore" else "")

    @contextmanager
    def on_http(self, name, revision=OLDER):
        with (
            listening(self.sandbox, *self.http[name]) as (port, process),
            closing(http.client.HTTPConnection("127.0.0.1", port)) as connection,
        ):
            yield HttpClient(connection, process, revision, "up__" if name == "hostcore" else "")


def compare_cpu(bench, title, work, times, clients, peer):
    sides = [partial(clients[name].cpu_seconds, work, times) for name in ("hostcore", peer)]
    bench.compare(f"a proxy's CPU for {title}", *sides, against=peer, per=times, self_timed=True)


@contextmanager
def started(start, names, revision=OLDER):
    """Clients that have listed the tools, by their proxy's name."""
    with ExitStack() as stack:
        clients = {}
        for name in names:  # mcp-proxy has only the older revision.
            spoken = OLDER if name == "mcp-proxy" else revision
            clients[name] = stack.enter_context(start(name, spoken))
            clients[name].list()
        yield clients


def compare_starts(bench, proxies):
    memory = {name: ([], []) for name in ("hostcore", "FastMCP")}

    def first_list(name):
        began = time.perf_counter()
        with proxies.on_stdio(name) as client:
            client.list()
            seconds = time.perf_counter() - began
            process, (listed, called) = psutil.Process(client.process.pid), memory[name]
            listed.append(process.memory_info().rss / 1e6)
            client.call()
            called.append(process.memory_info().rss / 1e6)
        return seconds

    sides = [partial(first_list, name) for name in memory]
    work = "from spawning `serve` to its first list"
    bench.compare(work, *sides, against="FastMCP", self_timed=True)
    for moment, *samples in zip(("that list", "a call"), *memory.values(), strict=True):
        ours, theirs = map(statistics.median, samples)
        figures = f"{ours:.0f} MB | FastMCP {theirs:.0f} MB | {ours / theirs:.2f} of it"
        print(f"| its memory, idle after {moment} | {figures} |", flush=True)


def run(bench):
    proxies = Proxies(bench)
    compare_starts(bench, proxies)
    for place, start, names in (
        ("on stdio", proxies.on_stdio, [*proxies.stdio]),
        ("over HTTP", proxies.on_http, [*proxies.http]),
    ):
        for revision in (OLDER, REVISION):
            with started(start, names, revision) as clients:
                for peer in names[1:]:
                    title = f"a call {place}, {revision}"
                    compare_cpu(bench, title, Client.call, CALLS, clients, peer)
                for name, times in (("text", 10), ("rows", 1)) if revision == OLDER else ():
                    large = partial(Client.call, name=name, least=900_000)
                    title = f"a result of 1 MB of {name} {place}"
                    compare_cpu(bench, title, large, times, clients, "FastMCP")
    with started(Proxies(bench, MANY_TOOLS).on_stdio, ("hostcore", "FastMCP")) as clients:
        listing = partial(Client.list, least=MANY_TOOLS)
        compare_cpu(bench, f"a list of {MANY_TOOLS:,} tools", listing, 1, clients, "FastMCP")
