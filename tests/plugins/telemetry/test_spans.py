"""Spans in a program that has a tracer provider of its own."""

import json
from contextlib import asynccontextmanager, suppress

import pytest
from mcp.shared.exceptions import MCPError
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from starlette.responses import Response

from hostcore import HostcoreError, Uses
from support import chat
from support.mcp_servers import listening, sdk_server
from support.otlp import Receiver, traceparent
from support.policies import policy  # noqa: F401
from support.proxying import Upstream
from support.serving import both_revisions, connected, message, post, write_skill

CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"


class Recorded(InMemorySpanExporter):
    def one(self, name, kind=None):
        every = self.get_finished_spans()
        [span] = [each for each in every if each.name == name and kind in (None, each.kind.name)]
        return span

    def lineage(self, span):
        by_id = {each.context.span_id: each for each in self.get_finished_spans()}
        parent = span.parent and by_id.get(span.parent.span_id)
        return [*(self.lineage(parent) if parent else ()), (span.kind.name, span.name)]

    @property
    def text(self):
        return "\n".join(span.to_json() for span in self.get_finished_spans())


@pytest.fixture
def spans(monkeypatch, caplog):
    provider, recorded = TracerProvider(shutdown_on_exit=False), Recorded()
    provider.add_span_processor(SimpleSpanProcessor(recorded))
    # A process can set its provider only once, and the MCP SDK would keep this one.
    monkeypatch.setattr("opentelemetry.trace._TRACER_PROVIDER", provider)
    monkeypatch.setattr("mcp.shared._otel._tracer", provider.get_tracer("mcp-python-sdk"))
    yield recorded
    assert [r.message for r in caplog.get_records("call") if r.name.startswith("opentel")] == []


@asynccontextmanager
async def upstream(sandbox, transport):
    """The settings of a server named `up`, and the name and arguments of one of its tools."""
    if transport == "pipe":
        yield Upstream(sandbox).entry(), "meta", {}
    else:
        async with listening(sdk_server().streamable_http_app()) as origin:
            yield {"url": f"{origin}/mcp"}, "add", {"a": 1, "b": 2}


@both_revisions
@pytest.mark.parametrize("transport", ["pipe", "tcp"])
async def test_one_trace_runs_from_the_client_to_upstream(sandbox, spans, mode, transport):
    async with (
        upstream(sandbox, transport) as (entry, name, args),
        sandbox.open(settings={"mcp": {"up": entry}}) as env,
        connected(await env.mcp_serve(), mode) as client,
    ):
        await client.call_tool(f"up__{name}", args)  # The next must not join the one that connects.
        spans.clear()
        result = await client.call_tool(f"up__{name}", args)
        revision = client.protocol_version
    sent = spans.one(f"execute_tool up__{name}")
    assert [s.name for s in spans.get_finished_spans() if len(spans.lineage(s)) > 3] == (
        [] if transport == "pipe" else ["tools/call add"]  # The upstream server's own.
    )
    assert spans.lineage(sent) == [
        ("CLIENT", f"MCP send tools/call up__{name}"),  # The program's own client is left alone.
        ("SERVER", f"tools/call up__{name}"),
        ("INTERNAL", f"execute_tool up__{name}"),
    ]
    assert sent.attributes.items() >= {
        ("mcp.method.name", "tools/call"),
        ("gen_ai.operation.name", "execute_tool"),
        ("gen_ai.tool.name", f"up__{name}"),
        ("hostcore.server", "up"),
        ("network.transport", transport),
    }
    assert {"jsonrpc.request.id", "mcp.protocol.version"} <= sent.attributes.keys()
    served = spans.one(f"tools/call up__{name}").attributes
    assert (served["mcp.protocol.version"], served["network.transport"]) == (revision, "tcp")
    assert ("mcp.session.id" in served) == (revision < "2026")
    if transport == "pipe":
        ids = f"00-{sent.context.trace_id:032x}-{sent.context.span_id:016x}-"
        assert json.loads(result.content[0].text)["traceparent"].startswith(ids)
    else:
        assert spans.one("tools/call add").kind.name == "SERVER"
        assert sent.attributes["server.address"] == "127.0.0.1"


@pytest.mark.parametrize(
    ("meta", "trace_id"),
    [
        ({}, "11" * 16),
        ({"traceparent": traceparent("22" * 16), "baggage": "team=a"}, "22" * 16),
        ({"traceparent": "nonsense"}, "11" * 16),
        ({"traceparent": [], "tracestate": 1, "baggage": {}}, "11" * 16),
    ],
)
async def test_meta_comes_before_the_header(sandbox, spans, meta, trace_id):
    async with sandbox.open(settings={"mcp": {"up": Upstream(sandbox).entry()}}) as env:
        call = message("tools/call", name="up__meta")
        call["params"]["_meta"] |= meta
        headers = {"traceparent": traceparent("11" * 16), "baggage": "team=a"}
        with trace.get_tracer("program").start_as_current_span("start-up"):
            listener = await env.mcp_serve()
        reply = await post(listener, call, **headers)
    passed = json.loads(reply.json()["result"]["content"][0]["text"])
    assert (passed["traceparent"].split("-")[1], passed["baggage"]) == (trace_id, "team=a")


async def test_a_connections_subscription_is_in_no_trace(sandbox, kit, spans):
    async with sandbox.open(plugins=kit) as behind:
        listener = await behind.mcp_serve()
        entry = {"url": listener.url, "headers": dict(listener.headers)}
        async with sandbox.open(settings={"mcp": {"up": entry}}) as env:
            assert await env.tool_call("up__add", {"a": 1})
    assert len(spans.lineage(spans.one("execute_tool add"))) == 3
    assert "subscriptions/listen" not in spans.text


async def test_failures_have_a_type_and_no_text(sandbox, kit, spans, policy):  # noqa: F811
    policy("deny_tools: [wait]")
    server = sdk_server()

    @server.prompt()
    def broken(text: str) -> str:
        raise MCPError(-32042, f"Bad: {text}")

    server.middleware.clear()  # Its own spans would be in this process too.
    async with listening(server.streamable_http_app()) as origin:
        servers = {"far": {"url": f"{origin}/mcp?key=private"}, "up": Upstream(sandbox).entry()}
        async with sandbox.open(plugins=kit, settings={"mcp": servers}) as env:
            listener = await env.mcp_serve()
            failed = {"isError": True, "content": [{"type": "text", "text": "private"}]}
            for method, name, arguments in [
                ("tools/call", "fail", {"text": "private"}),
                ("tools/call", "add", {"a": "private"}),
                ("tools/call", "wait", {}),
                ("tools/call", "up__plain", {"result": failed}),
                ("tools/call", "up__die", {}),
                ("tools/call", "echo(private)", {}),
                ("prompts/get", "far__broken", {"text": "private"}),
                ("prompts/get", "malformed", "private"),
            ]:
                await post(listener, message(method, name=name, arguments=arguments))
    for name, error_type in {
        "tools/call fail": "tool_error",
        "execute_tool fail": "ToolFailedError",
        "execute_tool add": "ToolArgumentsError",
        "execute_tool up__plain": "tool_error",
        "execute_tool up__die": "-32000",
        "prompts/get broken": "-32042",
        "prompts/get malformed": "-32602",
    }.items():
        span = spans.one(name)
        assert (span.attributes["error.type"], span.status.is_ok) == (error_type, False), name
    assert spans.one("execute_tool add").attributes["hostcore.outcome"] == "refused"
    assert "private" not in spans.text and "exception" not in spans.text


async def test_prompts_skills_and_resources(sandbox, spans):
    write_skill(sandbox, "review")
    async with sandbox.open(settings={"mcp": {"up": Upstream(sandbox).entry()}}) as env:
        env.skill_load("review")
        await env.mcp_prompt("up__see")
        await env.mcp_resource("up", "doc://ann:private@a/b?token=private")
    assert spans.one("load_skill review").parent is None
    assert spans.lineage(spans.one("prompts/get see"))[0] == ("INTERNAL", "get_prompt up__see")
    assert spans.one("resources/read").attributes["mcp.resource.uri"].startswith("doc://")
    assert "private" not in spans.text


async def test_content_is_kept_only_on_request_and_masked(sandbox, kit, spans, monkeypatch, policy):  # noqa: F811
    policy("redact: ['CARD[0-9]+']")
    args = {"text": f"hello {chat.KEY} CARD1234", "password": "hunter22"}
    settings = {"providers": {"ai": {"provider": "openai", "auth": chat.KEY, "list": False}}}
    for is_asked in (False, True):
        monkeypatch.setenv(CAPTURE, str(is_asked))
        spans.clear()
        async with sandbox.open(plugins=kit, settings=settings) as env:
            await post(await env.mcp_serve(), message("tools/call", name="echo", arguments=args))
        assert ("hello" in spans.text) == is_asked
        assert [each for each in (chat.KEY, "hunter22", "CARD1234") if each in spans.text] == []
    kept = spans.one("execute_tool echo").attributes["gen_ai.tool.call.arguments"]
    assert json.loads(kept).keys() == args.keys()
    assert "hello" in spans.one("tools/call echo").attributes["gen_ai.tool.call.result"]


async def test_the_clouds_have_the_conventions_names(sandbox, spans):
    names = {
        "azure-entra": "azure.ai.openai",
        "bedrock": "aws.bedrock",
        "bedrock-mantle": "aws.bedrock",
        "vertex": "gcp.vertex_ai",
    }
    providers = {name: {"url": "http://127.0.0.1:9/v1/projects/a/locations/b"} for name in names}
    async with sandbox.open(settings={"providers": providers}, lazy=True) as env:
        for name, expected in names.items():
            async with env.service(Uses).begin("model", f"{name}/{name}"):
                pass
            assert spans.one(f"chat {name}").attributes["gen_ai.provider.name"] == expected


@asynccontextmanager
async def with_model(sandbox, kit, server):
    settings = {"providers": {"ai": server.endpoint()}, "model": "ai/m", **server.settings}
    try:
        async with sandbox.open(plugins=kit, settings=settings) as env:
            yield env
    finally:
        server.stop()


@pytest.mark.parametrize(
    ("kind", "provider"),
    [
        (chat.OpenAIChat, "openai"),
        (chat.AnthropicChat, "anthropic"),
        (chat.GeminiChat, "gcp.gemini"),
        (chat.MistralChat, "mistral_ai"),
        (chat.GroqChat, "groq"),
    ],
)
async def test_an_agents_run_is_one_trace(sandbox, kit, spans, kind, provider):
    server = kind([("echo", {"text": "private"})], "A private answer.")
    async with with_model(sandbox, kit, server) as env:
        await (await env.agent_create()).run("A private question.")
    *steps, run = spans.get_finished_spans()
    assert [step.name for step in steps] == ["chat m", "execute_tool echo", "chat m"]
    assert run.name == "invoke_agent" and all(step.parent == run.context for step in steps)
    assert steps[0].kind.name == "CLIENT" and steps[1].attributes["gen_ai.tool.call.id"]
    assert steps[0].attributes.items() >= {
        ("gen_ai.operation.name", "chat"),
        ("gen_ai.provider.name", provider),
        ("gen_ai.request.model", "m"),
        ("gen_ai.usage.input_tokens", chat.INPUT_TOKENS),
        ("gen_ai.usage.output_tokens", chat.OUTPUT_TOKENS),
        ("server.address", "127.0.0.1"),
    }
    assert "private" not in spans.text


async def test_a_refused_key_is_in_no_span(sandbox, kit, spans):
    server = chat.OpenAIChat()
    async with with_model(sandbox, kit, server) as env:
        server.key = "another"
        with pytest.raises(HostcoreError):
            await (await env.agent_create()).run("Hello")
    assert [span.status.is_ok for span in spans.get_finished_spans()] == [False, False]
    assert chat.KEY not in spans.text


async def test_an_instrumented_agents_spans_are_not_doubled(sandbox, kit, spans):
    from pydantic_ai import Agent
    from pydantic_ai.capabilities import Instrumentation

    async with with_model(sandbox, kit, chat.OpenAIChat([("add", {"a": 1})], "Two.")) as env:
        model, tools = env.pydantic_model(), env.pydantic_toolset()
        await Agent(model, toolsets=[tools], capabilities=[Instrumentation()]).run("Add.")
    assert spans.one("execute_tool add").attributes["hostcore.outcome"] == "ok"
    assert [span.name for span in spans.get_finished_spans()].count("chat m") == 2


async def test_the_programs_provider_is_used_and_kept(sandbox, kit, spans, monkeypatch):
    own = trace.get_tracer_provider()
    with Receiver() as receiver:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", receiver.url)
        async with sandbox.open(plugins=kit) as env:
            with own.get_tracer("program").start_as_current_span("work") as work:
                await env.tool_call("add", {"a": 1})
                with suppress(HostcoreError):
                    await env.tool_call("bad\ud800")
                assert trace.get_current_span() is work
    assert spans.lineage(spans.one("execute_tool add"))[0] == ("INTERNAL", "work")
    assert spans.one("execute_tool bad?")  # An exporter cannot encode the name as it came.
    assert trace.get_tracer_provider() is own and receiver.spans == []


def test_the_sync_env_continues_the_callers_trace(sandbox, kit, spans):
    with sandbox.open_sync(plugins=kit) as env:
        with trace.get_tracer("program").start_as_current_span("work"):
            env.tool_call("add", {"a": 1})
    assert spans.lineage(spans.one("execute_tool add"))[0] == ("INTERNAL", "work")


async def test_the_sdks_switch_turns_it_off(sandbox, spans, monkeypatch):
    monkeypatch.setenv("OTEL_SDK_DISABLED", "TRUE")
    async with sandbox.open() as env:
        assert env.service(Uses).traces is None


async def test_an_upstream_session_is_named(sandbox, spans):
    app = sdk_server().streamable_http_app()

    async def older(scope, receive, send):
        is_modern = dict(scope.get("headers", ())).get(b"mcp-protocol-version", b"") >= b"2026"
        await (Response(status_code=400) if is_modern else app)(scope, receive, send)

    async with listening(older) as origin:
        async with sandbox.open(settings={"mcp": {"up": {"url": f"{origin}/mcp"}}}) as env:
            await env.tool_call("up__add", {"a": 1, "b": 2})
    assert spans.one("execute_tool up__add").attributes["mcp.session.id"]
