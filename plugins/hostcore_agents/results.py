"""The `ResultCutter`: the results that were cut, and the tool that reads the rest of one."""

from __future__ import annotations

import os
import re
from collections import OrderedDict
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

from hostcore import (
    HostcoreError,
    Tool,
    ToolArgumentsError,
    ToolContext,
    ToolInfo,
    ToolMembers,
    Uses,
    threads,
)
from hostcore.masking import masked
from hostcore_hookspecs.api.serve import is_temporary

from .cutting import shortened

if TYPE_CHECKING:
    from hostcore import Env

SHORTEST = 400
MOST_KEPT = 64_000_000
_FOOTER = 80
_PAGE_END = re.compile(r"\n\[Characters (\d{1,9}) to (\d{1,9}) of (\d{1,9})\. [^\n]*\]\Z")
_NOTED_ID = re.compile(r" with id '(\w+)'\.\]")
# The second name serves where another tool has the first.
_NAMES = ("result_read", "hostcore_result_read")
DESCRIPTION = "Read more of a tool's result that was cut. Its note gives the id and the offset."
_SCHEMA = {
    "type": "object",
    "properties": {
        "id": {"type": "string"},
        "offset": {"type": "integer", "minimum": 0, "description": "The character to start at."},
        "length": {"type": "integer", "minimum": 1, "description": "By default all that fits."},
        "find": {"type": "string", "description": "Start where this text next occurs."},
    },
    "required": ["id"],
    "additionalProperties": False,
}

_Owner = tuple[str | None, str | None]


class _PagedResult(NamedTuple):
    """A whole result, the length of its pages, and the hashes of the cuts that were made of it."""

    owner: _Owner
    text: str
    page: int
    cuts: set[int]


def _page(text: str, start: int, total: int) -> str:
    """`text`, which stands at `start` in a result of `total` characters, with where to go on."""
    end = start + len(text)
    onward = f"Go on at offset {end}." if end < total else "This is the end."
    return f"{text}\n[Characters {start} to {end} of {total}. {onward}]"


def _shorter_page(text: str, limit: int) -> str | None:
    """If `text` is a page, its first part, which leads on to the rest as any page does."""
    if footer := _PAGE_END.search(text, len(text) - _FOOTER):
        start, end, total = map(int, footer.groups())
        if end - start == footer.start():
            return _page(text[: limit - _FOOTER], start, total)
    return None


class ResultPager:
    """The `ResultCutter`, and the `ToolSupply` of `result_read`."""

    def __init__(self, env: Env) -> None:
        self._env = env
        self._kept: OrderedDict[str, _PagedResult] = OrderedDict()
        self._size = 0
        self._readers: dict[_Owner, Tool] = {}
        self._tools = [
            Tool(
                name, self._read, DESCRIPTION, _SCHEMA, safe=True, raw=True, aliases=_NAMES[:index]
            )
            for index, name in enumerate(_NAMES)
        ]

    def _owner(self, context: ToolContext) -> _Owner:
        principal = self._env.service(Uses).context(context).principal
        # A session that ends with its call could never read the rest.
        session_id = None if is_temporary(context.session_id) else context.session_id
        return session_id, principal.id if principal else None

    async def cut(
        self,
        text: str,
        limit: int,
        context: ToolContext,
        *,
        least_page: int = 0,
        taken: Collection[str] = (),
    ) -> str:
        """As `ResultCutter.cut`. `taken` are names of tools that the Env does not know of."""
        if len(text) <= (limit := max(limit, SHORTEST)):
            return text
        if page := _shorter_page(text, limit):
            return page
        owner = self._owner(context)
        if not (reader := await self.offer_reader(context, taken)):
            whole = await threads.run(masked, text)
            note = "The result was too long. Ask for less at once."
            return str(await threads.run(shortened, whole, limit, note))
        # A cut that is cut again keeps its id, and its offsets stay those of the whole result.
        if key := self._source_of(text, owner):
            kept = self._kept[key]
            whole = kept.text
        else:
            # First, since a credential that is cut in two is not found.
            whole = await threads.run(masked, text)
            kept = _PagedResult(owner, whole[:MOST_KEPT], max(limit, least_page) - _FOOTER, set())
            key = self._keep(kept)
        note = f"The result was cut to fit. For the rest call {reader} with id '{key}'."
        cut: str = await threads.run(shortened, whole, limit, note)
        kept.cuts.add(hash(cut))
        return cut

    def _source_of(self, text: str, owner: _Owner) -> str | None:
        """The id of the result of which `text` is a cut, if that is still kept."""
        for key in _NOTED_ID.findall(text):
            if (kept := self._kept.get(key)) and kept.owner == owner and hash(text) in kept.cuts:
                return str(key)
        return None

    def is_reader(self, tool: ToolInfo) -> bool:
        return tool.schema is _SCHEMA

    async def offer_reader(self, context: ToolContext, taken: Collection[str] = ()) -> str | None:
        if (tools := self._env.service(ToolMembers, None)) is None:
            return None
        from . import result_reader

        tools.tools_changed(result_reader)
        owner = self._owner(context)
        with suppress(HostcoreError):
            for tool in (tool for tool in self._tools if tool.name not in taken):
                self._readers[owner] = tool
                if self.is_reader(await tools.tool_info(tool.name, context)):
                    return tool.name
        self._readers.pop(owner, None)
        return None

    def _keep(self, kept: _PagedResult) -> str:
        self._kept[key := os.urandom(6).hex()] = kept
        self._size += len(kept.text)
        while self._size > MOST_KEPT:
            self._size -= len(self._kept.popitem(last=False)[1].text)
        return key

    async def _read(self, args: Mapping[str, Any], context: ToolContext) -> str:
        kept = self._kept.get(args["id"])
        if kept is None or kept.owner != self._owner(context):
            raise ToolArgumentsError(
                f"No result with the id {args['id']!r:.80} is kept. Take the id from the note in "
                "the result, or call its tool again."
            )
        self._kept.move_to_end(args["id"])
        text, start = kept.text, int(args.get("offset", 0))
        if (found := text.find(args.get("find", ""), start)) < 0:
            return f"Nothing is found from offset {start} on. It has {len(text)} characters."
        length = min(int(args.get("length", kept.page)), kept.page)
        return _page(text[found : found + length], found, len(text))

    async def list_tools(self, context: ToolContext) -> list[Tool]:
        tool = self._readers.get(self._owner(context))
        return [tool] if tool else []

    async def find_tool(self, name: str, context: ToolContext) -> Tool | None:
        return next((tool for tool in await self.list_tools(context) if tool.name == name), None)

    async def end_session(self, session_id: str) -> None:
        for key in [key for key, kept in self._kept.items() if kept.owner[0] == session_id]:
            self._size -= len(self._kept.pop(key).text)
        self._readers = {o: tool for o, tool in self._readers.items() if o[0] != session_id}
