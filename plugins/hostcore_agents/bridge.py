"""`pydantic_model` and `pydantic_toolset`, for people who already have an agent.

They are objects and not methods, because `Env.open_sync` would wrap a method's result in a proxy,
which pydantic-ai does not accept.
"""

from __future__ import annotations

import asyncio
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from hostcore import ToolContext

from .pool import connect, made, needing_extra, resolved
from .scope import Scope

if TYPE_CHECKING:
    from hostcore import Connection, Env
    from hostcore_hookspecs.api.agents import Approve


class ModelMaker:
    def __init__(self, env: Env) -> None:
        self._env = env
        self._loop = asyncio.get_running_loop()

    def __call__(self, selector: str | None = None) -> Any:
        # Nobody closes this model, and it may serve several loops, so it keeps nothing open.
        return made(self._env, self._loop, self._connection(selector), keep_alive=False)[0]

    def _connection(self, selector: str | None) -> Connection:
        if asyncio._get_running_loop() is self._loop:
            return connect(self._env, selector)
        resolving = asyncio.run_coroutine_threadsafe(resolved(self._env, selector), self._loop)
        return connect(self._env, resolving.result().name)


class ToolsetMaker:
    def __init__(self, env: Env) -> None:
        self._env = env
        self._loop = asyncio.get_running_loop()

    def __call__(
        self,
        context: ToolContext | None = None,
        *,
        safe: bool | None = None,
        approve: Approve | None = None,
        allow: Iterable[str] | None = None,
    ) -> Any:
        if not isinstance(context, ToolContext | None):
            raise TypeError(f"context takes a ToolContext, not a {type(context).__name__}.")
        with needing_extra("pydantic_toolset"):
            from .toolset import EnvToolset

        context = context or ToolContext()
        context = context.changed(from_model=True, safe=safe or context.safe)
        scope = Scope(self._env, safe=safe, approve=approve, allow=allow)
        if context.guard is None:
            context = context.changed(guard=scope)
        elif approve is not None or allow is not None:
            raise TypeError("This context has a guard, which decides. Leave out approve and allow.")
        elif isinstance(context.guard, Scope):
            scope = context.guard
        return EnvToolset(self._env, scope, context, images=True, loop=self._loop)
