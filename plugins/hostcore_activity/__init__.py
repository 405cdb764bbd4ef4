"""The activity log: one JSON line for each use by a model, an MCP client or the command line."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, cast

from hostcore import Extension, Service, Setting, for_clients, hookimpl, static
from hostcore_hookspecs.api.activity import ActivityLog

if TYPE_CHECKING:
    from hostcore import Activity, Check, Env, Finding

    from .recorder import Recorder


def _recorder(env: Env) -> Recorder:
    from .recorder import Recorder

    return Recorder(env)


@hookimpl
@static
def hostcore_extend() -> Extension:
    return Extension(services=[Service(ActivityLog, _recorder)])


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
            "The log's file, or /dev/stdout; by default activity.jsonl in the data folder.",
            {"type": "string", "minLength": 1},
        ),
        Setting(
            "activity.syslog",
            None,
            "Also send the log to syslog: true, a socket's path, udp://HOST or tcp://HOST:PORT.",
            {
                "type": ["boolean", "string"],
                "pattern": r"^(/|(udp|tcp)://[^/]+/?$)",
                "patternErrorMessage": "is not a socket's path, udp://HOST or tcp://HOST:PORT",
            },
        ),
        Setting(
            "activity.required",
            False,
            "Whether calls are refused while the activity log cannot be written.",
            switch,
        ),
    ]


def _findings(env: Env) -> list[Finding]:
    from hostcore import Finding

    log = cast("Recorder", env.service(ActivityLog))
    problems = (text.rpartition(". ") for text in (log.problems() if log.is_mandatory() else ()))
    return [Finding(f"{problem}.", fix) for problem, _, fix in problems]


@hookimpl
@static
def hostcore_checks() -> list[Check]:
    from hostcore import Check

    return [Check("activity", _findings)]


@hookimpl
@static
def hostcore_commands() -> list[Callable[..., Any]]:
    from .cli import logs

    return [logs]


# Async, though it never waits: one append takes less time than a trip to a thread.
@hookimpl
@for_clients
async def hostcore_activity(env: Env, record: Activity) -> None:
    cast("Recorder", env.service(ActivityLog)).write(record)
