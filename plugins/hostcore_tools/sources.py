"""The tools that other plugins supply at run time."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from hostcore import NotFoundError, PluginInfo, Tool, ToolContext, ToolSource, ToolSupply, resolve

from .definition import NAME_RULE, is_portable_name
from .entries import Entry

if TYPE_CHECKING:
    from hostcore import Env


class Source:
    def __init__(self, env: Env, plugin: PluginInfo, record: ToolSource) -> None:
        self.record = record
        self.awake = not (record.when_settings or record.when_files)
        self._env = env
        self._plugin = plugin
        self._entries: dict[str, Entry] = {}

    def in_use(self) -> bool:
        env, record = self._env, self.record
        if not self.awake:
            data = env.paths.data
            self.awake = any(map(env.settings_store.get, record.when_settings)) or any(
                data and os.path.exists(data / file) for file in record.when_files
            )
        return self.awake

    @property
    def supply(self) -> ToolSupply:
        supply: ToolSupply = self._env.service(resolve(self.record.key))
        return supply

    def entry(self, tool: Tool) -> Entry:
        known = self._entries.get(tool.name)
        if known is None or known.tool is not tool:
            known = self._entries[tool.name] = Entry(tool, self._plugin, supplied=True)
        return known

    def forget(self, tool: Tool) -> Entry:
        entry = self.entry(tool)
        del self._entries[tool.name]
        return entry

    async def listed(self, context: ToolContext) -> list[Entry]:
        try:
            return self._named_well(await self.supply.list_tools(context))
        except Exception as error:
            self._env.report(f"The tools of the plugin {self._plugin.name!r} are left out: {error}")
            return []

    async def found(self, name: str, context: ToolContext) -> Entry | None:
        tool = await self.supply.find_tool(name, context)
        return self.entry(tool) if tool and tool.name == name and is_portable_name(name) else None

    async def recheck(self, entry: Entry) -> None:
        is_own = self._entries.get(entry.tool.name) is entry
        if is_own and (recheck := getattr(self.supply, "recheck_tool", None)):
            await recheck(entry.tool.name)

    async def end_session(self, session_id: str) -> None:
        try:
            if self.awake and (end := getattr(self.supply, "end_session", None)):
                await end(session_id)
        except Exception as error:
            plugin = self._plugin.name
            self._env.report(f"A session has ended, but {plugin!r} still holds its tools. {error}")

    def _named_well(self, tools: Iterable[Tool]) -> list[Entry]:
        entries = []
        for tool in tools:
            if is_portable_name(tool.name):
                entries.append(self.entry(tool))
            else:
                self._env.report(
                    f"The tool {tool.name!r} of the plugin {self._plugin.name!r} is left out: "
                    f"{NAME_RULE}."
                )
        return entries


class Sources:
    """Every `ToolSource`, in the order in which they get names."""

    def __init__(self, env: Env) -> None:
        declared = [
            Source(env, plugin, service)
            for plugin, extension in env.declared("extension")
            for service in extension.services
            if isinstance(service, ToolSource)
        ]
        self._all = sorted(declared, key=lambda source: source.record.fallback)

    def named(self, key: Callable[..., Any]) -> Source:
        name = ToolSource.name_of(key)
        for source in self._all:
            if source.record.name == name:
                return source
        raise NotFoundError(
            f"{name} is no tool source. Declare it with ToolSource in an Extension."
        )

    async def listed(self, context: ToolContext) -> list[Entry]:
        lists = await asyncio.gather(*(s.listed(context) for s in self._all if s.in_use()))
        return [entry for entries in lists for entry in entries]

    async def found(self, name: str, context: ToolContext) -> Entry | None:
        """A source's failure is raised only if no other has the name.

        No fallback is asked after one, or it could stand in for a tool whose server is down.
        """
        failure = None
        for source in self._all:
            if source.in_use() and not (failure and source.record.fallback):
                try:
                    if entry := await source.found(name, context):
                        return entry
                except Exception as error:
                    failure = failure or error
        if failure:
            raise failure
        return None

    async def recheck(self, entry: Entry) -> None:
        for source in self._all:
            await source.recheck(entry)

    async def end_session(self, session_id: str) -> None:
        for source in self._all:
            await source.end_session(session_id)
