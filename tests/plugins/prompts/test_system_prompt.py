import os

import pytest

from hostcore import FileError
from support.texts import write_skill

PLUGIN = """
from hostcore import hookimpl, static

@hookimpl
@static
def hostcore_prompts():
    return []
"""


def test_layers_and_the_setting_that_replaces_them(sandbox):
    assert "No system prompt" in sandbox.run("system-prompt").stderr
    for name in ("beta", "alpha", "unused"):
        sandbox.install(name, PLUGIN, files={"AGENTS.md": f"From {name}.\n"})
    sandbox.write("user/settings.yaml", "plugins: {unused: false}")
    sandbox.write("user/AGENTS.md", "User.")
    sandbox.write("project/AGENTS.md", "").write_bytes(b"\xef\xbb\xbfA\r\n{{x[2]}} {{no}}\r\n")
    write_skill(sandbox, "x", "one\ntwo")
    expected = ["From alpha.\n\nFrom beta.", "User.", "A\ntwo {{no}}"]
    assert sandbox.json("system-prompt") == expected
    assert sandbox.run("system-prompt").stdout == "\n\n".join(expected) + "\n"
    sandbox.write("harness/AGENTS.md", "Harness.")
    with sandbox.open_sync(dir=sandbox.root / "harness") as env:
        sandbox.write("user/AGENTS.md", "\n")
        assert env.system_prompt() == ["Harness.", expected[2]]
        env.settings["system"] = "Only {{x[1]}}."
        write_skill(sandbox, "x", "mine", root="user/skills")
        assert env.system_prompt() == ["Only mine."]
        env.settings["system"] = ""
        assert env.system_prompt() == []


async def test_without_the_skills_plugin_placeholders_stay(sandbox):
    write_skill(sandbox, "x")
    sandbox.write("project/AGENTS.md", "{{x}}")
    sandbox.write("user/prompts/p.md", "P")
    async with sandbox.open(settings={"plugins": {"skills": False}}) as env:
        assert (env.system_prompt(), list(env.prompts())) == (["{{x}}"], ["p"])


async def test_a_placeholder_that_fails_stays_and_is_reported(sandbox):
    write_skill(sandbox, "x", "one")
    file = sandbox.write("project/AGENTS.md", "{{x}}\n{{x[5]}}\n{{x}}")
    async with sandbox.open() as env:
        assert env.system_prompt() == ["one\n{{x[5]}}\none"]
        assert env.problems[0].startswith(f"{file}, line 2: has a bad range")
    async with sandbox.open(strict=True) as env:
        with pytest.raises(FileError, match="bad range"):
            env.system_prompt()


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda file: file.symlink_to("../home/private.txt"), "leaves the project"),
        (lambda file: (file.touch(), os.truncate(file, 2**36)), "larger than the limit"),
        (os.mkfifo, "not a regular file"),
    ],
)
async def test_a_bad_agents_file_costs_only_its_layer(sandbox, spoil, words):
    sandbox.write("home/private.txt", "MARKER")
    (sandbox.user / "AGENTS.md").symlink_to(sandbox.write("home/dotfiles/agents.md", "User."))
    file = sandbox.project / "AGENTS.md"
    spoil(file)
    async with sandbox.open() as env:
        assert env.system_prompt() == ["User."]
        assert words in env.problems[0]
        file.unlink()
        file.symlink_to(sandbox.write("project/CLAUDE.md", "Project."))
        assert env.system_prompt() == ["User.", "Project."]
