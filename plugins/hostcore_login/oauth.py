"""OAuth: the loopback callback that every sign-in shares, and a provider's sign-in and refresh."""

from __future__ import annotations

import asyncio
import inspect
import os
import re
import secrets
import sys
import threading
import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any
from urllib.parse import parse_qsl, urljoin, urlsplit

from hostcore import EndpointError, Endpoints, LoginError, OAuth, OAuthFlows
from hostcore.text import inert, one_line
from hostcore.tree import Tree

SIGN_IN_SECONDS = 600
_REQUEST_SECONDS = 10
_VERIFIER_LENGTH = 64
_DONE = "200 OK", "hostcore has the answer. Close this tab, and go back to where you started."
_STRAY = "404 Not Found", "No sign-in is waiting for this address."


class Callback:
    """The `OAuthCallback` of one sign-in."""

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


class BrowserFlows:
    """The `OAuthFlows` service. That Protocol documents its methods."""

    def __init__(self) -> None:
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
        import click

        from hostcore.terminal import open_browser

        def relay() -> None:
            # Not sys.stdin: a thread left holding its lock would abort the interpreter's exit.
            while typed := os.read(sys.stdin.fileno(), 65536):
                if any(map(self.paste, os.fsdecode(typed).split())):
                    return
                click.echo("That is not this sign-in's address. Paste the whole one.", err=True)

        click.echo(
            f"Sign in at:\n\n  {inert(address)}\n\nIf the browser ends on a page that it cannot "
            "load,\npaste that page's address here.",
            err=True,
        )
        threading.Thread(target=relay, daemon=True).start()
        # Without a display, Python would start a text browser over this very terminal.
        has_display = sys.platform != "linux" or os.environ.keys() & {"DISPLAY", "WAYLAND_DISPLAY"}
        if os.environ.get("BROWSER") or (has_display and sys.stderr.isatty()):
            open_browser(address)


def _client(oauth: OAuth) -> Any:
    """oauthlib's client. That is slow to import, and an MCP server's sign-in does not need it."""
    from oauthlib.oauth2 import WebApplicationClient  # type: ignore[import, unused-ignore]

    return WebApplicationClient(oauth.client_id)


async def sign_in(
    endpoints: Endpoints,
    flows: OAuthFlows,
    oauth: OAuth,
    url: str,
    open_url: Callable[[str], object],
) -> Tree:
    """Send the user to the issuer, and trade the code that comes back for a credential."""
    from oauthlib.common import add_params_to_uri  # type: ignore[import, unused-ignore]

    client = _client(oauth)
    verifier = client.create_code_verifier(_VERIFIER_LENGTH)
    challenge = client.create_code_challenge(verifier, "S256")
    query = {"code_challenge": challenge, "code_challenge_method": "S256"}
    nonce, is_standard = secrets.token_urlsafe(24), oauth.dialect == "standard"
    # OpenRouter echoes no state, so there the path is what a stranger cannot guess.
    path = "/callback" if is_standard else f"/callback/{nonce}"
    async with flows.callback(path, oauth.port) as callback:
        if is_standard:
            callback.state = nonce
            query |= {"response_type": "code", "client_id": oauth.client_id, "state": nonce}
            query |= {"redirect_uri": callback.uri, "scope": " ".join(oauth.scopes)}
        else:
            query["callback_url"] = callback.uri
        given = [(name, value) for name, value in query.items() if value]
        address = add_params_to_uri(urljoin(url + "/", oauth.authorize_url), given)
        # On a thread, since a browser or a prompt may block until the redirect has been served.
        if inspect.isawaitable(shown := await asyncio.to_thread(open_url, address)):
            await shown
        code = (await callback.wait())["code"]
    body = (
        client.prepare_request_body(code, callback.uri, code_verifier=verifier)
        if is_standard
        else {"code": code, "code_verifier": verifier, "code_challenge_method": "S256"}
    )
    return await _token(endpoints, oauth, url, body, "sign-in's code", code)


async def refreshed(endpoints: Endpoints, oauth: OAuth, url: str, auth: Mapping[str, Any]) -> Tree:
    """Trade the refresh token in `auth` for new tokens."""
    token = auth["refresh_token"]
    client = _client(oauth)
    body = client.prepare_refresh_body(refresh_token=token, client_id=oauth.client_id)
    return {"refresh_token": token, **await _token(endpoints, oauth, url, body, "login", token)}


async def _token(
    endpoints: Endpoints, oauth: OAuth, url: str, body: str | Tree, what: str, secret: str
) -> Tree:
    token_url = urljoin(url + "/", oauth.token_url)
    try:
        async with endpoints.api(token_url, secret) as api:
            # Never repeated: the issuer may have spent the code or token on the first try.
            answer = await api.post(token_url, body, retry=False)
    except EndpointError as error:
        if error.kind != "auth" and error.status != 400:
            raise
        message = f"The issuer no longer accepts the {what}. {error}"
        raise EndpointError(message, "auth", status=error.status) from None
    answer = answer if isinstance(answer, dict) else {}
    access = answer.get("access_token" if oauth.dialect == "standard" else "key")
    if not (access and isinstance(access, str)):
        raise EndpointError(f"The answer of {token_url} holds no token.", "auth")
    auth: Tree = {"access_token": access}
    if answer.get("refresh_token") and isinstance(answer["refresh_token"], str):
        auth["refresh_token"] = answer["refresh_token"]
    with suppress(KeyError, TypeError, ValueError, OverflowError):
        # Zero would have the token refreshed without pause; a refusal renews it well enough.
        if (lifetime := int(float(answer["expires_in"]))) > 0:
            auth["issued_at"] = now = int(time.time())
            # Counted short, so that a token does not run out between its check and its use.
            auth["expires_at"] = now + lifetime - min(lifetime // 4, 60)
    return auth
