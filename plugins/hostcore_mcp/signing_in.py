"""Signing in with a browser, and out again."""

from __future__ import annotations

import inspect
import secrets
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING
from urllib.parse import parse_qs, urlencode, urlsplit

from httpx2 import InvalidURL
from mcp.client.oauth import Challenge, OAuthError, UserAuth

from hostcore import HostcoreError, LoginError, McpLoginRequiredError, OAuthFlows
from hostcore.terminal import open_browser
from hostcore.text import one_line

from . import oauth
from .launch import Launch

if TYPE_CHECKING:
    from hostcore import Env

    from .server import Server


async def sign_in(env: Env, server: Server, open_url: Callable[[str], object] | None) -> None:
    launch, tokens = server.launch(), server.tokens
    if not launch.uses_oauth:
        why = "has a credential of its own, or `oauth: false`" if launch.url else "is a program"
        raise LoginError(f"The MCP server {launch.name!r} {why}, so it takes no login.")
    if not hasattr(env, "login"):
        raise LoginError("Signing in needs the plugin `login`: hostcore plugins enable login")
    # The server's refusal says where to sign in, and for what.
    server.supervisor.forgive()
    with suppress(McpLoginRequiredError):
        await server.supervisor.connection()
    asked = oauth.LastChallenge(launch, tokens)
    try:
        auth, challenge = oauth.user_auth(launch, tokens), await asked.get()
        await _authorise(env.service(OAuthFlows), launch, auth, challenge, open_url or open_browser)
    except OAuthError as error:
        raise LoginError(str(await oauth.explained(error, launch, tokens))) from None
    await asked.set(None)
    await server.reset()
    await tokens.save()  # A login that is only in memory is no success.


async def _authorise(
    flows: OAuthFlows,
    launch: Launch,
    auth: UserAuth,
    challenge: Challenge | None,
    open_url: Callable[[str], object],
) -> None:
    if "client_id" in launch.oauth and "issuer" not in launch.oauth:
        issuer = one_line((await auth.discover()).authorization_server.issuer)
        raise LoginError(
            f"{launch.key}.oauth.client_id needs the issuer that it is registered with. The server "
            f"names {issuer}; if that is right, set {launch.key}.oauth.issuer to it."
        )
    # The path depends on the issuer, which the SDK discovers once it has been given a port.
    path = "/callback" if oauth.has_fixed_redirect(launch) else "/{issuer_hash}/callback"
    session = secrets.token_hex(16)
    async with flows.callback(path, int(launch.oauth.get("port", 0))) as reserved:
        request = await auth.start_authorization(
            challenge, session_id=session, redirect_uri=reserved.uri
        )
    redirect = urlsplit(parse_qs(urlsplit(request.url).query)["redirect_uri"][0])
    async with flows.callback(redirect.path, redirect.port or 0) as callback:
        callback.state = request.state
        if inspect.isawaitable(opening := open_url(request.url)):
            await opening
        answer = await callback.wait()
    query = urlencode(answer, errors="replace")  # A paste can hold bytes that are not text.
    await auth.finish_authorization(f"{callback.uri}?{query}", session_id=session)


async def sign_out(env: Env, server: Server) -> bool:
    had_login = server.tokens.has_login()
    await server.supervisor.stop()
    # The tokens go even if the issuer cannot be told.
    with suppress(HostcoreError, OAuthError, InvalidURL):
        launch = Launch(env, server.name, server.entry)
        await oauth.user_auth(launch, server.tokens).delete_tokens()
    await server.tokens.save(lambda _: None)
    await server.reset()
    return had_login
