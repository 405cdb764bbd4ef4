"""What the `devkit` plugin offers to other plugins, and asks of them."""

from typing import Protocol

from ..records import Finding

__all__ = ["PolicyAdvice", "SettingsAdvice"]


class PolicyAdvice(Protocol):
    """Advice on an overlay's policy, for `plugins check`."""

    def findings(self, overlay: str) -> list[Finding]:
        """What `policy check` would say of it on any machine."""


class SettingsAdvice(Protocol):
    """Advice on settings that no plugin reads, for a listing in which a user misses something."""

    def misspelt(self, key: str) -> list[str]:
        """A message for each such key that was probably meant to be `key`, or to lie in it."""
