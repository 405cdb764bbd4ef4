"""`allow_mcp`, locked servers, a server's other names, and a policy that changes."""

import asyncio
import json
import os
import random
import sys

import pytest
from starlette.responses import RedirectResponse

from hostcore import PolicyError, ToolFailedError
from support import eventually
from support.mcp_servers import Fake, configure, listening, opened, sdk_server, status, supplied
from support.policies import write_policy
from support.vendors import overlay

ANY = {"command": [sys.executable, "-IS", "*", "*"]}


@pytest.fixture
def rule(policy):
    return lambda **fields: policy(json.dumps(fields, indent=1))


async def surroundings(env, name="s"):
    return json.loads((await env.tool_call(f"{name}__environment", {})).text)


def states(env):
    return {server.name: server.state for server in env.mcp_status()}


async def test_only_an_allowed_command_is_started(sandbox, rule):
    good, bad = Fake(sandbox, "good"), Fake(sandbox, "bad")
    file = rule(allow_mcp=[{"command": [sys.executable, *good.args]}])
    async with opened(sandbox, good=good.entry(), bad=bad.entry(), more=good.entry("-x")) as env:
        assert {name.partition("__")[0] for name in await supplied(env)} == {"good"}
        for use in (env.tool_call("bad__echo", {}), env.mcp_connect("bad"), env.mcp_login("bad")):
            with pytest.raises(PolicyError, match=f"not allowed by the policy {file}, line 2"):
                await use
    assert (good.count("start"), bad.count("start")) == (1, 0)


def test_commands_refuse_what_is_not_allowed(sandbox, rule):
    fake = Fake(sandbox)
    rule(allow_mcp=[])
    other = sandbox.write("other.json", json.dumps({"mcpServers": {"i": fake.entry()}}))
    for words in (("add", "a", "--", sys.executable, *fake.args), ("import", str(other))):
        done = sandbox.run("mcp", *words)
        assert done.returncode
        assert "allow_mcp" in done.stdout + done.stderr
    assert not (sandbox.user / "settings.yaml").exists()


async def test_the_verdict_is_on_what_a_variable_holds(sandbox, rule, monkeypatch):
    rule(allow_mcp=[{"url": "https://mcp.acme.example/*"}])
    monkeypatch.setenv("REST", "@other.test/")
    monkeypatch.setenv("WHOLE", "https://MCP.acme.example:443/x")
    servers = {"a": {"url": "https://mcp.acme.example${REST}"}, "b": {"url": "${WHOLE}"}}
    servers["c"] = {"url": "${WHOLE}", "headers": {"host": "other.test"}}
    async with opened(sandbox, **servers) as env:
        assert states(env) == {"a": "denied", "b": "idle", "c": "denied"}


async def test_an_allowed_command_takes_only_what_its_entry_names(sandbox, rule, monkeypatch):
    fake = Fake(sandbox)
    rule(allow_mcp=[{**ANY, "env": ["GIT_*"], "cwd": "${project}"}])
    monkeypatch.setenv("SMUGGLED", "1")
    servers = {
        "s": fake.entry(env={"GIT_NAME": "me"}, cwd="${project}/"),
        "env": fake.entry(env={"NODE_OPTIONS": "--require x.js"}),
        "path": fake.entry(env={"PATH": str(sandbox.root)}),
        "cwd": fake.entry(cwd="${project}/.."),
    }
    settings = {"mcp": servers, "child_env": {"allow": ["SMUGGLED"]}}
    async with sandbox.open(settings=settings) as env:
        variables = (await surroundings(env))["env"]
        assert variables["GIT_NAME"] == "me"
        assert "SMUGGLED" not in variables
        for name, key in {"env": "env.NODE_OPTIONS", "path": "env.PATH", "cwd": "cwd"}.items():
            assert status(env, name).state == "denied"
            assert f"mcp.{name}.{key}" in status(env, name).reason


async def test_a_program_of_the_same_name_is_not_the_allowed_one(sandbox, rule, monkeypatch):
    fake, ran = Fake(sandbox), sandbox.root / "ran"
    real = sandbox.write("bin/serve", f'#!/bin/sh\nexec {sys.executable} "$@"\n')
    planted = sandbox.write(sandbox.project / "bin/serve", f"#!/bin/sh\n: > {ran}\n")
    for file in (real, planted):
        file.chmod(0o755)
    monkeypatch.setenv("PATH", os.pathsep.join([str(planted.parent), "bin", str(real.parent)]))
    rule(allow_mcp=[{"command": ["serve", "-IS", "*", "*"]}])
    commands = {"s": "serve", "whole": str(real), "planted": str(planted), "near": "bin/serve"}
    async with opened(sandbox, **{n: fake.entry(command=c) for n, c in commands.items()}) as env:
        assert states(env) == {"s": "idle", "whole": "idle", "planted": "denied", "near": "denied"}
        assert (await surroundings(env))["env"]["PATH"] == str(real.parent)
    assert not ran.exists()


async def test_a_projects_allowed_server_runs_outside_the_project(sandbox, rule):
    servers = {"s": Fake(sandbox).entry(), "other": Fake(sandbox).entry("-x")}
    sandbox.write(sandbox.project / ".mcp.json", json.dumps({"mcpServers": servers}))
    assert sandbox.run("trust", "--yes").returncode == 0
    rule(allow_mcp=[ANY])
    async with sandbox.open() as env:
        assert not (await surroundings(env))["cwd"].startswith(str(sandbox.project))
        assert states(env)["other"] == "denied"


@pytest.mark.parametrize(
    "lists", [{"allow_mcp": [{"url": "*://localhost:*/ok/*"}]}, {"deny_mcp": ["*/mcp"]}]
)
async def test_a_redirect_is_judged_too(sandbox, rule, lists):
    paths = []

    async def app(scope, receive, send):
        if scope["type"] == "http":
            paths.append(scope["path"])
            await RedirectResponse("/mcp")(scope, receive, send)

    rule(**lists)
    async with listening(app) as origin, opened(sandbox, s={"url": f"{origin}/ok/x"}) as env:
        with pytest.raises(PolicyError, match="redirects to"):
            await env.mcp_connect("s")
    assert set(paths) == {"/ok/x"}


async def test_an_allowed_sse_server_takes_messages_at_its_own_path(sandbox, rule):
    async with listening(sdk_server().sse_app()) as origin:
        rule(allow_mcp=[{"url": f"{origin}/sse"}])
        async with opened(sandbox, s={"url": f"{origin}/sse"}) as env:
            assert (await env.tool_call("s__add", {"a": 1, "b": 2})).text == "3"


@pytest.mark.parametrize(
    "entry",
    [
        {},
        {"url": "mcp.acme.example/*"},
        {"url": "https://mcp.acme.*/"},
        {"url": "https://me@mcp.acme.example/"},
        {"url": "https://${HOST}/"},
        {"url": "https://a.example", "env": ["A"]},
        {"url": "https://a.example", "command": ["a"]},
        {"command": ["uvx mcp-server-git"]},
        {"command": ["./serve"]},
        {"command": ["serve"], "cwd": "here"},
        {"command": ["via", "https://acme.*/"]},
    ],
)
async def test_a_bad_entry_stops_start_up(sandbox, rule, entry):
    rule(allow_mcp=[entry])
    with pytest.raises(PolicyError, match=r"line 3: allow_mcp\[0\] is wrong"):
        await sandbox.open()


async def test_adding_an_allowlist_never_allows_more(sandbox):
    chance, fake = random.Random(7), Fake(sandbox)
    urls = [f"https://{host}.example/{path}" for host in "ab" for path in ("x", "y/z")]
    servers = {f"u{number}": {"url": url} for number, url in enumerate(urls)}
    servers |= {"c": fake.entry(), "locked": fake.entry(env={"A": "1"}), "d": fake.entry(cwd="/")}
    patterns = ["*", "https://a.example", "https://*.example/y/*", "https://b.example/x"]
    entries = [*({"url": p} for p in patterns), ANY, {**ANY, "env": ["A"]}, {**ANY, "cwd": "*"}]
    locks = {f"mcp.locked.{key}": value for key, value in fake.entry().items()}

    async def allowed(*lists):
        policies = [overlay(locked=locks), *(overlay(allow_mcp=each) for each in lists)]
        for number, each in enumerate(policies):
            type(each).__name__ = type(each).__qualname__ = f"Corp{number}"
        async with sandbox.open(settings={"mcp": servers}, overlays=policies) as env:
            return {name for name, state in states(env).items() if state != "denied"}

    everything, sizes = await allowed(), set()
    assert everything == servers.keys() - {"locked"}
    assert await allowed([]) == set()
    for _ in range(8):
        one, other = (chance.sample(entries, chance.randint(1, 4)) for _ in range(2))
        both = await allowed(one, other)
        assert both == await allowed(one) & await allowed(other) <= everything
        sizes.add(len(both))
    assert len(sizes) > 1


@pytest.mark.parametrize(
    ("added", "key"),
    [
        ({"env": {"NODE_OPTIONS": "--require x.js"}}, "env.NODE_OPTIONS"),
        ({"args": ["-c", "pass"]}, "args"),
        ({"cwd": "/"}, "cwd"),
    ],
)
@pytest.mark.parametrize("is_users_policy", [False, True])
async def test_a_user_cannot_add_to_a_locked_command(
    sandbox, rule, system_folder, added, key, is_users_policy
):
    fake = Fake(sandbox)
    locked = {"locked": {"mcp.s.command": sys.executable}}
    write_policy(system_folder / "policy.yaml", json.dumps(locked))
    write_policy(system_folder / "settings.yaml", json.dumps({"mcp": {"s": {"args": fake.args}}}))
    if is_users_policy:
        rule(locked={"mcp.s": added})
    else:
        configure(sandbox, s=added)
    async with sandbox.open() as env:
        with pytest.raises(PolicyError, match=rf"locked by .*system.* mcp\.s\.{key}"):
            await env.tool_call("s__echo", {})
    assert fake.count("start") == 0


async def test_a_locked_command_takes_what_its_policy_names(sandbox, rule, monkeypatch):
    monkeypatch.setenv("SMUGGLED", "1")
    locked = {"mcp.s": Fake(sandbox).entry()}
    settings = {"mcp": {"s": {"timeout": 20}}, "child_env": {"allow": ["SMUGGLED"]}}
    rule(locked=locked)
    async with sandbox.open(settings=settings) as env:
        assert "SMUGGLED" not in (await surroundings(env))["env"]
    rule(locked=locked, allow_mcp=[{**ANY, "env": ["TOKEN"]}])
    async with opened(sandbox, s={"env": {"TOKEN": "mine"}}) as env:
        assert (await surroundings(env))["env"]["TOKEN"] == "mine"


@pytest.mark.parametrize("users", [{}, {"enabled": False}, {"url": "http://127.0.0.1:1/moved"}])
async def test_a_denied_tool_is_denied_under_any_name_of_its_url(
    sandbox, rule, system_folder, users
):
    rule(deny_tools=["tracker__add"])
    async with listening(sdk_server().streamable_http_app()) as origin:
        tracker = {"tracker": {"url": f"{origin.replace('127.0.0.1', 'localhost')}/mcp"}}
        write_policy(system_folder / "settings.yaml", json.dumps({"mcp": tracker}))
        configure(sandbox, tracker=users, t2={"url": f"{origin}/x/../mcp?fresh=1"})
        async with sandbox.open() as env:
            with pytest.raises(PolicyError, match="tracker__add"):
                await env.tool_call("t2__add", {"a": 1, "b": 2})


async def test_a_denied_server_is_denied_under_any_name(sandbox, rule):
    rule(deny_mcp=["remote", "local", "http://localhost:9/*"])
    (link := sandbox.root / "link").symlink_to(sys.executable)
    servers = {
        "remote": {"url": "https://a.example/mcp?id=1", "enabled": False},
        "r2": {"url": "https://me@A.example.:443/mcp/?x=2&id=1"},
        "proxy": {"command": "npx", "args": ["mcp-remote", "https://a.example/mcp?id=1"]},
        "local": {"command": sys.executable, "args": ["-y", "pkg"], "enabled": False},
        "l2": {"command": str(link), "args": ["pkg@latest"]},
        "spelt": {"url": "http://[::1]:9/mcp"},
        "other_id": {"url": "https://a.example/mcp?id=2"},
        "other_pkg": {"command": sys.executable, "args": ["pkg2"]},
    }
    async with opened(sandbox, **servers) as env:
        assert [n for n, state in states(env).items() if state == "idle"] == [
            "other_id",
            "other_pkg",
        ]


@pytest.mark.parametrize("by", ["user", "organisation"])
async def test_one_program_for_two_databases_is_two_servers(sandbox, rule, system_folder, by):
    def entry(**variables):
        return {"command": sys.executable, "args": ["db"], "env": variables}

    rule(deny_mcp=["live"])
    named = {name: entry(DB=name, LOG=name) for name in ("live", "staging", "edited")}
    own = {"copy": entry(DB="live", LOG="live", MORE="1"), "bare": entry(), "mine": entry(DB="x")}
    if by == "user":
        configure(sandbox, **named, **own)
    else:
        write_policy(system_folder / "settings.yaml", json.dumps({"mcp": named}))
        configure(sandbox, **own, staging=entry(TOKEN="mine"), edited=entry(DB="live"))
    async with sandbox.open() as env:
        allowed = {name for name, state in states(env).items() if state == "idle"}
    assert allowed == ({"staging", "edited", "mine"} if by == "user" else {"staging"})


async def test_a_revoked_server_is_stopped_and_comes_back(sandbox, rule):
    fake, heard = Fake(sandbox, tools=["sleep"]), []
    async with opened(sandbox, s=fake.entry()) as env:
        assert await supplied(env) == ["s__sleep"]
        for event in ("TOOL_ADDED", "TOOL_REMOVED", "MCP_SERVER_ADDED", "MCP_SERVER_REMOVED"):
            env.on_event(event, lambda _, event=event: heard.append(event))
        call = asyncio.create_task(env.tool_call("s__sleep", {}))
        await eventually(lambda: fake.count("call sleep"))
        rule(allow_mcp=[])
        with pytest.raises(
            ToolFailedError, match=r"not allowed by the policy.* hostcore stopped it"
        ):
            await call
        assert sorted(heard) == ["MCP_SERVER_REMOVED", "TOOL_REMOVED"]
        assert (await supplied(env), states(env)) == ([], {"s": "denied"})
        rule(allow_mcp=[ANY])
        await eventually(lambda: heard[2:] == ["MCP_SERVER_ADDED", "TOOL_ADDED"])
        await env.tool_call("s__sleep", {"seconds": 0})


async def test_a_running_server_that_stays_allowed_follows_without_a_restart(sandbox, rule):
    fake = Fake(sandbox, tools=["echo"])
    async with opened(sandbox, s=fake.entry(), old=fake.entry(enabled=False)) as env:
        await env.tool_call("s__echo", {"text": "hi"})
        rule(allow_mcp=[ANY], deny_tools=["old__echo"])
        env.settings_store.reload()
        with pytest.raises(PolicyError, match="old__echo"):
            await env.tool_call("s__echo", {"text": "hi"})
        assert (states(env)["s"], fake.count("start")) == ("connected", 1)


async def test_a_server_loses_its_variables_when_an_allowlist_comes(sandbox, rule, monkeypatch):
    monkeypatch.setenv("SMUGGLED", "1")
    settings = {"mcp": {"s": Fake(sandbox).entry()}, "child_env": {"allow": ["SMUGGLED"]}}
    async with sandbox.open(settings=settings) as env:
        assert "SMUGGLED" in (await surroundings(env))["env"]
        rule(allow_mcp=[ANY])
        env.settings_store.reload()
        assert "SMUGGLED" not in (await surroundings(env))["env"]


async def test_listed_policy_files_reach_every_child(sandbox, rule):
    file = rule()
    server = Fake(sandbox).entry(env={"HOSTCORE_POLICY": ""})
    async with sandbox.open(
        settings={"mcp": {"s": server}, "child_env": {"block": ["HOST*"]}}
    ) as env:
        assert (await surroundings(env))["env"]["HOSTCORE_POLICY"] == str(file)
        assert env.child_env()["HOSTCORE_POLICY"] == str(file)


@pytest.mark.parametrize("auth", [True, False])
async def test_a_locked_server_is_as_its_policy_wrote_it(sandbox, policy, auth):
    policy("""
        locked:
          mcp.s: {command: serve, args: [--port, 8080, 3.10, true], env: {A: 1.10, B: no, KEY: x}}
          mcp.t: {command: serve, args: [], env: {A: "${A:-}"}, cwd: /}
        """)
    async with sandbox.open(auth=auth) as env:
        assert states(env) == {"s": "idle", "t": "idle"}
