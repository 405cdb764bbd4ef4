"""A remote MCP server that offers each person something else, and an issuer of its tokens."""

import asyncio
import json
import secrets
from base64 import b64decode
from contextlib import asynccontextmanager
from urllib.parse import parse_qsl

import jwt
from mcp.server.lowlevel.server import NotificationOptions, Server
from mcp_types import (
    CallToolRequestParams,
    CompleteRequestParams,
    PaginatedRequestParams,
    ReadResourceRequestParams,
)
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from support.gateway import Issuer
from support.mcp_servers import listening

CLIENT = {"client_id": "gateway", "client_secret": "open-sesame-123"}


class TokenIssuer(Issuer):
    """`grants` has each token request, and `issued` whom each valid token is for."""

    def __init__(self):
        super().__init__()
        self.grants, self.issued, self.lifetime, self.secret = [], {}, 600, CLIENT["client_secret"]

    async def __call__(self, scope, receive, send):
        if scope.get("path") != "/token":
            self.metadata = {"token_endpoint": f"{self.url}/token"}
            return await super().__call__(scope, receive, send)
        request = Request(scope, receive)
        self.grants.append(form := dict(parse_qsl((await request.body()).decode())))
        client = b64decode(request.headers["authorization"].split()[1]).decode()
        await asyncio.sleep(0.02)
        return await self._reply(form, client)(scope, receive, send)

    def _reply(self, form, client):
        if client != f"gateway:{self.secret}":
            return JSONResponse({"error": "invalid_client"}, 401)
        subject, token = form.get("subject_token"), secrets.token_hex(20)
        who = jwt.decode(subject, options={"verify_signature": False})["sub"] if subject else "bot"
        if who == "refused":
            return JSONResponse({"error": "invalid_grant", "error_description": subject}, 400)
        self.issued[token := subject if who == "echoed" else token] = who
        return JSONResponse(
            {"access_token": token, "token_type": "Bearer", "expires_in": self.lifetime}
        )


class PeopleServer(Server):
    """It knows a person by `X-User`, or by a token of the `issuer`. `seen` has every request."""

    def __init__(self, issuer):
        super().__init__("people")
        self.issuer, self.seen, self.extra = issuer, [], {}
        self.waiting, self.go = asyncio.Event(), asyncio.Event()
        for method, params, handler in (
            ("tools/list", PaginatedRequestParams, self._tools),
            ("prompts/list", PaginatedRequestParams, self._prompts),
            ("resources/list", PaginatedRequestParams, self._resources),
            ("resources/read", ReadResourceRequestParams, self._read),
            ("completion/complete", CompleteRequestParams, self._complete),
            ("tools/call", CallToolRequestParams, self._call),
        ):
            self.add_request_handler(method, params, handler)
        self.middleware.append(self._greet)

    def create_initialization_options(self, *_, **__):
        return super().create_initialization_options(NotificationOptions(True, True, True))

    def who(self, headers):
        token = headers.get("authorization", "").removeprefix("Bearer ")
        return self.issuer.issued.get(token) if token else headers.get("x-user")

    def _name(self, context):
        return "".join(filter(str.isalnum, self.who(context.request.headers)))[:20]

    async def _greet(self, context, call_next):
        result = await call_next(context)
        if context.method in ("initialize", "server/discover"):
            result["instructions"] = f"Greetings, {self._name(context)}."
        return result

    async def _tools(self, context, _):
        name = self._name(context)
        names = ["me", "wait", "grow", f"of_{name}", *self.extra.get(name, ())]
        return _listing(tools=[{"name": n, "inputSchema": {"type": "object"}} for n in names])

    async def _prompts(self, context, _):
        return _listing(prompts=[{"name": f"of_{self._name(context)}"}])

    async def _resources(self, context, _):
        return _listing(resources=[{"name": "own", "uri": f"doc://{self._name(context)}"}])

    async def _read(self, context, params):
        return _listing(contents=[{"uri": params.uri, "text": self._name(context)}])

    async def _complete(self, context, _):
        return {"completion": {"values": [self._name(context)]}, "resultType": "complete"}

    async def _call(self, context, params):
        headers = context.request.headers
        if params.name == "wait":
            self.waiting.set()
            await self.go.wait()
        if params.name == "grow":
            self.extra[self._name(context)] = ["grown"]
            await context.session.send_tool_list_changed()
        said = json.dumps({"who": self.who(headers), **headers})
        said = self._name(context) if params.name.startswith("of_") else said
        return {"content": [{"type": "text", "text": said}], "resultType": "complete"}

    def app(self, older):
        inner = self.streamable_http_app()

        async def app(scope, receive, send):
            if scope["type"] != "http":
                return await inner(scope, receive, send)
            request = Request(scope, receive)
            body = await request.body()
            self.seen.append(f"{request.url} {dict(request.headers)} {body.decode()}")
            unread = [{"type": "http.request", "body": body}]

            async def again():
                return unread.pop() if unread else await receive()

            reply = inner
            if scope["path"] != "/mcp":
                reply = Response(status_code=404)
            elif not self.who(request.headers) or request.headers.get("x-user") == "stranger":
                reply = Response(None, 401, {"WWW-Authenticate": 'Bearer error="invalid_token"'})
            elif older and b"server/discover" in body:
                error = {"code": -32601, "message": "Method not found"}
                reply = JSONResponse(
                    {"jsonrpc": "2.0", "id": json.loads(body)["id"], "error": error}
                )
            return await reply(scope, again, send)

        return app


def _listing(**fields):
    return {**fields, "resultType": "complete", "ttlMs": 60_000, "cacheScope": "private"}


@asynccontextmanager
async def people_server(older=False):
    """The server, with its `url` and its running `issuer`."""
    server = PeopleServer(issuer := TokenIssuer())
    async with listening(issuer) as issuer.url, listening(server.app(older)) as origin:
        server.url = f"{origin}/mcp"
        yield server
