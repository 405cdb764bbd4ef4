"""Policy files: finding them, checking who may write them, and reading them."""

import os
import re
import stat
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from hostcore import formats, schemas
from hostcore.files import Memo, read_text
from hostcore.text import did_you_mean
from hostcore.tree import Numeral, plain
from hostcore_hookspecs.errors import FileError, HostcoreError
from hostcore_hookspecs.policy import SCHEMA, SYSTEM_TEXTS, PolicyOrigin, PolicySource
from hostcore_hookspecs.records import Policy

_ENDINGS = (".yaml", ".yml", ".json")


def listed_files() -> list[Path]:
    """The files of `HOSTCORE_POLICY`."""
    names = os.environ.get("HOSTCORE_POLICY", "").split(os.pathsep)
    return [Path(os.path.abspath(os.path.expanduser(name))) for name in names if name.strip()]


def _entries(folder: Path) -> list[Path]:
    try:
        names = os.listdir(folder)
    except OSError as error:
        if isinstance(error, FileNotFoundError) and not folder.is_symlink():
            return []
        raise FileError(folder, f"cannot be read ({error.strerror}). Check its access.") from None
    check_protected(folder)
    return [folder / name for name in sorted(names) if name[0] != "."]


def system_files(folder: Path) -> list[Path]:
    """The policy files of the system folder, in any spelling, so that none is passed over."""
    entries = {entry: entry.name.lower() for entry in _entries(folder)}
    for entry in entries.keys() & {folder / name for name in SYSTEM_TEXTS}:
        check_protected(entry)
    more = [file for e, name in entries.items() if name == "policy.d" for file in _entries(e)]
    files = [entry for entry in entries if entry.stem.lower() == "policy"] + more
    return [file for file in files if file.suffix.lower() in _ENDINGS]


def check_protected(path: Path) -> None:
    """Raise if an ordinary user could change a file or folder of the system folder."""
    real = Path(os.path.realpath(path))
    for each in (real, *(above for above in real.parents if above not in path.parents)):
        if os.path.exists(each) and _is_writable_by_users(each):
            fix = "icacls" if os.name == "nt" else "`chown root` and `chmod go-w`"
            raise FileError(each, f"can be written by ordinary users. Close it with {fix}.")


if sys.platform == "win32":

    def _is_writable_by_users(path: Path) -> bool:
        import win32security as security  # type: ignore[import-untyped]

        wanted = security.OWNER_SECURITY_INFORMATION | security.DACL_SECURITY_INFORMATION
        found = security.GetFileSecurity(str(path), wanted)
        if (acl := found.GetSecurityDescriptorDacl()) is None:
            return True
        # Adding to a folder is harmless, as with a sticky one: the new file is not an admin's.
        harmful = 0x100D0040 if path.is_dir() else 0x500D0006
        writers = [found.GetSecurityDescriptorOwner()] + [
            ace[-1]
            for ace in map(acl.GetAce, range(acl.GetAceCount()))
            if ace[0][0] == security.ACCESS_ALLOWED_ACE_TYPE and ace[1] & harmful
            if not ace[0][1] & security.INHERIT_ONLY_ACE
        ]
        admins = ("S-1-5-18", "S-1-5-32-544")
        return any(security.ConvertSidToStringSid(sid) not in admins for sid in writers)

else:

    def _is_writable_by_users(path: Path) -> bool:
        status = os.stat(path)
        is_open = bool(status.st_mode & 0o022)
        if is_open and stat.S_ISDIR(status.st_mode):
            # Nobody can replace root's files in a sticky folder, or in a mounted ConfigMap.
            is_open = not (status.st_mode & stat.S_ISVTX or os.statvfs(path).f_flag & os.ST_RDONLY)
        if status.st_uid == 65534:  # Inside a user namespace, root's files belong to "nobody".
            with suppress(OSError):
                return is_open or "4294967295" in Path("/proc/self/uid_map").read_text()
        return is_open or status.st_uid != 0


def text_of(file: Path) -> str:
    if (text := read_text(file)) is None:
        raise FileError(file, "is missing. Put it back, or remove what names it.")
    return text


def parsed(text: str, origin: PolicyOrigin, checked: Memo) -> PolicySource:
    """A policy file's content. Raises if it is malformed."""
    file = str(origin.file)
    if found := re.search(r"(?m)^[^#\n]*?\bwhen:\s+!\s", text):
        fault = "has a `when` that starts with !, which YAML would drop. Quote all of it."
        raise FileError(file, fault, text.count("\n", 0, found.start()) + 1)
    data = _as_written(formats.parse_mapping(text, file, numerals=True), SCHEMA)
    return validated(data, PolicySource(Policy(), origin, formats.lines_of(text, file)), checked)


def _as_written(value: Any, schema: Mapping[str, Any]) -> Any:
    """`value` with `3.10` kept as text, and any number or boolean where text belongs."""
    if isinstance(value, dict):
        return {key: _as_written(item, schemas.child(schema, key)) for key, item in value.items()}
    if isinstance(value, list):
        return [_as_written(item, schemas.child(schema, 0)) for item in value]
    is_text = "string" in schema.get("type", ())
    if isinstance(value, Numeral):
        return value.text if is_text or type(value.value) in (int, float) else value.value
    return str(value).lower() if is_text and isinstance(value, int | float) else value


def validated(given: Mapping[str, Any], source: PolicySource, checked: Memo) -> PolicySource:
    """`source` with the policy whose fields are `given`."""
    try:
        data = plain(given)
    except HostcoreError as error:
        raise source.error(str(error)) from None
    for fault, path in _unknown_keys(data, SCHEMA, ()):
        raise source.error(fault, *path)
    for key in [key for key, value in data.items() if value is None]:
        if key.startswith("allow_"):
            raise source.error(f"{key} is blank. Write [] to allow none, or remove it.", key)
        del data[key]
    if data and not checked.get(content := repr((SCHEMA, data))):
        for steps, message in schemas.validator(SCHEMA, mask="it", known=True).iter_errors(data):
            place = "".join(f".{s}" if isinstance(s, str) else f"[{s}]" for s in steps)[1:]
            raise source.error(f"{place} is wrong: {message}. Correct it.", *steps)
        checked.put(content, True)
    return source._replace(policy=Policy(**data))


def _unknown_keys(
    value: Any, schema: Mapping[str, Any], path: tuple[str | int, ...]
) -> Iterator[tuple[str, tuple[str | int, ...]]]:
    is_closed = isinstance(value, dict) and schema.get("additionalProperties") is False
    steps = value if isinstance(value, dict) else range(len(value)) if type(value) is list else ()
    for step in steps if schema else ():
        if is_closed and step not in (known := schema["properties"]):
            advice = did_you_mean(str(step), known) or f" Use one of {', '.join(known)}."
            yield f"the key {step!r} is unknown.{advice}", (*path, step)
        yield from _unknown_keys(value[step], schemas.child(schema, step), (*path, step))
