"""Who may use an application over HTTP, and how a client learns where to sign in."""

from __future__ import annotations

import hmac
import json
import logging
from typing import TYPE_CHECKING, Any, cast
from urllib.parse import urlsplit

from starlette.authentication import AuthenticationError
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response

from hostcore import HostcoreError, McpMembers, Principal, http, threads
from hostcore_hookspecs.api.gateways import gateways
from hostcore_hookspecs.api.serve import Authenticate, Identities

from .identity import Identity, KnownIdentities, NotAdmittedError
from .identity_settings import SETTINGS, expanded, words

if TYPE_CHECKING:
    from starlette.types import Receive, Scope

    from hostcore import Env

    from .oidc import AccessTokens

_METADATA = "/.well-known/oauth-protected-resource"
_PUBLIC = {"Access-Control-Allow-Origin": "*", "Access-Control-Allow-Headers": "*"}
_SEND_THE_TOKEN = "Send this server's token in the header `Authorization: Bearer TOKEN`."
_SIGN_IN = "Sign in, and send the access token in the header `Authorization: Bearer TOKEN`."

log = logging.getLogger("hostcore")


class Authentication:
    """One application's scheme: the program's `authenticate`, else OIDC, else the shared token."""

    def __init__(
        self, env: Env, token: str | None, authenticate: Authenticate | None, path: str
    ) -> None:
        setting = env.settings_store.get
        issuer, url = expanded(env, "serve.oidc.issuer"), expanded(env, "serve.url")
        _check_complete(env, issuer, url, bool(token or authenticate))
        self.url: str | None = url
        self.paths = {path.rstrip("/"), *([urlsplit(url).path.rstrip("/")] if url else ())}
        self.shared_token = None if issuer or authenticate else token
        self._authenticate = authenticate
        self._identities = cast(KnownIdentities, env.service(Identities))
        self._tokens: AccessTokens | None = None
        self._challenge: dict[str, str] = {}
        self._metadata: dict[str, Any] = {}
        if not self.shared_token:
            _check_logins(env)
            gateways.add(env)
        if not issuer:
            return
        own = urlsplit(url).path  # RFC 9728 drops a final slash only after the host.
        where = http.origin_of(url) + _METADATA + (own if own != "/" else "")
        self._challenge = {"resource_metadata": where}
        self._metadata = {
            "resource": url,
            "authorization_servers": [issuer],
            "bearer_methods_supported": ["header"],
        }
        if scopes := words(setting("serve.oidc.scopes")):
            self._challenge["scope"] = " ".join(scopes)
            self._metadata["scopes_supported"] = scopes
        if not authenticate:
            from .oidc import AccessTokens

            self._tokens = AccessTokens(env, self._identities, issuer, url)

    async def is_ready(self) -> bool:
        """Whether anybody can be admitted, which with OIDC takes the issuer's keys."""
        if self._tokens and not self._tokens.keys.known:
            await self._tokens.keys.read_again()
            return bool(self._tokens.keys.known)
        return True

    def metadata(self, path: str, method: str) -> Response | None:
        """The reply to a request for the protected-resource metadata (RFC 9728), if it is one."""
        _, found, rest = path.partition(_METADATA)
        if not (self._metadata and found and rest.rstrip("/") in ("", *self.paths)):
            return None
        if method in ("GET", "HEAD"):
            return JSONResponse(self._metadata, headers=_PUBLIC)
        return Response(None, 204 if method == "OPTIONS" else 405, {**_PUBLIC, "Allow": "GET"})

    async def identify(self, scope: Scope, header: bytes, receive: Receive) -> Identity | None:
        """Who a request is from, or None for the shared token. Raises `NotAdmittedError`."""
        scheme, _, token = header.partition(b" ")
        token = token.strip() if scheme.lower() == b"bearer" else b""
        if self._authenticate:
            principal = await self._ask(self._authenticate, Request(scope, receive))
            return self._identities.add(principal, token.decode("latin-1") or None)
        if self._tokens:
            if not token:
                raise NotAdmittedError(401, _SIGN_IN)
            return await self._tokens.identify(token.decode("latin-1"))
        if not (token and hmac.compare_digest(token, (self.shared_token or "").encode())):
            raise NotAdmittedError(401, _SEND_THE_TOKEN)
        return None

    async def _ask(self, authenticate: Authenticate, request: Request) -> Principal:
        try:
            given = await threads.run(authenticate, request)
            if given is not None and given is not False:
                return _own_copy(given)
        except HTTPException as error:
            detail: object = error.detail  # FastAPI's may be any data.
            reason = detail if isinstance(detail, str) else json.dumps(detail, default=str)
            raise NotAdmittedError(error.status_code, reason, None, error.headers) from None
        except AuthenticationError as error:
            raise NotAdmittedError(401, str(error)) from None
        except Exception:
            log.exception("authenticate= failed, so a request was refused.")
            raise NotAdmittedError(500, "This server could not check who you are.") from None
        raise NotAdmittedError(401, "Sign in, and send your credentials with every request.")

    def refusal(self, error: NotAdmittedError) -> Response:
        """The reply to a request that is not admitted, with its challenge (RFC 6750)."""
        reply = PlainTextResponse(error.reason, error.status, error.headers)
        if error.status == 401 or error.code:
            fault = {"error": error.code, "error_description": error.reason} if error.code else {}
            fields = ", ".join(f'{k}="{v}"' for k, v in {**fault, **self._challenge}.items())
            reply.headers.setdefault("WWW-Authenticate", f"Bearer {fields}".strip())
        return reply

    def close(self) -> None:
        if self._tokens:
            self._tokens.keys.close()


def _check_complete(env: Env, issuer: str | None, url: str | None, has_other: bool) -> None:
    if issuer and not url:
        raise HostcoreError(
            "serve.oidc.issuer needs serve.url, the URL that clients use and that their tokens "
            "are for. Set it, as in `hostcore config set serve.url https://mcp.example.com/mcp`."
        )
    if not issuer:
        defaults = {setting.key: setting.default for setting in SETTINGS}
        for name, value in (env.settings_store.get("serve.oidc") or {}).items():
            if value and value != defaults.get(key := f"serve.oidc.{name}"):
                raise HostcoreError(f"{key} is set, but not serve.oidc.issuer. Set that, or none.")
    if not (issuer or has_other):
        raise HostcoreError("Give token= or authenticate=, or set serve.oidc.issuer.")


def _check_logins(env: Env) -> None:
    mcp, shared = env.service(McpMembers, None), env.settings_store.get("serve.shared_logins")
    for server in mcp.mcp_status() if mcp else ():
        if server.logged_in and server.state != "disabled" and server.name not in (shared or ()):
            raise HostcoreError(
                f"You are logged in to the MCP server {server.name!r}, so everybody would act as "
                "you there. Log out or disable it, or else name it in serve.shared_logins."
            )


def _own_copy(given: object) -> Principal:
    """A Principal for one request alone, since `Identities` goes by the object."""
    match given:
        case Principal(str(id), groups, claims) if id and not isinstance(groups, str):
            names = tuple(groups)
            if all(isinstance(name, str) for name in names):
                return Principal(id, names, dict(claims))
    raise TypeError(f"It gave a {type(given).__name__}, not Principal(id, [group, ...]) or None.")
