"""Skills: instructions that a model loads when it needs them."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from ..errors import FileError

__all__ = ["Skill", "SkillError", "SkillMembers", "SkillPayload"]


class SkillError(FileError):
    """A skill cannot be read or composed. `reason` names no path, so a model may see it."""


class Skill(NamedTuple):
    """Instructions that a model loads when it needs them.

    `directories` are its resource folders in layer order; never show them to a model. A `hidden`
    skill is not offered to models. The Env fills in `source`, the layer that defines the skill,
    and `replaces`, the earlier layers that do.
    """

    name: str
    description: str
    body: str
    directories: Sequence[Path] = ()
    hidden: bool = False
    front_matter: Mapping[str, Any] = {}
    file: Path | None = None
    source: str = ""
    replaces: Sequence[str] = ()


class SkillPayload(NamedTuple):
    """What loading skills gives: a line for the caller, and a section for each new skill."""

    result: str
    system: list[str]


class SkillMembers(Protocol):
    """The Env members of the `skills` plugin. Each reads the disk anew."""

    def skills(self) -> dict[str, Skill]:
        """The skills by name, composed. A bad one is left out and reported, unless `strict`."""

    def skill_catalog(self, names: Iterable[str] | None = None) -> str:
        """The skills that a model may load, or those of `names`, as Markdown. Empty for none."""

    def skill_load(
        self, names: str | Iterable[str] | None = None, *, active: Collection[str] = ()
    ) -> SkillPayload | str:
        """The sections of all of `names` that are not `active`, or an error and none of them.

        Without names, the catalog.
        """

    def skill_section(self, skill: Skill) -> str:
        """One skill as it goes into a model's context."""

    def skill_resources(self, name: str) -> list[str]:
        """The relative paths of the files in a skill's folders."""

    def skill_read(self, name: str, path: str) -> str:
        """The text of one of `skill_resources`, from the last layer that has it."""

    def skill_prefill(self, text: str, origin: Path | str = "The text") -> str:
        """`text` with each `{{skill}}` filled in. One that fails is reported at `origin`."""
