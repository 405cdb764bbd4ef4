"""What this machine has, policy's denials included, for rules to be compared with."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple, Self

from hostcore import McpMembers, PromptMembers, Server, ToolContext, ToolMembers, Uses
from hostcore_hookspecs.api.policy import SHOW_DENIED, Target
from hostcore_hookspecs.api.skills import SkillAccess

if TYPE_CHECKING:
    from collections.abc import Mapping

    from hostcore import Env
    from hostcore_hookspecs.policy import PolicySource


def configured_servers(env: Env) -> dict[str, Server]:
    """Each MCP server as its settings have it, since a denied one has no record."""
    mcp, servers = env.service(McpMembers, None), {}
    for server in mcp.mcp_status() if mcp else ():
        entry = env.settings_store.get(("mcp", server.name), None) or {}
        if server.transport == "stdio":
            command = (entry.get("command", server.target), *map(str, entry.get("args", ())))
            servers[server.name] = Server(server.name, command=command)
        else:
            servers[server.name] = Server(server.name, entry.get("url", server.target))
    return servers


class Catalog(NamedTuple):
    """Each thing that a rule could select, and each tool's arguments by its name."""

    targets: list[Target]
    arguments: Mapping[str, list[str]]

    @classmethod
    async def of(cls, env: Env, sources: Iterable[PolicySource]) -> Self:
        """It lists only what those policies name, since listing may start servers."""
        policies = [source.policy for source in sources]
        entries = [entry for p in policies for entry in (*p.rules, *p.rate_limits)]
        everything = ToolContext(extra={SHOW_DENIED: True})
        targets, arguments = [], {}
        if env.service(ToolMembers, None) and (entries or any(p.deny_tools for p in policies)):
            for tool in (await env.tools(context=everything)).values():
                names = (
                    *tool.aliases,
                    *([f"{tool.provider}/{tool.name}"] if tool.provider else ()),
                )
                targets.append(Target("tool", tool.name, tool.server, names))
                arguments[tool.name] = list(tool.schema.get("properties", ()))
        if skills := env.service(SkillAccess, None):
            targets += (Target("skill", name) for name in skills.every_name())
        if env.service(PromptMembers, None):
            with env.service(Uses).acting_for(everything):
                targets += (Target("prompt", name) for name in env.prompts())
        mcp = env.service(McpMembers, None)
        if mcp and any("kind" in entry and "tool" in entry for entry in entries):
            servers = configured_servers(env)
            for each in await mcp.mcp_prompts(None, everything):
                targets.append(Target("prompt", each["name"], servers[each["server"]]))
            for listing in (mcp.mcp_resources, mcp.mcp_resource_templates):
                for each in await listing(None, everything):
                    uri = each.get("uri") or each["uriTemplate"]
                    targets.append(Target("resource", uri, servers[each["server"]]))
        return cls(targets, arguments)
