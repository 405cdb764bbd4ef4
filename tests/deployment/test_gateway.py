"""The deployment in examples/gateway, started once with its one command. The cases run in order."""

import asyncio
import hashlib
import itertools
import json
import os
import random
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlencode

import httpx2
import jwt
import psutil
import pytest

from support import eventually, missing, need, wait_until
from support.manual import CHECKOUT
from support.oidc_provider import MODULES, SignIn, provider, signed_in
from support.otlp import Receiver, traceparent
from support.processes import living
from support.serving import (
    both_revisions,
    connected,
    error_of,
    message,
    post,
    routing,
    text_of,
    tool_names,
)

pytestmark = pytest.mark.xdist_group("deployment")

PORTS = 8
WHOAMI = message("tools/call", name="tracker__whoami")


def free_ports():
    """The first of a row, below those that the system gives to connections."""
    while True:
        first = random.SystemRandom().randrange(20_000, 30_000)
        with suppress(OSError), ExitStack() as held:
            for port in range(first, first + PORTS):
                held.enter_context(socket.create_server(("127.0.0.1", port)))
            return first


class Deployment:
    def __init__(self, root, collector):
        self.example = shutil.copytree(CHECKOUT / "examples/gateway", root / "example")
        self.collector, self.log, self.port = collector, root / "log", free_ports()
        self.url, *self.replicas = (f"http://127.0.0.1:{self.port + n}/mcp" for n in range(3))
        self._tokens = {}
        variables = {"PATH": os.environ["PATH"], "HOME": root, "NODE_PATH": MODULES}
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                [sys.executable, self.example / "up.py", str(self.port)],
                env={**variables, **collector.variables},
                stdout=log,
                stderr=log,
            )

    def printed(self, pattern):
        assert self.process.poll() is None, self.log.read_text()
        return re.findall(pattern, self.log.read_text(), re.MULTILINE)

    def pids(self, replica):
        return list(map(int, self.printed(rf"{replica} is up. `kill (\d+)`")))

    async def token(self, person):
        if person not in self._tokens:
            self._tokens[person] = await sign_in(self.url, person)
        return self._tokens[person]

    async def of(self, person, url=None):
        """What `support.serving` takes for a listener: nginx, or else one replica."""
        return bearing(await self.token(person), url or self.url)


def bearing(token, url):
    return SimpleNamespace(url=url, headers={"Authorization": f"Bearer {token}"})


async def sign_in(url, person):
    browser = SignIn(url, person)
    async with httpx2.AsyncClient(auth=browser.auth, timeout=60, trust_env=False) as http:
        (await http.post(url, json=WHOAMI, headers=routing(WHOAMI))).raise_for_status()
    return browser.tokens.access_token


@pytest.fixture(scope="module")
def deployment(tmp_path_factory):
    for name in ("nginx", "node", "prometheus", "redis-server", "initdb"):
        need(name)
    if not (MODULES / "oidc-provider").is_dir():
        missing("oidc-provider")
    with Receiver() as collector:
        deployment = Deployment(tmp_path_factory.mktemp("deployment"), collector)
        try:
            wait_until(lambda: deployment.printed("to your app"), 120)
            yield deployment
        finally:
            deployment.process.terminate()
            deployment.process.wait(120)


@both_revisions
async def test_two_people_sign_in_to_their_own_catalogs_and_upstream_identities(deployment, mode):
    async with (
        signed_in(deployment.url, "alice", mode) as alice,
        signed_in(deployment.url, "bob", mode) as bob,
    ):
        hers, his = await tool_names(alice), await tool_names(bob)
        assert (hers - his, his - hers) == ({"tracker__deploy"}, {"tracker__refund"})
        seen = await asyncio.gather(*(text_of(c, "tracker__whoami") for c in [alice, bob] * 8))
        assert seen == ["alice", "bob"] * 8
        assert "engineers-deploy" in await error_of(bob, "tracker__deploy", service="shop")
        assert await text_of(bob, "tracker__refund", amount=100) == "bob refunded 100."
        assert "Ask the finance team." in await error_of(bob, "tracker__refund", amount=101)
    records = map(json.loads, deployment.printed(r'^\{"version".*'))
    refusals = {(record["principal"]["id"], record["rule"]) for record in records}
    assert refusals >= {("alice", None), ("bob", "engineers-deploy"), ("bob", "small-refunds")}


async def test_a_limit_holds_across_replicas(deployment):
    call = message("tools/call", name="tracker__deploy", arguments={"service": "shop"})
    sides = [await deployment.of("alice", url) for url in deployment.replicas]
    replies = await asyncio.gather(*(post(side, call) for side in sides * 3))
    texts = [reply.json()["result"]["content"][0]["text"] for reply in replies]
    assert texts.count("alice deployed shop.") == 3
    assert sum(bool(re.search(r"few-deploys.*Retry in \d+ s", text)) for text in texts) == 3


async def test_a_policy_edit_reaches_both_replicas(deployment):
    async def until_listed(expected):
        listing = message("tools/list")
        async with asyncio.timeout(30):
            for bob in [await deployment.of("bob", url) for url in deployment.replicas]:
                while ("tracker__whoami" in (await post(bob, listing)).text) != expected:
                    await asyncio.sleep(0.1)
                assert (await post(bob, WHOAMI)).json()["result"]["isError"] != expected

    before = (file := deployment.example / "policy.yaml").read_text()
    await until_listed(True)
    rule = """  - {effect: deny, tool: "*whoami", when: 'principal.id == "bob"'}\n"""
    file.write_text(before.replace("rules:\n", f"rules:\n{rule}"))
    try:
        await until_listed(False)
    finally:
        file.write_text(before)
    await until_listed(True)


async def test_a_forged_tool_is_its_makers_on_both_replicas(deployment):
    definition = {
        "name": "greet",
        "description": "Greet the caller.",
        "input_schema": {"type": "object"},
        "steps": [{"tool": "tracker__whoami"}],
        "output": "Hello, ${prev.result}.",
        "tests": [{"input": {}, "output": "Hello, alice."}],
    }
    async with connected(await deployment.of("alice", deployment.replicas[1])) as alice:
        assert "greet" not in await tool_names(alice)
    async with connected(await deployment.of("alice", deployment.replicas[0])) as alice:
        await text_of(alice, "forge_tool", **definition)
    for url in reversed(deployment.replicas):  # At once: her next request may go to either.
        async with connected(await deployment.of("alice", url)) as alice:
            assert await text_of(alice, "greet") == "Hello, alice."
            assert "greet" in await tool_names(alice)
        bob = await deployment.of("bob", url)
        assert "greet" not in (await post(bob, message("tools/list"))).text
        assert "No tool is named" in (await post(bob, message("tools/call", name="greet"))).text


async def test_one_trace_goes_from_the_client_to_the_upstream_server(deployment):
    collector, trace = deployment.collector, "1f" * 16
    reply = await post(await deployment.of("bob"), WHOAMI, traceparent=traceparent(trace))
    assert reply.json()["result"]["content"][0]["text"] == "bob"

    def whole():
        ends = (s for s in collector.named("tools/call whoami", "SERVER") if s.trace == trace)
        chains = (collector.lineage(span) for span in ends)
        return next((chain for chain in chains if chain[0].parent == "cd" * 8), None)

    assert [(span.service, span.kind, span.name) for span in await eventually(whole)] == [
        ("hostcore", "SERVER", "tools/call tracker__whoami"),
        ("hostcore", "INTERNAL", "execute_tool tracker__whoami"),
        ("tracker", "SERVER", "tools/call whoami"),
    ]


async def test_prometheus_scrapes_both_replicas_and_nginx_shows_no_metrics(deployment):
    for url in deployment.replicas:
        await post(await deployment.of("bob", url), WHOAMI)
    [address] = deployment.printed(r"Prometheus is at (\S+)\.")
    query = {"query": 'hostcore_uses_total{server="tracker", name=~".*whoami", outcome="ok"} > 0'}
    async with asyncio.timeout(60), httpx2.AsyncClient(trust_env=False, verify=False) as http:
        rows = []
        while len(rows) < 2:
            await asyncio.sleep(0.2)
            reply = await http.get(f"{address}/api/v1/query", params=query)
            rows = reply.json()["data"]["result"]
        assert (await http.get(deployment.url.replace("mcp", "metrics"))).status_code == 404
    assert {f"http://{row['metric']['instance']}/mcp" for row in rows} == {*deployment.replicas}


async def issued(issuer, audience):
    """A token that a real provider has given to alice, for any audience."""
    browser, callback, verifier = SignIn(audience, "alice"), "http://127.0.0.1/callback", "v" * 43
    about = {"redirect_uris": [callback], "token_endpoint_auth_method": "none"}
    challenge = jwt.utils.base64url_encode(hashlib.sha256(verifier.encode()).digest()).decode()
    async with httpx2.AsyncClient(base_url=issuer, trust_env=False, verify=False) as http:
        client = (await http.post("/reg", json=about)).json()["client_id"]
        both = {"client_id": client, "redirect_uri": callback, "resource": audience}
        asked = {"response_type": "code", "scope": "mcp", "code_challenge_method": "S256"}
        query = urlencode({**both, **asked, "code_challenge": challenge})
        await browser._browse(f"{issuer}/auth?{query}")
        code = (await browser._callback()).code
        grant = {"grant_type": "authorization_code", "code": code, "code_verifier": verifier}
        return (await http.post("/token", data={**both, **grant})).json()["access_token"]


async def test_bad_tokens_get_401(deployment):
    url, brief = deployment.url, await deployment.token("carol")
    claims = jwt.decode(await deployment.token("alice"), options={"verify_signature": False})
    assert (await post(bearing(await issued(claims["iss"], url), url), WHOAMI)).status_code == 200
    with provider() as other:
        tokens = {
            "not signed": jwt.encode(claims, None, "none"),
            "another audience": await issued(claims["iss"], f"{url}-2"),
            "another issuer": await issued(other, url),
            "expired": brief,
        }
    await asyncio.sleep(jwt.decode(brief, options={"verify_signature": False})["exp"] - time.time())
    for (reason, token), where in itertools.product(tokens.items(), [url, *deployment.replicas]):
        reply = await post(bearing(token, where), WHOAMI)
        assert (reply.status_code, reason in reply.text) == (401, True), reply.text
        assert "resource_metadata=" in reply.headers["WWW-Authenticate"]


async def test_restarting_each_replica_under_load_loses_no_call_and_runs_none_twice(deployment):
    sent, numbers, is_over = [], itertools.count(), False

    async def keep_calling(mode):
        async with connected(await deployment.of("alice"), mode) as alice:
            while not is_over:
                sent.append(title := f"ticket {next(numbers)}")
                await text_of(alice, "tracker__open_ticket", title=title)

    async def more_calls():
        goal = len(sent) + 40
        await eventually(lambda: len(sent) > goal)

    async def restart(replica):
        before = deployment.pids(replica)
        os.kill(before[-1], signal.SIGTERM)
        await eventually(lambda: deployment.pids(replica) != before, 90)

    await deployment.token("alice")
    async with asyncio.TaskGroup() as callers:
        for mode in ("auto", "legacy") * 3:
            callers.create_task(keep_calling(mode))
        for replica in ("replica_1", "replica_2"):
            await more_calls()
            await restart(replica)
        await more_calls()
        is_over = True
    async with connected(await deployment.of("alice")) as alice:
        opened = (await alice.call_tool("tracker__my_tickets")).structured_content["result"]
    assert sorted(opened) == sorted(sent)


def test_ctrl_c_leaves_nothing(deployment):
    children = psutil.Process(deployment.process.pid).children(recursive=True)
    [folder] = {each.cwd() for each in children if each.name() == "prometheus"}
    deployment.process.send_signal(signal.SIGINT)
    assert deployment.process.wait(120) == 0
    assert not living(child.pid for child in children)
    assert not Path(folder).exists()
    assert not re.search("Traceback|warning: ", deployment.log.read_text())
