"""The official client, connected to what hostcore serves."""

import asyncio
import json
import os
import sys
from contextlib import asynccontextmanager
from types import SimpleNamespace
from urllib.parse import urlsplit

import httpx2
import psutil
import pytest
from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client

REVISION = "2026-07-28"
both_revisions = pytest.mark.parametrize("mode", ["auto", "legacy"])


@asynccontextmanager
async def connected(listener, mode="auto", session=None, **options):
    headers = {**listener.headers, **({"Hostcore-Session": session} if session else {})}
    async with httpx2.AsyncClient(headers=headers, timeout=60) as http:
        transport = streamable_http_client(listener.url, http_client=http)
        async with Client(transport, mode=mode, **options) as client:
            yield client


@asynccontextmanager
async def on_stdio(sandbox, *arguments, mode="auto", **options):
    """What the server writes to stderr is in the sandbox's file `stderr`."""
    program = StdioServerParameters(
        command=sys.executable,
        args=["-m", "hostcore", "serve", *arguments],
        env=dict(os.environ),
        cwd=sandbox.project,
    )
    with open(sandbox.root / "stderr", "w") as errors:
        async with Client(stdio_client(program, errors), mode=mode, **options) as client:
            yield client


def message(method, capabilities=None, **params):
    meta = {
        "io.modelcontextprotocol/protocolVersion": REVISION,
        "io.modelcontextprotocol/clientCapabilities": capabilities or {},
    }
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": {**params, "_meta": meta}}


def routing(body):
    """The headers that go with a message."""
    return {
        "Accept": "application/json, text/event-stream",
        "MCP-Protocol-Version": REVISION,
        "Mcp-Method": body["method"],
        **({"Mcp-Name": body["params"]["name"]} if "name" in body["params"] else {}),
    }


async def post(listener, body, **headers):
    async with httpx2.AsyncClient(timeout=60, verify=False) as http:
        sent = {**routing(body), **listener.headers, **headers}
        return await http.post(listener.url, json=body, headers=sent)


async def tool_names(client):
    return {tool.name for tool in (await client.list_tools()).tools}


async def text_of(client, name, /, **arguments):
    result = await client.call_tool(name, arguments)
    assert not result.is_error, result.content
    return result.content[0].text


async def error_of(client, name, /, **arguments):
    result = await client.call_tool(name, arguments)
    assert result.is_error, result.content
    return result.content[0].text


def write_skill(sandbox, name, body="Do it well.", extra=""):
    text = f"---\nname: {name}\ndescription: About {name}.\n{extra}\n---\n{body}\n"
    return sandbox.write(f"user/skills/{name}/SKILL.md", text)


@asynccontextmanager
async def serving_http(sandbox, *arguments, **options):
    """`hostcore serve --http`, which must end well at SIGTERM. Its stderr is in the file `log`."""
    log = sandbox.root / "stderr"
    with log.open("w") as errors:
        child = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "hostcore", "serve", "--http", *arguments),
            cwd=sandbox.project,
            stdout=asyncio.subprocess.PIPE,
            stderr=errors,
            **options,
        )
    try:
        url = (await asyncio.wait_for(child.stdout.readline(), 90)).decode().strip()
        assert url, log.read_text()
        headers = {"Authorization": f"Bearer {(sandbox.user / 'serve-token').read_text().strip()}"}
        yield SimpleNamespace(url=url, headers=headers, process=psutil.Process(child.pid), log=log)
        child.terminate()
        assert await asyncio.wait_for(child.wait(), 90) == 0
    finally:
        if child.returncode is None:
            child.kill()
            await child.wait()
    assert "Traceback" not in log.read_text(), log.read_text()


def bare_client(listener, **headers):
    headers = {"Accept": "application/json, text/event-stream", **listener.headers, **headers}
    return httpx2.AsyncClient(headers=headers, timeout=90, verify=False)


def older_message(method, **params):
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


INITIALIZE = older_message(
    "initialize",
    protocolVersion="2025-11-25",
    capabilities={},
    clientInfo={"name": "bare", "version": "1"},
)


async def handshake(http, url, **capabilities):
    """Open a session of 2025-11-25 that holds no stream. Gives the headers of its requests."""
    params = {**INITIALIZE["params"], "capabilities": capabilities}
    opening = await http.post(url, json={**INITIALIZE, "params": params})
    headers = {
        "Mcp-Session-Id": opening.headers["Mcp-Session-Id"],
        "MCP-Protocol-Version": "2025-11-25",
    }
    done = {"jsonrpc": "2.0", "method": "notifications/initialized"}
    assert (await http.post(url, json=done, headers=headers)).status_code == 202
    return headers


def raw_request(listener, body, headers=None):
    """A POST as bytes, for a client that is no more than a socket."""
    data, address = json.dumps(body).encode(), urlsplit(listener.url)
    fields = {
        "Host": address.netloc,
        "Accept": "application/json, text/event-stream",
        "Content-Type": "application/json",
        "Content-Length": len(data),
        **listener.headers,
        **(headers or routing(body)),
    }
    lines = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
    return f"POST {address.path} HTTP/1.1\r\n{lines}\r\n".encode() + data


async def raw_connection(listener, request=b""):
    reader, writer = await asyncio.open_connection("127.0.0.1", urlsplit(listener.url).port)
    writer.write(request)
    return reader, writer


async def raw_reply(reader):
    """A reply's status and body."""
    head = await reader.readuntil(b"\r\n\r\n")
    length = int(head.split(b"content-length:")[1].split()[0])
    return int(head.split()[1]), await reader.readexactly(length)
