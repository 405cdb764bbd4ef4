"""Which tools and skills an agent may use, and what it is told of them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any, cast

from hostcore import (
    PendingCall,
    PromptMembers,
    ResultCutter,
    SkillMembers,
    SkillPayload,
    ToolArgumentsError,
    ToolContext,
    ToolInfo,
    ToolMembers,
    ToolNotFoundError,
    ToolRefusedError,
    Uses,
    threads,
)
from hostcore.text import did_you_mean
from hostcore_hookspecs.api.agents import Approve
from hostcore_hookspecs.api.profiles import NameFilter, Profile
from hostcore_hookspecs.api.required import RequiredText
from hostcore_hookspecs.api.search import SearchMode
from hostcore_hookspecs.api.skills import SkillAccess

if TYPE_CHECKING:
    from hostcore import Env


def _patterns(given: Iterable[str] | None, option: str) -> tuple[str, ...] | None:
    if given is None:
        return None
    is_list = isinstance(given, Iterable) and not isinstance(given, str)
    patterns: tuple[Any, ...] = tuple(given) if is_list else (given,)
    if not all(isinstance(pattern, str) for pattern in patterns):
        raise TypeError(f"{option}= takes a list of names or globs, not {given!r}.")
    return patterns


def _matches(name: str, patterns: Iterable[str] | None) -> bool:
    return patterns is None or any(name == p or fnmatchcase(name, p) for p in patterns)


class Scope:
    """An agent's tools, skills and approvals. It is the `guard` of the agent's context."""

    def __init__(
        self,
        env: Env,
        *,
        safe: bool | None = None,
        tools: Iterable[str] | None = None,
        skills: Iterable[str] | None = None,
        approve: Approve | None = None,
        allow: Iterable[str] | None = None,
        profile: Profile | None = None,
    ) -> None:
        if not (approve is None or callable(approve)):
            raise TypeError(f"approve= takes a function of a tool and its arguments: {approve!r}.")
        self.on_step: Callable[[PendingCall], object] | None = None
        # Given the name and id of a call of the model's, then its progress.
        self.on_progress: Callable[..., object] | None = None
        self.profile = profile or Profile()
        self.search = env.service(SearchMode, None)
        self._env = env
        self._names = NameFilter(env, self.profile)
        self._tools = _patterns(tools, "tools")
        self._skills = _patterns(skills, "skills")
        self._approve = approve
        self._allowed = _patterns(allow, "allow")
        self._may_write = safe is False
        self.names_tools = bool(self._tools or self._allowed)

    def _chosen(self, kind: str, known: Collection[str], wanted: Iterable[str] | None) -> list[str]:
        for pattern in wanted or ():
            if not any(_matches(name, [pattern]) for name in known):
                self._env.report(
                    f"No {kind} that the agent may use matches {pattern!r}."
                    + (did_you_mean(pattern, known) or f" `hostcore {kind}s` lists them.")
                )
        return [name for name in known if _matches(name, wanted)]

    def _skill_names(self) -> list[str]:
        skills = self._env.skills() if self._env.service(SkillMembers, None) else {}
        offered = [name for name, skill in skills.items() if not skill.hidden]
        return self._chosen("skill", [*filter(self._names.admits_skill, offered)], self._skills)

    def _skill_access(self) -> SkillAccess | None:
        """The service that knows the skill tools, if this agent has only some of the skills."""
        has_all = self._skills is None and not self._names.has_globs
        return None if has_all else self._names.skill_access

    def limited(self, context: ToolContext) -> ToolContext:
        """`context`, in which searches and the list of skills show only what this scope has."""
        if self._names.has_globs and (access := self._names.skill_access):
            context = access.limited(context, self._names.admits_skill)
        return self.search.limited(context, self._is_offered) if self.search else context

    def _admits(self, tool: ToolInfo) -> bool:
        is_chosen = _matches(tool.name, self._tools) and self._names.admits_tool(tool)
        return is_chosen or self._comes_with_any(tool)

    def _is_offered(self, tool: ToolInfo) -> bool:
        access = self._skill_access()
        is_unused = access and tool.name in access.tools and not self._skill_names()
        return not is_unused and self._admits(tool)

    async def tools(self, context: ToolContext) -> dict[str, ToolInfo]:
        """The tools to offer the model now."""
        if self._tools == () or self._env.service(ToolMembers, None) is None:
            return {}
        known = await self._env.tools(context=context)
        self._chosen("tool", known, self._tools or ())
        with self._env.service(Uses).acting_for(context):
            return {name: tool for name, tool in known.items() if self._is_offered(tool)}

    def _comes_with_any(self, tool: ToolInfo) -> bool:
        """Whether it only leads to other tools, or to the rest of their results."""
        is_search = self.search is not None and self.search.is_own(tool)
        return is_search or self._env.service(ResultCutter).is_reader(tool)

    def instructions(self, can_call_tools: bool, context: ToolContext) -> str:
        """The system prompt, then the skill catalog or whole skills. It blocks on the filters."""
        env = self._env
        prompts, required = env.service(PromptMembers, None), env.service(RequiredText)
        texts = [*prompts.system_prompt(context=context)] if prompts else [required.text()]
        access = env.service(SkillAccess, None)
        has_tools = can_call_tools and env.service(ToolMembers, None) is not None
        with env.service(Uses).acting_for(context):
            has_tools = has_tools and not (
                access and self._names.excludes("tool", access.load_tool)
            )
            if access and has_tools and _matches(access.load_tool, self._tools):
                texts.append(
                    env.skill_catalog(self._skill_names() if self._skill_access() else None)
                )
            elif self._skills and (names := self._skill_names()):
                texts += cast(SkillPayload, env.skill_load(names, context=context)).system
        return "\n\n".join(filter(None, texts))

    async def __call__(self, call: PendingCall) -> bool:
        name = call.tool.name
        if call.caller and self.on_step:
            self.on_step(call)
        if not self._admits(call.tool):
            raise ToolNotFoundError(f"This agent has no tool {name!r}. Use one that it is offered.")
        if (access := self._skill_access()) and name in access.tools:
            skill, names = access.skill_named(name, call.args), self._skill_names()
            # Under a profile alone, the model's own call lists just the profile's skills.
            if skill not in names and (skill or call.caller or self._skills is not None):
                listed = ", ".join(map(repr, names)) or "none"
                raise ToolArgumentsError(f"Name one of this agent's skills. It has: {listed}.")
        if call.safe or self._is_allowed(call.tool):
            return True
        if self._approve is None:
            refusal = (
                f"The tool {name!r} is not read-only, and the program has not allowed it, so it "
                f"did not run. The program can pass allow=[{name!r}], or an approve= function."
            )
            self._env.report(refusal)  # The model may keep it to itself.
            raise ToolRefusedError(refusal)
        if await threads.run(self._approve, call.tool, call.args):
            return True
        raise ToolRefusedError(f"The user did not allow this call of {name!r}. Do not repeat it.")

    def _is_allowed(self, tool: ToolInfo) -> bool:
        if self._approve is not None or self._allowed is not None:
            return _matches(tool.name, self._allowed or ())
        # To add or name a tool is to allow it. A glob may match what its author has never seen.
        is_own = tool.trusted and tool.origin == "program"
        return self._may_write or is_own or tool.name in (self._tools or ())
