"""The SDK's server, with a handler for each of MCP's methods."""

from __future__ import annotations

import hashlib
from collections.abc import Awaitable
from functools import partial
from typing import TYPE_CHECKING, Any

import mcp_types as types
from mcp.server.context import CallNext, HandlerResult, ServerMiddleware
from mcp.server.lowlevel.server import NotificationOptions, Server
from mcp.server.models import InitializationOptions
from mcp.server.request_state import RequestStateBoundary, RequestStateSecurity
from mcp.shared.exceptions import MCPError
from opentelemetry.trace import ProxyTracerProvider, get_tracer_provider

from hostcore import McpMembers, PolicyError, Uses, __version__, threads
from hostcore_hookspecs.api.required import RequiredText

from . import large
from .calls import ANSWER_SECONDS, CallRunner, Refusals
from .catalog import ChangeNotifier, Selection
from .links import Links
from .notices import Notices
from .sessions import Sessions
from .supplies import PROMPTS, RESOURCES, TEMPLATES, PromptsAndResources
from .tools import Tools
from .wire import Request

if TYPE_CHECKING:
    from hostcore import Env


# Some clients show a model the tools' names alone, and so not the skills in a description.
_SKILLS_HINT = (
    "If this server has the tool {}, call it without a name before a task: it lists "
    "the skills that say how such work is done here."
)


class CatalogServer(Server[Any]):
    """An MCP server of one selection from an Env's catalog, for any transport."""

    def __init__(self, env: Env, selection: Selection, token: str, stateless: bool) -> None:
        # A call checks its own Mcp-Param headers; else the SDK would list every tool to do it.
        super().__init__("hostcore", version=__version__, get_tool_input_schema=lambda _: None)
        if selection.skill_access:
            self.instructions = _SKILLS_HINT.format(selection.skill_access.load_tool)
        self.stateless = stateless
        self._env = env
        self._mcp = env.service(McpMembers, None)
        self.sessions = Sessions(env, token, stateless)
        self.calls = CallRunner(env, selection, self.sessions)
        self.refusals = Refusals(env, self.sessions)
        self._selection = selection
        parts = env, selection, self.sessions, self.calls, self.refusals, Links()
        tools, supplies = Tools(*parts), PromptsAndResources(*parts)
        greeting: Any = self._greeting
        own = map(partial(_on_demand, env), self.middleware)
        self.middleware = [large.middleware, *own, self.refusals.middleware, greeting]
        self.changes = ChangeNotifier(env, selection)
        self._notices = notices = Notices(env, self.sessions, self.changes, supplies)
        page = types.PaginatedRequestParams
        handlers: dict[str, tuple[Any, Any]] = {
            "tools/list": (page, tools.list),
            "tools/call": (types.CallToolRequestParams, tools.call),
            "prompts/list": (page, partial(supplies.list, PROMPTS)),
            "prompts/get": (types.GetPromptRequestParams, supplies.get_prompt),
            "resources/list": (page, partial(supplies.list, RESOURCES)),
            "resources/templates/list": (page, partial(supplies.list, TEMPLATES)),
            "resources/read": (types.ReadResourceRequestParams, supplies.read_resource),
            "completion/complete": (types.CompleteRequestParams, supplies.complete),
            "subscriptions/listen": (types.SubscriptionsListenRequestParams, notices.listen),
            "logging/setLevel": (types.SetLevelRequestParams, self._set_level),
        }
        if not stateless:
            handlers["resources/subscribe"] = types.SubscribeRequestParams, notices.subscribe
            handlers["resources/unsubscribe"] = types.UnsubscribeRequestParams, notices.unsubscribe
            self.add_notification_handler(
                "notifications/initialized", types.NotificationParams, notices.follow_session
            )
            self.add_notification_handler(
                "notifications/roots/list_changed", types.NotificationParams, notices.roots_changed
            )
        for method, (params, handler) in handlers.items():
            self.add_request_handler(method, params, handler)
        # Replicas share their token, and so can read each other's request state.
        key = hashlib.sha256(f"request state {token}".encode()).digest()
        security = RequestStateSecurity(keys=[key], ttl=ANSWER_SECONDS)
        self.middleware.append(RequestStateBoundary(security, default_audience=self.name))

    @property
    def server_info_stamp(self) -> dict[str, Any]:
        """The `serverInfo`, made anew each time: the `mcp` plugin finds loops of servers by it."""
        if self._mcp:
            return self._mcp.mcp_server_info()
        return {"name": self.name, "version": self.version}

    def create_initialization_options(self, *_: Any, **__: Any) -> InitializationOptions:
        announces = not self.stateless
        options = super().create_initialization_options(NotificationOptions(*[announces] * 3))
        return options.model_copy(update={"server_version": self.server_info_stamp["version"]})

    async def _set_level(self, request: Request, params: types.SetLevelRequestParams) -> Any:
        if client := self.sessions.client(request):
            client.log_level = params.level
        return types.EmptyResult()

    async def _with_instructions(self, ctx: Request, call_next: CallNext) -> HandlerResult:
        try:
            required = await threads.run(self._env.service(RequiredText).text)
        except PolicyError as error:
            self._env.report(f"A client is refused. {error}")
            raise MCPError(types.INTERNAL_ERROR, str(error)) from None
        result = await call_next(ctx)
        if ctx.method == "initialize":
            await self._notices.lend_roots(ctx)
        texts = [required, self.instructions]  # Clients cut long instructions at the end.
        context = self.calls.plain_context(ctx)
        if search := self._selection.search:
            texts.append(await search.instructions(self._selection.searching(context)))
        elif self._mcp:
            texts.append(await self._mcp.mcp_instructions(self._selection.has_any_of, context))
        if any(texts) and isinstance(result, dict):
            result["instructions"] = "\n\n".join(filter(None, texts))
        return result

    def _greeting(self, ctx: Request, call_next: CallNext) -> Awaitable[HandlerResult]:
        """Middleware that adds required text and the MCP servers' instructions to a first reply."""
        is_first = ctx.method in ("initialize", "server/discover")
        return self._with_instructions(ctx, call_next) if is_first else call_next(ctx)

    async def stop_calls(self) -> None:
        self._notices.close()
        await self.calls.close()


def _on_demand(env: Env, middleware: ServerMiddleware[Any]) -> Any:
    """The SDK's middleware, with its spans made only when something can come of them."""
    is_tracing = type(middleware).__name__ == "OpenTelemetryMiddleware"
    if is_tracing and (traces := env.service(Uses).traces):
        return traces.received
    return partial(_if_traced, middleware) if is_tracing else middleware


def _if_traced(
    tracing: ServerMiddleware[Any], request: Request, call_next: CallNext
) -> Awaitable[HandlerResult]:
    """With no provider a span is not recorded, but still hands the client's trace upstream."""
    meta = request.meta or {}
    has_provider = not isinstance(get_tracer_provider(), ProxyTracerProvider)
    if has_provider or "traceparent" in meta or "baggage" in meta:
        return tracing(request, call_next)
    return call_next(request)
