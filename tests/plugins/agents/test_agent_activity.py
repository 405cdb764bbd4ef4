"""What agents' requests and refused calls leave in the activity records."""

import asyncio
import json
from contextlib import asynccontextmanager

import pytest

from hostcore import (
    AgentError,
    EndpointError,
    ModelProtocol,
    NotFoundError,
    Policy,
    PolicyError,
    Principal,
    Provider,
    ToolContext,
    Usage,
    Uses,
)
from support.chat import KEY, AnthropicChat, GeminiChat, OpenAIChat, OpenAIResponses, calls
from support.plugins import plugin

pytestmark = pytest.mark.xdist_group("pydantic-ai")

ALICE, BOB = Principal("alice", ("dev",)), Principal("bob")
PRICED = {"models": {"m": {"price": {"input": 2, "output": 10}}}}
vendors = pytest.mark.parametrize("kind", [OpenAIChat, OpenAIResponses, AnthropicChat, GeminiChat])
streamed_or_not = pytest.mark.parametrize("streamed", [False, True])


class Heard(list):
    def of(self, kind):
        return [record for record in self if record.kind == kind]

    def outcomes(self, kind):
        return [(record.name, record.outcome, record.rule) for record in self.of(kind)]


@pytest.fixture
def heard():
    return Heard()


@pytest.fixture
def opened(sandbox, kit, heard):
    def open_env(*plugins, **denied):
        audit = plugin("audit", activity=lambda record: heard.append(record))
        overlays = [plugin("org", policy=Policy(**denied))]
        return sandbox.open(plugins=[*kit.plugins, audit, *plugins], overlays=overlays)

    return open_env


async def answer(agent, streamed):
    return [event async for event in agent.stream("Hi")] if streamed else await agent.run("Hi")


def redacting(word):
    def redact(result):
        return result.replace(word, "[cut]") if isinstance(result, str) else None

    return plugin("redact", result_filter=redact)


@vendors
@streamed_or_not
async def test_each_request_is_one_record_with_its_cost(opened, heard, serve, kind, streamed):
    serve(calls(add={"a": 1}), "Two.", kind=kind, endpoint=PRICED)
    async with opened(redacting("Two")) as env:
        agent = await env.agent_create(principal=ALICE)
        result = await answer(agent, streamed)
    assert (result[-1].result if streamed else result).text == "Two."
    assert [record.kind for record in heard] == ["model", "tool", "model"]
    assert {(r.principal.id, r.client, r.session_id, r.outcome) for r in heard} == {
        ("alice", "model", agent.session_id, "ok")
    }
    for record in heard.of("model"):
        assert (record.name, record.args) == ("ai/m", None)
        assert record.usage == Usage(11, 7, 0, pytest.approx(92e-6))


@pytest.mark.parametrize(
    ("price", "usage"),
    [({}, OpenAIChat.usage), ({"input": 2}, OpenAIChat.usage), ({"input": 2, "output": 1}, None)],
)
async def test_a_cost_is_never_guessed(opened, heard, serve, price, usage):
    models = {"gpt-4o": {"price": price}}
    serve(endpoint={"models": models, "provider": "vllm"}).usage = usage
    async with opened() as env:
        await (await env.agent_create("ai/gpt-4o")).run("Hi")
    assert [record.usage.cost for record in heard] == [None]


@streamed_or_not
async def test_tokens_that_were_not_counted_are_unknown(opened, heard, serve, streamed):
    serve(endpoint=PRICED).usage = None
    async with opened() as env:
        await answer(agent := await env.agent_create(), streamed)
    assert [record.usage for record in heard] == [Usage(None, None, None, None)]
    assert (agent.usage.requests, agent.usage.uncounted) == (1, 1)


@pytest.mark.parametrize(("cached", "cost"), [(0, pytest.approx(0.00102)), (800, None)])
async def test_an_endpoints_price_is_not_for_cached_tokens(opened, heard, serve, cached, cost):
    server = serve(endpoint={"list": True, "provider": "vllm"})
    listing = {"data": [{"id": "m", "pricing": {"prompt": "0.000001", "completion": "0.000002"}}]}
    chat = server.answer
    server.answer = lambda request: (200, listing) if "models" in request.path else chat(request)
    server.usage = {"prompt_tokens": 1000, "completion_tokens": 10, "total_tokens": 1010}
    server.usage["prompt_tokens_details"] = {"cached_tokens": cached}
    async with opened() as env:
        await env.models_ready()
        await (await env.agent_create()).run("Hi")
    assert heard[0].usage == Usage(1000, 10, cached, cost)


@pytest.mark.parametrize(("rate", "cost"), [(2.5, 0.0016), (5, 0.0051)])
async def test_cached_tokens_are_cheaper_at_a_vendors_list_price(opened, heard, serve, rate, cost):
    server = serve(endpoint={"models": {"gpt-4o": {"price": {"input": rate, "output": 10}}}})
    server.usage = {"prompt_tokens": 1000, "completion_tokens": 10, "total_tokens": 1010}
    server.usage["prompt_tokens_details"] = {"cached_tokens": 800}
    server.turns = [(200, {**server.whole("Hi", []), "model": "gpt-4o"})]
    async with opened() as env:
        await (await env.agent_create("ai/gpt-4o")).run("Hi")
    assert heard[0].usage == Usage(1000, 10, 800, pytest.approx(cost))


@pytest.mark.parametrize(
    ("model", "pattern", "error"),
    [
        ("ai/m", "ai/*", PolicyError),
        ("ai/m", "127.0.0.1/*", PolicyError),
        ("ai/other", None, NotFoundError),
        ("nowhere/m", None, NotFoundError),
    ],
)
async def test_a_denied_or_unknown_model_is_refused(opened, heard, serve, model, pattern, error):
    server = serve()
    async with opened(deny_models=[pattern] if pattern else []) as env:
        with pytest.raises(error):
            await (await env.agent_create(model)).run("Hi")
        with pytest.raises(error):
            env.pydantic_model(model)
    rule = pattern and f"org: deny_models: {pattern}"
    assert heard.outcomes("model") == [(model, "refused", rule)] * 2
    assert ([record.client for record in heard], server.requests) == (["model"] * 2, [])


async def test_a_model_that_moves_to_a_denied_host_is_refused(opened, heard, serve):
    from pydantic_ai import Agent

    _, other = serve(), serve()
    denied = f"{other.url.split('/')[2]}/*"
    async with opened(deny_models=[denied]) as env:
        agent = Agent(env.pydantic_model())
        env.settings["providers"]["ai"]["url"] = other.url
        with pytest.raises(Exception, match=r"Connection error|denied"):
            await agent.run("Hi")
    assert heard.outcomes("model") == [("ai/m", "refused", f"org: deny_models: {denied}")]


@pytest.mark.parametrize(
    ("turn", "streamed"),
    [
        ((400, {"error": {"message": f"bad {KEY}"}}), False),
        ((400, {"error": {"message": f"bad {KEY}"}}), True),
        ((200, [f'data: {{"error": {{"message": "bad {KEY}"}}}}\n\n']), True),
    ],
)
async def test_a_vendors_error_is_a_failure_without_the_key(opened, heard, serve, turn, streamed):
    serve(turn)
    async with opened() as env:
        with pytest.raises((EndpointError, AgentError)):
            await answer(await env.agent_create(), streamed)
    assert heard.outcomes("model") == [("ai/m", "failed", None)]
    assert ("bad ****" in heard[0].error.message, KEY in repr(heard)) == (True, False)


@vendors
async def test_a_stream_that_is_cut_off_is_a_failure(opened, heard, serve, kind):
    serve("A long answer, in many pieces.", kind=kind).cut_after = 4
    async with opened() as env:
        with pytest.raises((EndpointError, AgentError)):
            await answer(await env.agent_create(), streamed=True)
    assert heard.outcomes("model") == [("ai/m", "failed", None)]


async def test_a_request_that_closing_stops_is_in_the_log(sandbox, serve):
    (server := serve()).answering.clear()
    async with sandbox.open() as env:
        run = asyncio.create_task((await env.agent_create()).run("Hi"))
        while not server.requests:
            await asyncio.sleep(0.01)
    with pytest.raises(AgentError):
        await run
    assert [(row["name"], row["outcome"]) for row in sandbox.json("logs")] == [("ai/m", "failed")]


@streamed_or_not
async def test_a_providers_own_wire_is_recorded(opened, heard, serve, streamed):
    from pydantic_ai import ModelResponse, RequestUsage, TextPart, models

    class Own(ModelProtocol):
        def wire(self, connection, http):
            class Chat(models.Model):
                model_name, system = "m", "own"

                async def request(self, messages, *_):
                    if len(messages) > 1:
                        raise ValueError(f"wrong key {connection.key}")
                    usage = RequestUsage(input_tokens=3, output_tokens=1)
                    return ModelResponse([TextPart("Hello")], usage=usage)

            return Chat()

    serve(endpoint={**PRICED, "provider": "own"})
    async with opened(plugin("own", providers=[Provider("own", Own)])) as env:
        await answer(agent := await env.agent_create(), streamed)
        with pytest.raises(AgentError) as caught:
            await answer(agent, streamed)
    assert [(r.outcome, r.usage) for r in heard] == [("ok", (3, 1, 0, 16e-6)), ("failed", None)]
    assert KEY not in f"{heard}{caught.value}"


async def test_a_streams_reader_is_not_inside_its_use(opened, heard, serve):
    from pydantic_ai import ModelRequest
    from pydantic_ai.direct import model_request_stream

    serve()
    async with opened() as env:
        uses = env.service(Uses)
        model = env.pydantic_model(context=ToolContext(principal=ALICE, session_id="s"))
        async with model_request_stream(model, [ModelRequest.user_text_prompt("Hi")]) as stream:
            assert uses.context() is uses.plain
            assert [event async for event in stream]
        assert uses.context() is uses.plain
    assert [(r.principal, r.client, r.session_id, r.outcome) for r in heard] == [
        (ALICE, "model", "s", "ok")
    ]


async def test_another_task_may_end_a_stream(opened, heard, serve):
    from pydantic_ai import ModelRequest
    from pydantic_ai.models import ModelRequestParameters

    serve()
    async with opened() as env:
        prompt = [ModelRequest.user_text_prompt("Hi")]
        opening = env.pydantic_model().request_stream(prompt, None, ModelRequestParameters())
        assert [event async for event in await opening.__aenter__()]
        await asyncio.create_task(opening.__aexit__(None, None, None))
        assert env.service(Uses).context() is env.service(Uses).plain
    assert heard.outcomes("model") == [("ai/m", "ok", None)]


async def test_an_agent_keeps_the_principal_of_the_call_that_made_or_runs_it(opened, heard, serve):
    serve()
    async with opened() as env:
        outside, made = await env.agent_create(), []

        async def delegate():
            made.append(await env.agent_create(principal=BOB))
            await outside.run("Hi")

        env.tool_add("delegate", delegate)
        await env.tool_call("delegate", {}, ToolContext(principal=ALICE, client="editor"))
        await made[0].run("Hi")
        with pytest.raises(TypeError, match="Principal"):
            await env.agent_create(principal="alice")
    assert [(r.principal, r.client) for r in heard.of("model")] == [(ALICE, "editor")] * 2


@asynccontextmanager
async def running(env, how, **options):
    """A function that runs our agent, or a pydantic-ai one on the Env's toolset."""
    from pydantic_ai import Agent

    agent = await env.agent_create(**options)
    toolset = env.pydantic_toolset(agent.context)
    own = Agent(env.pydantic_model(), toolsets=[toolset], retries=5)
    yield lambda: own.run("Hi") if how == "toolset" else answer(agent, how == "stream")


everywhere = pytest.mark.parametrize("how", ["run", "stream", "toolset"])


@everywhere
@pytest.mark.parametrize(
    ("name", "options", "rule"),
    [
        ("missing", {}, "not offered"),
        ("hidden", {}, "not offered"),
        ("banned", {}, "org: deny_tools: ban*"),
        ("wipe", {"safe": True}, "safe mode"),
        ("wipe", {"tools": ["add"], "allow": ["*"]}, "not offered"),
    ],
)
async def test_a_tool_not_offered_is_refused_once(
    opened, heard, serve, kit, how, name, options, rule
):
    serve(calls((name, {"n": 1})), calls(("add", {"a": 1}), (name, {"n": 2})))
    async with opened(deny_tools=["ban*"]) as env, running(env, how, **options) as run:
        env.tool_add("hidden", lambda: kit.ran.append("hidden"), safe=True, secret=True)
        await run()
        await run()
    refusal = name, "refused", rule
    assert heard.outcomes("tool") == [refusal, refusal, ("add", "ok", None)]
    assert [(r.args, r.client) for r in heard.of("tool")[:2]] == [
        ({"n": n}, "model") for n in (1, 2)
    ]
    assert kit.ran == ["add"]


@everywhere
@pytest.mark.parametrize("call", [("missing", {}), ("add", "{oops")])
async def test_the_call_that_ends_a_run_is_recorded_too(opened, heard, serve, how, call):
    server = serve(*[calls(call)] * 20)
    async with opened() as env, running(env, how) as run:
        with pytest.raises(Exception, match=r"(?i)retries"):
            await run()
    assert [record.outcome for record in heard.of("tool")] == ["refused"] * len(server.seen)


@everywhere
async def test_a_tool_that_a_run_gains_or_loses_is_judged_by_each_request(
    opened, heard, serve, how
):
    serve(calls(late={}), calls(grow={}), calls(late={}), calls(shrink={}), calls(late={}))
    async with opened() as env, running(env, how) as run:

        async def grow():
            env.tool_add("late", lambda: 1)

        async def shrink():
            env.tool_remove("late")

        env.tool_add("grow", grow)
        env.tool_add("shrink", shrink)
        await run()
    assert [record.outcome for record in heard.of("tool")] == ["refused", *["ok"] * 3, "refused"]


async def test_a_model_without_tool_use_has_its_calls_refused(opened, heard, serve):
    serve(calls(add={"a": 1}), endpoint={"models": {"m": {"tools": False}}})
    async with opened() as env:
        await (await env.agent_create()).run("Hi")
    assert heard.outcomes("tool") == [("add", "refused", "not offered")]


async def test_other_toolsets_calls_are_not_ours_to_refuse(opened, heard, serve):
    from pydantic_ai import Agent

    def mine() -> str:
        return "mine"

    serve(calls(mine={}, a_add={"a": 1}, b_add="[]", missing={}))
    async with opened() as env:
        toolsets = [env.pydantic_toolset().prefixed(prefix) for prefix in "ab"]
        await Agent(env.pydantic_model(), tools=[mine], toolsets=toolsets).run("Hi")
    assert sorted((record.name, record.outcome) for record in heard.of("tool")) == [
        ("add", "ok"),
        ("add", "refused"),
        ("missing", "refused"),
    ]


@everywhere
async def test_the_model_gets_only_filtered_text(opened, heard, serve, kit, how):
    malformed = [("add", text) for text in ("{oops", "[1]", '"x"', "null")]
    server = serve(calls(*malformed, ("add", {"a": "object"}), says={}, fails={}))

    def fails():
        raise ValueError("an object")

    async with opened(redacting("object")) as env, running(env, how) as run:
        env.tool_add("says", lambda: "an object")
        env.tool_add("fails", fails)
        await run()
    results = server.seen[1].results
    assert [("[cut]" in text, "object" in text) for text in results] == [(True, False)] * 7
    assert sorted(r.outcome for r in heard.of("tool")) == ["failed", "ok", *["refused"] * 5]
    assert kit.ran == []


async def test_skills_given_whole_are_loaded_through_the_filters(sandbox, opened, heard, serve):
    server = serve()
    for name in ("review", "style"):
        text = f"---\nname: {name}\ndescription: About it.\n---\nSecret {name}."
        sandbox.write(f"user/skills/{name}/SKILL.md", text)
    sandbox.write("user/AGENTS.md", "{{style}}")
    loop, loops = asyncio.get_running_loop(), []

    async def redact(result):
        loops.append(asyncio.get_running_loop())
        return result.replace("Secret", "[cut]")

    async with opened(plugin("redact", result_filter=redact)) as env:
        agent = await env.agent_create(tools=[], skills=["review"], principal=ALICE)
        await agent.run("Hi")
    assert ("[cut] review." in server.seen[0].system, "Secret" in str(server.seen)) == (True, False)
    assert [(r.name, r.principal, r.session_id) for r in heard.of("skill")] == [
        (name, ALICE, agent.session_id) for name in ("style", "review")
    ]
    assert loops == [loop, loop]


def test_ask_leaves_its_prompt_requests_and_calls_in_the_log(sandbox, serve):
    serve(calls(missing={}), endpoint=PRICED)
    sandbox.write("user/prompts/greet.md", "Greet $ARGUMENTS")
    assert sandbox.run("ask", "--prompt", "greet", "Ann").stdout == "The end.\n"
    rows = sandbox.json("logs")
    assert [(row["kind"], row["name"], row["client"], row["outcome"]) for row in rows] == [
        ("prompt", "greet", "cli", "ok"),
        ("model", "ai/m", "model", "ok"),
        ("tool", "missing", "model", "refused"),
        ("model", "ai/m", "model", "ok"),
    ]
    assert rows[1]["usage"]["cost"] == pytest.approx(92e-6)
    assert KEY not in json.dumps(rows)


@streamed_or_not
async def test_an_agent_with_an_output_type_and_a_trimmed_history(opened, heard, serve, streamed):
    from pydantic_ai import Agent
    from pydantic_ai.capabilities import ProcessHistory, Toolset

    serve(calls(missing={}), calls(add={"a": 1}), calls(gone={}, final_result={"response": 2}))
    async with opened() as env:
        capabilities = [
            Toolset(env.pydantic_toolset()),
            ProcessHistory(lambda history: history[-2:]),
        ]
        agent = Agent(env.pydantic_model(), output_type=int, capabilities=capabilities)
        if streamed:
            async with agent.run_stream("Hi") as result:
                assert await result.get_output() == 2
        else:
            assert (await agent.run("Hi")).output == 2
    assert [record.name for record in heard.of("tool")] == ["missing", "add", "gone"]
    assert heard.outcomes("model") == [("ai/m", "ok", None)] * 3


def test_a_stream_that_is_left_is_recorded_when_its_agent_closes(sandbox, serve):
    serve("A long, long answer.")
    program = """if True:
        import asyncio, os
        from hostcore import Env

        async def main():
            async with Env.open(".") as env, await env.agent_create() as agent:
                async for _ in agent.stream("Hi"):
                    break
            os._exit(0)

        asyncio.run(main())
    """
    assert sandbox.python("-c", program).returncode == 0
    assert [record["kind"] for record in sandbox.json("logs")] == ["model"]
