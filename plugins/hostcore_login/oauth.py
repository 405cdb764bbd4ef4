"""A provider's sign-in: authorization code with PKCE, and refreshing the token that it gives."""

from __future__ import annotations

import asyncio
import inspect
import secrets
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import urljoin

from oauthlib.common import add_params_to_uri  # type: ignore[import, unused-ignore]
from oauthlib.oauth2 import WebApplicationClient  # type: ignore[import, unused-ignore]

from hostcore import EndpointError, Endpoints, OAuth, OAuthFlows
from hostcore.tree import Tree

_VERIFIER_LENGTH = 64


async def signed_in(
    endpoints: Endpoints,
    flows: OAuthFlows,
    oauth: OAuth,
    url: str,
    open_url: Callable[[str], object],
) -> Tree:
    """Send the user to the issuer, and trade the code that comes back for a credential."""
    client = WebApplicationClient(oauth.client_id)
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
    token = auth["refresh_token"]
    client = WebApplicationClient(oauth.client_id)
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
            # Counted short, so that a token does not run out between its check and its use.
            auth["expires_at"] = int(time.time()) + lifetime - min(lifetime // 4, 60)
    return auth
