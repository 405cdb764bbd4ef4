"""OAuth for a remote server, on the SDK's: sending and refreshing tokens, signing in and out."""

from __future__ import annotations

import inspect
import json
import re
import secrets
import shlex
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING
from urllib.parse import parse_qs, quote_plus, urlencode, urlsplit

import httpx2
from mcp.client.oauth import (
    AuthorizationRequiredError,
    Challenge,
    OAuthApp,
    OAuthError,
    PreRegistrationRequiredError,
    RegisteredClient,
    ServerSettings,
    UserAuth,
)

from hostcore import (
    FileError,
    HostcoreError,
    LoginError,
    McpError,
    McpLoginRequiredError,
    OAuthFlows,
    SettingsError,
)
from hostcore.text import one_line

from .http_client import client_for
from .names import digest

if TYPE_CHECKING:
    from .launch import Launch
    from .tokens import TokenStore

_PART = re.compile(r"/[^/?#]*|\?[^#]*|#.*")
_LONGEST_KEPT_SEGMENT = 7
_REDIRECT = re.compile(
    r"(?P<host>http://(?:localhost|127\.0\.0\.1))(?::(?P<port>\d{1,5}))?(?P<path>/[^?#\s]*)?"
)
# JSON text cannot hold this character, so no issuer can write a gap for us to fill with the key.
_EDGE = "\x1f"


def _address(launch: Launch) -> str:
    """The URL as it is sent, so that each part has one spelling in the SDK's records."""
    return str(httpx2.URL(launch.url))


class LastChallenge:
    """What the server last asked for, so that a later `hostcore mcp login` asks for just that."""

    def __init__(self, launch: Launch, tokens: TokenStore) -> None:
        self._store = RedactedStore(tokens, _address(launch))
        self._key = f"challenge/{digest(_address(launch))}"

    async def get(self) -> Challenge | None:
        with suppress(ValueError):
            return Challenge.model_validate_json(await self._store.get(self._key) or "")
        return None

    async def set(self, challenge: Challenge | None) -> None:
        value = challenge.model_dump_json() if challenge else None
        with suppress(FileError, OAuthError):
            if (before := await self._store.get(self._key)) != value:
                await self._store.compare_and_set(self._key, before, value, None)


def _has_fixed_redirect(launch: Launch) -> bool:
    """Whether the user registered the client, which then has one redirect for every issuer."""
    return bool(launch.oauth.keys() & {"client_id", "client_metadata_url", "redirect_uri"})


def user_auth(launch: Launch, tokens: TokenStore) -> UserAuth:
    """The `auth` of a server's HTTP client. It sends and refreshes tokens, and never signs in."""
    given, client, url = launch.oauth, None, _address(launch)
    try:
        if "client_id" in given and "issuer" in given:
            client = RegisteredClient(
                issuer=given["issuer"],
                client_id=given["client_id"],
                client_secret=given.get("client_secret"),
            )
        settings = ServerSettings(
            client=client,
            issuer=given.get("issuer"),
            scopes=given.get("scopes"),
            allow_fixed_redirect_uri=_has_fixed_redirect(launch),
        )
        app = OAuthApp(
            "hostcore",
            store=RedactedStore(tokens, url),
            client_metadata_url=given.get("client_metadata_url"),
            server_settings={url: settings},
            http_client_factory=partial(client_for, url),
        )
    except ValueError as error:
        raise SettingsError(launch.masked(f"{launch.key}.oauth is wrong: {error}.")) from None
    return app.auth(url, user_id="local")


async def explained(error: OAuthError, launch: Launch, tokens: TokenStore) -> HostcoreError:
    """The SDK's error as one that tells a user of hostcore what to do."""
    subject = f"The MCP server {launch.name!r}"
    if isinstance(error.__cause__, FileError):
        return error.__cause__
    if isinstance(error, AuthorizationRequiredError):
        if tokens.is_kept_back:
            return McpLoginRequiredError(
                f"{subject} needs a login, which this gateway does not share. Have its operator "
                f"set {launch.key}.oauth.grant, or log in and name it in serve.shared_logins."
            )
        if error.challenge:
            await LastChallenge(launch, tokens).set(error.challenge)
        need = "more permissions" if error.reason == "insufficient_scope" else "a login"
        command = shlex.join(["hostcore", "mcp", "login", launch.name])
        return McpLoginRequiredError(f"{subject} needs {need}. Run: {command}")
    if isinstance(error, PreRegistrationRequiredError):
        return McpError(
            f"{subject} takes only registered clients. Register one at {one_line(error.issuer)}, "
            f"redirecting to http://127.0.0.1:PORT/callback, and set client_id, issuer and "
            f"redirect_uri under {launch.key}.oauth."
        )
    return McpError(
        launch.masked(f"{subject} could not be authorised: {reason_of(error, launch)}.")
    )


def reason_of(error: OAuthError, launch: Launch) -> str:
    """The SDK's words less its advice, which is about classes that no user can reach."""
    sentences = one_line(str(error)).rstrip(".").split(". ")
    reason = ". ".join(sentence for sentence in sentences if "ServerSettings" not in sentence)
    if error.reason == "insecure_server_url":
        reason += f". Use an https address in {launch.key}.url"
    return reason


class RedactedStore:
    """The SDK's `OAuthStore` for one URL, which keeps a key in that URL out of the login file.

    The SDK writes the whole URL into its records. It also files them under a hash of that URL,
    which binds a token to its server, so whoever finds a record can put the missing parts back.
    """

    def __init__(self, tokens: TokenStore, url: str) -> None:
        self._tokens = tokens
        self._gaps: dict[str, str] = {}
        for number, part in enumerate(_PART.findall(url.partition("://")[2])):
            if part[0] != "/" or len(part[1:]) > _LONGEST_KEPT_SEGMENT:
                self._gaps[json.dumps(part)[1:-1]] = f"{_EDGE}{number}{_EDGE}"
                self._gaps[quote_plus(part)] = f"{_EDGE}%{number}{_EDGE}"

    async def get(self, key: object, /) -> str | None:
        return self._filled(await self._tokens.get(key))

    async def compare_and_set(
        self, key: object, expected: str | None, value: str | None, ttl: int | None, /
    ) -> bool:
        try:
            stored = await self._tokens.get(key)
            if self._filled(stored) != expected:
                return False
            return await self._tokens.compare_and_set(key, stored, _swapped(value, self._gaps), ttl)
        except FileError as error:
            # The SDK would retry any other error, in silence, for half a minute.
            raise OAuthError(str(error), reason="store_failed") from error

    def _filled(self, value: str | None) -> str | None:
        return _swapped(value, {gap: part for part, gap in self._gaps.items()})


def _swapped(text: str | None, swaps: dict[str, str]) -> str | None:
    if not (text and swaps):
        return text
    longest_first = sorted(swaps, key=len, reverse=True)
    return re.sub("|".join(map(re.escape, longest_first)), lambda found: swaps[found[0]], text)


async def sign_in(
    flows: OAuthFlows, launch: Launch, tokens: TokenStore, open_url: Callable[[str], object]
) -> None:
    """Sign in with a browser, for what the server last asked for."""
    launch = await launch.with_secrets()
    asked = LastChallenge(launch, tokens)
    try:
        await _authorise(flows, launch, user_auth(launch, tokens), await asked.get(), open_url)
    except OAuthError as error:
        raise LoginError(str(await explained(error, launch, tokens))) from None
    await asked.set(None)


async def _redirect_uri(flows: OAuthFlows, launch: Launch) -> str:
    """The registered redirect exactly as it is spelt, with a free port if it names none."""
    # Unless it is fixed, the path depends on the issuer, which the SDK has yet to discover.
    path = "/callback" if _has_fixed_redirect(launch) else "/{issuer_hash}/callback"
    given = _REDIRECT.fullmatch(launch.oauth.get("redirect_uri", f"http://127.0.0.1{path}"))
    if not given or (port := int(given["port"] or launch.oauth.get("port", 0))) > 65535:
        raise LoginError(
            f"{launch.key}.oauth.redirect_uri must lead to this machine, as "
            "http://localhost:8080/callback and http://127.0.0.1:8080/callback do. Correct it."
        )
    async with flows.callback(path, port) as reserved:
        return f"{given['host']}:{urlsplit(reserved.uri).port}{given['path'] or ''}"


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
    session = secrets.token_hex(16)
    uri = await _redirect_uri(flows, launch)
    request = await auth.start_authorization(challenge, session_id=session, redirect_uri=uri)
    uri = parse_qs(urlsplit(request.url).query)["redirect_uri"][0]
    redirect = urlsplit(uri)
    async with flows.callback(redirect.path or "/", redirect.port or 0) as callback:
        callback.state = request.state
        if inspect.isawaitable(opening := open_url(request.url)):
            await opening
        answer = await callback.wait()
    query = urlencode(answer, errors="replace")  # A paste can hold bytes that are not text.
    await auth.finish_authorization(f"{uri}?{query}", session_id=session)


async def revoke(launch: Launch, tokens: TokenStore) -> None:
    """Have the issuer revoke the tokens, if it can be told."""
    with suppress(OAuthError, httpx2.InvalidURL):
        await user_auth(await launch.with_secrets(), tokens).delete_tokens()
