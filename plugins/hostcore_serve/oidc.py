"""An OpenID provider's access tokens: checking one, and reading who it is for."""

from __future__ import annotations

import time
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import jwt

from hostcore import HostcoreError, Principal

from .identity import Identity, KnownIdentities, NotAdmittedError
from .identity_settings import expanded, words
from .issuer import RETRY_SECONDS, IssuerKeys, is_protected

if TYPE_CHECKING:
    from hostcore import Env

MAX_REMEMBERED = 20_000

_ALGORITHMS = [f"{family}{bits}" for family in ("RS", "PS", "ES") for bits in (256, 384, 512)]
_ALGORITHMS += ["EdDSA"]
_SKEW_SECONDS = 30
_EXPIRED = "The token has expired."
_FAULTS: dict[type[Exception], str] = {
    jwt.ExpiredSignatureError: _EXPIRED,
    jwt.ImmatureSignatureError: "The token is not valid yet.",
    jwt.InvalidAudienceError: "The token is for another audience.",
    jwt.MissingRequiredClaimError: "The token lacks one of the claims aud, exp and sub.",
}
_MALFORMED = "The token is not a well-formed JWT."


def _invalid(reason: str) -> NotAdmittedError:
    return NotAdmittedError(401, reason, "invalid_token")


class AccessTokens:
    """The checker of one issuer's tokens for this server. It checks each token once."""

    def __init__(self, env: Env, identities: KnownIdentities, issuer: str, url: str) -> None:
        for key, address in (("serve.oidc.issuer", issuer), ("serve.url", url)):
            if not is_protected(address):
                raise HostcoreError(f"{key} must start with https://, unless it is on loopback.")
        setting = env.settings_store.get
        # Clients add a slash to a bare host, or drop one.
        bare = url.rstrip("/")
        audience = expanded(env, "serve.oidc.audience") or [bare, f"{bare}/"]
        self._audience = [audience] if isinstance(audience, str) else list(audience)
        self._scopes = set(words(setting("serve.oidc.scopes")))
        self._groups_claim = setting("serve.oidc.groups_claim") or "groups"
        self._issuer = issuer
        self._identities = identities
        self._checked: OrderedDict[str, Identity] = OrderedDict()
        self.keys = IssuerKeys(
            env, issuer, expanded(env, "serve.oidc.jwks_url"), self._checked.clear
        )

    async def identify(self, token: str) -> Identity:
        """Whose token this is, or raise `NotAdmittedError`."""
        identity = self._checked.get(token) or await self._check(token)
        if time.time() >= identity.expires:
            raise _invalid(_EXPIRED)
        return identity

    async def _check(self, token: str) -> Identity:
        try:
            header, claims = await self._verified(token)
            expires = float(claims["exp"])
        except (jwt.PyJWTError, ValueError, TypeError, OverflowError, RecursionError) as error:
            raise _invalid(_FAULTS.get(type(error), _MALFORMED)) from None
        if not _is_access_token(header, claims):
            raise _invalid("This is not a bearer access token. An ID token will not do.")
        if not (isinstance(claims["sub"], str) and claims["sub"]):
            raise _invalid("The token names nobody in sub.")
        if self._scopes - {*words(claims.get("scope")), *words(claims.get("scp"))}:
            raise NotAdmittedError(403, "The token lacks a required scope.", "insufficient_scope")
        principal = Principal(claims["sub"], _groups(claims, self._groups_claim), claims)
        identity = self._checked[token] = self._identities.add(principal, token, expires)
        while self._checked and (
            len(self._checked) > MAX_REMEMBERED
            or next(iter(self._checked.values())).expires <= time.time()
        ):
            self._checked.popitem(last=False)
        return identity

    async def _verified(self, token: str) -> tuple[dict[str, Any], dict[str, Any]]:
        unverified = jwt.decode_complete(token, options={"verify_signature": False})
        header = unverified["header"]
        # These two first, since no key could make up for them.
        if header.get("alg") not in _ALGORITHMS:
            raise _invalid("The token is not signed with a public-key algorithm.")
        if unverified["payload"].get("iss") != self._issuer:
            raise _invalid("The token is from another issuer.")
        kid = header.get("kid")
        if claims := self._decoded(token, kid):
            return header, claims
        if not (kid and any(key.key_id == kid for key in self.keys.known)):
            await self.keys.read_again()
            if claims := self._decoded(token, kid):
                return header, claims
            if self.keys.fault:
                reason = f"The issuer's keys cannot be read. Try again in {RETRY_SECONDS} s."
                raise NotAdmittedError(503, reason, headers={"Retry-After": str(RETRY_SECONDS)})
        raise _invalid("The token is not signed by a key of the issuer.")

    def _decoded(self, token: str, kid: str | None) -> dict[str, Any] | None:
        """The token's claims, or None if no known key has signed it."""
        for key in self.keys.known:
            if kid is None or key.key_id in (kid, None):
                with suppress(jwt.InvalidSignatureError, jwt.InvalidAlgorithmError):
                    return jwt.decode(
                        token,
                        key,
                        _ALGORITHMS,
                        {"require": ["aud", "exp", "sub"]},
                        audience=self._audience,
                        issuer=self._issuer,
                        leeway=_SKEW_SECONDS,
                    )
        return None


def _is_access_token(header: Mapping[str, Any], claims: Mapping[str, Any]) -> bool:
    """An issuer signs other things too, and where the audience is a client's id they have that."""
    if isinstance(bound := claims.get("cnf"), dict) and "jkt" in bound:
        return False  # It counts only with a DPoP proof.
    kind = str(header.get("typ", "jwt")).lower().removeprefix("application/")
    if kind not in ("jwt", "jose"):
        return kind == "at+jwt"
    if stated := claims.get("token_use") or claims.get("typ"):  # By Cognito, and by Keycloak.
        return str(stated).lower() in ("access", "access_token", "bearer")
    return not claims.keys() & {"nonce", "at_hash", "c_hash", "events"}


def _groups(claims: Mapping[str, Any], name: str | Sequence[str]) -> tuple[str, ...]:
    """The groups in a claim. Rules may deny by group, so groups that cannot be read refuse."""
    path = name if not isinstance(name, str) else [name] if name in claims else name.split(".")
    elsewhere = claims.get("_claim_names")
    is_cut = isinstance(elsewhere, dict) and path[0] in elsewhere
    if path[0] not in claims and (is_cut or (path[0] == "groups" and claims.get("hasgroups"))):
        raise NotAdmittedError(
            403, "The issuer left your groups out of the token. Have it send fewer, or roles."
        )
    value: Any = claims
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    if name in ("scope", "scp"):
        return tuple(words(value))
    groups = value if isinstance(value, list | dict) else [] if value in (None, "") else [value]
    if not all(type(group) in (str, int) for group in groups):
        raise NotAdmittedError(
            403, "The token's groups are not names. Have serve.oidc.groups_claim corrected."
        )
    return tuple(map(str, groups))
