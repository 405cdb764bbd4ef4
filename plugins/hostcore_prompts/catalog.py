"""The Env's prompt members."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING

from hostcore import FileError, Finding, Prompt, Summary
from hostcore.catalogs import markdown_catalog
from hostcore.text import count, one_line

from .library import Library
from .reading import ALL_ARGUMENTS
from .rendering import render
from .system import system_layers

if TYPE_CHECKING:
    from hostcore import Env, ToolContext


@contextmanager
def using(
    env: Env, name: str, arguments: Mapping[str, str], context: ToolContext | None = None
) -> Iterator[tuple[Prompt, Callable[[str], str]]]:
    """One use of a prompt: its record, and the function that puts a text through the filters."""
    from hostcore import Uses

    with env.service(Uses).begin("prompt", name, arguments, context) as use:
        if not isinstance(arguments, Mapping):
            use.rule = "arguments"
            raise TypeError(
                f"A prompt's arguments are text, a list or a mapping, not {arguments!r}."
            )
        try:
            prompt = Library(env).get(name)
        except FileError as error:
            if context and context.from_model:  # It must not learn where files are.
                raise FileError(f"The prompt {name!r}", error.reason, error.line) from None
            raise
        yield prompt, lambda text: str(use.result_sync(text))


class PromptCatalog:
    """The `PromptMembers` service."""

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

    def prompt_render(
        self,
        name: str,
        arguments: str | list[str] | Mapping[str, str] = "",
        *,
        context: ToolContext | None = None,
    ) -> str:
        words = arguments if isinstance(arguments, list) else None
        typed = " ".join(arguments) if isinstance(arguments, list) else arguments
        named = {ALL_ARGUMENTS: typed} if isinstance(typed, str) else typed
        with using(self._env, name, named, context) as (prompt, filtered):
            return filtered(render(prompt, named, words))

    def system_prompt(self, *, context: ToolContext | None = None) -> list[str]:
        return system_layers(self._env, self._leave_out, context)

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
