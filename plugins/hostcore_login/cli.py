"""`hostcore login` and `hostcore logout`. Questions to the user go to stderr."""

from __future__ import annotations

import os
import signal
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

import click

from hostcore import EndpointError, Endpoints, LoginError, OAuthFlows, Provider
from hostcore.cli import Output, env_command, waiting
from hostcore.files import decode
from hostcore.text import count, did_you_mean, inert
from hostcore_hookspecs.api.login import LoginScope

from .credentials import MAX_KEY_LENGTH
from .files import login_file

if TYPE_CHECKING:
    from hostcore import Env


@click.command()
@click.argument("name", required=False)
@click.option("--provider", help="The vendor or server; by default NAME's, else openai.")
@click.option("--url", help="The endpoint's base URL, if it is not the provider's usual one.")
@click.option(
    "--token-stdin", is_flag=True, help="Read the key, or the text ${VARIABLE}, from stdin."
)
@click.option("--keyring", is_flag=True, help="Keep the key in the system keyring, not in a file.")
@click.option(
    "--scope",
    type=click.Choice(["user", "local"]),
    default="user",
    help="Keep the login for every project (user, the default) or for this one (local).",
)
@env_command
async def login(
    env: Env,
    name: str | None,
    provider: str | None,
    url: str | None,
    token_stdin: bool,
    keyring: bool,
    scope: LoginScope,
) -> Output:
    """Add a model endpoint, once its key has been tested.

    NAME is a provider, such as openai or ollama, or any name for an endpoint of your own. A
    terminal is asked for whatever is missing.
    """
    asks, endpoints = sys.stdin.isatty(), env.service(Endpoints)
    name = name or provider
    if name:
        login_file(env, name, scope)
    is_known = provider or name in endpoints.providers() or name in env.endpoints(secret=True)
    if asks and not is_known:
        provider = _choose_preset(env.login_presets())
        name = name or provider
    if not name:
        presets = ", ".join(preset.name for preset in env.login_presets())
        raise click.UsageError(f"Missing argument NAME. The presets are: {presets}.")
    vendor, usual = endpoints.locate(name, provider, url)
    if asks and vendor.note:
        _say(vendor.note)
    asks = asks and (vendor.key_required or not vendor.in_process)
    if asks and not (url or vendor.in_process) and not (usual and is_known and vendor.key_required):
        url = _ask("URL", usual or None)
    token = None
    if asks:
        token = _ask_key(vendor, endpoints.locate(name, vendor.name, url)[1])
    elif token_stdin:
        token = decode(sys.stdin.buffer.read(8 * MAX_KEY_LENGTH), "replace")
    if keyring and token is None:
        raise click.UsageError("--keyring needs a key. Type it, or pipe it in with --token-stdin.")
    in_browser = token is None and vendor.oauth
    try:
        with nullcontext() if in_browser else waiting(f"Testing {name}"):
            done = await env.login(
                name,
                provider=vendor.name,
                url=url,
                token=token,
                open_url=env.service(OAuthFlows).browse if in_browser else None,
                scope=scope,
                verify=len,
                keyring=keyring,
            )
    except EndpointError as error:
        lacks_key = error.kind == "auth" and token is None and not (asks or in_browser)
        lacks_key = lacks_key and not vendor.ambient_credentials
        hint = "\nPipe the key in with --token-stdin." if lacks_key else ""
        raise LoginError(f"{error}{hint}\nNothing was saved.") from error
    data = {**done.endpoint._asdict(), "scope": scope, "file": done.file, "models": done.verified}
    keyless = "" if done.auth else ", with no key saved"
    place = done.endpoint.url and f" at {done.endpoint.url}"
    text = f"Logged in to {name}{place}{keyless}: {count(done.verified, 'model')}."
    saved = f"Saved in {done.file}{', with the key in the system keyring' if keyring else ''}."
    step = f"hostcore models {name}/" if done.verified else f"hostcore ask --model {name}/MODEL"
    notes = [saved, *done.endpoint.notes, f"Next: {step}"]
    return Output(data, text, note="\n".join(notes))


@click.command()
@click.argument("name")
@env_command
async def logout(env: Env, name: str) -> Output:
    """Remove a model endpoint: its login, its settings and its cached list."""
    vendor = env.service(Endpoints).providers().get(name)
    is_detected = env.service(Endpoints).is_detected(name)
    done = await env.logout(name)
    note = ""
    if vendor and is_detected:
        variables = " and ".join(filter(os.environ.get, vendor.key_variables))
        source = f"from {variables}" if vendor.key_required else "while its server runs"
        note = (
            f"{name} is still detected {source}. To stop that, run "
            f"`hostcore config set detect_urls.{name} false`."
        )
    text = f"Nothing is stored for {name}." if done.dynamic else f"Logged out of {name}."
    return Output(done._asdict(), text, note=note)


def _say(text: str) -> None:
    click.echo(inert(text), err=True)


def _ask(question: str, default: str | None = None, **options: Any) -> str:
    # asyncio's own handler would only note a Ctrl-C, and leave the prompt waiting.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        return str(click.prompt(inert(question), default, err=True, **options)).strip()
    finally:
        signal.signal(signal.SIGINT, handler)


def _choose_preset(presets: Sequence[Provider]) -> str:
    names = [preset.name for preset in presets]
    width = max(map(len, names), default=0)
    for number, preset in enumerate(presets, 1):
        others = ", or any compatible server" if preset.name == "openai" else ""
        _say(f"{number:3}  {preset.name:{width}}  {preset.label}{others}")
    choices = {str(number): name for number, name in enumerate(names, 1)} | {n: n for n in names}
    while (answer := _ask("Provider")) not in choices:
        _say(f"Give a number or a name from the list.{did_you_mean(answer, names)}")
    return choices[answer]


def _ask_key(vendor: Provider, url: str) -> str | None:
    """The key that the user types; None if the server needs none, or for a browser sign-in."""
    is_needed = vendor.key_required and vendor.url in (None, url) and not vendor.oauth
    enter = "Enter signs in with the browser" if vendor.oauth else "Enter for none"
    if vendor.ambient_credentials:
        is_needed, enter = False, "Enter uses this machine's credentials"
    question = f"Key for {url or vendor.label} (hidden{'' if is_needed else f'; {enter}'})"
    return _ask(question, None if is_needed else "", hide_input=True, show_default=False) or None
