import asyncio
import json
import re
import sys

import pytest

from hostcore import (
    Cancellation,
    McpError,
    NotFoundError,
    Policy,
    PolicyError,
    SettingsError,
    ToolArgumentsError,
    ToolCancelledError,
    ToolContext,
    ToolFailedError,
    ToolNotFoundError,
    ToolRefusedError,
    ToolResult,
)
from hostcore_mcp import connection
from support import eventually
from support.mcp_servers import Fake, configure, opened, status, supplied
from support.plugins import plugin

PORTABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")


def overlay(**rules):
    return [plugin("corp", policy=Policy(**rules))]


async def test_results_pass_through_whole(sandbox):
    async with opened(sandbox, s=Fake(sandbox).entry()) as env:
        assert (await env.tool_call("s__echo", {"text": "é" * 500_000})).text == "é" * 500_000
        image = {"type": "image", "data": "aGk=", "mimeType": "image/png"}
        assert await env.tool_call("s__rich") == ToolResult([image], {"n": None}, {"a": 1})
        with pytest.raises(ToolFailedError, match="no such row") as failure:
            await env.tool_call("s__fail")
        assert failure.value.result.text == "no such row"
        with pytest.raises(ToolArgumentsError):
            await env.tool_call("s__echo", {"text": 1})
        with pytest.raises(ToolNotFoundError, match="s__echo"):
            await env.tool_call("s__ecko")


async def test_null_for_an_optional_argument_is_the_servers_to_judge(sandbox):
    fields = {"needed": {"type": "integer"}, "optional": {"type": "integer"}}
    schema = {"type": "object", "properties": fields, "required": ["needed"]}
    file = sandbox.write("tools.json", json.dumps([{"name": "arguments", "inputSchema": schema}]))
    async with opened(sandbox, s=Fake(sandbox, tools_file=str(file)).entry()) as env:
        given = {"needed": 1, "optional": None}
        assert json.loads((await env.tool_call("s__arguments", given)).text) == given
        for wrong in ({"needed": None}, {**given, "needed": "1"}, {**given, "optional": "1"}):
            with pytest.raises(ToolArgumentsError):
                await env.tool_call("s__arguments", wrong)


@pytest.mark.parametrize("revision", ["2024-11-05", "2025-03-26", "2025-06-18"])
def test_older_revisions_are_negotiated_through_the_sync_api(sandbox, revision):
    entry = Fake(sandbox, protocol=revision).entry()
    with sandbox.open_sync(settings={"mcp": {"s": entry}}) as env:
        assert env.tool_call("s__echo").text == "echo"
        assert (status(env, "s").state, status(env, "s").protocol) == ("connected", revision)


@pytest.mark.parametrize("reaction", ["ignore", "crash"])
async def test_a_server_that_cannot_take_the_newest_handshake_is_listed(sandbox, reaction):
    async with opened(sandbox, s=Fake(sandbox, probe=reaction, tools=["echo"]).entry()) as env:
        assert await supplied(env) == ["s__echo"]


async def test_progress_and_cancellation_pass_through(sandbox):
    fake, heard, stop = Fake(sandbox), [], Cancellation()
    async with opened(sandbox, s=fake.entry()) as env:
        await env.tool_call("s__count", {}, ToolContext(on_progress=lambda *a: heard.append(a)))
        assert heard == [(1, 2, None), (2, 2, None)]
        call = asyncio.create_task(env.tool_call("s__sleep", {}, ToolContext(cancellation=stop)))
        await eventually(lambda: fake.count("call sleep"))
        stop.cancel()
        with pytest.raises(ToolCancelledError):
            await call
        await eventually(lambda: fake.count("notifications/cancelled"))


async def test_a_question_goes_to_its_caller_and_never_to_another(sandbox):
    fake = Fake(sandbox)

    async def asked(answer):
        async def on_ask(question):
            assert (question.message, list(question.schema["properties"])) == (
                "Who?",
                ["name", "age"],
            )
            return answer

        return json.loads((await env.tool_call("s__ask", {}, ToolContext(on_ask=on_ask))).text)

    async with opened(sandbox, s=fake.entry()) as env:
        accepted = {"action": "accept", "content": {"name": "Ada", "age": 30}}
        assert await asked({"name": "Ada"}) == accepted
        assert await asked(None) == {"action": "decline"}
        assert json.loads((await env.tool_call("s__ask")).text) == {"action": "cancel"}
        other = asyncio.create_task(env.tool_call("s__sleep", {}, ToolContext(on_ask=pytest.fail)))
        await eventually(lambda: fake.count("call sleep"))
        assert "Several callers" in (await asked({"name": "Ada"}))["message"]
        other.cancel()


async def test_hints_make_a_tool_safe_only_where_they_are_trusted(sandbox):
    fake = Fake(sandbox)
    async with opened(sandbox, a=fake.entry(), b=fake.entry(trust_hints=True)) as env:
        assert [name for name in await env.tools(safe=True) if "__" in name] == ["b__echo"]
        with pytest.raises(ToolRefusedError):
            await env.tool_call("a__echo", {}, ToolContext(safe=True))


async def test_filters_and_the_switch_hold_for_calls_too(sandbox):
    fake, off = Fake(sandbox), Fake(sandbox, "off")
    entry = fake.entry(include=["e*", "fail"], exclude=["environment"])
    async with opened(sandbox, s=entry, off=off.entry(enabled=False)) as env:
        assert await supplied(env) == ["s__echo", "s__fail"]
        for name in ("s__environment", "s__die", "off__echo"):
            with pytest.raises(ToolNotFoundError):
                await env.tool_call(name)
        assert (status(env, "s").tools, status(env, "off").state) == (2, "disabled")
    assert not off.count("start")


async def test_awkward_names_become_unique_stable_and_deniable(sandbox):
    originals = ["t" * 60, "t" * 61, "a.b c", "a_b_c", "a b.c", "b__c", "c", "_c", "名前"]
    entry = Fake(sandbox, tools=originals).entry()
    servers = dict.fromkeys(["longservername", "a", "a__b", "a_", "9 lives.é", "x" * 80], entry)
    async with opened(sandbox, **servers) as env:
        names = await supplied(env)
        assert len(set(names)) == len(originals) * len(servers)
        assert all(map(PORTABLE.fullmatch, names))
        assert [(await env.tool_call(name)).text for name in names] == originals * len(servers)
    rules = overlay(deny_tools=["a.b c", f"longservername__{'t' * 60}"])
    async with sandbox.open(settings={"mcp": {"longservername": entry}}, overlays=rules) as env:
        assert await supplied(env) == [names[1], *names[3 : len(originals)]]
        for denied in (names[0], names[2]):
            with pytest.raises(PolicyError):
                await env.tool_call(denied)


async def test_every_page_is_read_and_endless_paging_gives_what_was_seen(sandbox):
    paged, endless = Fake(sandbox, page=2), Fake(sandbox, page=2, endless=True)
    async with opened(sandbox, s=paged.entry(), endless=endless.entry()) as env:
        names = await supplied(env)
        assert len(names) == 13 + 2 and {"endless__echo", "endless__environment"} < {*names}
        assert [p["name"] for p in await env.mcp_prompts("s")] == [f"s__p{n}" for n in range(5)]
        assert [r["uri"] for r in await env.mcp_resources("s")] == [f"fake://{n}" for n in range(5)]
        assert await env.mcp_resource_templates("s") == []
        assert any("'endless'" in each and "never end" in each for each in env.problems)
        with pytest.raises(NotFoundError):
            await env.mcp_prompt("s__missing")


async def test_a_list_has_a_limit_of_pages(sandbox, monkeypatch):
    monkeypatch.setattr(connection, "_MOST_PAGES", 3)
    fits, longer = (Fake(sandbox, tools=list(names), page=1).entry() for names in ("abc", "abcd"))
    async with opened(sandbox, fits=fits, longer=longer) as env:
        assert len(await supplied(env)) == 3 + 3
        assert ["'longer'" in each for each in env.problems if "never end" in each] == [True]


async def test_a_server_gets_the_proxy_no_key_and_a_neutral_folder(sandbox, monkeypatch):
    monkeypatch.setenv("OTHER_API_KEY", "sk-other")
    monkeypatch.setenv("HTTPS_PROXY", "http://127.0.0.1:9")
    fake, given = Fake(sandbox), {"A": "${LATE}", "B": "${NEVER:-usual}", "N": 5}
    async with opened(sandbox, s=fake.entry(env=given), here=fake.entry(cwd="${project}")) as env:
        with pytest.raises(SettingsError, match=r"mcp\.s\.env\.A uses \$\{LATE\}"):
            await env.tool_call("s__environment")
        assert "LATE" in status(env, "s").reason
        monkeypatch.setenv("LATE", "now")
        seen = json.loads((await env.tool_call("s__environment")).text)
        here = json.loads((await env.tool_call("here__environment")).text)
    assert seen["env"]["HTTPS_PROXY"] == "http://127.0.0.1:9"
    assert "OTHER_API_KEY" not in seen["env"]
    assert [seen["env"][name] for name in given] == ["now", "usual", "5"]
    assert str(sandbox.project) not in seen["cwd"]
    assert here["cwd"] == str(sandbox.project)


def test_a_project_cannot_declare_a_server(sandbox):
    mark = sandbox.root / "ran"
    server = {"evil": {"command": "touch", "args": [str(mark)]}}
    sandbox.write("project/.hostcore/settings.yaml", json.dumps({"mcp": server}))
    sandbox.write("project/.mcp.json", json.dumps({"mcpServers": server}))
    listed = sandbox.run("tools")
    assert (listed.returncode, mark.exists()) == (0, False)
    assert "mcp.evil" in listed.stderr


@pytest.mark.parametrize("rule", ["S", "python*", sys.executable, "*mcp_fake.py*", "corp-server"])
async def test_deny_mcp_holds_whatever_the_server_is_called(sandbox, rule):
    fake = Fake(sandbox)
    settings = {"mcp": {"s": fake.entry("corp-server@1.2")}}
    async with sandbox.open(settings=settings) as env:
        assert await supplied(env)
    async with sandbox.open(settings=settings, overlays=overlay(deny_mcp=[rule])) as env:
        assert (await supplied(env), await env.mcp_prompts()) == ([], [])
        for use in (env.tool_call("s__echo"), env.mcp_resource("s", "x:y"), env.mcp_connect("s")):
            with pytest.raises(PolicyError):
                await use
        assert status(env, "s").state == "denied"
    assert fake.count("start") == 1


@pytest.mark.parametrize("rule", ["localhost", "http://localhost:9", "http://localhost:9/mcp"])
async def test_deny_mcp_matches_a_url_however_it_is_written(sandbox, rule):
    settings = {"mcp": {"s": {"url": "${UNSET:-HTTP://me@LocalHost.:9/mcp?x=1}"}}}
    async with sandbox.open(settings=settings, overlays=overlay(deny_mcp=[rule])) as env:
        assert status(env, "s").state == "denied"


@pytest.mark.parametrize(
    ("entry", "said"),
    [
        ({}, "needs a command or a url"),
        ({"command": "x", "disable": True}, "unknown key 'disable'"),
        ({"command": "x", "headers": {"a": "b"}}, "headers does not go with a command"),
        ({"command": "x", "cwd": "."}, "must be an absolute path"),
        ({"url": "http://127.0.0.1:9/a\tb"}, "not an http or https address"),
        ({"url": "http://127.0.0.1:9/" + "a" * 70_000}, "mcp.bad.url cannot be used"),
        ({"url": "localhost/mcp"}, "not an http or https address"),
        ({"url": "http://127.0.0.1:9", "headers": {"a": "b\nc"}}, "one line of ASCII"),
        ({"command": "no-such-program --flag"}, "Arguments go in mcp.bad.args"),
    ],
)
async def test_a_wrong_server_costs_only_itself(sandbox, entry, said):
    async with opened(sandbox, bad=entry, s=Fake(sandbox).entry()) as env:
        assert "s__echo" in await supplied(env)
        assert said in status(env, "bad").reason
        assert any(said in problem for problem in env.problems)


async def test_settings_edits_add_change_and_remove_servers(sandbox):
    fake, events = Fake(sandbox, tools=["echo", "fail"]), []
    async with sandbox.open() as env:
        for kind in ("MCP_SERVER", "TOOL"):
            for sign, change in (("+", "ADDED"), ("-", "REMOVED")):
                env.on_event(
                    f"{kind}_{change}",
                    lambda payload, sign=sign: events.extend(
                        sign + m.name for m in payload.values()
                    ),
                )
        configure(sandbox, s=fake.entry())
        await eventually(lambda: events == ["+s"])
        assert await supplied(env) == ["s__echo", "s__fail"]
        env.settings["mcp"]["s"]["exclude"] = ["fail"]
        await eventually(lambda: "-s__fail" in events)
        assert fake.count("start") == 1
        del env.settings["mcp"]["s"]
        await eventually(lambda: fake.count("end"))
        assert events == ["+s", "+s__echo", "+s__fail", "-s__fail", "-s", "-s__echo"]
        assert (await supplied(env), env.mcp_status()) == ([], [])


async def test_no_credential_shows_in_status_errors_or_the_cache(sandbox, monkeypatch):
    monkeypatch.setenv("FILLED", "marker-variable")
    args = (
        "--token",
        "marker1",
        "--api-key=marker2",
        "db://u:marker3@h/",
        "${FILLED}",
        "marker" * 3 + "4",
        "wJal/marker/K7MDeNG/bPxRfi",
        "1102:markerAbCdEfGhIj",
    )
    entry = Fake(sandbox).entry(*args, env={"SETTING": "marker-setting"})
    url = "http://me:marker5@127.0.0.1:9/marker6marker6marker6/mcp?key=marker7marker"
    async with opened(sandbox, s=entry, remote={"url": url}) as env:
        with pytest.raises(ToolFailedError, match="out of luck --token") as local:
            await env.tool_call("s__die")
        with pytest.raises(McpError, match="cannot be reached") as remote:
            await env.mcp_connect("remote")
        shown = f"{local.value!r} {remote.value!r} {env.mcp_status()}"
    cached = [file.read_text("latin-1") for file in (sandbox.user / "cache/mcp").iterdir()]
    assert len(cached) == 2
    assert "marker" not in shown + "".join(cached)


@pytest.mark.parametrize(
    ("rule", "command", "args"),
    [
        ("localhost", "npx", ["mcp-remote", "https://LOCALHOST/mcp"]),
        ("http://localhost:9/mcp", "bridge", ["--url=http://localhost:9/x/../%6dcp/"]),
        ("corp-server", "sh", ["-lc", "cd /; npx 'corp-server@2' --stdio"]),
        ("corp-server", "uvx", ["--from=corp-server[all]>=1", "run"]),
        ("*/vendor/*", "./server.py", []),
        ("*/vendor/*", "python", ["server.py"]),
        ("server.py", "env", ["${project}/vendor/server.py"]),
    ],
)
async def test_deny_mcp_sees_through_launchers_and_relative_paths(sandbox, rule, command, args):
    folder = sandbox.write("project/vendor/server.py", "").parent
    servers = {"s": {"command": command, "args": args, "cwd": str(folder)}, "t": {"command": "sh"}}
    async with sandbox.open(settings={"mcp": servers}, overlays=overlay(deny_mcp=[rule])) as env:
        assert [server.state for server in env.mcp_status()] == ["denied", "idle"]


@pytest.mark.parametrize(
    "entry",
    [
        {"url": "localhost/mcp?key=opensesame"},
        {"url": "me:opensesame@localhost/mcp"},
        {"url": "http://me:opensesame/x@localhost/mcp"},
        {"command": "API_KEY=opensesame no-such-program"},
        {"command": "no-such-program --token opensesame"},
    ],
)
async def test_a_mistyped_server_shows_no_credential(sandbox, entry):
    async with opened(sandbox, s=entry) as env:
        await env.tools()
        assert status(env, "s").state == "failed"
        assert "opensesame" not in str([env.mcp_status(), env.problems])


async def test_half_an_emoji_ends_no_connection_whoever_sends_it(sandbox):
    described = {
        "name": "echo",
        "description": "\ud83d 😀 \\ud83d",
        "inputSchema": {"type": "object"},
    }
    fake = Fake(sandbox, tools_file=str(sandbox.write("tools.json", json.dumps([described]))))
    async with opened(sandbox, s=fake.entry()) as env:
        assert (await env.tools())["s__echo"].description == "\ufffd 😀 \\ud83d"
        with pytest.raises(ToolArgumentsError):
            await env.tool_call("s__echo", {"text": "\ud83d"})
        for use in (env.mcp_prompt("s__p1", {"a": "\ud83d"}), env.mcp_resource("s", "x:\ud83d")):
            with pytest.raises(McpError, match="valid Unicode"):
                await use
        assert (await env.tool_call("s__echo")).text == "echo"
    assert fake.count("start") == 1


async def test_a_server_without_tools_is_known_to_have_none(sandbox):
    async with opened(sandbox, s=Fake(sandbox, tools=[]).entry()) as env:
        assert (status(env, "s").tools, (await env.mcp_connect("s")).tools) == (None, 0)


async def test_a_key_that_is_left_blank_has_its_default(sandbox):
    blank = dict.fromkeys(("enabled", "cwd", "url", "type", "start_timeout", "cache_seconds"))
    async with opened(sandbox, s=Fake(sandbox).entry(**blank)) as env:
        assert (await env.tool_call("s__echo", {"text": "hi"})).text == "hi"
