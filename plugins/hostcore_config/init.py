"""`hostcore init`."""

from __future__ import annotations

import os
import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import click

from hostcore import FileError, HostcoreError, ProbeMembers, Setting, formats
from hostcore.cli import Output, env_command
from hostcore.files import inside, read_verbatim, update_file, write_atomic
from hostcore.paths import PROJECT_FOLDER, SETTINGS_NAMES
from hostcore.text import one_line
from hostcore.tree import KeyPath, plain

if TYPE_CHECKING:
    from hostcore import Env


_HEADER = """\
## Settings for this project, shared with everyone who opens it. Remove one "# " to set a key.
##
## A project may set only the keys below. URLs, credentials, commands and plugins belong in your
## own settings: `hostcore config set KEY VALUE --scope local` sets one for this project alone.
"""


def _template(settings: Mapping[KeyPath, Setting]) -> str:
    """A project's settings file, all of it commented out."""
    lines = [_HEADER]
    previous: KeyPath = ()
    for path, setting in sorted(settings.items(), key=lambda item: item[0]):
        has_parts = any(other[: len(path)] == path != other for other in settings)
        if not setting.project or "*" in path or has_parts:
            continue
        shared = max(n for n in range(len(path)) if previous[:n] == path[:n])
        if lines[1:] and not shared:
            lines.append("")
        for depth, name in enumerate(path[shared:], shared):
            entry = f"{'  ' * depth}{formats.dump_yaml(name, flow=True)}:"
            if depth == len(path) - 1:
                lines += [f"## {text}" for text in textwrap.wrap(one_line(setting.description), 96)]
                if setting.approval:
                    lines.append("## Each user must approve it, with `hostcore trust`.")
                entry += f" {formats.dump_yaml(plain(setting.default), flow=True)}"
            lines.append(f"# {entry}")
        previous = path
    return "\n".join(lines) + "\n"


def _says(file: Path, paragraph: str) -> bool:
    """Whether a project's file holds `paragraph`, however it is wrapped."""
    try:
        text = read_verbatim(_confined(file))
    except FileError:
        return False
    return " ".join(paragraph.split()) in " ".join((text or "").split())


def _confined(path: Path) -> Path:
    if not inside(path, path.parent):
        raise FileError(path, "leads out of the project, and is not followed. Replace the link.")
    return path


def _append(file: Path, paragraph: str) -> None:
    def appended(text: str | None) -> str:
        before = text or ""
        gap = "" if not before else "\n" if before.endswith("\n") else "\n\n"
        return before + f"{gap}{paragraph}\n".replace("\n", "\r\n" if "\r\n" in before else "\n")

    update_file(_confined(file), appended, private=False)


@click.command("init")
@click.option(
    "--boot-instruction",
    "accepted",
    is_flag=True,
    help="Add what agents should do on starting to the end of AGENTS.md.",
)
@env_command
def init(env: Env, accepted: bool) -> Output:
    """Give this project a commented settings file. Nothing is overwritten."""
    agents, probe = env.folder / "AGENTS.md", env.service(ProbeMembers, None)
    instruction = probe.boot_instruction if probe else None
    if accepted and not instruction:
        raise HostcoreError("No active plugin has a boot instruction. See `hostcore plugins`.")
    folder = _confined(env.folder / PROJECT_FOLDER)
    kept = [folder / name for name in SETTINGS_NAMES if os.path.lexists(folder / name)]
    created = [] if kept else [folder / SETTINGS_NAMES[0]]
    for file in created:
        write_atomic(file, _template(env.settings_store.schema.settings), private=False)
    lines = [f"Created {path}" for path in created] + [f"Kept {path}" for path in kept]
    offer = instruction if instruction and not _says(agents, instruction) else None
    if offer and accepted:
        _append(agents, offer)
        lines.append(f"Added the boot instruction to {agents}")
    elif offer:
        lines += ["", "`hostcore init --boot-instruction` adds this to AGENTS.md:", ""]
        lines.append(textwrap.indent(textwrap.fill(offer, 76), "    "))
    added = {"added_instruction" if accepted else "offered_instruction": offer} if offer else {}
    return Output({"created": created, "kept": kept, **added}, "\n".join(lines))
