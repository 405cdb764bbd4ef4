"""Large results and arguments arrive whole, by every route."""

import json
import random

import pytest
from mcp.types import ElicitResult

from hostcore import ToolContext, ToolResult
from support.serving import both_revisions, connected, message, on_stdio, post, text_of

TEXT = 'é"\\\n😀 data: ' * 30_000


@pytest.fixture
async def env(sandbox):
    async with sandbox.open() as env:
        yield env


def some_value(chance, depth):
    width = chance.choice([0, 1, 3, 150 if depth < 3 else 2])
    match chance.randrange(3) if depth else None:
        case 0:
            return [some_value(chance, depth - 1) for _ in range(width)]
        case 1:
            return {f'k"{n}': some_value(chance, depth - 1) for n in range(width)}
    if chance.random() < 0.002:
        return TEXT[: chance.choice([17_000, 140_000])]
    return chance.choice([None, True, -7, 2**70, 0.25, "", "é\n" * 40])


@both_revisions
async def test_any_structure_arrives_as_it_was(env, mode):
    def value(seed: int):
        chance = random.Random(seed)
        return {"first": some_value(chance, 3), "pad": "p" * 20_000, "last": some_value(chance, 2)}

    env.tool_add("value", value)
    async with connected(await env.mcp_serve(), mode) as client:
        for seed in range(25):
            result = await client.call_tool("value", {"seed": seed})
            assert result.structured_content == json.loads(result.content[0].text) == value(seed)


@both_revisions
async def test_in_an_event_stream(env, mode):
    async def noisy(context: ToolContext):
        context.progress(1)
        return TEXT

    async def hear(done, *_):
        heard.append(done)

    heard = []
    env.tool_add("noisy", noisy)
    async with connected(await env.mcp_serve(), mode) as client:
        result = await client.call_tool("noisy", progress_callback=hear)
    assert (heard, result.content[0].text) == ([1], TEXT)


@both_revisions
async def test_on_standard_output(sandbox, mode):
    source = "import hostcore\n@hostcore.tool\ndef twice(text): return {'texts': [text, text]}"
    sandbox.write("user/tools/a.py", source)
    async with on_stdio(sandbox, mode=mode) as client:
        for text in (TEXT, "small", TEXT[::-1]):
            result = await client.call_tool("twice", {"text": text})
            assert result.structured_content == {"texts": [text, text]}


async def test_a_lone_surrogate_costs_only_itself(env):
    odd = "x" * 200_000 + "\udcff"
    env.tool_add("odd", lambda: ToolResult([{"type": "text", "text": odd}], {odd: [odd]}))
    result = (await post(await env.mcp_serve(), message("tools/call", name="odd"))).json()["result"]
    [(key, [item])] = result["structuredContent"].items()
    assert {text[:-1] for text in (key, item, result["content"][0]["text"])} == {odd[:-1]}


@both_revisions
async def test_large_arguments_outlast_a_question(env, mode):
    async def asking(args, context):
        return await context.ask("Which?") + args["text"]

    async def answer(*_):
        return ElicitResult(action="accept", content={"answer": "this "})

    env.tool_add("asking", asking, {"type": "object"}, raw=True)
    async with connected(await env.mcp_serve(), mode, elicitation_callback=answer) as client:
        assert await text_of(client, "asking", text=TEXT) == f"this {TEXT}"
