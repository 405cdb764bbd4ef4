"""An issuer whose keys and faults a test chooses, and a server that takes its tokens."""

import asyncio
import json
import time
from contextlib import asynccontextmanager
from functools import cache
from types import SimpleNamespace

import jwt
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from starlette.responses import JSONResponse, Response

from hostcore import Env
from support.mcp_servers import listening

URL = "https://mcp.example.com/mcp"
_MAKERS = {
    "RS": lambda: rsa.generate_private_key(65537, 2048),
    "ES": lambda: ec.generate_private_key(ec.SECP256R1()),
    "Ed": ed25519.Ed25519PrivateKey.generate,
}


_loaded = cache(jwt.PyJWK.from_json)


@cache
def private_key(kid, algorithm="ES256"):
    return _MAKERS[algorithm[:2]]()


def public_jwk(kid, algorithm="ES256"):
    key = private_key(kid, algorithm).public_key()
    return {**jwt.get_algorithm_by_name(algorithm).to_jwk(key, as_dict=True), "kid": kid}


class Issuer:
    """An ASGI application. `reads` counts the requests for its keys, which wait for `answers`."""

    def __init__(self):
        self.url, self.keys, self.reads, self.is_down = "", [public_jwk("first")], 0, False
        self.metadata_path, self.metadata = "/.well-known/openid-configuration", {}
        self.answers = asyncio.Event()
        self.answers.set()

    async def __call__(self, scope, receive, send):
        if scope["type"] != "http":
            return
        reply = Response(status_code=404)
        if scope["path"] == self.metadata_path:
            own = {"issuer": self.url, "jwks_uri": f"{self.url}/keys"}
            reply = JSONResponse({**own, **self.metadata})
        elif scope["path"] == "/keys":
            self.reads += 1
            await self.answers.wait()
            reply = JSONResponse({"keys": self.keys})
        await (Response(status_code=502) if self.is_down else reply)(scope, receive, send)

    def claims(self, sub="alice", **claims):
        """A claim that is None is left out."""
        usual = {"iss": self.url, "aud": URL, "sub": sub, "exp": int(time.time()) + 600}
        return {name: value for name, value in {**usual, **claims}.items() if value is not None}

    def token(self, sub="alice", kid="first", algorithm="ES256", header=None, **claims):
        fields = {k: v for k, v in {"kid": kid, **(header or {})}.items() if v is not None}
        jwk = jwt.get_algorithm_by_name(algorithm).to_jwk(private_key(kid, algorithm), as_dict=True)
        return jwt.encode(self.claims(sub, **claims), _loaded(json.dumps(jwk)), algorithm, fields)


@asynccontextmanager
async def running_issuer():
    issuer = Issuer()
    async with listening(issuer) as issuer.url:
        try:
            yield issuer
        finally:
            issuer.answers.set()


def oidc_settings(issuer, url=URL, **oidc):
    return {"serve": {"url": url, "oidc": {"issuer": issuer, **oidc}}}


@asynccontextmanager
async def gateway(sandbox, issuer, stateless=False, settings=None, plugins=(), **oidc):
    """`at(token)` and `of(person, **claims)` give what `support.serving` takes for a listener."""
    settings = {**oidc_settings(issuer.url, **oidc), **(settings or {})}
    async with Env.open(sandbox.project, settings=settings, plugins=plugins) as env:
        url = (await env.mcp_serve(stateless=stateless)).url

        def at(token):
            return SimpleNamespace(url=url, headers={"Authorization": f"Bearer {token}"})

        def of(person, **claims):
            return at(issuer.token(person, **claims))

        yield SimpleNamespace(env=env, url=url, at=at, of=of)
