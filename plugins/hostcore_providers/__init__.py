"""The built-in protocols and presets."""

from __future__ import annotations

from hostcore import Provider, hookimpl, static


@hookimpl
@static
def hostcore_providers() -> list[Provider]:
    from .presets import PRESETS

    return PRESETS
