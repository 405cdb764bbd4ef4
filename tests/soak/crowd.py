"""Many callers on `hostcore serve --http`, while settings change and an upstream is killed."""

import asyncio
import json
import time
from collections import Counter

from hostcore.files import write_atomic
from support.mcp_servers import FAKE, Fake
from support.processes import living
from support.serving import bare_client, message, routing, serving_http

TOOLS = """
from hostcore import ToolContext, tool

@tool(safe=True)
def echo(text: str) -> str:
    "Give it back."
    return text

@tool(safe=True)
async def setting(context: ToolContext) -> int:
    "Read the setting that changes."
    return context.env.settings["round"]
"""
MOST_CALLS = 2_000
WAIT_SECONDS = 90


class Crowd:
    def __init__(self, server):
        self.server, self.url = server, server.url
        self.seen, self.is_over = Counter(), False

    async def call(self, http, name, **arguments):
        body = message("tools/call", name=name, arguments=arguments)
        response = await http.post(self.url, json=body, headers=routing(body))
        assert response.status_code == 200, response.text
        answer = json.loads(response.text.rpartition("data: ")[2])
        assert "result" in answer, answer
        return answer["result"].get("isError", False), answer["result"]["content"][0]["text"]

    async def caller(self, me):
        """Only a call to the upstream may fail, and no answer may be another caller's."""
        async with bare_client(self.server) as http:
            for n in range(MOST_CALLS):
                name, text = ("echo", "up__echo")[(me + n) % 2], f"{me}:{n}"
                failed, answer = await self.call(http, name, text=text)
                assert (name == "up__echo" and "'up'" in answer) if failed else answer == text, (
                    answer
                )
                self.seen[f"{name}_{'failed' if failed else 'answered'}"] += 1
                if self.is_over:
                    return

    async def until(self, http, expected, name, **arguments):
        deadline = time.monotonic() + WAIT_SECONDS
        while (answer := await self.call(http, name, **arguments)) != (False, expected):
            assert time.monotonic() < deadline, answer
            await asyncio.sleep(0.05)


def upstreams(server):
    return [p for p in server.children(recursive=True) if p.cmdline()[2:3] == [str(FAKE)]]


async def disturb(crowd, server, configure, rounds):
    async with bare_client(crowd.server) as http:
        for number in range(1, rounds + 1):
            await crowd.until(http, "up", "up__echo", text="up")
            configure(number)
            [upstream] = upstreams(server)
            upstream.kill()
            await crowd.until(http, str(number), "setting")
        await crowd.until(http, "up", "up__echo", text="up")
    crowd.is_over = True


async def main(sandbox, size):
    def configure(number):
        # Every third change also restarts the upstream under its callers.
        upstream = Fake(sandbox).entry(env={"GENERATION": str(number // 3)})
        settings = {"round": number, "mcp": {"up": upstream}}
        write_atomic(sandbox.user / "settings.json", json.dumps(settings))

    configure(0)
    sandbox.write("user/tools/crowd.py", TOOLS)
    rounds = max(1, size // 30)
    async with serving_http(sandbox) as server:
        crowd = Crowd(server)
        callers = (crowd.caller(me) for me in range(size))
        await asyncio.gather(disturb(crowd, server.process, configure, rounds), *callers)
        children = [child.pid for child in server.process.children(recursive=True)]
    assert not living(children)
    return {"callers": size, "upstream_kills_and_settings_changes": rounds, **crowd.seen}


def run(sandbox, size, seed):
    return asyncio.run(main(sandbox, size))
