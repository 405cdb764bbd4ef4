import json

import pytest

from support import free_port
from support.vendors import ISSUED_PROVIDER, NO_LOCAL_SERVERS, Issuer, configure, stored

HEAVY = """
import sys
from hostcore.__main__ import main
try:
    main()
finally:
    print(*{"httpx2", "pydantic", "genai_prices", "oauthlib"} & sys.modules.keys(), file=sys.stderr)
"""
TOMORROW = """
import time
from hostcore.__main__ import main
from hostcore_models import cli
time.time = lambda clock=time.time: clock() + 25 * 3600
cli._SHORT_WAIT_SECONDS = 0
main()
"""


def always_old(vendor, timeout=100):
    return {"provider": "vllm", "url": vendor.url, "cache_seconds": 0, "timeout": timeout}


def names(rows):
    return [row["name"] for row in rows]


def test_five_thousand_models_list_warm_without_a_request_or_a_heavy_import(sandbox, serve):
    vendor = serve(models=[f"org/model-{number:04}" for number in range(5000)])
    vendor.page_size = 1000
    configure(sandbox, box={"provider": "openai", "url": vendor.url})
    assert len(sandbox.json("models")) == 5000
    with sandbox.open_sync(lazy=True) as env:
        env.settings["detect_urls"] = {**NO_LOCAL_SERVERS, "ollama": f":{free_port()}"}
        env.settings["detect"] = True
    warm = sandbox.python("-c", HEAVY, "models", "BOX 4999", "org/")
    assert (warm.stdout.split(), warm.stderr.strip()) == (
        ["box/org/model-4999", "unknown", "unknown", "user"],
        "",
    )
    assert len(vendor.requests) == 5


@pytest.mark.parametrize("command", [["models"], []])
def test_an_old_list_is_renewed_and_a_hanging_endpoint_keeps_its_own(sandbox, serve, command):
    hanging, quick = serve(models=["kept"]), serve()
    configure(sandbox, hanging=always_old(hanging), quick=always_old(quick))
    sandbox.json("models")
    hanging.answering.clear()
    hanging.models = quick.models = ["gamma"]
    late = sandbox.run(*command, timeout=50)
    assert ("hanging/kept" in late.stdout, "quick/gamma" in late.stdout) == (True, True)
    assert "hanging is slow to answer, and is shown as last listed, at 2" in str(late)
    assert (late.returncode, "quick is slow" in str(late)) == (0, False)
    hanging.answering.set()
    renewed = sandbox.run(*command)
    assert ("hanging/gamma" in renewed.stdout, "last listed" in str(renewed)) == (True, False)


def test_a_slow_endpoint_is_waited_for_in_full_once_a_day(sandbox, serve):
    configure(sandbox, box=always_old(vendor := serve()))
    sandbox.json("models")
    vendor.models = ["gamma"]
    assert sandbox.python("-c", TOMORROW, "models").stdout.split()[0] == "box/gamma"
    vendor.models = ["delta"]
    again = sandbox.python("-c", TOMORROW, "models")
    assert (again.stdout.split()[0], "last listed" in again.stderr) == ("box/gamma", True)


def test_the_short_wait_never_cuts_off_a_tokens_refresh(sandbox, serve):
    issuer = serve(Issuer, key="access-0")
    sandbox.write("user/providers/acme.py", ISSUED_PROVIDER)
    sandbox.write("user/settings.yaml", "providers: {acme: {cache_seconds: 0}}")
    file = issuer.write_login(sandbox, expires_at=2**40)
    sandbox.python("-c", TOMORROW, "models")
    issuer.write_login(sandbox, expires_at=1)
    assert "last listed" in sandbox.python("-c", TOMORROW, "models").stderr
    assert json.loads(file.read_text())["acme"]["auth"]["refresh_token"] == "refresh-1"


def test_refresh_asks_again_and_a_failure_goes_to_stderr(sandbox, serve):
    good, bad = serve(), serve(models=["kept"])
    configure(sandbox, good=good, bad=bad)
    sandbox.json("models")
    good.models = ["evil\x1b[2J\nrow"]
    bad.stop()
    result = sandbox.run("models", "--refresh")
    assert [line.split("\t")[0] for line in result.stdout.splitlines()] == [
        "bad/kept",
        r"good/evil\x1b[2J row",
    ]
    assert (result.returncode, "bad: The server at" in result.stderr) == (0, True)


def test_no_endpoints_gives_the_next_step(sandbox):
    result = sandbox.run("models")
    assert (result.returncode, result.stdout) == (0, "")
    assert "hostcore login" in result.stderr
    assert not any("models" in name for name in stored(sandbox))


@pytest.mark.parametrize("retry", ["--refresh", "a longer timeout"])
def test_a_silent_endpoint_is_waited_for_once(sandbox, serve, retry):
    vendor = serve()
    vendor.answering.clear()
    configure(sandbox, box={"provider": "vllm", "url": vendor.url, "timeout": 1})
    for _ in range(2):
        assert "left alone for a minute; `hostcore models --r" in sandbox.run("models").stderr
    assert len(vendor.requests) == 1
    vendor.answering.set()
    if retry != "--refresh":
        configure(sandbox, box={"provider": "vllm", "url": vendor.url, "timeout": 30})
    assert len(sandbox.json("models", *{retry} & {"--refresh"})) == 2


def test_misspelt_settings_are_named_where_they_are_missed(sandbox):
    sandbox.write("user/settings.yaml", "endpoints: {box: {provider: vllm}}\nmodle: box/m")
    for command, key in (
        (["models"], "providers"),
        (["ask", "Hi", "-m", "box/m"], "providers"),
        (["ask", "Hi"], "model"),
    ):
        assert f"Did you mean '{key}'?" in sandbox.run(*command).stderr
