"""An install that is fetched and examined in a temporary folder, and not yet saved."""

from __future__ import annotations

import logging
import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hostcore import HostcoreError, PromptMembers, SkillMembers
from hostcore_hookspecs.api.install import PluginServers

from .contents import Contents
from .files import digest_of, lay_out, read_folder
from .git import Repository
from .preview import changes
from .sources import Source
from .store import NAME, Record, Store

if TYPE_CHECKING:
    from hostcore import Env

# The origins that the Env's own layers have.
_RESERVED = ("user", "project", "local", "system", "policy", "overlay", "harness", "settings")
_PLAIN_FOLDERS = ("", "skills", "skill", "plugin", "src", "claude", "agents")


def _slug(text: str) -> str:
    return re.sub(r"[^a-z0-9._]+", "-", text.lower())[:64].strip("._-")


def _name_of(source: Source) -> str:
    """Its folder's name, if that tells it from the repository's others; else the repository's."""
    folder = _slug(source.folder.rpartition("/")[2])
    repository = re.split("[/:]", source.url.removesuffix(".git").rstrip("/"))[-1]
    return _slug(repository) if folder in _PLAIN_FOLDERS else folder


class StagedInstall:
    """`source`, fetched into the empty folder `work`. `before` is the install that it replaces."""

    def __init__(
        self, env: Env, store: Store, source: Source, name: str | None, work: Path
    ) -> None:
        self._env, self._store = env, store
        commit = ""
        if source.is_git:
            repository = Repository(source, work / "git", env.folder)
            source = repository.resolved()
            files = repository.files(commit := repository.fetch(source.ref), source.folder)
        else:
            files = read_folder(source.path)
        unusable = lay_out(files, first := work / "files")
        self._contents = contents = Contents(first, env.service(PluginServers, None))
        contents.left_out += unusable
        if not (contents.is_plugin or contents.is_skill or "skills" in contents.skills):
            if choices := contents.choices(source.url if source.is_git else str(source.path)):
                raise HostcoreError(f"That is a marketplace. Choose one of its plugins:\n{choices}")
        own_name = _slug(contents.name) or _name_of(source)
        self._check_name(name := name or own_name)
        (work / "root").mkdir()
        self.root = first.rename(work / "root" / name)
        self.before = before = store.record(name)
        self.record = Record(
            *(name, own_name or name, source.url, source.is_git, source.folder, source.ref, commit),
            digest=digest_of(files),
            time=before.time if before else time.time(),
            skills=contents.skills,
            prompts=contents.prompts,
            servers=contents.servers,
        )
        if denial := store.denial(self.record):
            raise denial.error(f"The plugin {name!r}, from {self.record.source},")
        if before and before.source != self.record.source:
            raise HostcoreError(
                f"{name} is installed already, from {before.source}. Give this one another name "
                f"with --name, or run: hostcore uninstall {name}"
            )

    def _check_name(self, name: str) -> None:
        others = (plugin.name for plugin in self._env.plugins() if plugin.root != "built-in")
        if not re.fullmatch(NAME, name) or name in (*_RESERVED, *others):
            raise HostcoreError(
                f"An install cannot be named {name!r}. With --name, give one that no plugin has, "
                "of lowercase letters, digits and `-`."
            )

    def plan(self) -> dict[str, Any]:
        """All that the user is shown, as data."""
        record, contents = self.record, self._contents
        texts = self._texts()
        servers = list(self._servers())
        problems = (each for each in self._env.problems if f"{self.root}/" in each)
        left_out = [*(each.replace(f"{self.root}/", "") for each in problems), *contents.left_out]
        if not (servers or any(texts.values())):
            reasons = "".join(f"\n  Not carried: {each}" for each in left_out)
            raise HostcoreError(
                f"{record.source} holds no skill, prompt or MCP server that hostcore can use. "
                f"Name a folder with a SKILL.md, skills/, plugin.json or .claude-plugin/.{reasons}"
            )
        old = self.before and self._store.placed(self.before).root
        return {
            "name": record.name,
            "version": contents.version,
            "source": record.source,
            "ref": record.ref,
            "commit": record.commit,
            **texts,
            "servers": servers,
            "left_out": left_out,
            "changes": list(changes(old, self.root)) if old else [],
        }

    def _texts(self) -> dict[str, list[Any]]:
        """The skills and prompts that the Env would gain, by its own search, and the `unused`."""
        env, root, log = self._env, self.root, logging.getLogger("hostcore")

        def is_others(message: logging.LogRecord) -> bool:
            return str(root) not in message.getMessage()

        install = self._store.placed(self.record, root)
        log.addFilter(is_others)
        try:
            with self._store.trying(install):
                skills = env.skills() if env.service(SkillMembers, None) else {}
                prompts = env.prompts() if env.service(PromptMembers, None) else {}
        finally:
            log.removeFilter(is_others)
        texts = {
            kind: [
                {"name": each.name, "description": each.description}
                for each in found.values()
                if each.file and each.file.is_relative_to(root)
            ]
            for kind, found in (("skills", skills), ("prompts", prompts))
        }
        taken = [
            f"the skill {s.name} ({s.source} has one)"
            for s in skills.values()
            if install.name in s.replaces and s.source != install.name
        ]
        for file in (file for top in install.folders["skill"] for file in top.rglob("SKILL.md")):
            if denial := env.policy.denial("skill", file.parent.name):
                taken.append(f"the skill {file.parent.name} ({denial})")
        for folder in install.folders["prompt"]:
            for file in sorted(folder.rglob("*.md")):
                other = prompts.get(":".join(file.relative_to(folder).with_suffix("").parts))
                if other and other.source != install.name:
                    taken.append(f"the prompt {other.name} ({other.source} has one)")
        return {**texts, "unused": taken}

    def _servers(self) -> Iterator[dict[str, Any]]:
        install = self._store.placed(self.record)
        for name in install.servers:
            request = self._env.service(PluginServers).described(install, name)
            notes = list(self._contents.notes[name])
            notes += [f"It will not start. {request.refusal}"] if request.refusal else []
            for other in self._store.active():
                if other.name == install.name:
                    break
                notes += [f"It will not start: {other.name} has one."] * (name in other.servers)
            yield {"name": name, "content": request.content, "notes": notes}
