"""bubblewrap's command line. A worker's file system starts empty, and gets only what is named."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from hostcore import Tool

from . import code
from .protection import Mounts, outermost

if TYPE_CHECKING:
    from hostcore import Env

_SYSTEM = [
    *map(Path, ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store")),
    *(
        Path("/etc", name)
        for name in (
            *("alternatives", "ld.so.cache", "ld.so.conf", "ld.so.conf.d", "localtime", "timezone"),
            *("passwd", "group", "nsswitch.conf", "hosts", "resolv.conf", "protocols", "services"),
            *("ssl/certs", "ssl/cert.pem", "ssl/openssl.cnf", "pki/tls/certs", "pki/ca-trust"),
            *("ca-certificates", "crypto-policies", "fonts", "mime.types", "os-release"),
        )
    ),
]
_CERTIFICATES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
_SCRATCH = "/tmp"
_HOME = "/run/home"


def private_folders(env: Env) -> list[Path]:
    """Home, then hostcore's own folders, even if this Env does without them."""
    from platformdirs import PlatformDirs

    usual = PlatformDirs("hostcore", appauthor=False)
    folders = (
        *(Path.home(), env.paths.user, env.paths.cache, env.paths.data),
        *(os.environ.get("HOSTCORE_HOME"), usual.user_config_path, usual.user_data_path),
        usual.user_cache_path,
    )
    return [Path(folder).expanduser().resolve() for folder in folders if folder]


def variables(env: Env, tool: Tool) -> dict[str, str]:
    """Empty for those that the worker must not have, since it can read bubblewrap's own."""
    unwanted = [
        name
        for name in env.child_env()
        if name.startswith("XDG_") or (name.upper().endswith("_PROXY") and not tool.network)
    ]
    scratch = dict.fromkeys(("TMPDIR", "TMP", "TEMP"), _SCRATCH)
    return {**dict.fromkeys(unwanted, ""), **scratch, "HOME": _HOME}


def arguments(
    tool: Tool,
    address: code.Address,
    project: Path,
    private: Sequence[Path],
    protected: Mounts | None,
    given: dict[str, str],
) -> Iterator[str | Path]:
    """Without `protected`, the whole project is read-only. A later mount covers an earlier."""
    yield from ("--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "ALL")
    if tool.network:
        yield "--share-net"
    yield from (word for name in given if not given[name] for word in ("--unsetenv", name))
    yield from ("--proc", "/proc", "--dev", "/dev", "--tmpfs", _SCRATCH, "--tmpfs", _HOME)
    # The kernel lets root write some of these without any capability.
    yield from ("--remount-ro", "/proc")
    path = code.search_path(address, project)
    certificates = [os.environ.get(name, "") for name in _CERTIFICATES if tool.network]
    wanted = [
        *_SYSTEM,
        *code.needed(path, private[1:]),
        *map(Path, filter(os.path.isabs, certificates)),
    ]
    readable = outermost(
        place
        for place in set(wanted)
        if place.exists() and not place.is_relative_to(project) and place.resolve() not in private
    )
    for place in readable:
        yield from ("--ro-bind", place, place)
    yield from _masks(readable, private)
    yield "--bind" if protected else "--ro-bind"
    yield from (project, project)
    for folder in protected.pinned if protected else ():
        yield from ("--bind", folder, folder)
    for place in protected.read_only if protected else ():
        yield from ("--ro-bind", place, place)
    yield from _masks([project], private)
    for file in code.loose_files(address):
        yield from ("--ro-bind", file, code.LOOSE_FOLDER / file.name)
    yield from ("--remount-ro", "/", "--chdir", project, "--")
    yield from (sys.executable, "-I", str(Path(__file__).with_name("worker.py")), *path)


def _masks(mounts: Sequence[Path], private: Sequence[Path]) -> Iterator[str | Path]:
    for mount in mounts:
        real = mount.resolve()
        for folder in outermost(f for f in private if real in f.parents and f.is_dir()):
            place = mount / folder.relative_to(real)
            yield from ("--tmpfs", place, "--remount-ro", place)
