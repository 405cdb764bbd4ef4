"""What policy says of each use: rules, redaction and limits. Nothing switches this plugin off."""

from __future__ import annotations

from typing import Any

from hostcore import Extension, Service, hookimpl, static


def _rules(env: Any) -> object:
    from .rules import Rules

    return Rules(env)


def _check(source: Any) -> None:
    if source.policy.rules or source.policy.redact:
        from .rules import check

        check(source)


@hookimpl
@static
def hostcore_extend() -> Extension:
    from hostcore_hookspecs.api.policy import PolicyRules
    from hostcore_hookspecs.api.required import RequiredText

    from .required import OrganisationText

    return Extension(
        services=[Service(PolicyRules, _rules), Service(RequiredText, OrganisationText)],
        policy_check=_check,
    )
