"""`hostcore config`, `hostcore init`, the overview, and the settings of embedding programs."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from hostcore import Extension, Setting, hookimpl, static

from .projects import Pins, Sessions, project_name

if TYPE_CHECKING:
    from hostcore import Env, Summary

_PIN = {
    "type": "object",
    "properties": {"groups": {"type": "object", "additionalProperties": {"type": "boolean"}}},
}


@hookimpl
@static
def hostcore_settings_schema() -> list[Setting]:
    return [
        Setting(
            "projects",
            {},
            "Pinned projects by absolute folder. Projects that share a group see each other.",
            {"type": "object", "additionalProperties": _PIN},
            view=Pins,
        ),
        Setting(
            "sessions",
            None,
            "The folder for session logs; by default `sessions` in the data folder.",
            {"type": "string", "minLength": 1},
            view=Sessions,
        ),
    ]


# These import the command line's parts, which `env.name` does not need.
async def _settings_line(env: Env) -> Summary:
    from .overview import settings_line

    return settings_line(env)


async def _plugins_line(env: Env) -> Summary:
    from .overview import plugins_line

    return plugins_line(env)


@hookimpl
@static
def hostcore_extend() -> Extension:
    return Extension(
        getters={"name": project_name},
        options={"sessions_dir": None},
        # The last two are fields of the overview itself, claimed so that no line takes their names.
        overview={
            "settings": _settings_line,
            "plugins": _plugins_line,
            **dict.fromkeys(("project", "notes"), _plugins_line),
        },
    )


@hookimpl
@static
def hostcore_commands() -> list[Callable[..., Any]]:
    from .cli import config
    from .init import init
    from .overview import overview

    return [config, init, overview]
