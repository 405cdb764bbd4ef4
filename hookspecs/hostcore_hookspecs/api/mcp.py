"""MCP servers that hostcore is a client of: their state, prompts, resources and logins."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol, TypeAlias

from ..errors import HostcoreError

if TYPE_CHECKING:
    from ..uses import Server
    from .tools import ToolContext


__all__ = [
    "FOR_NOBODY",
    "FRESH_LISTS",
    "McpError",
    "McpLoginRequiredError",
    "McpMembers",
    "McpRecords",
    "McpServer",
    "McpState",
]

FOR_NOBODY = "mcp.for_nobody"
"""A key of `ToolContext.extra`, for a look at the catalog on behalf of all of a gateway's people.

A server that is used as each person then lists nothing, and any name with its prefix is found.
"""
FRESH_LISTS = "mcp.fresh_lists"
"""A key of `ToolContext.extra`. If it is true, prompts and resources are not taken from a cache."""

McpState: TypeAlias = Literal[
    "idle", "starting", "connected", "failed", "login-required", "disabled", "denied"
]


class McpError(HostcoreError):
    """An MCP server cannot be used, or refused a request with the JSON-RPC error `code`."""

    def __init__(self, message: str, code: int | None = None) -> None:
        super().__init__(message)
        self.code = code


class McpLoginRequiredError(McpError):
    """The server wants a sign-in, which only `mcp_login` starts."""


class McpServer(NamedTuple):
    """A configured server. No field holds a credential.

    An `idle` one starts when it is needed. `target` is its program or its URL's origin, `origin`
    the layer of settings that names it, and `tools` how many it has, if that is known.
    """

    name: str
    state: McpState
    transport: str
    target: str
    origin: str
    reason: str | None = None
    tools: int | None = None
    protocol: str | None = None
    logged_in: bool = False


class McpRecords(Protocol):
    """The service that gives a server as rules see it. It starts nothing."""

    def record(self, name: str) -> Server:
        """Raises `NotFoundError`, or the `PolicyError` with which a use of it would be refused."""


class McpMembers(Protocol):
    """The Env members of the `mcp` plugin.

    Prompts and resources are plain data in MCP's own shape, each with one more key, `server`. A
    listing of all servers reports one that fails, and goes on; with `server`, it raises.

    `mcp_prompt` and `mcp_resource` are uses: result filters see what they give, and each is
    recorded. An unknown name or wrong arguments raise a `NotFoundError` or a `RefusedError`, which
    is also an `McpError` with its `code` if the server said so.

    `MCP_NOTIFIED` carries `{"server", "method", "params"}` for a connected server's notices, such
    as changed lists and log messages. Of a server that is used as each person, it carries only
    that one's list has changed, with their id as `person`.
    """

    def mcp_status(self) -> list[McpServer]:
        """Every configured server, as it is now. Starts nothing."""

    async def mcp_connect(self, name: str) -> McpServer:
        """Start a server now, whatever its backoff, read its lists afresh, and keep it up."""

    async def mcp_prompts(
        self, server: str | None = None, context: ToolContext | None = None
    ) -> list[dict[str, Any]]:
        """The servers' prompts, each named `<server>__<prompt>`."""

    async def mcp_prompt(
        self,
        name: str,
        arguments: Mapping[str, str] | None = None,
        context: ToolContext | None = None,
    ) -> dict[str, Any]:
        """One prompt's `messages` and `description`. `NotFoundError` if no server has it."""

    async def mcp_resources(
        self, server: str | None = None, context: ToolContext | None = None
    ) -> list[dict[str, Any]]:
        """The servers' resources, under their own URIs."""

    async def mcp_resource_templates(
        self, server: str | None = None, context: ToolContext | None = None
    ) -> list[dict[str, Any]]:
        """The servers' resource templates."""

    async def mcp_resource(
        self, server: str, uri: str, context: ToolContext | None = None
    ) -> list[dict[str, Any]]:
        """A resource's contents, each with `text` or `blob`."""

    async def mcp_subscribe(
        self,
        server: str,
        uri: str,
        on_update: Callable[[str], object],
        context: ToolContext | None = None,
    ) -> Callable[[], None]:
        """Call `on_update(uri)` at each change of a resource, until the given function is called.

        It is a use of the resource. The server is kept running meanwhile.
        """

    async def mcp_instructions(
        self,
        wanted: Callable[[str, Sequence[str]], bool] | None = None,
        context: ToolContext | None = None,
    ) -> str:
        """The servers' instructions for a model, each under a heading, and each a use of a prompt.

        `wanted(server, names_of_its_tools)` chooses the servers. Only those that have never been
        listed are started, and they are waited for at most 3 s.
        """

    async def mcp_set_roots(
        self, ask: Callable[[], Awaitable[Sequence[Mapping[str, Any]] | None]] | None
    ) -> None:
        """Give servers the roots that `await ask()` gives; for None, the project.

        Call it again when they change.
        """

    async def mcp_complete(
        self,
        server: str,
        ref: Mapping[str, str],
        argument: Mapping[str, str],
        given: Mapping[str, str] | None = None,
        context: ToolContext | None = None,
    ) -> dict[str, Any]:
        """The `values` that could complete an argument of a prompt or a resource template.

        `ref` and `argument` are as MCP has them; a prompt goes by its name in `mcp_prompts`.
        """

    async def mcp_login(
        self, name: str, *, open_url: Callable[[str], object] | None = None
    ) -> McpServer:
        """Sign in to an HTTP server, and connect. `open_url` replaces the system's browser."""

    def mcp_paste(self, address: str) -> bool:
        """Finish a pending sign-in with the address that the browser was sent to."""

    async def mcp_logout(self, name: str) -> bool:
        """Revoke and delete a server's tokens. False if there were none."""

    def mcp_server_info(self) -> dict[str, str]:
        """The `name` and `version` that whatever serves this Env gives as its `serverInfo`.

        The version ends in the ids of this Env and of those that it is connected to, by which
        an Env knows that a URL leads back to itself. Ask again for each client.
        """

    def mcp_refuse_loop(self) -> None:
        """Raise `McpError` if this process was started as one of this Env's own servers.

        Call it before serving on stdio.
        """
