"""Envs under a policy's rules, and people who answer their questions."""

import json
from contextlib import asynccontextmanager

from hostcore import Principal, ToolContext
from support.plugins import plugin


def deny(id="r", **keys):
    return {"id": id, "effect": "deny", **keys}


def ask(id="r", **keys):
    return {"id": id, "effect": "ask", **keys}


def as_(name, *groups, **fields):
    return ToolContext(principal=Principal(name, groups), **fields)


def person(*answers):
    """An `on_ask` that gives these answers in turn, and keeps the questions in `asked`."""

    async def on_ask(question):
        on_ask.asked.append(question.message)
        return answers[len(on_ask.asked) - 1]

    on_ask.asked = []
    return on_ask


@asynccontextmanager
async def ruled(sandbox, policy, *rules, redact=(), plugins=(), **options):
    """An Env with the tool `push`, the branches that it pushed, and the activity records."""
    policy(json.dumps({"rules": rules, "redact": redact}))
    pushed, records = [], []

    async def push(branch: str = "main", force: bool = False) -> str:
        pushed.append(branch)
        return f"pushed {branch}"

    async def hear(record):
        records.append(record)

    async with sandbox.open(
        plugins=[plugin("listener", activity=hear), *plugins], **options
    ) as env:
        env.tool_add("push", push)
        yield env, pushed, records
