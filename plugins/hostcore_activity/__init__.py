"""The activity log: one JSON line for each use by a model, an MCP client or the command line."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from hostcore import Extension, Service, Setting, for_clients, hookimpl, static

if TYPE_CHECKING:
    from hostcore import Activity, Env

    from .recorder import Recorder


def _recorder(env: Env) -> Recorder:
    """The key of the service that writes the log."""
    from .recorder import Recorder

    return Recorder(env)


@hookimpl
@static
def hostcore_extend() -> Extension:
    return Extension(services=[Service(_recorder)])


@hookimpl
@static
def hostcore_settings_schema() -> list[Setting]:
    switch = {"type": "boolean"}
    return [
        Setting("activity.enabled", True, "Whether uses are written to the activity log.", switch),
        Setting(
            "activity.arguments",
            False,
            "Whether the log also keeps arguments and error messages, with credentials masked.",
            switch,
        ),
        Setting(
            "activity.file",
            None,
            "The activity log's file; by default activity.jsonl in the data folder.",
            {"type": "string", "minLength": 1},
        ),
    ]


@hookimpl
@static
def hostcore_commands() -> list[Callable[..., Any]]:
    from .cli import logs

    return [logs]


# Async, though it never waits: one append takes less time than a trip to a thread.
@hookimpl
@for_clients
async def hostcore_activity(env: Env, record: Activity) -> None:
    env.service(_recorder).write(record)
