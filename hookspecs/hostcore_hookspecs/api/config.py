"""The project's name among those that are pinned or open."""

from typing import Protocol

__all__ = ["ConfigMembers"]


class ConfigMembers(Protocol):
    """The Env members of the `config` plugin."""

    @property
    def name(self) -> str:
        """The shortest suffix of `folder` that no pinned or other open project shares."""
