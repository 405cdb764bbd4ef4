"""A call that may write: its turn at the project, and the undoing that follows however it ends."""

from __future__ import annotations

import asyncio
import os
import pickle
import subprocess
import sys
from collections.abc import AsyncIterator, Awaitable, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import TYPE_CHECKING, TypeVar

from hostcore import Tool, ToolFailedError

from .places import code_places, configured_places
from .protection import Mounts, Protection

if TYPE_CHECKING:
    from hostcore import Env

_T = TypeVar("_T")
# A shell waits, because Python would cost every call its start. A line says that all is done.
_UNLESS_DISMISSED = 'trap "" HUP INT TERM; read -r _ || exec "$@"'


@asynccontextmanager
async def protected(env: Env, tool: Tool, also: list[Path], info: int) -> AsyncIterator[Mounts]:
    """`info` is the file in which bubblewrap names the sandbox's first process."""
    with ExitStack() as stack:
        lock = os.open(env.folder, os.O_RDONLY)
        stack.callback(os.close, lock)
        await _take_turn(lock)
        protection = Protection(env.folder, [*code_places(env), *configured_places(env), *also])
        try:
            mounts = await uninterrupted(asyncio.to_thread(protection.begin))
            stack.enter_context(_keeper(protection, lock, info))
            yield mounts
        finally:
            undone = await uninterrupted(_undo(env, tool, protection))
    if undone:
        raise ToolFailedError(undone)


async def _take_turn(lock: int) -> None:
    """Across processes too, or one writer could swap a path that another is mounting."""
    import fcntl

    while True:
        with suppress(BlockingIOError):
            return fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        await asyncio.sleep(0.02)


async def _undo(env: Env, tool: Tool, protection: Protection) -> str | None:
    if not (faults := await asyncio.to_thread(protection.end)):
        return None
    undone = (
        f"The tool {tool.name!r} wrote what agents or Python would later trust: "
        f"{', '.join(map(str, faults[:10]))}. That was undone; what it made has `.refused` added "
        "to its name."
    )
    env.report(undone)
    return undone


@contextmanager
def _keeper(protection: Protection, lock: int, info: int) -> Iterator[None]:
    """Not through `env.spawn`, whose children end with the host. It shares the turn's lock."""
    with TemporaryFile() as state:
        pickle.dump(protection, state)
        state.flush()
        script = [sys.executable, "-I", "-S", str(Path(__file__).with_name("keeper.py"))]
        keeper = subprocess.Popen(
            ["/bin/sh", "-c", _UNLESS_DISMISSED, "sh", *script, str(state.fileno()), str(info)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            env={name: value for name, value in os.environ.items() if name == "LD_LIBRARY_PATH"},
            pass_fds=(state.fileno(), info, lock),
            start_new_session=True,
        )
    try:
        yield
    finally:
        keeper.communicate(b"\n" if protection.has_ended else b"")


async def uninterrupted(work: Awaitable[_T]) -> _T:
    """Finish `work`, and only then give way to a cancellation."""
    task, interruption = asyncio.ensure_future(work), None
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError as error:
            interruption = error
    if interruption:
        raise interruption
    return task.result()
