"""A cached snapshot of the machine: platform, runtimes, network and workspace."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from hostcore import Extension, Service, Setting, hookimpl, static


@hookimpl
@static
def hostcore_extend() -> Extension:
    from hostcore import ProbeMembers
    from hostcore_hookspecs.api.probe import HostAccess

    from .service import Snapshots
    from .snapshot import check_probe_name
    from .tool import Access

    return Extension(
        services=[
            Service(ProbeMembers, Snapshots, methods=["environment"], getters=["boot_instruction"]),
            Service(HostAccess, Access),
        ],
        prepare={"probe": check_probe_name},
    )


@hookimpl
@static
def hostcore_settings_schema() -> list[Setting]:
    words = {"type": "array", "items": {"type": "string", "minLength": 1}}
    command = {"anyOf": [{**words, "minItems": 1}, {"type": "boolean"}]}
    return [
        Setting(
            "environment.cache_staleness_minutes",
            60,
            "How long a snapshot of the environment is used before it is taken again.",
            {"type": "number", "minimum": 0},
        ),
        Setting(
            "environment.network_url",
            "https://example.com/",
            "What a snapshot contacts to see whether the network works; empty for nothing.",
            {
                "type": "string",
                "pattern": r"^(https?://[^\s/?#]\S*)?$",
                "patternErrorMessage": "is neither empty nor a URL that starts with http:// or https://",
            },
        ),
        Setting(
            "environment.workspace_port",
            None,
            "A local port, such as a development server's, that a snapshot checks.",
            {"type": "integer", "minimum": 1, "maximum": 65535},
        ),
        Setting(
            "environment.runtimes",
            {},
            "More runtimes: a list of programs that know --version, or each name with the "
            "command, as a list, that prints its version. False leaves one out.",
            {**words, "type": ["array", "object"], "additionalProperties": command},
        ),
    ]


@hookimpl
@static
def hostcore_tools() -> list[Callable[..., Any]]:
    from .tool import environment

    return [environment]


@hookimpl
@static
def hostcore_commands() -> list[Callable[..., Any]]:
    from .cli import environment

    return [environment]
