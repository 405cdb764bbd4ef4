"""Prompts and resources, from the Env, its plugins and its MCP servers."""

from __future__ import annotations

import asyncio
from base64 import b64encode
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias
from urllib.parse import unquote

import mcp_types as types
from mcp.shared.exceptions import MCPError
from mcp.shared.uri_template import UriTemplate

from hostcore import (
    ClientCapabilityError,
    HostcoreError,
    McpMembers,
    NotFoundError,
    PolicyError,
    Prompt,
    PromptArgumentsError,
    PromptMembers,
    ResultWithheldError,
    ServeSource,
    ServeSupply,
    ToolContext,
    Uses,
    resolve,
    threads,
)
from hostcore.masking import MASK
from hostcore.text import did_you_mean
from hostcore_hookspecs.api.mcp import FRESH_LISTS

from .calls import CallRunner, Refusals, RequestRefusedError, Work
from .catalog import NOT_PUBLISHED, SKILL_FILE, Selection, showing_denied, skill_uri
from .links import Links
from .sessions import Sessions
from .wire import FRESHNESS, Request, encodable, is_modern, page, well_formed, without_odd_date

if TYPE_CHECKING:
    from hostcore import Env
    from hostcore_hookspecs.uses import UseKind


Entry: TypeAlias = Mapping[str, Any]
_FREE_TEXT = "ARGUMENTS"
_MAX_COMPLETIONS = 100
_SUBSCRIBE = {"subscribe": True}


class Prompts(ServeSupply):
    """The Env's prompts, for one request."""

    def __init__(self, members: PromptMembers) -> None:
        self._members = members
        self._records: dict[str, Prompt] = {}

    async def list_prompts(self) -> Sequence[Entry]:
        self._records = self._members.prompts()
        return [
            {"name": name, "description": prompt.description, "arguments": _arguments(prompt)}
            for name, prompt in self._records.items()
        ]

    async def get_prompt(
        self, listed: Entry, arguments: Mapping[str, str], context: ToolContext
    ) -> Entry:
        prompt = self._records[listed["name"]]
        # A form sends "" for a field that the user left alone, which then takes its default.
        optional = {a["name"] for a in listed["arguments"] if not a["required"]}
        given = {name: value for name, value in arguments.items() if value or name not in optional}
        render = partial(self._members.prompt_render, prompt.name, given, context=context)
        content = {"type": "text", "text": await threads.in_thread(render)}
        # A description that is a line of the body must not come beside the filtered text.
        about = {} if prompt.description in prompt.body else {"description": prompt.description}
        return {**about, "messages": [{"role": "user", "content": content}]}


def _arguments(prompt: Prompt) -> list[Entry]:
    if not prompt.arguments and (prompt.argument_hint or f"${_FREE_TEXT}" in prompt.body):
        return [{"name": _FREE_TEXT, "description": prompt.argument_hint, "required": False}]
    return [
        {"name": a.name, "description": a.description, "required": a.default is None}
        for a in prompt.arguments
    ]


class Skills(ServeSupply):
    """A skill's instructions and files, under URIs that do not show where they are stored."""

    def __init__(self, env: Env, selection: Selection) -> None:
        self._env = env
        self._selection = selection

    async def list_resources(self) -> Sequence[Entry]:
        return [
            {
                "uri": skill_uri(name),
                "name": name,
                "description": skill.description,
                "mimeType": "text/markdown",
            }
            for name, skill in self._selection.skills().items()
        ]

    async def list_resource_templates(self) -> Sequence[Entry]:
        about = {"name": "skill-file", "description": "A text or image that comes with a skill."}
        template = {"uriTemplate": "skill://{skill}/{+path}", **about}
        return [template] if self._selection.skills() else []

    async def read_resource(self, listed: Entry, uri: str, context: ToolContext) -> Sequence[Entry]:
        assert self._selection.skill_access
        name, path = _skill_and_path(uri)
        read = partial(
            self._selection.skill_access.content, name, None if path == SKILL_FILE else path
        )
        try:
            found = await threads.in_thread(partial(read, context))
        except ResultWithheldError:
            raise
        except HostcoreError as error:
            raise NotFoundError(str(error)) from None
        if not isinstance(found, str):
            return [
                {"uri": uri, "mimeType": found.mime_type, "blob": b64encode(found.data).decode()}
            ]
        kind = "text/markdown" if path.endswith(".md") else "text/plain"
        return [{"uri": uri, "mimeType": kind, "text": found}]

    async def complete(
        self, listed: Entry, argument: Mapping[str, str], given: Mapping[str, str]
    ) -> Sequence[str]:
        choices = list(self._selection.skills())
        if argument["name"] == "path":
            skill = given.get("skill", "")
            choices = [SKILL_FILE, *self._env.skill_resources(skill)] if skill in choices else []
        return [choice for choice in choices if choice.startswith(argument["value"])]


def _skill_and_path(uri: str) -> tuple[str, str]:
    name, _, path = uri.removeprefix("skill://").partition("/")
    return unquote(name), unquote(path)


class Upstream(ServeSupply):
    """What the Env's MCP servers have. Resources keep their URIs, as results link to them."""

    def __init__(self, env: Env, context: ToolContext) -> None:
        self._env = env
        self._context = context

    async def list_prompts(self) -> Sequence[Entry]:
        return await self._env.mcp_prompts(None, self._context)

    async def get_prompt(
        self, listed: Entry, arguments: Mapping[str, str], context: ToolContext
    ) -> Entry:
        return await self._env.mcp_prompt(listed["name"], arguments, context)

    async def list_resources(self) -> Sequence[Entry]:
        return _under_servers(await self._env.mcp_resources(None, self._context))

    async def list_resource_templates(self) -> Sequence[Entry]:
        return _under_servers(await self._env.mcp_resource_templates(None, self._context))

    async def read_resource(self, listed: Entry, uri: str, context: ToolContext) -> Sequence[Entry]:
        return await self._env.mcp_resource(listed["server"], listed.get("uri", uri), context)

    async def completion(
        self, listed: Entry, argument: Mapping[str, str], given: Mapping[str, str]
    ) -> Entry:
        """The server's whole answer, which may say that it has more `values`."""
        ref = {"type": "ref/prompt", "name": listed["name"]}
        if "uriTemplate" in listed:
            ref = {"type": "ref/resource", "uri": listed["uriTemplate"]}
        return await self._env.mcp_complete(listed["server"], ref, argument, given, self._context)


# The supplies whose owners apply policy, to their lists too.
_RECORDED = (Prompts, Skills, Upstream)


def _under_servers(entries: Sequence[Entry]) -> list[Entry]:
    """The entries, named as tools and prompts are, so that one glob covers all of a server's."""
    return [{**entry, "name": f"{entry['server']}__{entry['name']}"} for entry in entries]


class McpList(NamedTuple):
    """One of MCP's lists: its result's field, a supply's method, and what tells entries apart."""

    field: str
    method: str
    key: str
    kind: UseKind


PROMPTS = McpList("prompts", "list_prompts", "name", "prompt")
RESOURCES = McpList("resources", "list_resources", "uri", "resource")
TEMPLATES = McpList("resourceTemplates", "list_resource_templates", "uriTemplate", "resource")


class _Offer(NamedTuple):
    """A supply that has something, the entry by which it lists it, and whether it is published."""

    supply: ServeSupply
    entry: Entry
    is_published: bool

    @property
    def is_recorded(self) -> bool:
        """Whether the supply's owner puts its uses on the path. For a plugin's, the server does."""
        return isinstance(self.supply, _RECORDED)


class PromptsAndResources:
    """The handlers of the methods on prompts and resources: those that are listed, or linked to."""

    def __init__(
        self,
        env: Env,
        selection: Selection,
        sessions: Sessions,
        calls: CallRunner,
        refusals: Refusals,
        links: Links,
    ) -> None:
        self._env = env
        self._uses = env.service(Uses)
        self._selection = selection
        self._sessions = sessions
        self._calls = calls
        self._refusals = refusals
        self._links = links
        self._skills = Skills(env, selection)

    def _supplies(
        self, context: ToolContext, skills: bool = True, is_search: bool = False
    ) -> Iterator[tuple[str, ServeSupply]]:
        """Each supply with its plugin's name, in the order in which they get names and URIs."""
        env = self._env
        if prompts := env.service(PromptMembers, None):
            yield "prompts", Prompts(prompts)
        if skills:
            yield "skills", self._skills
        for plugin, extension in env.declared("extension"):
            for service in extension.services:
                if isinstance(service, ServeSource):
                    try:
                        yield plugin.name, env.service(resolve(service.key))
                    except Exception as error:
                        env.report(f"Nothing of the plugin {plugin.name!r} is served: {error}")
        if env.service(McpMembers, None):
            yield "mcp", Upstream(env, context)
            if is_search:  # What no cached list has may be new.
                fresh = context.changed(extra={**context.extra, FRESH_LISTS: True})
                yield "mcp", Upstream(env, fresh)

    async def _listed(
        self, listing: McpList, context: ToolContext, plugin: str, supply: ServeSupply
    ) -> list[tuple[str, Entry]]:
        try:
            with self._uses.acting_for(context):
                entries: Sequence[Entry] = await getattr(supply, listing.method)()
            keyed = [(str(entry[listing.key]), entry) for entry in entries]
            if isinstance(supply, _RECORDED):
                return keyed
            return [pair for pair in keyed if not self._uses.hides(listing.kind, pair[0], context)]
        except Exception as error:
            self._env.report(f"The {listing.kind}s of the plugin {plugin!r} are left out: {error}")
            return []

    def _admits(self, listing: McpList, supply: ServeSupply, entry: Entry) -> bool:
        names = [str(entry.get("name")), str(entry.get(listing.key) or entry.get("uri"))]
        if listing is PROMPTS and isinstance(supply, Upstream):
            # A server's name may have been changed to make the prompt's, as to make its tools'.
            names.append(f"{entry['server']}__{entry['name'].partition('__')[2]}")
        return supply is self._skills or self._selection.admits(listing.kind, *names)

    async def _all(self, request: Request, listing: McpList) -> dict[str, Entry]:
        supplies = list(self._supplies(context := self._calls.plain_context(request)))
        lists = await asyncio.gather(*(self._listed(listing, context, *each) for each in supplies))
        found: dict[str, Entry] = {}
        for (_, supply), entries in zip(supplies, lists, strict=True):
            for key, entry in entries:
                if self._admits(listing, supply, entry):
                    found.setdefault(key, entry)
        return found

    async def list(self, listing: McpList, request: Request, _: object) -> dict[str, Any]:
        entries = await self._all(request, listing)
        return page(self._env, request, listing.field, entries, without_odd_date)

    async def _offers(
        self, request: Request, key: str, *listings: McpList, skills: bool = False
    ) -> AsyncIterator[_Offer]:
        """The offers of a name or URI, lazily, so that a local one waits for no server to start."""
        # What a rule hides is found too, so that the refusal can name the rule.
        context = showing_denied(self._calls.plain_context(request))
        for plugin, supply in self._supplies(context, skills, is_search=True):
            link = None
            if isinstance(supply, Upstream) and RESOURCES in listings:
                link = self._links.entry(self._sessions.of(request), key)
            for listing in listings:
                entries = await self._listed(listing, context, plugin, supply)
                fitting = [entry for name, entry in entries if name == key]
                if MASK in key and isinstance(supply, Upstream):  # As the list has shown it.
                    shown = self._uses.redacted
                    fitting += [entry for name, entry in entries if shown(name) == key]
                if listing is TEMPLATES:
                    fitting += [entry for pattern, entry in entries if _fits(pattern, key)]
                if link:
                    # A link is to its own server's resource, but takes over none that is listed.
                    own = [entry for entry in fitting if entry["server"] == link["server"]]
                    fitting = own or ([link] if listing is TEMPLATES else fitting)
                if fitting:
                    admitted = [entry for entry in fitting if self._admits(listing, supply, entry)]
                    yield _Offer(supply, (admitted or fitting)[0], bool(admitted))
                    break  # Else a template would give what its resource's exclusion withholds.

    async def get_prompt(
        self, request: Request, params: types.GetPromptRequestParams
    ) -> dict[str, Any]:
        name, arguments = params.name, params.arguments or {}
        offer, rule = await _first_published(self._offers(request, name, PROMPTS))

        async def work(offer: _Offer, context: ToolContext) -> dict[str, Any]:
            if offer.is_recorded:
                prompt = await offer.supply.get_prompt(offer.entry, arguments, context)
            else:
                async with self._uses.begin("prompt", name, arguments, context) as use:
                    await use.admit()
                    prompt = await offer.supply.get_prompt(offer.entry, arguments, use.context)
                    prompt = await use.result(prompt)
            fields = prompt if isinstance(prompt, Mapping) else {}
            reply = encodable({**fields, "resultType": "complete"})
            well_formed(reply, types.GetPromptResult, f"The prompt {name!r}")
            reply["messages"] = [
                {**message, "content": without_odd_date(message["content"])}
                for message in reply["messages"]
            ]
            if isinstance(offer.supply, Upstream):
                blocks = (message["content"] for message in reply["messages"])
                self._links.note(self._sessions.of(request), offer.entry["server"], blocks)
            return reply

        with _as_protocol_errors():
            if offer:
                return await self._run(request, partial(work, offer))
            hint = did_you_mean(name, await self._all(request, PROMPTS)) or " List the prompts."
            error = RequestRefusedError(f"No prompt is named {name[:200]!r}.{hint}", rule)
            raise await self._refusals.record(request, error)

    async def read_resource(
        self, request: Request, params: types.ReadResourceRequestParams
    ) -> dict[str, Any]:
        uri, offer, rule = params.uri, None, None
        offers = self._offers(request, uri, RESOURCES, TEMPLATES)
        is_skill = uri.startswith("skill://") and self._selection.skill_access
        # Another supply may have a skill that this server has not. If none does, the skills
        # plugin refuses the name, since it knows by which rule.
        if not self._has_skill(request, uri):
            offer, rule = await _first_published(offers)
        if is_skill and not (offer or rule):
            offer = _Offer(self._skills, {}, True)

        async def work(offer: _Offer, context: ToolContext) -> dict[str, Any]:
            reply = {"contents": await self._contents(uri, offer, offers, context), **FRESHNESS}
            reply = well_formed(encodable(reply), types.ReadResourceResult, "The resource")
            if isinstance(offer.supply, Upstream):  # A folder's contents name its files.
                parts = (part for part in reply["contents"] if part["uri"] != uri)
                self._links.note(self._sessions.of(request), offer.entry["server"], parts)
            return reply

        # The older revisions have a code of their own for it.
        missing = types.INVALID_PARAMS if is_modern(request) else -32002
        with _as_protocol_errors(missing, {"uri": uri}):
            if offer:
                return await self._run(request, partial(work, offer))
            error = RequestRefusedError(f"There is no resource {uri[:200]!r}.", rule, code=missing)
            raise await self._refusals.record(request, error)

    def _has_skill(self, request: Request, uri: str) -> bool:
        if not uri.startswith("skill://"):
            return False
        with self._uses.acting_for(showing_denied(self._calls.plain_context(request))):
            return _skill_and_path(uri)[0] in self._selection.skills()

    def is_hidden(self, request: Request, uri: str) -> bool:
        """Whether a rule keeps a skill's or a plugin's resource from a client."""
        context = self._calls.plain_context(request)
        if uri.startswith("skill://") and self._uses.hides(
            "skill", _skill_and_path(uri)[0], context
        ):
            return True
        return self._uses.hides("resource", uri, context)

    async def _contents(
        self, uri: str, offer: _Offer, others: AsyncIterator[_Offer], context: ToolContext
    ) -> Any:
        """A resource's filtered contents. If a plugin finds it missing, the `others` are asked."""
        if offer.is_recorded:
            return await offer.supply.read_resource(offer.entry, uri, context)
        current: _Offer | None = offer
        try:
            async with self._uses.begin("resource", uri, None, context) as use:
                await use.admit()
                while current and not current.is_recorded:
                    try:
                        found = await current.supply.read_resource(current.entry, uri, use.context)
                        return await use.result(found)
                    except NotFoundError as error:
                        missing, (current, _) = error, await _first_published(others)
                raise missing
        except NotFoundError:
            if not (current and current.is_recorded):
                raise
        return await self._contents(uri, current, others, context)

    async def subscribe(
        self, request: Request, uri: str, on_update: Callable[[str], None]
    ) -> Callable[[], None]:
        """Subscribe at the MCP server that has `uri`, if one does. Gives what ends that."""
        offer = rule = None
        if not self._has_skill(request, uri):
            offer, rule = await _first_published(self._offers(request, uri, RESOURCES, TEMPLATES))
        context = self._calls.plain_context(request)
        if rule:  # To the client it is like any URI that nothing has.
            with suppress(HostcoreError):
                async with self._uses.begin("resource", uri, _SUBSCRIBE, context):
                    raise RequestRefusedError(f"There is no resource {uri[:200]!r}.", rule)
        if not (offer and isinstance(offer.supply, Upstream)):
            if offer and self._env.policy.sources:
                with _as_protocol_errors():
                    async with self._uses.begin("resource", uri, _SUBSCRIBE, context) as use:
                        await use.admit()
            return lambda: None
        server, name, real = offer.entry["server"], offer.entry["name"], offer.entry.get("uri", uri)

        def if_published(updated: str) -> None:
            if updated == real:
                on_update(uri)
            elif self._selection.admits("resource", name, updated):
                on_update(self._uses.redacted(updated))

        with _as_protocol_errors():
            return await self._env.mcp_subscribe(server, real, if_published, context)

    async def _run(self, request: Request, work: Work) -> dict[str, Any]:
        return await self._calls.run(request, self._sessions.of(request), work, repeatable=True)

    async def complete(
        self, request: Request, params: types.CompleteRequestParams
    ) -> dict[str, Any]:
        ref = params.ref
        key, listing = (ref.name, PROMPTS) if ref.type == "ref/prompt" else (ref.uri, TEMPLATES)
        argument = {"name": params.argument.name, "value": params.argument.value}
        given = (params.context and params.context.arguments) or {}
        found: Entry = {}
        context = self._calls.plain_context(request)
        with _as_protocol_errors(), self._uses.acting_for(context):
            offer, _ = await _first_published(self._offers(request, key, listing, skills=True))
            if offer and isinstance(offer.supply, Upstream):
                found = await offer.supply.completion(offer.entry, argument, given)
            elif offer and not self._uses.hides(listing.kind, key):
                found = {"values": await offer.supply.complete(offer.entry, argument, given)}
        values = found.get("values", ())
        shown = encodable(self._uses.redacted(values[:_MAX_COMPLETIONS]))
        has_more = len(values) > len(shown) or found.get("hasMore", False)
        completion = {**found, "values": shown, "hasMore": has_more}
        return {"completion": completion, "resultType": "complete"}


async def _first_published(offers: AsyncIterator[_Offer]) -> tuple[_Offer | None, str | None]:
    """The next offer that is published; or None, and the rule if there were others."""
    rule = None
    async for offer in offers:
        if offer.is_published:
            return offer, None
        rule = NOT_PUBLISHED
    return None, rule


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
        elif isinstance(error, PromptArgumentsError | ClientCapabilityError | PolicyError):
            code = types.INVALID_PARAMS
        raise MCPError(code, encodable(str(error)), data) from error
