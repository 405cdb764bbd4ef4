import json

import pytest

from hostcore import Env, ExtensionConflict, PluginError, Setting
from support.plugins import bundle, by_name, plugin


def hook(signature, body="pass", options=""):
    return f"\n@hookimpl{options}\n{signature}:\n    {body}\n"


FAULTS = {
    "raises": ("raise RuntimeError('boom')", "RuntimeError: boom"),
    "exits": ("import sys; sys.exit(3)", "SystemExit: 3"),
    "syntax": ("def (", "SyntaxError"),
    "misspelt": (hook("def hostcore_skils()"), "Did you mean 'hostcore_skills'"),
    "unmarked": ("def hostcore_skills(): pass", "lacks @hookimpl"),
    "argument": (hook("def hostcore_start(environment)"), "asks for 'environment'"),
    "defaulted-argument": (hook("def hostcore_skills(env=None)"), "asks for 'env'"),
    "async": (hook("async def hostcore_start(env)"), "async def"),
    "wrapper": (hook("def hostcore_skills()", "yield", "(wrapper=True)"), "wrapper=True"),
    "hookwrapper": (hook("def hostcore_skills()", "yield", "(hookwrapper=True)"), "hookwrapper"),
    "tryfirst": (hook("def hostcore_skills()", options="(tryfirst=True)"), "tryfirst=True"),
    "trylast": (hook("def hostcore_skills()", options="(trylast=True)"), "trylast=True"),
    "not-a-list": (hook("def hostcore_skills()", "return 'skills'"), "not a list"),
    "wrong-record": (hook("def hostcore_providers()", "return [{}]"), "not a Provider"),
    "wrong-single": (hook("def hostcore_extend()", "return []"), "not an Extension"),
    "relative-folder": (
        hook("def hostcore_skills()", "import pathlib; return [pathlib.Path('.')]"),
        "not the absolute path of a folder",
    ),
    "hook-raises": (hook("def hostcore_prompts()", "1 / 0"), "ZeroDivisionError"),
    "start-raises": (hook("def hostcore_start(env)", "1 / 0"), "hostcore_start raised"),
    "policy": (hook("def hostcore_policy()", "return Policy()"), "only overlays"),
    "requires": ("hostcore_requires = ['absent']", "requires the plugin 'absent'"),
    "newer": ("hostcore_api = 99", "hook version 99"),
    "bad-schema": (
        hook("def hostcore_settings_schema()", "return [Setting('x', schema={'type': 5})]"),
        "JSON Schema is not valid",
    ),
    "bad-default": (hook("def hostcore_settings()", "return {'themes': 5}"), "default for themes"),
    "late-default": (
        hook("def hostcore_settings()", "return {'plugins': {'good': False}}"),
        "Only an overlay",
    ),
    "description": (
        hook("def hostcore_settings_schema()", "return [Setting('x', description=None)]"),
        "text as the description of x",
    ),
    "overview-line": (
        hook("def hostcore_extend()", "return Extension(overview={'plugins': print})"),
        "belongs to the plugin 'config'",
    ),
    "overview-field": (
        hook("def hostcore_extend()", "return Extension(overview={'project': print})"),
        "belongs to the plugin 'config'",
    ),
    "host-member": (
        hook("def hostcore_extend()", "return Extension(methods={'close': print})"),
        "belongs to the host",
    ),
    "built-in-member": (
        hook("def hostcore_extend()", "return Extension(getters={'tools': print})"),
        "belongs to the plugin 'tools' (hostcore",
    ),
    "inside-a-setting": (
        hook("def hostcore_settings_schema()", "return [Setting('plugins.x', project=True)]"),
        "belongs to the host",
    ),
}


@pytest.mark.parametrize(("source", "message"), FAULTS.values(), ids=FAULTS)
async def test_a_faulty_package_is_named_and_left_out_whole(sandbox, source, message):
    sandbox.install("bad", bundle("lost", after=source), distribution="bad-package")
    sandbox.install("good", bundle("kept"))
    async with sandbox.open(installed=["bad", "good"]) as env:
        tools = await env.tools()
        assert "kept" in tools and "lost" not in tools
        [problem] = env.problems
        assert "'bad' (bad-package 1.0)" in problem
        assert message in problem
        assert {p.name: p.status for p in env.plugins() if p.root == "package"} == {
            "bad": "failed",
            "good": "active",
        }
    with pytest.raises(PluginError, match="bad-package"):
        await sandbox.open(installed=["bad"], strict=True)


@pytest.mark.parametrize("fault", ["raises", "exits", "start-raises", "built-in-member"])
def test_every_command_works_and_agrees_about_a_broken_plugin(sandbox, fault):
    sandbox.install("bad", bundle("lost", static=True, after=FAULTS[fault][0]))
    for command in ([], ["tools"], ["skills"], ["config"], ["plugins"]):
        result = sandbox.run(*command, "--format", "json")
        assert result.returncode == 0
        assert "'bad' (bad-dist 1.0)" in result.stderr
        assert "Traceback" not in result.stderr
        assert '"lost"' not in result.stdout
    assert by_name(json.loads(result.stdout))["bad"]["status"] == "failed"


@pytest.mark.parametrize("order", [("zeta", "alpha"), ("alpha", "zeta")])
async def test_the_same_package_wins_a_name_in_either_install_order(sandbox, order):
    for position, name in enumerate(order):
        sandbox.install(name, bundle(result=name), distribution=f"dist{position}")
    async with sandbox.open(installed=order) as env:
        assert await env.tool_call("search", {}) == "alpha"
        [problem] = env.problems
        assert "'zeta'" in problem and "'alpha'" in problem and "tool 'search'" in problem


async def test_roots_claim_in_order(sandbox):
    sandbox.install("z-overlay", bundle(result="overlay"), overlay=True)
    sandbox.install("a-package", bundle(result="package"))
    sandbox.write("user/plugins/a.py", bundle(result="user"))
    async with sandbox.open(installed=["z-overlay", "a-package"]) as env:
        assert await env.tool_call("search", {}) == "overlay"
    async with sandbox.open(installed=["a-package"]) as env:
        assert await env.tool_call("search", {}) == "package"
    async with sandbox.open() as env:
        assert await env.tool_call("search", {}) == "user"


async def test_a_rejected_plugin_does_not_keep_a_name_from_the_next(sandbox):
    sandbox.install("a", bundle(result="a", after="hostcore_requires = ['b']"))
    sandbox.install("b", "raise ValueError")
    sandbox.install("c", bundle(result="c"))
    async with sandbox.open(installed=["a", "b", "c"]) as env:
        assert await env.tool_call("search", {}) == "c"


def test_two_entry_points_of_one_name_name_both_distributions(sandbox):
    sandbox.install("same_name", bundle("winner"), distribution="one")
    sandbox.install("Same-Name", bundle("loser"), distribution="two")
    result = sandbox.run("tools")
    assert "winner" in result.stdout and "loser" not in result.stdout
    assert "(two 1.0)" in result.stderr and "(one 1.0)" in result.stderr


def test_a_broken_overlay_stops_start_up_but_not_help(sandbox):
    sandbox.install("corp", "raise RuntimeError('boom')", overlay=True)
    sandbox.write("user/settings.yaml", "plugins: {corp: false}")
    result = sandbox.run("tools")
    assert (result.returncode, result.stdout) == (1, "")
    assert "overlay 'corp' (corp-dist 1.0)" in result.stderr and "Traceback" not in result.stderr
    assert "Traceback" in sandbox.run("tools", "--verbose").stderr
    assert sandbox.run("--help").returncode == 0


async def test_an_embedders_faulty_plugin_raises(sandbox):
    first, second = (plugin(name, settings_schema=[Setting("x")]) for name in "ab")
    with pytest.raises(ExtensionConflict, match=r"'b'.*setting 'x'.*'a'"):
        await Env.open(sandbox.project, plugins=[second, first])


async def test_what_a_failed_start_hook_added_is_gone(sandbox):
    start = "env.tool_add('half', lambda: 1, {'type': 'object'}); raise ValueError('late')"
    sandbox.install("bad", "from hostcore import *" + hook("def hostcore_start(env)", start))
    async with sandbox.open(installed=["bad"]) as env:
        assert "half" not in await env.tools()
        assert "late" in env.problems[0]


@pytest.mark.parametrize("static", [False, True])
def test_printing_on_import_does_not_corrupt_json(sandbox, static):
    noise = "import os; print('chatter'); os.write(1, b'raw'); os.system('echo child')\n"
    sandbox.install("loud", bundle(before=noise, static=static))
    assert "search" in by_name(sandbox.json("tools"))
    assert sandbox.json("tools", "call", "search") == "found"
    assert sandbox.run("tools", "call", "search").stdout == "found\n"


def test_damaged_metadata_costs_only_its_own_plugin(sandbox):
    sandbox.install("good", bundle())
    sandbox.write("site/torn-1.0.dist-info/entry_points.txt", "[hostcore]\ntorn\n")
    result = sandbox.run("tools")
    assert "search" in result.stdout
    assert "torn-1.0.dist-info is damaged" in result.stderr


def test_an_overlay_with_damaged_metadata_stops_start_up(sandbox):
    sandbox.install("corp", "", overlay=True)
    with (sandbox.site / "corp_dist-1.0.dist-info/entry_points.txt").open("a") as file:
        file.write("junk\n")
    for _ in ("without the index", "with it"):
        result = sandbox.run("tools")
        assert result.returncode == 1 and "is damaged" in result.stderr


def test_a_failed_start_hook_leaves_no_setting_behind(sandbox):
    defaults = hook("def hostcore_settings()", "return {'mine': 3}")
    start = hook("def hostcore_start(env)", "env.settings['written'] = 1; 1 / 0")
    sandbox.install("bad", f"from hostcore import *{defaults}{start}")
    assert "mine is not set" in sandbox.run("config", "explain", "mine").stderr
    assert not (sandbox.user / "settings.yaml").exists()


def test_a_plugin_that_rewraps_stdout_harms_neither_stream(sandbox):
    sandbox.install(
        "odd", bundle(before="import io, sys; sys.stdout = io.TextIOWrapper(sys.stdout.buffer)")
    )
    assert "search" in by_name(sandbox.json("tools"))
    assert "absent is not set" in sandbox.run("config", "get", "absent").stderr
