"""The part of the catalog that one server publishes, and notices of its changes."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple, get_args
from urllib.parse import quote

from mcp.shared.subscriptions import (
    PromptsListChanged,
    ResourcesListChanged,
    ResourceUpdated,
    ServerEvent,
    ToolsListChanged,
)

from hostcore import (
    HostcoreError,
    McpMembers,
    NotFoundError,
    PendingCall,
    PromptMembers,
    Question,
    ResultCutter,
    ToolContext,
    ToolInfo,
    ToolMembers,
    ToolRefusedError,
    Uses,
)
from hostcore.text import did_you_mean
from hostcore_hookspecs.api.gateways import gateways
from hostcore_hookspecs.api.install import installs
from hostcore_hookspecs.api.mcp import FOR_NOBODY
from hostcore_hookspecs.api.policy import SHOW_DENIED
from hostcore_hookspecs.api.probe import HostAccess
from hostcore_hookspecs.api.profiles import NameFilter, Profile
from hostcore_hookspecs.api.search import SearchMode
from hostcore_hookspecs.api.serve import ListKind

if TYPE_CHECKING:
    from hostcore import Env, Prompt


SKILL_FILE = "SKILL.md"
NOT_PUBLISHED = "not published"

_LISTS: dict[str, ServerEvent] = {
    "tools": ToolsListChanged(),
    "prompts": PromptsListChanged(),
    "resources": ResourcesListChanged(),
}
_GATHER_SECONDS = 0.05
_POLL_SECONDS = 1.0
# A large catalog is read less often, so that reading takes this share of a core at most.
_POLL_SHARE = 0.002


def showing_denied(context: ToolContext) -> ToolContext:
    """`context`, for a list that also has what policy hides from its principal."""
    return context.changed(extra={**context.extra, SHOW_DENIED: True})


def skill_uri(name: str) -> str:
    """The URI of a skill's instructions."""
    return f"skill://{quote(name, safe='', errors='replace')}/{SKILL_FILE}"


def _needed(env: Env, key: Any, plugin: str, feature: str) -> Any:
    if (service := env.service(key, None)) is None:
        raise HostcoreError(f"{feature} needs a plugin. Run `hostcore plugins enable {plugin}`.")
    return service


class Selection(NameFilter):
    """What one server publishes, and how: what both its own options and its profile allow.

    A `remote` server, which others may reach, describes its host only if `include` says so. A
    gateway runs skills' scripts only on the same terms.
    """

    def __init__(self, env: Env, own: Profile, profile: Profile, remote: bool) -> None:
        super().__init__(env, own, profile)
        self._uses = env.service(Uses)
        self._safe = own.safe or profile.safe
        self._host = env.service(HostAccess, None) if remote else None
        if self._host and self.names_in_full(self._host.tool):
            self._host = None
        runner = self.skill_access.run_tool if self.skill_access and env in gateways else None
        self._withheld = None if runner and self.names_in_full(runner) else runner
        self.search: SearchMode | None = None
        if profile.search if own.search is None else own.search:
            self.search = _needed(env, SearchMode, "search", "Search")
        self.max_result_chars = profile.max_result_chars
        self.cutter: ResultCutter | None = None
        if self.max_result_chars:
            self.cutter = _needed(env, ResultCutter, "agents", "max_result_chars")

    def searching(
        self, context: ToolContext, is_usable: Callable[[ToolInfo], bool] = bool
    ) -> ToolContext:
        """`context`, with the search tools if this server has them."""
        if self.search is None:
            return context
        return self.search.limited(
            context, lambda tool: is_usable(tool) and not self.rule_against(tool), self.has_any_of
        )

    def restricted(self, context: ToolContext) -> ToolContext:
        """`context`, under which a call and those that it leads to reach only what is published."""
        if self.has_globs and self.skill_access:
            context = self.skill_access.limited(context, self.admits_skill)
        if self._host:
            context = self._host.hidden(context)
        if self._withheld and self.skill_access:
            context = self.skill_access.without_scripts(context)
        return context.changed(safe=self._safe, guard=self._guard if self.has_globs else None)

    def has_any_of(self, server: str, tools: Sequence[str]) -> bool:
        """Whether the globs let through an MCP server's instructions, or else one of its tools."""
        name = f"{server}__instructions"
        if self.excludes("prompt", name):
            return False
        own = ((tool, tool.partition("__")[2]) for tool in tools)
        has_tool = any(self.admits("tool", full, bare, f"{server}__{bare}") for full, bare in own)
        return has_tool or self.admits("prompt", name)

    async def tools(self, context: ToolContext) -> list[ToolInfo]:
        """The published tools, sorted by name."""
        members = self._env.service(ToolMembers, None)
        tools = await members.tools(context=context) if members else {}
        with self._uses.acting_for(context):
            return [tools[name] for name in sorted(tools) if not self.rule_against(tools[name])]

    def rule_against(self, tool: ToolInfo) -> str | None:
        """What keeps a tool from being published, if anything does."""
        if tool.secret or (self.has_globs and not self.admits_tool(tool)):
            return NOT_PUBLISHED
        if tool.name == self._withheld or (self._host and tool.name == self._host.tool):
            return NOT_PUBLISHED
        return "safe mode" if self._safe and not tool.safe else None

    def admits_tool(self, tool: ToolInfo) -> bool:
        """The tools that only lead to others, or to the rest of a result, need no `include`."""
        is_search = self.search and self.search.is_own(tool)
        if is_search or (self.cutter and self.cutter.is_reader(tool)):
            return bool(is_search) or not self.excludes("tool", tool.name, *tool.aliases)
        return super().admits_tool(tool)

    async def _guard(self, call: PendingCall) -> bool:
        """The globs also hold for the calls that tools make, such as a forged tool's steps."""
        name, access = call.tool.name, self.skill_access
        if not self.admits_tool(call.tool):
            raise ToolRefusedError(f"This server does not offer the tool {name!r}. Use another.")
        # The client's own call has a limited context, but a tool may not pass that on.
        if call.caller and access and name in access.tools:
            if skill := access.skill_named(name, call.args):
                if skill not in (published := self.skills()):
                    hint = did_you_mean(skill, published) or " Choose one from the list of skills."
                    raise NotFoundError(f"No skill is named {skill[:200]!r}.{hint}")
            elif not all(self.admits_skill(other) for other, _ in self._unhidden()):
                raise ToolRefusedError("On this server, a tool cannot list the skills. Name one.")
        return True


class _Texts(NamedTuple):
    """A snapshot of the prompts, skills and installs, whose changes raise no event."""

    prompts: list[Prompt]
    skill_descriptions: dict[str, str]
    skill_bodies: dict[str, int]
    installs: Sequence[object]


async def _nobody(_: Question) -> None:
    """A stand-in for a user, so that interactive tools are listed."""


_ANYONE = showing_denied(ToolContext(from_model=True, on_ask=_nobody, extra={FOR_NOBODY: True}))


class Watcher:
    """A watcher of the Env's events and files. It calls `announce(kind, uri=None)` at a change."""

    def __init__(self, env: Env, selection: Selection, announce: Callable[..., None]) -> None:
        self._env = env
        self._selection = selection
        self._announce = announce
        self._settings_changed = asyncio.Event()
        self._tools = env.service(ToolMembers, None)
        self._prompts = env.service(PromptMembers, None)
        self._uses = env.service(Uses)
        listeners: dict[str, Callable[[Any], None]] = {"SETTINGS_CHANGED": self._on_settings}
        listeners.update(POLICY_CHANGED=self._announce_all)
        if self._tools:
            listeners.update(TOOL_ADDED=self._on_tool, TOOL_REMOVED=self._on_tool)
        if env.service(McpMembers, None):
            listeners.update(
                MCP_SERVER_ADDED=self._announce_all, MCP_SERVER_REMOVED=self._announce_all
            )
            listeners.update(MCP_NOTIFIED=self._on_notice)
        self._handles = [env.on_event(event, listener) for event, listener in listeners.items()]
        self._polling = env.create_task(self._poll(self._texts()))

    def stop(self) -> None:
        self._polling.cancel()
        for handle in self._handles:
            self._env.off_event(handle)

    def _on_tool(self, payload: Mapping[str, Any]) -> None:
        if not self._selection.rule_against(payload["tool"]):
            self._announce("tools")

    def _on_settings(self, _: object) -> None:
        self._env.loop.call_soon_threadsafe(self._settings_changed.set)

    def _announce_all(self, _: object) -> None:
        for kind in get_args(ListKind):
            self._announce(kind)

    def _on_notice(self, payload: Mapping[str, Any]) -> None:
        match payload["method"].split("/"):
            case [_, "prompts" | "resources" as kind, "list_changed"]:
                self._announce(kind, None, payload.get("person"))
            case [_, "tools", "list_changed"] if "person" in payload:
                self._announce("tools", None, payload["person"])

    async def _poll(self, before: _Texts) -> None:
        pause, tools_before = _POLL_SECONDS, None
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    await self._settings_changed.wait()
            started = time.thread_time()
            if self._tools:
                self._tools.tools_rescan(wait=False)
            now = self._texts()
            pause = max(_POLL_SECONDS, (time.thread_time() - started) / _POLL_SHARE)
            self._compare(before, now)
            before = now
            # Listing tools may start servers, so it is done only for a reason.
            if self._settings_changed.is_set():
                self._settings_changed.clear()
                published = await self._selection.tools(_ANYONE)
                tools = [tool.export("mcp") for tool in published]
                if tools != tools_before:
                    self._announce("tools")
                tools_before = tools

    def _texts(self) -> _Texts:
        skills, prompts = {}, {}
        with self._uses.acting_for(_ANYONE), suppress(HostcoreError):
            skills = self._selection.skills()
            prompts = self._prompts.prompts() if self._prompts else {}
        return _Texts(
            [prompt for name, prompt in prompts.items() if self._selection.admits("prompt", name)],
            {name: skill.description for name, skill in skills.items()},
            {name: hash(skill.body) for name, skill in skills.items()},
            installs(self._env),
        )

    def _compare(self, before: _Texts, now: _Texts) -> None:
        if now.installs != before.installs:
            self._announce_all(None)
        if now.prompts != before.prompts:
            self._announce("prompts")
        if now.skill_descriptions != before.skill_descriptions:
            self._announce("resources")
            self._announce("tools")  # The description of a skill tool lists them.
        for name, _ in now.skill_bodies.items() ^ before.skill_bodies.items():
            self._announce("resources", skill_uri(name))


class ChangeNotifier:
    """The SDK's `SubscriptionBus`. Changes that come close together are announced once."""

    def __init__(self, env: Env, selection: Selection) -> None:
        self._env = env
        self._selection = selection
        self._loop = env.loop
        self._watcher: Watcher | None = None
        self._listeners: dict[object, tuple[Callable[[ServerEvent], None], str | None]] = {}
        self._due: dict[tuple[ServerEvent, str | None], None] = {}

    def subscribe(
        self, listener: Callable[[ServerEvent], None], person: str | None = None
    ) -> Callable[[], None]:
        key = object()
        self._listeners[key] = listener, person
        self._watcher = self._watcher or Watcher(self._env, self._selection, self.announce)

        def unsubscribe() -> None:
            self._listeners.pop(key, None)
            if self._watcher and not self._listeners:
                self._watcher.stop()
                self._watcher = None

        return unsubscribe

    async def publish(self, event: ServerEvent) -> None:
        self._queue(event)

    def announce(self, kind: str, uri: str | None = None, person: str | None = None) -> None:
        """Tell all clients, or a person's, that a list or a resource has changed. Thread-safe."""
        event = ResourceUpdated(uri) if uri else _LISTS[kind]
        self._loop.call_soon_threadsafe(self._queue, event, person)

    def _queue(self, event: ServerEvent, person: str | None = None) -> None:
        if not self._due:
            self._loop.call_later(_GATHER_SECONDS, self._deliver)
        self._due[event, person] = None

    def _deliver(self) -> None:
        due, self._due = self._due, {}
        for event, person in due:
            for listener, owner in list(self._listeners.values()):
                if person in (None, owner):
                    listener(event)
