"""Running a request's work, which may stop to ask the client and go on in a later request.

From 2026-07-28 a server asks by answering `input_required`, and the client repeats its request
with the answers. The work waits here meanwhile, so that nothing it has done is done again.
"""

from __future__ import annotations

import asyncio
import json
import os
from collections.abc import Callable, Coroutine
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from mcp.shared.exceptions import MCPError
from mcp_types import INVALID_PARAMS, MISSING_REQUIRED_CLIENT_CAPABILITY

from hostcore import ClientCapabilityError, ToolContext

from .caller import Caller
from .clients import Client, Clients, Request, is_modern
from .questions import ask
from .selection import Selection

if TYPE_CHECKING:
    from hostcore import Env

Work: TypeAlias = Callable[[ToolContext], Coroutine[Any, Any, dict[str, Any]]]
ANSWER_SECONDS = 3600
MAX_WAITING = 1000
_CLOSING = "The call was stopped, as the server is closing."


class _Call(NamedTuple):
    caller: Caller
    task: asyncio.Task[dict[str, Any]]


class Rounds:
    def __init__(self, env: Env, selection: Selection, clients: Clients) -> None:
        self._clients = clients
        guard = selection.guard if selection.filters else None
        self._context = ToolContext(env=env, from_model=True, safe=selection.safe, guard=guard)
        self._waiting: dict[str, tuple[_Call, asyncio.TimerHandle]] = {}
        self._tasks: set[asyncio.Task[Any]] = set()
        self._closed = False

    def context(self, client: Client, caller: Caller) -> ToolContext:
        return self._context.changed(
            session_id=client.session_id,
            on_ask=partial(ask, caller) if caller.supports("elicitation") else None,
            on_progress=caller.progress,
            extra={"mcp_caller": caller},
        )

    async def run(self, request: Request, work: Work, *, repeatable: bool) -> dict[str, Any]:
        """The work's result, or its questions. Only `repeatable` work is ever started again."""
        params = request.params or {}
        answers = params.get("inputResponses") or {}
        sealed = params.get("requestState")
        state = json.loads(sealed) if sealed else {"call": None, "answers": {}}
        if state["call"] in self._waiting:
            call, timer = self._waiting.pop(state["call"])
            timer.cancel()
            call.caller.current = request
            call.caller.accept(answers)
        elif sealed and not repeatable:
            raise MCPError(
                INVALID_PARAMS,
                "The call that asked this question is over, or waits on another replica. It was "
                "not started again, since it may have done part of its work.",
            )
        else:
            call = self._start(request, work)
            call.caller.answers = {**answers, **state["answers"]}
        try:
            return await self._outcome(call, repeatable)
        except BaseException as error:
            _stop(call.task)
            if isinstance(error, ClientCapabilityError) and is_modern(request):
                needs = {"requiredCapabilities": error.required}
                raise MCPError(MISSING_REQUIRED_CLIENT_CAPABILITY, str(error), needs) from error
            raise
        finally:
            call.caller.detach()

    def _start(self, request: Request, work: Work) -> _Call:
        if self._closed:
            raise MCPError(INVALID_PARAMS, _CLOSING)
        client = self._clients.of(request)
        caller = Caller(request, client)

        def finished(task: asyncio.Task[Any]) -> None:
            self._tasks.discard(task)
            if client.passing:
                self._clients.forget(client)
            caller.stirred.set()
            if not task.cancelled():
                task.exception()  # Its client may have left, and then nobody collects it.

        # In a task of its own, also because the SDK's cancel scopes would interrupt every await
        # of a cancelled tool's clean-up.
        task = asyncio.create_task(work(self.context(client, caller)))
        self._tasks.add(task)
        task.add_done_callback(finished)
        return _Call(caller, task)

    async def _outcome(self, call: _Call, repeatable: bool) -> dict[str, Any]:
        caller = call.caller
        while not (call.task.done() or caller.asked):
            caller.stirred.clear()
            await caller.stirred.wait()
        await caller.flush()
        if call.task.cancelled():
            raise MCPError(INVALID_PARAMS, _CLOSING)
        if call.task.done():
            return call.task.result()
        if len(self._waiting) >= MAX_WAITING:
            self._give_up(next(iter(self._waiting)))
        name = os.urandom(16).hex()
        timer = asyncio.get_running_loop().call_later(ANSWER_SECONDS, self._give_up, name)
        self._waiting[name] = call, timer
        state = {"call": name, "answers": caller.answers if repeatable else {}}
        return {
            "resultType": "input_required",
            "inputRequests": {key: asked.request for key, asked in caller.asked.items()},
            "requestState": json.dumps(state),
        }

    def _give_up(self, name: str) -> None:
        call, timer = self._waiting.pop(name)
        timer.cancel()
        _stop(call.task)

    async def close(self) -> None:
        self._closed = True
        for name in list(self._waiting):
            self._give_up(name)
        if tasks := self._tasks - {asyncio.current_task()}:
            for task in tasks:
                _stop(task)
            await asyncio.wait(tasks, timeout=5)


def _stop(task: asyncio.Task[Any]) -> None:
    if not task.cancelling():  # Cancelling again would interrupt the tool's clean-up.
        task.cancel()
