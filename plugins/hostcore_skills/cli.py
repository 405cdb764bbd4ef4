"""`hostcore skills`, and the linter behind `skills check`."""

from __future__ import annotations

import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple
from urllib.parse import unquote

import click

from hostcore import FileError, NotFoundError, Skill, threads
from hostcore.cli import CatalogGroup, Listing, Output, env_command
from hostcore.formats import Document
from hostcore.paths import absolute
from hostcore.text import count, one_line
from hostcore_hookspecs.api.devkit import SettingsAdvice
from hostcore_hookspecs.api.layers import Level, TextLayer

from .discovery import SKILL_FILE, Definition, Scan, layers_of, read_document
from .library import Library, without_rules
from .resources import Resources
from .service import Reader

if TYPE_CHECKING:
    from hostcore import Env


ADVISED_LINES = 500

_LONGEST = {"name": 64, "description": 1024, "compatibility": 500}
_FIELDS = (*_LONGEST, "license", "metadata", "allowed-tools")
_VENDOR_FIELDS = (
    *("agent", "argument-hint", "arguments", "background", "context", "disable-model-invocation"),
    *("disallowed-tools", "effort", "hooks", "model", "paths", "shell", "user-invocable"),
    "when_to_use",
)
_CODE = r"(?ms)^ *```.*?(?:^ *```|\Z)|`[^`\n]*`"
_LINK = r"\]\((?![a-zA-Z][\w+.-]*:|[#/<$])([^\s()#?{}]++)[^\s()]*+\)"


class Diagnostic(NamedTuple):
    """One breach of the Agent Skills rules, or one piece of advice."""

    name: str
    origin: str
    level: Literal["error", "warning"]
    file: str
    line: int | None
    message: str


def lint(env: Env, folders: Sequence[Path] = ()) -> tuple[int, list[Diagnostic]]:
    """How many skills were checked, and what is wrong. With `folders`, only the skills there.

    Those are layered over the Env's skills, so that they can include them.
    """
    given = [
        TextLayer(str(folder), folder, level=Level.PROJECT, is_named=True) for folder in folders
    ]
    own = Scan(env, given or layers_of(env))
    checked = list(own)
    files = {os.path.realpath(d.skill.file) for d in checked if d.skill.file} if given else ()
    below = (
        d
        for d in Scan(env, layers_of(env) if given else ())
        if not d.skill.file or os.path.realpath(d.skill.file) not in files
    )
    library = Library(env, chain(below, checked), without_rules())
    library.includes.approves = lambda _: True  # A lint gives out no text, and checks every range.
    allowed = set(library.definitions)
    diagnostics = [_diagnostic(None, "error", problem) for problem in own.problems]
    diagnostics += (_diagnostic(None, "warning", note) for note in own.notes)
    for definition in checked:
        if definition in allowed:
            diagnostics += _diagnostics(library, definition)
        elif definition in library.ignored:
            diagnostics.append(
                _diagnostic(definition.skill, "warning", library.ignored[definition])
            )
        elif given:
            denial = env.policy.denial("skill", *definition.names)
            fault = FileError(definition.place, f"is {denial}. Ask its maintainers if you need it.")
            diagnostics.append(_diagnostic(definition.skill, "error", fault))
    return sum(bool(given) or definition in allowed for definition in checked), diagnostics


def _diagnostic(
    skill: Skill | None, level: Literal["error", "warning"], fault: FileError
) -> Diagnostic:
    name, origin = (skill.name, skill.source) if skill else (Path(fault.path).name, "")
    return Diagnostic(name, origin, level, str(fault.path), fault.line, fault.reason)


def _diagnostics(library: Library, definition: Definition) -> Iterator[Diagnostic]:
    skill, namesake = definition.skill, definition.namesake
    if library.composer.body(definition) is None:
        yield _diagnostic(skill, "error", library.composer.errors[definition])
    if definition.error or not skill.file or not skill.front_matter:
        return
    document = read_document(skill.file)
    errors = [*_file_errors(skill.file, document), *_field_errors(document)]
    advice = [*_name_advice(skill.file, document), *_advice(skill.file, document)]
    advice += _dead_links(library, definition, document)
    if namesake:
        reason = f"has the name of {namesake.place}, and is {skill.name!r} here. Rename one."
        is_beside = Path(namesake.place).parents[1] == skill.file.parents[1]
        (errors if is_beside else advice).append(document.fault("name", reason))
    yield from (_diagnostic(skill, "error", fault) for fault in errors)
    yield from (_diagnostic(skill, "warning", fault) for fault in advice)


def _file_errors(file: Path, document: Document) -> Iterator[FileError]:
    if file.name != SKILL_FILE:
        yield FileError(file, f"is not spelt {SKILL_FILE}. Rename it.")
    if document.repaired:
        reason = (
            "is not valid YAML, so other agents may skip the skill. Quote the value, and use "
            "plain spaces."
        )
        yield FileError(file, reason, document.repaired.line)
    if not document.text("name"):
        yield document.fault("name", f"has no name. Add `name: {file.parent.name}`.")


def _name_advice(file: Path, document: Document) -> Iterator[FileError]:
    name, folder = (
        unicodedata.normalize("NFKC", n) for n in (document.text("name"), file.parent.name)
    )
    if not name:
        return
    if name != name.lower() or not all(word.isalnum() for word in name.split("-")):
        reason = (
            f"has the name {name!r}. Use lowercase letters and digits, joined by single hyphens."
        )
        yield document.fault("name", reason)
    if name != folder:
        yield document.fault(
            "name", f"is named {name!r} in the folder {folder!r}. Make them equal."
        )


def _field_errors(document: Document) -> Iterator[FileError]:
    for key, value in document.fields.items():
        if key == "metadata":
            if not isinstance(value, dict):
                yield document.fault(key, "has metadata that is not a mapping. Give names to it.")
        elif key in _LONGEST or key == "license":
            if isinstance(value, dict | list):
                yield document.fault(key, f"gives a collection as {key}. Write one quoted text.")
        elif meant := _misspelt(key):
            yield document.fault(key, f"has the unknown field {key!r}. Did you mean {meant!r}?")


def _misspelt(key: str) -> str | None:
    """The field of the specification that `key` was meant to be, and so does not act as."""
    from difflib import get_close_matches

    is_known = key in _FIELDS or key in _VENDOR_FIELDS
    return None if is_known else next(iter(get_close_matches(key[:99], _FIELDS, 1, 0.85)), None)


def _advice(file: Path, document: Document) -> Iterator[FileError]:
    for key, value in document.fields.items():
        inner = value.values() if key == "metadata" and isinstance(value, dict) else ()
        if key not in _FIELDS and not _misspelt(key):
            reason = f"has {key}, which is not in the Agent Skills specification."
            is_known = key in _VENDOR_FIELDS
            yield document.fault(key, reason if is_known else f"{reason} Move it under `metadata`.")
        elif key in _LONGEST and isinstance(value, str) and len(value.strip()) > _LONGEST[key]:
            size = len(value.strip())
            reason = f"has a {key} of {size:,} characters. Shorten it to {_LONGEST[key]:,}."
            yield document.fault(key, reason)
        elif key == "allowed-tools" and isinstance(value, dict | list):
            yield document.fault(key, f"has {key} as a list, where the specification has one text.")
        elif any(isinstance(item, dict | list) for item in inner):
            yield document.fault(key, "has nested metadata, where the specification has only text.")
    if dropped := document.comment("description"):
        reason = f"loses {dropped!r} from its description in other agents, as a comment. Quote it."
        yield document.fault("description", reason)
    if not document.body:
        yield FileError(file, "has no instructions. Write them below the front matter.")
    if (lines := document.body.count("\n") + 1) > ADVISED_LINES:
        reason = (
            f"has a body of {lines:,} lines. Move what is past {ADVISED_LINES} into references/."
        )
        yield FileError(file, reason, document.body_line + ADVISED_LINES)


def _dead_links(
    library: Library, definition: Definition, document: Document
) -> Iterator[FileError]:
    folders = [folder for layer in definition.layers() for folder in layer.directories]
    prose = re.sub(_CODE, lambda code: "\n" * code[0].count("\n"), document.body)
    for number, line in enumerate(prose.split("\n"), document.body_line):
        for link in map(unquote, re.findall(_LINK, line)):
            files = [folder / link for folder in folders if os.path.exists(folder / link)]
            is_outside = os.path.normpath(link).split(os.sep)[0] == ".."
            if is_outside and not any(map(library.holders, files)):
                reason = f"links to {link}, outside any skill, where no model can read. Move it in."
                yield FileError(definition.place, reason, number)
            elif not files:
                reason = (
                    f"links to {link}, which does not exist. Add the file, or correct the link."
                )
                yield FileError(definition.place, reason, number)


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
    advice = env.service(SettingsAdvice, None)
    notes = advice.misspelt("skills") if advice else []
    return Listing(
        [_row(skill) for skill in env.skills().values()],
        ["name", ("origin", _origin), "description"],
        when_empty="\n".join([*notes, "No skills. Add one as .agents/skills/NAME/SKILL.md."]),
        note="\n".join(notes),
    )


@skills.command()
@click.argument("name")
@click.argument("resource", required=False)
@env_command
async def show(env: Env, name: str, resource: str | None) -> Output:
    """Print the skill NAME, composed, or its file RESOURCE."""
    reader = Reader(env)
    text = await threads.run(reader.text, name, resource)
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
@click.argument("paths", nargs=-1, type=click.Path())
@click.option("--strict", is_flag=True, help="Fail on a warning too, as before publishing.")
@env_command
def check(env: Env, paths: tuple[str, ...], strict: bool) -> Output:
    """Lint every skill, or those at PATHS.

    A path is a skill's folder, its SKILL.md, or a folder of skills. Exits with 1 on an error. What
    breaks the Agent Skills rules but loads in the major apps is a warning.
    """
    places = list(map(absolute, paths))
    if missing := [place for place in places if not place.exists()]:
        raise click.BadParameter(f"{missing[0]} does not exist.", param_hint="PATHS")
    folders = [place if place.is_dir() else place.parent for place in places]
    checked, diagnostics = lint(env, folders)
    if paths and not checked and diagnostics:
        raise NotFoundError(
            " ".join(f"{diagnostic.file}: {diagnostic.message}" for diagnostic in diagnostics)
        )
    errors = sum(diagnostic.level == "error" for diagnostic in diagnostics)
    here = os.path.join(os.getcwd(), "")
    lines = (
        f"{r.file.removeprefix(here)}{f':{r.line}' if r.line else ''}: {r.level}: {r.message}"
        for r in diagnostics
    )
    totals = f"{count(errors, 'error')}, {count(len(diagnostics) - errors, 'warning')}"
    return Output(
        [diagnostic._asdict() for diagnostic in diagnostics],
        "\n".join(map(one_line, lines)),
        note=f"Checked {count(checked, 'skill')}: {totals}.",
        status=int(bool(diagnostics if strict else errors)),
    )
