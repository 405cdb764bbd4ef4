"""Checking the `Skill` records that plugins declare."""

from __future__ import annotations

import os
from pathlib import Path

from hostcore import PluginError, Skill


def checked(skill: Skill | Path) -> Skill | Path:
    """A bad record fails its plugin, and not every listing."""
    if not isinstance(skill, Skill):
        return skill
    if not all(isinstance(text, str) for text in skill[:3]):
        raise PluginError(f"The skill {skill.name!r} needs text as its name, description and body.")
    # One path as text would be read letter by letter, and its first is the root folder.
    if not isinstance(skill.directories, list | tuple) or not all(
        isinstance(folder, str | Path) and os.path.isabs(folder) for folder in skill.directories
    ):
        raise PluginError(
            f"The skill {skill.name!r} needs a list of absolute paths as its directories, such as "
            "[Path(__file__).parent / 'files']."
        )
    return skill
