"""The organisation's AGENTS.md and required skills, which no setting or option takes away."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

from hostcore import FileError, PolicyError
from hostcore.files import read_text

if TYPE_CHECKING:
    from hostcore import Env

_MAX_FILE_BYTES = 1024 * 1024


def agents_files(env: Env) -> dict[Path, str]:
    """The text of each overlay's AGENTS.md, and then of the system folder's."""
    folders = [plugin.folder for plugin in env.plugins() if plugin.root == "overlay"]
    files = (Path(folder, "AGENTS.md") for folder in (*folders, env.paths.system) if folder)
    texts = {}
    for file in filter(os.path.lexists, files):
        try:
            if file.parent == env.paths.system:
                env.policy.check_protected(file)
            if (text := read_text(file, _MAX_FILE_BYTES)) is None:
                raise FileError(file, "is a link to nothing. Restore or remove it.")
        except FileError as error:
            raise PolicyError(f"The organisation's instructions cannot be used. {error}") from error
        texts[file] = text
    return texts


class OrganisationText:
    """The `RequiredText` service."""

    def __init__(self, env: Env) -> None:
        self._env = env

    def text(self) -> str:
        files = agents_files(self._env)
        texts = list(files.values())
        required = self._env.policy.entries("required_skills")
        if required or any("{{" in text for text in texts):
            from hostcore_hookspecs.api.skills import SkillAccess

            if skills := self._env.service(SkillAccess, None):
                texts = skills.required(files)
            elif required:
                name, origin = required[0]
                raise PolicyError(
                    f"The skill {name!r} is required by {origin}, but the plugin 'skills' is off. "
                    "Enable it, and start again."
                )
        return "\n\n".join(filter(None, map(str.strip, texts)))
