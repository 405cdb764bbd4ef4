"""An `Activity` as a line of the log, sent to each of its outputs."""

from __future__ import annotations

import json
import os
import re
import threading
import time
from contextlib import suppress
from functools import cache, cached_property, lru_cache
from typing import TYPE_CHECKING, Any

from hostcore import PolicyError, Uses
from hostcore.masking import masked, scrubbed, tokens_in

from .outputs import MOST_HELD, File, Output, Queue, Stream
from .targets import STDERR, STDOUT, files_of, is_enabled, is_locked_on, unfilled_lock

if TYPE_CHECKING:
    from asyncio import TimerHandle

    from hostcore import Activity, Env

    from .arguments import Masker

VERSION = 1

_RETRY_SECONDS, _BUSY_RETRY_SECONDS = 1, 0.02
_BATCH = 100
_NOWHERE = "The activity log has no place, since this Env has no data folder. Set activity.file."

_as_json = json.JSONEncoder(separators=(",", ":"), default=str, check_circular=False).encode
_quoted = json.encoder.encode_basestring_ascii


def _json(value: Any) -> str:
    if value is None:
        return "null"
    kind = type(value)
    return _quoted(value) if kind is str else str(value) if kind is int else _as_json(value)


@cache
def _stdout() -> int:
    """A copy of descriptor 1, which is itself diverted while a plugin is imported."""
    return os.dup(1)


@lru_cache(16)
def _clock(second: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(second))


def _name(record: Activity) -> str:
    """Without a URI's credentials, or the arguments that a model wrote into a tool's name."""
    if record.kind == "resource":
        return masked(scrubbed(record.name), tokens_in(record.name))
    return (
        re.sub(r"(?s)([({]).+", r"\1…", record.name) if record.outcome == "refused" else record.name
    )


def is_whole(record: object) -> bool:
    """Whether a line that was read has every field that is shown, in its type and range."""
    match record:
        case {
            "time": str(began),
            "kind": str(),
            "name": str(),
            "server": str() | None,
            "principal": {"id": str()},
            "client": str() | None,
            "outcome": str(),
            "rule": str() | None,
            "error": None | {"type": str(), "cause": str() | None, "message": str() | None},
            "seconds": int() | float() as seconds,
            "args": _,
            "usage": None
            | {
                "input_tokens": int() | None,
                "output_tokens": int() | None,
                "cached_tokens": int() | None,
                "cost": int() | float() | None,
            } as usage,
        }:
            amounts = [seconds, *(n for n in (usage or {}).values() if isinstance(n, int | float))]
            return "1970" <= began < "3000" and all(abs(amount) < 1e18 for amount in amounts)
    return False


class Recorder:
    """The `ActivityLog` service: the writer of one Env's activity."""

    def __init__(self, env: Env) -> None:
        self._env = env
        self._store = env.settings_store
        self._project = _quoted(str(env.folder))
        self._revision = -1
        self._lock = threading.RLock()  # Any thread may check.
        self._queues: list[Queue] = []
        self._masker: Masker | None = None
        self._is_required = self._is_locked_on = self._is_mandatory = self._is_closed = False
        self._unfilled: str | None = None
        self._stdout: int | None = None
        self._retry: TimerHandle | None = None

    @cached_property
    def _uses(self) -> Uses:
        return self._env.service(Uses)

    def _outputs(self) -> list[Output]:
        streams = {STDERR: Stream(STDERR, 2)}
        streams[STDOUT] = Stream(STDOUT, self._stdout) if self._stdout else streams[STDERR]
        outputs: list[Output] = [streams.get(file) or File(file) for file in files_of(self._env)]
        if address := self._store.get("activity.syslog"):
            from .syslog import Syslog

            outputs.append(Syslog(address))
        return outputs

    def _follow_settings(self) -> None:
        if self._revision == (revision := self._store.revision):
            return
        self._revision, is_on = revision, is_enabled(self._env)
        self._is_required = is_on and self._store.get("activity.required") is True
        self._is_locked_on = is_locked_on(self._env)
        self._is_mandatory = self._is_required or self._is_locked_on
        self._unfilled = unfilled_lock(self._env)
        before = {queue.output.name: queue for queue in self._queues}
        outputs = self._outputs() if is_on else []
        self._queues = [before.get(output.name) or Queue(output) for output in outputs]
        new = [queue for queue in self._queues if queue.output.name not in before]
        for queue in before.values():
            if queue not in self._queues:
                if new:  # What a wrong place did not take goes to the one that replaces it.
                    new[0].held += queue.held
                    queue.held.clear()
                queue.close()
        self._masker = None
        if self._store.get("activity.arguments"):
            from .arguments import Masker

            self._masker = Masker(self._store)
        if self._is_locked_on:
            if self._store.get("activity.enabled") is False:
                self._env.report("activity.enabled is ignored: policy keeps the activity log on.")
            for problem in self.problems():
                self._env.report(problem)

    def is_mandatory(self) -> bool:
        with self._lock:
            self._follow_settings()
            return self._is_mandatory

    def problems(self) -> list[str]:
        """Why a record would not be kept now."""
        with self._lock:
            self._follow_settings()
            for queue in self._queues:
                queue.probe()
            if self._unfilled:
                return [self._unfilled]
            if not self._queues and self._is_mandatory:
                return [_NOWHERE]
            return [self._problem(queue) for queue in self._queues if queue.failure]

    def _problem(self, queue: Queue) -> str:
        result = "calls are refused" if self._is_required else "uses go unrecorded"
        is_ours = not self._is_locked_on and isinstance(queue.output, File)
        return (
            f"The activity log {queue.output.name} cannot be written ({queue.failure}), so "
            f"{result} until it can. Mend that, or "
            f"{'set activity.file' if is_ours else 'tell your administrator'}."
        )

    def check(self) -> None:
        with self._lock:
            self._follow_settings()
            if self._is_required and (problems := self.problems()):
                raise PolicyError(problems[0], rule="activity.required")

    def allow_stdout(self) -> None:
        with self._lock, suppress(OSError):
            self._stdout, self._revision = _stdout(), -1

    def write(self, record: Activity) -> None:
        with self._lock:
            self._follow_settings()
            try:
                if self._queues:
                    line = self._line(record)
                    for queue in self._queues:
                        queue.held.append(line)
            finally:
                # Those that wait come before the loop does anything else, such as reply.
                if self._uses.backlog() % _BATCH == 0:
                    self._flush()
            if self._is_closed:  # Closing ends the last uses.
                self.close()

    def _flush(self) -> None:
        for queue in self._queues:
            queue.flush()
            if queue.held and queue.failure:
                self._env.report(self._problem(queue))
                if not self._is_mandatory:
                    queue.held.clear()
                queue.give_up(keep=MOST_HELD)
            if queue.held and not self._retry:
                seconds = _RETRY_SECONDS if queue.failure else _BUSY_RETRY_SECONDS
                self._retry = self._env.loop.call_later(seconds, self._try_again)

    def _try_again(self) -> None:
        with self._lock:
            self._retry = None
            self._follow_settings()
            self._flush()

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            if self._retry:
                self._retry.cancel()
            for queue in self._queues:
                queue.close()

    def _line(self, record: Activity) -> bytes:
        """Spelt out, since the encoder takes three times as long over a dict of the same."""
        began, kind, _, server, who, client, session, outcome, rule, failure, *_ = record
        args, message, usage = None, None, record.usage
        second, micro = divmod(round(began * 1e6), 1_000_000)
        if kind == "change":
            args = record.args
        elif self._masker:
            given = [record.args, failure and failure.message]
            args, message = self._masker.masked(*self._uses.redacted(given))
        error = failure and {**failure._asdict(), "message": message}
        return (
            f'{{"version":{VERSION},"time":"{_clock(second)}.{micro:06}+00:00",'
            f'"kind":{_quoted(kind)},"name":{_quoted(_name(record))},"server":{_json(server)},'
            # Without the claims, which can hold anything that an issuer knows of a person.
            f'"principal":{{"id":{_quoted(str(who.id))},'
            f'"groups":[{",".join(map(_quoted, map(str, who.groups)))}]}},'
            f'"client":{_json(client)},"session_id":{_json(session)},"outcome":{_quoted(outcome)},'
            f'"rule":{_json(rule)},"error":{_json(error)},"seconds":{record.seconds:.6f},'
            f'"size":{_json(record.size)},"args":{_json(args)},'
            f'"usage":{_json(usage and usage._asdict())},"project":{self._project}}}\n'
        ).encode()
