"""How each agent framework gets an Env's tools, and runs with them."""

from types import SimpleNamespace

import pytest


async def pydantic_tools(env, *context, **options):
    return env.pydantic_toolset(*context, **options)


async def pydantic_run(env, tools, prompt="Hi", responses=True):
    from pydantic_ai import Agent

    return (await Agent(env.pydantic_model(), toolsets=[tools]).run(prompt)).output


def sdk_agent(env, tools, responses=True):
    import agents
    from openai import AsyncOpenAI

    link = env.connection()
    client = AsyncOpenAI(base_url=link.url, api_key="unused", http_client=link.http_client())
    kind = agents.OpenAIResponsesModel if responses else agents.OpenAIChatCompletionsModel
    return agents.Agent("test", model=kind(link.model, client), tools=tools)


async def agents_run(env, tools, prompt="Hi", responses=True):
    from agents import RunConfig, Runner

    config = None if responses else RunConfig(call_model_input_filter=tools.show_images)
    run = await Runner.run(sdk_agent(env, tools, responses), prompt, run_config=config)
    return run.final_output


def langchain_agent(env, tools, responses=True):
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    link = env.connection()
    clients = {"http_client": link.http_client(sync=True), "http_async_client": link.http_client()}
    model = ChatOpenAI(
        model=link.model, base_url=link.url, api_key="no", use_responses_api=responses, **clients
    )
    return create_agent(model, tools)


async def langchain_run(env, tools, prompt="Hi", responses=True):
    state = await langchain_agent(env, tools, responses).ainvoke({"messages": [prompt]})
    return state["messages"][-1].text


FRAMEWORKS = {
    "openai-agents": SimpleNamespace(
        tools=lambda env, *a, **k: env.openai_agents_tools(*a, **k), run=agents_run
    ),
    "langchain": SimpleNamespace(
        tools=lambda env, *a, **k: env.langchain_tools(*a, **k), run=langchain_run
    ),
    "pydantic-ai": SimpleNamespace(tools=pydantic_tools, run=pydantic_run),
}


def stop_tracing():
    import agents

    agents.set_trace_processors([])
    agents.set_tracing_disabled(True)


@pytest.fixture(autouse=True)
def no_tracing(monkeypatch):
    stop_tracing()
    for prefix in ("LANGSMITH", "LANGCHAIN"):
        monkeypatch.setenv(f"{prefix}_TRACING_V2", "false")
