"""What a process holds, and the judgement that it has not grown."""

import asyncio
import gc
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import psutil

# Allocators and bounded caches settle late; a leak of one object a round is still past these.
SPARE_BLOCKS = 600
SPARE_MEGABYTES = 8


class Held(NamedTuple):
    tasks: int
    threads: int
    descriptors: int
    processes: int
    blocks: int
    megabytes: float


async def held():
    # asyncio keeps cancelled timers, and their contexts, until it has over a hundred.
    for _ in range(1000):
        asyncio.get_running_loop().call_later(60, print).cancel()
    await asyncio.sleep(0)
    gc.collect()
    sys._clear_type_cache()
    me = psutil.Process()
    return Held(
        len(asyncio.all_tasks()),
        me.num_threads(),
        me.num_fds(),
        len(me.children(recursive=True)),
        sys.getallocatedblocks(),
        round(me.memory_info().rss / 2**20, 1),
    )


def grown(before, after):
    spare = {"blocks": SPARE_BLOCKS, "megabytes": SPARE_MEGABYTES}
    pairs = zip(Held._fields, before, after, strict=True)
    return [name for name, old, new in pairs if new > old + spare.get(name, 0)]


async def without_growth(perform, size, warm_up):
    """Await `perform(count)` to warm up, then for `size` more, and compare what is held."""
    # A pool grows by chance, up to the most work that it ever had at once. Fill asyncio's now.
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(2))
    both = threading.Barrier(2, timeout=60)
    await asyncio.gather(asyncio.to_thread(both.wait), asyncio.to_thread(both.wait))
    await perform(warm_up)
    await asyncio.sleep(0.2)
    before = await held()
    await perform(size)
    deadline = time.monotonic() + 10
    while grown(before, after := await held()) and time.monotonic() < deadline:
        await asyncio.sleep(0.2)
    assert not grown(before, after), f"{grown(before, after)} grew: {before} to {after}"
    return {"before": before._asdict(), "after": after._asdict()}
