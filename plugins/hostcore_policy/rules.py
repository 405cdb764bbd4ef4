"""Policy's `rules` and `redact`, compiled anew whenever the policy changes."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from hostcore import Principal, Question, ToolContext, threads
from hostcore.text import one_line
from hostcore_hookspecs.api.policy import FirstQuestion, Target, Verdict

from .globs import KINDS, Globs, NameIndex, kinds_of, listed

if TYPE_CHECKING:
    from hostcore import Env
    from hostcore_hookspecs.policy import PolicyOrigin, PolicySource

    from .conditions import Condition, Conditions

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


class _Selection:
    """The rules whose globs match one thing, under one of its names."""

    def __init__(self, target: Target, rules: list[Rule], project: str) -> None:
        self._target = target
        self._rules = rules
        self._certain = [rule.verdict for rule in rules if not rule.when]
        self._conditions: Conditions | None = None
        if conditions := tuple(rule.when for rule in rules if rule.when):
            from .conditions import together

            self._conditions = together(conditions, project)

    def verdicts(self, args: Mapping[str, Any] | None, principal: Principal) -> list[Verdict]:
        """Those of all the rules that apply."""
        outcomes = self._conditions and self._conditions.outcomes(self._target, args, principal)
        if not outcomes:
            return self._certain
        found = []
        for rule in self._rules:
            if isinstance(outcome := outcomes.get(rule.when) if rule.when else True, str):
                found.append(rule.verdict._replace(effect="deny", failure=outcome))
            elif outcome:
                found.append(rule.verdict)
        return found


def _renamed(target: Target, rules: list[Rule]) -> Iterator[tuple[Target, list[Rule]]]:
    """A server's thing under each other name of the server, with the rules that quote that name."""
    if server := target.server:
        own = target.name.removeprefix(f"{server.name}__")
        for alias in server.aliases:
            quotes = re.compile(rf"""["'^]{re.escape(alias)}(__|["'$])""").search
            name = target.name if own == target.name else f"{alias}__{own}"
            renamed = target._replace(name=name, server=server._replace(name=alias))
            yield renamed, [rule for rule in rules if rule.when and quotes(rule.when.text)]


class _Compiled:
    """The rules and patterns of one revision of the policy."""

    def __init__(self, env: Env) -> None:
        self.revision = env.policy.revision
        entries = env.policy.entries("rules")
        self.rules = [Rule(*pair) for pair in entries]
        self._index = NameIndex(entry for entry, _ in entries)
        self._project = str(env.folder)
        self.remembered = lru_cache(16384)(self.selected)
        self.redact: Callable[[Any], Any] | None = None
        if patterns := [pattern for pattern, _ in env.policy.entries("redact")]:
            from .redaction import Redaction

            self.redact = Redaction(patterns)

    def selecting(self, target: Target) -> list[int]:
        return [at for at in self._index.candidates(target) if self.rules[at].selects(target)]

    def selected(self, target: Target, for_list: bool) -> list[_Selection]:
        selecting = map(self.rules.__getitem__, self.selecting(target))
        rules = [rule for rule in selecting if not (for_list and rule.mentions_args)]
        names = (target, rules), *_renamed(target, rules)
        return [_Selection(named, own, self._project) for named, own in names if own]


class Rules:
    """The `PolicyRules` service."""

    def __init__(self, env: Env) -> None:
        self._env = env
        self._policy = env.policy
        self._compiled = _Compiled(env)

    def _current(self) -> _Compiled:
        if self._compiled.revision != self._policy.revision:
            self._compiled = _Compiled(self._env)
        return self._compiled

    @property
    def redact(self) -> Callable[[Any], Any] | None:
        return self._current().redact

    def selecting(self, target: Target) -> Sequence[int]:
        return self._current().selecting(target)

    def verdicts(
        self, target: Target, args: Mapping[str, Any] | None, principal: Principal
    ) -> Sequence[Verdict]:
        compiled, for_list = self._current(), args is None
        try:
            is_short = len(target.name) <= _LONGEST_CACHED_NAME
            selections = (compiled.remembered if is_short else compiled.selected)(target, for_list)
        except TypeError:  # It has a list, which is no key.
            selections = compiled.selected(target, for_list)
        if args is not None and target.kind == "resource":
            args = {**args, "uri": target.name}
        elif args is not None and type(args) is not dict:
            args = dict(args)
        asking = []
        for selection in selections:
            for verdict in selection.verdicts(args, principal):
                if verdict.effect == "deny":
                    return [verdict]
                if verdict not in asking:
                    asking.append(verdict)
        return asking

    async def approve(
        self,
        target: Target,
        args: Mapping[str, Any],
        asking: Sequence[Verdict],
        person: ToolContext,
        is_first: bool,
    ) -> None:
        if person.on_ask is None:
            raise asking[0].error(target, "there is nobody to ask")
        kind = FirstQuestion if is_first else Question
        question = kind(_question(target, args, asking), {"type": "boolean"})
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
