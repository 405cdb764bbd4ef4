"""Which Envs serve signed-in people, for plugins that would show what is the account's own."""

from __future__ import annotations

from typing import Any
from weakref import WeakSet

__all__ = ["gateways"]

gateways: WeakSet[Any] = WeakSet()
"""`env in gateways` from when `serve` starts to authenticate people, until the Env is gone."""
