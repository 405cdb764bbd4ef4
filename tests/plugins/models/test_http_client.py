"""`connection.http_client()` under the vendors' real SDKs."""

import asyncio

import pytest

from hostcore import EnvClosedError, HostcoreError, Policy, Principal, ToolContext, Usage
from support.chat import KEY, AnthropicChat, GeminiChat, OpenAIChat, OpenAIResponses
from support.plugins import plugin
from support.vendors import configure

pytestmark = pytest.mark.xdist_group("pydantic-ai")

HI = [{"role": "user", "content": [{"type": "text", "text": "Hi"}]}]
MODELS = {"m": {"price": {"input": 2, "output": 10}}, "big": {}}
USAGE = Usage(11, 7, 0, pytest.approx(92e-6))


@pytest.fixture
def heard():
    return []


@pytest.fixture
def start(sandbox, serve, heard):
    """Gives a scripted server, and the options of an Env that has it as `ai`."""

    def starting(kind, *turns, **policy):
        server = serve(lambda: kind(*turns))
        configure(sandbox, ai=server.endpoint(models=MODELS))
        audit = plugin("audit", activity=lambda record: heard.append(record))
        return server, {"plugins": [audit], "overlays": [plugin("org", policy=Policy(**policy))]}

    return starting


def sdk_for(kind, link, context=None, sync=False):
    import anthropic
    import openai

    classes = (openai.AsyncOpenAI, openai.OpenAI)
    if kind is AnthropicChat:
        classes = (anthropic.AsyncAnthropic, anthropic.Anthropic)
    client = link.http_client(context, sync=sync)
    return classes[sync](base_url=link.url, api_key="unused", http_client=client)


def ask(kind, sdk, model="m", **more):
    if kind is AnthropicChat:
        return sdk.messages.create(model=model, messages=HI, max_tokens=9, **more)
    if kind is OpenAIResponses:
        return sdk.responses.create(model=model, input=HI, **more)
    return sdk.chat.completions.create(model=model, messages=HI, **more)


@pytest.mark.parametrize("kind", [OpenAIChat, OpenAIResponses, AnthropicChat])
async def test_each_request_is_signed_and_recorded(sandbox, start, heard, kind):
    server, options = start(kind, "One", "Two")
    async with sandbox.open(**options) as env:
        sdk = sdk_for(kind, env.connection("ai/m"), ToolContext(principal=Principal("alice")))
        assert "One" in str(await ask(kind, sdk))
        assert "Two" in str([event async for event in await ask(kind, sdk, stream=True)])
    told = [(r.kind, r.name, r.principal.id, r.outcome, r.usage) for r in heard]
    assert told == [("model", "ai/m", "alice", "ok", USAGE)] * 2
    assert not any("unused" in str(request.headers) for request in server.requests)


@pytest.mark.parametrize("kind", [OpenAIChat, AnthropicChat])
def test_the_sync_env_serves_sync_sdks_and_any_loop(sandbox, start, heard, kind):
    _, options = start(kind, "One", "Two", "Three", "Four")
    with sandbox.open_sync(**options) as env:
        sdk = sdk_for(kind, link := env.connection("ai/m"), sync=True)
        assert "One" in str(ask(kind, sdk))
        assert "Two" in str(list(ask(kind, sdk, stream=True)))
        sdk, client = sdk_for(kind, link), link.http_client(sync=True)
        assert "Three" in str(asyncio.run(ask(kind, sdk)))
        assert "Four" in str(asyncio.run(ask(kind, sdk)))
    assert [record.usage for record in heard] == [USAGE] * 4
    with pytest.raises(EnvClosedError):
        client.get("models")


@pytest.mark.parametrize("kind", [OpenAIChat, AnthropicChat])
async def test_policy_judges_the_model_that_is_asked_for(sandbox, start, heard, kind):
    rule = {"id": "no-big", "effect": "deny", "kind": "model", "tool": "big", "message": "Costly."}
    server, options = start(kind, rules=[rule])
    async with sandbox.open(**options) as env:
        with pytest.raises(Exception, match="Costly") as refusal:
            await ask(kind, sdk_for(kind, env.connection("ai/m")), "big")
    assert type(refusal.value).__name__ == "PermissionDeniedError"
    assert [(r.name, r.outcome) for r in heard] == [("ai/big", "refused")]
    assert not server.requests


async def test_a_model_in_a_path_or_a_form_counts_too(sandbox, start, heard):
    server, options = start(GeminiChat, "One", deny_models=["big"])
    body = {"contents": [{"role": "user", "parts": [{"text": "Hi"}]}]}
    async with sandbox.open(**options) as env, env.connection("ai/m").http_client() as http:
        answers = [
            await http.post("v1beta/models/m:generateContent", json=body),
            await http.post("v1beta/models/big:generateContent", json=body),
            await http.post("audio", data={"model": "big"}, files={"file": b"\xff"}),
            await http.post("chat", json={"model": "unheard-of"}),
        ]
    assert [answer.status_code for answer in answers] == [200, 403, 403, 404]
    assert (len(server.requests), heard[0].usage) == (1, USAGE)


async def test_a_failure_is_masked_and_nothing_leaves_the_origin(sandbox, start, serve, heard):
    elsewhere = serve()
    moved = 307, {}, {"Location": f"{elsewhere.url}/chat/completions"}
    _, options = start(OpenAIChat, (400, {"error": {"message": f"Bad {KEY}"}}), moved)
    async with sandbox.open(**options) as env:
        sdk = sdk_for(OpenAIChat, link := env.connection("ai/m"))
        with pytest.raises(Exception, match="Bad") as failure:
            await ask(OpenAIChat, sdk)
        with pytest.raises(Exception, match="none may leave the origin"):
            await ask(OpenAIChat, sdk)
        with pytest.raises(HostcoreError, match="cannot wait on the Env's own loop"):
            link.http_client(sync=True).get("models")
    assert KEY not in f"{failure.value}{heard}"
    assert (heard[0].outcome, heard[-1].outcome, elsewhere.requests) == ("failed", "failed", [])


@pytest.mark.parametrize(
    ("entry", "places"),
    [
        ({}, ["user", "user"]),
        ({"models": {"m": {"inputs": ["text"]}}}, ["user"]),
        ({"provider": "mistral"}, ["user", "tool"]),
    ],
)
async def test_a_tools_image_goes_where_the_model_takes_it(sandbox, serve, entry, places):
    server = serve(OpenAIChat)
    configure(sandbox, ai=server.endpoint(**entry))
    image = [{"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}]
    messages = [
        {"role": "user", "content": image},
        {"role": "tool", "tool_call_id": "1", "content": image},
    ]
    async with sandbox.open() as env:
        sdk = sdk_for(OpenAIChat, env.connection("ai/m"))
        await sdk.chat.completions.create(model="m", messages=messages)
    sent = server.seen[0].body["messages"]
    assert [each["role"] for each in sent if "image_url" in str(each)] == places
    assert all(each["content"] for each in sent)
