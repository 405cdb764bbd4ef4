"""The official client signs in by itself at a real OpenID provider."""

import json

import pytest

from hostcore import ToolContext
from support import free_port
from support.activity import written
from support.gateway import oidc_settings
from support.oidc_provider import provider, signed_in
from support.serving import both_revisions, text_of


@pytest.fixture(scope="module")
def issuer():
    with provider() as url:
        yield url


async def who(context: ToolContext):
    return [context.principal.id, *context.principal.groups]


@both_revisions
async def test_two_people_sign_in_knowing_only_the_url(sandbox, issuer, mode):
    url = f"http://127.0.0.1:{(port := free_port())}/mcp"
    async with sandbox.open(settings=oidc_settings(issuer, url, scopes="mcp")) as env:
        env.tool_add("who", who)
        await env.mcp_serve(port=port)
        for person, group in (("alice", "engineering"), ("bob", "support")):
            async with signed_in(url, person, mode) as client:
                assert json.loads(await text_of(client, "who")) == [person, group]
    assert [record["principal"] for record in written(sandbox)] == [
        {"id": "alice", "groups": ["engineering"]},
        {"id": "bob", "groups": ["support"]},
    ]
