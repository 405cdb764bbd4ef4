"""The resources that MCP servers have linked to in their results, and need not list."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from hashlib import sha256
from typing import Any

from .sessions import Session
from .shares import FairTable

MAX_LINKS = 50_000
_LONGEST_NAME = 200


class Links:
    """Which server gave each session a URI. Without a session, a link is its person's."""

    def __init__(self) -> None:
        self._given: FairTable[bytes, tuple[str, str]] = FairTable(MAX_LINKS)

    def note(self, session: Session, server: str, blocks: Iterable[Mapping[str, Any]]) -> None:
        """Remember the URIs in well-formed content blocks, or in a resource's contents."""
        for block in blocks:
            if uri := (block["resource"] if block.get("type") == "resource" else block).get("uri"):
                name = str(block.get("name", uri))[:_LONGEST_NAME]
                self._given.put(session.owner, _key(session, uri), (server, name))

    def entry(self, session: Session, uri: str) -> dict[str, Any] | None:
        """A linked resource as its server would list it."""
        if not (found := self._given.get(session.owner, _key(session, uri))):
            return None
        server, name = found
        return {"uri": uri, "name": f"{server}__{name}", "server": server}


def _key(session: Session, uri: object) -> bytes:
    """A digest, since a URI may hold a whole file."""
    return sha256(ascii((session.lookup_id, uri)).encode()).digest()
