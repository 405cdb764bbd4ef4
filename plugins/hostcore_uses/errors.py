"""A failed use's error: as its caller gets it, and as listeners hear of it."""

from __future__ import annotations

from collections.abc import Callable
from traceback import format_exception, walk_tb
from typing import Any

from hostcore import Failure, HostcoreError, RefusedError, masking

_PLAIN_TEXTS = (Exception.__str__, OSError.__str__)


def reworded(error: Exception, text: str, is_refusal: bool = False) -> Exception:
    """A copy of `error` with another text and no cause, of the same class if it can be."""
    # A class that makes its text from other fields would show the old one.
    is_plain = error.args == (str(error),) and type(error).__str__ in _PLAIN_TEXTS
    is_refusal = is_refusal or isinstance(error, RefusedError)
    kind = type(error) if is_plain else RefusedError if is_refusal else HostcoreError
    copy = kind.__new__(kind)
    vars(copy).update(vars(error))
    copy.args, copy.__notes__ = (masking.masked(text),), []
    return copy


def redacted(
    error: Exception, result: Any, redact: Callable[[Any], Any], is_refusal: bool
) -> Exception:
    """`error`; or a copy, if its text, its causes or its `result` need redacting."""
    messages, shown = "".join(format_exception(error, limit=0)), redact(result)
    text, has_result = (
        redact(str(error)),
        isinstance(error, HostcoreError) and "result" in vars(error),
    )
    is_clean = text == str(error) and redact(messages) == messages
    if is_clean and not (has_result and shown != vars(error)["result"]):
        return error
    copy = reworded(error, text, is_refusal)
    vars(copy).update({"result": shown} if has_result else {})
    return copy


def raise_masked(error: BaseException) -> None:
    """If `error` or a cause of it quotes a credential, raise a copy that does not."""
    if not (isinstance(error, Exception) and masking.known()):
        return
    messages = "".join(format_exception(error, limit=0))
    if masking.masked(messages) != messages:
        trace = HostcoreError(f"With credentials masked:\n{''.join(format_exception(error))}")
        raise reworded(error, str(error)) from trace


def failure(error: BaseException, message: str, with_frames: bool) -> Failure:
    chain = [error]
    while (cause := chain[-1].__cause__) and cause not in chain:
        chain.append(cause)
    steps = walk_tb(chain[-1].__traceback__) if with_frames else ()
    frames = [
        f"{frame.f_code.co_filename}:{line} in {frame.f_code.co_name}" for frame, line in steps
    ]
    first = type(chain[-1]).__name__ if chain[1:] else None
    return Failure(type(error).__name__, message, first, frames[-20:])
