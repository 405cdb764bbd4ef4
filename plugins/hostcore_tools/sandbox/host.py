"""The host's side of a confined call. The worker's messages are JSON, and never trusted."""

from __future__ import annotations

import asyncio
import json
import os
import shutil
import sys
from contextlib import AsyncExitStack
from pathlib import Path
from tempfile import TemporaryFile
from typing import TYPE_CHECKING, Any

from hostcore import (
    ChildProcess,
    Finding,
    ProcessExitedError,
    ProcessMembers,
    Tool,
    ToolArgumentsError,
    ToolContext,
    ToolFailedError,
    ToolRefusedError,
    ToolResult,
    resolve,
)
from hostcore.text import inert

from ..results import jsonable
from . import bubblewrap, code, trial
from .writing import protected, uninterrupted

if TYPE_CHECKING:
    from hostcore import Env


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


class NoSandboxError(ToolRefusedError):
    """A sandboxed tool was refused, because it cannot be confined here."""

    def __init__(self, tool: Tool, reason: str) -> None:
        super().__init__(f"The tool {tool.name!r} runs only in a sandbox, and {reason}")
        self.reason = reason


def _program(env: Env, tool: Tool) -> str:
    if sys.platform != "linux":
        raise NoSandboxError(tool, "bubblewrap needs Linux. Use another tool.")
    if env.service(ProcessMembers, None) is None:
        raise NoSandboxError(tool, "that needs the plugin 'process'. See `hostcore plugins`.")
    # Never the project's own program of that name.
    folders = [f for f in os.get_exec_path() if os.path.isabs(f)]
    folders = [f for f in folders if not Path(f).resolve().is_relative_to(env.folder)]
    if program := shutil.which("bwrap", path=os.pathsep.join(folders)):
        return program
    raise NoSandboxError(tool, "bubblewrap is not installed. Install the package `bubblewrap`.")


async def run_confined(env: Env, tool: Tool, args: dict[str, Any], context: ToolContext) -> Any:
    project, (home, *own) = env.folder, bubblewrap.private_folders(env)
    if home.is_relative_to(project) or any(map(project.is_relative_to, (*own, *code.prefixes()))):
        raise NoSandboxError(
            tool,
            f"the project {project} holds the home folder, or lies in hostcore's or Python's own. "
            "Open a project in a folder of its own.",
        )
    program, address = _program(env, tool), code.address_of(resolve(tool.fn))
    variables, private = bubblewrap.variables(env, tool), [home, *own]
    async with AsyncExitStack() as stack:
        info, mounts = stack.enter_context(TemporaryFile()).fileno(), None  # noqa: SIM115
        if not tool.safe:
            mounts = await stack.enter_async_context(
                protected(env, tool, [address.file, *private], info)
            )
        words = bubblewrap.arguments(tool, address, project, private, mounts, variables)
        listed = ["--info-fd", str(info), *await asyncio.to_thread(list, words)]
        child = await env.spawn(program, listed, cwd="/", env=variables, pass_fds=[info])
        try:
            job = {
                "name": tool.name,
                "raw": tool.raw,
                "address": [address.module, address.attribute, address.file.name, address.loose],
                "args": args,
                "context": {field: getattr(context, field) for field in _PASSED},
                "principal": context.principal,
                "can_ask": context.on_ask is not None,
            }
            result = await _converse(child, tool, job, context)
        finally:
            await uninterrupted(child.kill(grace=0))
    if child.stderr_tail and sys.stderr:
        sys.stderr.write(inert(child.stderr_tail))
    return result


async def _converse(
    child: ChildProcess, tool: Tool, job: dict[str, Any], context: ToolContext
) -> Any:
    async def send(message: object) -> None:
        await child.write(json.dumps(jsonable(message)).encode() + b"\n")

    if not await child.readline():
        said = (await child.wait()).stderr_tail.strip()[-1000:]
        raise NoSandboxError(tool, f"bubblewrap cannot make one here: {said}")
    await send(job)
    while line := await child.readline():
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
            case "value":
                return values[0]
            case "content":
                return ToolResult(*values)
            case "declined":
                return NotImplemented
            case "arguments":
                raise ToolArgumentsError(str(values[0]))
            case "failed":
                raise ToolFailedError(str(values[0]), values[1] and ToolResult(*values[1]))
    ended = ProcessExitedError("Its worker", await child.wait())
    raise ToolFailedError(f"The tool {tool.name!r} gave no result. {ended}")


async def findings(env: Env) -> list[Finding]:
    try:
        await run_confined(env, Tool("trial", trial, safe=True), {}, ToolContext())
    except NoSandboxError as error:
        needing = [tool.name for _, tool in env.declared("tool") if tool.sandbox]
        message = f"The sandbox does not work. These tools need it: {', '.join(needing) or 'none'}."
        return [Finding(message, f"Cause: {error.reason}", "error" if needing else "warning")]
    return [Finding("The sandbox works.", level="ok")]
