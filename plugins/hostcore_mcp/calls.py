"""A request to a server, and a tool call's outcome as the catalog gives it."""

from __future__ import annotations

import re
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, TypeVar

from mcp_types import INVALID_PARAMS, METHOD_NOT_FOUND, CallToolResult
from pydantic_core import PydanticSerializationError, to_json

from hostcore import (
    HostcoreError,
    McpError,
    McpLoginRequiredError,
    ToolArgumentsError,
    ToolCancelledError,
    ToolContext,
    ToolFailedError,
    ToolResult,
    ToolTimeoutError,
)

from .failures import NoAnswerError, OutdatedError, SessionLostError, vanished
from .pages import plain

if TYPE_CHECKING:
    from mcp.client import Client

    from .server import Server
    from .toolset import Declaration

_T = TypeVar("_T")
# Ending just before the catalog's own deadline lets the error quote the server.
_HEAD_START_SECONDS = 0.05
# How the SDKs turn down a name or arguments, in a result with no code.
_TURNED_DOWN = re.compile(r"(?i)(unknown|no such) tool|\btool \S+ not found|error -32602")


def check_sendable(value: object, refusal: Callable[[str], HostcoreError] = McpError) -> None:
    """What the transport cannot write would end the connection, for every caller."""
    try:
        to_json(value)
    except PydanticSerializationError:
        raise refusal(
            "The request is not JSON data in valid Unicode, and was not sent. Correct it."
        ) from None


async def request(
    server: Server,
    send: Callable[[Client], Awaitable[_T]],
    seconds: float | None,
    context: ToolContext | None = None,
) -> _T:
    """Only a request that the server turned away unread, with its session, is sent again."""

    async def once() -> _T:
        connection = await server.supervisor.connection()
        limit = seconds
        if context and (remaining := context.remaining) is not None:
            limit = min(limit or remaining, max(remaining - _HEAD_START_SECONDS, remaining / 2))
        return await connection.request(send, limit, context)

    try:
        try:
            answer = await once()
        except SessionLostError:
            answer = await once()
    except McpLoginRequiredError as error:
        server.knowledge.note_failure(error)
        raise
    server.supervisor.forgive()
    server.knowledge.note_success()
    return answer


async def call_tool(
    server: Server, name: str, declaration: Declaration, args: dict[str, Any], context: ToolContext
) -> Any:
    """The catalog admitted the call on `declaration`, which the server may have left behind."""
    try:
        return await _sent(server, name, declaration, args, context)
    except OutdatedError:
        if name not in server.toolset.tools:
            raise vanished(server.name, name) from None
    except ToolFailedError as error:
        if _is_turned_down(error) and server.supervisor.live:
            await server.recheck()
            if name not in server.toolset.tools:
                raise vanished(server.name, name) from error
        raise
    return await context.env.tool_call(name, args, context)


def _is_turned_down(error: ToolFailedError) -> bool:
    if isinstance(error.__cause__, McpError):
        return error.__cause__.code in (INVALID_PARAMS, METHOD_NOT_FOUND)
    return bool(error.result and _TURNED_DOWN.search(error.result.text[:500]))


async def _sent(
    server: Server, name: str, declaration: Declaration, args: dict[str, Any], context: ToolContext
) -> ToolResult:
    async def progress(progress: float, total: float | None, message: str | None) -> None:
        context.progress(progress, total, message)

    def send(client: Client) -> Awaitable[CallToolResult]:
        if server.toolset.declarations.get(name) is not declaration:
            raise OutdatedError(name)
        on_progress = progress if context.on_progress else None
        return client.call_tool(declaration["name"], args, None, on_progress)

    check_sendable(args, ToolArgumentsError)
    try:
        answer = await request(server, send, server.entry.get("timeout"), context)
    except McpLoginRequiredError:
        raise
    except NoAnswerError as error:
        raise ToolTimeoutError(f"The tool {name!r} timed out. {error}") from error
    except McpError as error:
        if context.env.closed:
            message = f"The call of the tool {name!r} was stopped: its Env closed."
            raise ToolCancelledError(message) from None
        raise ToolFailedError(f"The tool {name!r} gave no result. {error}") from error
    meta = {
        key: value
        for key, value in (answer.meta or {}).items()
        if not key.startswith("io.modelcontextprotocol/")
    }
    result = ToolResult(list(map(plain, answer.content)), answer.structured_content, meta or None)
    if answer.is_error:
        live = server.supervisor.live
        said = (live.launch if live else server.launch()).masked(result.text)
        raise ToolFailedError(f"The tool {name!r} failed: {said}", result)
    return result
