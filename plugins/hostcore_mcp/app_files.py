"""Reading the servers in another app's file, with all that the app says of them elsewhere."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from hostcore import FileError, formats
from hostcore.files import inside, read_text
from hostcore.tree import Numeral

from .apps import app_of, project_of, rule_files
from .exclusions import RuleList, rules_in
from .loose import mapping, texts
from .switches import switched_off

_TOP_KEYS = ("mcpServers", "servers", "mcp_servers", "mcp", "context_servers")
_TARGET_FIELDS = ("command", "url", "httpUrl", "serverUrl")
_GEMINI_FIELDS = {"httpUrl", "includeTools", "excludeTools", "trust"}
_GEMINI_OPTIONS = {"allowed", "excluded", "serverCommand"}
# `~/.claude.json` also holds the app's history.
_LARGEST_FILE = 128 * 1024 * 1024
_PASTED = {"```": "a Markdown code fence", "\xa0": "a no-break space"}
_LARGEST_IN_PROJECT = 1024 * 1024
_UNUSUAL_TOML_INTEGER = r"(?<=[=\[,\s])(0[xob]\w+|\+[\d_]+|-0|-?\d+_[\d_]+)(?=[\s,\]}#]|\Z)"


class AppServer(NamedTuple):
    """A server as its `app` has it, if that is known. `off_by` names a list that disables it.

    `project` is set if it is for that one project, and `plugin` if it comes with the plugin in that
    folder. `document` is all of its file.
    """

    name: str
    fields: Any
    app: str | None
    off_by: str | None
    project: Path | None
    plugin: Path | None
    rules: Sequence[RuleList]
    document: Mapping[str, Any]


class NoServersError(FileError):
    """The file is readable, and is not about MCP servers."""


class OtherProjectsError(FileError):
    """All of the file's servers are for other projects."""


class AppFile:
    """An app's file, as the app reads it in `project`. `notes` say what is passed over.

    Servers and tools are switched off by the files `beside` it; by default, all that the app reads.
    """

    def __init__(self, file: Path, project: Path, beside: Sequence[Path] | None = None) -> None:
        repeated: list[str] = []
        self._file = file
        self._document = document = _parsed(file, _LARGEST_FILE, repeated)
        self.notes = [
            f"{file} gives {key!r} twice. The last one counts, as in the apps."
            for key in dict.fromkeys(repeated)
        ]
        self._app = app_of(file)
        root = file.parents[1] if file.parent.name == ".claude-plugin" else file.parent
        is_plugins = self._app == "claude-code" and os.path.isdir(root / ".claude-plugin")
        self._plugin = root if is_plugins else None
        # A plugin that is worked on as a project is both.
        self._owner = None if is_plugins and root != project else project_of(file)
        self._project = self._owner or project
        self._own = self._part_for_project(document)
        self._sources = [("", document), ("", self._own)]
        found = self._found()
        others = rule_files(self._app, self._project) if beside is None else beside
        for other in dict.fromkeys(others):
            if other != file and os.path.isfile(other):
                self._read_beside(other)
        self._rules = [rules for name, each in self._sources for rules in rules_in(each, name)]
        self.servers = [self._server(name, *found[name]) for name in found]
        self._note_the_rest()

    def _part_for_project(self, document: Mapping[str, Any]) -> dict[str, Any]:
        real = os.path.realpath(self._project)
        parts = mapping(document.get("projects")).items()
        own = (part for folder, part in parts if Path(folder) in (self._project, Path(real)))
        return mapping(next(own, None))

    def _read_beside(self, file: Path) -> None:
        is_projects = file.is_relative_to(self._project) and not inside(Path.home(), self._project)
        try:
            if is_projects and not inside(file, self._project):
                raise FileError(file, "leads out of the project. Replace the link.")
            document = _parsed(file, _LARGEST_IN_PROJECT if is_projects else _LARGEST_FILE, [])
        except FileError as error:
            self.notes.append(f"What this file switches off is not carried over: {error}")
        else:
            self._sources += [(str(file), document), (str(file), self._part_for_project(document))]

    def _groups(self) -> dict[str, Any]:
        """The mappings of servers, by the key that each stands under."""
        document = self._document
        keys = (key for key in _TOP_KEYS if document.get(key) is not None)
        groups = {key: document[key] for key in keys if not _is_server(document[key])}
        inner = mapping(groups.get("mcp"))
        if inner.keys() & _GEMINI_OPTIONS and not _mapping_inside(inner):
            del groups["mcp"]
        elif _mapping_inside(servers := mapping(inner.get("servers"))) and not _is_server(servers):
            groups["mcp"] = servers  # VS Code's settings.json
        # Claude Code's plugins have no key around their servers. Other settings may look like one.
        likely = [_is_server(value) for key, value in document.items() if not _is_comment(key)]
        is_bare = any(likely) and (self._file.name.endswith("mcp.json") or all(likely))
        if not groups and is_bare and self._app not in ("codex", "gemini", "opencode", "zed"):
            groups[""] = {key: value for key, value in document.items() if key != "inputs"}
        return {**groups, "projects": mapping(self._own.get("mcpServers"))}

    def _found(self) -> dict[str, tuple[str, Any]]:
        found: dict[str, tuple[str, Any]] = {}
        for key, group in self._groups().items():
            if isinstance(group, str) and group.endswith(".json"):  # As in a plugin's manifest.
                raise FileError(self._file, f"keeps its servers in {group}. Import that file.")
            if not isinstance(group, dict):
                reason = f"has no servers by name under {key!r}. Make that a mapping."
                raise FileError(self._file, reason)
            for name, fields in group.items():
                if name in found and found[name][1] != fields and key != "projects":
                    raise FileError(self._file, f"describes the server {name!r} twice. Keep one.")
                if _is_server(fields) or not _is_comment(name):
                    found[name] = (key, fields)
        if not found and (elsewhere := " ".join(self._elsewhere())):
            raise OtherProjectsError(self._file, f"has no servers for this project. {elsewhere}")
        if not found:
            reason = f"has no MCP servers at its top or under any of {', '.join(_TOP_KEYS)}."
            raise NoServersError(self._file, f"{reason} Name another file.")
        return found

    def _server(self, name: str, key: str, fields: Any) -> AppServer:
        app = self._app or _app_by_content(self._file, key, mapping(fields))
        names = [name, f"plugin:{self._plugin.name}:{name}"] if self._plugin else [name]
        is_shared = self._file.name == ".mcp.json"
        off_by = switched_off(names, mapping(fields), self._sources, is_shared)
        project = self._project if key == "projects" else self._owner
        return AppServer(
            name, fields, app, off_by, project, self._plugin, self._rules, self._document
        )

    def _elsewhere(self) -> Iterator[str]:
        """A note for each other project that the file has servers for."""
        for folder, part in mapping(self._document.get("projects")).items():
            names = ", ".join(mapping(mapping(part).get("mcpServers")))
            if names and part is not self._own:
                yield f"Not taken, since they are for {folder}: {names}. Import it from there."

    def _note_the_rest(self) -> None:
        document = self._document
        self.notes += self._elsewhere()
        ours = mapping(document.get("mcpServers"))
        for folder, part in mapping(document.get("projects")).items():
            off = [name for name in texts(mapping(part).get("disabledMcpServers")) if name in ours]
            if off and part is not self._own:
                self.notes.append(f"Not carried over: that {folder} disables {', '.join(off)}.")
        if "mcpServerCommand" in document or "serverCommand" in mapping(document.get("mcp")):
            self.notes.append(
                "Not taken: the server in `serverCommand`. Add it with `hostcore mcp add`."
            )


def _is_server(value: object) -> bool:
    return any(isinstance(mapping(value).get(field), str | list) for field in _TARGET_FIELDS)


def _is_comment(key: str) -> bool:
    """Whether a key is one that people put in JSON for want of comments, or `$schema`."""
    return key.startswith(("//", "#", "_", "$")) or key.lower() in ("comment", "comments")


def _mapping_inside(values: dict[str, Any]) -> bool:
    return any(isinstance(value, dict) for value in values.values())


def _app_by_content(file: Path, key: str, fields: dict[str, Any]) -> str | None:
    if key == "context_servers":
        return "zed"
    if key == "mcp_servers" and file.suffix.lower() == ".toml":
        return "codex"
    if key == "mcp" and fields.get("type") in ("local", "remote"):
        return "opencode"
    is_gemini = file.name in ("settings.json", "gemini-extension.json")
    is_gemini |= bool(fields.keys() & _GEMINI_FIELDS)
    return "gemini" if key == "mcpServers" and is_gemini else None


def _parsed(file: Path, limit: int, repeated: list[str]) -> dict[str, Any]:
    text = read_text(file, limit)
    if text is None:
        raise FileError(file, "does not exist. `hostcore mcp import` alone lists those that do.")
    if file.suffix.lower() == ".toml":
        import tomllib

        try:
            return _toml_as_written(text)
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            seen = "".join(f"; it has {cause}" for sign, cause in _PASTED.items() if sign in text)
            raise FileError(file, f"is not valid TOML ({error}{seen}). Correct it.") from None
    try:
        name = file if file.suffix.lower() in (".yaml", ".yml") else "servers.json"
        return formats.parse_mapping(text, name, numerals=True, repeated=repeated)
    except FileError as error:
        raise FileError(file, error.reason, error.line) from None


def _toml_as_written(text: str) -> dict[str, Any]:
    """TOML with `Numeral`s. tomllib shows no integer's spelling, so a copy has marks there."""
    import tomllib

    spellings: list[str] = []

    def marked(number: re.Match[str]) -> str:
        spellings.append(number[0])
        return f"{len(spellings) - 1}e0"

    def merged(value: Any, marks: Any) -> Any:
        if isinstance(value, dict):
            return dict(zip(value, merged([*value.values()], [*marks.values()]), strict=True))
        if isinstance(value, list):
            return list(map(merged, value, marks))
        is_marked = type(value) is int and type(marks) is float
        return Numeral(text=spellings[int(marks)], value=value) if is_marked else value

    data = tomllib.loads(text, parse_float=lambda text: Numeral(text=text, value=float(text)))
    marks = re.sub(_UNUSUAL_TOML_INTEGER, marked, text)
    written: dict[str, Any] = merged(data, tomllib.loads(marks)) if spellings else data
    return written
