"""The recipes of docs/frameworks.md, on the real libraries, with stand-ins for the vendors."""

import ast
import base64
import json
import sys
from types import SimpleNamespace

import pytest

from hostcore import Env
from support.activity import written
from support.chat import AnthropicChat, OpenAIResponses, calls
from support.manual import blocks

pytestmark = pytest.mark.xdist_group("pydantic-ai")

PNG = b"\x89PNG\r\n\x1a\n" + bytes(20)
TOOLS = f'''
from hostcore import Image, ToolContext, tool

@tool(safe=True)
def draw(month: int) -> Image:
    """Draw a month's sales."""
    return Image({PNG!r}, "image/png")

@tool(safe=True, storage=True)
def visits(context: ToolContext) -> str:
    """Count the calls."""
    context.storage["n"] = context.storage.get("n", 0) + 1
    return f"{{context.principal.id}} {{context.storage['n']}}"
'''
*LOOPS, WEB_APP = blocks("frameworks", "python")


@pytest.fixture
def vendors(sandbox, monkeypatch):
    openai, anthropic = OpenAIResponses(), AnthropicChat()
    providers = {
        "openai": openai.endpoint(models=["gpt-6.1-sol"]),
        "anthropic": anthropic.endpoint(models=["claude-sonnet-5"]),
    }
    sandbox.write("user/settings.yaml", json.dumps({"providers": providers}))
    sandbox.write("user/tools/sales.py", TOOLS)
    monkeypatch.chdir(sandbox.project)
    for prefix in ("LANGSMITH", "LANGCHAIN"):
        monkeypatch.setenv(f"{prefix}_TRACING_V2", "false")
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")
    yield SimpleNamespace(openai=openai, anthropic=anthropic)
    openai.stop()
    anthropic.stop()


@pytest.mark.parametrize("source", LOOPS, ids=range(len(LOOPS)))
async def test_a_recipe_shows_its_model_an_error_and_an_image(sandbox, vendors, source):
    sandbox.install("acme", "", overlay=True, files={"AGENTS.md": "HOUSE-RULES"})
    server, printed = vendors.anthropic if "anthropic" in source else vendors.openai, []
    server.turns = [calls(draw={"month": "May"}), calls(draw={"month": 5}), "They rose."]
    async with Env.open(".") as env:
        await env.models_ready()
        code = compile(source, "recipe", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        await eval(code, {"env": env, "print": printed.append})
    assert printed == ["They rose."]
    assert "integer" in server.seen[1].results[0] and "HOUSE-RULES" in server.requests[0].text
    assert base64.b64encode(PNG).decode() in server.requests[2].text
    uses = " ".join(f"{use['kind']}:{use['outcome']}" for use in written(sandbox))
    assert uses == "model:ok tool:refused model:ok tool:ok model:ok"


def test_the_web_app_keeps_its_users_apart(sandbox, vendors, policy, monkeypatch):
    from fastapi import Header
    from fastapi.testclient import TestClient

    def current_user(name: str = Header()):
        return SimpleNamespace(id=name, groups=["sales"] if name == "ada" else [])

    def turn(seen):
        if seen.results:
            return next(result for result in seen.results if "imagined" not in result)
        return calls(visits={}, imagined={})

    when = '!("sales" in principal.groups)'
    policy(f"rules: [{{id: sales, effect: deny, tool: draw, when: '{when}'}}]")
    auth = SimpleNamespace(User=SimpleNamespace, current_user=current_user)
    monkeypatch.setitem(sys.modules, "myapp.auth", auth)
    exec(WEB_APP, names := {})
    vendors.openai.turns = [turn] * 4
    with TestClient(names["app"]) as client:
        replies = [
            client.post("/ask", json={"prompt": "Hi"}, headers={"name": name}).json()
            for name in ("ada", "bob")
        ]
    assert replies == ["ada 1", "bob 1"]
    assert ["draw" in seen.tools for seen in vendors.openai.seen[::2]] == [True, False]
    uses = written(sandbox)
    assert [use["principal"]["id"] for use in uses] == ["ada"] * 3 + ["bob"] * 3
    assert len({use["session_id"] for use in uses}) == 2
