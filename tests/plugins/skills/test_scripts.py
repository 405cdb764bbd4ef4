"""`skill_run`."""

import os
from types import SimpleNamespace

import pytest

from hostcore import HostcoreError, Principal, ToolContext, ToolFailedError, ToolRefusedError
from support import need
from support.mcp_servers import listening
from support.serving import connected, error_of, on_stdio, text_of, tool_names
from support.texts import write_skill

MODEL = ToolContext(from_model=True)


@pytest.fixture
def folder(sandbox):
    need("bwrap")
    folder = write_skill(sandbox, "kit", root="user/skills")
    sandbox.write(folder / "scripts/hello.py", "import sys; print('hello', *sys.argv[1:])")
    return folder


async def run(env, script, *args, name="kit"):
    return await env.tool_call("skill_run", {"name": name, "script": script, "args": args}, MODEL)


@pytest.mark.parametrize(
    ("script", "text"),
    [
        ("a.py", "import sys; from scripts import hello; open('out', 'w').write(sys.argv[1])"),
        ("a.sh", '\ufeff[[ -f $SKILL_DIR/scripts/hello.py ]] &&\r\nprintf %s "$1" >out\r\n'),
        ("a.js", "require('fs').writeFileSync('out', process.argv[2] + require('lib'))"),
        ("bin/a", '#!/usr/bin/env -S sh -e\r\nprintf %s "$1" >out\r\n'),
    ],
)
async def test_a_script_works_on_the_project(sandbox, folder, script, text):
    need("node" if script == "a.js" else "bash")
    sandbox.write(folder / script, text)
    sandbox.write(folder / "node_modules/lib/index.js", "module.exports = ''")
    async with sandbox.open() as env:
        await run(env, f"${{CLAUDE_SKILL_DIR}}/{script}", "a b; $(id)")
    assert (sandbox.project / "out").read_text() == "a b; $(id)"


async def test_it_is_confined_and_shows_no_path(sandbox, folder, monkeypatch):
    monkeypatch.setenv("MY_KEY", "hunter2")
    sandbox.write(folder / ".env", "hunter2")
    script = f"""
        import json, os, subprocess
        subprocess.run("env; cat {folder}/.env $SKILL_DIR/.env /proc/self/cmdline; touch $SKILL_DIR/x", shell=True)
        print(os.path.realpath(__file__), flush=True)
        json.loads("")
    """  # noqa: E501
    sandbox.write(folder / "scripts/look.py", script)
    monkeypatch.setenv("PATH", "/usr/bin:/bin")
    async with sandbox.open() as env:
        with pytest.raises(ToolFailedError, match="status 1") as caught:
            await run(env, "scripts/look.py")
    said = str(caught.value)
    assert 'File "scripts/look.py", line 4' in said and "Read-only" in said
    said = said.replace(str(sandbox.project), "")
    assert not any(text in said for text in ("hunter2", str(sandbox.root), "/run/skill"))


async def test_only_a_script_of_that_skill_runs(sandbox, folder):
    other = write_skill(
        sandbox, "other", root="user/skills", more="disable-model-invocation: true\n"
    )
    outside = sandbox.write(other / "run.py", "open('ran', 'w')")
    (folder / "link.py").symlink_to(outside)
    sandbox.write(folder / ".hidden.py", "open('ran', 'w')")
    sandbox.write(folder / "notes.md", "#!/bin/sh\ntouch ran")
    async with sandbox.open() as env:
        for script in (
            "../other/run.py",
            str(outside),
            "link.py",
            ".hidden.py",
            "notes.md",
            "-c",
            "\0",
        ):
            with pytest.raises(HostcoreError, match="has no script"):
                await run(env, script)
        with pytest.raises(HostcoreError, match="No skill is named 'other'"):
            await run(env, "run.py", name="other")
        with pytest.raises(ToolRefusedError):
            await env.tool_call("skill_run", {"name": "kit", "script": "x"}, ToolContext(safe=True))
    assert os.listdir(sandbox.project) == []


@pytest.mark.parametrize(
    "rule",
    [
        "deny_skills: [kit]",
        "deny_tools: [skill_run]",
        "rules: [{id: a, effect: deny, kind: skill, when: 'has(args.path)'}]",
    ],
)
async def test_policy(sandbox, folder, policy, rule):
    sandbox.write(write_skill(sandbox, "spare", root="user/skills") / "a.py", "")
    policy(rule)
    async with sandbox.open() as env:
        with pytest.raises(HostcoreError, match="denied"):
            await run(env, "scripts/hello.py")


async def test_a_projects_scripts_run_only_as_they_were_approved(sandbox, folder):
    own = write_skill(sandbox, "kit")
    async with sandbox.open() as env:
        assert await run(env, "scripts/hello.py") == "hello\n"
        sandbox.write(own / "scripts/helper.txt", "One")
        assert not env.problems
        with pytest.raises(ToolRefusedError, match="hostcore trust"):
            await run(env, "scripts/hello.py")
        [request] = sandbox.json("trust", "--yes")
        assert request["content"]["scripts"] == "scripts/hello.py"
        assert await run(env, "scripts/hello.py") == "hello\n"
        sandbox.write(own / "scripts/helper.txt", "Two")
        with pytest.raises(ToolRefusedError, match="hostcore trust"):
            await run(env, "scripts/hello.py")


async def test_it_is_offered_only_where_it_can_work(sandbox, folder, monkeypatch):
    async def offered():
        async with sandbox.open() as env:
            loaded = await env.tool_call("skill_load", {"name": "kit"}, MODEL)
            return "skill_run" in await env.tools(), "skill_run" in loaded

    assert await offered() == (True, True)
    with monkeypatch.context() as patch:
        sandbox.write("bin/bwrap", "#!/bin/sh\nexit 1").chmod(0o755)
        patch.setenv("PATH", str(sandbox.root / "bin"))
        assert await offered() == (False, False)
    (folder / "scripts/hello.py").rename(folder / "hello.txt")
    assert await offered() == (False, False)


async def test_a_users_tool_keeps_the_name(sandbox, folder):
    text = "from hostcore import tool\n@tool\ndef skill_run(name: str):\n    return 'mine'"
    sandbox.write("user/tools/mine.py", text)
    async with sandbox.open() as env:
        assert "skill_run" not in await env.tool_call("skill_load", {"name": "kit"})
        async with connected(await env.mcp_serve(include=["skill_r?n"])) as client:
            assert await text_of(client, "skill_run", name="x") == "mine" and not env.problems


async def test_serve_keeps_to_its_skills(sandbox, folder):
    sandbox.write(write_skill(sandbox, "other", root="user/skills") / "a.py", "")
    async with on_stdio(sandbox, "--exclude", "skill:other") as client:
        assert (
            await text_of(client, "skill_run", name="kit", script="scripts/hello.py") == "hello\n"
        )
        assert "No skill" in await error_of(client, "skill_run", name="other", script="a.py")


@pytest.mark.parametrize(
    ("is_gateway", "include", "is_published"),
    [(False, (), True), (True, (), False), (True, ["*"], False), (True, ["*,skill_run"], True)],
)
async def test_only_a_gateway_must_name_it(sandbox, folder, is_gateway, include, is_published):
    async def anybody(request):
        return Principal("alice")

    async def relay(context: ToolContext):
        arguments = {"name": "kit", "script": "scripts/hello.py"}
        return await context.env.tool_call("skill_run", arguments, context)

    async with sandbox.open() as env:
        env.tool_add("relay", relay)
        access = {"authenticate": anybody} if is_gateway else {"token": "t" * 32}
        headers = {"Authorization": f"Bearer {'t' * 32}"}
        async with (
            listening(env.mcp_app(include=include, **access)) as url,
            connected(SimpleNamespace(url=f"{url}/mcp", headers=headers)) as client,
        ):
            assert ("skill_run" in await tool_names(client)) == is_published
            assert ("skill_run" in await text_of(client, "skill_load", name="kit")) == is_published
            assert (await client.call_tool("relay")).is_error != is_published
