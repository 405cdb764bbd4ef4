"""One run, on pydantic-ai's loop."""

from __future__ import annotations

import json
from collections.abc import AsyncIterable, Mapping
from operator import add
from typing import TYPE_CHECKING, Any

import httpx2
import pydantic_ai
from pydantic_ai import RunContext, RunUsage, UsageLimits, messages
from pydantic_ai.capabilities import Hooks
from pydantic_ai.models import Model
from pydantic_ai.settings import ModelSettings

from hostcore import AgentEvent, AgentResult, AgentUsage

from .failures import translated
from .toolset import RETRIES, EnvToolset

if TYPE_CHECKING:
    from hostcore import PendingCall

    from .agent import Conversation, Listener
    from .capacity import Seat
    from .pool import Pair
    from .transport import SignedTransport

# The banner would land in the program's output, and it starts a daily request to its makers.
pydantic_ai.BANNER_ENABLED = False


class Run:
    def __init__(
        self, agent: Conversation, pair: Pair, seat: Seat, listener: Listener | None
    ) -> None:
        self._agent = agent
        self._pair = pair
        self._seat = seat
        self._listener = listener

    async def perform(self, prompt: str, model: Model, transport: SignedTransport) -> AgentResult:
        agent, record, usage = self._agent, self._pair.record, RunUsage()
        can_call_tools = not record or record.tools is not False
        sees_images = bool(record and "image" in (record.inputs or ()))
        toolset = EnvToolset(agent.env, agent.scope, agent.context, images=sees_images)
        limit = agent.env.settings_store.get("agents.max_requests")
        runner = pydantic_ai.Agent(
            model,
            name=agent.id,
            instructions=agent.scope.instructions(can_call_tools) or None,
            toolsets=[toolset] if can_call_tools else [],
            model_settings=self._settings(),
            retries=RETRIES,
            capabilities=[
                Hooks(before_model_request=self._before, after_model_request=self._after)
            ],
        )
        agent.scope.on_step = self._step
        failure = None
        try:
            result = await runner.run(
                prompt,
                message_history=agent.messages,
                usage=usage,
                usage_limits=UsageLimits(request_limit=limit),
                event_stream_handler=self._relay if self._listener else None,
            )
        except Exception as error:
            failure = translated(error, self._pair, transport.scrubbed, limit, toolset.offered)
        finally:
            agent.scope.on_step = None
            tokens = usage.input_tokens, usage.output_tokens, usage.cache_read_tokens
            spent = AgentUsage(usage.requests, *tokens, toolset.calls)
            agent.usage = AgentUsage(*map(add, agent.usage, spent))
        if failure:
            raise failure  # Outside the handler: the SDK's error, which may quote a key, is let go.
        agent.messages = result.all_messages()
        truncated = result.response.finish_reason == "length"
        return AgentResult(result.output, self._pair.name, spent, truncated)

    def _settings(self) -> ModelSettings:
        """Anthropic alone needs a cap in each request, and a guessed one cuts answers short."""
        record = self._pair.record
        if self._pair.connection.protocol == "anthropic" and record and record.max_output:
            return {"max_tokens": record.max_output}
        return {}

    async def _before(self, _: RunContext[Any], request: Any) -> Any:
        self._seat.is_asking = True
        await self._seat.take()
        return request

    async def _after(
        self, ctx: RunContext[Any], *, request_context: Any, response: messages.ModelResponse
    ) -> messages.ModelResponse:
        self._seat.is_asking = False
        reason = response.finish_reason or (response.provider_details or {}).get("finish_reason")
        # These vendors always say why they stopped, and pydantic-ai does not miss it if they don't.
        is_unfinished = response.provider_name in ("anthropic", "google") or (
            response.state != "complete"
        )
        if self._listener and not reason and is_unfinished:
            raise httpx2.ReadError("the stream ended before the answer did")
        return response

    def _step(self, call: PendingCall) -> None:
        if self._listener:
            name, caller = call.tool.name, call.caller or ""
            self._listener(AgentEvent("tool_step", tool=name, args=call.args, caller=caller))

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
            return AgentEvent("tool_call", "", call.tool_name, _args(call), call.tool_call_id)
        case messages.FunctionToolResultEvent(part=reply):
            failed = getattr(reply, "outcome", None) != "success"
            content = reply.content
            text = content if isinstance(content, str) else json.dumps(content, default=str)
            name = reply.tool_name or ""
            return AgentEvent("tool_result", text, name, {}, reply.tool_call_id, failed)
    return None


def _args(call: messages.ToolCallPart) -> Mapping[str, Any]:
    try:
        return call.args_as_dict(raise_if_invalid=True)
    except (ValueError, AssertionError):
        return {}  # The result that follows says what is wrong with them.
