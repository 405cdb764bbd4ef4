"""Metrics and traces of what hostcore does."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from ..uses import Activity, Use, UseKind

__all__ = ["CALL_ID", "Metrics", "Traces"]

CALL_ID = "hostcore.call_id"
"""A key in `ToolContext.extra`: a tool's name, and the id that a model gave its call of it."""


class Metrics(Protocol):
    """The service that counts an Env's uses for Prometheus: `env.service(Metrics, None)`.

    Counting begins when it is first asked for. Processes that start with the same folder in
    `PROMETHEUS_MULTIPROC_DIR` each report the sum of all.
    """

    content_type: str

    def render(self, *, named: bool) -> bytes:
        """The answer to a scrape. It may read files, and any thread may call it.

        Without `named` it has only totals, with no name of a tool, server or model.
        """


class Traces(Protocol):
    """The maker of OpenTelemetry spans: `env.service(Uses).traces`, None while tracing is off."""

    def observe(
        self, use: Use, kind: UseKind, name: str, args: Mapping[str, Any] | None
    ) -> Callable[[Activity], None]:
        """Start a use's span, and give the function that ends it."""

    def agent(self, agent_id: str) -> AbstractContextManager[object]:
        """The span of one run of an agent."""

    async def received(self, request: Any, call_next: Callable[[Any], Awaitable[Any]]) -> Any:
        """Middleware for the MCP SDK's server, in place of its own for tracing."""

    def sending(
        self, url: str, session_id: Callable[[], str | None] = ...
    ) -> Callable[..., Awaitable[Any]]:
        """Middleware for the MCP SDK's client of one server, whose `url` is empty on stdio."""
