"""What a locked or required activity log asks of every use."""

from __future__ import annotations

from collections.abc import Callable

from hostcore import Env, PolicyError
from hostcore_hookspecs.api.activity import ActivityLog

# The log's plugin has the second name where another plugin has taken the first.
LOG_PLUGINS = ("activity", "hostcore-activity")


def audit_of(env: Env) -> Callable[[], None] | None:
    """The check before each use, or None if the log is optional. It changes with the settings."""
    locks = env.policy.locks_on(("activity",))
    if not (locks or env.settings_store.get("activity.required") is True):
        return None
    if log := env.service(ActivityLog, None):
        return log.check if log.is_mandatory() else None
    is_required = any(k.path == ("activity", "required") and k.value is True for k in locks)
    return _refuse if is_required else None


def _refuse() -> None:
    raise PolicyError(
        "Policy requires the activity log, and this process started without the plugin "
        "`activity`. Restart it.",
        rule="activity.required",
    )
