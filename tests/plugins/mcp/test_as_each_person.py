"""Servers that are given the caller: in headers, by an exchanged token, or by their own secret."""

import asyncio
import gc
import getpass
import json
import random
from urllib.parse import unquote

import psutil
import pytest
from mcp.shared.exceptions import MCPError
from mcp_types import PromptReference

from hostcore import HostcoreError, McpError, Principal, SettingsError, Tool, ToolContext
from support import eventually
from support.forge import composed
from support.gateway import gateway
from support.mcp_people import CLIENT, people_server
from support.mcp_servers import Fake, opened, supplied
from support.proxying import Upstream
from support.serving import both_revisions, connected, error_of, text_of, tool_names

NAMED = {"X-User": "${principal.id}"}
EXCHANGE = {"grant": "token_exchange", **CLIENT}


@pytest.fixture
async def up():
    async with people_server() as server:
        yield server


def serving(sandbox, up, **keys):
    return gateway(sandbox, up.issuer, settings={"mcp": {"s": {"url": up.url, **keys}}})


def of(person, *groups, **claims):
    return ToolContext(principal=Principal(person, groups, claims))


async def me(env, context=None, tool="s__me"):
    return json.loads((await env.tool_call(tool, {}, context)).text)


def files_with(sandbox, text):
    return [f for f in sandbox.root.rglob("*") if f.is_file() and text.encode() in f.read_bytes()]


@both_revisions
@pytest.mark.parametrize("keys", [{"headers": NAMED}, {"oauth": EXCHANGE}])
async def test_each_person_has_their_own_lists_and_their_token_stays_here(sandbox, mode, keys):
    events, tokens = [], []
    async with people_server(mode == "legacy") as up, serving(sandbox, up, **keys) as server:
        for event in ("TOOL_ADDED", "MCP_NOTIFIED"):
            server.env.on_event(event, events.append)
        for person, other in (("alice", "bob"), ("bob", "alice")):
            tokens.append(token := up.issuer.token(person))
            async with connected(server.at(token), mode) as client:
                assert f"Greetings, {person}" in client.instructions
                names = await tool_names(client)
                assert f"s__of_{person}" in names and f"s__of_{other}" not in names
                assert json.loads(await text_of(client, "s__me"))["who"] == person
                [prompt] = (await client.list_prompts()).prompts
                [resource] = (await client.list_resources()).resources
                assert (prompt.name, resource.uri) == (f"s__of_{person}", f"doc://{person}")
                assert (await client.read_resource(resource.uri)).contents[0].text == person
                asked = PromptReference(name=prompt.name), {"name": "a", "value": ""}
                assert (await client.complete(*asked)).completion.values == [person]
                with pytest.raises(MCPError, match="No tool") as caught:
                    await client.call_tool(f"s__of_{other}_")
                assert f"s__of_{other}" not in str(caught.value).partition(".")[2]
    assert not any(token in request for token in tokens for request in up.seen)
    assert "of_alice" not in repr(events) and not files_with(sandbox, "Greetings")
    assert not [file for token in up.issuer.issued for file in files_with(sandbox, token)]


async def test_a_persons_text_stays_text_in_a_header(sandbox, up, monkeypatch):
    monkeypatch.setenv("PRIVATE", "${principal.id}")
    headers = {
        **NAMED,
        "X-Groups": "${principal.groups}",
        "X-Role": "role=${principal.claims.realm.role};${principal.claims.https://a.b/c:-none}",
        "X-Text": "$${principal.id} ${PRIVATE}",
    }
    pieces = ["\r\n", ",", ";", " ", "%41", "${PRIVATE}", "${secret:a}", "é", '"', "\0", "a", "="]
    chance = random.Random(1)
    async with opened(sandbox, s={"url": up.url, "headers": headers}) as env:
        for _ in range(6):
            name, role, *groups = ("".join(chance.choices(pieces, k=6)) for _ in range(4))
            got = await me(env, of(name, *groups, realm={"role": role}))
            assert unquote(got["x-user"]) == name
            assert list(map(unquote, got["x-groups"].split(","))) == groups
            assert list(map(unquote, got["x-role"].split(";"))) == [f"role={role}", "none"]
            assert got["x-text"] == "${principal.id} ${principal.id}"
        with pytest.raises(SettingsError, match=r"needs the claim 'realm\.role'"):
            await me(env, of("alice"))
        for role in ("reader", "writer"):
            assert role in (await me(env, of("alice", realm={"role": role})))["x-role"]


async def test_a_caller_with_no_token_is_the_systems_user_or_is_told_why_not(sandbox, up):
    exchange = {"url": up.url, "oauth": {**EXCHANGE, "issuer": up.issuer.url}}
    async with opened(sandbox, s={"url": up.url, "headers": NAMED}, x=exchange) as env:
        assert (await me(env))["who"] == getpass.getuser()
        assert "s__of_alice" in await env.tools(context=of("alice"))
        assert f"s__of_{getpass.getuser()}" not in await env.tools(context=of("alice"))
        for context in (None, of("alice")):
            with pytest.raises(SettingsError, match="a caller who has signed in"):
                await me(env, context, "x__me")
    assert not up.issuer.grants


async def test_an_exchange_is_made_once_and_again_after_a_401(sandbox, up):
    oauth = {**EXCHANGE, "audience": "tracker", "scopes": ["read"]}
    async with serving(sandbox, up, oauth=oauth) as server:
        async with connected(server.at(token := up.issuer.token())) as client:
            for grants in (1, 2):
                said = await asyncio.gather(*(text_of(client, "s__me") for _ in range(5)))
                assert len(up.issuer.grants) == grants
                assert not any(issued in said[0] for issued in up.issuer.issued)
                up.issuer.issued.clear()
            with pytest.raises(SettingsError, match="signed in"):  # An equal id is not her.
                await me(server.env, of("alice"))
    grant = up.issuer.grants[0]
    assert grant["grant_type"] == "urn:ietf:params:oauth:grant-type:token-exchange"
    assert (grant["subject_token"], grant["audience"], grant["scope"]) == (token, "tracker", "read")


@pytest.mark.parametrize(("person", "why"), [("refused", "invalid_grant"), ("echoed", "own token")])
async def test_a_failed_exchange_costs_only_that_person(sandbox, up, person, why):
    token = up.issuer.token(person)
    async with serving(sandbox, up, oauth=EXCHANGE) as server:
        async with connected(server.at(token)) as client:
            assert "s__me" not in await tool_names(client)
            assert why in (said := await error_of(client, "s__me"))
        async with connected(server.of("alice")) as client:
            assert json.loads(await text_of(client, "s__me"))["who"] == "alice"
        assert token[:60] not in f"{said} {server.env.problems} {up.seen}"
    assert not files_with(sandbox, token[:60])


async def test_a_callers_token_goes_to_no_other_issuer(sandbox, up):
    oauth = {**EXCHANGE, "issuer": up.url}
    async with serving(sandbox, up, oauth=oauth) as server, connected(server.of("alice")) as client:
        assert "goes nowhere else" in await error_of(client, "s__me")
    assert not up.seen


async def test_a_service_account_has_one_token_until_it_expires(sandbox, up):
    file = sandbox.write("vault/client", CLIENT["client_secret"])
    oauth = {"grant": "client_credentials", "issuer": up.issuer.url, **CLIENT}
    entry = {"url": up.url, "headers": NAMED, "oauth": {**oauth, "client_secret": "${secret:c}"}}
    settings = {"mcp": {"s": entry}, "secrets": {"c": {"file": str(file)}}}
    async with sandbox.open(settings=settings) as env:
        got = await asyncio.gather(*(me(env, of(person)) for person in ("alice", "bob")))
        assert [(g["who"], g["x-user"]) for g in got] == [("bot", "alice"), ("bot", "bob")]
        assert [grant["grant_type"] for grant in up.issuer.grants] == ["client_credentials"]
        up.issuer.lifetime, up.issuer.secret = 1, "rotated-secret-456"
        up.issuer.issued.clear()
        file.write_text(up.issuer.secret)
        await me(env, of("alice"))
        grants = len(up.issuer.grants)
        await asyncio.sleep(1.1)
        assert (await me(env, of("alice")))["who"] == "bot" and len(up.issuer.grants) > grants
        assert not env.mcp_status()[0].logged_in
    assert not [file for token in up.issuer.issued for file in files_with(sandbox, token)]


async def test_a_person_whom_the_server_refuses_spoils_no_shared_token(sandbox, up):
    oauth = {"grant": "client_credentials", "issuer": up.issuer.url, **CLIENT}
    async with opened(sandbox, s={"url": up.url, "headers": NAMED, "oauth": oauth}) as env:
        for group in "abcde":
            with pytest.raises(McpError, match="could not be authorised"):
                await me(env, of("stranger", group))
            assert (await me(env, of("alice", group)))["who"] == "bot"


async def test_a_forged_tool_runs_its_steps_as_the_caller(sandbox, up):
    settings = {"mcp": {"s": {"url": up.url, "oauth": EXCHANGE}}, "forge": {"enabled": True}}
    async with gateway(sandbox, up.issuer, True, settings) as server:
        async with connected(server.of("alice")) as client:
            made = composed("made", [{"tool": "s__of_alice"}], {}, "alice")
            await text_of(client, "forge_tool", **made)
            assert "made" in await tool_names(client)
            assert "alice" in await text_of(client, "made")
        assert not server.env.problems


async def test_people_who_have_made_room_leave_nothing_in_memory(sandbox, up, monkeypatch):
    def is_gone():
        gc.collect()
        kept = [each for each in gc.get_objects() if type(each) in (Principal, Tool)]
        # Timers that the first call set hold its context.
        return not any(each[0] in ("nth1", "s__of_nth1") for each in kept)

    monkeypatch.setattr("hostcore_tools.catalog._MOST_ENTRIES", 3)
    monkeypatch.setattr("hostcore_mcp.tools._SHARED_LISTS", 2)
    async with opened(sandbox, s={"url": up.url, "headers": NAMED, "max_instances": 2}) as env:
        for number in range(6):
            await env.tool_call(f"s__of_nth{number}", {}, of(f"nth{number}"))
        await eventually(is_gone)


async def test_each_person_has_a_process_with_their_secret(sandbox):
    for person in ("alice", "bob", "carol"):
        sandbox.write(f"vault/{person}", person[:3])
    fake = Fake(sandbox)
    settings = {
        "mcp": {"s": fake.entry(env={"OWN": "${secret:own}"}, max_instances=2)},
        "secrets": {"own": {"file": f"{sandbox.root}/vault/${{principal}}"}},
    }
    async with sandbox.open(settings=settings) as env:
        with pytest.raises(HostcoreError, match="secret 'own'"):
            await me(env, of("dave"), "s__environment")
        for person in ("alice", "bob", "alice", "carol", "alice"):
            assert (await me(env, of(person), "s__environment"))["env"]["OWN"] == person[:3]
        await eventually(lambda: fake.count("end") == 1)
        assert fake.count("start") == 3


async def test_a_subscription_is_one_persons_and_keeps_their_instance(sandbox):
    heard, people = [], ("alice", "bob", "carol")
    entry = Upstream(sandbox).entry(env={"OWN": "${secret:own}"}, max_instances=2)
    own = {"command": ["/bin/echo", "${principal}"]}
    async with sandbox.open(settings={"mcp": {"s": entry}, "secrets": {"own": own}}) as env:
        await env.mcp_subscribe("s", "doc://a", heard.append, of("alice"))
        for person in reversed(people):
            touch = {"uri": f"doc://a/{person}", "anyway": True}
            await env.tool_call("s__touch", touch, of(person))
        await eventually(lambda: heard)
        assert heard == ["doc://a/alice"]


async def test_no_instance_is_stopped_in_mid_call(sandbox, up):
    async with opened(sandbox, s={"url": up.url, "headers": NAMED, "max_instances": 1}) as env:
        call = asyncio.create_task(me(env, of("alice"), "s__wait"))
        await up.waiting.wait()
        with pytest.raises(McpError, match="busy"):
            await me(env, of("bob"))
        up.go.set()
        assert (await call)["who"] == "alice"
        assert (await me(env, of("bob")))["who"] == "bob"


async def test_idle_peoples_connections_close(sandbox, up, monkeypatch):
    def sockets():
        port = int(up.url.rpartition(":")[2].removesuffix("/mcp"))
        return [c for c in psutil.Process().net_connections() if c.raddr and c.raddr.port == port]

    monkeypatch.setattr("hostcore_mcp.instances.IDLE_SECONDS", 0.3)
    monkeypatch.setattr("hostcore_mcp.instances._SWEEP_SECONDS", 0.1)
    async with opened(sandbox, s={"url": up.url, "headers": NAMED}) as env:
        await me(env, of("alice"))
        assert sockets()
        await eventually(lambda: not sockets())
        assert (await me(env, of("alice")))["who"] == "alice"


async def test_only_the_person_whose_list_changed_is_told(sandbox):
    heard = {"alice": [], "bob": []}

    def listening_as(person):
        async def hear(message):
            heard[person].append(message.method)

        return connected(server.of(person), "legacy", message_handler=hear)

    async with people_server(older=True) as up, serving(sandbox, up, headers=NAMED) as server:
        async with listening_as("alice") as alice, listening_as("bob") as bob:
            await asyncio.gather(tool_names(alice), tool_names(bob))
            await alice.call_tool("s__grow")
            await eventually(lambda: heard["alice"])
            assert "s__grown" in await tool_names(alice)
            assert "s__grown" not in await tool_names(bob)
            assert not heard["bob"]


async def test_a_persons_list_passes_through_pins(sandbox, up):
    sandbox.write(
        "user/settings.yaml", json.dumps({"mcp": {"s": {"url": up.url, "headers": NAMED}}})
    )
    pinned = await asyncio.to_thread(sandbox.run, "mcp", "pin", "s")
    assert pinned.returncode == 0, pinned.stderr
    async with sandbox.open() as env:
        names = await env.tools(context=of("alice"))
        assert "s__me" in names and "s__of_alice" not in names
        assert "Greetings" not in await env.mcp_instructions(context=of("alice"))
        with pytest.raises(HostcoreError, match="withheld"):
            await me(env, of("alice"), "s__of_alice")


@pytest.mark.parametrize(
    "keys", [{"headers": NAMED}, {"oauth": EXCHANGE}, {"oauth": {"grant": "client_credentials"}}]
)
async def test_a_project_can_name_none_of_it(sandbox, up, keys):
    servers = {"mcp": {"s": {"url": up.url, **keys}}}
    sandbox.write("project/.hostcore/settings.yaml", json.dumps(servers))
    trusted = await asyncio.to_thread(sandbox.run, "trust", "--yes")
    assert "server cannot use" in trusted.stdout + trusted.stderr
    async with sandbox.open() as env:
        assert not await supplied(env)
    assert not up.seen


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"headers": {"A": "${principal.name}"}}, "Write"),
        ({"url": "http://127.0.0.1:1/${principal.id}"}, "only in headers"),
        ({"oauth": {"grant": "client_credentials"}}, "needs an issuer"),
        ({"oauth": {"audience": "a"}}, "only with oauth.grant"),
        ({"oauth": EXCHANGE, "headers": {"Authorization": "a"}}, "Remove one"),
    ],
)
async def test_wrong_settings_say_what_to_write(sandbox, up, keys, said):
    async with opened(sandbox, s={"url": up.url, **keys}) as env:
        with pytest.raises(SettingsError, match=said):
            await me(env, of("alice"))
