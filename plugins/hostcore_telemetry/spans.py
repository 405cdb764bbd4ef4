"""Spans by OpenTelemetry's conventions for generative AI and MCP.

A span has an error's type and never its text, which may quote arguments or a credential.
"""

from __future__ import annotations

import json
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from opentelemetry import context, trace
from opentelemetry.propagate import extract, get_global_textmap
from opentelemetry.trace import Link, Span, SpanKind, StatusCode

from hostcore import Activity, HostcoreError, ModelMembers, Use, Uses, __version__, threads
from hostcore.masking import masked, scrubbed, tokens_in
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
    "gemini": "gcp.gemini",
    "mistral": "mistral_ai",
    "xai": "x_ai",
}
_TOKENS = ("input_tokens", "output_tokens", "cache_read.input_tokens")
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
        outer, span = context.get_current(), trace.get_current_span()
        scope = getattr(span, "instrumentation_scope", None)
        if scope and scope.name != "hostcore" and getattr(span, "name", None) == title:
            # A program's instrumented agent has made this very span.
            return lambda record: span.set_attributes(_outcome(record))
        is_remote = "server.address" in attributes
        span_kind = SpanKind.CLIENT if is_remote else SpanKind.INTERNAL
        span = self._tracer.start_span(title, kind=span_kind, attributes=attributes)
        if self._has_content and kind == "tool" and span.is_recording():
            span.set_attribute("gen_ai.tool.call.arguments", self._content(args or {}))
        context.attach(inner := trace.set_span_in_context(span))

        def end(record: Activity) -> None:
            if context.get_current() is inner:  # Not so if another task closes a generator.
                context.attach(outer)
            span.set_attributes(_outcome(record))
            if record.error:
                _fail(span, record.error.type)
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
                _fail(span, type(error).__name__)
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
        if request.request_id is not None:
            attributes["jsonrpc.request.id"] = _text(request.request_id)
        links = [Link(ambient)] if parent and ambient.is_valid else ()
        outer = context.attach(parent or context.get_current())  # With the client's baggage.
        try:
            with self._current(
                name, kind=SpanKind.SERVER, attributes=attributes, links=links
            ) as span:
                result = await _answered(span, call_next(request))
                if self._has_content and isinstance(result, dict) and "content" in result:
                    value = result.get("structuredContent", result["content"])
                    span.set_attribute("gen_ai.tool.call.result", self._content(value))
                return result
        finally:
            context.detach(outer)

    def sending(self, url: str) -> Callable[..., Awaitable[Any]]:
        peer = {"network.transport": "tcp" if url else "pipe", **_address(url)}
        return partial(_sent, peer)


async def _sent(peer: _Attributes, message: Any, call_next: Callable[[Any], Awaitable[Any]]) -> Any:
    """Bring the span that the MCP SDK has opened for a request in line with the conventions."""
    span = trace.get_current_span()
    if message.is_notification or not span.is_recording():
        return await call_next(message)
    if message.method == _LISTEN:
        vars(span).update(end=_ignore)
        return await call_next(message.with_meta(dict.fromkeys(get_global_textmap().fields)))
    name, attributes = _request(message.method, message.params, message.context.protocol_version)
    span.update_name(name)
    span.set_attributes(attributes | peer)
    try:
        return await _answered(span, call_next(message))
    finally:
        # The SDK goes on to record the error's text, and has no option not to.
        vars(span).update(record_exception=_ignore, set_status=_ignore)


def _ignore(*_: object, **__: object) -> None:
    pass


async def _answered(span: Span, answer: Awaitable[Any]) -> Any:
    """The result of an MCP request, whose failure is noted on its span."""
    from mcp.shared.exceptions import MCPError
    from pydantic import ValidationError

    try:
        result = await answer
    except (MCPError, ValidationError) as error:
        code = str(error.code) if isinstance(error, MCPError) else _INVALID_PARAMS
        span.set_attribute("rpc.response.status_code", code)
        _fail(span, code)
        raise
    except BaseException as error:
        _fail(span, type(error).__name__)
        raise
    if isinstance(result, dict) and result.get("isError") is True:
        _fail(span, "tool_error")
    return result


def _fail(span: Span, error_type: str) -> None:
    span.set_attribute("error.type", error_type)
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
