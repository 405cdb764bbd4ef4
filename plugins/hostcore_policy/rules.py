"""Policy's `rules` and `redact`, compiled anew whenever the policy changes."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from hostcore import Principal, Question, ToolContext, threads
from hostcore.text import one_line
from hostcore_hookspecs.api.policy import Target, Verdict

from .globs import KINDS, Globs, kinds_of, listed

if TYPE_CHECKING:
    from hostcore import Env
    from hostcore_hookspecs.policy import PolicyOrigin, PolicySource

    from .conditions import Condition

_LONGEST_CACHED_NAME = 500
_LONGEST_VALUE = 2000


class Rule:
    """One entry of `rules`. Raises `ValueError`, which says why, for a `when` that is wrong."""

    def __init__(self, entry: Mapping[str, Any], origin: PolicyOrigin | None) -> None:
        self.selects = Globs(entry).select
        name, message = entry.get("id") or str(origin), entry.get("message", "")
        self.verdict = Verdict(entry["effect"], name, origin, message.strip())
        self.when: Condition | None = None
        if "when" in entry:
            from .conditions import condition

            self.when = condition(entry["when"])
        self.mentions_args = bool(self.when and "args" in self.when.variables)


def check(source: PolicySource) -> None:
    """Raise for a rule or a pattern that cannot work."""
    for number, entry in enumerate(source.policy.rules):
        for glob in listed(entry.get("kind")):
            if not kinds_of(glob):
                fault = f"there is no kind {glob!r}. Use one of {', '.join(KINDS)}."
                raise source.error(fault, "rules", number, "kind")
        try:
            Rule(entry, None)
        except ValueError as error:
            fault = f"the `when` of a rule is wrong: {error}. Correct it."
            raise source.error(fault, "rules", number, "when") from None
    for number, pattern in enumerate(source.policy.redact):
        from .redaction import compiled

        try:
            compiled(pattern)
        except ValueError as error:
            fault = f"the pattern {pattern!r} of `redact` is wrong: {error}. Correct it."
            raise source.error(fault, "redact", number) from None


class _Compiled:
    """The rules and patterns of one revision of the policy."""

    def __init__(self, env: Env) -> None:
        self.revision = env.policy.revision
        self.rules = [Rule(*pair) for pair in env.policy.entries("rules")]
        self.remembered = lru_cache(16384)(self.selected)
        self.redact: Callable[[Any], Any] | None = None
        if patterns := [pattern for pattern, _ in env.policy.entries("redact")]:
            from .redaction import Redaction

            self.redact = Redaction(patterns)

    def selected(self, target: Target) -> tuple[Rule, ...]:
        return tuple(rule for rule in self.rules if rule.selects(target))


class Rules:
    """The `PolicyRules` service."""

    def __init__(self, env: Env) -> None:
        self._env = env
        self._policy = env.policy
        self._project = str(env.folder)
        self._compiled = _Compiled(env)

    def _current(self) -> _Compiled:
        if self._compiled.revision != self._policy.revision:
            self._compiled = _Compiled(self._env)
        return self._compiled

    @property
    def redact(self) -> Callable[[Any], Any] | None:
        return self._current().redact

    def selecting(self, target: Target) -> Sequence[int]:
        return [place for place, rule in enumerate(self._current().rules) if rule.selects(target)]

    def verdicts(
        self, target: Target, args: Mapping[str, Any] | None, principal: Principal
    ) -> Sequence[Verdict]:
        compiled = self._current()
        try:
            is_short = len(target.name) <= _LONGEST_CACHED_NAME
            rules = (compiled.remembered if is_short else compiled.selected)(target)
        except TypeError:  # It has a list, which is no key.
            rules = compiled.selected(target)
        if not rules:
            return ()
        if args is not None:
            args = {**args, "uri": target.name} if target.kind == "resource" else dict(args)
        asking, scope = [], None
        for rule in rules:
            if rule.when:
                if args is None and rule.mentions_args:
                    continue
                scope = scope or rule.when.scope(target, args, principal, self._project)
                try:
                    if not rule.when.holds(scope):
                        continue
                except ValueError as error:
                    return [rule.verdict._replace(effect="deny", failure=str(error))]
            if rule.verdict.effect == "deny":
                return [rule.verdict]
            asking.append(rule.verdict)
        return asking

    async def approve(
        self,
        target: Target,
        args: Mapping[str, Any],
        asking: Sequence[Verdict],
        person: ToolContext,
    ) -> None:
        if person.on_ask is None:
            raise asking[0].error(target, "there is nobody to ask")
        question = Question(_question(target, args, asking), {"type": "boolean"})
        try:
            answer = await threads.run(person.on_ask, question)
        except Exception as error:
            reason = one_line(str(error) or type(error).__name__).rstrip(".")
            raise asking[0].error(target, f"the question got no answer ({reason})") from None
        if answer is not True:
            raise asking[0].error(target, "it was not given. Do not repeat the request")


def _question(target: Target, args: Mapping[str, Any], asking: Sequence[Verdict]) -> str:
    """What the person is asked. Whatever the caller chose is quoted, on a line of its own."""

    def quoted(value: Any) -> str:
        text = json.dumps(value, ensure_ascii=False, default=str)
        text = text if text.isprintable() else json.dumps(value, default=str)
        hidden = len(text) - _LONGEST_VALUE
        return f"{text[:_LONGEST_VALUE]}... ({hidden:,} more characters)" if hidden > 0 else text

    server = f" of the server {quoted(target.server.name)}" if target.server else ""
    lines = [f"Allow the {target.kind} {quoted(target.name)}{server}?"]
    lines += [f"  {quoted(name)}: {quoted(value)}" for name, value in args.items()]
    lines += [f"Asked by {each.decider}. {each.message}".rstrip() for each in asking]
    return "\n".join(lines)
