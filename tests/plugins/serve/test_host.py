"""A server that others reach does not describe its host."""

import pytest
from mcp import MCPError

from hostcore import ToolContext, tool
from support.plugins import plugin
from support.serving import both_revisions, connected, error_of, on_stdio, text_of, tool_names


@tool
async def relay(context: ToolContext):
    """Call another tool, as a forged one does."""
    return await context.env.tool_call("environment", {}, context)


@pytest.fixture
async def env(sandbox):
    settings = {"environment": {"network_url": ""}}
    async with sandbox.open(plugins=[plugin(tools=[relay])], settings=settings) as env:
        yield env


@both_revisions
@pytest.mark.parametrize("include", [(), ["*"], ["env*", "relay"]])
async def test_it_is_neither_published_nor_reached(env, mode, include):
    async with connected(await env.mcp_serve(include=include), mode) as client:
        assert await tool_names(client) == {"relay"}
        with pytest.raises(MCPError, match="No tool is named 'environment'"):
            await client.call_tool("environment")
        assert "does not describe its host" in await error_of(client, "relay")


@pytest.mark.parametrize("include", [["*,environment"], ["relay", "tool:environment"]])
async def test_naming_it_publishes_it(env, include):
    async with connected(await env.mcp_serve(include=include)) as client:
        assert await tool_names(client) == {"environment", "relay"}
        assert "workingDirectory" in await text_of(client, "relay")


async def test_an_app_on_this_machine_has_it(sandbox):
    async with on_stdio(sandbox, "--safe") as client:
        assert "environment" in await tool_names(client)
