"""Answers that are not whole, and servers that ask for a wait."""

import pytest

from hostcore import AgentError, AgentUsage, EndpointError
from support.chat import AnthropicChat, GeminiChat, OllamaChat, OpenAIChat, OpenAIResponses, calls
from support.plugins import plugin

pytestmark = pytest.mark.xdist_group("pydantic-ai")
streamed_or_not = pytest.mark.parametrize("streamed", [False, True])
sdks = pytest.mark.parametrize("kind", [OpenAIChat, AnthropicChat, GeminiChat])
BUSY = {"error": {"code": 429, "message": "Slow down"}}


async def answer(agent, streamed):
    return [e async for e in agent.stream("Hi")][-1].result if streamed else await agent.run("Hi")


@streamed_or_not
@pytest.mark.parametrize(
    ("kind", "reason"),
    [
        *((OpenAIChat, r) for r in ("content_filter", "error", "abort", "sensitive")),
        (OpenAIChat, "insufficient_system_resource"),
        (OpenAIResponses, "content_filter"),
        (AnthropicChat, "refusal"),
        *((GeminiChat, r) for r in ("SAFETY", "RECITATION", "OTHER", "LANGUAGE")),
    ],
)
async def test_an_answer_that_the_vendor_stopped_fails(sandbox, serve, kind, reason, streamed):
    serve("Half an ans", kind=kind).reason = reason
    heard = []
    audit = plugin("audit", activity=lambda record: heard.append(record))
    async with sandbox.open(plugins=[audit]) as env:
        agent = await env.agent_create()
        with pytest.raises(AgentError, match=f"ai/m gave no whole answer.*{reason}"):
            await answer(agent, streamed)
    assert (agent.messages, agent.usage) == ([], AgentUsage(1, 11, 7))
    assert [(record.outcome, record.usage.output_tokens) for record in heard] == [("failed", 7)]


async def test_a_filters_verdict_may_come_without_a_delta(sandbox, serve):
    server = serve()
    server.reason = "content_filter"
    events = [e.replace('"delta": {}', '"delta": null') for e in server.streamed("Half", [])]
    server.turns = [(200, events)]
    async with sandbox.open() as env:
        with pytest.raises(AgentError, match="content filter"):
            await answer(await env.agent_create(), streamed=True)


@streamed_or_not
@pytest.mark.parametrize("reason", ["content_filter", "length"])
async def test_the_calls_of_an_unfinished_answer_do_not_run(sandbox, serve, kit, reason, streamed):
    serve(calls(wipe={})).reason = reason
    async with sandbox.open(plugins=kit.plugins) as env:
        with pytest.raises(AgentError):
            await answer(await env.agent_create(safe=False), streamed)
    assert kit.ran == []


@streamed_or_not
@pytest.mark.parametrize(
    ("reason", "truncated", "said"),
    [("eos", False, ""), ("model_length", True, "cut short"), ("tired", False, "reason 'tired'")],
)
async def test_other_servers_reasons(sandbox, serve, reason, truncated, said, streamed):
    serve("Text").reason = reason
    async with sandbox.open() as env:
        result = await answer(await env.agent_create(), streamed)
    assert (result.text, result.truncated) == ("Text", truncated)
    assert [said in problem for problem in env.problems] == [True] * bool(said)


@streamed_or_not
async def test_messages_that_ollama_dropped_fail_the_run(sandbox, serve, streamed):
    server = serve(kind=OllamaChat)
    chat, loaded = server.answer, {"models": [{"name": "m:latest", "context_length": 512}]}
    server.answer = lambda request: (200, loaded) if request.path == "/api/ps" else chat(request)
    async with sandbox.open() as env:
        agent = await env.agent_create()
        await agent.run("word " * 509)
        with pytest.raises(EndpointError, match="cut the prompt to its window of 512"):
            await answer(agent, streamed)


async def test_tools_that_a_model_cannot_take_are_said(sandbox, serve, kit):
    serve(endpoint={"models": {"m": {"tools": False}}})
    async with sandbox.open(plugins=kit.plugins) as env:
        await (await env.agent_create(tools=["add"])).run("Hi")
    assert env.problems == ["ai/m takes no tools, so it is offered none."]


@sdks
async def test_a_wait_is_said_and_kept(sandbox, serve, kind, caplog):
    serve((429, BUSY, {"Retry-After": "1.1"}), "Now.", kind=kind)
    async with sandbox.open() as env:
        assert (await (await env.agent_create()).run("Hi")).text == "Now."
    assert "ai/m is busy (HTTP 429). Waiting 2 s, as it asks." in caplog.messages


@sdks
@pytest.mark.parametrize(("seconds", "requests"), [("1", 3), ("3600", 1)])
async def test_a_busy_server_is_tried_three_times_unless_the_wait_is_too_long(
    sandbox, serve, kind, seconds, requests
):
    server = serve(*[(429, BUSY, {"Retry-After": seconds})] * 9, kind=kind)
    async with sandbox.open() as env:
        with pytest.raises(EndpointError, match=r"Try again in (1|3600) s") as caught:
            await (await env.agent_create()).run("Hi")
    assert (caught.value.retry_after, len(server.requests)) == (float(seconds), requests)


async def test_googles_wait_is_in_the_body(sandbox, serve):
    detail = {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "3600s"}
    server = serve((429, {"error": {**BUSY["error"], "details": [detail]}}), kind=GeminiChat)
    async with sandbox.open() as env:
        with pytest.raises(EndpointError, match="Try again in 3600 s"):
            await (await env.agent_create()).run("Hi")
    assert len(server.requests) == 1
