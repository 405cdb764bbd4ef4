"""Tools: how they are declared, listed and called."""

from __future__ import annotations

import threading
import time
from collections.abc import (
    Awaitable,
    Callable,
    Coroutine,
    Iterable,
    Mapping,
    MutableMapping,
    Sequence,
)
from copy import deepcopy
from dataclasses import dataclass, field
from typing import (
    Any,
    Literal,
    NamedTuple,
    Protocol,
    TypeAlias,
    TypedDict,
    TypeVar,
    Unpack,
    get_args,
    overload,
)

from ..errors import HostcoreError, NotFoundError, RefusedError
from ..records import HostEnv
from ..uses import Principal, Server

__all__ = [
    "Cancellation",
    "Candidates",
    "Guard",
    "PendingCall",
    "Question",
    "Tool",
    "ToolArgumentsError",
    "ToolCancelledError",
    "ToolCandidates",
    "ToolContext",
    "ToolError",
    "ToolFailedError",
    "ToolFlags",
    "ToolInfo",
    "ToolMembers",
    "ToolNotFoundError",
    "ToolOutdatedError",
    "ToolPreview",
    "ToolRefusedError",
    "ToolResult",
    "ToolSessions",
    "ToolShape",
    "ToolSupply",
    "ToolTimeoutError",
    "check_flags",
    "marked_tool",
    "tool",
]

ToolShape: TypeAlias = Literal["openai", "openai-responses", "anthropic", "gemini", "mcp"]
ReadOnly: TypeAlias = Callable[[Mapping[str, Any]], bool]
Available: TypeAlias = Callable[..., bool | Awaitable[bool]]
OnTimeout: TypeAlias = "Callable[[Mapping[str, Any], ToolContext], Any]"


class Tool(NamedTuple):
    """A function that models may call, with its arguments by name.

    - `schema` is the arguments' JSON Schema; without one it comes from the type hints.
    - `safe` promises that the tool only reads; `read_only(args)` says so of one call.
    - `interactive` tools ask the user, and `secret` ones are hidden from models.
    - `available()` or `available(env)`, sync or async, says whether the tool can work now.
    - `storage` gives `context.storage`; a plugin's tools that give the same name share it.
    - `timeout` is in seconds. `on_timeout(args, context)` may then give a result in its place.
    - `sandbox` runs it confined, with the network only if `network` is set.
    - `provider` makes it serve first, and only, for that provider's pairs.
    - `raw` calls it as `fn(args, context)`.
    - `aliases` are further names that deny rules match, such as an MCP tool's original.
    - `output_schema` is the JSON Schema that every result must fit. A misfit is only reported for
      an MCP server's tool, and where the schema is `output_derived` from the return type.
    - `mcp` holds further fields for MCP's shape, such as `title` and `annotations`.
    - `takes_null` lets a null through for an optional argument whose schema has none.
    - `needs_session` says that it is of no use to a caller whose session ends with the call.
    - `server` is the MCP server that a source passes the call on to.
    """

    name: str
    fn: Callable[..., Any]
    description: str = ""
    schema: Mapping[str, Any] | None = None
    safe: bool = False
    read_only: ReadOnly | None = None
    interactive: bool = False
    secret: bool = False
    available: Available | None = None
    storage: bool | str = False
    timeout: float | None = None
    on_timeout: OnTimeout | None = None
    sandbox: bool = False
    network: bool = False
    provider: str | None = None
    raw: bool = False
    aliases: Sequence[str] = ()
    output_schema: Mapping[str, Any] | None = None
    mcp: Mapping[str, Any] | None = None
    takes_null: bool = False
    needs_session: bool = False
    server: Server | None = None
    output_derived: bool = False


class ToolInfo(NamedTuple):
    """A tool as the catalog lists it: never the callable. Its schemas are shared: do not edit.

    `origin` names its plugin. `read_only`, `on_timeout` and `available` say whether it has those
    functions.
    """

    name: str
    description: str
    schema: Mapping[str, Any]
    safe: bool
    origin: str
    trusted: bool = False
    builtin: bool = False
    file: str | None = None
    read_only: bool = False
    interactive: bool = False
    secret: bool = False
    storage: bool | str = False
    timeout: float | None = None
    on_timeout: bool = False
    sandbox: bool = False
    network: bool = False
    provider: str | None = None
    aliases: Sequence[str] = ()
    output_schema: Mapping[str, Any] | None = None
    mcp: Mapping[str, Any] | None = None
    status: Any = None
    available: bool = False
    needs_session: bool = False
    server: Server | None = None
    output_derived: bool = False

    def export(self, shape: ToolShape) -> dict[str, Any]:
        """A new declaration of this tool in a vendor's shape, with none of hostcore's flags.

        Its schema is in the subset that the vendor takes. `tool_call` maps renamed properties back.
        """
        return _exported(self, shape)


class ToolResult(NamedTuple):
    """A result that is more than a value: MCP's content blocks, and data for programs.

    A failure is never a result. Raise `ToolFailedError`, which can carry one.
    """

    content: Sequence[Mapping[str, Any]] = ()
    structured: Any = None
    meta: Mapping[str, Any] | None = None

    @property
    def text(self) -> str:
        """The blocks' text, with a short note for each block that has none."""
        return "\n".join(map(_text_of, self.content))

    def export(
        self,
        shape: ToolShape,
        call_id: str | None = None,
        *,
        name: str | None = None,
        failed: bool = False,
    ) -> dict[str, Any]:
        """The answer to the call `call_id` in a vendor's shape, with the images that it takes.

        Gemini also wants the tool's `name`. `failed` marks an error, where the shape can.
        """
        from .vendor_results import exported

        _check_shape(shape)
        return exported(self, shape, call_id, name, failed)


def _text_of(block: Mapping[str, Any]) -> str:
    inner = block.get("resource", block)
    if "text" in inner:
        return str(inner["text"])
    facts = (block.get("type"), inner.get("mimeType"), inner.get("uri"))
    return f"[{' '.join(str(fact) for fact in facts if fact)}]"


def _check_shape(shape: ToolShape) -> None:
    if shape not in (shapes := get_args(ToolShape)):
        raise ValueError(f"There is no shape {shape!r}. Use one of {', '.join(shapes)}.")


def _exported(tool: ToolInfo, shape: ToolShape) -> dict[str, Any]:
    _check_shape(shape)
    named = {"name": tool.name, "description": tool.description}
    if shape == "mcp":
        schema = {"type": "object", "properties": {}, **deepcopy(dict(tool.schema))}
        record = {**deepcopy(dict(tool.mcp or {})), **named, "inputSchema": schema}
        record["annotations"] = {**(record.get("annotations") or {}), "readOnlyHint": tool.safe}
        if tool.output_schema:
            record["outputSchema"] = deepcopy(dict(tool.output_schema))
        return record
    from .subsets import InexpressibleError, in_subset, sendable

    named["description"] = sendable(tool.description)
    try:
        schema = in_subset(tool.schema, shape)
    except InexpressibleError as error:  # To raise would cost a program its whole list of tools.
        note = f"The tool's arguments cannot be shown: {error}."
        schema = {"type": "object", "properties": {}, "description": note}
    match shape:
        case "openai":
            return {"type": "function", "function": {**named, "parameters": schema}}
        case "openai-responses":
            # That API is strict unless told otherwise, which makes optional arguments required.
            return {"type": "function", **named, "parameters": schema, "strict": False}
        case "anthropic":
            return {**named, "input_schema": schema}
    return {**named, "parametersJsonSchema": schema}


_T = TypeVar("_T")


class Cancellation:
    """A signal that stops calls. Any thread may use it."""

    def __init__(self) -> None:
        self._event = threading.Event()
        self.callbacks: set[Callable[[], object]] = set()

    @property
    def cancelled(self) -> bool:
        return self._event.is_set()

    def cancel(self) -> None:
        """Stop every call that carries this signal, now and later."""
        self._event.set()
        for callback in self.callbacks.copy():
            callback()

    def wait(self, seconds: float | None = None) -> bool:
        """Sleep in a sync tool. True, at once, when the call is stopped."""
        return self._event.wait(seconds)


class Question(NamedTuple):
    """What a tool asks the user.

    The answer is text, or data that fits the JSON Schema `schema`; None if the user declines.
    With a `url`, the user is asked to visit it, and any answer but None means that they agreed.
    """

    message: str
    schema: Mapping[str, Any] | None = None
    url: str | None = None


class PendingCall(NamedTuple):
    """A call that is valid and about to run, as a guard sees it.

    `safe` says that it only reads, with these `args`. `caller` is the tool that makes the call, or
    None if the guard's owner does.
    """

    tool: ToolInfo
    args: Mapping[str, Any]
    safe: bool
    caller: str | None = None


Guard: TypeAlias = Callable[[PendingCall], bool | Awaitable[bool]]


class RunningCall(Protocol):
    """The `tools` plugin's side of a context."""

    limits: Any
    asker: ToolContext | None

    def postponed(self, deadline: float) -> float: ...
    def status_set(self, status: Any) -> None: ...
    def notify(self, listener: Callable[..., object], *values: Any) -> None: ...
    def wait(self, work: Awaitable[_T]) -> _T: ...


@dataclass(frozen=True, kw_only=True)
class ToolContext:
    """What a caller tells a tool. A parameter annotated with this class receives it.

    - `safe` refuses every call that is not read-only.
    - `guard(call)`, sync or async, is given each `PendingCall`, which runs only if it answers true.
      It and `safe` hold for the calls that the tool makes in turn, whatever context those have.
    - `from_model` hides and refuses `secret` tools. Set it whenever a model chose the call.
    - `selector` is the `endpoint/model` pair whose provider's tools serve first.
    - `deadline` is a `time.monotonic()` moment; the tool sees its own, which may be earlier.
    - `on_ask(question)` answers for the user; `on_progress(done, total, message)` hears progress.
    - `principal` is who asks, by default the system's user. Inner calls inherit it.
    - `client` names the program that asks for them. The activity log keeps every use that has one.
    - `extra` carries whatever else a caller and a tool agree on.

    `tool_call` fills in `env`, `principal`, `client`, `storage` and `call`. A tool that calls
    another passes it on.
    """

    safe: bool = False
    guard: Guard | None = None
    from_model: bool = False
    principal: Principal | None = None
    client: str | None = None
    selector: str | None = None
    session_id: str | None = None
    agent_id: str | None = None
    agent: Any = None
    deadline: float | None = None
    cancellation: Cancellation | None = None
    on_ask: Callable[[Question], Awaitable[Any]] | None = None
    on_progress: Callable[[float, float | None, str | None], object] | None = None
    extra: Mapping[str, Any] = field(default_factory=dict, repr=False)
    env: HostEnv = None
    storage: MutableMapping[str, Any] | None = field(default=None, repr=False)
    call: RunningCall | None = field(default=None, repr=False)

    def changed(self, **fields: Any) -> ToolContext:
        """A copy with other values: `dataclasses.replace`, at a fraction of its cost."""
        copy = object.__new__(type(self))
        vars(copy).update(vars(self), **fields)
        if len(vars(copy)) != len(vars(self)):
            raise TypeError(f"ToolContext has no field {min(fields.keys() - vars(self))!r}.")
        return copy

    @property
    def remaining(self) -> float | None:
        """The seconds left, if they are limited. Unlike `deadline`, it allows for approvals."""
        if self.deadline is None:
            return None
        deadline = self.call.postponed(self.deadline) if self.call else self.deadline
        return max(deadline - time.monotonic(), 0)

    @property
    def cancelled(self) -> bool:
        """Whether the call timed out or was cancelled. A long sync tool should look, and stop."""
        return self.cancellation is not None and self.cancellation.cancelled

    def status_set(self, status: Any) -> None:
        """Show `status` in the tool's catalog record, until it is set again."""
        if self.call:
            self.call.status_set(status)

    def progress(self, done: float, total: float | None = None, message: str | None = None) -> None:
        """Tell the caller how far the work is. `on_progress` runs on the Env's loop."""
        if self.call and self.on_progress:
            self.call.notify(self.on_progress, done, total, message)

    # Not `async def`, for which a sync Env would hand out a proxy in place of every context.
    def ask(
        self, message: str, schema: Mapping[str, Any] | None = None, *, url: str | None = None
    ) -> Coroutine[Any, Any, Any]:
        """Put a `Question` to the user. Await it for the answer."""

        async def answer() -> Any:
            if self.on_ask is None:
                raise HostcoreError("There is no user to ask. Call with ToolContext(on_ask=...).")
            return await self.on_ask(Question(message, schema, url))

        return answer()

    def wait(self, work: Awaitable[_T]) -> _T:
        """`await`, for a sync tool: `context.wait(context.ask("Which?"))`."""
        if self.call is None:
            raise HostcoreError("Only a running tool can wait. Call it through env.tool_call.")
        return self.call.wait(work)


class ToolSupply(Protocol):
    """What the service behind a `ToolSource` does.

    Its tools each need a `schema`. Give the same `Tool` object for as long as the tool is
    unchanged: the compiled schema and the status are kept with it.

    One that remembers schemas may also have `async def recheck_tool(self, name)`. That is called
    when a schema refuses a call's arguments, before `find_tool` is asked once more.

    One that keeps something for a session may have `async def end_session(self, session_id)`.
    """

    async def list_tools(self, context: ToolContext) -> Iterable[Tool]:
        """The tools that exist now for `context`. A failure costs only this source's tools."""

    async def find_tool(self, name: str, context: ToolContext) -> Tool | None:
        """One tool that is about to be called. Asked only for names that nobody declared.

        If it raises an error whose `server` is a `Server`, the call is recorded as that server's.
        """


_F = TypeVar("_F", bound=Callable[..., Any])


class ToolError(HostcoreError):
    """A tool call was refused or failed. The message is written for a model to act on."""


class ToolNotFoundError(ToolError, NotFoundError):
    """No tool that the caller may see has that name."""


class ToolRefusedError(ToolError, RefusedError):
    """The tool did not run: it is not safe, not available, not trusted, or cannot be confined."""


class ToolArgumentsError(ToolError, RefusedError):
    """The tool did not run: the arguments do not fit its schema."""


class ToolTimeoutError(ToolError, TimeoutError):
    """The call passed its deadline."""


class ToolCancelledError(ToolError):
    """The call was stopped by its `Cancellation`, or because the Env closed."""


class ToolOutdatedError(ToolError):
    """A source's tool found that its record has changed, and did nothing.

    The call then starts again, once, from finding the tool.
    """


class ToolFailedError(ToolError):
    """The tool ran and failed. `__cause__` is what it raised, and `result` any content it gave."""

    def __init__(self, message: str, result: ToolResult | None = None) -> None:
        super().__init__(message)
        self.result = result


class ToolFlags(TypedDict, total=False):
    """The keywords of `@tool` and `tool_add`, which `Tool` explains."""

    description: str
    safe: bool
    read_only: ReadOnly | None
    interactive: bool
    secret: bool
    available: Available | None
    storage: bool | str
    timeout: float | None
    on_timeout: OnTimeout | None
    sandbox: bool
    network: bool
    provider: str | None
    raw: bool
    aliases: Sequence[str]
    output_schema: Mapping[str, Any] | None
    mcp: Mapping[str, Any] | None
    takes_null: bool
    needs_session: bool


def check_flags(flags: Iterable[str]) -> None:
    for flag in flags:
        if flag == "trusted":
            raise TypeError("A tool cannot claim `trusted`, which follows from its origin.")
        if flag not in ToolFlags.__optional_keys__:
            known = ", ".join(ToolFlags.__annotations__)
            raise TypeError(f"A tool has no flag {flag!r}. There are: {known}.")


@overload
def tool(fn: _F, /) -> _F: ...
@overload
def tool(
    *, name: str | None = None, schema: Mapping[str, Any] | None = None, **flags: Unpack[ToolFlags]
) -> Callable[[_F], _F]: ...
def tool(
    fn: _F | None = None,
    /,
    *,
    name: str | None = None,
    schema: Mapping[str, Any] | None = None,
    **flags: Unpack[ToolFlags],
) -> Any:
    """Mark a function as a tool. The function stays as it is."""
    check_flags(flags)

    def mark(function: _F) -> _F:
        if not callable(function):
            raise TypeError(f"@tool marks a function. To name it, write @tool(name={function!r}).")
        if not (name or hasattr(function, "__name__")):
            raise TypeError(f"{function!r} has no name. Give it one: tool(name=...)(function).")
        record = Tool(name or function.__name__, function, schema=schema, **flags)
        function.__dict__["hostcore_tool"] = record
        return function

    return mark if fn is None else mark(fn)


def marked_tool(value: Any) -> Tool | None:
    """The record that `@tool` left on a function, if any."""
    mark = getattr(value, "hostcore_tool", None) if callable(value) else None
    if not isinstance(mark, Tool):
        return None
    # A bound method, or a decorator's wrapper, shows the mark of the function inside it.
    return mark if mark.fn is value else mark._replace(fn=value)


class ToolMembers(Protocol):
    """The Env members of the `tools` plugin."""

    async def tools(
        self,
        safe: bool = False,
        selector: str | None = None,
        context: ToolContext | None = None,
        *,
        secret: bool = False,
    ) -> dict[str, ToolInfo]:
        """The tools that may be called now, by name.

        `safe` keeps the read-only ones, and `selector` adds a pair's provider tools; `context`
        may say either. `secret` includes secret tools, unless the context is a model's.
        """

    async def tool_info(self, name: str, context: ToolContext | None = None) -> ToolInfo:
        """The record of the tool that `tool_call` would reach, available or not, safe or not.

        Raises `PolicyError` or `ToolNotFoundError` as the call would.
        """

    async def tool_call(
        self,
        name: str,
        args: Mapping[str, Any] | None = None,
        context: ToolContext | None = None,
        *,
        as_result: bool = False,
    ) -> Any:
        """Run one tool, after policy, safe mode, validation, the check hooks and the guards.

        Gives what the tool returned, with a list for each iterator, as the result filters leave
        it. With `as_result` it gives the `tool_result` of that, made off the loop and in the call's
        time. Raises `PolicyError`, a `ToolError`, `ResultWithheldError`, or what a check raised.
        """

    async def tool_call_batch(
        self,
        calls: Iterable[tuple[str, Mapping[str, Any] | None]],
        context: ToolContext | None = None,
    ) -> list[Any]:
        """Each `(name, args)` call's result, or the exception that it raised, in order.

        Neighbouring read-only calls run together. Any other runs alone, after all before it.
        """

    def tool_result(self, value: Any) -> ToolResult:
        """Whatever a tool returned as a model may read it: content blocks and JSON data, masked."""

    def tool_add(
        self,
        name: str,
        fn: _F,
        schema: Mapping[str, Any] | None = None,
        *,
        builtin: bool = False,
        file: str | None = None,
        replace: bool = False,
        **flags: Unpack[ToolFlags],
    ) -> _F:
        """Add a tool to this Env, or raise `ExtensionConflict`. Gives `fn`.

        `schema` is a JSON Schema, or MCP's `{"description": ..., "inputSchema": ...}` with any
        flags. `builtin` and `file` label the program's own tools in their records. With `replace`,
        the program's tool takes the place of one that the program added, never of a plugin's.
        """

    def tool_remove(self, name: str, provider: str | None = None) -> bool:
        """Remove a tool that `tool_add` added. False if there is none."""

    def tools_changed(
        self, source: Callable[..., Any], added: Iterable[Tool] = (), removed: Iterable[Tool] = ()
    ) -> None:
        """For the `ToolSource` whose key is `source`: announce tools, and be asked from now on."""

    def tools_rescan(self, *, wait: bool = True) -> None:
        """Follow edits to tool files now, as a listing does, but ask no source and no check.

        Without `wait` they are imported in threads, and the events come when each is done.
        """

    def tool_storage_clear(
        self, *, session_id: str | None = None, agent_id: str | None = None
    ) -> None:
        """Forget what tools stored for a session or an agent; with neither, everything."""


class ToolSessions(Protocol):
    """The service that clears away what tools and their sources keep for a session."""

    async def end(self, session_id: str) -> None:
        """Forget a session's storage, and tell each source in use. A failure is reported."""


class Candidates(Protocol):
    """The tools that exist for a context. Show none of `tools`, which has the hidden ones too."""

    tools: Mapping[str, ToolInfo]

    async def first(
        self,
        names: Iterable[str],
        limit: int,
        context: ToolContext,
        admits: Callable[[ToolInfo], bool] | None = None,
    ) -> list[ToolInfo]:
        """The first of `names` that `env.tools` would list, and that `admits` takes.

        `names` is read only as far as is needed, and before anything is awaited.
        """


class ToolCandidates(Protocol):
    """The service for a plugin that wants a few tools of a large catalog, such as by search."""

    def completed(self, context: ToolContext | None) -> ToolContext:
        """`context` as a listing takes it: with its principal, and what its `agent` adds."""

    async def candidates(self, context: ToolContext) -> Candidates:
        """The same object for as long as the tools are unchanged."""


class ToolPreview(Protocol):
    """The service that takes a call as far as policy's rules, and runs and records nothing."""

    async def pending(
        self, name: str, args: Mapping[str, Any], context: ToolContext | None = None
    ) -> PendingCall:
        """The call with its arguments as rules see them: validated, and with their defaults.

        Raises what the deny lists, the lookup or validation would. No rule is applied.
        """
