"""Each toolset and agent has a session, unless it is given one."""

import asyncio
import gc
import weakref

import pytest

from hostcore import AgentError, ToolContext, tool
from support import eventually
from support.chat import calls
from support.plugins import plugin

pytestmark = pytest.mark.xdist_group("pydantic-ai")
FORGED = {
    "name": "bump",
    "description": "Adds one.",
    "input_schema": {"type": "object"},
    "steps": [{"tool": "add", "input": {"a": 1}}],
    "tests": [{"input": {}, "output": 2}],
}


class Counter:
    """A stateful tool, and a pydantic-ai agent that calls it once a run."""

    def __init__(self, server):
        self.server, self.stored = server, weakref.WeakSet()

        class Tally:
            count = 0

        @tool(safe=True, storage=True)
        async def count(context: ToolContext) -> int:
            """Count."""
            self.stored.add(tally := context.storage.setdefault("tally", Tally()))
            tally.count += 1
            return tally.count

        self.plugin = plugin("counter", tools=[count])

    async def run(self, env, toolset):
        from pydantic_ai import Agent

        self.server.turns = [calls(count={})]
        await Agent(env.pydantic_model(), toolsets=[toolset]).run("Hi")
        return int(self.server.seen[-1].results[-1])

    def is_released(self):
        gc.collect()
        return not self.stored


@pytest.fixture
def counter(serve):
    return Counter(serve())


async def test_each_toolset_keeps_its_own_storage_across_runs(sandbox, counter):
    async with sandbox.open(plugins=[counter.plugin]) as env:
        alice, bob = env.pydantic_toolset(), env.pydantic_toolset(ToolContext(client="web"))
        assert [await counter.run(env, each) for each in (alice, alice, bob, alice)] == [1, 2, 1, 3]
        assert await env.tool_call("count", {}) == 1


async def test_a_shared_session_ends_with_its_last_toolset(sandbox, counter):
    async with sandbox.open(plugins=[counter.plugin]) as env:
        first = env.pydantic_toolset()
        second = env.pydantic_toolset(ToolContext(session_id=first.session_id))
        assert await counter.run(env, first) == 1
        await first.close()
        with pytest.raises(AgentError, match="toolset is closed"):
            await counter.run(env, first)
        assert [await counter.run(env, second) for _ in range(2)] == [2, 3]
        await second.close()
        assert counter.is_released()


async def test_a_session_that_the_program_names_outlives_its_toolsets(sandbox, counter):
    async with sandbox.open(plugins=[counter.plugin]) as env:
        for expected in (1, 2, 3):
            toolset = env.pydantic_toolset(ToolContext(session_id="alice"))
            assert await counter.run(env, toolset) == expected
            await toolset.close()


async def test_a_toolset_for_an_agent_is_in_its_session(sandbox, counter):
    async with sandbox.open(plugins=[counter.plugin]) as env:
        agent = await env.agent_create()
        toolsets = [env.pydantic_toolset(c) for c in (agent.context, ToolContext(agent=agent))]
        assert {toolset.session_id for toolset in toolsets} == {agent.session_id}
        assert [await counter.run(env, toolset) for toolset in toolsets] == [1, 2]
        await agent.close()
        assert counter.is_released()


def test_a_toolset_that_is_garbage_ends_its_session(sandbox, counter):
    with sandbox.open_sync(plugins=[counter.plugin]) as env:
        toolset = env.pydantic_toolset()
        assert env.tool_call("count", {}, ToolContext(session_id=toolset.session_id)) == 1
        assert not counter.is_released()
        del toolset
        asyncio.run(eventually(counter.is_released))


async def test_agents_share_a_session_until_the_last_closes(sandbox, counter):
    async with sandbox.open(plugins=[counter.plugin]) as env:
        first = await env.agent_create(id="team")
        second = await env.agent_create(id="team", session_id=first.session_id)
        assert await env.tool_call("count", {}, first.context) == 1
        await first.close()
        assert await env.tool_call("count", {}, second.context) == 2
        await second.close()
        assert counter.is_released()


async def test_a_toolsets_forged_tools_are_its_own_and_go_with_the_env(sandbox, serve, kit):
    from pydantic_ai import Agent

    server = serve(calls(forge_tool=FORGED), settings={"forge": {"enabled": True}})
    async with sandbox.open(plugins=kit.plugins) as env:
        toolsets = [env.pydantic_toolset(safe=False) for _ in range(2)]
        for toolset in toolsets:
            await Agent(env.pydantic_model(), toolsets=[toolset]).run("Hi")
    assert ["bump" in request.tools for request in server.seen] == [False, True, False]
    async with sandbox.open() as env:
        assert await env.forge.list() == []
