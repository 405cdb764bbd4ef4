"""`hostcore environment`."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from hostcore import NoProbesError
from hostcore.cli import Output, env_command, waiting
from hostcore.text import inert, one_line

from .snapshot import CORE_FIELDS

if TYPE_CHECKING:
    from hostcore import Env

_TOOLS_NAMED = 5


@click.command()
@click.argument("verb", type=click.Choice(["refresh", "extended"]), required=False)
@click.option("--quiet", "-q", is_flag=True, help="Print no summary; only keep the file fresh.")
@click.option("--skip-network", is_flag=True, help="Do not test the network.")
@env_command
async def environment(env: Env, verb: str | None, quiet: bool, skip_network: bool) -> Output:
    """Describe this machine: runtimes, network and workspace.

    Reads .session/environment.json, and probes again if that is stale. `refresh` always probes.
    `extended` adds the fields of plugins' probes.
    """
    try:
        with waiting("Probing the environment"):
            snapshot = await env.environment(
                refresh=verb == "refresh", skip_network=skip_network, extended=verb == "extended"
            )
    except NoProbesError as error:
        raise click.UsageError(inert(str(error))) from None
    failed = [name for name in snapshot if name not in CORE_FIELDS and _failed(snapshot[name])]
    for name in failed:
        click.echo(inert(f"error: The probe {name!r} failed: {snapshot[name]['error']}"), err=True)
    text = "" if quiet else partial(_summary, snapshot)
    return Output(snapshot, text, wrap=True, status=int(bool(failed)))


def _failed(field: object) -> bool:
    return isinstance(field, dict) and list(field) == ["error"] and bool(field["error"])


def _summary(snapshot: Mapping[str, Any]) -> str:
    rows = [(one_line(title), one_line(text)) for title, text in _rows(snapshot)]
    width = max(len(title) for title, _ in rows)
    return "\n".join(f"{title:{width}}  {text}" for title, text in rows)


def _rows(snapshot: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    platform, place = snapshot["platform"], snapshot["workingDirectory"]
    shell = f", {platform['shell']}" if platform.get("shell") else ""
    yield "platform", f"{platform['os']} {platform['kernel']} on {platform['arch']}{shell}"
    for name, runtime in snapshot["runtimes"].items():
        yield name, str(runtime.get("error") or f"{runtime.get('version')}  {runtime.get('path')}")
    dns, http = snapshot["network"]["dns"], snapshot["network"]["http"]
    yield "dns", _network_text(dns, "resolved")
    yield "http", _network_text(http, f"answered {http.get('statusCode')}")
    if url := (workspace := snapshot["workspace"]).get("url"):
        state = "running" if workspace.get("running") else "not running"
        yield "workspace", f"{url}: {workspace.get('error') or state}"
    tools = [str(tool.get("name")) for tool in snapshot["customTools"]]
    more = f" and {len(tools) - _TOOLS_NAMED:,} more" if tools[_TOOLS_NAMED:] else ""
    yield "your tools", ", ".join(tools[:_TOOLS_NAMED]) + more or "none"
    yield "project", place["projectRoot"]
    if place["cwd"] and place["cwd"] != place["projectRoot"]:
        yield "directory", place["cwd"]
    for name, value in snapshot.items():
        if name not in CORE_FIELDS:
            yield name, value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    yield "captured", f"{snapshot['capturedAt'][:16].replace('T', ' ')} UTC"


def _network_text(probe: Mapping[str, Any], success: str) -> str:
    if probe.get("skipped"):
        return "not tested"
    outcome = probe.get("error") or f"{success} in {probe.get('elapsedMs')} ms"
    return f"{probe.get('target')}: {outcome}"
