import os

import pytest

from hostcore import ToolContext, ToolError, ToolFailedError
from support.texts import PROJECT, denying, write_skill

SAFE = ToolContext(safe=True, from_model=True)


async def failure(sandbox, env, tool, **args):
    with pytest.raises(ToolFailedError) as caught:
        await env.tool_call(tool, args, SAFE)
    assert str(sandbox.root) not in str(caught.value).replace(args.get("path", "\0"), "")
    return str(caught.value)


async def test_the_tools_are_offered_only_when_a_skill_is(sandbox):
    async with sandbox.open(overlays=[denying("secret")]) as env:
        write_skill(sandbox, "secret")
        write_skill(sandbox, "manual", more="disable-model-invocation: true\n")
        assert not {"skill_load", "skill_read"} & (await env.tools()).keys()
        with pytest.raises(ToolError):
            await env.tool_call("skill_load", {"name": "manual"})
        write_skill(sandbox, "x")
        assert {"skill_load", "skill_read"} <= (await env.tools(safe=True)).keys()
        assert await env.tool_call("skill_load", {}, SAFE) == "## Skills\n\n- **x**: About x."
        assert "No skill" in await failure(sandbox, env, "skill_load", name="manual")
        assert "denied" in await failure(sandbox, env, "skill_load", name="secret")


async def test_resources_layer_and_show_no_folder(sandbox):
    write_skill(sandbox, "x", root="user/skills")
    write_skill(sandbox, "x", "Read on.")
    sandbox.write("user/skills/x/references/a.md", "user a")
    sandbox.write("user/skills/x/references/b.md", "user b")
    sandbox.write(f"{PROJECT}/x/references/b.md", "project b")
    async with sandbox.open() as env:
        assert env.skill_resources("x") == ["references/a.md", "references/b.md"]
        assert env.skill_read("x", "./references/a.md") == "user a"
        args = {"name": "x", "path": "references/b.md"}
        assert await env.tool_call("skill_read", args, SAFE) == "project b"
        assert await env.tool_call("skill_load", {"name": "x"}, SAFE) == (
            '<skill name="x">\nRead on.\n</skill>\n\nIts files, which skill_read reads:\n'
            "- references/a.md\n- references/b.md"
        )
        near = await failure(sandbox, env, "skill_read", name="x", path="references/c.md")
        assert "Did you mean 'references/" in near


async def test_reading_cannot_leave_the_skill(sandbox):
    folder = write_skill(sandbox, "x")
    outside = sandbox.write("project/private.txt", "MARKER")
    sandbox.write(f"{PROJECT}/x-2/a.txt", "MARKER")
    sandbox.write(f"{PROJECT}/x/.env", "MARKER")
    sandbox.write(f"{PROJECT}/x/fine.txt", "fine")
    links = {"link": outside, "up": "..", "env": ".env", "knot": "knot", "alias": "fine.txt"}
    for name, target in links.items():
        (folder / name).symlink_to(target)
    os.mkfifo(folder / "pipe")
    paths = [str(outside), "../x-2/a.txt", "link", "up/x-2/a.txt", ".env", "env", "pipe", "knot"]
    async with sandbox.open() as env:
        assert env.skill_resources("x") == ["alias", "fine.txt"]
        for path in [*paths, "", ".", "a\0b", "x" * 5000, "SKILL.md", str(folder / "fine.txt")]:
            assert "has no file" in await failure(sandbox, env, "skill_read", name="x", path=path)


async def test_failures_name_their_cause_and_no_folder(sandbox):
    folder = write_skill(sandbox, "x")
    (folder / "old.txt").write_bytes(b"caf\xe9")
    os.truncate(sandbox.write(folder / "huge.txt", ""), 2**36)
    sandbox.write(f"{PROJECT}/bad/SKILL.md", "nothing")
    write_skill(sandbox, "user", "{{bad}}")
    async with sandbox.open(strict=True) as env:
        assert "UTF-8" in await failure(sandbox, env, "skill_read", name="x", path="old.txt")
        assert "limit" in await failure(sandbox, env, "skill_read", name="x", path="huge.txt")
        for args in ({"name": "bad"}, {"name": "user"}, {}):
            assert "no description" in await failure(sandbox, env, "skill_load", **args)
