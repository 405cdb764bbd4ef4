"""Running a forged tool: its program, the tools that it calls, and counting the use."""

from __future__ import annotations

import asyncio
import json
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

from hostcore import (
    EnvClosedError,
    ForgedTool,
    ForgeError,
    ForgeStorageError,
    HostcoreError,
    MissingExtraError,
    PendingCall,
    RefusedError,
    ResultWithheldError,
    ToolCancelledError,
    ToolContext,
    ToolError,
    ToolFailedError,
    ToolNotFoundError,
    ToolRefusedError,
    ToolTimeoutError,
    schemas,
)
from hostcore.masking import masked_data

from .database import Database
from .definitions import TemplateFiller, UnresolvedError, arguments_schema, compiled, step_id
from .scopes import caller_of, ids_of
from .states import FAILURES, refusal, waits_for_a_tool
from .storage.batches import UseCounts, new_effect
from .usage import UsageBuffer

if TYPE_CHECKING:
    from jsonschema_rs import Validator

    from hostcore import Env

    from .interpreter import CallTool, Interpreter


class Program:
    """A definition that can be run: its steps or its code, its result's schema, and its tests."""

    def __init__(self, definition: Mapping[str, Any], interpreter: Interpreter) -> None:
        self.name: str = definition["name"]
        self._definition = definition
        self._interpreter = interpreter

    @cached_property
    def _defaults(self) -> dict[str, Any]:
        properties = self._definition["input_schema"].get("properties", {}).items()
        return {n: p["default"] for n, p in properties if isinstance(p, dict) and "default" in p}

    @cached_property
    def _output(self) -> Validator:
        return compiled(self._definition["output_schema"])

    async def run(self, args: Mapping[str, Any], call: CallTool) -> Any:
        args = {**self._defaults, **args}
        if "code" in self._definition:
            result = await self._interpreter.run(self._definition, args, call)
        else:
            result = await self._run_steps(args, call)
        if "output_schema" in self._definition:
            self._check_result(result)
        return result

    def _check_result(self, result: Any) -> None:
        try:
            schemas.check_data([result])
        except ValueError as error:
            raise self._failure(f"its result is not plain JSON: {error}") from None
        for misfit in self._output.iter_errors(result):
            raise self._failure(f"its result does not fit output_schema: {misfit.message:.300}")

    async def _run_steps(self, args: Mapping[str, Any], call: CallTool) -> Any:
        values: dict[str, Any] = {"input": args, "steps": {}}
        for number, step in enumerate(self._definition["steps"], 1):
            try:
                result = await call(
                    step["tool"], TemplateFiller(values).filled(step.get("input", {}))
                )
            except (UnresolvedError, *FAILURES) as error:
                raise self._failure(f"step {number}: {error}") from error
            values["prev"] = values["steps"][step_id(step)] = result
        try:
            return TemplateFiller(values).filled(self._definition.get("output", "$prev"))
        except UnresolvedError as error:
            raise self._failure(f"output: {error}") from None

    def _failure(self, reason: str) -> ToolFailedError:
        return ToolFailedError(f"The tool {self.name!r} failed: {reason}")

    async def test(self, call: CallTool) -> None:
        """Raise `ForgeError` at the first test case that does not pass."""
        arguments = compiled(arguments_schema(self._definition))
        cases = list(enumerate(self._definition["tests"], 1))
        for number, case in cases:
            for error in arguments.iter_errors(case["input"]):
                reason = f"has an input that does not fit input_schema: {error.message:.300}."
                raise self._not_admitted(number, reason)
        for number, case in cases:
            try:
                result = await self.run(case["input"], call)
            except ToolError as error:
                raise self._not_admitted(number, f"did not finish. {error}") from error
            # JSON's equality: 1 is 1.0, and is not true.
            if not compiled({"const": case["output"]}).is_valid(result):
                got, wanted = (json.dumps(v, ensure_ascii=False) for v in (result, case["output"]))
                raise self._not_admitted(number, f"gave {got:.500}, not {wanted:.500}.")

    def _not_admitted(self, number: int, reason: str) -> ForgeError:
        return ForgeError(f"{self.name!r} was not admitted: test {number} {reason}")


_PASSED_ON = (ToolError, RefusedError, EnvClosedError, MissingExtraError, ForgeStorageError)
_REFUSALS = (RefusedError, ToolNotFoundError)
_END_UNKNOWN = (ToolTimeoutError, ToolCancelledError, ResultWithheldError)


class Steps:
    """The tool calls that one run makes, one after another, and their effect records."""

    is_approved = True
    """False while the present call is known not to have passed its guards."""

    def __init__(
        self, env: Env, usage: UsageBuffer, id: str, name: str, context: ToolContext
    ) -> None:
        self._env = env
        self._usage = usage
        self._caller = id, name
        self._context = context

    async def call(self, name: str, args: Any) -> Any:
        try:
            info = await self._env.tool_info(name, self._context)
            call = self._tool_call if info.safe and not info.read_only else self._recorded
        except _REFUSALS:
            call = self._recorded  # It is refused too, but only a call reaches the activity log.
        result = await call(name, args)
        value = result.structured
        if value is None and result.content:
            only_text = all(block.get("type") == "text" for block in result.content)
            value = result.text if only_text else [dict(block) for block in result.content]
        # A model can write the steps, which could spell a credential in a way that no mask knows.
        return masked_data(value) if self._context.from_model else value

    async def _recorded(self, name: str, args: Any) -> Any:
        effect = new_effect(*self._caller, name, *ids_of(self._context))
        self._usage.note_effect(effect)
        await self._usage.store()
        try:
            value = await self._tool_call(name, args)
        except BaseException as error:
            if isinstance(error, _REFUSALS) or not self.is_approved:
                self._usage.note_effect(effect._replace(outcome="refused"))
            elif isinstance(error, Exception) and not isinstance(error, _END_UNKNOWN):
                self._usage.note_effect(effect._replace(outcome="failed"))
            raise
        self._usage.note_effect(effect._replace(outcome="succeeded"))
        return value

    async def _tool_call(self, name: str, args: Any) -> Any:
        """`tool_call`, with errors that still say failure or refusal at the outermost tool."""
        try:
            return await self._env.tool_call(name, args, self._context, as_result=True)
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


_CALLERS = "hostcore_forge.callers"


class _Stopwatch:
    """A tool's own time, which leaves out the time that guards take over its steps."""

    def __init__(self) -> None:
        self._started = time.perf_counter()
        self._paused: float | None = None

    @property
    def seconds(self) -> float:
        return (self._paused or time.perf_counter()) - self._started

    def pause(self) -> None:
        self._paused = self._paused or time.perf_counter()

    def resume(self) -> None:
        self._started, self._paused = time.perf_counter() - self.seconds, None


class Call(Steps):
    """One call of a forged tool. It stops when the tool is restricted, and counts as a use."""

    def __init__(self, runner: Runner, id: str, program: Program, context: ToolContext) -> None:
        callers: Mapping[str, _Stopwatch] = context.extra.get(_CALLERS, {})
        if id in callers:
            raise ToolFailedError(f"The tool {program.name!r} failed: it called itself.")
        self._id = id
        self._program = program
        self._database = runner.database
        self._clocks = {**callers, id: _Stopwatch()}
        self._is_over = False
        # The caller's guard stays in force, and is asked before this one.
        guard = context.guard and self._note_approval
        context = context.changed(extra={**context.extra, _CALLERS: self._clocks}, guard=guard)
        super().__init__(runner.env, runner.usage, id, program.name, context)

    async def run(self, args: Mapping[str, Any]) -> Any:
        try:
            if self._context.guard:
                await (
                    self._check_still_active()
                )  # A restriction may have come while a person decided.
            result = await self._program.run(args, self._step)
        except FAILURES:
            if self._context.remaining != 0 or self._ran_out_usual_timeout():
                await self._count(success=False)
            raise
        except asyncio.CancelledError:
            if self._context.remaining == 0 and self._ran_out_usual_timeout():
                self._note(success=False)
            raise
        finally:
            self._is_over = True
        await self._count(success=True)
        return result

    async def _step(self, name: str, args: Any) -> Any:
        await self._check_still_active()
        return await self.call(name, args)

    async def _tool_call(self, name: str, args: Any) -> Any:
        if self._context.guard is None:
            return await super()._tool_call(name, args)
        self.is_approved = False
        for clock in self._clocks.values():
            clock.pause()
        try:
            return await super()._tool_call(name, args)
        finally:
            self._resume_clocks()

    async def _note_approval(self, pending: PendingCall) -> bool:
        """A guard that only notes that the caller's guards have approved the step."""
        if not self._is_over:  # A task that some step left behind may still ask.
            await self._check_still_active()
            if pending.caller is None:
                self.is_approved = True
                self._resume_clocks()
        return True

    def _resume_clocks(self) -> None:
        for clock in self._clocks.values():
            clock.resume()

    async def _check_still_active(self) -> None:
        """Raise if the tool has been restricted or removed since the call began."""
        name = self._program.name
        tool = await self._database.named(name, *ids_of(self._context))
        if tool is None or tool.id != self._id:
            raise refusal(name, None)
        # Another process's lack of a step tool is no reason to stop half-way.
        if tool.state.status != "active" and not waits_for_a_tool(tool.state):
            raise refusal(name, tool)

    def _ran_out_usual_timeout(self) -> bool:
        """Whether a deadline was the usual one. A caller's shorter one is no fault of the tool."""
        usual: float = self._env.settings_store.get("tool_calls.timeout")
        return 0 < 0.9 * usual <= self._clocks[self._id].seconds

    def _note(self, success: bool) -> None:
        caller = "" if success else caller_of(self._context)
        use = UseCounts.one(success, self._clocks[self._id].seconds, caller)
        self._usage.note_use(self._id, use)

    async def _count(self, success: bool) -> None:
        """Store the use, but stop waiting before a slow database makes the call time out."""
        self._note(success)
        seconds = self._context.remaining
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds and seconds / 2):
                await self._usage.store()


class Runner:
    """The runner of one Env's forged tools and their tests."""

    def __init__(self, env: Env, database: Database, usage: UsageBuffer) -> None:
        self.env = env
        self.database = database
        self.usage = usage

    @cached_property
    def interpreter(self) -> Interpreter:
        from .interpreter import Interpreter

        return Interpreter(self.env)

    def function(self, tool: ForgedTool) -> Callable[[Mapping[str, Any], ToolContext], Any]:
        """The function that the catalog calls for `tool`."""
        program = Program(tool.definition, self.interpreter)

        async def run(args: Mapping[str, Any], context: ToolContext) -> Any:
            try:
                return await Call(self, tool.id, program, context).run(args)
            finally:
                self.usage.keep_if_closed()

        return run

    async def test(self, id: str, definition: Mapping[str, Any], context: ToolContext) -> None:
        """Run a definition's tests. They leave effect records, but count as no use."""
        steps = Steps(self.env, self.usage, id, definition["name"], context)
        try:
            await Program(definition, self.interpreter).test(steps.call)
        finally:
            if self.usage.unwritten:
                await self.usage.store()

    def close(self) -> None:
        if "interpreter" in vars(self):
            self.interpreter.close()
