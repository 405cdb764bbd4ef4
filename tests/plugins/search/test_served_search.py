"""`serve --search`: a short list, and inner calls that are the real tool's."""

import json

import pytest
from mcp import types
from mcp.shared.exceptions import MCPError

from hostcore import HostcoreError, Server, Tool, ToolContext, ToolResult, tool
from support.plugins import plugin
from support.searching import kit, upstream
from support.serving import (
    both_revisions,
    connected,
    error_of,
    on_stdio,
    text_of,
    tool_names,
    write_skill,
)

OWN = {"tool_search", "tool_call", "tool_read"}


async def searched(client, query, name="tool_search", **more):
    return [
        t["name"] for t in json.loads(await text_of(client, name, query=query, **more))["tools"]
    ]


@both_revisions
async def test_one_search_is_enough_to_call_and_the_log_sees_the_real_tool(sandbox, mode):
    tools = kit(300)
    async with sandbox.open(plugins=tools.plugins) as env:
        async with connected(await env.mcp_serve(search=True), mode) as client:
            listed = {t.name: t for t in (await client.list_tools()).tools}
            hints = {name: t.annotations.read_only_hint for name, t in listed.items()}
            assert hints == {"tool_search": True, "tool_call": False, "tool_read": True}
            [first] = json.loads(await text_of(client, "tool_search", query="weather"))["tools"]
            assert first["readOnly"] and first["inputSchema"]["required"] == ["city"]
            call = {"name": first["name"], "arguments": {"city": "Oslo"}}
            assert await text_of(client, "tool_read", **call) == "Sunny in Oslo"
            assert await text_of(client, "tool_call", name="wipe") == "wiped"
            assert "use tool_call" in await error_of(client, "tool_read", name="wipe")
            assert "other words" in await text_of(client, "tool_search", query="zebra", limit=None)
    assert tools.ran == ["forecast", "wipe"]
    assert tools.uses[:4] == [
        *(("tool_search", "ok"), ("forecast", "ok"), ("wipe", "ok"), ("wipe", "refused"))
    ]


async def test_a_wrong_inner_call_is_an_error_that_the_model_can_mend(sandbox):
    tools = kit()
    async with sandbox.open(plugins=tools.plugins) as env:
        async with connected(await env.mcp_serve(search=True)) as client:
            said = await error_of(client, "tool_call", name="forecast", arguments={"town": 1})
            assert json.loads(said.partition("inputSchema: ")[2])["required"] == ["city"]
            assert "'forecast'" in await error_of(client, "tool_call", name="forcast")
            assert "city" in await error_of(client, "tool_call", name="forecast", city="Oslo")
            assert "object" in await error_of(client, "tool_call", name="wipe", arguments="[1")
            nested = {"name": "tool_call", "arguments": {"name": "wipe"}}
            assert "without" in await error_of(client, "tool_read", **nested)
            as_text = {"name": "forecast", "arguments": '{"city": "Rome"}'}
            assert await text_of(client, "tool_call", **as_text) == "Sunny in Rome"
    assert tools.ran == ["forecast"] and ("forcast", "refused") in tools.uses


@pytest.mark.parametrize("options", [{"safe": True}, {"exclude": ["wipe"]}, {"include": ["fore*"]}])
async def test_what_is_not_published_is_neither_found_nor_called(sandbox, options):
    tools = kit()
    async with sandbox.open(plugins=tools.plugins) as env:
        async with connected(await env.mcp_serve(search=True, **options)) as client:
            assert await searched(client, "erase the weather") == ["forecast"]
            said = await error_of(client, "tool_call", name="wipe", arguments={"disk": 1})
            assert said.startswith("No tool is named") and "disk" not in said
    assert not tools.ran


@both_revisions
async def test_an_inner_call_asks_reports_progress_and_gives_images(sandbox, policy, mode):
    policy("rules: [{id: sure, effect: ask, tool: 'draw'}]")
    asked, steps = [], []

    @tool
    async def draw(context: ToolContext) -> ToolResult:
        context.progress(1, 2)
        return ToolResult([{"type": "image", "data": "aGk=", "mimeType": "image/png"}])

    async def agree(_, question):
        asked.append(question.message)
        fields = question.requested_schema["properties"]
        return types.ElicitResult(action="accept", content=dict.fromkeys(fields, True))

    async def note(*step):
        steps.append(step[:2])

    async with sandbox.open(plugins=[plugin(tools=[draw])]) as env:
        listener = await env.mcp_serve(search=True)
        async with connected(listener, mode, elicitation_callback=agree) as client:
            result = await client.call_tool("tool_call", {"name": "draw"}, progress_callback=note)
    assert result.content[0].type == "image" and steps == [(1, 2)]
    assert len(asked) == 1 and "draw" in asked[0] and "tool_call" not in asked[0]


async def test_policy_sees_the_inner_call_and_can_take_the_three_tools_away(sandbox, policy):
    policy("rules: [{id: keep, effect: deny, tool: wipe, when: args.disk == 'a'}]")
    tools = kit()
    async with sandbox.open(plugins=tools.plugins) as env:
        async with connected(await env.mcp_serve(search=True)) as client:
            assert "keep" in await error_of(client, "tool_call", name="wipe")
            policy("deny_tools: [tool_call]")
            env.settings_store.reload()
            assert await tool_names(client) == OWN - {"tool_call"}
            await error_of(client, "tool_call", name="wipe")
            policy("deny_tools: [tool_search]")
            env.settings_store.reload()
            assert await tool_names(client) == {"forecast", "wipe", "dump"}
        assert not tools.ran and "Every tool is listed" in env.problems[0]


async def test_the_list_is_short_however_large_the_catalog(sandbox):
    for number in range(40):
        write_skill(sandbox, f"skill-{number}")
    servers = [Server(f"company-service-{n}") for n in range(400)]
    tools = [Tool(f"t{n}", dict, "Does it.", {}, server=servers[n % 400]) for n in range(401)]
    async with sandbox.open(plugins=[plugin(tools=tools)]) as env:
        async with connected(await env.mcp_serve(search=True)) as client:
            listed = {t.name: t for t in (await client.list_tools()).tools}
    assert {name for name in listed if not name.startswith("skill_")} == OWN
    assert "skill_load" in listed
    assert "from: company-service-0, " in listed["tool_search"].description
    assert len("".join(t.model_dump_json(exclude_none=True) for t in listed.values())) < 4500


async def test_a_users_tools_keep_their_names(sandbox):
    async with sandbox.open(plugins=kit().plugins) as env:
        for name in ("tool_search", "tool_call"):
            env.tool_add(name, lambda: "mine")
        async with connected(await env.mcp_serve(search=True)) as client:
            assert await tool_names(client) == OWN | {"hostcore_tool_search", "hostcore_tool_call"}
            assert await text_of(client, "tool_call") == "mine"
            assert await searched(client, "erase", "hostcore_tool_search") == ["wipe"]
            assert await text_of(client, "hostcore_tool_call", name="tool_search") == "mine"


async def test_without_search_the_three_tools_do_not_exist(sandbox):
    async with sandbox.open(plugins=kit().plugins) as env:
        await env.mcp_serve(search=True)
        async with connected(await env.mcp_serve()) as client:
            assert not OWN & {*await tool_names(client), *await env.tools()}
            with pytest.raises(MCPError, match="No tool is named"):
                await client.call_tool("tool_call", {"name": "wipe"})
    async with sandbox.open(settings={"plugins": {"search": False}}) as env:
        with pytest.raises(HostcoreError, match="plugins enable search"):
            env.mcp_app(token="t", search=True)


async def test_the_command_names_its_servers_and_keeps_chosen_tools_listed(sandbox):
    server = upstream(sandbox, "office", {"echo": "Say it back.", "arguments": "Book a room."})
    settings = {"mcp": {"office": server}, "tool_search": {"keep_listed": ["*echo"]}}
    sandbox.write("user/settings.yaml", json.dumps(settings))
    async with on_stdio(sandbox, "--search") as client:
        listed = {t.name: t for t in (await client.list_tools()).tools}
        assert listed.keys() == OWN | {"office__echo"}
        assert "office" in listed["tool_search"].description
        [name] = await searched(client, "booking rooms")
        assert await text_of(client, "tool_call", name=name, arguments={"a": 1}) == '{"a": 1}'


async def test_a_servers_instructions_come_with_its_tools(sandbox, policy):
    names = ("kept", "found", "quiet", "other")
    servers = {name: upstream(sandbox, name, {f"{name}_it": "Does so."}) for name in names}
    settings = {"mcp": servers, "tool_search": {"keep_listed": ["kept_it"]}}

    def told(text):
        return [name for name in names if f"Be kind to {name}." in text]

    async with sandbox.open(settings=settings) as env:
        listener = await env.mcp_serve(search=True, exclude=["quiet__instructions"])
        async with connected(listener) as client:
            assert told(client.instructions) == ["kept"]
            text = await text_of(client, "tool_search", query="found quiet")
            assert "quiet__quiet_it" in text and told(json.loads(text)["instructions"]) == ["found"]
        policy("deny_tools: [tool_search]")
        env.settings_store.reload()
        async with connected(listener) as client:
            assert told(client.instructions) == ["kept", "found", "other"]


async def test_a_long_name_leaves_room_for_the_other_servers(sandbox):
    tools = [Tool(f"t_{name[0]}", dict, "", {}, server=Server(name)) for name in ("a" * 800, "git")]
    async with sandbox.open(plugins=[plugin(tools=tools)]) as env:
        async with connected(await env.mcp_serve(search=True)) as client:
            listed = {t.name: t for t in (await client.list_tools()).tools}
    assert "aaa, git" in listed["tool_search"].description


async def test_one_wordy_tool_does_not_flood_a_search(sandbox):
    async with sandbox.open() as env:
        env.tool_add("wordy", dict, {}, description="Feeds otters. " * 50_000)
        async with connected(await env.mcp_serve(search=True)) as client:
            text = await text_of(client, "tool_search", query="otter")
    assert "wordy" in text and len(text) < 20_000
