"""What every framework's adapter does alike: listing a scope's tools, and answering a call."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import accumulate
from typing import TYPE_CHECKING, Any, NamedTuple

from pydantic_core import from_json

from hostcore import (
    AgentError,
    EnvClosedError,
    HostcoreError,
    Image,
    ToolArgumentsError,
    ToolContext,
    ToolInfo,
    ToolMembers,
    ToolNotFoundError,
    ToolRefusedError,
    Uses,
)
from hostcore.text import did_you_mean
from hostcore.threads import on_loop
from hostcore_hookspecs.api.search import InnerCall
from hostcore_hookspecs.api.subsets import sendable
from hostcore_hookspecs.api.telemetry import CALL_ID
from hostcore_hookspecs.api.vendor_results import shown

from .declarations import Declaration

if TYPE_CHECKING:
    from hostcore import Env

    from .scope import Scope
    from .sessions import Lease

# Search would save nothing of declarations as short as these.
_SEARCH_TOKENS = 700


class MalformedArguments(NamedTuple):
    """What is wrong with arguments that are not a JSON object."""

    reason: str


def checked_arguments(given: Any) -> dict[str, Any] | MalformedArguments:
    return (
        given
        if isinstance(given, dict)
        else MalformedArguments(f"they are a {type(given).__name__}")
    )


def arguments_from_json(text: str | bytes | bytearray) -> dict[str, Any] | MalformedArguments:
    try:
        return checked_arguments(from_json(text or "{}"))
    except (ValueError, TypeError) as error:
        return MalformedArguments(f"they are not JSON ({error})")


def runs_alone(tool: ToolInfo) -> bool:
    """Whether its calls must not overlap with others, since they may write or ask the user."""
    return not tool.safe or tool.read_only or tool.interactive


class Reply(NamedTuple):
    """What a model is told of its call: the result's text and images, or the `error`'s text."""

    text: str
    images: list[Image]
    error: Exception | None = None


class ToolCaller:
    """A model's way to the tools of a scope, from any loop. Each call is a use, refused or not."""

    def __init__(
        self, env: Env, scope: Scope, context: ToolContext, lease: Lease | None, *, images: bool
    ) -> None:
        self.env, self.scope, self.context = env, scope, context
        self._lease = lease
        self._images = images

    @property
    def session_id(self) -> str | None:
        session_id: str | None = self.context.session_id or self.context.agent.session_id
        return session_id

    async def close(self) -> None:
        if self._lease and not self.env.closed:
            await on_loop(self.env.loop, self._lease.release())

    def check_open(self) -> None:
        if self._lease and self._lease.is_released:
            raise AgentError("This toolset is closed, and has left its session. Make a new one.")

    async def tools(self) -> dict[str, ToolInfo]:
        self.check_open()
        return await on_loop(self.env.loop, self.scope.tools(self.context))

    async def declared(
        self,
        tools: Collection[ToolInfo],
        declare: Callable[[ToolInfo], Declaration | None],
        wants_search: bool | None,
        most_tools: int,
        most_tokens: Callable[[], Awaitable[int]],
    ) -> list[Declaration]:
        """The tools' declarations or, if asked for or they are too many, those of search."""

        def each_of(some: Iterable[ToolInfo]) -> Iterator[Declaration]:
            return filter(None, map(declare, some))

        def is_over(tokens: int) -> bool:
            return any(total > tokens for total in accumulate(d.tokens for d in each_of(tools)))

        search = self.scope.search
        if wants_search and not search:
            raise AgentError("Search needs a plugin. Run `hostcore plugins enable search`.")
        if wants_search is None:
            wants_search = len(tools) > most_tools or (
                is_over(_SEARCH_TOKENS) and is_over(await most_tokens())
            )
        if search and wants_search and tools:
            tools = await on_loop(self.env.loop, search.listed(tools, self.context))
        return list(each_of(tools))

    def limit(self, tool: ToolInfo, args: Any, default: int | None = None) -> int | None:
        """The characters that a call's reply may have."""
        search = self.scope.search
        if search and search.is_own(tool) and isinstance(args, dict):
            if not search.inner_call(tool, args):
                return None  # What a search finds is of no use without its schema.
        return self.scope.profile.max_result_chars or default

    async def reply(
        self, tool: ToolInfo, args: dict[str, Any] | MalformedArguments, call_id: str | None
    ) -> Reply:
        """Make a model's call. Only cancellation and a closed Env raise."""
        return await on_loop(self.env.loop, self._reply(tool, args, call_id))

    async def _reply(
        self, tool: ToolInfo, args: dict[str, Any] | MalformedArguments, call_id: str | None
    ) -> Reply:
        search, context, advice = self.scope.search, self.context, None
        try:
            if isinstance(args, MalformedArguments):
                async with self.env.service(Uses).begin("tool", tool.name, None, context) as use:
                    use.server = tool.server
                    raise ToolArgumentsError(
                        f"The arguments of the tool {tool.name!r} must be a JSON object, but "
                        f"{args.reason}."
                    )
            if search and (inner := search.inner_call(tool, args)):
                tool, args = await self._found(inner), inner.args
                advice = partial(search.advice, inner, tool)
                context = context.changed(safe=context.safe or inner.safe)
            if call_id:
                context = context.changed(extra={**context.extra, CALL_ID: (tool.name, call_id)})
            if tell := self.scope.on_progress:
                context = context.changed(on_progress=partial(tell, tool.name, call_id or ""))
            result = await self.env.tool_call(tool.name, args, context, as_result=True)
            return Reply(*shown(result, images=self._images))
        except EnvClosedError:
            raise
        except Exception as error:
            said = (str(error) or type(error).__name__) + (advice(error) if advice else "")
            return Reply(sendable(said), [], error)

    async def _found(self, call: InnerCall) -> ToolInfo:
        """The tool of an inner call. One outside the scope seems unknown, as in a direct call."""
        tools = await self.scope.tools(self.context)
        if call.name not in tools:
            await self.refuse_unoffered(call.name, call.args)
            advice = did_you_mean(call.name, tools) or " Use a name that a search gives."
            raise ToolNotFoundError(f"No tool is named {call.name[:200]!r}.{advice}")
        return tools[call.name]

    async def refuse_unoffered(self, name: str, args: dict[str, Any]) -> None:
        """Record a call of a tool that was not offered. Await it on the Env's loop."""
        env, context = self.env, self.context
        with suppress(HostcoreError):
            async with env.service(Uses).begin("tool", name, args, context) as use:
                use.rule = "not offered"
                if not env.closed and (tools := env.service(ToolMembers, None)):
                    tool = await tools.tool_info(name, context)
                    use.server = tool.server
                    use.rule = "safe mode" if context.safe and not tool.safe else use.rule
                raise ToolRefusedError(f"The tool {name!r} was not offered to the model.")
