"""Logging in and out, and the OAuth that logins share."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from hostcore import Extension, Service, hookimpl, static

if TYPE_CHECKING:
    from hostcore import Env


# An MCP server's requests need `LoginFiles` alone, so each service imports only its own module.
def _logins(env: Env) -> object:
    from .logins import Logins

    return Logins(env)


def _credentials(env: Env) -> object:
    from .credentials import StoredCredentials

    return StoredCredentials(env)


def _flows(env: Env) -> object:
    from .oauth import BrowserFlows

    return BrowserFlows()


@hookimpl
@static
def hostcore_extend() -> Extension:
    from hostcore import Credentials, LoginMembers, OAuthFlows
    from hostcore_hookspecs.api.login import LoginFiles

    from .files import RetryingWriter

    members = ("login", "login_paste", "login_presets", "logout")
    return Extension(
        services=[
            Service(LoginMembers, _logins, methods=members),
            Service(Credentials, _credentials),
            Service(LoginFiles, RetryingWriter),
            Service(OAuthFlows, _flows),
        ]
    )


@hookimpl
@static
def hostcore_commands() -> list[Callable[..., Any]]:
    from .cli import login, logout

    return [login, logout]
