"""`hostcore secrets`. No command here shows a secret, and `list` fetches none."""

from __future__ import annotations

import re
import signal
import sys
from contextlib import suppress
from typing import TYPE_CHECKING, Any, cast

import click

from hostcore import Finding, NotFoundError, SecretError, Secrets
from hostcore.cli import CatalogGroup, Listing, Output, env_command
from hostcore.masking import scrubbed
from hostcore.text import did_you_mean
from hostcore.tree import MISSING, format_key, get_in
from hostcore_hookspecs.api.secrets import LOGIN_PREFIX

from .entries import Entry
from .service import SecretService
from .sources import MAX_BYTES

if TYPE_CHECKING:
    from hostcore import Env


def _service(env: Env) -> SecretService:
    return cast(SecretService, env.service(Secrets))


@click.group(cls=CatalogGroup)
def secrets() -> None:
    """List secrets, and keep them in the system keyring."""


def _shown(entry: Entry) -> str:
    """Its file or its program. Arguments, and what a plugin is given, may hold a credential."""
    match entry.source, entry.value:
        case ("file", str(place)) | ("command", [str(place), *_]):
            return str(scrubbed(place))
    return ""


def _row(env: Env, name: str) -> dict[str, Any]:
    row = {"name": name, "origin": env.settings_store.giver(("secrets", name)).name}
    try:
        entry = _service(env).entries.named(name)
    except SecretError as error:
        fields = dict.fromkeys(("source", "from", "ttl", "per_person"))
        return row | fields | {"error": str(error)}
    return row | {
        "source": entry.source,
        "from": _shown(entry),
        "ttl": entry.ttl,
        "per_person": entry.is_personal,
        "error": None,
    }


def findings(env: Env) -> list[Finding]:
    """For `doctor`: each entry that is wrong."""
    errors = (_row(env, name)["error"] for name in _service(env).entries.written)
    return [Finding(error, level="warning") for error in errors if error]


def _details(row: dict[str, Any]) -> str:
    return row["error"] or f"{row['from']}{' (per person)' if row['per_person'] else ''}".strip()


@secrets.command("list")
@env_command
async def list_secrets(env: Env) -> Listing:
    """List the secrets and where each comes from, without fetching any."""
    return Listing(
        [_row(env, name) for name in sorted(_service(env).entries.written)],
        ("name", "source", "origin", ("from", _details)),
        when_empty="No secrets. Run `hostcore secrets set NAME`, or add one under `secrets`.",
    )


def _typed(name: str) -> str | bytes:
    if not (sys.stdin and sys.stdin.isatty()):
        return sys.stdin.buffer.read(MAX_BYTES + 1) if sys.stdin else b""
    # asyncio's own handler would only note a Ctrl-C, and leave the prompt waiting.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        return str(click.prompt(f"Value of {name} (hidden)", hide_input=True, err=True))
    finally:
        signal.signal(signal.SIGINT, handler)


@secrets.command("set")
@click.argument("name")
@click.argument("value", required=False, metavar="")
@env_command
async def set_secret(env: Env, name: str, value: str | None) -> Output:
    """Store a secret in the system keyring. Its value is asked for, or read from stdin."""
    if value not in (None, "-"):  # click's own refusal would repeat it.
        raise click.UsageError("A value here stays in the shell's history. Type or pipe it in.")
    if not re.fullmatch(r"\w[\w.-]{0,99}", name) or name.startswith(LOGIN_PREFIX):
        raise click.UsageError(
            "A secret's name has letters, digits, dots, hyphens and underscores, and does not "
            f"start with {LOGIN_PREFIX!r}."
        )
    service, store, path = _service(env), env.settings_store, ("secrets", name)
    is_new = name not in service.entries.written
    if is_new:
        env.policy.unlocked((*path, "keyring"), True)
    elif (source := service.entries.named(name).source) != "keyring":
        raise SecretError(
            f"The secret {name!r} comes from a {source}, not from the keyring. Choose another "
            f"name, or run `hostcore secrets remove {name}` first."
        )
    await service.store(name, _typed(name))
    if is_new:
        store.set((*path, "keyring"), True, scope="user")
        await env.settings_flush()
    note = f"Use it in settings as ${{secret:{name}}}."
    return Output({"name": name}, f"Stored {name} in the system keyring.", note=note)


@secrets.command()
@click.argument("name")
@env_command
async def remove(env: Env, name: str) -> Output:
    """Remove a secret from your settings and the keyring."""
    service, store, path = _service(env), env.settings_store, ("secrets", name)
    entry = service.entries.written.get(name)
    own = [
        layer.name
        for layer in store.layers()
        if not layer.read_only and get_in(layer.data, path) is not MISSING
    ]
    was_stored = get_in(entry, ("keyring",)) is not MISSING and await service.remove(name)
    if entry is None:  # Its entry may have been deleted by hand.
        with suppress(SecretError):
            was_stored = await service.remove(name)
    if not (was_stored or own):
        if entry is None:
            near = did_you_mean(name, service.entries.written)
            raise NotFoundError(f"There is no secret {name!r}.{near}")
        raise SecretError(
            f"Nothing is stored for {name!r}. {format_key(path)} comes from "
            f"{store.giver(path).label}, which cannot be changed here."
        )
    for scope in own:
        store.unset(path, scope=scope)
    await env.settings_flush()
    return Output({"name": name}, f"Removed {name}.")
