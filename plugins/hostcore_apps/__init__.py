"""`hostcore connect` and `disconnect`: hostcore's entry in another app's own configuration."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from hostcore import hookimpl, static


@hookimpl
@static
def hostcore_commands() -> list[Callable[..., Any]]:
    from .cli import connect, disconnect

    return [connect, disconnect]
