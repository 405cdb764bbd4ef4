"""Login files: where they lie, what they may hold, and changing one without losing a token."""

from __future__ import annotations

import asyncio
import json
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from hostcore import FileError, LoginError, formats, schemas
from hostcore.files import read_text, update_file
from hostcore.tree import Tree, format_key, get_in, plain
from hostcore_hookspecs.api.login import LOGIN_FILES, LOGIN_VERSION

if TYPE_CHECKING:
    from hostcore import Env

_NAME = r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}"
_SPARE_BYTES = 64 * 1024
_RETRY_SECONDS = 1

TextChange: TypeAlias = Callable[[str | None], str | None]


class EndpointLayer(NamedTuple):
    """A layer of settings that has a part of an endpoint."""

    name: str
    label: str
    data: Tree
    login_file: Path | None
    read_only: bool


def layers_with(env: Env, name: str) -> list[EndpointLayer]:
    """The layers that have a part of the endpoint `name`, the last to count last."""
    found = []
    for layer in env.settings_store.layers():
        if isinstance(data := get_in(layer.data, ("providers", name)), dict):
            file = layer.file if layer.file and fnmatchcase(layer.file.name, LOGIN_FILES) else None
            found.append(EndpointLayer(layer.name, layer.label, data, file, layer.read_only))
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
        validator = schemas.validator(declared[key].schema or {}, mask="its value", known=True)
        for error in validator.iter_errors(value):
            place = format_key(("providers", *above, *map(str, error.instance_path)))
            raise LoginError(f"{place} is wrong: {error.message}. Correct it.")
    return data


def entry_in(content: Tree, name: str, file: Path) -> Tree:
    """An endpoint's part of a login file's content; empty if there is none."""
    entry = content.get(name)
    if not isinstance(entry, dict):
        return {}
    if isinstance(entry.get("version"), int) and entry["version"] > LOGIN_VERSION:
        raise FileError(file, "was saved by a newer hostcore. Upgrade this one, or log out first.")
    return entry


def text_change(file: Path, change: Callable[[Tree], Tree]) -> TextChange:
    """A change to a login file's content as one to its text. An empty file is removed."""

    def rewrite(text: str | None) -> str | None:
        before = formats.parse_mapping(text, file)
        if not (after := change(before)):
            return None
        # The new file takes the mode of the one it replaces.
        with suppress(OSError):
            file.chmod(file.stat().st_mode & 0o600)
        return text if after == before else json.dumps(after, indent=2) + "\n"

    return rewrite


@contextmanager
def reserved_space(file: Path) -> Iterator[None]:
    """Prove that `file` can be replaced, and hold space for that on its disk meanwhile."""
    from tempfile import TemporaryFile

    with ExitStack() as held:
        try:
            os.close(os.open(file, os.O_WRONLY))
            filler = held.enter_context(TemporaryFile(buffering=0, dir=file.resolve().parent))
            # Random, since a compressing disk would store zeros in no space.
            rest = os.urandom(file.stat().st_size + _SPARE_BYTES)
            while rest:
                rest = rest[filler.write(rest) :]
        except FileNotFoundError:
            pass
        except OSError as error:
            reason = f"cannot be saved ({error.strerror}), so its login is left as it is."
            raise FileError(file, f"{reason} Check its folder, then try again.") from error
        yield


def remove_entry(file: Path, name: str) -> None:
    """Take an endpoint out of a login file. Its own file goes even if that cannot be parsed."""
    try:
        change = text_change(file, lambda content: {k: v for k, v in content.items() if k != name})
        update_file(file, change)
    except FileError as error:
        if error.line is None or file.name != LOGIN_FILES.replace("*", name):
            raise
        update_file(file, lambda _: None)


class _Unsaved(NamedTuple):
    change: TextChange
    then: Callable[[], None]


def _applied(changes: list[TextChange], text: str | None) -> str | None:
    for change in changes:
        text = change(text)
    return text


class RetryingWriter:
    """The `LoginFiles` service. That Protocol documents its methods."""

    def __init__(self, env: Env) -> None:
        self._env = env
        self._unsaved: dict[tuple[Path, str], _Unsaved] = {}
        self._turn = asyncio.Lock()
        self._retrying: asyncio.Task[None] | None = None

    def _waiting(self, file: Path) -> dict[tuple[Path, str], _Unsaved]:
        return {key: each for key, each in self._unsaved.items() if key[0] == file}

    def read(self, file: Path) -> str | None:
        return _applied([each.change for each in self._waiting(file).values()], read_text(file))

    async def update(self, file: Path, change: TextChange) -> None:
        async with self._turn:
            waiting = self._waiting(file)
            changes = [*(each.change for each in waiting.values()), change]
            await asyncio.to_thread(update_file, file, partial(_applied, changes))
            for key in waiting:
                self._unsaved.pop(key).then()

    def retry(
        self,
        file: Path,
        name: str,
        change: TextChange,
        error: FileError,
        then: Callable[[], None] = lambda: None,
    ) -> None:
        """`then` is called once the change no longer waits."""
        self._unsaved[file, name] = _Unsaved(change, then)
        self._env.report(f"{error} Until then, the new login is kept in memory.")
        if not self._retrying or self._retrying.done():
            self._retrying = self._env.create_task(self._keep_trying())

    async def _keep_trying(self) -> None:
        try:
            while self._unsaved:
                await asyncio.sleep(_RETRY_SECONDS)
                await self._save_all()
        except asyncio.CancelledError:  # The Env is closing.
            await self._save_all()
            for _, name in self._unsaved:
                self._env.report(
                    f"The new login of {name!r} could not be saved. If the old one is refused, "
                    "log in again."
                )
            raise

    async def _save_all(self) -> None:
        for file, _ in self._unsaved.copy():
            with suppress(FileError):
                await self.update(file, lambda text: text)
