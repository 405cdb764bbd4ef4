"""The receiving ends of a child's output."""

from __future__ import annotations

import asyncio
from collections.abc import Iterable
from typing import cast

from hostcore.masking import masked

TAIL_BYTES = 64 * 1024
MAX_OUTPUT_BYTES = 256 * 1024 * 1024
_SHORTEST_CREDENTIAL = 8


class Stdout(asyncio.StreamReaderProtocol):
    """Holds the child back while nobody reads, but takes what is left once it is gone."""

    def __init__(self) -> None:
        self.reader = asyncio.StreamReader(limit=256 * 1024)
        super().__init__(self.reader)
        self._released = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._pipe = cast(asyncio.ReadTransport, transport)

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        if self._released:
            self._pipe.resume_reading()

    def release(self) -> None:
        self._released = True
        self._pipe.resume_reading()


class Stderr(asyncio.Protocol):
    """Keeps the tail, and never holds the child back."""

    def __init__(self, credentials: Iterable[str]) -> None:
        self.ended = asyncio.get_running_loop().create_future()
        self._kept = bytearray()
        self._credentials = [each for each in credentials if len(each) >= _SHORTEST_CREDENTIAL]

    def data_received(self, data: bytes) -> None:
        self._kept += data
        if self._credentials:  # Before the cut, which could leave the end of one.
            text = masked(self._kept.decode(errors="surrogateescape"), self._credentials, "***")
            self._kept[:] = text.encode(errors="surrogateescape")
        del self._kept[:-TAIL_BYTES]

    def connection_lost(self, exc: Exception | None) -> None:
        self.ended.set_result(None)

    @property
    def tail(self) -> str:
        # The cut may have fallen inside a character.
        return self._kept.lstrip(bytes(range(0x80, 0xC0))).decode(errors="replace")
