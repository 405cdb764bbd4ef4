"""An HTTP server on loopback whose answers a test gives."""

from __future__ import annotations

import json
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, suppress
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, NamedTuple, Self, TypeAlias
from urllib.parse import parse_qsl, urlsplit

import pytest

Reply: TypeAlias = tuple[int, Any] | tuple[int, Any, Mapping[str, str]]
"""A status, a body (text or bytes as they are, anything else as JSON), and perhaps headers."""


class Request(NamedTuple):
    """One request to a `FakeServer`. `headers` ignores case, and gives None for a missing one."""

    method: str
    path: str
    query: Mapping[str, str]
    headers: Message
    body: str


class FakeServer:
    """A server of `answer(request)` at `url` inside `with`, which raises what `answer` raised."""

    def __init__(self, answer: Callable[[Request], Reply]) -> None:
        self.answer = answer
        self.requests: list[Request] = []
        self._failures: list[BaseException] = []
        reply = self._reply

        class Handler(BaseHTTPRequestHandler):
            do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = lambda handler: reply(handler)  # noqa: N815

            def log_message(self, *_: object) -> None:
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def _reply(self, handler: BaseHTTPRequestHandler) -> None:
        url = urlsplit(handler.path)
        content = handler.rfile.read(int(handler.headers["Content-Length"] or 0))
        query = dict(parse_qsl(url.query, keep_blank_values=True))
        text = content.decode(errors="replace")
        request = Request(handler.command, url.path, query, handler.headers, text)
        self.requests.append(request)
        try:
            status, body, *given = self.answer(request)
            headers = {} if isinstance(body, str | bytes) else {"Content-Type": "application/json"}
            headers.update(*given)
            body = body if isinstance(body, str | bytes) else json.dumps(body)
        except BaseException as error:  # What `pytest.fail` raises is no Exception.
            self._failures.append(error)
            status, body, headers = 500, f"The test's answer raised {error!r}", {}
        with suppress(OSError):  # The client has given up.
            handler.send_response(status)
            for name, value in headers.items():
                handler.send_header(name, value)
            handler.end_headers()
            handler.wfile.write(body.encode() if isinstance(body, str) else body)

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()
        if self._failures:
            raise self._failures[0]


@pytest.fixture
def fake_server() -> Iterator[Callable[..., FakeServer]]:
    """`fake_server(answer)` starts a `FakeServer`, which stops after the test."""
    with ExitStack() as servers:
        yield lambda answer: servers.enter_context(FakeServer(answer))
