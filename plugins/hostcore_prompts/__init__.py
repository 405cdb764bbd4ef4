"""Prompt templates, and the system prompt."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from hostcore import Check, Extension, Service, Setting, hookimpl, static


@hookimpl
@static
def hostcore_extend() -> Extension:
    from hostcore import PromptMembers

    from .service import PromptCatalog, checked, requests, summary

    methods = ("prompts", "prompt_catalog", "prompt_render", "system_prompt")
    return Extension(
        services=[
            Service(PromptMembers, PromptCatalog, methods=methods),
        ],
        options={"prompt_dirs": None},
        prepare={"prompt": checked},
        overview={"prompts": summary},
        requests=requests,
    )


@hookimpl
@static
def hostcore_settings_schema() -> list[Setting]:
    folders = {"type": "array", "items": {"type": "string", "minLength": 1}}
    return [
        Setting("prompts", [], "More folders of prompts, beside `prompts/`.", folders),
        Setting(
            "system",
            None,
            "A system prompt, in place of every AGENTS.md but the organisation's.",
            {"type": "string"},
        ),
    ]


@hookimpl
@static
def hostcore_commands() -> list[Callable[..., Any]]:
    from .cli import prompts, system_prompt

    return [prompts, system_prompt]


@hookimpl
@static
def hostcore_checks() -> list[Check]:
    from .service import findings

    return [Check("prompts", findings)]
