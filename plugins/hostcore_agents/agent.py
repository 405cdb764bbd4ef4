"""One agent: its conversation, its turns and its close. `Agent` documents the members."""

from __future__ import annotations

import asyncio
import os
from collections.abc import AsyncGenerator, Callable, Iterable
from contextvars import ContextVar
from functools import partial
from typing import TYPE_CHECKING, Any, Self

from hostcore import (
    AgentError,
    AgentEvent,
    AgentResult,
    AgentUsage,
    HostcoreError,
    Question,
    ToolContext,
    threads,
)
from hostcore_hookspecs.api.agents import Approve

from .capacity import Seat
from .pool import resolved
from .scope import Scope

if TYPE_CHECKING:
    from .registry import Registry

Listener = Callable[[AgentEvent], object]

# The seats of the runs whose tools led to the present code, outermost first.
_callers: ContextVar[tuple[Seat, ...]] = ContextVar("callers", default=())


class Conversation:
    def __init__(
        self,
        registry: Registry,
        model: str | None,
        *,
        safe: bool | None = None,
        tools: Iterable[str] | None = None,
        skills: Iterable[str] | None = None,
        approve: Approve | None = None,
        allow: Iterable[str] | None = None,
        on_ask: Callable[[Question], Any] | None = None,
        id: str | None = None,
    ) -> None:
        if not isinstance(model, str | None):
            raise TypeError(f"A model is named by text, as endpoint/model, not by {model!r}.")
        if id is not None and not (isinstance(id, str) and id and id.isprintable()):
            raise TypeError(f"An agent's id is a line of text, not {id!r}.")
        if not (on_ask is None or callable(on_ask)):
            raise TypeError(f"on_ask= takes a function of a question, not {on_ask!r}.")
        self.id = id or f"agent-{os.urandom(8).hex()}"
        self.session_id = f"session-{os.urandom(16).hex()}"
        self.model = model
        self.safe = bool(safe)
        self.messages: list[Any] = []
        self.usage = AgentUsage()
        self.env = registry.env
        self.scope = Scope(
            self.env, safe=safe, tools=tools, skills=skills, approve=approve, allow=allow
        )
        self._registry = registry
        self._on_ask = partial(threads.run, on_ask) if on_ask else None
        self._turn = asyncio.Lock()
        self._seat: Seat | None = None
        self._runs: set[asyncio.Task[AgentResult]] = set()
        self._closing: asyncio.Task[None] | None = None

    def __repr__(self) -> str:
        return f"<Agent {self.id} on {self.model or 'the default model'}>"

    @property
    def closed(self) -> bool:
        return self._closing is not None

    @property
    def context(self) -> ToolContext:
        seat = self._seat
        return ToolContext(
            safe=self.safe,
            guard=self.scope,
            from_model=True,
            selector=f"{seat.endpoint}/{seat.model}" if seat else self.model,
            session_id=self.session_id,
            agent_id=self.id,
            agent=self,
            on_ask=self._on_ask,
        )

    async def run(self, prompt: str) -> AgentResult:
        return await self.answer(prompt, None)

    async def stream(self, prompt: str) -> AsyncGenerator[AgentEvent]:
        events: asyncio.Queue[AgentEvent | None] = asyncio.Queue()
        run = self._start(prompt, events.put_nowait)
        run.add_done_callback(lambda _: events.put_nowait(None))
        try:
            while event := await events.get():
                yield event
            yield AgentEvent("done", result=await self._outcome(run))
        finally:
            run.cancel()
            await asyncio.gather(run, return_exceptions=True)

    async def answer(self, prompt: str, listener: Listener | None) -> AgentResult:
        """With a `listener`, the run is streamed to it, and keeps in step with it."""
        return await self._outcome(self._start(prompt, listener))

    def _start(self, prompt: str, listener: Listener | None) -> asyncio.Task[AgentResult]:
        if not isinstance(prompt, str):
            raise TypeError(f"A prompt is text, not a {type(prompt).__name__}.")
        if not prompt.strip():
            raise AgentError("The prompt is empty. Say what the agent should do.")
        if self.closed or self.env.closed:
            raise AgentError("This agent is closed. Create a new one in an open Env.")
        if self._seat in _callers.get():
            raise AgentError("An agent's tool cannot run that same agent. Create another one.")
        # In a task of its own, so that `close` can stop it without cancelling the caller.
        run = asyncio.create_task(self._take_turn(prompt, listener))
        self._runs.add(run)
        run.add_done_callback(self._runs.discard)
        return run

    async def _outcome(self, run: asyncio.Task[AgentResult]) -> AgentResult:
        try:
            return await run
        except asyncio.CancelledError:
            caller = asyncio.current_task()
            if not self.closed or (caller and caller.cancelling()):
                raise
        raise AgentError("The run was stopped, because its agent was closed.")

    async def _take_turn(self, prompt: str, listener: Listener | None) -> AgentResult:
        # Before the turn, which may be held by a run that waits for the caller's place.
        for outer in _callers.get()[-1:]:
            outer.give_way()
        async with self._turn:
            pair = await resolved(self.env, self.model)
            model, transport = await self._registry.pool.model(pair)
            from .running import Run

            connection = self.env.connection(pair.name)  # This is what `last_used` records.
            seat = Seat(self.env, connection.endpoint, connection.model)
            self._seat = seat
            _callers.set((*_callers.get(), seat))
            try:
                return await Run(self, pair, seat, listener).perform(prompt, model, transport)
            finally:
                self._seat = None
                seat.release()

    async def close(self) -> None:
        if self._closing is None:
            for run in self._runs:
                run.cancel()
            self._closing = asyncio.create_task(self._release())
        await asyncio.shield(self._closing)

    async def _release(self) -> None:
        try:
            await asyncio.gather(*self._runs, return_exceptions=True)
            if hasattr(self.env, "tool_storage_clear"):
                self.env.tool_storage_clear(session_id=self.session_id)
            if self._registry.forge:
                await self._registry.forge.cleanup_session(self.session_id)
        except HostcoreError as error:
            self.env.report(f"The forged tools of a closed agent may still be stored. {error}")
        finally:
            self._registry.remove(self)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
