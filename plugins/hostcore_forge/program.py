"""Running one definition: its steps or its code, its result's schema, and its tests."""

from __future__ import annotations

import json
from collections.abc import Callable, Coroutine, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeAlias

from hostcore import (
    ForgeError,
    ToolArgumentsError,
    ToolError,
    ToolFailedError,
    ToolTimeoutError,
    schemas,
)

from .definitions import arguments_schema, compiled
from .references import Filling, UnresolvedError, step_id

if TYPE_CHECKING:
    from jsonschema_rs import Validator

    from .interpreter import Interpreter

CallTool: TypeAlias = Callable[[str, Any], Coroutine[Any, Any, Any]]

FAILURES = (ToolFailedError, ToolArgumentsError, ToolTimeoutError)
"""What counts against a tool. Any other error is a refusal, which says nothing about it."""


class Program:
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
                result = await call(step["tool"], Filling(values).filled(step.get("input", {})))
            except (UnresolvedError, *FAILURES) as error:
                raise self._failure(f"step {number}: {error}") from error
            values["prev"] = values["steps"][step_id(step)] = result
        try:
            return Filling(values).filled(self._definition.get("output", "$prev"))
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
