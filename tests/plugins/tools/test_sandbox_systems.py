"""The sandbox where bubblewrap's child may not mount, as under Ubuntu's AppArmor profile."""

import os
import subprocess

import pytest

from hostcore import ToolFailedError, ToolRefusedError
from support import need
from support.confined import during, succeeding, tool_files, tree  # noqa: F401

WITHOUT_CAPABILITIES = """#!/bin/sh
for word; do
    shift
    case $word in
        --cap-add) word=--cap-drop ;;
        --overlay-src) {on_overlay} ;;
    esac
    set -- "$@" "$word"
done
exec {bwrap} "$@"
"""


@pytest.fixture
def restrict(sandbox, monkeypatch):
    def restrict(has_overlay):
        bwrap = need("bwrap")
        if has_overlay and b"--overlay" not in subprocess.check_output([bwrap, "--help"]):
            pytest.skip("this bubblewrap has no overlays")
        on_overlay = ":" if has_overlay else "echo Unknown option >&2; exit 1"
        sandbox.write("bin/bwrap", WITHOUT_CAPABILITIES.format(bwrap=bwrap, on_overlay=on_overlay))
        (sandbox.root / "bin/bwrap").chmod(0o755)
        monkeypatch.setenv("PATH", f"{sandbox.root / 'bin'}:{os.environ['PATH']}")

    for file in (".env", "AGENTS.md", "a/old", "both"):
        sandbox.write(f"project/{file}", "old")
    sandbox.write("user/settings.yaml", "sandbox: {files_mb: 8, processes: 20}")
    return restrict


@pytest.mark.parametrize("has_overlay", [True, False])
async def test_a_call_reads_all_but_secrets_and_writes_only_scratch(
    sandbox, restrict, env, has_overlay
):
    restrict(has_overlay)
    allowed = ["cat both", "touch /tmp/a /dev/shm/a ~/a"]
    assert await succeeding(env, *allowed, "cat .env", "touch new", tool="look") == allowed
    for script in ("head -c 20M /dev/zero > /tmp/a", "for n in $(seq 25); do sleep 60 & done"):
        with pytest.raises(ToolFailedError, match="the limit in the setting"):
            await env.tool_call("look", {"script": f"{script}\nsleep 20"})
    assert tree(env.paths.data / "sandbox") == []


async def test_a_call_writes_through_a_layer(sandbox, restrict, env):
    restrict(has_overlay=True)
    before = tree(sandbox.project)

    def meanwhile():
        assert tree(sandbox.project) == before
        sandbox.write("project/both", "mine")

    script = "mv a b; echo tool >> both; touch b/AGENTS.md; rm AGENTS.md; cat .env; echo done"
    with pytest.raises(ToolFailedError, match=r"it: b/AGENTS\.md\..*call: both\..*\n.*gave: done"):
        await during(env, script, meanwhile)
    assert tree(sandbox.project) == [".env", "AGENTS.md", "b", "b/old", "both"]
    assert (sandbox.project / "both").read_text() == "mine"


async def test_with_no_layer_at_all_a_call_that_may_write_is_refused(sandbox, restrict, env):
    restrict(has_overlay=False)
    with pytest.raises(ToolRefusedError, match=r"bubblewrap 0\.11"):
        await env.tool_call("sh", {"script": "touch ran"})
    assert not (sandbox.project / "ran").exists()


@pytest.mark.parametrize("tool", ["paused", "paused_look"])
async def test_secrets_stay_hidden_when_an_editor_saves_them(sandbox, restrict, env, tool):
    restrict(has_overlay=True)
    secret = sandbox.write("project/.claude/token", "old")
    env.settings_store.set("sandbox.hide", [".claude/token"])

    def save():
        for file in (sandbox.project / ".env", secret):
            sandbox.write("project/saved", "new").replace(file)

    assert await during(env, "", save, "cat .env .claude/token; echo done", tool) == "done\n"
