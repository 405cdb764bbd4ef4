import asyncio
import contextvars
import dataclasses
import math
import sys
import threading
import time

import pytest

from hostcore import (
    Cancellation,
    EnvClosedError,
    Question,
    ToolArgumentsError,
    ToolCancelledError,
    ToolContext,
    ToolFailedError,
    ToolNotFoundError,
    ToolRefusedError,
    ToolResult,
    ToolTimeoutError,
    hookimpl,
)
from support import eventually

SAFE = ToolContext(safe=True)


async def forever():
    await asyncio.Event().wait()


async def test_safe_mode_comes_before_validation_which_comes_before_checks(sandbox):
    class Guard:
        @hookimpl
        def hostcore_tool_check(self, env, args, context):
            assert context.env is env
            if args.pop("path") == "/":
                raise PermissionError("not the root")

    def remove(path: str):
        return path

    async with sandbox.open(plugins=[Guard()]) as env:
        env.tool_add("remove", remove)
        with pytest.raises(PermissionError, match="not the root"):
            await env.tool_call("remove", {"path": "/"})
        with pytest.raises(ToolRefusedError, match="safe mode"):
            await env.tool_call("remove", {"path": 1}, SAFE)
        with pytest.raises(ToolArgumentsError):
            await env.tool_call("remove", {})
        assert await env.tool_call("remove", {"path": "a"}) == "a"


async def test_safe_mode_admits_only_what_is_read_only_with_its_defaults(env):
    def note(write: bool = True): ...

    env.tool_add("write", lambda: 1, read_only=lambda args: True)
    env.tool_add("note", note, safe=True, read_only=lambda args: not args.get("write"))
    for listing in (await env.tools(safe=True), await env.tools(context=SAFE)):
        assert {"write", "note"} & set(listing) == {"note"}
    await env.tool_call("note", {"write": False}, SAFE)
    for name, args in (("note", {"write": True}), ("note", {}), ("write", {})):
        with pytest.raises(ToolRefusedError, match="not read-only"):
            await env.tool_call(name, args, SAFE)


async def test_a_batch_overlaps_reads_and_runs_the_rest_alone(env):
    log = []

    async def step(n: int, write: bool = False):
        log.append(f"<{n}")
        await asyncio.sleep(0)
        log.append(f"{n}>")
        return n

    env.tool_add("step", step, read_only=lambda args: not args["write"])
    steps = [("step", {"n": n, "write": n in (2, 3)}) for n in range(6)]
    *results, wrong, unknown = await env.tool_call_batch([*steps, ("step", {}), ("stp", None)])
    assert " ".join(log) == "<0 <1 0> 1> <2 2> <3 3> <4 <5 4> 5>"
    assert results == list(range(6))
    assert (type(wrong), type(unknown)) == (ToolArgumentsError, ToolNotFoundError)


async def test_sync_tools_all_run_at_once_off_the_loop_with_the_callers_variables(env):
    barrier, variable = threading.Barrier(50), contextvars.ContextVar("variable")
    env.tool_add("meet", lambda: (barrier.wait(30), variable.get())[1], safe=True)
    variable.set("seen")
    assert await env.tool_call_batch([("meet", {})] * 50) == ["seen"] * 50


@pytest.mark.parametrize("asynchronous", [False, True])
@pytest.mark.parametrize(
    "error", [ValueError("no"), SystemExit(3), TimeoutError(), asyncio.CancelledError()]
)
async def test_whatever_a_tool_raises_is_its_own_failure(env, asynchronous, error):
    def fail():
        raise error

    async def fail_later():
        fail()

    env.tool_add("fail", fail_later if asynchronous else fail)
    with pytest.raises(ToolFailedError, match=f"'fail' failed: {type(error).__name__}") as caught:
        await env.tool_call("fail")
    assert caught.value.__cause__ is error


async def test_a_sync_tool_that_raises_stop_iteration_fails_too(env):
    env.tool_add("empty", lambda: next(iter(())))
    with pytest.raises(ToolFailedError, match="StopIteration"):
        await env.tool_call("empty")


async def test_the_earliest_of_timeout_setting_and_deadline_that_applies_stops_a_call(env):
    env.tool_add("own", forever, timeout=0.02)
    env.tool_add("usual", forever)
    env.tool_add("patient", lambda: time.sleep(0.1), timeout=math.inf)
    with pytest.raises(ToolTimeoutError, match=r"'own' timed out after 0\.02 s"):
        await env.tool_call("own")
    with pytest.raises(ToolTimeoutError, match="timed out at its deadline"):
        await env.tool_call("usual", {}, ToolContext(deadline=time.monotonic() + 0.2))
    with pytest.raises(ToolTimeoutError, match="did not run"):
        await env.tool_call("usual", {}, ToolContext(deadline=time.monotonic()))
    env.settings_store.set("tool_calls.timeout", 0.03)
    with pytest.raises(ToolTimeoutError, match=r"0\.03 s"):
        await env.tool_call("usual")
    await env.tool_call("patient")
    assert asyncio.current_task().cancelling() == 0


async def test_a_nested_call_ends_with_the_outer_one(env):
    async def outer(context: ToolContext):
        assert 0 < context.remaining <= 0.2
        await context.env.tool_call("inner", {}, context)

    env.tool_add("inner", forever)
    env.tool_add("outer", outer, timeout=0.2)
    with pytest.raises(ToolTimeoutError, match="'outer'"):
        await env.tool_call("outer")
    await asyncio.sleep(0.01)
    assert asyncio.current_task().cancelling() == 0


async def test_a_tool_cannot_ignore_its_timeout(env):
    async def deaf():
        try:
            await forever()
        except asyncio.CancelledError:
            await forever()

    env.tool_add("deaf", deaf, timeout=0.01)
    with pytest.raises(ToolTimeoutError):
        await env.tool_call("deaf")


async def test_on_timeout_may_answer_in_place_of_the_tool(env):
    async def slow(n: int):
        await forever()

    env.tool_add("partial", slow, timeout=0.01, on_timeout=lambda args, _: f"partial {args['n']}")
    env.tool_add("silent", slow, timeout=0.01, on_timeout=lambda args, _: None)
    assert await env.tool_call("partial", {"n": 1}) == "partial 1"
    with pytest.raises(ToolTimeoutError):
        await env.tool_call("silent", {"n": 1})


@pytest.mark.parametrize(
    ("how", "error"),
    [
        ("timeout", ToolTimeoutError),
        ("task", asyncio.CancelledError),
        ("signal", ToolCancelledError),
        ("close", ToolCancelledError),
    ],
)
async def test_a_sync_tool_learns_that_it_was_stopped(env, how, error):
    seen, signal = [], Cancellation()

    def wait(context: ToolContext):
        seen.append(context.cancelled and how != "timeout")
        seen.append(context.cancellation.wait(30))

    env.tool_add("wait", wait, timeout=0.1 if how == "timeout" else None)
    call = asyncio.create_task(env.tool_call("wait", {}, ToolContext(cancellation=signal)))
    await eventually(lambda: seen)
    if how == "task":
        call.cancel()
    elif how == "signal":
        await asyncio.to_thread(signal.cancel)
    elif how == "close":
        await env.close()
    with pytest.raises(error):
        await call
    await eventually(lambda: seen == [False, True])
    assert not signal.callbacks


async def test_nothing_starts_once_cancelled_or_closed(env):
    env.tool_add("never", pytest.fail, {})
    signal = Cancellation()
    signal.cancel()
    with pytest.raises(ToolCancelledError):
        await env.tool_call("never", {}, ToolContext(cancellation=signal))
    await env.close()
    with pytest.raises(EnvClosedError):
        await env.tool_call("never")


async def test_an_interactive_tool_needs_a_user_and_waits_for_one(env):
    async def on_ask(question):
        await asyncio.sleep(0.05)
        return question

    def confirm(context: ToolContext):
        return context.wait(context.ask("Sure?", {"type": "boolean"}))

    env.tool_add("confirm", confirm, interactive=True)
    env.settings_store.set("tool_calls.timeout", 0.01)
    attended = ToolContext(from_model=True, on_ask=on_ask)
    assert "confirm" in await env.tools(context=attended)
    assert "confirm" not in await env.tools(context=ToolContext(from_model=True))
    assert await env.tool_call("confirm", {}, attended) == Question("Sure?", {"type": "boolean"})
    with pytest.raises(ToolRefusedError, match="no user to ask"):
        await env.tool_call("confirm")


async def test_status_and_progress_reach_the_loop_from_a_thread(env):
    log = []

    def work(context: ToolContext):
        context.status_set({"step": 1})
        context.progress(1, 2, "half")

    def hear(*values):
        log.append((*values, threading.current_thread() is threading.main_thread()))

    env.tool_add("work", work)
    env.on_event(env.EVENT.TOOL_STATUS_CHANGED, lambda payload: hear(payload["tool"].status))
    await env.tool_call("work", {}, ToolContext(on_progress=hear))
    assert log == [({"step": 1}, True), (1, 2, "half", True)]
    assert (await env.tools())["work"].status == {"step": 1}


async def test_storage_is_kept_by_name_and_by_session(env):
    def count(context: ToolContext):
        if context.storage is None:
            return None
        context.storage["n"] = context.storage.get("n", 0) + 1
        return context.storage["n"]

    for name, storage in {"a": "both", "b": "both", "both": True, "none": False}.items():
        env.tool_add(name, count, storage=storage)
    one, two = ToolContext(session_id="1"), ToolContext(session_id="2")
    calls = [(name, {}) for name in ("a", "b", "both", "none")]
    assert await env.tool_call_batch(calls, one) == [1, 2, 1, None]
    assert await env.tool_call("a", {}, two) == 1
    env.tool_storage_clear(session_id="1")
    assert (await env.tool_call("a", {}, one), await env.tool_call("a", {}, two)) == (1, 2)


async def test_any_value_becomes_content(env):
    @dataclasses.dataclass
    class Row:
        tags: set
        ratio: float

    assert env.tool_result("é") == ToolResult([{"type": "text", "text": "é"}])
    assert env.tool_result(None).text == ""
    assert env.tool_result([Row({1}, math.inf)]).structured == [{"tags": [1], "ratio": "Infinity"}]
    rich = ToolResult([{"type": "text", "text": "a"}, {"type": "image", "mimeType": "image/png"}])
    assert env.tool_result(rich).text == "a\n[image image/png]"


def test_the_sync_env_has_the_same_members(sandbox):
    with sandbox.open_sync() as env:
        env.tool_add("platform", lambda: sys.platform, safe=True)
        assert "platform" in env.tools(safe=True)
        assert env.tool_call("platform") == sys.platform
        assert env.tool_call_batch([("platform", {})]) == [sys.platform]


async def test_endless_nesting_and_numbers_that_json_lacks_are_refused(env):
    deep, loop = [], {}
    for _ in range(100_000):
        deep = [deep]
    loop.update(a=loop, b=loop)
    env.tool_add("tree", pytest.fail, {"additionalProperties": {"items": {"$ref": "#"}}})
    for value, reason in ((deep, "100 levels"), (loop, "100 levels"), ([math.nan], "no JSON")):
        with pytest.raises(ToolArgumentsError, match=reason):
            await env.tool_call("tree", {"value": value})
