"""Which definition a `{{name}}` stands for, given whose text it is in."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import hostcore
from hostcore.text import one_line
from hostcore_hookspecs.api.layers import Level

from .discovery import Definition
from .placeholders import Placeholder, placeholders

if TYPE_CHECKING:
    from hostcore import Env, ProjectRequest

Include: TypeAlias = tuple[Placeholder, Definition]


class Includes:
    """The rules of including: nothing from a higher level, and a project only what is approved.

    An escaped placeholder is given too, if it names a skill, since its backslash must go.
    """

    def __init__(self, env: Env, latest: Mapping[str, Definition]) -> None:
        self.approves: Callable[[ProjectRequest], bool] = lambda r: hostcore.is_approved(env, r)
        self._env = env
        self._latest = latest

    def of_skill(self, owner: Definition) -> Iterator[Include]:
        return self.of_text(placeholders(owner.skill.body), owner.level, owner.place, owner)

    def of_text(
        self,
        found: Iterable[Placeholder],
        level: Level | None,
        place: Path | str,
        owner: Definition | None = None,
    ) -> Iterator[Include]:
        """A text with no `level` is the embedding program's, and may include any skill."""
        targets: dict[str, Definition | None] = {}
        for placeholder in found:
            name = placeholder.name
            if placeholder.is_escaped:
                target = self._latest.get(name)
            elif name in targets:
                target = targets[name]
            else:
                target = targets[name] = self._allowed(name, level, place, owner)
            if target:
                yield placeholder, target

    def requests(
        self, text: str, place: Path | str, owner: Definition | None = None
    ) -> list[ProjectRequest]:
        """What a project's text would include of the other levels' skills."""
        names = dict.fromkeys(p.name for p in placeholders(text) if not p.is_escaped)
        targets = (self._target(name, Level.PROJECT, owner) for name in names)
        return [r for target in targets if target and (r := self._request(target, place, owner))]

    def directories(self, definition: Definition) -> tuple[Path, ...]:
        """A skill's folders in layer order. Replacing a hidden skill does not open its files."""
        chain = [each for each in definition.chain() if each.level <= definition.level]
        chain = [each for each in chain if each is definition or not each.is_installed]
        if definition.level is Level.PROJECT:
            own = [each for each in chain if each.level is Level.PROJECT]
            other = next((each for each in chain if each.level < Level.PROJECT), None)
            if other and _is_hidden(other):
                includes = (include for each in own for include in self.of_skill(each))
                if not any(target is other and not p.is_escaped for p, target in includes):
                    chain = own
        return tuple(folder for each in reversed(chain) for folder in each.skill.directories)

    def _target(
        self, name: str, level: Level | None, owner: Definition | None
    ) -> Definition | None:
        start = owner.previous if owner and name == owner.skill.name else self._latest.get(name)
        chain = start.chain() if start else ()
        return next((each for each in chain if level is None or each.level <= level), None)

    def _allowed(
        self, name: str, level: Level | None, place: Path | str, owner: Definition | None
    ) -> Definition | None:
        target = self._target(name, level, owner)
        if not target and name in self._latest and not (owner and name == owner.skill.name):
            source = self._latest[name].skill.source
            self._env.report(
                one_line(
                    f"{place}: {{{{{name}}}}} stays as written, since a text includes skills of "
                    f"its own level and below only, and that skill comes from {source}. Keep a "
                    "copy of the skill beside the text."
                )
            )
        request = self._request(target, place, owner) if target and level is Level.PROJECT else None
        return target if request is None or self.approves(request) else None

    def _request(
        self, target: Definition, place: Path | str, owner: Definition | None
    ) -> ProjectRequest | None:
        skill, hidden = target.skill, _is_hidden(target)
        extends = owner is not None and owner.skill.name == skill.name
        if target.level is Level.PROJECT or (extends and not hidden):
            return None
        where = str(place).removeprefix(os.path.join(self._env.folder, ""))
        content = {"skill": skill.name, "from": skill.source, "hidden": hidden}
        return hostcore.ProjectRequest("include", f"{{{{{skill.name}}}}} in {where}", content)


def _is_hidden(definition: Definition) -> bool:
    """One that cannot be read may be meant to be."""
    return definition.skill.hidden or definition.error is not None
