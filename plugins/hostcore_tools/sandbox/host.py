"""The host's side of a confined call. The worker's messages are JSON, and never trusted."""

from __future__ import annotations

import asyncio
import json
import math
import os
import shutil
import signal
import stat
import sys
import threading
from base64 import b64decode
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, closing, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast

from hostcore import (
    ChildProcess,
    Finding,
    HostcoreError,
    PluginError,
    ProcessExitedError,
    ProcessMembers,
    Tool,
    ToolArgumentsError,
    ToolContext,
    ToolFailedError,
    ToolRefusedError,
    ToolResult,
    Uses,
    resolve,
)
from hostcore.files import inside
from hostcore.text import inert, one_line
from hostcore.threads import in_thread

from ..results import Base64, base64_of, jsonable
from . import bubblewrap, code, hiding, places, trial
from .applying import Outcome, apply, stage
from .bubblewrap import ExtraMounts
from .changes import Changes
from .layer import Layer, Method
from .limits import Limits, Monitor, OverLimitError
from .protection import Protection, outermost

if TYPE_CHECKING:
    from hostcore import Env

    from ..running import Call


_PASSED = (
    "safe",
    "from_model",
    "selector",
    "client",
    "session_id",
    "agent_id",
    "deadline",
    "storage",
)
_MOST_NAMED = 10
_T = TypeVar("_T")


class NoSandboxError(ToolRefusedError):
    """A sandboxed tool was refused, because it cannot be confined here."""

    def __init__(self, tool: Tool, reason: str) -> None:
        super().__init__(f"The tool {tool.name!r} runs only in a sandbox, and {reason}")
        self.reason = reason


def program_outside(env: Env, name: str) -> str | None:
    """A program on PATH, but never the project's own of that name."""
    folders = [f for f in os.get_exec_path() if os.path.isabs(f)]
    folders = [f for f in folders if not Path(f).resolve().is_relative_to(env.folder)]
    return shutil.which(name, path=os.pathsep.join(folders))


def _program(env: Env, tool: Tool) -> str:
    if sys.platform != "linux":
        raise NoSandboxError(tool, "bubblewrap needs Linux. Use another tool.")
    if env.service(ProcessMembers, None) is None:
        raise NoSandboxError(tool, "that needs the plugin 'process'. See `hostcore plugins`.")
    if program := program_outside(env, "bwrap"):
        return program
    raise NoSandboxError(tool, "bubblewrap is not installed. Install the package `bubblewrap`.")


def _cause_and_fix(said: str, project: Path) -> str:
    if "cannot mount overlay" not in said:
        return (
            f"bubblewrap cannot make one here: {said}. It needs user namespaces. Allow them in "
            "the sysctl user.max_user_namespaces, in an AppArmor profile for bwrap, or in the "
            "container's options. If only its child may not mount, bubblewrap 0.11 does without."
        )
    return (
        f"no copy-on-write layer can be put over {project}: {said}. That needs Linux 5.11, and a "
        "project with nothing mounted inside it, on a file system such as ext4, XFS or Btrfs. Move "
        "the project or the mount, or use a tool that only reads."
    )


async def run_confined(
    env: Env,
    tool: Tool,
    args: dict[str, Any],
    context: ToolContext,
    extras: ExtraMounts | None = None,
) -> Any:
    call = ConfinedCall(env, tool, extras)
    async with AsyncExitStack() as stack:
        if not tool.safe:
            lock = os.open(env.folder, os.O_RDONLY)
            stack.callback(os.close, lock)
            await _take_turn(lock)
        layer = Layer(env.folder, call.store, may_write=not tool.safe)
        stack.push_async_callback(lambda: _uninterrupted(in_thread(layer.close)))
        try:
            kind, *values = await call.run(layer, args, context)
            outcome = Outcome({}) if tool.safe else await call.apply(layer, context)
        except OverLimitError as error:
            raise ToolFailedError(
                f"The tool {tool.name!r} {error}. Nothing in the project was changed."
            ) from None
    if outcome.held:
        env.report(held := _held_back(tool, outcome))
        said = values[0] if values and kind != "content" else None
        raise ToolFailedError(f"{held}\nThe tool gave: {said}" if said else held)
    match kind:
        case "value":
            return values[0]
        case "bytes":
            return Base64(values[0])
        case "content":
            return ToolResult(*values)
        case "declined":
            return NotImplemented
        case "arguments":
            raise ToolArgumentsError(str(values[0]))
        case "failed" if str(values[0]).endswith("MemoryError"):
            values[0] = f"{values[0]}. The setting `sandbox.memory_mb` limits its memory."
    raise ToolFailedError(str(values[0]), values[1] and ToolResult(*values[1]))


class ConfinedCall:
    """One call of a sandboxed tool: running its worker, and applying what that wrote."""

    def __init__(self, env: Env, tool: Tool, extras: ExtraMounts | None = None) -> None:
        self._extras = extras or ExtraMounts()
        project, (home, *own) = env.folder, bubblewrap.private_folders(env)
        ours = (*own, *code.prefixes())
        if home.is_relative_to(project) or any(map(project.is_relative_to, ours)):
            raise NoSandboxError(
                tool,
                f"the project {project} holds the home folder, or lies in hostcore's or Python's "
                "own. Open a project in a folder of its own.",
            )
        if code.has_changed(resolve(tool.fn)):
            raise PluginError(
                f"The file of the tool {tool.name!r} has changed since it was loaded, as in an "
                "upgrade. Restart this program to use it."
            )
        self._env, self._tool, self._project, self._private = env, tool, project, [home, *own]
        self.program, self._address = _program(env, tool), code.address_of(resolve(tool.fn))
        top = project.stat()
        if not tool.safe and top.st_mode & stat.S_ISGID and top.st_gid != os.getgid():
            raise NoSandboxError(
                tool,
                f"the files of {project} belong to the group {top.st_gid}, but a sandbox can "
                "change only those of your primary group. Switch to it first, with `newgrp`.",
            )
        self._variables, self._limits = bubblewrap.variables(env, tool), Limits.of(env)
        data = env.paths.data
        self.store = data / "sandbox" if data and not inside(data, project) else None

    def _arguments(self, layer: Layer) -> list[str | Path]:
        env, tool, project = self._env, self._tool, self._project
        hidden, read_only = hiding.hidden(env), []
        if not tool.safe:
            trusted = [*places.code_places(env), *places.configured_places(env), self._address.file]
            self._protection = Protection(project, [*trusted, *self._private, *hidden])
            read_only = self._protection.existing()
        ends = (Path(os.path.realpath(path)) for path in hidden if os.path.exists(path))
        masked = outermost(end for end in ends if project in end.parents)
        inner = bubblewrap.inner_arguments(
            *(tool, self._address, project, layer, self._private),
            *(read_only, masked, self._variables, self._extras),
        )
        outer = [*bubblewrap.outer_arguments(tool, project, self._limits, layer), self.program]
        return [*outer, *inner] if layer.method == "nested" else [*inner]

    async def _start(self, layer: Layer) -> ChildProcess:
        """A worker that waits for its job, confined by the first method that the system allows."""
        methods: list[Method] = ["nested", "overlay"]
        if self._tool.safe:
            methods.append("bind")
        errors, channel = [], layer.channel.fileno()
        for method in methods:
            if method != layer.method:
                layer.switch_to(method)
            words = await in_thread(partial(self._arguments, layer))
            child = await self._env.spawn(
                self.program, words, cwd="/", env=self._variables, pass_fds=[channel]
            )
            try:
                if await child.readline():
                    return child
                errors.append((await child.wait()).stderr_tail.strip()[-1000:].removesuffix("."))
            except BaseException:
                await _uninterrupted(_end(child, None))
                raise
        said = "; ".join(dict.fromkeys(errors))
        raise NoSandboxError(self._tool, _cause_and_fix(said, self._project))

    async def run(self, layer: Layer, args: dict[str, Any], context: ToolContext) -> list[Any]:
        """The worker's last message. All its processes have ended by then."""
        tool, address, monitor = self._tool, self._address, None
        redact = self._env.service(Uses).redact
        job = {
            "name": tool.name,
            "raw": tool.raw,
            "address": [address.module, address.attribute, address.file.name, address.loose],
            "args": args,
            "context": {field: getattr(context, field) for field in _PASSED},
            "principal": context.principal,
            "can_ask": context.on_ask is not None,
            "rlimits": self._limits.rlimits(),
            # What the worker puts around the base64 of bytes, which would hide them from redaction.
            "mark": f"<{os.urandom(8).hex()}>" if redact else "",
        }
        child = await self._start(layer)
        try:
            layer.receive()
            monitor = Monitor(self._limits, layer, partial(child.send_signal, signal.SIGKILL))
            monitor.start()
            message = await _converse(child, tool, job, context, redact)
        except (HostcoreError, ValueError):
            # A worker that the monitor has killed may break off anywhere.
            if monitor and monitor.error:
                raise monitor.error from None
            raise
        finally:
            await _uninterrupted(_end(child, monitor))
        if monitor.error:
            raise monitor.error
        if child.stderr_tail and sys.stderr:
            sys.stderr.write(inert(child.stderr_tail))
        return message

    async def apply(self, layer: Layer, context: ToolContext) -> Outcome:
        stop, name, project = threading.Event(), self._tool.name, self._project

        def prepare() -> tuple[Changes, Path | None]:
            self._limits.check_files(layer.size())
            top = layer.read()
            # A sparse file or a hard link takes its whole size in the project.
            self._limits.check_files(top.size)
            changes = Changes(project, layer, top, self._protection)
            return changes, stage(project, layer, changes, stop) if changes.files else None

        task: asyncio.Task[Outcome] | None = None
        try:
            changes, staged = await _uninterrupted(in_thread(prepare), stop.set)
            # From here the project changes, so a timeout could no longer say that it has not.
            cast("Call", context.call).watch.due = math.inf
            task = asyncio.ensure_future(in_thread(partial(apply, project, changes, staged)))
            return await _uninterrupted(task)
        except (OSError, RecursionError) as error:
            cause = error.strerror if isinstance(error, OSError) else "Folders nested too deeply"
            raise ToolFailedError(
                f"What the tool {name!r} wrote cannot be applied: {cause}. Nothing in the project "
                "was changed."
            ) from error
        except asyncio.CancelledError:
            if task and not task.cancelled() and not task.exception():
                self._env.report(
                    _held_back(self._tool, task.result())
                    if task.result().held
                    else f"The tool {name!r} was stopped too late: its changes were applied."
                )
            raise


async def _end(child: ChildProcess, monitor: Monitor | None) -> None:
    try:
        await child.kill(grace=0)
    finally:
        if monitor:
            monitor.ended.set()
            await in_thread(monitor.join)


def _held_back(tool: Tool, outcome: Outcome) -> str:
    lines = [f"Some changes of the tool {tool.name!r} were not applied; all others were."]
    for reason in dict.fromkeys(outcome.held.values()):
        paths = sorted(path or "." for path, why in outcome.held.items() if why == reason)
        more = f" and {len(paths) - _MOST_NAMED} more" if len(paths) > _MOST_NAMED else ""
        named = one_line(", ".join(paths[:_MOST_NAMED]))
        lines.append(f"Left as it is, because {reason}: {named}{more}.")
    if outcome.kept:
        lines.append(f"The tool's versions are in {outcome.kept}")
    return " ".join(lines)


async def _take_turn(lock: int) -> None:
    """Across processes too, so that two calls that change one file both succeed."""
    import fcntl

    while True:
        with suppress(BlockingIOError):
            return fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        await asyncio.sleep(0.02)


async def _uninterrupted(work: Awaitable[_T], hurry: Callable[[], None] = lambda: None) -> _T:
    """Finish `work`, and only then give way to a cancellation."""
    task, interruption = asyncio.ensure_future(work), None
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError as error:
            interruption = error
            hurry()
    if interruption:
        if not task.cancelled():
            task.exception()  # Or asyncio would log it.
        raise interruption
    return task.result()


async def _converse(
    child: ChildProcess,
    tool: Tool,
    job: dict[str, Any],
    context: ToolContext,
    redact: Callable[[Any], Any] | None,
) -> list[Any]:
    async def send(message: object) -> None:
        await child.write(json.dumps(jsonable(message)).encode() + b"\n")

    await send(job)
    while line := await child.readline():
        if redact and (mark := job["mark"].encode()) in line:
            line = await in_thread(partial(_with_clean_bytes, line, mark, redact))
        kind, *values = json.loads(line)
        match kind:
            case "status":
                context.status_set(*values)
            case "progress":
                context.progress(*values)
            case "ask":
                await send(await context.ask(str(values[0]), values[1], url=values[2]))
            case "storage" if context.storage is not None:
                for key in values[1]:
                    context.storage.pop(key, None)
                context.storage.update(values[0])
            case "value" | "bytes" | "content" | "declined" | "arguments" | "failed":
                return [kind, *values]
    ended = ProcessExitedError("Its worker", await child.wait())
    raise ToolFailedError(f"The tool {tool.name!r} gave no result. {ended}")


def _with_clean_bytes(line: bytes, mark: bytes, redact: Callable[[Any], Any]) -> bytes:
    parts = line.split(mark)
    parts[1::2] = (base64_of(redact(b64decode(part))).encode() for part in parts[1::2])
    return b"".join(parts)


async def findings(env: Env) -> list[Finding]:
    """A call that may write, without its turn and with nothing applied."""
    try:
        call = ConfinedCall(env, Tool("trial", trial))
        with closing(Layer(env.folder, call.store, may_write=True)) as layer:
            await call.run(layer, {}, ToolContext())
    except NoSandboxError as error:
        needing = [tool.name for _, tool in env.declared("tool") if tool.sandbox]
        message = f"The sandbox does not work. These tools need it: {', '.join(needing) or 'none'}."
        return [Finding(message, f"Cause: {error.reason}", "error" if needing else "warning")]
    except OverLimitError as error:
        return [Finding(f"A sandboxed tool that does nothing {error}.", "Raise it.", "error")]
    return [Finding("The sandbox works.", level="ok")]
