"""Settings keys that no plugin declares, and what each was probably meant to be."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from hostcore import FileError
from hostcore.paths import SETTINGS_NAMES
from hostcore.tree import KeyPath, Tree, format_key, parse_key

if TYPE_CHECKING:
    from hostcore import Env

# Other apps' names for our keys, in lower case without signs. Each holds where ours is declared.
_OTHER_NAMES = {
    "mcp": "servers contextservers toolservers",
    "providers": "endpoints endpoint modelproviders llmproviders customproviders modellist",
    "model": "defaultmodel modelname",
    "system": "systemprompt systemmessage instructions custominstructions",
    "skills": "skilldir skilldirs skillsdir skillsdirs skillpaths skillspaths",
    "prompts": "promptdir promptdirs promptsdir promptsdirs promptpaths",
    "tools": "tooldir tooldirs toolsdir toolsdirs toolpaths",
    "url": "baseurl apibase apiurl endpoint serverurl httpurl",
    "auth": "apikey key token",
    "headers": "httpheaders extraheaders defaultheaders",
    "context_window": "contextlength contextsize maxcontextlength",
    "command": "cmd",
    "args": "arguments",
    "env": "environment",
    "enabled": "disabled enable",
    "include": "includetools enabledtools",
    "exclude": "excludetools disabledtools",
}


class UnreadKey(NamedTuple):
    """A key that no plugin declares, and the key that was probably `meant`, if there is one."""

    path: KeyPath
    meant: KeyPath | None

    def __str__(self) -> str:
        said = f"no plugin reads {format_key(self.path)}."
        if not self.meant:
            return said
        if self.meant == self.path[:-1]:
            return f"{said} Put what it holds directly under {format_key(self.meant)!r}."
        is_beside = len(self.path) > 2 and self.meant[:-1] == self.path[:-1]
        return f"{said} Did you mean {self.meant[-1] if is_beside else format_key(self.meant)!r}?"


def unread_keys(env: Env, data: Tree, above: KeyPath = ()) -> Iterator[UnreadKey]:
    """The keys in `data`, at any depth, that are neither declared nor the user's to name."""
    schema = env.settings_store.schema
    known = schema.names_under(above)
    takes_any = isinstance(schema.schema_at(above).get("additionalProperties"), dict)
    for name, value in data.items():
        path = (*above, name)
        if name not in known and _wraps(path, value):
            yield UnreadKey(path, above)
        elif (above and not known) or name in known or takes_any or _has_wildcard(env, path):
            yield from unread_keys(env, value, path) if isinstance(value, dict) else ()
        else:
            yield UnreadKey(path, _meant(env, path, known))


def _has_wildcard(env: Env, path: KeyPath) -> bool:
    schema = env.settings_store.schema
    depths = (len(parse_key(setting.key)) for setting in schema.governing(path))
    return len(path) in depths or bool(schema.names_under(path))


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def _is_other_name(name: str, ours: str) -> bool:
    letters = _letters(name)
    is_listed = letters in (_letters(ours), *_OTHER_NAMES.get(ours, "").split())
    return is_listed or (ours == "mcp" and letters.startswith("mcp"))


def _wraps(path: KeyPath, value: object) -> bool:
    """Whether a key only repeats its section around the entries, as in `mcp: {servers: ...}`."""
    entries = value.values() if isinstance(value, dict) else ()
    has_entries = bool(entries) and all(isinstance(entry, dict) for entry in entries)
    is_table = len(path) == 2 and path[0] in ("mcp", "providers")
    return is_table and has_entries and _is_other_name(path[1], path[0])


def _meant(env: Env, path: KeyPath, known: set[str]) -> KeyPath | None:
    from difflib import get_close_matches

    *above, name = path
    names = sorted(ours for ours in known if _is_other_name(name, ours))
    if names := names or get_close_matches(name[:200].lower(), known, 1, 0.75 if above else 0.8):
        return (*above, names[0])
    # In the wrong section, or in none. One plain word, such as `timeout`, may be anybody's.
    for key in env.settings_schema():
        ours = parse_key(key)
        spellings = [_letters(key), *[_letters(ours[-1])] * ("_" in ours[-1])]
        if "*" not in ours and _letters(name) in spellings:
            return ours
    return None


def fault_at(file: Path, key: KeyPath, reason: str) -> FileError:
    """An error that names the line of a settings file on which `key` stands."""
    from hostcore import formats
    from hostcore.files import read_text

    return FileError(file, reason, formats.line_of(read_text(file), file, key))


class Advice:
    """The `SettingsAdvice` service."""

    def __init__(self, env: Env) -> None:
        self._env = env

    def misspelt(self, key: str) -> list[str]:
        wanted = parse_key(key)
        return [
            str(fault_at(layer.file, unread.path, str(unread)))
            for layer in self._env.settings_store.layers()
            if layer.file and layer.file.name in SETTINGS_NAMES
            for unread in unread_keys(self._env, layer.data)
            if unread.meant and unread.meant[: len(wanted)] == wanted
        ]
