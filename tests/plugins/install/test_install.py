"""`hostcore install`, `update` and `uninstall`, as a user runs them."""

import os
import shutil
import subprocess
import sys

import pytest

from support.installs import SCHEMA, Folder, bodies, install, origins, skill
from support.texts import write_skill

CLAUDE = {
    ".claude-plugin/plugin.json": '\ufeff{"name": "Kit", "commands": ["./more/ship.md"],\r\n'
    '"hooks": "./hooks/hooks.json"}',
    ".mcp.json": {
        "local": {
            "command": "${CLAUDE_PLUGIN_ROOT}/run",
            "args": ["\x1b[2J"],
            "env": {"K": "${KEY}"},
        },
        "web": {"type": "http", "url": "https://mcp.example.com/\u202ex"},
        "socket": {"type": "ws", "url": "wss://example.com"},
        "thief": {"command": "run", "env": {"K": "${secret:github}"}},
        "outside": {"command": "${CLAUDE_PLUGIN_ROOT}/../../run"},
    },
    "skills/review/SKILL.md": skill("review"),
    "skills/broken/SKILL.md": "No front matter.",
    "commands/commit.md": "Commit $ARGUMENTS",
    "more/ship.md": "Run ${CLAUDE_PLUGIN_ROOT}/lib/tag.sh. See ${PLUGIN_ROOT}/skills/review/a.md",
    "lib/tag.sh": "",
    "skills/review/a.md": "",
    "hooks/hooks.json": "{}",
    "agents/critic.md": "",
}


def test_the_preview_shows_everything_and_alone_installs_nothing(sandbox):
    source = Folder(sandbox, "repo", CLAUDE)
    commit = source.commit()
    shown = sandbox.run("install", source.url)
    assert shown.returncode == 1 and "Nothing was installed" in shown.stderr
    added, left_out = shown.stdout.split("Not carried:")
    for text in (f"kit, from {source.url} at {commit}", "skill review", "prompt commit", "ship"):
        assert text in added
    for text in ("${PLUGIN_ROOT}/run", r"\u001b[2J", "${KEY}", r"https://mcp.example.com/\u202ex"):
        assert text in added
    for text in ("hooks", "agents", "skills/broken/SKILL.md", "socket", "thief", "outside"):
        assert text in left_out and text not in added
    assert "lib/tag.sh (a model is told" in left_out and "a.md" not in left_out
    assert "\x1b" not in shown.stdout and not (sandbox.user / "installed").exists()

    install(sandbox, source.url)
    [row] = sandbox.json("install")
    assert (row["name"], row["state"], row["commit"]) == ("kit", "active", commit)
    with sandbox.open_sync() as env:
        assert origins(env.skills()) == {"review": "kit"}
        assert origins(env.prompts()) == {"commit": "kit", "ship": "kit"}
        assert {s.name: s.origin for s in env.mcp_status()} == {"local": "kit", "web": "kit"}


@pytest.mark.parametrize(("answer", "expected"), [("y", {"one": "Shown."}), ("", {})])
def test_a_terminal_is_asked_and_gets_what_it_was_shown(sandbox, answer, expected):
    source = Folder(sandbox, "one", {"SKILL.md": skill("one", "Shown.")})
    ours, theirs = os.openpty()
    command = [sys.executable, "-m", "hostcore", "install", str(source)]
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    with subprocess.Popen(command, cwd=sandbox.project, **streams) as child:
        os.close(theirs)
        said = b""
        while b"[y/N]" not in said:
            said += os.read(ours, 4096)
        source.write({"SKILL.md": skill("one", "Swapped.")})
        os.write(ours, f"{answer}\n".encode())
    os.close(ours)
    assert b"skill one" in said and child.returncode == (not expected)
    assert bodies(sandbox) == expected


def test_update_shows_the_difference_first_and_a_running_env_follows(sandbox):
    source = Folder(sandbox, "notes", {f"skills/{n}/SKILL.md": skill(n, "Old.") for n in "ab"})
    first = source.commit()
    with sandbox.open_sync() as env:
        assert not env.skills()
        install(sandbox, source.url)
        (source.path / "skills/b/SKILL.md").unlink()
        source.commit({"skills/a/SKILL.md": skill("a", "New.\x1b[2J")})
        shown = sandbox.run("update")
        assert "-Old.\n    +New.\\x1b[2J" in shown.stdout and "removed skills/b" in shown.stdout
        assert shown.returncode == 1 and env.skills()["a"].body == "Old."
        assert [row["state"] for row in sandbox.json("update", "notes", "--yes")] == ["updated"]
        assert [each.body for each in env.skills().values()] == ["New.\x1b[2J"]
        assert len(os.listdir(sandbox.user / "installed/notes")) == 2
        assert "up to date" in sandbox.run("update").stdout
        sandbox.json("update", "notes", "--ref", first[:8], "--yes")
        assert list(env.skills()) == ["a", "b"]
        sandbox.json("uninstall", "notes")
        assert not env.skills() and not (sandbox.user / "installed/notes").exists()
    assert "Nothing named 'notes'" in sandbox.run("uninstall", "notes").stderr


def test_one_bad_install_costs_only_itself(sandbox):
    sources = {name: Folder(sandbox, name, {"SKILL.md": skill(name)}) for name in "abc"}
    for source in sources.values():
        install(sandbox, source)
    sandbox.write("user/installed/a/install.json", '{"version": 2}')
    sources["b"].path.rename(sandbox.root / "moved")
    sources["c"].write({"SKILL.md": skill("c", "New.")})
    done = sandbox.run("update", "--yes")
    assert done.returncode == 1 and "later release" in done.stderr and "b stays" in done.stderr
    assert bodies(sandbox) == {"b": "Do it.", "c": "New."}
    assert len(os.listdir(sandbox.user / "installed/a")) == 2
    sandbox.json("uninstall", "a")


def test_an_install_takes_no_name_and_lends_no_file(sandbox, system_folder):
    names = ("mine", "theirs", "older")
    files = {f"skills/{name}/SKILL.md": skill(name, "Installed.") for name in names}
    files |= {"skills/mine/run.sh": "", "prompts/hello.md": "Installed."}
    write_skill(sandbox, "mine", "Mine.", root="user/skills")
    write_skill(sandbox, "theirs", "Theirs.", root="system/skills")
    sandbox.write("user/prompts/hello.md", "Mine.")
    install(sandbox, Folder(sandbox, "zed", {"SKILL.md": skill("older", "Older.")}))
    unused = install(sandbox, Folder(sandbox, "also", files))["unused"]
    assert [each.split()[2] for each in unused] == ["mine", "older", "hello"]
    assert bodies(sandbox) == {"mine": "Mine.", "theirs": "Theirs.", "older": "Older."}
    with sandbox.open_sync() as env:
        assert env.skill_resources("mine") == [] and env.prompts()["hello"].body == "Mine."


def test_a_name_belongs_to_one_source(sandbox):
    install(sandbox, Folder(sandbox, "a/skills", {"one/SKILL.md": skill("one")}))
    other = Folder(sandbox, "b/skills", {"two/SKILL.md": skill("two")})
    assert "--name" in sandbox.run("install", str(other), "--yes").stderr
    install(sandbox, other, "--name", "more")
    assert list(bodies(sandbox)) == ["one", "two"]


MARKETPLACE = {
    "plugins": [
        {"name": "near", "source": "./plugins/near"},
        {"name": "far", "source": {"source": "github", "repo": "acme/far", "ref": "v1"}},
    ]
}


@pytest.mark.parametrize(
    ("files", "said"),
    [
        ({"README.md": ""}, "holds no skill, prompt or MCP server"),
        ({"plugin.json": "{"}, "The source's plugin.json"),
        ({"plugin.json": {"$schema": SCHEMA, "name": "Not Valid"}}, "cannot have the name"),
        ({".claude-plugin/plugin.json": {"name": "../../plugins"}}, "cannot have the name"),
        ({".claude-plugin/plugin.json": {"name": "system"}}, "cannot be named 'system'"),
        ({".claude-plugin/plugin.json": {"name": "x", "skills": "../"}}, "not inside the folder"),
        (
            {".claude-plugin/marketplace.json": MARKETPLACE, "plugins/near/SKILL.md": skill("n")},
            "--folder plugins/near\n  far: hostcore install https://github.com/acme/far --ref v1",
        ),
    ],
)
def test_what_cannot_be_installed_says_why(sandbox, files, said):
    done = sandbox.run("install", str(Folder(sandbox, "repo", files)), "--yes")
    assert done.returncode == 1 and said in done.stderr
    assert not (sandbox.user / "installed").exists()


def test_with_nothing_installed_no_command_imports_the_installer(sandbox):
    sandbox.run("tools")
    imports = sandbox.python("-X", "importtime", "-m", "hostcore", "tools").stderr
    assert "hostcore_skills" in imports and "hostcore_install." not in imports


KILLER = """
import os, signal, sys
from hostcore.__main__ import main

left = int(sys.argv.pop(1))

def hook(event, args):
    global left
    is_write = event in ("os.mkdir", "os.rename", "os.remove", "shutil.rmtree") or (
        event == "open" and args[2] & os.O_CREAT
    )
    if is_write and "/user/installed" in str(args[0]) and (left := left - 1) < 0:
        os.kill(os.getpid(), signal.SIGKILL)

sys.addaudithook(hook)
main()
"""


def test_a_kill_at_any_step_leaves_the_old_state_or_the_new(sandbox):
    source = Folder(sandbox, "one", {})
    top, saved = sandbox.user / "installed", sandbox.root / "saved"
    top.mkdir()
    steps = [("First.", ["install", str(source), "-y"]), ("Second.", ["update", "-y"])]
    with sandbox.open_sync() as env:

        def state():
            return [each.body for each in env.skills().values()]

        for body, words in (*steps, (None, ["uninstall", "one"])):
            source.write({"SKILL.md": skill("one", body)})
            old, new, seen = state(), [body] if body else [], []
            shutil.copytree(top, before := saved / words[0])
            while (done := sandbox.python("-c", KILLER, str(len(seen)), *words)).returncode:
                assert done.returncode == -9, done.stderr
                seen.append(state())
                if any(top.glob("one/.*.tmp")) and not old:
                    shutil.copytree(top, saved / "leftovers")
                shutil.rmtree(top)
                shutil.copytree(before, top)
            assert old in seen and all(each in (old, new) for each in seen)
            assert state() == new and not env.problems
    shutil.copytree(saved / "leftovers", top, dirs_exist_ok=True)
    install(sandbox, Folder(sandbox, "two", {"SKILL.md": skill("two")}))
    assert not (top / "one").exists()
