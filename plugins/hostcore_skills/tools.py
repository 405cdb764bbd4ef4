"""The tools with which a model loads a skill and reads its files. It never sees a folder."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from hostcore import HostcoreError, Skill, SkillError, ToolContext, ToolFailedError, tool
from hostcore.text import one_line

from .discovery import Scan, layers_of

if TYPE_CHECKING:
    from hostcore import Env

    from .resources import Resources

_FILES_SHOWN = 200


def any_skill(env: Env) -> bool:
    """Asked at every listing and call, so it reads no further than the first skill."""
    return any(
        not (found.error or found.skill.hidden or env.policy.denial("skill", *found.names))
        for found in Scan(layers_of(env))
    )


@contextmanager
def _without_paths(subject: str) -> Iterator[None]:
    try:
        yield
    except SkillError as error:
        raise ToolFailedError(f"{subject} {error.reason}") from None
    except HostcoreError as error:
        raise ToolFailedError(str(error)) from None


def _offered(env: Env, name: str) -> tuple[Skill, Resources]:
    from .library import Library
    from .resources import Resources

    with _without_paths(f"The skill {name!r} cannot be used until the user mends it. It"):
        skill = Library(env).get(name, hidden=False)
    return skill, Resources(env, skill)


@tool(safe=True, available=any_skill)
def skill_load(context: ToolContext, name: str | None = None) -> str:
    """Load a skill: instructions for one kind of task. Do so before a task that a skill describes.

    Args:
        name: The skill to load. Leave it out to list the skills.
    """
    if not name:
        with _without_paths("The user must mend a skill that"):
            return context.env.skill_catalog() or "There are no skills."
    skill, resources = _offered(context.env, name)
    section: str = context.env.skill_section(skill)
    if not (paths := resources.paths()):
        return section
    lines = [f"- {one_line(path)}" for path in paths[:_FILES_SHOWN]]
    lines += [f"({len(paths) - _FILES_SHOWN:,} more)"] if paths[_FILES_SHOWN:] else []
    return "\n".join([section, "", "Its files, which skill_read reads:", *lines])


@tool(safe=True, available=any_skill)
def skill_read(context: ToolContext, name: str, path: str) -> str:
    """Read a text file that comes with a skill.

    Args:
        name: The skill.
        path: The file, relative to the skill, such as references/api.md.
    """
    _, resources = _offered(context.env, name)
    with _without_paths(f"The file {path!r}"):
        return resources.read(path)
