"""Running forged code in pydantic-monty's worker processes, and nowhere else."""

from __future__ import annotations

import asyncio
import json
import keyword
import os
import signal
import threading
from collections.abc import Callable, Coroutine, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import nullcontext, suppress
from contextvars import ContextVar, copy_context
from typing import TYPE_CHECKING, Any, TypeAlias

from hostcore import EnvClosedError, MissingExtraError, ToolFailedError, ToolTimeoutError
from hostcore.schemas import check_data

from .states import FAILURES

if TYPE_CHECKING:
    from pydantic_monty import Monty, MontyError, ResourceLimits

    from hostcore import Env

CallTool: TypeAlias = Callable[[str, Any], Coroutine[Any, Any, Any]]

MAX_RUNNING = 32
_MAX_WORKERS = 16 * MAX_RUNNING
# Code that other code calls takes no turn of its own, or the callers could use them all up.
_has_turn = ContextVar("has_turn", default=False)

# Values cross as JSON text, so that a huge or tangled one meets the limits inside the sandbox.
_PRELUDE = """
import json as _json
_type = type
def call_tool(name, args=None):
    return _json.loads(_host(name, _json.dumps(args or {}, allow_nan=False)))
"""
_CALL = """
_result = run(**_json.loads(_args))
_json.dumps(await _result if _type(_result).__name__ == "coroutine" else _result, allow_nan=False)
"""


def _prelude(tools: list[str]) -> str:
    names = (n for n in tools if n.isidentifier() and not keyword.iskeyword(n) and n != "call_tool")
    return _PRELUDE + "".join(f"def {n}(**args): return call_tool({n!r}, args)\n" for n in names)


class Interpreter:
    """Monty's sync pool, running code on threads. Its async pool can abort an exiting process."""

    def __init__(self, env: Env) -> None:
        self._settings = env.settings_store
        self._pool: Monty | None = None
        self._threads = ThreadPoolExecutor(_MAX_WORKERS, "hostcore-forge-code")
        self._room = asyncio.Semaphore(MAX_RUNNING)
        self._deadlines: dict[_Run, asyncio.Timeout] = {}
        self._is_closed = False

    def _check_open(self) -> None:
        if self._is_closed:
            raise EnvClosedError("Forged code cannot run on: its Env closed. Open a new one.")

    def _open_pool(self) -> Monty:
        self._check_open()
        if self._pool is None:
            try:
                from pydantic_monty import Monty
            except ImportError:
                raise MissingExtraError("A forged tool with `code`", "code") from None
            self._pool = Monty(min_processes=0, max_processes=_MAX_WORKERS).__enter__()
        return self._pool

    async def run(
        self, definition: Mapping[str, Any], args: Mapping[str, Any], call: CallTool
    ) -> Any:
        async def off_the_clock(name: str, values: Any) -> Any:
            """Call a tool with the code's clock stopped. The tool has a timeout of its own."""
            _has_turn.set(True)
            left = (deadline.when() or 0) - clock()
            self._reschedule(run, None)
            try:
                return await call(name, values)
            finally:
                self._reschedule(run, clock() + left)

        clock = asyncio.get_running_loop().time
        pool, run = self._open_pool(), _Run(definition, off_the_clock)
        seconds = self._settings.get("forge.code_seconds")
        limits: ResourceLimits = {
            "max_feed_duration_secs": seconds,
            "max_memory": int(self._settings.get("forge.code_megabytes")) << 20,
        }
        turn = nullcontext() if _has_turn.get() else self._room
        try:
            # Monty's own clock stops for sleeps.
            async with turn, asyncio.timeout(seconds) as deadline:
                self._check_open()
                self._deadlines[run] = deadline
                work = self._threads.submit(copy_context().run, run.execute, pool, limits, args)
                return await asyncio.wrap_future(work)
        except TimeoutError:
            if not deadline.expired():
                raise
            self._check_open()
            raise ToolTimeoutError(
                f"The tool {definition['name']!r} passed its time limit of {seconds:g} s "
                "(forge.code_seconds)."
            ) from None
        finally:
            self._deadlines.pop(run, None)
            run.stop()

    def _reschedule(self, run: _Run, when: float | None) -> None:
        if (deadline := self._deadlines.get(run)) and not deadline.expired():
            deadline.reschedule(0 if self._is_closed else when)

    def close(self) -> None:
        self._is_closed = True
        # A definition's tests are no tool call, so nothing else stops them.
        for run in self._deadlines:
            self._reschedule(run, 0)
        self._threads.shutdown(wait=False)
        if self._pool:
            self._pool.__exit__(None, None, None)


class _Run:
    """One call. `stop` runs on the loop, and the rest on the call's thread."""

    def __init__(self, definition: Mapping[str, Any], call: CallTool) -> None:
        self._definition = definition
        self._tools: list[str] = definition.get("tools", [])
        self._call = call
        self._loop = asyncio.get_running_loop()
        self._lock = threading.Lock()
        self._stopped = threading.Event()
        self._worker: int | None = None
        self._calling: Future[Any] | None = None
        self._refusal: Exception | None = None

    def stop(self) -> None:
        with self._lock:
            self._stopped.set()
            if self._calling:
                self._calling.cancel()
            if self._worker:
                with suppress(OSError):
                    os.kill(self._worker, signal.SIGTERM)

    def execute(self, pool: Monty, limits: ResourceLimits, args: Mapping[str, Any]) -> Any:
        from pydantic_monty import MontyError

        try:
            result = json.loads(self._feed(pool, limits, args))
            check_data([result])
        except (MontyError, ValueError, TypeError, RecursionError) as error:
            reason = _described(error) if isinstance(error, MontyError) else error
            name = self._definition["name"]
            raise self._refusal or ToolFailedError(f"The tool {name!r} failed: {reason}") from None
        if self._refusal:
            raise self._refusal
        return result

    def _feed(self, pool: Monty, limits: ResourceLimits, args: Mapping[str, Any]) -> Any:
        code = self._definition["code"]
        options: dict[str, Any] = {
            "external_lookup": {"_host": self._call_tool},
            "os": self._only_sleep,
            "print_callback": lambda *_: None,
        }
        with pool.checkout(limits=limits, os_policy={"sleep": "call_host"}) as session:
            with self._lock:
                if self._stopped.is_set():
                    return "null"
                self._worker = session.worker_pid
            try:
                session.feed_run(_prelude(self._tools), inputs={"_args": json.dumps(args)})
                session.feed_run(f"{code}\nNone", **options)
                return session.feed_run(_CALL, **options)
            finally:
                # From here on the worker may serve another call.
                with self._lock:
                    self._worker = None

    def _only_sleep(self, *, name: str, args: tuple[Any, ...], **_: Any) -> Any:
        from pydantic_monty import NOT_HANDLED

        if name not in ("time.sleep", "asyncio.sleep"):
            return NOT_HANDLED
        self._stopped.wait(min(args[0], threading.TIMEOUT_MAX))
        return None

    def _call_tool(self, name: object, args: str) -> str:
        if not isinstance(name, str) or name not in self._tools:
            raise PermissionError("this code may call only the tools that it lists under `tools`")
        values = json.loads(args)

        with self._lock:
            if self._refusal or self._stopped.is_set():
                raise RuntimeError("this call has been stopped")
            self._calling = asyncio.run_coroutine_threadsafe(self._call(name, values), self._loop)
        try:
            return json.dumps(self._calling.result())
        except Exception as error:
            if not isinstance(error, FAILURES):
                self._refusal = error
            raise RuntimeError(str(error)) from None


def _described(error: MontyError) -> str:
    frames = error.traceback() if hasattr(error, "traceback") else []
    lines = [frame.line for frame in frames if frame.filename == "<python-input-1>"]
    if not lines and str(error) == "NameError: name 'run' is not defined":
        return "its code must define a function named `run`."
    return f"line {lines[-1]}: {error!s:.1000}" if lines else f"{error!s:.1000}"
