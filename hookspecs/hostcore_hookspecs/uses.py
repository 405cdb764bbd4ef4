"""Uses: who asks for a tool, resource, prompt, skill or model, and the record of what happened."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol, Self, TypeAlias

if TYPE_CHECKING:
    from .api.policy import Target
    from .api.telemetry import Traces
    from .api.tools import ToolContext
    from .errors import PolicyError

__all__ = [
    "Activity", "Failure", "Observer", "Principal", "Server", "Usage", "Use", "UseKind", "Uses",
]  # fmt: skip

UseKind: TypeAlias = Literal["tool", "resource", "prompt", "skill", "model"]
Observer: TypeAlias = "Callable[[Use, UseKind, str, Any], Callable[[Activity], None]]"


class Principal(NamedTuple):
    """Who asks: the operating system's user, or whom a server has authenticated."""

    id: str
    groups: Sequence[str] = ()
    claims: Mapping[str, Any] = {}


class Server(NamedTuple):
    """An MCP server: its name in the settings, and its URL or command, with credentials masked.

    `aliases` are the other names that settings give the same server. Policy matches them too.
    """

    name: str
    url: str | None = None
    command: Sequence[str] | None = None
    aliases: Sequence[str] = ()


class Usage(NamedTuple):
    """What one model request took, with None for what is unknown. `cost` is in US dollars."""

    input_tokens: int | None = 0
    output_tokens: int | None = 0
    cached_tokens: int | None = 0
    cost: float | None = None


class Failure(NamedTuple):
    """An error as plain data.

    `cause` is the type of the exception that began it, and `frames` are where that was raised,
    innermost last. Only `message` can quote arguments.
    """

    type: str
    message: str
    cause: str | None = None
    frames: Sequence[str] = ()


class Activity(NamedTuple):
    """One use that has ended, or a `change` that an MCP server made to what it offers.

    - `time` is its start, in seconds since the epoch.
    - `server` is the name of the MCP server that it was for.
    - `client` is `cli`, `model` or an MCP client's name; None if the program asked for itself.
    - `rule` says what refused it.
    - `size` is the length of the result as the caller got it: text as it is, other data as JSON.
    - `args` are not masked.
    """

    time: float
    kind: UseKind | Literal["change"]
    name: str
    server: str | None
    principal: Principal
    client: str | None
    session_id: str | None
    outcome: Literal["ok", "refused", "failed"]
    rule: str | None = None
    error: Failure | None = None
    seconds: float = 0
    size: int | None = None
    args: Mapping[str, Any] | None = None
    usage: Usage | None = None


class Use(Protocol):
    """One use on its way, as a context manager, sync or async, around the owning plugin's steps.

    Entering applies the deny lists. Leaving filters an error's text, and tells the listeners. The
    owner fills in `server` and `usage`, calls `admit` before the work, and sets `rule` while
    something decides whether to refuse.

    A `RefusedError` or `NotFoundError` counts as a refusal, and so does any error while `rule` is
    set; but once the owner has set `running`, every error is a failure.
    """

    context: ToolContext
    server: Server | None
    rule: str | None
    usage: Usage | None
    running: bool
    size: int | None
    is_heard: bool
    is_declared: bool
    """Whether the name has been found, and no caller chose it, as one chooses a forged tool's."""
    has_rules: bool
    """Whether there is any rule or limit. If not, `check` and `admit` do nothing."""
    may_wait: bool
    """After `check`: whether `admit` has anything left to do, such as asking a person."""
    redact: Callable[[Any], Any] | None
    """Policy's redaction, if it has any. `result` applies it to all but a tool's result."""

    def check(
        self,
        args: Mapping[str, Any] | None = None,
        aliases: Sequence[str] = (),
        safe: bool = False,
    ) -> None:
        """Raise `PolicyError` if a rule denies this use. Set `server` first.

        `args` have their defaults filled in; without them, those given to `begin` count. `aliases`
        are further names of the thing, and `safe` says that it is a read-only tool.
        """

    async def admit(self) -> None:
        """The last step before the work: `check` if that is not done, any question, and limits."""

    def admit_sync(self) -> None:
        """`admit`, for a member that is not awaited.

        It refuses where a rule would ask, unless it runs in a thread for a model or a client.
        """

    async def result(self, value: Any, *, measure: bool = True) -> Any:
        """`value` as the result filters leave it, which is what the caller must be given.

        Without `measure`, the owner sets `size` itself if the use `is_heard`. If `admit` has not
        been called, this does so.
        """

    def result_sync(self, value: Any) -> Any:
        """`result`, for a member that is not awaited. It blocks while the filters run."""

    def __enter__(self) -> Self: ...
    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None: ...
    async def __aenter__(self) -> Self: ...
    async def __aexit__(self, kind: object, error: BaseException | None, trace: object) -> None: ...


class Uses(Protocol):
    """The service that puts a use on the one path: `env.service(Uses)`."""

    plain: ToolContext
    """The context of a caller that says nothing of itself."""
    traces: Traces | None

    def observe(self, observer: Observer) -> None:
        """Call `observer(use, kind, name, args)` as each use begins, and what it gives at the end.

        Both run in the use's own thread and context, and must neither block nor raise.
        """

    def note_change(
        self, name: str, server: str, details: Mapping[str, Any], rule: str | None = None
    ) -> None:
        """Tell every listener that a server changed `name`. With a `rule`, that withholds it."""

    def backlog(self) -> int:
        """In a `hostcore_activity`, how many more records wait for it. It can write them as one."""

    def context(self, given: ToolContext | None = None) -> ToolContext:
        """`given` with its `env`, `principal` and `client`; by default that of the running use."""

    def hides(
        self,
        kind: UseKind,
        name: str,
        context: ToolContext | None = None,
        server: Server | None = None,
        aliases: Sequence[str] = (),
    ) -> bool:
        """Whether to leave a thing out of lists and hints: a rule denies every use by this caller.

        The answer depends on the principal and on `env.policy.revision`.
        """

    def denial(self, target: Target, context: ToolContext | None = None) -> PolicyError | None:
        """The refusal of a thing that `hides` is true of."""

    def acting_for(self, context: ToolContext) -> AbstractContextManager[None]:
        """A block in which members that take no context list what this one's principal may see."""

    @property
    def redact(self) -> Callable[[Any], Any] | None:
        """Policy's redaction, if it has any."""

    def redacted(self, value: Any) -> Any:
        """Data for a client that is no use's result, less credentials and policy's patterns."""

    def begin(
        self,
        kind: UseKind,
        name: str,
        args: Mapping[str, Any] | None = None,
        context: ToolContext | None = None,
        *,
        filtered: bool = True,
    ) -> Use:
        """A use to enter. Those that it leads to inherit its principal and client."""
