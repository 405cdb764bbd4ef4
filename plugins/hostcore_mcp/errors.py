"""The kinds of `McpError` that this plugin tells apart."""

from hostcore import McpError, RefusedError

# JSON-RPC codes. The SDK has them too, but a warm listing does not import it.
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
RESOURCE_NOT_FOUND = -32002


class NoAnswerError(McpError):
    """The server did not answer before a timeout."""


class SessionLostError(McpError):
    """The server rejected a request unread, because it no longer knows the session."""


class BadRequestError(McpError, RefusedError):
    """The request names something that is not there or is switched off, or has wrong arguments."""
