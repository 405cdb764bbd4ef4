"""The Env's skill members."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from hostcore import FileError, Finding, Skill, SkillPayload, Summary
from hostcore.catalogs import markdown_catalog
from hostcore.text import count, one_line

from .library import Library

if TYPE_CHECKING:
    from hostcore import Env

_NOTED = 3


def section(skill: Skill) -> str:
    from html import escape

    if not isinstance(getattr(skill, "name", None), str):
        raise TypeError("skill_section takes a record from `skills()`, such as skills()[name].")
    return f'<skill name="{escape(one_line(skill.name))}">\n{skill.body}\n</skill>'


def _names(names: str | Iterable[str]) -> list[str]:
    if isinstance(names, str):
        return [names]
    if not isinstance(names, Iterable):
        raise TypeError(f"Give a skill's name or a list of names, not {names!r}.")
    return list(dict.fromkeys(names))


class SkillCatalog:
    def __init__(self, env: Env) -> None:
        self._env = env

    def skills(self) -> dict[str, Skill]:
        library = Library(self._env)
        skills = library.all()
        for problem in library.problems:
            self._report(problem)
        return skills

    def _report(self, problem: FileError, outcome: str = "It is left out.") -> None:
        if self._env.options["strict"]:
            raise problem
        self._env.report(one_line(f"{problem} {outcome}"))

    def skill_catalog(self, names: Iterable[str] | None = None) -> str:
        chosen = self.skills().values() if names is None else self._chosen(names)
        offered = ((skill.name, skill.description) for skill in chosen if not skill.hidden)
        return markdown_catalog("Skills", offered)

    def _chosen(self, names: str | Iterable[str]) -> list[Skill]:
        return list(map(Library(self._env).get, _names(names)))

    def skill_load(
        self, names: str | Iterable[str] | None = None, *, active: Collection[str] = ()
    ) -> SkillPayload | str:
        if names is None or not (wanted := _names(names)):
            return self.skill_catalog()
        skills, skipped = self._chosen(wanted), set(_names(active))
        groups = {
            "Loaded": [name for name in wanted if name not in skipped],
            "Already active": [name for name in wanted if name in skipped],
        }
        result = " ".join(f"{how}: {', '.join(group)}." for how, group in groups.items() if group)
        return SkillPayload(one_line(result), [section(s) for s in skills if s.name not in skipped])

    skill_section = staticmethod(section)

    def skill_resources(self, name: str) -> list[str]:
        from .resources import Resources

        return Resources(self._env, Library(self._env).get(name)).paths()

    def skill_read(self, name: str, path: str) -> str:
        from .resources import Resources

        return Resources(self._env, Library(self._env).get(name)).read(path)

    def skill_prefill(self, text: str, origin: Path | str = "The text") -> str:
        if "{{" not in text:
            return text
        failed = partial(self._report, outcome="The placeholder stays as written.")
        return Library(self._env).composer.prefill(text, origin, failed)


async def summary(env: Env) -> Summary:
    skills = env.skills()
    notes = [
        f"{skill.name} from {skill.source} replaces the one from {skill.replaces[-1]}"
        for skill in skills.values()
        if skill.replaces
    ]
    if len(notes) > _NOTED:
        notes = [f"{count(len(notes), 'skill')} replace earlier ones; see `hostcore skills`"]
    return Summary(list(skills), "none. Add one as .agents/skills/NAME/SKILL.md.", notes)


def findings(env: Env) -> list[Finding]:
    library = Library(env)
    good = Finding(f"{count(len(library.all()), 'skill')}.", level="ok")
    fix = "`hostcore skills check` lists all that is wrong."
    return [Finding(str(problem), fix) for problem in library.problems] or [good]
