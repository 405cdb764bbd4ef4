"""A safe call writes and contacts nothing."""

import socket

import pytest

from hostcore import ToolContext, ToolRefusedError
from support.serving import write_skill

SAFE = ToolContext(safe=True)
CALLS = {
    "environment": [{}, {"refresh": True}, {"skip_network": True}],
    "skill_load": [{}, {"name": "review"}],
    "skill_read": [{"name": "review", "path": "notes.md"}],
}


def files_of(sandbox):
    """The project's and the user's files. hostcore's caches and log are elsewhere."""
    paths = [*sandbox.project.rglob("*"), *(sandbox.user / "skills").rglob("*")]
    return {path: path.stat().st_mtime_ns for path in paths}


async def test_no_safe_built_in_writes_or_contacts_anything(sandbox, server):
    write_skill(sandbox, "review").with_name("notes.md").write_text("Notes.")
    with socket.create_server(("127.0.0.1", 0)) as workspace:
        workspace.setblocking(False)
        settings = {"workspace_port": workspace.getsockname()[1], "network_url": server.url}
        async with sandbox.open(settings={"environment": settings}) as env:
            before = files_of(sandbox)
            assert set(await env.tools(safe=True)) == set(CALLS)
            for name, calls in CALLS.items():
                for args in calls:
                    assert await env.tool_call(name, args, SAFE)
            with pytest.raises(ToolRefusedError, match="not read-only"):
                await env.tool_call("environment", {"skip_network": False}, SAFE)
        assert (files_of(sandbox), server.requests) == (before, [])
        with pytest.raises(BlockingIOError):
            workspace.accept()


def test_nor_does_the_command(sandbox, server):
    before = files_of(sandbox)
    result = sandbox.run("tools", "call", "environment", "--safe")
    assert result.returncode == 0 and "3.99.1" in result.stdout
    assert (files_of(sandbox), server.requests) == (before, [])


async def test_the_tool_gives_the_newest_snapshot_and_tests_the_network_if_asked(server, env, file):
    offline = await env.tool_call("environment", {}, SAFE)
    assert offline["network"]["http"]["skipped"]
    assert await env.tool_call("environment", {}, SAFE) == offline
    saved = await env.environment()
    assert saved["network"]["http"]["statusCode"] == 204
    assert await env.tool_call("environment", {}, SAFE) == saved
    await env.tool_call("environment", {"skip_network": False})
    assert len(server.requests) == 2
