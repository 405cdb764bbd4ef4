"""What policy says of each use: rules, redaction and limits. Nothing switches this plugin off."""

from __future__ import annotations

from hostcore import Extension, Service, hookimpl, static


@hookimpl
@static
def hostcore_extend() -> Extension:
    from hostcore_hookspecs.api.required import RequiredText

    from .required import OrganisationText

    return Extension(services=[Service(RequiredText, OrganisationText)])
