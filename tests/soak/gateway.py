"""People with tokens and secrets of their own on one gateway, while its policy file changes."""

import asyncio
import json
import os

from soak.gauges import without_growth
from support.activity import written
from support.gateway import gateway, running_issuer
from support.mcp_servers import listening
from support.planted import leaks, secret
from support.policies import write_policy
from support.serving import bare_client, message, routing

PEOPLE = [f"p{n}" for n in range(5)]
RULES = [{"effect": "deny", "tool": "up__*", "when": "principal.id == 'p0'"}]


async def upstream(scope, receive, send):
    """An MCP server whose one tool says whose secret it got, and repeats that."""
    from starlette.requests import Request
    from starlette.responses import JSONResponse, Response

    if scope["type"] != "http":
        return
    request, reply = Request(scope, receive), Response(status_code=405)
    if request.method == "POST":
        body, key = await request.json(), request.headers["X-Key"]
        hello = {"capabilities": {"tools": {}}, "serverInfo": {"name": "up", "version": "1"}}
        result = {
            "initialize": {**hello, "protocolVersion": "2025-11-25"},
            "tools/list": {"tools": [{"name": "who", "inputSchema": {"type": "object"}}]},
            "tools/call": {"content": [{"type": "text", "text": f"{leaks(key).pop()} {key}"}]},
        }.get(body.get("method"))
        answer = {"result": result} if result else {"error": {"code": -32601, "message": "No."}}
        reply = Response(status_code=202)
        if "id" in body:
            reply = JSONResponse({"jsonrpc": "2.0", "id": body["id"], **answer})
    await reply(scope, receive, send)


async def main(sandbox, size):
    def write(version):
        rules = {"rules": RULES, "redact": [f"word{version % 2}"]}
        return write_policy(sandbox.root / "policy.json", json.dumps(rules))

    async def call(person, n):
        nonlocal made
        made += 1
        body = message("tools/call", name="up__who", arguments={"n": n})
        signed = {"Authorization": f"Bearer {tokens[person]}"}
        reply = await http.post(served.url, json=body, headers=routing(body) | signed)
        assert not leaks(reply.text)
        assert (f"{person} ********" in reply.text) == (person != "p0"), reply.text

    async def perform(count):
        for n in range(count // len(PEOPLE)):
            if n % 4 == 0:
                write(n // 4)
                served.env.settings_store.reload()
            await asyncio.gather(*(call(person, n) for person in PEOPLE))

    made, os.environ["HOSTCORE_POLICY"] = 0, str(write(0))
    for person in PEOPLE:
        sandbox.write(f"vault/{person}", secret(person))
    async with running_issuer() as issuer, listening(upstream) as origin:
        tokens = {person: issuer.token(person, exp=2**32) for person in PEOPLE}
        settings = {
            "activity": {"arguments": True},
            "secrets": {"key": {"file": f"{sandbox.root}/vault/${{principal}}"}},
            "mcp": {"up": {"url": f"{origin}/mcp", "headers": {"X-Key": "${secret:key}"}}},
        }
        async with (
            gateway(sandbox, issuer, settings=settings) as served,
            bare_client(served.at("")) as http,
        ):
            held = await without_growth(perform, size, warm_up=100 + size // 10)
    records = [record for record in written(sandbox) if record["kind"] == "tool"]
    assert len(records) == made and not leaks(json.dumps(records))
    return {"calls": size, **held}


def run(sandbox, size, seed):
    return asyncio.run(main(sandbox, size))
