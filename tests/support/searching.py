"""A catalog that is too large to list, for the tests of search and profiles."""

import json
from types import SimpleNamespace

from hostcore import Tool, tool

from .mcp_servers import Fake
from .plugins import plugin


def filler(count, about="Handles the records of area"):
    schema = {"type": "object", "properties": {"id": {"type": "string"}}}
    return [Tool(f"filler_{n}", dict, f"{about} {n}.", schema, safe=True) for n in range(count)]


def kit(fillers=0):
    """A plugin with a few telling tools, the names of those that ran, and the uses."""
    ran, uses = [], []

    @tool(safe=True)
    async def forecast(city: str) -> str:
        """Tell the weather in a city."""
        ran.append("forecast")
        return f"Sunny in {city}"

    @tool
    async def wipe(disk: str = "a") -> str:
        """Erase a disk."""
        ran.append("wipe")
        return "wiped"

    @tool(safe=True)
    async def dump(lines: int) -> dict[str, list[str]]:
        """Give a long journal."""
        return {"lines": [f"line {n}" for n in range(lines)]}

    def activity(record):
        if record.kind == "tool":
            uses.append((record.name, record.outcome))

    own = plugin("kit", tools=[forecast, wipe, dump, *filler(fillers)], activity=activity)
    return SimpleNamespace(ran=ran, uses=uses, plugins=[own])


def upstream(sandbox, name, described):
    """The settings of an MCP server whose tools have these names and descriptions."""
    tools = [
        {"name": tool, "description": text, "inputSchema": {"type": "object"}}
        for tool, text in described.items()
    ]
    file = sandbox.write(f"{name}.json", json.dumps(tools))
    said = sandbox.write(f"{name}.txt", f"Be kind to {name}.")
    return Fake(sandbox, name, tools_file=str(file), instructions_file=str(said)).entry()


async def found(env, query, **options):
    return [tool.name for tool in await env.tool_search(query, **options)]
