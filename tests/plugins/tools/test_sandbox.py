import asyncio
import json
import os
import signal
import socket
import subprocess
import sys
import uuid
from contextlib import suppress

import psutil
import pytest

from hostcore import (
    HostcoreError,
    Policy,
    SettingsError,
    ToolContext,
    ToolFailedError,
    ToolRefusedError,
    ToolTimeoutError,
    hookimpl,
)
from support import eventually, wait_until
from support.confined import TOOLS, contents, during, succeeding, tool_files, tree  # noqa: F401

BUNDLE = """
import pathlib
from hostcore import hookimpl, tool

@tool(sandbox=True)
def where():
    return pathlib.Path.cwd()

@hookimpl
def hostcore_tools():
    return [where]
"""


async def test_writes_land_only_in_the_project(sandbox, env):
    sandbox.write("project/old.txt", "old")
    allowed = ["mkdir out && echo new > out/file", "mv old.txt out/", "echo a > $TMPDIR/a"]
    refused = [f"touch {sys.prefix}/lib/file", "touch /usr/file", "touch /file"]
    await env.tool_call("sh", {"script": f"touch ../beside {sandbox.home}/file"})
    assert await succeeding(env, *allowed, *refused) == allowed
    assert tree(sandbox.project) == ["out", "out/file", "out/old.txt"]
    assert not (sandbox.root / "beside").exists()
    assert not tree(sandbox.home)


async def test_a_safe_tool_cannot_write_at_all(sandbox, env):
    sandbox.write("project/file", "")
    assert await succeeding(env, "cat file", "touch new", "rm file", tool="look") == ["cat file"]


async def test_what_is_later_trusted_is_read_only(sandbox, env):
    files = [".git/config", "AGENTS.md", ".claude/settings.json", "env/pyvenv.cfg", "hook"]
    files += ["notes.md"]
    for file in files:
        sandbox.write(f"project/{file}", "as it was")
    (sandbox.project / ".git/hooks").mkdir()
    (sandbox.project / ".git/hooks/pre-commit").symlink_to("../../hook")
    (sandbox.project / "docs").mkdir()
    (sandbox.project / "docs/CLAUDE.md").symlink_to("../notes.md")
    before = tree(sandbox.project)
    assert not await succeeding(
        env,
        *(f"echo changed > {file}" for file in files),
        "touch .git/hooks/post-commit",
        "touch env/extra.pth",
        "mv .git elsewhere",
    )
    assert tree(sandbox.project) == before


async def test_read_only_decides_whether_a_call_may_write(env):
    assert await succeeding(env, "touch one", tool="judged")
    assert await succeeding(env, "cat one", "touch two", tool="judged") == ["cat one"]


async def test_what_configuration_points_at_is_read_only(sandbox):
    files = ["docs/skills/a/SKILL.md", "docs/prompts/a.md", "mine/SKILL.md", "SKILL.md"]
    files += ["dotfiles/settings.yaml", "scripts/hooks/pre-commit", ".session/environment.json"]
    for file in files:
        sandbox.write(f"project/{file}", "")
    sandbox.write("project/.git/config", "[core]\n\thooksPath = scripts/hooks\n")
    (skills := sandbox.home / ".claude/skills").mkdir(parents=True)
    (skills / "mine").symlink_to(sandbox.project / "mine")
    (skills / "whole").symlink_to(sandbox.project)
    (sandbox.user / "settings.yaml").symlink_to(sandbox.project / "dotfiles/settings.yaml")
    settings = {kind: [f"${{project}}/docs/{kind}"] for kind in ("skills", "prompts")}
    async with sandbox.open(settings=settings) as env:
        allowed = ["touch docs/page.md", "touch scripts/build", "touch main.py"]
        assert await succeeding(env, *allowed, *(f"echo a > {file}" for file in files)) == allowed


async def test_plugin_code_and_the_user_folder_are_guarded_inside_the_project(sandbox):
    sandbox.write("project/deep/code/boxed.py", TOOLS)
    sandbox.write("project/deep/code/_shared.py", "GREETING = ''")
    sandbox.write("project/private/auth-acme.json", "{}")
    options = {
        "tool_dirs": [sandbox.project / "deep/code", sandbox.project / "later/tools"],
        "settings_dir": sandbox.project / "private",
    }
    async with sandbox.open(**options) as env:
        assert await succeeding(
            env,
            "touch deep/file",
            "touch deep/code/new.py",
            "rm -r deep/code",
            "cat private/auth-acme.json",
            "touch private/settings.yaml",
        ) == ["touch deep/file"]
        with pytest.raises(ToolFailedError, match="later"):
            await env.tool_call("sh", {"script": "mkdir -p later/tools; touch later/tools/a.py"})
        assert tree(sandbox.project / "later") == []
        with pytest.raises(ToolFailedError, match="later"):
            await env.tool_call("sh", {"script": "rmdir later; mkdir -p a/tools; ln -s a later"})
        assert not (sandbox.project / "later").is_symlink()


def test_an_editable_plugin_and_the_interpreter_are_guarded_inside_the_project(sandbox):
    sandbox.python("-m", "venv", "--without-pip", "env")
    site = next(sandbox.project.glob("env/lib/*/site-packages"))
    paths = [sandbox.project / "src", *(entry for entry in sys.path if os.path.isabs(entry))]
    ours = [str(path) for path in paths if not str(path).startswith(sys.base_prefix + "/lib/pyt")]
    (site / "paths.pth").write_text("\n".join(ours))
    package = sandbox.install("bundle", BUNDLE)
    (sandbox.project / "src").mkdir()
    package.rename(sandbox.project / "src" / package.name)
    next(sandbox.site.glob("*.dist-info")).rename(site / "bundle_dist-1.0.dist-info")
    program = """
import sys, hostcore
with hostcore.Env.open_sync(".") as env:
    print(env.tool_call("where"), env.tool_call("sh", {"script": sys.argv[1]}))
"""
    script = (
        "for f in src/bundle_dist/new.py src/new.py env/new plain; do touch $f && echo $f; done"
    )
    command = [sandbox.project / "env/bin/python", "-c", program, script]
    result = subprocess.run(command, cwd=sandbox.project, capture_output=True, text=True)
    assert result.stdout.split() == [str(sandbox.project), "plain"], result.stderr


async def test_home_the_user_folder_and_credentials_are_out_of_sight(sandbox, env, monkeypatch):
    monkeypatch.setenv("OTHER_API_KEY", "hunter2")
    monkeypatch.setenv("HTTPS_PROXY", "http://user:hunter2@127.0.0.1:1")
    monkeypatch.syspath_prepend(sandbox.home)
    key = sandbox.write("home/.ssh/key", "hunter2")
    (sandbox.project / "AGENTS.md").symlink_to(key)
    hidden = [key, sandbox.write("home/notes.py", ""), "AGENTS.md", sandbox.user, "/etc/shadow"]
    seen = await succeeding(
        env,
        *(f"test -e {path}" for path in hidden),
        "grep -a hunter2 /proc/[0-9]*/environ",
        "env | grep ^PATH=",
    )
    assert seen == ["env | grep ^PATH="]


async def test_the_network_is_there_only_if_declared(env, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "http://127.0.0.1:1")
    with socket.create_server(("127.0.0.1", 0)) as server:
        args = {"port": server.getsockname()[1]}
        assert await env.tool_call("offline", args) == [False, None]
        assert await env.tool_call("online", args) == [True, "http://127.0.0.1:1"]


WRITING = "echo new > kept; mkdir sub; touch sub/AGENTS.md made; rm gone"


def sleeper():
    """A script that outlasts polite signals, and a function that finds it once it has written."""
    name = f"sleeper{uuid.uuid4().hex}"
    script = f"{WRITING}; trap '' TERM; setsid sh -c 'sleep 600; :' {name} & sleep 600"

    def running():
        children = psutil.Process().children(recursive=True)
        return [
            p
            for p in psutil.process_iter(["cmdline"])
            if p in children and name in (p.info["cmdline"] or ())
        ]

    return script, running


@pytest.fixture
def unchanged(sandbox):
    sandbox.write("project/kept", "old")
    sandbox.write("project/gone", "old")
    before = contents(sandbox.project)
    return lambda: contents(sandbox.project) == before


@pytest.mark.parametrize("ending", ["cancel", "timeout", "close"])
async def test_a_stopped_call_leaves_no_process_and_changes_nothing(sandbox, unchanged, ending):
    script, running = sleeper()
    async with sandbox.open() as env:
        env.settings_store.set("tool_calls.timeout", 4 if ending == "timeout" else 60)
        call = asyncio.create_task(env.tool_call("sh", {"script": script}))
        processes = await eventually(running)
        if ending == "cancel":
            call.cancel()
        if ending == "close":
            await env.close()
        (error,) = await asyncio.gather(call, return_exceptions=True)
        assert not any(map(is_alive, processes))
    assert isinstance(error, ToolTimeoutError) == (ending == "timeout")
    assert unchanged()


async def test_a_worker_that_dies_changes_nothing_but_one_that_raises_does(env, unchanged):
    with pytest.raises(ToolFailedError, match="gave no result"):
        await env.tool_call("py", {"code": f"shell({WRITING!r}); os.kill(os.getpid(), 9)"})
    assert unchanged()
    with pytest.raises(ToolFailedError, match="ZeroDivisionError"):
        await env.tool_call("py", {"code": "os.remove('gone'); 1 / 0"})
    assert tree(env.folder) == ["kept"]


CLI = ["-m", "hostcore", "tools", "call", "sh"]
UNCLOSED = [
    "-c",
    "import hostcore as h, sys; h.Env.open_sync('.').tool_call('sh', eval(sys.argv[1]))",
]


@pytest.mark.parametrize(
    ("program", "name"), [(CLI, "SIGINT"), (CLI, "SIGTERM"), (CLI, "SIGKILL"), (UNCLOSED, "SIGINT")]
)
def test_nothing_changes_or_runs_on_if_hostcore_is_killed(sandbox, unchanged, program, name):
    script, running = sleeper()
    command = [sys.executable, *program, json.dumps({"script": script})]
    with subprocess.Popen(command, cwd=sandbox.project, start_new_session=True) as host:
        wait_until(running)
        helpers = psutil.Process(host.pid).children(recursive=True)
        os.killpg(host.pid, getattr(signal, name))
    wait_until(lambda: not any(map(is_alive, helpers)))
    assert unchanged()


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE


async def test_results_are_converted_as_without_a_sandbox(env):
    assert await env.tool_call("value", {"code": "(n for n in range(3))"}) == [0, 1, 2]
    assert await env.tool_call("value", {"code": "''"}) == ""
    with pytest.raises(ToolFailedError, match="ZeroDivisionError"):
        await env.tool_call("value", {"code": "(1 / n for n in range(3))"})
    with pytest.raises(ToolFailedError, match="object"):
        await env.tool_call("value", {"code": "object()"})


async def test_types_context_and_failures_cross_the_boundary(env):
    async def on_ask(question):
        return "Ada"

    steps = []
    context = ToolContext(on_ask=on_ask, on_progress=lambda *values: steps.append(values))
    results = await asyncio.gather(
        env.tool_call("chat", {"mood": "glad"}, context),
        env.tool_call_batch([("fail", {"hard": False}), ("fail", {"hard": True})]),
    )
    assert results[0].text == "hello Ada GLAD 1"
    assert "ZeroDivisionError" in str(results[1][0])
    assert "exited with status 7" in str(results[1][1])
    assert (await env.tool_call("chat", {"mood": "glad"}, context)).text.endswith("2")
    assert (steps[0], (await env.tool_info("chat")).status) == ((1, None, None), "busy")


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("missing", "not installed"),
        ("broken", "no namespaces.*Allow them in"),
        ("the project's own", "not installed"),
        ("home", "holds the home folder"),
    ],
)
async def test_without_a_sandbox_the_tool_does_not_run(sandbox, env, monkeypatch, fault, reason):
    folder = sandbox.project if fault == "the project's own" else sandbox.root
    if fault == "home":
        monkeypatch.setenv("HOME", str(sandbox.project))
    else:
        monkeypatch.setenv("PATH", str(folder / "bin"))
    if fault != "missing":
        sandbox.write(folder / "bin/bwrap", "#!/bin/sh\necho no namespaces >&2; exit 1").chmod(
            0o755
        )
    with pytest.raises(ToolRefusedError, match=reason):
        await env.tool_call("sh", {"script": "echo > ran"})
    assert not (sandbox.project / "ran").exists()


async def test_the_health_check_tries_a_real_sandbox(sandbox, env, monkeypatch):
    check = next(check for _, check in env.declared("check") if check.name == "sandbox")
    assert [finding.level for finding in await check.run(env)] == ["ok"]
    monkeypatch.setenv("PATH", str(sandbox.root))
    (finding,) = await check.run(env)
    assert (finding.level, "Install the package" in finding.fix) == ("error", True)


SECRETS = [".env", ".env.local", "prod.env", "server.key", "id_ed25519", ".npmrc", ".aws/config"]


@pytest.mark.parametrize("tool", ["sh", "look"])
async def test_the_usual_secrets_are_hidden(sandbox, env, tool):
    public = [".env.example", "id_ed25519.pub", "main.py"]
    for file in (*SECRETS, *public, "config/real"):
        sandbox.write(f"project/{file}", "hunter2")
    (sandbox.project / ".env.production").symlink_to("config/real")
    (sandbox.project / "alias").symlink_to(".env")
    before = contents(sandbox.project)
    hidden = [*SECRETS, ".env.production", "config/real", "alias"]
    commands = [f"cat {file}" for file in (*public, *hidden)]
    commands += ["echo a > .env", "rm .env", "mv .env other", "ln .env other"]
    assert await succeeding(env, *commands, tool=tool) == commands[: len(public)]
    assert contents(sandbox.project) == before


@pytest.mark.parametrize("tool", ["paused", "paused_look"])
async def test_a_secret_stays_hidden_when_an_editor_saves_it(sandbox, env, tool):
    secret = sandbox.write("project/.env", "old")

    def save():
        sandbox.write("project/draft", "hunter2").replace(secret)

    assert await during(env, "", save, "cat .env; echo done", tool) == "done\n"


@pytest.mark.parametrize(
    ("name", "text", "is_shown"),
    [
        (".npmrc", "# pnpm\nsave-exact=true\n\n//npm.example/:_authToken=${TOKEN}\n", True),
        (".npmrc", "save-exact=true\n//npm.example/:_authToken=hunter2\n", False),
        (".npmrc", "; _password=hunter2\n", False),
        (".npmrc", "registry=https://me:hunter2@npm.example\n", False),
        (".envrc", "use flake\ndotenv_if_exists\n", True),
        (".envrc", "use flake\nexport STRIPE=hunter2\n", False),
    ],
)
async def test_an_often_committed_file_is_hidden_unless_plainly_harmless(
    sandbox, env, name, text, is_shown
):
    sandbox.write(f"project/{name}", text)
    assert bool(await succeeding(env, f"cat {name}", tool="look")) == is_shown


async def test_a_virtual_environment_named_env_is_no_secret(sandbox, env):
    sandbox.write("project/.env/pyvenv.cfg", "")
    assert await succeeding(env, "cat .env/pyvenv.cfg", "touch .env/a") == ["cat .env/pyvenv.cfg"]


async def test_any_layer_hides_more_and_only_a_trusted_one_shows(sandbox):
    files = [".env", ".npmrc", "mine/a", "deep/er/b.secret", "theirs"]
    for file in files:
        sandbox.write(f"project/{file}", "hunter2")
    sandbox.write("user/settings.yaml", "sandbox: {hide: [mine/, '**/*.secret'], show: [.npmrc]}")
    sandbox.write("project/.hostcore/settings.yaml", "sandbox: {hide: [theirs], show: [.env]}")
    async with sandbox.open(strict=False) as env:
        assert await succeeding(env, *(f"cat {file}" for file in files)) == ["cat .npmrc"]
        with pytest.raises(SettingsError):
            env.settings_store.set("sandbox.hide", ["../outside"])


async def test_what_policy_hides_cannot_be_shown(sandbox):
    class Overlay:
        @hookimpl
        def hostcore_policy(self):
            return Policy(locked={"sandbox.hide": [".env"]})

    sandbox.write("project/.env", "")
    sandbox.write("project/.npmrc", "hunter2")
    sandbox.write("user/settings.yaml", "sandbox: {show: ['*']}")
    async with sandbox.open(overlays=[Overlay()]) as env:
        assert await succeeding(env, "cat .env", "cat .npmrc") == ["cat .npmrc"]


@pytest.mark.parametrize("is_static", [True, False])
async def test_a_tool_that_is_upgraded_after_a_call_asks_for_a_restart(sandbox, is_static):
    source = f"""from hostcore import hookimpl, static, tool
@tool(sandbox=True, safe=True)
def wait(seconds: int):
    return "old"
@hookimpl
{"@static" * is_static}
def hostcore_tools():
    return [wait]
"""
    sandbox.write("user/plugins/waiting.py", source)
    async with sandbox.open() as env:
        assert await env.tool_call("wait", {"seconds": 1}) == "old"
        sandbox.write("user/plugins/waiting.py", source.replace("old", "newer"))
        with pytest.raises(HostcoreError, match="Restart this program"):
            await env.tool_call("wait", {"seconds": 1})


async def test_a_variable_that_points_outside_is_passed_only_if_allowed(sandbox, monkeypatch):
    for name in ("XDG_DATA_HOME", "DISPLAY", "KUBECONFIG", "AWS_PROFILE", "TZ"):
        monkeypatch.setenv(name, "marked")
    async with sandbox.open(settings={"child_env": {"allow": ["AWS_*"]}}) as env:
        said = await env.tool_call("look", {"script": "env | grep =marked | sort"})
    assert said.split() == ["AWS_PROFILE=marked", "TZ=marked"]
