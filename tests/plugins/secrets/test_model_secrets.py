"""A model's key or header that is a secret."""

import asyncio
import threading
from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from hostcore import EndpointError, PolicyError, SecretError, SecretSource, hookimpl
from support.chat import OpenAIChat
from support.policies import policy  # noqa: F401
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
    settings(secrets={"s": {"slow": FIRST, "ttl": 0}}, providers={"ai": chat.endpoint(auth=S)})
    async with sandbox.open(plugins=needing_the_loop()) as env:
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
        await env.models_ready()
        assert "status 1" in env.endpoints()["hidden"].error
    assert chat.requests == []


def test_a_url_that_is_a_secret_is_fetched_when_used_and_never_shown(
    sandbox, settings, vault, chat, holders
):
    entry = chat.endpoint(list=True)
    vault.hold(f"{entry['url']}/")
    secrets, providers = {"s": {"command": vault.command}}, {"ai": {**entry, "url": S}}
    settings(secrets=secrets, providers=providers, model="ai/m")
    runs = [sandbox.run(), sandbox.run("doctor"), sandbox.run("login", "ai", input=FIRST)]
    assert vault.runs == 0 and "default model" not in runs[1].stdout
    assert "a login would save" in runs[2].stderr
    runs += [sandbox.run("models"), sandbox.run("ask", "Hello")]
    assert "The end." in runs[-1].stdout and vault.runs == 2
    assert not any(entry["url"] in run.stdout + run.stderr for run in runs)
    assert holders(entry["url"]) == ["value"]


@pytest.mark.parametrize("is_allowed", [True, False])
async def test_policy_judges_a_url_that_is_a_secret(
    sandbox,
    settings,
    vault,
    chat,
    policy,  # noqa: F811
    is_allowed,
):
    vault.hold(url := chat.endpoint()["url"])
    policy(f"allow_models: ['{url if is_allowed else 'http://127.0.0.1:1'}/*']")
    settings(secrets={"s": {"command": vault.command}}, providers={"ai": chat.endpoint(url=S)})
    async with sandbox.open() as env:
        with nullcontext() if is_allowed else pytest.raises(PolicyError):
            assert (await asyncio.to_thread(env.connection, "ai/m")).url == url
        with nullcontext() if is_allowed else pytest.raises(PolicyError):
            await (await env.agent_create("ai/m")).run("Hello")
        assert url not in str(env.endpoints())
    assert bool(chat.requests) == is_allowed


def needing_the_loop():
    """A source that gives its value only if the Env's loop runs meanwhile."""

    def fetch(value, env):
        env.loop.call_soon_threadsafe((turned := threading.Event()).set)
        return value if turned.wait(10) else None

    hook = hookimpl(lambda: [SecretSource("slow", fetch)])
    return [SimpleNamespace(__name__="slow", hostcore_secret_sources=hook)]


def test_a_sync_connection_leaves_the_shared_loop_free(sandbox, settings, chat):
    url = chat.endpoint()["url"]
    secrets = {"s": {"slow": FIRST}, "url": {"slow": url}}
    settings(secrets=secrets, providers={"ai": chat.endpoint(auth=S, url="${secret:url}")})
    with sandbox.open_sync(plugins=needing_the_loop()) as env:
        connection = env.connection("ai/m")
        assert (connection.key, connection.url) == (FIRST, url)
        assert FIRST in connection.auth_reload()["Authorization"]


async def test_the_forges_url_is_fetched_off_the_loop(sandbox, settings):
    file = sandbox.home / "kept.db"
    settings(secrets={"s": {"slow": f"sqlite:///{file}"}}, forge={"database_url": S})
    async with sandbox.open(plugins=needing_the_loop()) as env:
        assert await env.forge.list() == [] and not file.exists()
        await env.forge.ready()
    assert file.exists()


async def test_a_forge_whose_secret_fails_costs_only_its_own_tools(sandbox, settings):
    settings(secrets={"s": {"command": ["false"]}}, forge={"database_url": S})
    async with sandbox.open() as env:
        assert await env.tools() and "status 1" in str(env.problems)
