"""Skills' scripts: which files they are, and what must be approved before a project's run."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from hostcore import Skill
from hostcore_hookspecs.api.layers import Level

from .discovery import SKILL_FILE, Scan, is_skipped, layers_of
from .resources import Resources

if TYPE_CHECKING:
    from hostcore import Env, ProjectRequest

    from .library import Library

RUN_TOOL = "skill_run"
NO_SCRIPTS = "no_skill_scripts"

_MOST_SEARCHED = 50
_PROGRAMS = {
    ".py": "python",
    **dict.fromkeys((".sh", ".bash"), "bash"),
    **dict.fromkeys((".js", ".mjs", ".cjs"), "node"),
}
_NEVER = (".md", ".txt", ".json", ".xml", ".xsd", ".html", ".png", ".ttf", ".yaml", ".yml", ".csv")


def interpreter(file: Path | str) -> list[str]:
    """What runs a file, by its first line or else its name. Empty if it is no script."""
    words, suffix = [], os.path.splitext(file)[1].lower()
    if suffix not in (*_NEVER, ".py") and os.path.isfile(file):
        with suppress(OSError), open(file, "rb") as opened:
            line = opened.readline(512).decode("utf-8-sig", "replace")
            words = line[2:].split() if line.startswith("#!") and line[2:3] != "[" else []
    if words and os.path.basename(words[0]) == "env":
        words = words[1 + (words[1:2] == ["-S"]) :]
    if not words:
        return [_PROGRAMS[suffix]] if suffix in _PROGRAMS else []
    # By its name alone, since the author's machine may have had it elsewhere.
    name = os.path.basename(words[0])
    return ["python" if name.rstrip("0123456789.") == "python" else name, *words[1:]]


def scripts_of(env: Env, skill: Skill) -> Iterator[str]:
    """The paths of a skill's scripts, one by one."""
    for root in skill.directories:
        for folder, folders, names in os.walk(root):
            folders[:] = sorted(name for name in folders if not is_skipped(name))
            for name in sorted(names):
                if name != SKILL_FILE and interpreter(file := os.path.join(folder, name)):
                    path = Path(file).relative_to(root).as_posix()
                    yield from [path] if Resources(env, skill).find(path) else ()


def sandbox_works(env: Env) -> bool:
    from hostcore_hookspecs.api.scripts import ScriptSandbox

    sandbox = env.service(ScriptSandbox, None)
    return bool(sandbox and sandbox.works)


def offered_skills(env: Env) -> Iterator[Skill]:
    """The skills that a model may load, read only as far as the caller goes."""
    for found in Scan(env, layers_of(env)):
        if not (found.error or found.skill.hidden or env.policy.denial("skill", *found.names)):
            yield found.skill


def any_script(env: Env) -> bool:
    """Whether a model may have a script to run. Every listing asks, so it looks at few skills."""
    offered = offered_skills(env)
    return any(
        seen == _MOST_SEARCHED or any(scripts_of(env, skill)) for seen, skill in enumerate(offered)
    ) and sandbox_works(env)


def has_own_name(env: Env) -> bool:
    """False if a plugin has declared a tool of that name, which keeps it."""
    return not any(tool.name == RUN_TOOL for _, tool in env.declared("tool"))


def request(
    env: Env, library: Library, skill: Skill, copies: Mapping[str, Path] = {}
) -> ProjectRequest | None:
    """What must be approved before a skill's scripts run, if the project gives any of its files.

    It covers them all, since a script may load any. They are read from their `copies`, if given.
    """
    from hashlib import file_digest, sha256

    from hostcore import ProjectRequest

    chain = library.latest[skill.name].chain()
    folders = [f for each in chain if each.level is Level.PROJECT for f in each.skill.directories]
    own, total = Resources(env, skill._replace(directories=folders)), sha256()
    if not (paths := sorted({*own.paths(), *filter(own.find, copies)})):
        return None
    for path in paths:
        with suppress(OSError), open(copies.get(path) or own.find(path) or "", "rb") as file:
            total.update(os.fsencode(path) + b"\0" + file_digest(file, "sha256").digest())
    content = {"scripts": " ".join(sorted({*scripts_of(env, skill)})), "sha256": total.hexdigest()}
    notes = ["They run in the sandbox, and may change the project's files."]
    return ProjectRequest("scripts", f"of the skill {skill.name}", content, skill.file, None, notes)
