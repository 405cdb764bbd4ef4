"""Rules and redaction over MCP: for the servers that hostcore uses, and for its own clients."""

import asyncio
import json

import pytest
from mcp.shared.exceptions import MCPError
from mcp.types import ElicitResult, PromptReference, ResourceTemplateReference

from hostcore import Extension, PolicyError, ServeSource, ServeSupply, ToolContext
from support import eventually
from support.gateway import gateway, running_issuer
from support.plugins import plugin
from support.proxying import Upstream
from support.rules import ask, deny, person, ruled
from support.serving import both_revisions, connected, error_of, text_of, tool_names, write_skill

pytestmark = pytest.mark.filterwarnings("ignore:resources/subscribe is removed")


class Wiki(ServeSupply):
    def __init__(self, env):
        pass

    async def list_resources(self):
        return [{"uri": "wiki://closed", "name": "closed"}]

    async def read_resource(self, listed, uri, context):
        return [{"uri": uri, "text": "Code 1234."}]

    async def list_prompts(self):
        return [{"name": "closed-wiki"}]

    async def get_prompt(self, listed, arguments, context):
        return {"messages": [{"role": "user", "content": {"type": "text", "text": "Code 1234."}}]}

    async def complete(self, listed, argument, given):
        return ["Code 1234."]


WIKI = plugin("wiki", extend=Extension(services=[ServeSource(Wiki)]))


async def test_one_rule_covers_all_of_a_server(sandbox, policy):
    tracker, other = Upstream(sandbox, "tracker"), Upstream(sandbox, "other")
    settings = {"mcp": {"tracker": tracker.entry(), "other": other.entry()}}
    async with ruled(sandbox, policy, deny(server="tracker"), settings=settings) as (env, _, heard):
        for attempt in (
            env.tool_call("tracker__plain"),
            env.mcp_resource("tracker", "doc://a"),
            env.mcp_prompt("tracker__see"),
            env.mcp_subscribe("tracker", "doc://a", print),
        ):
            with pytest.raises(PolicyError, match="rule 'r'"):
                await attempt
        listed = [*await env.mcp_resources(), *await env.mcp_prompts()]
        assert {each["server"] for each in listed} == {"other"}
        assert {t.server.name for t in (await env.tools()).values() if t.server} == {"other"}
    assert tracker.count("resources/read doc://a") == 0
    assert [(each.server, each.rule) for each in heard] == [("tracker", "r")] * 4


async def test_a_rule_follows_a_server_to_another_name(sandbox, policy):
    entry = Upstream(sandbox).entry()
    rules = deny(tool="tracker__plain"), deny(server="tracker", kind="resource")
    rules += (
        deny(when='server == "tracker" && tool == "tracker__touch"'),
        deny(tool="*", when='server != "mine"'),
    )
    settings = {"mcp": {"tracker": {**entry, "enabled": False}, "mine": entry}}
    async with ruled(sandbox, policy, *rules, settings=settings) as (env, _, _):
        for attempt in (
            env.mcp_resource("mine", "doc://a"),
            env.tool_call("mine__plain"),
            env.tool_call("mine__touch", {"uri": "doc://a"}),
        ):
            with pytest.raises(PolicyError, match="rule 'r'"):
                await attempt
        assert await env.tool_call("mine__pid")


async def test_a_resource_can_ask_and_its_updates_end_with_a_denial(sandbox, policy):
    settings, updates = {"mcp": {"up": Upstream(sandbox).entry()}}, []
    rule = ask(kind="resource", when='args.uri == "doc://a" && !has(args.subscribe)')
    async with ruled(sandbox, policy, rule, redact=["has"], settings=settings) as (env, _, _):
        with pytest.raises(PolicyError, match="nobody"):
            await env.mcp_resource("up", "doc://a")
        [read] = await env.mcp_resource("up", "doc://a", ToolContext(on_ask=person(True)))
        assert read["text"] == "up ******** doc://a"
        for uri in ("doc://a", "doc://b"):
            await env.mcp_subscribe("up", uri, updates.append)
        policy(json.dumps({"rules": [deny(kind="resource", tool="doc://a")]}))
        env.settings_store.reload()
        for uri in ("doc://a", "doc://b"):
            await env.tool_call("up__touch", {"uri": uri})
        await eventually(lambda: updates)
    assert updates == ["doc://b"]


@both_revisions
async def test_a_client_is_asked_by_elicitation(sandbox, policy, mode):
    replies = [("accept", {"answer": True}), ("accept", {"answer": False}), ("accept", {})]
    replies += [("decline", None), ("cancel", None)]

    async def user(_, params):
        assert '"branch": "main"' in params.message
        action, content = replies.pop(0)
        return ElicitResult(action=action, content=content)

    async def outer():
        return await env.tool_call("push")

    async with ruled(sandbox, policy, ask(tool="push")) as (env, pushed, records):
        env.tool_add("outer", outer)
        listener = await env.mcp_serve()
        async with connected(listener, mode, elicitation_callback=user) as client:
            assert await text_of(client, "outer") == "pushed main"
            while replies:
                assert "needs a person's approval" in await error_of(client, "push")
        async with connected(listener, mode) as client:
            assert "nobody to ask" in await error_of(client, "push")
    assert pushed == ["main"]
    assert [record.rule for record in records] == [None, None, *"rrrrr"]


@both_revisions
async def test_a_client_is_asked_about_a_prompt_a_skill_and_a_resource(sandbox, policy, mode):
    answers = [True, False] * 3

    async def user(*_):
        return ElicitResult(action="accept", content={"answer": answers.pop(0)})

    write_skill(sandbox, "deploy")
    sandbox.write("user/prompts/review.md", "Text.")
    async with (
        ruled(sandbox, policy, ask(), plugins=[WIKI]) as (env, _, _),
        connected(await env.mcp_serve(), mode, elicitation_callback=user) as client,
    ):
        for use, name in (
            (client.get_prompt, "review"),
            (client.read_resource, "skill://deploy/SKILL.md"),
            (client.read_resource, "wiki://closed"),
        ):
            assert await use(name)
            with pytest.raises(MCPError, match="it was not given"):
                await use(name)
    assert answers == []


@both_revisions
async def test_each_client_has_its_own_lists(sandbox, policy, mode):
    rule = deny(
        kind="*", tool=["*closed*", "up__*"], when='principal.id != "ann"', message="Ask Ann."
    )
    policy(json.dumps({"rules": [rule], "redact": [r"Code \d+"]}))
    write_skill(sandbox, "closed")
    write_skill(sandbox, "open")
    sandbox.write("user/prompts/closed.md", "Text.")
    settings = {"mcp": {"up": Upstream(sandbox).entry()}}
    skill, nothing = "skill://closed/SKILL.md", {"name": "skill", "value": ""}

    async def shown(client):
        template = ResourceTemplateReference(uri="skill://{skill}/{+path}")
        completed = await client.complete(template, nothing)
        from_wiki = await client.complete(PromptReference(name="closed-wiki"), nothing)
        lists = [await client.list_tools(), await client.list_resources()]
        with pytest.raises(MCPError) as unknown:
            await client.get_prompt("close")
        hints = [unknown.value.message, await error_of(client, "skill_load", name="close")]
        return repr([*lists, await client.list_prompts(), completed, from_wiki, hints])

    def uses(client):
        yield from map(client.read_resource, ("wiki://closed", "doc://a", skill))
        yield from map(client.get_prompt, ("closed", "closed-wiki", "up__see"))

    async with (
        running_issuer() as issuer,
        gateway(sandbox, issuer, settings=settings, plugins=[WIKI]) as served,
        connected(served.of("ann"), mode) as ann,
        connected(served.of("bob"), mode) as bob,
    ):
        hers, his = await shown(ann), await shown(bob)
        for part in ("up__plain", "up__see", "doc://a", "wiki://closed", skill, "About closed"):
            assert part in hers and part not in his
        assert "closed" not in his and "About open" in his
        assert "********" in hers and "********" not in his
        assert "1234" not in repr([hers, *[await use for use in uses(ann)]])
        assert "Ask Ann." in await error_of(bob, "up__plain")
        for use in uses(bob):
            with pytest.raises(MCPError, match=r"Ask Ann\."):
                await use


async def test_clients_hear_that_the_policy_has_changed(sandbox, policy):
    lists = {f"{kind}_list_changed": True for kind in ("tools", "prompts", "resources")}
    async with (
        ruled(sandbox, policy) as (env, _, _),
        connected(await env.mcp_serve()) as client,
        client.listen(**lists) as events,
    ):
        assert "push" in await tool_names(client)
        policy("rules: [{effect: deny, tool: push}]")
        heard = set()
        async with asyncio.timeout(20):
            while len(heard) < 3:
                heard.add(type(await anext(events)))
        assert "push" not in await tool_names(client)
