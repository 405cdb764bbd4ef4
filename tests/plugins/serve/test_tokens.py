"""Which access tokens a server with OIDC takes, and what it tells the other clients."""

import asyncio
import hashlib
import hmac
import json
import random
import time

import httpx2
import jwt
import pytest
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from jwt.utils import base64url_encode

from hostcore import HostcoreError, ToolContext, tool
from hostcore_hookspecs.api.serve import Identities
from support import eventually
from support.gateway import URL, gateway, oidc_settings, private_key, public_jwk, running_issuer
from support.mcp_servers import listening
from support.plugins import plugin
from support.serving import bare_client, message, post, routing

METADATA = "https://mcp.example.com/.well-known/oauth-protected-resource/mcp"
WHO = message("tools/call", name="who")


@tool(safe=True)
async def who(context: ToolContext) -> list:
    """Say who asks."""
    return [context.principal.id, list(context.principal.groups)]


@pytest.fixture
async def issuer():
    async with running_issuer() as issuer:
        yield issuer


@pytest.fixture
def serving(sandbox, issuer):
    return lambda **options: gateway(sandbox, issuer, plugins=[plugin(tools=[who])], **options)


async def seen_as(client, **headers):
    """Who the tool takes the client for, or the status of the refusal."""
    reply = await post(client, WHO, **headers)
    if reply.status_code != 200:
        return reply.status_code
    return json.loads(reply.json()["result"]["content"][0]["text"])


def unsigned(header, claims):
    return b".".join(base64url_encode(json.dumps(part).encode()) for part in (header, claims))


async def test_a_client_is_told_where_to_sign_in(serving, issuer):
    async with serving(scopes="mcp tools") as server, httpx2.AsyncClient(verify=False) as http:
        reply = await http.post(server.url, json=WHO, params={"access_token": issuer.token()})
        assert reply.status_code == 401
        challenge = f'Bearer resource_metadata="{METADATA}", scope="mcp tools"'
        assert reply.headers["WWW-Authenticate"] == challenge
        where = server.url.replace("/mcp", "/.well-known/oauth-protected-resource")
        for address in (where, f"{where}/mcp"):
            assert (await http.get(address)).json() == {
                "resource": URL,
                "authorization_servers": [issuer.url],
                "bearer_methods_supported": ["header"],
                "scopes_supported": ["mcp", "tools"],
            }
        assert (await http.get(f"{where}/other")).status_code == 404
        short = await post(server.of("alice", scope="mcp"), WHO)
        assert short.status_code == 403
        assert short.headers["WWW-Authenticate"].startswith('Bearer error="insufficient_scope"')
        assert short.headers["WWW-Authenticate"].endswith(challenge.removeprefix("Bearer"))
        for claims in ({"scope": "tools x mcp"}, {"scp": ["mcp", "tools"]}):
            assert await seen_as(server.of("alice", **claims)) == ["alice", []]


async def test_a_paths_final_slash_stays_in_the_metadatas_url(serving):
    async with serving(url=f"{URL}/") as server, httpx2.AsyncClient(verify=False) as http:
        challenge = (await http.post(server.url, json=WHO)).headers["WWW-Authenticate"]
        assert challenge == f'Bearer resource_metadata="{METADATA}/"'
        where = server.url.replace("/mcp", "/.well-known/oauth-protected-resource/mcp/")
        assert (await http.get(where)).json()["resource"] == f"{URL}/"


async def test_bad_tokens_get_401_and_the_reason(serving, issuer):
    issuer.keys.append(public_jwk("rsa", "RS256"))
    issuer.keys.append({"kty": "oct", "kid": "shared", "k": base64url_encode(b"k" * 32).decode()})
    public = private_key("rsa", "RS256").public_key()
    pem = public.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)
    confused = unsigned({"alg": "HS256", "kid": "rsa"}, issuer.claims())
    confused += b"." + base64url_encode(hmac.digest(pem, confused, hashlib.sha256))
    head, _, signature = issuer.token().split(".")
    now, token = int(time.time()), issuer.token
    bad = [
        ("expired", token(exp=now - 1)),
        ("expired", token(exp=now - 3600)),
        ("not valid yet", token(nbf=now + 60)),
        ("lacks", token(exp=None)),
        ("lacks", token(aud=None)),
        ("lacks", token(sub=None)),
        ("nobody", token(sub="")),
        ("well-formed", token(exp="soon")),
        ("well-formed", token(exp=float("inf"))),
        ("well-formed", "the-shared-token"),
        ("audience", token(aud="https://other.example.com/mcp")),
        ("audience", token(aud=f"{URL}/more")),
        ("audience", token(aud="https://mcp.example.com")),
        ("another issuer", token(iss=f"{issuer.url}/")),
        ("another issuer", token(iss=None)),
        ("algorithm", unsigned({"alg": "none", "kid": "first"}, issuer.claims()).decode() + "."),
        ("algorithm", confused.decode()),
        (
            "algorithm",
            jwt.encode(issuer.claims(), jwt.PyJWK(issuer.keys[-1]), "HS256", {"kid": "shared"}),
        ),
        ("not signed by", token(kid="stranger", header={"kid": "first"})),
        ("not signed by", token(kid="stranger", header={"jwk": public_jwk("stranger")})),
        ("not signed by", token(header={"kid": "rsa"})),
        ("not signed by", f"{head}.{token('bob').split('.')[1]}.{signature}"),
        ("ID token", token(nonce="n")),
        ("ID token", token(at_hash="h")),
        ("ID token", token(typ="ID")),
        ("ID token", token(token_use="id")),
        ("ID token", token(header={"typ": "logout+jwt"})),
        ("bearer", token(header={"typ": "at+jwt"}, cnf={"jkt": "thumbprint"})),
    ]
    async with serving() as server:
        for reason, given in bad:
            reply = await post(server.at(given), WHO)
            assert (reply.status_code, reason in reply.text) == (401, True), (reason, reply.text)
            challenge = reply.headers["WWW-Authenticate"]
            assert 'error="invalid_token"' in challenge and METADATA in challenge


async def test_a_damaged_token_is_never_an_error_or_another_person(serving, issuer):
    chance, token = random.Random(7), issuer.token()
    head, body, signature = token.split(".")
    given = []
    for _ in range(60):
        at = chance.randrange(len(head) + len(body))
        given.append(token[:at] + chance.choice(["", "..", "==", "AA", "%!"]) + token[at + 1 :])
    for odd in (None, 1, [], {}, ["ES256"], "\ud800"):
        for name in ("alg", "kid", "crit", "b64"):
            start = unsigned({"alg": "ES256", "kid": "first", name: odd}, issuer.claims())
            given.append(f"{start.decode()}.{signature}")
        given.append(f"{unsigned(odd, odd).decode()}.{signature}")
    async with serving() as server, bare_client(server.at(""), **routing(WHO)) as http:
        for text in given:
            headers = {"Authorization": f"Bearer {text}"}
            assert (await http.post(server.url, json=WHO, headers=headers)).status_code == 401, text


async def test_tokens_as_real_providers_make_them(serving, issuer):
    issuer.keys += ["junk", {"kty": "?"}, public_jwk("rsa", "RS256"), public_jwk("ed", "EdDSA")]
    good = [
        {"kid": "rsa", "algorithm": "RS256", "header": {"typ": "at+jwt"}},
        {"kid": "ed", "algorithm": "EdDSA"},
        {"kid": "ed", "algorithm": "EdDSA", "header": {"kid": None}},
        {"aud": ["account", f"{URL}/"]},
        {"typ": "Bearer", "nonce": "n"},
        {"iat": int(time.time()) + 10, "nbf": int(time.time()) + 10},
    ]
    async with serving() as server:
        for fields in good:
            assert await seen_as(server.of("alice", **fields)) == ["alice", []], fields
    async with serving(audience="api://hostcore") as server:
        assert await seen_as(server.of("alice", aud="api://hostcore")) == ["alice", []]
        assert await seen_as(server.of("alice")) == 401


@pytest.mark.parametrize(
    "name, cases",
    [
        (
            "groups",
            [
                ({"groups": ["a", "b c", 7]}, ["a", "b c", "7"]),
                ({"groups": "not admins"}, ["not admins"]),
                ({"groups": {"admin": {"1": "acme"}}}, ["admin"]),
                ({"groups": [{"name": "a"}]}, 403),
                ({"_claim_names": {"groups": "src1"}}, 403),
                ({"hasgroups": True}, 403),
            ],
        ),
        ("realm.roles", [({"realm": {"roles": ["a"]}}, ["a"]), ({"groups": ["a"]}, [])]),
        ("https://acme.example/roles", [({"https://acme.example/roles": ["a"]}, ["a"])]),
        (["access", "my.app"], [({"access": {"my.app": ["a"]}}, ["a"])]),
        ("scope", [({"scope": "a b"}, ["a", "b"])]),
    ],
)
async def test_groups(serving, name, cases):
    async with serving(groups_claim=name) as server:
        for claims, groups in cases:
            expected = groups if groups == 403 else ["alice", groups]
            assert await seen_as(server.of("alice", **claims)) == expected


async def test_a_token_is_checked_once_and_only_while_it_lasts(serving, monkeypatch):
    checks, decode = [], jwt.decode
    monkeypatch.setattr("jwt.decode", lambda *a, **k: checks.append(1) or decode(*a, **k))
    monkeypatch.setattr("hostcore_serve.oidc.MAX_REMEMBERED", 2)
    async with serving() as server:
        alice, bob, cy = map(server.of, ("alice", "bob", "cy"))
        for client, count in ((alice, 1), (alice, 1), (bob, 2), (cy, 3), (bob, 3), (alice, 4)):
            assert await seen_as(client) != 401
            assert len(checks) == count
        later = time.time() + 601
        monkeypatch.setattr("hostcore_serve.oidc.time", type("", (), {"time": lambda: later}))
        assert await seen_as(alice) == 401


async def test_a_new_key_is_fetched_at_a_bounded_rate_and_delays_nobody_else(serving, issuer):
    async with serving() as server:
        old = server.of("alice")
        assert await seen_as(old) == ["alice", []]
        issuer.keys = [public_jwk("second")]
        issuer.answers.clear()
        waiting = asyncio.gather(*(seen_as(server.of("bob", kid="second")) for _ in range(3)))
        await eventually(lambda: issuer.reads == 2)
        assert await seen_as(server.of("cy")) == ["cy", []]
        issuer.answers.set()
        assert await waiting == [["bob", []]] * 3
        assert await seen_as(old) == 401
        for number in range(20):
            assert await seen_as(server.of("eve", header={"kid": f"guess{number}"})) == 401
        assert issuer.reads <= 3


async def test_a_withdrawn_key_stops_working_unprompted(serving, issuer, monkeypatch):
    monkeypatch.setattr("hostcore_serve.issuer.REFRESH_SECONDS", 0.05)
    async with serving() as server:
        assert await seen_as(alice := server.of("alice")) == ["alice", []]
        issuer.keys, reads = [], issuer.reads
        await eventually(lambda: issuer.reads > reads + 1)
        assert await seen_as(alice) == 401


async def test_an_outage_costs_only_those_whose_key_is_unknown(serving, issuer, monkeypatch):
    for pause in ("REFRESH_SECONDS", "RETRY_SECONDS"):
        monkeypatch.setattr(f"hostcore_serve.issuer.{pause}", 0.05)
    issuer.is_down = True
    async with serving() as server, httpx2.AsyncClient(verify=False) as http:
        readiness = server.url.replace("/mcp", "/readyz")
        reply = await post(server.of("alice"), WHO)
        assert (reply.status_code, reply.headers["Retry-After"].isdigit()) == (503, True)
        assert "WWW-Authenticate" not in reply.headers
        assert await seen_as(server.of("alice", iss="https://other.example.com")) == 401
        assert (await http.get(readiness)).status_code == 503
        issuer.is_down = False
        await eventually(lambda: issuer.reads > 1)
        issuer.is_down = True
        await asyncio.sleep(0.2)
        assert await seen_as(server.of("bob")) == ["bob", []]
        assert await seen_as(server.of("bob", kid="second")) == 503
        assert (await http.get(readiness)).status_code == 200


async def test_finding_the_keys(serving, issuer, caplog):
    issuer.metadata_path = "/.well-known/oauth-authorization-server"
    async with serving() as server:
        assert await seen_as(server.of("alice")) == ["alice", []]
    issuer.metadata = {"issuer": f"{issuer.url}/"}
    async with serving() as server:
        assert await seen_as(server.of("alice")) == 503
    assert f"calls itself '{issuer.url}/', so set serve.oidc.issuer" in caplog.text
    async with serving(jwks_url=f"{issuer.url}/keys") as server:
        assert await seen_as(server.of("alice")) == ["alice", []]
    issuer.metadata = {"jwks_uri": "file:///keys.json"}
    async with serving() as server:
        assert await seen_as(server.of("alice")) == 503
    assert "no https:// jwks_uri" in caplog.text


async def test_the_shared_token_is_refused(serving):
    async with serving() as server:
        assert (await server.env.mcp_serve()).headers == {}
        async with listening(server.env.mcp_app(token="shared")) as origin:
            client = server.at("shared")
            client.url = f"{origin}/mcp"
            assert await seen_as(client) == 401


async def test_behind_a_proxy(sandbox, issuer):
    url = "https://MCP.example.com:8443/tools/v1"
    async with gateway(sandbox, issuer, plugins=[plugin(tools=[who])], url=url) as server:
        alice = server.of("alice", aud=url)
        for alice.url in (server.url, server.url.replace("/mcp", "/tools/v1")):
            for host in ("mcp.example.com:8443", "mcp.example.com"):
                origin = "https://mcp.example.com:8443"
                assert await seen_as(alice, Host=host, Origin=origin) == ["alice", []]
        assert await seen_as(alice, Host="other.example.com") == 421
        assert await seen_as(alice, Origin="http://mcp.example.com:8443") == 403


@pytest.mark.parametrize(
    "settings, advice",
    [
        ({"serve": {"oidc": {"issuer": "http://127.0.0.1:1"}}}, "needs serve.url"),
        ({"serve": {"url": URL, "oidc": {"scopes": "mcp"}}}, "not serve.oidc.issuer"),
        (oidc_settings("http://id.invalid"), "serve.oidc.issuer must start with https://"),
        (oidc_settings("http://127.0.0.1:1", "http://a.invalid"), "serve.url must start with"),
        (oidc_settings("${NO_ISSUER}"), "NO_ISSUER"),
        (oidc_settings("${NO_ISSUER:-}"), "serve.oidc.issuer is not .* once it is filled in"),
        (oidc_settings("http://127.0.0.1:1", audience=["${NONE:-}"]), "audience is empty"),
    ],
)
async def test_settings_that_cannot_work_stop_the_server(sandbox, settings, advice):
    async with sandbox.open(settings=settings) as env:
        with pytest.raises(HostcoreError, match=advice):
            await env.mcp_serve()


async def test_the_urls_and_the_audience_take_placeholders(sandbox, issuer, monkeypatch):
    for name, value in {"ISSUER": issuer.url, "SITE": "mcp.example.com", "API": "api"}.items():
        monkeypatch.setenv(name, value)
    others = {"audience": ["${API}"], "jwks_url": "${ISSUER}/keys"}
    settings = oidc_settings("${ISSUER}", "https://${SITE}/mcp", **others)
    async with gateway(sandbox, issuer, settings=settings, plugins=[plugin(tools=[who])]) as server:
        assert await seen_as(server.of("alice", aud="api"), Host="mcp.example.com") == ["alice", []]


@pytest.mark.parametrize("own", [True, "text", {"port": 1}])
async def test_a_users_own_serve_setting_changes_nothing(sandbox, own):
    sandbox.write("user/settings.yaml", json.dumps({"serve": own}))
    async with sandbox.open(plugins=[plugin(tools=[who])]) as env:
        assert isinstance(await seen_as(await env.mcp_serve()), list)


async def test_a_project_cannot_choose_the_issuer(sandbox, issuer):
    sandbox.write("project/.hostcore/settings.yaml", json.dumps(oidc_settings(issuer.url)))
    async with sandbox.open(plugins=[plugin(tools=[who])]) as env:
        listener = await env.mcp_serve()
        assert await seen_as(listener, Authorization=f"Bearer {issuer.token()}") == 401
        assert isinstance(await seen_as(listener), list)


async def test_the_token_is_for_exchange_alone(serving, issuer):
    token, seen = issuer.token(email="alice@example.com"), {}

    async def inner(context: ToolContext):
        people, principal = context.env.service(Identities), context.principal
        seen.update(own=people.subject_token(principal), email=principal.claims["email"])
        seen.update(copy=people.subject_token(principal._replace()))
        return "done"

    async def outer(context: ToolContext):
        request = context.extra["mcp_caller"].current.request
        assert token not in repr([context, context.principal, request.scope])
        return await context.env.tool_call("inner")

    async with serving() as server:
        server.env.tool_add("inner", inner)
        server.env.tool_add("outer", outer)
        reply = await post(server.at(token), message("tools/call", name="outer"))
    assert not reply.json()["result"]["isError"], reply.text
    assert seen == {"own": token, "copy": None, "email": "alice@example.com"}
