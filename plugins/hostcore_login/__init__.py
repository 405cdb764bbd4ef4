"""Logging in and out, and the OAuth that logins share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from hostcore import Extension, Service, hookimpl, static


@hookimpl
@static
def hostcore_extend() -> Extension:
    from hostcore import Credentials, LoginMembers, OAuthFlows

    from .credentials import StoredCredentials
    from .flows import Flows
    from .transaction import Logins

    members = ("login", "login_paste", "login_presets", "logout")
    return Extension(
        services=[
            Service(LoginMembers, Logins, methods=members),
            Service(Credentials, StoredCredentials),
            Service(OAuthFlows, Flows),
        ]
    )


@hookimpl
@static
def hostcore_commands() -> list[Callable[..., Any]]:
    from .cli import login, logout

    return [login, logout]
