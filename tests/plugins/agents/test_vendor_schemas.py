"""No tool's schema costs another tool its place in a request, whoever the vendor is."""

import json
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema_rs import Draft202012Validator

from hostcore import EndpointError, Extension, Tool, ToolArgumentsError, ToolInfo, ToolSource
from support import model_servers, vendor_rules
from support.chat import (
    KEY,
    AnthropicChat,
    GeminiChat,
    GroqChat,
    MistralChat,
    OpenAIChat,
    OpenAIResponses,
    OpenRouterChat,
    calls,
)
from support.plugins import plugin

pytestmark = pytest.mark.xdist_group("pydantic-ai")
VENDORS = [OpenAIChat, OpenAIResponses, AnthropicChat, GeminiChat, OpenRouterChat]
VENDORS += [MistralChat, GroqChat]
SHAPES = ("openai", "openai-responses", "anthropic", "gemini")
TEXT = {"type": "string"}
NODE = {"type": "object", "properties": {"@id": TEXT, "sub nodes": {"$ref": "#/$defs/a~1b"}}}
AWKWARD = {
    "type": "object",
    "properties": {
        "$filter": {"type": "string", "pattern": r"^\p{L}+$"},
        "_filter": {"type": "integer"},
        "tags": {"type": "array"},
        "nodes": {"$ref": "#/$defs/a~1b"},
        "free": {"type": "object"},
    },
    "$defs": {"a/b": {"type": "array", "items": NODE}},
    "required": ["$filter"],
    "not": {"required": ["tags", "free"]},
}
SENT = {
    "_filter_2": "é",
    "_filter": 1,
    "nodes": [{"_id": "a", "sub_nodes": [{"sub_nodes": [{"sub_nodes": [{"_id": "d"}]}]}]}],
    "free": {"_id": "mine"},
}
MEANT = json.loads(
    json.dumps(SENT)
    .replace("_filter_2", "$filter")
    .replace("sub_nodes", "sub nodes")
    .replace('"_id"', '"@id"', 2)
)

WORDS = st.sampled_from(
    [
        *("object", "array", "string", "integer", "null", "a", "b", "", "$x", "名", "x" * 70),
        *("#", "#/$defs/a", "#/$defs/b", "#/properties/a", "#/anyOf/0", "urn:none", "\ud800"),
        *(r"\p{L}", "(", "^a$", "(?=a)", "date-time"),
    ]
)
KEYWORDS = [
    "type",
    "properties",
    "required",
    "items",
    "prefixItems",
    "additionalItems",
    "additionalProperties",
    "patternProperties",
    "$ref",
    "$defs",
    "$id",
    "$schema",
    "anyOf",
    "oneOf",
    "allOf",
    "not",
    "if",
    "then",
    "enum",
    "const",
    "default",
    "examples",
    "pattern",
    "format",
    "minimum",
    "exclusiveMinimum",
    "multipleOf",
    "maxLength",
    "minItems",
    "description",
    "title",
    "dependencies",
    "uniqueItems",
    "a",
    "b",
]
LEAVES = st.none() | st.booleans() | st.integers() | st.floats() | WORDS
JSON = st.recursive(
    LEAVES,
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(KEYWORDS) | WORDS, inner, max_size=5)
    ),
    max_leaves=12,
)


def nearly_schemas(inner):
    named, some = st.dictionaries(WORDS, inner, max_size=3), st.lists(inner, max_size=2)
    words = WORDS | st.lists(WORDS, max_size=3)
    entries = st.one_of(
        st.tuples(st.sampled_from(["properties", "$defs", "patternProperties"]), named),
        st.tuples(st.sampled_from(["anyOf", "oneOf", "allOf", "prefixItems", "items"]), some),
        st.tuples(st.sampled_from(["items", "additionalProperties", "then"]), inner),
        st.tuples(st.sampled_from(["type", "$ref", "required", "enum", "pattern"]), words),
        st.tuples(st.sampled_from(KEYWORDS), LEAVES),
    )
    return st.lists(entries, max_size=4).map(dict)


ANY_SCHEMA = JSON | nearly_schemas(nearly_schemas(nearly_schemas(LEAVES)))
ANY_SCHEMA |= ANY_SCHEMA.map(lambda a: {"properties": {"a": a}, "$defs": {"a": a, "b": a}})


def exported(schema, shape):
    made = ToolInfo("t", "", schema, False, "test").export(shape)
    made = made.get("function", made)
    return made.get("parameters") or made.get("input_schema") or made["parametersJsonSchema"]


class Source:
    """A source of tools, whose schemas nobody has checked."""

    def __init__(self, env):
        self.tools = []

    def offer(self, *schemas):
        self.tools = [Tool(f"odd{n}", print, "", s, safe=True) for n, s in enumerate(schemas)]

    async def list_tools(self, context):
        return self.tools

    async def find_tool(self, name, context):
        return None


SOURCE = plugin("odd", extend=Extension(services=[ToolSource(Source)]))


@settings(max_examples=400)
@given(ANY_SCHEMA)
def test_any_json_exports_in_each_vendors_subset(schema):
    before = json.dumps(schema)
    for shape in SHAPES:
        assert vendor_rules.fault(exported(schema, shape), shape) is None
    assert json.dumps(schema) == before


@pytest.fixture(scope="module")
def schemas():
    drawn = []
    settings(max_examples=150)(given(ANY_SCHEMA)(lambda schema: drawn.append(schema)))()
    doubling = {f"d{n}": {"prefixItems": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(40)}
    deep = {}
    for _ in range(300):
        deep = {"properties": {"a": deep}}
    return [*drawn, AWKWARD, deep, {"properties": {"a": {"$ref": "#/$defs/d0"}}, "$defs": doubling}]


@pytest.mark.parametrize(
    ("kind", "model"), [*((kind, None) for kind in VENDORS), (GroqChat, "llama-3.3")]
)
def test_any_json_as_one_schema_costs_no_other_tool(sandbox, serve, kit, schemas, kind, model):
    server = serve(calls(add={"a": 2}), kind=kind, endpoint={"models": [model]} if model else {})
    with sandbox.open_sync(plugins=[*kit.plugins, SOURCE]) as env:
        env.service(Source).offer(*schemas)
        env.agent_create(model and f"ai/{model}", search=False).run("Hi")
        left_out = {f"odd{n}" for n in range(len(schemas))} - server.seen[0].tools.keys()
        assert left_out == {p.split("'")[1] for p in env.problems if "is not offered" in p}
    assert len(left_out) < len(schemas) / 5
    assert server.seen[1].results == ["3"]


@pytest.mark.parametrize("kind", VENDORS)
async def test_renamed_properties_are_mapped_back_at_any_depth(sandbox, serve, kind):
    wrong = [{"_filter_2": "1"}, {"_filter_2": "a", "tags": [], "free": {}}]
    server = serve(calls(*(("find", args) for args in (SENT, *wrong))), kind=kind)
    got = []
    async with sandbox.open() as env:
        env.tool_add("find", lambda args, _: got.append(args), AWKWARD, raw=True)
        await (await env.agent_create()).run("Hi")
    shown = server.seen[0].tools["find"]
    assert shown["required"] == ["_filter_2"]
    assert shown["properties"]["_filter_2"]["description"] == (
        r"(pattern: ^\p{L}+$) (stands for '$filter')"
    )
    assert got == [MEANT]
    assert ["are wrong" in str(text) for text in server.seen[1].results] == [False, True, True]


async def test_a_program_with_a_bare_sdk_or_its_own_agent_needs_no_mapping(sandbox, serve):
    from pydantic_ai import Agent

    server = serve(calls(find=SENT), kind=GeminiChat)
    async with sandbox.open() as env:
        env.tool_add("find", lambda args, _: args, AWKWARD, raw=True)
        for shape in SHAPES:
            assert Draft202012Validator(exported(AWKWARD, shape)).is_valid(SENT)
        assert await env.tool_call("find", SENT) == await env.tool_call("find", MEANT) == MEANT
        with pytest.raises(ToolArgumentsError):
            await env.tool_call("find", {"_filter_2": "1"})
        await Agent(env.pydantic_model(), toolsets=[env.pydantic_toolset()]).run("Hi")
    assert json.loads(server.seen[1].results[0]) == MEANT


@pytest.mark.parametrize("shape", SHAPES)
def test_an_ordinary_schema_is_exported_as_it_is(shape):
    fields = {
        "id": {"type": "string", "pattern": "^[a-z]{2,8}$", "description": "Which."},
        "count": {"type": "integer", "minimum": 1, "default": 5},
        "kinds": {"type": "array", "items": {"type": "string", "enum": ["a", "b"]}, "maxItems": 3},
        "note": {"anyOf": [TEXT, {"type": "null"}], "default": None},
        "sizes": {"type": "object", "properties": {"width": {"type": "number"}}},
    }
    schema = {"type": "object", "properties": fields, "required": ["id"]}
    assert exported(schema, shape) == schema


async def test_a_tool_that_cannot_be_shown_is_left_out_alone(sandbox, serve, kit):
    server = serve(endpoint={"models": {"m": {"context_window": 8000}}})
    wide = {"properties": {f"p{n}": TEXT for n in range(6000)}}
    async with sandbox.open(plugins=[*kit.plugins, SOURCE]) as env:
        env.service(Source).offer(wide, {"description": "word " * 20_000}, TEXT)
        await (await env.agent_create()).run("Hi")
        assert [problem.split("'")[1] for problem in env.problems] == ["odd0", "odd1", "odd2"]
    assert "add" in server.seen[0].tools
    assert "cannot be shown" in exported(wide, "openai")["description"]


@pytest.mark.parametrize("kind", VENDORS)
async def test_a_vendors_refusal_of_one_tool_names_it(sandbox, serve, kind):
    def refusal(seen):
        message = f"{kind.tool_at.format([*seen.tools].index('middle'))} is invalid"
        return 400, {"error": {"code": 400, "message": message}}

    serve(refusal, kind=kind)
    async with sandbox.open() as env:
        for name in ("zebra", "middle", "apple", "yak"):
            env.tool_add(name, lambda: 1)
        with pytest.raises(EndpointError, match=r"refused the tool 'middle'.*--tool"):
            await (await env.agent_create()).run("Hi")


def test_llama_cpp_takes_every_exported_schema(tmp_path, schemas):
    patterns = [r".*\S.*", r"^\d{4}$", "^[a-z-]+$", "^a|b$", "^(?:a)$", '^"$', "^a*?$", "^a}$"]
    fields = [{"type": "string", "pattern": pattern} for pattern in patterns]
    fields += [{"type": "string", "maxLength": 65536}, {"description": "Any."}, {"type": "array"}]
    fields += [{"format": "uri"}, {"title": "T", "default": 1}, {"minimum": 1}, True]
    fields += [{"type": "string", "minLength": 5, "maxLength": 2}]
    template = __file__.replace("test_vendor_schemas.py", "worked_calls.jinja")
    refused = []
    with model_servers.llama_cpp(tmp_path, KEY, "--chat-template-file", template) as origin:
        for schema in [*({"properties": {"a": field}} for field in fields), *schemas[:-2]]:
            tools = [ToolInfo("t", "", schema, False, "test").export("openai")]
            body = {"messages": [{"role": "user", "content": "Hi"}], "tools": tools}
            headers = {"Authorization": f"Bearer {KEY}"}
            try:
                request = Request(f"{origin}/apply-template", json.dumps(body).encode(), headers)
                urlopen(request, timeout=60).close()
            except HTTPError as error:
                refused.append(error.read())
    assert refused == []
