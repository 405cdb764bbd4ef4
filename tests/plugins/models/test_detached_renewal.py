"""The process that `hostcore models` leaves behind to renew an old list."""

import json
import os

import psutil
import pytest

from support import wait_until
from support.vendors import ISSUED_PROVIDER, Issuer, configure, stored

COMMAND = """
import types
from hostcore.__main__ import main
from hostcore_models import detached
detached.SECONDS = {}
detached.time = types.SimpleNamespace(time=lambda: 0)
main()
"""


@pytest.fixture
def stale(sandbox, serve):
    vendor = serve()
    entry = {"provider": "vllm", "url": vendor.url, "cache_seconds": 0, "timeout": 100}
    configure(sandbox, box=entry)
    sandbox.json("models")
    return vendor


def renewals(sandbox):
    lines = (process.info["cmdline"] or () for process in psutil.process_iter(["cmdline"]))
    return sum("renew_old_lists" in str(line) and str(sandbox.project) in line for line in lines)


def test_many_commands_leave_one_process_which_holds_no_pipe(sandbox, stale):
    stale.answering.clear()
    for _ in range(3):
        assert "box/alpha" in sandbox.python("-c", COMMAND.format(60), "models", timeout=30).stdout
    assert renewals(sandbox) == 1
    stale.answering.set()
    wait_until(lambda: not renewals(sandbox))


def test_it_ends_in_time_even_if_a_plugin_never_returns(sandbox, stale):
    stuck = "import sys, time\nif 'renew_old' in str(sys.orig_argv): time.sleep(100)"
    sandbox.write("user/plugins/stuck.py", stuck)
    sandbox.python("-c", COMMAND.format(2), "models")
    assert renewals(sandbox) == 1
    wait_until(lambda: not renewals(sandbox))


@pytest.mark.parametrize("entry", [".", "PROJECT"])
def test_it_runs_none_of_the_projects_code(sandbox, stale, monkeypatch, entry):
    trap = "import sys\nif 'renew_old' in str(sys.orig_argv): open(f'{__file__}.ran', 'w')"
    sandbox.write("project/sitecustomize.py", trap)
    monkeypatch.setenv("PYTHONPATH", entry.replace("PROJECT", str(sandbox.project)))
    sandbox.json("models")
    wait_until(lambda: len(stale.requests) == 2 and not renewals(sandbox))
    assert not list(sandbox.project.glob("*.ran"))


def test_it_works_outside_the_project_and_finds_a_relative_home(sandbox, stale, monkeypatch):
    where = sandbox.write("home/where", "")
    plugin = f"import os, pathlib\npathlib.Path({str(where)!r}).write_text(os.getcwd())"
    sandbox.write("user/plugins/where.py", plugin)
    monkeypatch.setenv("HOSTCORE_HOME", os.path.relpath(sandbox.user, sandbox.project))
    stale.models = ["gamma"]
    result = sandbox.run("models", "gamma")
    assert "No model matches 'gamma'.\nShown as last listed: box." in result.stderr
    wait_until(lambda: len(stale.requests) == 2 and not renewals(sandbox))
    assert where.read_text() == os.path.abspath(os.sep)
    assert "gamma" in "".join(stored(sandbox).values())


def test_it_brings_back_nothing_after_a_logout(sandbox, stale):
    stale.answering.clear()
    sandbox.json("models")
    wait_until(lambda: len(stale.requests) == 2)
    sandbox.json("logout", "box")
    stale.answering.set()
    wait_until(lambda: not renewals(sandbox))
    assert not list(sandbox.user.glob("cache/models/*.json"))


def test_it_is_never_left_to_spend_a_refresh_token(sandbox, serve):
    issuer = serve(Issuer, key="access-0")
    sandbox.write("user/providers/acme.py", ISSUED_PROVIDER)
    sandbox.write("user/settings.yaml", "providers: {acme: {cache_seconds: 0}}")
    file = issuer.write_login(sandbox, expires_at=2**40)
    sandbox.json("models")
    issuer.write_login(sandbox, expires_at=1)
    sandbox.json("models")
    assert json.loads(file.read_text())["acme"]["auth"]["refresh_token"] == "refresh-1"
    assert not renewals(sandbox)
