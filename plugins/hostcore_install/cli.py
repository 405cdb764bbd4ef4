"""`hostcore install`, `update` and `uninstall`."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import click

from hostcore import FileError, HostcoreError, NotFoundError
from hostcore.cli import Listing, Output, env_command
from hostcore.text import did_you_mean, inert, one_line
from hostcore_hookspecs.api.install import Installs

if TYPE_CHECKING:
    from hostcore import Env

    from .sources import Source
    from .store import Store

_yes = click.option("--yes", "-y", is_flag=True, help="Take what is shown, without asking.")
_ref = click.option("--ref", help="The branch, tag or commit.")


def _store(env: Env) -> Store:
    return cast("Store", env.service(Installs))


def _named(store: Store, name: str) -> str:
    if name not in (names := store.names()):
        advice = did_you_mean(name, names) or " `hostcore install` lists what is."
        raise NotFoundError(f"Nothing named {name!r} is installed.{advice}")
    return name


def _row(store: Store, name: str) -> dict[str, Any]:
    try:
        record = store.record(name)
    except FileError as error:
        return {"name": name, "origin": "", "state": "failed", "reason": str(error)}
    assert record
    denial, install = store.denial(record), store.placed(record)
    return {
        "name": name,
        "state": "denied" if denial else "active",
        "reason": denial and str(denial),
        "origin": record.source,
        "ref": record.ref,
        "commit": record.commit,
        "root": str(install.root),
        "data": str(install.data),
    }


def _listing(store: Store) -> Listing:
    columns: list[Any] = [
        *("name", "state", "ref", ("commit", lambda row: row.get("commit", "")[:12])),
        ("source", lambda row: "; ".join(filter(None, (row["origin"], row["reason"])))),
    ]
    rows = [_row(store, name) for name in store.names()]
    return Listing(rows, columns, when_empty="Nothing is installed. Run: hostcore install SOURCE")


async def _install(env: Env, source: Source, name: str | None, yes: bool) -> Output:
    """Fetch, show, ask, and save the very files that were shown."""
    from tempfile import TemporaryDirectory

    from hostcore.terminal import Terminal

    from .preview import text_of
    from .staging import StagedInstall

    store = _store(env)
    with TemporaryDirectory(prefix="hostcore-install-") as work:
        try:
            staged = StagedInstall(env, store, source, name, Path(os.path.realpath(work)))
            plan = staged.plan()
        except OSError as error:
            cause = one_line(f"{error.strerror}: {error.filename}".replace(f"{work}/files/", ""))
            raise HostcoreError(f"The source cannot be copied ({cause}). Correct it.") from error
        record, before, text = staged.record, staged.before, text_of(plan)
        if record == before and store.placed(record).root.is_dir():
            return Output({**plan, "state": "unchanged"}, f"{record.name} is up to date.")
        verb, state = ("Update", "updated") if before else ("Install", "installed")
        as_json = click.get_current_context().params["output_format"] == "json"
        if not yes and not as_json and (terminal := Terminal.open()):
            click.echo(inert(text), err=True)
            terminal.discard_typed()
            warning = "A server's command runs with your rights. " if plan["servers"] else ""
            answer = await terminal.line(f"{warning}{verb} {record.name}? [y/N]: ")
            yes, text, advice = (answer or "").lower() in ("y", "yes"), "", ""
        else:
            advice = " Run this in a terminal, or add --yes."
        if not yes:
            note = f"Nothing was {state}.{advice}"
            return Output({**plan, "state": "declined"}, text, note=note, status=1)
        store.save(record, staged.root, before)
    return Output({**plan, "state": state}, f"{text}\n{state.capitalize()} {record.name}.".lstrip())


@click.command()
@click.argument("source", required=False)
@click.option("--folder", help="The folder inside the repository.")
@_ref
@click.option("--name", help="Its name here; by default its manifest's or repository's.")
@_yes
@env_command
async def install(
    env: Env, source: str | None, folder: str | None, ref: str | None, name: str | None, yes: bool
) -> Output:
    """Add skills or a plugin from a git URL or a folder.

    It shows what will be added, asks, and runs nothing. With no SOURCE, it lists what is installed.
    """
    from .sources import parse

    if source:
        return await _install(env, parse(source, folder, ref), name, yes)
    if folder or ref or name or yes or source is not None:
        raise click.UsageError("Give a SOURCE: a git URL or a folder.")
    return _listing(_store(env))


@click.command()
@click.argument("names", nargs=-1, metavar="[NAME]...")
@_ref
@_yes
@env_command
async def update(env: Env, names: tuple[str, ...], ref: str | None, yes: bool) -> Output:
    """Update installed skills and plugins, showing the difference first.

    With no NAME, it updates them all.
    """
    from .sources import Source, checked_ref

    store, rows, status = _store(env), [], 0
    if ref and len(names) != 1:
        raise click.UsageError("--ref needs one NAME.")
    for name in [_named(store, name) for name in names] or store.names():
        try:
            record = store.record(name)
            assert record
            new_ref = checked_ref(ref or record.ref)
            source = Source(record.url, record.is_git or bool(ref), record.folder, new_ref)
            done = await _install(env, source, name, yes)
        except HostcoreError as error:
            row = {"name": name, "state": "failed", "reason": str(error)}
            done = Output(row, "", note=f"error: {name} stays as it is. {error}", status=1)
        if click.get_current_context().params["output_format"] != "json":
            done.show(as_json=False)
        rows.append(done.data)
        status |= done.status
    return Output(rows, "", note="" if rows else "Nothing is installed.", status=status)


@click.command()
@click.argument("name")
@env_command
def uninstall(env: Env, name: str) -> Output:
    """Remove installed skills or a plugin. What its servers have stored is kept."""
    store = _store(env)
    data = _row(store, _named(store, name)).get("data", "")
    store.remove(name)
    with suppress(OSError):
        os.rmdir(data)
    kept = data if os.path.isdir(data) else None
    note = f"Its data stays in {kept}, until you delete it." if kept else ""
    return Output({"name": name, "data": kept}, f"Uninstalled {name}.", note=note)
