"""The organisation's text reaches the model of every kind of agent."""

import pydantic_ai
import pytest

from hostcore import PolicyError
from support.policies import write_policy
from support.texts import write_skill


@pytest.fixture
def system(sandbox, system_folder):
    write_skill(sandbox, "review", "CHECK-TWICE", root="system/skills")
    write_skill(sandbox, "review", "MINE")
    write_policy(system_folder / "policy.yaml", "required_skills: [review]")
    return system_folder


async def test_whatever_the_options(sandbox, serve, system):
    server = serve("One.", "Two.", settings={"system": ""})
    sandbox.write("system/AGENTS.md", "HOUSE-RULES")
    async with sandbox.open() as env:
        await (await env.agent_create(tools=[], skills=[])).run("Hi")
        toolsets = [env.pydantic_toolset()]
        await pydantic_ai.Agent(env.pydantic_model(), instructions="Own.", toolsets=toolsets).run(
            "Hi"
        )
    assert len(server.requests) == 2
    for request in server.requests:
        assert request.text.count("HOUSE-RULES") == request.text.count("CHECK-TWICE") == 1
        assert "MINE" not in request.text


async def test_an_agents_own_instructions_come_after_it(sandbox, serve, system):
    server = serve(settings={"system": ""})
    sandbox.write("system/AGENTS.md", "HOUSE-RULES")
    async with sandbox.open() as env:
        await (await env.agent_create(tools=[], instructions="Be brief.")).run("Hi")
    told = server.seen[0].system
    assert told.startswith("HOUSE-RULES") and "CHECK-TWICE" in told and told.endswith("Be brief.")


async def test_a_file_that_comes_after_prompts_was_disabled(sandbox, serve, system_folder):
    server = serve("One.", settings={"plugins": {"prompts": False}})
    async with sandbox.open() as env:
        sandbox.write("system/AGENTS.md", "HOUSE-RULES")
        await (await env.agent_create()).run("Hi")
    assert "HOUSE-RULES" in server.requests[0].text


async def test_no_model_is_asked_without_a_required_skill(sandbox, serve, system):
    server = serve("One.")
    (system / "skills/review/SKILL.md").unlink()
    async with sandbox.open() as env:
        with pytest.raises(PolicyError, match="'review' is required"):
            await (await env.agent_create()).run("Hi")
    assert server.requests == []


def test_ask_gives_it_whatever_is_switched_off(sandbox, serve):
    server = serve("One.", settings={"system": "", "plugins": {"prompts": False}})
    sandbox.install("acme", "", overlay=True, files={"AGENTS.md": "HOUSE-RULES"})
    assert sandbox.run("ask", "Hi", "--safe").stdout == "One.\n"
    assert server.requests[0].text.count("HOUSE-RULES") == 1
