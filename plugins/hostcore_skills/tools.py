"""The tools with which a model loads a skill and reads its files. It never sees a folder."""

from __future__ import annotations

from base64 import b64encode
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from hostcore import HostcoreError, SkillError, ToolContext, ToolFailedError, ToolResult, tool
from hostcore.text import one_line

from .discovery import Scan, layers_of
from .resources import Resources
from .service import Reader

if TYPE_CHECKING:
    from hostcore import Env

_FILES_SHOWN = 200


def any_skill(env: Env) -> bool:
    """Whether a model has a skill to load. Every listing and call asks, so it stops at one."""
    return any(
        not (found.error or found.skill.hidden or env.policy.denial("skill", *found.names))
        for found in Scan(env, layers_of(env))
    )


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
    return "\n".join([section, "", "Its files, which skill_read reads:", *lines])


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
