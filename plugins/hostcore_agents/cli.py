"""`hostcore ask`: the answer goes to stdout, and everything else to stderr."""

from __future__ import annotations

import asyncio
import gc
import json
import logging
import os
import sys
import time
import warnings
from collections.abc import Mapping
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, TextIO, cast

import click

from hostcore import HostcoreError, PromptMembers, threads
from hostcore.cli import Output, env_command, shortened, style, waiting, width_of
from hostcore.stdout import stdout_to_stderr
from hostcore.terminal import Terminal
from hostcore.text import inert, one_line
from hostcore_hookspecs.api.profiles import Profile

from . import cli_inputs
from .agent import Conversation
from .cli_inputs import note
from .connections import requiring_extra
from .conversations import Conversations, Saved

if TYPE_CHECKING:
    from hostcore import AgentEvent, AgentResult, Env, File, Question, ToolInfo
    from hostcore_hookspecs.api.agents import RunPrompt


_SHOWN = 200
_ERASE_LINE = "\r\x1b[2K"


def _shortened(text: str) -> str:
    return one_line(text[:_SHOWN]) + ("…" if text[_SHOWN:] else "")


def _call(event: AgentEvent) -> str:
    return f"{_shortened(event.tool)} {_shortened(json.dumps(event.args, ensure_ascii=False))}"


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
        self._shows_progress = False
        self._next_progress: dict[str, float] = {}  # When each call may next write a line.

    def wait(self) -> None:
        self.spinner.close()
        self.spinner.enter_context(waiting("Waiting for the model"))

    def end_line(self) -> None:
        self.spinner.close()
        if self._shows_progress:
            self._shows_progress = False
            click.echo(_ERASE_LINE, err=True, nl=False)
        if self._is_mid_line:
            self._write("\n")

    def make_way(self, record: logging.LogRecord) -> bool:
        """A log filter that gives a warning a line of its own on the terminal."""
        is_on_screen = self._is_mid_line and self._out and self._out.isatty()
        if record.levelno >= logging.WARNING and (is_on_screen or self._shows_progress):
            self.end_line()
        return True

    def _progress(self, event: AgentEvent) -> None:
        """One line that changes on a terminal; elsewhere, a line a second at most."""
        if self._asking.locked() or "result" in self.calls.get(event.call_id, {}):
            return
        amount = "/".join(f"{n:.12g}" for n in (event.done, event.total) if n is not None)
        text = _shortened(f"{event.tool} {amount} {event.text}")
        if width := width_of(sys.stderr):
            line = style(shortened(f"~ {text}", width - 1), dim=True)
            click.echo(_ERASE_LINE + line, err=True, nl=False)
            self._shows_progress = True
        elif (now := time.monotonic()) >= self._next_progress.get(event.call_id, 0):
            self._next_progress[event.call_id] = now + 1
            note(f"~ {text}")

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
            note(f"> {_call(event)}")
        elif event.kind == "tool_step":
            self.end_line()
            note(f"> {event.caller} > {_call(event)}")
        elif event.kind == "tool_progress":
            self._progress(event)
        elif event.kind == "tool_result":
            self.end_line()
            self.calls.get(event.call_id, {}).update(result=event.text, failed=event.failed)
            outcome = " failed" if event.failed else ""
            note(f"< {_shortened(event.tool)}{outcome}: {_shortened(event.text)}")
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
    env: Env, prompt: RunPrompt, options: Mapping[str, Any], history: list[Any], streams: bool
) -> tuple[AgentResult, list[Any], list[dict[str, Any]]]:
    """Run an agent. Gives its result, the whole conversation, and the calls that it made."""
    with ExitStack() as stack:
        out = None
        if streams:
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
        (log := logging.getLogger("hostcore")).addFilter(console.make_way)
        stack.callback(log.removeFilter, console.make_way)
        console.wait()
        on_ask = console.ask if terminal else None
        agent = await env.agent_create(approve=console.approve, on_ask=on_ask, **options)
        async with agent:
            agent.messages = history
            result = await cast(Conversation, agent).answer(prompt, console.show)
    return result, agent.messages, list(console.calls.values())


async def _prompt(
    env: Env, words: tuple[str, ...], name: str | None, paths: tuple[str, ...]
) -> list[str | File]:
    text = " ".join(words)
    if name is not None:
        if env.service(PromptMembers, None) is None:
            raise HostcoreError("--prompt needs a plugin. Run `hostcore plugins enable prompts`.")
        text = await threads.run(env.prompt_render, name, list(words) if words[1:] else text)
    attached = [cli_inputs.attachment(path) for path in paths]
    texts = text, "" if "-" in paths else cli_inputs.piped()
    if not (prompt := [*filter(str.strip, texts), *attached]):
        raise click.UsageError("Give a PROMPT, name one with --prompt, or pipe text in.")
    return prompt


@click.command()
@click.argument("words", nargs=-1, metavar="PROMPT")
@click.option("-m", "--model", metavar="ENDPOINT/MODEL", help="In place of the `model` setting.")
@click.option(
    "-p", "--prompt", "name", metavar="NAME", help="Send a saved prompt, with PROMPT as arguments."
)
@click.option(
    "-s", "--system", "instructions", metavar="TEXT", help="Add this to the system prompt."
)
@click.option(
    "-a",
    "--attachment",
    "paths",
    multiple=True,
    metavar="FILE",
    help="Send an image, a sound, a PDF or a text file; - is the piped input.",
)
@click.option(
    "--schema",
    metavar="SCHEMA",
    help="Answer in JSON that fits a JSON Schema, a file with one, or 'name, age int'.",
)
@click.option(
    "-o",
    "--option",
    "settings",
    type=(str, str),
    multiple=True,
    metavar="NAME VALUE",
    help="A setting of the model, such as temperature or max_tokens.",
)
@click.option(
    "-c", "--continue", "continues", is_flag=True, help="Continue this project's last conversation."
)
@click.option(
    "--allow", multiple=True, metavar="TOOL", help="Run it without asking; '*' allows every tool."
)
@click.option("--safe", is_flag=True, help="Offer only the tools that are read-only.")
@click.option(
    "--tool", "tools", multiple=True, metavar="TOOL", help="Offer only these tools; '' is none."
)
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
    name: str | None,
    paths: tuple[str, ...],
    schema: str | None,
    settings: tuple[tuple[str, str], ...],
    continues: bool,
    **options: Any,
) -> Output | None:
    """Ask a model that has this project's tools, skills and system prompt.

    Piped input is added after PROMPT. A tool that is not safe runs only if you agree when asked, or
    have named it with --allow. TOOL and SKILL may be globs, and their options may be repeated.

    The conversation is kept for -c, for 30 days. The setting agents.keep_days changes that, and 0
    saves none.
    """

    as_json = click.get_current_context().params["output_format"] == "json"
    gc.set_threshold(1_000_000)  # Or a third of pydantic-ai's import goes on looking for garbage.
    options |= {
        "tools": [*filter(None, options["tools"])] if options["tools"] else None,
        "skills": options["skills"] or None,
        "output_type": None if schema is None else cli_inputs.schema(schema),
        "model_settings": cli_inputs.model_settings(settings),
    }
    prompt = await _prompt(env, words, name, paths)
    kept = Conversations(env)
    kept.remove_expired()
    history: list[Any] = []
    file = None
    if continues:
        with requiring_extra("Running an agent"):
            model, instructions, history, file = kept.last()
        options["model"] = options["model"] or Profile.named(env, options["profile"]).model or model
        if options["instructions"] is None:
            options["instructions"] = instructions
    streams = not as_json and schema is None
    result, messages, calls = await _answer(env, prompt, options, history, streams)
    kept.save(Saved(result.model, options["instructions"], messages, file))
    if as_json:
        record = {**result._asdict(), "usage": result.usage._asdict(), "tool_calls": calls}
        if schema is None:
            del record["output"]
        return Output(record)
    # The run has said why. JSON has a field for this, and plain text has only the status.
    return Output("" if streams else result.text, status=int(result.truncated))
