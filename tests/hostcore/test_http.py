"""Origins, and which URLs name this machine."""

import pytest

from hostcore import http


@pytest.mark.parametrize(
    "host",
    [
        *("localhost", "LOCALHOST.", "app.localhost", "127.0.0.1", "127.9.9.9", "127.1"),
        *("0.0.0.0", "[::1]", "[::]", "[::ffff:127.0.0.1]"),
    ],
)
def test_each_spelling_of_this_machine(host):
    assert http.is_loopback(f"http://{host}:8000/v1")


@pytest.mark.parametrize(
    "host", ["localhost.example", "127.0.0.1.example", "localhost@host.example", "192.0.2.1", ""]
)
def test_look_alikes(host):
    assert not http.is_loopback(f"http://{host}/v1")


@pytest.mark.parametrize(
    ("url", "origin"),
    [
        ("HTTPS://ada:key@Host.Example.:443/v1?a=b", "https://host.example"),
        ("http://host.example:443", "http://host.example:443"),
        ("http://[::1]:8000/", "http://[::1]:8000"),
        ("https://straße.example", "https://xn--strae-oqa.example"),
    ],
)
def test_an_origin_has_one_spelling(url, origin):
    assert http.origin_of(url) == origin


@pytest.mark.parametrize("one_origin", [True, False])
async def test_this_machine_is_never_reached_through_a_proxy(
    sandbox, monkeypatch, fake_server, one_origin
):
    proxy, server = fake_server(lambda _: (502, "")), fake_server(lambda _: (200, "direct"))
    monkeypatch.setenv("HTTP_PROXY", proxy.url)
    async with http.client(server.url, one_origin=one_origin) as client:
        assert (await client.get(server.url)).text == "direct"
    assert proxy.requests == []
