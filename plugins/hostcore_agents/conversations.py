"""The conversations that `hostcore ask` keeps, in `conversations/` of each project's local folder.

No file is ever changed. An answer writes a new one, and then removes the one that it continued. So
a kill loses at most that answer, and two `ask`s at once need no lock: each keeps its own.
"""

from __future__ import annotations

import json
import os
import re
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from hostcore import FileError, HostcoreError, Uses
from hostcore.files import decode, listing, write_atomic
from hostcore.masking import masked_data
from hostcore_hookspecs.api.subsets import sendable

if TYPE_CHECKING:
    from hostcore import Env

VERSION = 1
FOLDER = "conversations"
_DAY = 86_400 * 10**9
# When it was saved, in nanoseconds, and for how many days. A killed writer's draft has a dot first.
_NAME = re.compile(r"\.?(\d{19})-(\d+)d-[0-9a-f]+\.json")


class Saved(NamedTuple):
    """One conversation, with pydantic-ai's messages, and the file that it was read from."""

    model: str
    instructions: str | None
    messages: list[Any]
    file: Path | None = None


class Conversations:
    """One project's conversations."""

    def __init__(self, env: Env) -> None:
        assert env.paths.local
        self._env = env
        self._folder = env.paths.local / FOLDER
        self._redacted = env.service(Uses).redacted
        self._days = int(env.settings_store.get("agents.keep_days"))

    def remove_expired(self) -> None:
        """In every project, since one that is no longer used would keep its own for ever."""
        projects, now = self._folder.parents[1], time.time_ns()
        for project in listing(projects):
            folder = projects / project / FOLDER
            most = self._days if folder == self._folder else float("inf")
            for name in filter(None, map(_NAME.match, listing(folder))):
                if not most or now - int(name[1]) >= min(int(name[2]), most) * _DAY:
                    with suppress(OSError):
                        os.unlink(folder / name.string)

    def _newest(self) -> str | None:
        return next(filter(_NAME.fullmatch, reversed(listing(self._folder))), None)

    def last(self) -> Saved:
        """The conversation that was answered last."""
        if not self._days:
            raise HostcoreError(
                "No conversation is kept, since the setting agents.keep_days is 0. Leave out -c."
            )
        while name := self._newest():
            try:
                return _parsed((file := self._folder / name).read_bytes(), file, self._redacted)
            except OSError as error:
                if os.path.lexists(file):  # If not, another `ask` has just continued it.
                    reason = f"cannot be read ({error.strerror}). Check its access."
                    raise FileError(file, reason) from error
        raise HostcoreError("This project has no conversation to continue. Leave out -c.")

    def save(self, conversation: Saved) -> None:
        """Keep it in place of its `file`. A failure is reported, since the answer stands."""
        if not self._days:
            return
        # Not through the messages' TypeAdapter, which takes 40 ms to build.
        from pydantic_core import to_jsonable_python

        messages = to_jsonable_python(conversation.messages, bytes_mode="base64")
        for message in messages:
            message.pop("instructions", None)  # The system prompt is read anew for each run.
        _redact(messages, self._redacted)
        record = {
            "version": VERSION,
            "model": conversation.model,
            "instructions": self._redacted(conversation.instructions),
            "messages": messages,
        }
        # The newest even if the clock has been set back.
        moment = max(time.time_ns(), int((self._newest() or "0")[:19]) + 1)
        file = self._folder / f"{moment:019}-{self._days}d-{os.urandom(4).hex()}.json"
        try:
            write_atomic(file, sendable(json.dumps(masked_data(record), ensure_ascii=False)))
        except FileError as error:
            self._env.report(f"-c cannot continue from this answer. {error}")
        else:
            if conversation.file:
                with suppress(OSError):
                    conversation.file.unlink()


def _redact(messages: list[Any], redacted: Callable[[Any], Any]) -> None:
    """Redact what was said. A match in an id, a time, a signature or an image is only chance."""

    def clean(value: Any) -> Any:
        if isinstance(value, list):
            return [*map(clean, value)]
        is_file = isinstance(value, dict) and value.get("kind") == "binary"
        return value if is_file else redacted(value)

    for message in messages:
        for part in [*message["parts"]]:
            said = {key: part[key] for key in ("content", "args", "cause") if key in part}
            if part["part_kind"] != "thinking":
                part.update({key: clean(value) for key, value in said.items()})
                continue
            thought = [said, (part.get("provider_details") or {}).get("raw_content")]
            if clean(thought) != thought:  # Its vendor would refuse a signed thought that changed.
                message["parts"].remove(part)


def _parsed(data: bytes, file: Path, redacted: Callable[[Any], Any]) -> Saved:
    from pydantic_ai.messages import ModelMessagesTypeAdapter

    try:
        record = json.loads(decode(data))
        if record["version"] > VERSION:
            raise FileError(file, "is from a later release. Upgrade hostcore, or leave out -c.")
        if not (
            isinstance(record["model"], str) and isinstance(record["instructions"], str | None)
        ):
            raise TypeError
        _redact(record["messages"], redacted)  # Policy may have gained a pattern since.
        messages = ModelMessagesTypeAdapter.validate_python(record["messages"])
        return Saved(record["model"], redacted(record["instructions"]), messages, file)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise FileError(file, "is damaged. Leave out -c to start a new conversation.") from None
