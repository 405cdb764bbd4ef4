"""Skills and plugin folders, installed from a git repository or a local folder."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from hostcore import Extension, Service, hookimpl, static

if TYPE_CHECKING:
    from hostcore import Env


def _store(env: Env) -> object:
    from .store import Store

    return Store(env)


@hookimpl
@static
def hostcore_extend() -> Extension:
    from hostcore_hookspecs.api.install import Installs

    return Extension(services=[Service(Installs, _store)])


@hookimpl
@static
def hostcore_commands() -> list[Callable[..., Any]]:
    from .cli import install, uninstall, update

    return [install, update, uninstall]
