"""`env.tool_search` by words: what it finds, what it never shows, and how it follows changes."""

import asyncio
import json
import random

import pytest

from hostcore import Extension, Principal, Setting, ToolContext
from support.forge import doubler
from support.mcp_servers import Fake, configure
from support.plugins import plugin
from support.searching import filler, found, kit, upstream

TOOLS = {
    "listPullRequests": "Show what is open.",
    "send": "Deliver a letter.",
    "send_many": "Send, send and send again.",
    "zh": "查询城市的天气预报",
    "ja": "メールを送信します",
    "ko": "파일을 삭제합니다",
    "ru": "Создать задачу в проекте",
    "hi": "मौसम की जानकारी",
    "fr": "Réserver une chambre d'hôtel",
    "de": "Rechnungen an eine Straße schicken",
    "el": "καιρός αύριο",
}


async def test_names_descriptions_and_arguments_are_ranked_in_any_language(sandbox):
    zone = {"type": "string", "description": "An IANA timezone", "enum": ["Lisbon"]}
    async with sandbox.open() as env:
        for name, text in TOOLS.items():
            env.tool_add(name, dict, {}, description=text)
        env.tool_add("clock", dict, {"properties": {"at": {"properties": {"zone": zone}}}})
        for query, name in {
            "pull request": "listPullRequests",
            "delivering letters": "send",
            "SEND": "send",
            "zone": "clock",
            "timezone": "clock",
            "lisbon": "clock",
            "北京天气怎么样": "zh",
            "メール送信": "ja",
            "파일 삭제": "ko",
            "СОЗДАТЬ": "ru",
            "मौसम": "hi",
            "hotel": "fr",
            "задача": "ru",
            "проекты": "ru",
            "Rechnung": "de",
            "STRASSE": "de",
            "ΚΑΙΡΟΣ": "el",
            "天": "zh",
        }.items():
            assert (await found(env, query))[:1] == [name], query


async def test_any_text_is_a_query(sandbox):
    pieces = [
        '"',
        "*",
        "(",
        "NEAR",
        " OR ",
        "name:",
        "^",
        "-",
        "\0",
        "\ud800",
        "天",
        "\u0301",
        "😀",
    ]
    draw = random.Random(1)
    async with sandbox.open(plugins=kit().plugins) as env:
        for _ in range(200):
            noise = "".join(draw.choices(pieces, k=draw.randint(1, 6)))
            assert set(await found(env, noise)) <= {"environment"}
            assert "wipe" in await found(env, f"{noise} erase {noise}")
        assert await found(env, "") == await found(env, "zebra " * 500_000) == []
        with pytest.raises(TypeError, match="text"):
            await env.tool_search(None)
        with pytest.raises(ValueError, match="limit"):
            await env.tool_search("erase", -1)


async def test_hidden_tools_are_never_found_and_take_no_ones_place(sandbox, policy):
    policy("""
        deny_tools: ["denied*"]
        rules: [{effect: deny, tool: "staff*", when: '!("staff" in principal.groups)'}]
        """)
    kinds = {
        "denied": {"safe": True},
        "staff": {"safe": True},
        "writes": {},
        "secret": {"safe": True, "secret": True},
        "asks": {"safe": True, "interactive": True},
        "down": {"safe": True, "available": lambda: False},
        "vendors": {"safe": True, "provider": "openai"},
    }
    async with sandbox.open(plugins=[plugin(tools=filler(9, "One of many with records,"))]) as env:
        for kind, flags in kinds.items():
            for number in range(8):
                env.tool_add(f"{kind}_{number}", dict, {}, description="Records.", **flags)
        guest = ToolContext(safe=True, from_model=True, principal=Principal("guest"))
        assert await found(env, "records", context=guest) == [f"filler_{n}" for n in range(5)]
        assert await found(env, "denied", context=guest) == []
        staff = guest.changed(principal=Principal("ada", ["staff"]))
        assert await found(env, "records", limit=2, context=staff) == ["staff_0", "staff_1"]
        policy("deny_tools: ['*']")
        env.settings_store.reload()
        assert await found(env, "records", context=staff) == []


async def test_an_agents_context_finds_only_the_agents_tools(sandbox):
    async with sandbox.open(plugins=kit().plugins) as env:
        agent = await env.agent_create(tools=["wipe"])
        for context in (agent.context, ToolContext(agent=agent)):
            assert await found(env, "erase the weather", context=context) == ["wipe"]


async def test_a_forged_tool_is_found_only_in_its_session(sandbox):
    async with sandbox.open(settings={"forge": {"enabled": True}}) as env:
        env.tool_add("add", lambda a, b: a + b, safe=True)
        name = (await env.forge.register(doubler(), tier="session", session_id="a")).name
        for session in "abab":
            names = await found(env, name, context=ToolContext(session_id=session))
            assert (name in names) == (session == "a")


async def test_the_answers_are_those_of_a_new_index_whatever_came_before(sandbox):
    draw, words, own = random.Random(2), ["red", "green", "blue", "black", "white"], {}
    async with sandbox.open() as env:
        for _ in range(8):
            for name in draw.sample([f"t{n}" for n in range(60)], draw.choice([2, 45])):
                if not (env.tool_remove(name) and own.pop(name) and draw.random() < 0.5):
                    own[name] = " ".join(draw.choices(words, k=2))
                    env.tool_add(name, dict, {}, description=own[name])
            answers = await asyncio.gather(*(found(env, word, limit=30) for word in words))
        async with sandbox.open(settings={"detect": False}) as new:
            assert new is not env
            for name in sorted(own):
                new.tool_add(name, dict, {}, description=own[name])
            assert answers == [await found(new, word, limit=30) for word in words]
    assert {*answers[0]} == {name for name, text in own.items() if "red" in text}


async def test_search_follows_tool_files_and_servers(sandbox):
    text = 'from hostcore import tool\n@tool\ndef mine():\n    "{}"\n'
    sandbox.write("user/tools/mine.py", text.format("Feeds otters."))
    office = upstream(sandbox, "office", {"book": "Reserve a room.", "other": "Book, book, book."})
    configure(sandbox, office=office, fake=Fake(sandbox).entry())
    async with sandbox.open() as env:
        assert await found(env, "otter") == ["mine"]
        assert await found(env, "book") == ["office__book", "office__other"]
        sandbox.write("user/tools/mine.py", text.format("Feeds herons, now."))
        assert await found(env, "otter") == [] and await found(env, "heron") == ["mine"]
        before = await env.tools()
        await env.tool_call("fake__grow")
        await found(env, "anything")
        [new] = (await env.tools()).keys() - before.keys()
        assert (await found(env, new))[0] == new
        env.settings_store.set("mcp.office.enabled", False)
        assert await found(env, "book") == []


@pytest.mark.parametrize("text", ["require_pins: true", "allow_mcp: []", "deny_mcp: [office]"])
async def test_a_change_of_policy_holds_for_the_very_next_search(sandbox, policy, text):
    configure(sandbox, office=upstream(sandbox, "office", {"book": "Reserve a room."}))
    async with sandbox.open() as env:
        assert await found(env, "room") == await found(env, "room") == ["office__book"]
        policy(text)
        env.settings_store.reload()
        assert await found(env, "room") == []


async def test_a_plugin_keeps_the_member_and_the_settings_that_it_had_first(sandbox):
    mine = plugin(
        "search",
        extend=Extension(methods={"tool_search": lambda env: "mine"}),
        settings_schema=[Setting("profiles", []), Setting("tool_search", "")],
    )
    sandbox.write("user/settings.yaml", "{profiles: [a, b], tool_search: fast}")
    async with sandbox.open(plugins=[mine]) as env:
        assert env.tool_search() == "mine" and not env.problems


def test_the_command_and_the_sync_env(sandbox):
    office = upstream(sandbox, "office", {"book": "Reserve a room.", "paint": "Paint a room."})
    sandbox.write("user/settings.yaml", json.dumps({"mcp": {"office": office}}))
    run = sandbox.run("tools", "search", "reserve", "rooms", "--limit", "1", "--format", "json")
    assert [row["name"] for row in json.loads(run.stdout)] == ["office__book"] and not run.stderr
    with sandbox.open_sync() as env:
        assert [tool.name for tool in env.tool_search("paint")] == ["office__paint"]
