"""URLs in one spelling, and the patterns of URLs and commands. Nothing here is contacted."""

import random

import httpx2
import pytest

from hostcore_hookspecs.api.addresses import (
    command_matches,
    glob_covers_url,
    normalise_url,
    parse_url,
    url_pattern,
)

HOSTS = [
    ["mcp.acme.example", "MCP.Acme.Example", "mcp.acme.example."],
    ["mcp.acme.example.other.test", "mcp.acme.example.other.TEST."],
    ["localhost", "LocalHost.", "127.0.0.1", "127.1", "2130706433", "0x7f.1", "[::1]", "0.0.0.0",
     "[::ffff:127.0.0.1]", "[0:0:0:0:0:0:0:1]", "127.0.0.2", "app.localhost"],
    ["192.0.2.7", "3221225991", "0xc0.0.2.7", "[::ffff:c000:207]", "192.0.519"],
    ["[2001:db8::1]", "[2001:DB8:0:0:0:0:0:1]"],
    ["straße.example", "STRAßE.example", "xn--strae-oqa.example", "straße\u3002example"],
]  # fmt: skip
PATTERNS = [
    *("https://mcp.acme.example/*", "https://*.acme.example/team/*", "*://localhost:*/mcp"),
    *("http://127.0.0.1/team/mcp", "http://192.0.2.*", "https://straße.example", "https://*/mcp"),
    *("http://[2001:db8::1]:8443/*", "HTTPS://MCP.acme.example.:443/x/../mcp/"),
]
GLOBS = [*PATTERNS, "localhost", "127.0.0.1:8443", "*.acme.example", "192.0.2.7", "*/team/*"]


def spelt(chance, scheme, hosts, port, segments):
    def segment(text):
        escaped = "".join(chance.choice([c, c, f"%{ord(c):02x}", f"%{ord(c):02X}"]) for c in text)
        return chance.choice(["/", "/./", "/other/../", "//", "/%2e/"]) + escaped

    usual = {"http": 80, "https": 443}[scheme]
    return "".join(
        [
            chance.choice([scheme, scheme.upper()]),
            chance.choice(["://", "://me@", "://mcp.acme.example:443@", "://a@b:c@"]),
            chance.choice(hosts),
            chance.choice(
                [f":{port or usual}", f":0{port or usual}", *([] if port else ["", ":"])]
            ),
            *map(segment, segments),
            chance.choice(["", "/", "/.", "#https://mcp.acme.example/"]),
        ]
    )


@pytest.mark.parametrize("seed", range(5))
def test_no_spelling_of_a_url_changes_a_verdict(seed):
    def verdicts(url):
        allowed = [url_pattern(pattern).allows(parse_url(url)) for pattern in PATTERNS]
        return normalise_url(url), *allowed, *(glob_covers_url(glob, url) for glob in GLOBS)

    chance, seen = random.Random(seed), set()
    for _ in range(60):
        scheme, port = chance.choice(["http", "https"]), chance.choice([None, None, 8443])
        place = scheme, chance.choice(HOSTS), port, chance.choice([[], ["mcp"], ["team", "mcp"]])
        one, other = spelt(chance, *place), spelt(chance, *place)
        assert verdicts(one) == verdicts(other), (one, other)
        assert verdicts(str(httpx2.URL(one))) == verdicts(one), one
        seen.add(verdicts(one)[1:])
    assert len(seen) > 5


def test_an_address_is_where_the_http_client_would_go():
    chance, parsed = random.Random(1), 0
    pieces = ["a.test", "b.test", *"@@::/\\?#.[]%", "80", "%2e", "..", "::1", "é", " "]
    for _ in range(5000):
        url = "http://" + "".join(chance.choices(pieces, k=chance.randint(1, 6)))
        try:
            sent = httpx2.URL(url)
        except httpx2.InvalidURL:
            continue
        if address := parse_url(url):
            parsed += 1
            assert address == parse_url(f"http://{sent.netloc.decode()}{sent.raw_path.decode()}")
    assert parsed > 300


@pytest.mark.parametrize(
    ("pattern", "allowed", "refused"),
    [
        (
            "https://*.acme.example/*",
            ["https://a.acme.example", "https://a.b.acme.example/x?y=1"],
            ["https://acme.example/", "https://notacme.example/", "http://a.acme.example/",
             "https://a.acme.example:8443/", "https://a.acme.example.other.test/",
             "https://other.test/a.acme.example/", "https://other.test?a.acme.example/",
             "https://other.test#a.acme.example/", "https://a.acme.example@other.test/",
             "https://a.acme.example\\@other.test/"],
        ),
        ("https://h.example*", ["https://h.example/x"], ["https://h.example.test", "https://h.examples"]),
        ("https://*h.example", ["https://h.example", "https://a.h.example"], ["https://noth.example"]),
        ("http://10.0.0.*", ["http://10.0.0.7/x"], ["http://10.0.0.test/", "http://10.0.0.7.test/"]),
        (
            "https://h.example/team/*",
            ["https://h.example/team", "https://h.example/team/a%2Fb"],
            [f"https://h.example/team{rest}" for rest in
             ("s", "/../x", "/%2e%2E/x", "/..%2fx", "/..;/x", "/..\\x", "/%252e%252e/x", "%2Fx")],
        ),
        ("https://h.example/mcp", ["https://h.example/mcp/"],
         ["https://h.example/mcp?all=1", "https://h.example/MCP", "https://h.example/mcp/x"]),
        ("https://h.example/mcp?ro=1&id=*", ["https://h.example/mcp?id=7&ro=1"],
         ["https://h.example/mcp?id=7", "https://h.example/mcp?ro=1&id=7&ro=0"]),
    ],
)  # fmt: skip
def test_a_pattern_is_matched_part_by_part(pattern, allowed, refused):
    urls = [*allowed, *refused]
    assert [url for url in urls if url_pattern(pattern).allows(parse_url(url))] == allowed


@pytest.mark.parametrize("path", ["x/%2e%2e/admin", "ADMIN?x=1", "x/..;/admin", "admin;v=1"])
def test_a_denial_covers_every_reading_of_a_path(path):
    assert glob_covers_url("https://H.example.:443/admin", f"https://h.example/{path}")


@pytest.mark.parametrize(
    ("pattern", "allowed", "refused"),
    [
        ("run *", ["run a/b"], ["run", "run a b"]),
        ("run pkg[x]", ["run pkg[x]"], ["run pkgx"]),
        ("run --in=/srv/*", ["run --in=/srv/a/b"], ["run --in=/srv/../etc"]),
        ("npx @a/b@*", ["npx @a/b@1.2"], [f"npx @a/b@{x}" for x in ("npm:c", "m/c", ".", "c.tgz")]),
        ("run a.test/*", ["run a.test/i:1", "run a.test/i@sha256:ab"], ["run a.test.b/i"]),
        ("db pg://*.a.test/*", ["db pg://b.a.test/x"], ["db pg://c.test/.a.test/", "db pg://c.test?.a.test/"]),
        ("via https://*.a.test/*", ["via https://B.a.test:443/x"],
         ["via https://c.test/b.a.test/", "via https://c.test\\@b.a.test/"]),
    ],
)  # fmt: skip
def test_a_command_is_matched_argument_by_argument(pattern, allowed, refused):
    lines = [*allowed, *refused]
    assert [line for line in lines if command_matches(pattern.split(), line.split())] == allowed
