"""A model's key or header that is a secret."""

import asyncio
import threading
from types import SimpleNamespace

import pytest

from hostcore import EndpointError, SecretError, SecretSource, hookimpl
from support.chat import OpenAIChat
from support.vendors import OpenAI

FIRST, SECOND = "first-0123456789", "second-0123456789"
S = "${secret:s}"
WAYS = [{"auth": S}, {"auth": None, "headers": {"Authorization": f"Bearer {S}"}}]


def given(entry):
    return {key: value for key, value in entry.items() if value is not None}


@pytest.fixture
def vendor(settings, vault):
    server = OpenAI(key=FIRST)
    endpoint = {"provider": "openai", "url": server.url, "auth": S, "cache_seconds": 600}
    settings(secrets={"s": {"command": vault.command}}, providers={"ai": endpoint})
    yield server
    server.stop()


@pytest.fixture
def chat():
    server = OpenAIChat(key=FIRST)
    yield server
    server.stop()


def test_only_a_list_that_is_asked_for_and_due_runs_the_command(sandbox, vendor, vault, holders):
    assert "ai needs a secret" in "".join(vars(sandbox.run())[s] for s in ("stdout", "stderr"))
    assert S in sandbox.run("config", "list").stdout
    assert vault.runs == 0
    name = sandbox.json("models")[0]["name"]
    assert sandbox.json("models")[0]["name"] == name
    sandbox.run("config", "set", "model", name)
    assert "ai: not tested" in sandbox.run("doctor").stdout
    assert vault.runs == 1 and holders(FIRST) == ["value"]


async def test_a_list_that_is_refused_fetches_the_secret_again_once(sandbox, vendor, vault):
    async with sandbox.open() as env:
        await asyncio.sleep(0.1)
        assert env.endpoints()["ai"].error is None and vault.runs == 0
        env.expand(S)
        vendor.key = SECOND
        await env.models_ready()
        assert "Check the secret 's'" in env.endpoints()["ai"].error and vault.runs == 2
        vault.hold(SECOND)
        await env.models_ready()
        assert env.models() and vault.runs == 3
        connection = env.connection(next(iter(env.models())))
        assert (connection.key, connection.secrets) == (SECOND, ["s"]) and vault.runs == 3


@pytest.mark.parametrize("way", WAYS)
async def test_an_agent_outlives_its_key(sandbox, settings, vault, chat, way, holders):
    unused = chat.endpoint(auth="${secret:other}", list=True)
    secrets = {name: {"command": vault.command} for name in ("s", "other")}
    settings(secrets=secrets, providers={"ai": given(chat.endpoint(**way)), "unused": unused})
    async with sandbox.open() as env:
        agents = [await env.agent_create("ai/m") for _ in range(3)]
        await asyncio.gather(*(agent.run("Hello") for agent in agents))
        assert vault.runs == 1
        vault.hold(SECOND)
        chat.key = SECOND
        await asyncio.gather(*(agent.run(f"It was {FIRST}.") for agent in agents))
        assert vault.runs == 2 and FIRST not in chat.requests[-1].text
        chat.key, before = "another", len(chat.requests)
        with pytest.raises(EndpointError, match="Check the secret 's'") as raised:
            await agents[0].run("Hello")
        assert (vault.runs, len(chat.requests)) == (3, before + 1)
        assert SECOND not in str(raised.value)
    assert holders(FIRST) == [] and holders(SECOND) == ["value"]


async def test_an_agent_fetches_off_the_loop(sandbox, settings, chat):
    loop = asyncio.get_running_loop()

    def fetch(value):
        loop.call_soon_threadsafe((turned := threading.Event()).set)
        return value if turned.wait(10) else None

    hook = hookimpl(lambda: [SecretSource("slow", fetch)])
    plugins = [SimpleNamespace(__name__="slow", hostcore_secret_sources=hook)]
    settings(secrets={"s": {"slow": FIRST, "ttl": 0}}, providers={"ai": chat.endpoint(auth=S)})
    async with sandbox.open(plugins=plugins) as env:
        assert (await (await env.agent_create()).run("Hello")).text == "The end."


async def test_what_cannot_be_fetched_is_never_sent(sandbox, settings, chat):
    providers = {"ai": chat.endpoint(auth=S), "hidden": chat.endpoint(url=S)}
    settings(secrets={"s": {"command": ["false"]}}, providers=providers)
    async with sandbox.open() as env:
        with pytest.raises(SecretError, match="status 1"):
            env.connection("ai/m")
        with pytest.raises(SecretError, match="status 1"):
            await (await env.agent_create("ai/m")).run("Hello")
        unfetched = env.connection("ai/m", fetch=False)
        assert unfetched.key is None and "secret" not in str(dict(unfetched.headers))
        assert "url cannot use a secret" in env.endpoints()["hidden"].error
    assert chat.requests == []
