"""A forged tool's states, and the rules for who may change them."""

from __future__ import annotations

import json
from datetime import UTC, datetime
from typing import Any, NamedTuple

from hostcore import (
    ForgedTool,
    ForgeError,
    ForgeState,
    ToolArgumentsError,
    ToolFailedError,
    ToolRefusedError,
    ToolTimeoutError,
)
from hostcore.text import one_line
from hostcore_hookspecs.api.forge import ForgeSetter, ForgeStatus

MAX_REASON_LENGTH = 1000
MOST_DAYS = 36500
MISSING_TOOL = "missing tool: "

FAILURES = (ToolFailedError, ToolArgumentsError, ToolTimeoutError)
"""What counts against a tool. Any other error is a refusal, which says nothing about it."""


def timestamp(moment: datetime) -> str:
    return moment.astimezone(UTC).isoformat(timespec="microseconds")


def now() -> str:
    return timestamp(datetime.now(UTC))


def check_setter(setter: ForgeSetter) -> None:
    if setter not in ("host", "library"):
        raise ForgeError(f"A change is made by the 'host' or the 'library', not by {setter!r}.")


def new_state(status: ForgeStatus, reason: str, set_by: ForgeSetter) -> ForgeState:
    if status not in ("active", "suspended", "demoted"):
        raise ForgeError(f"There is no state {status!r}. Use active, suspended or demoted.")
    check_setter(set_by)
    if len(reason) > MAX_REASON_LENGTH:
        reason = f"{reason[: MAX_REASON_LENGTH - 1]}…"
    return ForgeState(status, one_line(reason), set_by, now())


def encoded_request(request: Any) -> Any:
    try:
        return (
            request if request is ... or request is None else json.dumps(request, allow_nan=False)
        )
    except (TypeError, ValueError) as error:
        raise ForgeError(f"A state's request must be JSON data: {error}.") from None


def removed() -> ForgeState:
    """The state that a removed tool reads as."""
    return new_state("demoted", "removed", "host")


def refusal(name: str, tool: ForgedTool | None) -> ToolRefusedError:
    what = f"is {state_text(tool.state)}" if tool else "was removed"
    return ToolRefusedError(f"The forged tool {name!r} {what}. Use another tool.")


def state_text(state: ForgeState) -> str:
    return state.status + (f" ({state.reason})" if state.reason else "")


def waits_for_a_tool(state: ForgeState) -> bool:
    """Whether the library suspended the tool for a missing step tool, which it lifts by itself."""
    return _is_library_suspension(state) and state.reason.startswith(MISSING_TOOL)


def _is_library_suspension(state: ForgeState) -> bool:
    return state.status == "suspended" and state.set_by == "library"


class StateChange(NamedTuple):
    """A state that someone asks for. `request` is JSON text, None to clear, or `...` to keep."""

    state: ForgeState
    if_state: ForgeState | None = None
    request: Any = ...

    def may_replace(self, current: ForgeState) -> bool:
        """Whether `if_state` matches, and the library is not overruling the host."""
        if self.if_state and _identity(self.if_state) != _identity(current):
            return False
        return (
            self.state.set_by == "host"
            or current.status == "active"
            or _is_library_suspension(current)
        )


def _identity(state: ForgeState) -> tuple[object, ...]:
    return state.status, state.set_by, state.at, state.revision


def with_state(tool: ForgedTool, state: ForgeState) -> ForgedTool:
    usage = tool.usage._replace(confidence=0.0) if state.status == "demoted" else tool.usage
    return tool._replace(state=state._replace(request=tool.state.request), usage=usage)
