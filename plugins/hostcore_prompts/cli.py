"""`hostcore prompts` and `hostcore system-prompt`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from hostcore import threads
from hostcore.cli import CatalogGroup, Listing, Output, env_command
from hostcore_hookspecs.api.devkit import SettingsAdvice

from .library import ALL_ARGUMENTS, first_line
from .service import render, usage, using

if TYPE_CHECKING:
    from hostcore import Env, Prompt


def _row(prompt: Prompt) -> dict[str, Any]:
    return {
        "name": prompt.name,
        "origin": prompt.source,
        "description": prompt.description,
        "usage": usage(prompt),
        "arguments": [argument._asdict() for argument in prompt.arguments],
        "file": prompt.file,
    }


def _pairs(_: click.Context, __: click.Parameter, values: tuple[str, ...]) -> dict[str, str]:
    if wrong := [value for value in values if "=" not in value]:
        raise click.BadParameter(f"write NAME=VALUE, not {wrong[0]!r}.")
    return dict(value.split("=", 1) for value in values)


@click.group(cls=CatalogGroup)
def prompts() -> None:
    """List, show and render prompts."""


@prompts.command("list")
@env_command
def list_prompts(env: Env) -> Listing:
    """Show each prompt, and the layer that it comes from."""
    advice = env.service(SettingsAdvice, None)
    notes = advice.misspelt("prompts") if advice else []
    return Listing(
        [_row(prompt) for prompt in env.prompts().values()],
        ["name", "origin", "usage", "description"],
        when_empty="\n".join([*notes, "No prompts. Add one as .hostcore/prompts/NAME.md."]),
        note="\n".join(notes),
    )


@prompts.command()
@click.argument("name")
@click.argument("words", nargs=-1)
@click.option(
    "--arg", "named", multiple=True, callback=_pairs, metavar="NAME=VALUE", help="Name an argument."
)
@env_command
async def show(env: Env, name: str, words: tuple[str, ...], named: dict[str, str]) -> Output:
    """Print the prompt NAME: as written, or with WORDS as its arguments."""
    shown: Output = await threads.run(_shown, env, name, words, named)
    return shown


def _shown(env: Env, name: str, words: tuple[str, ...], named: dict[str, str]) -> Output:
    arguments = {ALL_ARGUMENTS: " ".join(words), **named}
    with using(env, name, arguments, words=words or None) as (prompt, filtered):
        text = body = filtered(prompt.body)
        if words or named:
            text = filtered(render(prompt, arguments, words or None))
    if prompt.description == first_line(prompt.body):
        prompt = prompt._replace(description=first_line(body))
    return Output({**_row(prompt), "body": body, "text": text}, text)


@click.command("system-prompt")
@env_command
async def system_prompt(env: Env) -> Output:
    """Print the system prompt that an agent starts with."""
    texts = await threads.run(env.system_prompt)
    note = "" if texts else "No system prompt. Write an AGENTS.md in the project."
    return Output(texts, "\n\n".join(texts), note=note)
