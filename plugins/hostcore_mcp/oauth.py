"""The SDK's OAuth as a server's settings ask for it. It sends and refreshes, and never signs in."""

from __future__ import annotations

import shlex
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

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

from hostcore import FileError, HostcoreError, McpError, McpLoginRequiredError, SettingsError
from hostcore.text import one_line

from . import web
from .naming import digest
from .redaction import RedactedStore

if TYPE_CHECKING:
    from .launch import Launch
    from .tokens import TokenStore


def _address(launch: Launch) -> str:
    """As it is sent, so that each part has one spelling in the SDK's records."""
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


def has_fixed_redirect(launch: Launch) -> bool:
    """A client that the user registered has one redirect address, whoever the issuer is."""
    return bool(launch.oauth.keys() & {"client_id", "client_metadata_url"})


def user_auth(launch: Launch, tokens: TokenStore) -> UserAuth:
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
            allow_fixed_redirect_uri=has_fixed_redirect(launch),
        )
        app = OAuthApp(
            "hostcore",
            store=RedactedStore(tokens, url),
            client_metadata_url=given.get("client_metadata_url"),
            server_settings={url: settings},
            http_client_factory=partial(web.client_for, url),
        )
    except ValueError as error:
        raise SettingsError(launch.masked(f"{launch.key}.oauth is wrong: {error}.")) from None
    return app.auth(url, user_id="local")


async def explained(error: OAuthError, launch: Launch, tokens: TokenStore) -> HostcoreError:
    subject = f"The MCP server {launch.name!r}"
    if isinstance(error.__cause__, FileError):
        return error.__cause__
    if isinstance(error, AuthorizationRequiredError):
        if error.challenge:
            await LastChallenge(launch, tokens).set(error.challenge)
        need = "more permissions" if error.reason == "insufficient_scope" else "a login"
        command = shlex.join(["hostcore", "mcp", "login", launch.name])
        return McpLoginRequiredError(f"{subject} needs {need}. Run: {command}")
    if isinstance(error, PreRegistrationRequiredError):
        return McpError(
            f"{subject} takes only registered clients. Register one at {one_line(error.issuer)}, "
            f"redirecting to http://127.0.0.1:PORT/callback, and set client_id, issuer and port "
            f"under {launch.key}.oauth."
        )
    # The SDK's advice is about its own classes, which no user of hostcore can reach.
    sentences = one_line(str(error)).rstrip(".").split(". ")
    reason = ". ".join(sentence for sentence in sentences if "ServerSettings" not in sentence)
    if error.reason == "insecure_server_url":
        reason += f". Use an https address in {launch.key}.url"
    return McpError(launch.masked(f"{subject} could not be authorised: {reason}."))
