"""What a client does goes through the result filters, and into the activity log, once."""

import asyncio
import json
import subprocess
import sys
import threading
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest
from mcp import MCPError
from mcp.types import ElicitResult, Implementation

from hostcore import (
    Extension,
    NotFoundError,
    ServeSource,
    ServeSupply,
    ToolContext,
    ToolFailedError,
    ToolResult,
)
from support import eventually
from support.mcp_servers import Fake, configure, listening
from support.plugins import plugin
from support.serving import (
    both_revisions,
    connected,
    error_of,
    message,
    on_stdio,
    post,
    text_of,
    write_skill,
)

EDITOR = {"client_info": Implementation(name="editor", version="1")}
TOOLS = """
from hostcore import tool

@tool(safe=True)
def add(a: int, b: int) -> int:
    return a + b

@tool(safe=True)
def crash():
    raise OSError("no")

for name in ("wipe", "unlisted", "banned"):
    globals()[name] = tool(name=name, safe=name != "wipe")(lambda: "ran")
"""
OVERLAY = """
from hostcore import Policy, hookimpl

@hookimpl
def hostcore_policy():
    return Policy(deny_tools=["banned"], deny_skills=["payroll"])
"""


class Handbook(ServeSupply):
    def __init__(self, env):
        pass

    async def list_prompts(self):
        return [{"name": "greet"}]

    async def get_prompt(self, listed, arguments, context):
        if arguments:
            raise OSError("hunter2 is wrong")
        return {"messages": [{"role": "user", "content": {"type": "text", "text": "Hi hunter2"}}]}

    async def list_resource_templates(self):
        return [{"uriTemplate": "book://{page}", "name": "page"}]

    async def read_resource(self, listed, uri, context):
        if uri != "book://keys":
            raise NotFoundError("Only hunter2 is here.")
        return [{"uri": uri, "text": f"hunter2, for {context.client}"}]


class Annex(Handbook):
    async def read_resource(self, listed, uri, context):
        if uri != "book://annex":
            raise NotFoundError("Nor is it in the annex of hunter2.")
        return [{"uri": uri, "text": "Annex."}]


BOOKS = plugin("books", extend=Extension(services=[ServeSource(Handbook), ServeSource(Annex)]))


def redact(result):
    text = json.dumps(result._asdict() if isinstance(result, ToolResult) else result)
    data = json.loads(text.replace("hunter2", "[gone]"))
    return ToolResult(**data) if isinstance(result, ToolResult) else data


def logged(sandbox, *fields):
    """The log as it is on disk at this moment, with no turn for a server in this process."""
    lines = [
        line
        for file in sandbox.root.rglob("activity.jsonl")
        for line in file.read_text().splitlines()
    ]
    fields = fields or ("kind", "name", "outcome", "rule")
    return [tuple(json.loads(line)[field] for field in fields) for line in lines]


async def outcome(request):
    try:
        return repr(await request)
    except MCPError as error:
        return repr(error.error)


@asynccontextmanager
async def on_http(sandbox, *arguments, mode, **options):
    token = sandbox.write("token", "a-token-for-this-test")
    command = [sys.executable, "-m", "hostcore", "serve", "--http", "--token-file", token]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(
        [*command, *arguments], cwd=sandbox.project, text=True, **pipes
    ) as server:
        try:
            headers = {"Authorization": f"Bearer {token.read_text()}"}
            listener = SimpleNamespace(url=server.stdout.readline().strip(), headers=headers)
            async with connected(listener, mode, **options) as client:
                yield client
        finally:
            server.kill()


@both_revisions
@pytest.mark.parametrize("transport", [on_stdio, on_http])
async def test_the_log_has_what_a_client_just_did(sandbox, transport, mode):
    sandbox.install("acme", OVERLAY, overlay=True)
    sandbox.write("user/tools/some.py", TOOLS)
    for name in ("review", "unlisted"):
        sandbox.write(f"user/prompts/{name}.md", "---\narguments: [file]\n---\nRead $file.")
    for name in ("deploy", "unlisted", "payroll"):
        write_skill(sandbox, name)
    write_skill(sandbox, "private", extra="disable-model-invocation: true")
    steps = [
        ("tool", "add", {"a": 1, "b": 2}, "ok", None),
        ("tool", "add", {"a": "one"}, "refused", None),
        ("tool", "crash", {}, "failed", None),
        ("tool", "nothing", {}, "refused", None),
        ("tool", "wipe", {}, "refused", "safe mode"),
        ("tool", "unlisted", {}, "refused", "not published"),
        ("tool", "banned", {}, "refused", "acme: deny_tools: banned"),
        ("prompt", "review", {"file": "a.py"}, "ok", None),
        ("prompt", "review", {}, "refused", None),
        ("prompt", "nothing", {}, "refused", None),
        ("prompt", "unlisted", {}, "refused", "not published"),
        ("skill", "deploy", {}, "ok", None),
        ("skill", "nothing", {}, "refused", None),
        ("skill", "private", {}, "refused", "hidden"),
        ("skill", "unlisted", {}, "refused", "not published"),
        ("skill", "payroll", {}, "refused", "acme: deny_skills: payroll"),
        ("resource", "none://thing", {}, "refused", None),
    ]
    expected = []
    async with transport(sandbox, "--safe", "--exclude", "unlisted", mode=mode, **EDITOR) as client:
        await client.list_tools(), await client.list_prompts(), await client.list_resources()
        ways = {
            "tool": client.call_tool,
            "prompt": client.get_prompt,
            "skill": lambda name, _: client.read_resource(f"skill://{name}/SKILL.md"),
            "resource": lambda uri, _: client.read_resource(uri),
        }
        for kind, name, arguments, *end in steps:
            await outcome(ways[kind](name, arguments))
            expected.append((kind, name, *end))
            assert logged(sandbox) == expected
        rows = sandbox.json("logs")
    assert [(r["kind"], r["name"], r["outcome"], r["rule"]) for r in rows] == expected
    assert {row["client"] for row in rows} == {"editor"}


async def test_the_record_is_written_before_the_reply_is(sandbox):
    async with sandbox.open() as env:
        env.tool_add("hello", lambda: "hi")
        app, seen = env.mcp_app(token="t"), []

        async def watched(scope, receive, send):
            async def sending(event):
                if event["type"] == "http.response.body":
                    seen.append(len(logged(sandbox)))
                await send(event)

            await app(scope, receive, sending)

        async with listening(watched) as origin:
            listener = SimpleNamespace(url=f"{origin}/mcp", headers={"Authorization": "Bearer t"})
            await post(listener, message("tools/call", name="hello"))
            await post(listener, message("tools/call", name="nothing"))
            await post(listener, message("tools/call", name="hello"), **{"Mcp-Name": "other"})
    assert seen == [1, 2, 3]


@pytest.mark.parametrize(
    "given, client",
    [
        (None, "mcp"),
        (" \n", "mcp"),
        ("cli", "mcp:cli"),
        (" Mo\u200bdel\n", "mcp:Model"),
        ("a\x1b[2J\u202eb", "a[2Jb"),
        ("x" * 100_000, "x" * 100),
        ("Éditeur 2", "Éditeur 2"),
    ],
    ids=range(7),
)
async def test_a_client_is_logged_whatever_it_calls_itself(sandbox, given, client):
    def who(context: ToolContext):
        return [context.client, context.principal.id]

    call = message("tools/call", name="who")
    if given is not None:
        call["params"]["_meta"]["io.modelcontextprotocol/clientInfo"] = {
            "name": given,
            "version": "1",
        }
    async with sandbox.open() as env:
        env.tool_add("who", who)
        reply = (await post(await env.mcp_serve(), call)).json()["result"]["structuredContent"]
        assert reply == [client, (await env.tool_call("who"))[1]]
    assert logged(sandbox, "client") == [(client,)]


async def test_requests_that_break_the_protocol_are_refusals(sandbox):
    schema = {"type": "object", "properties": {"to": {"type": "string", "x-mcp-header": "To"}}}
    async with sandbox.open() as env:
        env.tool_add("send", lambda to: to, schema)
        env.tool_add("keep", lambda: None, needs_session=True)
        listener, call = (
            await env.mcp_serve(),
            message("tools/call", name="send", arguments={"to": "a"}),
        )
        for body, headers, status in [
            (call, {"Mcp-Param-To": "a"}, 200),
            (call, {"Mcp-Param-To": "b"}, 400),
            (call, {"Mcp-Name": "other"}, 400),
            (message("prompts/get", name="review"), {"Mcp-Name": "other"}, 400),
            (message("tools/list"), {"Mcp-Method": "other"}, 400),
            (message("tools/call", name="send", arguments=[1]), {}, None),
            (message("tools/call", name="send", requestState="made up"), {}, None),
            (message("tools/call", name="keep"), {}, 200),
        ]:
            reply = await post(listener, body, **headers)
            assert reply.status_code == status if status else "error" in reply.json()
    assert logged(sandbox) == [
        ("tool", "send", "ok", None),
        *[("tool", "send", "refused", "header mismatch")] * 2,
        ("prompt", "review", "refused", "header mismatch"),
        *[("tool", "send", "refused", "protocol")] * 2,
        ("tool", "keep", "refused", "needs a session"),
    ]


@both_revisions
async def test_a_call_with_several_questions_or_a_cancelled_one_has_one_record(sandbox, mode):
    async def twice(context: ToolContext):
        return await context.ask("First?") + await context.ask("Second?")

    async def user(*_):
        return ElicitResult(action="accept", content={"answer": "a"})

    async def slow():
        started.set()
        await asyncio.sleep(600)

    started = asyncio.Event()
    async with sandbox.open() as env:
        env.tool_add("twice", twice)
        env.tool_add("slow", slow)
        async with connected(await env.mcp_serve(), mode, elicitation_callback=user) as client:
            assert await text_of(client, "twice") == "aa"
            call = asyncio.create_task(client.call_tool("slow"))
            await started.wait()
            call.cancel()
            await eventually(lambda: logged(sandbox)[1:])
    assert logged(sandbox, "name", "outcome") == [("twice", "ok"), ("slow", "failed")]


@both_revisions
async def test_a_plugins_prompts_and_resources_are_filtered_and_recorded(sandbox, mode):
    async with (
        sandbox.open(plugins=[BOOKS, plugin(result_filter=redact)]) as env,
        connected(await env.mcp_serve(), mode, **EDITOR) as client,
    ):
        said = [
            await outcome(client.get_prompt("greet")),
            await outcome(client.read_resource("book://keys")),
            await outcome(client.read_resource("book://none")),
        ]
        assert all("[gone]" in text for text in said) and "for editor" in said[1]
        said.append(await outcome(client.get_prompt("greet", {"fail": "yes"})))
        assert "hunter2" not in repr(said)
        assert "Annex." in await outcome(client.read_resource("book://annex"))
    assert logged(sandbox, "kind", "name", "outcome") == [
        ("prompt", "greet", "ok"),
        ("resource", "book://keys", "ok"),
        ("resource", "book://none", "refused"),
        ("prompt", "greet", "failed"),
        ("resource", "book://annex", "ok"),
    ]


@both_revisions
async def test_no_text_and_no_error_reaches_a_client_unfiltered(sandbox, mode):
    def broken():
        raise ToolFailedError("No.", ToolResult([{"type": "text", "text": "No hunter2."}]))

    sandbox.write("user/prompts/login.md", "Sign in with hunter2.")
    write_skill(sandbox, "deploy", "Use hunter2.")
    write_skill(sandbox, "hunter2-list")
    write_skill(sandbox, "other")
    write_skill(sandbox, "bad", "{{deploy[hunter2]}}")
    async with sandbox.open(plugins=[plugin(result_filter=redact)]) as env:
        env.tool_add("broken", broken)
        async with connected(await env.mcp_serve(exclude=["other"]), mode) as client:
            for request in (
                client.call_tool("broken"),
                client.call_tool("hunter2"),
                client.call_tool("skill_load"),
                client.call_tool("skill_load", {"name": "deploy"}),
                client.get_prompt("login"),
                client.get_prompt("hunter2"),
                client.read_resource("skill://deploy/SKILL.md"),
                client.read_resource("skill://bad/SKILL.md"),
            ):
                said = await outcome(request)
                assert "[gone]" in said and "hunter2" not in said and str(sandbox.root) not in said


@pytest.mark.parametrize(
    "result_filter, said",
    [
        (lambda: "Nothing to see.", "Nothing to see."),
        (
            lambda result: result.replace("hunter2", "it") if isinstance(result, str) else None,
            "No it.",
        ),
        (lambda: 1 / 0, "is withheld"),
    ],
    ids=["replaces all", "knows only text", "fails"],
)
async def test_a_failures_content_does_not_get_round_a_filter(sandbox, result_filter, said):
    def broken():
        raise ToolFailedError("No hunter2.", ToolResult([{"type": "text", "text": "No hunter2."}]))

    async with sandbox.open(plugins=[plugin(result_filter=result_filter)]) as env:
        env.tool_add("broken", broken)
        async with connected(await env.mcp_serve()) as client:
            assert said in await error_of(client, "broken")


async def test_what_an_mcp_server_has_is_recorded_once_under_its_server(sandbox):
    configure(sandbox, up=Fake(sandbox, tools=["echo"]).entry())
    async with sandbox.open() as env:
        async with connected(await env.mcp_serve(), **EDITOR) as client:
            prompt = (await client.list_prompts()).prompts[0].name
            uri = (await client.list_resources()).resources[0].uri
            await outcome(client.call_tool("up__echo"))
            await outcome(client.get_prompt(prompt))
            await outcome(client.read_resource(uri))
        async with connected(await env.mcp_serve(exclude=["up__*"]), **EDITOR) as client:
            await outcome(client.call_tool("up__echo"))
            await outcome(client.read_resource(uri))
    assert logged(sandbox, "kind", "name", "server", "rule", "client") == [
        ("tool", "up__echo", "up", None, "editor"),
        ("prompt", prompt, "up", None, "editor"),
        ("resource", uri, "up", None, "editor"),
        ("tool", "up__echo", "up", "not published", "editor"),
        ("resource", uri, None, "not published", "editor"),
    ]


@pytest.mark.filterwarnings("ignore:ping is removed")
@pytest.mark.parametrize(
    "hook, way",
    [
        ("tool_check", "tool"),
        ("activity", "tool"),
        *(("result_filter", way) for way in ("tool", "refusal", "prompt", "skill")),
    ],
)
async def test_a_hook_that_blocks_stalls_neither_ping_nor_another_call(sandbox, hook, way):
    def block(name):
        if name.startswith("slow"):
            entered.set()
            waits.append(release.wait(20))

    entered, release, waits = threading.Event(), threading.Event(), []
    hooks = {hook: (lambda record: block(record.name)) if hook == "activity" else block}
    sandbox.write("user/prompts/slow.md", "Text.")
    write_skill(sandbox, "slow")
    async with sandbox.open(plugins=[plugin(**hooks)]) as env:
        env.tool_add("slow", lambda: "slow")
        env.tool_add("quick", lambda: "quick")
        async with connected(await env.mcp_serve(), "legacy") as client:
            ways = {
                "tool": lambda: client.call_tool("slow"),
                "refusal": lambda: client.call_tool("slower"),
                "prompt": lambda: client.get_prompt("slow"),
                "skill": lambda: client.read_resource("skill://slow/SKILL.md"),
            }
            blocked = asyncio.create_task(outcome(ways[way]()))
            await eventually(entered.is_set)
            await client.send_ping()
            assert await text_of(client, "quick") == "quick"
            assert ("quick", "ok") in logged(sandbox, "name", "outcome")
            release.set()
            await blocked
    assert waits == [True]
