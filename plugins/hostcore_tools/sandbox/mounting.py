"""The script that mounts a call's layer, and then becomes the sandbox's bubblewrap.

bubblewrap has overlays of its own only from 0.11, and cannot limit their size. This runs unconfined
in the outer namespaces, under `python -I -S`, so it imports nothing but the standard library.
"""

import os
import sys

TOP = "/sys"
"""The mount point of the call's memory file system: a folder that exists, and that none needs."""
MERGED = f"{TOP}/merged"
SCRATCH = ("tmp", "home", "shm")
_BIND, _RECURSIVE = 0x1000, 0x4000


def _mount(kind: str, place: str, options: str = "", source: str = "none", flags: int = 0) -> None:
    import ctypes

    mount = ctypes.CDLL(None, use_errno=True).mount
    names = map(os.fsencode, (source, place, kind))
    if mount(*names, ctypes.c_ulong(flags), options.encode()):
        raise OSError(f"cannot mount {kind}: {os.strerror(ctypes.get_errno())}")


def _mount_project(project: str, layer: str, may_write: bool) -> None:
    os.mkdir(f"{layer}/work")
    os.mkdir(f"{layer}/upper")
    os.chmod(f"{layer}/upper", os.stat(project).st_mode)
    # By descriptor, since a comma or a colon in a path would be read as the options' own.
    folders = {"lowerdir": project, "upperdir": f"{layer}/upper", "workdir": f"{layer}/work"}
    options = [f"{key}=/proc/self/fd/{os.open(path, os.O_PATH)}" for key, path in folders.items()]
    try:
        _mount("overlay", MERGED, ",".join([*options, "userxattr", "volatile"]))
    except OSError:
        if may_write:
            raise
        _mount("the project", MERGED, source=project, flags=_BIND | _RECURSIVE)


def main(
    channel: str, project: str, on_disk: str, size: str, pid_max: str, access: str, *command: str
) -> None:
    """`channel` is a socket, on which the host gets the folders that it watches and applies."""
    import socket

    _mount("proc", "/proc")
    if pid_max:
        with open("/proc/sys/kernel/pid_max", "w") as file:
            file.write(pid_max)
    _mount("tmpfs", TOP, size)
    for folder in (MERGED, *(f"{TOP}/{name}" for name in SCRATCH)):
        os.mkdir(folder)
    layer = on_disk or TOP
    _mount_project(project, layer, access == "write")
    folders = [os.open(path, os.O_RDONLY) for path in (TOP, f"{layer}/upper", MERGED, "/proc")]
    with socket.socket(fileno=int(channel)) as host:
        socket.send_fds(host, [b"."], folders)
    os.execv(command[0], command)


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except OSError as error:
        sys.exit(str(error))
