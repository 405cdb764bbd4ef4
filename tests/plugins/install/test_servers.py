"""An install's MCP servers."""

import asyncio
import json
import sys
from pathlib import Path

from support import eventually
from support.installs import Folder, agent_plugin, fake_server, install
from support.mcp_servers import Fake, configure, status, supplied
from support.serving import on_stdio, tool_names


async def seen_by(env, name="kit"):
    result = await env.tool_call(f"{name}__environment")
    return json.loads(getattr(result, "text", result))


async def test_an_agent_plugin_gets_its_folders_and_nothing_else_filled_in(sandbox, monkeypatch):
    monkeypatch.setenv("TOKEN", "mine")
    sandbox.write("user/settings.yaml", "secrets: {key: {command: [echo, private]}}")
    given = {"DB": "${PLUGIN_DATA}/db", "A": "${TOKEN}", "B": "${secret:key}", "PLUGIN_ROOT": "/"}
    source = Folder(sandbox, "repo", agent_plugin("kit", kit=fake_server(sandbox, env=given)))
    async with sandbox.open() as env:
        assert await supplied(env) == []
        install(sandbox, source)
        assert not (sandbox.root / "fake.log").exists()
        first = await seen_by(env)
        root, data = (Path(first["env"][f"PLUGIN_{name}"]) for name in ("ROOT", "DATA"))
        assert first["cwd"] == str(root) and (root / "plugin.json").exists()
        assert [first["env"][n] for n in ("DB", "A", "B")] == [
            f"{data}/db",
            "${TOKEN}",
            "${secret:key}",
        ]
        (data / "db").write_text("kept")
        source.write({"new.txt": ""})
        sandbox.json("update", "--yes")
        second = (await seen_by(env))["env"]
        assert Path(second["PLUGIN_ROOT"], "new.txt").exists() and second["DB"] == f"{data}/db"
        removed = []
        env.on_event("MCP_SERVER_REMOVED", removed.append)
        assert sandbox.json("uninstall", "kit")["data"] == str(data)
        await eventually(lambda: removed)
        assert await supplied(env) == [] and (data / "db").read_text() == "kept"


async def test_claudes_spellings_and_the_users_own_servers(sandbox, monkeypatch):
    monkeypatch.setenv("TOKEN", "mine")
    given = {"A": "${TOKEN}", "B": "${CLAUDE_PLUGIN_DATA}", "C": "${CLAUDE_PLUGIN_ROOT}"}
    servers = dict.fromkeys(("kit", "Own"), fake_server(sandbox, env=given))
    files = {"server.py": agent_plugin("x")["server.py"]}
    files[".claude-plugin/plugin.json"] = {"name": "kit", "mcpServers": servers}
    configure(sandbox, own=Fake(sandbox).entry())
    assert (
        "Your settings"
        in install(sandbox, Folder(sandbox, "repo", files))["servers"][1]["notes"][0]
    )
    async with sandbox.open() as env:
        got = (await seen_by(env))["env"]
        assert [got[n] for n in "ABC"] == ["mine", got["CLAUDE_PLUGIN_DATA"], got["PLUGIN_ROOT"]]
        assert {s.name: s.origin for s in env.mcp_status()} == {"kit": "kit", "own": "user"}
    assert sandbox.json("mcp", "disable", "kit")["enabled"] is False
    sandbox.json("mcp", "enable", "kit")
    assert {row["name"]: row["state"] for row in sandbox.json("mcp", "list")}["kit"] != "disabled"


async def test_allow_mcp(sandbox, policy):
    policy(
        json.dumps({"allow_mcp": [{"command": [sys.executable, "-IS", "*/kit/server.py", "*"]}]})
    )
    other = fake_server(sandbox, env={"PYTHONSTARTUP": "x"})
    files = agent_plugin("kit", kit=fake_server(sandbox), other=other)
    shown = install(sandbox, Folder(sandbox, "repo", files))["servers"]
    assert shown[0]["notes"] == [] and "allow_mcp" in shown[1]["notes"][0]
    async with sandbox.open() as env:
        assert "installed" not in (await seen_by(env))["cwd"]
        assert status(env, "other").state == "denied"


async def test_a_connected_client_hears_of_an_install(sandbox):
    heard = asyncio.Event()

    async def on_message(message):
        if "tools/list_changed" in repr(message):
            heard.set()

    source = Folder(sandbox, "repo", agent_plugin("kit", kit=fake_server(sandbox)))
    async with on_stdio(sandbox, mode="legacy", message_handler=on_message) as client:
        assert "kit__echo" not in await tool_names(client)
        install(sandbox, source)
        await asyncio.wait_for(heard.wait(), 30)
        assert "kit__echo" in await tool_names(client)


async def test_the_settings_give_a_server_options(sandbox):
    install(sandbox, Folder(sandbox, "repo", agent_plugin("kit", kit=fake_server(sandbox))))
    configure(sandbox, kit={"trust_hints": True, "cwd": "${project}"})
    async with sandbox.open() as env:
        assert (await env.tools())["kit__echo"].safe and status(env, "kit").origin == "kit"
        assert (await seen_by(env))["cwd"] == str(sandbox.project)
        env.settings_store.set("mcp.kit", {})
        assert not (await env.tools())["kit__echo"].safe
    sandbox.run("mcp", "add", "--replace", "kit", "--", "absent-x")
    assert sandbox.json("mcp", "list")[0]["origin"] == "user"
