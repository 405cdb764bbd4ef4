"""Quick calls and pings on `hostcore serve --http`, beside tools that block or give a lot."""

import asyncio
import json
import time

import httpx2

from support.serving import (
    bare_client,
    handshake,
    message,
    older_message,
    raw_connection,
    raw_reply,
    raw_request,
    routing,
    serving_http,
)

TOOLS = """
import threading
from hostcore import tool

released, never = threading.Event(), threading.Event()

@tool
def blocked() -> str:
    "Wait for `release`."
    released.wait()
    return "released"

@tool
def trickle():
    "Give one item, and the next after `release`."
    return (step() and "released" for step in (list, released.wait))

@tool(timeout=0.5)
def stuck() -> None:
    "Never end."
    never.wait()

@tool
def release() -> None:
    "Let the others go on."
    released.set()

@tool(timeout=300)
def rows(count: int) -> dict:
    "Give a table."
    return {"rows": [{"id": n, "name": f"row {n}"} for n in range(count)]}

@tool
def echo(text: str) -> str:
    "Give it back."
    return text
"""
BLOCKED_CALLS = 50
WAIT_SECONDS = 90


async def answer(server, body, session=None):
    reader, writer = await raw_connection(server, raw_request(server, body, session))
    try:
        status, reply = await asyncio.wait_for(raw_reply(reader), WAIT_SECONDS)
    finally:
        writer.close()
    assert status == 200, reply
    return reply


def chunks_of(server, body, session):
    headers = {"Accept": "application/json, text/event-stream", **server.headers}
    headers |= session or routing(body)
    with (
        httpx2.Client(headers=headers, timeout=WAIT_SECONDS, verify=False) as http,
        http.stream("POST", server.url, json=body) as reply,
    ):
        return list(reply.iter_bytes())


def call(server, name, /, **arguments):
    return asyncio.create_task(
        answer(server, message("tools/call", name=name, arguments=arguments))
    )


async def main(sandbox, size):
    sandbox.write("user/tools/blocked.py", TOOLS)
    async with serving_http(sandbox) as server, bare_client(server) as http:

        async def waits_beside(work):
            """The longest that a ping and a quick call take until `work` is done."""
            waits = {"ping": [], "tools/call": []}
            while not (work.done() and waits["ping"]):
                for body, headers, expected in quick:
                    started = time.monotonic()
                    assert expected in (reply := await answer(server, body, headers)), reply
                    waits[body["method"]].append(round((time.monotonic() - started) * 1000))
                await asyncio.sleep(0.005)
            longest = {f"longest {method} ms": max(each) for method, each in waits.items()}
            return {"rounds": len(waits["ping"]), **longest}

        session, other = await handshake(http, server.url), await handshake(http, server.url)
        quick = [
            (older_message("ping"), session, b'"result":{}'),
            (message("tools/call", name="echo", arguments={"text": "hi"}), None, b'"text":"hi"'),
        ]
        assert b"warm" in await call(server, "echo", text="warm"), server.log.read_text()
        held = [call(server, name) for name in ("blocked", "trickle") * (BLOCKED_CALLS // 2)]
        await asyncio.sleep(0.2)
        seen = {"blocked": await waits_beside(stuck := call(server, "stuck"))}
        assert b"timed out after 0.5 s" in stuck.result()
        assert not any(each.done() for each in held)
        await call(server, "release")
        assert all(b"released" in reply for reply in await asyncio.gather(*held))

        table = {"name": "rows", "arguments": {"count": size}}
        for revision, body, headers in (
            ("2026-07-28", message("tools/call", **table), None),
            ("2025-11-25", older_message("tools/call", **table), other),
        ):
            # In a thread, so that reading the reply does not pass for the server's delay.
            work = asyncio.create_task(asyncio.to_thread(chunks_of, server, body, headers))
            seen[f"rows on {revision}"] = await waits_beside(work)
            result = json.loads(b"".join(work.result()).rpartition(b"data: ")[2])["result"]
            assert [row["id"] for row in result["structuredContent"]["rows"]] == list(range(size))
            assert json.loads(result["content"][0]["text"]) == result["structuredContent"]
            del result
    return {"rows": size, **seen}


def run(sandbox, size, seed):
    return asyncio.run(main(sandbox, size))
