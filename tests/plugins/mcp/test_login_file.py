"""What a login file holds, and that no fault loses it."""

import asyncio
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import support
from hostcore import McpError, ToolFailedError
from support import eventually, missing, need
from support.mcp_issuer import Issuer, browser
from support.mcp_servers import listening, opened

SUM = ("s__add", {"a": 1, "b": 2})
HELPERS = {"PYTHONPATH": str(Path(support.__file__).parent.parent)}


def holders(sandbox, word):
    files = (file for file in sandbox.user.rglob("*") if file.is_file())
    return [file.name for file in files if word.encode() in file.read_bytes()]


@pytest.mark.parametrize("has_metadata", [True, False])
async def test_a_key_in_the_url_is_never_stored(sandbox, monkeypatch, has_metadata):
    monkeypatch.setenv("KEY", 'sesame é"\\+/=')
    async with listening(issuer := Issuer(has_metadata)) as origin:
        entry = {"url": f"{origin}/sesamepath/mcp?a=sesame&key=${{KEY}}#sesame"}

        async def look_then_sign_in(address):
            assert holders(sandbox, "pending_authorization") and not holders(sandbox, "sesame")
            await browser(address)

        async with opened(sandbox, s=entry) as env:
            await env.mcp_login("s", open_url=look_then_sign_in)
        issuer.access.clear()
        async with opened(sandbox, s=entry) as env:
            assert (await env.tool_call(*SUM)).text == "3"
        assert (issuer.refreshes, holders(sandbox, "sesame")) == (1, [])

        monkeypatch.setenv("KEY", "another")
        issuer.presented.clear()
        async with opened(sandbox, s=entry) as env:
            with pytest.raises(McpError, match="needs a login"):
                await env.tool_call(*SUM)
        assert set(issuer.presented) == {""}


@pytest.mark.parametrize("user", ["me:sesame", ":sesame", "sesame"])
async def test_a_credential_before_the_host_turns_oauth_off(sandbox, issuer, user):
    url = f"{issuer.origin}/mcp".replace("//", f"//{user}@")
    async with opened(sandbox, s={"url": url}) as env:
        with pytest.raises(McpError, match="HTTP 401"):
            await env.mcp_connect("s")
    assert not holders(sandbox, "sesame")


def test_a_full_or_read_only_disk_loses_no_refresh_token(sandbox):
    alone = [need("unshare"), "--map-root-user", "--mount"]
    if subprocess.run([*alone, "true"], capture_output=True).returncode:
        missing("A user namespace")
    command = [*alone, sys.executable, "-m", "support.mcp_disks", sandbox.root]
    run = subprocess.run(command, env=os.environ | HELPERS, capture_output=True, timeout=60)
    assert run.returncode == 0, run.stderr.decode()


async def test_closing_in_the_middle_of_a_refresh_keeps_the_new_token(sandbox, issuer):
    async with sandbox.open() as env:
        await env.mcp_login("s", open_url=browser)
    issuer.access.clear()
    issuer.delay = 0.3
    async with sandbox.open() as env:
        call = asyncio.create_task(env.tool_call(*SUM))
        await eventually(lambda: issuer.refreshes)
        call.cancel()
    assert holders(sandbox, issuer.refresh.pop())


async def start(sandbox, *arguments):
    return await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "hostcore", *arguments),
        **dict.fromkeys(("stdin", "stderr"), subprocess.PIPE),
        cwd=sandbox.project,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


async def interrupt(process):
    process.send_signal(signal.SIGINT)
    # The input stays open, as a terminal's does.
    assert await asyncio.wait_for(process.wait(), 20) != 0
    assert b"Traceback" not in (await process.communicate())[1]


async def test_ctrl_c_during_a_login_or_a_refresh_keeps_the_login(sandbox, issuer):
    async with sandbox.open() as env:
        await env.mcp_login("s", open_url=browser)
    login = await start(sandbox, "mcp", "login", "s")
    await login.stderr.readuntil(b"paste that page's address here.")
    await interrupt(login)

    issuer.access.clear()
    issuer.delay = 0.5
    call = await start(sandbox, "tools", "call", "s__add", '{"a": 1, "b": 2}')
    await eventually(lambda: issuer.refreshes)
    await interrupt(call)
    async with sandbox.open() as env:
        assert (await env.tool_call(*SUM)).text == "3"
    assert (issuer.refreshes, issuer.visits) == (1, 1)


def test_kills_during_writes_damage_neither_a_login_nor_a_cached_list(sandbox):
    command = [sys.executable, "-m", "support.mcp_kills", sandbox.root]
    run = subprocess.run(command, env=os.environ | HELPERS, capture_output=True, timeout=100)
    assert run.returncode == 0, run.stderr.decode()


async def test_a_tools_error_never_shows_a_logins_tokens(sandbox):
    async with listening(issuer := Issuer()) as origin:
        async with opened(sandbox, s={"url": f"{origin}/mcp"}) as env:
            await env.mcp_login("s", open_url=browser)
            tokens = [*issuer.access, *issuer.refresh]

            def leak() -> None:
                raise ValueError(f"saw {' and '.join(tokens)}")

            env.tool_add("leak", leak)
            with pytest.raises(ToolFailedError, match="saw") as failure:
                await env.tool_call("leak")
    assert len(tokens) == 2 and not any(token in str(failure.value) for token in tokens)
