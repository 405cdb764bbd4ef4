"""Policy files: where they are read from, how they fail, and following their edits."""

import os
import threading
from pathlib import Path

import pytest

from hostcore import FileError, Policy, PolicyError
from support import eventually
from support.plugins import bundle, marking, plugin, runs
from support.policies import write_policy

DENY_WIPE = "deny_tools: [wipe]\n"


def wipe() -> str:
    """Wipe it."""
    return "wiped"


def is_denied(env, name="wipe"):
    env.settings_store.reload()
    return bool(env.policy.denial("tool", name))


@pytest.mark.parametrize(
    "name", ["policy.yaml", "policy.yml", "Policy.YAML", "policy.d/10-a.yaml", "policy.d/a.json"]
)
async def test_a_system_file_holds_and_is_named(sandbox, system_folder, name):
    file = write_policy(system_folder / name, '{"deny_tools": [\n  "other",\n  "wipe"]}')
    async with sandbox.open() as env:
        with pytest.raises(PolicyError) as refusal:
            await env.tool_call("wipe")
    assert f"denied by the policy {file}, line 3 (deny_tools: wipe)" in str(refusal.value)


async def test_drafts_and_backups_are_no_policy(sandbox, system_folder):
    for name in ("policy.yaml.bak", "policy.d/.a.yaml", "policy.d/a.yaml~", "policy.d/README"):
        write_policy(system_folder / name, "not: [yaml")
    async with sandbox.open() as env:
        assert env.policy.sources == []


async def test_every_source_adds_up(sandbox, system_folder, monkeypatch):
    write_policy(system_folder / "policy.yaml", "deny_tools: [a]")
    listed = [write_policy(sandbox.root / f"{n}.yaml", f"deny_tools: [{n}]") for n in "bc"]
    monkeypatch.setenv("HOSTCORE_POLICY", os.pathsep.join(map(str, listed)))
    shipped = write_policy(sandbox.root / "shipped.yaml", "deny_tools: [d]")
    overlays = [plugin("one", policy=shipped), plugin("two", policy=Policy(deny_tools=["e"]))]
    async with sandbox.open(overlays=overlays) as env:
        assert [name for name in "abcdef" if is_denied(env, name)] == list("abcde")
        assert f"the overlay 'one' ({shipped}, line 1)" in str(env.policy.denial("tool", "d"))
        write_policy(shipped, "deny_tools: [f]")
        assert [name for name in "abcdef" if is_denied(env, name)] == list("abcef")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
async def test_a_file_reads_as_people_save_it(sandbox, policy, encoding):
    text = """# ours
deny_skills:
require_pins: True
allow_mcp:
  - command: [uvx, --python, 3.10, --port, 8080]
locked: {mcp.a: {command: x, args: [3.10, 007]}, tool_calls.timeout: 1.50}
"""
    policy("").write_text(text, encoding=encoding, newline="\r\n")
    async with sandbox.open() as env:
        (read,) = env.policy.sources
        assert read.policy.require_pins is True
        assert read.policy.allow_mcp == [{"command": ["uvx", "--python", "3.10", "--port", "8080"]}]
        assert env.settings["mcp"]["a"]["args"] == ["3.10", "007"]
        assert env.settings["tool_calls"]["timeout"] == 1.5


WRONG = [
    ("deny_tools: [a", "line"),
    ("- deny_tools", "a list at the top"),
    ("#\ndeny_tool: [a]", r"line 2: the key 'deny_tool' is unknown\. Did you mean 'deny_tools'"),
    ("deny_tools: [a]\ndeny_tools: [b]", "deny_tools"),
    ("deny_tools: a", "deny_tools is wrong"),
    ("allow_mcp:\n# - url: a", r"allow_mcp is blank\. Write \[\]"),
    ("rules:\n- effect: deny\n- effect: allow", r"line 3: rules\[1\]\.effect is wrong"),
    ("rules:\n- effect: deny\n  tools: a", "line 3: the key 'tools' is unknown"),
    ("rules:\n- effect: deny\n  when:", r"rules\[0\]\.when is wrong"),
    ("rules:\n- effect: deny\n  when: ! has(args.a)", "line 3: .*YAML would drop"),
    ("locked: {plugins: true}", "line 1: plugins is wrong"),
    ("rules: [{tool: a}]", "'effect' is a required"),
    ("locked:\n  detect: 7", "line 2: detect is wrong"),
    ("locked: {a: {}}", "empty mapping"),
    ("locked: {tool_calls: null}", "holds nothing"),
    ("locked: {'a..b': 1}", "a..b"),
]


@pytest.mark.parametrize(("text", "message"), WRONG)
async def test_a_wrong_file_stops_start_up(sandbox, policy, text, message):
    file = policy(text)
    for _ in ("cold", "warm"):
        with pytest.raises(PolicyError, match=message) as error:
            await sandbox.open()
        assert str(file) in str(error.value)


@pytest.mark.parametrize(("text", "message"), WRONG)
async def test_while_a_file_is_wrong_its_last_good_rules_hold(sandbox, policy, text, message):
    file = policy(DENY_WIPE + "locked: {detect: false}")
    async with sandbox.open() as env:
        policy(text)
        assert is_denied(env)
        assert env.settings["detect"] is False
        (problem,) = env.problems
        assert str(file) in problem
        policy("")
        assert not is_denied(env)
        assert env.problems == []


async def test_a_wrong_policy_record_stops_start_up(sandbox):
    wrong = Policy(rules=[{"effect": "deny", "tol": "a"}])
    with pytest.raises(PolicyError, match="the overlay 'corp': the key 'tol' is unknown"):
        await sandbox.open(overlays=[plugin("corp", policy=wrong)])


@pytest.mark.parametrize("damage", ["missing", "folder", "dead link", "binary"])
async def test_a_file_that_cannot_be_read_fails_closed(sandbox, policy, damage, caplog):
    file = policy(DENY_WIPE)
    async with sandbox.open() as env:
        file.unlink()
        {
            "missing": lambda: None,
            "folder": file.mkdir,
            "dead link": lambda: file.symlink_to("nowhere"),
            "binary": lambda: file.write_bytes(b"deny\xff"),
        }[damage]()
        assert is_denied(env)
        assert is_denied(env)
        assert caplog.text.count("The last good rules hold") == 1
    with pytest.raises(PolicyError, match=r"policy\.yaml"):
        await sandbox.open()


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("policy.d/a.yaml", lambda path: path.chmod(0o646)),
        ("policy.d/a.yaml", lambda path: path.chmod(0o664)),
        ("policy.d/a.yaml", lambda path: os.chown(path, 1000, 0)),
        ("policy.d", lambda path: path.chmod(0o777)),
        (".", lambda path: os.chown(path, 1000, 0)),
        ("AGENTS.md", lambda path: path.chmod(0o666)),
    ],
)
async def test_what_users_can_write_is_not_obeyed(sandbox, system_folder, name, change):
    file = write_policy(system_folder / "policy.d/a.yaml", DENY_WIPE)
    write_policy(system_folder / "AGENTS.md", "Be careful.")
    async with sandbox.open() as env:
        change(system_folder / name)
        file.write_text("")
        assert is_denied(env)
        assert "can be written by ordinary users" in env.problems[0]
    with pytest.raises(PolicyError, match="can be written by ordinary users"):
        await sandbox.open()


async def test_nobody_is_an_ordinary_user_outside_a_user_namespace(sandbox, system_folder):
    if (ids := Path("/proc/self/uid_map")).exists() and ids.read_text().split()[2] != str(
        2**32 - 1
    ):
        pytest.skip("This is a user namespace.")
    os.chown(write_policy(system_folder / "policy.yaml", DENY_WIPE), 65534, 0)
    with pytest.raises(PolicyError, match="can be written by ordinary users"):
        await sandbox.open()


async def test_a_link_is_judged_by_where_it_leads(sandbox, system_folder):
    real = write_policy(sandbox.root / "elsewhere/policy.yaml", DENY_WIPE)
    (system_folder / "policy.yaml").symlink_to(real)
    async with sandbox.open() as env:
        assert is_denied(env)
    real.parent.chmod(0o777)
    with pytest.raises(PolicyError, match="elsewhere: can be written"):
        await sandbox.open()


async def test_the_system_settings_are_defaults(sandbox, system_folder):
    file = write_policy(system_folder / "settings.yaml", "team: {name: ops, floor: 1}")
    sandbox.write("user/settings.yaml", "team: {floor: 2}")
    async with sandbox.open() as env:
        assert env.settings["team"] == {"name": "ops", "floor": 2}
        env.settings["team"]["name"] = "mine"
    assert "mine" not in file.read_text()
    file.chmod(0o666)
    with pytest.raises(FileError, match="can be written by ordinary users"):
        await sandbox.open()


async def test_a_running_env_follows_a_new_folder_by_itself(sandbox, system_folder):
    system_folder.rmdir()
    async with sandbox.open(settings={"team": "mine"}) as env:
        env.tool_add("wipe", wipe)
        assert await env.tool_call("wipe") == "wiped"
        heard, keys = [], []
        env.on_event("POLICY_CHANGED", heard.append)
        env.on_event("SETTINGS_CHANGED", lambda change: keys.extend(change["keys"]))
        file = write_policy(system_folder / "policy.yaml", DENY_WIPE + "locked: {team: ours}")
        await eventually(lambda: heard and keys)
        assert (env.settings["team"], keys) == ("ours", ["team"])
        assert "wipe" not in await env.tools()
        with pytest.raises(PolicyError, match="denied"):
            await env.tool_call("wipe")
        with pytest.raises(PolicyError, match="locked by the policy"):
            env.settings["team"] = "other"
        file.unlink()
        await eventually(lambda: len(heard) == 2)
        assert env.settings["team"] == "mine"
        assert await env.tool_call("wipe") == "wiped"


async def test_rules_do_not_lapse_while_an_editor_saves(sandbox, policy):
    file = policy(DENY_WIPE)
    async with sandbox.open() as env:
        file.write_text("")
        saving = threading.Timer(0.01, file.write_text, [DENY_WIPE + "# edited"])
        saving.start()
        assert is_denied(env)
        saving.join()


async def test_a_bad_file_holds_up_no_other(sandbox, system_folder, policy):
    policy("")
    async with sandbox.open() as env:
        write_policy(system_folder / "policy.d/a.yaml", "bad: [")
        policy("bad: [")
        write_policy(system_folder / "policy.d/b.yaml", DENY_WIPE)
        assert is_denied(env)
        assert len(env.problems) == 2


async def test_a_users_lock_cannot_keep_out_the_organisations(sandbox, system_folder, policy):
    policy("locked: {team: mine}")
    async with sandbox.open() as env:
        write_policy(system_folder / "policy.d/b.yaml", DENY_WIPE + "locked: {team: ours}")
        assert is_denied(env)
        write_policy(system_folder / "policy.d/a.yaml", "locked: {team: mistaken}")
        env.settings_store.reload()
        assert env.settings["team"] == "ours"
        assert len(env.problems) == 2
    with pytest.raises(PolicyError, match="lock team to different values"):
        await sandbox.open()


async def test_a_users_lock_cannot_respell_a_plugin(sandbox, system_folder, policy):
    write_policy(system_folder / "policy.yaml", "locked: {plugins.my-own: false}")
    sandbox.write("user/plugins/my_own.py", bundle())
    policy("locked: {plugins.My_Own: true}")
    with pytest.raises(PolicyError, match="to different values"):
        await sandbox.open()


async def test_a_users_lock_unblocks_no_variable(sandbox, system_folder, policy):
    write_policy(system_folder / "settings.yaml", "child_env: {block: [CORP_PIN]}")
    policy("locked: {child_env.block: [OTHER]}")
    async with sandbox.open() as env:
        assert env.is_blocked("CORP_PIN") and env.is_blocked("OTHER")


async def test_a_required_overlay_must_be_installed(sandbox, policy):
    policy("require_overlays: [Acme_Rules]")
    sandbox.install("acme-rules", bundle(), distribution="plain")
    with pytest.raises(PolicyError, match="line 1 requires the overlay 'Acme_Rules'"):
        await sandbox.open()
    sandbox.install("corp", bundle(), overlay=True, distribution="acme-rules")
    await (await sandbox.open(installed=["corp"])).close()


@pytest.mark.parametrize(
    ("allowed", "active"),
    [
        ("[acme-*]", {"good"}),
        ("[acme-*, tools/*]", {"good", "tools/mine"}),
        ("['*acme*', plugins/other]", {"good"}),
        ("['*']", {"good", "acme-posing", "acme-file", "tools/mine"}),
        ("[]", set()),
    ],
)
async def test_only_allowed_plugins_are_imported(sandbox, policy, allowed, active):
    policy(f"allow_plugins: {allowed}")
    marks = {name: sandbox.root / name[-4:] for name in ("good", "acme-posing", "acme-file")}
    marks["tools/mine"] = sandbox.root / "mine"
    code = {name: bundle(mark.name, before=marking(mark)) for name, mark in marks.items()}
    sandbox.install("good", code["good"], distribution="Acme_Tools")
    sandbox.install("acme-posing", code["acme-posing"], distribution="stranger")
    sandbox.write("user/plugins/acme-file.py", code["acme-file"])
    sandbox.write("user/tools/mine.py", code["tools/mine"])
    overlays = [plugin("corp", policy=Policy())]
    async with sandbox.open(installed=["good", "acme-posing"], overlays=overlays) as env:
        left_out = {p.name: p.reason for p in env.plugins() if p.status != "active"}
    assert {name for name, mark in marks.items() if runs(mark)} == active
    assert left_out.keys() == marks.keys() - active
    assert all("policy.yaml, line 1 (it is not in allow_plugins)" in r for r in left_out.values())


async def test_allowlists_intersect(sandbox, policy):
    policy("allow_plugins: ['*']")
    sandbox.write("user/tools/mine.py", bundle())
    async with sandbox.open(overlays=[plugin("corp", policy=Policy(allow_plugins=[]))]) as env:
        assert "search" not in await env.tools()


@pytest.mark.parametrize("name", ["activity", "hostcore-activity"])
async def test_no_setting_disables_a_plugin_that_a_lock_needs(sandbox, policy, name):
    policy("locked: {activity.enabled: true}")
    if name != "activity":
        sandbox.write("user/plugins/activity.py", bundle())
    async with sandbox.open(settings={"plugins": {name: False}}) as env:
        assert {p.name: p.status for p in env.plugins()}[name] == "active"


@pytest.mark.parametrize("lock", ["plugins.activity: true", "activity.enabled: true"])
async def test_a_users_policy_cannot_deny_a_needed_plugin(sandbox, system_folder, policy, lock):
    write_policy(system_folder / "policy.yaml", f"locked: {{{lock}}}")
    policy("deny_plugins: [activity]")
    with pytest.raises(PolicyError, match="requires the plugin 'activity', which is denied"):
        await sandbox.open()


def test_help_works_while_the_policy_is_wrong(sandbox, policy):
    policy("deny_tool: [a]")
    assert "doctor" in sandbox.run("--help").stdout
    refused = sandbox.run("tools")
    assert (refused.returncode, refused.stdout) == (1, "")
    assert "'deny_tool' is unknown" in refused.stderr
