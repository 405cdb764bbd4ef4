import asyncio
import json
import time

import pytest

from hostcore import (
    EndpointError,
    Env,
    Model,
    ModelProtocol,
    PluginError,
    Price,
    Provider,
    hookimpl,
)
from support import eventually
from support.vendors import KEY, configure, overlay, stored


async def listed(sandbox, **options):
    async with sandbox.open(**options) as env:
        await env.models_ready()
        return env.models()


async def test_ids_may_hold_slashes_and_colons(sandbox, serve):
    configure(sandbox, box=serve(models=["org/name:7b"]))
    (model,) = (await listed(sandbox)).values()
    assert model[:5] == ("box/org/name:7b", "box", "org/name:7b", "vllm", "user")
    assert model[5:11] == (None,) * 6


async def test_a_fresh_cache_answers_at_once_and_costs_no_request(sandbox, serve):
    configure(sandbox, box=(vendor := serve()))
    first = await listed(sandbox)
    async with sandbox.open() as env:
        assert env.models() == first
        await env.models_ready()
    assert len(vendor.requests) == 1


@pytest.mark.parametrize("junk", ["", "{", "[]", '{"version": 1}', '{"version": 2, "models": 3}'])
async def test_a_damaged_cache_is_collected_again(sandbox, serve, junk):
    configure(sandbox, box=serve())
    first = await listed(sandbox)
    next(sandbox.user.glob("cache/models/*")).write_text(junk)
    assert await listed(sandbox) == first


async def test_another_key_or_url_does_not_get_the_old_list(sandbox, serve):
    vendor = serve()
    configure(sandbox, box={"provider": "vllm", "url": vendor.url, "auth": "first-key"})
    await listed(sandbox)
    vendor.models = ["gamma"]
    configure(sandbox, box={"provider": "vllm", "url": vendor.url, "auth": "second-key"})
    assert list(await listed(sandbox)) == ["box/gamma"]
    configure(sandbox, box=serve(models=["delta"]))
    async with sandbox.open() as env:
        assert env.models() == {}


async def test_a_hanging_endpoint_delays_no_other_and_keeps_its_cached_models(sandbox, serve):
    slow, quick = serve(models=["old"]), serve(models=["new"])
    stale = {"provider": "vllm", "url": slow.url, "cache_seconds": 0, "timeout": 60}
    configure(sandbox, slow=stale)
    await listed(sandbox)
    slow.answering.clear()
    configure(sandbox, slow=stale, quick=quick)
    async with sandbox.open() as env:
        await eventually(lambda: "quick/new" in env.models())
        assert env.models()["slow/old"].error is None
        env.settings["providers"]["slow"]["timeout"] = 0.1
        await env.models_ready()
        assert "did not answer within 0.1 s" in env.models()["slow/old"].error
        assert env.endpoints()["slow"].error_kind == "down"


async def test_a_failed_endpoint_recovers_without_being_asked(sandbox, serve):
    configure(sandbox, box=(vendor := serve()))
    vendor.script = [(404, "")]
    async with sandbox.open() as env:
        await env.models_ready()
        assert env.endpoints()["box"].error_kind == "url"
        await eventually(env.models)
        assert env.endpoints()["box"].error is None


async def test_models_changed_fires_only_when_the_answer_differs(sandbox, serve):
    vendor = serve()
    configure(sandbox, box={"provider": "vllm", "url": vendor.url, "cache_seconds": 0})
    await listed(sandbox)
    async with sandbox.open() as env:
        answers = []
        env.on_event(env.EVENT.MODELS_CHANGED, lambda _: answers.append(list(env.models())))
        await env.models_ready()
        env.settings["providers"]["box"]["timeout"] = 20
        await env.models_ready()
        assert len(vendor.requests) >= 3
        assert answers == []
        vendor.models = ["gamma"]
        await eventually(lambda: answers)
        assert answers == [["box/gamma"]]


async def test_an_edited_file_adds_and_removes_endpoints(sandbox, serve):
    async with sandbox.open() as env:
        heard = []
        for event in ("ENDPOINT_ADDED", "ENDPOINT_REMOVED"):
            env.on_event(
                event, lambda payload, e=event: heard.append((e, payload["endpoint"].name))
            )
        configure(sandbox, box=serve())
        env.settings_store.reload()
        await eventually(lambda: heard and env.models())
        configure(sandbox)
        env.settings_store.reload()
        await eventually(lambda: len(heard) == 2)
        assert heard == [("ENDPOINT_ADDED", "box"), ("ENDPOINT_REMOVED", "box")]
        assert env.models() == {}


async def test_settings_outrank_the_endpoint_which_outranks_genai_prices(sandbox, serve):
    vendor = serve(
        models=[
            "gpt-4o",
            {"id": "gpt-4o-mini", "context_length": 7},
            {"id": "o3", "context_length": 7},
        ]
    )
    written = {"o3": {"context_window": 9, "price": {"input": 0}}, "gpt-4.1": None, "mine": {}}
    gateway = {"provider": "openai", "url": vendor.url, "prices": "openai"}
    configure(sandbox, box={**gateway, "models": written})
    models = {record.model: record for record in (await listed(sandbox)).values()}
    windows = {name: record.context_window for name, record in models.items()}
    assert windows.pop("gpt-4.1") > 500_000
    assert windows == {"gpt-4o": 128_000, "gpt-4o-mini": 7, "o3": 9, "mine": None}
    assert models["gpt-4o"].price == Price(2.5, 10)
    assert models["o3"].price.input == 0 < models["o3"].price.output
    assert models["gpt-4o"].tools is None


@pytest.mark.parametrize("provider", ["vllm", "openai", "groq", "deepseek", "azure"])
def test_another_server_gets_no_vendors_prices_or_windows(sandbox, serve, provider):
    vendor = serve(models=["gpt-oss-120b", "gpt-4o", "deepseek-chat"])
    vendor.base = {"groq": "/openai/v1", "azure": "/openai/v1"}.get(provider, "/v1")
    configure(sandbox, box={"provider": provider, "url": vendor.origin + vendor.base, "auth": KEY})
    assert [(m["price"], m["context_window"]) for m in sandbox.json("models")] == [(None, None)] * 3
    assert sandbox.run("models", "oss").stdout.split()[-3:] == ["unknown", "unknown", "user"]


@pytest.mark.parametrize(
    ("url", "price"),
    [
        ("https://api.openai.com/v1", Price(2.5, 10)),
        ("https://gateway.example/v1", None),
        ("https://api.openai.com.example/v1", None),
    ],
)
async def test_list_prices_hold_only_at_the_vendors_own_url(sandbox, url, price):
    written = {"list": False, "models": ["gpt-4o"]}  # So nothing is contacted.
    configure(sandbox, box={"provider": "openai", "url": url, "auth": KEY, **written})
    assert (await listed(sandbox))["box/gpt-4o"].price == price


async def test_a_misspelt_vendor_of_prices_is_named(sandbox, serve):
    configure(sandbox, box={"provider": "openai", "url": serve().url, "prices": "opnai"})
    async with sandbox.open() as env:
        await env.models_ready()
        assert "Did you mean 'openai'" in env.endpoints()["box"].error


async def test_an_endpoint_without_a_list_has_its_written_models(sandbox, serve):
    vendor = serve()
    configure(sandbox, box={"provider": "vllm", "url": vendor.url, "list": False, "models": ["m"]})
    assert list(await listed(sandbox)) == ["box/m"]
    assert vendor.requests == []


async def test_secret_pairs_are_listed_on_request_and_can_be_connected_to(sandbox, serve):
    url = serve().url
    configure(
        sandbox,
        a={"provider": "vllm", "url": url, "secret": True},
        b={"provider": "vllm", "url": url, "models": {"beta": {"secret": True}}},
    )
    async with sandbox.open() as env:
        await env.models_ready()
        assert list(env.models()) == ["b/alpha"]
        assert [m.secret for m in env.models(secret=True).values()] == [True, True, False, True]
        assert env.connection("a/beta").model == "beta"


async def test_a_revoked_key_keeps_the_models_and_asks_for_a_login(sandbox, serve):
    vendor = serve(key=KEY)
    configure(sandbox, box={"provider": "vllm", "url": vendor.url, "auth": KEY, "cache_seconds": 0})
    await listed(sandbox)
    vendor.key = "another"
    model = (await listed(sandbox))["box/alpha"]
    assert model.login_required
    assert "hostcore login box" in model.error
    assert KEY not in model.error + "".join(t for f, t in stored(sandbox).items() if "cache" in f)


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ({"provider": "opnai"}, "Did you mean 'openai'"),
        ({"url": "URL"}, "names no provider"),
        ({"provider": "vllm", "url": "localhost"}, "not an http or https URL"),
        ({"provider": "vllm", "url": "http://me:pw@127.0.0.1:9/v1"}, "holds a password"),
        ({"provider": "openai", "base_url": "URL"}, "Name that `url`"),
        ({"provider": "azure", "ulr": "http://127.0.0.1/v1"}, "ulr holds a URL"),
        ({"provider": "vllm", "url": "URL", "extra_headers": {}}, "Name that `headers`"),
        ({"provider": "vllm", "url": "URL", "auth": "${NOT_SET}"}, "NOT_SET"),
        ({"provider": "vllm", "url": "URL", "auth": "a\r\nX: y"}, "line break"),
        ({"provider": "vllm", "url": "URL", "headers": {"X: y": "z"}}, "not a header's name"),
        ({"provider": "vllm", "url": "URL", "version": 2}, "newer hostcore"),
        ({"provider": "azure"}, "has no url"),
    ],
)
async def test_a_wrong_endpoint_says_why_and_spoils_no_other(sandbox, serve, entry, words):
    unused = serve()
    configure(sandbox, bad=json.loads(json.dumps(entry).replace("URL", unused.url)), good=serve())
    async with sandbox.open() as env:
        await env.models_ready()
        assert words in env.endpoints()["bad"].error
        assert list(env.models()) == ["good/alpha", "good/beta"]
    assert unused.requests == []


async def test_a_misspelt_key_is_named_without_its_value(sandbox, serve):
    vendor = serve()
    names = ["key", "api_key", "API-KEY", "apikey", "token", "access_token", "Auth", "api_key_env"]
    entry = {"provider": "vllm", "url": vendor.url}
    own = {**entry, "max_tokens": 9, "keyboard": "x", "hosting": "x"}
    configure(sandbox, own=own, **{f"e{n}": {**entry, name: KEY} for n, name in enumerate(names)})
    async with sandbox.open() as env:
        await env.models_ready()
        for n, name in enumerate(names):
            expected = f"e{n}: providers.e{n}.{name} is not a setting. Name that `auth`."
            with pytest.raises(EndpointError) as refusal:
                env.connection(f"e{n}/alpha")
            assert str(refusal.value) == expected
        assert env.connection("own/alpha").settings["max_tokens"] == 9
    assert len(vendor.requests) == 1


async def test_plugins_add_fields_and_cannot_change_any(sandbox, serve):
    def plugin(name, fields):
        return type(
            name, (), {"hostcore_model_info": hookimpl(lambda self, model: fields(model))}
        )()

    plugins = [
        plugin("A", lambda model: {"tier": model.model, "tools": "x"}),
        plugin("B", lambda model: 1 / 0),
        plugin("C", lambda model: {"tier": "late", "zone": "eu"}),
    ]
    configure(sandbox, box=serve())
    async with sandbox.open(plugins=plugins) as env:
        await env.models_ready()
        model = env.models()["box/beta"]
        assert (model.tier, model.zone, model.tools) == ("beta", "eu", None)
        assert sum("ZeroDivisionError" in problem for problem in env.problems) == 1


async def test_a_plugin_says_from_any_thread_that_its_fields_changed(sandbox, serve):
    class Load:
        now = 0

        @hookimpl
        def hostcore_model_info(self):
            return {"load": self.now}

    configure(sandbox, box=serve())
    async with sandbox.open(plugins=[load := Load()]) as env:
        await env.models_ready()
        heard = []
        env.on_event("MODELS_CHANGED", lambda _: heard.append(env.models()["box/beta"].load))
        load.now = 1
        env.model_info_changed()
        load.now = 2
        await asyncio.to_thread(env.model_info_changed)
        assert (heard, env.models()["box/beta"].last_used) == ([1, 2], None)


@pytest.mark.parametrize("options", [{"init": {"models": False}}, {"lazy": True}])
async def test_collection_can_be_left_off(sandbox, serve, options):
    configure(sandbox, box=(vendor := serve()))
    async with sandbox.open(**options) as env:
        assert env.models() == {}
        await asyncio.sleep(0.2)
        assert vendor.requests == []
        await env.models_ready()
        assert bool(env.models()) == ("lazy" in options)


class Canned(ModelProtocol):
    async def models(self, api):
        return [Model("canned"), Model("banned")]


@pytest.mark.parametrize(
    "stand_in", [{"vllm": Canned}, [Provider("vllm", Canned, key_required=False)]]
)
async def test_a_stand_in_serves_one_env_under_policy(sandbox, serve, stand_in):
    configure(sandbox, box=serve())
    policy = overlay(deny_models=["*/banned"])
    assert list(await listed(sandbox, providers=stand_in, overlays=[policy])) == ["box/canned"]
    assert list(await listed(sandbox)) == ["box/alpha", "box/beta"]
    assert "box/canned" in await listed(sandbox, providers=stand_in)


@pytest.mark.parametrize("none", [{}, [], ()])
async def test_no_stand_ins_in_any_spelling_share_the_env(sandbox, none):
    async with Env.open(sandbox.project) as env, Env.open(sandbox.project, providers=none) as same:
        assert same is env
        async with Env.open(sandbox.project, providers={"vllm": Canned}) as own:
            assert own is not env


async def test_a_provider_that_cannot_work_fails_its_plugin(sandbox):
    class Wrong:
        @hookimpl
        def hostcore_providers(self):
            return [Provider("acme", "openai", key_variables="ACME_KEY")]

    with pytest.raises(PluginError, match="list of names as key_variables"):
        await sandbox.open(plugins=[Wrong()])


async def test_a_protocol_that_raises_fails_its_endpoint_alone(sandbox, serve):
    class Broken(ModelProtocol):
        async def models(self, api):
            raise KeyError(KEY)

    configure(sandbox, bad={"provider": "x", "url": serve().url, "auth": KEY}, good=serve())
    async with sandbox.open(providers={"x": Broken}) as env:
        await env.models_ready()
        assert "KeyError: '********'" in env.endpoints()["bad"].error
        assert len(env.models()) == 2


def test_the_sync_env_has_the_same_members(sandbox, serve):
    configure(sandbox, box=serve())
    with sandbox.open_sync() as env:
        env.models_ready()
        connection = env.connection("box/beta")
        connection.auth_set(KEY)
        assert connection.auth_reload() == {"Authorization": f"Bearer {KEY}"}
        assert env.models()["box/beta"].last_used <= time.time()
