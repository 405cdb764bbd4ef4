"""The manual names every command and option, and none that the program lacks."""

import copy
import re

import click
import pytest

from hostcore.cli._main import program
from support import reference
from support.manual import CHECKOUT, PAGES, Command, calls, steps

TEXTS = {**PAGES, **{f.parent.name: f.read_text() for f in CHECKOUT.glob("examples/*/README.md")}}


@pytest.fixture
async def commands(sandbox):
    async with sandbox.open() as env:
        return reference.commands(env)


def test_every_command_and_its_options(commands):
    for name, command in commands.items():
        row = r"\b.*\b".join(name.split())
        assert command.help and re.search(rf"(?m)^\|.*`{row}\b", PAGES["cli"]), name
        options = [p for p in command.params if isinstance(p, click.Option) and not p.hidden]
        assert all(option.help for option in options), name


def chosen(commands, words):
    """The command that `hostcore WORDS` runs, and the words that are left for it."""
    words = words[2:] if words[:1] == ["-C"] else words
    name = ""
    while words and (longer := f"{name} {words[0]}".strip()) in commands:
        name, words = longer, words[1:]
    if isinstance(commands.get(name), click.Group) and f"{name} list" in commands:
        name += " list"
    return commands.get(name) or click.Command("hostcore", params=program.params), words


def test_each_example_is_a_right_call(commands):
    lines = [s.line for text in TEXTS.values() for s in steps(text) if isinstance(s, Command)]
    examples = [words for line in lines for words in calls(line)]
    assert len(examples) > 50
    for words in examples:
        command, rest = chosen(commands, words)
        command = copy.copy(command)
        command.params = list(map(without_files, command.params))
        command.make_context(" ".join(words), rest)


def without_files(parameter):
    parameter = copy.copy(parameter)
    if isinstance(parameter.type, click.Path | click.File):
        parameter.type, parameter.callback = click.STRING, None
    return parameter


def test_the_commands_in_prose_exist(commands):
    wrong = []
    for span in re.findall(r"`hostcore ([^`\n]+)`", "\n".join(TEXTS.values())):
        command, rest = chosen(commands, re.sub(r"\\?\|\S+| -- .*", "", span).split())
        flags = {"--help", *(o for p in command.params for o in (*p.opts, *p.secondary_opts))}
        takes_words = any(isinstance(p, click.Argument) for p in command.params)
        unknown = set(re.findall(r"(?<![\w-])--?[a-zA-Z][\w-]*", " ".join(rest))) - flags
        if unknown or (rest and rest[0].islower() and rest[0][0].isalpha() and not takes_words):
            wrong.append(span)
    assert wrong == []
