"""A run's failure as one of hostcore's errors, in words that lead to the fix."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import httpx2
from pydantic_ai import exceptions

from hostcore import AgentError, EndpointError, HostcoreError
from hostcore.text import one_line
from hostcore_hookspecs.api.models import FailureKind

if TYPE_CHECKING:
    from .pool import Pair

_MOST_TOOLS = 128  # The lowest limit among the vendors, which is OpenAI's.
_LATER = "Try again later."
_ADVICE: tuple[tuple[type[Exception], FailureKind, str, str], ...] = (
    (exceptions.ModelAuthenticationError, "auth", "refused the key", "Run `hostcore login {}`."),
    (exceptions.ModelRateLimitError, "rate_limit", "has reached its rate limit", _LATER),
    (exceptions.ModelQuotaExceededError, "rate_limit", "has no quota left", "Check the account."),
    (
        exceptions.ModelContextWindowExceededError,
        "answer",
        "cannot take that much text",
        "Send less, offer fewer tools, or choose a model with a larger context window.",
    ),
    (exceptions.ModelNotFoundError, "url", "is not found", "Check the model's name and the url."),
    (
        exceptions.ModelConnectionError,
        "down",
        "cannot be reached, or broke off",
        "Start the server, or check the url's host and port.",
    ),
    (exceptions.ModelUnavailableError, "down", "is down or overloaded", _LATER),
    (exceptions.ModelServerError, "down", "is down or overloaded", _LATER),
    (exceptions.ModelHTTPError, "answer", "refused the request", ""),
    (httpx2.TransportError, "down", "cannot be reached, or broke off", "Check that it is up."),
)


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__


def _words(error: Exception) -> str:
    if not isinstance(error, exceptions.ModelHTTPError):
        return str([*_chain(error)][-1]) or str(error) or type(error).__name__
    detail = error.body
    for field in ("error", "message", "detail"):
        if isinstance(detail, dict) and detail.get(field):
            detail = detail[field]
    is_readable = detail and not str(detail).lstrip().startswith("<")
    return f"HTTP {error.status_code}" + (f": {detail}" if is_readable else "")


def translated(
    error: Exception, pair: Pair, scrubbed: Callable[[str], str], limit: int, tools: int
) -> Exception:
    for cause in _chain(error):
        # Our transport's errors come back wrapped by an SDK; a closed pipe is the listener's.
        if isinstance(cause, HostcoreError) or (cause is error and type(cause) is BrokenPipeError):
            cause.__context__ = None
            return cause
    if isinstance(error, exceptions.UsageLimitExceeded):
        return AgentError(
            f"{pair.name} had no answer after {limit} requests. Ask for less at once, or raise the "
            "setting agents.max_requests."
        )
    said = one_line(scrubbed(_words(error)))[:400].rstrip(". ")
    if isinstance(error, exceptions.UserError):
        return AgentError(
            f"The request cannot be put to {pair.name} ({said}). Leave out what it cannot take, or "
            "choose another model."
        )
    subject = f"{pair.name} at {pair.connection.url}"
    for known, kind, fault, advice in _ADVICE:
        if isinstance(error, known):
            if not advice and tools > _MOST_TOOLS:
                advice = (
                    f"It was offered {tools} tools, and some vendors take only {_MOST_TOOLS}. "
                    "Choose fewer, with --tool or tools=."
                )
            message = f"{subject} {fault} ({said}). {advice.format(pair.connection.endpoint)}"
            status, wait = getattr(error, "status_code", None), getattr(error, "retry_after", None)
            return EndpointError(message.strip(), kind, status=status, retry_after=wait)
    return AgentError(
        f"{subject} gave no usable answer ({type(error).__name__}: {said}). Check the url, try "
        "again, or choose another model."
    )
