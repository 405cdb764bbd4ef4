import json
import subprocess
import sys
import threading

import pytest

from hostcore.testing import FakeServer
from support import free_port
from support.plugins import bundle, marking, runs

HEAD = "from hostcore import *\n"
SLEEP = "import time; time.sleep(0.3)\n"
KEY = "sk-marker-0123456789"


def doctor(sandbox, *options):
    """Each check's findings as `level: message -> fix` lines."""
    result = sandbox.run("doctor", *options, "--format", "json")
    rows = json.loads(result.stdout)
    assert result.returncode == any(row["level"] == "error" for row in rows)
    assert all(row["fix"] for row in rows if row["level"] != "ok")
    assert KEY not in result.stdout + result.stderr
    assert "Traceback" not in result.stderr and "warning:" not in result.stderr
    found = {}
    for row in rows:
        found.setdefault(row["name"], []).append("{level}: {message} -> {fix}".format(**row))
    return found


def line(lines, *words):
    [match] = [text for text in lines if all(word in text for word in words)]
    return match


def test_a_new_installation_is_healthy(sandbox):
    found = doctor(sandbox)
    assert {"plugins", "settings", "files", "endpoints", "skills", "sandbox"} <= found.keys()
    assert not [text for lines in found.values() for text in lines if text.startswith("error")]


def test_plugins_with_their_causes_and_load_times(sandbox):
    sandbox.install("quick", bundle("one", static=True, before=SLEEP))
    sandbox.install("slow", bundle("two", before=SLEEP))
    sandbox.install("broken", "raise KeyError('oops')")
    sandbox.install("off", marking(sandbox.root / "ran"))
    sandbox.write("user/settings.yaml", "plugins: {'off': false}")
    assert line(doctor(sandbox)["plugins"], "ok: quick", " ms, on first use")
    found = doctor(sandbox)  # Now with an index.
    assert line(found["plugins"], "error:", "KeyError: 'oops'", " ms", "plugins check broken")
    assert line(found["plugins"], "ok: quick", " ms, on first use")
    assert line(found["plugins"], "warning: slow", "slows start-up")
    assert line(found["plugins"], "ok: off is not loaded")
    assert runs(sandbox.root / "ran") == 0
    assert sum("oops" in text for lines in found.values() for text in lines) == 1


def test_a_plugin_that_hangs_at_start_is_named_and_left_out(sandbox):
    start = f"{HEAD}import time\n@hookimpl\ndef hostcore_start():\n"
    sandbox.install("waits", f"{start}    time.sleep(20)")
    retry = "    for _ in range(30):\n        try: time.sleep(1)\n        except Exception: pass"
    sandbox.write("user/plugins/retries.py", start + retry)
    sandbox.install("imports", "import time; time.sleep(20)")
    found = doctor(sandbox, "--timeout", "1")
    assert line(found["plugins"], "error:", "'imports'", "still running")
    assert line(found["plugins"], "error:", "'waits'", "still running", "__init__.py, line 5")
    assert line(found["plugins"], "error:", "still running", "retries.py, line")
    assert "skills" in found


def test_a_plugin_that_ends_its_process_hides_no_other(sandbox):
    fault = f"import os\nif os.path.exists({str(sandbox.root / 'fault')!r}): os._exit(3)\n"
    sandbox.install("dies", bundle(static=True, before=fault))
    sandbox.install("broken", "raise KeyError('oops')")
    sandbox.json("plugins")
    sandbox.write("fault", "")
    plugins = doctor(sandbox)["plugins"]
    assert line(plugins, "error:", "ended with status 3", "dies")
    assert line(plugins, "error:", "KeyError: 'oops'")


def test_ignored_settings(sandbox):
    policy = "@hookimpl\ndef hostcore_policy(): return Policy(locked={'detect': False})"
    sandbox.install("acme", HEAD + policy, overlay=True)
    user = "detect: true\nmodle: a/b\neditor: vi\ntool_calls: {timeuot: 5}\nplugins: {froge: false}"
    sandbox.write("user/settings.yaml", user)
    sandbox.write("project/.hostcore/settings.yaml", "plugin_dirs: [evil]")
    settings = doctor(sandbox)["settings"]
    assert line(settings, "line 1: detect is ignored", "'acme' locks it")
    assert line(settings, "line 2", "Did you mean 'model'")
    assert line(settings, "line 4", "Did you mean 'tool_calls.timeout'")
    assert line(settings, "line 5", "Did you mean 'forge'")
    assert line(settings, "ignored plugin_dirs")
    assert line(settings, "ok:", "left to your code: editor.")
    assert len(settings) == 6
    assert sandbox.run("doctor", "--strict").returncode == 1


def test_a_bad_skill_is_told_once(sandbox):
    sandbox.write("project/.hostcore/skills/odd/SKILL.md", "---\nname: odd\n")
    found = doctor(sandbox)
    assert line(found["skills"], "error:", "odd/SKILL.md")
    assert "catalog" not in found


def test_file_modes_with_fixes_that_work(sandbox):
    sandbox.write("user/auth-it's.json", "{}").chmod(0o644)
    settings = f"providers: {{box: {{url: 'http://127.0.0.1:{free_port()}', auth: {KEY}}}}}"
    sandbox.write("user/settings.yaml", settings).chmod(0o640)
    sandbox.write("user/tools/mine.py", "").chmod(0o666)
    sandbox.write("user/mcp-auth-docs-0123abcd.json", "{}").chmod(0o604)
    files = doctor(sandbox)["files"]
    assert line(files, "error:", "mcp-auth-docs-0123abcd.json holds a credential")
    assert line(files, "error:", "auth-it's.json holds a credential")
    assert line(files, "error:", "settings.yaml holds a credential")
    assert line(files, "error:", "mine.py has the mode 666")
    for finding in files:
        subprocess.run(finding.split("`")[1], shell=True, check=True)
    assert line(doctor(sandbox)["files"], "ok:")


def test_each_endpoint_is_asked_whatever_the_cache_says(sandbox, fake_server):
    def lists(request):
        if request.headers["Authorization"] != f"Bearer {KEY}":
            return 401, {"error": {"message": f"Not {request.headers['Authorization']}"}}
        return 200, {"data": [{"id": "small"}]}

    good, silent, released = fake_server(lists), fake_server(lists), threading.Event()
    with FakeServer(lists) as gone, sandbox.open_sync() as env:
        for name, server in {"good": good, "silent": silent, "gone": gone}.items():
            env.login(name, url=f"{server.url}/v1", token=KEY, scope="user")
        env.settings["providers"]["stale"] = {
            "provider": "openai",
            "url": f"{good.url}/v1",
            "auth": KEY + "x",
        }
        env.settings["model"] = "good/smal"
    silent.answer = lambda request: (released.wait(60), lists(request))[1]
    endpoints = doctor(sandbox, "--timeout", "5")["endpoints"]
    released.set()
    assert line(endpoints, "ok: good: 1 model")
    assert line(endpoints, "error: gone:", "is down", "hostcore logout gone")
    assert line(endpoints, "error: silent:", "did not answer")
    assert line(endpoints, "error: stale:", "refused the key", "hostcore login stale")
    assert line(endpoints, "error: The default model", "good/smal")


def test_a_silent_mcp_server_hides_no_other(sandbox):
    servers = {
        "quiet": {"command": sys.executable, "args": ["-c", "import time; time.sleep(60)"]},
        "absent": {"command": str(sandbox.root / "no-such-program")},
    }
    sandbox.write("user/settings.json", json.dumps({"mcp": servers}))
    found = doctor(sandbox, "--timeout", "3")["mcp"]
    assert line(found, "error:", "did not finish within 3 s")
    assert line(found, "error:", "no-such-program")


def test_a_check_that_raises_or_hangs_costs_only_its_own_line(sandbox):
    source = """
        import asyncio, sys, time
        from hostcore import *

        async def blocks(env): time.sleep(600)
        async def exits(env): sys.exit(3)
        async def pooled(env): await asyncio.to_thread(time.sleep, 600)

        async def stubborn(env):
            yield Finding("So far so good.", level="ok")
            while True:
                try: await asyncio.sleep(600)
                except asyncio.CancelledError: pass

        async def fine(env):
            await asyncio.sleep(0.01)
            yield Finding("All \\x1b[2Jwell.", level="ok")

        def advises(env):
            print("chatter")
            yield Finding("Low on fuel.", level="warning")

        @hookimpl
        def hostcore_checks():
            return [
                Check("raises", lambda env: 1 / 0),
                Check("sleeps", lambda env: time.sleep(600)),
                Check("odd", lambda env: ["text"]),
                *(Check(f.__name__, f) for f in (blocks, exits, pooled, stubborn, fine, advises)),
            ]
        """
    sandbox.install("acme", source)
    result = sandbox.run("doctor", "--timeout", "2")
    lines = result.stdout.splitlines()
    assert result.returncode == 1
    for name in ("sleeps", "blocks", "pooled", "stubborn"):
        assert line(lines, f"error\t{name}\t", "did not finish within 2 s")
    assert line(lines, "error\traises\t", "ZeroDivisionError", "'acme'")
    assert line(lines, "error\texits\t", "SystemExit")
    assert line(lines, "error\todd\t", "gives Findings")
    assert line(lines, "ok\tfine\tAll \\x1b[2Jwell.")
    assert line(lines, "warning\tadvises\tLow on fuel.\tAsk the authors")
    assert line(lines, "ok\tstubborn\tSo far")
    assert line(lines, "ok\tskills")
    assert "chatter" not in result.stdout


def test_with_a_broken_overlay(sandbox):
    sandbox.install("acme", "import missing_library", overlay=True)
    sandbox.write("user/auth-box.json", "{}").chmod(0o644)
    sandbox.write("project/.hostcore/settings.yaml", "a: [")
    found = doctor(sandbox)
    assert line(found["start-up"], "error:", "'acme'", "missing_library", "reinstall")
    assert line(found["settings"], "error:", ".hostcore/settings.yaml")
    assert line(found["files"], "error:", "chmod 600")


def test_every_bad_settings_file_is_named(sandbox):
    with sandbox.open_sync() as env:
        local = env.paths.local
    sandbox.install("off", marking(sandbox.root / "ran"))
    sandbox.write("user/settings.yaml", "plugins: {'off': false}\na: [")
    sandbox.write("user/auth-box.json", "{").chmod(0o600)
    sandbox.write(local / "settings.yaml", "skills: 5\ndetect: maybe\nmodel: a/b\n")
    sandbox.write("project/.hostcore/settings.json", '{"themes": 3, "plugin_dirs": 3}')
    found = doctor(sandbox)
    assert line(found["start-up"], "error: hostcore cannot start. ->")
    assert line(found["settings"], "user/settings.yaml, line")
    assert line(found["settings"], "auth-box.json")
    assert line(found["settings"], f"{local}/settings.yaml, line 1: skills is wrong")
    assert line(found["settings"], f"{local}/settings.yaml, line 2: detect is wrong")
    assert line(found["settings"], "settings.json, line 1: themes is wrong")
    assert len(found["settings"]) == 5
    assert runs(sandbox.root / "ran") == 0


@pytest.mark.parametrize("plugin", ["models", "tools", "config", "activity"])
def test_with_a_built_in_disabled(sandbox, plugin):
    sandbox.write("user/settings.yaml", f"plugins: {{{plugin}: false}}")
    found = doctor(sandbox)
    assert line(found["plugins"], f"ok: {plugin} is not loaded")
    assert not [text for lines in found.values() for text in lines if text.startswith("error")]


@pytest.mark.parametrize("plugin", ["config", "activity", "uses"])
def test_start_up_fails_with_a_built_in_switched_off(sandbox, plugin):
    sandbox.write("user/settings.yaml", f"plugins: {{{plugin}: false}}\nskills: 5\ndetect: maybe")
    found = doctor(sandbox)
    assert line(found["start-up"], "error: hostcore cannot start.")
    assert line(found["settings"], "line 2: skills is wrong")
    assert line(found["settings"], "line 3: detect is wrong")


def test_a_package_in_the_core_group_is_a_plugin_like_any_other(sandbox):
    sandbox.install("waits", "import time; time.sleep(20)")
    sandbox.write(
        "site/waits_dist-1.0.dist-info/entry_points.txt", "[hostcore.core]\nwaits = waits_dist"
    )
    assert line(doctor(sandbox, "--timeout", "1")["plugins"], "error:", "'waits'", "still running")
    sandbox.write("site/waits_dist/__init__.py", marking(sandbox.root / "ran"))
    sandbox.write("user/settings.yaml", "plugins: {waits: false}\na: [")
    assert line(doctor(sandbox)["settings"], "user/settings.yaml, line")
    assert runs(sandbox.root / "ran") == 0


def test_a_slip_inside_an_endpoint_is_named_and_a_key_of_ones_own_is_only_listed(sandbox):
    sandbox.write(
        "user/settings.yaml",
        f"""
        providers:
          box:
            provider: vllm
            url: http://127.0.0.1:{free_port()}
            list: false
            timout: 3
            temperature: 1
            headers: {{timout: kept}}
            models: {{m: {{context_widow: 8}}}}
        """,
    )
    rows = json.loads(sandbox.run("doctor", "--format", "json").stdout)
    assert [row["message"].partition(", ")[2] for row in rows if row["name"] == "settings"] == [
        "line 6: no plugin reads providers.box.timout. Did you mean 'timeout'?",
        "line 9: no plugin reads providers.box.models.m.context_widow. Did you mean "
        "'context_window'?",
        "left to your code: providers.box.temperature.",
    ]
