"""What an agent and its MCP servers are told of each other."""

import pytest

from support.chat import calls
from support.mcp_servers import opened
from support.proxying import Upstream

pytestmark = pytest.mark.xdist_group("pydantic-ai")


async def test_an_agent_has_its_servers_instructions_and_the_project_is_their_root(sandbox, serve):
    model = serve(calls(one__roots={}))
    entries = {n: Upstream(sandbox, n, instructions=f"Mind {n}.").entry() for n in ("one", "two")}
    async with opened(sandbox, **entries) as env:
        agent = await env.agent_create(tools=["one__*"], allow=["*"])
        await agent.run("Hi")
    assert [("Mind one." in s.system, "Mind two." in s.system) for s in model.seen] == [(1, 0)] * 2
    assert sandbox.project.as_uri() in model.seen[1].results[0]


async def test_an_agent_gets_the_instructions_of_its_tools_servers(sandbox, serve, kit):
    entries = {n: Upstream(sandbox, n, instructions=f"Mind {n}.").entry() for n in ("x", "y")}
    server = serve(calls(add={"a": 1}), settings={"mcp": entries})
    sandbox.write("project/AGENTS.md", "Answer briefly.")
    async with sandbox.open(plugins=kit.plugins) as env:
        for tools in (["add", "x__*"], ["add"]):
            await (await env.agent_create(tools=tools)).run("Hi")
    first, second, without = (seen.system for seen in server.seen)
    assert first == second
    assert first.startswith("Answer briefly.") and first.endswith("Mind x.")
    assert without == "Answer briefly."
