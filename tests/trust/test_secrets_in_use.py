"""A credential that a server repeats reaches no model, client, log, span, metric or file."""

import asyncio
import logging
import sys
from types import SimpleNamespace
from urllib.parse import urljoin

import httpx2
import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from hostcore import EndpointError
from hostcore_hookspecs.api.telemetry import Metrics
from support.activity import written
from support.chat import OpenAIChat, OpenAIResponses, calls
from support.clouds import Azure, Bedrock, Mantle, Vertex, cloud  # noqa: F401
from support.frameworks import FRAMEWORKS, no_tracing  # noqa: F401
from support.gateway import gateway, running_issuer
from support.mcp_servers import Fake
from support.planted import echo, leaks, secret
from support.serving import message, post

pytestmark = pytest.mark.xdist_group("pydantic-ai")

LOGGED = {"activity": {"arguments": True}}


@pytest.fixture
def traces(sandbox, monkeypatch, caplog):
    """`traces()` gives all that has been logged, traced or stored, by its place."""
    provider, spans = TracerProvider(shutdown_on_exit=False), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(spans))
    monkeypatch.setattr("opentelemetry.trace._TRACER_PROVIDER", provider)
    monkeypatch.setattr("mcp.shared._otel._tracer", provider.get_tracer("mcp-python-sdk"))
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "true")
    caplog.set_level(logging.INFO, "httpx2")
    caplog.set_level(logging.DEBUG, "hostcore")

    def found():
        assert spans.get_finished_spans() and written(sandbox)
        files = [f for top in (sandbox.user, sandbox.project) for f in top.rglob("*")]
        return {
            **{str(file): file.read_text("latin-1") for file in files if file.is_file()},
            "spans": "".join(span.to_json() for span in spans.get_finished_spans()),
            "logging": caplog.text,
        }

    return found


def leaking(places):
    return {place: found for place, text in places.items() if (found := leaks(text))}


def with_secrets(sandbox, url, file="vault/token"):
    """Settings whose two servers say back what they got from a file and from a command."""
    said = sandbox.write("vault/said", secret("command"))
    command = [sys.executable, "-ISc", f"print(open({str(said)!r}).read())"]
    return {
        **LOGGED,
        "secrets": {"filed": {"file": f"{sandbox.root}/{file}"}, "run": {"command": command}},
        "mcp": {
            "fake": Fake(sandbox).entry(env={"SETTING": "${secret:filed}", "B": "${secret:run}"}),
            "remote": {"url": f"{url}/mcp", "headers": {"X-A": "${secret:run}"}},
        },
    }


async def own_run(_, agent):
    return (await agent.run("Hi")).text


OWN = SimpleNamespace(tools=lambda env, **options: env.agent_create(**options), run=own_run)
RUNNERS = {**FRAMEWORKS, "agent": OWN}


@pytest.mark.parametrize("runner", RUNNERS)
async def test_in_a_run_of_any_framework(sandbox, fake_server, traces, runner):
    sandbox.write("vault/token", secret("file"))
    settings = with_secrets(sandbox, (remote := fake_server(echo)).url)
    turns = calls(fake__environment={}), calls(fake__die={}), "Done."
    is_plain = runner in ("agent", "pydantic-ai")
    chat = (OpenAIChat if is_plain else OpenAIResponses)(*turns, key=secret("command"))
    settings |= {"providers": {"chat": chat.endpoint(auth="${secret:run}")}, "model": "chat/m"}
    try:
        async with sandbox.open(settings=settings) as env:
            metrics = env.service(Metrics)
            tools = await RUNNERS[runner].tools(env, allow=["fake__*"])
            assert await RUNNERS[runner].run(env, tools) == "Done."
            seen = {"metrics": metrics.render(named=True).decode(), "problems": str(env.problems)}
    finally:
        chat.stop()
    seen["model"] = "".join(request.text for request in chat.requests)
    assert "SETTING" in seen["model"] and "fake__die" in seen["metrics"]
    assert leaks(str(remote.requests[0].headers)) == {"command"}
    assert leaking(seen | traces()) == {}


@pytest.mark.parametrize("is_sync", [False, True])
async def test_in_a_refusal_to_http_client(sandbox, fake_server, traces, is_sync):
    server, key = fake_server(echo), sandbox.write("vault/key", secret("file"))
    endpoint = {"provider": "openai", "url": f"{server.url}/v1", "models": ["m"], "list": False}
    endpoint |= {"auth": "${secret:key}", "headers": {"X-A": secret("header")}}
    settings = {**LOGGED, "secrets": {"key": {"file": str(key)}}, "providers": {"e": endpoint}}
    async with sandbox.open(settings=settings) as env:
        http = env.connection("e/m").http_client(sync=is_sync)
        asked = {"url": f"{server.url}/v1/chat/completions", "json": {"model": "m"}}
        reply = await (asyncio.to_thread(http.post, **asked) if is_sync else http.post(**asked))
    assert leaks(str(server.requests[-1].headers)) == {"file", "header"}
    seen = {"body": reply.text, "client": f"{http!r} {dict(http.headers)}"}
    seen["request"] = str(dict(reply.request.headers))  # SDKs log it, and keep it on their errors.
    assert "Refused" in reply.text and leaking(seen | traces()) == {}


@pytest.mark.parametrize("cloud", [Bedrock, Mantle, Vertex, Azure], indirect=True)
async def test_in_a_clouds_refusal(sandbox, cloud, traces):  # noqa: F811
    model = (*cloud.models, *cloud.unlisted)[0]
    async with sandbox.open(settings=LOGGED) as env:
        await env.login("c", provider=cloud.provider, url=cloud.url, scope="user")
        agent = await env.agent_create(f"c/{model}", tools=[])
        assert (await agent.run("Hi")).text == "Hello."
        held, cloud.accepts = {cloud.token, getattr(cloud, "secret", cloud.token)}, lambda _: False
        with pytest.raises(EndpointError, match="Refused") as caught:
            await agent.run("Hi")
        seen = {"error": repr(caught.getrepr(style="line", chain=True)) + str(caught.value)}
        seen["objects"] = repr([agent, env.endpoints(), env.connection(f"c/{model}")])
    held.add(cloud.token)
    assert [p for p, text in (seen | traces()).items() if any(s in text for s in held)] == []


async def test_on_a_gateway(sandbox, fake_server, traces):
    for person in ("ann", "bob"):
        sandbox.write(f"vault/{person}", secret(person))
    settings = with_secrets(sandbox, fake_server(echo).url, "vault/${principal}")
    asked = [message("tools/list")]
    asked += [message("tools/call", name=f"fake__{name}") for name in ("environment", "die")]
    async with running_issuer() as issuer:
        serve = {"url": "https://mcp.example.com/mcp", "oidc": {"issuer": issuer.url}}
        settings["serve"] = {**serve, "metrics_token": secret("metrics")}
        tokens = [issuer.token("ann"), issuer.token("bob"), issuer.token("eve", exp=1)]
        async with gateway(sandbox, issuer, settings=settings) as served:
            replies = [await post(served.at(token), body) for token in tokens for body in asked]
            async with httpx2.AsyncClient(trust_env=False) as http:
                signed = {"Authorization": f"Bearer {secret('metrics')}"}
                for path in ("/readyz", "/metrics"):
                    replies.append(await http.get(urljoin(served.url, path), headers=signed))
    assert [reply.status_code for reply in replies] == [*[200] * 6, *[401] * 3, 200, 200]
    assert "SETTING" in replies[1].text and "fake__die" in replies[-1].text
    seen = {f"reply {n}": f"{reply.headers}{reply.text}" for n, reply in enumerate(replies)}
    assert leaking(seen := seen | traces()) == {}
    signatures = [token.rpartition(".")[2] for token in tokens]
    assert [place for place, text in seen.items() if any(s in text for s in signatures)] == []
