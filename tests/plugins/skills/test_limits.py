import os

import pytest

from hostcore import PluginError, Skill, ToolContext
from support.texts import PROJECT, plugin, write_skill


async def test_a_folder_is_read_up_to_its_limit_of_characters(sandbox):
    first = write_skill(sandbox, "", "a" * 1_000_000, folder="s000")
    for number in range(1, 258):
        (folder := first.with_name(f"s{number:03}")).mkdir()
        os.link(first / "SKILL.md", folder / "SKILL.md")
    write_skill(sandbox, "later", root="project/.hostcore/skills")
    async with sandbox.open() as env:
        assert list(env.skills()) == ["later", *(f"s{number:03}" for number in range(256))]
        [problem] = env.problems
        assert PROJECT in problem and "over 256,000,000 characters" in problem


async def test_resources_are_listed_up_to_a_limit_and_all_can_be_read(sandbox):
    folder = write_skill(sandbox, "x")
    first = sandbox.write(f"{PROJECT}/x/00000", "text")
    for number in range(1, 10_001):
        os.link(first, f"{folder}/{number:05}")
    async with sandbox.open() as env:
        shown = await env.tool_call("skill_load", {"name": "x"}, ToolContext(from_model=True))
        assert shown.endswith("- 00199\n(9,800 more)")
        assert env.skill_read("x", "10000") == "text"


@pytest.mark.parametrize(
    "fields",
    [{"body": None}, {"directories": "/files"}, {"directories": ["files"]}],
)
async def test_a_malformed_record_fails_its_plugin(sandbox, fields):
    record = Skill("x", "About x.", "Do it.")._replace(**fields)
    with pytest.raises(PluginError, match=r"bundle.*The skill"):
        await sandbox.open(plugins=[plugin("bundle", skills=[record])])


async def test_a_skill_that_lies_too_deep_is_reported(sandbox):
    write_skill(sandbox, "deepest", root=f"{PROJECT}/a/b/c/d/e")
    (sandbox.root / PROJECT / "a/b/c/d/e/f/g/no/skill").mkdir(parents=True)
    async with sandbox.open() as env:
        assert (list(env.skills()), env.problems) == (["deepest"], [])
        lost = [write_skill(sandbox, "x", root=f"{PROJECT}/a/b/c/d/e/{p}") for p in ("f", "f/g/h")]
        assert list(env.skills()) == ["deepest"]
        for folder, problem in zip(lost, env.problems, strict=True):
            assert problem.startswith(f"{folder}/SKILL.md: lies over 6 folders deep")
    assert sandbox.run("skills", "check").returncode == 1
    async with sandbox.open(skill_dirs=[sandbox.root / PROJECT, lost[1].parent]) as env:
        assert env.skills()["x"].directories == (lost[1],)


async def test_a_tree_of_other_folders_hides_no_group_beside_it(sandbox):
    for number in range(2_001):
        (sandbox.root / PROJECT / f"a-clone/src/{number}").mkdir(parents=True)
    write_skill(sandbox, "x", root=f"{PROJECT}/group")
    async with sandbox.open() as env:
        assert list(env.skills()) == ["x"]
