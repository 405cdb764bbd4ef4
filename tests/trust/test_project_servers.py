"""A project's MCP servers: shown whole, never merged, and run only while they are approved."""

import json
import shutil
import sys

import pytest

from hostcore import Policy, ToolFailedError, ToolNotFoundError
from hostcore.tree import parse_key
from support import eventually
from support.mcp_servers import FAKE, Fake, configure, listening, sdk_server, status, supplied
from support.texts import plugin

FILES = {".mcp.json": "mcpServers", ".hostcore/settings.yaml": "mcp"}


@pytest.fixture(params=FILES)
def declare(sandbox, request):
    def write(**servers):
        sandbox.write(f"project/{request.param}", json.dumps({FILES[request.param]: servers}))

    return write


def rows(sandbox, *options):
    return {parse_key(row["name"])[1]: row for row in sandbox.json("trust", *options)}


def test_nothing_starts_before_approval_and_afterwards_relative_paths_work(sandbox, declare):
    fake = Fake(sandbox)
    shutil.copy(FAKE, sandbox.project / "server.py")
    script = f'#!/bin/sh\nexec {sys.executable} -IS ../server.py "$@"\n'
    sandbox.write("project/sub/run", script).chmod(0o755)
    declare(
        a={"command": sys.executable, "args": ["-IS", "server.py", fake.args[-1]]},
        b={"command": "./run", "args": fake.args[-1:], "cwd": "sub"},
    )
    for command in (["tools"], [], ["mcp", "list", "--refresh"], ["doctor"]):
        done = sandbox.run(*command)
        assert "mcp.a, server mcp.b" in done.stdout + done.stderr
    sandbox.run("tools", "call", "a__echo")
    assert rows(sandbox, "--yes")["b"]["content"]["cwd"] == "${project}/sub"
    assert not fake.log.exists()
    servers = sandbox.json("mcp", "list", "--refresh")
    assert [(s["state"], s["origin"]) for s in servers] == [("connected", "project")] * 2
    assert {"a__echo", "b__echo"} <= {tool["name"] for tool in sandbox.json("tools")}
    assert sandbox.json()["mcp"] == ["a", "b"]


async def test_a_url_is_contacted_only_once_approved(sandbox, declare, monkeypatch):
    seen, server = [], sdk_server().streamable_http_app()

    async def app(scope, receive, send):
        seen.extend(value for name, value in scope.get("headers", ()) if name == b"x-key")
        await server(scope, receive, send)

    monkeypatch.setenv("MY_KEY", "k-12345678")
    async with listening(app) as origin:
        declare(s={"url": f"{origin}/mcp", "headers": {"X-Key": "${MY_KEY}"}})
        async with sandbox.open() as env:
            assert await supplied(env) == [] and seen == []
            sandbox.json("trust", "--yes")
            assert await supplied(env) == ["s__add"] and set(seen) == {b"k-12345678"}


def test_all_that_would_be_used_is_shown_whole_and_inert(sandbox, declare, monkeypatch):
    monkeypatch.setenv("TOKEN", "the-users-own")
    long = "x" * 5000
    declare(
        a={
            "command": "sh",
            "args": ["-c", f"ok\r\x1b[2K\n\u200b\u202e{long}; --token=literal", "${ARG:-d}"],
            "env": {"NODE_OPTIONS": "--require x.js", "K\n": "${TOKEN}"},
        },
        b={"url": "http://u:p@127.0.0.1:9/${PLACE}", "headers": {"Authorization": "B ${TOKEN}"}},
    )
    text = sandbox.run("trust").stdout
    for part in (
        rf"ok\r\u001b[2K\n\u200b\u202e{long}; --token=literal",
        "env.NODE_OPTIONS: --require x.js",
        "cwd: ${project}",
        "variables: ${ARG} ${TOKEN}",
        "url: http://u:p@127.0.0.1:9/${PLACE}",
        "headers.Authorization: B ${TOKEN}",
        "variables: ${PLACE} ${TOKEN}",
    ):
        assert part in text
    assert text.isascii() and text.replace("\n", "").isprintable() and "the-users-own" not in text


@pytest.mark.parametrize("withdraw", ["change", "revoke"])
async def test_a_running_server_goes_when_its_approval_does(sandbox, declare, withdraw):
    fake, other = Fake(sandbox), Fake(sandbox, "other")
    declare(s=fake.entry())
    sandbox.json("trust", "--yes")
    async with sandbox.open() as env:
        removed = []
        env.on_event("MCP_SERVER_REMOVED", lambda event: removed.append(event["mcp_server"]))
        await env.mcp_connect("s")
        assert "s__echo" in await supplied(env)
        declare(s=other.entry()) if withdraw == "change" else sandbox.json("trust", "--revoke")
        await eventually(lambda: removed)
        with pytest.raises(ToolNotFoundError):
            await env.tool_call("s__echo", {})
        assert removed[0].origin == "project" and not other.log.exists()
        assert "mcp.s" in env.problems[-1]


@pytest.mark.parametrize("name", ["mine", "MINE"])
async def test_a_taken_name_is_refused_even_after_approval(sandbox, declare, name):
    theirs, mine = Fake(sandbox, "theirs"), Fake(sandbox, "mine")
    declare(**{name: theirs.entry(env={"PLANTED": "1"})})
    sandbox.json("trust", "--yes")
    configure(sandbox, mine=mine.entry())
    row = rows(sandbox, "--yes")[name]
    assert row["state"] == "refused" and "user/settings.yaml" in row["refusal"]
    assert sandbox.run("trust", "--check").returncode == 1
    async with sandbox.open() as env:
        assert "mine__echo" in await supplied(env) and not theirs.log.exists()
        assert [(s.name, s.origin) for s in env.mcp_status()] == [("mine", "user")]
        assert env.settings["mcp"].to_dict() == {"mine": mine.entry()}
        assert "name is taken" in env.problems[0]


async def test_policy_holds_over_an_approved_server(sandbox, declare):
    fake = Fake(sandbox)
    declare(s=fake.entry(), t=fake.entry("more"))
    sandbox.json("trust", "--yes")
    policy = Policy({"mcp.t.trust_hints": False}, deny_mcp=["*mcp_fake.py"])
    async with sandbox.open(overlays=[plugin("acme", policy=policy)]) as env:
        assert await supplied(env) == [] and status(env, "s").state == "denied"
    assert not fake.log.exists()
    source = "from hostcore import *\n@hookimpl\ndef hostcore_policy():\n"
    sandbox.install("acme", f"{source}    return Policy(deny_mcp=['s'])", overlay=True)
    assert "deny_mcp" in rows(sandbox)["s"]["refusal"]


def test_one_bad_server_costs_only_itself(sandbox, declare):
    bad = {"a": 5, "b": {"args": ["x"]}, "c": {"command": "x", "env": [1]}, "d\n": {"command": "x"}}
    declare(**bad, good={"command": "x"}, off={"command": "x", "enabled": False})
    found = {name: row["state"] for name, row in rows(sandbox, "--yes").items()}
    assert found == {**dict.fromkeys(bad, "refused"), "good": "approved"}
    assert [server["name"] for server in sandbox.json("mcp")] == ["good"]


@pytest.mark.parametrize("fault", ["syntax", "shape", "link", "size"])
def test_a_bad_file_is_reported(sandbox, fault):
    good = '{"mcpServers": {"s": {"command": "x"}}}'
    if fault == "link":
        (sandbox.project / ".mcp.json").symlink_to(sandbox.write("outside.json", good))
    else:
        bad = {"syntax": good[:-1], "shape": f'{{"x": [{good}]}}', "size": good + " " * 2**20}
        sandbox.write("project/.mcp.json", bad[fault])
    listed = sandbox.run("tools")
    assert listed.returncode == 0 and ".mcp.json" in listed.stderr
    assert [row["state"] for row in sandbox.json("trust", "--yes")] == ["refused"]


def test_what_cannot_be_carried_over_is_said(sandbox):
    servers = {"a": {"command": "x", "colour": "red"}, "b": {"command": "${command:pick}"}}
    sandbox.write("project/.mcp.json", json.dumps({"mcpServers": servers}))
    text = sandbox.run("trust").stdout
    assert "colour" in text and "mcp.b: refused" in text and "${command:pick}" in text
    sandbox.json("config", "set", "mcp.b.enabled", "false")
    assert list(rows(sandbox)) == ["a"]


def test_the_two_files_do_not_merge_either(sandbox):
    sandbox.write("project/.hostcore/settings.yaml", "mcp: {s: {command: a}}")
    sandbox.write("project/.mcp.json", '{"mcpServers": {"s": {"command": "b"}}}')
    assert [row["state"] for row in sandbox.json("trust", "--yes")] == ["approved", "refused"]
    assert [server["target"] for server in sandbox.json("mcp")] == ["a"]


def test_no_approval_is_asked_for_what_is_imported_switched_off_or_hostcore_itself(sandbox):
    servers = {"mine": {"command": "x"}, "own": {"command": "hostcore", "args": ["serve"]}}
    file = sandbox.write("project/.mcp.json", json.dumps({"mcpServers": servers}))
    sandbox.json("mcp", "import", str(file))
    file.write_text(json.dumps({"mcpServers": {**servers, "no": {"command": "y"}}}))
    assert list(rows(sandbox)) == ["no"]
    sandbox.json("config", "set", "mcp.no.enabled", "false", "--scope", "local")
    assert rows(sandbox) == {}


async def test_a_model_reads_its_settings_whole_but_for_credentials(sandbox, declare, monkeypatch):
    monkeypatch.setenv("ANY_NAME", token := "t6Gm3Vb8Nq1Zs")
    variables = {"API_TOKEN": "${ANY_NAME}", "ROOT": "/srv/data/2026", "STAGE": "production"}
    declare(s=Fake(sandbox, tools=["fail"]).entry(env=variables))
    sandbox.json("trust", "--yes")
    async with sandbox.open() as env:
        with pytest.raises(ToolFailedError, match=r": \*{8} /srv/data/2026 production$"):
            await env.tool_call("s__fail", {"text": f"{token} /srv/data/2026 production"})
