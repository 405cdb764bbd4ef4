"""The Env members that give the catalog to a program's own agent, in its framework's form."""

from __future__ import annotations

import asyncio
from collections.abc import Iterable
from importlib import import_module
from typing import TYPE_CHECKING, Any, Unpack, cast

from hostcore import AgentMembers, EnvClosedError, HostcoreError, Principal, ToolContext
from hostcore_hookspecs.api.agents import Approve
from hostcore_hookspecs.api.frameworks import ToolListOptions

from .agent import Registry, model_context
from .connections import requiring_extra
from .scope import Scope
from .sessions import Lease
from .tool_lists import Adapter, ListCaller, ToolList

if TYPE_CHECKING:
    from hostcore import Env

_LONGEST_RESULT = 50_000


def _scoped(
    env: Env,
    context: ToolContext | None,
    *,
    safe: bool | None = None,
    approve: Approve | None = None,
    allow: Iterable[str] | None = None,
    principal: Principal | None = None,
) -> tuple[Scope, ToolContext, Lease | None]:
    """What may run, the context of the calls, and their session unless an agent holds that."""
    if not isinstance(principal, Principal | None):
        raise TypeError(f"principal= takes a hostcore.Principal, not {principal!r}.")
    is_shared = False  # One agent's context may serve many users, but its session must not.
    if principal and isinstance(context, ToolContext | None):
        if context and context.principal not in (None, principal):
            raise TypeError("This context is another principal's. Leave out one of the two.")
        is_shared = bool(context and context.principal is None and _has_agents_session(context))
        context = (context or ToolContext()).changed(principal=principal)
    context = model_context(env, context)
    context = context.changed(safe=safe or context.safe)
    scope = Scope(env, safe=safe, approve=approve, allow=allow)
    if context.guard is None:
        context = context.changed(guard=scope)
    elif approve is not None or allow is not None:
        raise TypeError("This context has a guard, which decides. Leave out approve and allow.")
    elif isinstance(context.guard, Scope):
        scope = context.guard
    lease = None
    if is_shared or not _has_agents_session(context):
        sessions = cast(Registry, env.service(AgentMembers)).sessions
        lease = Lease(sessions, None if is_shared else context.session_id)
        context = context.changed(session_id=lease.session_id)
    return scope, scope.limited(context), lease


def _has_agents_session(context: ToolContext) -> bool:
    """Whether calls with `context` are made in its agent's session, which ends with that agent."""
    own = getattr(context.agent, "context", None)
    return isinstance(own, ToolContext) and context.session_id in (None, own.session_id)


class ToolsetFactory:
    """`env.pydantic_toolset`. `Env.open_sync` would wrap a method's result in a proxy."""

    def __init__(self, env: Env) -> None:
        self._env = env

    def __call__(
        self,
        context: ToolContext | None = None,
        *,
        search: bool | None = False,
        images: bool = True,
        **options: Any,
    ) -> Any:
        scope, context, lease = _scoped(self._env, context, **options)
        with requiring_extra("pydantic_toolset"):
            from .toolset import EnvToolset

        return EnvToolset(self._env, scope, context, images=images, search=search, lease=lease)


class ToolLists:
    """The `FrameworkMembers`."""

    def __init__(self, env: Env) -> None:
        self._env = env
        self._adapters: dict[str, Adapter] = {}

    async def openai_agents_tools(
        self, context: ToolContext | None = None, **options: Unpack[ToolListOptions]
    ) -> ToolList:
        adapter = await self._adapter("for_openai_agents", "agents", "openai-agents")
        return await self._listed(adapter, context, **options)

    async def langchain_tools(
        self, context: ToolContext | None = None, **options: Unpack[ToolListOptions]
    ) -> ToolList:
        adapter = await self._adapter("for_langchain", "langchain_core", "langchain")
        return await self._listed(adapter, context, **options)

    async def _listed(
        self,
        adapter: Adapter,
        context: ToolContext | None,
        *,
        search: bool | None = False,
        images: bool = True,
        max_result_chars: int | None = _LONGEST_RESULT,
        **options: Any,
    ) -> ToolList:
        if self._env.closed:
            raise EnvClosedError("This Env is closed. Open a new one.")
        if max_result_chars is not None and not isinstance(max_result_chars, int):
            raise TypeError(f"max_result_chars= takes a count or None, not {max_result_chars!r}.")
        scoped = _scoped(self._env, context, **options)
        caller = ListCaller(self._env, *scoped, images=images, max_result_chars=max_result_chars)
        return await caller.listed(adapter, search)

    async def _adapter(self, name: str, module: str, distribution: str) -> Adapter:
        if name not in self._adapters:
            try:
                # On a thread, since a framework's import would stall the loop for a second.
                imported = await asyncio.to_thread(import_module, f".{name}", __package__)
            except ImportError as error:
                if (error.name or "").partition(".")[0] != module:
                    raise
                raise HostcoreError(
                    f"These tools are for {distribution}, which cannot be imported ({error}). Run "
                    f"`pip install {distribution}`, and name no module of yours {module!r}."
                ) from error
            self._adapters[name] = Adapter(self._env, imported)
        return self._adapters[name]
