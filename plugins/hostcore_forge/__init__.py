"""Tools made at run time, with tiers, states and an audit log: `env.forge`."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from hostcore import Check, Extension, Finding, HostcoreError, Service, Setting, hookimpl, static

if TYPE_CHECKING:
    from hostcore import Env


_SWITCH = {"type": "boolean"}
_COUNT = {"type": "integer", "minimum": 0}
_POSITIVE = {"type": "integer", "minimum": 1}
_SECONDS = {"type": "number", "exclusiveMinimum": 0, "maximum": 86400}

# A project's file may set none of these.
_SETTINGS = (
    Setting("forge.enabled", False, "Give models a tool for forging tools.", _SWITCH),
    Setting(
        "forge.database_url",
        None,
        "Where forged tools are kept: postgresql://..., sqlite:///FILE, or sqlite:// for memory. "
        "By default forge.db in the data folder.",
        {"type": "string", "minLength": 1},
        secret=True,
    ),
    Setting("forge.database_timeout", 5, "Seconds to wait for the forge's database.", _SECONDS),
    Setting("forge.max_session_tools", 10, "The most forged tools of one session.", _COUNT),
    Setting("forge.max_agent_tools", 50, "The most forged tools of one agent.", _COUNT),
    Setting(
        "forge.session_days",
        30,
        "Days without a use or change after which a session's tools are deleted; 0 for never.",
        {"type": "number", "minimum": 0, "maximum": 36500},
    ),
    Setting(
        "forge.max_failures",
        5,
        "Failures in a row that suspend a forged tool. For a shared one, each caller counts once.",
        _POSITIVE,
    ),
    Setting("forge.promotion_uses", 5, "Uses that a tool needs to be eligible.", _POSITIVE),
    Setting(
        "forge.promotion_confidence",
        0.8,
        "The share of successes that a tool needs to be eligible.",
        {"type": "number", "minimum": 0, "maximum": 1},
    ),
    Setting("forge.auto_promote", False, "Move eligible session tools to their agent.", _SWITCH),
    Setting(
        "forge.code_seconds", 10, "A code tool's time for one call, less its tools'.", _SECONDS
    ),
    Setting(
        "forge.code_megabytes",
        64,
        "The memory limit of one call of a code tool.",
        {**_POSITIVE, "maximum": 1 << 20},
    ),
)


def _make_registry(env: Any) -> object:
    from .registry import Registry

    return Registry(env, forged_tools)


def _forge(env: Any) -> Any:
    from hostcore import Forge

    return env.service(Forge)


def forged_tools(env: Any) -> object:
    """The key, and the factory, of this plugin's tool source."""
    return _forge(env).source


async def _check_database(env: Env) -> list[Finding]:
    """What `hostcore doctor` says about forged tools."""
    try:
        tools = await env.forge.list("shared")
    except HostcoreError as error:
        fix = "Forged tools cannot run until then. `hostcore forge` tries again."
        return [Finding(str(error), fix)]
    return [
        Finding(
            f"The library suspended the forged tool {tool.name!r} ({tool.state.reason}).",
            f"Mend the cause, then run `hostcore forge resume {tool.name}`.",
            "warning",
        )
        for tool in tools
        if tool.state.status == "suspended" and tool.state.set_by == "library"
    ]


@hookimpl
@static
def hostcore_extend() -> Extension:
    from hostcore import Forge, ToolSource

    source = ToolSource(
        forged_tools,
        when_settings=("forge.enabled", "forge.database_url"),
        when_files=("forge.db",),
        fallback=True,
    )
    return Extension(getters={"forge": _forge}, services=[Service(Forge, _make_registry), source])


@hookimpl
@static
def hostcore_settings_schema() -> list[Setting]:
    return list(_SETTINGS)


@hookimpl
@static
def hostcore_checks() -> list[Check]:
    return [Check("forge", _check_database)]


@hookimpl
@static
def hostcore_commands() -> list[Callable[..., Any]]:
    from .cli import forge

    return [forge]
