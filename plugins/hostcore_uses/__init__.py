"""The path that every use takes. Policy's hooks run on it, so nothing switches this plugin off."""

from __future__ import annotations

from hostcore import Extension, Service, hookimpl, static


@hookimpl
@static
def hostcore_extend() -> Extension:
    from hostcore import Uses

    from .path import UsePath

    return Extension(services=[Service(Uses, UsePath)])
