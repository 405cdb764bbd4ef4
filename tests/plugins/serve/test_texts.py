import pytest
from mcp import MCPError
from mcp.types import ResourceTemplateReference

from hostcore import Extension, Policy, ServeSource, ServeSupply
from support.plugins import plugin
from support.serving import both_revisions, connected, error_of, text_of, tool_names, write_skill

REVIEW = """
---
description: Review one file.
arguments: [file, {name: focus, default: bugs}]
---
Review $file, looking for $focus.
"""


@pytest.fixture(autouse=True)
def catalog(sandbox):
    sandbox.write("user/prompts/review.md", REVIEW)
    sandbox.write("user/prompts/git/commit.md", "Commit: $ARGUMENTS")
    write_skill(sandbox, "deploy", "Ship it. {{private}}")
    write_skill(sandbox, "style")
    write_skill(sandbox, "private", "With care.", "disable-model-invocation: true")
    sandbox.write("user/skills/deploy/references/a list.md", "Step one.")
    sandbox.write("user/skills/deploy/.env", "KEY=1")
    (sandbox.user / "skills/deploy/logo.png").write_bytes(b"\x89\xff")


async def prompt_text(client, name, **arguments):
    return (await client.get_prompt(name, arguments)).messages[0].content.text


async def resource_text(client, uri):
    return (await client.read_resource(uri)).contents[0].text


async def refused(request):
    with pytest.raises(MCPError) as caught:
        await request
    return caught.value


@both_revisions
async def test_prompts_are_listed_and_rendered(sandbox, mode):
    async with sandbox.open() as env, connected(await env.mcp_serve(), mode) as client:
        listed = (await client.list_prompts()).prompts
        assert {p.name: [(a.name, a.required) for a in p.arguments] for p in listed} == {
            "git:commit": [("ARGUMENTS", False)],
            "review": [("file", True), ("focus", False)],
        }
        rendered = await prompt_text(client, "review", file="a.py", focus="")
        assert rendered == "Review a.py, looking for bugs."
        assert await prompt_text(client, "git:commit", ARGUMENTS="all of it") == "Commit: all of it"
        error = await refused(client.get_prompt("review"))
        assert error.code == -32602 and "needs file" in error.message
        assert "Did you mean 'review'?" in (await refused(client.get_prompt("reveiw"))).message


@both_revisions
async def test_skills_are_resources_and_tools(sandbox, mode):
    async with sandbox.open() as env, connected(await env.mcp_serve(), mode) as client:
        resources = (await client.list_resources()).resources
        assert [r.uri for r in resources] == ["skill://deploy/SKILL.md", "skill://style/SKILL.md"]
        assert await resource_text(client, resources[0].uri) == "Ship it. With care."
        assert await resource_text(client, "skill://deploy/references/a%20list.md") == "Step one."
        load = next(t for t in (await client.list_tools()).tools if t.name == "skill_load")
        assert "skill_load" in client.instructions
        assert "About deploy." in load.description and "private" not in load.description
        assert "Ship it." in await text_of(client, "skill_load", name="deploy")
        (template,) = (await client.list_resource_templates()).resource_templates
        ref = ResourceTemplateReference(uri=template.uri_template)
        found = await client.complete(ref, {"name": "path", "value": "ref"}, {"skill": "deploy"})
        assert found.completion.values == ["references/a list.md"]


async def test_nothing_hidden_denied_or_outside_is_read_and_no_folder_is_shown(sandbox):
    sandbox.write("user/skills/broken/SKILL.md", "---\nname: broken\n---\n")
    rules = plugin("rules", policy=Policy(deny_skills=["style"]))
    async with sandbox.open(overlays=[rules]) as env, connected(await env.mcp_serve()) as client:
        said = [await client.list_resources(), await client.list_tools()]
        for place in (
            *(f"{name}/SKILL.md" for name in ("private", "style", "broken")),
            *(f"deploy/{path}" for path in (".env", "logo.png", "none", "../private/SKILL.md")),
            "deploy/%2E%2E%2Fprivate%2FSKILL.md",
            "deploy/%00",
        ):
            said.append(error := await refused(client.read_resource(f"skill://{place}")))
            assert error.code == -32602
        said.append(await error_of(client, "skill_load", name="private"))
    assert str(sandbox.root) not in repr(said)
    assert "With care" not in repr(said)


@pytest.mark.parametrize(
    "selection",
    [
        {"exclude": ["style", "git:*"]},
        {"exclude": ["skill:s*", "prompt:git:commit"]},
        {"include": ["deploy", "review"]},
        {"include": ["skill_*", "prompt:r*"], "exclude": ["style"]},
    ],
    ids=str,
)
async def test_filters_hold_on_every_way_to_a_skill_or_prompt(sandbox, selection):
    async with sandbox.open() as env, connected(await env.mcp_serve(**selection)) as client:
        assert [p.name for p in (await client.list_prompts()).prompts] == ["review"]
        assert [r.name for r in (await client.list_resources()).resources] == ["deploy"]
        await refused(client.get_prompt("git:commit"))
        await refused(client.read_resource("skill://style/SKILL.md"))
        assert "About style" not in repr(await client.list_tools())
        assert "style" not in await text_of(client, "skill_load")
        assert "Ship it." in await text_of(client, "skill_load", name="deploy")
        assert "No skill" in await error_of(client, "skill_load", name="style")
        assert "No skill" in await error_of(client, "skill_read", name="style", path="SKILL.md")
        assert "'style'" not in await error_of(client, "skill_load", name="styles")


async def test_with_every_skill_excluded_their_tools_go_too(sandbox):
    async with sandbox.open() as env, connected(await env.mcp_serve(exclude=["skill:*"])) as client:
        assert not {"skill_load", "skill_read"} & await tool_names(client)
        assert (await client.list_resource_templates()).resource_templates == []


@pytest.mark.parametrize("disabled", ["mcp", "skills", "prompts", "tools"])
async def test_with_a_plugin_disabled_the_rest_is_served(sandbox, disabled):
    async with sandbox.open(settings={"plugins": {disabled: False}}) as env:
        if disabled != "tools":
            env.tool_add("hello", lambda: "hi")
        async with connected(await env.mcp_serve(), "legacy") as client:
            assert ("hello" in await tool_names(client)) == (disabled != "tools")
            assert bool((await client.list_prompts()).prompts) == (disabled != "prompts")
            assert bool((await client.list_resources()).resources) == (disabled != "skills")
            await refused(client.call_tool("unknown"))
            if disabled != "tools":
                assert await text_of(client, "hello") == "hi"


class Wiki(ServeSupply):
    def __init__(self, env):
        pass

    async def list_prompts(self):
        raise OSError("the wiki is down")

    async def list_resources(self):
        return [{"uri": f"wiki://{name}", "name": name} for name in ("home", "salaries")]

    async def list_resource_templates(self):
        return [{"uriTemplate": "wiki://{page}", "name": "page"}]

    async def read_resource(self, listed, uri, context):
        return [{"uri": uri, "text": None if "blank" in uri else f"from {listed['name']}"}]


async def test_a_plugin_adds_resources_and_its_failure_costs_only_its_own(sandbox):
    wiki = plugin("wiki", extend=Extension(services=[ServeSource(Wiki)]))
    async with (
        sandbox.open(plugins=[wiki]) as env,
        connected(await env.mcp_serve(exclude=["salaries"])) as client,
    ):
        assert await resource_text(client, "wiki://home") == "from home"
        assert await resource_text(client, "wiki://other") == "from page"
        await refused(client.read_resource("wiki://salaries"))
        with pytest.raises(MCPError, match="not in MCP's shape"):
            await client.read_resource("wiki://blank")
        assert len((await client.list_prompts()).prompts) == 2
        assert any("the wiki is down" in problem for problem in env.problems)


async def test_a_skills_image_is_a_blob(sandbox):
    skill = sandbox.user / "skills/deploy"
    (skill / "logo.png").write_bytes(b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR")
    async with sandbox.open() as env, connected(await env.mcp_serve()) as client:
        (image,) = (await client.read_resource("skill://deploy/logo.png")).contents
    assert (image.mime_type, image.blob) == ("image/png", "iVBORw0KGgoAAAANSUhEUg==")
