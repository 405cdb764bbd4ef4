"""Running the gateway: probes, the address, workers and the drain."""

# ruff: noqa: F811
import asyncio
import json
import shutil
import subprocess
import sys
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlsplit

import httpx2
import psutil
import pytest
from mcp import types

from support import eventually, free_port, missing, need
from support.activity import written
from support.manual import blocks
from support.processes import living
from support.redis_server import redis_server  # noqa: F401
from support.serving import (
    both_revisions,
    connected,
    message,
    post,
    raw_connection,
    raw_reply,
    raw_request,
    routing,
    text_of,
)

TOOLS = """
import asyncio, os
from pathlib import Path
from hostcore import ToolContext, tool

@tool
async def pid():
    await asyncio.sleep(0.01)
    return os.getpid()

@tool
async def slow():
    Path("began").touch()
    while not Path("go").exists():
        await asyncio.sleep(0.02)
    return "finished"

@tool
async def order(context: ToolContext):
    return await context.ask("Dish?")
"""
FORKING = """
import os, time
from hostcore import tool

@tool
def forking():
    if child := os.fork():
        return os.waitpid(child, 0)[1]
    open("began", "w").close()
    for _ in range(3000):
        os.path.exists("go") or time.sleep(0.02)
    os._exit(0)
"""
PID, SLOW = (message("tools/call", name=name) for name in ("pid", "slow"))


@pytest.fixture(autouse=True)
def tools(sandbox):
    sandbox.write("user/tools/some.py", TOOLS)


def configure(sandbox, **sections):
    sandbox.write("user/settings.yaml", json.dumps(sections))


async def get(server, path, **headers):
    async with httpx2.AsyncClient(verify=False, timeout=60) as http:
        return await http.get(server.url.removesuffix("/mcp") + path, headers=headers)


def text(reply):
    return reply.json()["result"]["content"][0]["text"]


async def until_closed(server):
    async with asyncio.timeout(30):
        with suppress(ConnectionRefusedError):
            while True:
                with suppress(ConnectionResetError):
                    (await raw_connection(server))[1].close()
                await asyncio.sleep(0.02)


@asynccontextmanager
async def started(sandbox, *arguments):
    """A server that the test ends."""
    child = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "hostcore", "serve", "--http", *arguments),
        cwd=sandbox.project,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    )
    try:
        async with asyncio.timeout(120):
            url = (await child.stdout.readline()).decode().strip()
            assert url, await child.stderr.read()
            token = (sandbox.user / "serve-token").read_text().strip()
            yield SimpleNamespace(
                url=url, headers={"Authorization": f"Bearer {token}"}, child=child
            )
    finally:
        with suppress(ProcessLookupError):
            child.kill()
        await child.communicate()


async def test_probes_need_no_token_and_take_any_host(sandbox, redis_server):
    configure(sandbox, limits={"redis_url": redis_server.url, "concurrent_calls": 5})
    async with sandbox.open() as env:
        server = await env.mcp_serve()

        async def answers():
            replies = [await get(server, path, Host="pod-7:80") for path in ("/healthz", "/readyz")]
            return [(reply.status_code, reply.text) for reply in replies]

        assert await answers() == [(200, "ok\n"), (200, "ok\n")]
        redis_server.stop()
        assert await answers() == [(200, "ok\n"), (503, "not ready\n")]


async def test_it_is_not_ready_while_a_required_log_cannot_be_written(sandbox):
    folder = sandbox.write("in-the-way", "")
    configure(sandbox, activity={"required": True, "file": str(folder / "log.jsonl")})
    async with sandbox.open() as env:
        server = await env.mcp_serve()
        assert (await get(server, "/readyz")).status_code == 503
        folder.unlink()
        assert (await get(server, "/readyz")).status_code == 200


async def test_a_released_path_for_mcp_stays_its_own(sandbox):
    async with sandbox.open() as env:
        assert text(await post(await env.mcp_serve(path="/metrics"), PID)).isdigit()


async def test_metrics_name_tools_only_with_a_token(sandbox, monkeypatch):
    monkeypatch.setenv("SCRAPE", "scrape-token-0123456789")
    configure(sandbox, serve={"metrics_token": "${SCRAPE}"})
    async with sandbox.open() as env:
        server = await env.mcp_serve()
        await post(server, PID)
        bare = await get(server, "/metrics", Host="pod-7:80")
        assert 'outcome="ok"' in bare.text
        assert '"pid"' not in bare.text
        for token in (server.token, "scrape-token-0123456789"):
            assert '"pid"' in (await get(server, "/metrics", Authorization=f"Bearer {token}")).text
        for wrong in ("Bearer wrong", "Bearer", "Bearer ${SCRAPE}"):
            assert (await get(server, "/metrics", Authorization=wrong)).status_code == 401


def test_beyond_loopback_it_needs_authentication(sandbox):
    alone = [need("unshare"), "-Urn"]
    if subprocess.run([*alone, "true"], check=False).returncode:
        missing("A network namespace")

    def serve(*arguments):
        command = [*alone, sys.executable, "-m", "hostcore", "serve", "--http", *arguments]
        pipes = dict.fromkeys(("stdout", "stderr"), subprocess.PIPE)
        with subprocess.Popen(command, cwd=sandbox.project, text=True, **pipes) as child:
            if child.stdout.readline():
                sockets = Path(f"/proc/{child.pid}/net/tcp").read_text().splitlines()[1:]
                child.terminate()
                return [line.split()[1] for line in sockets]
            return " ".join(child.stderr.read().split())

    assert "needs authentication" in serve("--host", "0.0.0.0")
    assert "needs authentication" in serve("--host", "::", "--workers", "2")
    issuer = {"issuer": "http://127.0.0.1:9"}
    configure(sandbox, serve={"url": "https://mcp.example.com/mcp", "oidc": issuer})
    assert serve("--host", "0.0.0.0", "--port", "8000") == ["00000000:1F40"]
    assert not (sandbox.user / "serve-token").exists()


async def test_a_drain_lets_a_call_finish_and_waits_for_no_stream(sandbox):
    configure(sandbox, serve={"drain_delay": 2, "drain_seconds": 600})
    async with started(sandbox, "--host", "localhost") as server:
        listen = message("subscriptions/listen", notifications={"toolsListChanged": True})
        stream, writer = await raw_connection(server, raw_request(server, listen))
        await stream.readuntil(b"acknowledged")
        call = asyncio.create_task(post(server, SLOW))
        await eventually((sandbox.project / "began").exists)
        server.child.terminate()
        while (await get(server, "/readyz")).status_code == 200:
            pass
        late = await post(server, PID)
        assert (text(late), late.headers["connection"]) == (str(server.child.pid), "close")
        await until_closed(server)
        (sandbox.project / "go").touch()
        assert text(await call) == "finished"
        assert await server.child.wait() == 0
        await stream.read()
        writer.close()
    assert [(each["name"], each["outcome"]) for each in written(sandbox)] == [
        ("pid", "ok"),
        ("slow", "ok"),
    ]


@both_revisions
async def test_a_drain_waits_for_an_answer(sandbox, mode):
    async def answer(*_):
        server.child.terminate()
        while (await get(server, "/readyz")).status_code == 200:
            pass
        await asyncio.sleep(1.2)
        return types.ElicitResult(action="accept", content={"answer": "tea"})

    async with started(sandbox) as server:
        async with connected(server, mode, elicitation_callback=answer) as client:
            await client.list_tools()
            assert await text_of(client, "order") == "tea"
        assert await server.child.wait() == 0


async def test_a_second_signal_ends_a_drain_in_good_order(sandbox):
    configure(sandbox, serve={"drain_seconds": 600})
    async with started(sandbox) as server:
        call = asyncio.create_task(post(server, SLOW))
        await eventually((sandbox.project / "began").exists)
        server.child.terminate()
        await until_closed(server)
        await asyncio.sleep(1.1)
        server.child.terminate()
        assert "is closing" in (await call).text
        assert await server.child.wait() == 0
    assert [each["outcome"] for each in written(sandbox)] == ["failed"]


@asynccontextmanager
async def nginx(sandbox, ports):
    """The manual's configuration, on loopback."""
    [site], port = blocks("operations", "nginx"), free_port()
    for shown, real in zip(("10.0.0.5:8000", "10.0.0.6:8000"), ports, strict=True):
        site = site.replace(shown, f"127.0.0.1:{real}")
    site = site.replace("listen 8080", f"listen 127.0.0.1:{port}")
    kinds = "client_body", "proxy", "fastcgi", "uwsgi", "scgi"
    folders = "".join(f"{kind}_temp_path {kind};" for kind in kinds)
    own = "daemon off; master_process off; pid nginx.pid; events {}"
    file = sandbox.write("nginx.conf", f"{own} http {{ access_log off; {folders}\n{site} }}")
    program = shutil.which("nginx", path="/usr/sbin") or need("nginx")
    with subprocess.Popen([program, "-p", sandbox.root, "-c", file, "-e", "nginx.log"]) as child:
        try:
            await eventually((sandbox.root / "nginx.pid").exists)
            yield f"http://127.0.0.1:{port}/mcp"
        finally:
            child.terminate()


async def test_stopping_a_replica_behind_nginx_loses_no_call(sandbox):
    async with (
        started(sandbox, "--stateless") as first,
        started(sandbox, "--stateless") as second,
        nginx(sandbox, [urlsplit(each.url).port for each in (first, second)]) as url,
        httpx2.AsyncClient(headers=routing(PID) | first.headers, verify=False, timeout=60) as http,
    ):
        served = []

        async def load():
            while first.child.returncode is None:
                reply = await http.post(url, json=PID)
                assert reply.status_code == 200, reply.text
                served.append(int(text(reply)))

        async with asyncio.TaskGroup() as group:
            for _ in range(10):
                group.create_task(load())
            await eventually(lambda: served.count(first.child.pid) > 20)
            first.child.terminate()
        assert first.child.returncode == 0
        assert len(written(sandbox)) == len(served)


async def test_workers_share_limits_and_metrics_and_are_replaced(sandbox, policy, redis_server):
    configure(sandbox, limits={"redis_url": redis_server.url})
    policy("rate_limits: [{tool: pid, per_principal: 3/hour}]")
    sandbox.write("project/json.py", "raise SystemExit('the project has run')")
    async with started(sandbox, "--workers", "2") as server:
        parent = psutil.Process(server.child.pid)
        first, second = parent.children()

        async def call_without(paused):
            paused.suspend()
            try:
                await eventually(lambda: paused.status() == psutil.STATUS_STOPPED)
                return text(await post(server, PID))
            finally:
                paused.resume()

        assert [await call_without(each) for each in (second, first, second)] == [
            str(each.pid) for each in (first, second, first)
        ]
        assert "Retry in" in await call_without(first)
        counts = (await get(server, "/metrics")).text.splitlines()
        assert [c.split()[-1] for c in counts if "_total{" in c and 'outcome="ok"' in c] == ["3.0"]
        first.kill()
        await eventually(lambda: len({*parent.children()} - {first}) == 2)
        assert "Retry in" in await call_without(second)
        workers = [each.pid for each in parent.children()]
        metrics = Path(second.environ()["PROMETHEUS_MULTIPROC_DIR"])
        parent.kill()
        await eventually(lambda: not living(workers))
        assert not metrics.exists()
        assert f"{first.pid} has ended with signal 9" in (await server.child.stderr.read()).decode()


async def test_workers_drain_alone_or_together(sandbox):
    async with started(sandbox, "--workers", "2") as server:
        first, second = (parent := psutil.Process(server.child.pid)).children()
        first.terminate()
        await eventually(lambda: len({*parent.children()} - {first, second}) == 1)
        workers = [each.pid for each in parent.children()]
        reader, writer = await raw_connection(server, raw_request(server, SLOW))
        await eventually((sandbox.project / "began").exists)
        server.child.terminate()
        await until_closed(server)
        (sandbox.project / "go").touch()
        assert b"finished" in (await raw_reply(reader))[1]
        writer.close()
        assert await server.child.wait() == 0
        assert living(workers) == []
        _, warning = (await server.child.stderr.read()).splitlines()
        assert b"status 0, and is replaced" in warning


async def test_a_drain_closes_the_port_though_a_fork_holds_it(sandbox):
    sandbox.write("user/tools/forking.py", FORKING)
    async with started(sandbox) as server:
        call = asyncio.create_task(post(server, message("tools/call", name="forking")))
        await eventually((sandbox.project / "began").exists)
        server.child.terminate()
        await until_closed(server)
        (sandbox.project / "go").touch()
        assert text(await call) == "0"


def test_workers_need_redis_for_limits_and_say_so_once(sandbox, policy):
    policy("rate_limits: [{tool: pid, per_principal: 3/hour}]")
    result = sandbox.run("serve", "--http", "--workers", "3")
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr.count("limits.redis_url") == 1
