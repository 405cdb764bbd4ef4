"""What a project asks for takes effect once `hostcore trust` has approved it, and no longer."""

import json
import os
import subprocess
import sys
from types import ModuleType

import pytest

from hostcore import Extension, Policy, ProjectRequest, SettingsError, hookimpl, is_approved
from hostcore.paths import local_folder
from support import eventually
from support.texts import plugin, write_skill

SETTINGS = "project/.hostcore/settings.yaml"


@pytest.fixture
def asking(sandbox):
    sandbox.write("user/settings.yaml", "model: private/m")
    sandbox.write(SETTINGS, "model: hosted/m\n")
    return sandbox


def states(sandbox, *options):
    return {row["name"]: row["state"] for row in sandbox.json("trust", *options)}


def approvals(sandbox):
    return local_folder(sandbox.user, sandbox.project) / "trust.json"


def model(sandbox):
    with sandbox.open_sync() as env:
        return env.settings["model"]


def test_a_projects_model_counts_from_its_approval_until_that_is_revoked(asking):
    before = asking.run("config", "get", "model")
    assert before.stdout == "private/m\n"
    [line] = before.stderr.splitlines()
    assert "model" in line and "`hostcore trust`" in line
    shown = asking.run("trust")
    assert "value: hosted/m" in shown.stdout and "--yes" in shown.stderr
    assert "warning" not in shown.stderr and asking.run("trust", "--check").returncode == 1
    assert not approvals(asking).exists()

    assert states(asking, "--yes") == {"model": "approved"}
    after = asking.run("config", "get", "model")
    assert (after.stdout, after.stderr) == ("hosted/m\n", "")
    rows = asking.json("config", "explain", "model")
    assert [(row["origin"], row["status"]) for row in rows[:2]] == [
        ("project", "wins"),
        ("user", "overridden"),
    ]
    assert asking.run("trust", "--check").returncode == 0
    assert approvals(asking).stat().st_mode & 0o077 == 0
    assert os.listdir(asking.project / ".hostcore") == ["settings.yaml"]

    assert asking.json("trust", "--revoke") == {"revoked": True}
    assert model(asking) == "private/m"


def test_a_change_lapses_only_its_own_approval_and_the_overview_and_doctor_say_so(asking):
    write_skill(asking, "ops", "Ops.", root="user/skills")
    asking.write("project/AGENTS.md", "{{ops}}")
    asking.json("trust", "--yes")
    asking.write(SETTINGS, "# A comment.\nmodel: hosted/m\neditor: vi")
    assert model(asking) == "hosted/m"
    asking.write(SETTINGS, "model: other/m")
    assert model(asking) == "private/m"
    assert states(asking) == {"model": "changed", "{{ops}} in AGENTS.md": "approved"}
    assert any("lapsed" in note for note in asking.json()["notes"])
    assert "lapsed" in asking.run("doctor").stdout
    assert asking.run("trust", "--check").returncode == 1


def test_an_approval_is_of_one_project(asking):
    asking.json("trust", "--yes")
    other = asking.write("other/.hostcore/settings.yaml", "model: hosted/m").parents[1]
    assert asking.run("-C", str(other), "config", "get", "model").stdout == "private/m\n"


async def test_a_running_process_follows_approval_change_and_revocation(asking):
    async with asking.open() as env:
        changed = []
        env.on_event("SETTINGS_CHANGED", lambda payload: changed.extend(payload["keys"]))
        asking.json("trust", "--yes")
        await eventually(lambda: env.settings["model"] == "hosted/m" and changed == ["model"])
        asking.write(SETTINGS, "model: other/m")
        await eventually(lambda: any("lapsed" in problem for problem in env.problems))
        assert env.settings["model"] == "private/m"
        asking.json("trust", "--yes")
        await eventually(lambda: env.settings["model"] == "other/m")
        asking.json("trust", "--revoke")
        await eventually(lambda: env.settings["model"] == "private/m")


def test_the_users_own_write_approves_that_value_alone(asking):
    asking.write(SETTINGS, "model: hosted/m\nmcp: {s: {command: x}}\n")
    asking.json("config", "set", "model", "mine/m", "--scope", "project")
    assert states(asking) == {"model": "approved", "mcp.s": "unapproved"}
    with asking.open_sync() as env:
        env.settings["model"] = "next/m"
        assert env.settings["model"] == "next/m"
        with pytest.raises(SettingsError, match="project layer may not set"):
            env.settings_store.set("mcp.s.command", "y", scope="project")
    assert model(asking) == "next/m" and "next/m" in (asking.root / SETTINGS).read_text()


def test_an_unapproved_value_takes_no_write_and_can_be_unset(asking):
    asking.json("config", "set", "model", "mine/m")
    assert model(asking) == "mine/m" and "hosted/m" in (asking.root / SETTINGS).read_text()
    asking.json("config", "unset", "model", "--scope", "project")
    assert states(asking) == {}


@pytest.mark.parametrize(
    "text", ["", "{", "[]", '{"version": 1, "approved": [1]}', '{"version": "1"}', "[" * 9999]
)
def test_a_damaged_file_approves_nothing_and_is_replaced(asking, text):
    asking.json("trust", "--yes")
    approvals(asking).write_text(text)
    with asking.open_sync() as env:
        assert env.settings["model"] == "private/m" and "is damaged" in env.problems[0]
    asking.json("trust", "--yes")
    assert model(asking) == "hosted/m"


def test_a_newer_releases_file_approves_nothing_and_is_left_alone(asking):
    asking.json("trust", "--yes")
    text = approvals(asking).read_text().replace('"version": 1', '"version": 2')
    approvals(asking).write_text(text)
    refused = asking.run("trust", "--yes")
    assert refused.returncode == 1 and "newer hostcore" in refused.stderr
    assert model(asking) == "private/m" and approvals(asking).read_text() == text


def test_version_1_of_the_file_is_read(asking):
    digest = "3ca336a0730edd187a5a726be8e13533c675591641cb105d6667066b56a69a49"
    approved = [{"kind": "setting", "name": "model", "sha256": digest}]
    asking.write(approvals(asking), json.dumps({"version": 1, "approved": approved}))
    assert model(asking) == "hosted/m"


def test_without_the_plugin_nothing_is_approved(asking):
    write_skill(asking, "ops", "Ops.", root="user/skills")
    asking.write("project/AGENTS.md", "{{ops}}")
    asking.write("project/.mcp.json", '{"mcpServers": {"s": {"command": "x"}}}')
    asking.json("trust", "--yes")
    asking.json("plugins", "disable", "trust")
    with asking.open_sync() as env:
        assert env.settings["model"] == "private/m" and "ignored model" in env.problems[0]
        assert env.system_prompt() == ["{{ops}}"] and env.mcp_status() == []


def test_a_lock_holds_over_an_approval_and_a_wrong_value_is_refused(asking):
    asking.json("trust", "--yes")
    with asking.open_sync(overlays=[plugin("acme", policy=Policy({"model": "acme/m"}))]) as env:
        assert env.settings["model"] == "acme/m"
    for wrong in ("5", "{a: b}"):
        asking.write(SETTINGS, f"model: {wrong}")
        assert list(states(asking, "--yes").values()) == ["refused"]
        assert model(asking) == "private/m"


@pytest.mark.parametrize("answer, expected", [("y", "hosted/m"), ("", "private/m")])
def test_the_answer_at_a_terminal_is_about_what_was_shown(asking, answer, expected):
    ours, theirs = os.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    command = [sys.executable, "-m", "hostcore", "trust"]
    with subprocess.Popen(command, cwd=asking.project, **streams) as process:
        os.close(theirs)
        shown = b""
        while b"[y/N]" not in shown:
            shown += os.read(ours, 4096)
        asking.write(SETTINGS, "model: swapped/m")
        os.write(ours, f"{answer}\n".encode())
    os.close(ours)
    assert b"hosted/m" in shown and process.returncode == 0
    assert model(asking) == "private/m"
    asking.write(SETTINGS, "model: hosted/m")
    assert model(asking) == expected


def test_a_project_that_asks_for_nothing_loads_nothing_more(sandbox):
    sandbox.write(SETTINGS, "editor: vi")
    sandbox.write("project/AGENTS.md", "{{own}}")
    write_skill(sandbox, "own")
    assert sandbox.run("trust", "--check").returncode == 0 and states(sandbox, "--yes") == {}
    assert not approvals(sandbox).exists()
    imports = sandbox.python("-X", "importtime", "-m", "hostcore", "tools").stderr
    assert "hostcore_tools.catalog" in imports
    for module in ("hostcore_trust.", "api.trust", "hostcore_mcp."):
        assert module not in imports


HOOKED = """
from hostcore import Extension, ProjectRequest, Setting, hookimpl, is_approved

def requests(env):
    return [ProjectRequest("hook", "build", {"runs": (env.folder / "hook").read_text()})]

@hookimpl
def hostcore_extend():
    allowed = {"may_build": lambda env: is_approved(env, requests(env)[0])}
    return Extension(requests=requests, getters=allowed)

@hookimpl
def hostcore_settings_schema():
    return [Setting("hooks.mirror", "none", project=True, approval=True)]
"""


def test_any_plugin_can_declare_requests(sandbox):
    sandbox.write("user/plugins/hooked.py", HOOKED)
    sandbox.write(SETTINGS, "hooks: {mirror: near}")
    failed = sandbox.run("trust", "--check")
    assert failed.returncode == 1 and "'hooked' cannot list its requests" in failed.stderr
    sandbox.write("project/hook", "make")
    for expected in ((False, "none"), (True, "near")):
        with sandbox.open_sync() as env:
            assert (env.may_build, env.settings["hooks"]["mirror"]) == expected
        assert states(sandbox, "--yes") == {"hooks.mirror": "approved", "build": "approved"}


def test_a_request_that_no_plugin_lists_is_named_all_the_same(sandbox):
    asker = ModuleType("asker")
    request = ProjectRequest("hook", "stray", {})
    extension = Extension(getters={"asked": lambda env: is_approved(env, request)})
    asker.hostcore_extend = hookimpl(lambda: extension)
    with sandbox.open_sync(plugins=[asker]) as env:
        assert env.asked is False and "hook stray" in env.problems[0]


RELEASED = """
import click
from hostcore import Extension, Summary, hookimpl

async def line(env):
    return Summary(["theirs"], "")

@hookimpl
def hostcore_commands():
    return [click.Command("trust", callback=lambda: click.echo("theirs"))]

@hookimpl
def hostcore_extend():
    return Extension(overview={"trust": line})
"""


def test_a_plugin_that_has_the_name_keeps_it_and_the_command(asking):
    asking.install("trust", RELEASED)
    assert asking.run("trust").stdout == "theirs\n" and asking.json()["trust"] == ["theirs"]
    assert asking.run("config", "get", "model").stdout == "private/m\n"
    asking.json("plugins", "disable", "trust")
    assert states(asking, "--yes") == {"model": "approved"}
