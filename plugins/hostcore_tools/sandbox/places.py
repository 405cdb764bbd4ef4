"""The places from which an Env, Python or git takes code or instructions."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from hostcore import FileError, PromptMembers, SkillMembers
from hostcore.files import read_text
from hostcore.paths import absolute
from hostcore_hookspecs.api.layers import text_layers

from . import code
from .protection import MAIN_FOLDERS

if TYPE_CHECKING:
    from hostcore import Env


def code_places(env: Env) -> Iterator[Path]:
    """The interpreter, the programs on PATH, and the source of every plugin, active or not."""
    import importlib_metadata

    yield from (*code.prefixes(), env.paths.harness)
    yield from (folder.path for folder in env.folders if folder.kind == "tools")
    for text in env.settings_store.get("plugin_dirs") or ():
        yield absolute(env.expand(text), env.paths.user or env.paths.harness)
    for plugin in env.plugins():
        yield from map(Path, filter(None, (plugin.file, plugin.folder)))
    points = importlib_metadata.entry_points()
    modules = (p.module for p in points if p.group.partition(".")[0] == "hostcore")
    for package in {"hostcore", "hostcore_hookspecs", *(m.partition(".")[0] for m in modules)}:
        with suppress(ImportError, ValueError):
            for place in code.locations(find_spec(package)):
                # Whatever is put beside an editable package can be imported too.
                yield from (place, place.parent)
    yield from (Path(entry) for entry in sys.path if entry.endswith("-packages"))
    yield from (Path(entry) for entry in os.get_exec_path() if os.path.isabs(entry))


def configured_places(env: Env) -> Iterator[Path]:
    """Folders of skills, prompts and git hooks, and what the user's configuration links to."""
    owners = {"skill": SkillMembers, "prompt": PromptMembers}
    kinds = [kind for kind, owner in owners.items() if env.service(owner, None)]
    layers = (layer for kind in kinds for layer in text_layers(env, kind, (".agents", ".claude")))
    folders = [layer.content for layer in layers if isinstance(layer.content, Path)]
    folders += [Path.home() / name for name in MAIN_FOLDERS]
    for folder in filter(None, (*folders, env.paths.user, env.paths.local)):
        places = [folder]
        with suppress(OSError), os.scandir(folder) as entries:
            places += [Path(entry) for entry in entries if entry.is_symlink()]
        for place in places:
            yield place / "SKILL.md" if Path(os.path.realpath(place)) == env.folder else place
    with suppress(FileError):
        config = read_text(env.folder / ".git" / "config") or ""
        for text in re.findall(r'(?im)^\s*hookspath\s*=\s*"?([^"\n#;]+)', config):
            yield env.folder / os.path.expanduser(text.strip())
