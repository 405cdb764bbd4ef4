"""What a folder holds: one skill, skills, an Agent Plugin or a Claude Code plugin."""

from __future__ import annotations

import os
import posixpath
import re
import shlex
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hostcore import FileError, HostcoreError, SettingsError, formats
from hostcore.files import inside, listing, read_text
from hostcore.text import one_line
from hostcore_hookspecs.api.install import PluginServers

_MAX_MANIFEST_BYTES = 4 * 1024 * 1024
_MOST_NAMED = 30
_CLAUDE = ".claude-plugin/plugin.json"
_MARKETPLACE = ".claude-plugin/marketplace.json"
_ROOT = r"\$\{(?:CLAUDE_)?PLUGIN_ROOT\}"
# Prompts are found by folder, so single files that a manifest names are copied here.
_NAMED_PROMPTS = ".hostcore-prompts"
_CARRIED_FIELDS = (
    *("$schema", "name", "displayName", "version", "description", "author", "homepage"),
    *("repository", "license", "keywords", "category", "tags", "skills", "commands", "mcpServers"),
)
_OTHER_APPS = {
    "hooks": "another app's hooks",
    "hooks.json": "another app's hooks",
    "agents": "another app's agents",
    "output-styles": "another app's output styles",
    "monitors": "another app's monitors",
    "bin": "programs for another app's PATH",
    ".lsp.json": "language servers",
    "settings.json": "another app's settings",
    "AGENTS.md": "instructions for every request",
    "tools": "an install loads no Python",
    "plugins": "an install loads no Python, and no plugin inside another",
    "pyproject.toml": "a Python package, which is for pip",
}


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value] if value else []


class Contents:
    """The parts of the folder `root`. `left_out` names what cannot be carried, and why."""

    def __init__(self, root: Path, converter: PluginServers | None) -> None:
        self.left_out: list[str] = []
        self.notes: dict[str, list[str]] = {}
        self._root, self._converter = root, converter
        own, claude = self._json("plugin.json"), self._json(_CLAUDE)
        self._is_agent_plugin = "agent-plugins.org" in str(own.get("$schema"))
        is_manifest = self._is_agent_plugin or (not claude and "name" in own)
        self._manifest = manifest = own if is_manifest else claude
        self.name = self._name()
        self.version = str(manifest.get("version") or "")
        self.is_plugin = bool(manifest)
        self.is_skill = is_skill = "skill.md" in map(str.lower, listing(root))
        has_skills = (root / "skills").is_dir()
        self.skills = ["."] if is_skill or not (manifest or has_skills) else []
        self.skills += self._paths("skills", *["skills"] * (has_skills and not is_skill))
        if is_skill and not manifest:  # All else is that skill's own files.
            self.prompts, self.servers = [], {}
            unused = dict.fromkeys((".mcp.json", "mcp.json"), "a lone skill brings no servers")
        else:
            self.prompts, self.servers = self._prompts(), dict(self._servers())
            unused = _OTHER_APPS
        self.left_out += [f"{n} ({why})" for n, why in unused.items() if os.path.lexists(root / n)]
        self.left_out += self._unreachable()
        self.left_out += [f"{k} in its manifest" for k in manifest if k not in _CARRIED_FIELDS]

    def _json(self, path: str) -> dict[str, Any]:
        try:
            text = read_text(self._root / path, _MAX_MANIFEST_BYTES)
            return formats.parse_mapping(text, "file.json", numerals=False, repeated=[])
        except FileError as error:
            raise FileError(f"The source's {path}", error.reason, error.line) from None

    def _name(self) -> str:
        name = self._manifest.get("name", "")
        rule = r"(?!.*(--|\.\.))[a-z0-9]([a-z0-9.-]{0,62}[a-z0-9])?"
        if not self._is_agent_plugin:
            rule = r"(?!.*\.\.)[^/\\]*"
        if not (isinstance(name, str) and re.fullmatch(rule, name)):
            raise HostcoreError(
                f"Its manifest cannot have the name {name!r:.200}. Use up to 64 lowercase letters "
                "and digits, with `-` or `.` between them."
            )
        return name

    def _inside(self, given: Any) -> str | None:
        """A path that the manifest names, from the root."""
        path = posixpath.normpath(re.sub(f"^{_ROOT}", ".", str(given)))
        is_plain = path.isprintable() and not re.match(r"/|\.\.(/|$)", path)
        if is_plain and inside(self._root / path, self._root) and os.path.exists(self._root / path):
            return path
        self.left_out.append(f"{given} (named by its manifest, but not inside the folder)")
        return None

    def _paths(self, key: str, *usual: str) -> list[str]:
        named = filter(None, map(self._inside, _listed(self._manifest.get(key))))
        present = (path for path in usual if (self._root / path).is_dir())
        paths = (re.sub(r"/SKILL\.md$", "", path) for path in (*present, *named))
        return list(dict.fromkeys(paths))

    def _prompts(self) -> list[str]:
        paths = self._paths("commands", "commands", "prompts")
        folders = [path for path in paths if (self._root / path).is_dir()]
        loose = [p for p in paths if p not in folders and posixpath.dirname(p) not in folders]
        if loose:
            (own := self._root / _NAMED_PROMPTS).mkdir()
            for path in loose:
                shutil.copy(self._root / path, own)
        return [*folders, *[_NAMED_PROMPTS] * bool(loose)]

    def _unreachable(self) -> list[str]:
        """The plugin's files that a skill or prompt tells a model to use, and that no skill has."""
        texts = [file for top in self.skills for file in (self._root / top).rglob("SKILL.md")]
        skills = {file.parent for file in texts}
        texts += (file for top in self.prompts for file in (self._root / top).rglob("*.md"))
        named = {
            self._root / os.fsdecode(path).rstrip(".")
            for file in filter(Path.is_file, texts)
            for path in re.findall(_ROOT.encode() + rb"/([\w./-]+)", file.read_bytes())
        }
        return [
            f"{file.relative_to(self._root)} (a model is told to use it, but it is in no skill)"
            for file in sorted(named)
            if inside(file, self._root) and os.path.isfile(file) and skills.isdisjoint(file.parents)
        ]

    def _servers(self) -> Iterator[tuple[str, dict[str, Any]]]:
        usual = ("mcp.json", ".mcp.json") if self._is_agent_plugin else (".mcp.json", "mcp.json")
        present = [name for name in usual if (self._root / name).exists()]
        named = _listed(self._manifest.get("mcpServers"))
        places = [each if isinstance(each, dict) else self._inside(each) for each in named]
        self.left_out += [f"{n} ({present[0]} counts)" for n in present[1:] if n not in places]
        given: dict[str, tuple[Any, bool]] = {}
        for place in filter(None, (*present[:1], *places)):
            try:
                data = place if isinstance(place, dict) else self._json(place)
            except FileError as error:
                self.left_out.append(str(error))
                continue
            group = data.get("mcpServers", data.get("servers", data))
            is_literal = self._is_agent_plugin and place == "mcp.json"
            for name, fields in group.items() if isinstance(group, dict) else [(str(place), group)]:
                if name != "$schema":
                    given[name] = fields, is_literal
        for name, (fields, is_literal) in given.items():
            try:
                if not self._converter:
                    raise SettingsError("the plugin `mcp` is not active")
                fields = _rooted(fields, is_literal) if isinstance(fields, dict) else fields
                entry, self.notes[name] = self._converter.converted(name, fields, is_literal)
            except SettingsError as error:
                self.left_out.append(f"the server {name} ({error})")
            else:
                yield name, entry

    def choices(self, source: str) -> str:
        """How to install each plugin, if the folder is a marketplace. `source` is its own place."""
        lines = []
        for plugin in _listed(self._json(_MARKETPLACE).get("plugins")):
            if isinstance(plugin, dict):
                lines.append(one_line(f"{plugin.get('name')}: {_command(plugin, source)}"))
        more = [f"and {len(lines) - _MOST_NAMED} more, in its {_MARKETPLACE}"]
        return "\n".join(
            f"  {line}" for line in lines[:_MOST_NAMED] + more * (len(lines) > _MOST_NAMED)
        )


def _command(plugin: dict[str, Any], own: str) -> str:
    source: Any = plugin.get("source")
    url: Any
    folder: Any
    if not isinstance(source, dict):
        url, folder, ref = own, str(source).removeprefix("./"), None
    elif url := source.get("url") or source.get("repo"):
        url = str(url) if ":" in str(url) else f"https://github.com/{url}"
        folder, ref = source.get("path"), source.get("sha") or source.get("ref")
    else:
        return "not in a git repository"
    options = (("--folder", folder), ("--ref", ref))
    return shlex.join(["hostcore", "install", url, *(str(w) for o in options if o[1] for w in o)])


def _rooted(fields: dict[str, Any], is_agent_plugin: bool) -> dict[str, Any]:
    """A server whose relative program and folder are in the plugin, which they must not leave."""
    fields = dict(fields)
    is_local = "command" in fields
    if is_agent_plugin and is_local:
        fields.setdefault("cwd", ".")
    for key in ("command", "cwd") if is_local else ():
        text = str(fields.get(key) or "")
        if re.match(r"\.\.?/" if key == "command" else r"[^/~$]", text):
            fields[key] = text = f"${{PLUGIN_ROOT}}/{posixpath.normpath(text)}".removesuffix("/.")
        start, _, rest = text.partition("/")
        if "PLUGIN_" in start and posixpath.normpath(rest).split("/")[0] == "..":
            raise SettingsError(f"its {key} leads out of the plugin's folder")
    is_loopback = r"http://(localhost|127(\.\d+){3}|\[::1\])(:\d+)?(/|$)"
    if is_agent_plugin and not re.match(
        f"https://|{is_loopback}", str(fields.get("url", "https://"))
    ):
        raise SettingsError("its url must be https, or on this machine")
    return fields
