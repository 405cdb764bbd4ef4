"""Runs on one Env in each framework, with new tools and a new `http_client` each time."""

import asyncio

from soak.gauges import without_growth
from support.chat import OpenAIResponses, calls
from support.forge import Arithmetic
from support.frameworks import FRAMEWORKS, stop_tracing


async def main(sandbox, size):
    async def perform(count):
        for n in range(count):
            framework = frameworks[n % len(frameworks)]
            chat.turns = [calls(add={"a": n, "b": 1}), "Done."]
            assert await framework.run(env, await framework.tools(env, allow=["add"])) == "Done."
            assert chat.seen[-1].results == [str(n + 1)]
            chat.requests.clear()
            chat.seen.clear()

    stop_tracing()
    chat, frameworks = OpenAIResponses(), [*FRAMEWORKS.values()]
    settings = {"providers": {"chat": chat.endpoint()}, "model": "chat/m"}
    settings["agents"] = {"openai_api": {"chat": "responses"}}
    async with sandbox.open(settings=settings, plugins=[Arithmetic()]) as env:
        return {"runs": size, **await without_growth(perform, size, warm_up=30 + size // 10)}


def run(sandbox, size, seed):
    return asyncio.run(main(sandbox, size))
