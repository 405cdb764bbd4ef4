"""`hostcore policy`."""

from __future__ import annotations

import asyncio
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

import click

from hostcore import FileError, HostcoreError, PolicyError, formats
from hostcore.cli import (
    CatalogGroup,
    Output,
    data_command,
    env_command,
    open_env,
    project_folder,
    read_policy,
    waiting,
)
from hostcore.text import count
from hostcore_hookspecs.uses import UseKind

if TYPE_CHECKING:
    from hostcore import Env
    from hostcore_hookspecs.policy import PolicySource

    from .checking import Diagnostic

_STATUS = {"allow": 0, "deny": 1, "invalid": 1, "ask": 3}
_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


class _ShowingGroup(CatalogGroup):
    default_command = "show"


@click.group(cls=_ShowingGroup)
def policy() -> None:
    """Show, check and try the organisation's rules."""


@policy.command()
@env_command
def show(env: Env) -> Output:
    """List each rule, list and lock in force, with its file and line.

    The digest is the same on every machine that has the same policy.
    """
    from .cli_show import as_text, rows

    listed = rows(env)
    note = "" if listed[1:] else "No policy is in force."
    return Output(listed, "\n".join(map(as_text, listed)), wrap=True, note=note)


@policy.command()
@click.argument("files", nargs=-1, type=_FILE, metavar="[FILE]...")
@click.option("--strict", is_flag=True, help="Exit with 1 on a warning too.")
@data_command
def check(files: tuple[Path, ...], strict: bool) -> Output:
    """Find what is wrong in policy files, or else in the policy in force.

    An error would stop start-up. A warning is for a rule that matches nothing here, that a rename
    evades, or that leaves a server's resources readable. MCP servers may be started, to list what
    they have. Exits with 1 if there is an error.
    """
    with waiting("Checking"):
        diagnostics = asyncio.run(_diagnostics(files))
    errors = sum(diagnostic.level == "error" for diagnostic in diagnostics)
    rows = [diagnostic.row() for diagnostic in diagnostics]
    lines = ("{origin}: {level}: {message} {fix}".format_map(row).rstrip() for row in rows)
    note = f"{count(errors, 'error')}, {count(len(diagnostics) - errors, 'warning')}."
    status = int(bool(errors or (strict and diagnostics)))
    return Output(rows, "\n".join(lines), wrap=True, note=note, status=status)


async def _diagnostics(files: tuple[Path, ...]) -> list[Diagnostic]:
    from .checking import Diagnostic, Review
    from .checking_catalog import Catalog

    diagnostics: list[Diagnostic] = []

    def valid(read: Callable[[Path], PolicySource]) -> Iterator[PolicySource]:
        for file in files:
            try:
                yield read(file)
            except PolicyError as error:
                diagnostics.append(Diagnostic.of_error(error, file))

    try:
        env = await open_env()
    except HostcoreError as error:
        cause = Diagnostic.of_error(error)
        if not files:
            if cause.origin.file:
                return [cause]
            raise
        why = f"It is not compared with the catalog, since hostcore does not start. {error}"
        for source in valid(read_policy):
            # Its text can be valid, and its permissions or a lock not.
            file = Path(os.path.abspath(str(source.origin.file)))
            is_cause = str(file) in str(error) or cause.origin.file in file.parents
            unchecked = Diagnostic("unchecked", source.origin, why)
            diagnostics.append(Diagnostic.of_error(error, file) if is_cause else unchecked)
        return diagnostics
    async with env:
        sources = list(valid(env.policy.read)) if files else env.policy.sources
        return [*diagnostics, *Review(env, sources, await Catalog.of(env, sources)).diagnostics()]


def _json_object(_: click.Context, __: object, text: str) -> dict[str, Any]:
    try:
        value = formats.parse(sys.stdin.read() if text == "-" else text, "a.json")
    except FileError as error:
        raise click.BadParameter(f"""it {error.reason} An example: '{{"a": 1}}'""") from error
    if not isinstance(value, dict):
        raise click.BadParameter("""it must be a JSON object, such as '{"a": 1}'.""")
    return value


@policy.command("test")
@click.argument("name")
@click.argument("arguments", default="{}", callback=_json_object)
@click.option(
    "--kind",
    type=click.Choice(get_args(UseKind)),
    default="tool",
    help="What NAME is; a tool by default.",
)
@click.option("--server", metavar="NAME", help="The MCP server that has the resource.")
@click.option("--principal", metavar="ID", help="Who asks; you by default.")
@click.option("--group", "groups", multiple=True, metavar="NAME", help="A group that they are in.")
@click.option(
    "--claims", default="{}", callback=_json_object, metavar="JSON", help="Their token's claims."
)
@click.option("--file", "files", multiple=True, type=_FILE, help="Add this policy file.")
@data_command
def try_use(
    name: str,
    arguments: dict[str, Any],
    kind: UseKind,
    server: str | None,
    principal: str | None,
    groups: tuple[str, ...],
    claims: dict[str, Any],
    files: tuple[Path, ...],
) -> Output:
    """Say what would happen to a call of NAME, and which rule decides.

    ARGUMENTS is a JSON object, or - to read it from standard input. Nothing is run, asked or
    logged. Exits with 0 if the call is allowed, 1 if it is refused, and 3 if a person is asked.
    """
    from hostcore import Env, Principal, Uses

    from .dry_run import DryRun

    if files:
        listed = [os.environ.get("HOSTCORE_POLICY", ""), *map(os.path.abspath, files)]
        os.environ["HOSTCORE_POLICY"] = os.pathsep.join(listed)

    async def run() -> Output:
        async with await (Env.open(project_folder(), lazy=True) if files else open_env()) as env:
            you = env.service(Uses).context().principal
            who = you if you and not principal else Principal(principal or "")
            who = who._replace(groups=groups or who.groups, claims=claims)
            outcome = await DryRun(env, who).outcome(kind, name, arguments, server)
        data = {"name": name, "kind": kind, "principal": who.id, **outcome.row()}
        text = f"{outcome.effect}: {outcome.message}"
        note = " ".join(outcome.notes)
        return Output(data, text, wrap=True, note=note, status=_STATUS[outcome.effect])

    return asyncio.run(run())
