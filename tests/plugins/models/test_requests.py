import asyncio
import time
from email.utils import formatdate

import pytest

from hostcore import EndpointError, ModelProtocol
from support import eventually, free_port
from support.vendors import KEY, configure


async def state(sandbox, vendor, **settings):
    configure(sandbox, box={"provider": "vllm", "url": vendor.url, "auth": KEY, **settings})
    async with sandbox.open() as env:
        await env.models_ready()
        return env.endpoints()["box"]


@pytest.mark.parametrize(
    ("answer", "kind", "words", "requests"),
    [
        ((401, {"error": {"message": f"Bad key {KEY}"}}), "auth", "Bad key ********", 1),
        ((403, {"detail": "Forbidden"}), "auth", "Forbidden", 1),
        ((400, {"error": "Incorrect API key provided"}), "auth", "refused the key", 1),
        ((404, "<html>Not here</html>"), "url", "Wrong URL", 1),
        ((200, "<html>Welcome</html>"), "url", "is not JSON", 1),
        ((200, {"status": "ok"}), "url", "has no 'data'", 1),
        ((200, {}), "url", "has no 'data'", 1),
        ((200, {"data": [{"name": "x"}]}), "answer", "without names", 1),
        ((200, {"data": [], "has_more": True, "last_id": "x"}), "answer", "never end", 2),
        ((400, "odd\x1b[2J\nwords"), "answer", r"odd\x1b[2J words", 1),
        ((429, {"error": "slow"}, {"Retry-After": "120"}), "rate_limit", "in 120 s", 1),
        ((503, {"error": {"message": "Loading model"}}), "down", "Loading model", 3),
        ((522, "<html>Timed out</html>"), "down", "HTTP 522", 3),
        ((429, "", {"Retry-After-Ms": "59500", "Retry-After": "1"}), "rate_limit", "in 60 s", 1),
        ((429, {"error": {"details": [{"retryDelay": "17s"}]}}), "rate_limit", "in 17 s", 1),
        ((400, [{"error": {"message": "Please pass a valid API key"}}]), "auth", "Please pass", 1),
        ((400, {"error_code": "claude_code_key_creator_not_member"}), "auth", "refused the", 1),
        ((401, {"error": "Missing scopes: api.model.read"}), "answer", "`list: false`", 1),
        ((402, {"error": {"message": "Insufficient Balance"}}), "answer", "Insufficient", 1),
        ((302, "", {"Location": "/v1/models"}), "url", "without end", 5),
    ],
)
async def test_each_failure_has_its_kind_and_bounded_retries(
    sandbox, serve, answer, kind, words, requests
):
    vendor = serve()
    vendor.script = [answer] * 20
    endpoint = await state(sandbox, vendor)
    assert (endpoint.error_kind, len(vendor.requests)) == (kind, requests)
    assert words in endpoint.error


@pytest.mark.parametrize("body", [{}, [], {"data": None}, {"object": "list", "has_more": False}])
async def test_an_empty_list_is_no_error_however_it_is_written(sandbox, serve, body):
    vendor = serve()
    vendor.script = [(200, body)]
    endpoint = await state(sandbox, vendor, provider="gemini" if body == {} else "vllm")
    assert (endpoint.error, bool(endpoint.listed_at)) == (None, True)


@pytest.mark.parametrize(
    ("limit", "value", "words"),
    [
        ("http.MAX_PAGES", 3, "never end"),
        ("http.MAX_BYTES", 20, "over 20 bytes"),
        ("fetching.MAX_MODELS", 4, "more than 4 models"),
        ("fetching._TIMEOUTS_PER_LIST", 0, "took more than 0 s"),
    ],
)
async def test_a_list_past_a_limit_is_refused(sandbox, serve, monkeypatch, limit, value, words):
    monkeypatch.setattr(f"hostcore_models.{limit}", value)
    vendor = serve(models="abcde")
    vendor.page_size = 1
    assert words in (await state(sandbox, vendor)).error


@pytest.mark.parametrize(("is_silent", "seconds"), [(True, 60), (False, 3600)])
async def test_silence_holds_for_a_minute_and_a_wait_for_an_hour_at_most(
    sandbox, serve, monkeypatch, is_silent, seconds
):
    vendor, clock = serve(), time.time
    if is_silent:
        vendor.answering.clear()
    else:
        vendor.script = [(429, "", {"Retry-After": "86400"})]
    await state(sandbox, vendor, timeout=1)
    vendor.answering.set()
    for later, is_held in ((seconds - 20, True), (seconds + 1, False)):
        monkeypatch.setattr(time, "time", lambda later=later: clock() + later)
        assert bool((await state(sandbox, vendor, timeout=1)).error) == is_held


async def test_a_wait_does_not_outlast_a_clock_that_is_set_back(sandbox, serve, monkeypatch):
    vendor, clock = serve(), time.time
    vendor.script = [(429, "", {"Retry-After": "120"})]
    with monkeypatch.context() as wrong:
        wrong.setattr(time, "time", lambda: clock() + 86_400)
        assert (await state(sandbox, vendor)).error_kind == "rate_limit"
    assert (await state(sandbox, vendor)).error is None


async def test_a_running_env_keeps_to_a_wait_that_another_was_given(sandbox, serve, monkeypatch):
    monkeypatch.setattr("hostcore_models.catalog._LONGEST_PAUSE", 0.02)
    vendor, clock = serve(), time.time
    configure(sandbox, box=vendor)
    async with sandbox.open() as env:
        await env.models_ready()
        vendor.script = [(429, "", {"Retry-After": "600"})]
        await asyncio.to_thread(sandbox.run, "models", "--refresh")
        monkeypatch.setattr(time, "time", lambda: clock() + 100)
        await eventually(lambda: env.endpoints()["box"].error_kind == "rate_limit")
    assert len(vendor.requests) == 2


async def test_what_cannot_be_true_of_a_model_is_unknown(sandbox, serve):
    odd = {"id": "odd", "context_length": 10**400, "input_modalities": [{"a": 1}, None]}
    configure(sandbox, box=serve(models=[odd, " "]))
    async with sandbox.open() as env:
        await env.models_ready()
        found = [(m.name, m.context_window, m.inputs) for m in env.models().values()]
    assert found == [("box/odd", None, None)]


async def test_a_closed_port_is_a_server_that_is_down(sandbox, serve):
    endpoint = await state(sandbox, serve(), url=f"http://127.0.0.1:{free_port()}/v1")
    assert endpoint.error_kind == "down"


async def test_https_to_a_plain_server_is_a_wrong_url(sandbox, serve):
    vendor = serve()
    endpoint = await state(sandbox, vendor, url=vendor.url.replace("http", "https"), timeout=1)
    assert endpoint.error_kind in ("url", "down")
    assert not vendor.saw(KEY)


async def test_a_short_retry_after_is_waited_out(sandbox, serve):
    vendor = serve()
    vendor.script = [(429, "", {"Retry-After": "0.7"})]
    assert (await state(sandbox, vendor)).error is None
    assert vendor.requests[1].time - vendor.requests[0].time >= 0.7


async def test_a_long_retry_after_holds_for_the_next_process_too(sandbox, serve):
    vendor = serve()
    vendor.script = [(429, "", {"Retry-After": formatdate(time.time() + 600, usegmt=True)})]
    for _ in range(2):
        assert (await state(sandbox, vendor)).error_kind == "rate_limit"
    assert len(vendor.requests) == 1


async def test_a_redirect_is_followed_only_within_the_origin(sandbox, serve):
    vendor, other = serve(key=KEY, routes={"/moved": {"data": [{"id": "m"}]}}), serve()
    vendor.script = [(307, "", {"Location": "/moved"})]
    assert (await state(sandbox, vendor)).error is None
    vendor.script = [(307, "", {"Location": f"{other.url}/models"})]
    assert other.origin in (await state(sandbox, vendor, cache_seconds=0)).error
    assert other.requests == []


async def test_a_protocol_cannot_be_led_to_another_origin(sandbox, serve):
    vendor, other = serve(), serve()

    class FollowsLinks(ModelProtocol):
        async def models(self, api):
            return await api.get(f"{other.url}/models")

    async with sandbox.open(providers={"links": FollowsLinks}) as env:
        with pytest.raises(EndpointError, match="is not the origin"):
            await env.login("links", url=vendor.url, token=KEY)
    assert other.requests == []


async def test_loopback_is_never_reached_through_a_proxy(sandbox, serve, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", (proxy := serve()).origin)
    assert (await state(sandbox, serve())).error is None
    assert proxy.requests == []
