"""`allow_models`, and a policy that changes while models are in use."""

import json
import random

import pytest

from hostcore import PolicyError
from support import eventually
from support.chat import OpenAIChat
from support.policies import write_policy
from support.vendors import KEY, configure

# Never contacted: these Envs are lazy, and the models are hand-written.
ENDPOINTS = {
    "work": "https://LLM.acme.example.:443/v1",
    "team": "https://llm.acme.example/team",
    "openai": "https://llm.acme.example.other.test/llm.acme.example/v1",
    "mine": "https://api.openai.com/v1",
    "ollama": "http://127.1:9/v1",
}
MODELS = ["big", "small"]


@pytest.fixture
def rule(policy):
    return lambda **fields: policy(json.dumps(fields, indent=1))


def written(url, provider="openai", **more):
    return {"provider": provider, "url": url, "auth": KEY, "list": False, "models": MODELS, **more}


def all_of(*names):
    return {f"{name}/{model}" for name in names for model in MODELS}


async def allowed(sandbox, **endpoints):
    endpoints = endpoints or {name: written(url) for name, url in ENDPOINTS.items()}
    configure(sandbox, **endpoints)
    async with sandbox.open(lazy=True) as env:
        listed = set(env.models())
        for name in all_of(*endpoints) - listed:
            with pytest.raises(PolicyError, match=r"by the policy .*_models"):
                env.connection(name)
        return listed


CASES = {
    "*": all_of(*ENDPOINTS),
    "https://llm.acme.example/*": all_of("work", "team"),
    "https://llm.acme.example": all_of("work", "team"),
    "https://llm.acme.example/v1": all_of("work"),
    "https://llm.acme.example/v1/b*": {"work/big"},
    "https://llm.acme.example/team/v1/*": set(),
    "*.acme.example/small": {"work/small", "team/small"},
    "http://localhost:9/*": all_of("ollama"),
    "openai/*": all_of("mine"),
    "openai": all_of("mine"),
    "work/*": set(),
    "ollama/*": set(),
    "b*": {f"{name}/big" for name in ENDPOINTS},
}


@pytest.mark.parametrize("entry", CASES)
async def test_an_entry_matches_nothing_that_a_user_names(sandbox, rule, entry):
    rule(allow_models=[entry])
    assert await allowed(sandbox) == CASES[entry]


async def test_lists_intersect(sandbox, rule, system_folder):
    chance = random.Random(3)
    for _ in range(10):
        lists = [chance.sample(sorted(CASES), chance.randint(0, 4)) for _ in range(2)]
        rule(allow_models=lists[0])
        write_policy(system_folder / "policy.yaml", json.dumps({"allow_models": lists[1]}))
        one, other = ({name for entry in each for name in CASES[entry]} for each in lists)
        assert await allowed(sandbox) == one & other


async def test_a_local_provider_is_met_only_on_this_machine(sandbox, rule):
    rule(allow_models=["ollama/*"])
    near, far = (written(url, "ollama") for url in ("http://localhost:9", "http://a.test:11434"))
    assert await allowed(sandbox, near=near, far=far) == all_of("near")


async def test_the_organisations_name_counts_while_it_has_its_url(sandbox, rule, system_folder):
    defaults = {"providers": {"work": {"url": "https://llm.acme.example/v1"}}}
    write_policy(system_folder / "settings.yaml", json.dumps(defaults))
    write_policy(system_folder / "policy.yaml", "allow_models: [work/*]")
    assert await allowed(sandbox, work=written(ENDPOINTS["work"])) == all_of("work")
    rule(locked={"providers.work.url": "https://other.test/v1"})
    assert await allowed(sandbox, work=written("https://other.test/v1")) == set()


async def test_a_host_header_is_judged_too(sandbox, rule):
    rule(allow_models=["https://llm.acme.example/*"])
    assert not await allowed(sandbox, w=written(ENDPOINTS["work"], headers={"Host": "other.test"}))


@pytest.mark.parametrize(
    "entry", ["localhost:9", "http://127.0.0.1:9/*", "http://0x7f.1:09/x/../v1"]
)
async def test_a_denial_holds_for_every_spelling(sandbox, rule, entry):
    rule(deny_models=[entry])
    assert await allowed(sandbox, box=written("http://[::1]:9/v1")) == set()


@pytest.mark.parametrize("entry", ["https://llm.acme.*/", "ftp://a.test", "${URL}", "a.claude-*"])
async def test_a_bad_entry_stops_start_up(sandbox, rule, entry):
    rule(allow_models=[entry])
    with pytest.raises(PolicyError, match=r"line 3: allow_models\[0\] is wrong"):
        await sandbox.open()


async def test_what_is_not_allowed_is_not_listed_detected_or_logged_in_to(sandbox, rule, serve):
    vendor = serve()
    rule(allow_models=["https://llm.acme.example/*"])
    settings = {"providers": {"box": {"provider": "vllm", "url": vendor.url}}}
    settings |= {"detect": True, "detect_urls": {"vllm": vendor.url}}
    async with sandbox.open(settings=settings) as env:
        await env.models_ready()
        assert (env.models(), env.endpoints()) == ({}, {})
    done = sandbox.run("login", "new", "--url", vendor.url, input=KEY)
    assert "allow_models" in done.stderr
    assert vendor.requests == []


async def test_the_catalog_and_its_connections_follow_the_policy(sandbox, rule, serve):
    configure(sandbox, box=serve())
    async with sandbox.open() as env:
        await env.models_ready()
        connection, heard = env.connection("box/alpha", remember=False), []
        for event in ("ENDPOINT_ADDED", "ENDPOINT_REMOVED", "MODELS_CHANGED"):
            env.on_event(event, lambda _, event=event: heard.append(event))
        for entries, events in [
            (["beta"], ["MODELS_CHANGED"]),
            ([], ["ENDPOINT_REMOVED", "MODELS_CHANGED"]),
        ]:
            heard.clear()
            rule(allow_models=entries)
            env.settings_store.reload()
            await eventually(lambda events=events: heard == events)
            assert list(env.models()) == [f"box/{model}" for model in entries]
            with pytest.raises(PolicyError):
                await connection.auth_reload()
        rule()
        await eventually(lambda: "ENDPOINT_ADDED" in heard)
        assert list(env.models()) == ["box/alpha", "box/beta"]


async def test_an_agent_that_was_made_before_follows_the_policy(sandbox, rule, serve):
    chat = serve(OpenAIChat)
    configure(sandbox, box=chat.endpoint())
    async with sandbox.open() as env:
        agent = await env.agent_create("box/m")
        await agent.run("one")
        rule(allow_models=[])
        env.settings_store.reload()
        with pytest.raises(PolicyError, match="allow_models"):
            await agent.run("two")
    assert len(chat.requests) == 1


async def test_a_model_that_a_rule_denies_is_not_listed(sandbox, rule):
    rule(rules=[{"effect": "deny", "kind": "model", "tool": "big"}])
    configure(sandbox, box=written(ENDPOINTS["work"]))
    async with sandbox.open(lazy=True) as env:
        assert list(env.models()) == ["box/small"]


async def test_a_redirect_is_judged_too(sandbox, rule, serve):
    moved = (307, "", {"Location": "/other/v1"})
    vendor, chat = serve(), serve(OpenAIChat)
    vendor.script, chat.turns = [moved], [moved]
    rule(allow_models=["http://localhost:*/v1"])
    configure(sandbox, lists=vendor, box=chat.endpoint())
    async with sandbox.open() as env:
        await env.models_ready()
        assert "redirects to is not allowed" in env.endpoints()["lists"].error
        with pytest.raises(PolicyError, match="redirects to"):
            await (await env.agent_create("box/m")).run("one")
    assert [r.path for r in (*vendor.requests, *chat.requests)] == [
        "/v1/models",
        "/v1/chat/completions",
    ]


def test_the_listing_says_who_keeps_an_endpoint_out(sandbox, rule):
    file = rule(allow_models=["https://llm.acme.example/*"])
    configure(sandbox, mine=written("http://127.0.0.1:9/v1"))
    said = sandbox.run("models").stderr
    assert f"'mine' is not allowed by the policy {file}, line 2" in said
    assert "hostcore login" not in said
