"""Prompts and resources from every supply. What is not listed cannot be reached."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

import mcp_types as types
from mcp.shared.exceptions import MCPError
from mcp.shared.uri_template import UriTemplate

from hostcore import (
    ClientCapabilityError,
    HostcoreError,
    NotFoundError,
    PromptArgumentsError,
    ServeSource,
    ServeSupply,
    ToolContext,
    resolve,
)
from hostcore.text import did_you_mean

from .clients import Request, is_modern
from .rounds import Rounds
from .selection import Selection
from .supplies import Entry, Prompts, Skills, Upstream
from .wire import FRESHNESS, encodable, page, well_formed

if TYPE_CHECKING:
    from hostcore import Env

_MAX_COMPLETIONS = 100


class Shelf(NamedTuple):
    """One of MCP's lists: its result's field, a supply's method, and what tells entries apart."""

    field: str
    method: str
    key: str
    kind: str


PROMPTS = Shelf("prompts", "list_prompts", "name", "prompt")
RESOURCES = Shelf("resources", "list_resources", "uri", "resource")
TEMPLATES = Shelf("resourceTemplates", "list_resource_templates", "uriTemplate", "resource")


class Library:
    def __init__(self, env: Env, selection: Selection, rounds: Rounds) -> None:
        self._env = env
        self._selection = selection
        self._rounds = rounds
        self._skills = Skills(env, selection)

    def _supplies(self) -> Iterator[tuple[str, ServeSupply]]:
        """Each with its plugin's name, in the order in which they get names and URIs."""
        env = self._env
        if hasattr(env, "prompts"):
            yield "prompts", Prompts(env)
        yield "skills", self._skills
        for plugin, extension in env.declared("extension"):
            for service in extension.services:
                if isinstance(service, ServeSource):
                    try:
                        yield plugin.name, env.service(resolve(service.key))
                    except Exception as error:
                        env.report(f"Nothing of the plugin {plugin.name!r} is served: {error}")
        if hasattr(env, "mcp_prompts"):
            yield "mcp", Upstream(env)

    async def _listed(self, shelf: Shelf, plugin: str, supply: ServeSupply) -> dict[str, Entry]:
        try:
            entries: Sequence[Entry] = await getattr(supply, shelf.method)()
            return {str(entry[shelf.key]): entry for entry in entries}
        except Exception as error:
            self._env.report(f"The {shelf.kind}s of the plugin {plugin!r} are left out: {error}")
            return {}

    def _admits(self, shelf: Shelf, supply: ServeSupply, entry: Entry) -> bool:
        names = [str(entry.get("name")), str(entry[shelf.key])]
        if shelf is PROMPTS and isinstance(supply, Upstream):
            # A server's name may have been changed to make the prompt's, as to make its tools'.
            names.append(f"{entry['server']}__{entry['name'].partition('__')[2]}")
        return supply is self._skills or self._selection.admits(shelf.kind, *names)

    async def _all(self, shelf: Shelf) -> dict[str, Entry]:
        supplies = list(self._supplies())
        lists = await asyncio.gather(*(self._listed(shelf, *supply) for supply in supplies))
        found: dict[str, Entry] = {}
        for (_, supply), entries in zip(supplies, lists, strict=True):
            for key, entry in entries.items():
                if self._admits(shelf, supply, entry):
                    found.setdefault(key, entry)
        return found

    async def list(self, shelf: Shelf, request: Request, _: object) -> dict[str, Any]:
        return page(self._env, request, shelf.field, await self._all(shelf), dict)

    async def _holders(self, key: str, *shelves: Shelf) -> AsyncIterator[tuple[ServeSupply, Entry]]:
        """One supply at a time, so that a local answer does not wait for a server to start."""
        for plugin, supply in self._supplies():
            for shelf in shelves:
                entries = await self._listed(shelf, plugin, supply)
                holding = [entries[key]] if key in entries else []
                if shelf is TEMPLATES:
                    holding += [entry for pattern, entry in entries.items() if _fits(pattern, key)]
                admitted = [entry for entry in holding if self._admits(shelf, supply, entry)]
                if admitted:
                    yield supply, admitted[0]
                if holding:
                    break  # Else a template would give what its resource's exclusion withholds.

    async def get_prompt(
        self, request: Request, params: types.GetPromptRequestParams
    ) -> dict[str, Any]:
        async def work(context: ToolContext) -> dict[str, Any]:
            async for supply, entry in self._holders(params.name, PROMPTS):
                prompt = await supply.get_prompt(entry, params.arguments or {}, context)
                reply = encodable({**prompt, "resultType": "complete"})
                return well_formed(reply, types.GetPromptResult, f"The prompt {params.name!r}")
            hint = did_you_mean(params.name, await self._all(PROMPTS)) or " List the prompts."
            raise NotFoundError(f"No prompt is named {params.name[:200]!r}.{hint}")

        with _as_protocol_errors():
            return await self._rounds.run(request, work, repeatable=True)

    async def read_resource(
        self, request: Request, params: types.ReadResourceRequestParams
    ) -> dict[str, Any]:
        async def work(context: ToolContext) -> dict[str, Any]:
            missing = None
            async for supply, entry in self._holders(params.uri, RESOURCES, TEMPLATES):
                try:
                    contents = await supply.read_resource(entry, params.uri, context)
                    reply = encodable({"contents": contents, **FRESHNESS})
                    return well_formed(reply, types.ReadResourceResult, "The resource")
                except NotFoundError as error:
                    missing = missing or error
            raise missing or NotFoundError(f"There is no resource {params.uri[:200]!r}.")

        # The older revisions have a code of their own for it.
        missing = types.INVALID_PARAMS if is_modern(request) else -32002
        with _as_protocol_errors(missing, {"uri": params.uri}):
            return await self._rounds.run(request, work, repeatable=True)

    async def complete(self, _: Request, params: types.CompleteRequestParams) -> dict[str, Any]:
        ref = params.ref
        key, shelf = (ref.name, PROMPTS) if ref.type == "ref/prompt" else (ref.uri, TEMPLATES)
        argument = {"name": params.argument.name, "value": params.argument.value}
        given = (params.context and params.context.arguments) or {}
        values: Sequence[str] = ()
        with _as_protocol_errors():
            if holder := await anext(self._holders(key, shelf), None):
                values = await holder[0].complete(holder[1], argument, given)
        shown = encodable(values[:_MAX_COMPLETIONS])
        completion = {"values": shown, "hasMore": len(values) > len(shown)}
        return {"completion": completion, "resultType": "complete"}


def _fits(template: str, uri: str) -> bool:
    try:
        return UriTemplate.parse(template).match(uri) is not None
    except ValueError:
        return False


@contextmanager
def _as_protocol_errors(missing: int = types.INVALID_PARAMS, data: Any = None) -> Iterator[None]:
    try:
        yield
    except HostcoreError as error:
        code = getattr(error, "code", None) or types.INTERNAL_ERROR
        if isinstance(error, NotFoundError):
            code = missing
        elif isinstance(error, PromptArgumentsError | ClientCapabilityError):
            code = types.INVALID_PARAMS
        raise MCPError(code, encodable(str(error)), data) from error
