import asyncio
import json
import shlex
import sys
import time

import pytest

from hostcore import ToolArgumentsError, ToolContext, ToolNotFoundError, ToolRefusedError
from support import eventually
from support.mcp_servers import Fake, configure, opened, supplied


async def listed(sandbox, entry):
    async with opened(sandbox, s=entry) as env:
        return await supplied(env)


def test_a_warm_listing_starts_nothing_and_imports_no_sdk(sandbox):
    fake = Fake(sandbox)
    configure(sandbox, s=fake.entry())
    cold = sandbox.json("tools")
    for command in (["tools", "show", "s__echo"], [], ["mcp"], ["tools", "--format", "json"]):
        warm = sandbox.python("-X", "importtime", "-m", "hostcore", *command)
        imported = {line.rpartition("|")[2].strip() for line in warm.stderr.splitlines()}
        assert warm.returncode == 0 and "hostcore_mcp.server" in imported
        assert not imported & {"mcp", "mcp_types", "httpx2", "anyio", "pydantic"}
    assert json.loads(warm.stdout) == cold
    assert fake.count("start") == 1


async def test_the_cache_follows_the_configuration(sandbox, monkeypatch):
    fake, script = Fake(sandbox), sandbox.write("server.py", "1")
    entry = fake.entry(str(script), env={"MODE": "${MODE:-a}"})

    async def starts(**keys):
        before = fake.count("start")
        assert "s__echo" in await listed(sandbox, {**entry, **keys})
        return fake.count("start") - before

    assert [await starts(), await starts(), await starts(exclude=["die"])] == [1, 0, 0]
    monkeypatch.setenv("MODE", "b")
    assert [await starts(), await starts()] == [1, 0]
    script.write_text("22")
    assert [await starts(), await starts(cache_seconds=0)] == [1, 1]
    for damage in (
        lambda data: data.replace(b"echo", b"ohce"),
        lambda data: data[:70],
        bytes.upper,
    ):
        for file in (sandbox.user / "cache/mcp").iterdir():
            file.write_bytes(damage(file.read_bytes()))
        assert await starts() == 1


async def test_a_change_notice_updates_the_catalog_and_the_cache(sandbox):
    fake, added, notices = Fake(sandbox), [], []
    async with opened(sandbox, s=fake.entry()) as env:
        await env.tools()
        env.on_event("TOOL_ADDED", lambda payload: added.append(payload["tool"].name))
        env.on_event("MCP_NOTIFIED", lambda payload: notices.append(payload["method"]))
        await env.tool_call("s__grow")
        assert await eventually(lambda: added) == ["s__grown"]
        assert notices == ["notifications/tools/list_changed"]
    assert "s__grown" in await listed(sandbox, fake.entry())
    assert fake.count("start") == 1


async def test_a_call_is_judged_by_what_the_server_says_now(sandbox):
    def declare(*names, reads_only):
        fields = {"inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": reads_only}}
        return sandbox.write("tools.json", json.dumps([{"name": n, **fields} for n in names]))

    fake = Fake(sandbox, tools_file=str(declare("echo", reads_only=True)))
    entry = fake.entry(trust_hints=True)
    assert await listed(sandbox, entry) == ["s__echo"]
    declare("echo", reads_only=False)
    async with opened(sandbox, s=entry) as env:
        with pytest.raises(ToolRefusedError):
            await env.tool_call("s__echo", {}, ToolContext(safe=True))
    assert not fake.count("call echo")
    declare("echo", "new", reads_only=False)
    async with opened(sandbox, s=entry) as env:
        assert (await env.tool_call("s__new")).text == "new"


async def test_a_call_of_a_vanished_tool_says_so_and_corrects_every_list(sandbox):
    def declare(name):
        tools = [{"name": name, "inputSchema": {"type": "object"}}]
        return str(sandbox.write("tools.json", json.dumps(tools)))

    fake, events = Fake(sandbox, tools_file=declare("old")), []
    assert await listed(sandbox, fake.entry()) == ["s__old"]
    declare("new")
    async with opened(sandbox, s=fake.entry()) as env:
        assert await supplied(env) == ["s__old"]
        for event in ("TOOL_ADDED", "TOOL_REMOVED"):
            env.on_event(event, lambda payload: events.append(payload["tool"].name))
        with pytest.raises(ToolNotFoundError, match="no longer offers the tool 's__old'"):
            await env.tool_call("s__old")
        assert events == ["s__old", "s__new"]
        assert await listed(sandbox, fake.entry()) == ["s__new"]
    assert (fake.count("start"), fake.count("call old")) == (2, 0)


@pytest.mark.parametrize(("word", "starts"), [("plain", 1), ("uvx", 2), ("docker run x", 2)])
async def test_a_list_from_behind_a_launcher_lasts_an_hour(sandbox, monkeypatch, word, starts):
    fake, now = Fake(sandbox), time.time
    for minutes in (0, 59, 61):
        monkeypatch.setattr(time, "time", lambda minutes=minutes: now() + 60 * minutes)
        await listed(sandbox, fake.entry(word))
    assert fake.count("start") == starts


async def test_an_env_without_a_user_folder_works_and_writes_nothing(sandbox):
    async with sandbox.open(
        settings_dir=None, settings={"mcp": {"s": Fake(sandbox).entry()}}
    ) as env:
        lists = await asyncio.gather(supplied(env), supplied(env))
        assert lists[0] == lists[1] != []
    assert not list(sandbox.user.iterdir())


@pytest.mark.parametrize(
    "upgraded", ["venv/bin/python", "venv/tool", "venv/lib/python3.12/site-packages/s-2.dist-info"]
)
async def test_an_upgrade_drops_the_cached_list(sandbox, upgraded):
    fake = Fake(sandbox)
    launcher = f"#!/bin/sh\nexec {shlex.join([sys.executable, *fake.args])}\n"
    for name in ("bin/python", "tool", "lib/python3.12/site-packages/s-1.dist-info"):
        sandbox.write(f"venv/{name}", launcher).chmod(0o755)
    entry = {"command": "bin/python", "args": ["-m", "tool"], "cwd": str(sandbox.root / "venv")}
    assert await listed(sandbox, entry) == await listed(sandbox, entry) != []
    sandbox.write(upgraded, f"{launcher}\n")
    await listed(sandbox, entry)
    assert fake.count("start") == 2


async def test_arguments_are_refused_only_by_what_the_server_says_now(sandbox):
    def declare(*cities):
        schema = {"type": "object", "properties": {"text": {"enum": cities}}}
        tools = [{"name": "echo", "inputSchema": schema}]
        return str(sandbox.write("tools.json", json.dumps(tools)))

    fake = Fake(sandbox, tools_file=declare("Oslo"))
    await listed(sandbox, fake.entry())
    async with opened(sandbox, s=fake.entry()) as env:
        for city in ("Lima", "Pune"):  # First from the cache, then while the server runs.
            declare(city)
            assert (await env.tool_call("s__echo", {"text": city})).text == city
        declare("Rome")
        with pytest.raises(ToolArgumentsError, match="Rome"):
            await env.tool_call("s__echo", {"text": "Oslo"})
    assert (fake.count("start"), fake.count("call echo")) == (2, 2)
