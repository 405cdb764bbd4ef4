"""`hostcore trust`."""

from __future__ import annotations

import asyncio
import json
import logging
import os
import re
from typing import TYPE_CHECKING, Any

import click

from hostcore.cli import Output, data_command, open_env, project_folder
from hostcore.paths import Paths, local_folder, user_folders
from hostcore.terminal import Terminal
from hostcore.text import count
from hostcore.tree import format_key, leaves

from .approvals import Approval, Approvals
from .review import NOTICE, Item, Review

if TYPE_CHECKING:
    from pathlib import Path

_STATES = {"unapproved": "not approved", "changed": "changed since you approved it"}
# What cannot be mistaken for JSON, and has no space that the eye would miss.
_PLAIN = r'(?!["\[{])[!-~]+(?: [!-~]+)*'


def _shown(value: Any) -> str:
    """A value on one line of ASCII, so that no character is hidden or looks like another."""
    if isinstance(value, str) and re.fullmatch(_PLAIN, value):
        return value
    return json.dumps(value)


def _text(items: list[Item], project: Path) -> str:
    blocks = []
    for request, state in items:
        lines = [f"{_shown(request.label)}: {_STATES.get(state, state)}"]
        if request.file:
            lines[0] += f" ({_shown(str(request.file).removeprefix(os.path.join(project, '')))})"
        for path, value in leaves(request.content):
            lines.append(f"  {_shown(format_key(path))}: {_shown(value)}")
        lines += [f"  ({_shown(note)})" for note in (*request.notes, request.refusal) if note]
        blocks.append("\n".join(lines))
    return "\n\n".join(blocks)


def _rows(items: list[Item]) -> list[dict[str, Any]]:
    return [{**request._asdict(), "state": state} for request, state in items]


def _revoke(project: Path) -> Output:
    """Without an Env, so that it works whatever an approved value has broken."""
    paths = Paths(project, project, local=local_folder(user_folders()[0], project))
    revoked = Approvals(paths).revoke()
    text = "Nothing of this project is approved now." if revoked else "Nothing was approved."
    return Output({"revoked": revoked}, text)


async def _review() -> Review:
    # This command says at length what the Env would warn of.
    logging.getLogger("hostcore").addFilter(lambda record: NOTICE not in record.getMessage())
    async with await open_env() as env:
        return Review(env)


async def _agrees(terminal: Terminal, text: str) -> bool:
    click.echo(f"{text}\n", err=True)
    terminal.discard_typed()
    question = "A command runs with your rights, and so do the project's files that it names."
    answer = await terminal.line(f"{question}\nApprove? [y/N]: ")
    return (answer or "").lower() in ("y", "yes")


@click.command()
@click.option("--yes", is_flag=True, help="Approve what is shown, without asking.")
@click.option("--revoke", is_flag=True, help="Withdraw every approval of this project.")
@click.option("--check", is_flag=True, help="Approve nothing; exit with 1 if any is not approved.")
@data_command
def trust(yes: bool, revoke: bool, check: bool) -> Output:
    """Show what this project asks for, and approve it.

    Its default model, its includes of your skills and its MCP servers take no effect until then.
    An approval lapses when what it was given for changes.
    """
    if yes + revoke + check > 1:
        raise click.UsageError("Give only one of --yes, --revoke and --check.")
    project = project_folder()
    if revoke:
        return _revoke(project)
    review = asyncio.run(_review())
    items, waiting = review.items, review.having("unapproved", "changed")
    as_json = click.get_current_context().params["output_format"] == "json"
    terminal = Terminal.open() if waiting and not (yes or check or as_json) else None
    notes = list(review.faults)
    # Taken with the text, before the question: the files may change while it waits.
    shown = [Approval.of(item.request) for item in items if item.state != "refused"]
    if waiting and (yes or (terminal and asyncio.run(_agrees(terminal, _text(items, project))))):
        review.approvals.replace(shown)
        items = [item._replace(state="approved") if item in waiting else item for item in items]
        notes = [note for note in notes if note != str(review.approvals.error)]
        notes.append(f"Approved {count(len(waiting), 'request')}. To undo: hostcore trust --revoke")
    elif terminal:
        notes.append("Nothing was approved.")
    elif waiting:
        notes.append("To approve this, run `hostcore trust` in a terminal, or add --yes.")
    elif not (items or notes):
        notes.append("This project asks for nothing.")
    is_failed = check and bool(review.faults or len(review.having("approved")) < len(items))
    text = "" if terminal else _text(items, project)
    return Output(_rows(items), text, note="\n".join(notes), status=int(is_failed))
