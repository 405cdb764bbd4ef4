"""The official Python and TypeScript clients take what is published, whatever a schema holds."""

# ruff: noqa: SIM905

import json
import random
import sys

import pytest
from jsonschema.validators import validator_for

from hostcore import HostcoreError, ToolContext, hookimpl
from support import need
from support.mcp_servers import configure, opened
from support.proxying import Upstream, typescript_client
from support.serving import both_revisions, connected, error_of, text_of

OBJECT = {"type": "object"}
NUMBER = {**OBJECT, "properties": {"n": {"type": "integer"}}, "required": ["n"]}
WORDS = ["object", "string", "null", "array", "a", "", "#", "#/$defs/a", "#/properties/a", "#/no"]
WORDS += [
    "#/$defs",
    "#a",
    "urn:a",
    "date-time",
    "\ud800",
    "http://json-schema.org/draft-04/schema#",
]
WORDS += ["http://json-schema.org/draft-07/schema#", "https://json-schema.org/draft/2020-12/schema"]
PIECES = [*r"a - . ^ $ | ( ) (?: (?= (?<! (?i) (?P<n> [ [^ ] { } {2} {,2} * + ? a-z [\w-.]".split()]
PIECES += [*r"\w \d \- \_ \. \b \Z \A \p{L} \1 \u0041 \x4 [a-z] [\d-] [] (a) (?=a)".split()]
MAPS = ["properties", "patternProperties", "$defs", "definitions", "dependencies"]
LISTS = ["allOf", "anyOf", "oneOf", "prefixItems", "items"]
ONES = ["items", "not", "if", "then", "additionalProperties", "contains", "propertyNames", "other"]
VALUES = """type $ref $id id $schema $anchor $dynamicRef $async required enum const nullable format
    exclusiveMinimum minimum multipleOf maxLength uniqueItems default x-mcp-header formatMaximum
    discriminator description $comment""".split()


def any_json(rng, depth=2):
    kind = rng.randrange(7 if depth else 5)
    if kind < 5:
        return rng.choice([WORDS, WORDS, [True, False], [None], [0, -1, 1.5, 10**30]][kind])
    items = [any_json(rng, depth - 1) for _ in range(rng.randrange(3))]
    return items if kind == 5 else {rng.choice(VALUES + MAPS): item for item in items}


def any_schema(rng, depth=3):
    """Mostly near a valid one, since what is far from it is easy to tell."""
    if rng.random() < 0.1:
        return any_json(rng)
    schema = dict(OBJECT) if depth == 3 or rng.random() < 0.3 else {}
    for _ in range(rng.randrange(3) + (depth == 3)):
        pattern = "".join(rng.choices(PIECES, k=rng.randint(1, 4)))
        match rng.randrange(7 if depth else 3):
            case 0:
                schema[rng.choice(VALUES)] = any_json(rng)
            case 1:
                schema["pattern"] = pattern
            case 2:
                schema["$ref"] = rng.choice(WORDS[6:9])
            case 3:
                schema[rng.choice(LISTS)] = [any_schema(rng, depth - 1)] * rng.randint(1, 2)
            case 4:
                schema[rng.choice(ONES)] = any_schema(rng, depth - 1)
            case _:
                schema[rng.choice(MAPS)] = {
                    rng.choice(["a", "a", pattern]): any_schema(rng, depth - 1)
                }
    return schema


def nested(levels):
    return {**OBJECT, "properties": {"a": nested(levels - 1)}} if levels else {}


ODD = [
    {**OBJECT, "properties": {"a": {"$ref": "#/$defs/gone"}}},
    {**OBJECT, "properties": {"a": True, "b": False}},
    {**OBJECT, "properties": {"a": {"pattern": r"^[\w-.]+\_$"}}},
    {**OBJECT, "properties": {"a": {"minimum": 0, "exclusiveMinimum": True}}},
    {**OBJECT, "properties": {"a": {"type": "object", "x-mcp-header": "no good"}}},
    {**OBJECT, "$id": "urn:same", "properties": {"a": {"$id": "urn:inner"}}},
    {**OBJECT, "$id": "urn:same", "properties": {"b": {"$id": "urn:inner", "type": "string"}}},
    {**OBJECT, "$ref": "#"},
    nested(40),
]


def any_tools(seed, count):
    rng = random.Random(seed)
    pairs = [(odd, OBJECT) for odd in ODD] + [(OBJECT, odd) for odd in ODD]
    pairs += [(any_schema(rng), any_schema(rng)) for _ in range(count)]
    return [
        {"name": f"t{n}", "inputSchema": given, "outputSchema": gives}
        for n, (given, gives) in enumerate(pairs)
    ]


async def lists_and_calls(env, good, must_have):
    """Both clients list every tool that the Env has, and can use each published output schema."""
    listener, everything = await env.mcp_serve(), await env.tools()
    assert must_have <= everything.keys()
    got = await typescript_client({"url": listener.url, "headers": listener.headers}, [good])
    assert got["results"][0]["structuredContent"] == {"n": 1}
    listings = [{tool["name"] for tool in got["tools"]}]
    for mode in ("auto", "legacy"):
        async with connected(listener, mode) as client:
            tools = (await client.list_tools()).tools
            assert (await client.call_tool(*good)).structured_content == {"n": 1}
        listings.append({tool.name for tool in tools})
    promised = [tool.output_schema for tool in tools if tool.output_schema]
    assert len(promised) > 20
    for schema in promised:
        validator_for(schema).check_schema(schema)
        validator_for(schema)(schema).is_valid({"a": "a"})
    odd = {name for name in everything if name.rpartition("__")[2][1:].isdigit()}
    assert [odd - names for names in listings] == [set()] * 3


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
async def test_no_local_schema_costs_another_tool(sandbox):
    async with sandbox.open() as env:
        env.tool_add("good", lambda: {"n": 1}, output_schema=NUMBER)
        added = {"good"}
        for tool in any_tools(1, 1500):
            for given in (tool["inputSchema"], OBJECT):
                try:
                    flags = {"output_schema": tool["outputSchema"], "raw": True}
                    env.tool_add(tool["name"], lambda args: {}, given, **flags)
                except (HostcoreError, TypeError):
                    continue  # Its author has been told.
                added.add(tool["name"])
                break
        await lists_and_calls(env, ("good", {}), added)


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
async def test_no_servers_schema_costs_another_tool(sandbox):
    tools = [*any_tools(2, 500), {"name": "good", "inputSchema": OBJECT, "outputSchema": NUMBER}]
    file = sandbox.write("tools.json", json.dumps(tools))
    async with opened(sandbox, up=Upstream(sandbox, tools_file=str(file)).entry()) as env:
        result = {"content": [], "structuredContent": {"n": 1}}
        must_have = {"up__good", *(f"up__t{n}" for n in range(2 * len(ODD)))}
        await lists_and_calls(env, ("up__good", {"result": result}), must_have)


async def test_ordinary_output_schemas_are_published_as_they_are(sandbox):
    node = {**OBJECT, "properties": {"next": {"anyOf": [{"$ref": "#/$defs/N"}, {"type": "null"}]}}}
    address = r"^(?!\.)([A-Za-z0-9_'+\-\.]*)[A-Za-z0-9_+-]@([a-z0-9\-]*\.)+[A-Za-z]{2,}$"
    fields = {"id": {"type": "string", "pattern": address}, "first": {"$ref": "#/$defs/N"}}
    schema = {**OBJECT, "properties": fields, "$defs": {"N": node}, "additionalProperties": False}
    async with sandbox.open() as env:
        env.tool_add("chain", dict, OBJECT, output_schema=schema)
        listener = await env.mcp_serve(include=["chain"])
        got = await typescript_client({"url": listener.url, "headers": listener.headers})
    assert got["tools"][0]["outputSchema"] == schema


@both_revisions
async def test_the_text_of_a_result_that_misfits_reaches_the_client(sandbox, mode):
    tools = [{"name": "count", "inputSchema": OBJECT, "outputSchema": NUMBER}]
    file = sandbox.write("tools.json", json.dumps(tools))
    async with opened(sandbox, up=Upstream(sandbox, tools_file=str(file)).entry()) as env:
        async with connected(await env.mcp_serve(), mode) as client:
            for more in ({}, {"structuredContent": {"n": "one"}}):
                given = {"content": [{"type": "text", "text": "Done."}], **more}
                got = await client.call_tool("up__count", {"result": given})
                assert got.content[0].text == "Done."
                assert "does not fit" in got.content[-1].text


async def test_neither_client_loses_the_text_of_a_result(sandbox):
    fields = {"n": {"type": "integer"}, "at": {"format": "date-time"}, "x": {"multipleOf": 0.1}}
    fields["word"] = {"pattern": r"^\w+$"}
    tool = {"name": "t", "inputSchema": OBJECT, "outputSchema": {**OBJECT, "properties": fields}}
    file = sandbox.write("tools.json", json.dumps([tool]))
    done = {"type": "text", "text": "Done."}
    results = [
        {"structuredContent": {"at": "2026-01-02 03:04"}},
        {"structuredContent": {"x": 0.3, "word": "été"}},
        {"structuredContent": {}, "content": [{**done, "annotations": {"lastModified": "today"}}]},
        {"structuredContent": {"n": "one"}},
        {"structuredContent": {"n": "one"}, "isError": True},
        {"isError": True},
    ]
    calls = [("up__t", {"result": {"content": [done], **result}}) for result in results]
    async with opened(sandbox, up=Upstream(sandbox, tools_file=str(file)).entry()) as env:
        listener = await env.mcp_serve()
        server = {"url": listener.url, "headers": listener.headers}
        replies = [(await typescript_client(server, calls))["results"]]
        for mode in ("auto", "legacy"):
            async with connected(listener, mode) as client:
                got = [await client.call_tool(*call) for call in calls]
            replies.append([each.model_dump(by_alias=True) for each in got])
    for got in replies:
        assert [each.get("isError") for each in got] == [False] * 3 + [True] * 3
        texts = [[block["text"] for block in each["content"]] for each in got]
        assert texts[3].pop().startswith("The tool 'up__t' ran")
        assert texts == [["Done."]] * 3 + [["Done.", '{"n": "one"}']] * 2 + [["Done."]]


async def test_a_filtered_result_reaches_the_client_though_it_breaks_its_schema(sandbox):
    class Withholding:
        @hookimpl
        def hostcore_result_filter(self):
            return "Withheld."

    async with sandbox.open(plugins=[Withholding()]) as env:
        env.tool_add("count", lambda: {"n": 1}, output_schema=NUMBER)
        async with connected(await env.mcp_serve()) as client:
            assert await error_of(client, "count") == "Withheld."


async def test_the_typescript_client_lists_and_calls_on_standard_input(sandbox):
    everything = {"command": need("mcp-server-everything"), "start_timeout": 120}
    configure(sandbox, all=everything, up=Upstream(sandbox).entry())
    sandbox.run("tools")
    program = {"command": sys.executable, "args": ["-m", "hostcore", "serve"]}
    calls = [
        ("all__get-sum", {"a": 2, "b": 3}),
        ("all__get-structured-content", {"location": "Chicago"}),
    ]
    got = await typescript_client({**program, "cwd": str(sandbox.project)}, calls)
    assert "5" in got["results"][0]["content"][0]["text"]
    assert "temperature" in got["results"][1]["structuredContent"]
    assert "Everything" in got["instructions"]
    assert "doc://a" in [resource["uri"] for resource in got["resources"]]
    assert "all__args-prompt" in [prompt["name"] for prompt in got["prompts"]]


async def test_no_listing_or_notice_has_a_credential(sandbox, monkeypatch):
    monkeypatch.setenv("MY_API_KEY", key := "q7Zk2mV9xw4Lp8RtZZ")
    heard = []

    async def work(context: ToolContext, token: str = key):
        context.progress(1, 2, f"Using {key}")
        return "done"

    async def hear(done, total, message):
        heard.append(message)

    async with sandbox.open() as env:
        env.tool_add("work", work)
        async with connected(await env.mcp_serve()) as client:
            assert key not in repr(await client.list_tools())
            await client.call_tool("work", {}, None, hear)
            assert await text_of(client, "work") == "done"
    assert heard and key not in heard[0]
