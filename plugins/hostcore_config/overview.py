"""`hostcore` alone: the project's catalog, with the next step where a part is empty."""

from __future__ import annotations

import asyncio
import logging
import sys
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

import click

from hostcore import HostcoreError, Summary
from hostcore.cli import Output, broken, env_command, shortened, style, waiting, width_of
from hostcore.text import one_line
from hostcore.tree import format_key, leaves
from hostcore_hookspecs.records import DEFAULT_COMMAND

if TYPE_CHECKING:
    from hostcore import Env

_PIPE_WIDTH = 100


def settings_line(env: Env) -> Summary:
    keys = {
        format_key(path[:2])
        for layer in env.settings_store.layers()
        if layer.name != "default"
        for path, _ in leaves(layer.data)
    }
    return Summary(
        sorted(keys), "all defaults. `hostcore config` lists them; `hostcore init` starts a file."
    )


def plugins_line(env: Env) -> Summary:
    plugins = env.plugins()
    return Summary(
        [
            plugin.name
            for plugin in plugins
            if plugin.status == "active" and plugin.root != "built-in"
        ],
        "built-ins only. Install a provider, tool bundle or overlay with pip.",
        [f"{plugin.name} is {plugin.status}" for plugin in plugins if plugin.status != "active"],
    )


async def _summary(env: Env, title: str, describe: Callable[[Env], Awaitable[Summary]]) -> Summary:
    """One plugin's failure costs only its own line."""
    try:
        if not isinstance(summary := await describe(env), Summary):
            raise TypeError(f"it gave a {type(summary).__name__}, not a Summary")
        return summary
    except HostcoreError as error:
        return Summary((), "not available.", [str(error)])
    except Exception:
        logging.getLogger("hostcore").exception("The overview's line %r failed.", title)
        return Summary((), "not available.")


class _Overview(Output):
    """The overview's lines, as JSON or under their titles."""

    def __init__(self, env: Env, parts: dict[str, Summary]) -> None:
        data = {title: list(summary.names) for title, summary in parts.items()}
        notes = [note for summary in parts.values() for note in summary.notes]
        super().__init__({**data, "project": str(env.folder), "notes": notes})
        self._parts = parts

    def text(self) -> str:
        margin = max(map(len, ["project", *self._parts])) + 2
        room = max((width_of(sys.stdout) or _PIPE_WIDTH) - margin, 30)
        lines = []

        def add(title: str, text: str, **how: str | bool) -> None:
            for line in broken(one_line(text), room):
                lines.append(style(title.ljust(margin), bold=True) + style(line, **how))
                title = ""

        add("project", self.data["project"])
        for title, summary in self._parts.items():
            if summary.names:
                names = f"{len(summary.names)}: {', '.join(summary.names[:room])}"
                add(title, shortened(one_line(names), 2 * room - 20))
            else:
                add(title, summary.when_empty, dim=True)
            for note in summary.notes:
                add("", note, fg="yellow")
        return "\n".join([*lines, "", "`hostcore --help` lists the commands."])


@click.command(DEFAULT_COMMAND, hidden=True)
@env_command
async def overview(env: Env) -> Output:
    """Show the project's catalog."""
    lines = {
        title: describe
        for _, extension in env.declared("extension")
        for title, describe in extension.overview.items()
        if title not in ("project", "notes")
    }
    with waiting("Reading the catalog"):
        summaries = await asyncio.gather(*(_summary(env, *line) for line in lines.items()))
    parts = dict(zip(lines, summaries, strict=True))
    first, last = parts.pop("settings"), parts.pop("plugins")
    return _Overview(env, {"settings": first, **parts, "plugins": last})
