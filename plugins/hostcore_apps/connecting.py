"""One run of `connect` or `disconnect` for one app."""

from __future__ import annotations

import asyncio
import json
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Any

import click

from hostcore import FileError, HostcoreError, McpMembers, ToolMembers
from hostcore.cli import Listing, Output, waiting
from hostcore.terminal import Terminal
from hostcore.text import count, one_line
from hostcore.tree import MISSING, format_key
from hostcore_hookspecs.api.apps import Apps
from hostcore_hookspecs.api.profiles import Profile

from .edits import Editor
from .records import Record
from .trial import tools_of, words_of

if TYPE_CHECKING:
    from hostcore import Env

NAME = "hostcore"
_FIRST = ("type", "command", "args")
# Past either, a list of tools crowds a model: the second is about 10,000 tokens.
_MANY_TOOLS, _MANY_CHARACTERS = 80, 40_000
_SEARCH_COSTS = "The app's per-tool permissions then see only tool_call and tool_read."


def _apps(env: Env) -> Apps:
    if not (apps := env.service(Apps, None)):
        raise HostcoreError("This needs the plugin `mcp`: hostcore plugins enable mcp")
    return apps


def list_apps(env: Env) -> Listing:
    """The apps whose file or own folder is there."""
    rows, faults = [], []
    for name in _apps(env).table():
        try:
            link = Connection(env, name)
            file = link.record.file
            folder = file.parent / ".claude" if file.parent == Path.home() else file.parent
            if not (os.path.lexists(file) or os.path.isdir(folder)):
                continue
            state = "connected" if link.is_connected(link.record.editor()) else "not connected"
        except FileError as error:
            file, state = Path(error.path), "failed"
            faults.append(str(error))
        rows.append({"name": name, "state": state, "file": str(file)})
    return Listing(
        rows,
        ["name", "state", "file"],
        note="\n".join([*faults, "To connect one: hostcore connect APP"]),
        when_empty="No app is in its usual place. `hostcore connect --help` names them.",
    )


class Connection:
    """hostcore's entry in the user's file of the app `name`."""

    def __init__(self, env: Env, name: str, dry_run: bool = False) -> None:
        self._env, self._name, self._dry_run = env, name, dry_run
        self._apps = _apps(env)
        self._app = app = self._apps.table()[name]
        assert env.paths.data
        records = [Record(env.paths.data, name, file) for file in app.files]
        self.record = min(records, key=self._rank) if records[1:] else records[0]
        self._key = (app.section, NAME)
        self._aside = f"{app.section}MovedToHostcore"
        self._lines: list[str] = []
        self._notes: list[str] = []
        self._draft: Editor | None = None

    def _rank(self, record: Record) -> tuple[bool, ...]:
        """Of an app's files: the connected one, else one with servers, else one that exists."""
        try:
            has_servers = record.editor().get((self._app.section,)) not in (MISSING, None, {})
        except FileError:
            has_servers = True
        return record.notes is None, not has_servers, not os.path.lexists(record.file)

    def is_connected(self, editor: Editor) -> bool:
        return self._apps.runs_hostcore(editor.get(self._key))

    def _change(self, change: Callable[[Editor], object], forget: bool = False) -> None:
        if self._dry_run:
            editor = self._draft = self._draft or self.record.editor()
            change(editor)
            editor.text()
            self._lines = editor.lines
        else:
            self._lines += self.record.save(change, forget=forget).lines

    async def connect(self, profile: str | None, search: bool | None, move: bool) -> Output:
        Profile.named(self._env, profile)
        # Tried first, so that a file that cannot take the entry stops everything.
        servers = await self._import(self._tried(profile, search)) if move else []
        entry = (tried := self._tried(profile, search)).get(self._key)
        for name, fields in tried.get((self._app.section,)).items():
            if name != NAME and self._apps.runs_hostcore(fields):
                self._notes.append(f"{name} runs hostcore too. Remove it, or tools come twice.")
        listed = catalog = None
        if not self._dry_run:
            listed, catalog = await self._start(entry, servers)
            if search is None and await self._wants_search(listed):
                search = True
                listed, _ = await self._start(self._tried(profile, True).get(self._key), [])
        self._change(lambda editor: self._write_entry(editor, profile, search))
        if off := not self._dry_run and self._apps.disabled(self.record.file).get(NAME):
            self._notes.append(f"{self._name} will not start the entry: it is disabled by {off}.")
        elif servers:
            await self._move(servers, catalog)
        if listed != catalog or "--search" in words_of(entry) or search:
            self._notes.append(f"It is served with search. {_SEARCH_COSTS}")
        closing = "Nothing was saved or started."
        if listed is not None and catalog is not None:
            closing = f"{count(len(listed), 'tool')} answered"
            closing += f", with {len(catalog):,} to search" if listed != catalog else ""
            closing += f". Restart {self._name}." if self._lines else "."
        data = {"tools": None if listed is None else len(listed), "servers": servers}
        return self._output("is connected already", closing, data, status=int(bool(off)))

    def _tried(self, profile: str | None, search: bool | None) -> Editor:
        self._write_entry(editor := self.record.editor(), profile, search)
        editor.text()
        return editor

    def _write_entry(self, editor: Editor, profile: str | None, search: bool | None) -> None:
        new, old = self._apps.entry(self._name), editor.get(self._key)
        if old is not MISSING and not self.is_connected(editor):
            reason = f"has another server at {format_key(self._key)}. Rename it, then try again."
            raise FileError(self.record.file, reason)
        words = words_of(new)
        if old is not MISSING:
            # Its options stay, and so does a launcher such as `uvx`.
            given = words_of(old)
            is_script = {PurePath(str(each[0])).stem for each in (given, words)} == {NAME}
            words = [words[0] if is_script else given[0], *given[1:]]
        words = _with_options(words, profile, search)
        is_list = isinstance((new if old is MISSING else old)["command"], list)
        new.pop("args", None)
        new |= {"command": words} if is_list else {"command": words[0], "args": words[1:]}
        new = dict(sorted(new.items(), key=lambda field: field[0] not in _FIRST))
        if old is MISSING:
            editor.set(self._key, new)
            return
        for field, value in new.items():
            path, has = (*self._key, field), old.get(field)
            if isinstance(has, dict):
                for variable in value:
                    # One that is only passed on must not replace a value of the user's.
                    if variable not in has or value[variable] != f"${{{variable}}}":
                        editor.set((*path, variable), value[variable])
            elif field == "env_vars" and isinstance(has, list):
                editor.set(path, [*has, *(name for name in value if name not in has)])
            elif field == "startup_timeout_sec" and isinstance(has, int):
                editor.set(path, max(has, value))
            elif has is None or field in ("command", "args"):
                editor.set(path, value)

    async def _start(
        self, entry: dict[str, Any], servers: list[dict[str, Any]]
    ) -> tuple[list[Any], list[Any]]:
        """The tools that the entry lists, and those that it would list without search."""

        async def connect(row: dict[str, Any]) -> None:
            # Afresh, since a cached list does not show that a server still starts.
            try:
                server = await self._env.service(McpMembers).mcp_connect(row["name"])
                if server.origin != "user":
                    row["stays"] = f"hostcore has it in the {server.origin} settings"
            except HostcoreError as error:
                row["stays"] = str(error).rstrip(".")

        async def tools(words: list[str]) -> list[Any]:
            return await tools_of(self._name, self._app, entry, words, self._env.folder)

        with waiting("Starting the entry and its servers"):
            await asyncio.gather(*(connect(row) for row in servers if not row["stays"]))
            listed = await tools(words := words_of(entry))
            searches = any(tool["name"] == "tool_search" for tool in listed)
            return listed, await tools([*words, "--no-search"]) if searches else listed

    async def _wants_search(self, tools: list[Any]) -> bool:
        size = len(json.dumps(tools, ensure_ascii=False))
        if self._app.has_search or (len(tools) <= _MANY_TOOLS and size <= _MANY_CHARACTERS):
            return False
        offer = (
            f"{len(tools):,} tools cost about {round(size / 4, -2):,.0f} tokens on every request. "
            f"With --search, the model finds them as it needs them. {_SEARCH_COSTS}"
        )
        as_json = click.get_current_context().params["output_format"] == "json"
        if as_json or not (terminal := Terminal.open()):
            self._notes.append(f"{offer} To use it: hostcore connect {self._name} --search")
            return False
        terminal.discard_typed()
        return (await terminal.line(f"{offer}\nUse search? [y/N]: ") or "").lower() in ("y", "yes")

    async def _import(self, editor: Editor) -> list[dict[str, Any]]:
        """Rows of `mcp import`, each with the reason why its server `stays` in the app, if any."""
        names = set(editor.get((self._app.section,))) - {NAME}
        for note in self.record.notes or ():  # Those that an earlier run has disabled.
            path = tuple(note.get("path", ()))
            if path == self._app.excluded and isinstance(now := editor.get(path), list):
                names -= {name for name in note["value"] if name in now}
            elif len(path) == 3 and editor.get(path) == note["value"]:
                names.discard(path[1])
        if not any(isinstance(editor.get((self._app.section, name)), dict) for name in names):
            self._notes.append(f"{self._name} has no servers to move.")
            return []
        rows, notes = await self._apps.take(self.record.file, names, self._dry_run)
        self._notes += notes
        disabled = self._apps.disabled(self.record.file)
        for row in rows:
            row["moved"] = False
            if row["name"] in disabled:
                row["stays"] = "it is disabled there"
            elif editor.get((self._aside, row["name"])) is not MISSING:
                row["stays"] = f"{self._aside} has one of that name already"
        return rows

    async def _move(self, servers: list[dict[str, Any]], catalog: list[Any] | None) -> None:
        if catalog is not None:
            known = await self._env.service(ToolMembers).tools()
            given = (known[tool["name"]].server for tool in catalog if tool["name"] in known)
            answering = {server.name for server in given if server}
            for row in servers:
                if not (row["stays"] or row["name"] in answering):
                    row["stays"] = (
                        "the entry lists none of its tools. It may need a variable that the app "
                        "does not pass on, or a profile may leave it out"
                    )
        moved = [row for row in servers if not row["stays"]]
        self._change(lambda editor: self._disable(editor, [row["name"] for row in moved]))
        for row in moved:
            row["moved"] = True

    def _disable(self, editor: Editor, names: Sequence[str]) -> None:
        app = self._app
        names = [name for name in names if isinstance(editor.get((app.section, name)), dict)]
        if app.excluded and names:
            listed = editor.get(app.excluded)
            editor.set(app.excluded, [*(listed if isinstance(listed, list) else ()), *names])
            return
        for name in names:
            if app.switch:
                editor.set((app.section, name, app.switch[0]), app.switch[1])
            else:
                editor.move((app.section, name), (self._aside, name))

    def disconnect(self) -> Output:
        def undo(editor: Editor) -> None:
            notes, entry = self.record.notes, self._key if self.is_connected(editor) else None
            if notes is None:
                self._remove_unrecorded(editor)
                return
            for name in editor.undo(notes, entry):
                self._notes.append(
                    f"{name} stays under {self._aside}, since a newer server has its name."
                    if editor.get((self._aside, name)) is not MISSING
                    else f"{name} is no longer under {self._aside}, so it was not put back. The "
                    f"backups in {self.record.path.with_name('backups')} have it."
                )
            if self.is_connected(editor):
                self._notes.append(
                    "The entry that was there before `connect` stays. To remove that too, run "
                    "this again."
                )
            if any(len(path := note.get("path", ())) > 1 and path[1] != NAME for note in notes):
                self._notes.append("Servers that were imported stay in hostcore: hostcore mcp list")

        if self.record.notes is not None or self.is_connected(self.record.editor()):
            self._change(undo, forget=True)
        done = f"Disconnected. Restart {self._name}." if self._lines else ""
        return self._output("has nothing to undo", "Nothing was saved." if self._dry_run else done)

    def _remove_unrecorded(self, editor: Editor) -> None:
        """For an entry that was pasted, or a file that came from another machine."""
        section, aside = self._app.section, editor.get((self._aside,))
        for name in aside if isinstance(aside, dict) else ():
            if editor.get((section, name)) is MISSING:
                editor.move((self._aside, name), (section, name))
        for path in (self._key, (self._aside,)):
            if editor.get(path) == {} or self._apps.runs_hostcore(editor.get(path)):
                editor.remove(path)

    def _output(
        self, unchanged: str, closing: str, more: Mapping[str, Any] = {}, status: int = 0
    ) -> Output:
        file, backup = self.record.file, self.record.backup
        lines = []
        for row in more.get("servers", ()):
            lines.append(f"{row['action']:9} {row['name']}: {row['runs']}".rstrip(": "))
            stays = [f"It stays in {self._name}: {row['stays']}."] if row["stays"] else []
            lines += (" " * 10 + one_line(note) for note in (*row["notes"], *stays))
        lines += [f"{file}:", *self._lines] if self._lines else [f"{file} {unchanged}."]
        lines += [f"The backup is {backup}"] if backup else []
        lines += [closing] if closing else []
        where = {"name": self._name, "file": str(file), "backup": backup and str(backup)}
        data = {**where, "changes": self._lines, **more, "notes": self._notes}
        return Output(
            data, "\n".join(map(one_line, lines)), note="\n".join(self._notes), status=status
        )


def _with_options(words: list[str], profile: str | None, search: bool | None) -> list[str]:
    """A command line of `serve` with those of the two options that are given."""
    words = list(words)
    if profile is not None:
        words = [word for word in words if not str(word).startswith("--profile=")]
        at = words.index("--profile") if "--profile" in words else len(words)
        words[at : at + 2] = ["--profile", profile]
    if search is not None:
        wanted, other = ("--search", "--no-search")[:: 1 if search else -1]
        words = [word for word in words if word != other] + [wanted] * (wanted not in words)
    return words
