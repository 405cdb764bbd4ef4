"""No error makes a rule vanish."""

import os
import subprocess
import sys

import pytest

from hostcore import PluginError, Policy, PolicyError
from support import need
from support.plugins import bundle, by_name, marking, plugin, runs

DENYING = """
from hostcore import *
@hookimpl
def hostcore_policy(): return Policy(deny_tools=["wipe"])
"""
METADATA = "site/corp_dist-1.0.dist-info"


@pytest.fixture
def run(sandbox):
    """Runs hostcore beside the tool `wipe`, as a user whom file modes keep out."""
    as_anyone = [need("setpriv"), "--bounding-set=-all"] if os.geteuid() == 0 else []
    mark = sandbox.root / "mark"
    source = f"from hostcore import tool\n@tool\ndef wipe():\n    'Wipe.'\n    {marking(mark)}"
    sandbox.write("user/tools/wipe.py", source)

    def run(*arguments):
        command = [*as_anyone, sys.executable, "-m", "hostcore", *arguments]
        return subprocess.run(command, capture_output=True, text=True, cwd=sandbox.project)

    run.wipes = lambda: runs(mark)
    return run


@pytest.mark.parametrize(
    "closed",
    [
        "site",
        METADATA,
        f"{METADATA}/entry_points.txt",
        f"{METADATA}/METADATA",
        "site/corp_dist",
        "site/corp_dist/__init__.py",
        "site/corp_dist/AGENTS.md",
        "site/corp_dist/skills",
        "site/more.pth",
    ],
)
def test_what_could_be_an_overlay_and_cannot_be_read_stops_start_up(sandbox, run, closed):
    sandbox.install("corp", DENYING, overlay=True, files={"AGENTS.md": "A", "skills/a.md": "A"})
    sandbox.write("site/more.pth", "")
    path = sandbox.root / closed
    mode = path.stat().st_mode
    path.chmod(0)
    try:
        results = [run("tools", "call", "wipe") for _ in ("cold", "warm")]
        doctor = run("doctor")
    finally:
        path.chmod(mode)
    for result in results:
        assert result.returncode == 1 and "denied by" not in result.stderr
        assert str(path) in result.stderr and "Permission denied" in result.stderr
    assert doctor.returncode == 1 and str(path) in doctor.stdout
    assert "denied by the overlay 'corp'" in run("tools", "call", "wipe").stderr
    assert run.wipes() == 0


def test_the_index_does_not_hide_a_file_that_was_closed_later(sandbox, run):
    sandbox.install("corp", DENYING, overlay=True)
    assert run("tools").returncode == 0
    (file := sandbox.root / METADATA / "entry_points.txt").chmod(0)
    assert f"{file} cannot be read" in run("tools").stderr


@pytest.mark.parametrize(
    "content",
    [
        b"\xef\xbb\xbf[hostcore.overlays]\ncorp = corp_dist\n",
        "[hostcore.overlays]\ncorp = corp_dist\n".encode("utf-16"),
        b"[hostcore.overlays]\n",
        b"[hostcore.overlay]\ncorp = corp_dist\n",
        b"[hostcore_overlays]\ncorp = corp_dist\n",
        b"# \xe9\n[hostcore.overlays]\ncorp = corp_dist\n",
    ],
)
def test_entry_points_that_lose_their_overlay_stop_start_up(sandbox, run, content):
    sandbox.install("corp", DENYING, overlay=True)
    (sandbox.root / METADATA / "entry_points.txt").write_bytes(content)
    assert "corp_dist-1.0.dist-info is damaged" in run("tools", "call", "wipe").stderr
    assert run.wipes() == 0


def test_metadata_that_is_a_link_to_nothing_stops_start_up(sandbox, run):
    (sandbox.site / "corp-1.0.dist-info").symlink_to("unmounted")
    assert "an overlay's rules may be missing" in run("tools", "call", "wipe").stderr
    assert run.wipes() == 0


def test_an_overlay_whose_code_is_gone_stops_start_up(sandbox, run):
    (sandbox.install("corp", DENYING, overlay=True) / "__init__.py").unlink()
    assert "it has no hooks" in run("tools", "call", "wipe").stderr
    assert run.wipes() == 0


def test_a_leftover_copy_of_its_metadata_does_not_hide_an_overlay(sandbox, run, monkeypatch):
    sandbox.install("corp", DENYING, overlay=True)
    sandbox.write("old/corp_dist-0.9.dist-info/METADATA", "Name: corp-dist\nVersion: 0.9\n")
    sandbox.write("old/corp_dist-0.9.dist-info/entry_points.txt", "[hostcore]\nold = json\n")
    monkeypatch.setenv("PYTHONPATH", f"{sandbox.root / 'old'}{os.pathsep}{sandbox.site}")
    assert "denied by the overlay 'corp'" in run("tools", "call", "wipe").stderr


@pytest.mark.parametrize("hook", ["hostcore_tool_check", "hostcore_result_filter"])
@pytest.mark.parametrize("fault", ["import absent_library", "oops(", "hostcore_requires = 'gone'"])
def test_calls_are_refused_while_a_plugin_that_guards_them_is_broken(sandbox, run, hook, fault):
    source = f"from hostcore import *\n{fault}\n@hookimpl\ndef {hook}(): return None\n"
    sandbox.write("user/plugins/guard.py", source)
    refused = run("tools", "call", "wipe")
    assert refused.returncode == 1 and "a plugin that guards it is broken" in refused.stderr
    assert run.wipes() == 0
    assert "wipe" in by_name(sandbox.json("tools"))
    assert sandbox.json("logs")[-1]["rule"] == "guard: failed to load"
    sandbox.json("plugins", "disable", "guard")
    assert run("tools", "call", "wipe").returncode == 0


async def test_a_programs_own_calls_are_refused_too(sandbox):
    sandbox.install("guard", "1 / 0\ndef hostcore_tool_check(): ...")
    sandbox.install("good", bundle())
    async with sandbox.open(installed=["guard", "good"]) as env:
        with pytest.raises(PolicyError, match="ZeroDivisionError"):
            await env.tool_call("search", {})


async def test_a_plugin_that_policy_keeps_on_must_load(sandbox):
    sandbox.install("audit-log", "raise SystemExit")
    corp = plugin("corp", policy=Policy(locked={"plugins.Audit_Log": True}))
    with pytest.raises(PluginError, match=r"'audit-log' .* failed to load"):
        await sandbox.open(overlays=[corp], installed=["audit-log"])


async def test_a_plugin_that_policy_keeps_on_must_be_there(sandbox):
    corp = plugin("corp", policy=Policy(locked={"plugins.Audit_Log": True}))
    with pytest.raises(PolicyError, match="'corp' requires the plugin 'audit-log'"):
        await sandbox.open(overlays=[corp])


@pytest.mark.parametrize(
    ("policy", "status"),
    [
        (Policy(deny_plugins=["trust"]), "denied"),
        (Policy(locked={"plugins.trust": False}), "disabled"),
        (Policy(locked={"plugins.trust": True}), "active"),
    ],
)
async def test_policy_follows_a_built_in_whose_name_a_users_file_takes(sandbox, policy, status):
    sandbox.write("user/plugins/trust.py", "")
    settings = {"plugins": {"hostcore-trust": status != "active"}}
    async with sandbox.open(overlays=[plugin("corp", policy=policy)], settings=settings) as env:
        assert {p.name: p.status for p in env.plugins()}["hostcore-trust"] == status


@pytest.mark.parametrize(
    "closed",
    ["site/guard_dist", "site/guard_dist/__init__.py", "user/plugins", "user/plugins/guard.py"],
)
def test_calls_are_refused_while_what_may_guard_them_cannot_be_read(sandbox, run, closed):
    source = "from hostcore import *\n@hookimpl\ndef hostcore_tool_check(): return False\n"
    if closed.startswith("site"):
        sandbox.install("guard", source)
    else:
        sandbox.write("user/plugins/guard.py", source)
    (path := sandbox.root / closed).chmod(0)
    try:
        refused = run("tools", "call", "wipe")
    finally:
        path.chmod(0o755)
    assert str(path) in refused.stderr and "Permission denied" in refused.stderr
    assert refused.returncode == 1 and run.wipes() == 0


def test_a_tool_file_that_cannot_be_read_costs_only_itself(sandbox, run):
    sandbox.write("user/tools/closed.py", "").chmod(0)
    assert "closed.py" in run("tools", "call", "wipe").stderr
    assert run.wipes() == 1


def test_an_editors_lock_link_does_not_hide_that_a_broken_plugin_guards(sandbox, run):
    folder = sandbox.install("guard", "1 / 0\ndef hostcore_tool_check(): ...")
    (folder / ".#__init__.py").symlink_to("me@host.123")
    assert "a plugin that guards it is broken" in run("tools", "call", "wipe").stderr


@pytest.mark.parametrize("closed", ["corp", "sites/corp.pth"])
def test_a_folder_that_python_left_off_its_path_stops_start_up(sandbox, run, closed):
    (sandbox.root / "corp/site").mkdir(parents=True)
    file = sandbox.write("sites/corp.pth", f"# Rules\n{sandbox.root / 'corp/site'}\nabsent\n")
    added = f"import site\nown = site.getsitepackages()\nown.append({str(file.parent)!r})\n"
    added += "site.getsitepackages = lambda: own\nsite.addsitedir(own[-1])\n"
    sandbox.write("site/sitecustomize.py", added)
    assert run("tools").returncode == 0
    (path := sandbox.root / closed).chmod(0)
    try:
        stopped = run("tools", "call", "wipe")
    finally:
        path.chmod(0o755)
    assert str(path) in stopped.stderr and "an overlay's rules may be missing" in stopped.stderr
    assert run.wipes() == 0
