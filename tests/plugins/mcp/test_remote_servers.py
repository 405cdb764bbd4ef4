"""Remote servers as they are: lost sessions, sloppy bodies, SOCKS proxies, registered redirects."""

import asyncio
import json
import os
import socket
from contextlib import asynccontextmanager, suppress
from urllib.parse import parse_qs, urlsplit

import pytest
from starlette.requests import Request
from starlette.responses import Response

from hostcore import LoginError, McpError, ToolFailedError, http
from support import eventually, free_port, need
from support.chat import OpenAIChat
from support.mcp_issuer import browser
from support.mcp_servers import listening, opened, status

TOOL = '{"name":"echo","inputSchema":{"type":"object"}}'


class Remote:
    """A server with sessions, which answers one that it does not know with `refusal`."""

    def __init__(self, refusal=(404, ""), kind="application/json"):
        self.refusal, self.kind, self.failure = refusal, kind, None
        self.sessions, self.calls, self.tools, self.text = set(), 0, TOOL, "hi"

    async def __call__(self, scope, receive, send):
        if scope["type"] == "http":
            await (await self.answer(Request(scope, receive)))(scope, receive, send)

    async def answer(self, request):
        if request.method != "POST":
            return Response(status_code=405)
        if request.url.path == "/old":
            return Response(status_code=307, headers={"location": "/old/"})
        message, headers = await request.json(), {}
        number = json.dumps(message.get("id"))

        def refuse(code, body):
            kind = "application/json" if body[:1] == "{" else "text/plain"
            return Response(body.replace("NUMBER", number), code, media_type=kind)

        if message["method"] == "initialize":
            headers["mcp-session-id"] = session = os.urandom(8).hex()
            self.sessions.add(session)
            result = '{"protocolVersion":"2025-06-18","capabilities":{"tools":{}}}'
        elif message["method"] == "server/discover":
            return Response(status_code=400)
        elif request.headers.get("mcp-session-id") not in self.sessions:
            return refuse(*self.refusal)
        elif "id" not in message:
            return Response("null", media_type="application/json")
        elif message["method"] == "tools/list":
            result = f'{{"tools":[{self.tools}]}}'
        else:
            self.calls += 1
            if self.failure:
                return refuse(*self.failure)
            result = json.dumps({"content": [{"type": "text", "text": self.text}]})
        body = f'{{"jsonrpc":"2.0","id":{number},"result":{result}}}'
        body = f"data: {body}\r\n\r\n" if self.kind == "text/event-stream" else body
        return Response(body, headers=headers, media_type=self.kind)


def error(message):
    return f'{{"jsonrpc":"2.0","id":NUMBER,"error":{{"code":-32000,"message":"{message}"}}}}'


@pytest.mark.parametrize(
    "refusal",
    [
        (400, error("Bad Request: No valid session ID provided")),
        (400, error("Bad Request: Server not initialized")),
        *((400, error("Bad Request")), (401, ""), (403, ""), (409, "")),
        (422, "Unexpected message, expect initialize request"),
        *((400, ""), (410, ""), (401, "Unauthorized: Session not found")),
        (422, '{"detail": "Unknown session"}'),
        (500, "Invalid session ID"),
        (500, "Could not find session"),
        (500, error("Session expired")),
        (503, '{"error": "Service Unavailable: unknown or expired session"}'),
        (200, error("Session not found")),
        (200, error("Invalid or expired session").replace("32000", "32602")),
    ],
)
async def test_a_lost_session_is_replaced_whatever_says_so(sandbox, refusal):
    async with listening(app := Remote(refusal)) as url, opened(sandbox, s={"url": url}) as env:
        await env.tool_call("s__echo")
        app.sessions.clear()
        assert (await env.tool_call("s__echo")).text == "hi"
        assert (app.calls, status(env, "s").state) == (2, "connected")
        app.sessions.clear()
        results = await asyncio.gather(*(env.tool_call("s__echo") for _ in range(6)))
        assert ([result.text for result in results], app.calls) == (["hi"] * 6, 8)


@pytest.mark.parametrize("refusal", [(500, ""), (500, '{"trace": "a-NUMBER"}')])
async def test_a_session_that_only_fails_is_given_up_for_the_next_call(sandbox, refusal):
    async with listening(app := Remote(refusal)) as url, opened(sandbox, s={"url": url}) as env:
        await env.tool_call("s__echo")
        app.sessions.clear()
        with pytest.raises(ToolFailedError, match=f"HTTP {refusal[0]}"):
            await env.tool_call("s__echo")
        assert status(env, "s").state == "failed"
        assert (await env.tool_call("s__echo")).text == "hi"


@pytest.mark.parametrize("code", [200, 400, 410, 500])
async def test_a_call_that_ran_is_not_repeated_for_an_error_of_its_own(sandbox, code):
    async with listening(app := Remote()) as url, opened(sandbox, s={"url": url}) as env:
        app.failure = code, error("Database session expired")
        with pytest.raises(ToolFailedError, match="Database session expired"):
            await env.tool_call("s__echo")
        assert (app.calls, len(app.sessions)) == (1, 1)
        app.failure = max(code, 400), "The order was refused"
        with pytest.raises(ToolFailedError, match="The order was refused"):
            await env.tool_call("s__echo")
        assert (app.calls, len(app.sessions)) == (2, 1)


@pytest.mark.parametrize("kind", ["application/json", "text/event-stream", "text/plain"])
async def test_a_body_that_the_sdk_cannot_parse_costs_no_tool(sandbox, kind):
    app, deep = Remote(kind=kind), '{"not":' * 500 + "{}" + "}" * 500
    app.tools, app.text = f'{{"name":"deep","inputSchema":{deep}}},null,{TOOL}', "cut \ud83d"
    async with listening(app) as url, opened(sandbox, s={"url": f"{url}/old"}) as env:
        assert (await env.tool_call("s__echo")).text == "cut \ufffd"


async def test_the_reference_server_restarts_between_two_calls(sandbox):
    port, program = free_port(), need("mcp-server-everything")

    def is_up():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    async with opened(sandbox, s={"url": f"http://127.0.0.1:{port}/mcp"}) as env:
        for word in ("one", "two"):
            async with await env.spawn(program, ["streamableHttp"], env={"PORT": str(port)}):
                await eventually(is_up, 60)
                assert word in (await env.tool_call("s__echo", {"message": word})).text
                assert status(env, "s").state == "connected"


@asynccontextmanager
async def socks_proxy():
    """A SOCKS 5 server that leads every name to loopback. Gives its port, and the names."""
    asked, tasks = [], []

    async def pipe(reader, writer):
        with suppress(OSError):
            while data := await reader.read(65536):
                writer.write(data)
        writer.close()

    async def serve(reader, writer):
        tasks.append(asyncio.current_task())
        await reader.readexactly((await reader.readexactly(2))[1])
        writer.write(b"\5\0")
        is_name = (await reader.readexactly(4))[3] == 3
        asked.append(await reader.readexactly((await reader.readexactly(1))[0] if is_name else 4))
        port = int.from_bytes(await reader.readexactly(2))
        answers, onward = await asyncio.open_connection("127.0.0.1", port)
        writer.write(b"\5\0\0\1" + bytes(6))
        await asyncio.gather(pipe(reader, onward), pipe(answers, writer))

    async with await asyncio.start_server(serve, "127.0.0.1") as server:
        yield server.sockets[0].getsockname()[1], asked
        await asyncio.gather(*tasks)


def far(url):
    return url.replace("127.0.0.1", "remote.invalid")


@pytest.mark.parametrize("scheme", ["socks5", "socks5h", "socks"])
async def test_a_socks_proxy_carries_only_what_is_remote(sandbox, monkeypatch, scheme):
    async with socks_proxy() as (port, asked), listening(Remote()) as url:
        monkeypatch.setenv("ALL_PROXY", f"{scheme}://127.0.0.1:{port}")
        async with opened(sandbox, near={"url": url}, far={"url": far(url)}) as env:
            assert (await env.tool_call("near__echo")).text == "hi"
            assert asked == []
            assert (await env.tool_call("far__echo")).text == "hi"
            assert set(asked) == {b"remote.invalid"}


async def test_a_socks_proxy_carries_a_remote_models_requests_too(sandbox, monkeypatch):
    chat = OpenAIChat("near", "far")
    async with socks_proxy() as (port, asked):
        monkeypatch.setenv("ALL_PROXY", f"socks5://127.0.0.1:{port}")
        for name, url in (("near", chat.url), ("far", far(chat.url))):
            settings = {"providers": {"ai": chat.endpoint(url=url)}, "model": "ai/m"}
            async with sandbox.open(settings=settings) as env:
                assert (await (await env.agent_create()).run("Hi")).text == name
            assert bool(asked) == (name == "far")
    chat.stop()


async def test_a_proxy_of_no_known_kind_fails_only_what_it_should_carry(sandbox, monkeypatch):
    monkeypatch.setenv("ALL_PROXY", f"socks4://ada:hunter22@127.0.0.1:{free_port()}")
    async with listening(Remote()) as url:
        async with opened(sandbox, near={"url": url}, far={"url": far(url)}) as env:
            assert (await env.tool_call("near__echo")).text == "hi"
            with pytest.raises(McpError, match="not an http, https or socks5 address") as failed:
                await env.mcp_connect("far")
            assert "hunter22" not in str(failed.value)
        async with http.client(url) as client:
            assert (await client.get(url)).status_code == 405


@pytest.mark.parametrize(
    "redirect",
    ["http://localhost:{}/callback", "http://127.0.0.1:{}/oauth/cb", "http://localhost:{}"],
)
async def test_the_registered_redirect_is_the_one_that_is_sent(sandbox, issuer, redirect):
    redirect, sent = redirect.format(free_port()), []

    async def visit(address):
        sent.extend(parse_qs(urlsplit(address).query)["redirect_uri"])
        await browser(address)

    oauth = {"client_id": "mine", "issuer": issuer.origin, "redirect_uri": redirect}
    async with opened(sandbox, s={"url": f"{issuer.origin}/mcp", "oauth": oauth}) as env:
        assert (await env.mcp_login("s", open_url=visit)).logged_in
    assert sent == [redirect]


async def test_a_redirect_to_another_machine_is_refused(sandbox, issuer):
    oauth = {"redirect_uri": "http://localhost.invalid:8080/callback"}
    async with opened(sandbox, s={"url": f"{issuer.origin}/mcp", "oauth": oauth}) as env:
        with pytest.raises(LoginError, match="redirect_uri must lead to this machine"):
            await env.mcp_login("s", open_url=browser)
    assert issuer.visits == 0
