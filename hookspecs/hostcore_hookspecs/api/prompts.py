"""Prompts: message templates that a user invokes by name, and the system prompt."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol

from ..errors import RefusedError

if TYPE_CHECKING:
    from .tools import ToolContext

__all__ = ["Prompt", "PromptArgument", "PromptArgumentsError", "PromptMembers"]


class PromptArgumentsError(RefusedError):
    """A prompt was given too few arguments, or ones that it does not declare."""


class PromptArgument(NamedTuple):
    """A prompt's `$name`. Without a `default` it is required."""

    name: str
    description: str = ""
    default: str | None = None


class Prompt(NamedTuple):
    """A message template that a user invokes by name. The Env fills in `source`, its layer.

    `numbering` says which word `$1` is: the second (`from-0`), the first (`from-1`), or the first,
    with the highest number taking all that is left (`from-1-rest`). Without it, `$1` is text.
    """

    name: str
    description: str
    body: str
    arguments: Sequence[PromptArgument] = ()
    argument_hint: str = ""
    file: Path | None = None
    source: str = ""
    numbering: Literal["from-0", "from-1", "from-1-rest"] | None = None


class PromptMembers(Protocol):
    """The Env members of the `prompts` plugin. Each reads the disk anew."""

    def prompts(self) -> dict[str, Prompt]:
        """The prompts by name. A bad one is left out and reported, unless `strict`."""

    def prompt_catalog(self, names: Iterable[str] | None = None) -> str:
        """The prompts, or those of `names`, as Markdown. Empty for none."""

    def prompt_render(
        self,
        name: str,
        arguments: str | list[str] | Mapping[str, str] = "",
        *,
        context: ToolContext | None = None,
    ) -> str:
        """A prompt with its arguments filled in, from the text that a user typed or by name.

        A list holds words that are split already. In a mapping, `ARGUMENTS` holds typed text.
        It is a use of the kind `prompt`, and blocks while result filters run.
        """

    def system_prompt(self, *, context: ToolContext | None = None) -> list[str]:
        """`RequiredText`, then the packages', the user's and the project's AGENTS.md, or `system`.

        In those, each `{{skill}}` is filled in by `skill_prefill`, with `context`.
        """
