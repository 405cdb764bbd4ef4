"""Spans by OpenTelemetry's conventions for generative AI and MCP.

A span has an error's type and never its text, which may quote arguments or a credential.
"""

from __future__ import annotations

import json
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, cast
from urllib.parse import urlsplit

from opentelemetry import context, trace
from opentelemetry.propagate import extract, get_global_textmap, inject
from opentelemetry.trace import Link, Span, SpanKind, StatusCode

from hostcore import Activity, HostcoreError, ModelMembers, Use, Uses, __version__, threads
from hostcore.masking import masked, scrubbed, tokens_in
from hostcore_hookspecs.api.telemetry import CALL_ID
from hostcore_hookspecs.uses import UseKind

from .export import flush, variable

if TYPE_CHECKING:
    from hostcore import Env

_Attributes = dict[str, Any]
_LONGEST_NAME = 200
_LONGEST_URI = 2000
_LONGEST_CONTENT = 16_000
_INVALID_PARAMS = "-32602"
# It lasts as long as its connection, and so would the trace of the call that opened that.
_LISTEN = "subscriptions/listen"
_PROVIDERS = {
    "azure": "azure.ai.openai",
    "azure-entra": "azure.ai.openai",
    "bedrock": "aws.bedrock",
    "bedrock-mantle": "aws.bedrock",
    "gemini": "gcp.gemini",
    "mistral": "mistral_ai",
    "vertex": "gcp.vertex_ai",
    "xai": "x_ai",
}
_TOKENS = ("input_tokens", "output_tokens", "cache_read.input_tokens")
_TOOL = context.create_key("hostcore.tool")
_TARGETS = {"tools/call": "tool", "prompts/get": "prompt"}


class Spans:
    """The `Traces` service."""

    def __init__(self, env: Env) -> None:
        self._env = env
        self._tracer = trace.get_tracer("hostcore", __version__)
        capture = variable("INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT")
        self._has_content = capture in ("true", "span_only", "span_and_event")

    async def hostcore_drain(self, final: bool) -> None:
        if final:
            await threads.in_thread(flush)

    def observe(
        self, use: Use, kind: UseKind, name: str, args: Mapping[str, Any] | None
    ) -> Callable[[Activity], None]:
        title, attributes = self._model(name) if kind == "model" else _described(kind, name)
        if use.context.agent_id:
            attributes["gen_ai.agent.id"] = _text(use.context.agent_id)
        if kind == "tool" and (call := use.context.extra.get(CALL_ID)) and call[0] == name:
            attributes["gen_ai.tool.call.id"] = _text(call[1])
        outer, span = context.get_current(), trace.get_current_span()
        scope = getattr(span, "instrumentation_scope", None)
        # A program's instrumented agent may have made this very span.
        is_ours = not (scope and scope.name != "hostcore" and getattr(span, "name", "") == title)
        if is_ours:
            span_kind = SpanKind.CLIENT if "server.address" in attributes else SpanKind.INTERNAL
            span = self._tracer.start_span(title, kind=span_kind, attributes=attributes)
            if self._has_content and kind == "tool" and span.is_recording():
                span.set_attribute("gen_ai.tool.call.arguments", self._content(args or {}))
        sent: _Attributes = {}  # Of the tool's last MCP request.
        inner = context.set_value(_TOOL, (span, sent) if kind == "tool" else None)
        context.attach(inner := trace.set_span_in_context(span, inner))

        def end(record: Activity) -> None:
            if context.get_current() is inner:  # Not so if another task closes a generator.
                context.attach(outer)
            failure = {"error.type": record.error.type} if record.error and is_ours else {}
            _note(span, _outcome(record) | failure | sent)
            if is_ours:
                span.end()

        return end

    def _model(self, name: str) -> tuple[str, _Attributes]:
        endpoint, _, model = _text(name).partition("/")
        attributes: _Attributes = {"gen_ai.operation.name": "chat"}
        with suppress(HostcoreError):
            models = self._env.service(ModelMembers, None)
            if info := models and models.endpoints(secret=True).get(endpoint):
                attributes["gen_ai.provider.name"] = _PROVIDERS.get(info.provider, info.provider)
                attributes |= {"gen_ai.request.model": model, **_address(info.url)}
                return f"chat {model}", attributes
        return "chat", attributes  # An unknown endpoint, or a server's request for sampling.

    def _content(self, value: Any) -> str:
        """A tool's arguments or result as JSON, redacted and masked."""
        with suppress(Exception):  # It has no JSON form, which must not fail the call.
            text = json.dumps(value, ensure_ascii=False, default=lambda each: type(each).__name__)
            if len(text) <= _LONGEST_CONTENT:  # Cutting could split a credential, and so hide it.
                redacted = self._env.service(Uses).redacted(json.loads(text))
                return _searched(redacted, 2 * _LONGEST_CONTENT)
        return '"(too large, or not JSON)"'

    @contextmanager
    def agent(self, agent_id: str) -> Iterator[None]:
        attributes = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.id": _text(agent_id)}
        with self._current("invoke_agent", attributes=attributes) as span:
            try:
                yield
            except BaseException as error:
                _note(span, {"error.type": type(error).__name__})
                raise

    def _current(self, name: str, **options: Any) -> Any:
        return self._tracer.start_as_current_span(
            name, record_exception=False, set_status_on_exception=False, **options
        )

    async def received(self, request: Any, call_next: Callable[[Any], Awaitable[Any]]) -> Any:
        if request.method == _LISTEN:
            return await call_next(request)
        http, ambient = request.request, trace.get_current_span().get_span_context()
        parent = _carried(request.meta)
        if not parent and http is not None:
            # An instrumented web framework may have taken up the header's trace already.
            parent = _carried(http.headers, unless=ambient.trace_id)
        name, attributes = _request(request.method, request.params, request.protocol_version)
        attributes["network.transport"] = "pipe" if http is None else "tcp"
        if http is not None and (session := http.headers.get("mcp-session-id")):
            attributes["mcp.session.id"] = _text(session)
        if request.request_id is not None:
            attributes["jsonrpc.request.id"] = _text(request.request_id)
        links = [Link(ambient)] if parent and ambient.is_valid else ()
        outer = context.attach(parent or context.get_current())  # With the client's baggage.
        try:
            with self._current(
                name, kind=SpanKind.SERVER, attributes=attributes, links=links
            ) as span:
                result = await _answered(call_next(request), partial(_note, span))
                if self._has_content and isinstance(result, dict) and "content" in result:
                    value = result.get("structuredContent", result["content"])
                    span.set_attribute("gen_ai.tool.call.result", self._content(value))
                return result
        finally:
            context.detach(outer)

    def sending(
        self, url: str, session_id: Callable[[], str | None] = lambda: None
    ) -> Callable[..., Awaitable[Any]]:
        peer = {"network.transport": "tcp" if url else "pipe", **_address(url)}
        return partial(self._send, peer, session_id)

    async def _send(
        self,
        peer: _Attributes,
        session_id: Callable[[], str | None],
        message: Any,
        call_next: Callable[[Any], Awaitable[Any]],
    ) -> Any:
        """Trace a request on its tool's span, or else on a new one, in place of the SDK's."""
        unwanted: Any = trace.get_current_span()
        if message.is_notification or not unwanted.is_recording():
            return await call_next(message)
        # The SDK's span keeps an error's text, and has no switch. One that never ends is not sent.
        unwanted.end = lambda *_, **__: None
        carrier: _Attributes = dict.fromkeys(get_global_textmap().fields)
        if (method := message.method) == _LISTEN:
            return await call_next(message.with_meta(carrier))
        name, attributes = _request(method, message.params, message.context.protocol_version)
        parent = getattr(unwanted, "parent", None) or trace.INVALID_SPAN_CONTEXT
        span, sent = cast("tuple[Any, Any]", context.get_value(_TOOL) or (None, None))
        if is_tools := method == "tools/call" and span and span.get_span_context() == parent:
            del attributes["gen_ai.tool.name"]  # It keeps the name that its caller knows.
        else:
            above = trace.set_span_in_context(trace.NonRecordingSpan(parent))
            span = self._tracer.start_span(name, above, SpanKind.CLIENT, attributes)
        inject(carrier, trace.set_span_in_context(span))
        try:
            return await _answered(call_next(message.with_meta(carrier)), attributes.update)
        finally:
            request_id = getattr(unwanted, "attributes", {}).get("jsonrpc.request.id")
            ids = {"jsonrpc.request.id": request_id, "mcp.session.id": session_id()}
            attributes |= peer | {key: _text(value) for key, value in ids.items() if value}
            if is_tools:
                sent.clear()
                sent.update(attributes)
            else:
                _note(span, attributes)
                span.end()


async def _answered(answer: Awaitable[Any], note: Callable[[_Attributes], None]) -> Any:
    """The result of an MCP request. `note` is given the attributes of a failure."""
    from mcp.shared.exceptions import MCPError
    from pydantic import ValidationError

    try:
        result = await answer
    except (MCPError, ValidationError) as error:
        code = str(error.code) if isinstance(error, MCPError) else _INVALID_PARAMS
        note({"rpc.response.status_code": code, "error.type": code})
        raise
    except BaseException as error:
        note({"error.type": type(error).__name__})
        raise
    if isinstance(result, dict) and result.get("isError") is True:
        note({"error.type": "tool_error"})
    return result


def _note(span: Span, attributes: _Attributes) -> None:
    span.set_attributes(attributes)
    if "error.type" in attributes:
        span.set_status(StatusCode.ERROR)


def _carried(carrier: Any, unless: int = 0) -> context.Context | None:
    """The trace context in a request's `_meta` or headers, if there is a valid one."""
    with suppress(ValueError, TypeError, LookupError):
        found = extract(carrier or {})
        if trace.get_current_span(found).get_span_context().trace_id not in (0, unless):
            return found
    return None


def _request(method: str, params: Any, version: str | None) -> tuple[str, _Attributes]:
    """The name and attributes of an MCP request's span, on either side."""
    name, params = _text(method), params or {}
    attributes = {"mcp.method.name": name}
    if version:
        attributes["mcp.protocol.version"] = _text(version)
    if method == "tools/call":
        attributes["gen_ai.operation.name"] = "execute_tool"
    if method in _TARGETS and isinstance(params.get("name"), str):
        attributes[f"gen_ai.{_TARGETS[method]}.name"] = target = _name(params["name"])
        name += f" {target}"
    elif isinstance(params.get("uri"), str):
        attributes["mcp.resource.uri"] = _uri(params["uri"])
    return name, attributes


def _described(kind: UseKind, name: str) -> tuple[str, _Attributes]:
    """The name and attributes of the span of a use that is not a model's."""
    if kind == "resource":
        return "read_resource", {"mcp.resource.uri": _uri(str(name))}
    name = _name(str(name))
    if kind == "tool":
        attributes = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name}
        return f"execute_tool {name}", {**attributes, "gen_ai.tool.type": "function"}
    operation = "get_prompt" if kind == "prompt" else "load_skill"
    return f"{operation} {name}", {f"gen_ai.{kind}.name": name}


def _outcome(record: Activity) -> _Attributes:
    texts = {"outcome": record.outcome, "rule": record.rule, "server": record.server}
    counts = zip(_TOKENS, record.usage or (), strict=False)
    return {
        **{f"hostcore.{key}": _text(value) for key, value in texts.items() if value},
        **{f"gen_ai.usage.{key}": count for key, count in counts if count is not None},
    }


def _address(url: str) -> _Attributes:
    with suppress(ValueError):
        if (parts := urlsplit(url)).hostname:
            port = parts.port or (443 if parts.scheme == "https" else 80)
            return {"server.address": _text(parts.hostname), "server.port": port}
    return {}


def _text(value: object, longest: int = _LONGEST_NAME) -> str:
    """Masked and short, and without a lone surrogate, for which the exporter drops a batch."""
    return masked(str(value))[:longest].encode(errors="replace").decode()


def _name(name: str) -> str:
    """A tool's or prompt's name, without the arguments that a model may have written into it."""
    return _text(name).partition("(")[0].partition("{")[0]


def _uri(uri: str) -> str:
    # Searched beyond where it is cut, since a credential may lie across that place.
    return _searched(uri[: 4 * _LONGEST_URI], _LONGEST_URI)


def _searched(value: Any, longest: int) -> str:
    """Data as text, also without whatever only looks like a credential."""
    clean = scrubbed(value)
    text = clean if isinstance(clean, str) else json.dumps(clean, ensure_ascii=False)
    return _text(masked(text, tokens_in(text)), longest)
