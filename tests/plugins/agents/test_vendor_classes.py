"""Each vendor gets what it needs, through pydantic-ai's own class for it."""

import base64
import json
import traceback

import pytest

from hostcore import AgentError, AgentUsage, ModelProtocol, Provider, ToolResult
from support.chat import (
    KEY,
    AzureChat,
    DeepSeekChat,
    GroqChat,
    MistralChat,
    OllamaChat,
    OpenAIChat,
    OpenRouterChat,
    XaiChat,
    calls,
)
from support.plugins import plugin

pytestmark = pytest.mark.xdist_group("pydantic-ai")
both_ways = pytest.mark.parametrize("streamed", [False, True])
BUSY = 429, {"error": {"message": "Slow down"}}, {"retry-after-ms": "1"}


async def answer(env, streamed, model=None):
    agent = await env.agent_create(model)
    return [e async for e in agent.stream("Hi")][-1].result if streamed else await agent.run("Hi")


@both_ways
@pytest.mark.parametrize(
    ("kind", "class_name"),
    [
        (OpenRouterChat, "OpenRouterModel"),
        (MistralChat, "MistralModel"),
        (GroqChat, "GroqModel"),
        (DeepSeekChat, "DeepSeekChatModel"),
        (OllamaChat, "OllamaModel"),
        (AzureChat, "OpenAIChatModel"),
        (XaiChat, "OpenAIChatModel"),
    ],
)
async def test_a_tool_loop_meets_the_vendors_rules(sandbox, serve, kit, kind, class_name, streamed):
    serve(calls(add={"a": 2}), BUSY, calls(add={"a": 3}), "Done.", kind=kind)
    async with sandbox.open(plugins=kit.plugins) as env:
        result, model = await answer(env, streamed), env.pydantic_model().wrapped
    assert (result.text, result.usage) == ("Done.", AgentUsage(3, 33, 21, 0, 2))
    assert class_name in [base.__name__ for base in type(model).__mro__]
    assert model.system == kind.provider


@pytest.mark.parametrize(
    ("host", "vendor"),
    [
        *((f"api.{name}.ai", name) for name in ("cerebras", "fireworks", "mistral", "sambanova")),
        *((f"api.{name}.com", name) for name in ("deepseek", "groq")),
        ("api.moonshot.ai", "moonshotai"),
        ("api.studio.nebius.com", "nebius"),
        ("api.together.xyz", "together"),
        ("api.z.ai", "zai"),
        ("openrouter.ai", "openrouter"),
    ],
)
async def test_a_vendor_is_known_by_its_host(sandbox, serve, host, vendor):
    serve(endpoint={"url": f"https://{host}/v1", "models": ["a/m"]})
    async with sandbox.open(init={"models": False}) as env:  # So nothing is sent.
        assert env.pydantic_model("ai/a/m").system == vendor


@pytest.mark.parametrize("kind", [MistralChat, GroqChat])
async def test_a_gateway_that_borrows_a_vendor_keeps_its_own_path(sandbox, serve, kit, kind):
    server = serve(calls(add={"a": 2}), kind=kind)
    url, server.paths = server.url.removesuffix(kind.base) + "/llm", ("/llm/chat/completions",)
    entry = server.endpoint(provider="gateway", url=url)
    sandbox.write("user/settings.yaml", json.dumps({"providers": {"ai": entry}}))
    gateway = plugin("gateway", providers=[Provider("gateway", kind.provider)])
    async with sandbox.open(plugins=[*kit.plugins, gateway]) as env:
        assert (await answer(env, True)).text == "The end."
        assert env.pydantic_model().system == kind.provider


@both_ways
async def test_groqs_refusal_of_a_calls_arguments_goes_to_the_model(sandbox, serve, kit, streamed):
    call = json.dumps({"name": "add", "arguments": {"a": "two"}})
    error = {"message": "No.", "type": "invalid_request_error", "code": "tool_use_failed"}
    body = {"error": {**error, "failed_generation": call}}
    server = serve(kind=GroqChat)
    start = next(server.streamed("", []))
    server.turns = [(200, [start, f"data: {json.dumps(body)}\n\n"]) if streamed else (400, body)]
    async with sandbox.open(plugins=kit.plugins) as env:
        assert (await answer(env, streamed)).text == "The end."
    assert "are wrong" in server.seen[1].results[0]


@pytest.mark.parametrize("kind", [MistralChat, GroqChat])
async def test_a_broken_connection_is_tried_again(sandbox, serve, kind):
    def hang_up(_):
        raise ConnectionResetError

    serve(hang_up, "Now.", kind=kind)
    async with sandbox.open() as env:
        assert (await answer(env, False)).text == "Now."


async def test_no_variable_has_mistrals_sdk_export_traces(sandbox, serve, monkeypatch):
    exporters, collector = [], serve()
    serve(kind=MistralChat)
    monkeypatch.setenv("MISTRAL_SDK_TELEMETRY", "dedicated")
    monkeypatch.setenv("MISTRAL_OTLP_TRACES_ENDPOINT", collector.url)
    # The exporter itself is in a package that hostcore does not bring.
    monkeypatch.setattr(
        "mistralai.extra.observability.telemetry._create_telemetry_tracer_provider",
        lambda **options: exporters.append(options),
    )
    async with sandbox.open() as env:
        assert (await answer(env, False)).text == "The end."
    assert exporters == []


@pytest.mark.parametrize(("kind", "package"), [(MistralChat, "mistralai"), (GroqChat, "groq")])
def test_a_missing_sdk_is_named(sandbox, serve, kind, package):
    serve(kind=kind)
    absent = f"import sys; sys.modules.update({package}=None, httpx=None)"
    sandbox.write("site/sitecustomize.py", absent)
    said = sandbox.run("ask", "Hi").stderr
    assert f"SDK {package!r} is missing, needs hostcore's 'agent' extra" in said


async def test_a_programs_own_agent_gets_errors_without_the_key_and_with_the_tool(sandbox, serve):
    from pydantic_ai import Agent, ModelAPIError

    def count() -> int:
        return 1

    revoked = 200, [f'data: {{"error": {{"message": "Revoked: {KEY}"}}}}\n\n']
    serve(revoked, (400, {"error": {"message": "Invalid 'tools[0]'."}}))
    async with sandbox.open() as env:
        agent = Agent(env.pydantic_model(), tools=[count])
        for expected in ("Revoked", "refused the tool 'count'"):
            with pytest.raises(ModelAPIError, match=expected) as caught:
                async with agent.run_stream("Hi") as stream:
                    await stream.get_output()
            assert KEY not in "".join(traceback.format_exception(caught.value))


async def test_a_busy_server_is_tried_again_under_a_providers_own_wire(sandbox, serve):
    from pydantic_ai import ModelResponse, TextPart
    from pydantic_ai.models.function import FunctionModel

    serve(BUSY, BUSY, (200, "Hello."), endpoint={"provider": "acme"})

    class Acme(ModelProtocol):
        def wire(self, connection, http):
            async def reply(*_):
                url = f"{connection.url}/chat/completions"
                response = await http.post(url, json={"messages": []})
                return ModelResponse([TextPart(response.raise_for_status().json())])

            return FunctionModel(reply)

    async with sandbox.open(plugins=[plugin(providers=[Provider("acme", Acme)])]) as env:
        assert (await answer(env, False)).text == "Hello."


@pytest.mark.parametrize("kind", [OpenAIChat, MistralChat])
async def test_an_image_that_vendors_refuse_costs_only_itself(sandbox, serve, kind):
    images = [
        ("image/svg+xml", b"<svg/>"),
        ("image/png", b"\xff\xd8\xff a JPEG"),
        ("image/png", b"\x89PNG" + bytes(4_000_000)),
    ]
    blocks = [
        {"type": "image", "mimeType": media, "data": base64.b64encode(data).decode()}
        for media, data in images
    ]
    endpoint = {"models": {"m": {"inputs": ["text", "image"]}}}
    server = serve(calls(draw={}), kind=kind, endpoint=endpoint)
    async with sandbox.open() as env:
        env.tool_add("draw", lambda: ToolResult(blocks))
        await answer(env, False)
    sent = server.requests[1].text
    assert (sent.count("data:image/"), sent.count("data:image/jpeg")) == (1, 1)
    assert "An image is not shown" in sent


async def test_models_that_cannot_chat_are_not_offered(sandbox, serve):
    others = ["text-embedding-3-small", "whisper-1", "tts-1-hd", "dall-e-3", "gpt-image-1"]
    others += ["omni-moderation-latest", "nomic-embed-text:latest", "gpt-4o-mini-transcribe"]
    server = serve()
    entry = server.endpoint(models={name: {} for name in [*others, "m"]})
    sandbox.write("user/settings.yaml", json.dumps({"providers": {"ai": entry}}))
    async with sandbox.open() as env:
        assert [(await answer(env, False, name)).model for name in (None, "ai")] == ["ai/m"] * 2
        for name in others:
            with pytest.raises(AgentError, match="cannot chat"):
                await answer(env, False, f"ai/{name}")
        assert env.connection("ai/whisper-1").model == "whisper-1"
        assert (await answer(env, False, "ai")).model == "ai/m"
        env.settings["providers"] = {"ai": {**entry, "models": {"whisper-1": {"chat": True}}}}
        assert (await answer(env, False, "ai/whisper-1")).text == "The end."
    assert len(server.requests) == 4


@pytest.mark.parametrize(
    ("entry", "chat"),
    [
        ({"id": "m", "capabilities": {"completion_chat": False}}, False),
        ({"id": "m", "capabilities": {"chat_completion": False, "embeddings": True}}, False),
        ({"id": "m", "capabilities": {"chat_completion": False}}, None),
        ({"id": "m", "architecture": {"output_modalities": ["image"]}}, False),
        ({"id": "m", "type": "embedding"}, False),
        ({"id": "embed-helper", "capabilities": {"completion_chat": True}}, True),
        ({"id": "ft:gpt-4o:acme:moderation:1"}, None),
        ({"id": "watts-7b"}, None),
    ],
)
async def test_an_endpoints_word_on_chat_comes_before_the_name(sandbox, serve, entry, chat):
    server = serve(endpoint={"list": True, "models": []})
    server.answer = lambda _: (200, {"data": [entry]})
    for _ in ("listed", "cached"):
        async with sandbox.open() as env:
            await env.models_ready()
            assert [model.chat for model in env.models().values()] == [chat]
