import asyncio

import pytest
from mcp.types import ElicitationCapability, ElicitResult

from hostcore import HostcoreError, ToolContext
from hostcore_serve.exchange import EXCHANGE
from support import eventually
from support.serving import (
    bare_client,
    both_revisions,
    connected,
    error_of,
    handshake,
    message,
    older_message,
    post,
    text_of,
    tool_names,
)


@pytest.fixture
async def env(sandbox):
    async with sandbox.open() as env:
        yield env


def answering(*replies):
    """A user who gives these contents in turn; None declines."""

    async def answer(_, params):
        answer.asked.append(params)
        content = replies[len(answer.asked) - 1]
        return ElicitResult(action="decline" if content is None else "accept", content=content)

    answer.asked = []
    return answer


@both_revisions
async def test_a_tool_asks_several_times_and_runs_once(env, mode):
    runs = []

    def interview(context: ToolContext):
        runs.append(1)
        ask = lambda *question: context.wait(context.ask(*question))  # noqa: E731
        form = {"properties": {"city": {"type": "string"}}}
        return [ask("Name?"), ask("Name?"), ask("Age?", {"type": "integer"}), ask("Home?", form)]

    env.tool_add("interview", interview, interactive=True)
    user = answering({"answer": "Ada"}, None, {"answer": 36}, {"city": "London"})
    async with connected(await env.mcp_serve(), mode, elicitation_callback=user) as client:
        assert "interview" in await tool_names(client)
        assert await text_of(client, "interview") == '["Ada", null, 36, {"city": "London"}]'
    assert [params.message for params in user.asked] == ["Name?", "Name?", "Age?", "Home?"]
    assert runs == [1]


@both_revisions
async def test_without_a_user_an_interactive_tool_is_hidden_and_refused(env, mode):
    env.tool_add("interview", lambda: "ran", interactive=True)
    async with connected(await env.mcp_serve(), mode) as client:
        assert "interview" not in await tool_names(client)
        assert "no user to ask" in await error_of(client, "interview")


@both_revisions
async def test_a_visit_to_a_url_and_an_answer_that_does_not_fit(env, mode):
    async def pay(context: ToolContext):
        return await context.ask("Pay here.", url="https://pay.invalid/1")

    async def age(context: ToolContext):
        return await context.ask("Age?", {"type": "integer"})

    env.tool_add("pay", pay)
    env.tool_add("age", age)
    user, both = answering({}, {"answer": "old"}), ElicitationCapability(form={}, url={})
    options = {"elicitation_callback": user, "elicitation_capabilities": both}
    async with connected(await env.mcp_serve(), mode, **options) as client:
        assert await text_of(client, "pay") == "true"
        assert "does not fit" in await error_of(client, "age")
    assert user.asked[0].url == "https://pay.invalid/1"


@pytest.mark.parametrize("wanted", ["error", None])
async def test_log_messages_come_from_the_level_that_the_client_asks_for(env, wanted):
    def chatty(context: ToolContext):
        for level in ("debug", "error", "alert"):
            context.extra["mcp_caller"].log(level, f"at {level}")

    async def hear(params):
        heard.append(params.data)

    heard = []
    env.tool_add("chatty", chatty)
    options = {"logging_callback": hear, "log_level": wanted}
    async with connected(await env.mcp_serve(), **options) as client:
        await client.call_tool("chatty")
    assert heard == (["at error", "at alert"] if wanted else [])


async def round_on(listener, name, earlier=None, answer=None):
    retry = {}
    if earlier:
        reply = {"action": "accept", "content": {"answer": answer}}
        responses = dict.fromkeys(earlier["inputRequests"], reply)
        retry = {"requestState": earlier["requestState"], "inputResponses": responses}
    body = (
        await post(listener, message("tools/call", {"elicitation": {}}, name=name, **retry))
    ).json()
    return body.get("result") or body["error"]


async def test_another_replica_goes_on_with_a_read_only_call_and_never_repeats_a_write(env):
    runs = []

    async def twice(context: ToolContext):
        runs.append(1)
        return await context.ask("First?") + await context.ask("Second?")

    env.tool_add("read", twice, safe=True)
    env.tool_add("write", twice)
    one, two, three = [await env.mcp_serve(token="shared", stateless=True) for _ in range(3)]

    second = await round_on(two, "read", await round_on(one, "read"), "a")
    assert (await round_on(three, "read", second, "b"))["content"][0]["text"] == "ab"

    runs.clear()
    first = await round_on(one, "write")
    assert "not started again" in (await round_on(two, "write", first, "a"))["message"]
    second = await round_on(one, "write", first, "a")
    assert (await round_on(one, "write", second, "b"))["content"][0]["text"] == "ab"
    assert "not started again" in (await round_on(one, "write", second, "b"))["message"]
    assert runs == [1]


async def test_closing_stops_a_call_that_waits_for_its_answer(env):
    stopped = []

    async def patient(context: ToolContext):
        try:
            await context.ask("Well?")
        except asyncio.CancelledError:
            stopped.append(True)
            raise

    env.tool_add("patient", patient)
    async with await env.mcp_serve() as listener:
        assert (await round_on(listener, "patient"))["resultType"] == "input_required"
    await eventually(lambda: stopped)


async def test_a_question_fails_at_once_if_an_older_clients_connection_has_closed(env):
    scopes, release, errors = [], asyncio.Event(), []

    async def late(context: ToolContext):
        scopes.append(context.extra["mcp_caller"].current.request.scope)
        await release.wait()
        try:
            await context.ask("Name?")
        except HostcoreError as error:
            errors.append(str(error))

    env.tool_add("late", late, interactive=True)
    listener = await env.mcp_serve()
    async with bare_client(listener) as http:
        headers = await handshake(http, listener.url, elicitation={})
        call = older_message("tools/call", name="late")
        calling = asyncio.create_task(http.post(listener.url, json=call, headers=headers))
        await eventually(lambda: scopes)
        calling.cancel()
        await eventually(lambda: EXCHANGE not in scopes[0])
        release.set()
        await eventually(lambda: errors)
    assert "connection is closed" in errors[0]
