"""Finding tools by what they do."""

from __future__ import annotations

from typing import TYPE_CHECKING

from hostcore import Extension, Service, Setting, hookimpl, static

if TYPE_CHECKING:
    from hostcore import Env


def _search(env: Env) -> object:
    from .service import Search

    return Search(env)


def _mode(env: Env) -> object:
    from hostcore import ToolMembers

    from .mode import SearchTools

    tools = SearchTools(env)
    if members := env.service(ToolMembers, None):
        members.tools_changed(search_tools)
    return tools


def search_tools(env: Env) -> object:
    """The source of the three tools. It sleeps until a model is offered search."""
    from hostcore_hookspecs.api.search import SearchMode

    return env.service(SearchMode)


@hookimpl
@static
def hostcore_extend() -> Extension:
    from hostcore import SearchMembers, ToolSource
    from hostcore_hookspecs.api.search import SearchMode

    return Extension(
        services=[
            Service(SearchMembers, _search, methods=("tool_search",)),
            Service(SearchMode, _mode),
            ToolSource(search_tools, asleep=True, fallback=True),
        ]
    )


@hookimpl
@static
def hostcore_settings_schema() -> list[Setting]:
    return [
        Setting(
            "tool_search.keep_listed",
            [],
            "Globs of the tools that stay listed beside tool_search.",
            {"type": "array", "items": {"type": "string"}},
        ),
        Setting(
            "tool_search.model",
            "Xenova/all-MiniLM-L6-v2",
            'The embedding model of the `search` extra: its Hugging Face name, a folder, or "" for '
            "none.",
            {"type": "string"},
        ),
    ]
