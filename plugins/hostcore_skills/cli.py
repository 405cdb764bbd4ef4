"""`hostcore skills`."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from hostcore import NotFoundError
from hostcore.cli import CatalogGroup, Listing, Output, env_command
from hostcore.text import count, one_line

if TYPE_CHECKING:
    from hostcore import Env, Skill


def _row(skill: Skill) -> dict[str, Any]:
    return {
        "name": skill.name,
        "origin": skill.source,
        "description": skill.description,
        "file": skill.file,
        "hidden": skill.hidden,
        "replaces": skill.replaces,
    }


def _origin(row: dict[str, Any]) -> str:
    return f"{row['origin']} (over {row['replaces'][-1]})" if row["replaces"] else row["origin"]


@click.group(cls=CatalogGroup)
def skills() -> None:
    """List, show and check skills."""


@skills.command("list")
@env_command
def list_skills(env: Env) -> Listing:
    """Show each skill, and the layer that it comes from."""
    return Listing(
        [_row(skill) for skill in env.skills().values()],
        ["name", ("origin", _origin), "description"],
        when_empty="No skills. Add one as .agents/skills/NAME/SKILL.md.",
    )


@skills.command()
@click.argument("name")
@click.argument("resource", required=False)
@env_command
def show(env: Env, name: str, resource: str | None) -> Output:
    """Print the skill NAME, composed, or its file RESOURCE."""
    from .catalog import Reader
    from .resources import Resources

    reader = Reader(env)
    text = reader.text(name, resource)
    if resource is not None:
        return Output(text)
    skill = reader.skill(name)
    paths = Resources(env, skill).paths()
    details = {"front_matter": skill.front_matter, "directories": skill.directories}
    note = f"\nFrom {one_line(str(skill.file or skill.source))}"
    if paths:
        shown = ", ".join(paths[:10]) + (", ..." if paths[10:] else "")
        note += f"\n{count(len(paths), 'resource')}: {one_line(shown)}"
    data = {**_row(skill), **details, "resources": paths, "body": text}
    return Output(data, text, note=note)


@skills.command()
@click.argument("paths", nargs=-1, type=click.Path(exists=True, path_type=Path))
@env_command
def check(env: Env, paths: tuple[Path, ...]) -> Output:
    """Lint every skill, or those at PATHS.

    A path is a skill's folder, its SKILL.md, or a folder of skills. Exits with 1 if one breaks the
    Agent Skills rules.
    """
    from . import lint

    folders = [Path(os.path.abspath(path if path.is_dir() else path.parent)) for path in paths]
    checked, remarks = lint.check(env, folders)
    if paths and not checked and not remarks:
        raise NotFoundError(f"{', '.join(map(str, paths))}: no SKILL.md. Give a skill's folder.")
    errors = sum(remark.level == "error" for remark in remarks)
    here = os.path.join(os.getcwd(), "")
    lines = (
        f"{r.file.removeprefix(here)}{f':{r.line}' if r.line else ''}: {r.level}: {r.message}"
        for r in remarks
    )
    totals = f"{count(errors, 'error')}, {count(len(remarks) - errors, 'warning')}"
    return Output(
        [remark._asdict() for remark in remarks],
        "\n".join(map(one_line, lines)),
        note=f"Checked {count(checked, 'skill')}: {totals}.",
        status=int(errors > 0),
    )
