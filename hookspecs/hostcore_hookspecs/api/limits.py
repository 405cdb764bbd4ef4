"""Limits on how often, and how many at once, each person may call."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol

from ..errors import PolicyError

if TYPE_CHECKING:
    from .policy import Target
    from .tools import ToolContext

__all__ = ["LimitError", "Limits"]


class LimitError(PolicyError):
    """A limit has refused a use, which may be tried again in `retry_after` seconds."""

    def __init__(self, *args: object, rule: str | None = None, retry_after: int = 1) -> None:
        super().__init__(*args, rule=rule)
        self.retry_after = retry_after


class Limits(Protocol):
    """The service that counts an Env's uses against its limits: `env.service(Limits)`."""

    async def admit(self, target: Target, context: ToolContext) -> Callable[[], None] | None:
        """Count a use that is about to run, or raise `LimitError` and count nothing.

        If it gives a function, call that when the use has ended. It never blocks.
        """

    def admit_sync(self, target: Target, context: ToolContext) -> Callable[[], None] | None:
        """`admit`, for a member that is not awaited. It blocks while Redis answers."""

    async def is_ready(self) -> bool:
        """False while there are limits that cannot be counted, so that their calls are refused."""

    def require_shared(self) -> None:
        """Never count in this process's memory, since other processes serve the same people.

        Raises `SettingsError` if there are limits and no Redis. Later ones refuse their calls.
        """
