"""Tokens that need no browser: a service account's, or one in exchange for the caller's own."""

from __future__ import annotations

import time
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING

import httpx2
from mcp.client.oauth import (
    AuthorizationRequiredError,
    InMemoryOAuthStore,
    OAuthApp,
    OAuthError,
    RegisteredClient,
    ServerSettings,
    client_credentials,
)

from hostcore import HostcoreError, McpError, SettingsError, masking
from hostcore.http import origin_of
from hostcore.text import one_line

from .http_client import client_for
from .oauth import reason_of

if TYPE_CHECKING:
    from .launch import Launch
    from .tokens import TokenStore

_OWN_ISSUER = "serve.oidc.issuer"
_EXCHANGE = "urn:ietf:params:oauth:grant-type:token-exchange"
_ACCESS_TOKEN = "urn:ietf:params:oauth:token-type:access_token"


class Grant:
    """One connection's use of `oauth.grant`. The SDK fetches, caches and renews the tokens."""

    def __init__(self, launch: Launch, tokens: TokenStore) -> None:
        self._launch = launch
        self._is_exchange = launch.oauth["grant"] == "token_exchange"
        self._person = launch.person
        self._issuer = self._checked_issuer()
        if self._is_exchange and not (self._person and self._person.token):
            raise SettingsError(
                f"The MCP server {launch.name!r} needs the token of a caller who has signed in, "
                f"since {launch.key}.oauth.grant is token_exchange. Use it through `hostcore serve "
                "--http` with serve.oidc.issuer."
            )
        self._settings = self._settings_of(launch)
        url = str(httpx2.URL(launch.url))
        tokens.granted = tokens.granted or InMemoryOAuthStore()
        app = OAuthApp(
            "hostcore",
            store=tokens.granted,
            server_settings=self._current_settings,
            http_client_factory=partial(client_for, self._issuer),
        )
        self.auth = app.auth(url, user_id="local")

    def _checked_issuer(self) -> str:
        launch = self._launch
        given = launch.env.settings_store.get(_OWN_ISSUER) if self._is_exchange else ""
        own = launch.env.expand(given or "", _OWN_ISSUER).strip()
        issuer: str = launch.oauth.get("issuer") or own
        if not (issuer and "client_id" in launch.oauth):
            raise SettingsError(f"{launch.key}.oauth.grant needs an issuer and a client_id there.")
        if own and origin_of(own) != origin_of(issuer):
            raise SettingsError(
                f"{launch.key}.oauth.issuer is not at the origin of serve.oidc.issuer, and a "
                "caller's token goes nowhere else. Leave it out."
            )
        return issuer

    def _settings_of(self, launch: Launch) -> ServerSettings:
        given = launch.oauth
        try:
            client = RegisteredClient(
                issuer=self._issuer,
                client_id=given["client_id"],
                client_secret=given.get("client_secret"),
            )
            return ServerSettings(
                client=client,
                issuer=self._issuer,
                grant=self._exchange if self._is_exchange else client_credentials,
                scopes=given.get("scopes", []),
                resource=given.get("resource"),
                token_params={"audience": given.get("audience")},
            )
        except ValueError as error:
            raise SettingsError(launch.masked(f"{launch.key}.oauth is wrong: {error}.")) from None

    async def _current_settings(self, _: object) -> ServerSettings:
        """The settings with the client's secret as it is now."""
        if (launch := await self._launch.with_secrets()) is not self._launch:
            self._launch, self._settings = launch, self._settings_of(launch)
        return self._settings

    async def _exchange(self, _: object) -> Mapping[str, str]:
        assert self._person and self._person.token
        # After a refusal the SDK would wait, even once the person is back with a new token.
        if isinstance(end := self._person.principal.claims.get("exp"), int | float):
            if end < time.time():
                raise AuthorizationRequiredError("the caller's token has expired. Sign in again")
        return {
            "grant_type": _EXCHANGE,
            "subject_token": self._person.token,
            "subject_token_type": _ACCESS_TOKEN,
            "requested_token_type": _ACCESS_TOKEN,
        }

    async def check(self, request: httpx2.Request) -> None:
        """Note each token as it is sent, since the masker keeps only so many."""
        token = request.headers.get("authorization", "").removeprefix("Bearer ")
        if self._person and token == self._person.token:
            raise OAuthError("its issuer gave the caller's own token back", reason="invalid_value")
        masking.remember(token, sure=True)

    async def explained(self, error: OAuthError) -> HostcoreError:
        launch = self._launch
        if isinstance(error.__cause__, HostcoreError):
            return error.__cause__
        if "invalid_client" in str(error):
            await launch.with_secrets(refused=True)
        reason = reason_of(error, launch)
        if (
            isinstance(error, AuthorizationRequiredError)
            and error.response is not None
            and error.challenge
        ):
            reason = f"it refused the token from {one_line(self._issuer)}"
        said = f"The MCP server {launch.name!r} could not be authorised: {reason}."
        said = masking.masked(said, [self._person.token] if self._person else [], "***")
        return McpError(launch.masked(f"{said} Check {launch.key}.oauth."))
