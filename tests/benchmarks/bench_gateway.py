"""A gateway under load from many people, and what identity, rules and the log cost it."""

import asyncio
import json
import os
import resource
import statistics
import subprocess
import sys
import time
from contextlib import AsyncExitStack
from itertools import cycle, islice
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import psutil

sys.path.append(str(Path(__file__).parents[1]))
from support.gateway import oidc_settings, public_jwk, running_issuer
from support.redis_server import RedisServer
from support.serving import message, raw_connection, raw_reply, raw_request

IN_FLIGHT = 16
CALLS = 250
ROUNDS = 25
TOKEN = "the-benchmark-has-no-secrets"
PUSH = '''
async def git_push(repository: str, branch: str, commits: int, force: bool = False) -> str:
    """Push a branch."""
    return f"Pushed {branch}."
'''
UPSTREAM = f"""
import socket, uvicorn
from mcp.server.mcpserver import MCPServer

server = MCPServer("upstream", log_level="ERROR")
@server.tool(){PUSH}
listening = socket.create_server(("127.0.0.1", 0), backlog=2048)
print(f"http://127.0.0.1:{{listening.getsockname()[1]}}/mcp", flush=True)
app = server.streamable_http_app(stateless_http=True, json_response=True)
uvicorn.Server(uvicorn.Config(app, log_level="error")).run([listening])
"""
# Six select the call. Three of those read only the person, and three its arguments too.
TYPICAL = [
    ("*", '"suspended" in principal.groups'),
    ("*", '!principal.claims.email.endsWith("@acme.example")'),
    ("*git_*", '!("engineering" in principal.groups)'),
    ("*push*", 'args.branch in ["main", "release"] && !("release" in principal.groups)'),
    ("*push*", "args.force"),
    ("*git_*", 'args.repository.startsWith("secret/") && !("security" in principal.groups)'),
    ("*drop_*", "true"),
    ("*deploy*", '!("operations" in principal.groups)'),
    ("*refund*", "args.amount > 100"),
    ("write_file", "!within(args.path, project)"),
]
ALL_APPLY = [("*", f'args.commits < -{n} && !("g{n}" in principal.groups)') for n in range(10)]
AS_THE_PERSON = {"headers": {"X-User": "${principal.id}"}}


class Setup(NamedTuple):
    title: str
    people: int = 1000
    workers: int = 1
    rules: list | None = None
    upstream: dict | None = None
    """The settings of an MCP server that has the tool, but for its URL."""
    repeats: bool = False


SETUPS = [
    Setup("the shared token, no rules, no log"),
    *(
        Setup("identity, ten rules, the log", people, workers, TYPICAL)
        for workers in (1, 2)
        for people in (100, 1000)
    ),
    Setup("the same, if each person keeps to one branch", rules=TYPICAL, repeats=True),
    Setup("the same, if all ten read the call's arguments", rules=ALL_APPLY),
    Setup("a remote tool and a limit in Redis too", rules=TYPICAL, upstream={}),
    Setup("the same, reached as each person", rules=TYPICAL, upstream=AS_THE_PERSON),
]


class Gateway:
    """One `serve --http`, and its people's requests. No two calls have the same arguments."""

    def __init__(self, setup, tokens):
        self.setup, self.rates, self.waits, self.cpu, self.calls = setup, [], [], [], 0
        self._tokens = tokens[: setup.people] if setup.rules else [TOKEN] * setup.people
        self.is_proxy = setup.upstream is not None
        self._turns = cycle(self._tokens)

    async def start(self, stack, home, settings, upstream_url, redis_url):
        (home / "tools").mkdir(parents=True)
        (home / "project").mkdir()
        rules = [{"effect": "deny", "tool": t, "when": when} for t, when in self.setup.rules or ()]
        policy, variables = {"rules": rules}, {**os.environ, "HOSTCORE_HOME": home}
        if self.is_proxy:
            settings["mcp"] = {"forge": {"url": upstream_url, **self.setup.upstream}}
            settings["limits"] = {"redis_url": redis_url}
            policy["rate_limits"] = [{"tool": "*", "per_principal": "10000/minute"}]
        else:
            (home / "tools/git.py").write_text(f"from hostcore import tool\n@tool{PUSH}")
        if rules:
            (file := home / "policy.yaml").write_text(json.dumps(policy))
            variables["HOSTCORE_POLICY"] = file
        else:
            settings = {"activity": {"enabled": False}}
            (home / "serve-token").touch(0o600)
            (home / "serve-token").write_text(TOKEN)
        (home / "settings.yaml").write_text(json.dumps(settings))
        serve = f"-m hostcore serve --http --stateless --workers {self.setup.workers}".split()
        options = {"cwd": home / "project", "env": variables, "stderr": subprocess.DEVNULL}
        self._process, self.url = await started(stack, *serve, **options)

    def _request(self, token, body):
        sender = SimpleNamespace(url=self.url, headers={"Authorization": f"Bearer {token}"})
        return raw_request(sender, body)

    def _processes(self):
        return [self._process, *self._process.children(recursive=True)]

    async def listen(self, stack):
        """Each person's app keeps a stream open, to hear of changes."""
        body = message("subscriptions/listen", notifications={"toolsListChanged": True})
        for token in self._tokens:
            reader, writer = await raw_connection(self, self._request(token, body))
            stack.callback(writer.close)
            assert b" 200 " in await reader.readline()

    async def round(self, calls):
        """The people call in turn, over a few connections, as through a proxy."""

        def request(token):
            self.calls += 1
            branch = f"fix-{self.calls % self.setup.people if self.setup.repeats else self.calls}"
            args = {"repository": "acme/shop", "branch": branch, "commits": self.calls}
            name = "forge__git_push" if self.is_proxy else "git_push"
            return self._request(token, message("tools/call", name=name, arguments=args))

        async def keep_calling(reader, writer):
            for each in requests:
                began = time.perf_counter()
                writer.write(each)
                status, reply = await raw_reply(reader)
                waits.append(time.perf_counter() - began)
                assert status == 200 and b'"text":"Pushed fix-' in reply, reply
            writer.close()

        requests, waits = iter(list(map(request, islice(self._turns, calls)))), []
        connections = [await raw_connection(self) for _ in range(IN_FLIGHT)]
        cpu, began = self._cpu_seconds(), time.perf_counter()
        await asyncio.gather(*(keep_calling(*each) for each in connections))
        self.rates.append(calls / (time.perf_counter() - began))
        self.cpu.append((self._cpu_seconds() - cpu) / calls)
        self.waits.append(waits)

    def _cpu_seconds(self):
        return sum(sum(process.cpu_times()[:2]) for process in self._processes())

    def row(self, plain):
        """The first round, in which each token is checked, is left out."""
        rate = statistics.median(self.rates[1:])
        share = statistics.median(
            a / b for a, b in zip(self.rates[1:], plain.rates[1:], strict=True)
        )
        is_alike = (self.setup.people, self.setup.workers) == (plain.setup.people, 1)
        share = f"{share:.0%}" if is_alike else ""  # Open streams have a cost of their own.
        p99 = statistics.quantiles([wait for waits in self.waits[1:] for wait in waits], n=100)[-1]
        memory = sum(process.memory_info().rss for process in self._processes())
        cpu, (title, people, workers, *_) = statistics.mean(self.cpu[1:]), self.setup
        figures = f"{rate:,.0f} | {share} | {p99 * 1e3:.0f} | {cpu * 1e6:,.0f}"
        return f"| {title} | {people:,} | {workers} | {figures} | {memory / 1e6:.0f} |"


async def started(stack, *arguments, **options):
    """A Python process, and the URL that it prints."""
    child = await asyncio.create_subprocess_exec(
        sys.executable, *arguments, stdout=subprocess.PIPE, **options
    )
    stack.push_async_callback(child.wait)
    stack.callback(child.terminate)
    url = (await child.stdout.readline()).decode().strip()
    assert url, f"{arguments} has exited"
    return psutil.Process(child.pid), url


async def measure(root):
    async with AsyncExitStack() as stack:
        issuer = await stack.enter_async_context(running_issuer())
        issuer.keys = [public_jwk("key", "RS256")]
        claims = {
            "groups": ["staff", "engineering", "berlin", "ops"],
            "exp": int(time.time()) + 3600,
        }
        tokens = [
            issuer.token(f"p{n}", "key", "RS256", email=f"p{n}@acme.example", **claims)
            for n in range(max(setup.people for setup in SETUPS))
        ]
        stack.callback((redis := RedisServer(root)).stop)
        _, url = await started(stack, "-c", UPSTREAM)
        gateways = [Gateway(setup, tokens) for setup in SETUPS]
        for n, gateway in enumerate(gateways):
            await gateway.start(stack, root / f"{n}", oidc_settings(issuer.url), url, redis.url)
            await gateway.listen(stack)
            await gateway.round(gateway.setup.people)
        for _ in range(ROUNDS):
            for gateway in gateways:  # A remote tool is several times as slow.
                await gateway.round(CALLS // 3 if gateway.is_proxy else CALLS)
        return [gateway.row(gateways[0]) for gateway in gateways]


def run(bench):
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 10_000), most))
    print("\n| Gateway | People | Workers | Calls a second | Of the first row | p99, ms ", end="")
    print("| CPU a call, µs | Memory, MB |\n|---|---|---|---|---|---|---|---|")
    print(*asyncio.run(measure(bench.sandbox.root)), sep="\n", flush=True)
