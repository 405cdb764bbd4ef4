"""The author kit: `hostcore plugins new`, `hostcore plugins check` and `hostcore doctor`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from hostcore import Extension, Service, hookimpl, static


def _advice(env: Any) -> object:
    from .unread import Advice

    return Advice(env)


@hookimpl
@static
def hostcore_extend() -> Extension:
    from hostcore_hookspecs.api.devkit import SettingsAdvice

    return Extension(services=[Service(SettingsAdvice, _advice)])


@hookimpl
@static
def hostcore_commands() -> list[Callable[..., Any]]:
    from .cli import check_plugin, new_plugin, run_doctor

    return [new_plugin, check_plugin, run_doctor]
