"""Required text: what an organisation tells every model."""

from __future__ import annotations

from typing import Protocol

__all__ = ["RequiredText"]


class RequiredText(Protocol):
    """The service for whatever instructs a model: `env.service(RequiredText)`. It is always on."""

    def text(self) -> str:
        """The overlays' and the system folder's AGENTS.md, then each required skill, or `""`.

        It reads the disk anew, and raises `PolicyError` if a part cannot be had. It is no use of
        a skill, since a result filter could replace it. `system_prompt` starts with it.
        """
