"""`hostcore doctor`, `hostcore plugins new` and `hostcore plugins check`."""

from __future__ import annotations

import click

from hostcore.cli import Number, Output, data_command, project_folder, waiting

_strict = click.option("--strict", is_flag=True, help="Exit with 1 on a warning too.")


@click.command("plugins new")
@click.argument("name")
@click.option(
    "--kind",
    type=click.Choice(["provider", "tools", "overlay"]),
    required=True,
    metavar="KIND",
    help="provider (a vendor of models), tools (a bundle) or overlay (an organisation's rules).",
)
@data_command
def new_plugin(name: str, kind: str) -> Output:
    """Write a plugin package, with tests, in the folder NAME."""
    from .scaffold import create

    return create(name, kind)


@click.command("plugins check")
@click.argument("name")
@_strict
@data_command
def check_plugin(name: str, strict: bool) -> Output:
    """Find what is wrong with the installed plugin NAME.

    Looks for wrong hooks, invalid schemas, conflicts, unportable names, bad skills, slow imports
    and @static hooks that are not static. This runs the plugin, even if it is disabled. Exits
    with 1 if there is an error.
    """
    from .check import review
    from .report import Report

    with waiting(f"Checking {name}"):
        return Report(review(name, project_folder()), strict)


@click.command("doctor")
@click.option(
    "--timeout",
    type=Number(1, 3600),
    default=30,
    metavar="SECONDS",
    help="How long a check may take; 30 by default.",
)
@_strict
@data_command
def run_doctor(timeout: int, strict: bool) -> Output:
    """Check this installation, and say how to mend it.

    Looks at plugins, settings, file modes, endpoints and whatever the plugins check themselves.
    It works when start-up does not. Exits with 1 if something is broken.
    """
    from .doctor import examine

    with waiting("Checking"):
        return examine(project_folder(), timeout, strict)
