"""bubblewrap's two command lines.

The outer one confines nothing: it lends `mounting` the namespaces in which an ordinary user may
mount. The inner one is the sandbox, whose file system starts empty and gets only what is named.
Where bubblewrap's child may not mount, as under Ubuntu's AppArmor, the inner one runs alone.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from hostcore import Tool

from . import code, mounting
from .hiding import listed_in_any_layer
from .layer import Layer
from .limits import Limits
from .protection import outermost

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
# Of a child's usual variables, those that point at nothing of the user's.
_VARIABLES = (
    *("PATH", "USER", "LOGNAME", "SHELL", "LANG*", "LC_*", "LOCALE_ARCHIVE", "TZ*", "*TERM"),
    *("NO_COLOR", "PYTHON*", "VIRTUAL_ENV", "JAVA_HOME", "GOROOT", "DOTNET_ROOT"),
)
_NETWORK_VARIABLES = (
    *_CERTIFICATES,
    *("*_PROXY", "*_proxy", "NODE_EXTRA_CA_CERTS", "GOPROXY", "PIP_*INDEX*", "UV_*INDEX*"),
    *("NPM_CONFIG_REGISTRY", "npm_config_registry"),
)
_SCRATCH = "/tmp"
_HOME = "/run/home"


class ExtraMounts(NamedTuple):
    """What else a call may read: `mounts` by their place inside, `readable` where they are."""

    mounts: Mapping[str, Path] = {}
    readable: Sequence[Path] = ()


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
    wanted = [*_VARIABLES, *listed_in_any_layer(env, ("child_env", "allow"))]
    wanted += _NETWORK_VARIABLES if tool.network else ()
    unwanted = [name for name in env.child_env() if not any(fnmatchcase(name, w) for w in wanted)]
    scratch = dict.fromkeys(("TMPDIR", "TMP", "TEMP"), _SCRATCH)
    return {**dict.fromkeys(unwanted, ""), **scratch, "HOME": _HOME}


def outer_arguments(tool: Tool, project: Path, limits: Limits, layer: Layer) -> list[str]:
    """These go before the inner command."""
    return [
        *("--unshare-user", "--unshare-pid", "--die-with-parent", "--dev-bind", "/", "/"),
        *("--uid", "0", "--gid", "0", "--cap-add", "ALL", "--"),
        *(sys.executable, "-I", "-S", mounting.__file__, str(layer.channel.fileno()), str(project)),
        *(str(layer.on_disk or ""), limits.tmpfs_options(), str(limits.pid_max() or "")),
        "read" if tool.safe else "write",
    ]


def inner_arguments(
    tool: Tool,
    address: code.Address,
    project: Path,
    layer: Layer,
    private: Sequence[Path],
    read_only: Sequence[Path],
    hidden: Sequence[Path],
    given: dict[str, str],
    extras: ExtraMounts,
) -> Iterator[str | Path]:
    """A later mount covers an earlier."""
    is_nested = layer.method == "nested"
    yield from ("--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "ALL")
    yield from ("--unshare-user", "--uid", str(os.getuid()), "--gid", str(os.getgid()))
    if tool.network:
        yield "--share-net"
    yield from (word for name in given if not given[name] for word in ("--unsetenv", name))
    yield from ("--proc", "/proc", "--dev", "/dev")
    for name, point in zip(mounting.SCRATCH, (_SCRATCH, _HOME, "/dev/shm"), strict=True):
        yield from ("--bind", f"{mounting.TOP if is_nested else layer.on_disk}/{name}", point)
    # The kernel lets root write some of these without any capability.
    yield from ("--remount-ro", "/proc")
    path = code.search_path(address, project)
    certificates = [os.environ.get(name, "") for name in _CERTIFICATES if tool.network]
    wanted = [
        *_SYSTEM,
        *extras.readable,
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
    source = Path(mounting.MERGED) if is_nested else project
    if layer.method == "overlay":
        upper, work = f"{layer.on_disk}/upper", f"{layer.on_disk}/work"
        yield from ("--overlay-src", project, "--overlay", upper, work, project)
        yield from ("--remount-ro", project) if tool.safe else ()
    else:
        yield from ("--bind" if is_nested and not tool.safe else "--ro-bind", source, project)
    for place in read_only:
        # A mask on the real file, and not the overlay's, would fall when an editor replaces it.
        if not is_nested and any(secret.is_relative_to(place) for secret in hidden):
            continue
        # The user may remove one at any moment.
        yield from ("--ro-bind-try", source / place.relative_to(project), place)
    for place in hidden:
        # No device can be opened through a bind, so a reader gets an error and not an empty file.
        yield from _emptied(place) if place.is_dir() else ("--ro-bind", os.devnull, place)
    yield from _masks([project], [f for f in private if not any(map(f.is_relative_to, hidden))])
    for file in code.loose_files(address):
        yield from ("--ro-bind", file, code.LOOSE_FOLDER / file.name)
    for point, folder in extras.mounts.items():
        yield from ("--ro-bind", folder, point)
    yield from ("--remount-ro", "/dev", "--remount-ro", "/", "--chdir", project, "--")
    channel = "" if is_nested else str(layer.channel.fileno())
    yield from (sys.executable, "-I", str(Path(__file__).with_name("worker.py")), channel, *path)


def _masks(mounts: Sequence[Path], private: Sequence[Path]) -> Iterator[str | Path]:
    for mount in mounts:
        real = mount.resolve()
        for folder in outermost(f for f in private if real in f.parents and f.is_dir()):
            yield from _emptied(mount / folder.relative_to(real))


def _emptied(folder: Path) -> tuple[str | Path, ...]:
    return "--tmpfs", folder, "--remount-ro", folder
