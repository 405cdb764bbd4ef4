"""Servers that are sloppy: one bad item costs only itself, and what is clear is repaired."""

import asyncio
import json
import random

import jsonschema
import pytest

from hostcore import ToolArgumentsError, ToolFailedError, ToolTimeoutError
from support.mcp_servers import Fake, configure, opened, status, supplied

GOOD = {"name": "echo", "inputSchema": {"type": "object"}}
TEXT = {"type": "text", "text": "hi"}


class Scripted:
    """A fake whose results are set by method."""

    def __init__(self, sandbox):
        self._sandbox = sandbox
        self.entry = Fake(sandbox, results_file=str(self.set({}))).entry(timeout=20)

    def set(self, results):
        texts = {m: r if isinstance(r, str) else json.dumps(r) for m, r in results.items()}
        return self._sandbox.write("results.json", json.dumps(texts))

    def offer(self, *tools):
        self.set({"tools/list": {"tools": [*tools, GOOD]}})


@pytest.fixture
def server(sandbox):
    return Scripted(sandbox)


def field(schema, **root):
    return {"type": "object", "properties": {"a": schema}, **root}


DRAFT_4 = {"$schema": "http://json-schema.org/draft-04/schema#"}
DRAFT_7 = {"$schema": "http://json-schema.org/draft-07/schema#"}
DATE_OR_EMAIL = {"oneOf": [{"type": "string", "format": name} for name in ("date", "email")]}
ANY = object()
# A schema, a value of `a` that must reach the server, and one that is still refused.
SCHEMAS = [
    *((schema, 1, ANY) for schema in ({}, None, [], True, DRAFT_7, {"properties": []})),
    ({"properties": {"a": {"type": "integer"}}}, 1, "x"),
    (json.dumps(field({"type": "integer"})), 1, "x"),
    (field({"type": "integer"}, type=["object", "null"], required=None), 1, "x"),
    (field({"minimum": 0, "exclusiveMinimum": True}), 1, 0),
    (field({"maximum": 5, "exclusiveMaximum": False}, **DRAFT_4), 5, 6),
    (field({"items": [{"type": "string"}], "additionalItems": False}), ["x"], ["x", 1]),
    (field({"items": [{"type": "string"}]}, **DRAFT_7), ["x", 1], [1]),
    (field({"type": "string", "required": True}), "x", 1),
    (field({"type": "integer", "$id": "#/properties/a", "multipleOf": 0}), 1, "x"),
    (field({"type": "int"}), 1, "x"),
    (field({"type": "STRING"}), "x", 1),
    (field("string"), "x", 1),
    (field({"type": "any", "description": None, "enum": [], "anyOf": []}), 1, ANY),
    (field({"items": {"type": "string", "enum": ["x"], "nullable": True}}), [None], [1]),
    (field({"type": "number", "maximum": float("inf"), "minimum": "1"}), 0, "x"),
    (field({"pattern": r"^[\w-.]+$"}), "a-b.c", "a b"),
    (field({"pattern": r"^[.-\w\-]+[\d-]$"}), "a-b.1", "a b1"),
    (field({"pattern": r"^a[^]b$"}), "a\nb", "ab"),
    (field({"pattern": r"^(?<!x)\p{L}+$"}), "é", "1"),
    (field({"pattern": r"^\w+$"}), "Zoë", "Zoë!"),
    (field({"pattern": "(unclosed"}), "x", ANY),
    (field({"type": "string", "pattern": "/^[a-z]+$/i"}), "Abc", 1),
    (field({"type": "integer", "enum": ["1", "2"]}), 1, "x"),
    (field({"type": "string", "enum": [1, 2]}), "1", []),
    (field(DATE_OR_EMAIL, **DRAFT_7), "2025-01-01", 1),
    (field({"anyOf": [DATE_OR_EMAIL, {"type": "null"}]}), "2025-01-01", 1),
    ({"allOf": [{"$ref": "#/gone"}], "unevaluatedProperties": False}, 1, ANY),
    ({"type": "object", "properties": {"a": {"type": "string"}, "b": {"pattern": "("}}}, "x", 1),
    (field({"type": "string", "format": "date-time"}, **DRAFT_7), "2025-01-01", 1),
    (field({"$ref": "#/$defs/Gone"}), 1, ANY),
    (field({"$ref": "https://schemas.invalid/a.json"}), 1, ANY),
    (field({"$ref": "#/definitions/N"}, **{"$defs": {"N": {"type": "integer"}}}), 1, "x"),
    (field({"oneOf": [{"$ref": "#/gone"}, {"type": "integer"}], "not": {"$ref": "#/no"}}), 1, ANY),
    (field({"type": "integer"}, **{"$schema": "https://schemas.invalid/own"}), 1, "x"),
]


async def test_a_repaired_schema_lets_calls_through_and_still_checks_them(sandbox, server):
    server.offer(*({"name": f"t{n}", "inputSchema": row[0]} for n, row in enumerate(SCHEMAS)))
    async with opened(sandbox, s=server.entry) as env:
        for n, (_, good, bad) in enumerate(SCHEMAS):
            assert (await env.tool_call(f"s__t{n}", {"a": good})).text == f"t{n}"
            if bad is not ANY:
                with pytest.raises(ToolArgumentsError):
                    await env.tool_call(f"s__t{n}", {"a": bad})
        assert env.problems == []


async def test_a_sound_schema_stays_as_it_is(sandbox, server):
    inner = {"type": ["string", "null"], "default": None, "pattern": r"^[a-z\-\]-]\d-\w[-\w]$"}
    schema = field({"$ref": "#/definitions/a~1b"}, definitions={"a/b": inner}, **DRAFT_7)
    schema["properties"] |= {"type": {"const": None}, "required": True, "x": {"$ref": "#"}}
    server.offer({"name": "t", "inputSchema": schema, "outputSchema": schema})
    async with opened(sandbox, s=server.entry) as env:
        tool = (await env.tools())["s__t"]
        assert tool.schema == tool.output_schema == schema


def test_doctor_and_show_name_what_was_repaired_or_left_out(sandbox, server):
    tools = [
        {"name": "empty", "inputSchema": {}},
        {"name": "scalar", "inputSchema": {"type": "string"}},
        {**GOOD, "name": "hinted", "annotations": {"readOnlyHint": "perhaps"}},
        *(GOOD, {**GOOD, "description": "another"}, None),
    ]
    prompts = [{"name": "p", "arguments": [{}, {"name": "a"}]}, {"title": "nameless"}]
    resources = [{"uri": "a://b"}, {"name": "lost"}]
    lists = {"tools": tools, "prompts": prompts, "resources": resources}
    server.set({f"{kind}/list": {kind: items} for kind, items in lists.items()})
    configure(sandbox, s=server.entry)
    said = " ".join(sandbox.run("doctor").stdout.split())
    for words in (
        "s answers with 3 tools",
        "repaired the tool 'empty': type in its inputSchema",
        "repaired the tool 'hinted': annotations",
        "left out the tool 'scalar': its inputSchema does not describe an object",
        "left out the second of its tools named 'echo'",
        "left out a tool: it is not an object",
        "repaired the prompt 'p': arguments",
        "left out a prompt: it has no valid name",
        "repaired the resource 'a://b': name",
        "left out the resource 'lost': it has no valid uri",
    ):
        assert words in said
    assert "left out the tool 'scalar'" in sandbox.run("mcp", "show", "s").stdout


WORDS = ["type", "properties", "required", "items", "$ref", "$defs", "$schema", "$id", "enum"]
WORDS += ["anyOf", "oneOf", "allOf", "not", "if", "pattern", "patternProperties", "minimum", "a"]
WORDS += ["exclusiveMinimum", "minLength", "multipleOf", "nullable", "default", "description"]
FIELDS = ["name", "uri", "uriTemplate", "arguments", "annotations", "icons", "_meta", "size"]
FIELDS += ["inputSchema", "outputSchema", "title", "description", "required", "src", "execution"]
ATOMS = [None, True, False, 0, -1, 1.5, 10**30, float("nan"), "", "a", "object", "string", "(", "#"]
ATOMS += [
    "#/properties/a",
    "#/$defs/a",
    "\ud83d",
    "\0",
    "DEEP",
    *DRAFT_4.values(),
    *DRAFT_7.values(),
]


def anything(chance, keys, depth=4):
    kind = chance.random() if depth else 0
    if kind < 0.3:
        return chance.choice(ATOMS)
    if kind < 0.45:
        return [anything(chance, keys, depth - 1) for _ in range(chance.randrange(3))]
    return {key: anything(chance, keys, depth - 1) for key in chance.sample(keys, 3)}


def as_text(chance, page):
    depth = chance.choice([60, 300, 3000])
    return json.dumps(page).replace('"DEEP"', '{"not":' * depth + "{}" + "}" * depth)


@pytest.mark.parametrize("key", ["inputSchema", "outputSchema"])
async def test_any_json_as_a_schema_costs_no_other_tool(sandbox, server, key):
    chance = random.Random(key)
    tools = [{**GOOD, "name": f"t{n}", key: anything(chance, WORDS)} for n in range(300)]
    server.set({"tools/list": as_text(chance, {"tools": [*tools, GOOD]})})
    async with opened(sandbox, s=server.entry) as env:
        listed = {name: t for name, t in (await env.tools()).items() if t.origin == "mcp"}
        assert (await env.tool_call("s__echo")).text == "echo"
        assert len(listed) > (300 if key == "outputSchema" else 150)
        for name, tool in listed.items():
            jsonschema.Draft202012Validator({"type": "object"}).validate(tool.schema)
            json.dumps([tool.schema, tool.output_schema], allow_nan=False)
            try:
                assert (await env.tool_call(name, {"a": 1})).text == name[3:]
            except ToolArgumentsError:
                assert key == "inputSchema"


async def test_any_json_as_an_entry_of_a_list_costs_no_other(sandbox, server):
    chance = random.Random(2)
    good = {"name": "echo", "inputSchema": {}, "uri": "a://b", "uriTemplate": "a://{b}"}
    other = {**good, "name": "other", "uri": "a://c", "uriTemplate": "a://{c}"}
    methods = {f"{kind}/list": kind for kind in ("tools", "prompts", "resources")}
    methods["resources/templates/list"] = "resourceTemplates"
    async with opened(sandbox, s=server.entry) as env:
        for _ in range(15):
            strays = [anything(chance, FIELDS, 3) for _ in range(20)]
            strays += [{**other, **stray} for stray in strays if isinstance(stray, dict)]
            server.set({m: as_text(chance, {f: [*strays, good]}) for m, f in methods.items()})
            await env.mcp_connect("s")
            assert "s__echo" in await supplied(env)
            assert (await env.mcp_prompts("s"))[-1]["name"] == "s__echo"
            assert (await env.mcp_resources("s"))[-1]["uri"] == "a://b"
            assert (await env.mcp_resource_templates("s"))[-1]["uriTemplate"] == "a://{b}"


@pytest.mark.parametrize("data", [{"structuredContent": {"a": "secret"}}, {}])
async def test_a_result_that_misfits_its_schema_is_passed_on_and_reported(sandbox, server, data):
    server.offer({**GOOD, "name": "t", "outputSchema": field({"type": "integer"})})

    async def call(**result):
        reply = json.dumps({"jsonrpc": "2.0", "id": "ID", "result": result}).replace('"ID"', "ID")
        return await env.tool_call("s__t", {"reply": reply})

    async with opened(sandbox, s=server.entry) as env:
        await call(content=[TEXT], structuredContent={"a": 1})
        assert env.problems == []
        assert (await call(content=[TEXT], **data)).text == "hi"
        (problem,) = env.problems
        assert "'s__t' does not fit its outputSchema" in problem and "secret" not in problem


REPLIES = {
    '"result":{"content":"hi"}': "hi",
    '"result":{"content":{"type":"text","text":"hi"},"isError":null,"_meta":[]}': "hi",
    '"result":{"content":["a",{"text":"b"},{"type":"text","text":{"c":1}}]}': 'a\nb\n{"c": 1}',
    '"result":{"content":[{"type":"json","json":1}]}': '{"type": "json", "json": 1}',
    '"result":{"content":[{"type":"text","text":"hi","annotations":{"priority":9}}]}': "hi",
    '"result":{"content":[{"type":"resource_link","uri":"a://b"}]}': "[resource_link a://b]",
    '"result":{"content":[],"structuredContent":{"a":1}}': '{"a": 1}',
    '"result":{"structuredContent":[1]}': "[1]",
    '"result":{"toolResult":{"content":[{"type":"text","text":"hi"}]}}': "hi",
    '"result":{"success":true}': '{"success": true}',
    '"result":"hi"': "hi",
    '"result":null': "",
    '"result":{"content":[{"type":"text","text":"hi"}]},"error":null': "hi",
}


async def test_a_sloppy_result_reaches_the_caller(sandbox, server):
    async with opened(sandbox, s=server.entry) as env:
        for rest, text in REPLIES.items():
            reply = f'{{"jsonrpc":"2.0","id":ID,{rest}}}'
            assert (await env.tool_call("s__echo", {"reply": reply})).text == text
        for error in ('"no luck"', '{"code":"E1","message":"no luck"}'):
            reply = f'{{"jsonrpc":"2.0","id":ID,"error":{error}}}'
            with pytest.raises(ToolFailedError, match="no luck"):
                await env.tool_call("s__echo", {"reply": reply})


async def test_a_sloppy_handshake_prompt_and_resource(sandbox, server):
    hello = {"protocolVersion": "2024-10-07", "serverInfo": {"name": "a"}, "instructions": []}
    messages = [{"role": "system", "content": "hi"}, {"role": "assistant", "content": [TEXT]}]
    results = {"prompts/get": {"messages": messages}, "resources/read": {"contents": [{**TEXT}]}}
    for capabilities in ({"tools": [], "prompts": True, "logging": 1}, []):
        server.set({"initialize": {**hello, "capabilities": capabilities}, **results})
        async with opened(sandbox, s=server.entry) as env:
            assert (await env.mcp_connect("s")).tools == 13
            assert (await env.mcp_prompt("s__p0"))["messages"] == [
                {"role": role, "content": TEXT} for role in ("user", "assistant")
            ]
            assert await env.mcp_resource("s", "a://b") == [{"uri": "a://b", "text": "hi"}]


async def test_text_before_an_answer_is_skipped_but_a_quoted_answer_is_none(sandbox, server):
    answer = '{"jsonrpc":"2.0","id":ID,"result":{"content":"%s"}}'
    async with opened(sandbox, s=server.entry) as env:
        for before in ("Loading...", "50%\r", "\x1b[2K", f"upstream said: {answer % 'no'}\n"):
            reply = before + answer % "hi"
            assert (await env.tool_call("s__echo", {"reply": reply})).text == "hi"


async def test_a_timeout_quotes_what_came_in_place_of_the_answer(sandbox):
    async with opened(sandbox, s=Fake(sandbox).entry(timeout=1)) as env:
        with pytest.raises(ToolTimeoutError, match="Its stdout ended: 'Proceed"):
            await env.tool_call("s__echo", {"reply": "Proceed? (y)"})


@pytest.mark.parametrize(
    "notice",
    [
        {"method": "notifications/message", "params": {"level": "info", "data": "x"}},
        {"method": "notifications/resources/list_changed"},
        {"not": "a message"},
    ],
)
async def test_a_flood_leaves_the_loop_to_the_other_servers(sandbox, notice):
    loud, heard = Fake(sandbox, "loud", tools=["notices"]), []
    async with opened(sandbox, loud=loud.entry(), s=Fake(sandbox).entry()) as env:
        await supplied(env)
        env.on_event("MCP_NOTIFIED", heard.append)
        endless = {"notice": notice, "hundreds": 10**7}
        flood = asyncio.create_task(env.tool_call("loud__notices", endless))
        await asyncio.sleep(0.3)
        before = len(heard)
        for _ in range(20):
            assert (await env.tool_call("s__echo")).text == "echo"
        # Unpaced, each turn of the loop took a pipe's worth: tens of thousands by now.
        assert len(heard) - before < 3000
        flood.cancel()


async def test_a_call_that_ends_a_flood_succeeds(sandbox):
    notice = {"method": "notifications/message", "params": {"level": "info", "data": "x"}}
    async with opened(sandbox, s=Fake(sandbox, tools=["notices"]).entry()) as env:
        assert (await env.tool_call("s__notices", {"notice": notice, "hundreds": 50})).text


async def test_a_server_whose_calls_all_fail_is_not_shown_as_connected(sandbox, server):
    reply = '{"jsonrpc":"2.0","id":ID,"error":{"code":-32603,"message":"the browser is gone"}}'
    async with opened(sandbox, s=server.entry) as env:
        for _ in range(2):
            with pytest.raises(ToolFailedError):
                await env.tool_call("s__echo", {"reply": reply})
        now = await env.mcp_connect("s")
        assert now.state == "failed" and "the browser is gone" in now.reason
        await env.tool_call("s__echo")
        assert status(env, "s").state == "connected"
