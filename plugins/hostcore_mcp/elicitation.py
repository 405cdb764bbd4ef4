"""Putting a server's question to the caller whose request raised it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

from mcp.shared.exceptions import MCPError, UrlElicitationRequiredError
from mcp_types import INVALID_REQUEST, ElicitResult, ErrorData

from hostcore import ToolContext
from hostcore.text import one_line

_CURRENT: ContextVar[object] = ContextVar("mcp_request", default=None)


class Requests:
    """The requests in flight on one connection."""

    def __init__(self) -> None:
        self.active: dict[object, ToolContext | None] = {}

    @contextmanager
    def tracked(self, context: ToolContext | None) -> Iterator[None]:
        request = object()
        self.active[request] = context
        token = _CURRENT.set(request)
        try:
            yield
        finally:
            _CURRENT.reset(token)
            del self.active[request]

    def _candidates(self) -> list[ToolContext]:
        """Before protocol 2026-07-28, a question on a shared stream names no request."""
        request = _CURRENT.get()
        contexts = [self.active[request]] if request in self.active else self.active.values()
        return [context for context in contexts if context]

    async def elicit(self, context: object, params: Any) -> ElicitResult | ErrorData:
        callers = self._candidates()
        if not any(caller.on_ask for caller in callers):
            return ElicitResult(action="cancel")
        caller = callers[-1]
        if not all(_same_user(caller, other) for other in callers):
            message = "Several callers have requests in flight, and any could be meant. Try again."
            return ErrorData(code=INVALID_REQUEST, message=message)
        if params.mode == "url":
            agreed = await caller.ask(params.message, url=params.url) is not None
            return ElicitResult(action="accept" if agreed else "decline")
        answer = await caller.ask(params.message, params.requested_schema)
        if answer is None:
            return ElicitResult(action="decline")
        if not isinstance(answer, Mapping):
            return ErrorData(code=INVALID_REQUEST, message="The answer does not fit the schema.")
        fields = params.requested_schema.get("properties", {}).items()
        defaults = {name: field["default"] for name, field in fields if "default" in field}
        return ElicitResult(action="accept", content={**defaults, **answer})


def _same_user(one: ToolContext, other: ToolContext) -> bool:
    in_one_session = one.session_id is not None and one.session_id == other.session_id
    return one.on_ask == other.on_ask or (in_one_session and one.on_ask is not None)


def pages_to_visit(error: MCPError) -> str:
    """In 2025-11-25 a server may refuse a request until the user has been to a page."""
    with suppress(ValueError, TypeError, AttributeError):
        asked = UrlElicitationRequiredError.from_error(error.error).elicitations
        pages = "".join(f"\n{one_line(page.message)}: {one_line(page.url)}" for page in asked)
        return pages and f" Have the user visit this, then try again:{pages}"
    return ""
