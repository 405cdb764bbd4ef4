"""The calls that a forged tool makes in turn, and the effect records of them."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING, Any

from hostcore import (
    EnvClosedError,
    ForgeStorageError,
    HostcoreError,
    MissingExtraError,
    RefusedError,
    ResultWithheldError,
    ToolCancelledError,
    ToolContext,
    ToolError,
    ToolFailedError,
    ToolNotFoundError,
    ToolRefusedError,
    ToolTimeoutError,
)

from .batches import new_effect
from .ledger import Ledger
from .scopes import ids_of

if TYPE_CHECKING:
    from hostcore import Env

_PASSED_ON = (ToolError, RefusedError, EnvClosedError, MissingExtraError, ForgeStorageError)
_REFUSALS = (RefusedError, ToolNotFoundError)
_END_UNKNOWN = (ToolTimeoutError, ToolCancelledError, ResultWithheldError)


class Steps:
    """One run's calls, which come one after another."""

    is_approved = True
    """False while the present call is known not to have passed its guards."""

    def __init__(self, env: Env, ledger: Ledger, id: str, name: str, context: ToolContext) -> None:
        self._env = env
        self._ledger = ledger
        self._caller = id, name
        self._context = context

    async def call(self, name: str, args: Any) -> Any:
        call = self._recorded
        with suppress(*_REFUSALS):  # The call is refused too, and only a call is logged.
            info = await self._env.tool_info(name, self._context)
            call = self._tool_call if info.safe and not info.read_only else call
        result = self._env.tool_result(await call(name, args))
        if result.structured is not None or not result.content:
            return result.structured
        only_text = all(block.get("type") == "text" for block in result.content)
        return result.text if only_text else [dict(block) for block in result.content]

    async def _recorded(self, name: str, args: Any) -> Any:
        effect = new_effect(*self._caller, name, *ids_of(self._context))
        self._ledger.note_effect(effect)
        await self._ledger.store()
        try:
            value = await self._tool_call(name, args)
        except BaseException as error:
            if isinstance(error, _REFUSALS) or not self.is_approved:
                self._ledger.note_effect(effect._replace(outcome="refused"))
            elif isinstance(error, Exception) and not isinstance(error, _END_UNKNOWN):
                self._ledger.note_effect(effect._replace(outcome="failed"))
            raise
        self._ledger.note_effect(effect._replace(outcome="succeeded"))
        return value

    async def _tool_call(self, name: str, args: Any) -> Any:
        """`tool_call`, with errors that still say failure or refusal at the outermost tool."""
        try:
            return await self._env.tool_call(name, args, self._context)
        except ResultWithheldError as error:
            raise ResultWithheldError(
                f"The tool {self._caller[1]!r} stopped after its call of {name!r}. {error}"
            ) from error
        except Exception as error:
            # `tool_call` wraps a tool's other errors, so those are a check hook's or a guard's.
            may_be_the_tools = self.is_approved and isinstance(error, HostcoreError)
            blames_the_tool = isinstance(error, ToolFailedError | ToolTimeoutError)
            if isinstance(error, _PASSED_ON) and (may_be_the_tools or not blames_the_tool):
                raise
            if may_be_the_tools:
                raise ToolFailedError(f"The tool {name!r} failed: {error}") from error
            raise ToolRefusedError(f"The call of {name!r} was refused: {error}") from error
