import pytest

from hostcore import PluginError, Policy, PolicyError
from support.plugins import bundle, by_name, marking, plugin, runs


def overlay(name="corp", **policy):
    return plugin(name, policy=Policy(**policy))


def overlay_source(policy):
    return f"from hostcore import *\n@hookimpl\ndef hostcore_policy(): return Policy({policy})"


@pytest.fixture
async def env(sandbox):
    sandbox.write("user/settings.yaml", "net: {proxy: {url: mine, port: 1}}\n")
    sandbox.write("project/.hostcore/settings.yaml", "audit: 5\n")
    corp = overlay(locked={"net.proxy.url": "corp", "audit": {"on": True}})
    async with sandbox.open(overlays=[corp], settings={"audit": {"on": False}}) as env:
        yield env


async def test_locks_beat_every_layer(env):
    assert env.settings["net"] == {"proxy": {"url": "corp", "port": 1}}
    assert env.settings["audit"] == {"on": True}


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("net.proxy.url", "corp"),
        ("net.proxy.url.deeper", 1),
        ("net.proxy", {"url": "other", "port": 2}),
        ("net", {"proxy": None}),
        ("net", 5),
    ],
)
@pytest.mark.parametrize("scope", [None, "user", "explicit"])
async def test_writing_a_locked_key_names_the_overlay(env, key, value, scope):
    with pytest.raises(PolicyError, match=r"net\.proxy\.url is locked by the overlay 'corp'"):
        env.settings_store.set(key, value, scope=scope)
    assert env.settings["net"]["proxy"]["port"] == 1


async def test_a_lock_holds_when_its_parent_is_replaced_or_deleted(env):
    with pytest.raises(PolicyError):
        del env.settings["net"]["proxy"]["url"]
    env.settings["net"] = {"proxy": {**env.settings["net"]["proxy"], "port": 2}}
    assert env.settings["net"] == {"proxy": {"url": "corp", "port": 2}}
    env.settings["net"] = {"other": 1}
    assert env.settings["net"] == {"proxy": {"url": "corp"}, "other": 1}
    del env.settings["net"]
    assert env.settings["net"] == {"proxy": {"url": "corp"}}


@pytest.mark.parametrize("second", [{"a": {"b": 2}}, {"a.b": True}, {"a": 1}])
async def test_overlays_that_disagree_fail_start_up(sandbox, second):
    first = overlay("one", locked={"a.b": 1})
    with pytest.raises(PolicyError, match="'one' and the overlay 'two' lock a"):
        await sandbox.open(overlays=[first, overlay("two", locked=second)])
    async with sandbox.open(overlays=[first, overlay("two", locked={"a": {"b": 1}})]) as env:
        assert env.settings["a"]["b"] == 1


@pytest.mark.parametrize(
    ("policy", "message"),
    [({"deny_tools": "wipe"}, "a list for deny_tools"), ({"locked": {"a": {}}}, "empty mapping")],
)
async def test_a_policy_that_would_hold_nothing_fails_start_up(sandbox, policy, message):
    with pytest.raises((PluginError, PolicyError), match=message):
        await sandbox.open(overlays=[overlay(**policy)])


def test_deny_lists_add_up(sandbox):
    sandbox.install("a", overlay_source("deny_tools=['wipe']"), overlay=True)
    sandbox.install("b", overlay_source("deny_tools=[]"), overlay=True)
    sandbox.install("wiper", bundle("wipe"))
    sandbox.write("user/settings.yaml", "deny_tools: []\nplugins: {a: false}\n")
    assert "wipe" not in by_name(sandbox.json("tools"))
    result = sandbox.run("tools", "call", "wipe")
    assert result.returncode == 1
    assert "denied by the overlay 'a' (deny_tools: wipe)" in result.stderr
    assert "no setting switches an overlay off" in result.stderr


def test_a_denied_plugin_is_never_imported(sandbox):
    mark = sandbox.root / "mark"
    source = marking(mark) + "# hostcore_commands"
    sandbox.install("corp", overlay_source("deny_plugins=['Bad_*', 'vendor-x']"), overlay=True)
    sandbox.install("bad-one", source)
    sandbox.install("renamed", source, distribution="Vendor.X")
    sandbox.write("user/tools/bad_two.py", source)
    sandbox.write("user/settings.yaml", "plugins: {bad-one: true}")
    plugins = by_name(sandbox.json("plugins"))
    assert {plugins[name]["status"] for name in ("bad-one", "renamed", "tools/bad_two")} == {
        "denied"
    }
    assert sandbox.run("--help").returncode == 0
    assert "denied by the overlay 'corp'" in sandbox.run("plugins", "enable", "renamed").stderr
    assert runs(mark) == 0


async def test_an_embedder_cannot_bring_a_denied_plugin(sandbox):
    with pytest.raises(PolicyError, match="denied by the overlay 'corp'"):
        await sandbox.open(overlays=[overlay(deny_plugins=["mine"])], plugins=[plugin("mine")])


async def test_another_spelling_does_not_disable_a_locked_plugin(sandbox):
    sandbox.install("audit-log", bundle())
    sandbox.write("user/settings.yaml", "plugins: {audit-log: true, Audit_Log: false}")
    corp = overlay(locked={"plugins.audit-log": True})
    async with sandbox.open(overlays=[corp], installed=["audit-log"]) as env:
        assert "search" in await env.tools()


@pytest.mark.parametrize("key", ["plugin_dirs", "providers"])
async def test_a_lock_to_null_that_would_hold_nothing_fails_start_up(sandbox, key):
    with pytest.raises(PolicyError, match=f"locks {key} to null"):
        await sandbox.open(overlays=[overlay(locked={key: None})])


async def test_no_option_beats_a_lock(sandbox):
    with pytest.raises(PolicyError, match="locks sessions"):
        await sandbox.open(overlays=[overlay(locked={"sessions": "/logs"})], sessions_dir="mine")
