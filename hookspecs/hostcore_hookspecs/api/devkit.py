"""What the `devkit` plugin offers to other plugins."""

from typing import Protocol

__all__ = ["SettingsAdvice"]


class SettingsAdvice(Protocol):
    """Advice on settings that no plugin reads, for a listing in which a user misses something."""

    def misspelt(self, key: str) -> list[str]:
        """A message for each such key that was probably meant to be `key`, or to lie in it."""
