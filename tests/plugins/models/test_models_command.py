import pytest

from support import free_port, wait_until
from support.vendors import NO_LOCAL_SERVERS, configure, stored

HEAVY = """
import sys
from hostcore.__main__ import main
try:
    main()
finally:
    print(*{"httpx2", "pydantic", "genai_prices", "oauthlib"} & sys.modules.keys(), file=sys.stderr)
"""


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
    assert (warm.stdout.split(), warm.stderr.strip()) == (["box/org/model-4999", "user"], "")
    assert len(vendor.requests) == 5


def test_an_old_list_is_shown_at_once_and_renewed_for_next_time(sandbox, serve):
    vendor = serve()
    entry = {"provider": "vllm", "url": vendor.url, "cache_seconds": 0, "timeout": 100}
    configure(sandbox, box=entry)
    sandbox.json("models")
    vendor.answering.clear()
    vendor.models = ["gamma"]
    assert names(sandbox.json("models", timeout=50)) == ["box/alpha", "box/beta"]
    vendor.answering.set()
    wait_until(lambda: any("gamma" in f.read_text() for f in sandbox.user.glob("cache/models/*n")))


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
