"""Agents that run on the catalog, and `hostcore ask`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from hostcore import Events, Extension, Service, Setting, hookimpl, static

from .capacity import Capacity

if TYPE_CHECKING:
    from hostcore import Env, ModelInfo

EVENTS = Events("AGENT_ADDED", "AGENT_REMOVED")


# This module loads at every listing of models, so each of these imports only what it needs.
def _registry(env: Env) -> object:
    from .agent import Registry

    return Registry(env)


def _pydantic_model(env: Env) -> object:
    from .agent import ModelFactory

    return ModelFactory(env)


def _pydantic_toolset(env: Env) -> object:
    from .frameworks import ToolsetFactory

    return ToolsetFactory(env)


def _tool_lists(env: Env) -> object:
    from .frameworks import ToolLists

    return ToolLists(env)


def _cutter(env: Env) -> object:
    from .results import ResultPager

    return ResultPager(env)


def result_reader(env: Env) -> object:
    """The source of `result_read`. It sleeps until a result has been cut."""
    from hostcore import ResultCutter

    return env.service(ResultCutter)


@hookimpl
@static
def hostcore_extend() -> Extension:
    from hostcore import AgentMembers, FrameworkMembers, ResultCutter, ToolSource

    return Extension(
        services=[
            Service(AgentMembers, _registry, methods=("agent_create", "agents")),
            Service(
                FrameworkMembers, _tool_lists, methods=("openai_agents_tools", "langchain_tools")
            ),
            Service(Capacity),
            Service(ResultCutter, _cutter),
            ToolSource(result_reader, asleep=True, fallback=True),
        ],
        getters={"pydantic_model": _pydantic_model, "pydantic_toolset": _pydantic_toolset},
        events=EVENTS,
    )


@hookimpl
@static
def hostcore_settings_schema() -> list[Setting]:
    limit = {"type": "integer", "minimum": 1}
    return [
        Setting(
            "agents.max_active",
            None,
            "How many agents may run on one model at once: by default 8, or 100 if it is hosted.",
            {**limit, "type": ["integer", "null"]},
        ),
        Setting(
            "agents.keep_days",
            30,
            "How many days `ask` keeps a conversation. 0 saves none.",
            {"type": "integer", "minimum": 0, "maximum": 36_500},
        ),
        Setting("agents.max_requests", 100, "How many model requests one run may make.", limit),
        Setting(
            "agents.limits",
            {},
            "max_active for one endpoint/model, or for all of an endpoint's models together.",
            {"type": "object", "additionalProperties": limit},
        ),
        Setting(
            "agents.openai_api",
            {},
            "Which of OpenAI's two APIs serves one endpoint/model, or all of an endpoint's models.",
            {"type": "object", "additionalProperties": {"enum": ["chat", "responses"]}},
        ),
    ]


@hookimpl
@static
def hostcore_commands() -> list[Callable[..., Any]]:
    from .cli import ask

    return [ask]


@hookimpl
def hostcore_model_info(env: Env, model: ModelInfo) -> Mapping[str, int]:
    return env.service(Capacity).counts(model.endpoint, model.model)
