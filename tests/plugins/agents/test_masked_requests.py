"""No request to a model holds a credential, and ordinary values reach it whole."""

import pytest
from pydantic_ai import Agent

from support.chat import AnthropicChat, GeminiChat, OpenAIChat, OpenAIResponses, calls

pytestmark = pytest.mark.xdist_group("pydantic-ai")

TOKEN, PATH = 'n4"Fv7Qx/2Jc9Ta', "/srv/keys/prod2024.json"


@pytest.mark.parametrize("kind", [OpenAIChat, OpenAIResponses, AnthropicChat, GeminiChat])
async def test_an_agents_requests(sandbox, serve, monkeypatch, kind):
    monkeypatch.setenv("GITHUB_TOKEN", TOKEN)
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", PATH)
    server = serve(calls(fail={}, dump={}), kind=kind, key="k8Rw3Zp6Ym1Bd5")
    sandbox.write("user/AGENTS.md", f"Use {TOKEN}.")

    def fail() -> None:
        raise RuntimeError(f"rejected {server.key}")

    def dump() -> dict:
        return {"token": TOKEN, "file": PATH}

    async with sandbox.open() as env:
        env.tool_add("fail", fail)
        env.tool_add("dump", dump)
        agent = await env.agent_create()
        assert (await agent.run(f"My key is {server.key}")).text == "The end."
    sent = server.requests[-1].text
    assert server.key not in sent and "2Jc9Ta" not in sent
    for kept in (PATH, "rejected ********", "My key is ********", "Use ********."):
        assert kept in sent


async def test_a_programs_own_agent_and_tools(sandbox, serve, monkeypatch):
    monkeypatch.setenv("GITHUB_TOKEN", TOKEN)
    server = serve(calls(dump={}))

    def dump() -> dict:
        return {"token": TOKEN}

    async with sandbox.open() as env:
        await Agent(env.pydantic_model(), tools=[dump]).run("Hi")
    assert "2Jc9Ta" not in server.requests[-1].text and "********" in server.requests[-1].text
