"""`hostcore trust`: what a project asks for takes effect only once the user has approved it."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from hostcore import Check, Extension, Service, hookimpl, static

if TYPE_CHECKING:
    from hostcore import Env, Finding, Summary
    from hostcore_hookspecs.records import Approver, Paths


# Every start imports this module, so each of these imports its own late.
def _approver(paths: Paths) -> Approver:
    from .approvals import Approvals

    return Approvals(paths)


def _trust(env: Env) -> object:
    from .review import TrustService

    return TrustService(env)


async def _summary(env: Env) -> Summary:
    from .review import Review

    return Review(env).summary()


def _findings(env: Env) -> list[Finding]:
    from .review import Review

    return Review(env).findings()


@hookimpl
@static
def hostcore_extend() -> Extension:
    from hostcore_hookspecs.api.trust import Trust

    return Extension(
        services=[Service(Trust, _trust)], overview={"trust": _summary}, approver=_approver
    )


@hookimpl
@static
def hostcore_commands() -> list[Callable[..., Any]]:
    from .cli import trust

    return [trust]


@hookimpl
@static
def hostcore_checks() -> list[Check]:
    return [Check("trust", _findings)]


@hookimpl
def hostcore_start(env: Env) -> None:
    def report_settings(_: object = None) -> None:
        if not env.closed and any(layer.requested for layer in env.settings_store.layers()):
            from hostcore import is_approved

            from .review import setting_requests

            for request in setting_requests(env, only_ignored=True):
                is_approved(env, request)

    report_settings()
    for event in ("SETTINGS_CHANGED", "SETTINGS_LOADED"):
        env.on_event(event, report_settings)
