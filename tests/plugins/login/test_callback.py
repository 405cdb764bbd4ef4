"""The loopback callback and the pasted redirect, given anything at all."""

import asyncio
import random
from contextlib import suppress
from urllib.parse import urlencode, urlsplit

import pytest

from hostcore import LoginError, OAuthFlows

STATE = "the-state"
PIECES = [
    *("GET ", "POST ", " HTTP/1.1", "\r\n", "\r\n\r\n", "\n", " ", "\t", "\0", "'", '"', "<"),
    *("http://", "//", "127.0.0.1", "[", "]", ":", "@", "/callback", "/callback?", "/", "..", "?"),
    *("#", "&", "=", "code=x", "error=no", "state=", "state=the", "%", "%ff", "%00", "+"),
    *("é", "℀", "\udcff", "\x1b[2J"),
]


def texts(count):
    chance = random.Random(4)
    return ["".join(chance.choices(PIECES, k=chance.randrange(12))) for _ in range(count)]


@pytest.fixture
async def flows(sandbox):
    async with sandbox.open(lazy=True) as env:
        yield env.service(OAuthFlows)


async def exchange(uri, request):
    reader, writer = await asyncio.open_connection("127.0.0.1", urlsplit(uri).port)
    try:
        writer.write(request.encode(errors="surrogateescape"))
        with suppress(OSError):  # It may hang up on an overlong request.
            writer.write_eof()
            return await reader.read()
        return b""
    finally:
        writer.close()


async def test_no_stray_request_or_paste_ends_or_spoils_a_sign_in(flows, caplog):
    async with flows.callback() as callback:
        callback.state = STATE
        for text in texts(3000):
            assert not flows.paste(text)
            assert not flows.paste(f"{callback.uri}?code=x&{text}")
        for text in [*texts(150), "x" * 100_000]:
            for request in (text, f"GET /callback?code=x&{text} HTTP/1.1\r\n\r\n"):
                assert (await exchange(callback.uri, request))[:12] in (b"", b"HTTP/1.1 404")
        right = f"/callback?code=right&state={STATE} HTTP/1.1\r\n\r\n"
        assert b" 404 " in await exchange(callback.uri, f"POST {right}")
        assert b" 200 " in await exchange(callback.uri, f"GET {right}")
        assert (await callback.wait())["code"] == "right"
    assert caplog.records == []


async def test_any_code_arrives_whole_and_any_refusal_is_one_line(flows):
    for number, text in enumerate(filter(None, texts(200))):
        text = text.replace("\udcff", "?")
        async with flows.callback() as callback:
            callback.state = STATE
            field = "error" if number % 3 == 0 else "code"
            target = f"?{urlencode({field: text, 'state': STATE})}"
            if number % 2:
                assert flows.paste(f' "{callback.uri}{target}#_=_"\r\n')
            else:
                await exchange(callback.uri, f"GET /callback{target} HTTP/1.1\r\n\r\n")
            if field == "code":
                assert (await callback.wait())["code"] == text
            else:
                with pytest.raises(LoginError, match="was refused") as refusal:
                    await callback.wait()
                assert str(refusal.value).isprintable()


@pytest.mark.parametrize("start", ["http://127.0.0.1:9", "127.0.0.1:9", "localhost:9", ""])
async def test_a_redirect_is_taken_as_address_bars_show_it(flows, start):
    async with flows.callback() as callback:
        assert flows.paste(f"{start}/callback?code=x")
        assert await callback.wait() == {"code": "x"}


async def test_a_sign_in_that_nobody_finishes_ends(flows, monkeypatch):
    monkeypatch.setattr("hostcore_login.oauth.SIGN_IN_SECONDS", 0.01)
    async with flows.callback() as callback:
        with pytest.raises(LoginError, match="not finished in time"):
            await callback.wait()
