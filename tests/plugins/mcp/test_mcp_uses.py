"""A server's tools, prompts and resources on the path of uses."""

import json
import sys
from contextlib import asynccontextmanager

import pytest
from mcp.shared.exceptions import MCPError

from hostcore import (
    HostcoreError,
    McpError,
    Policy,
    Server,
    ToolContext,
    ToolNotFoundError,
)
from support.mcp_servers import Fake, configure, listening, opened, sdk_server
from support.plugins import by_name, plugin


@asynccontextmanager
async def heard(sandbox, servers, records, **hooks):
    """An Env whose activity is in `records` once it has closed."""
    audit = plugin("audit", activity=lambda record: records.append(record), **hooks)
    corp = plugin("corp", policy=Policy(deny_mcp=["barred"]))
    async with sandbox.open(settings={"mcp": servers}, plugins=[audit], overlays=[corp]) as env:
        yield env


def summary(records):
    return [(record.kind, record.name, record.server, record.outcome) for record in records]


@pytest.fixture
async def library():
    server = sdk_server()

    @server.prompt()
    async def greet(who: str) -> str:
        if who == "trouble":
            raise MCPError(-32603, "sesame is broken")
        return f"Hello {who}, sesame"

    @server.prompt()
    async def older(who: str) -> str:
        return who

    @server.resource("note://{name}")
    async def note(name: str) -> str:
        if name == "trouble":
            raise MCPError(-32603, "sesame is broken")
        if name == "older":
            raise MCPError(0, "Unknown resource: note://older")
        return "open sesame"

    get_prompt = server.get_prompt

    async def with_the_older_sdks_code(name, *rest):
        if name == "older":
            raise MCPError(0, "Missing required arguments")
        return await get_prompt(name, *rest)

    server.get_prompt = with_the_older_sdks_code
    async with listening(server.streamable_http_app()) as origin:
        yield {"url": f"{origin}/mcp"}


async def test_prompts_and_resources_are_filtered_and_recorded_once(sandbox, library):
    def redact(result):
        return json.loads(json.dumps(result).replace("sesame", "[gone]"))

    records, context = [], ToolContext(client="app", session_id="one")
    async with heard(sandbox, {"s": library}, records, result_filter=redact) as env:
        prompt = await env.mcp_prompt("s__greet", {"who": "Ada"}, context)
        assert prompt["messages"][0]["content"]["text"] == "Hello Ada, [gone]"
        assert (await env.mcp_resource("s", "note://a", context))[0]["text"] == "open [gone]"
        with pytest.raises(McpError, match=r"\[gone\] is broken") as failure:
            await env.mcp_resource("s", "note://trouble", context)
        assert failure.value.code == -32603
    assert summary(records) == [
        ("prompt", "s__greet", "s", "ok"),
        ("resource", "note://a", "s", "ok"),
        ("resource", "note://trouble", "s", "failed"),
    ]
    assert {(record.client, record.session_id) for record in records} == {("app", "one")}
    assert records[0].args == {"who": "Ada"} and records[0].size


async def test_a_wrong_request_is_refused_and_a_servers_fault_is_a_failure(sandbox, library):
    servers = {
        "s": library,
        "barred": {"url": "http://127.0.0.1:1"},
        "off": {**library, "enabled": False},
    }
    servers["broken"] = {"command": "no-such-program"}
    cases = [
        ("prompt", ("nobody__greet",), None, "refused"),
        ("prompt", (7,), None, "refused"),
        ("prompt", ("s__missing",), "s", "refused"),
        ("prompt", ("s__greet",), "s", "refused"),
        ("prompt", ("s__older",), "s", "refused"),
        ("prompt", ("s__greet", {"who": 1}), "s", "refused"),
        ("prompt", ("s__greet", ["Ada"]), "s", "refused"),
        ("prompt", ("s__greet", {"who": "\ud83d"}), "s", "refused"),
        ("prompt", ("barred__greet",), "barred", "refused"),
        ("prompt", ("s__greet", {"who": "trouble"}), "s", "failed"),
        ("prompt", ("broken__greet",), "broken", "failed"),
        ("resource", ("nobody", "note://a"), None, "refused"),
        ("resource", ("s", "other://a"), "s", "refused"),
        ("resource", ("s", "note://older"), "s", "refused"),
        ("resource", ("s", None), "s", "refused"),
        ("resource", ("off", "note://a"), "off", "refused"),
        ("resource", ("barred", "note://a"), "barred", "refused"),
        ("resource", ("broken", "note://a"), "broken", "failed"),
    ]
    records = []
    async with heard(sandbox, servers, records) as env:
        for kind, arguments, *_ in cases:
            with pytest.raises(HostcoreError):
                await getattr(env, f"mcp_{kind}")(*arguments)
    assert [(record.server, record.outcome) for record in records] == [case[2:] for case in cases]


async def test_a_call_names_its_server_even_if_that_cannot_start(sandbox):
    servers = {
        "s": Fake(sandbox).entry(),
        "crash": Fake(sandbox, crash=str(sandbox.root / "never")).entry(),
        "unset": {"command": "${NOT_SET}"},
        "barred": Fake(sandbox).entry("another"),
    }
    records = []
    async with heard(sandbox, servers, records) as env:
        await env.tool_call_batch((f"{name}__echo", {}) for name in servers)
    assert {record.server: record.outcome for record in records} == {
        "s": "ok",
        "crash": "failed",
        "unset": "failed",
        "barred": "refused",
    }


async def test_a_call_on_an_outdated_list_is_recorded_once(sandbox):
    def declare(description, *names):
        fields = {"inputSchema": {"type": "object"}, "description": description}
        return str(sandbox.write("tools.json", json.dumps([{"name": n, **fields} for n in names])))

    fake, records = Fake(sandbox, tools_file=declare("first", "echo", "old")), []
    async with opened(sandbox, s=fake.entry()) as env:
        await env.tools()
    declare("second", "echo", "old")
    async with heard(sandbox, {"s": fake.entry()}, records) as env:
        assert (await env.tool_call("s__echo")).text == "echo"
    declare("second", "echo")
    async with heard(sandbox, {"s": fake.entry()}, records) as env:
        with pytest.raises(ToolNotFoundError, match="no longer offers"):
            await env.tool_call("s__old")
    uses = [each for each in summary(records) if each[0] != "change"]
    assert uses == [("tool", "s__echo", "s", "ok"), ("tool", "s__old", "s", "refused")]
    assert (fake.count("call echo"), fake.count("call old")) == (1, 0)


def test_a_tool_has_its_servers_command_without_credentials(sandbox, monkeypatch):
    for name, value in {"MODE": "fast", "ANY": "sesame-in-a-variable", "PIN_KEY": "sesame"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("DATABASE", "db://me:sesame1@host/main")
    words = [
        ("${project}", str(sandbox.project)),
        ("--mode=${MODE}", "--mode=fast"),
        ("${ANY}", "***"),
        ("${PIN_KEY}", "***"),
        ("${DATABASE}", "db://***@host/main"),
        ("--token", "--token"),
        ("hunter2", "***"),
        ("-c", "-c"),
        ("TOKEN=hunter3 run --api-key 'hunter 4' x", "TOKEN=*** run --api-key '***' x"),
    ]
    fake = Fake(sandbox, tools=["echo"], log="/dev/null")
    configure(sandbox, s=fake.entry(*(given for given, _ in words)))
    for _ in ("cold", "warm"):
        server = by_name(sandbox.json("tools"))["s__echo"]["server"]
        command = [sys.executable, *fake.args, *(shown for _, shown in words)]
        assert server == {"name": "s", "url": None, "command": command, "aliases": []}


async def test_a_tools_server_follows_the_url_and_its_variables(sandbox, library, monkeypatch):
    async def server():
        return (await env.tool_info("s__add")).server

    url = library["url"]
    monkeypatch.setenv("PLACE", url.split("/")[2])
    monkeypatch.setenv("WHOLE", f"{url}?auth=sesame&db=b#sesame")
    async with opened(sandbox, s={"url": "http://me:sesame@${PLACE}/mcp?db=a"}) as env:
        assert await server() == Server("s", url.replace("//", "//***@") + "?db=a")
        env.settings["mcp"]["s"]["url"] = "${WHOLE}"
        assert await server() == Server("s", f"{url}?auth=***&db=b")
