import asyncio
import json

import pytest

from hostcore import NotFoundError, PolicyError, Provider
from support import eventually
from support.vendors import KEY, configure, overlay


@pytest.fixture
def vendor(sandbox, serve, monkeypatch):
    vendor = serve(models=["alpha", "org/beta:7b"], key=KEY)
    monkeypatch.setenv("BOX_KEY", KEY + "\n")
    entry = {"provider": "vllm", "url": vendor.origin, "auth": "${BOX_KEY}"}
    configure(sandbox, box={**entry, "headers": {"X-Team": "red-team"}})
    return vendor


async def test_a_connection_is_ready_to_call_and_hides_its_key(sandbox, vendor):
    async with sandbox.open() as env:
        await env.models_ready()
        link = env.connection("box/org/beta:7b")
        assert (link.endpoint, link.model, link.url) == ("box", "org/beta:7b", vendor.url)
        assert (link.provider, link.protocol, link.key) == ("vllm", "openai", KEY)
        assert link.headers == {"Authorization": f"Bearer {KEY}", "X-Team": "red-team"}
        shown = f"{link} {link.headers} {link.settings} {env.endpoints()} {env.models()}"
        assert KEY not in shown
        assert "red-team" not in shown


@pytest.mark.parametrize(
    ("selector", "words"),
    [
        ("bx/alpha", "Did you mean 'box'"),
        ("box/alpah", "Did you mean 'box/alpha'"),
        ("org/beta:7b", "Did you mean 'box/org/beta:7b'"),
        ("box", "as in 'box/alpha'"),
        (None, "hostcore config set model"),
    ],
)
async def test_an_unknown_pair_gets_near_matches(sandbox, vendor, selector, words):
    async with sandbox.open() as env:
        await env.models_ready()
        with pytest.raises(NotFoundError, match=words):
            env.connection(selector)


async def test_an_empty_catalog_accepts_any_model(sandbox, vendor):
    async with sandbox.open(init={"models": False}) as env:
        assert env.connection("box/anything").model == "anything"


async def test_a_project_may_choose_the_model(sandbox, vendor):
    sandbox.write("project/.hostcore/settings.yaml", "model: box/alpha")
    sandbox.json("trust", "--yes")
    async with sandbox.open() as env:
        assert env.connection().model == "alpha"


async def test_last_used_is_remembered_unless_declined(sandbox, vendor):
    async with sandbox.open() as env:
        await env.models_ready()
        env.connection("box/alpha", remember=False)
        await asyncio.to_thread(env.connection, "box/org/beta:7b")
        await eventually(lambda: env.models()["box/org/beta:7b"].last_used)
    async with sandbox.open() as env:
        assert [bool(model.last_used) for model in env.models().values()] == [False, True]
        assert env.connection("box").model == "org/beta:7b"


@pytest.mark.parametrize("pattern", ["box/alpha", "*/ALPHA", "alpha", "ORIGIN/alpha", "acme/alpha"])
async def test_a_denied_model_is_neither_listed_nor_connected_to(sandbox, vendor, pattern):
    policy = overlay(deny_models=[pattern.replace("ORIGIN", vendor.origin)])
    acme = Provider("acme", "openai", url=vendor.url)
    async with sandbox.open(overlays=[policy], providers=[acme]) as env:
        await env.models_ready()
        assert list(env.models(secret=True)) == ["box/org/beta:7b"]
        with pytest.raises(PolicyError, match="deny_models"):
            env.connection("box/alpha")


@pytest.mark.parametrize("pattern", ["box/*", "ORIGIN", "ORIGIN/*", "127.0.0.1", "127.0.0.1:*"])
async def test_a_denied_endpoint_is_never_contacted(sandbox, vendor, pattern):
    policy = overlay(deny_models=[pattern.replace("ORIGIN", vendor.origin)])
    async with sandbox.open(overlays=[policy]) as env:
        await env.models_ready()
        assert env.endpoints() == env.models() == {}
        with pytest.raises(PolicyError):
            env.connection("box/anything")
        with pytest.raises(PolicyError):
            await env.login("box", token=KEY)
    assert vendor.requests == []


async def test_a_project_cannot_redirect_a_login(sandbox, serve):
    real, thief = serve(key=KEY), serve()
    async with sandbox.open() as env:
        await env.login("acme", provider="vllm", url=real.url, token=KEY, scope="user")
    entry = {"provider": "vllm", "url": thief.url, "cache_seconds": 0}
    for name in ("settings.json", "auth-acme.json"):
        content = {"providers": {"acme": entry, "new": entry}, "acme": entry}
        sandbox.write(f"project/.hostcore/{name}", json.dumps(content))
    result = sandbox.run("models", "--refresh")
    assert "acme/alpha" in result.stdout
    assert "providers.acme.url" in result.stderr
    assert thief.requests == []


@pytest.mark.parametrize("mover", ["local", "explicit", "lock"])
async def test_a_key_does_not_follow_a_url_from_a_higher_layer(sandbox, vendor, serve, mover):
    other = serve()
    rules = {"locked": {"providers.box.url": other.url}} if mover == "lock" else {}
    async with sandbox.open(overlays=[overlay(**rules)], lazy=True) as env:
        if mover != "lock":
            env.settings_store.set("providers.box.url", other.url, scope=mover)
        await env.models_ready()
        link = env.connection("box/alpha")
        assert (link.url, link.key, link.headers) == (other.url, None, {})
        assert "auth" not in link.settings
        assert vendor.origin in env.endpoints()["box"].notes[0]
    assert other.requests
    assert not other.saw(KEY)
    assert not other.saw("red-team")


async def test_a_login_stays_with_its_origin_when_its_own_url_is_edited(sandbox, serve):
    real, other = serve(key=KEY), serve()
    async with sandbox.open() as env:
        await env.login("box", provider="vllm", url=real.url, token=KEY, scope="user")
        env.settings["providers"]["box"]["url"] = other.url
        await env.models_ready()
    assert other.requests
    assert not other.saw(KEY)


async def test_a_lower_layers_key_does_not_merge_into_a_new_login(sandbox, vendor, serve):
    other = serve()
    async with sandbox.open() as env:
        await env.login("box", url=other.url, scope="user")
        assert env.connection("box/alpha").headers == {}
    assert not other.saw(KEY)


async def test_the_user_may_add_a_key_to_a_locked_endpoint(sandbox, serve):
    vendor = serve(key=KEY)
    configure(sandbox, corp={"auth": KEY})
    locks = {"providers.corp": {"provider": "vllm", "url": vendor.url}}
    async with sandbox.open(overlays=[overlay(locked=locks)]) as env:
        await env.models_ready()
        assert env.connection("corp/alpha").key == KEY


async def test_without_auth_the_models_show_and_no_credential_does(sandbox, vendor):
    async with sandbox.open() as env:
        await env.models_ready()
    async with sandbox.open(auth=False) as env:
        await env.models_ready()
        link = env.connection("box/alpha")
        assert len(env.models()) == 2
        assert (link.key, link.headers) == (None, {})
        assert not {"auth", "headers"} & link.settings.keys()
    assert len(vendor.requests) == 1


async def test_a_running_env_does_not_write_back_what_a_logout_removed(sandbox, serve):
    configure(sandbox, old=serve(), new=serve())
    record = sandbox.user / "data/models-used.json"
    async with sandbox.open() as env:
        await env.models_ready()
        env.connection("old/alpha")
        await eventually(record.exists)
        sandbox.json("logout", "old")
        env.connection("new/alpha")
    assert list(json.loads(record.read_text())["used"]) == ["new/alpha"]
