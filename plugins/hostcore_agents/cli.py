"""`hostcore ask`: the answer goes to stdout, and everything else to stderr."""

from __future__ import annotations

import asyncio
import gc
import json
import os
import stat
import sys
import threading
import warnings
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from importlib import import_module
from typing import TYPE_CHECKING, Any, TextIO, cast

import click

from hostcore import HostcoreError, PromptMembers, threads
from hostcore.cli import Output, env_command, style, waiting
from hostcore.files import decode
from hostcore.stdout import stdout_to_stderr
from hostcore.terminal import Terminal
from hostcore.text import inert, one_line

from .agent import Conversation

if TYPE_CHECKING:
    from hostcore import AgentEvent, Env, Question, ToolInfo


MAX_INPUT_BYTES = 16 * 1024 * 1024
_SHOWN = 200
_QUIET_INPUT_SECONDS = 3


def _shortened(text: str) -> str:
    return one_line(text[:_SHOWN]) + ("…" if text[_SHOWN:] else "")


def _call(event: AgentEvent) -> str:
    return f"{_shortened(event.tool)} {_shortened(json.dumps(event.args, ensure_ascii=False))}"


def _note(text: str) -> None:
    click.echo(style(text, dim=True), err=True)


class _Console:
    """The terminal's side of a run: it shows the events, and asks the user."""

    def __init__(self, out: TextIO | None, terminal: Terminal | None) -> None:
        self.calls: dict[str, dict[str, Any]] = {}
        self.spinner = ExitStack()
        self._always: set[str] = set()
        self._out = out
        self._terminal = terminal
        self._asking = asyncio.Lock()
        self._is_mid_line = False

    def wait(self) -> None:
        self.spinner.close()
        self.spinner.enter_context(waiting("Waiting for the model"))

    def end_line(self) -> None:
        self.spinner.close()
        if self._is_mid_line:
            self._write("\n")

    def _write(self, text: str) -> None:
        if self._out:
            self._is_mid_line = False  # If the pipe has closed, nothing more is tried.
            self._out.write(inert(text.replace("\r\n", "\n")) if self._out.isatty() else text)
            self._out.flush()
            self._is_mid_line = not text.endswith("\n")

    def show(self, event: AgentEvent) -> None:
        if event.kind == "text" and self._out:
            self.spinner.close()
            self._write(event.text)
        elif event.kind == "tool_call":
            self.end_line()
            self.calls[event.call_id] = {"name": event.tool, "args": event.args}
            _note(f"> {_call(event)}")
        elif event.kind == "tool_step":
            self.end_line()
            _note(f"> {event.caller} > {_call(event)}")
        elif event.kind == "tool_result":
            self.end_line()
            self.calls.get(event.call_id, {}).update(result=event.text, failed=event.failed)
            outcome = " failed" if event.failed else ""
            _note(f"< {_shortened(event.tool)}{outcome}: {_shortened(event.text)}")
            if all("result" in call for call in self.calls.values()):
                self.wait()

    async def approve(self, tool: ToolInfo, args: Mapping[str, Any]) -> bool:
        name = tool.name
        async with self._asking:
            if name in self._always:
                return True
            self.end_line()
            if self._terminal is None:
                click.echo(
                    f"The tool {name!r} is not safe, and there is no terminal to ask on, so it was "
                    f"refused. To let it run, add: --allow {name}",
                    err=True,
                )
                return False
            self._terminal.discard_typed()
            # Whole, and in the question: a model may make several calls of one tool at once.
            question = f"Run {name} {json.dumps(args, ensure_ascii=False)}"
            reply = await self._terminal.line(f"{inert(question)}? [y]es, [N]o, [a]lways: ")
            reply = (reply or "").lower()
            if reply in ("a", "always"):
                self._always.add(name)
            return reply in ("y", "yes", "a", "always")

    async def ask(self, question: Question) -> Any:
        assert self._terminal
        async with self._asking:
            self.end_line()
            self._terminal.discard_typed()
            return await self._terminal.answer(question)


async def _answer(
    env: Env,
    prompt: str,
    model: str | None,
    options: Mapping[str, Any],
    as_json: bool,
) -> Output | None:
    with ExitStack() as stack:
        out = None
        if not as_json:
            # What tools print is diverted, so the answer keeps a descriptor of its own.
            descriptor, encoding = os.dup(sys.stdout.fileno()), sys.stdout.encoding
            out = stack.enter_context(open(descriptor, "w", encoding=encoding, errors="replace"))
            stack.enter_context(stdout_to_stderr())
        # Such as pydantic-ai's word that a model is being retired, without its file and line.
        stack.enter_context(warnings.catch_warnings())
        warnings.showwarning = lambda message, *_, **__: env.report(str(message))
        terminal = Terminal.open()
        console = _Console(out, terminal)
        stack.callback(console.end_line)
        console.wait()
        on_ask = console.ask if terminal else None
        agent = await env.agent_create(model, approve=console.approve, on_ask=on_ask, **options)
        async with agent:
            result = await cast(Conversation, agent).answer(prompt, console.show)
    if not as_json:
        # The run has said why. JSON has a field for this, and plain text has only the status.
        if result.truncated:
            raise click.exceptions.Exit(1)
        return None
    calls = list(console.calls.values())
    return Output({**result._asdict(), "usage": result.usage._asdict(), "tool_calls": calls})


def _piped() -> str:
    if sys.stdin is None or sys.stdin.isatty():
        return ""
    if stat.S_ISFIFO(os.fstat(sys.stdin.fileno()).st_mode):
        # The import is most of our own time, and the program before us may still be at work.
        with suppress(ImportError):  # The run will say what to install.
            import_module("pydantic_ai")
    note = "Waiting for the piped input to end. If there is none, add </dev/null."
    reminder = threading.Timer(_QUIET_INPUT_SECONDS, _note, [note])
    reminder.start()
    try:
        data = sys.stdin.buffer.read(MAX_INPUT_BYTES + 1)
    finally:
        reminder.cancel()
    if len(data) > MAX_INPUT_BYTES:
        raise click.UsageError(f"The piped input is over {MAX_INPUT_BYTES:,} bytes. Send less.")
    try:
        return decode(data).replace("\r\n", "\n")
    except UnicodeDecodeError as error:
        raise click.UsageError("The piped input is not UTF-8 text. Convert it first.") from error


async def _prompt(env: Env, words: tuple[str, ...], name: str | None) -> str:
    text = " ".join(words)
    if name is not None:
        if env.service(PromptMembers, None) is None:
            raise HostcoreError("--prompt needs a plugin. Run `hostcore plugins enable prompts`.")
        text = await threads.run(env.prompt_render, name, list(words) if words[1:] else text)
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
@click.option(
    "--profile", metavar="P", help="Offer only what this profile in the settings selects."
)
@click.option(
    "--search/--no-search",
    default=None,
    help="Offer tool_search in place of the tools; by default when they are too many.",
)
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
    **choices: Any,
) -> Output | None:
    """Ask a model that has this project's tools, skills and system prompt.

    Piped input is added after PROMPT. A tool that is not safe runs only if you agree when asked, or
    have named it with --allow. TOOL and SKILL may be globs, and their options may be repeated.
    """

    as_json = click.get_current_context().params["output_format"] == "json"
    options = {"safe": safe, "allow": allow, "tools": tools or None, "skills": skills or None}
    gc.set_threshold(1_000_000)  # Or a third of pydantic-ai's import goes on looking for garbage.
    return await _answer(env, await _prompt(env, words, name), model, options | choices, as_json)
