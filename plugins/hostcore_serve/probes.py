"""The routes for load balancers and monitoring: /healthz, /readyz and /metrics."""

from __future__ import annotations

import hmac
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TYPE_CHECKING, TypeAlias

from starlette.responses import PlainTextResponse, Response

from hostcore import HostcoreError, PolicyError, threads
from hostcore_hookspecs.api.activity import ActivityLog
from hostcore_hookspecs.api.limits import Limits
from hostcore_hookspecs.api.telemetry import Metrics

if TYPE_CHECKING:
    from starlette.types import ASGIApp, Receive, Scope, Send

    from hostcore import Env

_Route: TypeAlias = Callable[["Scope"], Awaitable[Response]]
_TOKEN = "serve.metrics_token"
_NO_STORE = {"Cache-Control": "no-store"}


class Probes:
    """One application's routes beside MCP's. They take any `Host`, as a probe sends an address.

    `token` is the shared one, if that is in force. `is_ready` is the application's own verdict.
    """

    def __init__(
        self, env: Env, token: str | None, is_ready: Callable[[], Awaitable[bool]]
    ) -> None:
        self.is_draining = False
        self._env = env
        self._token = token
        self._is_ready = is_ready
        self._limits = env.service(Limits, None)
        self._metrics = env.service(Metrics, None)  # Now, since this starts the counting.
        self._routes: dict[str, _Route] = {"/healthz": self._health, "/readyz": self._readiness}
        if self._metrics:
            self._routes["/metrics"] = self._scrape

    def route(self, scope: Scope) -> ASGIApp | None:
        """The answer to a request, if its path is one of these."""
        path = scope["path"].removeprefix(scope.get("root_path", "")).rstrip("/")
        return partial(_answer, self._routes[path]) if path in self._routes else None

    async def _health(self, _: Scope) -> Response:
        return PlainTextResponse("ok\n")

    async def _readiness(self, _: Scope) -> Response:
        if (
            not self.is_draining
            and self._can_record()
            and await self._is_ready()
            and (self._limits is None or await self._limits.is_ready())
        ):
            return PlainTextResponse("ok\n")
        return PlainTextResponse("not ready\n", 503)

    def _can_record(self) -> bool:
        try:
            if log := self._env.service(ActivityLog, None):
                log.check()
        except PolicyError:
            return False
        return True

    async def _scrape(self, scope: Scope) -> Response:
        assert self._metrics
        given = dict(scope["headers"]).get(b"authorization")
        if given and not await threads.in_thread(partial(self._may_see_names, given)):
            advice = f"Send the bearer token in {_TOKEN}, or none to get only totals.\n"
            return PlainTextResponse(advice, 401, {"WWW-Authenticate": "Bearer"})
        text = await threads.in_thread(partial(self._metrics.render, named=bool(given)))
        return Response(text, media_type=self._metrics.content_type)

    def _may_see_names(self, authorization: bytes) -> bool:
        """It may block for a secret."""
        try:
            own = self._env.expand(self._env.settings_store.get(_TOKEN) or "", _TOKEN).strip()
        except HostcoreError as error:
            self._env.report(str(error))
            own = ""
        scheme, _, given = authorization.partition(b" ")
        return scheme.lower() == b"bearer" and any(
            hmac.compare_digest(given.strip(), token.encode(errors="replace"))
            for token in (own, self._token)
            if token
        )


async def _answer(route: _Route, scope: Scope, receive: Receive, send: Send) -> None:
    if scope["method"] in ("GET", "HEAD", "OPTIONS"):  # HAProxy's probe is an OPTIONS.
        response = await route(scope)
    else:
        response = PlainTextResponse("Use GET.\n", 405, {"Allow": "GET, HEAD, OPTIONS"})
    response.headers.update(_NO_STORE)
    await response(scope, receive, send)
