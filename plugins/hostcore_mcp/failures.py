"""The failures that this plugin tells apart, and the SDK's errors in a few words."""

from __future__ import annotations

from hostcore import HostcoreError, McpError, ToolNotFoundError
from hostcore.text import one_line


class NoAnswerError(McpError):
    """The server let a deadline pass."""


class SessionLostError(McpError):
    """The server turned a request away unread, because it no longer knows the session."""


class OutdatedError(HostcoreError):
    """A call was admitted on a declaration that the server no longer makes, and is not sent."""


def vanished(server: str, tool: str) -> ToolNotFoundError:
    return ToolNotFoundError(
        f"The MCP server {server!r} has changed, and no longer offers the tool {tool!r}. List the "
        "tools again, and use another."
    )


def first_cause(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error


def described(error: BaseException) -> str:
    from pydantic import ValidationError

    if isinstance(error, ValidationError):
        first = error.errors()[0]
        return f"its answer is not valid MCP ({'.'.join(map(str, first['loc']))}: {first['msg']})"
    return one_line(str(error))[:2000].rstrip(".") or type(error).__name__
