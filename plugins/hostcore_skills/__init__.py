"""Agent Skills: found in layers, composed, and loaded into a model's context."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from hostcore import Check, Extension, Service, Setting, hookimpl, static


@hookimpl
@static
def hostcore_extend() -> Extension:
    from hostcore import SkillMembers, ToolSource
    from hostcore_hookspecs.api.skills import SkillAccess

    from .discovery import FrontMatterCache
    from .service import ModelAccess, SkillCatalog, checked, requests, summary
    from .tools import ScriptTool

    methods = [name for name in vars(SkillMembers) if name.startswith("skill")]
    return Extension(
        services=[
            Service(SkillMembers, SkillCatalog, methods=methods),
            Service(SkillAccess, ModelAccess),
            Service(FrontMatterCache),
            ToolSource(ScriptTool, fallback=True),
        ],
        options={"skill_dirs": None},
        prepare={"skill": checked},
        overview={"skills": summary},
        requests=requests,
    )


@hookimpl
@static
def hostcore_settings_schema() -> list[Setting]:
    folders = {"type": "array", "items": {"type": "string", "minLength": 1}}
    return [Setting("skills", [], "More folders of skills, beside `skills/`.", folders)]


@hookimpl
@static
def hostcore_tools() -> list[Callable[..., Any]]:
    from .tools import skill_load, skill_read

    return [skill_load, skill_read]


@hookimpl
@static
def hostcore_commands() -> list[Callable[..., Any]]:
    from .cli import skills

    return [skills]


@hookimpl
@static
def hostcore_checks() -> list[Check]:
    from .service import findings

    return [Check("skills", findings)]
