"""Results that are too long for their reader."""

from __future__ import annotations

from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from .tools import ToolContext, ToolInfo

__all__ = ["ResultCutter"]


class ResultCutter(Protocol):
    """The service that cuts long results, and keeps them for the tool `result_read`."""

    async def cut(self, text: str, limit: int, context: ToolContext) -> str:
        """`text`, or if it is over `limit` characters its head and tail, with a note between.

        JSON stays valid. A limit under 400 counts as 400. The whole text is kept, masked, for the
        session and principal of `context`, who then have `result_read`, with pages of `limit`.
        A cut that is cut again keeps its id, and a page that is cut becomes a shorter page.
        """

    async def offer_reader(self, context: ToolContext) -> str | None:
        """Give `context` `result_read` before any cut, and say under which name. None if denied."""

    def is_reader(self, tool: ToolInfo) -> bool:
        """Whether it is this service's `result_read`, which a choice of tools should let pass."""
