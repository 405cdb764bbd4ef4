"""Which parts of the catalog one server publishes."""

from __future__ import annotations

import fnmatch
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from hostcore import (
    HostcoreError,
    NotFoundError,
    PendingCall,
    ToolContext,
    ToolInfo,
    ToolRefusedError,
)
from hostcore.text import did_you_mean

if TYPE_CHECKING:
    from hostcore import Env, Skill

SKILL_LOAD = "skill_load"
SKILL_TOOLS = (SKILL_LOAD, "skill_read")
_KINDS = ("tool", "prompt", "skill", "resource")


class _Globs:
    """Globs of names, in any case. One that starts with `tool:` or the like is for that kind."""

    def __init__(self, option: str, globs: Sequence[str]) -> None:
        if isinstance(globs, str):
            raise TypeError(f"{option}= takes a list of globs, such as [{globs!r}].")
        patterns: dict[str, list[str]] = {kind: [] for kind in _KINDS}
        # Were `a,b` one glob, excluding it would publish both.
        for glob in (part.strip() for text in globs for part in text.split(",")):
            prefix, _, rest = glob.partition(":")
            for kind in _KINDS:
                patterns[kind].append(fnmatch.translate(rest if rest and prefix == kind else glob))
        self._patterns = {
            kind: re.compile("|".join(parts) or "(?!)", re.IGNORECASE)
            for kind, parts in patterns.items()
        }

    def match(self, kind: str, *names: str) -> bool:
        return any(map(self._patterns[kind].match, names))


class Selection:
    def __init__(
        self, env: Env, safe: bool, include: Sequence[str], exclude: Sequence[str]
    ) -> None:
        self.safe = safe
        self.filters = bool(include or exclude)
        self._env = env
        self._include = _Globs("include", include) if include else None
        self._exclude = _Globs("exclude", exclude)

    def admits(self, kind: str, *names: str) -> bool:
        if self._exclude.match(kind, *names):
            return False
        return self._include is None or self._include.match(kind, *names)

    async def tools(self, context: ToolContext) -> list[ToolInfo]:
        tools = await self._env.tools(context=context) if hasattr(self._env, "tool_call") else {}
        return [tools[name] for name in sorted(tools) if self.admits_tool(tools[name])]

    def admits_tool(self, tool: ToolInfo) -> bool:
        if tool.secret or (self.safe and not tool.safe):
            return False
        return not self.filters or self._admits_name(tool)

    def _admits_name(self, tool: ToolInfo) -> bool:
        if tool.name in SKILL_TOOLS:
            return not self._exclude.match("tool", tool.name) and bool(self.skills())
        return self.admits("tool", tool.name, *tool.aliases)

    def skills(self) -> dict[str, Skill]:
        """The skills that a client may have. Including `skill_load` includes them all."""
        whole = self._include is not None and self._include.match("tool", SKILL_LOAD)
        return {
            name: skill
            for name, skill in self._shown_skills().items()
            if (not self._exclude.match("skill", name) if whole else self.admits("skill", name))
        }

    def _shown_skills(self) -> dict[str, Skill]:
        try:
            skills = self._env.skills() if hasattr(self._env, "skills") else {}
        except HostcoreError as error:  # Its text may have a path, so no client may see it.
            self._env.report(f"No skill is served: {error}")
            return {}
        return {name: skill for name, skill in skills.items() if not skill.hidden}

    def skill(self, name: str) -> Skill:
        skills = self.skills()
        if name not in skills:
            hint = did_you_mean(name, skills) or " Choose one from the list of skills."
            raise NotFoundError(f"No skill is named {name[:200]!r}.{hint}")
        return skills[name]

    async def guard(self, call: PendingCall) -> bool:
        """The filters also hold for the calls that tools make, such as a forged tool's steps."""
        name = call.tool.name
        if not self._admits_name(call.tool):
            raise ToolRefusedError(f"This server does not offer the tool {name!r}. Use another.")
        if name in SKILL_TOOLS and (skill := call.args.get("name")):
            self.skill(str(skill))
        # A client's own call gets the filtered list, but a tool would be given the whole one.
        elif call.caller and name == SKILL_LOAD and len(self.skills()) < len(self._shown_skills()):
            raise ToolRefusedError("On this server, a tool cannot list the skills. Name one.")
        return True
