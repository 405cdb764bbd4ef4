"""What was stored while the clock was ahead holds nothing up once it is right."""

import time
from contextlib import contextmanager
from email.utils import formatdate

import pytest

from hostcore import EndpointError
from support.vendors import ISSUED_PROVIDER, Issuer, configure

YEAR = 365 * 86_400


@contextmanager
def clock_ahead(seconds=YEAR):
    with pytest.MonkeyPatch.context() as wrong:
        wrong.setattr(time, "time", lambda clock=time.time: clock() + seconds)
        yield


async def listed(sandbox):
    async with sandbox.open() as env:
        await env.models_ready()
        return list(env.models())


@pytest.mark.parametrize("seconds", [1800, YEAR])
@pytest.mark.parametrize(
    "answer", [(200, {"data": [{"id": "old"}]}), (429, {}, {"Retry-After": "60"})]
)
async def test_a_list_or_a_failure_is_asked_about_again(sandbox, serve, answer, seconds):
    configure(sandbox, box=(vendor := serve()))
    vendor.script = [answer]
    with clock_ahead(seconds):
        assert "box/alpha" not in await listed(sandbox)
    assert await listed(sandbox) == ["box/alpha", "box/beta"]


async def test_a_use_does_not_stay_the_latest(sandbox, serve):
    configure(sandbox, box=serve())
    await listed(sandbox)

    async def connected(selector):
        async with sandbox.open() as env:
            return env.connection(selector).model

    with clock_ahead():
        await connected("box/alpha")
    for model in ("beta", "alpha"):
        await connected(f"box/{model}")
        assert await connected("box") == model


async def test_a_token_is_renewed_once(sandbox, serve):
    sandbox.write("user/providers/acme.py", ISSUED_PROVIDER)
    (issuer := serve(Issuer)).write_login(sandbox)
    with clock_ahead():
        await listed(sandbox)
    assert issuer.refreshes == 1
    async with sandbox.open(lazy=True) as env:
        for _ in range(2):
            await env.connection("acme/alpha").auth_reload()
    assert issuer.refreshes == 2


async def test_a_date_to_retry_at_is_by_the_servers_clock(sandbox, serve):
    vendor = serve()
    # The server runs in this process, and must not see the wrong clock.
    vendor.script = [(429, {}, {"Retry-After": formatdate(time.time() + 600, usegmt=True)})] * 3
    date = formatdate(usegmt=True)
    vendor._server.RequestHandlerClass = type(
        "Handler", (vendor._server.RequestHandlerClass,), {"date_time_string": lambda *_: date}
    )
    async with sandbox.open() as env:
        with clock_ahead(), pytest.raises(EndpointError) as caught:
            await env.login("box", url=vendor.url)
    assert caught.value.retry_after == pytest.approx(600, abs=30)
