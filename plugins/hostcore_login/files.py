"""Login files: where they lie, what they may hold, and changing one by a single rename."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from hostcore import FileError, LoginError, formats, schemas
from hostcore.files import update_file
from hostcore.tree import Tree, format_key, get_in, plain
from hostcore_hookspecs.api.login import LOGIN_FILES, LOGIN_VERSION

if TYPE_CHECKING:
    from hostcore import Env

_NAME = r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}"
_BALLAST_BYTES = 64 * 1024


class Holder(NamedTuple):
    """A layer of settings that has a part of an endpoint."""

    layer: str
    label: str
    data: Tree
    login_file: Path | None
    read_only: bool


def holders(env: Env, name: str) -> list[Holder]:
    found = []
    for layer in env.settings_store.layers():
        if isinstance(data := get_in(layer.data, ("providers", name)), dict):
            file = layer.file if layer.file and fnmatchcase(layer.file.name, LOGIN_FILES) else None
            found.append(Holder(layer.name, layer.label, data, file, layer.read_only))
    return found


def is_plain_name(name: object) -> bool:
    return isinstance(name, str) and bool(re.fullmatch(_NAME, name))


def login_file(env: Env, name: str, scope: str | None) -> Path | None:
    """Where a login belongs; None for one that stays in memory."""
    if not is_plain_name(name):
        raise LoginError(
            f"{name!r} cannot name an endpoint. Use up to 64 letters, digits, dots, hyphens and "
            "underscores, starting with a letter or digit."
        )
    if scope is None:
        return None
    if scope not in ("user", "local"):
        raise LoginError(f"A login's scope is user or local, not {scope!r}: projects hold no keys.")
    if (folder := env.paths.user if scope == "user" else env.paths.local) is None:
        raise LoginError("This Env has no user folder. Log in without a scope, in memory.")
    return folder / LOGIN_FILES.replace("*", name)


def checked_entry(env: Env, name: str, entry: Mapping[str, Any]) -> Tree:
    """`entry` as plain data. One that the settings' schema refuses would stop the next start."""
    data: Tree = plain(entry, ("providers", name))
    declared = env.settings_schema()
    parts = [("providers", (), {name: data})] + [
        (f"providers.*.{key}", (name, key), data[key]) for key in ("auth", "headers") if key in data
    ]
    for key, above, value in parts:
        validator = schemas.validator(declared[key].schema or {}, mask="its value")
        for error in validator.iter_errors(value):
            place = format_key(("providers", *above, *map(str, error.instance_path)))
            raise LoginError(f"{place} is wrong: {error.message}. Correct it.")
    return data


def entry_in(content: Tree, name: str, file: Path) -> Tree:
    entry = content.get(name)
    if not isinstance(entry, dict):
        return {}
    if isinstance(entry.get("version"), int) and entry["version"] > LOGIN_VERSION:
        raise FileError(file, "was saved by a newer hostcore. Upgrade this one, or log out first.")
    return entry


def change_file(file: Path, change: Callable[[Tree], Tree]) -> None:
    """Replace a JSON file's content under its folder's lock. An empty one is removed."""

    def rewrite(text: str | None) -> str | None:
        before = formats.parse_mapping(text, file)
        if not (after := change(before)):
            return None
        # The new file takes the mode of the one it replaces.
        with suppress(OSError):
            file.chmod(file.stat().st_mode & 0o600)
        return text if after == before else json.dumps(after, indent=2) + "\n"

    update_file(file, rewrite)


@contextmanager
def room_to_save(file: Path) -> Iterator[None]:
    """Prove that `file` can be replaced, and hold space for that on its disk meanwhile."""
    from tempfile import TemporaryFile

    with ExitStack() as held:
        try:
            os.close(os.open(file, os.O_WRONLY))
            ballast = held.enter_context(TemporaryFile(buffering=0, dir=file.resolve().parent))
            # Random, since a compressing disk would store zeros in no space.
            rest = os.urandom(file.stat().st_size + _BALLAST_BYTES)
            while rest:
                rest = rest[ballast.write(rest) :]
        except FileNotFoundError:
            pass
        except OSError as error:
            reason = f"cannot be saved ({error.strerror}), so its login is left as it is."
            raise FileError(file, f"{reason} Check its folder, then try again.") from error
        yield


def remove_entry(file: Path, name: str) -> None:
    """Take an endpoint out of a login file. Its own file goes even if that cannot be parsed."""
    try:
        change_file(file, lambda content: {k: v for k, v in content.items() if k != name})
    except FileError as error:
        if error.line is None or file.name != LOGIN_FILES.replace("*", name):
            raise
        update_file(file, lambda _: None)
