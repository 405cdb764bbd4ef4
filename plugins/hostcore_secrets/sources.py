"""The sources `command` and `file`. Nothing that they run or read is chosen by a project."""

from __future__ import annotations

import os
import re
import shlex
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from hostcore import Principal, SecretError
from hostcore.files import decode, inside
from hostcore.masking import MASK
from hostcore.paths import absolute, which
from hostcore.text import expand

from .entries import PRINCIPAL

if TYPE_CHECKING:
    from hostcore import Env

MAX_BYTES = 64 * 1024
_POLL_SECONDS = 0.05
_SEARCH_PATHS = ("PATH", "PYTHONPATH", "NODE_PATH")
_ORDINARY = r"[-\W]{0,3}(?:[A-Za-z][a-z']{0,13}|[A-Z]{2,5}|\d{1,3})?\W{0,3}"


def ordinary_words(text: str, output: str = "") -> str:
    """The end of a source's complaint, less each word that could be a secret or is in `output`."""
    given = set(re.findall(r"\w{4,}", output))
    return " ".join(
        word if re.fullmatch(_ORDINARY, word) and given.isdisjoint(re.split(r"\W", word)) else MASK
        for word in text[-2000:].split()[-40:]
    )


def _filled(text: str, where: str, principal: Principal | None) -> str:
    """`text` with its variables, and with the person's id as one inert part of a name."""
    if "${project}" in text:
        raise SecretError(f"{where} cannot use ${{project}}: a project may be a stranger's.")
    parts = [expand(part, where, None) for part in text.split(PRINCIPAL)]
    escaped = quote(principal.id, safe="@", errors="surrogatepass") if principal else ""
    return re.sub(r"^[-.@]|~|\.$", lambda odd: f"%{ord(odd[0]):X}", escaped).join(parts)


def _own_folder(env: Env) -> Path:
    user = env.paths.user
    return user if user and user.is_dir() else Path(os.path.abspath(os.sep))


def from_file(path: Any, env: Env, principal: Principal | None) -> bytes:
    if not (isinstance(path, str) and path):
        raise SecretError("Its `file` must be a path.")
    file = absolute(_filled(path, "Its file", principal), _own_folder(env))
    try:
        with open(file, "rb") as stream:
            return stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise SecretError(f"{file} cannot be read ({error.strerror}). Check the path.") from None


def _variables(env: Env) -> dict[str, str]:
    """The host's variables, with no search path that leads into the project."""
    # Everything lies below the home folder and its parents, so there only the folder itself counts.
    is_wide = inside(Path.home(), env.folder)

    def is_safe(entry: str) -> bool:
        if not os.path.isabs(entry) or inside(env.folder, Path(entry)):
            return False
        is_running = entry == os.path.dirname(sys.executable)
        return is_wide or is_running or not inside(Path(entry), env.folder)

    variables = {"PATH": os.defpath, **os.environ, "PWD": str(_own_folder(env))}
    for name in variables.keys() & _SEARCH_PATHS:
        variables[name] = os.pathsep.join(filter(is_safe, variables[name].split(os.pathsep)))
    return variables


def _program(name: str, folder: Path, search_path: str) -> str:
    place = os.path.join(folder, os.path.expanduser(name)) if os.path.dirname(name) else name
    if found := which(place, search_path):
        return found
    if os.path.dirname(name):
        raise SecretError(f"There is no program at {absolute(name, folder)}. Check the path.")
    raise SecretError(
        f"The program {name!r} is not on PATH, outside the project. Install it, or give its full "
        "path. Each argument is an item of its own, since no shell is used."
    )


def from_command(words: Any, env: Env, principal: Principal | None, timeout: float) -> bytes:
    if isinstance(words, str):
        raise SecretError("Its `command` must be a list, such as [gh, auth, token].")
    if not (isinstance(words, list) and words and all(type(w) in (str, int) for w in words)):
        raise SecretError("Its `command` must be a list of words. Put quotes around each.")
    name, *arguments = (_filled(str(word), "Its command", principal) for word in words)
    folder, variables = _own_folder(env), _variables(env)
    if principal:
        variables["HOSTCORE_PRINCIPAL"] = principal.id
    line = [_program(name, folder, variables["PATH"]), *arguments]
    pipe, subject = subprocess.PIPE, f"Its command {shlex.quote(name)}"
    # Not `env.spawn`, which needs the loop that `env.expand` may be blocking.
    try:
        child = subprocess.Popen(
            line, cwd=folder, env=variables, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe
        )
    except OSError as error:
        raise SecretError(f"{subject} cannot be started ({error.strerror}).") from None
    with child:
        output, said = _output(child, env, time.monotonic() + timeout)
        if child.poll() is None:
            _kill_tree(child)
            if env.closed:
                raise SecretError("The Env was closed meanwhile.")
            if len(output) <= MAX_BYTES:
                raise TimeoutError
        elif child.returncode:
            why = ordinary_words(decode(said, "replace"), decode(output, "replace"))
            raise SecretError(
                f"{subject} exited with status {child.returncode}{why and f' ({why})'}. Run it "
                "yourself to see why."
            )
    return output


def _output(child: subprocess.Popen[bytes], env: Env, deadline: float) -> tuple[bytes, bytes]:
    """What `child` has written once it ends, even if an agent that it left holds its pipes open."""
    output = said = b""
    while True:
        has_ended = child.poll() is not None
        if sys.platform == "win32":  # There `communicate` gives nothing until the pipes close.
            with suppress(subprocess.TimeoutExpired):
                child.wait(0.005)
            output, said = output + _waiting_in(child.stdout), said + _waiting_in(child.stderr)
        else:
            try:
                return child.communicate(timeout=_POLL_SECONDS)
            except subprocess.TimeoutExpired as so_far:
                output, said = so_far.stdout or b"", so_far.stderr or b""
        is_flood = len(output) > MAX_BYTES or len(said) > 100 * MAX_BYTES
        if has_ended or is_flood or env.closed or time.monotonic() > deadline:
            return output, said


if sys.platform == "win32":

    def _waiting_in(pipe: Any) -> bytes:
        import _winapi
        import msvcrt

        with suppress(BrokenPipeError):
            if size := _winapi.PeekNamedPipe(msvcrt.get_osfhandle(pipe.fileno()))[-2]:
                return os.read(pipe.fileno(), int(size))
        return b""


def _kill_tree(child: subprocess.Popen[bytes]) -> None:
    import psutil

    # It has no process group of its own, since it may need the terminal to ask for a password.
    with suppress(psutil.Error):
        parent = psutil.Process(child.pid)
        for process in (parent, *parent.children(recursive=True)):
            with suppress(psutil.Error):
                process.kill()
