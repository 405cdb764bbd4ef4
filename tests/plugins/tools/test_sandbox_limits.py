"""The sandbox's limits, and the systems that it runs on."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from hostcore import ToolFailedError, ToolRefusedError
from hostcore_tools.sandbox import limits
from support import need
from support.confined import contents, succeeding, tool_files, tree  # noqa: F401
from support.manual import CHECKOUT

LIMITS = {"memory_mb": 200, "processes": 20, "files_mb": 8}
HOG = f"{sys.executable} -c 'import time; a = b\"a\" * 80_000_000; time.sleep(60)'"
EXCESSES = [
    ("memory_mb", f"for n in 1 2 3 4; do {HOG} & done; wait"),
    ("processes", "for n in $(seq 60); do sleep 60 & done; sleep 60"),
    ("files_mb", "head -c 100M /dev/zero > big"),
    ("files_mb", "head -c 5M /dev/zero | tee /tmp/a > /dev/shm/a"),
    ("files_mb", "truncate -s 1G sparse"),
    ("files_mb", "seq 5000 | xargs touch"),
]


@pytest.fixture(autouse=True)
def limited(sandbox):
    sandbox.write("user/settings.yaml", json.dumps({"sandbox": LIMITS}))


@pytest.mark.parametrize(("setting", "script"), EXCESSES)
async def test_a_call_over_a_limit_is_stopped_and_changes_nothing(sandbox, env, setting, script):
    with pytest.raises(ToolFailedError, match=rf"`sandbox\.{setting}`\. Nothing in the project"):
        await env.tool_call("sh", {"script": f"touch made; {script}"})
    assert tree(sandbox.project) == []


async def test_a_read_only_call_is_limited_too(env):
    with pytest.raises(ToolFailedError, match="more than 20 processes"):
        await env.tool_call("look", {"script": EXCESSES[1][1]})


async def test_one_allocation_over_the_limit_fails_at_once(env):
    with pytest.raises(ToolFailedError, match=r"MemoryError.*sandbox\.memory_mb"):
        await env.tool_call("py", {"code": "bytes(300_000_000)"})
    assert not await succeeding(env, "ulimit -d unlimited", "touch /dev/file")


async def test_the_kernel_bounds_processes_between_two_measurements(env, monkeypatch):
    if limits.kernel() < ((5, 14) if os.getuid() else (6, 14)):
        pytest.skip("this kernel has no such bound")
    monkeypatch.setattr(limits, "_INTERVAL", 600)
    code = "for _ in range(400): os.posix_spawnp('sleep', ['sleep', '60'], {})"
    with pytest.raises(ToolFailedError, match="BlockingIOError"):
        await env.tool_call("py", {"code": code})


async def test_memory_that_processes_share_counts_once(env, monkeypatch):
    monkeypatch.setattr(limits, "_INTERVAL", 0.0005)  # So that it measures while they fork and end.
    code = """import time
data = b"a" * 80_000_000
for _ in range(5):
    if not os.fork():
        time.sleep(60)
time.sleep(0.1)"""
    for _ in range(3):
        assert await env.tool_call("py", {"code": code}) is None


async def test_zero_is_no_limit_and_a_project_cannot_set_it(sandbox):
    sandbox.write("project/.hostcore/settings.yaml", "sandbox: {files_mb: 0}")
    args = {"script": "head -c 30M /dev/zero > /tmp/big && sleep 0.1 && echo done"}
    async with sandbox.open(strict=False) as env:
        with pytest.raises(ToolFailedError, match="files_mb"):
            await env.tool_call("sh", args)
    async with sandbox.open(strict=False, settings={"sandbox": dict.fromkeys(LIMITS, 0)}) as env:
        assert await env.tool_call("sh", args) == "done\n"


def call_under(wrapper, sandbox, script, tool="sh"):
    command = [
        sys.executable,
        "-m",
        "hostcore",
        "tools",
        "call",
        tool,
        json.dumps({"script": script}),
    ]
    done = subprocess.run([*wrapper, *command], cwd=sandbox.project, capture_output=True, text=True)
    return " ".join((done.stdout + done.stderr).split())


def test_a_project_that_takes_no_layer_is_only_read(sandbox):
    sandbox.write("project/volume/hidden", "")
    mount = f'{need("mount")} -t tmpfs none volume; echo mounted > volume/file; exec "$@"'
    wrapper = [need("unshare"), "--map-root-user", "--mount", "sh", "-c", mount, "sh"]
    assert "nothing mounted inside it" in call_under(wrapper, sandbox, "touch ran")
    assert call_under(wrapper, sandbox, "cat volume/file; touch ran", "look") == "mounted"
    assert tree(sandbox.project) == ["volume", "volume/hidden"]


async def test_a_project_of_another_group_is_only_read(sandbox, env, monkeypatch):
    sandbox.project.chmod(0o2775)
    assert await succeeding(env, "touch mine")
    monkeypatch.setattr(os, "getgid", lambda: sandbox.project.stat().st_gid + 1)
    with pytest.raises(ToolRefusedError, match="newgrp"):
        await env.tool_call("sh", {"script": "touch ran"})
    assert await succeeding(env, "cat mine", tool="look")


def as_nobody(sandbox):
    """A command's prefix. Folders that only root may enter show it just what it needs."""
    needed = [Path(sys.base_prefix), Path(sys.prefix), CHECKOUT, sandbox.root]
    closed = {above for path in needed for above in path.parents if not above.stat().st_mode & 1}
    words = [need("bwrap"), "--dev-bind", "/", "/"]
    words += [word for folder in sorted(closed) for word in ("--tmpfs", folder)]
    for path in needed:
        words += ["--dir", path.parent, "--bind", path, path]
    subprocess.run(["chown", "-R", "65534:65534", sandbox.root], check=True)
    return [*words, need("setpriv"), "--reuid=65534", "--regid=65534", "--clear-groups"]


def test_an_ordinary_user_has_the_same_sandbox(sandbox):
    for file in (".env", "a/old", "b/old", "edited"):
        sandbox.write(f"project/{file}", "old")
    wrapper = [] if os.getuid() else as_nobody(sandbox)
    script = """id -u; cat .env; echo new > edited; mv a c; rm -r b; mkdir -p b/shut
        touch b/shut/file b/AGENTS.md; chmod 0 b/shut/file; chmod 500 b/shut"""
    said = call_under(wrapper, sandbox, script)
    assert "trust it: b/AGENTS.md." in said and said.endswith(f"gave: {os.getuid() or 65534}")
    assert tree(sandbox.project) == [".env", "b", "b/shut", "b/shut/file", "c", "c/old", "edited"]
    assert (sandbox.project / "edited").read_text() == "new\n"
    for setting, script in EXCESSES[:3]:
        assert f"sandbox.{setting}" in call_under(wrapper, sandbox, script)
