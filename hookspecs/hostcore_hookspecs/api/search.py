"""Finding tools by what they do, and offering a model search in place of a long list."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

if TYPE_CHECKING:
    from .tools import ToolContext, ToolInfo

__all__ = ["RECENT_FILES", "InnerCall", "SearchMembers", "SearchMode"]

RECENT_FILES = "hostcore.recent_files"
"""A key in a context's `extra`: a source of tools may trust the files that it has just read."""


class SearchMembers(Protocol):
    """The Env member of the `search` plugin."""

    async def tool_search(
        self, query: str, limit: int = 5, context: ToolContext | None = None
    ) -> list[ToolInfo]:
        """The tools that fit `query` best, best first, among those that `context` may call.

        The context's `on_progress` hears of the embedding model's download.
        """


class InnerCall(NamedTuple):
    """The call that a `tool_call` or a `tool_read` stands for. The latter's must run as `safe`."""

    name: str
    args: dict[str, Any]
    safe: bool


class SearchMode(Protocol):
    """The service behind `tool_search`, `tool_call` and `tool_read`, for `serve` and agents.

    Those make each `InnerCall` themselves, as they would a direct call. So the real tool takes the
    path of a use, and takes it once.
    """

    def limited(
        self,
        context: ToolContext,
        admits: Callable[[ToolInfo], bool],
        instructs: Callable[[str, Sequence[str]], bool] | None = None,
    ) -> ToolContext:
        """`context`, which has the three tools, and whose searches find only what `admits` does.

        `instructs` chooses the servers whose instructions may be given, as for `mcp_instructions`.
        """

    async def instructions(self, context: ToolContext) -> str:
        """Those of the MCP servers that have a listed tool. A search gives the others'."""

    def is_own(self, tool: ToolInfo) -> bool:
        """Whether it is one of the three, which a choice of tools should let pass."""

    async def listed(self, tools: Collection[ToolInfo], context: ToolContext) -> list[ToolInfo]:
        """What to list in place of `tools`; or all of them, if policy takes search away."""

    def inner_call(self, tool: ToolInfo, args: Mapping[str, Any]) -> InnerCall | None:
        """None for any other tool, and for arguments that the tool's own schema will refuse."""

    def advice(self, call: InnerCall, tool: ToolInfo, error: Exception) -> str:
        """What to add to the error of a call of `tool`, such as the schema that it broke."""
