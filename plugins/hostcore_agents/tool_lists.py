"""The catalog as a plain list, for frameworks that list once and then run calls all together."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable
from contextlib import asynccontextmanager
from contextvars import ContextVar
from dataclasses import replace
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypeVar

from hostcore import (
    AgentError,
    EnvClosedError,
    FrameworkTools,
    ResultCutter,
    ToolContext,
    ToolInfo,
    threads,
)
from hostcore_hookspecs.api.required import RequiredText
from hostcore_hookspecs.api.subsets import InexpressibleError
from hostcore_hookspecs.api.vendor_results import images_moved

from .calling import MalformedArguments, Reply, ToolCaller, runs_alone
from .declarations import MOST_TOOLS, Declaration, declared
from .tokens import ASSUMED_WINDOW

if TYPE_CHECKING:
    from hostcore import Env

    from .scope import Scope
    from .sessions import Lease

_T = TypeVar("_T")
_MOST_KEPT = 20_000
LOOP_TIMEOUT = 10.0
"""The seconds after which an Env's loop that takes up nothing counts as blocked."""

# The callers whose calls led to the present code.
_inside: ContextVar[tuple[ListCaller, ...]] = ContextVar("inside", default=())


class Adapter:
    """One framework in one Env. It keeps declarations, since a server lists for each request."""

    def __init__(self, env: Env, module: ModuleType) -> None:
        self.tool: Callable[[Declaration, ListCaller], Any] = module.tool
        self._keeps_references: bool = module.KEEPS_REFERENCES
        self._env = env
        self._known: dict[str, Declaration] = {}

    def declare(self, tool: ToolInfo) -> Declaration | None:
        if (known := self._known.get(tool.name)) is None or known.tool != tool:
            try:
                known = declared(tool, "openai", lambda _: self._keeps_references)
            except InexpressibleError as error:
                self._env.report(f"The tool {tool.name!r} is not offered: {error}.")
                return None
            if len(self._known) >= _MOST_KEPT:  # Sessions' own tools come and go.
                self._known.clear()
            self._known[tool.name] = known
        return known


class ToolList(FrameworkTools):
    """The `FrameworkTools` of one caller."""

    def __init__(self, tools: Iterable[Any], caller: ListCaller, instructions: str) -> None:
        super().__init__(tools)
        self.session_id = caller.session_id
        self.instructions = instructions
        self._caller = caller

    async def close(self) -> None:
        await self._caller.close()

    def close_sync(self) -> None:
        if not self._caller.env.closed:
            self._caller.wait(self.close())

    def show_images(self, call: Any) -> Any:
        return replace(call.model_data, input=images_moved(call.model_data.input))


class ListCaller(ToolCaller):
    """A `ToolCaller` that also cuts long replies, and runs each call that may write alone."""

    def __init__(
        self,
        env: Env,
        scope: Scope,
        context: ToolContext,
        lease: Lease | None,
        *,
        images: bool,
        max_result_chars: int | None,
    ) -> None:
        super().__init__(env, scope, context, lease, images=images)
        self._max_result_chars = max_result_chars
        self._unfinished: dict[asyncio.Event, bool] = {}  # Whether each call runs alone.

    async def listed(self, adapter: Adapter, search: bool | None) -> ToolList:
        env = self.env

        async def most_tokens() -> int:
            return ASSUMED_WINDOW // 10

        # Now, since no tool can join the list once a result has been cut.
        if self._max_result_chars or self.scope.profile.max_result_chars:
            await env.service(ResultCutter).offer_reader(self.context)
        tools = (await self.tools()).values()
        most_tools = MOST_TOOLS["openai"]
        offered = await self.declared(tools, adapter.declare, search, most_tools, most_tokens)
        instructions = await threads.run(env.service(RequiredText).text)
        return ToolList((adapter.tool(each, self) for each in offered), self, instructions)

    async def answer(
        self, tool: ToolInfo, args: dict[str, Any] | MalformedArguments, call_id: str | None
    ) -> Reply:
        self._check_env()
        self.check_open()
        return await threads.on_loop(self.env.loop, self._answer(tool, args, call_id))

    async def _answer(
        self, tool: ToolInfo, args: dict[str, Any] | MalformedArguments, call_id: str | None
    ) -> Reply:
        async with self._turn(runs_alone(tool)):
            reply = await self.reply(tool, args, call_id)
        if (limit := self.limit(tool, args, self._max_result_chars)) and len(reply.text) > limit:
            text = await self.env.service(ResultCutter).cut(reply.text, limit, self.context)
            return reply._replace(text=text)
        return reply

    @asynccontextmanager
    async def _turn(self, is_alone: bool) -> AsyncIterator[None]:
        """Wait for the earlier calls that this one must not overlap."""
        if self in _inside.get():  # A tool runs an agent on these tools, and holds the turn.
            yield
            return
        earlier = [ended for ended, alone in self._unfinished.items() if alone or is_alone]
        self._unfinished[own := asyncio.Event()] = is_alone
        token = _inside.set((*_inside.get(), self))
        try:
            for ended in earlier:
                await ended.wait()
            yield
        finally:
            _inside.reset(token)
            del self._unfinished[own]
            own.set()

    def _check_env(self) -> None:
        if self.env.closed:
            raise EnvClosedError("The Env of these tools is closed. Use them while it is open.")

    def wait(self, work: Coroutine[Any, Any, _T]) -> _T:
        """`await`, for sync code. A framework may call it on a thread while it blocks the loop."""
        loop, is_running = self.env.loop, threading.Event()
        try:
            self._check_env()
            loop.call_soon_threadsafe(is_running.set)
            if asyncio._get_running_loop() is loop or not is_running.wait(LOOP_TIMEOUT):
                raise AgentError(
                    "A sync call is blocking the event loop of its Env. Await the async form, "
                    "such as `ainvoke`, or open the Env with `Env.open_sync`."
                )
        except BaseException:
            work.close()
            raise
        return threads.wait_on_loop(loop, work)
