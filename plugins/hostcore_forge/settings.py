"""The `forge.*` settings. A project's file may set none of them."""

from __future__ import annotations

from hostcore import Setting

_SWITCH = {"type": "boolean"}
_COUNT = {"type": "integer", "minimum": 0}
_POSITIVE = {"type": "integer", "minimum": 1}
_SECONDS = {"type": "number", "exclusiveMinimum": 0, "maximum": 86400}

SETTINGS = (
    Setting("forge.enabled", False, "Give models a tool for forging tools.", _SWITCH),
    Setting(
        "forge.database_url",
        None,
        "Where forged tools are kept: postgresql://..., sqlite:///FILE, or sqlite:// for memory. "
        "By default forge.db in the data folder.",
        {"type": "string", "minLength": 1},
        secret=True,
    ),
    Setting("forge.database_timeout", 5, "Seconds to wait for the forge's database.", _SECONDS),
    Setting("forge.max_session_tools", 10, "The most forged tools of one session.", _COUNT),
    Setting("forge.max_agent_tools", 50, "The most forged tools of one agent.", _COUNT),
    Setting(
        "forge.session_days",
        30,
        "Days without a use or change after which a session's tools are deleted; 0 for never.",
        {"type": "number", "minimum": 0, "maximum": 36500},
    ),
    Setting("forge.max_failures", 5, "Failures in a row that suspend a forged tool.", _POSITIVE),
    Setting("forge.promotion_uses", 5, "Uses that a tool needs to be eligible.", _POSITIVE),
    Setting(
        "forge.promotion_confidence",
        0.8,
        "The share of successes that a tool needs to be eligible.",
        {"type": "number", "minimum": 0, "maximum": 1},
    ),
    Setting("forge.auto_promote", False, "Move eligible session tools to their agent.", _SWITCH),
    Setting(
        "forge.code_seconds", 10, "A code tool's time for one call, less its tools'.", _SECONDS
    ),
    Setting(
        "forge.code_megabytes",
        64,
        "The memory limit of one call of a code tool.",
        {**_POSITIVE, "maximum": 1 << 20},
    ),
)
