"""Policy's rules: what they say of a use, and what they take out of its result."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol

from ..errors import PolicyError
from .tools import Question

if TYPE_CHECKING:
    from ..uses import Principal, Server, UseKind
    from .tools import ToolContext

__all__ = ["SHOW_DENIED", "FirstQuestion", "PolicyRules", "Target", "Verdict"]

SHOW_DENIED = "policy.show_denied"
"""A key of `ToolContext.extra`. If it is true, lists keep what policy hides. Uses are unchanged."""


class FirstQuestion(Question):
    """A rule's question about a call of which nothing has run, so that it may be started anew."""

    __slots__ = ()


class Target(NamedTuple):
    """What a use is of. `aliases` are its further names, and `safe` marks a read-only tool."""

    kind: UseKind
    name: str
    server: Server | None = None
    aliases: Sequence[str] = ()
    safe: bool = False


class Verdict(NamedTuple):
    """What one rule says of a use.

    `rule` is its id, or else its origin in words; `origin` is its `PolicyOrigin`. `failure` says
    why its `when` gave no answer, which denies the use whatever the rule's own effect.
    """

    effect: Literal["deny", "ask"]
    rule: str
    origin: Any
    message: str = ""
    failure: str | None = None

    @property
    def decider(self) -> str:
        """The rule and its origin, in words."""
        place = str(self.origin)
        return place if self.rule == place else f"the rule {self.rule!r} of {place}"

    def error(self, target: Target, outcome: str = "") -> PolicyError:
        """The refusal. `outcome` says why an `ask` did not end in approval."""
        subject, decider = f"The {target.kind} {target.name!r:.200}", self.decider
        if self.failure:
            text = f"{subject} is refused, since the `when` of {decider} failed: {self.failure}."
        elif self.effect == "ask":
            text = f"{subject} needs a person's approval under {decider}, and {outcome}."
        else:
            text = f"{subject} is denied by {decider}."
        error = PolicyError(f"{text} {self.message}".rstrip(), rule=self.rule)
        vars(error)["server"] = target.server  # For the record of a use that ends at its lookup.
        return error


class PolicyRules(Protocol):
    """The service that applies policy's `rules` and `redact`, as they are at each moment."""

    @property
    def redact(self) -> Callable[[Any], Any] | None:
        """What takes the patterns and credentials out of data; None if there is no pattern.

        It gives the very object that it was given if that has neither.
        """

    def verdicts(
        self, target: Target, args: Mapping[str, Any] | None, principal: Principal
    ) -> Sequence[Verdict]:
        """The first rule that denies a use, or else each that asks. Nothing is run or recorded.

        With None for `args`, a rule whose `when` mentions them is passed over, as in a list.
        """

    def selecting(self, target: Target) -> Sequence[int]:
        """The places in `env.policy.entries("rules")` of the rules whose globs match `target`."""

    async def approve(
        self,
        target: Target,
        args: Mapping[str, Any],
        asking: Sequence[Verdict],
        person: ToolContext,
        is_first: bool,
    ) -> None:
        """Put one question to the `on_ask` of `person`. Raises `PolicyError` unless it is a yes.

        `is_first` says that the use is the person's own, and no inner one.
        """
