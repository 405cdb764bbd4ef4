"""What a project asks of the user, and whether `hostcore trust` has approved it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

if TYPE_CHECKING:
    from ..records import HostEnv

__all__ = ["ProjectRequest", "Trust", "is_approved"]


class ProjectRequest(NamedTuple):
    """One thing that a project asks for, in its `file`.

    `content` is JSON data that holds all that would take effect. `hostcore trust` shows it whole,
    and an approval is of that `kind`, `name` and `content`. With a `refusal`, which gives the
    reason and the fix, it cannot be approved. `notes` are shown too, and are not approved.
    """

    kind: str
    name: str
    content: Mapping[str, Any]
    file: Path | None = None
    refusal: str | None = None
    notes: Sequence[str] = ()

    @property
    def label(self) -> str:
        return f"{self.kind} {self.name}"


class Trust(Protocol):
    """The service of the `trust` plugin. Its methods may be called from any thread."""

    def is_approved(self, request: ProjectRequest) -> bool:
        """Whether the user has approved `request`. If not, the user is told, once."""

    def revision(self) -> object:
        """Something that changes whenever an answer may."""


def is_approved(env: HostEnv, request: ProjectRequest) -> bool:
    """`Trust.is_approved`; False if that plugin is not active."""
    if trust := env.service(Trust, None):
        return bool(trust.is_approved(request))
    env.report("What this project asks for is ignored: the plugin `trust` is not active.")
    return False
