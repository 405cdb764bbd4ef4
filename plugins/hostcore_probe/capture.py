"""Taking a snapshot, with every probe running at once."""

from __future__ import annotations

import asyncio
import json
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from hostcore import Probe, __version__, threads

from . import fields
from .cache import fingerprint
from .deadline import attempt
from .network import network, workspace
from .runtimes import runtimes

if TYPE_CHECKING:
    from hostcore import Env


async def capture(env: Env, skip_network: bool) -> dict[str, Any]:
    settings, taken_under = env.settings["environment"], fingerprint(env)
    found, reached, served = await asyncio.gather(
        runtimes(env),
        network(settings.get("network_url") or "", skip_network),
        workspace(settings.get("workspace_port")),
    )
    return {
        "formatVersion": fields.FORMAT_VERSION,
        "capturedAt": datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z"),
        "capturedBy": f"hostcore environment@{__version__}",
        "fingerprint": taken_under,
        "platform": fields.platform_field(),
        "runtimes": found,
        "platformCli": fields.platform_cli(env, __version__),
        "customTools": fields.custom_tools(env),
        "network": reached,
        "workspace": served,
        "workingDirectory": fields.working_directory(env.folder),
    }


async def extension_fields(env: Env) -> dict[str, Any]:
    probes = [probe for _, probe in env.declared("probe")]
    outcomes = await asyncio.gather(*(attempt(_value(env, probe)) for probe in probes))
    return {
        probe.name: value if error is None else {"error": error}
        for probe, (value, error) in zip(probes, outcomes, strict=True)
    }


async def _value(env: Env, probe: Probe) -> Any:
    value = await threads.run(probe.run, env)
    return json.loads(json.dumps(value, allow_nan=False, default=_plain))


def _plain(value: object) -> object:
    if isinstance(value, Mapping):
        return dict(value)
    return sorted(value, key=str) if isinstance(value, set | frozenset) else str(value)
