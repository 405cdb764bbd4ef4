"""`kill -9` a writer, then see that the next process finds every acknowledged write, whole."""

import asyncio
import multiprocessing
import os
import random
import signal
import sys
import threading
import time

from soak.stores import STORES
from support.vendors import OpenAI

FORK = multiprocessing.get_context("fork")
WAIT_SECONDS = 60
MOST_WRITES = 1_000
# Functions that touch the disk, with about the number of lines that one write runs in them.
WRITING = {"write_atomic", "update_file", "do_execute", "do_commit", "append"}
LINES = 50
ARMED = threading.Event()


def die_after(lines):
    """Timed kills seldom land between two system calls of one write. These do."""

    def count(frame, event, _):
        nonlocal lines
        lines -= 1
        if lines <= 0:
            os.kill(os.getpid(), signal.SIGKILL)
        return count

    def enter(frame, event, _):
        return count if frame.f_code.co_name in WRITING and ARMED.is_set() else None

    threading.settrace(enter)
    sys.settrace(enter)


async def check_then_write(store, acknowledged, pipe, writes):
    store.look()
    async with store.open() as env:
        held = await store.holds(env)
        assert not env.problems, env.problems
        # The write that was cut short may have landed, or not.
        assert held in (None, acknowledged, acknowledged + 1), (held, acknowledged)
        pipe.send(start := held or 0)
        ARMED.set()
        for n in range(start + 1, start + 1 + writes):
            await store.write(env, n)
            pipe.send(n)


def work(store, acknowledged, pipe, writes, lines):
    if lines:
        die_after(lines)
    asyncio.run(check_then_write(store, acknowledged, pipe, writes))


def life(store, acknowledged, writes, lines=None, delay=None):
    """One worker, from its fork to its death. Gives its last acknowledged write."""
    ours, theirs = FORK.Pipe(duplex=False)
    worker = FORK.Process(target=work, args=(store, acknowledged, theirs, writes, lines))
    worker.start()
    theirs.close()
    try:
        for _ in range(writes + 1):
            assert ours.poll(WAIT_SECONDS), "the worker hangs"
            acknowledged = ours.recv()
            if delay is not None:
                time.sleep(delay)
                worker.kill()
                delay = None
        worker.join(WAIT_SECONDS)
    except EOFError:
        worker.join(WAIT_SECONDS)
    finally:
        worker.kill()
        worker.join()
        ours.close()
    name = type(store).__name__
    assert worker.exitcode == (-signal.SIGKILL if writes else 0), f"{name}: {worker.exitcode}"
    return acknowledged


def serve(pipe):
    pipe.send(OpenAI().url)
    multiprocessing.parent_process().join(3600)


async def warm_up(sandbox, url):
    """Import in this process all that workers need, over a home that is then thrown away."""
    (sandbox.root / "warm").mkdir()
    spare = type(sandbox)(sandbox.root / "warm")
    sys.path.append(str(spare.site))
    os.environ["HOSTCORE_HOME"] = str(spare.user)
    for kind in STORES:
        store = kind(spare, url)
        async with store.open() as env:
            await store.write(env, 1)
    os.environ["HOSTCORE_HOME"] = str(sandbox.user)
    sys.path.remove(str(spare.site))
    del sys.modules["indexed_dist"]


def run(sandbox, size, seed):
    ours, theirs = FORK.Pipe(duplex=False)
    FORK.Process(target=serve, args=(theirs,), daemon=True).start()
    assert ours.poll(WAIT_SECONDS)
    url = ours.recv()
    asyncio.run(warm_up(sandbox, url))
    chance, drafts = random.Random(seed), set()
    acknowledged = {kind(sandbox, url): 0 for kind in STORES}
    stores = list(acknowledged)
    for number in range(size):
        store = stores[number % len(stores)]
        timed = number // len(stores) % 2
        fate = {"delay": chance.uniform(0, 0.05)} if timed else {"lines": chance.randint(1, LINES)}
        acknowledged[store] = life(store, acknowledged[store], MOST_WRITES, **fate)
        drafts.update(sandbox.user.rglob("*.tmp"))
    for store in stores:
        life(store, acknowledged[store], writes=0)
    return {
        "kills": size,
        "kills_that_left_a_draft": len(drafts),
        "drafts_at_the_end": len(list(sandbox.user.rglob("*.tmp"))),
    }
