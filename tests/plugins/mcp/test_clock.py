"""Times that were stored while the clock was a year ahead."""

import shlex
import time
from contextlib import contextmanager, nullcontext

import pytest
from starlette.responses import Response

from hostcore import McpError
from hostcore_mcp import server
from support.mcp_issuer import Issuer, browser
from support.mcp_servers import Fake, listening, opened, supplied

YEAR = 365 * 24 * 3600
SUM = ("s__add", {"a": 1, "b": 2})


@contextmanager
def a_year_ahead():
    real = time.time
    with pytest.MonkeyPatch.context() as clock:
        clock.setattr(time, "time", lambda: real() + YEAR)
        yield


async def test_a_server_that_failed_then_is_tried_again(sandbox):
    mended = sandbox.root / "mended"
    good, mute = Fake(sandbox, tools=["echo"]).entry(), Fake(sandbox, mute=True).entry()
    good, mute = (shlex.join([each["command"], *each["args"]]) for each in (good, mute))
    script = f"if [ -e {mended} ]; then exec {good}; else exec {mute}; fi"

    async def listed():
        async with opened(sandbox, s={"command": "sh", "args": ["-c", script]}) as env:
            return await supplied(env)

    with a_year_ahead(), pytest.MonkeyPatch.context() as hurry:
        hurry.setattr(server, "_LISTING_WAIT_SECONDS", 0.1)
        assert await listed() == []
        mended.touch()
        hurry.undo()
        assert await listed() == []
    assert await listed() == ["s__echo"]


async def test_a_list_that_was_cached_then_is_read_once_more(sandbox):
    fake = Fake(sandbox, tools=["echo"])
    for clock in (a_year_ahead, nullcontext, nullcontext):
        with clock():
            async with opened(sandbox, s=fake.entry()) as env:
                assert await supplied(env) == ["s__echo"]
    assert fake.count("start") == 2


@pytest.mark.parametrize("left", ["backoff", "lock"])
async def test_a_refresh_that_failed_or_was_killed_then_is_tried_again(sandbox, left):
    async with listening(issuer := Issuer()) as origin:
        entry, meanwhile = {"url": f"{origin}/mcp"}, []
        async with opened(sandbox, s=entry) as env:
            await env.mcp_login("s", open_url=browser)
        (file,) = sandbox.user.glob("mcp-auth-*.json")

        async def unavailable(form):
            meanwhile.append(file.read_text())
            return Response(status_code=503)

        issuer.access.clear()
        with a_year_ahead(), pytest.MonkeyPatch.context() as outage:
            outage.setattr(issuer, "tokens", unavailable)
            async with opened(sandbox, s=entry) as env:
                with pytest.raises(McpError):
                    await env.tool_call(*SUM)
        if left == "lock":
            file.write_text(meanwhile[0])
        async with opened(sandbox, s=entry) as env:
            assert (await env.tool_call(*SUM)).text == "3"
