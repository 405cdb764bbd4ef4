"""Serving the catalog over MCP, and what plugins may add to it."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping, MutableMapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, Protocol, Self, TypeAlias
from weakref import WeakValueDictionary

from ..errors import HostcoreError
from ..records import Service

if TYPE_CHECKING:
    from ..uses import Principal
    from .tools import ToolContext


__all__ = [
    "Authenticate",
    "ClientCapabilityError",
    "Identities",
    "ListKind",
    "McpApp",
    "McpCaller",
    "McpListener",
    "ServeMembers",
    "ServeSource",
    "ServeSupply",
    "ServedSession",
    "check_session",
    "is_temporary",
    "served_sessions",
]

ListKind: TypeAlias = Literal["tools", "prompts", "resources"]
Authenticate: TypeAlias = "Callable[[Any], Principal | Awaitable[Principal | None] | None]"
"""A function that is given a Starlette `Request`, and says who it is from. None refuses it."""
_Message: TypeAlias = MutableMapping[str, Any]


class ClientCapabilityError(HostcoreError):
    """The MCP client cannot do what was asked. `required` is what it would have to declare."""

    def __init__(self, message: str, required: Mapping[str, Any] | None = None) -> None:
        super().__init__(message)
        self.required = required or {}


class McpCaller(Protocol):
    """The client behind a served call: `context.extra["mcp_caller"]`."""

    is_remote: bool
    """Whether it came over HTTP, and so may be one of many, and not the user."""

    @property
    def meta(self) -> dict[str, Any]:
        """The `_meta` of its request, less the keys that MCP and tracing reserve."""

    def supports(self, capability: str) -> bool:
        """Whether the client can be asked for `elicitation`, `sampling` or `roots`."""

    async def roots(self) -> Sequence[Mapping[str, Any]] | None:
        """The client's roots, each with a `uri`; None if it offers none."""

    def log(self, level: str, data: Any) -> None:
        """Send a log message, if the client wants that level. Any thread may call it."""

    async def request(
        self, method: str, params: Mapping[str, Any] | None = None, *, key: str | None = None
    ) -> dict[str, Any]:
        """The client's result for `elicitation/create`, `sampling/createMessage` or `roots/list`.

        `key` names the request in `inputRequests`. Raises `ClientCapabilityError`.
        """


class Identities(Protocol):
    """The people whom `serve` has authenticated: `env.service(Identities, None)`.

    Give it a running call's `context.principal` itself. An equal Principal is nobody's.
    """

    def is_authenticated(self, principal: Principal | None) -> bool:
        """Whether this is a person who signed in, and not the account that runs the server."""

    def subject_token(self, principal: Principal | None) -> str | None:
        """The bearer token that the person came with, to exchange at its issuer (RFC 8693).

        Send it nowhere else. It may have expired during a long call.
        """


class ServedSession(Protocol):
    """A served client's session. Unlike a program's own, it may be unable to keep state."""

    temporary: bool
    """Whether it lasts for one call."""

    def admit(self, name: str) -> None:
        """Let `name` keep state in this session, or raise `ToolRefusedError` with the reason."""


served_sessions: MutableMapping[str, ServedSession] = WeakValueDictionary()
"""The sessions by their random ids, which is all of them that every inner call carries."""


def check_session(session_id: str | None, name: str) -> None:
    """Call this before `name` keeps or reads a session's state. It may raise `ToolRefusedError`."""
    if session_id and (session := served_sessions.get(session_id)):
        session.admit(name)


def is_temporary(session_id: str | None) -> bool:
    """Whether this is the one-call session of a served client that has none of its own."""
    session = served_sessions.get(session_id or "")
    return session is not None and session.temporary


class ServeSupply:
    """Prompts and resources for MCP clients, as plain data in MCP's shapes. Override what you have.

    Only what is listed, or fits a listed template, is asked for. `listed` is that entry. Each
    prompt and resource that is given goes through the result filters, and is recorded as a use.
    """

    async def list_prompts(self) -> Sequence[Mapping[str, Any]]:
        """Each with its `name`, and any `description` and `arguments`."""
        return ()

    async def get_prompt(
        self, listed: Mapping[str, Any], arguments: Mapping[str, str], context: ToolContext
    ) -> Mapping[str, Any]:
        """The prompt's `messages`, and any `description`."""
        raise NotImplementedError

    async def list_resources(self) -> Sequence[Mapping[str, Any]]:
        """Each with its `uri` and `name`."""
        return ()

    async def list_resource_templates(self) -> Sequence[Mapping[str, Any]]:
        """Each with its `uriTemplate` and `name`."""
        return ()

    async def read_resource(
        self, listed: Mapping[str, Any], uri: str, context: ToolContext
    ) -> Sequence[Mapping[str, Any]]:
        """The contents, each with `uri` and `text` or `blob`; or raise `NotFoundError`."""
        raise NotImplementedError

    async def complete(
        self, listed: Mapping[str, Any], argument: Mapping[str, str], given: Mapping[str, str]
    ) -> Sequence[str]:
        """Values that could complete `argument`, of a prompt or a template."""
        return ()


class ServeSource(Service):
    """A service whose object is a `ServeSupply`. Put it in `Extension(services=...)`."""


class McpApp(Protocol):
    """An ASGI application that serves MCP at one path."""

    async def __call__(
        self,
        scope: _Message,
        receive: Callable[[], Awaitable[_Message]],
        send: Callable[[_Message], Awaitable[None]],
    ) -> None: ...

    async def close(self) -> None:
        """Stop the calls that are running, and refuse further ones."""


class McpListener(Protocol):
    """A running HTTP server. It also stops when its Env closes."""

    @property
    def url(self) -> str: ...
    @property
    def token(self) -> str: ...
    @property
    def headers(self) -> dict[str, str]:
        """What a client must send: the token, as `Authorization`."""

    async def close(self) -> None:
        """Stop the calls that are running, and free the port."""

    async def __aenter__(self) -> Self: ...
    async def __aexit__(self, *error: object) -> None: ...


class ServeMembers(Protocol):
    """The Env members of the `serve` plugin.

    `safe` publishes only read-only tools. `include` and `exclude` hold globs of names. Tools that
    describe this machine are published only if `include` names them in full. `search` lists
    `tool_search` in place of the tools. `profile` names settings that narrow the selection further.
    """

    async def mcp_serve(
        self,
        *,
        port: int = 0,
        path: str = "/mcp",
        token: str | None = None,
        safe: bool = False,
        include: Sequence[str] = (),
        exclude: Sequence[str] = (),
        search: bool | None = None,
        profile: str | None = None,
        stateless: bool = False,
    ) -> McpListener:
        """Serve this Env over HTTP on loopback; by default on a free port, with a new token."""

    def mcp_app(
        self,
        *,
        token: str | None = None,
        authenticate: Authenticate | None = None,
        path: str = "/mcp",
        hosts: Sequence[str] = (),
        origins: Sequence[str] = (),
        safe: bool = False,
        include: Sequence[str] = (),
        exclude: Sequence[str] = (),
        search: bool | None = None,
        profile: str | None = None,
        stateless: bool = True,
    ) -> McpApp:
        """This Env as an ASGI application, for a server that runs on the Env's event loop.

        `hosts` and `origins` are the values of those headers to accept, beside loopback's and
        `serve.url`'s. With `authenticate` or `serve.oidc.issuer`, `token` admits nobody.
        """

    def mcp_announce(self, kind: ListKind, uri: str | None = None) -> None:
        """Tell the clients that a list has changed or, with `uri`, one resource."""
