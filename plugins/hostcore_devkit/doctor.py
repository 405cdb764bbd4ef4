"""`hostcore doctor`, with an Env or without one."""

from __future__ import annotations

import asyncio
import logging
import os
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path

import click

from hostcore import Check, Endpoints, Env, FileError, Finding, HostcoreError, PolicyError
from hostcore.cli import open_env
from hostcore.stdout import stdout_to_stderr

from .diagnostics import (
    SettingsFiles,
    endpoint_findings,
    ignored_settings,
    mode_findings,
    plugin_findings,
    wrong_values,
)
from .report import Report, Row, rows_of
from .timeouts import CheckRunner, interrupting_plugins


def examine(project: Path, seconds: float, strict: bool) -> Report:
    """The report of `hostcore doctor`."""
    # What the Env would warn of is in the report.
    logging.getLogger("hostcore").addFilter(lambda record: record.levelno != logging.WARNING)
    runner, loop = CheckRunner(seconds), asyncio.Runner()
    with stdout_to_stderr():
        report = Report(loop.run(_rows(project, runner)), strict)
    if runner.abandoned:
        click.get_current_context().call_on_close(partial(_exit_now, report.status))
    else:
        loop.close()
    return report


def _exit_now(status: int) -> None:
    """End the process at once. An orderly exit would wait for the check that hangs."""
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)


async def _rows(project: Path, runner: CheckRunner) -> list[Row]:
    files = SettingsFiles(project)
    with interrupting_plugins(runner.seconds):
        try:
            env = await open_env()
        except HostcoreError as error:
            return await _without_env(files, error)
    try:
        return await _with_env(env, files, runner)
    finally:
        await asyncio.wait([asyncio.create_task(env.close())], timeout=runner.seconds)


async def _with_env(env: Env, files: SettingsFiles, runner: CheckRunner) -> list[Row]:
    at_start = env.problems
    own = [
        Check("plugins", partial(plugin_findings, seconds=runner.seconds)),
        Check("settings", partial(ignored_settings, files=files, problems=at_start)),
        Check("files", lambda env: mode_findings(files, env)),
    ]
    if env.service(Endpoints, None):
        own.append(Check("endpoints", partial(endpoint_findings, seconds=runner.seconds)))
    declared = [(plugin.name, check) for plugin, check in env.declared("check")]
    rows = await runner.run(env, [*(("devkit", check) for check in own), *declared])
    # A plugin's own check may give, with a better fix, what it reported at start-up.
    theirs = tuple(row.message for row in rows if row.origin != "devkit" and row.level != "ok")
    rows = [
        row
        for row in rows
        if not (
            row.name == "settings" and row.origin == "devkit" and row.message.startswith(theirs)
        )
    ]
    # A check that uses the catalog makes the Env report what that check has found as well.
    said = [row.message for row in rows if row.level != "ok"]
    later = [problem for problem in env.problems if problem not in at_start]
    others = [p for p in later if not any(m in p or p in m for m in said)]
    fix = "It stays out of the catalog until that is corrected."
    return rows + rows_of("catalog", (Finding(problem, fix, "warning") for problem in others))


async def _without_env(files: SettingsFiles, error: HostcoreError) -> list[Row]:
    faults: list[FileError] = list(files.errors)
    with suppress(HostcoreError):  # It needs the overlays to load.
        faults += await wrong_values(files)
    waiting = "The checks of plugins, endpoints and the rest follow once it starts."
    if any(str(fault) == str(error) for fault in faults):
        start = Finding("hostcore cannot start.", f"Correct the settings below. {waiting}")
    else:
        start = Finding(f"hostcore cannot start. {error}", f"{_remedy(error)} {waiting}")
    settings = [Finding(str(fault), f"Edit {fault.path}, or move it away.") for fault in faults]
    return [
        *rows_of("start-up", [start]),
        *rows_of("settings", settings or [Finding("Every settings file can be read.", level="ok")]),
        *rows_of("files", mode_findings(files, None)),
    ]


def _remedy(error: HostcoreError) -> str:
    if "overlay" in str(error) and "cannot be read" in str(error):
        return (
            "That usually comes from installing as root under a strict umask. Its owner can run "
            "`chmod -R a+rX` on the package and on its .dist-info folder."
        )
    if isinstance(error, PolicyError):
        return "An administrator must correct that; `hostcore policy check FILE` tests a file."
    if "overlay" in str(error) or "policy layer" in str(error):
        return (
            "No setting switches an overlay off: upgrade or reinstall its package, or ask its "
            "maintainers, who can run `hostcore plugins check NAME`."
        )
    if isinstance(error, FileError):
        return f"Edit {error.path}, or move it away."
    return "If a plugin of hostcore's own is at fault, reinstall hostcore."
