"""A call of `skill_run`: a copy of the skill's files, and one of them run in the sandbox."""

from __future__ import annotations

import os
import posixpath
import re
import shutil
import sys
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from hostcore import (
    HostcoreError,
    Skill,
    ToolArgumentsError,
    ToolContext,
    ToolFailedError,
    ToolRefusedError,
    is_approved,
)
from hostcore.files import BOM, inside
from hostcore.text import did_you_mean
from hostcore.threads import in_thread
from hostcore_hookspecs.api.layers import Level
from hostcore_hookspecs.api.scripts import ScriptSandbox
from hostcore_hookspecs.errors import RefusedError

from .resources import Resources, own_folder
from .scripts import RUN_TOOL, interpreter, request, scripts_of
from .service import Reader

if TYPE_CHECKING:
    from hostcore import Env

MAX_COPIED_BYTES = 256 * 1024 * 1024

# Where the sandbox has the copy, which says nothing of where the skill is.
_INSIDE = "/run/skill"
_VARIABLES = dict.fromkeys(("SKILL_DIR", "CLAUDE_SKILL_DIR", "PYTHONPATH"), _INSIDE)


class ScriptCall:
    """One call, whose copy of the skill goes to the empty folder `copy`."""

    def __init__(self, context: ToolContext, name: str, script: str, copy: Path) -> None:
        self.mounts = {_INSIDE: copy}
        self._env = env = context.env
        reader = Reader(env, context, for_model=True)
        script = re.sub(f"^{own_folder(name)}/", "", script.replace("\\", "/"))
        self.script = script = posixpath.normpath(script)
        self.skill = skill = reader.admitted(name, script)
        file = Resources(env, skill).find(script)
        if not (file and interpreter(file)):
            known = list(scripts_of(env, skill))
            hint = did_you_mean(script, known) or f" It has: {', '.join(known[:20]) or 'none'}."
            raise ToolArgumentsError(f"The skill {name!r} has no script {script[:200]!r}.{hint}")
        copies = self._copied(copy)
        wanted = request(env, reader.library, skill, copies)
        if wanted and not is_approved(env, wanted):
            raise ToolRefusedError(
                f"The skill {name!r} is this project's, and the user has not approved its scripts "
                "as they are now. The user can, with: hostcore trust"
            )
        self.command = [*interpreter(copies[script]), f"{_INSIDE}/{script}"]
        for each in copies.values():
            if interpreter(each)[:1] in (["sh"], ["bash"]):  # A shell takes neither of these.
                each.write_bytes(
                    each.read_bytes().removeprefix(BOM.encode()).replace(b"\r\n", b"\n")
                )
        # A project's could hold anything, and is no part of what is approved.
        for layer in reader.library.latest[name].chain():
            for folder in layer.skill.directories if layer.level is not Level.PROJECT else ():
                modules = folder / "node_modules"
                if folder in skill.directories and modules.is_dir() and inside(modules, folder):
                    (copy / modules.name).mkdir(exist_ok=True)
                    self.mounts.setdefault(f"{_INSIDE}/{modules.name}", modules)

    def _copied(self, copy: Path) -> dict[str, Path]:
        """Only what a model may read: no hidden file, denied inner skill or link's outer end."""
        resources, size, copies = Resources(self._env, self.skill), 0, {}
        for path in {self.script, *resources.paths()}:
            if file := resources.find(path):
                if (size := size + file.stat().st_size) > MAX_COPIED_BYTES:
                    raise ToolFailedError(f"The skill is over {MAX_COPIED_BYTES:,} bytes. Trim it.")
                (copy / path).parent.mkdir(parents=True, exist_ok=True)
                copies[path] = Path(shutil.copy(file, copy / path))
                copies[path].chmod(copies[path].stat().st_mode | 0o600)
        return copies


def _without_paths(text: str, env: Env, skill: Skill | None, copy: str) -> str:
    """`text` with the skill's files by their relative paths, and no folder but the project's."""
    own = [Path(_INSIDE), Path(copy), *(skill.directories if skill else ())]
    names = {Path(p): "[python]" for p in (sys.prefix, sys.base_prefix) if p not in ("/", "/usr")}
    names |= {folder: "[hostcore]" for folder in (env.paths.user, env.paths.data) if folder}
    names |= dict.fromkeys(own, "[skill]")
    shown = {spelt: name for f, name in names.items() for spelt in (str(f), os.path.realpath(f))}
    shown[str(env.folder)] = str(env.folder)
    folders = "|".join(map(re.escape, sorted(shown, key=len, reverse=True)))

    def replaced(found: re.Match[str]) -> str:
        name, slash = shown[found[1]], found[2] or ""
        return "" if name == "[skill]" and slash else f"{name}{slash}"

    return re.sub(rf"({folders})(?![\w-])(/(?=\S))?", replaced, text)


async def run(args: Mapping[str, Any], context: ToolContext) -> str:
    env, skill = context.env, None
    with TemporaryDirectory(prefix="hostcore-skill-", ignore_cleanup_errors=True) as copy:
        try:
            call = await in_thread(
                partial(ScriptCall, context, args["name"], args["script"], Path(copy))
            )
            words = [
                re.sub(own_folder(args["name"]), _INSIDE, word) for word in args.get("args") or ()
            ]
            skill, command = call.skill, [*call.command, *words]
            sandbox = env.service(ScriptSandbox)
            status, output = await sandbox.run(command, call.mounts, _VARIABLES, context, RUN_TOOL)
        except OSError as error:
            raise ToolFailedError(f"The skill's files cannot be read ({error.strerror}).") from None
        except HostcoreError as error:
            text = _without_paths(str(error), env, skill, copy)
            if isinstance(error, RefusedError) and text == str(error):
                raise
            kind = ToolArgumentsError if isinstance(error, ToolArgumentsError) else ToolFailedError
            raise kind(text) from None
    output = _without_paths(output, env, skill, copy)
    if status:
        raise ToolFailedError(f"{call.script} ended with status {status}.\n{output}".rstrip())
    return output or f"{call.script} ended with no output."
