"""The tool catalog, and the steps of a tool call."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from hostcore import Check, Events, Extension, Service, Setting, hookimpl, static

EVENTS = Events("TOOL_ADDED", "TOOL_REMOVED", "TOOL_STATUS_CHANGED")

_METHODS = (
    "tools",
    "tool_info",
    "tool_call",
    "tool_call_batch",
    "tool_result",
    "tool_add",
    "tool_remove",
    "tools_changed",
    "tools_rescan",
    "tool_storage_clear",
)


# The extension is resolved at every open that has a tool to prepare, so it names light functions.
def _service(env: Any) -> object:
    from .service import Tools

    return Tools(env)


def _sessions(env: Any) -> object:
    from .service import Sessions

    return Sessions(env)


def _for_plugins(env: Any) -> object:
    """The `ToolPreview` and the `ToolCandidates`, which have no `close`."""
    from types import SimpleNamespace

    from hostcore import ToolMembers

    tools = env.service(ToolMembers)
    return SimpleNamespace(
        pending=tools.pending, completed=tools.completed, candidates=tools.candidates
    )


async def _findings(env: Any) -> Any:
    from .sandbox.host import findings

    return await findings(env)


def _scripts(env: Any) -> object:
    from .sandbox.scripts import Scripts

    return Scripts(env)


async def _summary(env: Any) -> Any:
    from hostcore import Summary

    return Summary(list(await env.tools()), "none. Install a tool bundle.")


@hookimpl
@static
def hostcore_extend() -> Extension:
    from hostcore import ToolMembers, ToolSessions
    from hostcore_hookspecs.api.scripts import ScriptSandbox
    from hostcore_hookspecs.api.tools import ToolCandidates, ToolPreview

    from .definition import completed

    return Extension(
        services=[
            Service(ScriptSandbox, _scripts),
            Service(ToolMembers, _service, methods=_METHODS),
            Service(ToolSessions, _sessions),
            Service(ToolPreview, _for_plugins),
            Service(ToolCandidates, _for_plugins),
        ],
        events=EVENTS,
        prepare={"tool": completed},
        overview={"tools": _summary},
    )


@hookimpl
@static
def hostcore_settings_schema() -> list[Setting]:
    inside = {
        "type": "string",
        "pattern": r"^(?!/|~/|(.*/)?\.\.(/|$)|\.?/*$)",
        "patternErrorMessage": "is not a path inside the project, from its top and without `..`",
    }
    globs, limit = {"type": "array", "items": inside}, {"type": "integer", "minimum": 0}
    return [
        # No schema, since a plugin may have had this key first. `Profile.named` checks each.
        Setting(
            "profiles",
            None,
            "Named selections for --profile: include, exclude, safe, search, max_result_chars and "
            "model.",
        ),
        Setting(
            "tool_calls.timeout",
            600,
            "The seconds that a tool without a timeout of its own may take; 0 for no limit.",
            {"type": "number", "minimum": 0},
        ),
        Setting(
            "tool_calls.trusted_only",
            False,
            "Offer only the tools of hostcore, the overlays and the embedding program.",
            {"type": "boolean"},
        ),
        Setting(
            "sandbox.hide",
            [],
            "More files that sandboxed tools cannot read: globs from the project's top. "
            "Layers add up.",
            globs,
            project=True,
        ),
        Setting(
            "sandbox.show",
            [],
            "Hidden files that sandboxed tools may use after all: globs from the project's top.",
            globs,
        ),
        Setting(
            "sandbox.memory_mb",
            4096,
            "The megabytes of memory that a sandboxed call may use; 0 for no limit.",
            limit,
        ),
        Setting(
            "sandbox.processes",
            1024,
            "The processes and threads that a sandboxed call may have at once; 0 for no limit.",
            limit,
        ),
        Setting(
            "sandbox.files_mb",
            2048,
            "The megabytes that a sandboxed call may write, /tmp included; 0 for no limit.",
            limit,
        ),
    ]


@hookimpl
@static
def hostcore_checks() -> list[Check]:
    return [Check("sandbox", _findings)]


@hookimpl
@static
def hostcore_commands() -> list[Callable[..., Any]]:
    from .cli import tools

    return [tools]
