"""Why a model stopped, and whether what it gave is the whole answer."""

from __future__ import annotations

import re
from typing import Literal

import httpx2
from pydantic_ai.messages import ModelResponse

from hostcore import AgentError
from hostcore.text import one_line

Ending = Literal["whole", "length", "filtered", "broken", "unknown"]

# pydantic-ai's words, and those of compatible servers, which it passes on unread.
_ENDINGS: dict[Ending, str] = {
    "whole": r"stop(_sequence|_word)?|eos(_token)?|end(_turn)?|(tool|function)_(calls?|use)"
    r"|completed?|pause_turn",
    "length": r".*(length|max_.*tokens|context_window).*",
    "filtered": r".*(filter|safety|sensitive|guardrail|moderation|refus|block).*",
    "broken": r".*(error|fail|abort|cancel|timeout|insufficient|incomplete|other|repetition).*",
}


class StreamCutOffError(httpx2.ReadError):
    """A stream ended before the answer did."""


class UnfinishedAnswerError(AgentError):
    """The vendor stopped the answer, and said why."""


def reason_of(response: ModelResponse) -> str:
    """The vendor's own word for why the response ended; empty if it gave none."""
    given = (response.provider_details or {}).get("finish_reason")
    return one_line(str(given or response.finish_reason or ""))[:80]


def ending_of(response: ModelResponse) -> Ending:
    reason = (response.finish_reason or reason_of(response) or "stop").lower()
    return next((e for e, words in _ENDINGS.items() if re.fullmatch(words, reason)), "unknown")


def check_stream_ended(response: ModelResponse) -> None:
    """Raise `StreamCutOffError` if a streamed response broke off."""
    # These vendors always say why they stopped, and pydantic-ai does not miss it if they don't.
    needs_reason = response.provider_name in ("anthropic", "bedrock", "google", "groq")
    is_open = response.state in ("incomplete", "interrupted")
    if not reason_of(response) and (needs_reason or is_open):
        raise StreamCutOffError("the stream ended before the answer did")


def check_finished(response: ModelResponse, name: str) -> None:
    """Raise `UnfinishedAnswerError` if the vendor stopped a response, or cut a tool call short."""
    ending, reason = ending_of(response), reason_of(response)
    if ending == "filtered":
        refusal = one_line(str((response.provider_details or {}).get("refusal") or ""))[:400]
        raise UnfinishedAnswerError(
            f"{name} gave no whole answer: a content filter stopped it, or it refused "
            f"({refusal or reason}). Reword the request, or choose another model."
        )
    if ending == "broken":
        raise UnfinishedAnswerError(
            f"{name} gave no whole answer: it stopped for the reason {reason!r}. Try again, or "
            "choose another model."
        )
    if ending == "length" and response.tool_calls:
        raise UnfinishedAnswerError(
            f"{name} reached its token limit while it called tools, so none of those calls ran. "
            "Ask for less at once."
        )
