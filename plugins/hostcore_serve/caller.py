"""A running call's line to its client: progress, log messages and requests."""

from __future__ import annotations

import asyncio
import hashlib
import json
from collections import Counter, deque
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple, get_args

import mcp_types as types
from mcp.shared.exceptions import MCPError
from mcp.shared.message import ServerMessageMetadata
from pydantic import BaseModel, ValidationError

from hostcore import ClientCapabilityError, HostcoreError

from .clients import Client, Request, is_modern
from .wire import encodable

_LEVELS = get_args(types.LoggingLevel)
_BACKLOG = 1000
_REQUESTS: dict[str, tuple[str, Any, type[BaseModel]]] = {
    "elicitation/create": ("elicitation", types.ElicitRequest, types.ElicitResult),
    "sampling/createMessage": ("sampling", types.CreateMessageRequest, types.CreateMessageResult),
    "roots/list": ("roots", types.ListRootsRequest, types.ListRootsResult),
}


class Asked(NamedTuple):
    request: dict[str, Any]
    result_type: type[BaseModel]
    answer: asyncio.Future[dict[str, Any]]


def plain(model: BaseModel) -> dict[str, Any]:
    return model.model_dump(by_alias=True, mode="json", exclude_none=True)


def supports(request: Request, capability: str) -> bool:
    reachable = is_modern(request) or request.session.can_send_request
    return reachable and getattr(request.session.client_capabilities, capability, None) is not None


class Caller:
    """`McpCaller`. From 2026-07-28 a request waits in `asked` until the client calls again."""

    def __init__(self, request: Request, client: Client) -> None:
        self.current: Request | None = request
        self.asked: dict[str, Asked] = {}
        self.answers: dict[str, Any] = {}
        self.stirred = asyncio.Event()
        self._first = request
        self._client = client
        self._loop = asyncio.get_running_loop()
        self._keys: Counter[str] = Counter()
        self._outbox: deque[Callable[[Request], Awaitable[None]]] = deque(maxlen=_BACKLOG)
        self._sending: asyncio.Task[None] | None = None

    def supports(self, capability: str) -> bool:
        return supports(self._first, capability)

    def progress(self, done: float, total: float | None, message: str | None) -> None:
        self._post(lambda to: to.session.report_progress(done, total, encodable(message)))

    def log(self, level: str, data: Any) -> None:
        if level not in _LEVELS:
            raise ValueError(f"There is no log level {level!r}. Use one of {', '.join(_LEVELS)}.")
        least = self._client.log_level
        if is_modern(self._first):
            least = str((self._first.meta or {}).get(types.LOG_LEVEL_META_KEY))
        if least in _LEVELS and _LEVELS.index(level) >= _LEVELS.index(least):
            message = types.LoggingMessageNotification.model_validate(
                {"params": {"level": level, "data": encodable(data)}}
            )
            with suppress(RuntimeError):  # An abandoned tool has outlived the loop.
                self._loop.call_soon_threadsafe(
                    self._post, lambda to: to.session.send_notification(message, to.request_id)
                )

    def _post(self, send: Callable[[Request], Awaitable[None]]) -> None:
        if self.current:
            self._outbox.append(send)
            if self._sending is None or self._sending.done():
                self._sending = self._loop.create_task(self._send_all())

    async def _send_all(self) -> None:
        while self._outbox and self.current:
            # A notice that is malformed, or has nobody left to hear it, must not fail the call.
            with suppress(Exception):
                await self._outbox.popleft()(self.current)

    async def flush(self) -> None:
        if self._sending:
            await self._sending

    def detach(self) -> None:
        self.current = None
        self._outbox.clear()
        if self._sending:
            self._sending.cancel()
            self._sending = None

    async def request(
        self, method: str, params: Mapping[str, Any] | None = None, *, key: str | None = None
    ) -> dict[str, Any]:
        if method not in _REQUESTS:
            raise ValueError(f"A client answers only {', '.join(_REQUESTS)}; not {method!r}.")
        capability, request_type, result_type = _REQUESTS[method]
        self._require(capability, "url" if params and params.get("mode") == "url" else "form")
        typed = request_type.model_validate({"params": params and encodable(dict(params))})
        if is_modern(self._first):
            return await self._in_next_round(plain(typed), result_type, key)
        about = ServerMessageMetadata(related_request_id=self._first.request_id)
        try:
            return plain(await self._first.session.send_request(typed, result_type, metadata=about))
        except (MCPError, ValidationError) as error:
            raise HostcoreError(f"The client did not answer {method}: {error}") from error

    def _require(self, capability: str, mode: str) -> None:
        required: dict[str, Any] = {capability: {mode: {}} if capability == "elicitation" else {}}
        declared = types.ClientCapabilities.model_validate(required)
        if not (
            self.supports(capability) and self._first.session.check_client_capability(declared)
        ):
            what = f"{mode} elicitation" if capability == "elicitation" else capability
            raise ClientCapabilityError(
                f"This call needs {what}, which the client does not offer on this connection.",
                required,
            )

    async def _in_next_round(
        self, request: dict[str, Any], result_type: type[BaseModel], key: str | None
    ) -> dict[str, Any]:
        # By default the key follows from the question, so no answer can land on another.
        key = key or hashlib.sha256(json.dumps(request, sort_keys=True).encode()).hexdigest()[:16]
        self._keys[key] += 1
        key = key if self._keys[key] == 1 else f"{key}-{self._keys[key]}"
        asked = self.asked[key] = Asked(request, result_type, self._loop.create_future())
        try:
            self.accept({key: self.answers.get(key)})
            self.stirred.set()
            return await asked.answer
        finally:
            self.asked.pop(key, None)

    def accept(self, answers: Mapping[str, Any]) -> None:
        """Take the answers that fit a waiting request. The other requests go on waiting."""
        for key, answer in answers.items():
            if (asked := self.asked.get(key)) and not asked.answer.done():
                with suppress(ValidationError):
                    asked.answer.set_result(plain(asked.result_type.model_validate(answer)))
                    self.answers[key] = answer
                    del self.asked[key]
