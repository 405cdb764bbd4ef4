"""Which tools exist in one Env, and which of them a caller may see."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, NoReturn

from hostcore import HostcoreError, ToolContext, ToolError, ToolNotFoundError, ToolRefusedError
from hostcore.text import did_you_mean

from . import EVENTS
from .entries import Entry, key_of
from .sources import Sources

if TYPE_CHECKING:
    from hostcore import Env


class Catalog:
    def __init__(self, env: Env) -> None:
        self.sources = Sources(env)
        self._env = env
        self._store = env.settings_store
        self._policy = env.policy
        self._releases: dict[str, Callable[[], None]] = {}
        self._entries = self._declared()
        self._providers = self._provider_names()
        self._revision = -1
        self.default_timeout: float = 0
        self._trusted_only = False

    def _declared(self) -> dict[str, Entry]:
        everything = self._env.options["init"]["tools"]
        return {
            key_of(tool.name, tool.provider): Entry(tool, plugin)
            for plugin, tool in self._env.declared("tool")
            if everything or plugin.root == "built-in"
        }

    def _provider_names(self) -> set[str]:
        return {entry.tool.name for entry in self._entries.values() if entry.tool.provider}

    def _read_settings(self) -> None:
        self._revision = self._store.revision
        self.default_timeout = self._store.get("tool_calls.timeout")
        self._trusted_only = self._store.get("tool_calls.trusted_only")

    def follow_files(self) -> None:
        if not self._env.rescan_tool_files():
            return
        before, after = self._entries, self._declared()
        for key, entry in before.items():
            if key in self._releases or (key in after and after[key].tool is entry.tool):
                after[key] = entry
        self._entries = after
        self._providers = self._provider_names()
        self.announce(
            added=[entry for key, entry in after.items() if before.get(key) is not entry],
            removed=[entry for key, entry in before.items() if after.get(key) is not entry],
        )

    def announce(self, added: Iterable[Entry] = (), removed: Iterable[Entry] = ()) -> None:
        for entries, emit in ((removed, EVENTS.removed), (added, EVENTS.added)):
            for entry in entries:
                if not self._policy.denial("tool", *entry.names):
                    emit(self._env, "tool", entry.info())

    def add(self, entry: Entry) -> None:
        key = key_of(entry.tool.name, entry.tool.provider)
        self._releases[key] = self._env.claim("tool", key)
        self._entries[key] = entry
        if entry.tool.provider:
            self._providers.add(entry.tool.name)
        self.announce(added=[entry])

    def remove(self, key: str) -> bool:
        if key not in self._releases:
            return False
        self._releases.pop(key)()
        self.announce(removed=[self._entries.pop(key)])
        return True

    def has(self, name: str) -> bool:
        """Whether a declared or added tool has the name, which no source may then use."""
        return name in self._entries

    def _provider(self, selector: str | None) -> str | None:
        if selector is None or not self._providers:
            return None
        return self._env.connection(selector, remember=False).provider

    async def visible(self, context: ToolContext, secret: bool) -> list[Entry]:
        """What the context may call, provider tools last, so that they shadow by name."""
        self.follow_files()
        self._read_settings()
        entries = dict(self._entries)
        if not self._trusted_only:
            for entry in await self.sources.listed(context):
                entries.setdefault(entry.tool.name, entry)
        provider = self._provider(context.selector)
        secret = secret and not context.from_model
        cannot_ask = context.from_model and context.on_ask is None
        shown = [
            entry
            for entry in entries.values()
            if (tool := entry.tool).provider in (None, provider)
            and (tool.safe or not context.safe)
            and (secret or not tool.secret)
            and not (tool.interactive and cannot_ask)
            and self._admits(entry)
        ]
        return sorted(shown, key=lambda entry: bool(entry.tool.provider)) if provider else shown

    async def serving(self, name: str, context: ToolContext) -> list[Entry]:
        """The tools that may answer a call, in the order in which they are tried."""
        if self._revision != self._store.revision:
            self._read_settings()
        entry = self._entries.get(name)
        if entry is None or entry.plugin.file or name in self._providers:
            self.follow_files()
            entry = self._entries.get(name)
        if entry is None or entry.tool.provider:
            entry = None if self._trusted_only else await self._supplied(name, context)
        found = [entry] if entry else []
        if name in self._providers and (provider := self._provider(context.selector)):
            first = self._entries.get(key_of(name, provider))
            found = [first, *found] if first else found
        if context.from_model:
            found = [entry for entry in found if not entry.tool.secret]
        if not found:
            raise await self._unknown(name, context)
        if self._trusted_only or found[0].tool.aliases or found[0].tool.provider:
            return [entry for entry in found if self._admits(entry)] or self._refuse(found[-1])
        return found

    async def _supplied(self, name: str, context: ToolContext) -> Entry | None:
        try:
            return await self.sources.found(name, context)
        except HostcoreError:
            raise
        except Exception as error:
            unknown = await self._unknown(name, context)
            raise ToolError(f"{unknown} A source of tools failed: {error}") from error

    def _admits(self, entry: Entry) -> bool:
        is_trusted_enough = entry.trusted or not self._trusted_only
        return is_trusted_enough and not self._policy.denial("tool", *entry.names)

    def _refuse(self, entry: Entry) -> NoReturn:
        self._policy.enforce("tool", *entry.names)
        raise ToolRefusedError(
            f"The tool {entry.tool.name!r} is not trusted, and tool_calls.trusted_only is set. "
            "Use another tool."
        )

    async def _unknown(self, name: str, context: ToolContext) -> ToolNotFoundError:
        known = {entry.tool.name for entry in await self.visible(context, secret=True)}
        advice = did_you_mean(name, known) or " Use a name from the list of tools."
        return ToolNotFoundError(f"No tool is named {name[:200]!r}.{advice}")
