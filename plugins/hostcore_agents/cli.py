"""`hostcore ask`."""

from __future__ import annotations

import gc
import os
import stat
import sys
from contextlib import suppress
from importlib import import_module
from typing import TYPE_CHECKING

import click

from hostcore import HostcoreError
from hostcore.cli import Output, env_command

if TYPE_CHECKING:
    from hostcore import Env

MAX_INPUT_BYTES = 16 * 1024 * 1024


def _piped() -> str:
    if sys.stdin is None or sys.stdin.isatty():
        return ""
    if stat.S_ISFIFO(os.fstat(sys.stdin.fileno()).st_mode):
        # The import is most of our own time, and the program before us may still be at work.
        with suppress(ImportError):  # The run will say what to install.
            import_module("pydantic_ai")
    data = sys.stdin.buffer.read(MAX_INPUT_BYTES + 1)
    if len(data) > MAX_INPUT_BYTES:
        raise click.UsageError(f"The piped input is over {MAX_INPUT_BYTES:,} bytes. Send less.")
    try:
        return data.decode("utf-8-sig").replace("\r\n", "\n")
    except UnicodeDecodeError as error:
        raise click.UsageError("The piped input is not UTF-8 text. Convert it first.") from error


def _prompt(env: Env, words: tuple[str, ...], name: str | None) -> str:
    text = " ".join(words)
    if name is not None:
        if not hasattr(env, "prompt_render"):
            raise HostcoreError("--prompt needs a plugin. Run `hostcore plugins enable prompts`.")
        text = env.prompt_render(name, list(words) if words[1:] else text)
    prompt = "\n\n".join(part for part in (text, _piped()) if part.strip())
    if not prompt:
        raise click.UsageError("Give a PROMPT, name one with --prompt, or pipe text in.")
    return prompt


@click.command()
@click.argument("words", nargs=-1, metavar="PROMPT")
@click.option("-m", "--model", metavar="ENDPOINT/MODEL", help="In place of the `model` setting.")
@click.option(
    "-p", "--prompt", "name", metavar="NAME", help="Send a saved prompt, with PROMPT as arguments."
)
@click.option(
    "--allow", multiple=True, metavar="TOOL", help="Run it without asking; '*' allows every tool."
)
@click.option("--safe", is_flag=True, help="Offer only the tools that are read-only.")
@click.option("--tool", "tools", multiple=True, metavar="TOOL", help="Offer only these tools.")
@click.option("--skill", "skills", multiple=True, metavar="SKILL", help="Offer only these skills.")
@env_command
async def ask(
    env: Env,
    words: tuple[str, ...],
    model: str | None,
    name: str | None,
    allow: tuple[str, ...],
    safe: bool,
    tools: tuple[str, ...],
    skills: tuple[str, ...],
) -> Output | None:
    """Ask a model that has this project's tools, skills and system prompt.

    Piped input is added after PROMPT. A tool that is not safe runs only if you agree when asked, or
    have named it with --allow. TOOL and SKILL may be globs, and their options may be repeated.
    """
    from .asking import answer

    as_json = click.get_current_context().params["output_format"] == "json"
    options = {"safe": safe, "allow": allow, "tools": tools or None, "skills": skills or None}
    gc.set_threshold(1_000_000)  # Or a third of pydantic-ai's import goes on looking for garbage.
    return await answer(env, _prompt(env, words, name), model, options, as_json)
