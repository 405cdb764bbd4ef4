"""The model catalog: endpoints, their cached lists, and connections."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from hostcore import Events, Extension, Service, Setting, hookimpl, static

if TYPE_CHECKING:
    from hostcore import Env, Provider, Summary
    from hostcore_hookspecs.policy import PolicySource

    from .catalog import Catalog

EVENTS = Events("MODELS_CHANGED", "ENDPOINT_ADDED", "ENDPOINT_REMOVED")


# `hostcore_extend` runs when any one of these is used, so each imports its own module late.
def _catalog(env: Env) -> Catalog:
    from .catalog import Catalog

    return Catalog(env)


def _endpoints(env: Env) -> object:
    from .service import EndpointService

    return EndpointService(env)


async def _summary(env: Env) -> Summary:
    from .cli import summary

    return await summary(env)


def _checked(provider: Provider) -> Provider:
    from .providers import checked

    return checked(provider)


def _check_policy(source: PolicySource) -> None:
    if source.policy.allow_models:
        from .admission import check_patterns

        check_patterns(source)


@hookimpl
@static
def hostcore_extend() -> Extension:
    from hostcore import Endpoints, ModelMembers

    members = ("models", "models_ready", "model_info_changed", "endpoints", "connection")
    return Extension(
        services=[Service(ModelMembers, _catalog, methods=members), Service(Endpoints, _endpoints)],
        events=EVENTS,
        options={"providers": []},
        init=("models", "detect"),
        overview={"models": _summary},
        prepare={"provider": _checked},
        policy_check=_check_policy,
    )


@hookimpl
@static
def hostcore_settings_schema() -> list[Setting]:
    from .settings import SETTINGS

    return SETTINGS


@hookimpl
@static
def hostcore_commands() -> list[Callable[..., Any]]:
    from .cli import models

    return [models]


@hookimpl
def hostcore_start(env: Env) -> None:
    if not env.options["lazy"]:
        from .catalog import catalog_of

        catalog_of(env).refresher.start()
