"""Secrets from a command, a file, the system keyring or a plugin's source."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from hostcore import Check, Extension, Service, Setting, hookimpl, static

if TYPE_CHECKING:
    from hostcore import Env, SecretSource


def _secrets(env: Env) -> object:
    from .service import SecretService

    return SecretService(env)


@hookimpl
@static
def hostcore_extend() -> Extension:
    from hostcore import Secrets

    return Extension(services=[Service(Secrets, _secrets)])


@hookimpl
@static
def hostcore_settings_schema() -> list[Setting]:
    # No schema: plugins add kinds of entry, and a wrong entry costs only what uses it.
    about = "Where each ${secret:NAME} comes from: a command, a file, the keyring or a plugin."
    return [Setting("secrets", None, about)]


@hookimpl
@static
def hostcore_secret_sources() -> list[SecretSource]:
    from hostcore import SecretSource

    from . import sources, system_keyring

    return [
        SecretSource("command", sources.from_command),
        SecretSource("file", sources.from_file),
        SecretSource("keyring", system_keyring.fetch),
    ]


@hookimpl
@static
def hostcore_commands() -> list[Callable[..., Any]]:
    from .cli import secrets

    return [secrets]


@hookimpl
@static
def hostcore_checks() -> list[Check]:
    from .cli import findings

    return [Check("secrets", findings)]
