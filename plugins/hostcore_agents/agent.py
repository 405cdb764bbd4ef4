"""The Env members of this plugin: agents, and a model and a toolset for users' own agents."""

from __future__ import annotations

import asyncio
import os
from collections.abc import AsyncGenerator, Callable, Iterable, Mapping
from contextlib import nullcontext, suppress
from contextvars import ContextVar
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any, Self

from hostcore import (
    AgentError,
    AgentEvent,
    AgentResult,
    AgentUsage,
    CloseError,
    EnvClosedError,
    File,
    Principal,
    Question,
    ToolContext,
    Uses,
    threads,
)
from hostcore_hookspecs.api.agents import Approve, RunPrompt
from hostcore_hookspecs.api.profiles import Profile

from . import EVENTS
from .capacity import Slot
from .connections import chosen_api, connect, connect_now, pair_name, requiring_extra
from .scope import Scope
from .sessions import Lease, Sessions

if TYPE_CHECKING:
    from pydantic_ai.models import Model

    from hostcore import Connection, Env

    from .wires import RecordedModel, SignedTransport

Listener = Callable[[AgentEvent], object]

# The slots of the runs whose tools led to the present code, outermost first.
_callers: ContextVar[tuple[Slot, ...]] = ContextVar("callers", default=())


def model_context(env: Env, given: ToolContext | None) -> ToolContext:
    """`given` as a model's context. Made inside a use, it keeps that one's principal and client."""
    if not isinstance(given, ToolContext | None):
        raise TypeError(f"context takes a ToolContext, not a {type(given).__name__}.")
    uses, context = env.service(Uses), (given or ToolContext()).changed(from_model=True)
    # Outside a use both stay unset, so that each run takes those of the use that it is in.
    return context if uses.context() is uses.plain else uses.context(context)


class Conversation:
    """One agent. `Agent` documents the members."""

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
        session_id: str | None = None,
        principal: Principal | None = None,
        search: bool | None = None,
        profile: str | None = None,
        instructions: str | None = None,
        output_type: Any = None,
        model_settings: Mapping[str, Any] | None = None,
    ) -> None:
        if not isinstance(model, str | None):
            raise TypeError(f"A model is named by text, as endpoint/model, not by {model!r}.")
        for option, given in (("id", id), ("session_id", session_id)):
            if given is not None and not (isinstance(given, str) and given and given.isprintable()):
                raise TypeError(f"An agent's {option} is a line of text, not {given!r}.")
        if not (on_ask is None or callable(on_ask)):
            raise TypeError(f"on_ask= takes a function of a question, not {on_ask!r}.")
        if not isinstance(principal, Principal | None):
            raise TypeError(f"principal= takes a hostcore.Principal, not {principal!r}.")
        if not isinstance(instructions, str | None):
            raise TypeError(f"instructions= takes text, not a {type(instructions).__name__}.")
        if not isinstance(model_settings, Mapping | None):
            raise TypeError(f"model_settings= takes a dict, not a {type(model_settings).__name__}.")
        self.instructions = instructions
        self.output_type = output_type
        self.model_settings = dict(model_settings or {})
        chosen = Profile.named(registry.env, profile)
        safe = chosen.safe or safe
        self.id = id or f"agent-{os.urandom(8).hex()}"
        self._lease = Lease(registry.sessions, session_id)
        self.session_id = self._lease.session_id
        self.model = model or chosen.model
        self.safe = bool(safe)
        self.messages: list[Any] = []
        self.usage = AgentUsage()
        self.env = registry.env
        self.scope = Scope(
            self.env,
            safe=safe,
            tools=tools,
            skills=skills,
            approve=approve,
            allow=allow,
            profile=chosen if search is None else chosen._replace(search=search),
        )
        self._registry = registry
        self._context = model_context(self.env, ToolContext(principal=principal)).changed(
            guard=self.scope,
            session_id=self.session_id,
            agent_id=self.id,
            agent=self,
            on_ask=partial(threads.run, on_ask) if on_ask else None,
        )
        self._context = self.scope.limited(self._context)
        self._turn = asyncio.Lock()
        self._slot: Slot | None = None
        self._runs: set[asyncio.Task[AgentResult]] = set()
        self._closing: asyncio.Task[None] | None = None

    def __repr__(self) -> str:
        return f"<Agent {self.id} on {self.model or 'the default model'}>"

    @property
    def closed(self) -> bool:
        return self._closing is not None

    @property
    def context(self) -> ToolContext:
        slot = self._slot
        selector = f"{slot.endpoint}/{slot.model}" if slot else self.model
        return self._context.changed(safe=self.safe, selector=selector)

    async def run(self, prompt: RunPrompt) -> AgentResult:
        return await self.answer(prompt, None)

    async def stream(self, prompt: RunPrompt) -> AsyncGenerator[AgentEvent]:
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

    async def answer(self, prompt: RunPrompt, listener: Listener | None) -> AgentResult:
        """`run`, with each event passed to `listener` before the run goes on."""
        return await self._outcome(self._start(prompt, listener))

    def _start(self, prompt: RunPrompt, listener: Listener | None) -> asyncio.Task[AgentResult]:
        parts: list[Any] = [*prompt] if isinstance(prompt, list | tuple) else [prompt]
        for part in parts:
            if not isinstance(part, str | File):
                raise TypeError(
                    "A prompt is text, or a list of texts and of hostcore's Image, Audio or File; "
                    f"not a {type(part).__name__}."
                )
        if not (parts := [part for part in parts if isinstance(part, File) or part.strip()]):
            raise AgentError("The prompt is empty. Say what the agent should do.")
        if self.closed or self.env.closed:
            raise AgentError("This agent is closed. Create a new one in an open Env.")
        if self._slot in _callers.get():
            raise AgentError("An agent's tool cannot run that same agent. Create another one.")
        # In a task of its own, so that `close` can stop it without cancelling the caller.
        run = asyncio.create_task(self._traced_turn(parts, listener))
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

    async def _traced_turn(self, prompt: RunPrompt, listener: Listener | None) -> AgentResult:
        traces = self.env.service(Uses).traces
        with traces.agent(self.id) if traces else nullcontext():
            return await self._take_turn(prompt, listener)

    async def _take_turn(self, prompt: RunPrompt, listener: Listener | None) -> AgentResult:
        # First, since the lock may be held by a run that waits for the caller's slot.
        for outer in _callers.get()[-1:]:
            outer.release_for_inner_run()
        async with self._turn:
            # This starts only if connecting has to wait, as for a list of models or a secret.
            meanwhile = self.env.loop.call_soon(self.env.loop.run_in_executor, None, _import_early)
            try:
                connection = await connect(self.env, self.model, self._context)
            finally:
                meanwhile.cancel()
            model = await self._registry.model(connection, self._context)
            from .running import Run

            slot = Slot(self.env, connection, listener)
            self._slot = slot
            _callers.set((*_callers.get(), slot))
            try:
                await slot.take()  # Before any thread's work, so that runs start in order.
                run = Run(self.env, self, self.scope, slot, listener)
                return await run.perform(prompt, model, self._registry.declarations(connection))
            finally:
                self._slot = None
                slot.release()

    async def close(self) -> None:
        if self._closing is None:
            for run in self._runs:
                run.cancel()
            self._closing = asyncio.create_task(self._release())
        await asyncio.shield(self._closing)

    async def _release(self) -> None:
        try:
            await asyncio.gather(*self._runs, return_exceptions=True)
            await self._lease.release()
        finally:
            self._registry.remove(self)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


class Registry:
    """The agents of one Env, and the models that they share. `AgentMembers` has the members."""

    def __init__(self, env: Env) -> None:
        self.env = env
        self.sessions = Sessions(env)
        self._agents: dict[Conversation, None] = {}
        # Kept, so that runs reuse their open HTTP connections.
        self._models: dict[tuple[str | None, ...], tuple[Model, SignedTransport]] = {}
        self._declarations: dict[tuple[object, ...], dict[Any, Any]] = {}
        self._making = asyncio.Lock()

    async def agent_create(self, model: str | None = None, **options: Any) -> Conversation:
        if self.env.closed:
            raise EnvClosedError("This Env is closed, and creates no agents. Open a new one.")
        agent = Conversation(self, model, **options)
        self._agents[agent] = None
        EVENTS.added(self.env, "agent", agent)
        return agent

    def agents(self) -> list[Conversation]:
        return list(self._agents)

    def remove(self, agent: Conversation) -> None:
        del self._agents[agent]
        EVENTS.removed(self.env, "agent", agent)

    def _key(self, connection: Connection) -> tuple[str | None, ...]:
        api = chosen_api(self.env, connection)
        return pair_name(connection), connection.provider, connection.url, api

    def declarations(self, connection: Connection) -> dict[Any, Any]:
        """The cache of tools' schemas as rewritten for a model, which all its runs share."""
        window = connection.info and connection.info.context_window
        return self._declarations.setdefault((self._key(connection), window), {})

    async def model(self, connection: Connection, context: ToolContext) -> RecordedModel:
        """The model for one run, whose requests are recorded with `context`."""
        key = self._key(connection)
        async with self._making:
            if key not in self._models:
                # On a thread, since the imports would stall the embedder's loop for a second.
                self._models[key] = await asyncio.to_thread(_make_model, self.env, connection, True)
        from .wires import RecordedModel

        model, transport = self._models[key]
        transport.adopt(connection)
        return RecordedModel(self.env, model, transport, context)

    async def hostcore_drain(self, final: bool) -> None:
        """Close the agents before any service closes, since ending a session needs those."""
        closing = [agent.close() for agent in self._agents]
        outcomes = await asyncio.gather(*closing, return_exceptions=True)
        outcomes += await asyncio.gather(self.sessions.end_all(), return_exceptions=True)
        if failures := [outcome for outcome in outcomes if isinstance(outcome, Exception)]:
            raise CloseError(f"Closing agents failed: {'; '.join(map(str, failures))}", failures)

    async def close(self) -> None:
        for _, transport in self._models.values():
            await transport.aclose()


def _import_early() -> None:
    with suppress(Exception):  # `_make_model` meets the same fault, and explains it.
        import_module("pydantic_ai")


def _make_model(
    env: Env, connection: Connection, keep_alive: bool
) -> tuple[Model, SignedTransport]:
    with requiring_extra("Running an agent"):
        from .wires import make_model

        return make_model(env, connection, keep_alive)


# An object and not a method, because `Env.open_sync` would wrap a method's result in a
# proxy, which pydantic-ai does not accept.
class ModelFactory:
    """`env.pydantic_model`."""

    def __init__(self, env: Env) -> None:
        self._env = env

    def __call__(self, selector: str | None = None, context: ToolContext | None = None) -> Any:
        env = self._env
        context = model_context(env, context)
        if asyncio._get_running_loop() is env.loop:
            connection = connect_now(env, selector, context)
        else:
            connecting = asyncio.run_coroutine_threadsafe(connect(env, selector, context), env.loop)
            connection = connecting.result()
        # Nobody closes this model, and it may serve several loops, so it keeps nothing open.
        model, transport = _make_model(env, connection, keep_alive=False)
        from .wires import RecordedModel

        return RecordedModel(env, model, transport, context)
