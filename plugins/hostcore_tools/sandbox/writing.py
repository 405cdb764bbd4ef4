"""A call that may write: the places that it must not, its turn, and the undoing that follows."""

from __future__ import annotations

import asyncio
import os
import pickle
import re
import subprocess
import sys
from collections.abc import AsyncIterator, Awaitable, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryFile
from typing import TYPE_CHECKING, TypeVar

from hostcore import FileError, PromptMembers, SkillMembers, Tool, ToolFailedError
from hostcore.files import read_text
from hostcore_hookspecs.api.layers import text_layers

from . import code
from .protection import MAIN_FOLDERS, Mounts, Protection

if TYPE_CHECKING:
    from hostcore import Env


def code_places(env: Env) -> Iterator[Path]:
    """The interpreter, the programs on PATH, and the source of every plugin, active or not."""
    import importlib_metadata

    yield from (*code.prefixes(), env.paths.harness)
    yield from (folder.path for folder in env.folders if folder.kind == "tools")
    for text in env.settings_store.get("plugin_dirs") or ():
        yield (env.paths.user or env.paths.harness) / os.path.expanduser(env.expand(text))
    for plugin in env.plugins():
        yield from map(Path, filter(None, (plugin.file, plugin.folder)))
    points = importlib_metadata.entry_points()
    modules = (p.module for p in points if p.group.partition(".")[0] == "hostcore")
    for package in {"hostcore", "hostcore_hookspecs", *(m.partition(".")[0] for m in modules)}:
        with suppress(ImportError, ValueError):
            for place in code.locations(find_spec(package)):
                # Whatever is put beside an editable package can be imported too.
                yield from (place, place.parent)
    yield from (Path(entry) for entry in sys.path if entry.endswith("-packages"))
    yield from (Path(entry) for entry in os.get_exec_path() if os.path.isabs(entry))


def configured_places(env: Env) -> Iterator[Path]:
    """Folders of skills, prompts and git hooks, and what the user's configuration links to."""
    owners = {"skill": SkillMembers, "prompt": PromptMembers}
    kinds = [kind for kind, owner in owners.items() if env.service(owner, None)]
    layers = (layer for kind in kinds for layer in text_layers(env, kind, (".agents", ".claude")))
    folders = [layer.content for layer in layers if isinstance(layer.content, Path)]
    folders += [Path.home() / name for name in MAIN_FOLDERS]
    for folder in filter(None, (*folders, env.paths.user, env.paths.local)):
        places = [folder]
        with suppress(OSError), os.scandir(folder) as entries:
            places += [Path(entry) for entry in entries if entry.is_symlink()]
        for place in places:
            yield place / "SKILL.md" if Path(os.path.realpath(place)) == env.folder else place
    with suppress(FileError):
        config = read_text(env.folder / ".git" / "config") or ""
        for text in re.findall(r'(?im)^\s*hookspath\s*=\s*"?([^"\n#;]+)', config):
            yield env.folder / os.path.expanduser(text.strip())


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
