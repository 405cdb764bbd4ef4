"""The prompts and resources that an Env has of itself: its prompts, skills and MCP servers'."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias
from urllib.parse import quote, unquote

from hostcore import NotFoundError, Prompt, ServeSupply, SkillError, ToolContext

from .selection import Selection

if TYPE_CHECKING:
    from hostcore import Env

Entry: TypeAlias = Mapping[str, Any]
_FREE_TEXT = "ARGUMENTS"
_SKILL_FILE = "SKILL.md"


def skill_uri(name: str) -> str:
    return f"skill://{quote(name, safe='', errors='replace')}/{_SKILL_FILE}"


class Prompts(ServeSupply):
    def __init__(self, env: Env) -> None:
        self._env = env

    async def list_prompts(self) -> Sequence[Entry]:
        return [
            {"name": name, "description": prompt.description, "arguments": _arguments(prompt)}
            for name, prompt in self._env.prompts().items()
        ]

    async def get_prompt(
        self, listed: Entry, arguments: Mapping[str, str], context: ToolContext
    ) -> Entry:
        # A form sends "" for a field that the user left alone, which then takes its default.
        optional = {a["name"] for a in listed["arguments"] if not a["required"]}
        given = {name: value for name, value in arguments.items() if value or name not in optional}
        content = {"type": "text", "text": self._env.prompt_render(listed["name"], given)}
        messages = [{"role": "user", "content": content}]
        return {"description": listed["description"], "messages": messages}


def _arguments(prompt: Prompt) -> list[Entry]:
    if not prompt.arguments and (prompt.argument_hint or f"${_FREE_TEXT}" in prompt.body):
        return [{"name": _FREE_TEXT, "description": prompt.argument_hint, "required": False}]
    return [
        {"name": a.name, "description": a.description, "required": a.default is None}
        for a in prompt.arguments
    ]


class Skills(ServeSupply):
    """A skill's instructions and files, under URIs that do not show where they are stored."""

    def __init__(self, env: Env, selection: Selection) -> None:
        self._env = env
        self._selection = selection

    async def list_resources(self) -> Sequence[Entry]:
        return [
            {
                "uri": skill_uri(name),
                "name": name,
                "description": skill.description,
                "mimeType": "text/markdown",
            }
            for name, skill in self._selection.skills().items()
        ]

    async def list_resource_templates(self) -> Sequence[Entry]:
        about = {"name": "skill-file", "description": "A text file that comes with a skill."}
        template = {"uriTemplate": "skill://{skill}/{+path}", **about}
        return [template] if self._selection.skills() else []

    async def read_resource(self, listed: Entry, uri: str, context: ToolContext) -> Sequence[Entry]:
        name, _, path = map(unquote, uri.removeprefix("skill://").partition("/"))
        skill = self._selection.skill(name)
        try:
            text = skill.body if path == _SKILL_FILE else self._env.skill_read(name, path)
        except SkillError as error:
            raise NotFoundError(f"The file {path!r} {error.reason}") from None
        kind = "text/markdown" if path.endswith(".md") else "text/plain"
        return [{"uri": uri, "mimeType": kind, "text": text}]

    async def complete(
        self, listed: Entry, argument: Mapping[str, str], given: Mapping[str, str]
    ) -> Sequence[str]:
        choices = list(self._selection.skills())
        if argument["name"] == "path":
            skill = given.get("skill", "")
            choices = [_SKILL_FILE, *self._env.skill_resources(skill)] if skill in choices else []
        return [choice for choice in choices if choice.startswith(argument["value"])]


class Upstream(ServeSupply):
    """Resources keep their URIs, since tools' results link to them."""

    def __init__(self, env: Env) -> None:
        self._env = env

    async def list_prompts(self) -> Sequence[Entry]:
        return await self._env.mcp_prompts()

    async def get_prompt(
        self, listed: Entry, arguments: Mapping[str, str], context: ToolContext
    ) -> Entry:
        return await self._env.mcp_prompt(listed["name"], arguments, context)

    async def list_resources(self) -> Sequence[Entry]:
        return _under_servers(await self._env.mcp_resources())

    async def list_resource_templates(self) -> Sequence[Entry]:
        return _under_servers(await self._env.mcp_resource_templates())

    async def read_resource(self, listed: Entry, uri: str, context: ToolContext) -> Sequence[Entry]:
        return await self._env.mcp_resource(listed["server"], uri, context)

    async def complete(
        self, listed: Entry, argument: Mapping[str, str], given: Mapping[str, str]
    ) -> Sequence[str]:
        ref = {"type": "ref/prompt", "name": listed["name"]}
        if "uriTemplate" in listed:
            ref = {"type": "ref/resource", "uri": listed["uriTemplate"]}
        found = await self._env.mcp_complete(listed["server"], ref, argument, given)
        return list(found.get("values", ()))


def _under_servers(entries: Sequence[Entry]) -> list[Entry]:
    """Named as tools and prompts are, so that one glob covers all that a server has."""
    return [{**entry, "name": f"{entry['server']}__{entry['name']}"} for entry in entries]
