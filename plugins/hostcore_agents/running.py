"""One run of an agent on pydantic-ai's loop, with its events and its errors."""

from __future__ import annotations

import json
import math
import re
from collections.abc import AsyncGenerator, AsyncIterable, Callable
from contextlib import asynccontextmanager
from operator import add
from typing import TYPE_CHECKING, Any

import httpx2
import pydantic_ai
from pydantic_ai import RequestUsage, RunContext, UsageLimits, exceptions, messages
from pydantic_ai.models import Model, StreamedResponse
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_core import to_json

from hostcore import (
    AgentError,
    AgentEvent,
    AgentResult,
    AgentUsage,
    EndpointError,
    HostcoreError,
    threads,
)
from hostcore.masking import masked
from hostcore.text import one_line
from hostcore_hookspecs.api.models import FailureKind
from hostcore_hookspecs.api.secrets import key_advice

from .capacity import Slot
from .connections import pair_name
from .declarations import MOST_TOOLS, refused_tool
from .endings import UnfinishedAnswerError, check_finished, check_stream_ended, ending_of, reason_of
from .options import check_history, model_settings, output_spec, user_content
from .scope import Scope
from .toolset import RETRIES, EnvToolset, parsed_arguments
from .window import Window, is_overflow
from .wires import RecordedModel, causes, is_counted

if TYPE_CHECKING:
    from hostcore import Env, PendingCall
    from hostcore_hookspecs.api.agents import RunPrompt

    from .agent import Conversation

# The banner would land in the program's output, and it starts a daily request to its makers.
pydantic_ai.BANNER_ENABLED = False

_LATER = "Try again later."
_ADVICE: tuple[tuple[type[Exception], FailureKind, str, str], ...] = (
    (exceptions.ModelAuthenticationError, "auth", "refused the key", "{}"),
    (exceptions.ModelRateLimitError, "rate_limit", "has reached its rate limit", _LATER),
    (exceptions.ModelQuotaExceededError, "rate_limit", "has no quota left", "Check the account."),
    (exceptions.ModelNotFoundError, "url", "is not found", "Check the model's name and the url."),
    (
        exceptions.ModelConnectionError,
        "down",
        "cannot be reached, or broke off",
        "Start the server, or check the url's host and port.",
    ),
    (exceptions.ModelUnavailableError, "down", "is down or overloaded", _LATER),
    (exceptions.ModelServerError, "down", "is down or overloaded", _LATER),
    (exceptions.ModelHTTPError, "answer", "refused the request", ""),
    (httpx2.TransportError, "down", "cannot be reached, or broke off", "Check that it is up."),
)


def _error_message(error: Exception) -> str:
    if not isinstance(error, exceptions.ModelHTTPError):
        return str([*causes(error)][-1]) or str(error) or type(error).__name__
    detail = error.body
    for field in ("error", "Error", "message", "Message", "detail"):
        if isinstance(detail, dict) and detail.get(field):
            detail = detail[field]
    is_readable = detail and not str(detail).lstrip().startswith("<")
    return f"HTTP {error.status_code}" + (f": {detail}" if is_readable else "")


def _explained(error: Exception, model: RecordedModel, limit: int) -> Exception:
    """A run's failure as one of hostcore's errors, in words that lead to the fix."""
    connection, masked, tools = model.transport.connection, model.transport.masked, len(model.tools)
    name = pair_name(connection)
    if isinstance(error, UnfinishedAnswerError):
        return AgentError(masked(str(error)))
    for cause in causes(error):
        # Our transport's errors come back wrapped by an SDK; a closed pipe is the listener's.
        if isinstance(cause, HostcoreError) or (cause is error and type(cause) is BrokenPipeError):
            cause.__context__ = None
            return cause
    if isinstance(error, exceptions.UsageLimitExceeded):
        return AgentError(
            f"{name} had no answer after {limit} requests. Ask for less at once, or raise the "
            "setting agents.max_requests."
        )
    message = re.sub(r"^\d+ validation errors? for .*\n", "", _error_message(error))
    said = one_line(masked(message))[:400].rstrip(". ")
    if isinstance(error, exceptions.OutputRetriesExceeded | exceptions.OutputTokenLimitExceeded):
        advice = "Simplify the schema, or choose another model."
        if isinstance(error, exceptions.OutputTokenLimitExceeded):
            said, advice = "it reached the token limit", "Allow it more tokens."
        if tools:
            advice += " A small model does better with no tools: pass --tool '' or tools=[]."
        said = said.partition(" [type=")[0]
        return AgentError(f"{name} gave no answer of the form asked for ({said}). {advice}")
    if isinstance(error, exceptions.UserError):
        return AgentError(
            f"The request cannot be put to {name} ({said}). Leave out what it cannot take, or "
            "choose another model."
        )
    subject = f"{name} at {connection.url}" if connection.url else name
    status, wait = getattr(error, "status_code", None), getattr(error, "retry_after", None)
    if is_overflow(error):
        return EndpointError(
            f"{subject} cannot take that much text ({said}). Send less, offer fewer tools, or "
            "choose a model with a larger context window.",
            status=status,
        )
    if refused := refused_tool(error, model.tools):
        return EndpointError(
            f"{subject} refused the tool {refused!r} ({said}). Correct its schema, or leave it "
            "out by choosing the others with --tool or tools=.",
            status=status,
        )
    for known, kind, fault, advice in _ADVICE:
        if isinstance(error, known):
            if not advice and tools > (most := min(MOST_TOOLS.values())):
                advice = (
                    f"It was offered {tools} tools, and some vendors take only {most}. "
                    "Choose fewer, with --tool or tools=."
                )
            if advice == _LATER and wait and math.isfinite(wait):
                advice = f"Try again in {math.ceil(wait)} s."
            advice = advice.format(key_advice(connection.endpoint, connection.secrets))
            message = f"{subject} {fault} ({said}). {advice}"
            return EndpointError(message.strip(), kind, status=status, retry_after=wait)
    return AgentError(
        f"{subject} gave no usable answer ({type(error).__name__}: {said}). Check the url, try "
        "again, or choose another model."
    )


class _LimitedModel(WrapperModel):
    """A run's model: each request waits for the slot, and must give a whole answer.

    pydantic-ai's hooks would do, but any hook makes every step of a run slower.
    """

    def __init__(self, model: Model, slot: Slot) -> None:
        super().__init__(model)
        self.responses: list[messages.ModelResponse] = []
        self.sent: list[messages.ModelMessage] | None = None  # Until an answer to it begins.
        self._slot = slot
        self._name = f"{slot.endpoint}/{slot.model}"

    async def request(
        self, messages: list[messages.ModelMessage], *args: Any, **kwargs: Any
    ) -> messages.ModelResponse:
        self.sent = [*messages]
        async with self._slot.requesting():
            self.responses.append(response := await self.wrapped.request(messages, *args, **kwargs))
        check_finished(response, self._name)
        return response

    @asynccontextmanager
    async def request_stream(
        self, messages: list[messages.ModelMessage], *args: Any, **kwargs: Any
    ) -> AsyncGenerator[StreamedResponse]:
        self.sent = [*messages]
        streaming = self.wrapped.request_stream(messages, *args, **kwargs)
        async with self._slot.requesting(), streaming as stream:
            self.sent = None
            try:
                yield stream
            finally:
                self.responses.append(response := stream.get())
        check_stream_ended(response := stream.get())
        check_finished(response, self._name)

    def usage(self, tool_calls: int) -> AgentUsage:
        """The sum of all responses. pydantic-ai's own leaves out those that were refused here."""
        total = sum((response.usage for response in self.responses), RequestUsage())
        tokens = total.input_tokens, total.output_tokens, total.cache_read_tokens
        uncounted = sum(not is_counted(response) for response in self.responses)
        return AgentUsage(len(self.responses), *tokens, tool_calls, uncounted)


class Run:
    """One prompt's requests and tool calls. With a `listener`, it is streamed."""

    def __init__(
        self,
        env: Env,
        agent: Conversation,
        scope: Scope,
        slot: Slot,
        listener: Callable[[AgentEvent], object] | None,
    ) -> None:
        self._env = env
        self._agent = agent
        self._scope = scope
        self._slot = slot
        self._listener = listener

    async def perform(
        self, prompt: RunPrompt, model: RecordedModel, declarations: dict[Any, Any]
    ) -> AgentResult:
        agent, scope, context = self._agent, self._scope, self._agent.context
        connection = model.transport.connection
        info = connection.info
        content = user_content(prompt, connection)
        check_history(agent.messages, connection)
        settings = model_settings(self._env, agent.model_settings, model, connection)
        can_call_tools = not info or info.tools is not False
        sees_images = bool(info and "image" in (info.inputs or ()))
        # A model that takes no tools still gets the toolset, which records any call that it makes.
        offering = scope if can_call_tools else Scope(self._env, tools=())
        if scope.names_tools and not can_call_tools:
            self._env.report(f"{pair_name(connection)} takes no tools, so it is offered none.")
        toolset = EnvToolset(
            self._env,
            offering,
            context,
            images=sees_images,
            search=scope.profile.search,
            is_for_one_run=True,
            declarations=declarations,
        )
        output_type = str
        if agent.output_type is not None:
            with_tools = bool(await offering.tools(context))
            output_type = output_spec(agent.output_type, model, with_tools)
        told = await threads.run(scope.instructions, can_call_tools, context)
        limit = self._env.settings_store.get("agents.max_requests")
        limited = _LimitedModel(model, self._slot)
        runner = pydantic_ai.Agent(
            limited,
            name=agent.id,
            instructions="\n\n".join(filter(None, (told, agent.instructions))) or None,
            output_type=output_type,
            toolsets=[toolset],
            model_settings=settings,
            retries=RETRIES,
        )
        scope.on_step = self._step
        scope.on_progress = self._progress if self._listener else None
        failure = None
        try:
            result = await self._answer(runner, content, limited, toolset.window, limit)
        except Exception as error:
            failure = _explained(error, model, limit)
        finally:
            scope.on_step = scope.on_progress = None
            model.end_requests()
            spent = limited.usage(toolset.calls)
            agent.usage = AgentUsage(*map(add, agent.usage, spent))
        if failure:
            raise failure  # Outside the handler, to drop the SDK's error, which may quote a key.
        agent.messages = result.all_messages()
        name, ending = pair_name(connection), ending_of(result.response)
        if ending == "length":
            self._env.report(f"An answer of {name} is cut short: it reached the token limit.")
        elif ending == "unknown":
            self._env.report(
                f"An answer of {name} may not be whole: it ended for the reason "
                f"{reason_of(result.response)!r}, which hostcore does not know."
            )
        output: Any = result.output
        text = output if isinstance(output, str) else to_json(output, fallback=str).decode()
        return AgentResult(text, name, spent, ending == "length", output)

    async def _answer(
        self,
        runner: pydantic_ai.Agent[Any],
        prompt: str | list[str | messages.BinaryContent] | None,
        model: _LimitedModel,
        window: Window,
        limit: int,
    ) -> pydantic_ai.AgentRunResult[str]:
        """Run to the end. If the window proves smaller than was thought, cut results and go on."""
        history = self._agent.messages
        while True:
            try:
                return await runner.run(
                    prompt,
                    message_history=history,
                    usage_limits=UsageLimits(request_limit=limit - len(model.responses)),
                    event_stream_handler=self._relay if self._listener else None,
                )
            except exceptions.ModelAPIError as error:
                if not (is_overflow(error) and model.sent and await window.shrink(model.sent)):
                    raise
                prompt, history = None, model.sent

    def _step(self, call: PendingCall) -> None:
        if self._listener:
            name, caller = call.tool.name, call.caller or ""
            self._listener(AgentEvent("tool_step", tool=name, args=call.args, caller=caller))

    def _progress(
        self, tool: str, call_id: str, done: float, total: float | None, message: str | None
    ) -> None:
        if self._listener:
            text = masked(str(message or ""))
            self._listener(
                AgentEvent("tool_progress", text, tool, call_id=call_id, done=done, total=total)
            )

    async def _relay(
        self, _: RunContext[Any], events: AsyncIterable[messages.AgentStreamEvent]
    ) -> None:
        async for event in events:
            if self._listener and (ours := _event(event)) and (ours.text or ours.tool):
                self._listener(ours)


def _event(event: messages.AgentStreamEvent) -> AgentEvent | None:
    match event:
        case messages.PartStartEvent(part=messages.TextPart(content=text)):
            return AgentEvent("text", text)
        case messages.PartDeltaEvent(delta=messages.TextPartDelta(content_delta=text)):
            return AgentEvent("text", text)
        case messages.PartStartEvent(part=messages.ThinkingPart(content=text)):
            return AgentEvent("thinking", text)
        case messages.PartDeltaEvent(delta=messages.ThinkingPartDelta(content_delta=thought)):
            return AgentEvent("thinking", thought or "")
        case messages.FunctionToolCallEvent(part=call):
            return AgentEvent(
                "tool_call", "", call.tool_name, parsed_arguments(call), call.tool_call_id
            )
        case messages.FunctionToolResultEvent(part=reply):
            failed = getattr(reply, "outcome", None) != "success"
            content = reply.content
            text = content if isinstance(content, str) else json.dumps(content, default=str)
            name = reply.tool_name or ""
            return AgentEvent("tool_result", text, name, {}, reply.tool_call_id, failed)
    return None
