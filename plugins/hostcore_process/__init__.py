"""Child processes that get only the variables meant for them, and never outlive the host."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from hostcore import Extension, Service, Setting, hookimpl, static


@hookimpl
@static
def hostcore_extend() -> Extension:
    from hostcore import ProcessMembers

    from .service import MEMBERS, Processes

    return Extension(services=[Service(ProcessMembers, Processes, methods=MEMBERS)])


@hookimpl
@static
def hostcore_settings_schema() -> list[Setting]:
    name = {"pattern": r"^[^=\s]+$", "patternErrorMessage": "is not a variable's name"}
    names = {"type": "array", "items": {"type": "string", **name}}
    return [
        Setting(
            "child_env.allow",
            [],
            "More variables that child processes get: names or globs. Layers add up.",
            names,
        ),
        Setting(
            "child_env.block",
            [],
            "More variables that child processes never inherit: names or globs. Layers add up.",
            names,
        ),
    ]


@hookimpl
@static
def hostcore_commands() -> list[Callable[..., Any]]:
    from .cli import execute

    return [execute]
