"""What policy says of each use: rules, redaction and limits. Nothing switches this plugin off."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from hostcore import Check, Extension, Service, Setting, hookimpl, static


def _rules(env: Any) -> object:
    from .rules import Rules

    return Rules(env)


def _limiter(env: Any) -> object:
    from .limits import Limiter

    return Limiter(env)


def _required_text(env: Any) -> object:
    from .required import OrganisationText

    return OrganisationText(env)


def _advice(env: Any) -> object:
    from .checking import Advice

    return Advice(env)


def _findings(env: Any) -> object:
    from .checking import findings

    return findings(env)


async def _summary(env: Any) -> Any:
    from .cli_show import summary

    return summary(env)


def _check(source: Any) -> None:
    if source.policy.rules or source.policy.redact:
        from .rules import check

        check(source)
    if source.policy.rate_limits:
        from .limits_counting import check_rates

        check_rates(source)


@hookimpl
@static
def hostcore_extend() -> Extension:
    from hostcore_hookspecs.api.devkit import PolicyAdvice
    from hostcore_hookspecs.api.limits import Limits
    from hostcore_hookspecs.api.policy import PolicyRules
    from hostcore_hookspecs.api.required import RequiredText

    return Extension(
        services=[
            Service(PolicyRules, _rules),
            Service(Limits, _limiter),
            Service(RequiredText, _required_text),
            Service(PolicyAdvice, _advice),
        ],
        overview={"policy": _summary},
        policy_check=_check,
    )


@hookimpl
@static
def hostcore_commands() -> list[Callable[..., Any]]:
    from .cli import policy

    return [policy]


@hookimpl
@static
def hostcore_checks() -> list[Check]:
    return [Check("policy", _findings)]


@hookimpl
@static
def hostcore_settings_schema() -> list[Setting]:
    url = {
        "type": "string",
        "pattern": r"^($|\$\{|rediss?://|unix://)",
        "patternErrorMessage": "is not a redis://, rediss:// or unix:// URL",
    }
    return [
        Setting(
            "limits.concurrent_calls",
            None,
            "How many tool calls one person may run at once.",
            {"type": "integer", "minimum": 1},
        ),
        Setting(
            "limits.redis_url",
            None,
            "The Redis in which processes share the counts of limits.",
            url,
            secret=True,
        ),
    ]
