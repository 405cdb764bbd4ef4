"""The script inside the sandbox. It runs one call, and speaks JSON lines on its own streams."""

import os
import sys

if __name__ == "__main__":
    sys.path[:] = sys.argv[2:]

import errno
import inspect
import json
import resource
import threading
from collections.abc import Awaitable, Callable
from copy import deepcopy
from functools import wraps
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec, spec_from_file_location
from typing import Any, TypeVar

from hostcore import (
    Cancellation,
    HostcoreError,
    Principal,
    Question,
    ToolArgumentsError,
    ToolContext,
    ToolResult,
)
from hostcore.files import read_code
from hostcore_tools.results import BYTES, as_result, base64_of, failure, jsonable, sendable
from hostcore_tools.sandbox.code import LOOSE_FOLDER
from hostcore_tools.signatures import Binder

_T = TypeVar("_T")


class Host:
    """The worker's line to hostcore. What the tool prints goes to stderr, and it reads no input."""

    asker: ToolContext | None = None
    limits = None  # It has no Env, and so calls no other tool.

    def __init__(self) -> None:
        self._input, self._output = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
        self._lock = threading.RLock()
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        sys.stdout = sys.stderr

    def send(self, *message: Any) -> None:
        with self._lock:
            self._output.write(json.dumps(jsonable(message)).encode() + b"\n")
            self._output.flush()

    def request(self, *message: Any) -> Any:
        with self._lock:
            self.send(*message)
            return json.loads(self._input.readline())

    async def ask(self, question: Question) -> Any:
        return self.request("ask", *question)

    def postponed(self, deadline: float) -> float:
        return deadline

    def status_set(self, status: Any) -> None:
        self.send("status", status)

    def notify(self, listener: Callable[..., object], *values: Any) -> None:
        listener(*values)

    def wait(self, work: Awaitable[_T]) -> _T:
        import asyncio

        async def awaited() -> _T:
            return await work

        return asyncio.run(awaited())


def _function(module: str, attribute: str, file: str, loose: bool) -> Any:
    if not loose:
        return getattr(import_module(module), attribute)
    package = ModuleSpec("sandboxed", None, is_package=True)
    package.submodule_search_locations = [str(LOOSE_FOLDER)]
    sys.modules[package.name] = module_from_spec(package)
    spec = spec_from_file_location("sandboxed.tool", LOOSE_FOLDER / file)
    assert spec
    loaded = sys.modules[spec.name] = module_from_spec(spec)
    code = compile(read_code(LOOSE_FOLDER / file), LOOSE_FOLDER / file, "exec", dont_inherit=True)
    exec(code, vars(loaded))
    return getattr(loaded, attribute)


def _outcome(job: dict[str, Any], host: Host, context: ToolContext) -> list[Any]:
    def spell(data: bytes) -> str:
        return f"{job['mark']}{base64_of(data)}{job['mark']}"

    try:
        binder = Binder(job["name"], _function(*job["address"]), job["raw"])
        result = binder.bound(binder.converted(job["args"]), context)()
        if inspect.isawaitable(result):
            result = host.wait(result)
        if result is NotImplemented:
            return ["declined"]
        if isinstance(result, BYTES):
            return ["bytes", result]
        result = sendable(result, spell)
        return ["content", *result] if isinstance(result, ToolResult) else ["value", result]
    except ToolArgumentsError as error:
        return ["arguments", str(error)]
    except HostcoreError as error:
        carried = getattr(error, "result", None)
        return ["failed", str(error), carried and as_result(carried, spell=spell)]
    except BaseException as error:
        return ["failed", str(failure(job["name"], error)), None]


def _moving_folders(rename: Callable[..., None]) -> Callable[..., None]:
    """The layer cannot rename a folder of the project, so copy it, as `mv` does."""

    @wraps(rename)
    def renamed(src: Any, dst: Any, **folders: int | None) -> None:
        try:
            rename(src, dst, **folders)
        except OSError as error:
            if error.errno != errno.EXDEV or any(folders.values()) or not os.path.isdir(src):
                raise
            if os.path.islink(src) or os.stat(src).st_dev != _device_above(dst):
                raise
            import shutil

            if os.path.lexists(dst):
                os.rmdir(dst)  # As a rename does, this refuses all but an empty folder.
            shutil.copytree(src, dst, symlinks=True)
            shutil.rmtree(src)

    return renamed


def _device_above(path: Any) -> int:
    return os.stat(os.path.dirname(os.path.abspath(path))).st_dev


def _limit(name: str, most: int) -> None:
    kind = getattr(resource, name)
    soft, hard = (most if now < 0 else min(now, most) for now in resource.getrlimit(kind))
    resource.setrlimit(kind, (soft, hard))


def _send_folders(channel: int) -> None:
    """What `mounting` sends the host where it runs: the project, and the list of processes."""
    import socket

    folders = [os.open(path, os.O_RDONLY) for path in (".", "/proc")]
    with socket.socket(fileno=channel) as host:
        socket.send_fds(host, [b"."], folders)


def main() -> None:
    if channel := sys.argv[1]:
        _send_folders(int(channel))
    host = Host()
    job = host.request("ready")
    for name, most in job["rlimits"].items():
        _limit(name, most)
    os.rename, os.replace = map(_moving_folders, (os.rename, os.replace))
    context = ToolContext(
        **job["context"],
        principal=job["principal"] and Principal(*job["principal"]),
        call=host,
        cancellation=Cancellation(),
        on_ask=host.ask if job["can_ask"] else None,
        on_progress=lambda *values: host.send("progress", *values),
    )
    before = deepcopy(context.storage)
    outcome = _outcome(job, host, context)
    if before is not None and (after := context.storage) is not None:
        # Only the changes, so that other calls' keys stay as they are.
        changed = {k: v for k, v in after.items() if k not in before or before[k] != v}
        host.send("storage", changed, [key for key in before if key not in after])
    sys.stderr.flush()
    host.send(*outcome)


if __name__ == "__main__":
    main()
