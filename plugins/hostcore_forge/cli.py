"""`hostcore forge`: the commands, and how they show tools and audit entries."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias

import click

from hostcore import FileError, ForgedTool, ForgeError
from hostcore.cli import CatalogGroup, Listing, Number, Output, env_command, waiting
from hostcore.paths import absolute
from hostcore.text import count
from hostcore_hookspecs.api.forge import ForgeStatus, ForgeTier

from .scopes import TIERS, scope_of, unknown
from .states import MOST_DAYS, state_text

if TYPE_CHECKING:
    from hostcore import Env


_Columns: TypeAlias = list[str | tuple[str, Callable[[Any], object]]]


def row_of(tool: ForgedTool) -> dict[str, Any]:
    return {
        "name": tool.name,
        "origin": "forge",
        "id": tool.id,
        "tier": tool.tier,
        "session_id": tool.session_id,
        "agent_id": tool.agent_id,
        "state": tool.state.status,
        "reason": tool.state.reason,
        "set_by": tool.state.set_by,
        "state_at": tool.state.at,
        **tool.usage._asdict(),
        "eligible": tool.eligible,
        "created_at": tool.created_at,
        "description": tool.definition.get("description"),
    }


def _about(row: dict[str, Any]) -> object:
    remark = "eligible" if row["eligible"] else row["state"] != "active" and row["reason"]
    return f"({remark}) {row['description']}" if remark else row["description"]


def _owner(row: dict[str, Any]) -> object:
    owner = row["session_id"] or row["agent_id"]
    return f"{row['tier']} {owner}" if owner else row["tier"]


def _uses(row: dict[str, Any]) -> object:
    return f"{row['uses']} ({row['confidence']:.0%})" if row["uses"] else 0


TOOL_COLUMNS: _Columns = [
    "name",
    "id",
    ("tier", _owner),
    "state",
    ("uses", _uses),
    ("about", _about),
]
AUDIT_COLUMNS: _Columns = [
    ("at", lambda row: row["at"][:19] + "Z"),
    "name",
    "event",
    "by",
    ("details", lambda row: ", ".join(f"{key}: {value}" for key, value in row["details"].items())),
]


def for_review(data: dict[str, Any]) -> str:
    """YAML, with the code last and line by line, as someone who must approve it reads it."""
    from hostcore.formats import dump_yaml

    definition = dict(data["definition"])
    code = str(definition.pop("code", "")).rstrip()
    shown = {
        **{key: value for key, value in data.items() if key not in ("origin", "description")},
        "mean_seconds": round(data["mean_seconds"], 6),
        "effects": [f"{e['at']} {e['action']} {e['outcome']}" for e in data["effects"]],
    }
    del shown["definition"]
    given = {key: value for key, value in shown.items() if value not in (None, "", [])}
    text = dump_yaml({**given, "definition": definition})
    return text + "\n  code: |\n    " + code.replace("\n", "\n    ") if code else text


_OWNER = "cli"

_tool = click.argument("tool")
_tier = partial(click.option, "--tier", type=click.Choice(TIERS))
_session = partial(click.option, "--session", "session_id", metavar="ID")
_agent = partial(click.option, "--agent", "agent_id", metavar="ID")


async def _existing(env: Env, tool: str) -> ForgedTool:
    with waiting("Asking the forge's database"):
        found = await env.forge.get(tool)
        return found or unknown(tool, {known.name for known in await env.forge.list()})


@click.group(cls=CatalogGroup)
def forge() -> None:
    """Add and govern tools made at run time. TOOL is a name or an id."""


@forge.command("list")
@_tier(help="Only this tier.")
@_session(help="Only what this session can reach.")
@_agent(help="Only what this agent can reach.")
@env_command
async def list_tools(
    env: Env, tier: ForgeTier | None, session_id: str | None, agent_id: str | None
) -> Listing:
    """Show the forged tools."""
    with waiting("Asking the forge's database"):
        tools = await env.forge.list(tier, session_id=session_id, agent_id=agent_id)
    advice = "No forged tools. `hostcore forge add FILE` adds one."
    return Listing([row_of(tool) for tool in tools], TOOL_COLUMNS, when_empty=advice)


@forge.command()
@click.argument("given", metavar="FILE", type=click.Path(dir_okay=False))
@_tier(help="By default shared, or the tier of the id that is given.")
@_session(help=f"The session that owns it; by default {_OWNER!r}.")
@_agent(help=f"The agent that owns it; by default {_OWNER!r}.")
@click.option("--replace", is_flag=True, help="Replace the tool of that name in that scope.")
@env_command
async def add(
    env: Env,
    given: str,
    tier: ForgeTier | None,
    session_id: str | None,
    agent_id: str | None,
    replace: bool,
) -> Output:
    """Test and admit the definition in FILE, YAML or JSON."""
    from hostcore.formats import read_mapping

    if (session_id and tier in ("agent", "shared")) or (agent_id and tier == "shared"):
        raise click.UsageError(f"A tool in the {tier} tier has no such owner. Drop the id.")
    if not (file := absolute(given)).exists():
        raise FileError(file, "does not exist. Check the path.")
    if tier in ("session", "agent"):
        agent_id = agent_id or (None if session_id else _OWNER)
        session_id = session_id or (_OWNER if tier == "session" else None)
    if not env.forge.persistent:
        raise ForgeError(
            "The forge keeps its tools in memory here, so this one would end with the command. "
            "Set forge.database_url to a file or a server."
        )
    admit = env.forge.upsert if replace else env.forge.register
    if not (definition := read_mapping(file)):
        raise FileError(file, "is empty. Write a tool's definition in it.")
    with waiting("Running its tests"):
        tool = await admit(definition, tier=tier, session_id=session_id, agent_id=agent_id)
    sharing = f"hostcore forge promote {tool.name} --tier shared"
    note = f"Only its {tool.tier} sees it. `{sharing}` shares it."
    text = f"{tool.name} ({tool.id}) is {state_text(tool.state)} in {scope_of(tool)}."
    return Output(row_of(tool), text, wrap=True, note="" if tool.tier == "shared" else note)


@forge.command()
@_tool
@env_command
async def show(env: Env, tool: str) -> Output:
    """Show a tool's state, record, definition and latest effects."""
    found = await _existing(env, tool)
    effects = [effect._asdict() for effect in await env.forge.effects(found.id, limit=10)]
    data = {**row_of(found), "definition": found.definition, "effects": effects}
    return Output(data, lambda: for_review(data))


@forge.command()
@_tool
@_tier(help="By default the next one up.")
@_agent(help="The agent that is to own it; by default the one that made it.")
@env_command
async def promote(env: Env, tool: str, tier: ForgeTier | None, agent_id: str | None) -> Output:
    """Move a tool to a higher tier."""
    moved = await env.forge.promote((await _existing(env, tool)).id, tier, agent_id=agent_id)
    return Output(row_of(moved), f"{moved.name} is in {scope_of(moved)}.")


def _state_command(name: str, status: ForgeStatus, help: str) -> None:
    @forge.command(name, help=help)
    @_tool
    @click.option("--reason", default="", help="Why, for the state and the audit log.")
    @env_command
    async def set_state(env: Env, tool: str, reason: str) -> Output:
        found = await _existing(env, tool)
        state = await env.forge.set_state(found.id, status, reason)
        if state.status != status:
            raise ForgeError(f"{found.name!r} is {state_text(state)}. Mend that, then try again.")
        now = (await env.forge.get(found.id) or found)._replace(state=state)
        return Output(row_of(now), f"{found.name} is {state_text(state)}.", wrap=True)


_state_command("suspend", "suspended", "Stop a tool until it is resumed.")
_state_command("resume", "active", "Let a suspended or demoted tool run again.")
_state_command("demote", "demoted", "Stop a tool and set its confidence to 0.")


@forge.command()
@_tool
@env_command
async def remove(env: Env, tool: str) -> Output:
    """Delete a tool. Its audit log stays."""
    found = await _existing(env, tool)
    await env.forge.remove(found.id)
    return Output({"name": found.name, "id": found.id}, f"Removed {found.name} ({found.id}).")


@forge.command()
@click.argument("session_id", metavar="SESSION")
@env_command
async def cleanup(env: Env, session_id: str) -> Output:
    """Delete the tools that a session has left."""
    removed = await env.forge.cleanup_session(session_id)
    text = f"Removed {count(removed, 'tool')} of the session {session_id!r}."
    return Output({"session_id": session_id, "removed": removed}, text)


@forge.command()
@click.argument("tool", required=False)
@click.option("--limit", type=Number(0), default=0, metavar="N", help="Only the latest N.")
@env_command
async def audit(env: Env, tool: str | None, limit: int) -> Listing:
    """Show every change to the forged tools, or to TOOL, oldest first."""
    with waiting("Asking the forge's database"):
        entries = await env.forge.audit(tool, limit=limit)
    if tool and not entries:
        await _existing(env, tool)
    rows = [{**entry._asdict(), "origin": "forge"} for entry in entries]
    return Listing(rows, AUDIT_COLUMNS, when_empty="The audit log is empty.")


@forge.command()
@click.option(
    "--older-than",
    "days",
    type=Number(0, MOST_DAYS),
    required=True,
    metavar="DAYS",
    help="Newer records stay.",
)
@env_command
async def prune(env: Env, days: int) -> Output:
    """Delete old audit entries and effect records."""
    with waiting("Pruning the logs"):
        removed = await env.forge.prune(days=days)
    return Output({"removed": removed}, f"Removed {count(removed, 'record')} from the logs.")
