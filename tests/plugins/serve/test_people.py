"""A server that tells people apart keeps what is one person's from the others."""

import asyncio
import json
import random
import threading
import time
from collections import Counter
from functools import partial
from types import SimpleNamespace

import pytest
from mcp import types
from mcp.shared.exceptions import MCPError
from starlette.applications import Starlette
from starlette.authentication import AuthenticationError
from starlette.exceptions import HTTPException
from starlette.routing import Mount

from hostcore import HostcoreError, Principal, ToolContext, hookimpl, tool
from hostcore_serve.asgi import create_app
from hostcore_serve.shares import FairTable
from support import eventually
from support.activity import written
from support.forge import doubler
from support.gateway import URL, gateway, oidc_settings, running_issuer
from support.mcp_servers import Fake, configure, listening
from support.plugins import plugin
from support.policies import write_policy
from support.proxying import Upstream
from support.serving import (
    bare_client,
    both_revisions,
    connected,
    error_of,
    handshake,
    message,
    older_message,
    post,
    routing,
    text_of,
    tool_names,
    write_skill,
)

pytestmark = pytest.mark.filterwarnings("ignore::mcp.shared.exceptions.MCPDeprecationWarning")

FORGE = {"forge": {"enabled": True}}
ASKING = {"elicitation": {"form": {}}}
COUNTER = """
from hostcore import ToolContext, tool

@tool(storage=True)
def visit(context: ToolContext) -> int:
    context.storage["visits"] = context.storage.get("visits", 0) + 1
    return context.storage["visits"]

@tool(safe=True)
def who(context: ToolContext) -> str:
    return " ".join([context.principal.id, *context.principal.groups])
"""


@tool(safe=True)
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@tool(safe=True)
async def greet(context: ToolContext) -> str:
    """Ask for a word."""
    return f"{context.principal.id} says {await context.ask('Word?')}"


@tool
async def order(context: ToolContext) -> str:
    """Ask for a dish."""
    return f"{context.principal.id} gets {await context.ask('Dish?')}"


@pytest.fixture
async def serving(sandbox):
    sandbox.write("user/tools/counter.py", COUNTER)
    async with running_issuer() as issuer:
        yield lambda *plugins, **options: gateway(
            sandbox, issuer, plugins=[plugin(tools=[add, greet, order]), *plugins], **options
        )


def text_in(reply):
    return reply.json()["result"]["content"][0]["text"]


async def older_call(http, url, session, name):
    return await http.post(url, json=older_message("tools/call", name=name), headers=session)


async def asked(client, name, word="tea"):
    """Call a tool that asks. Gives the message that answers it."""
    result = (await post(client, message("tools/call", ASKING, name=name))).json()["result"]
    answer = {"action": "accept", "content": {"answer": word}}
    answers = dict.fromkeys(result["inputRequests"], answer)
    state = result["requestState"]
    return message("tools/call", ASKING, name=name, inputResponses=answers, requestState=state)


@pytest.mark.parametrize("mode, name", [("auto", None), ("auto", "same"), ("legacy", "same")])
async def test_storage_and_forged_tools_are_a_persons_own(serving, mode, name):
    async with serving(settings=FORGE) as server:
        async with connected(server.of("alice"), mode, name) as alice:
            assert await text_of(alice, "visit") == "1"
            forged = json.loads(await text_of(alice, "forge_tool", **doubler()))["name"]
        async with connected(server.of("bob"), mode, name) as bob:
            assert await text_of(bob, "visit") == "1"
            assert forged not in await tool_names(bob)
        async with connected(server.of("alice", jti="renewed"), mode, name) as alice:
            assert await text_of(alice, "visit") == "2"
            assert forged in await tool_names(alice)


@both_revisions
async def test_stateless_replicas_share_a_persons_forged_tools(serving, mode):
    person = "alice" if mode == "auto" else "\n" * 300
    async with serving(settings=FORGE, stateless=True) as first:
        async with connected(first.of(person), mode) as alice:
            assert {"forge_tool", "visit"} & await tool_names(alice) == {"forge_tool"}
            assert "stateless" in await error_of(alice, "visit")
            forged = json.loads(await text_of(alice, "forge_tool", **doubler()))["name"]
    async with serving(settings=FORGE, stateless=True) as second:
        async with connected(second.of(person), mode) as alice:
            arguments = dict.fromkeys(doubler()["tests"][0]["input"], 4)
            assert "8" in await text_of(alice, forged, **arguments)
        async with connected(second.of("bob"), mode) as bob:
            assert forged not in await tool_names(bob)
            with pytest.raises(MCPError, match="No tool is named"):
                await bob.call_tool(forged, {})


@pytest.mark.parametrize("most_open", [50, 0])
async def test_anothers_session_is_like_one_that_has_ended(serving, monkeypatch, most_open):
    monkeypatch.setattr("hostcore_serve.handshakes.MAX_IDLE_OPEN", most_open)
    started, finish = asyncio.Event(), asyncio.Event()

    async def slow():
        started.set()
        return await finish.wait()

    async with serving() as server:
        server.env.tool_add("slow", slow)
        url, own = server.url, server.of("alice")
        async with bare_client(own) as alice, bare_client(server.of("bob")) as bob:
            session = await handshake(alice, url)
            assert text_in(await older_call(alice, url, session, "visit")) == "1"
            running = asyncio.create_task(older_call(alice, url, session, "slow"))
            await started.wait()
            cancel = {"jsonrpc": "2.0", "method": "notifications/cancelled"}
            cancel["params"] = {"requestId": 1}
            twice = [*session.items(), ("Mcp-Session-Id", "other")]
            both = [*session.items(), ("MCP-Protocol-Version", "2026-07-28")]
            replies = [
                await bob.post(url, json=cancel, headers=session),
                await bob.post(
                    url, json={"jsonrpc": "2.0", "id": 1, "result": {}}, headers=session
                ),
                await bob.get(url, headers={**session, "Last-Event-ID": "0"}),
                await bob.delete(url, headers=session),
                *[await older_call(bob, url, each, "visit") for each in (session, twice, both)],
            ]
            assert [reply.status_code for reply in replies] == [404] * 7
            finish.set()
            assert not (await running).json()["result"]["isError"]
            assert text_in(await older_call(alice, url, session, "visit")) == "2"
            renewed = {**session, **server.of("alice", groups=["new"]).headers}
            assert text_in(await older_call(alice, url, renewed, "who")) == "alice new"


async def test_only_the_person_who_was_asked_can_answer(serving):
    async with serving() as server:
        for name, result in (("greet", "alice says tea"), ("order", "alice gets tea")):
            answer = await asked(server.of("alice"), name)
            assert "not put to you" in (await post(server.of("bob"), answer)).text
            assert text_in(await post(server.of("alice", jti="renewed"), answer)) == result


async def test_another_replica_reads_a_questions_state(serving):
    async with serving(stateless=True) as one, serving(stateless=True) as two:
        answer = await asked(one.of("alice"), "greet")
        assert "not put to you" in (await post(two.of("bob"), answer)).text
        assert text_in(await post(two.of("alice"), answer)) == "alice says tea"
        answer = await asked(one.of("alice"), "order")
        assert "waits on another replica" in (await post(two.of("alice"), answer)).text


@tool
async def pay() -> str:
    """Change something."""
    return "paid"


@tool
async def checkout(context: ToolContext) -> str:
    """Call a tool that a rule asks about."""
    return await context.env.tool_call("pay")


async def test_any_replica_takes_an_approval_but_only_once(serving, policy):
    policy("rules: [{effect: ask, tool: pay}]")
    replica = partial(serving, plugin("shop", tools=[pay, checkout]), stateless=True)
    async with replica() as one, replica() as two:
        for taker in (one, two):
            answer = await asked(one.of("alice"), "pay", True)
            assert "not put to you" in (await post(taker.of("bob"), answer)).text
            assert text_in(await post(taker.of("alice"), answer)) == "paid"
            assert "not started again" in (await post(taker.of("alice"), answer)).text
        refusal = await asked(one.of("alice"), "pay", False)
        assert "was not given" in text_in(await post(two.of("alice"), refusal))
        inner = await asked(one.of("alice"), "checkout", True)
        assert "not started again" in (await post(two.of("alice"), inner)).text


async def test_one_person_pushes_out_only_their_own(serving, monkeypatch):
    for limit in ("sessions.MAX_NAMED", "calls.MAX_WAITING", "asgi.MAX_SESSIONS"):
        monkeypatch.setattr(f"hostcore_serve.{limit}", 4)
    monkeypatch.setattr("hostcore_serve.handshakes.MAX_IDLE_OPEN", 0)
    visit = message("tools/call", name="visit")
    async with serving() as server:
        url, alice, bob = server.url, server.of("alice"), server.of("bob")
        async with bare_client(alice) as hers, bare_client(bob) as his:
            session, answer = await handshake(hers, url), await asked(alice, "order")
            assert text_in(await post(alice, visit)) == "1"
            sessions = []
            for number in range(6):
                sessions.append(await handshake(his, url))
                await post(bob, visit, **{"Hostcore-Session": f"s{number}"})
                await asked(bob, "order")
            assert (await older_call(his, url, sessions[0], "visit")).status_code == 404
            assert text_in(await older_call(hers, url, session, "visit")) == "1"
        assert text_in(await post(alice, visit)) == "2"
        assert text_in(await post(alice, answer)) == "alice gets tea"


def test_room_is_made_at_the_cost_of_whoever_has_most():
    chance, table, held = random.Random(3), FairTable(12), []
    for _ in range(3000):
        entry = chance.choice("aaaabbcdefg"), chance.randrange(20)
        was_held = entry in held
        held = [other for other in held if other != entry]
        if chance.random() < 0.2:
            assert table.pop(*entry) == (entry if was_held else None)
            continue
        held.append(entry)
        if gone := table.put(*entry, entry):
            counts = Counter(owner for owner, _ in held)
            assert (len(held), counts[gone[0]]) == (13, max(counts.values()))
            assert gone == next(other for other in held if other[0] == gone[0]) != entry
            held.remove(gone)
        assert len(table) == len(held) <= 12


@both_revisions
async def test_a_persons_streams_are_counted_and_end_with_the_token(serving, monkeypatch, mode):
    monkeypatch.setattr("hostcore_serve.shares.MAX_STREAMS_EACH", 1)
    listen = message("subscriptions/listen", notifications={"toolsListChanged": True})

    async def stream(person):
        if mode == "auto":
            headers = {**routing(listen), **person.headers}
            request = http.build_request("POST", server.url, json=listen, headers=headers)
        else:
            http.headers.update(person.headers)
            request = http.build_request(
                "GET", server.url, headers=await handshake(http, person.url)
            )
        return await http.send(request, stream=True)

    async with serving() as server, bare_client(server.of("alice")) as http:
        people = server.of("alice"), server.of("alice"), server.of("bob", exp=time.time() + 2)
        first, second, brief = [await stream(person) for person in people]
        assert [each.status_code for each in (first, second, brief)] == [200, 429, 200]
        await asyncio.wait_for(brief.aread(), 30)
        assert (await stream(server.of("bob"))).status_code == 200


@both_revisions
async def test_two_people_get_different_catalogs(sandbox, serving, monkeypatch, mode):
    rule = {"id": "staff", "effect": "deny", "when": '!("staff" in principal.groups)'}
    rules = [{**rule, "tool": "add"}, {**rule, "id": "texts", "kind": ["prompt", "skill"]}]
    file = write_policy(sandbox.root / "policy.yaml", json.dumps({"rules": rules}))
    monkeypatch.setenv("HOSTCORE_POLICY", str(file))
    sandbox.write("user/prompts/hello.md", "Hello.")
    write_skill(sandbox, "review")
    template = types.ResourceTemplateReference(uri="skill://{skill}/{+path}")
    async with serving() as server:
        for groups in (["staff"], [], ["staff"]):
            async with connected(server.of("alice", groups=groups), mode) as client:
                completed = await client.complete(template, {"name": "skill", "value": ""})
                has = [
                    "add" in await tool_names(client),
                    not (await client.call_tool("add", {"a": 1, "b": 2})).is_error,
                    (await client.list_prompts()).prompts,
                    (await client.list_resources()).resources,
                    completed.completion.values,
                ]
                assert list(map(bool, has)) == [bool(groups)] * 5


async def test_every_record_names_the_person_and_no_reply_is_for_others(sandbox, serving):
    sandbox.write("user/prompts/hello.md", "Hello.")
    async with serving() as server:
        alice = server.of("alice", groups=["staff"])
        await post(alice, message("tools/call", name="add", arguments={"a": 1, "b": 2}))
        await post(alice, message("tools/call", name="unknown"))
        await post(alice, message("tools/call", name="add", arguments=3))
        await post(alice, message("tools/call", name="add"), **{"Mcp-Name": "other"})
        await post(alice, message("prompts/get", name="hello"))
        await post(alice, message("resources/read", uri="doc://a"), **{"Mcp-Name": "doc://a"})
        for method in ("server/discover", "tools/list", "prompts/list", "resources/list"):
            assert (await post(alice, message(method))).json()["result"]["cacheScope"] == "private"
    people = [record["principal"] for record in written(sandbox)]
    assert people == [{"id": "alice", "groups": ["staff"]}] * 6


async def test_a_handshake_that_is_repeated_is_still_the_persons(sandbox, serving, monkeypatch):
    monkeypatch.setattr("hostcore_serve.handshakes.MAX_IDLE_OPEN", 0)
    configure(sandbox, up=Upstream(sandbox, instructions="Be brief.").entry())
    people = []

    @hookimpl
    def hostcore_activity(record):
        people.append(record.principal.id)

    async with serving(
        type("audit", (), {"hostcore_activity": staticmethod(hostcore_activity)})()
    ) as server:
        async with bare_client(server.of("alice")) as http:
            await older_call(http, server.url, await handshake(http, server.url), "who")
    assert len(people) > 1 and set(people) == {"alice"}


def with_roots(*uris):
    async def roots(_):
        return types.ListRootsResult(roots=[types.Root(uri=uri) for uri in uris])

    return {"list_roots_callback": roots}


async def test_links_and_roots_without_a_session(sandbox, serving):
    configure(sandbox, up=Upstream(sandbox).entry())
    inside = (sandbox.project / "docs").as_uri()
    async with (
        serving(stateless=True) as server,
        connected(server.of("alice"), **with_roots(sandbox.home.as_uri(), inside)) as alice,
        connected(server.of("bob"), **with_roots("file:///")) as bob,
    ):
        await alice.call_tool("up__link", {"uri": "doc://unlisted"})
        assert (await alice.read_resource("doc://unlisted")).contents
        with pytest.raises(MCPError, match="no resource"):
            await bob.read_resource("doc://unlisted")
        for client, uri in ((alice, inside), (bob, sandbox.project.as_uri())):
            roots = json.loads(await text_of(client, "up__roots"))["roots"]
            assert [root["uri"] for root in roots] == [uri]


async def sample(*_):
    return types.CreateMessageResult(role="assistant", content=types.TextContent(text=""), model="")


@pytest.mark.parametrize("stateless", [True, False])
async def test_each_person_keeps_an_instance_for_sampling(sandbox, serving, monkeypatch, stateless):
    monkeypatch.setattr("hostcore_mcp.instances.MAX_INSTANCES", 2)
    monkeypatch.setattr("hostcore_mcp.instances.MAX_INSTANCES_EACH", 1)
    configure(sandbox, up=Upstream(sandbox).entry(sampling=True))

    async def instance(person, session=None):
        async with connected(server.of(person), "auto", session, sampling_callback=sample) as own:
            return await text_of(own, "up__pid")

    async with serving(stateless=stateless) as server:
        hers = await instance("alice")
        assert hers not in [await instance("bob", name) for name in ("a", "b")]
        assert await instance("alice") == hers


def by_key(request):
    assert threading.current_thread() is not threading.main_thread()  # So it may block.
    match request.headers.get("x-key"):
        case "good":
            return Principal("alice", ["staff"])
        case "banned":
            raise HTTPException(403, "Not you.")
        case "data":
            raise HTTPException(403, {"as": "FastAPI allows"})
        case "unknown":
            raise AuthenticationError("Who?")
        case "false":
            return False
        case "broken":
            raise RuntimeError("the directory's password is hunter2")
        case "true":
            return True
        case "letters":
            return Principal("alice", "staff")


async def by_body(request):
    return Principal("bob") if (await request.json())["method"] == "tools/call" else None


async def test_a_programs_own_scheme(sandbox, caplog):
    sandbox.write("user/tools/counter.py", COUNTER)
    who = message("tools/call", name="who")
    async with listening(create_app(sandbox.project, authenticate=by_key, token="shared")) as url:
        client = SimpleNamespace(url=f"{url}/mcp", headers={"Authorization": "Bearer shared"})
        assert text_in(await post(client, who, **{"X-Key": "good"})) == "alice staff"
        refusals = {"": 401, "banned": 403, "broken": 500, "true": 500, "letters": 500}
        refusals |= {"data": 403, "unknown": 401, "false": 401}
        for key, status in refusals.items():
            reply = await post(client, who, **{"X-Key": key})
            assert (reply.status_code, "hunter2" in reply.text) == (status, False)
    assert "authenticate= failed" in caplog.text
    async with sandbox.open() as env:
        with pytest.raises(HostcoreError, match="token= or authenticate="):
            env.mcp_app()
    async with sandbox.open(settings=oidc_settings("http://127.0.0.1:1", URL)) as env:
        async with listening(env.mcp_app(authenticate=by_body)) as url:
            client = SimpleNamespace(url=f"{url}/mcp", headers={})
            assert text_in(await post(client, who)) == "bob"
            refused = await post(client, message("tools/list"))
            assert "resource_metadata" in refused.headers["WWW-Authenticate"]


async def test_an_application_that_is_mounted_opens_at_its_first_request(sandbox):
    sandbox.write("user/tools/counter.py", COUNTER)
    inner = create_app(sandbox.project, authenticate=by_key)
    async with listening(Starlette(routes=[Mount("/tools", inner)])) as url:
        client = SimpleNamespace(url=f"{url}/tools/mcp", headers={"X-Key": "good"})
        calls = (post(client, message("tools/call", name="who")) for _ in range(3))
        assert {*map(text_in, await asyncio.gather(*calls))} == {"alice staff"}


async def test_a_question_that_may_be_for_a_cancelled_call_goes_to_nobody_else(sandbox, serving):
    configure(sandbox, up=(up := Fake(sandbox, tools=["sleep", "ask"])).entry())
    asked = []

    async def question_for(person):
        async def answer(*_):
            asked.append(person)
            return types.ElicitResult(action="decline")

        async with connected(server.of(person), elicitation_callback=answer) as client:
            await client.call_tool("up__ask", {})

    async with serving() as server:
        await question_for("bob")
        sleep = message("tools/call", name="up__sleep")
        sleeping = asyncio.create_task(post(server.of("alice"), sleep))
        await eventually(lambda: up.count("call sleep"))
        sleeping.cancel()
        await eventually(lambda: any(each["name"] == "up__sleep" for each in written(sandbox)))
        await question_for("bob")
        await question_for("alice")
    assert asked == ["bob", "alice"]
