"""One use on the path: policy on the way in, filters and listeners on the way out."""

from __future__ import annotations

import asyncio
import json
import logging
import time
from collections.abc import Callable, Coroutine, Mapping, Sequence
from contextlib import suppress
from contextvars import ContextVar, Token
from functools import partial
from typing import TYPE_CHECKING, Any, Self

from hostcore import (
    Activity,
    HostcoreError,
    NotFoundError,
    PluginError,
    PolicyError,
    RefusedError,
    ResultWithheldError,
    Server,
    ToolContext,
    ToolMembers,
    ToolResult,
    Usage,
    threads,
)
from hostcore.masking import masked, masked_data
from hostcore.tree import detached
from hostcore_hookspecs.uses import UseKind

from .errors import failure, raise_masked, redacted, reworded
from .listeners import listening

if TYPE_CHECKING:
    from hostcore_hookspecs.api.policy import Target, Verdict

    from .path import UsePath

log = logging.getLogger("hostcore")

PATIENCE_SECONDS = 30
_BUSY = 1000

running_use: ContextVar[Use | None] = ContextVar("use", default=None)
_as_json = json.JSONEncoder(ensure_ascii=False, skipkeys=True, default=lambda _: None).encode


class UnwatchedUse:
    """What a program's own uses share while nothing filters or hears them, at next to no cost."""

    server = rule = usage = size = redact = None
    running = is_heard = is_declared = has_rules = may_wait = False

    def __init__(self, context: ToolContext) -> None:
        self.context = context

    def __enter__(self) -> Self:
        return self

    async def __aenter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if error:
            raise_masked(error)

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        if error:
            raise_masked(error)

    def check(self, args: object = None, aliases: object = (), safe: bool = False) -> None:
        pass

    async def admit(self) -> None:
        pass

    def admit_sync(self) -> None:
        pass

    async def result(self, value: Any, *, measure: bool = True) -> Any:
        return value

    def result_sync(self, value: Any) -> Any:
        return value


class Use:
    """One use on the path. The Protocol of this name documents its members."""

    server: Server | None = None
    rule: str | None = None
    usage: Usage | None = None
    running = has_ended = is_declared = may_wait = _is_counted = False
    _target: Target | None = None
    _asking: Sequence[Verdict] = ()
    _release: Callable[[], None] | None = None
    _endings: list[Callable[[Activity], None]] | tuple[()] = ()
    size: int | None = None
    _token: Token[Use | None] | None = None

    def __init__(
        self,
        path: UsePath,
        kind: UseKind,
        name: str,
        args: Any,
        context: ToolContext,
        filtered: bool,
    ) -> None:
        self.context = context
        self._path = path
        self._kind = kind
        self._name = name
        self._args = args
        self._is_filtered = filtered
        self._filters = path.filters if filtered and not path.broken_filter else ()
        self._broken = (filtered and path.broken_filter) or (kind == "tool" and path.broken_check)
        listeners = path.listeners if context.client else path.hearing_all
        self._listeners = () if listening.get() else listeners
        self.is_heard = bool(self._listeners)
        self.has_rules = path.rules is not None or path.limits is not None
        self.redact = redact = path.redact if filtered else None
        if redact and (tell := context.on_progress):
            self.context = context.changed(on_progress=partial(_progress, tell, redact))
        # Or a tool could answer for the person, by giving an inner call its own `on_ask`.
        outer = running_use.get()
        self._is_inner = bool(outer and not outer.has_ended)
        self._outermost: ToolContext = outer._outermost if outer and self._is_inner else context

    def _enter(self) -> None:
        if self.has_rules or self.context is not self._path.plain:
            self._token = running_use.set(self)
        self._began = time.time(), time.perf_counter()
        if observers := self._path.observers:
            self._endings = [each(self, self._kind, self._name, self._args) for each in observers]
        if self._listeners:
            self._args = dict(self._args) if isinstance(self._args, Mapping) else None
            with suppress(RecursionError):  # As they were sent, whoever changes them later.
                self._args = detached(self._args)
            self._path.unfinished.add(self)
        if audit := self._path.audit:
            audit()
        if isinstance(self._name, str):
            self._path.enforce(self._kind, self._name)
        if self._broken:
            name, reason = self._broken.name, self._broken.reason
            raise PolicyError(
                f"The {self._kind} {self._name!r:.200} is refused, since a plugin that guards it "
                f"is broken. {reason} Mend it, or run `hostcore plugins disable {name}`.",
                rule=f"{name}: failed to load",
            )

    def __enter__(self) -> Self:
        try:
            self._enter()
        except BaseException as error:
            self.__exit__(None, error, None)
            raise
        return self

    async def __aenter__(self) -> Self:
        try:
            self._enter()
        except BaseException as error:
            await self.__aexit__(None, error, None)
            raise
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        shown = error
        try:
            if self._filters and isinstance(error, Exception):
                shown = self._blocking(self._filtered_error(error))
            if self.redact and isinstance(shown, Exception):
                shown = self._redacted_error(shown, self.redact)
        finally:
            self._leave(error, shown)
        if shown and shown is not error:
            raise shown from None
        if error and self._is_filtered:
            raise_masked(error)

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        shown = error
        try:
            if self._filters and isinstance(error, Exception):
                shown = self._withheld("its filters were stopped")  # If this wait is cancelled.
                shown = await self._filtered_error(error)
            if self.redact and isinstance(shown, Exception):
                shown = self._redacted_error(shown, self.redact)
        finally:
            self._leave(error, shown)
        if shown and shown is not error:
            raise shown from None
        if error and self._is_filtered:
            raise_masked(error)
        if self._listeners and any(len(each.waiting) > _BUSY for each in self._listeners):
            await asyncio.sleep(0)  # Calls that never wait would otherwise leave them no turn.

    def check(
        self,
        args: Mapping[str, Any] | None = None,
        aliases: Sequence[str] = (),
        safe: bool = False,
    ) -> None:
        if self.has_rules:
            if args is None:
                args = self._args if isinstance(self._args, Mapping) else {}
            target = self._path.target(self._kind, str(self._name), self.server, aliases, safe)
            self._judge(target, args)

    def _judge(self, target: Target, args: Mapping[str, Any]) -> None:
        rules, principal = self._path.rules, self.context.principal
        assert principal
        found = rules.verdicts(target, args, principal) if rules else ()
        if found and found[0].effect == "deny":
            raise found[0].error(target)
        self._target, self._judged, self._asking = target, args, found
        self.may_wait = bool(found) or self._path.limits is not None

    async def admit(self) -> None:
        if self._target is None:
            self.check()
        if not (self.may_wait and (target := self._target)):
            return
        person, approved = self._outermost, set[object]()
        while person.call and person.call.asker:  # A tool's context, taken to its own thread.
            person = person.call.asker
        is_first = person is self._outermost and not self._is_inner
        while (rules := self._path.rules) and not approved.issuperset(self._asking):
            await rules.approve(target, self._judged, self._asking, person, is_first)
            approved.update(self._asking)
            self._judge(target, self._judged)  # The policy may have changed meanwhile.
        if (limits := self._path.limits) and not self._is_counted:
            self._release, self._is_counted = await limits.admit(target, self.context), True

    def admit_sync(self) -> None:
        if self._target is None:
            self.check()
        if not (self.may_wait and (target := self._target)):
            return
        if self._asking and self.context.from_model and asyncio._get_running_loop() is None:
            # In a worker thread of `serve` or an agent, whose own caller does await it.
            asyncio.run_coroutine_threadsafe(self.admit(), self._path.env.loop).result()
        elif self._asking:
            raise self._asking[0].error(target, "this kind of request cannot wait for one")
        if (limits := self._path.limits) and not self._is_counted:
            self._release, self._is_counted = limits.admit_sync(target, self.context), True

    async def result(self, value: Any, *, measure: bool = True) -> Any:
        if self.has_rules and self._target is None:  # Its owner has not asked. Better late.
            await self.admit()
        value = await self._filtered(value) if self._filters else value
        if self.redact and self._kind != "tool":
            value = await threads.in_thread(partial(self.redact, value))
        else:
            value = self._masked(value)
        return self._measured(value) if measure else value

    def result_sync(self, value: Any) -> Any:
        if self.has_rules and self._target is None:
            self.admit_sync()
        value = self._blocking(self._filtered(value)) if self._filters else value
        return self._measured((self.redact or self._masked)(value))

    def _masked(self, value: Any) -> Any:
        # A tool's result may be for another tool, so it is masked when it is made ready to read.
        return masked_data(value) if self.context.from_model and self._kind != "tool" else value

    def _redacted_error(self, error: Exception, redact: Callable[[Any], Any]) -> Exception:
        carried = getattr(error, "result", None) if isinstance(error, HostcoreError) else None
        if carried is not None and self._kind == "tool":
            if isinstance(carried, ToolResult):  # Before its bytes are hidden in base64.
                carried = type(carried)(*redact([*carried]))
            try:  # A filter may have put any value there.
                carried = self._path.env.service(ToolMembers).tool_result(carried)
            except HostcoreError:
                carried = None
        return redacted(error, carried, redact, is_refusal=bool(self.rule))

    def _measured(self, value: Any) -> Any:
        if self._listeners:
            with suppress(Exception):  # It has no JSON form.
                self.size = len(value if isinstance(value, str | bytes) else _as_json(value))
        return value

    def _blocking(self, work: Coroutine[Any, Any, Any]) -> Any:
        try:
            return self._path.wait(work)
        except TimeoutError:
            raise self._withheld(f"the filters took over {PATIENCE_SECONDS} s") from None

    def _withheld(self, why: str, fix: str = "Tell the plugin's author.") -> ResultWithheldError:
        subject = f"The result of the {self._kind} {self._name!r:.200}"
        return ResultWithheldError(f"{subject} is withheld: {why}. {fix}")

    async def _filtered(self, value: Any) -> Any:
        for plugin, hook in self._filters:
            try:
                hook = await threads.resolved(hook)
            except PluginError as error:  # It has not seen the result, so it cannot quote it.
                raise self._withheld("its filter cannot be loaded", str(error)) from None
            try:
                new = await threads.run(
                    hook, kind=self._kind, name=self._name, result=value, context=self.context
                )
            except (Exception, SystemExit) as error:
                # Its message may quote the result, so only --verbose shows that.
                log.debug("The filter of the plugin %r failed.", plugin.name, exc_info=True)
                why = f"the filter of the plugin {plugin.name!r} raised {type(error).__name__}"
                if asyncio.get_running_loop() is not self._path.env.loop:
                    why += " off the Env's loop, which this call blocks (make it in a thread)"
                raise self._withheld(why) from None
            value = value if new is None else new
        return value

    async def _filtered_error(self, error: Exception) -> Exception:
        """`error`; or, if a filter changes its text or the `result` that it carries, a copy."""
        carried = getattr(error, "result", None) if isinstance(error, HostcoreError) else None
        if isinstance(error, ResultWithheldError):
            return error
        try:
            text = str(await self._filtered(str(error)))
            result = carried and await self._filtered(carried)
        except ResultWithheldError as withheld:
            return withheld
        if text == str(error) and result is carried:
            return error
        if result is carried:  # A filter that knows only text would miss the same words in it.
            result = None
        copy = reworded(error, text, is_refusal=bool(self.rule))
        vars(copy).update({"result": result} if carried else {})
        return copy

    def _leave(self, error: BaseException | None, shown: BaseException | None) -> None:
        self.has_ended = True
        if self._release:
            self._release()
        if self._token:
            with suppress(ValueError):  # A generator that was closed in another task.
                running_use.reset(self._token)
        if not (self._listeners or self._endings):
            return
        self._path.unfinished.discard(self)
        context, (began, ticks), outer = self.context, self._began, running_use.get()
        is_refusal = self.rule or isinstance(error, RefusedError | NotFoundError)
        refused = isinstance(error, Exception) and is_refusal and not self.running
        assert context.principal
        record = Activity(
            began,
            self._kind,
            str(self._name)[:2000],
            self.server and self.server.name,
            context.principal,
            context.client,
            context.session_id or (outer.context.session_id if outer else None),
            "refused" if refused else "failed" if error else "ok",
            (getattr(error, "rule", None) or self.rule) if refused else None,
            failure(error, masked(str(shown)), with_frames=not refused) if error else None,
            time.perf_counter() - ticks,
            self.size,
            self._args,
            self.usage,
        )
        # They refer to this use, so its arguments would otherwise wait for the garbage collector.
        endings, self._endings = self._endings, ()
        for end in endings:
            end(record)
        for listener in self._listeners:
            listener.tell(record)


def _progress(tell: Callable[..., object], redact: Callable[[Any], Any], *report: object) -> object:
    return tell(*redact(report))
