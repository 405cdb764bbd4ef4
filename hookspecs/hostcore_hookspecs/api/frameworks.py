"""The catalog for agent frameworks that take a plain list of tools."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Protocol, TypedDict, Unpack

if TYPE_CHECKING:
    from ..uses import Principal
    from .agents import Approve
    from .tools import ToolContext

__all__ = ["FrameworkMembers", "FrameworkTools", "ToolListOptions"]


class ToolListOptions(TypedDict, total=False):
    """The keywords of `openai_agents_tools` and `langchain_tools`: see docs/frameworks.md."""

    safe: bool | None
    approve: Approve | None
    allow: Iterable[str] | None
    principal: Principal | None
    search: bool | None
    images: bool
    max_result_chars: int | None


class FrameworkTools(list[Any]):
    """A list of one framework's tools, which share a session.

    `instructions` is the text that policy requires every model to be told, or `""`.
    """

    session_id: str | None
    instructions: str

    async def close(self) -> None:
        """Leave the session now, and not only when every one of these tools is garbage."""

    def close_sync(self) -> None:
        """`close`, without `await`."""

    def show_images(self, call: Any) -> Any:
        """The Agents SDK's `call_model_input_filter`, to show images over Chat Completions."""


class FrameworkMembers(Protocol):
    """The Env members of the `agents` plugin that give such lists."""

    async def openai_agents_tools(
        self, context: ToolContext | None = None, **options: Unpack[ToolListOptions]
    ) -> FrameworkTools:
        """The catalog as it is now, for the OpenAI Agents SDK. Otherwise as `pydantic_toolset`."""

    async def langchain_tools(
        self, context: ToolContext | None = None, **options: Unpack[ToolListOptions]
    ) -> FrameworkTools:
        """The catalog as it is now, for LangChain. Otherwise as `pydantic_toolset`."""
