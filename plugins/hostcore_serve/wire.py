"""Replies as MCP carries them: lists in pages, and checks so that a bad value costs only itself."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar
from urllib.parse import quote

from mcp.server.context import ServerRequestContext
from mcp.shared.exceptions import MCPError
from mcp_types import INVALID_PARAMS
from mcp_types.methods import serialize_server_result
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import BaseModel, ValidationError
from pydantic_core import PydanticSerializationError, to_json

from hostcore import HostcoreError, Uses

if TYPE_CHECKING:
    from hostcore import Env

Request: TypeAlias = ServerRequestContext[Any, Any]
_T = TypeVar("_T")
# Large, as some clients read only one page; but the SDK's client refuses an event over 1 MiB.
_PAGE_BYTES = 900_000
_CURSOR = "after:"
_MOMENT = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)")
# The catalog can change at any moment, and may differ from person to person.
FRESHNESS = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}


def is_modern(request: Request) -> bool:
    """Whether a request is of 2026-07-28 or later, which have no handshake and no sessions."""
    return request.protocol_version in MODERN_PROTOCOL_VERSIONS


def encodable(data: _T) -> _T:
    """`data` without lone surrogates, which file names can hold and UTF-8 cannot."""
    try:
        to_json(data)
    except PydanticSerializationError:
        data = json.loads(
            json.dumps(data, ensure_ascii=False, default=str).encode(errors="replace")
        )
    return data


def without_odd_date(item: Mapping[str, Any]) -> Mapping[str, Any]:
    """A list's entry or a content block, less a `lastModified` that has no zone or the like.

    For one such date, the TypeScript client refuses the whole reply.
    """
    notes = item.get("annotations") if isinstance(item, Mapping) else None
    if isinstance(notes, Mapping) and not _MOMENT.fullmatch(str(notes.get("lastModified"))):
        return {**item, "annotations": {k: v for k, v in notes.items() if k != "lastModified"}}
    return item


def well_formed(result: dict[str, Any], shape: type[BaseModel], giver: str) -> dict[str, Any]:
    """`result`, or an error that names its `giver` if it does not have that shape.

    From 2026-07-28, the SDK would take a malformed result for an empty question, and send it.
    """
    try:
        shape.model_validate(result, by_name=False)
    except ValidationError as error:
        place = ".".join(map(str, error.errors()[0]["loc"][:2]))
        raise HostcoreError(
            f"{giver} gave a result whose {place} is not in MCP's shape. Tell its author."
        ) from None
    return result


def page(
    env: Env,
    request: Request,
    field: str,
    entries: Mapping[str, _T],
    shaped: Callable[[_T], Mapping[str, Any]],
) -> dict[str, Any]:
    """One page of a list. A cursor names the last entry sent, so any replica can go on from it."""
    cursor = (request.params or {}).get("cursor")
    if cursor and not cursor.startswith(_CURSOR):
        raise MCPError(INVALID_PARAMS, "That cursor is not this server's. List from the start.")
    chosen: list[Mapping[str, Any]] = []
    size, last, more = 0, "", {}
    for key, name in sorted((_CURSOR + quote(name, errors="replace"), name) for name in entries):
        if cursor and key <= cursor:
            continue
        entry = encodable(shaped(entries[name]))
        size += len(to_json(entry))
        if size > _PAGE_BYTES and chosen:
            more = {"nextCursor": last}
            break
        chosen.append(entry)
        last = key
    shown = env.service(Uses).redacted(chosen)
    return {field: _sendable(env, request, field, shown), **more, **FRESHNESS}


def _sendable(
    env: Env, request: Request, field: str, entries: list[Mapping[str, Any]]
) -> list[Mapping[str, Any]]:
    """The entries that the client's revision of the protocol can carry. Others are reported."""
    method, version = request.method, request.protocol_version

    def fault(some: Sequence[Mapping[str, Any]]) -> str | None:
        try:
            serialize_server_result(method, version, {field: some, **FRESHNESS})
        except ValidationError as error:
            first = error.errors()[0]
            return f"{'.'.join(map(str, first['loc'][2:]))}: {first['msg']}"
        return None

    def fits(entry: Mapping[str, Any]) -> bool:
        if reason := fault([entry]):
            env.report(f"{entry.get('name')!r} is left out of {method} in {version}. {reason}.")
        return not reason

    return list(filter(fits, entries)) if fault(entries) else entries
