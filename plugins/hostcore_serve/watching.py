"""Noticing that the catalog has changed: from the Env's events, and by reading its files."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple, get_args

from hostcore import HostcoreError, Question, ToolContext
from hostcore_hookspecs.api.serve import ListKind

from .selection import Selection
from .supplies import skill_uri

if TYPE_CHECKING:
    from hostcore import Env, Prompt

_POLL_SECONDS = 1.0
# A large catalog is read less often, so that reading takes this share of a core at most.
_POLL_SHARE = 0.002


class _Texts(NamedTuple):
    """What no event tells of."""

    prompts: list[Prompt]
    skill_descriptions: dict[str, str]
    skill_bodies: dict[str, int]


async def _nobody(_: Question) -> None:
    """Stands for a user, so that interactive tools are listed."""


class Watch:
    """Calls `announce(kind, uri=None)` from the moment that it is made."""

    def __init__(self, env: Env, selection: Selection, announce: Callable[..., None]) -> None:
        self._env = env
        self._selection = selection
        self._announce = announce
        self._settings_changed = asyncio.Event()
        listeners = {
            "TOOL_ADDED": self._on_tool,
            "TOOL_REMOVED": self._on_tool,
            "SETTINGS_CHANGED": self._on_settings,
            "MCP_SERVER_ADDED": self._on_server,
            "MCP_SERVER_REMOVED": self._on_server,
            "MCP_NOTIFIED": self._on_notice,
        }
        self._handles = [env.on_event(e, f) for e, f in listeners.items() if e in vars(env.EVENT)]
        self._polling = env.create_task(self._poll(self._texts()))

    def stop(self) -> None:
        self._polling.cancel()
        for handle in self._handles:
            self._env.off_event(handle)

    def _on_tool(self, payload: Mapping[str, Any]) -> None:
        if self._selection.admits_tool(payload["tool"]):
            self._announce("tools")

    def _on_settings(self, _: object) -> None:
        self._env.loop.call_soon_threadsafe(self._settings_changed.set)

    def _on_server(self, _: object) -> None:
        for kind in get_args(ListKind):
            self._announce(kind)

    def _on_notice(self, payload: Mapping[str, Any]) -> None:
        match payload["method"].split("/"):
            case [_, "resources", "updated"]:
                self._announce("resources", payload["params"]["uri"])
            case [_, "prompts" | "resources" as kind, "list_changed"]:
                self._announce(kind)

    async def _poll(self, before: _Texts) -> None:
        pause, tools_before = _POLL_SECONDS, None
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    await self._settings_changed.wait()
            started = time.thread_time()
            if hasattr(self._env, "tools_rescan"):
                self._env.tools_rescan()
            now = self._texts()
            pause = max(_POLL_SECONDS, (time.thread_time() - started) / _POLL_SHARE)
            self._compare(before, now)
            before = now
            # Listing tools may start servers, so it is done only for a reason.
            if self._settings_changed.is_set():
                self._settings_changed.clear()
                published = await self._selection.tools(
                    ToolContext(from_model=True, on_ask=_nobody)
                )
                tools = [tool.export("mcp") for tool in published]
                if tools != tools_before:
                    self._announce("tools")
                tools_before = tools

    def _texts(self) -> _Texts:
        env, skills, prompts = self._env, self._selection.skills(), {}
        with suppress(HostcoreError):
            prompts = env.prompts() if hasattr(env, "prompts") else {}
        return _Texts(
            [prompt for name, prompt in prompts.items() if self._selection.admits("prompt", name)],
            {name: skill.description for name, skill in skills.items()},
            {name: hash(skill.body) for name, skill in skills.items()},
        )

    def _compare(self, before: _Texts, now: _Texts) -> None:
        if now.prompts != before.prompts:
            self._announce("prompts")
        if now.skill_descriptions != before.skill_descriptions:
            self._announce("resources")
            self._announce("tools")  # `skill_load` describes them.
        for name, _ in now.skill_bodies.items() ^ before.skill_bodies.items():
            self._announce("resources", skill_uri(name))
