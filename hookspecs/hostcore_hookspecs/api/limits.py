"""Limits on how often, and how many at once, each person may call."""

from __future__ import annotations

from typing import Protocol

from ..errors import PolicyError

__all__ = ["LimitError", "Limits"]


class LimitError(PolicyError):
    """A limit has refused a use, which may be tried again in `retry_after` seconds."""

    def __init__(self, *args: object, rule: str | None = None, retry_after: int = 1) -> None:
        super().__init__(*args, rule=rule)
        self.retry_after = retry_after


class Limits(Protocol):
    """What a server needs to know of an Env's limits: `env.service(Limits)`."""

    async def is_ready(self) -> bool:
        """False while there are limits that cannot be counted, so that their calls are refused."""

    def require_shared(self) -> None:
        """Never count in this process's memory, since other processes serve the same people.

        Raises `SettingsError` if there are limits and no Redis. Later ones refuse their calls.
        """
