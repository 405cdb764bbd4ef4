"""hostcore's log, and subscriptions to named events."""

import asyncio
import inspect
import itertools
import logging
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from hostcore.masking import masked


def _without_credentials(record: logging.LogRecord) -> bool:
    record.msg, record.args = masked(record.getMessage()), ()
    if record.exc_info:  # Handlers print this text in place of the exception.
        record.exc_text = masked(logging.Formatter().formatException(record.exc_info))
    return True


log = logging.getLogger("hostcore")
log.addFilter(_without_credentials)


class Listeners:
    """Callbacks by event, called in the order of subscription. One's failure stops no other."""

    def __init__(self) -> None:
        self._handles = itertools.count(1)
        self._subscriptions: dict[int, tuple[str, Callable[[Any], object]]] = {}

    def add(self, event: str, callback: Callable[[Any], object]) -> int:
        handle = next(self._handles)
        self._subscriptions[handle] = (event, callback)
        return handle

    def remove(self, handle: int) -> bool:
        return self._subscriptions.pop(handle, None) is not None

    def notify(self, event: str, payload: object) -> None:
        for handle, (wanted, callback) in self._subscriptions.copy().items():
            if wanted == event and handle in self._subscriptions:
                try:
                    callback(payload)
                except Exception:
                    log.exception("A listener of %s failed.", event)


def on_this_loop(callback: Callable[[Any], object]) -> Callable[[Any], object]:
    """`callback`, for any thread to call. It runs on the event loop that is running now, if any."""
    try:
        loop = asyncio.get_running_loop()
    except RuntimeError:
        if inspect.iscoroutinefunction(callback):
            raise TypeError("Subscribe an async callback from its event loop.") from None
        return callback

    def deliver(payload: object) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            if inspect.iscoroutinefunction(callback):
                asyncio.run_coroutine_threadsafe(callback(payload), loop)
            else:
                loop.call_soon_threadsafe(callback, payload)

    return deliver
