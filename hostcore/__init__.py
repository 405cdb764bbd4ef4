"""The registry of what an LLM-agent process may use."""

from hostcore._shield import shield_imports

# First, so that not even the imports below can resolve into the working directory.
shield_imports()

from importlib import import_module
from typing import TYPE_CHECKING

from hostcore_hookspecs import EXPORTS

__version__ = "0.1.0"

if TYPE_CHECKING:
    from hostcore._env.env import Env as Env
    from hostcore._env.env import SyncEnv as SyncEnv
    from hostcore._settings.documents import Source as Source
    from hostcore._settings.store import SettingsStore as SettingsStore
    from hostcore._settings.store import SettingsView as SettingsView
    from hostcore_hookspecs._exports import *
else:
    _HOMES = {
        **dict.fromkeys(("Env", "SyncEnv"), "hostcore._env.env"),
        "Source": "hostcore._settings.documents",
        **dict.fromkeys(("SettingsStore", "SettingsView"), "hostcore._settings.store"),
        **{n: f"hostcore_hookspecs.{home}" for home in EXPORTS for n in EXPORTS[home].split()},
    }
    _TOOLKIT = """catalogs cli files formats host_commands http masking paths schemas stdout
        terminal testing text threads tree"""
    __all__ = list(_HOMES)

    def __getattr__(name: str) -> object:
        if name in _HOMES:
            return globals().setdefault(name, getattr(import_module(_HOMES[name]), name))
        if name in _TOOLKIT.split():
            return import_module(f"hostcore.{name}")
        raise AttributeError(f"module 'hostcore' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
