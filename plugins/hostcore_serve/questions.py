"""A tool's question, put to the user as an MCP elicitation."""

from __future__ import annotations

import hashlib
from typing import Any

from hostcore import McpCaller, Question, ToolFailedError, schemas

_METHOD = "elicitation/create"


async def ask(caller: McpCaller, question: Question) -> Any:
    message = question.message
    if question.url:
        name = hashlib.sha256(ascii(question.url).encode()).hexdigest()[:32]
        visit = {"mode": "url", "message": message, "url": question.url, "elicitationId": name}
        return (await caller.request(_METHOD, visit))["action"] == "accept" or None
    schema = question.schema or {"type": "string"}
    # A form is always an object, so a single value gets a form of one field.
    is_form = "properties" in schema
    fields = schema if is_form else {"properties": {"answer": schema}, "required": ["answer"]}
    form = {"type": "object", **fields}
    reply = await caller.request(_METHOD, {"message": message, "requestedSchema": form})
    if reply["action"] != "accept":
        return None
    content = reply.get("content", {})
    if fault := next(schemas.validator(form, mask="The answer").iter_errors(content), None):
        raise ToolFailedError(f"The user's answer does not fit the question: {fault.message}.")
    return content if is_form else content["answer"]
