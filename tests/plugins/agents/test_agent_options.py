"""Instructions, output types, model settings, attachments, progress and waiting, from Python."""

import asyncio
import base64
import json

import pytest
from pydantic import BaseModel

from hostcore import AgentError, File, Image, PolicyError, ToolContext
from support.chat import KEY, AnthropicChat, GeminiChat, OpenAIChat, OpenAIResponses, calls

PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(256))
VENDORS = [OpenAIChat, OpenAIResponses, AnthropicChat, GeminiChat]


class Dog(BaseModel):
    name: str
    age: int


async def run(env, prompt="Hi", **options):
    async with await env.agent_create(**options) as agent:
        return await agent.run(prompt)


@pytest.mark.parametrize("kind", VENDORS)
async def test_each_vendor_gets_settings_an_image_and_an_output_type(sandbox, serve, kit, kind):
    wrong, right = {"name": "Rex", "age": "old"}, {"name": "Rex", "age": 3}
    turns = calls(add={"a": 2}), calls(final_result=wrong), calls(final_result=right)
    server = serve(*turns, kind=kind)
    async with sandbox.open(plugins=kit.plugins) as env:
        agent = await env.agent_create(output_type=Dog, model_settings={"max_tokens": 4321})
        events = [e async for e in agent.stream(["Which?", Image(PNG, "image/png")])]
    result = events[-1].result
    assert (result.output, json.loads(result.text)) == (Dog(**right), right)
    assert {event.tool for event in events if event.tool} == {"add"}
    sent = server.requests[0].text.replace("_", "/").replace("-", "+")
    assert base64.b64encode(PNG).decode() in sent and "4321" in sent
    assert [r["name"] for r in sandbox.json("logs") if r["kind"] == "tool"] == ["add"]


async def test_without_tools_the_server_is_given_the_schema(sandbox, serve):
    server = serve('{"name": "Rex"}', '{"name": "Rex", "age": 3}')
    async with sandbox.open() as env:
        result = await run(env, tools=[], output_type=Dog.model_json_schema())
        assert (result.output, result.usage.requests) == ({"name": "Rex", "age": 3}, 2)
        asked = server.seen[0].body["response_format"]["json_schema"]["schema"]
        assert asked["required"] == ["name", "age"]
        with pytest.raises(AgentError, match=r"form asked for \(Invalid JSON"):
            await run(env, tools=[], output_type=Dog)


async def test_what_cannot_be_sent_is_refused_before_any_request(sandbox, serve):
    server = serve(endpoint={"models": {"m": {"inputs": ["text"]}}})
    settings = {
        "Did you mean 'temperature'": {"temprature": 1},
        "Did you mean 'openai_reasoning_effort'": {"reasoning_effort": "low"},
        "no model setting 'top_k'": {"top_k": 3},
        "no model setting 'anthropic_effort'": {"anthropic_effort": "low"},
        "'temperature' is wrong": {"temperature": "nan"},
        "'extra_body' is wrong": {"extra_body": [["model", "x"]]},
        "cannot set 'Model'": {"extra_body": {"Model": "denied"}},
        "cannot set 'messages'": {"extra_body": {"messages": []}},
        "cannot set 'system_instruction'": {"extra_body": {"system_instruction": ""}},
    }
    async with sandbox.open() as env:
        for message, given in settings.items():
            with pytest.raises(AgentError, match=message):
                await run(env, model_settings=given)
        with pytest.raises(AgentError, match="takes no image input"):
            await run(env, [Image(PNG, "image/png")])
        with pytest.raises(AgentError, match="one of your credentials"):
            await run(env, [File(b"%PDF-\xff " + KEY.encode(), "application/pdf")])
        for fault in ({"required": 3}, {"properties": {"a": {"$ref": "other.json"}}}):
            with pytest.raises(AgentError, match="JSON Schema cannot be used"):
                await run(env, output_type={"type": "object", **fault})
        with pytest.raises(TypeError, match="not a bytes"):
            await run(env, ["What?", PNG])
    assert not server.requests


@pytest.mark.parametrize("rule", ["allow_models: [m]", "deny_models: [large]"])
async def test_no_setting_names_a_model_that_policy_keeps_out(sandbox, serve, policy, rule):
    server = serve()
    routes = [
        {"extra_body": {"context_window_fallbacks": [{"m": ["large"]}]}},
        {"extra_headers": {"x-portkey-config": "large"}},
    ]
    numbers = {"min_p": 0.1, "chat_template_kwargs": {"enable_thinking": False}}
    async with sandbox.open() as env:
        await run(env, model_settings=routes[0] | routes[1])
        policy(rule)
        env.settings_store.reload()
        for settings in routes:
            with pytest.raises(PolicyError, match="could name another model"):
                await run(env, model_settings=settings)
        await run(env, model_settings={"extra_body": numbers})
    assert len(server.seen) == 2 and server.seen[1].body.items() >= numbers.items()


async def test_no_setting_leads_a_request_past_the_origin_or_the_signing(sandbox, serve):
    server = serve(kind=OpenAIResponses)
    async with sandbox.open() as env:
        await run(env, model_settings={"extra_headers": {"Host": "other.example"}})
        with pytest.raises(AgentError, match="WebSocket cannot be signed"):
            await run(env, model_settings={"openai_transport": "websocket"})
    assert [r.headers.get_all("Host") for r in server.requests] == [[server.url.split("/")[2]]]


async def test_a_model_without_vision_cannot_take_over_an_image(sandbox, serve):
    server = serve(endpoint={"models": {"m": {}, "blind": {"inputs": ["text"]}}})
    async with sandbox.open() as env:
        await (agent := await env.agent_create()).run([Image(PNG, "image/png")])
        agent.model = "ai/blind"
        with pytest.raises(AgentError, match="no image input, which this conversation has"):
            await agent.run("More")
    assert len(server.requests) == 1


async def test_a_later_agent_is_told_of_a_changed_tool(sandbox, serve):
    server = serve()
    async with sandbox.open() as env:
        for function in (lambda old: old, lambda new: new):
            env.tool_add("echo", function, replace=True)
            await run(env)
    assert [[*seen.tools["echo"]["properties"]] for seen in server.seen] == [["old"], ["new"]]


async def test_progress_names_its_call_and_holds_no_credential(sandbox, serve):
    serve(calls(("work", {"n": 1}), ("work", {"n": 2})))

    def work(n: int, context: ToolContext) -> None:
        context.progress(n, 2, f"with {KEY}")

    async with sandbox.open() as env:
        env.tool_add("work", work, safe=True)
        events = [event async for event in (await env.agent_create()).stream("Go")]
    told = [event for event in events if event.kind == "tool_progress"]
    assert sorted((e.tool, e.call_id, e.done, e.total) for e in told) == [
        ("work", "call_1_0", 1, 2),
        ("work", "call_1_1", 2, 2),
    ]
    assert all(e.text.startswith("with ") and KEY not in e.text for e in told)


@pytest.mark.parametrize(
    ("agents", "said"),
    [
        ({"max_active": 1}, "ai/m may have only 1 at once. The setting agents.max_active"),
        ({"limits": {"ai": 1}}, "ai/m may have only 1 at once. The setting agents.limits"),
    ],
)
async def test_a_run_that_waits_says_so(sandbox, serve, agents, said):
    serve(settings={"agents": agents})

    async def kinds(agent):
        return [event.kind async for event in agent.stream("Hi")]

    async with sandbox.open() as env:
        both = [await env.agent_create() for _ in "12"]
        first, second = await asyncio.gather(*map(kinds, both))
        assert ("waiting" in first, second[0]) == (False, "waiting")
        assert [said in problem for problem in env.problems] == [True]


async def test_only_a_server_of_ones_own_is_held_to_eight(sandbox):
    hosts = {"127.1": 8, "192.168.1.5": 8, "gpu": 8, "mac.local": 8, "[::1]": 8, "llm.example": 100}
    # Nothing is sent to these: they are not asked for a list, and no agent runs.
    entry = {"provider": "openai", "list": False, "models": ["m"], "auth": KEY}
    providers = {f"e{n}": {**entry, "url": f"https://{host}/v1"} for n, host in enumerate(hosts)}
    sandbox.write("user/settings.yaml", json.dumps({"providers": providers}))
    async with sandbox.open() as env:
        assert [model.max_active for model in env.models().values()] == [*hosts.values()]
        env.settings["providers"]["e0"]["url"] = "https://other.example/v1"
        assert env.models()["e0/m"].max_active == 100
        env.settings_store.set("agents.max_active", 3)
        assert {model.max_active for model in env.models().values()} == {3}
