"""Which tools exist in one Env, and which of them a caller may see."""

from __future__ import annotations

import asyncio
import inspect
import math
import os
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from itertools import chain
from operator import is_
from typing import TYPE_CHECKING, Any, NoReturn

from hostcore import (
    ExtensionConflict,
    HostcoreError,
    NotFoundError,
    PluginInfo,
    Tool,
    ToolContext,
    ToolError,
    ToolInfo,
    ToolNotFoundError,
    ToolRefusedError,
    ToolSource,
    ToolSupply,
    ToolTimeoutError,
    Uses,
    resolve,
    threads,
)
from hostcore.text import did_you_mean
from hostcore.threads import is_async

from . import EVENTS
from .definition import NAME_RULE, is_portable_name
from .files import BRIEF_SECONDS, PATIENCE_SECONDS, ToolFiles
from .results import failure

if TYPE_CHECKING:
    from hostcore import Env
    from hostcore_hookspecs.api.policy import Target
    from hostcore_hookspecs.api.renaming import Renaming

    from .defaults import Defaults
    from .returns import ReturnCheck
    from .signatures import Binder
    from .validation import OutputCheck, Validator


PROGRAM = PluginInfo("program", "embedder")
_MOST_ENTRIES = 20_000
_TRUSTED_ROOTS = ("built-in", "overlay", "embedder")


def key_of(name: str, provider: str | None) -> str:
    """The name that a tool claims."""
    return f"{provider}/{name}" if provider else name


class Entry:
    """One tool in one Env: its record, its origin, and what calling it has compiled.

    A `supplied` one comes from a source, so its text and code are not its plugin's.
    """

    status: Any = None
    _info: ToolInfo | None = None
    is_ready = may_block = False

    def __init__(self, tool: Tool, plugin: PluginInfo, supplied: bool = False) -> None:
        self.tool = tool
        self.plugin = plugin
        self.trusted = not supplied and plugin.root in _TRUSTED_ROOTS
        self.builtin = not supplied and plugin.root == "built-in"
        self.is_declared = not supplied or tool.server is not None
        self.is_hostcores = plugin.root == "built-in"
        self.file = plugin.file
        self.is_fixed = not (tool.secret or tool.aliases or tool.provider)

    @property
    def names(self) -> tuple[str, ...]:
        """Every name that a deny rule may match."""
        tool = self.tool
        return (tool.name, *tool.aliases, key_of(tool.name, tool.provider))

    @cached_property
    def target(self) -> Target:
        from hostcore_hookspecs.api.policy import Target

        tool = self.tool
        return Target("tool", tool.name, tool.server, self.names[1:], tool.safe)

    @cached_property
    def defaults(self) -> Defaults:
        from .defaults import Defaults

        return Defaults(self.tool.schema or {}, self.tool.takes_null)

    def info(self) -> ToolInfo:
        if self._info is not None and self._info.status is self.status:
            return self._info
        tool = self.tool
        self._info = ToolInfo(
            tool.name,
            tool.description,
            tool.schema or {"type": "object"},
            tool.safe,
            self.plugin.name,
            self.trusted,
            self.builtin,
            self.file,
            tool.read_only is not None,
            tool.interactive,
            tool.secret,
            tool.storage,
            tool.timeout,
            tool.on_timeout is not None,
            tool.sandbox,
            tool.network,
            tool.provider,
            tool.aliases,
            tool.output_schema,
            tool.mcp,
            self.status,
            tool.available is not None,
            tool.needs_session,
            tool.server,
            tool.output_derived,
        )
        return self._info

    def is_read_only(self, args: dict[str, Any]) -> bool:
        tool = self.tool
        if tool.read_only is None:
            return tool.safe
        self.validator.check(args)
        fields = (tool.schema or {}).get("properties", {}).items()
        # The function will run with its defaults, so they are judged too.
        defaults = {n: p["default"] for n, p in fields if isinstance(p, dict) and "default" in p}
        try:
            verdict: object = tool.read_only({**defaults, **args})
            if inspect.isawaitable(verdict):  # It would count as true, whatever it came to say.
                getattr(verdict, "close", lambda: None)()
                raise TypeError("its read_only is async. Make it a plain function.")
            return bool(verdict)
        except (Exception, SystemExit) as error:
            raise failure(tool.name, error) from error

    @cached_property
    def renaming(self) -> Renaming:
        from hostcore_hookspecs.api.renaming import Renaming

        return Renaming(self.tool.schema or {})

    @cached_property
    def validator(self) -> Validator:
        from .validation import Validator

        tool = self.tool
        return Validator(tool.name, tool.schema or {}, tool.takes_null, tool.server is not None)

    @cached_property
    def output_check(self) -> OutputCheck | None:
        # A server's source reports a misfit, and `return_check` that of a derived schema.
        if not self.tool.output_schema or self.tool.server or self.tool.output_derived:
            return None
        from .validation import OutputCheck

        return OutputCheck(self.tool.name, self.tool.output_schema)

    @cached_property
    def return_check(self) -> ReturnCheck:
        from .returns import ReturnCheck

        return ReturnCheck(self.tool.name, self.tool.output_schema or {})

    @cached_property
    def binder(self) -> Binder:
        from .signatures import Binder

        return Binder(self.tool.name, resolve(self.tool.fn), self.tool.raw)

    @cached_property
    def is_async(self) -> bool:
        return is_async(self.tool.fn)


class Source:
    """One plugin's `ToolSource`, and the entries that it has supplied."""

    def __init__(self, env: Env, plugin: PluginInfo, record: ToolSource) -> None:
        self.record = record
        self.awake = not record.asleep
        self._env = env
        self._plugin = plugin
        self._entries: dict[str, Entry] = {}
        self._last: tuple[list[Tool], list[Entry]] = [], []

    def in_use(self) -> bool:
        env, record = self._env, self.record
        if not self.awake:
            data = env.paths.data
            self.awake = any(map(env.settings_store.get, record.when_settings)) or any(
                data and os.path.exists(data / file) for file in record.when_files
            )
            self.awake = self.awake or bool(record.or_when and record.or_when(env))
        return self.awake

    async def supply(self) -> ToolSupply:
        supply: ToolSupply = self._env.service(await threads.resolved(self.record.key))
        return supply

    def entry(self, tool: Tool) -> Entry:
        known = self._entries.get(tool.name)
        if known is None or known.tool is not tool:
            if len(self._entries) >= _MOST_ENTRIES:  # Each person may have tools of other names.
                self._entries.clear()
            known = self._entries[tool.name] = Entry(tool, self._plugin, supplied=True)
            self._last = [], []
        return known

    def forget(self, tool: Tool) -> Entry:
        entry = self.entry(tool)
        del self._entries[tool.name]
        self._last = [], []
        return entry

    async def listed(self, context: ToolContext) -> list[Entry]:
        try:
            tools, last = list(await (await self.supply()).list_tools(context)), self._last[0]
            if len(tools) != len(last) or not all(map(is_, tools, last)):
                self._last = tools, self._named_well(tools)
            return self._last[1]
        except Exception as error:
            self._env.report(f"The tools of the plugin {self._plugin.name!r} are left out: {error}")
            return []

    async def found(self, name: str, context: ToolContext) -> Entry | None:
        tool = await (await self.supply()).find_tool(name, context)
        return self.entry(tool) if tool and tool.name == name and is_portable_name(name) else None

    async def recheck(self, entry: Entry) -> None:
        is_own = self._entries.get(entry.tool.name) is entry
        if is_own and (recheck := getattr(await self.supply(), "recheck_tool", None)):
            await recheck(entry.tool.name)

    async def end_session(self, session_id: str) -> None:
        try:
            if self.awake and (end := getattr(await self.supply(), "end_session", None)):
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
        asked = [source.listed(context) for source in self._all if source.in_use()]
        lists = await asyncio.gather(*asked) if asked[1:] else [await each for each in asked]
        return list(chain.from_iterable(lists))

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


_CHECK_SECONDS = 5


class Availability:
    """The tools' `available` checks. Callers that ask at the same time share one answer."""

    def __init__(self, env: Env) -> None:
        self._env = env
        self._running: dict[int, asyncio.Task[bool]] = {}

    async def among(self, entries: Sequence[Entry]) -> Sequence[Entry]:
        """The entries that can work now."""
        checks = {e: self._shared(e, e.tool.available) for e in entries if e.tool.available}
        if not checks:
            return entries
        # Unlike gather, this leaves the checks to their other callers if we are cancelled.
        await asyncio.wait(checks.values())
        return [entry for entry in entries if entry not in checks or checks[entry].result()]

    def _shared(self, entry: Entry, check: Callable[..., Any]) -> asyncio.Task[bool]:
        if id(check) not in self._running:
            self._running[id(check)] = asyncio.create_task(self._check(entry, check))
        return self._running[id(check)]

    async def _check(self, entry: Entry, check: Callable[..., Any]) -> bool:
        try:
            parameters = inspect.signature(await threads.resolved(check)).parameters.values()
            takes_env = any(parameter.default is parameter.empty for parameter in parameters)
            async with asyncio.timeout(_CHECK_SECONDS):
                return bool(await threads.run(check, *[self._env] * takes_env))
        except (Exception, SystemExit) as error:
            late = isinstance(error, TimeoutError)
            reason = f"took over {_CHECK_SECONDS} s" if late else f"raised {error!r}"
            self._env.report(
                f"The tool {entry.tool.name!r} is left out: its availability check {reason}."
            )
            return False
        finally:
            del self._running[id(check)]


class Catalog:
    """The declared and added tools, and the lookup of a name among those and the sources."""

    def __init__(self, env: Env) -> None:
        self.sources = Sources(env)
        self.files = ToolFiles(env, self._take_edits)
        self._edited: dict[str, Entry] = {}  # By name, while their files are imported again.
        self._env = env
        self._store = env.settings_store
        self._policy = env.policy
        self._uses = env.service(Uses)
        self._releases: dict[str, Callable[[], None]] = {}
        self._entries = self._declared()
        self._providers = self._provider_names()
        self._existing: tuple[object, list[Entry]] = None, []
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

    def _take_edits(self) -> None:
        before, after = self._entries, self._declared()
        for key, entry in before.items():
            if key in self._releases or (key in after and after[key].tool is entry.tool):
                after[key] = entry
        self._entries = after
        former = (*self._edited.values(), *before.values())
        self._edited = {e.tool.name: e for e in former if e.plugin.file in self.files.importing}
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

    def add(self, entry: Entry, replace: bool = False) -> None:
        key = key_of(entry.tool.name, entry.tool.provider)
        former = self._entries.get(key)
        if former and former.plugin is entry.plugin is PROGRAM:
            if not replace:
                raise ExtensionConflict(
                    f"The tool {key!r} was already added by this program. To put another in its "
                    "place, give tool_add replace=True."
                )
        else:
            self._releases[key], former = self._env.claim("tool", key), None
        self._entries[key] = entry
        if entry.tool.provider:
            self._providers.add(entry.tool.name)
        self.announce(added=[entry], removed=[former] if former else [])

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
        return self._env.connection(selector, remember=False, fetch=False).provider

    async def existing(self, context: ToolContext) -> list[Entry]:
        """The context's tools, hidden ones too. Provider tools come last, and so shadow by name.

        It is the same list for as long as they are the same.
        """
        self.files.follow()
        await self.files.settled(PATIENCE_SECONDS)
        for file in self.files.importing:
            self._env.report(f"{file} is slow to import. Its tools are left out until it is done.")
        self._read_settings()
        supplied = [] if self._trusted_only else await self.sources.listed(context)
        provider = self._provider(context.selector)
        if (made_of := (list(self._entries.values()), supplied, provider)) != self._existing[0]:
            entries = dict(self._entries)
            for entry in supplied:
                entries.setdefault(entry.tool.name, entry)
            own = [entry for entry in entries.values() if entry.tool.provider in (None, provider)]
            self._existing = made_of, sorted(own, key=lambda entry: bool(entry.tool.provider))
        return self._existing[1]

    async def visible(self, context: ToolContext, secret: bool) -> list[Entry]:
        """What the context may call."""
        return self.shown(await self.existing(context), context, secret)

    def shown(self, entries: list[Entry], context: ToolContext, secret: bool) -> list[Entry]:
        """Those of the context's `existing` tools that it may call."""
        secret = secret and not context.from_model
        cannot_ask = context.from_model and context.on_ask is None
        shown = [
            entry
            for entry in entries
            if ((tool := entry.tool).safe or not context.safe)
            and (secret or not tool.secret)
            and not (tool.interactive and cannot_ask)
            and (entry.trusted or not self._trusted_only)
        ]
        return self._allowed(shown, context)

    def _allowed(self, entries: list[Entry], context: ToolContext) -> list[Entry]:
        """Those that neither a deny list nor a rule keeps from this caller."""
        if not self._policy.sources:
            return entries
        from hostcore_hookspecs.api.policy import SHOW_DENIED

        if context.extra.get(SHOW_DENIED):
            return entries
        return [e for e in entries if self._admits(e) and not self._uses.denial(e.target, context)]

    def at_once(self, name: str, context: ToolContext) -> list[Entry] | None:
        """What `serving` would give, for the usual tool that nothing can hide or replace."""
        entry = self._entries.get(name) if type(name) is str else None
        if not (entry and entry.is_fixed and self._revision == self._store.revision):
            return None
        if (file := entry.plugin.file) and (context.selector or self.files.follow(file)):
            return None
        return None if self._trusted_only or name in self._providers else [entry]

    def look_for(self, name: str, context: ToolContext) -> bool:
        """Follow the edits that bear on a name. True if `serving` then has nothing to wait for."""
        entry = self._entries.get(name)
        if entry is None or entry.plugin.file or name in self._providers:
            # Only for a provider's pair can a tool in another file come before this one.
            self.files.follow(entry.plugin.file if entry and not context.selector else None)
            return name in self._entries and not self._awaits_import(name, context)
        return name not in self._edited

    def _awaits_import(self, name: str, context: ToolContext) -> bool:
        is_open = name not in self._entries or name in self._edited or context.selector
        return bool(self.files.importing and is_open)

    async def _imported(self, name: str, context: ToolContext) -> None:
        """Wait for the file that had the tool, for as long as the tool could have run."""
        if (former := self._edited.get(name)) is None:
            return await self.files.settled(BRIEF_SECONDS)
        file, own = str(former.plugin.file), former.tool.timeout or self.default_timeout or math.inf
        seconds = own if context.remaining is None else min(own, context.remaining)
        try:
            async with asyncio.timeout(None if seconds == math.inf else seconds):
                await self.files.imported(file)
        except TimeoutError:
            raise ToolTimeoutError(
                f"The tool {name!r} did not run: the call timed out while its file, which has "
                "been edited, was being imported. Try again."
            ) from None

    async def serving(self, name: str, context: ToolContext) -> list[Entry]:
        """After `look_for`: the tools that may answer a call, in the order they are tried."""
        if self._revision != self._store.revision:
            self._read_settings()
        if self.files.importing and self._awaits_import(name, context):
            await self._imported(name, context)
        entry = self._entries.get(name)
        if entry is None or entry.tool.provider:
            entry = None if self._trusted_only else await self._supplied(name, context)
        if entry is None and self.files.importing:
            await self.files.settled(PATIENCE_SECONDS)
            entry = self._entries.get(name)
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
