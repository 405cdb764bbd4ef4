import asyncio
import subprocess
import sys

import psutil
import pytest

from hostcore import McpError, ToolCancelledError, ToolFailedError, ToolTimeoutError
from support import eventually, wait_until
from support.mcp_servers import Fake, configure, opened, status, supplied


def is_gone(pid):
    try:
        return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


async def test_a_death_is_explained_never_repeated_and_followed_by_a_restart(sandbox):
    fake = Fake(sandbox)
    async with opened(sandbox, s=fake.entry()) as env:
        with pytest.raises(ToolFailedError, match=r"(?s)exited with status 3.*out of luck"):
            await env.tool_call("s__die")
        assert status(env, "s").state == "failed"
        calls = await asyncio.gather(*(env.tool_call("s__echo") for _ in range(5)))
        assert [call.text for call in calls] == ["echo"] * 5
        assert (status(env, "s").state, status(env, "s").reason) == ("connected", None)
    assert (fake.count("call die"), fake.count("start")) == (1, 2)


async def test_a_death_is_noticed_while_a_child_holds_the_output_open(sandbox):
    async with opened(sandbox, s=Fake(sandbox).entry()) as env:
        pids = (await env.tool_call("s__child")).text.split()
        with pytest.raises(ToolFailedError, match="exited with status 3"):
            await env.tool_call("s__die")
        assert all(map(is_gone, pids))


async def test_a_server_that_keeps_crashing_is_started_less_and_less(sandbox):
    fake = Fake(sandbox, crash=str(sandbox.root / "mended"))
    async with opened(sandbox, s=fake.entry()) as env:
        for _ in range(20):
            with pytest.raises(McpError, match=r"(?s)status 1.*cannot open the database") as error:
                await env.tool_call("s__echo")
        assert "tried again in" in str(error.value)
        assert fake.count("start") == 5
        (sandbox.root / "mended").touch()
        assert (await env.mcp_connect("s")).state == "connected"


@pytest.mark.parametrize(("tool", "starts"), [("freeze", 2), ("sleep", 1)])
async def test_after_a_timeout_only_a_stuck_server_is_restarted(sandbox, tool, starts):
    fake = Fake(sandbox)
    async with opened(sandbox, s=fake.entry(timeout=1)) as env:
        with pytest.raises(ToolTimeoutError, match=r"(?s)within 1 s.*thinking hard"):
            await env.tool_call(f"s__{tool}")
        assert (await env.tool_call("s__echo")).text == "echo"
    assert (fake.count(f"call {tool}"), fake.count("start")) == (1, starts)


async def test_junk_is_forgiven_unless_the_settings_say_otherwise(sandbox):
    fake = Fake(sandbox, banner="Listening on stdio")
    async with opened(sandbox, s=fake.entry(ignore_junk=False), lax=fake.entry()) as env:
        assert (await env.tool_call("s__chatty")).text == "chatty"
        slow = asyncio.create_task(env.tool_call("lax__chatty", {"seconds": 3}))
        with pytest.raises(ToolFailedError, match=r"<html>not json.*SIGTERM") as error:
            await env.tool_call("s__junk")
        assert "\x1b" not in str(error.value)
        assert (await env.tool_call("s__echo")).text == "echo"
        assert (await slow).text == "chatty"


async def test_a_mute_server_costs_the_others_nothing_and_is_waited_for_once(sandbox):
    mute = Fake(sandbox, "mute", mute=True)
    servers = {"mute": mute.entry(start_timeout=2), "s": Fake(sandbox, tools=["echo"]).entry()}
    for _ in range(2):
        async with opened(sandbox, **servers) as env:
            assert await supplied(env) == ["s__echo"]
            assert status(env, "mute").state == "failed"
            assert "did not answer within 2 s" in status(env, "mute").reason
    assert mute.count("start") == 1


async def test_a_listing_leaves_a_slow_server_starting_and_its_tools_are_announced(
    sandbox, monkeypatch
):
    monkeypatch.setattr("hostcore_mcp.server._LISTING_WAIT_SECONDS", 1)
    (meeting := sandbox.root / "meeting").mkdir()
    slow, added = Fake(sandbox, tools=["echo"], meeting=str(meeting), quorum=1), []
    async with opened(sandbox, s=slow.entry()) as env:
        env.on_event("TOOL_ADDED", lambda payload: added.append(payload["tool"].name))
        assert await supplied(env) == await supplied(env) == []
        assert status(env, "s").state == "starting"
        (meeting / "go").touch()
        await eventually(lambda: added)
        assert await supplied(env) == added == ["s__echo"]


async def test_servers_start_together_and_only_when_needed(sandbox):
    (meeting := sandbox.root / "meeting").mkdir()
    alone = Fake(sandbox, tools=["echo"])
    waiting = {
        name: Fake(sandbox, tools=["echo"], log=str(meeting / name), meeting=str(meeting), quorum=3)
        for name in "abc"
    }
    async with opened(
        sandbox, s=alone.entry(), **{n: f.entry() for n, f in waiting.items()}
    ) as env:
        await env.tool_call("s__echo")
        assert [server.state for server in env.mcp_status()] == ["connected", *["idle"] * 3]
        assert len(await supplied(env)) == 4
        del env.settings["mcp"]["b"]
        await eventually(lambda: waiting["b"].count("end"))
        assert (await env.tool_call("c__echo")).text == "echo"
    assert [fake.count("end") for fake in (alone, *waiting.values())] == [1] * 4


async def test_closing_stops_calls_and_starts_and_leaves_nothing(sandbox):
    fake, mute, tasks = Fake(sandbox), Fake(sandbox, "mute", mute=True), asyncio.all_tasks()
    async with opened(sandbox, s=fake.entry(), mute=mute.entry()) as env:
        pids = (await env.tool_call("s__child")).text.split()
        call = asyncio.create_task(env.tool_call("s__freeze"))
        start = asyncio.create_task(env.mcp_connect("mute"))
        await eventually(lambda: fake.count("call freeze") and mute.count("start"))
    with pytest.raises(ToolCancelledError):
        await call
    for late in (start, env.mcp_connect("s")):
        with pytest.raises(McpError, match="closed"):
            await late
    assert all(map(is_gone, pids))
    assert asyncio.all_tasks() == tasks


def test_killing_the_host_leaves_neither_the_server_nor_its_child(sandbox):
    configure(sandbox, s=Fake(sandbox).entry())
    script = (
        "from hostcore import Env\n"
        "with Env.open_sync('.') as env:\n"
        "    print(env.tool_call('s__child').text, flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], cwd=sandbox.project, **pipes) as host:
        pids = host.stdout.readline().split()
        assert len(pids) == 2 and not any(map(is_gone, pids))
        host.kill()
    wait_until(lambda: all(map(is_gone, pids)))


def test_a_server_that_is_hostcore_itself_is_refused(sandbox):
    configure(sandbox, me={"command": sys.executable, "args": ["-m", "hostcore", "serve"]})
    listed = sandbox.run("mcp", "list", "--refresh")
    assert listed.returncode == 1
    assert "mcp.me points hostcore at itself" in listed.stderr


async def test_a_url_that_leads_back_is_refused_and_another_envs_is_not(sandbox):
    async with opened(sandbox, s=Fake(sandbox, tools=["echo"]).entry()) as env:
        served = await env.mcp_serve()
        entry = {"url": served.url, "headers": dict(served.headers)}
        async with opened(sandbox, up=entry) as other:
            assert (await other.tool_call("up__s__echo")).text == "echo"
            back = await other.mcp_serve()
            env.settings["mcp"]["me"] = entry
            env.settings["mcp"]["round"] = {"url": back.url, "headers": dict(back.headers)}
            for name in ("me", "round"):
                with pytest.raises(McpError, match="points hostcore at itself"):
                    await env.mcp_connect(name)


async def test_a_call_that_must_list_first_keeps_to_the_servers_timeout(sandbox):
    async with opened(sandbox, s=Fake(sandbox).entry(cache_seconds=0)) as env:
        server = psutil.Process(int((await env.tool_call("s__child")).text.split()[0]))
        env.settings_store.set(("mcp", "s", "timeout"), 0.1, scope="explicit")
        server.suspend()
        with pytest.raises(McpError, match=r"did not answer within 0\.1 s"):
            await env.tool_call("s__echo")
        server.resume()


async def test_a_local_server_needs_the_process_plugin(sandbox):
    settings = {"mcp": {"s": Fake(sandbox).entry()}, "plugins": {"process": False}}
    async with sandbox.open(settings=settings) as env:
        with pytest.raises(McpError, match="hostcore plugins enable process"):
            await env.tool_call("s__echo")


async def test_closing_does_not_wait_for_a_server_that_awaits_an_answer(sandbox):
    fake = Fake(sandbox, asks_last=True)
    async with opened(sandbox, s=fake.entry()) as env:
        await env.tool_call("s__echo", {})
    assert (fake.count("end"), fake.count("waited")) == (1, 0)
