import asyncio
import json
import random
import subprocess
import sys
from urllib.parse import urlsplit

import pytest

from hostcore import FileError, LoginError, McpLoginRequiredError
from support import free_port
from support.mcp_issuer import Issuer, browser
from support.mcp_servers import listening, status, supplied

SUM = ("s__add", {"a": 1, "b": 2})


async def test_only_a_login_signs_in_and_a_logout_revokes(sandbox, issuer):
    async with sandbox.open() as env:
        assert await supplied(env) == []
        with pytest.raises(McpLoginRequiredError, match="hostcore mcp login s"):
            await env.tool_call(*SUM)
        assert (status(env, "s").state, issuer.visits) == ("login-required", 0)
        server = await env.mcp_login("s", open_url=browser)
        assert (server.state, server.logged_in, server.tools) == ("connected", True, 1)
    (file,) = sandbox.user.glob("mcp-auth-*.json")
    assert file.stat().st_mode & 0o777 == 0o600
    (token,) = issuer.access
    assert [
        f for f in sandbox.user.rglob("*") if f.is_file() and token.encode() in f.read_bytes()
    ] == [file]
    async with sandbox.open() as env:
        assert (await env.tool_call(*SUM)).text == "3"
        assert token not in repr(env.mcp_status())
        assert [await env.mcp_logout("s"), await env.mcp_logout("s")] == [True, False]
        assert not file.exists() and issuer.refresh <= set(issuer.revoked)
        assert await supplied(env) == []


async def test_a_login_in_another_env_is_picked_up(sandbox, issuer):
    async with sandbox.open() as waiting, sandbox.open(settings={"other": 1}) as env:
        assert await supplied(waiting) == []
        await env.mcp_login("s", open_url=browser)
        assert await supplied(waiting) == ["s__add"]


async def test_an_env_without_a_user_folder_keeps_its_login_in_memory(sandbox, issuer):
    settings = {"mcp": {"s": {"url": f"{issuer.origin}/mcp"}}}
    async with sandbox.open(settings_dir=None, settings=settings) as env:
        await env.mcp_login("s", open_url=browser)
        assert (await env.tool_call(*SUM)).text == "3"
    assert not list(sandbox.user.glob("mcp-auth-*"))


async def test_a_token_goes_to_no_other_address(sandbox, issuer):
    async with sandbox.open() as env, listening(other := Issuer()) as origin:
        await env.mcp_login("s", open_url=browser)
        env.settings["mcp"]["s"]["url"] = f"{origin}/mcp"
        with pytest.raises(McpLoginRequiredError):
            await env.tool_call(*SUM)
        assert set(other.presented) == {""}


async def test_a_refusal_and_a_stray_paste_save_nothing(sandbox, issuer):
    async def refuse(address):
        redirect = await browser(address, follow=False)
        assert not env.mcp_paste(redirect.replace("state=", "state=x"))
        assert env.mcp_paste(redirect.replace("code=", "error=access_denied&x="))

    async with sandbox.open() as env:
        with pytest.raises(LoginError, match="access_denied"):
            await env.mcp_login("s", open_url=refuse)
        assert not status(env, "s").logged_in


async def test_a_mangled_redirect_gives_a_login_or_a_clear_error(sandbox, issuer):
    chance, outcomes = random.Random(1), set()
    odd = [
        "",
        " ",
        "\0",
        "\x1b[2J",
        "\x1f0\x1f",
        "é",
        "\udcff",
        "%",
        "%ff",
        "&",
        "#",
        "[",
        "x" * 9000,
    ]
    names = ["code", "iss", "error", "error_description", "error_uri", "state", ""]

    async def knock(port, target):
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        writer.write(f"GET {target} HTTP/1.1\r\n\r\n".encode(errors="surrogateescape"))
        await reader.read()
        writer.close()

    async def mangle(address):
        right = urlsplit(await browser(address, follow=False))
        for _ in range(10):
            stray = f"{right.path}?code=x&state={''.join(chance.choices(odd, k=3))}"
            assert not env.mcp_paste(f"{chance.choice(odd)}http://{right.netloc}{stray}")
            await knock(right.port, stray)
        rest = "".join(f"&{chance.choice(names)}={chance.choice(odd)}" for _ in range(2))
        is_taken = env.mcp_paste(right.geturl() + rest)
        assert env.mcp_paste(right.geturl()) != is_taken

    async with sandbox.open() as env:
        for _ in range(15):
            try:
                outcomes.add((await env.mcp_login("s", open_url=mangle)).state)
                assert await env.mcp_logout("s")
            except LoginError as error:
                outcomes.add("refused")
                assert str(error).isprintable() and len(str(error)) < 1000
                assert not status(env, "s").logged_in
    assert outcomes == {"connected", "refused"}


@pytest.mark.parametrize("content", ['{"version": 99, "records": {}}', "{broken", '{"a": 1}'])
async def test_a_login_file_that_cannot_be_read_is_named_and_left(sandbox, issuer, content):
    async with sandbox.open() as env:
        await env.mcp_login("s", open_url=browser)
    (file,) = sandbox.user.glob("mcp-auth-*.json")
    file.write_text(content)
    async with sandbox.open() as env:
        with pytest.raises(FileError, match=file.name):
            await env.tool_call(*SUM)
        assert file.read_text() == content
        await env.mcp_logout("s")
        assert not file.exists()


async def test_a_pasted_login_serves_processes_that_refresh_it_once(sandbox, issuer):
    def hostcore(*arguments):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command = (sys.executable, "-m", "hostcore", *arguments)
        return asyncio.create_subprocess_exec(*command, cwd=sandbox.project, **pipes)

    login = await hostcore("mcp", "login", "s")
    await login.stderr.readuntil(b"Sign in at:\n\n")
    redirect = await browser((await login.stderr.readline()).decode().strip(), follow=False)
    assert (await login.communicate(f"{redirect}\n".encode()))[0] == b"Logged in to s: 1 tool.\n"
    issuer.access.clear()
    issuer.delay = 0.5  # Long enough for another process to want a refresh too.
    callers = [await hostcore("tools", "call", SUM[0], json.dumps(SUM[1])) for _ in range(3)]
    outputs = await asyncio.gather(*(caller.communicate() for caller in callers))
    assert [caller.returncode for caller in callers] == [0] * 3, outputs
    assert (issuer.refreshes, issuer.visits) == (1, 1)


async def test_neither_a_login_nor_a_call_on_loopback_goes_through_the_proxy(
    sandbox, issuer, monkeypatch
):
    monkeypatch.setenv("HTTP_PROXY", f"http://127.0.0.1:{free_port()}")
    async with sandbox.open() as env:
        await env.mcp_login("s", open_url=browser)
        assert (await env.tool_call("s__add", {"a": 1, "b": 2})).text == "3"


async def test_without_the_login_plugin_a_login_is_refreshed_and_none_is_made(sandbox, issuer):
    async with sandbox.open() as env:
        await env.mcp_login("s", open_url=browser)
    issuer.access.clear()
    async with sandbox.open(settings={"plugins": {"login": False}}) as env:
        assert ((await env.tool_call(*SUM)).text, issuer.refreshes) == ("3", 1)
        with pytest.raises(LoginError, match="hostcore plugins enable login"):
            await env.mcp_login("s", open_url=browser)
        assert not env.mcp_paste("http://127.0.0.1/callback?code=x")
        assert await env.mcp_logout("s")
