import asyncio
import os
import signal
import subprocess
import sys
from contextlib import contextmanager

import psutil
import pytest

from hostcore import ProcessError
from support import eventually, wait_until
from support.processes import TREE, living, python


@pytest.fixture
async def env(sandbox):
    async with sandbox.open() as env:
        yield env


async def start_tree(env, *manner):
    child = await env.spawn(python(TREE, *manner))
    pids = (await child.readline()).split()
    assert len(living(pids[1:])) == 2
    return child, pids


@contextmanager
def host(sandbox, command, before="", after="input()"):
    """Another program, which spawns `command` and repeats its first line."""
    code = f"""
import os, signal, time, hostcore
env = hostcore.Env.open_sync(".")
{before}
child = env.spawn({command!r})
print(child.readline().decode(), end="", flush=True)
{after}
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [sys.executable, "-c", code], cwd=sandbox.project, start_new_session=True, **pipes
    ) as process:
        try:
            yield process, process.stdout.readline().split()
        finally:
            process.kill()


async def test_kill_ends_the_whole_tree_and_is_idempotent(env):
    child, pids = await start_tree(env)
    first, second = await asyncio.gather(child.kill(), child.kill())
    assert not living(pids)
    assert first == second == await child.kill() == (None, "SIGTERM", "")


async def test_kill_ends_the_tree_after_its_leader_exited(env):
    child, pids = await start_tree(env, "brief")
    assert (await child.wait()).code == 0
    assert len(living(pids)) == 2
    assert (await child.kill()).code == 0
    assert not living(pids)


async def test_what_ignores_sigterm_is_killed_after_the_shortest_grace(env):
    child, pids = await start_tree(env, "stubborn")
    patient = asyncio.create_task(child.kill(grace=600))
    await asyncio.sleep(0.2)
    assert len(living(pids)) == 3
    assert (await child.kill(grace=0.05)).signal == "SIGKILL"
    assert not living(pids)
    await patient


async def test_the_grace_lets_even_a_stopped_child_clean_up(env):
    code = """
import signal, sys, time
signal.signal(signal.SIGTERM, lambda *_: (time.sleep(0.1), sys.exit("cleaned")))
print(flush=True); time.sleep(120)
"""
    child = await env.spawn(python(code))
    await child.readline()
    os.kill(child.pid, signal.SIGSTOP)
    assert await child.kill(grace=60) == (1, None, "cleaned\n")


async def test_a_cancelled_kill_still_ends_the_tree(env):
    child, pids = await start_tree(env, "stubborn")
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(child.kill(grace=0.2), 0.01)
    await eventually(lambda: not living(pids))


async def test_close_ends_its_own_trees_and_no_other(sandbox, env):
    _, kept = await start_tree(env)
    async with sandbox.open(settings={"themes": {"other": {}}}) as other:
        _, pids = await start_tree(other)
        starting = asyncio.create_task(other.spawn(["sleep", "120"]))
        await asyncio.sleep(0)
    assert not living([*pids, (await starting).pid])
    assert len(living(kept)) == 3


async def test_a_spawn_cancelled_at_any_point_leaves_nothing(env):
    before = set(psutil.Process().children())
    for delay in (0, 0.002, 0.01, 0.02, 0.03):
        spawning = asyncio.create_task(env.spawn(["sleep", "120"]))
        await asyncio.sleep(delay)
        spawning.cancel()
        await asyncio.wait([spawning])
        if not spawning.cancelled():
            await spawning.result().kill()
    await eventually(lambda: set(psutil.Process().children()) <= before)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
async def test_the_child_ends_with_its_supervisor(env, number):
    child = await env.spawn(["sleep", "120"])
    os.kill(psutil.Process(child.pid).ppid(), number)
    assert (await child.wait()).signal == number.name
    await eventually(lambda: not living([child.pid]))


def test_trees_are_gone_when_an_interpreter_that_closed_nothing_has_exited(sandbox):
    code = f"""
import asyncio, hostcore
async def main():
    child = await (await hostcore.Env.open(".")).spawn({python(TREE)!r})
    print((await child.readline()).decode())
asyncio.run(main())
"""
    pids = sandbox.python("-c", code).stdout.split()
    assert len(pids) == 3 and not living(pids)


@pytest.mark.parametrize(("kill", "manner"), [(os.kill, "stubborn"), (os.killpg, "brief")])
def test_trees_end_when_the_host_gets_sigkill(sandbox, kill, manner):
    with host(sandbox, python(TREE, manner)) as (process, pids):
        supervisor = psutil.Process(int(pids[2])).ppid()
        assert len(living(pids[1:])) == 2
        kill(process.pid, signal.SIGKILL)
        wait_until(lambda: not living([*pids, supervisor]))


def test_a_fork_of_the_host_does_not_keep_its_trees_alive(sandbox):
    after = "if not os.fork(): print(os.getpid(), flush=True)\ntime.sleep(120)"
    with host(sandbox, python(TREE), after=after) as (process, pids):
        fork = int(process.stdout.readline())
        try:
            process.kill()
            wait_until(lambda: not living(pids))
            assert living([fork])
        finally:
            os.kill(fork, signal.SIGKILL)


@pytest.mark.parametrize(
    ("before", "heard"), [("", "SIGTERM"), ("env.forward_signals()", "SIGHUP")]
)
def test_forwarding_is_opt_in_and_the_host_still_dies(sandbox, before, heard):
    code = """
import signal
wanted = {signal.SIGHUP, signal.SIGTERM}
signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
print(flush=True)
open("heard", "w").write(signal.sigwait(wanted).name)
"""
    file = sandbox.project / "heard"
    with host(sandbox, python(code), before) as (process, _):
        process.send_signal(signal.SIGHUP)
        assert process.wait() == -signal.SIGHUP
        assert wait_until(lambda: file.exists() and file.read_text()) == heard


async def test_forwarding_keeps_the_hosts_handler_and_can_be_undone(env):
    heard = []
    original = signal.signal(signal.SIGUSR1, own := lambda number, _: heard.append(number))
    try:
        child = await env.spawn(["sleep", "120"])
        undo = env.forward_signals([signal.SIGUSR1])
        signal.raise_signal(signal.SIGUSR1)
        assert (await child.wait()).signal == "SIGUSR1" and heard == [signal.SIGUSR1]
        undo()
        assert signal.getsignal(signal.SIGUSR1) is own
        with pytest.raises(ProcessError, match="main thread"):
            await asyncio.to_thread(env.forward_signals)
    finally:
        signal.signal(signal.SIGUSR1, original)


async def test_a_child_gets_the_limit_from_before_the_hosts_was_raised(sandbox, monkeypatch):
    import resource

    from hostcore_hookspecs.api.process import child_limits

    monkeypatch.setitem(child_limits, resource.RLIMIT_NOFILE, 200)
    async with sandbox.open() as env, await env.spawn("sh", ["-c", "ulimit -n"]) as child:
        assert await child.communicate() == b"200\n"
