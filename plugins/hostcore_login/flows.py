"""The `OAuthFlows` service: the loopback callback, and a pasted redirect."""

from __future__ import annotations

import asyncio
import re
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from typing import TYPE_CHECKING
from urllib.parse import parse_qsl, urlsplit

from hostcore import LoginError
from hostcore.text import one_line

if TYPE_CHECKING:
    from hostcore import Env

SIGN_IN_SECONDS = 600
_REQUEST_SECONDS = 10
_DONE = "200 OK", "hostcore has the answer. Close this tab, and go back to where you started."
_STRAY = "404 Not Found", "No sign-in is waiting for this address."


class Callback:
    def __init__(self, path: str) -> None:
        self.uri = ""
        self.state: str | None = None
        self._path = path
        self._loop = asyncio.get_running_loop()
        self._outcome: Mapping[str, str] | None = None
        self._ended = asyncio.Event()
        self._browsers: set[asyncio.StreamWriter] = set()

    def offer(self, address: str) -> bool:
        """Take the redirect that ends this sign-in, from any thread, and turn any other away."""
        address = address.strip().strip("\"'<>")
        try:
            # Address bars hide the scheme.
            parts = urlsplit(address if re.match(r"/|\w+://", address) else f"//{address}")
            query = dict(parse_qsl(parts.query))
        except ValueError:
            return False
        is_ours = parts.path == self._path and self.state in (None, query.get("state"))
        if self._outcome is not None or not (is_ours and query.keys() & {"code", "error"}):
            return False
        self._outcome = query
        self._loop.call_soon_threadsafe(self._ended.set)
        return True

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._browsers.add(writer)
        with suppress(OSError, EOFError, ValueError, asyncio.LimitOverrunError):
            async with asyncio.timeout(_REQUEST_SECONDS):
                method, target, _ = (await reader.readuntil(b"\r\n\r\n")).split(b" ", 2)
            status, text = _DONE if method == b"GET" and self.offer(target.decode()) else _STRAY
            head = f"Content-Type: text/plain\r\nContent-Length: {len(text)}\r\nConnection: close"
            writer.write(f"HTTP/1.1 {status}\r\n{head}\r\n\r\n{text}".encode())
        self._browsers.discard(writer)
        writer.close()

    async def wait(self) -> Mapping[str, str]:
        with suppress(TimeoutError):
            async with asyncio.timeout(SIGN_IN_SECONDS):
                await self._ended.wait()
        if not (query := self._outcome):
            raise LoginError("The sign-in was not finished in time. Start it again.")
        if "error" in query:
            reason = one_line(query.get("error_description") or query["error"])[:300]
            raise LoginError(f"The sign-in was refused ({reason}). Start it again.")
        return query

    def close(self) -> None:
        self._ended.set()
        for writer in self._browsers:  # Browsers open spare connections, and leave them idle.
            writer.close()


class Flows:
    def __init__(self, env: Env) -> None:
        self._pending: list[Callback] = []

    @asynccontextmanager
    async def callback(self, path: str = "/callback", port: int = 0) -> AsyncIterator[Callback]:
        callback = Callback(path)
        try:
            server = await asyncio.start_server(callback.serve, "127.0.0.1", port)
        except OSError as error:
            raise LoginError(
                f"The sign-in cannot listen on 127.0.0.1:{port} ({error.strerror}). Free the port."
            ) from None
        callback.uri = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}{path}"
        self._pending.append(callback)
        try:
            yield callback
        finally:
            self._pending.remove(callback)
            server.close()
            callback.close()

    def paste(self, address: str) -> bool:
        return any(callback.offer(address) for callback in list(self._pending))

    def close(self) -> None:
        for callback in self._pending:
            callback.close()

    def browse(self, address: str) -> None:
        from hostcore.terminal import browse

        prompt = (
            "Sign in at:\n\n  {}\n\nIf the browser ends on a page that it cannot load,\n"
            "paste that page's address here."
        )
        retry = "That is not this sign-in's address. Paste the whole one."
        browse(address, self.paste, prompt, retry)
