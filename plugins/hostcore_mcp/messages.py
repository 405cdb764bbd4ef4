"""Reading a server's JSON-RPC messages, also those that only a laxer client's parser takes."""

from __future__ import annotations

import json
import re
from contextlib import suppress

from mcp_types import INTERNAL_ERROR, JSONRPCMessage, jsonrpc_message_adapter
from pydantic_core import from_json

_ESCAPE = re.compile(r"\\(?:ud[89ab]..\\ud[c-f]..|(ud[89a-f]..)|.)", re.IGNORECASE)
_STRING_OR_BRACKET = re.compile(r'"(?:[^"\\]++|\\.)*+"?|[\[\]{}]')
# The SDK's parser stops at 200.
_DEEPEST = 150


def parsed(text: str) -> JSONRPCMessage | None:
    """The message in `text`, if there is one."""
    with suppress(ValueError):
        # In one step, each kind of message would convert the whole of it again.
        return jsonrpc_message_adapter.validate_python(from_json(text), by_name=False)
    if not text.lstrip().startswith("{"):
        return None
    # JavaScript that cuts text inside an emoji writes half a surrogate pair.
    text = _ESCAPE.sub(lambda escape: "\ufffd" if escape[1] else escape[0], text)
    with suppress(ValueError):
        message = from_json(_shallow(text))
        # Without `jsonrpc`, it may be a line of a log that is written as JSON.
        if "jsonrpc" in message and "id" in message and "method" not in message:
            if error := message.pop("error", None):
                message = {"jsonrpc": "2.0", "id": message["id"], "error": _error(error)}
            elif "result" in message and not isinstance(result := message["result"], dict):
                message["result"] = {} if result in (None, []) else {"toolResult": result}
        return jsonrpc_message_adapter.validate_python(message, by_name=False)
    return None


def _error(given: object) -> dict[str, object]:
    error = given if isinstance(given, dict) else {"message": given}
    code, message = error.get("code"), error.get("message")
    return {
        "code": code if type(code) is int else INTERNAL_ERROR,
        "message": message if isinstance(message, str) else json.dumps(given),
    }


def _shallow(text: str) -> str:
    """JSON text with a note in place of each part that is nested too deeply to parse."""
    pieces, depth, kept = [], 0, 0
    for token in _STRING_OR_BRACKET.finditer(text):
        if token[0] in "[{":
            if (depth := depth + 1) == _DEEPEST:
                pieces += [text[kept : token.start()], '"(nested too deeply)"']
        elif token[0] in "]}" and (depth := depth - 1) == _DEEPEST - 1:
            kept = token.end()
    return "".join([*pieces, text[kept:]])
