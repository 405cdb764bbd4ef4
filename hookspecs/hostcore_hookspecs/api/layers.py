"""The order in which skills and prompts layer, which their two plugins share."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from enum import IntEnum
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ..records import absolute
from .gateways import gateways
from .install import installs

if TYPE_CHECKING:
    from ..records import HostEnv, PluginInfo
    from .prompts import Prompt
    from .skills import Skill

__all__ = ["Level", "TextLayer", "organisation_layers", "text_layers"]

# As in PATH, but for the colon of a `file:` URL.
_SEPARATOR = ";" if os.name == "nt" else r"(?<!^file)(?<!:file):"


class Level(IntEnum):
    """Whose a text is. It includes skills of its own level and below only."""

    OVERLAY = 0
    PACKAGE = 1
    USER = 2
    PROJECT = 3

    @classmethod
    def of(cls, plugin: PluginInfo) -> Level:
        if plugin.root in ("built-in", "overlay"):
            return cls.OVERLAY
        return cls.USER if plugin.root == "user" else cls.PACKAGE


class TextLayer(NamedTuple):
    """A folder or a plugin's record. A folder's links may not leave `within`, if that is set.

    `is_named` if a setting, variable or option names the folder, which should so hold something.
    `is_installed` if it is an install's, whose files no other skill inherits.
    """

    source: str
    content: Path | Skill | Prompt
    within: Path | None = None
    level: Level = Level.USER
    is_named: bool = False
    is_installed: bool = False


def organisation_layers(env: HostEnv, kind: str) -> Iterator[TextLayer]:
    """The first of `text_layers`: the built-ins, the overlays and the system folder's skills."""
    for plugin, content in env.declared(kind):
        if Level.of(plugin) is Level.OVERLAY:
            yield TextLayer(plugin.name, content, level=Level.OVERLAY)
    if kind == "skill" and env.paths.system:
        yield TextLayer("system", env.paths.system / "skills", level=Level.OVERLAY)


def text_layers(env: HostEnv, kind: str, shared: Sequence[str] = ()) -> Iterator[TextLayer]:
    """Where an Env's skills or prompts come from, earliest first.

    `shared` names the folders, in the home and the project, that other agents read too.
    """
    plural, paths, project = f"{kind}s", env.paths, env.folder
    home = Path(os.path.expanduser("~"))

    def named(source: str, text: str | os.PathLike[str], base: Path | None = None) -> TextLayer:
        folder = absolute(text, base)
        if not os.path.isdir(folder):
            env.report(f"{source} names {folder}, which is not a folder. Correct or remove it.")
        # Whoever named it, a folder in a checkout holds what a stranger may have put there.
        is_inside = any(f.is_relative_to(project) for f in (folder, Path(os.path.realpath(folder))))
        if is_inside and not home.is_relative_to(project):
            return TextLayer(source, folder, project, Level.PROJECT, is_named=True)
        return TextLayer(source, folder, is_named=True)

    chosen = env.options[f"{kind}_dirs"]
    # First, so that an install takes no name from anybody.
    for install in reversed(installs(env)) if chosen is None else ():
        for own in install.folders[kind]:
            yield TextLayer(install.name, own, install.root, Level.PACKAGE, is_installed=True)
    if chosen is None or (kind == "skill" and env.policy.entries("required_skills")):
        yield from organisation_layers(env, kind)
    if chosen is not None:
        if not isinstance(chosen, list | tuple):
            raise TypeError(f"Env.open's {kind}_dirs= takes a list of folders, not {chosen!r}.")
        yield from (named(f"{kind}_dirs", folder) for folder in chosen)
        return
    for plugin, content in env.declared(kind):
        if (level := Level.of(plugin)) is not Level.OVERLAY:
            yield TextLayer(plugin.name, content, level=level)
    yield TextLayer("harness", paths.harness / plural, level=Level.PACKAGE)
    for folder in () if env in gateways else shared:
        moved = folder == ".claude" and os.environ.get("CLAUDE_CONFIG_DIR")
        if moved and os.path.isdir(own := absolute(moved, home) / plural):
            yield named("CLAUDE_CONFIG_DIR", own)._replace(is_named=False)
        else:
            yield TextLayer(f"~/{folder}", home / folder / plural)
    if paths.user:
        yield TextLayer("user", paths.user / plural)
    for text in env.settings[plural]:
        yield named("settings", env.expand(text, plural), paths.user or paths.harness)
    variable = f"HOSTCORE_{plural.upper()}_DIR"
    for text in filter(None, re.split(_SEPARATOR, os.environ.get(variable, ""))):
        yield named(variable, text)
    for folder in (*reversed(shared), ".hostcore"):
        yield TextLayer("project", project / folder / plural, project, Level.PROJECT)
