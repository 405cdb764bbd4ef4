"""Agents: conversations that run on an Env's models, tools, skills and system prompt."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Mapping, Sequence
from typing import (
    TYPE_CHECKING,
    Any,
    Literal,
    NamedTuple,
    Protocol,
    Self,
    TypeAlias,
    TypedDict,
    Unpack,
)

from ..errors import HostcoreError

if TYPE_CHECKING:
    from ..uses import Principal
    from .media import File
    from .tools import Question, ToolContext, ToolInfo


__all__ = [
    "Agent",
    "AgentError",
    "AgentEvent",
    "AgentMembers",
    "AgentResult",
    "AgentUsage",
    "Approve",
    "RunPrompt",
]

Approve: TypeAlias = "Callable[[ToolInfo, Mapping[str, Any]], bool | Awaitable[bool]]"
RunPrompt: TypeAlias = "str | Sequence[str | File]"


class AgentError(HostcoreError):
    """A run could not finish: it passed a limit, was stopped, or got no usable, whole answer."""


class AgentUsage(NamedTuple):
    """What runs took, by the vendor's count. `cached_tokens` are among the `input_tokens`.

    `uncounted` is the number of requests whose tokens the vendor did not give.
    """

    requests: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    tool_calls: int = 0
    uncounted: int = 0


class AgentResult(NamedTuple):
    """One run's answer and its own usage. A `truncated` answer ended at the model's token limit.

    With an `output_type`, `output` is the value and `text` its JSON. Otherwise both are text.
    """

    text: str
    model: str
    usage: AgentUsage
    truncated: bool = False
    output: Any = None

    def __str__(self) -> str:
        return self.text


class AgentEvent(NamedTuple):
    """One step of a streamed run.

    - `text` and `thinking` carry the next piece of `text`.
    - `tool_call` has `tool`, `args` and `call_id`.
    - `tool_step` is a call that the tool `caller` makes in turn, of `tool` with `args`.
    - `tool_progress` has `tool`, `call_id`, `done`, maybe a `total`, and any message as `text`.
    - `tool_result` has `tool`, `call_id`, `failed`, and the `text` that the model is given.
    - `waiting` says in `text` that the run waits for its turn on the model.
    - `done` comes last, with the `result`.
    """

    kind: Literal[
        "text", "thinking", "tool_call", "tool_step", "tool_progress", "tool_result", "waiting",
        "done",
    ]  # fmt: skip
    text: str = ""
    tool: str = ""
    args: Mapping[str, Any] = {}
    call_id: str = ""
    failed: bool = False
    result: AgentResult | None = None
    caller: str = ""
    done: float = 0
    total: float | None = None


class AgentOptions(TypedDict, total=False):
    """The keywords of `agent_create`, which docs/agents.md explains."""

    safe: bool | None
    tools: Iterable[str] | None
    skills: Iterable[str] | None
    approve: Approve | None
    allow: Iterable[str] | None
    on_ask: Callable[[Question], Any] | None
    id: str | None
    session_id: str | None
    principal: Principal | None
    search: bool | None
    profile: str | None
    instructions: str | None
    output_type: Any
    model_settings: Mapping[str, Any] | None


class Agent(Protocol):
    """One conversation. `messages` are pydantic-ai's, and `usage` is the sum of all its runs."""

    id: str
    session_id: str
    model: str | None
    safe: bool
    messages: list[Any]
    usage: AgentUsage

    @property
    def closed(self) -> bool:
        """Whether `close` has been called."""

    @property
    def context(self) -> ToolContext:
        """The context of its tool calls. Its limits and approvals hold wherever it is passed."""

    async def run(self, prompt: RunPrompt) -> AgentResult:
        """Send a prompt, let the model call tools, and give its answer. Runs take turns."""

    def stream(self, prompt: RunPrompt) -> AsyncGenerator[AgentEvent]:
        """`run`, as it happens. Closing the iterator stops the run."""

    async def close(self) -> None:
        """Stop its runs, end its session unless that is shared, and leave `agents()`."""

    async def __aenter__(self) -> Self: ...
    async def __aexit__(self, *error: object) -> None: ...


class AgentMembers(Protocol):
    """The Env members of the `agents` plugin."""

    async def agent_create(
        self, model: str | None = None, **options: Unpack[AgentOptions]
    ) -> Agent:
        """A new, registered agent. `model` is `endpoint/model`, and is resolved at each run."""

    def agents(self) -> list[Agent]:
        """The agents whose close has not settled, oldest first."""

    def pydantic_model(
        self, selector: str | None = None, context: ToolContext | None = None
    ) -> Any:
        """A pair, by default the `model` setting, as a pydantic-ai `Model`.

        Each request is a use, with the principal, client and session of `context`.
        """

    def pydantic_toolset(
        self,
        context: ToolContext | None = None,
        *,
        safe: bool | None = None,
        approve: Approve | None = None,
        allow: Iterable[str] | None = None,
        principal: Principal | None = None,
        search: bool | None = False,
        images: bool = True,
    ) -> Any:
        """The tool catalog as a pydantic-ai toolset. Each call goes through `tool_call`.

        It has one session for all its runs: that of `context`, or else a new one, its `session_id`.
        `search` offers `tool_search` in place of the tools; None does so when they are too many.
        """
