"""Skills: instructions that a model loads when it needs them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from ..errors import FileError

if TYPE_CHECKING:
    from .layers import Level
    from .tools import ToolContext
    from .trust import ProjectRequest

__all__ = ["Skill", "SkillAccess", "SkillError", "SkillImage", "SkillMembers", "SkillPayload"]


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


class SkillImage(NamedTuple):
    """An image that comes with a skill."""

    data: bytes
    mime_type: str


class SkillMembers(Protocol):
    """The Env members of the `skills` plugin. Each reads the disk anew.

    Those that take a `context` give a skill's text as a use of the kind `skill`, and block while
    result filters run. With a `from_model` context, `skill_load` and `skill_read` refuse a hidden
    skill, and no error names a folder. Other plugins also have the service `SkillAccess`.
    """

    def skills(self) -> dict[str, Skill]:
        """The skills by name, composed. A bad one is left out and reported, unless `strict`."""

    def skill_catalog(self, names: Iterable[str] | None = None) -> str:
        """The skills that a model may load, or those of `names`, as Markdown. Empty for none."""

    def skill_load(
        self,
        names: str | Iterable[str] | None = None,
        *,
        active: Collection[str] = (),
        context: ToolContext | None = None,
    ) -> SkillPayload | str:
        """The sections of all of `names` that are not `active`, or an error and none of them.

        Without names, the catalog.
        """

    def skill_section(self, skill: Skill) -> str:
        """A record as it would go into a model's context. No filter sees it: use `skill_load`."""

    def skill_resources(self, name: str) -> list[str]:
        """The relative paths of the files in a skill's folders."""

    def skill_read(self, name: str, path: str, *, context: ToolContext | None = None) -> str:
        """The text of one of `skill_resources`, from the last layer that has it."""

    def skill_prefill(
        self,
        text: str,
        origin: Path | str = "The text",
        *,
        context: ToolContext | None = None,
        level: Level | None = None,
    ) -> str:
        """`text` with each `{{skill}}` filled in. One that fails is reported at `origin`.

        With a `level`, the text includes only what one of that level may.
        """


class SkillAccess(Protocol):
    """The service for a plugin that offers skills to a model: `env.service(SkillAccess, None)`."""

    @property
    def tools(self) -> Collection[str]:
        """The names of the tools with which a model loads skills, and reads or runs their files."""

    @property
    def run_tool(self) -> str | None:
        """The one of `tools` that runs a script; None if a plugin's tool has its name."""

    load_tool: str
    """The one of `tools` that loads a skill. A call of it that names none lists them all."""

    def skill_named(self, tool: str, args: Mapping[str, Any]) -> str | None:
        """The skill that a call would read, also by a link from the one that it names.

        None if it names none, or is not of one of `tools`.
        """

    def read(self, name: str, path: str | None, context: ToolContext) -> str:
        """A skill's instructions, or its file at `path`, for a model. It blocks as `skill_read`."""

    def content(self, name: str, path: str | None, context: ToolContext) -> str | SkillImage:
        """As `read`, which refuses an image."""

    def requests(self, text: str, file: Path) -> list[ProjectRequest]:
        """The includes in a project's `text` that need approval."""

    def every_name(self, only_organisation: bool = False) -> set[str]:
        """The names that policy could deny, denied ones too; or those that it could require."""

    def required(self, files: Mapping[Path, str]) -> list[str]:
        """For `RequiredText`: `files`' texts filled in, then a section for each required skill."""

    def without_scripts(self, context: ToolContext) -> ToolContext:
        """`context`, in which there is no `run_tool`, also when another tool passes it on."""

    def limited(self, context: ToolContext, published: Callable[[str], bool]) -> ToolContext:
        """`context`, with which `read` and the tools know only skills whose names are `published`.

        The limit travels in `extra`. A tool that does not pass its context on needs a guard too.
        """
