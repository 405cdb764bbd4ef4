"""A refresh token works once, so none is spent unless its successor can be kept."""

import asyncio
import json
import os
import subprocess
import sys
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path
from urllib.request import urlopen

import pytest

from hostcore import FileError
from hostcore.testing import Sandbox
from support import eventually, missing, need
from support.disks import full, mount, read_only
from support.vendors import ISSUED_PROVIDER, Issuer


def test_a_full_or_read_only_disk_loses_no_refresh_token(sandbox):
    alone = [need("unshare"), "--map-root-user", "--mount"]
    if subprocess.run([*alone, "true"], capture_output=True).returncode:
        missing("A user namespace")
    result = subprocess.run(
        [*alone, sys.executable, __file__, sandbox.home],
        env={**os.environ, "PYTHONPATH": str(Path(__file__).parents[2])},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert result.returncode == 0, result.stderr


async def refused_before_the_token_is_spent(link, issuer, fault, disk):
    before = issuer.refreshes
    with fault(disk) as cause, pytest.raises(FileError, match=f"auth-acme.json.*{cause}"):
        await link.auth_reload(link.key)
    assert issuer.refreshes == before
    await link.auth_reload(link.key)
    assert link.key == f"access-{before + 1}"


async def refresh_while_the_disk_fails(link, issuer, disk, faults):
    """Renaming fails once the login's file is a mount point."""
    file = next(disk.rglob("auth-acme.json"))

    def answer(request):
        mount("--bind", file, file)
        faults.callback(subprocess.run, ["umount", file], check=True)
        del issuer.answer
        return issuer.answer(request)

    issuer.answer = answer
    await link.auth_reload(link.key)
    assert link.key == issuer.key
    assert issuer.refresh_token not in file.read_text()


async def main(disk):
    mount("-t", "tmpfs", "-o", "size=4m", "tmpfs", disk)
    sandbox, issuer = Sandbox(disk), Issuer(key="access-0")
    os.environ.update(sandbox.variables)
    sandbox.write("user/providers/acme.py", ISSUED_PROVIDER)
    file = issuer.write_login(sandbox)

    def saved():
        return json.loads(file.read_text())["acme"]["auth"]["refresh_token"]

    async with sandbox.open(lazy=True) as env:
        link = env.connection("acme/alpha", remember=False)
        for fault in (full, read_only):
            await refused_before_the_token_is_spent(link, issuer, fault, disk)
        with ExitStack() as faults:
            await refresh_while_the_disk_fails(link, issuer, disk, faults)
        await link.auth_reload(link.key)
        assert (link.key, saved()) == ("access-4", "refresh-4")
        with ExitStack() as faults:
            await refresh_while_the_disk_fails(link, issuer, disk, faults)
    assert (saved(), file.stat().st_mode & 0o777) == ("refresh-5", 0o600)
    assert not (sandbox.user / "settings.yaml").exists()

    async with sandbox.open(lazy=True) as env:
        with ExitStack() as faults:
            link = env.connection("acme/alpha", remember=False)
            await refresh_while_the_disk_fails(link, issuer, disk, faults)
        await env.logout("acme")
    assert not file.exists()

    @asynccontextmanager
    async def with_an_unsaved_token():
        async with sandbox.open(lazy=True) as env:
            await env.login("acme", url=issuer.url, open_url=browser, scope="user")
            with ExitStack() as faults:
                link = env.connection("acme/alpha", remember=False)
                await refresh_while_the_disk_fails(link, issuer, disk, faults)
                assert "kept in memory" in env.problems[0]
                yield env, link, faults

    async with with_an_unsaved_token() as (env, link, faults):
        await link.auth_reload(link.key)
        faults.close()
        await eventually(lambda: saved() == issuer.refresh_token)
        await eventually(lambda: len(env.settings_store.explain("providers.acme.auth")) == 1)
        await link.auth_reload(link.key)
        assert (link.key, saved()) == (issuer.key, issuer.refresh_token)

    async with with_an_unsaved_token() as (env, link, faults):
        faults.close()
        file.unlink()
        await eventually(lambda: not env.settings_store.get("providers.acme"))
        assert "acme" not in env.endpoints()
    assert not file.exists(), "an unsaved token has undone a logout"

    async with with_an_unsaved_token() as (env, link, faults):
        await env.close()
    assert "log in again" in env.problems[-1]


def browser(address):
    urlopen(address, timeout=30).close()


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1])))
