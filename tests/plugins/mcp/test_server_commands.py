"""The commands for one server, and its log."""

import asyncio
import json
import sys

import pytest

from hostcore import McpError
from hostcore_mcp import logs
from support.mcp_servers import Fake, configure, opened
from support.plugins import by_name

FATAL = "FATAL: DATABASE_URL is not set"


def states(sandbox):
    return {name: row["state"] for name, row in by_name(sandbox.json("mcp", "list")).items()}


@pytest.mark.parametrize(
    "frame",
    [
        "    at run{} (/srv/node_modules/a/lib/index.js:10:5)",
        "#{} /srv/vendor/a/src/Kernel.php(10)",
    ],
)
def test_an_error_has_the_first_lines_and_the_log_has_all(sandbox, frame):
    lines = [FATAL, *map(frame.format, range(90)), "Exiting."]
    fake = Fake(sandbox, crash=str(sandbox.root / "never"), last_words="\n".join(lines))
    configure(sandbox, s=fake.entry())
    assert "No log yet" in sandbox.run("mcp", "logs", "s").stderr
    failed = sandbox.run("mcp", "refresh", "s")
    assert failed.returncode == 1 and lines[45] not in failed.stderr
    assert all(words in failed.stderr for words in (FATAL, "Exiting.", "hostcore mcp logs s"))
    assert "\n".join(lines) in sandbox.run("mcp", "logs", "s").stdout
    (last,) = sandbox.json("mcp", "logs", "s", "-n", "1")["lines"]
    assert last.endswith("It exited with status 1.")


async def test_an_error_has_the_first_line_of_a_very_long_stderr(sandbox):
    code = f"import sys; sys.exit({FATAL!r} + '\\nand more' * 20_000 + '\\nExiting.')"
    async with opened(sandbox, s={"command": sys.executable, "args": ["-c", code]}) as env:
        with pytest.raises(McpError, match=f"(?s){FATAL}.*Exiting"):
            await env.mcp_connect("s")


async def test_credentials_that_only_the_server_knows_are_masked(sandbox):
    lines = {
        "postgres://ada:hunter2@db/app": "postgres://ada:***@db/app",
        "Authorization: Basic YWRhOnB3": "Authorization: Basic ***",
        '{"password": "open sesame", "a": 1}': '{"password": "***", "a": 1}',
        "Server=db;Password=hunter2;": "Server=db;Password=***;",
        r'"{\"token\":\"Zx81kQ0pLm3Vb7Tn\"}"': r'"{\"token\":\"***\"}"',
        "using ghp_" + "a1" * 18: "using ***",
        "password: required, at http://db:5432/a": "password: required, at http://db:5432/a",
    }
    async with opened(sandbox, s=Fake(sandbox, tools=["say"]).entry()) as env:
        await env.tool_call("s__say", {"text": "\n".join(lines)})
    assert "\n".join(lines.values()) in (env.paths.data / "mcp-logs/s.log").read_text()


async def test_a_log_is_masked_private_and_bounded(sandbox, monkeypatch):
    monkeypatch.setattr(logs, "LARGEST_FILE", 20_000)
    monkeypatch.setattr(logs, "_FLUSH_SECONDS", 0)
    secrets = ["sesame-open-1", "first-line-of-key", "second-line-of-key", "Zx81kQ0pLm3Vb7Tn"]
    given = {"SETTING": secrets[0], "PEM": "\n".join(secrets[1:3])}
    async with opened(sandbox, s=Fake(sandbox, tools=["say", "chatty"]).entry(env=given)) as env:
        for _ in range(8):
            await env.tool_call("s__say", {"text": "noise\n" * 1500})
            await asyncio.sleep(0.02)
        for text in (*secrets[:3], f"Authorization: Bearer {secrets[3]}"):
            await env.tool_call("s__say", {"text": f"using {text}"})
        await env.tool_call("s__chatty")
    files = sorted((env.paths.data / "mcp-logs").iterdir())
    text = "".join(file.read_text() for file in files)
    assert [file.stat().st_mode & 0o777 for file in files] == [0o600] * 2 and len(text) <= 40_000
    assert text.count("***") == 4 and not any(secret in text for secret in secrets)
    assert "[stdout] working..." in text


async def test_a_credential_that_is_written_in_pieces_is_masked(sandbox):
    code = "import os,time; os.write(2,b'a sesame-'); time.sleep(.1); os.write(2,b'open-1\\nend')"
    heard = []
    async with sandbox.open() as env:
        given = {"MY_TOKEN": "sesame-open-1"}
        child = await env.spawn(sys.executable, ["-c", code], env=given, on_stderr=heard.append)
        await child.communicate()
    assert heard == ["a ***\n", "end"]


def test_show_starts_nothing_and_refresh_starts_only_one(sandbox):
    one, other = Fake(sandbox, tools=["echo", "die"]), Fake(sandbox, "other")
    entry = one.entry("--token", "hunter22", env={"KEY": "sesame"}, exclude=["die"])
    configure(sandbox, s=entry, other=other.entry())
    assert "hostcore mcp refresh s" in sandbox.run("mcp", "show", "s").stderr
    assert sandbox.run("mcp", "refresh", "s").stdout == "s answers with 1 tool.\n"
    shown = sandbox.json("mcp", "show", "s")
    assert (shown["tool_names"], shown["protocol"]) == (["s__echo"], "2025-11-25")
    said = json.dumps(shown) + sandbox.run("mcp", "show", "s").stdout
    assert "hunter22" not in said and "sesame" not in said and "  s__echo\n" in said
    assert (one.count("start"), other.count("start")) == (1, 0)
    for verb in ("show", "logs", "enable", "disable", "refresh"):
        assert "Did you mean 'other'" in sandbox.run("mcp", verb, "othr").stderr


def test_disable_and_enable_a_server_of_the_users(sandbox):
    configure(sandbox, s=Fake(sandbox).entry(disabled=True))
    assert sandbox.run("mcp", "enable", "s").stdout == "Enabled s.\n"
    assert sandbox.run("mcp", "disable", "s").stdout == "Disabled s.\n"
    assert "hostcore mcp enable s" in sandbox.run("mcp", "refresh", "s").stderr
    assert "already" in sandbox.run("mcp", "disable", "s").stdout
    sandbox.json("mcp", "enable", "s", "--scope", "local")
    assert states(sandbox) == {"s": "idle"}
    assert "still not disabled" in sandbox.run("mcp", "disable", "s", "--scope", "user").stderr


def test_a_projects_server_is_switched_here_alone_and_stays_approved(sandbox):
    declared = json.dumps({"mcpServers": {"s": Fake(sandbox).entry()}})
    file = sandbox.write("project/.mcp.json", declared)
    assert "hostcore trust" in sandbox.run("mcp", "enable", "s").stderr
    assert states(sandbox) == {}
    assert "error: The project's MCP server 's' is not" in sandbox.run("mcp", "show", "s").stderr
    sandbox.json("trust", "--yes")
    sandbox.json("mcp", "refresh", "s")
    assert sandbox.json("mcp", "show", "s")["origin"] == "project"
    sandbox.json("mcp", "disable", "s")
    assert states(sandbox) == {"s": "disabled"}
    assert sandbox.json("mcp", "logs", "s")["lines"]
    assert sandbox.json("-C", str(sandbox.write("other/a", "").parent), "mcp", "list") == []
    sandbox.json("mcp", "enable", "s")
    assert states(sandbox) == {"s": "idle"} and file.read_text() == declared


def test_an_overlays_server_can_be_switched_unless_it_is_locked(sandbox):
    entry = Fake(sandbox).entry()
    locked = {"mcp": {"on": {**entry, "enabled": True}, "off": {**entry, "enabled": False}}}
    source = f"""
        from hostcore import Policy, hookimpl

        @hookimpl
        def hostcore_settings():
            return {{"mcp": {{"free": {entry!r}}}}}

        @hookimpl
        def hostcore_policy():
            return Policy(locked={locked!r})
        """
    sandbox.install("corp", source, overlay=True)
    sandbox.json("mcp", "disable", "free")
    for words in (("disable", "on"), ("enable", "off")):
        refused = sandbox.run("mcp", *words)
        assert refused.returncode and "locked" in refused.stderr and "corp" in refused.stderr
    assert states(sandbox) == {"free": "disabled", "on": "idle", "off": "disabled"}
    sandbox.json("mcp", "enable", "free")
    assert sandbox.json("mcp", "show", "free")["origin"] == "overlay corp"
    assert states(sandbox)["free"] == "idle"
