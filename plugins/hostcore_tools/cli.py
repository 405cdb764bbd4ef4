"""`hostcore tools`."""

from __future__ import annotations

import os
import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from functools import wraps
from typing import TYPE_CHECKING, Any

import click

from hostcore import (
    FileError,
    HostcoreError,
    PendingCall,
    Question,
    ToolContext,
    ToolInfo,
    ToolRefusedError,
    ToolResult,
    ToolTimeoutError,
)
from hostcore.cli import CatalogGroup, Listing, Number, Output, env_command, json_text, waiting
from hostcore.files import decode
from hostcore.masking import masked
from hostcore.stdout import stdout_to_stderr
from hostcore.terminal import Terminal
from hostcore.text import one_line

from .program import ImportTimeout, ImportTimer, adopt_from_first_child, leave_at_exit
from .results import DataResult, value_of

if TYPE_CHECKING:
    from hostcore import Env


_SHAPES = click.Choice(["openai", "openai-responses", "anthropic", "gemini", "mcp"])
_FLAGS = ("safe", "trusted", "read_only", "interactive", "secret", "storage", "sandbox", "network")
# The end of a long line of prose that goes on: its author broke it for another width than ours.
_SOFT_BREAK = re.compile(r"^(\S.{59,})\n(?![\s*#|>-]|\d+\.|```)", re.MULTILINE)

_model = click.option(
    "--model", metavar="ENDPOINT/MODEL", help="Use the tools of this endpoint/model too."
)
_export = click.option("--export", type=_SHAPES, help="Print JSON in this vendor's shape.")
_profile = click.option("--profile", metavar="P", help="Only what this profile selects.")
_safe = click.option("--safe", is_flag=True, help="Read-only tools only.")

# Closed only after a call that succeeds: an abandoned tool may print until the process ends.
_diverted = ExitStack()


@click.group(cls=CatalogGroup)
def tools() -> None:
    """List, search and call tools."""


@tools.command("list")
@_safe
@click.option("--secret", is_flag=True, help="Include the tools that models never see.")
@_model
@_profile
@_export
@env_command
async def list_tools(
    env: Env, safe: bool, secret: bool, model: str | None, profile: str | None, export: Any
) -> Output:
    """Show the tools that may be called."""
    context, admits = _selected(env, profile, safe, model)
    with stdout_to_stderr(), waiting("Listing tools"):
        found = filter(admits, (await env.tools(context=context, secret=secret)).values())
    advice = "No tools. Install a tool bundle, or write one in the user folder's tools/."
    if profile:
        advice = f"The profile {profile!r} selects no tool."
    elif safe:
        advice = "No tool is marked safe. Without --safe, the others are listed."
    return _listing(found, export, advice)


@tools.command()
@click.argument("words", nargs=-1, required=True, metavar="QUERY")
@click.option("--limit", type=Number(1), default=5, metavar="N", help="At most N; by default 5.")
@_safe
@_model
@_profile
@_export
@env_command
async def search(
    env: Env,
    words: tuple[str, ...],
    limit: int,
    safe: bool,
    model: str | None,
    profile: str | None,
    export: Any,
) -> Output:
    """Show the tools that fit QUERY, the best first."""
    from hostcore import SearchMembers
    from hostcore_hookspecs.api.search import SearchMode

    if (members := env.service(SearchMembers, None)) is None:
        raise HostcoreError("Search needs a plugin. Run `hostcore plugins enable search`.")
    context, admits = _selected(env, profile, safe, model)
    context = env.service(SearchMode).limited(context, admits)
    with stdout_to_stderr(), ExitStack() as spinner:

        def show(done: float, total: float | None, message: str | None) -> None:
            spinner.close()
            click.echo(one_line(message or ""), err=True)

        spinner.enter_context(waiting("Searching"))
        found = await members.tool_search(" ".join(words), limit, context.changed(on_progress=show))
    return _listing(found, export, "No tool matches. Try other words.")


def _selected(
    env: Env, name: str | None, safe: bool, model: str | None
) -> tuple[ToolContext, Callable[[ToolInfo], bool]]:
    """The context that the options and their profile give, and whether that has a tool."""
    if name is None:
        return ToolContext(safe=safe, selector=model), bool
    from hostcore_hookspecs.api.profiles import NameFilter, Profile

    profile = Profile.named(env, name)
    names = NameFilter(env, profile)

    async def guard(call: PendingCall) -> bool:
        if not names.admits_tool(call.tool):
            raise ToolRefusedError(f"The profile {name!r} leaves out {call.tool.name!r}.")
        return True

    context = ToolContext(safe=safe or profile.safe, selector=model or profile.model, guard=guard)
    if names.skill_access:
        context = names.skill_access.limited(context, names.admits_skill)
    return context, names.admits_tool


def _listing(found: Iterable[ToolInfo], export: Any, when_empty: str) -> Output:
    if export:
        return Output([tool.export(export) for tool in found])
    columns: Any = ["name", "origin", "safe", ("description", _first_paragraph)]
    return Listing([_row(tool) for tool in found], columns, when_empty=when_empty)


def _row(tool: ToolInfo) -> dict[str, Any]:
    return {**tool._asdict(), "server": tool.server and tool.server._asdict()}


def _first_paragraph(row: dict[str, Any]) -> str:
    return str(row["description"]).partition("\n\n")[0]


@tools.command()
@click.argument("name")
@_model
@_profile
@_export
@env_command
async def show(env: Env, name: str, model: str | None, profile: str | None, export: Any) -> Output:
    """Show the arguments and flags of the tool NAME."""
    context, admits = _selected(env, profile, False, model)
    with stdout_to_stderr(), waiting(f"Finding {one_line(name)}"):
        tool = await env.tool_info(name, context)
    if not admits(tool) or (context.safe and not tool.safe):
        raise ToolRefusedError(f"The profile {profile!r} leaves out {name!r}.")
    if export:
        return Output(tool.export(export))
    return Output(_row(tool), lambda: "\n".join(_details(tool)), wrap=True)


def _details(tool: ToolInfo) -> Iterator[str]:
    from .validation import type_name

    yield tool.name
    yield from (
        f"  {line}".rstrip() for line in _SOFT_BREAK.sub(r"\1 ", tool.description).splitlines()
    )
    yield ""
    facts = {
        "Origin": tool.origin,
        "File": tool.file,
        "Server": tool.server and tool.server.name,
        "Provider": tool.provider,
        "Flags": ", ".join(flag for flag in _FLAGS if getattr(tool, flag)),
        "Aliases": ", ".join(tool.aliases),
        "Timeout": tool.timeout and f"{tool.timeout:g} s",
    }
    yield from (f"{title + ':':9}  {one_line(fact)}" for title, fact in facts.items() if fact)
    yield ""
    properties = tool.schema.get("properties", {})
    yield "Arguments:" if properties else "Arguments: none declared"
    for name, schema in properties.items():
        own = schema if isinstance(schema, dict) else {}
        notes = [type_name(schema, tool.schema)]
        notes += ["required"] if name in tool.schema.get("required", ()) else []
        notes += [f"default {json_text(own['default'])}"] if "default" in own else []
        yield f"  {one_line(name)}  {one_line(', '.join(notes))}"
        if own.get("description"):
            yield f"      {one_line(str(own['description']))}"
    if tool.output_schema:
        yield from ("", f"Returns: {one_line(type_name(tool.output_schema, tool.output_schema))}")


def _json_object(_: click.Context, __: object, text: str) -> dict[str, Any]:
    from hostcore import formats

    try:
        text = decode(sys.stdin.buffer.read()) if text == "-" else text
        # Read as a file would be: a key given twice is refused, and a comment is not.
        value = formats.parse(text, "arguments.json") if text.strip() else {}
    except (FileError, UnicodeDecodeError) as error:
        reason = getattr(error, "reason", error)
        raise click.BadParameter(f"""it {reason} An example: '{{"a": 1}}'""") from error
    if not isinstance(value, dict):
        raise click.BadParameter("""it must be a JSON object, such as '{"a": 1}'.""")
    return value


def _in_a_folder(_: click.Context, __: object, file: str | None) -> str | None:
    """Before the call, whose result could not be had again."""
    if file is not None and file != "-" and not os.path.exists(file):
        folder = os.path.dirname(os.path.realpath(file))
        if not (os.path.basename(file) and os.path.isdir(folder) and os.access(folder, os.W_OK)):
            raise click.BadParameter(f"{file!r} is no file in a folder that you can write to.")
    return file


def _timing_imports(command: Callable[..., None]) -> Callable[..., None]:
    """Count the tool files, which are imported as the Env opens, against `--timeout`."""

    @wraps(command)
    def run(timeout: float | None, **arguments: Any) -> None:
        if not timeout:
            return command(timeout=None, imports=None, **arguments)
        imports, began = ImportTimer(timeout), time.monotonic()
        try:
            command(timeout=timeout, imports=imports, **arguments)
        except ImportTimeout as file:
            leave_at_exit(began)
            raise ToolTimeoutError(
                f"The tool {arguments['name']!r} did not run: the call timed out after "
                f"{timeout:g} s, while your file {file} was being imported."
            ) from None
        finally:
            imports.stop()

    return run


@tools.command()
@click.argument("name")
@click.argument("arguments", default="{}", callback=_json_object)
@_safe
@_model
@_profile
@click.option(
    "--timeout",
    type=Number(0.001),
    metavar="SECONDS",
    help="Stop the call after this long, if its own limit has not.",
)
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, writable=True, readable=False, allow_dash=True),
    metavar="FILE",
    callback=_in_a_folder,
    help="Save the result's image, sound or file; without one, the result. - is standard output.",
)
@_timing_imports
@env_command
async def call(
    env: Env,
    name: str,
    arguments: dict[str, Any],
    safe: bool,
    model: str | None,
    profile: str | None,
    timeout: float | None,
    output: str | None,
    imports: ImportTimer | None,
) -> Output | None:
    """Call the tool NAME.

    ARGUMENTS is a JSON object, or - to read it from standard input.
    """
    if imports and timeout:
        imports.stop()
        timeout -= imports.spent
    adopt_from_first_child()
    _diverted.enter_context(stdout_to_stderr())
    with ExitStack() as spinner:

        async def ask(question: Question) -> Any:
            spinner.close()
            return terminal and await terminal.answer(question)

        terminal = Terminal.open()
        context = _selected(env, profile, safe, model)[0].changed(
            deadline=timeout and time.monotonic() + timeout,
            on_ask=ask if terminal else None,
            on_progress=_show_progress if sys.stderr.isatty() else None,
        )
        spinner.enter_context(waiting(f"Calling {one_line(name)}"))
        result = await env.tool_call(name, arguments, context, as_result=True)
    _diverted.close()
    if output:
        from .saving import saved

        return saved(result, output)
    return _output(result)


def _show_progress(done: float, total: float | None, message: str | None) -> None:
    amount = f"{done:g}/{total:g}" if total else f"{done:g}"
    print(one_line(masked(f"{amount} {message or ''}")), file=sys.stderr)


def _output(result: ToolResult) -> Output:
    if isinstance(result, DataResult):
        data = value_of(result)
        return Output(data, "" if data is None else None)
    is_text = all(block.get("type") == "text" for block in result.content)
    if result.structured is not None:
        if not is_text:
            click.echo("The data of the result's files is not shown. Use --output FILE.", err=True)
        return Output(result.structured, result.text or None)
    if is_text:
        return Output(result.text)
    return Output(
        result.content,
        result.text,
        note="--output FILE saves an image or a file; --format json gives the data of each block.",
    )
