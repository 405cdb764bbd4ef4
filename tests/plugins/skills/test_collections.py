"""Skills as public repositories lay them out."""

import json
from base64 import b64decode

import pytest

from hostcore import Policy, SkillError, ToolFailedError
from hostcore_hookspecs.api.skills import SkillAccess
from support.plugins import plugin

PNG = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"


def skill(sandbox, folder, body="Body", header=""):
    text = f"---\nname: {folder.rpartition('/')[2]}\ndescription: D.\n{header}---\n{body}"
    return sandbox.write(f"user/skills/{folder}/SKILL.md", text).parent


async def read(env, name, path):
    return await env.tool_call("skill_read", {"name": name, "path": path})


async def test_a_clone_loads_whole(sandbox):
    folders = ["a/plugins/p/skills/deep", "b/skills/.curated/picked", "c/.claude/skills/own", "top"]
    for folder in [*folders, "top/inner", "b/.agents/skills/copy", "top/examples/sample"]:
        skill(sandbox, folder)
    (sandbox.user / "skills/top/.git").mkdir()
    async with sandbox.open(strict=True) as env:
        assert list(env.skills()) == ["deep", "inner", "own", "picked", "top"]
        assert not env.problems


async def test_two_of_one_name_are_both_named_and_share_no_files(sandbox):
    first = skill(sandbox, "chat/skills/access", "Chat")
    last = skill(sandbox, "mail/skills/access", "Mail")
    sandbox.write(first / "a.txt", "A")
    async with sandbox.open(strict=True) as env:
        assert {n: s.body for n, s in env.skills().items()} == {
            "access": "Mail",
            "chat:access": "Chat",
        }
        assert (env.skill_resources("access"), env.skill_resources("chat:access")) == (
            [],
            ["a.txt"],
        )
        assert str(first) in str(env.problems) and str(last) in str(env.problems)
    async with sandbox.open(overlays=[plugin("o", policy=Policy(deny_skills=["access"]))]) as env:
        assert env.skills() == {}


@pytest.mark.parametrize(
    ("file", "said"),
    [
        (None, "it is empty"),
        ("review.md", "it has review.md, but no SKILL.md"),
        ("a/SKILL.md.txt", "a/SKILL.md.txt is not named SKILL.md"),
        ("a.zip", "Unpack it"),
        (".private/a/SKILL.md", "a folder that is not searched"),
    ],
)
async def test_a_named_folder_that_yields_nothing_says_why(sandbox, file, said):
    (folder := sandbox.home / "mine").mkdir()
    if file:
        sandbox.write(folder / file, "Text")
    async with sandbox.open(settings={"skills": ["~/mine"]}) as env:
        assert env.skills() == {} and said in str(env.problems)


async def test_a_link_to_nothing_is_named(sandbox):
    (skill(sandbox, "a").parent / "gone").symlink_to("nowhere")
    async with sandbox.open() as env:
        assert list(env.skills()) == ["a"] and "gone: is a link to nothing" in str(env.problems)


async def test_another_skills_file_is_readable_if_that_skill_is(sandbox):
    own = skill(sandbox, "own")
    for name in ("other", "denied", "hidden"):
        header = "disable-model-invocation: true\n" * (name == "hidden")
        sandbox.write(skill(sandbox, name, header=header) / "a.md", name)
    for file in ("other/.env", "loose/a.md", "own/b.md"):
        sandbox.write(own.parent / file, "B")
    (own / "link.md").symlink_to("../other/a.md")
    sandbox.write(skill(sandbox, "own/nested", header="disable-model-invocation: true\n") / "a", "")
    async with sandbox.open(overlays=[plugin("o", policy=Policy(deny_skills=["denied"]))]) as env:
        for path in ("../other/a.md", "link.md", "../other/a.md#top", "..\\other\\a.md"):
            assert await read(env, "own", path) == "other"
        assert await read(env, "own", "../other/SKILL.md") == "Body"
        assert await read(env, "own", "${CLAUDE_SKILL_DIR}/b.md") == "B"
        call = {"name": "own", "path": "link.md"}  # Guards of a few skills go by this.
        assert env.service(SkillAccess).skill_named("skill_read", call) == "other"
        barred = ("../denied/a.md", "../hidden/a.md", "../other/.env", "../loose/a.md", "nested/a")
        for path in (*barred, "../hidden/SKILL.md", "nested/SKILL.md"):
            with pytest.raises(ToolFailedError, match="has no file"):
                await read(env, "own", path)


async def test_an_image_is_an_image(sandbox):
    folder = skill(sandbox, "a")
    (folder / "logo.png").write_bytes(PNG)
    (folder / "font.ttf").write_bytes(b"OTTO\0\xff\xfe")
    (folder / "photo.png").write_bytes(b"\xff\xd8\xff\xe0")
    (folder / "form.pdf").write_bytes(b"%PDF-1.4\n%\x93\x8c")
    sandbox.write(folder / "pointer.jpg", "version https://git-lfs.test")
    async with sandbox.open() as env:
        (block,) = (await read(env, "a", "logo.png")).content
        assert (block["type"], block["mimeType"]) == ("image", "image/png")
        assert b64decode(block["data"]) == PNG
        assert (await read(env, "a", "photo.png")).content[0]["mimeType"] == "image/jpeg"
        with pytest.raises(ToolFailedError, match="neither text nor"):
            await read(env, "a", "form.pdf")
        with pytest.raises(SkillError, match="is an image"):
            env.skill_read("a", "logo.png")
        for path, said in {"font.ttf": "neither text nor", "pointer.jpg": "not the image"}.items():
            with pytest.raises(ToolFailedError, match=said):
                await read(env, "a", path)


def test_check_only_warns_of_what_the_apps_accept(sandbox):
    header = (
        "version: 1.0\nwhen_to_use: Now.\nallowed-tools: [Read]\ndisallowed-tools: Bash\n"
        "metadata: {app: {bins: [git]}}\n"
    )
    skill(sandbox, "one/a", "[b](../b/SKILL.md) [c](${CLAUDE_SKILL_DIR}/c.md)", header)
    for folder in ("one/b", "two/b"):
        skill(sandbox, folder)
    result = sandbox.run("skills", "check", (sandbox.user / "skills").as_uri(), "--format", "json")
    assert result.returncode == 0
    assert [remark["level"] for remark in json.loads(result.stdout)] == ["warning"] * 6


def test_check_fails_on_a_loose_name_or_a_long_description_only_if_strict(sandbox):
    header = f"name: Zoho Desk\ndescription: {'x' * 1068}"
    sandbox.write("user/skills/zoho/SKILL.md", f"---\n{header}\n---\nBody")
    usual, strict = sandbox.run("skills", "check"), sandbox.run("skills", "check", "--strict")
    assert (usual.returncode, strict.returncode) == (0, 1)
    assert "0 errors, 3 warnings" in usual.stderr
