"""The settings that a user did not choose, on which an allowlist or a lock may rely."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ..policy import PolicyOrigin
    from ..records import HostEnv

__all__ = ["organisation_settings"]

_LAYERS = ("plugin", "harness", "overlay", "system")


def organisation_settings(env: HostEnv, origin: PolicyOrigin) -> list[dict[str, Any]]:
    """The layers' data that the policy at `origin` can trust, lowest first.

    Any user can list a policy file, so such a file's locks count only for that file itself.
    """
    locks = (k for k in env.policy.locks if not k.origin.listed or k.origin.file == origin.file)
    defaults = (layer.data for layer in env.settings_store.layers() if layer.name in _LAYERS)
    return [*defaults, env.policy.locked_values(locks)]
