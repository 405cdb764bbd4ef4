"""Whether this machine can make a sandbox, found by running a tool in one."""

from __future__ import annotations

from typing import TYPE_CHECKING

from hostcore import Finding, Tool, ToolContext

if TYPE_CHECKING:
    from hostcore import Env


def trial() -> None:
    """Nothing: it is enough that a worker gets this far."""


async def findings(env: Env) -> list[Finding]:
    from .host import NoSandboxError, run_confined

    try:
        await run_confined(env, Tool("trial", trial, safe=True), {}, ToolContext())
    except NoSandboxError as error:
        needing = [tool.name for _, tool in env.declared("tool") if tool.sandbox]
        message = f"The sandbox does not work. These tools need it: {', '.join(needing) or 'none'}."
        return [Finding(message, f"Cause: {error.reason}", "error" if needing else "warning")]
    return [Finding("The sandbox works.", level="ok")]
