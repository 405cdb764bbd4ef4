"""The kinds of `McpError` that this plugin tells apart."""

import re

from hostcore import McpError, RefusedError

# JSON-RPC codes. The SDK has them too, but a warm listing does not import it.
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
RESOURCE_NOT_FOUND = -32002

# How servers say that they do not know a session, whatever status or code they give.
_UNKNOWN = "not.?found|invalid|no valid|expired|unknown|missing|terminated|closed|not exist"
LOST_SESSION = re.compile(
    rf"(?i)session.{{0,80}}(?:{_UNKNOWN})|(?:{_UNKNOWN}|no such|not find).{{0,20}}session"
    "|not initiali[sz]ed"
)


class NoAnswerError(McpError):
    """The server did not answer before a timeout."""


class SessionLostError(McpError):
    """The server rejected a request unread, because it no longer knows the session."""


class BadRequestError(McpError, RefusedError):
    """The request names something that is not there or is switched off, or has wrong arguments."""
