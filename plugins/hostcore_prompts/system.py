"""The system prompt's layers."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from hostcore import FileError, SkillMembers

from .reading import read_markdown

if TYPE_CHECKING:
    from hostcore import Env, ToolContext

AGENTS_FILE = "AGENTS.md"


def system_layers(
    env: Env, failed: Callable[[FileError], None], context: ToolContext | None = None
) -> list[str]:
    """The texts that are not empty, in order. A file that cannot be read goes to `failed`."""
    seen: set[str] = set()

    def prefilled(text: str, origin: Path | str) -> str:
        if "{{" in text and (skills := env.service(SkillMembers, None)):
            text = skills.skill_prefill(text, origin, context=context)
        return text.strip()

    def read(folder: Path | str | None, within: Path | None = None) -> str:
        if folder is None or not os.path.lexists(file := Path(folder, AGENTS_FILE)):
            return ""
        if (real := os.path.realpath(file)) in seen:
            return ""
        seen.add(real)
        try:
            text = read_markdown(file, within)
        except FileError as error:
            failed(error)
            return ""
        return prefilled(text, file)

    if (system := env.settings.get("system")) is not None:
        layers = [prefilled(system, "The setting `system`")]
    else:
        packages = [plugin.folder for plugin in env.plugins() if plugin.status == "active"]
        layers = [
            "\n\n".join(filter(None, map(read, [*packages, env.paths.harness]))),
            read(env.paths.user),
            read(env.folder, within=env.folder),
        ]
    return [text for text in layers if text]
