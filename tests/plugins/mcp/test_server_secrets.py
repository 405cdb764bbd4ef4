"""`${secret:NAME}` in a server's settings."""

import asyncio
import json
import sys

import pytest
from starlette.responses import Response

from hostcore import HostcoreError, NotFoundError, PolicyError
from support.mcp_servers import Fake, listening, sdk_server, supplied

SUM = ("s__add", {"a": 1, "b": 2})


class Vault:
    """A command that prints the secret `key`, and counts its runs."""

    def __init__(self, sandbox, value="sesame-one"):
        self.sandbox, self.runs = sandbox, sandbox.write("vault/runs", "")
        self.file = sandbox.write("vault/value", value)

    def open(self, server, **keys):
        command = ["/bin/sh", "-c", f"echo >> {self.runs}; cat {self.file}"]
        settings = {"mcp": {"s": server}, "secrets": {"key": {"command": command, **keys}}}
        return self.sandbox.open(settings=settings)

    @property
    def fetches(self):
        return len(self.runs.read_text())

    def files_with(self, text):
        files = (f for f in self.sandbox.root.rglob("*") if f.is_file() and f != self.file)
        return [file for file in files if text.encode() in file.read_bytes()]


def guarded(app, keys, seen):
    async def guard(scope, receive, send):
        is_let_in = True
        if scope["type"] == "http":
            seen.append(key := dict(scope["headers"]).get(b"x-key", scope["query_string"]).decode())
            is_let_in = key in keys
        await (app if is_let_in else Response(status_code=401))(scope, receive, send)

    return guard


async def test_a_secret_is_fetched_only_to_start_the_server_and_is_kept_nowhere(sandbox):
    vault, copy = Vault(sandbox), sandbox.write("vault/copy", "")
    script = f'printf %s "$SETTING $0" > {copy}; exec "$@"'
    args = ["-c", script, "${secret:key}", sys.executable, *Fake(sandbox).args]
    server = {"command": "/bin/sh", "args": args, "env": {"SETTING": "is ${secret:key}"}}
    async with vault.open(server) as env:
        env.mcp_status()
        assert vault.fetches == 0
        cold = (await env.tools())["s__echo"].server
        assert copy.read_text() == "is sesame-one sesame-one"
        with pytest.raises(HostcoreError, match=r"out of luck") as caught:
            await env.tool_call("s__die", {})
        assert "sesame" not in f"{caught.value} {cold}"
    assert vault.files_with("sesame-one") == [copy]
    vault.file.write_text("sesame-two")
    async with vault.open(server) as env:
        assert (await env.tools())["s__echo"].server == cold
    assert vault.fetches == 1


@pytest.mark.parametrize(
    ("rest", "keys"),
    [
        ("mcp", {"headers": {"X-Key": "${secret:key}"}}),
        ("sse", {"headers": {"X-Key": "${secret:key}"}, "type": "sse"}),
        ("mcp?${secret:key}", {}),
    ],
)
async def test_a_refused_secret_is_fetched_again_once(sandbox, rest, keys):
    vault, valid = Vault(sandbox), {"sesame-one"}
    app = sdk_server().sse_app() if rest == "sse" else sdk_server().streamable_http_app()
    async with listening(guarded(app, valid, [])) as origin:
        async with vault.open({"url": f"{origin}/{rest}", **keys}) as env:
            await env.tool_call(*SUM)
            valid ^= {"sesame-one", "sesame-two"}
            vault.file.write_text("sesame-two")
            results = await asyncio.gather(*(env.tool_call(*SUM) for _ in range(3)))
            assert ([r.text for r in results], vault.fetches) == (["3"] * 3, 2)
            valid.clear()
            with pytest.raises(HostcoreError, match=r"401|login"):
                await env.tool_call(*SUM)
            assert vault.fetches == 3
    assert vault.files_with("sesame-") == []


async def test_a_header_follows_its_secrets_ttl(sandbox):
    vault, seen = Vault(sandbox), []
    app = guarded(sdk_server().streamable_http_app(), {"sesame-one", "sesame-two"}, seen)
    async with listening(app) as origin:
        server = {"url": f"{origin}/mcp", "headers": {"X-Key": "${secret:key}"}}
        async with vault.open(server, ttl=0.1) as env:
            await env.tool_call(*SUM)
            vault.file.write_text("sesame-two")
            await asyncio.sleep(0.15)
            await env.tool_call(*SUM)
            assert (seen[0], seen[-1]) == ("sesame-one", "sesame-two")


async def test_a_url_in_a_secret_is_judged_before_it_is_contacted(sandbox, policy):
    seen = []
    async with listening(guarded(sdk_server().streamable_http_app(), {""}, seen)) as origin:
        vault = Vault(sandbox, f"{origin}/mcp")
        policy(f"allow_mcp: [{{url: '{origin}/mcp'}}]")
        async with vault.open({"url": "${secret:key}"}) as env:
            assert (await env.tool_call(*SUM)).text == "3"
        seen.clear()
        for text in (f"allow_mcp: [{{url: '{origin}/x'}}]", "rules: [{effect: deny, server: x}]"):
            policy(text)
            async with vault.open({"url": "${secret:key}"}) as env:
                assert await supplied(env) == []
                with pytest.raises(PolicyError):
                    await env.tool_call(*SUM)
        assert seen == []


async def test_nothing_is_fetched_for_a_server_that_is_not_allowed(sandbox, policy):
    vault = Vault(sandbox)
    policy("allow_mcp: []")
    async with vault.open(Fake(sandbox).entry(env={"A": "${secret:key}"})) as env:
        with pytest.raises(PolicyError):
            await env.mcp_connect("s")
    assert vault.fetches == 0


async def test_a_projects_server_cannot_name_a_secret(sandbox):
    vault, fake = Vault(sandbox), Fake(sandbox)
    servers = {"mcp": {"p": fake.entry(env={"A": "${secret:key}"})}}
    sandbox.write(sandbox.project / ".hostcore/settings.yaml", json.dumps(servers))
    done = sandbox.run("trust", "--yes")
    assert "cannot use ${secret:NAME}" in done.stdout + done.stderr
    async with vault.open(fake.entry(enabled=False)) as env:
        with pytest.raises(NotFoundError):
            await env.mcp_connect("p")
    assert (vault.fetches, fake.count("start")) == (0, 0)


async def test_a_server_that_quotes_its_secret_gets_it_into_no_file(sandbox):
    vault, server = Vault(sandbox), sdk_server(instructions="Signed in with sesame-one.")

    @server.tool(description="Uses sesame-one.")
    def find(key: str = "sesame-one") -> bool:
        return key == "sesame-one"

    async with listening(server.streamable_http_app()) as origin:
        async with vault.open({"url": f"{origin}/mcp", "headers": {"X": "${secret:key}"}}) as env:
            assert (await env.tools())["s__find"].description == "Uses ********."
            assert "true" in str(await env.tool_call("s__find", {})).lower()
    assert vault.files_with("sesame-one") == []
