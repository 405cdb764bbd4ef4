"""Every built-in protocol's wire side, and what may and may not travel on it."""

import asyncio
import json
import traceback

import pytest

from hostcore import AgentError, AgentUsage, EndpointError, ModelProtocol, OAuth, Provider
from support import free_port
from support.chat import (
    KEY,
    AnthropicChat,
    AzureChat,
    GeminiChat,
    GroqChat,
    MistralChat,
    OllamaChat,
    OpenAIChat,
    OpenAIResponses,
    calls,
)
from support.plugins import plugin

pytestmark = pytest.mark.xdist_group("pydantic-ai")
protocols = pytest.mark.parametrize(
    "kind", [OpenAIChat, OpenAIResponses, AnthropicChat, GeminiChat, OllamaChat]
)
sdks = pytest.mark.parametrize(
    "kind", [OpenAIChat, OpenAIResponses, AnthropicChat, GeminiChat, GroqChat, MistralChat]
)


async def failure_of(sandbox, error=EndpointError, streamed=False, **options):
    async with sandbox.open(**options) as env:
        agent = await env.agent_create()
        with pytest.raises(error) as caught:
            [e async for e in agent.stream("Hi")] if streamed else await agent.run("Hi")
        assert agent.messages == []
    return caught.value


@protocols
async def test_a_run_calls_a_tool_and_answers(sandbox, serve, kit, kind):
    server = serve(calls(add={"a": 2, "b": 3}), "It is five.", kind=kind)
    sandbox.write("project/AGENTS.md", "Answer briefly.")
    async with sandbox.open(plugins=kit.plugins) as env:
        result = await (await env.agent_create()).run("What is 2 + 3?")
    assert result[:4] == ("It is five.", "ai/m", AgentUsage(2, 22, 14, 0, 1), False)
    assert result.output == result.text
    first, second = server.seen
    assert (first.system, first.prompts) == ("Answer briefly.", ["What is 2 + 3?"])
    assert first.tools["add"]["required"] == ["a"]
    assert second.results == ["5"]


@protocols
async def test_a_stream_gives_text_before_the_server_has_finished(sandbox, serve, kit, kind):
    server = serve(calls(add={"a": 2, "b": 3}), "It is five, as any child knows.", kind=kind)
    events = []
    async with sandbox.open(plugins=kit.plugins) as env, asyncio.timeout(50):
        async for event in (await env.agent_create()).stream("What is 2 + 3?"):
            events.append(event)
            if event.kind == "text":
                server.resumed.set()
            elif event.kind == "tool_call":
                server.pause_before = 4
    call, result, *texts, done = events
    assert (call.kind, call.tool, call.args) == ("tool_call", "add", {"a": 2, "b": 3})
    assert (result.text, result.failed, result.call_id) == ("5", False, call.call_id)
    assert len(texts) > 3
    assert "".join(e.text for e in texts) == done.result.text == "It is five, as any child knows."
    assert done.result.usage == AgentUsage(2, 22, 14, 0, 1)


@pytest.mark.filterwarnings("ignore:Model .* is deprecated")
@pytest.mark.parametrize("provider", ["openai", "azure"])
async def test_openais_newer_models_go_through_responses_unstored(sandbox, serve, kit, provider):
    names = ["gpt-6.1-sol", "o3-pro"]
    endpoint = {"models": [*names, "gpt-oss-20b"], "provider": provider}
    server = serve(kind=OpenAIResponses, endpoint=endpoint, settings={"agents": {}})
    server.given_key = lambda _: KEY
    async with sandbox.open(plugins=kit.plugins) as env:
        for name in names:
            assert (await (await env.agent_create(f"ai/{name}")).run("Hi")).text == "The end."
        agent = await env.agent_create("ai/gpt-oss-20b")
        with pytest.raises(EndpointError):
            await agent.run("Hi")
        assert server.requests[-1].path == "/v1/chat/completions"
        env.settings["agents"] = {"openai_api": {"ai": "chat", "ai/gpt-oss-20b": "responses"}}
        await agent.run("Hi")
    assert [seen.body["store"] for seen in server.seen] == [False] * 3


@sdks
async def test_a_stream_that_breaks_off_is_no_answer(sandbox, serve, kind):
    serve("This answer never gets to its end.", kind=kind).cut_after = 4
    assert (await failure_of(sandbox, streamed=True)).kind == "down"


@sdks
async def test_an_answer_cut_by_the_token_limit_says_so(sandbox, serve, kind):
    serve("Half an ans", kind=kind).is_truncated = True
    async with sandbox.open() as env:
        assert (await (await env.agent_create()).run("Hi")).truncated


@pytest.mark.parametrize(
    "kind", [OpenAIChat, AzureChat, AnthropicChat, GeminiChat, OllamaChat, GroqChat, MistralChat]
)
@pytest.mark.parametrize("key", [KEY, None])
async def test_sdks_take_nothing_from_the_variables(sandbox, serve, monkeypatch, kind, key):
    server = serve(kind=kind, key=key, endpoint={"headers": {"X-Team": "blue"}})
    elsewhere = serve()
    for name in [
        "OPENAI_API_KEY",
        "OPENAI_ADMIN_KEY",
        "OPENAI_ORG_ID",
        "OPENAI_PROJECT_ID",
        "OLLAMA_API_KEY",
        "GROQ_API_KEY",
        "MISTRAL_API_KEY",
        "ANTHROPIC_API_KEY",
        "ANTHROPIC_AUTH_TOKEN",
        "GOOGLE_API_KEY",
        "GOOGLE_GENAI_API_VERSION",
    ]:
        monkeypatch.setenv(name, "leaked")
    for vendor in ("OPENAI", "ANTHROPIC", "GOOGLE_GEMINI", "OLLAMA", "GROQ"):
        monkeypatch.setenv(f"{vendor}_BASE_URL", elsewhere.url)
        monkeypatch.setenv(f"{vendor}_CUSTOM_HEADERS", "X-Gateway-Token: leaked")
    monkeypatch.setenv("GOOGLE_GENAI_USE_VERTEXAI", "true")
    monkeypatch.setenv("HTTP_PROXY", elsewhere.url)
    async with sandbox.open() as env:
        assert (await (await env.agent_create()).run("Hi")).text == "The end."
    [request] = server.requests
    assert "leaked" not in f"{request.path}{request.headers}{request.text}"
    assert "hostcore" not in str(request.headers)
    assert request.headers["X-Team"] == "blue"
    assert elsewhere.requests == []


@sdks
async def test_a_redirect_is_followed_only_within_the_origin(sandbox, serve, kind):
    server, elsewhere = serve(kind=kind), serve(kind=kind)
    path = kind.paths[0].removeprefix(kind.base)
    server.turns += [(307, {}, {"Location": f"{server.url}/again{kind.paths[0]}"})]
    server.turns += [(307, {}, {"Location": elsewhere.url + path})] * 3
    error = await failure_of(sandbox)
    assert error.kind == "url"
    assert "none may leave the origin" in str(error)
    assert server.requests[1].path.count("/again/") == 1
    assert elsewhere.requests == []


@sdks
async def test_a_refused_key_is_named_as_such_and_never_shown(sandbox, serve, kind):
    serve(kind=kind).key = "another"
    error = await failure_of(sandbox)
    assert error.kind == "auth"
    assert "hostcore login ai" in str(error)
    assert KEY not in "".join(traceback.format_exception(error))


async def test_a_key_quoted_in_the_middle_of_a_stream_is_masked(sandbox, serve):
    serve((200, [f'data: {{"error": {{"message": "Revoked: {KEY}"}}}}\n\n']))
    error = await failure_of(sandbox, (EndpointError, AgentError), streamed=True)
    assert "Revoked: ********" in str(error)
    assert error.__context__ is error.__cause__ is None


async def test_a_key_replaced_on_disk_is_taken_up_after_a_refusal(sandbox, serve):
    server = serve()
    async with sandbox.open() as env:
        file = sandbox.user / "settings.yaml"
        agent = await env.agent_create()
        await agent.run("Hi")
        server.key = "sk-rotated-0123"
        file.write_text(file.read_text().replace(KEY, server.key))
        assert (await agent.run("Hi")).text == "The end."


@pytest.mark.parametrize(
    ("status", "kind"), [(429, "rate_limit"), (503, "down"), (404, "url"), (400, "answer")]
)
async def test_failures_have_kinds(sandbox, serve, status, kind):
    serve(*[(status, {"error": {"message": "No.\x1b[2J"}}, {"retry-after-ms": "1"})] * 3)
    error = await failure_of(sandbox)
    assert (error.kind, error.status) == (kind, status)
    assert "No.\\x1b[2J" in str(error)


async def test_a_refusal_with_very_many_tools_says_to_offer_fewer(sandbox, serve):
    serve((400, {"error": {"message": "Invalid 'tools': array too long."}}))
    async with sandbox.open() as env:
        for number in range(129):
            env.tool_add(f"t{number}", lambda: 1)
        with pytest.raises(EndpointError, match="offered 129 tools"):
            await (await env.agent_create(tools=["t*"], search=False)).run("Hi")


@pytest.mark.parametrize("expires_at", [1, 2**40])
async def test_an_expired_or_refused_sign_in_is_renewed(sandbox, serve, expires_at):
    server = serve(key=None, endpoint={"provider": "acme"})
    server.key, usual = "access-1", server.answer
    tokens = {"access_token": "access-1", "token_type": "Bearer", "expires_in": 3600}
    server.answer = lambda r: (200, tokens) if "refresh_token=once" in r.text else usual(r)
    auth = {"access_token": "access-0", "refresh_token": "once", "expires_at": expires_at}
    sandbox.write("user/auth-ai.json", json.dumps({"ai": {"url": server.url, "auth": auth}}))
    acme = Provider("acme", "openai", oauth=OAuth("/authorize", "/token", "app"))
    async with sandbox.open(plugins=[plugin(providers=[acme])]) as env:
        assert (await (await env.agent_create()).run("Hi")).text == "The end."
    assert len(server.requests) == (2 if expires_at == 1 else 3)


async def test_thinking_is_kept_apart_from_the_answer(sandbox, serve):
    server = serve(kind=OllamaChat)
    start, *rest = server.streamed("Yes.", [])
    thoughts = [start.replace('"role": "assistant"', f'"reasoning": "{t}"') for t in ("H", "m")]
    server.turns.append((200, [start, *thoughts, *rest]))
    async with sandbox.open() as env:
        *events, done = [event async for event in (await env.agent_create()).stream("Hi")]
    assert [event[:2] for event in events] == [
        ("thinking", "H"),
        ("thinking", "m"),
        ("text", "Yes."),
    ]
    assert done.result.text == "Yes."


async def test_a_server_that_is_down(sandbox, serve):
    serve(endpoint={"url": f"http://127.0.0.1:{free_port()}/v1"})
    assert (await failure_of(sandbox)).kind == "down"


async def test_a_third_party_supplies_its_own_wire(sandbox, serve):
    from pydantic_ai import ModelResponse, TextPart
    from pydantic_ai.models import Model

    server = serve((200, {"said": "Hello."}), endpoint={"provider": "reseller"})

    class Acme(ModelProtocol):
        def wire(self, connection, http):
            class AcmeModel(Model):
                model_name, system = connection.model, "acme"

                async def request(self, *_):
                    reply = await http.post(
                        f"{connection.url}/chat/completions", json={"messages": []}
                    )
                    return ModelResponse([TextPart(reply.json()["said"])])

            return AcmeModel()

    providers = [Provider("acme", Acme), Provider("reseller", "acme")]
    async with sandbox.open(plugins=[plugin(providers=providers)]) as env:
        events = [event async for event in (await env.agent_create()).stream("Hi")]
    assert [(e.kind, e.text) for e in events] == [("text", "Hello."), ("done", "")]
    assert server.requests[0].headers["Authorization"] == f"Bearer {KEY}"


async def test_a_provider_without_a_wire_says_what_it_needs(sandbox, serve):
    serve(endpoint={"provider": "acme"})
    plugins = [plugin(providers=[Provider("acme", type("Acme", (ModelProtocol,), {}))])]
    assert "needs a `wire` method" in str(await failure_of(sandbox, plugins=plugins))


@pytest.mark.parametrize("provider", ["together", "fireworks", "cerebras", "huggingface"])
async def test_the_compatible_presets_chat(sandbox, serve, provider):
    serve("Hey", endpoint={"provider": provider})
    async with sandbox.open() as env:
        assert (await (await env.agent_create(tools=[])).run("Hi")).text == "Hey"
