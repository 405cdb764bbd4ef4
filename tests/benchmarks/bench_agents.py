"""Agents against a scripted loopback server, so that only the client's own time counts."""

import asyncio
import json
import sys
import time
from pathlib import Path

from hostcore import Env

sys.path.insert(0, str(Path(__file__).parents[1]))
from support.chat import OpenAIChat, calls

RUNS = 10


async def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def commands(bench, server):
    model = {"model_id": "m", "model_name": "m", "api_base": server.url}
    folder = bench.sandbox.write("llm/extra-openai-models.yaml", json.dumps([model])).parent
    llm = bench.command("env", f"LLM_USER_PATH={folder}", bench.peers / "bin/llm", "-m", "m", "Hi")
    bench.compare("`hostcore ask`", bench.hostcore("ask", "Hi"), llm, against="`llm`")
    imports = bench.command(sys.executable, "-c", "import pydantic_ai.models.openai")
    bench.compare("the same", bench.hostcore("ask", "Hi"), imports, against="importing pydantic-ai")


def runs(bench, server):
    import pydantic_ai
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    pydantic_ai.BANNER_ENABLED = False

    async def timed(once):
        for index in range(RUNS + 1):
            if index == 1:
                started = time.perf_counter()
            server.turns.append(calls(add={"a": 1, "b": 2}))
            await once()
        return time.perf_counter() - started

    async def ours(names):
        async def once():
            async with await env.agent_create(search=False if names[1:] else None) as agent:
                await agent.run("Hi")

        async with Env.open(bench.sandbox.project) as env:
            for name in names:
                env.tool_add(name, add, safe=True)
            return await timed(once)

    async def bare(names):
        model = OpenAIChatModel("m", provider=OpenAIProvider(server.url, "unused"))
        tools = [pydantic_ai.Tool(add, name=name) for name in names]
        async with pydantic_ai.Agent(model, tools=tools) as agent:
            return await timed(lambda: agent.run("Hi"))

    for label, names in {
        "create an agent, run it with one tool call, close it": ["add"],
        "the same, with 100 tools declared": ["add", *(f"add_{n}" for n in range(99))],
    }.items():
        bench.compare(
            label,
            lambda names=names: asyncio.run(ours(names)),
            lambda names=names: asyncio.run(bare(names)),
            against="a run of bare pydantic-ai",
            per=RUNS,
            self_timed=True,
        )


def frameworks(bench):
    from langchain_core.tools import StructuredTool

    def call(tool):
        async def many():
            for _ in range(100):
                await tool.ainvoke({"a": 1, "b": 2})

        return lambda: asyncio.run_coroutine_threadsafe(many(), env.loop).result()

    with Env.open_sync(bench.sandbox.project) as env:
        for number in range(1000):
            env.tool_add(f"add_{number}", add, safe=True)
        bench.compare("list 1,000 tools for the OpenAI Agents SDK", env.openai_agents_tools)
        bench.compare("list 1,000 tools for LangChain", env.langchain_tools)
        ours = next(tool for tool in env.langchain_tools() if tool.name == "add_0")
        bare = StructuredTool.from_function(coroutine=add)
        bench.compare(
            "call a tool from LangChain", call(ours), call(bare), against="its own tool", per=100
        )


def run(bench):
    server = OpenAIChat(key=None)
    server.given_key = lambda _: None
    settings = {"providers": {"ai": server.endpoint()}, "model": "ai/m"}
    bench.sandbox.write("user/settings.yaml", json.dumps(settings))
    try:
        commands(bench, server)
        runs(bench, server)
        frameworks(bench)
    finally:
        server.stop()
