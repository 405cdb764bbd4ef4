"""A client's call from start to end: its session, context, questions and record."""

from __future__ import annotations

import asyncio
import hashlib
import json
import os
from collections import deque
from collections.abc import Callable, Coroutine, Mapping, Sequence
from contextlib import suppress
from contextvars import ContextVar
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, get_args
from unicodedata import normalize

import mcp_types as types
from mcp.server.context import CallNext, HandlerResult
from mcp.shared.exceptions import MCPError
from mcp.shared.jsonrpc_dispatcher import progress_token_from_params
from mcp.shared.message import ServerMessageMetadata
from mcp_types import INVALID_PARAMS, MISSING_REQUIRED_CLIENT_CAPABILITY
from pydantic import BaseModel, ValidationError
from pydantic_core import from_json

from hostcore import (
    ClientCapabilityError,
    HostcoreError,
    Principal,
    Question,
    RefusedError,
    Server,
    ToolContext,
    ToolFailedError,
    Uses,
    schemas,
)
from hostcore.masking import masked_data
from hostcore_hookspecs.api.policy import FirstQuestion
from hostcore_hookspecs.uses import UseKind

from .catalog import Selection, showing_denied
from .exchange import asking, exchange_of
from .identity import principal_in
from .roots import Roots
from .sessions import Client, Session, Sessions
from .shares import FairTable
from .wire import Request, encodable, is_modern

if TYPE_CHECKING:
    from starlette.types import Scope

    from hostcore import Env


Work: TypeAlias = Callable[[ToolContext], Coroutine[Any, Any, dict[str, Any]]]

MAX_WAITING = 1000
MAX_CLIENT_NAME = 100
ANSWER_SECONDS = 3600

_BACKLOG = 1000
_PLAIN_ID = 150
_RESERVED = ("io.modelcontextprotocol/", "progressToken", "traceparent", "tracestate", "baggage")
_ROOTS_SECONDS = 30
_OVER = "The client's call is over, so it cannot be asked."
_GONE = "The call's connection is closed, so the client cannot be asked."
_CLOSING = "The call was stopped, as the server is closing."
_ELICIT = "elicitation/create"
_LEVELS = get_args(types.LoggingLevel)
_REQUESTS: dict[str, tuple[str, Any, type[BaseModel]]] = {
    _ELICIT: ("elicitation", types.ElicitRequest, types.ElicitResult),
    "sampling/createMessage": ("sampling", types.CreateMessageRequest, types.CreateMessageResult),
    "roots/list": ("roots", types.ListRootsRequest, types.ListRootsResult),
}
# The methods that are uses, each with its kind and the parameter that names the thing.
_USES: dict[str, tuple[UseKind, str]] = {
    "tools/call": ("tool", "name"),
    "prompts/get": ("prompt", "name"),
    "resources/read": ("resource", "uri"),
}
_has_record: ContextVar[bool] = ContextVar("has_record")


class PendingRequest(NamedTuple):
    """A request to the client that waits for its answer."""

    request: dict[str, Any]
    result_type: type[BaseModel]
    answer: asyncio.Future[dict[str, Any]]


def as_dict(model: BaseModel) -> dict[str, Any]:
    """One of the SDK's records as data in MCP's shape."""
    return model.model_dump(by_alias=True, mode="json", exclude_none=True)


class Caller:
    """The `McpCaller` of one call: its progress, log messages and requests to the client.

    From 2026-07-28 a request waits in `asked` until the client calls again.
    """

    def __init__(
        self,
        request: Request,
        session: Session,
        client: Client | None,
        has_rounds: bool = True,
        redacted: Callable[[Any], Any] = masked_data,
    ) -> None:
        self.current: Request | None = request
        self.asked: dict[str, PendingRequest] = {}
        self.answers: dict[str, Any] = {}
        self.unanswered = 0
        self.is_unstarted = False
        """Whether the call waits for a rule's approval, before any of its work."""
        self.wakeup = asyncio.Event()
        self.is_remote = request.request is not None
        self._first = request
        self._roots: Sequence[Mapping[str, Any]] | None = None
        self._session = session
        self._client = client
        self._has_rounds = has_rounds
        self._redacted = redacted
        self._loop = asyncio.get_running_loop()
        self._keys: dict[str, int] = {}
        self._outbox: deque[Callable[[Request], Any]] = deque(maxlen=_BACKLOG)
        self._sending: asyncio.Task[None] | None = None

    @property
    def meta(self) -> dict[str, Any]:
        given = ((self._first.params or {}).get("_meta") or {}).items()
        return {key: value for key, value in given if not key.startswith(_RESERVED)}

    def supports(self, capability: str) -> bool:
        peer = self._first.session
        if getattr(peer.client_capabilities, capability, None) is None:
            return False
        if is_modern(self._first):
            return True
        exchange = exchange_of(self._first)
        return peer.can_send_request and (exchange is None or exchange.may_stream)

    async def roots(self) -> Sequence[Mapping[str, Any]] | None:
        if not self.supports("roots"):
            return None
        if not is_modern(self._first):
            ask = partial(self.request, "roots/list")
            return await (self._client.roots if self._client else Roots()).get(ask)
        # From 2026-07-28 a client sends no notice of a change, so each call asks.
        if self._roots is None and self._has_rounds:
            try:
                async with asyncio.timeout(_ROOTS_SECONDS):
                    self._roots = (await self.request("roots/list"))["roots"]
            except TimeoutError:
                raise HostcoreError("The client did not give its roots. Try again.") from None
            self._session.roots = self._roots
            if self._client and self._client.on_roots:
                await self._client.on_roots(self._roots or [])
        return self._session.roots if self._roots is None else self._roots

    def progress(self, done: float, total: float | None, message: str | None) -> None:
        shown = encodable(self._redacted(message))

        def notice(to: Request) -> types.ProgressNotification | None:
            if (token := progress_token_from_params(to.params)) is None:
                return None
            params = {"progressToken": token, "progress": done, "total": total, "message": shown}
            return types.ProgressNotification.model_validate({"params": params})

        self._post(notice)

    def log(self, level: str, data: Any) -> None:
        if level not in _LEVELS:
            raise ValueError(f"There is no log level {level!r}. Use one of {', '.join(_LEVELS)}.")
        least = self._client.log_level if self._client else "debug"
        if is_modern(self._first):
            least = str((self._first.meta or {}).get(types.LOG_LEVEL_META_KEY))
        if least in _LEVELS and _LEVELS.index(level) >= _LEVELS.index(least):
            message = types.LoggingMessageNotification.model_validate(
                {"params": {"level": level, "data": encodable(self._redacted(data))}}
            )
            with suppress(RuntimeError):  # An abandoned tool has outlived the loop.
                self._loop.call_soon_threadsafe(self._post, lambda _: message)

    def _post(self, notice: Callable[[Request], Any]) -> None:
        if self.current:
            self._outbox.append(notice)
            if self._sending is None or self._sending.done():
                self._sending = self._loop.create_task(self._send_all())

    async def _send_all(self) -> None:
        while self._outbox and (to := self.current):
            # A notice that is malformed, or has nobody left to hear it, must not fail the call.
            with suppress(Exception):
                if (notice := self._outbox.popleft()(to)) is None:
                    continue
                if exchange := exchange_of(to):
                    await exchange.tell(types.JSONRPCNotification(jsonrpc="2.0", **as_dict(notice)))
                elif not self.is_remote:
                    await to.session.send_notification(notice, to.request_id)

    async def flush(self) -> None:
        """Wait until the notices so far have been sent."""
        if self._sending:
            await self._sending

    def detach(self) -> None:
        """Send no more on the current request, which has been answered."""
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
        if params:  # The address of a page to visit may need its token.
            params = {k: v if k == "url" else self._redacted(v) for k, v in params.items()}
        typed = request_type.model_validate({"params": params and encodable(params)})
        about = ServerMessageMetadata(related_request_id=self._first.request_id)
        exchange = exchange_of(self._first)
        if self.is_remote and not (exchange or is_modern(self._first)):
            raise HostcoreError(_GONE)  # It would wait for as long as the session lasts.
        self.unanswered += 1
        before = asking.set(exchange)
        try:
            if is_modern(self._first):
                return await self._in_next_round(as_dict(typed), result_type, key)
            return as_dict(
                await self._first.session.send_request(typed, result_type, metadata=about)
            )
        except (MCPError, ValidationError) as error:
            raise HostcoreError(f"The client did not answer {method}: {error}") from error
        finally:
            asking.reset(before)
            self.unanswered -= 1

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
        if not self._has_rounds:
            raise HostcoreError(_OVER)
        # By default the key follows from the question, so no answer can land on another.
        key = key or hashlib.sha256(json.dumps(request, sort_keys=True).encode()).hexdigest()[:16]
        self._keys[key] = self._keys.get(key, 0) + 1
        key = key if self._keys[key] == 1 else f"{key}-{self._keys[key]}"
        asked = self.asked[key] = PendingRequest(request, result_type, self._loop.create_future())
        try:
            self.accept({key: self.answers.get(key)})
            self.wakeup.set()
            return await asked.answer
        finally:
            self.asked.pop(key, None)

    def end(self) -> None:
        """Fail the requests that outlast their call, as an MCP server's may."""
        self._has_rounds = False
        for asked in self.asked.values():
            if not asked.answer.done():
                asked.answer.set_exception(HostcoreError(_OVER))

    def accept(self, answers: Mapping[str, Any]) -> None:
        """Take the answers that fit a waiting request. The other requests go on waiting."""
        for key, answer in answers.items():
            if (asked := self.asked.get(key)) and not asked.answer.done():
                with suppress(ValidationError):
                    asked.answer.set_result(as_dict(asked.result_type.model_validate(answer)))
                    self.answers[key] = answer
                    del self.asked[key]


async def _ask(caller: Caller, question: Question) -> Any:
    """The user's answer to a tool's question, which is put as an MCP elicitation."""
    message = question.message
    if question.url:
        name = _digest(question.url)
        visit = {"mode": "url", "message": message, "url": question.url, "elicitationId": name}
        return (await caller.request(_ELICIT, visit))["action"] == "accept" or None
    schema = question.schema or {"type": "string"}
    # A form is always an object, so a single value gets a form of one field.
    is_form = "properties" in schema
    fields = schema if is_form else {"properties": {"answer": schema}, "required": ["answer"]}
    form = {"type": "object", **fields}
    caller.is_unstarted = isinstance(question, FirstQuestion)
    try:
        reply = await caller.request(_ELICIT, {"message": message, "requestedSchema": form})
    finally:
        caller.is_unstarted = False
    if reply["action"] != "accept":
        return None
    content = reply.get("content", {})
    if fault := next(schemas.validator(form, mask="The answer").iter_errors(content), None):
        raise ToolFailedError(f"The user's answer does not fit the question: {fault.message}.")
    return content if is_form else content["answer"]


def _client_name(given: object) -> str:
    """A client's name for itself as short, printable text that is not one of hostcore's own."""
    return _printable_name(given[:MAX_CLIENT_NAME] if isinstance(given, str) else "")


@lru_cache(256)
def _printable_name(name: str) -> str:
    name = (name if name.isprintable() else "".join(filter(str.isprintable, name))).strip()
    is_reserved = normalize("NFKC", name).casefold() in ("cli", "model")
    return f"mcp:{name}" if is_reserved else name or "mcp"


def _client_of(request: Request) -> str:
    params = request.session.client_params
    return _client_name(params and params.client_info.name)


def _agent_id(principal: Principal) -> str:
    """The id under which a person's forged tools outlast a session. It is short and printable."""
    id = principal.id
    is_plain = len(id) <= _PLAIN_ID and id.isprintable()
    return f"person:{id}" if is_plain else f"person#{_digest(id)}"


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:32]


def _asked_by(request: Request, context: ToolContext, **fields: Any) -> ToolContext:
    """`context` with a request's client and person, and other `fields`."""
    if request.request is not None and (principal := principal_in(request.request.scope)):
        fields.update(principal=principal, agent_id=_agent_id(principal))
    return context.changed(client=_client_of(request), **fields)


class RequestRefusedError(RefusedError):
    """A request that the server turns down by itself, with the protocol error `code`."""

    def __init__(
        self,
        message: str,
        rule: str | None = None,
        server: Server | None = None,
        code: int = INVALID_PARAMS,
    ) -> None:
        super().__init__(message)
        self.rule = rule
        self.server = server
        self.code = code


class Refusals:
    """The recorder of requests that end before they reach the plugin which would record them."""

    def __init__(self, env: Env, sessions: Sessions) -> None:
        self._uses = env.service(Uses)
        self._sessions = sessions

    async def record(
        self, request: Request, error: BaseException, params: Mapping[str, Any] | None = None
    ) -> Exception:
        """Record that `error` ended a request. Gives it as the filters leave it, for the client.

        `params` are those of the call that the request stands for, if that is another.
        """
        _has_record.set(True)
        session_id = self._sessions.of(request).id
        context = _asked_by(request, ToolContext(from_model=True), session_id=session_id)
        return await self._record(request.method, params or request.params or {}, context, error)

    async def _record(
        self, method: str, params: Mapping[str, Any], context: ToolContext, error: BaseException
    ) -> Exception:
        kind, key = _USES[method]
        name, args = str(params.get(key, "")), params.get("arguments")
        try:
            async with self._uses.begin(kind, name, args, context) as use:
                use.server = getattr(error, "server", None)
                raise error
        except Exception as shown:
            await asyncio.sleep(0)  # The activity log's turn, before the client has its reply.
            return shown

    async def middleware(self, ctx: Request, call_next: CallNext) -> HandlerResult:
        """Record what fails before a handler has seen to that, such as malformed parameters."""
        _has_record.set(ctx.method not in _USES)
        if exchange := exchange_of(ctx):
            exchange.request = ctx
        try:
            return await call_next(ctx)
        except (MCPError, ValidationError) as error:
            if not _has_record.get():
                await self.record(ctx, RequestRefusedError(str(error), "protocol"))
            raise
        except BaseException as error:
            if _has_record.get():
                raise
            raise await self.record(ctx, error) from None

    async def record_rejected(self, scope: Scope, body: bytes, reply: bytes) -> None:
        """Record a request that the SDK's HTTP transport has answered with an error of its own."""
        try:
            message, fault = from_json(body), from_json(reply)["error"]
            method, params = message["method"], dict(message["params"])
            if method not in _USES:
                return
        except (ValueError, LookupError, TypeError):
            return  # It is too malformed to name a use.
        match params:
            case {"_meta": {types.CLIENT_INFO_META_KEY: {"name": name}}}:
                client = _client_name(name)
            case _:
                client = _client_name(None)
        rule = "header mismatch" if fault["code"] == types.HEADER_MISMATCH else "protocol"
        error = RequestRefusedError(fault["message"], rule)
        context = ToolContext(from_model=True, principal=principal_in(scope), client=client)
        await self._record(method, params, context, error)


class _Call:
    """A request's work, in a task of its own.

    In the request's task, the SDK's cancel scopes would interrupt every await of a cancelled
    tool's clean-up.
    """

    task: asyncio.Task[None]

    def __init__(self, caller: Caller) -> None:
        self.caller = caller
        self.outcome: dict[str, Any] | Exception | None = None
        self.is_over = False

    def stop(self) -> None:
        # Not at once: a task that is cancelled before its first step would leave no record.
        self.task.get_loop().call_soon(self._cancel)

    def _cancel(self) -> None:
        if not (self.is_over or self.task.cancelling()):  # Or it would interrupt a clean-up.
            self.task.cancel()


def _abandon(waiting: tuple[_Call, asyncio.TimerHandle] | None) -> None:
    if waiting:
        call, timer = waiting
        timer.cancel()
        call.stop()


def _unpacked(state: str, owner: str | None) -> tuple[str, dict[str, Any], bool]:
    """The name of the call that a request state is from, its answers, and if it has yet to start.

    Without a shared token anybody can seal one, so it grants nothing: a call is found only among
    its owner's, and a client could send any answers anyway.
    """
    with suppress(ValueError):
        match from_json(state):
            case {"call": str(name), "answers": dict(answers), **rest}:
                if rest.get("owner") == owner:
                    return name, answers, rest.get("unstarted") is True
    raise MCPError(INVALID_PARAMS, "That question was not put to you. Make the call anew.")


class CallRunner:
    """The runner of requests' work, which may stop to ask the client and go on in a later request.

    From 2026-07-28 a server asks by answering `input_required`, and the client repeats its request
    with the answers. The work waits here meanwhile, so it is done, and recorded, only once.
    """

    def __init__(self, env: Env, selection: Selection, sessions: Sessions) -> None:
        self._sessions = sessions
        self._redacted = env.service(Uses).redacted
        self._unrestricted = selection.searching(env.service(Uses).plain.changed(from_model=True))
        self._context = selection.restricted(self._unrestricted)
        self._finding = showing_denied(self._unrestricted)
        self._waiting: FairTable[str, tuple[_Call, asyncio.TimerHandle]] = FairTable(MAX_WAITING)
        self._name = os.urandom(8).hex()
        self._taken_over: FairTable[str, bool] = FairTable(MAX_WAITING)
        self._calls: set[_Call] = set()
        self._closed = False

    @property
    def is_busy(self) -> bool:
        """Whether a call is running, and not waiting for its client's next request."""
        return len(self._calls) > len(self._waiting)

    @property
    def awaits_answer(self) -> bool:
        """Whether a call has asked a question whose answer no other replica could take."""
        callers = (call.caller for call in self._calls)
        return any(
            c.unanswered and not (c.is_unstarted and self._sessions.stateless) for c in callers
        )

    def _caller(self, request: Request, session: Session, *, has_rounds: bool) -> Caller:
        return Caller(request, session, self._sessions.client(request), has_rounds, self._redacted)

    def lookup_context(self, request: Request, session: Session) -> ToolContext:
        """The context in which a client's tool is looked up, whether or not it may be run."""
        return _asked_by(request, self._unrestricted, session_id=session.lookup_id)

    def finding_context(self, request: Request, session: Session) -> ToolContext:
        """The same, but with what policy hides. A call of such a tool then names the rule."""
        return _asked_by(request, self._finding, session_id=session.lookup_id)

    def plain_context(self, request: Request) -> ToolContext:
        """The context of a request that is no call, such as a list. It cannot ask in a round."""
        session = self._sessions.of(request)
        context = _asked_by(request, self._context, session_id=session.lookup_id)
        caller = self._caller(request, session, has_rounds=False)
        return context.changed(extra={**context.extra, "mcp_caller": caller})

    def context(self, request: Request, session_id: str | None, caller: Caller) -> ToolContext:
        """The context in which a client's request runs."""
        wants_progress = progress_token_from_params(request.params) is not None
        return _asked_by(
            request,
            self._context,
            session_id=session_id,
            on_ask=partial(_ask, caller) if caller.supports("elicitation") else None,
            on_progress=caller.progress if wants_progress else None,
            extra={**self._context.extra, "mcp_caller": caller},
        )

    async def run(
        self, request: Request, session: Session, work: Work, *, repeatable: bool
    ) -> dict[str, Any]:
        """The work's result, or its questions. Only `repeatable` work is ever done again.

        The work begins one use, or calls the member that does.
        """
        params = request.params or {}
        answers = params.get("inputResponses") or {}
        sealed = params.get("requestState")
        name, earlier, is_unstarted = (
            _unpacked(sealed, session.owner) if sealed else ("", {}, False)
        )
        if waiting := self._waiting.pop(session.owner, name):
            call, timer = waiting
            timer.cancel()
            call.caller.current = request
            call.caller.accept(answers)
        elif sealed and not (repeatable or (is_unstarted and self._take_over(session.owner, name))):
            raise MCPError(
                INVALID_PARAMS,
                "The call that asked this question is over, or waits on another replica. It was "
                "not started again, since it may have done part of its work.",
            )
        else:
            call = self._start(request, session, work)
            call.caller.answers = {**answers, **earlier}
        _has_record.set(True)
        if client := self._sessions.client(request):
            client.running_calls += 1
        try:
            return await self._reply(call, session.owner, repeatable)
        except BaseException as error:
            call.stop()
            if isinstance(error, ClientCapabilityError) and is_modern(request):
                needs = {"requiredCapabilities": error.required}
                raise MCPError(MISSING_REQUIRED_CLIENT_CAPABILITY, str(error), needs) from error
            raise
        finally:
            call.caller.detach()
            if client:
                client.running_calls -= 1

    def _take_over(self, owner: str | None, name: str) -> bool:
        """Take another server's call that waits for approval, unless this is a repeated answer."""
        is_new = not (name.startswith(self._name) or self._taken_over.get(owner, name))
        self._taken_over.put(owner, name, True)
        return is_new

    def _start(self, request: Request, session: Session, work: Work) -> _Call:
        if self._closed:
            raise MCPError(INVALID_PARAMS, _CLOSING)
        call = _Call(self._caller(request, session, has_rounds=True))
        context = self.context(request, session.id, call.caller)
        call.task = asyncio.create_task(self._perform(call, session, work, context))
        self._calls.add(call)
        return call

    async def _perform(
        self, call: _Call, session: Session, work: Work, context: ToolContext
    ) -> None:
        try:
            call.outcome = await work(context)
        except Exception as error:
            call.outcome = error
        finally:
            call.is_over = True
            call.caller.end()
            call.caller.wakeup.set()  # First, so that the reply does not wait for the clean-up.
            if session.temporary:
                await self._sessions.end(session)
            self._calls.discard(call)

    async def _reply(self, call: _Call, owner: str | None, repeatable: bool) -> dict[str, Any]:
        caller = call.caller
        while not (call.is_over or caller.asked):
            caller.wakeup.clear()
            await caller.wakeup.wait()
        await caller.flush()
        if isinstance(call.outcome, dict):
            return call.outcome
        if call.is_over:
            raise call.outcome or MCPError(INVALID_PARAMS, _CLOSING)
        name = self._name + os.urandom(16).hex()
        timer = asyncio.get_running_loop().call_later(ANSWER_SECONDS, self._expire, owner, name)
        _abandon(self._waiting.put(owner, name, (call, timer)))
        answers = caller.answers if repeatable or caller.is_unstarted else {}
        state = {"call": name, "owner": owner, "answers": answers, "unstarted": caller.is_unstarted}
        return {
            "resultType": "input_required",
            "inputRequests": {key: asked.request for key, asked in caller.asked.items()},
            "requestState": json.dumps(state),
        }

    def _expire(self, owner: str | None, name: str) -> None:
        _abandon(self._waiting.pop(owner, name))

    async def close(self) -> None:
        self._closed = True
        for waiting in self._waiting.clear():
            _abandon(waiting)
        if calls := [call for call in self._calls if call.task is not asyncio.current_task()]:
            for call in calls:
                call.stop()
            await asyncio.wait([call.task for call in calls], timeout=5)
