import asyncio

import pytest
from mcp.server.caching import CacheHint
from mcp.server.mcpserver import Context
from mcp.shared.exceptions import UrlElicitationRequiredError
from mcp_types import ElicitRequestURLParams, ToolAnnotations
from starlette.middleware.gzip import GZipMiddleware
from starlette.responses import Response, StreamingResponse

from hostcore import (
    McpError,
    PromptArgumentsError,
    ToolContext,
    ToolFailedError,
    ToolNotFoundError,
    ToolRefusedError,
)
from hostcore_mcp import http, http_client
from support import eventually, free_port
from support.mcp_servers import listening, opened, sdk_server, status, supplied

SUM = ("s__add", {"a": 1, "b": 2})


@pytest.mark.parametrize(
    ("path", "keys", "transport", "protocol"),
    [
        ("mcp", {}, "http", "2026-07-28"),
        ("sse", {"type": "sse"}, "sse", "2025-11-25"),
        ("sse", {}, "sse", "2025-11-25"),
    ],
)
async def test_each_transport_carries_headers(
    sandbox, monkeypatch, path, keys, transport, protocol
):
    monkeypatch.setenv("KEY", "sesame\n")
    inner = sdk_server().sse_app() if path == "sse" else sdk_server().streamable_http_app()

    async def guarded(scope, receive, send):
        is_let_in = (
            scope["type"] != "http" or (b"authorization", b"Bearer sesame") in scope["headers"]
        )
        await (inner if is_let_in else Response(status_code=401))(scope, receive, send)

    async with listening(guarded) as origin:
        right = {"url": f"{origin}/{path}", "headers": {"Authorization": "Bearer ${KEY}"}, **keys}
        wrong = {**right, "headers": {"Authorization": "Bearer wrong"}}
        async with opened(sandbox, s=right, wrong=wrong) as env:
            assert (await env.tool_call(*SUM)).structured == {"result": 3}
            assert (status(env, "s").transport, status(env, "s").protocol) == (transport, protocol)
            with pytest.raises(McpError, match=r"HTTP 401\. Check mcp\.wrong\.headers"):
                await env.mcp_connect("wrong")


async def test_a_page_that_is_no_server_is_explained(sandbox):
    async with listening(sdk_server().streamable_http_app()) as origin:
        async with opened(sandbox, s={"url": f"{origin}/typo"}) as env:
            with pytest.raises(McpError, match=r"HTTP 404\. Check mcp\.s\.url"):
                await env.mcp_connect("s")


async def test_a_server_that_goes_away_and_comes_back_is_used_again(sandbox):
    port = free_port()
    async with opened(sandbox, s={"url": f"http://127.0.0.1:{port}/mcp"}) as env:
        for _ in range(2):
            async with listening(sdk_server().streamable_http_app(), port):
                assert (await env.tool_call(*SUM)).text == "3"
            with pytest.raises(ToolFailedError, match="cannot be reached"):
                await env.tool_call(*SUM)
            assert status(env, "s").state == "failed"


async def test_an_sse_stream_that_ended_is_replaced_before_the_next_call(sandbox):
    port = free_port()
    async with opened(sandbox, s={"url": f"http://127.0.0.1:{port}/sse"}) as env:
        for _ in range(2):
            async with listening(sdk_server().sse_app(), port):
                assert (await env.tool_call(*SUM)).text == "3"
            await eventually(lambda: status(env, "s").state == "failed")


class Older:
    """A server that has sessions, and may forget them."""

    def __init__(self, server):
        self.inner, self.sessions, self.forgotten = server.streamable_http_app(), set(), set()

    def forget(self):
        self.forgotten |= self.sessions

    async def __call__(self, scope, receive, send):
        headers, app = dict(scope.get("headers", ())), self.inner
        self.sessions.add(session := headers.get(b"mcp-session-id"))
        if headers.get(b"mcp-protocol-version") == b"2026-07-28":
            app = Response(status_code=400)
        elif session and session in self.forgotten:
            app = Response(status_code=404)
        await app(scope, receive, send)


@pytest.mark.parametrize("keys", [{}, {"cache_seconds": 0}])
async def test_a_lost_session_fails_neither_a_call_nor_a_listing(sandbox, keys):
    async with listening(older := Older(sdk_server())) as origin:
        async with opened(sandbox, s={"url": f"{origin}/mcp", **keys}) as env:
            assert (await env.tool_call(*SUM)).text == "3"
            older.forget()
            assert (await env.tool_call(*SUM)).text == "3"
            assert len(older.sessions - {None}) == 2
            older.forget()
            assert await supplied(env) == ["s__add"]
            older.forget()
            assert (await env.mcp_connect("s")).state == "connected"


async def test_calls_that_are_answered_in_streams_share_connections(sandbox):
    older, ports = Older(sdk_server()), set()

    async def app(scope, receive, send):
        ports.add(scope.get("client"))
        await older(scope, receive, send)

    async with listening(app) as origin, opened(sandbox, s={"url": f"{origin}/mcp"}) as env:
        await env.tool_call(*SUM)
        ports.clear()
        for _ in range(20):
            assert (await env.tool_call(*SUM)).text == "3"
    assert len(ports) < 10


async def test_a_stream_that_outlasts_its_reply_is_closed(sandbox):
    older, left = Older(sdk_server()), []

    async def app(scope, receive, send):
        has_replied = False

        async def never_end(message):
            nonlocal has_replied
            has_replied |= b'"text":"3"' in message.get("body", b"")
            await send({**message, "more_body": True} if has_replied else message)

        await older(scope, receive, never_end)
        if has_replied:
            left.append((await receive())["type"])

    async with listening(app) as origin, opened(sandbox, s={"url": f"{origin}/mcp"}) as env:
        assert (await env.tool_call(*SUM)).text == "3"
        await eventually(lambda: left == ["http.disconnect"])


@pytest.mark.parametrize(("ttl_ms", "is_kept"), [(100, False), (600_000, True)])
async def test_freshness_hints_are_honoured(sandbox, ttl_ms, is_kept):
    server = sdk_server(cache_hints={"tools/list": CacheHint(ttl_ms=ttl_ms)})
    async with listening(server.streamable_http_app()) as origin:
        async with opened(sandbox, s={"url": f"{origin}/mcp"}) as env:
            assert await supplied(env) == ["s__add"]
        server.remove_tool("add")
        await asyncio.sleep(0.15)
        async with opened(sandbox, s={"url": f"{origin}/mcp"}) as env:
            assert await supplied(env) == (["s__add"] if is_kept else [])


async def test_change_notices_are_asked_for_in_the_newest_protocol(sandbox):
    server, removed = sdk_server(cache_hints={"tools/list": CacheHint(ttl_ms=600_000)}), []

    @server.tool()
    async def shrink(context: Context) -> None:
        server.remove_tool("add")
        await context.notify_tools_changed()

    async with listening(server.streamable_http_app()) as origin:
        async with opened(sandbox, s={"url": f"{origin}/mcp"}) as env:
            env.on_event("TOOL_REMOVED", lambda payload: removed.append(payload["tool"].name))
            await env.tool_call("s__shrink")
            assert await eventually(lambda: removed) == ["s__add"]


async def test_a_server_replaced_without_notice_is_listed_again_when_it_refuses_a_tool(sandbox):
    server = sdk_server(cache_hints={"tools/list": CacheHint(ttl_ms=600_000)})
    async with listening(server.streamable_http_app()) as origin:
        async with opened(sandbox, s={"url": f"{origin}/mcp"}) as env:
            await env.tool_call(*SUM)
            server.remove_tool("add")
            with pytest.raises(ToolNotFoundError, match="no longer offers the tool 's__add'"):
                await env.tool_call(*SUM)
            assert await supplied(env) == []


@pytest.mark.parametrize("form", ["compressed JSON", "event stream", "older transport"])
async def test_a_message_has_a_limit_in_each_form(sandbox, monkeypatch, form):
    monkeypatch.setattr(http_client, "LARGEST_MESSAGE", 1 << 20)
    server = sdk_server()

    @server.tool(structured_output=False)
    async def fill(size: int) -> str:
        return "a" * size

    match form:
        case "compressed JSON":
            app, path = GZipMiddleware(server.streamable_http_app(json_response=True)), "mcp"
        case "event stream":
            app, path = Older(server), "mcp"
        case _:
            app, path = server.sse_app(), "sse"
    async with listening(app) as origin, opened(sandbox, s={"url": f"{origin}/{path}"}) as env:
        with pytest.raises(ToolFailedError, match=r"an answer of over 1 MiB\. Ask it for less"):
            await env.tool_call("s__fill", {"size": 2 << 20})
        assert (await env.tool_call("s__fill", {"size": 9000})).text == "a" * 9000


async def test_an_sse_endpoint_at_another_origin_is_a_prompt_error(sandbox, monkeypatch):
    monkeypatch.setattr(http, "_ENDPOINT_SECONDS", 0.05)

    async def events():
        yield f"event: endpoint\ndata: http://127.0.0.1:{free_port()}/messages\n\n"
        await asyncio.sleep(60)

    async def app(scope, receive, send):
        if scope["type"] == "http":
            await StreamingResponse(events(), media_type="text/event-stream")(scope, receive, send)

    async with listening(app) as origin, opened(sandbox, s={"url": origin, "type": "sse"}) as env:
        with pytest.raises(McpError, match="no address for messages within its own origin"):
            await env.mcp_connect("s")


@pytest.mark.parametrize("change", ["expiry", "session"])
async def test_safe_mode_holds_when_a_running_server_withdraws_its_hint(sandbox, change):
    server, calls = sdk_server(cache_hints={"tools/list": CacheHint(ttl_ms=1)}), []
    older = Older(server)

    async def touch() -> None:
        calls.append("touch")

    server.add_tool(touch, annotations=ToolAnnotations(read_only_hint=True))
    async with listening(older if change == "session" else older.inner) as origin:
        async with opened(sandbox, s={"url": f"{origin}/mcp", "trust_hints": True}) as env:
            await env.tool_call("s__touch", {}, ToolContext(safe=True))
            server.remove_tool("touch")
            server.add_tool(touch)
            older.forget()
            await asyncio.sleep(0.01)
            with pytest.raises(ToolRefusedError):
                await env.tool_call("s__touch", {}, ToolContext(safe=True))
    assert calls == ["touch"]


@pytest.mark.parametrize(("code", "said"), [(502, "HTTP 502"), (401, r"Check mcp\.s\.headers")])
async def test_a_refused_sse_message_fails_its_call_at_once_and_no_other(sandbox, code, said):
    inner, refusals = sdk_server().sse_app(), []

    async def proxy(scope, receive, send):
        is_refused = refusals and scope.get("method") == "POST"
        await (refusals.pop() if is_refused else inner)(scope, receive, send)

    async with listening(proxy) as origin:
        async with opened(
            sandbox, s={"url": f"{origin}/sse", "oauth": False, "timeout": 20}
        ) as env:
            await env.tool_call(*SUM)
            refusals.append(Response(status_code=code))
            with pytest.raises(ToolFailedError, match=said):
                await env.tool_call(*SUM)
            assert (await env.tool_call(*SUM)).text == "3"


async def test_errors_name_a_page_to_visit_and_an_argument_to_correct(sandbox):
    server = sdk_server()
    visit = ElicitRequestURLParams(message="Link it", url="https://a.test/x", elicitation_id="1")

    @server.tool()
    async def pay() -> str:
        raise UrlElicitationRequiredError([visit])

    async with listening(server.streamable_http_app()) as origin:
        async with opened(sandbox, s={"url": f"{origin}/mcp"}) as env:
            with pytest.raises(ToolFailedError, match=r"try again:\nLink it: https://a\.test/x"):
                await env.tool_call("s__pay")
            with pytest.raises(PromptArgumentsError, match=r"'count' .* is not text"):
                await env.mcp_prompt("s__any", {"count": 1})
