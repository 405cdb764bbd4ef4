"""The Env's prompt members."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from hostcore import FileError, Finding, Prompt, Summary
from hostcore.catalogs import markdown_catalog
from hostcore.text import count, one_line

from .library import Library
from .rendering import render
from .system import system_layers

if TYPE_CHECKING:
    from hostcore import Env


class PromptCatalog:
    def __init__(self, env: Env) -> None:
        self._env = env

    def prompts(self) -> dict[str, Prompt]:
        library = Library(self._env)
        for problem in library.problems:
            self._leave_out(problem)
        return library.all()

    def prompt_catalog(self, names: Iterable[str] | None = None) -> str:
        wanted = [names] if isinstance(names, str) else names
        chosen = self.prompts().values() if wanted is None else map(Library(self._env).get, wanted)
        return markdown_catalog("Prompts", ((p.name, p.description) for p in chosen))

    def prompt_render(self, name: str, arguments: str | list[str] | Mapping[str, str] = "") -> str:
        prompt = Library(self._env).get(name)
        if isinstance(arguments, list):
            return render(prompt, " ".join(arguments), arguments)
        return render(prompt, arguments)

    def system_prompt(self) -> list[str]:
        return system_layers(self._env, self._leave_out)

    def _leave_out(self, problem: FileError) -> None:
        if self._env.options["strict"]:
            raise problem
        self._env.report(one_line(f"{problem} It is left out."))


async def summary(env: Env) -> Summary:
    return Summary(list(env.prompts()), "none. Add one as .hostcore/prompts/NAME.md.")


def findings(env: Env) -> list[Finding]:
    library = Library(env)
    problems = library.problems
    system_layers(env, problems.append)
    fix = "It is left out until that file is corrected."
    good = Finding(f"{count(len(library.all()), 'prompt')}.", level="ok")
    return [Finding(str(problem), fix) for problem in problems] or [good]
