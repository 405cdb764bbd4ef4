"""The skills as one reading of the disk found them, under policy."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from hostcore import FileError, NotFoundError, Skill
from hostcore.text import did_you_mean

from .composition import Composer
from .definitions import Definition
from .discovery import Scan, layers_of

if TYPE_CHECKING:
    from hostcore import Env


class Library:
    """A denied definition is dropped here, before anything can include or read it."""

    def __init__(self, env: Env, definitions: Iterable[Definition] | None = None) -> None:
        self.latest: dict[str, Definition] = {}
        self.definitions: list[Definition] = []
        self._policy = env.policy
        self.denied: dict[str, Definition] = {}
        self._scan = Scan(layers_of(env))
        for definition in self._scan if definitions is None else definitions:
            name = definition.skill.name
            if self._policy.denial("skill", *definition.names):
                self.denied[name] = definition
            else:
                definition.previous = self.latest.get(name)
                self.latest[name] = definition
                self.definitions.append(definition)
        self.composer = Composer(self.latest)

    def all(self) -> dict[str, Skill]:
        """The good skills by name. `problems` then tells of the others."""
        composed = ((name, self._composed(self.latest[name])) for name in sorted(self.latest))
        return {name: skill for name, skill in composed if skill}

    @property
    def problems(self) -> list[FileError]:
        return [*self._scan.problems, *self.composer.errors.values()]

    def get(self, name: str, offered: Callable[[Skill], bool] | None = None) -> Skill:
        """One skill, or the error that says why not. One that is not `offered` seems unknown."""
        if not isinstance(name, str):
            raise TypeError(f"A skill's name is text, not {name!r}.")
        definition = self.latest.get(name)
        if not definition or (offered and not offered(definition.skill)):
            denied = self.denied.get(name)
            self._policy.enforce("skill", name, *(denied.names if denied else ()))
            shown = (found.skill for found in self.latest.values() if not found.skill.hidden)
            names = (skill.name for skill in filter(offered, shown))
            hint = did_you_mean(name, names) or " Choose one from the list of skills."
            raise NotFoundError(f"No skill is named {name[:200]!r}.{hint}")
        if not (skill := self._composed(definition)):
            raise self.composer.errors[definition]
        return skill

    def _composed(self, definition: Definition) -> Skill | None:
        skill = definition.skill
        if (body := self.composer.body(definition)) is None:
            return None
        if body is skill.body and not definition.previous:
            return skill
        layers = definition.layers()
        return skill._replace(
            body=body,
            directories=tuple(folder for layer in layers for folder in layer.directories),
            replaces=tuple(layer.source for layer in layers[:-1]),
        )
