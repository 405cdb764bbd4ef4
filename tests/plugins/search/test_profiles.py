"""Profiles, in `serve` and `hostcore tools`. Those of agents are tested with the agents."""

import json
import re

import pytest

from hostcore import NotFoundError, SettingsError, ToolResult
from support.searching import kit, upstream
from support.serving import both_revisions, connected, error_of, on_stdio, text_of, tool_names


def opened(sandbox, **profile):
    return sandbox.open(plugins=kit().plugins, settings={"profiles": {"p": profile}})


@pytest.mark.parametrize(
    ("profile", "options", "names"),
    [
        ({"include": ["fore*", "wipe"]}, {}, "forecast wipe"),
        ({"include": "fore*, wipe", "safe": True}, {}, "forecast"),
        ({"include": ["fore*", "wipe"]}, {"include": ["wipe", "dump"]}, "wipe"),
        ({"exclude": ["wipe"]}, {"exclude": ["dump"]}, "forecast"),
        ({"search": True}, {}, "tool_search tool_call tool_read"),
        ({"search": True}, {"search": False, "safe": True}, "forecast dump"),
    ],
)
async def test_options_only_narrow_a_profile(sandbox, profile, options, names):
    async with opened(sandbox, **profile) as env:
        async with connected(await env.mcp_serve(profile="p", **options)) as client:
            assert await tool_names(client) == set(names.split())


@pytest.mark.parametrize(
    "profile",
    [{"exlude": ["a"]}, {"safe": "maybe"}, {"include": [1]}, {"max_result_chars": 0}, {"model": 1}],
)
async def test_a_wrong_profile_serves_nothing(sandbox, profile):
    async with opened(sandbox, **profile) as env:
        with pytest.raises(SettingsError, match=f"profiles.p.*{next(iter(profile))}"):
            env.mcp_app(token="t", profile="p")
        with pytest.raises(NotFoundError, match="There are: p"):
            await env.agent_create(profile="q")


@both_revisions
@pytest.mark.parametrize("search", [False, True])
async def test_a_long_result_is_cut_and_the_rest_can_be_read(sandbox, mode, search):
    async with opened(sandbox, include=["dump"], max_result_chars=600, search=search) as env:
        async with connected(await env.mcp_serve(profile="p"), mode) as client:
            assert "result_read" in await tool_names(client)

            def dump(lines):
                call = {"name": "dump", "arguments": {"lines": lines}}
                return client.call_tool("tool_read", call) if search else client.call_tool(**call)

            assert (await dump(1)).structured_content == {"lines": ["line 0"]}
            result = await dump(5000)
            cut = result.content[0].text
            assert not result.is_error and result.structured_content is None
            assert len(cut) <= 600 and json.loads(cut)["lines"][-1] == "line 4999"
            key = re.search(r"with id '(\w+)'", cut)[1]
            page = await text_of(client, "result_read", id=key, find="line 2500")
            assert page.startswith("line 2500") and len(page) <= 600


async def test_errors_and_data_are_cut_too_and_images_are_kept(sandbox):
    image = {"type": "image", "data": "aGk=" * 1000, "mimeType": "image/png"}

    def fail():
        raise ValueError("very " * 1000)

    async with opened(sandbox, max_result_chars=500) as env:
        env.tool_add("fail", fail)
        env.tool_add("rich", lambda: ToolResult([image], {"rows": list(range(9999))}))
        async with connected(await env.mcp_serve(profile="p")) as client:
            assert len(await error_of(client, "fail")) <= 500
            text, kept = (result := await client.call_tool("rich")).content
    assert "result_read" in text.text and kept.data == image["data"]
    assert result.structured_content is None


async def test_the_commands_take_a_profile(sandbox):
    office = upstream(sandbox, "office", {"arguments": "Book a room.", "paint": "Paint a room."})
    profile = {"include": ["office__*"], "exclude": ["*paint"]}
    settings = {"mcp": {"office": office}, "profiles": {"p": profile}}
    sandbox.write("user/settings.yaml", json.dumps(settings))
    for command in ([], ["search", "room"]):
        run = sandbox.run("tools", *command, "--profile", "p", "--format", "json")
        assert [row["name"] for row in json.loads(run.stdout)] == ["office__arguments"]
    refused = sandbox.run("tools", "call", "office__paint", "--profile", "p")
    assert refused.returncode and "The profile 'p' leaves out" in refused.stderr
    async with on_stdio(sandbox, "--profile", "p") as client:
        assert await tool_names(client) == {"office__arguments"}
