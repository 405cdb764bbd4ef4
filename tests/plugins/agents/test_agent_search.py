"""Agents are offered search when their tools are too many, and calls stay the real tool's."""

import json

import pytest
from pydantic_ai import Agent

from support.chat import AnthropicChat, GeminiChat, OpenAIChat, calls
from support.searching import kit, upstream
from support.serving import write_skill

pytestmark = pytest.mark.xdist_group("pydantic-ai")
OWN = {"tool_search", "tool_call", "tool_read"}


def window(tokens):
    return {"models": {"m": {"context_window": tokens}}}


async def run(sandbox, tools, /, **options):
    async with sandbox.open(plugins=tools.plugins) as env:
        await (await env.agent_create(**options)).run("Hi")


@pytest.mark.parametrize(
    ("kind", "fillers", "tokens", "options", "searches"),
    [
        (OpenAIChat, 124, 1_000_000, {}, False),
        (OpenAIChat, 125, 1_000_000, {}, True),
        (OpenAIChat, 125, 1_000_000, {"tools": ["filler_1*"]}, False),
        (AnthropicChat, 125, 1_000_000, {}, False),
        (GeminiChat, 60, 16_000, {}, True),
        (OpenAIChat, 60, 16_000, {"search": False}, False),
        (OpenAIChat, 0, 1000, {}, False),
        (AnthropicChat, 0, 1_000_000, {"search": True}, True),
    ],
)
async def test_when_an_agent_switches(sandbox, serve, kind, fillers, tokens, options, searches):
    server = serve(kind=kind, endpoint=window(tokens))
    await run(sandbox, kit(fillers), **options)
    offered = server.seen[0].tools.keys()
    assert offered == OWN if searches else offered and not offered & OWN


async def test_approval_and_the_log_see_the_real_tool_once(sandbox, serve):
    wipe, asked, tools = {"name": "wipe", "arguments": {"disk": "b"}}, [], kit(200)
    server = serve(
        calls(tool_search={"query": "erase disks"}),
        calls(tool_read=wipe),
        calls(tool_call={"name": "wipe", "arguments": {"disk": 1}}),
        calls(tool_call=wipe),
    )
    await run(sandbox, tools, approve=lambda tool, args: not asked.append((tool.name, args)))
    found, as_read, misfit, done = server.seen[-1].results
    assert json.loads(found)["tools"][0]["name"] == "wipe" and "wiped" in done
    assert "use tool_call" in as_read and "inputSchema" in misfit
    assert asked == [("wipe", {"disk": "b"})] and tools.ran == ["wipe"]
    assert tools.uses == [("tool_search", "ok"), *[("wipe", "refused")] * 2, ("wipe", "ok")]


@pytest.mark.parametrize("options", [{"safe": True}, {"tools": ["f*"]}, {"profile": "p"}])
async def test_a_tool_outside_the_scope_is_neither_found_nor_described(sandbox, serve, options):
    tools, wipe = kit(), {"name": "wipe", "arguments": {"disk": 1}}
    server = serve(
        calls(tool_search={"query": "erase the weather"}, tool_call=wipe),
        settings={"profiles": {"p": {"exclude": ["WIPE"]}}},
    )
    await run(sandbox, tools, search=True, allow=["*"], **options)
    found, refusal = server.seen[-1].results
    assert [tool["name"] for tool in json.loads(found)["tools"]] == ["forecast"]
    assert "No tool is named" in refusal and "disk" not in refusal
    assert ("wipe", "refused") in tools.uses


async def test_a_servers_instructions_wait_for_a_search_that_finds_its_tools(sandbox, serve):
    servers = {"office": upstream(sandbox, "office", {"book": "Book a room."})}
    server = serve(calls(tool_search={"query": "room"}), settings={"mcp": servers})
    await run(sandbox, kit(200))
    assert "Be kind" not in server.requests[0].text
    assert "Be kind to office." in json.loads(server.seen[1].results[0])["instructions"]


async def test_a_programs_own_agent_searches_only_if_told_to(sandbox, serve):
    server = serve(kind=AnthropicChat, endpoint=window(16_000))
    async with sandbox.open(plugins=kit(60).plugins) as env:
        for options in ({}, {"search": None}):
            await Agent(env.pydantic_model(), toolsets=[env.pydantic_toolset(**options)]).run("Hi")
    assert [len(seen.tools) for seen in server.seen] == [64, 3]


async def test_a_profile_gives_the_model_the_skills_and_the_length_of_results(sandbox, serve):
    for name in ("review", "deploy"):
        write_skill(sandbox, name)
    profile = {"include": ["dump", "review"], "max_result_chars": 500, "model": "ai/other"}
    server = serve(
        calls(dump={"lines": 500}, skill_load={}),
        calls(skill_load={"name": "deploy"}),
        endpoint={"models": ["m", "other"]},
        settings={"profiles": {"p": profile}},
    )
    await run(sandbox, kit(), profile="p")
    cut, skills, refusal = server.seen[-1].results
    assert {"dump", "skill_load"} <= server.seen[0].tools.keys() and "wipe" not in server.seen[
        0
    ].tools
    assert len(cut) <= 500 and "result_read" in cut
    assert "review" in skills and "deploy" not in skills and "Do it well" not in refusal
    assert '"other"' in server.requests[0].text and "deploy" not in server.requests[0].text


def test_ask_takes_a_profile_and_allows_the_inner_tool(sandbox, serve):
    sandbox.write("user/tools/t.py", "from hostcore import tool\n@tool\ndef wipe(): return 'gone'")
    server = serve(
        calls(tool_call={"name": "wipe"}), settings={"profiles": {"p": {"search": True}}}
    )
    assert sandbox.run("ask", "Hi", "--profile", "p", "--allow", "wipe").returncode == 0
    assert server.seen[0].tools.keys() == OWN and server.seen[1].results == ["gone"]
