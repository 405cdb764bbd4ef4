"""The tools with which a model loads a skill and reads or runs its files. It sees no folder."""

from __future__ import annotations

from base64 import b64encode
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from hostcore import HostcoreError, SkillError, Tool, ToolContext, ToolFailedError, ToolResult, tool
from hostcore.text import one_line

from .resources import Resources
from .scripts import (
    NO_SCRIPTS,
    RUN_TOOL,
    any_script,
    has_own_name,
    offered_skills,
    sandbox_works,
    scripts_of,
)
from .service import Reader

if TYPE_CHECKING:
    from hostcore import Env

_FILES_SHOWN = 200


def any_skill(env: Env) -> bool:
    """Whether a model has a skill to load. Every listing and call asks, so it stops at one."""
    return next(offered_skills(env), None) is not None


@contextmanager
def _as_tool_failure() -> Iterator[None]:
    try:
        yield
    except SkillError as error:  # From a strict listing. Its text has a path.
        raise ToolFailedError(f"The user must mend a skill that {error.reason}") from None
    except HostcoreError as error:
        raise ToolFailedError(str(error)) from None


@tool(safe=True, available=any_skill)
def skill_load(context: ToolContext, name: str | None = None) -> str:
    """Load a skill: instructions for one kind of task. Do so before a task that a skill describes.

    Args:
        name: The skill to load. Leave it out to list the skills.
    """
    reader = Reader(context.env, context, for_model=True)
    with _as_tool_failure():
        if not name:
            return reader.catalog() or "There are no skills."
        body = reader.text(name)
    skill = reader.skill(name)
    section: str = context.env.skill_section(skill._replace(body=body))
    if not (paths := Resources(context.env, skill).paths()):
        return section
    lines = [f"- {one_line(path)}" for path in paths[:_FILES_SHOWN]]
    lines += [f"({len(paths) - _FILES_SHOWN:,} more)"] if paths[_FILES_SHOWN:] else []
    if _may_run(context) and any(scripts_of(context.env, skill)) and sandbox_works(context.env):
        lines += ["", f"To run one of its scripts, call {RUN_TOOL} with its path from this list."]
    return "\n".join([section, "", "Its files, which skill_read reads:", *lines])


def _may_run(context: ToolContext) -> bool:
    env = context.env
    if context.safe or context.extra.get(NO_SCRIPTS) or env.policy.denial("tool", RUN_TOOL):
        return False
    return has_own_name(env) and not env.settings_store.get("tool_calls.trusted_only")


@tool(safe=True, available=any_skill)
def skill_read(context: ToolContext, name: str, path: str) -> str | ToolResult:
    """Read a text file or an image that comes with a skill.

    Args:
        name: The skill.
        path: The file, relative to the skill, such as references/api.md or ../other/api.md.
    """
    with _as_tool_failure():
        content = Reader(context.env, context, for_model=True).content(name, path)
    if isinstance(content, str):
        return content
    data = b64encode(content.data).decode()
    return ToolResult([{"type": "image", "data": data, "mimeType": content.mime_type}])


async def _run(args: Mapping[str, Any], context: ToolContext) -> str:
    from .running import run

    return await run(args, context)


_TEXT = {"type": "string"}
_SKILL_RUN = Tool(
    RUN_TOOL,
    _run,
    "Run a script that comes with a skill, in the project's folder and with no network.",
    {
        "type": "object",
        "properties": {
            "name": {**_TEXT, "description": "The skill."},
            "script": {**_TEXT, "description": "Its path in the skill, such as scripts/check.py."},
            "args": {"type": "array", "items": _TEXT, "description": "Its arguments."},
        },
        "required": ["name", "script"],
        "additionalProperties": False,
    },
    available=any_script,
    raw=True,
    takes_null=True,
)


class ScriptTool:
    """The source of `skill_run`. It is not declared, so that a user's tool can have that name."""

    def __init__(self, env: Env) -> None:
        pass

    async def list_tools(self, context: ToolContext) -> list[Tool]:
        return [] if context.extra.get(NO_SCRIPTS) else [_SKILL_RUN]

    async def find_tool(self, name: str, context: ToolContext) -> Tool | None:
        return _SKILL_RUN if name == RUN_TOOL and not context.extra.get(NO_SCRIPTS) else None
