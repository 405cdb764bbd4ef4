"""Tools made at run time, with tiers, states and an audit log: `env.forge`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from hostcore import Check, Extension, Service, Setting, hookimpl, static


def _make_registry(env: Any) -> object:
    from .registry import Registry

    return Registry(env)


def _forge(env: Any) -> Any:
    from hostcore import Forge

    return env.service(Forge)


def forged_tools(env: Any) -> object:
    """The key, and the factory, of this plugin's tool source."""
    return _forge(env).supply


async def _check_database(env: Any) -> Any:
    from .health import findings

    return await findings(env)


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
    from .settings import SETTINGS

    return list(SETTINGS)


@hookimpl
@static
def hostcore_checks() -> list[Check]:
    return [Check("forge", _check_database)]


@hookimpl
@static
def hostcore_commands() -> list[Callable[..., Any]]:
    from .cli import forge

    return [forge]
