"""The Env's prompt members: rendering a prompt as a use, and the system prompt."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from hostcore import (
    FileError,
    Finding,
    PluginError,
    Prompt,
    PromptArgument,
    PromptArgumentsError,
    Summary,
)
from hostcore.catalogs import markdown_catalog
from hostcore.text import count, did_you_mean, one_line
from hostcore_hookspecs.api.layers import Level
from hostcore_hookspecs.api.required import RequiredText
from hostcore_hookspecs.blocking import blocks

from .library import ALL_ARGUMENTS, Library, read_markdown
from .numbering import NUMBER, numbering_note, numbers_in

if TYPE_CHECKING:
    from hostcore import Env, ProjectRequest, ToolContext


def checked(prompt: Prompt | Path) -> Prompt | Path:
    """What a plugin declares, checked now so that a bad record fails it and not every listing."""
    if not isinstance(prompt, Prompt):
        return prompt
    if not all(isinstance(text, str) for text in prompt[:3]):
        raise PluginError(
            f"The prompt {prompt.name!r} needs text as its name, description and body."
        )
    if type(prompt.arguments) not in (list, tuple) or not all(map(_is_argument, prompt.arguments)):
        raise PluginError(
            f"The prompt {prompt.name!r} needs a list of names or PromptArguments, with text as "
            "their defaults, as its arguments."
        )
    arguments = (PromptArgument(a) if isinstance(a, str) else a for a in prompt.arguments)
    return prompt._replace(arguments=tuple(arguments))


def _is_argument(argument: object) -> bool:
    if isinstance(argument, PromptArgument):
        return _is_argument(argument.name) and isinstance(argument.default, str | None)
    return isinstance(argument, str) and bool(argument)


MAX_CHARACTERS = 16_000_000

# Not shlex, which refuses the apostrophe in "don't" and drops a Windows path's backslashes.
_WORD = re.compile(r""""([^"]*+)"(?!\S)|'([^']*+)'(?!\S)|(\S+)""")


def usage(prompt: Prompt) -> str:
    """How a prompt's arguments are typed."""
    names = (f"<{a.name}>" if a.default is None else f"[{a.name}]" for a in prompt.arguments)
    return prompt.argument_hint or " ".join(names)


class _Arguments:
    """What a user gave. `positions` fill `$ARGUMENTS[n]`, and `values` the other placeholders."""

    def __init__(self, prompt: Prompt, given: Mapping[str, str], words: Sequence[str] | None):
        named = {name: str(value) for name, value in given.items() if value is not None}
        self._typed = typed = named.pop(ALL_ARGUMENTS, "").strip()
        found = list(_WORD.finditer(typed)) if words is None else []
        words = words or [word[word.lastindex or 0] for word in found]
        declared = [argument.name for argument in prompt.arguments]
        unnamed = [name for name in declared if name not in named]
        in_order = [name for name in declared if name in named]
        self.positions = words or [named[name] for name in in_order]
        # The positions that hold each argument: the words, or else the values given by name.
        holders = unnamed[: len(words)] if words else in_order
        self._places = {name: {index} for index, name in enumerate(holders)}
        self._loose = [] if unnamed else words
        placed = dict(zip(unnamed, words, strict=False))
        if len(words) > len(unnamed) > 0:  # The last argument takes all that is left.
            last, name = len(unnamed) - 1, unnamed[-1]
            placed[name] = typed[found[last].start() :] if found else " ".join(words[last:])
            self._places[name] = set(range(last, len(words)))
        self.values = _completed(prompt, {**placed, **named})
        self.values[ALL_ARGUMENTS] = typed or " ".join(self.positions)
        self._given = [*placed, *in_order]

    def left_out(self, names: set[str], positions: set[int]) -> Iterator[str]:
        """The arguments that those placeholders do not show, which must not be lost."""
        if ALL_ARGUMENTS in names:
            positions = set(range(len(self.positions)))
        if lost := [word for index, word in enumerate(self._loose) if index not in positions]:
            yield self._typed if len(lost) == len(self._loose) else " ".join(lost)
        for name in self._given:
            if not (name in names or (name in self._places and self._places[name] <= positions)):
                yield f"{name}: {self.values[name]}"


def render(prompt: Prompt, arguments: Mapping[str, str], words: Sequence[str] | None = None) -> str:
    """A prompt's text with its arguments. `words` are the typed text, if a shell has split it.

    It takes one pass, so that what a user typed stays text.
    """
    given, size = _Arguments(prompt, arguments, words), len(prompt.body)
    names: set[str] = set()
    positions: set[int] = set()

    last = max(numbers_in(prompt.body), default=0) if prompt.numbering == "from-1-rest" else None

    def numbered(number: int, written: str) -> str:
        start = number if prompt.numbering == "from-0" else number - 1
        if start < 0 or (prompt.numbering == "from-0" and start >= len(given.positions)):
            return written
        end = len(given.positions) if number == last else start + 1
        positions.update(range(start, end))
        return " ".join(given.positions[start:end])

    def fill(match: re.Match[str]) -> str:
        nonlocal size
        if match["number"] and not prompt.numbering:
            return match[0]
        if match["escape"]:
            return match[0][1:]
        if name := match["name"]:
            names.add(name)
            value = given.values[name]
        elif match["number"]:
            value = numbered(int(match["number"]), match[0])
        else:
            positions.add(index := int(match["index"]))
            value = given.positions[index] if index < len(given.positions) else ""
        if (size := size + len(value)) > MAX_CHARACTERS:
            raise PromptArgumentsError(
                f"The prompt {prompt.name!r} grows past {MAX_CHARACTERS:,} characters. "
                "Give it shorter arguments."
            )
        return value

    known = "|".join(map(re.escape, sorted(given.values, key=len, reverse=True)))
    indexed = rf"{ALL_ARGUMENTS}\[(?P<index>[0-9]{{1,9}})\]"
    pattern = rf"(?P<escape>\\)?\$(?:{indexed}|{NUMBER}|(?P<name>{known})(?!\w))"
    text = re.sub(pattern, fill, prompt.body)
    return "\n\n".join([text, *given.left_out(names, positions)])


def _completed(prompt: Prompt, given: Mapping[str, str]) -> dict[str, str]:
    """A value for each declared argument."""
    declared = {argument.name: argument.default for argument in prompt.arguments}
    for name in given.keys() - declared.keys():
        hint = did_you_mean(str(name), declared) or f" It takes: {', '.join(declared) or 'text'}."
        raise PromptArgumentsError(f"The prompt {prompt.name!r} has no argument {name!r}.{hint}")
    values = {**declared, **given}
    if missing := [name for name, value in values.items() if value is None]:
        raise PromptArgumentsError(
            f"The prompt {prompt.name!r} needs {', '.join(missing)}. Give it: {usage(prompt)}"
        )
    return {name: value or "" for name, value in values.items()}


AGENTS_FILE = "AGENTS.md"
# Whose text `system` is, by the layer of settings that gives it.
_LEVELS = {
    **dict.fromkeys(("overlay", "policy", "system"), Level.OVERLAY),
    **dict.fromkeys(("plugin", "harness"), Level.PACKAGE),
}


def system_layers(
    env: Env,
    failed: Callable[[FileError], None],
    context: ToolContext | None = None,
    required: str = "",
) -> list[str]:
    """The system prompt's texts, `required` first. A file that cannot be read goes to `failed`."""
    seen: set[str] = set()

    def prefilled(text: str, origin: Path | str, level: Level) -> str:
        if "{{" in text:
            from hostcore import SkillMembers

            if skills := env.service(SkillMembers, None):
                text = skills.skill_prefill(text, origin, context=context, level=level)
        return text.strip()

    def read(folder: Path | str | None, level: Level) -> str:
        if folder is None or not os.path.lexists(file := Path(folder, AGENTS_FILE)):
            return ""
        if (real := os.path.realpath(file)) in seen:
            return ""
        seen.add(real)
        try:
            text = read_markdown(file, env.folder if level is Level.PROJECT else None)
        except FileError as error:
            failed(error)
            return ""
        return prefilled(text, file, level)

    if (system := env.settings.get("system")) is not None:
        giver = env.settings_store.giver("system").name.partition(" ")[0]
        level = _LEVELS.get(giver, Level.USER)
        layers = [required, prefilled(system, "The setting `system`", level)]
    else:
        plugins = (p for p in env.plugins() if p.status == "active" and p.root != "overlay")
        packages = [required, *(read(p.folder, Level.of(p)) for p in plugins)]
        layers = [
            "\n\n".join(filter(None, [*packages, read(env.paths.harness, Level.PACKAGE)])),
            read(env.paths.user, Level.USER),
            read(env.folder, Level.PROJECT),
        ]
    return [text for text in layers if text]


def requests(env: Env) -> list[ProjectRequest]:
    """The includes in the project's AGENTS.md that need approval."""
    from hostcore_hookspecs.api.skills import SkillAccess

    file = env.folder / AGENTS_FILE
    try:
        text = read_markdown(file, env.folder)
    except FileError:  # The system prompt leaves it out, and says why.
        return []
    skills = env.service(SkillAccess, None) if "{{" in text else None
    return skills.requests(text, file) if skills else []


def _as_rules_see(
    prompt: Prompt, arguments: Mapping[str, str], words: Sequence[str] | None = None
) -> Mapping[str, str]:
    """Each argument by its name, also if it was typed as a word or left to its default."""
    try:
        return _Arguments(prompt, arguments, words).values
    except PromptArgumentsError:  # Rendering says so, and showing the template needs none.
        return arguments


@contextmanager
def using(
    env: Env,
    name: str,
    arguments: Mapping[str, str],
    context: ToolContext | None = None,
    words: Sequence[str] | None = None,
) -> Iterator[tuple[Prompt, Callable[[str], str]]]:
    """One use of a prompt: its record, and the function that puts a text through the filters."""
    from hostcore import Uses

    with env.service(Uses).begin("prompt", name, arguments, context) as use:
        if not (isinstance(name, str) and isinstance(arguments, Mapping)):
            use.rule = "arguments"
            raise TypeError(
                "A prompt's name is text, and its arguments are text, a list or a mapping; not "
                f"{name!r} and {arguments!r}."
            )
        try:
            prompt = Library(env, context).get(name)
        except FileError as error:
            if context and context.from_model:  # It must not learn where files are.
                raise FileError(f"The prompt {name!r}", error.reason, error.line) from None
            raise
        if use.has_rules:
            use.check(_as_rules_see(prompt, arguments, words))
        use.admit_sync()
        is_meant = prompt.argument_hint or (any(arguments.values()) and "$ARG" not in prompt.body)
        if is_meant and (note := numbering_note(prompt)):
            env.report(one_line(str(note)))
        yield prompt, lambda text: str(use.result_sync(text))


class PromptCatalog:
    """The `PromptMembers` service."""

    def __init__(self, env: Env) -> None:
        self._env = env

    def prompts(self) -> dict[str, Prompt]:
        library = Library(self._env)
        for problem in library.problems:
            self._leave_out(problem)
        for note in library.notes:
            self._env.report(one_line(str(note)))
        return library.all()

    def prompt_catalog(self, names: Iterable[str] | None = None) -> str:
        wanted = [names] if isinstance(names, str) else names
        if wanted is None:
            chosen = list(self.prompts().values())
        else:
            shown = (library := Library(self._env)).all()
            chosen = [prompt for prompt in map(library.get, wanted) if prompt.name in shown]
        return markdown_catalog("Prompts", ((p.name, p.description) for p in chosen))

    @blocks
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
        with using(self._env, name, named, context, words) as (prompt, filtered):
            return filtered(render(prompt, named, words))

    @blocks
    def system_prompt(self, *, context: ToolContext | None = None) -> list[str]:
        required = self._env.service(RequiredText).text()
        return system_layers(self._env, self._leave_out, context, required)

    def _leave_out(self, problem: FileError) -> None:
        if self._env.options["strict"]:
            raise problem
        self._env.report(one_line(f"{problem} It is left out."))


async def summary(env: Env) -> Summary:
    """The overview's line on prompts."""
    return Summary(list(env.prompts()), "none. Add one as .hostcore/prompts/NAME.md.")


def findings(env: Env) -> list[Finding]:
    """What `hostcore doctor` says of prompts and the system prompt."""
    library = Library(env)
    problems = library.problems
    system_layers(env, problems.append)
    fix = "It is left out until that file is corrected."
    good = Finding(f"{count(len(library.all()), 'prompt')}.", level="ok")
    notes = [Finding(str(note), level="warning") for note in library.notes]
    return [*([Finding(str(problem), fix) for problem in problems] or [good]), *notes]
