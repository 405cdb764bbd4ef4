"""Fitting tools' results into a model's context window."""

from __future__ import annotations

import asyncio
import re
from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

from pydantic_ai import RunContext
from pydantic_ai.exceptions import ModelContextWindowExceededError, ModelHTTPError
from pydantic_ai.messages import (
    ModelMessage,
    ModelRequest,
    ModelResponse,
    ToolCallPart,
    ToolReturnPart,
)
from pydantic_ai.models.wrapper import WrapperModel

from hostcore import ResultCutter, ToolContext
from hostcore.threads import on_loop

from .results import DESCRIPTION, ResultPager
from .tokens import ASSUMED_WINDOW, tokens_in

if TYPE_CHECKING:
    from hostcore import Env

# Where the window is unknown: what one step's results may take.
_ASSUMED_STEP = 24_000
# A model can do little with the middle of a cut result, and pays for it at every later step.
_LONGEST_CUT = 24_000
# In characters. An old result is cut to almost nothing, which would be no length for its pages.
_LEAST_PAGE = 8000
_NEVER_CUT = 200
IMAGE_TOKENS = 1600
# What pydantic-ai does not know: the words of llama.cpp, LM Studio and xAI, and those that a
# gateway passes on from its vendor.
_TOO_LONG = re.compile(
    r"(?i)exceeds? (the )?(\w+ )?context|context (length of only|overflows)|prompt is too long"
    r"|maximum (prompt|context) length|input token count"
)


def is_overflow(error: BaseException) -> bool:
    """Whether a vendor refused a request for its length."""
    if isinstance(error, ModelContextWindowExceededError):
        return True
    if not isinstance(error, ModelHTTPError):
        return False
    status = error.status_code
    return status == 413 or (status in (400, 422) and bool(_TOO_LONG.search(str(error.body))))


def _tokens_of(part: Any) -> int:
    content = part.args_as_json_str() if isinstance(part, ToolCallPart) else None
    content = content or getattr(part, "content", "")
    items = content if isinstance(content, list) else [content]
    return 10 + sum(IMAGE_TOKENS if hasattr(i, "media_type") else tokens_in(str(i)) for i in items)


def _results(messages: list[ModelMessage]) -> list[tuple[int, int, ToolReturnPart]]:
    """The results that can be cut, oldest first, each with its message's index and its own."""
    return [
        (at, index, part)
        for at, message in enumerate(messages)
        for index, part in enumerate(message.parts)
        if isinstance(part, ToolReturnPart) and isinstance(part.content, str)
    ]


def _tokens_of_all(messages: list[ModelMessage]) -> int:
    told = (m.instructions for m in reversed(messages) if isinstance(m, ModelRequest))
    parts = (part for message in messages for part in message.parts)
    return tokens_in(next(filter(None, told), "")) + sum(map(_tokens_of, parts))


class Window:
    """The room that one run has for results. `declared` is what its tools' declarations take."""

    def __init__(self, env: Env, context: ToolContext) -> None:
        self.declared = 0
        self._env = env
        self._context = context
        self._learned: int | None = None
        self._turn = asyncio.Lock()
        self._step: object = None
        self._taken: list[str] = []  # A program's own agent may have a `result_read` of its own.
        self._spent = self._answered = 0

    async def fitted(self, text: str, images: int, ctx: RunContext[Any], limit: int | None) -> str:
        """A call's result, cut to `limit` characters and to fit beside the conversation."""
        async with self._turn:
            if self._step != (step := (ctx.run_id, ctx.run_step)):
                self._step, self._spent, self._answered = step, 0, 0
                self._taken = [n for n, t in ctx.tools.items() if t.description != DESCRIPTION]
            self._spent += images * IMAGE_TOKENS
            self._answered += 1
            if limit and len(text) > limit:
                text = await on_loop(self._env.loop, self._cut_on_loop(text, limit, 0))
            if (needed := tokens_in(text)) > _NEVER_CUT:
                text = await self._fitted(text, needed, ctx)
            self._spent += tokens_in(text) + 10
            return text

    async def _fitted(self, text: str, needed: int, ctx: RunContext[Any]) -> str:
        window, messages = await self._size(ctx.model), ctx.messages
        # The rest is for the answer, and for the error of the estimate.
        room = (window or ASSUMED_WINDOW) * 4 // 5 - self.declared - _tokens_of_all(messages)
        for_results = room + sum(_tokens_of(part) for *_, part in _results(messages))
        # Older results give way to this step's, until those have half of the results' room.
        if (lacking := min(needed + self._spent, for_results // 2) - room) > 0:
            room += await self._make_room(messages, lacking, 0)
        room = room if window else min(room, _ASSUMED_STEP)
        asked = next((m for m in reversed(messages) if isinstance(m, ModelResponse)), None)
        calls = max(len(asked.tool_calls) if asked else 0, self._answered)
        reserved = (calls - self._answered) * max(room // (3 * calls), _NEVER_CUT)
        left = room - self._spent - reserved  # The step's other calls have yet to answer.
        if needed <= left:
            return text
        # So little that a page of the rest will fit too.
        share = min(room * 2 // 3, for_results // 3, _LONGEST_CUT) // calls
        return await self._cut(text, min(left, share))

    async def share_for_tools(self, model: Any) -> int:
        """The tokens that declarations may take before search stands in for them."""
        return (await self._size(model) or ASSUMED_WINDOW) // 10

    async def _size(self, model: Any) -> int | None:
        inner = model
        while isinstance(inner, WrapperModel):
            inner = inner.wrapped
        loaded = await inner.loaded_window() if hasattr(inner, "loaded_window") else None
        return self._learned or loaded or model.context_window

    async def _cut(self, text: str, tokens: int) -> str:
        length = 4 * max(tokens, 1)
        density = max(tokens_in(end) / len(end) for end in (text[:length], text[-length:]))
        cutting = self._cut_on_loop(text, int(tokens / density))
        return await on_loop(self._env.loop, cutting)

    async def _cut_on_loop(self, text: str, limit: int, page: int = _LEAST_PAGE) -> str:
        cutter = cast(ResultPager, self._env.service(ResultCutter))
        return await cutter.cut(text, limit, self._context, least_page=page, taken=self._taken)

    async def _make_room(self, messages: list[ModelMessage], wanted: int, tokens: int) -> int:
        """Cut the oldest results to `tokens` each, until `wanted` are free. Gives those freed."""
        freed = 0
        for at, index, part in _results(messages):
            if freed < wanted and (before := tokens_in(text := str(part.content))) > tokens:
                text = await self._cut(text, tokens)
                freed += before - tokens_in(text)
                # New objects: the old ones are also the history that a failed run must leave.
                message: Any = messages[at]
                parts = [*message.parts]
                parts[index] = replace(part, content=text)
                messages[at] = replace(message, parts=parts)
        return freed

    async def shrink(self, messages: list[ModelMessage]) -> bool:
        """Cut the results in `messages`, which a vendor found too long. False if in vain."""
        sizes = [_tokens_of(part) for *_, part in _results(messages)]
        total = self.declared + _tokens_of_all(messages)
        if not sizes:
            return False
        freed = await self._make_room(messages, sum(sizes), sum(sizes) // (4 * len(sizes)))
        self._learned = (total - freed) * 3 // 2
        return freed > _NEVER_CUT
