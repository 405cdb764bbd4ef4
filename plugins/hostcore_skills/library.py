"""The skills that one scan found, under policy, with each `{{name}}` filled in."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from hostcore import FileError, NotFoundError, PolicyError, Skill, SkillError
from hostcore.text import did_you_mean
from hostcore_hookspecs.api.layers import Level

from .discovery import Definition, Scan, layers_of
from .includes import Include, Includes
from .placeholders import Placeholder

if TYPE_CHECKING:
    from hostcore import Env, ToolContext


MAX_DEPTH = 32
MAX_CHARACTERS = 2_000_000
MAX_TOTAL_CHARACTERS = 100_000_000

_RANGE = re.compile(r" *L?([0-9]{1,9})(?: *[-\u2013] *L?([0-9]{1,9}))? *", re.IGNORECASE)
_TOO_LONG = f"grows past {MAX_CHARACTERS:,} characters. Include less."
_TOO_MUCH = f"takes what all skills include past {MAX_TOTAL_CHARACTERS:,} characters. Include less."


class _PlaceholderError(Exception):
    """Why a placeholder cannot be filled in, and the first such reason in its chain."""

    def __init__(self, reason: str, cause: str | None = None) -> None:
        self.reason = reason
        self.cause = cause


class Composer:
    """The expander of `{{name}}` and `{{name[3-9]}}`. It does each body once, in any order.

    `errors` holds every definition that was asked for, directly or not, and failed.
    """

    def __init__(self, includes: Includes) -> None:
        self.errors: dict[Definition, SkillError] = {}
        self._includes = includes
        self._bodies: dict[Definition, str] = {}
        self._depths: dict[Definition, int] = {}
        self._lines: dict[Definition, list[str]] = {}
        self._causes: dict[Definition, str] = {}
        self._pending: dict[Definition, Iterator[Include]] = {}
        self._room = MAX_TOTAL_CHARACTERS

    def body(self, definition: Definition) -> str | None:
        """The expanded body, or None if `errors` says why there is none."""
        if definition in self._bodies:
            return self._bodies[definition]
        if not definition.error and "{{" not in definition.skill.body:
            return self._bodies.setdefault(definition, definition.skill.body)
        # A stack of our own, since a chain of includes may be longer than Python's.
        self._begin(definition)
        while self._pending:
            current, includes = next(reversed(self._pending.items()))
            if not any(self._begin(target) for match, target in includes if not match.is_escaped):
                self._finish(current)
                self._pending.popitem()
        return self._bodies.get(definition)

    def prefill(
        self,
        text: str,
        origin: Path | str,
        includes: Iterable[Include],
        bodies: Mapping[Definition, str],
        failed: Callable[[SkillError], None],
    ) -> str:
        """`text` with its placeholders filled in from `bodies`.

        A placeholder that fails stays, and goes to `failed`. The composer then has
        those skills alone.
        """
        self._bodies = dict(bodies)
        self._lines.clear()
        refused: set[str] = set()

        def refuse(match: Placeholder, error: _PlaceholderError) -> None:
            if error.reason not in refused and len(refused) < MAX_DEPTH:
                refused.add(error.reason)
                failed(SkillError(origin, error.reason, text.count("\n", 0, match.start) + 1))

        usable = (each for each in includes if each[0].is_escaped or each[1] in bodies)
        return self._filled(text, usable, None, refuse)

    def _begin(self, definition: Definition) -> bool:
        if definition in self._bodies or definition in self.errors or definition in self._pending:
            return False
        if definition.error:
            self.errors[definition] = definition.error
            return False
        self._pending[definition] = self._includes.of_skill(definition)
        return True

    def _finish(self, definition: Definition) -> None:
        text = definition.skill.body

        def fail(match: Placeholder, error: _PlaceholderError) -> None:
            self._causes[definition] = error.cause or f"{definition.skill.name!r} {error.reason}"
            line = definition.body_line + text.count("\n", 0, match.start)
            raise SkillError(definition.place, error.reason, line)

        room = self._room
        try:
            includes = self._includes.of_skill(definition)
            self._bodies[definition] = self._filled(text, includes, definition, fail)
        except SkillError as error:
            self.errors[definition] = error
            self._room = room

    def _filled(
        self,
        text: str,
        includes: Iterable[Include],
        owner: Definition | None,
        fail: Callable[[Placeholder, _PlaceholderError], None],
    ) -> str:
        pieces, position, size, depth = [], 0, len(text), 0
        for match, target in includes:
            if match.is_escaped:
                pieces.append(text[position : match.start - 1])
                position = match.start
                continue
            try:
                piece = self._piece(match, target)
            except _PlaceholderError as error:
                fail(match, error)
                continue
            size += len(piece) - len(match.text)
            if size > MAX_CHARACTERS or len(piece) > self._room:
                fail(match, _PlaceholderError(_TOO_LONG if size > MAX_CHARACTERS else _TOO_MUCH))
                break
            self._room -= len(piece)
            depth = max(depth, self._depths.get(target, 0) + 1)
            pieces += [text[position : match.start], piece]
            position = match.start + len(match.text)
        if owner:
            self._depths[owner] = depth
        return "".join([*pieces, text[position:]])

    def _piece(self, match: Placeholder, target: Definition) -> str:
        name = target.skill.name
        if target in self._pending:
            raise _PlaceholderError(f"closes a cycle: {self._cycle(target)}. Remove one include.")
        if error := self.errors.get(target):
            cause = self._causes.get(target) or f"{name!r} {error.reason}"
            raise _PlaceholderError(f"includes {match.text}, which fails: {cause}", cause)
        if self._depths.get(target, 0) >= MAX_DEPTH:
            raise _PlaceholderError(f"nests includes deeper than {MAX_DEPTH} levels. Flatten them.")
        if match.lines is None:
            return self._bodies[target]
        if target not in self._lines:
            body = self._bodies[target]
            self._lines[target] = body.split("\n") if body else []
        lines = self._lines[target]
        if not (bounds := _RANGE.fullmatch(match.lines)):
            raise _PlaceholderError(f"has no line range in {match.text}. Write it as [3-9].")
        first, last = int(bounds[1]), int(bounds[2] or bounds[1])
        if not 1 <= first <= last <= len(lines):
            raise _PlaceholderError(
                f"has a bad range in {match.text}. Give rising line numbers from 1 to "
                f"{len(lines)}, the length of the body of {name!r}."
            )
        return "\n".join(lines[first - 1 : last])

    def _cycle(self, start: Definition) -> str:
        nearest = list(islice(reversed(self._pending), 8))
        between = nearest[: nearest.index(start)] if start in nearest else nearest
        names = [definition.skill.name for definition in reversed(between)]
        gap = [] if start in nearest else ["..."]
        return " -> ".join([start.skill.name, *gap, *names, start.skill.name])


def _with_distinct_names(definitions: list[Definition]) -> list[Definition]:
    """Of one folder's skills that share a name, one keeps it, and each other gets its group's."""
    if len({each.skill.name for each in definitions}) == len(definitions):
        return definitions
    namesakes: dict[tuple[str | None, str], list[Definition]] = {}
    for each in definitions:
        namesakes.setdefault((each.root, each.skill.name), []).append(each)
    for (root, name), same in list(namesakes.items()):
        if not (root and same[1:]):
            continue
        folders = {each: Path(each.place).parent.relative_to(root) for each in same}
        keeper = max(reversed(same), key=lambda each: folders[each].name == name)
        for each in (each for each in same if each is not keeper):
            parts = folders[each].parts
            group = next((part for part in parts[::-1] if part not in ("skills", name)), "top")
            if (root, new := f"{group.lstrip('.')}:{name}") in namesakes:
                new = ":".join([*parts, name])
            namesakes[root, new] = [each]
            each.skill, each.namesake = each.skill._replace(name=new), keeper
            each.names.add(new)
    return definitions


def _refusals(env: Env, context: ToolContext | None) -> Callable[[Definition], PolicyError | None]:
    """What gives the error of a deny list, or of a rule that keeps a skill from this caller."""
    has_rules = bool(env.policy.entries("rules"))

    def refusal(definition: Definition) -> PolicyError | None:
        name, names = definition.skill.name, definition.names
        if denial := env.policy.denial("skill", *names):
            return denial.error(f"The skill {name!r}")
        if not has_rules:
            return None
        from hostcore import Uses
        from hostcore_hookspecs.api.policy import Target

        return env.service(Uses).denial(Target("skill", name, None, tuple(names)), context)

    return refusal


def without_rules() -> ToolContext:
    """The context of a `Library` that gives out no skill as a use, and so meets no rule."""
    from hostcore import ToolContext
    from hostcore_hookspecs.api.policy import SHOW_DENIED

    return ToolContext(extra={SHOW_DENIED: True})


class Library:
    """The skills of one scan. A denied one is set aside, so nothing can include or read it.

    So is one that would replace a required skill, or stand in for it.
    """

    def __init__(
        self,
        env: Env,
        definitions: Iterable[Definition] | None = None,
        context: ToolContext | None = None,
    ) -> None:
        self.latest: dict[str, Definition] = {}
        self.definitions: list[Definition] = []
        self._policy = env.policy
        self.denied: dict[str, PolicyError] = {}
        self.ignored: dict[Definition, SkillError] = {}
        required = dict(env.policy.entries("required_skills"))
        refusal = _refusals(env, context)
        self._scan = Scan(env, layers_of(env))
        found = list(self._scan if definitions is None else definitions)
        for definition in _with_distinct_names(found):
            name = definition.skill.name
            if name in required and definition.level is not Level.OVERLAY:
                reason = f"is ignored, since {required[name]} requires the organisation's {name!r}."
                self.ignored[definition] = SkillError(definition.place, f"{reason} Rename it.")
            elif error := refusal(definition):
                self.denied[name] = error
            else:
                definition.previous = self.latest.get(name)
                self.latest[name] = definition
                self.definitions.append(definition)
        self.includes = Includes(env, self.latest)
        self.composer = Composer(self.includes)

    def all(self) -> dict[str, Skill]:
        """The good skills by name. `problems` then has the others' errors."""
        composed = ((name, self._composed(self.latest[name])) for name in sorted(self.latest))
        return {name: skill for name, skill in composed if skill}

    @property
    def problems(self) -> list[FileError]:
        """What the scan could not read, and the skills asked for so far that failed."""
        return [*self._scan.problems, *self.composer.errors.values()]

    @property
    def notes(self) -> list[FileError]:
        """What the user should hear of, though no skill is left out for it."""
        renamed = [
            SkillError(
                d.place, f"has the name of {d.namesake.place}, and is {d.skill.name!r} here."
            )
            for d in self.definitions
            if d.namesake
        ]
        return [*self._scan.notes, *renamed, *self.ignored.values()]

    def holders(self, file: Path) -> list[tuple[str, str]]:
        """The skills in whose folders `file` really lies, innermost first, with its path there."""
        real = Path(os.path.realpath(file))
        found = [
            (name, real.relative_to(root).as_posix())
            for name, latest in self.latest.items()
            for folder in self.includes.directories(latest)
            if real.is_relative_to(root := os.path.realpath(folder))
        ]
        return sorted(found, key=lambda holder: len(holder[1]))

    def get(self, name: str, offered: Callable[[Skill], bool] | None = None) -> Skill:
        """One skill, or the error that says why not. One that is not `offered` seems unknown."""
        if not isinstance(name, str):
            raise TypeError(f"A skill's name is text, not {name!r}.")
        definition = self.latest.get(name)
        if not definition or (offered and not offered(definition.skill)):
            if name in self.denied:
                raise self.denied[name]
            self._policy.enforce("skill", name)
            shown = (found.skill for found in self.latest.values() if not found.skill.hidden)
            names = (skill.name for skill in filter(offered, shown))
            hint = did_you_mean(name, names) or " Choose one from the list of skills."
            raise NotFoundError(f"No skill is named {name[:200]!r}.{hint}")
        return self.composed(definition)

    def composed(self, definition: Definition) -> Skill:
        """A definition's skill, even if a later one replaces it. Raises if it is bad."""
        if not (skill := self._composed(definition)):
            raise self.composer.errors[definition]
        return skill

    def _composed(self, definition: Definition) -> Skill | None:
        skill = definition.skill
        if (body := self.composer.body(definition)) is None:
            return None
        if body is skill.body and not definition.previous:
            return skill
        return skill._replace(
            body=body,
            directories=self.includes.directories(definition),
            replaces=tuple(layer.source for layer in definition.layers()[:-1]),
        )
