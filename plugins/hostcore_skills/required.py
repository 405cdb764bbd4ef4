"""Required text, composed from the organisation's own skills alone."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING

from hostcore import FileError, NotFoundError, PolicyError, Skill, SkillError
from hostcore.text import did_you_mean
from hostcore_hookspecs.api.layers import Level, organisation_layers

from .discovery import Scan
from .library import Library, without_rules
from .placeholders import placeholders

if TYPE_CHECKING:
    from hostcore import Env


def _check_protected(env: Env, file: Path) -> None:
    try:
        for path in takewhile(lambda path: path != env.paths.system, (file, *file.parents)):
            env.policy.check_protected(path)
    except FileError as error:
        raise PolicyError(f"The organisation's skills cannot be trusted. {error}") from error


class OrganisationSkills:
    """The skills of overlays and the system folder, as one scan found them."""

    def __init__(self, env: Env) -> None:
        self._env = env
        self._library = Library(env, Scan(env, organisation_layers(env, "skill")), without_rules())
        for skill in (each.skill for each in self._library.definitions):
            if skill.source == "system" and skill.file:
                _check_protected(env, skill.file)

    def prefilled(
        self, files: Mapping[Path, str], failed: Callable[[SkillError], None]
    ) -> list[str]:
        """Each text with its placeholders filled in."""
        library, texts = self._library, []
        for file, text in files.items():
            includes = list(library.includes.of_text(placeholders(text), Level.OVERLAY, file))
            bodies = {target: library.composer.body(target) or "" for _, target in includes}
            texts.append(library.composer.prefill(text, file, includes, bodies, failed))
        return texts

    def require_whole(self, texts: Iterable[str]) -> None:
        """Raise if a policy file that any user can give may have kept an include out of `texts`."""
        if any(origin.listed for _, origin in self._env.policy.entries("deny_skills")):
            for found in (found for text in texts for found in placeholders(text)):
                if error := self._library.denied.get(found.name):
                    raise PolicyError(f"The required text includes {found.text}. {error}")

    def required(self) -> Iterator[Skill]:
        """Each required skill. Raises `PolicyError` for one that cannot be had."""
        for name, origin in dict(self._env.policy.entries("required_skills")).items():
            start = f"The skill {name!r} is required by {origin}, but"
            try:
                yield self._library.get(name)
            except NotFoundError:
                raise PolicyError(
                    f"{start} neither an overlay nor the system folder's skills/ has it."
                    f"{did_you_mean(name, self._library.latest) or ' Ask an administrator.'}"
                ) from None
            except (SkillError, PolicyError) as error:
                raise PolicyError(f"{start} cannot be used. {error}") from error
