"""What `hostcore login` asks of the person at the terminal. All of it goes to stderr."""

from __future__ import annotations

import signal
from collections.abc import Sequence
from typing import Any

import click

from hostcore import Provider
from hostcore.text import did_you_mean, inert


def say(text: str) -> None:
    click.echo(inert(text), err=True)


def ask(question: str, default: str | None = None, **options: Any) -> str:
    # asyncio's own handler would only note a Ctrl-C, and leave the prompt waiting.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        return str(click.prompt(inert(question), default, err=True, **options)).strip()
    finally:
        signal.signal(signal.SIGINT, handler)


def choose_preset(presets: Sequence[Provider]) -> str:
    names = [preset.name for preset in presets]
    width = max(map(len, names), default=0)
    for number, preset in enumerate(presets, 1):
        others = ", or any compatible server" if preset.name == "openai" else ""
        say(f"{number:3}  {preset.name:{width}}  {preset.label}{others}")
    choices = {str(number): name for number, name in enumerate(names, 1)} | {n: n for n in names}
    while (answer := ask("Provider")) not in choices:
        say(f"Give a number or a name from the list.{did_you_mean(answer, names)}")
    return choices[answer]


def ask_key(vendor: Provider, url: str) -> str | None:
    """None for a server that needs no key, or for a sign-in with the browser."""
    is_needed = vendor.key_required and vendor.url in (None, url) and not vendor.oauth
    enter = "Enter signs in with the browser" if vendor.oauth else "Enter for none"
    question = f"Key for {url} (hidden{'' if is_needed else f'; {enter}'})"
    return ask(question, None if is_needed else "", hide_input=True, show_default=False) or None
