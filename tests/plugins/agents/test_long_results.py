"""Results that cannot fit the model's window are cut, and the rest can be read."""

import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hostcore import (
    EndpointError,
    Policy,
    Principal,
    ResultCutter,
    ToolArgumentsError,
    ToolContext,
    ToolNotFoundError,
    ToolSessions,
)
from hostcore_agents.cutting import shortened
from support.chat import KEY, AnthropicChat, GeminiChat, OpenAIChat, calls
from support.plugins import plugin

pytestmark = pytest.mark.xdist_group("pydantic-ai")
LOG = "".join(f"line {n} of the log\n" for n in range(140_000))
ROWS = {"rows": [{"id": n, "name": f"row {n}"} for n in range(100_000)], "next": "cursor"}


def id_in(text):
    return re.search(r"with id '(\w+)'", text)[1]


def read(**args):
    return lambda seen: calls(result_read={"id": id_in(seen.results[0]), **args})


@pytest.fixture
def small(serve):
    """A server whose model has a window, which the settings know of unless told otherwise."""

    def start(*turns, window=32_000, known=True, **options):
        models = {"m": {"context_window": window} if known else {}}
        server = serve(*turns, endpoint={"models": models}, **options)
        server.window = window
        return server

    return start


async def run(sandbox, result, **options):
    async with sandbox.open() as env:
        env.tool_add("dump", result if callable(result) else lambda: result, safe=True)
        agent = await env.agent_create(**options)
        assert (await agent.run("Hi")).text == "The end."


@pytest.mark.parametrize("kind", [OpenAIChat, AnthropicChat, GeminiChat])
async def test_a_huge_result_is_cut_and_its_middle_can_be_read(sandbox, small, kind):
    server = small(calls(dump={}), read(find="line 70000 ", length=22), kind=kind)
    await run(sandbox, LOG, tools=["dump"])
    cut, middle = server.seen[2].results
    head, note, tail = re.split(r"(\[\.\.\. .*\]\n)", cut)
    assert LOG.startswith(head) and LOG.endswith(tail) and min(len(head), len(tail)) > 5000
    assert head.endswith("log\n") and tail.startswith("line ")
    assert (
        f"{len(LOG) - len(head) - len(tail)} characters left out, from offset {len(head)}" in note
    )
    assert middle.startswith("line 70000 of the log\n")
    assert [[*seen.tools] for seen in server.seen[:2]] == [["dump"], ["dump", "result_read"]]


async def test_json_stays_valid_and_keeps_its_short_fields(sandbox, small):
    server = small(calls(dump={}))
    await run(sandbox, ROWS)
    cut = json.loads(server.seen[1].results[0])
    assert (cut["rows"][0]["id"], cut["rows"][-1]["id"], cut["next"]) == (0, 99_999, "cursor")
    [note] = [row for row in cut["rows"] if isinstance(row, str)]
    assert f"{100_001 - len(cut['rows'])} items left out" in note and "result_read" in note


@pytest.mark.parametrize(("window", "length"), [(32_000, 50_000), (1_000_000, 1_500_000)])
async def test_a_result_that_fits_is_whole(sandbox, small, window, length):
    server = small(calls(dump={}), window=window)
    await run(sandbox, LOG[:length])
    assert server.seen[1].results == [LOG[:length]]
    assert "result_read" not in server.seen[1].tools


async def test_results_that_fit_only_one_by_one_share_the_window(sandbox, small):
    server = small([("dump", {})] * 12)
    await run(sandbox, LOG[:40_000])
    assert len(server.seen) == 2
    assert all(text.startswith("line 0 ") for text in server.seen[1].results)


async def test_all_can_be_read_page_by_page_as_older_pages_give_way(sandbox, small):
    text, pages, ids = LOG[:150_000], [], []

    def onward(seen):
        if ids:
            pages.append(seen.results[-1].rpartition("\n[Characters")[0])
        ids.append(ids[0] if ids else id_in(seen.results[0]))
        offset = sum(map(len, pages))
        return calls(result_read={"id": ids[0], "offset": offset}) if text[offset:] else "The end."

    server = small(calls(dump={}), *[onward] * 30)
    await run(sandbox, text)
    assert "".join(pages) == text
    assert len(server.seen) == len(pages) + 2


@pytest.mark.parametrize(("window", "requests"), [(32_000, 2), (4000, 3)])
async def test_an_unknown_window_is_assumed_and_then_learned(sandbox, small, window, requests):
    server = small(calls(dump={}), window=window, known=False)
    await run(sandbox, LOG)
    assert len(server.seen) == requests
    assert server.seen[-1].prompts == ["Hi"]
    assert server.seen[-1].results[0].endswith("line 139999 of the log\n")


@pytest.mark.parametrize(
    ("status", "message"),
    [
        (400, "request (3233 tokens) exceeds the available context size (2048 tokens)"),
        (400, "This model's maximum prompt length is 2048 but the request contains 3233 tokens."),
        (400, "The model is loaded with context length of only 2048 tokens, which is not enough."),
        (400, "prompt is too long: 3233 tokens > 2048 maximum"),
        (413, "Request Entity Too Large"),
    ],
)
async def test_each_servers_word_for_too_long_is_understood(sandbox, serve, status, message):
    refusal = status, {"error": {"message": message}}
    server = serve(calls(dump={}), refusal, read(find="line 70000 "), "The end.", refusal)
    await run(sandbox, LOG)
    first, second = (seen.results[0] for seen in server.seen[1:3])
    assert len(second) < len(first) / 2 and id_in(second) == id_in(first)
    page = server.seen[3].results[1]
    assert page.startswith("line 70000 ") and len(page) < len(first) / 2
    assert page.endswith(f"Go on at offset {LOG.index('line 70000 ') + page.rindex(chr(10))}.]")
    with pytest.raises(EndpointError, match="cannot take that much text"):
        await run(sandbox, LOG)


async def test_a_result_that_gave_way_to_newer_ones_is_read_in_long_pages(sandbox, small):
    server = small(*[calls(dump={})] * 4, read(offset=1000))
    await run(sandbox, LOG[:25_000])
    assert server.seen[1].results == [LOG[:25_000]]
    assert len(server.seen[-1].results[0]) <= 400
    assert server.seen[-1].results[-1].startswith(LOG[1000:6000])


async def test_a_text_that_only_quotes_a_cut_is_a_result_of_its_own(sandbox, serve):
    serve()
    context = ToolContext(session_id="s")
    async with sandbox.open() as env:
        cut = env.service(ResultCutter).cut
        quoted = await cut(LOG, 2000, context)
        outer = await cut(f"It said: {quoted}", 1000, context)
    assert outer.startswith("It said: ") and id_in(outer) != id_in(quoted)


async def test_an_own_agents_own_result_read_keeps_the_name(sandbox, small):
    from pydantic_ai import Agent

    def result_read() -> str:
        return "mine"

    server = small(calls(dump={}))
    async with sandbox.open() as env:
        env.tool_add("dump", lambda: LOG, safe=True)
        toolset = env.pydantic_toolset()
        await Agent(env.pydantic_model(), tools=[result_read], toolsets=[toolset]).run("Hi")
    assert "call hostcore_result_read" in server.seen[1].results[0]
    assert {"result_read", "hostcore_result_read"} <= server.seen[1].tools.keys()


async def test_a_huge_error_is_cut_too(sandbox, small):
    def fail():
        raise ValueError(LOG)

    server = small(calls(dump={}))
    await run(sandbox, fail)
    assert "result_read" in server.seen[1].results[0]


async def test_a_programs_own_agent_gets_cut_results(sandbox, small):
    from pydantic_ai import Agent

    server = small(calls(dump={}), read(length=6), window=8000)
    async with sandbox.open() as env:
        env.tool_add("dump", lambda: LOG, safe=True)
        await Agent(env.pydantic_model(), toolsets=[env.pydantic_toolset(safe=True)]).run("Hi")
    assert server.seen[2].results[1].startswith("line 0\n")


async def test_a_users_tool_keeps_the_name_and_a_denial_holds(sandbox, serve):
    serve()
    context = ToolContext(session_id="s")
    async with sandbox.open() as env:
        env.tool_add("result_read", lambda: "mine")
        cut = await env.service(ResultCutter).cut(LOG, 1000, context)
        assert "call hostcore_result_read" in cut
        assert await env.tool_call("result_read", {}, context) == "mine"
        page = await env.tool_call("hostcore_result_read", {"id": id_in(cut)}, context)
        assert page.startswith("line 0") and len(page) <= 1000
    async with sandbox.open(
        overlays=[plugin("org", policy=Policy(deny_tools=["result_read"]))]
    ) as env:
        assert "result_read" not in await env.service(ResultCutter).cut(LOG, 1000, context)


async def test_what_is_kept_is_masked_bounded_and_one_sessions(sandbox, serve, monkeypatch):
    monkeypatch.setattr("hostcore_agents.results.MOST_KEPT", 25_000)
    serve()
    mine, text = ToolContext(session_id="a"), f"{KEY} " * 1000
    others = [ToolContext(session_id="b"), mine.changed(principal=Principal("eve"))]
    async with sandbox.open() as env:
        env.connection()
        cut = env.service(ResultCutter).cut
        first, second, third = [await cut(text, 999, mine) for _ in range(3)]
        page = await env.tool_call("result_read", {"id": id_in(second), "offset": 3}, mine)
        assert "sk-" not in third + page and "789 " not in third + page
        with pytest.raises(ToolArgumentsError):
            await env.tool_call("result_read", {"id": id_in(first)}, mine)
        for other in others:
            assert "result_read" not in await env.tools(context=other)
            await cut("x" * 500, 400, other)
            with pytest.raises(ToolArgumentsError):
                await env.tool_call("result_read", {"id": id_in(third)}, other)
        await env.service(ToolSessions).end("a")
        with pytest.raises(ToolNotFoundError):
            await env.tool_call("result_read", {"id": id_in(third)}, mine)


TEXTS = st.builds(lambda text, times: text * times, st.text(max_size=4), st.integers(0, 400))
DATA = st.recursive(
    TEXTS | st.integers() | st.none() | st.just(10**900) | st.just(list(range(300))),
    lambda inner: st.lists(inner, max_size=6) | st.dictionaries(TEXTS, inner, max_size=6),
    max_leaves=15,
)


@settings(max_examples=300)
@given(DATA, st.integers(400, 3000), st.sampled_from([None, 8]), st.booleans())
def test_any_json_is_cut_to_valid_json_within_the_limit(data, limit, indent, is_ascii):
    text = json.dumps([data], indent=indent, ensure_ascii=is_ascii)
    cut = shortened(text, limit, "N" * 100)
    assert len(cut) <= limit
    assert json.loads(cut) == [data] or cut.count("N" * 100 + "]") == 1
    if len(text) > limit:
        assert len(shortened(f"!{text}", limit, "N" * 100)) <= limit


@pytest.mark.parametrize("text", [json.dumps(LOG), "\ufeff" + json.dumps(ROWS)], ids=["str", "bom"])
def test_a_json_string_and_json_after_a_byte_order_mark_stay_valid(text):
    assert "left out" in str(json.loads(shortened(text, 1000, "")))
