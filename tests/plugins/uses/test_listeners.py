"""`hostcore_activity`, and what its records say."""

import asyncio
import threading
import time
from contextlib import suppress

import pytest

from hostcore import HostcoreError, Policy, ToolContext, for_clients
from support import eventually
from support.plugins import by_name, plugin
from support.texts import audited


def add(a: int, b: int = 1) -> int:
    return a + b


def crash():
    raise KeyError("hush")


async def test_the_record_of_a_call(sandbox):
    began, args = time.time(), {"a": 99}
    async with audited(sandbox) as (env, records):
        env.tool_add("add", add)
        await env.tool_call("add", args, ToolContext(session_id="s1"))
        args["a"] = 0
    [record] = records
    assert (record.kind, record.name, record.outcome) == ("tool", "add", "ok")
    assert (record.args, record.size, record.session_id) == ({"a": 99}, 3, "s1")
    assert (record.server, record.rule, record.error, record.usage) == (None, None, None, None)
    assert began <= record.time <= record.time + record.seconds <= time.time()


@pytest.mark.parametrize(
    ("name", "args", "context", "expected"),
    [
        ("banned", {}, {}, ("refused", "acme: deny_tools: ban*", "PolicyError")),
        ("nothing", {}, {}, ("refused", None, "ToolNotFoundError")),
        ("add", {"a": "one"}, {}, ("refused", None, "ToolArgumentsError")),
        ("add", [1], {}, ("refused", None, "ToolArgumentsError")),
        ("add", {"a": 1}, {"safe": True}, ("refused", "safe mode", "ToolRefusedError")),
        ("add", {"a": 1}, {"guard": lambda _: False}, ("refused", "guard", "ToolRefusedError")),
        ("add", {"a": 13}, {}, ("refused", "acme: hostcore_tool_check", "ToolRefusedError")),
        ("add", {"a": 0}, {}, ("refused", "acme: hostcore_tool_check", "ZeroDivisionError")),
        ("crash", {}, {}, ("failed", None, "ToolFailedError")),
        ("slow", {}, {}, ("failed", None, "ToolTimeoutError")),
        ("relay", {}, {}, ("failed", None, "PolicyError")),
    ],
)
async def test_the_outcome_and_the_rule(sandbox, name, args, context, expected):
    async def relay():
        await env.tool_call("banned", {})

    async def slow():
        await asyncio.Event().wait()

    def check(args):
        return 13 / args.get("a", 1) != 1

    acme = plugin("acme", policy=Policy(deny_tools=["ban*"]), tool_check=check)
    async with audited(sandbox, overlays=[acme]) as (env, records):
        for tool in (add, crash, relay):
            env.tool_add(tool.__name__, tool)
        env.tool_add("slow", slow, timeout=1)
        with pytest.raises((HostcoreError, ZeroDivisionError)):
            await env.tool_call(name, args, ToolContext(**context))
    record = records[-1]
    assert (record.name, (record.outcome, record.rule, record.error.type)) == (name, expected)


async def test_a_failure_has_its_cause_and_where_it_was_raised(sandbox):
    async with audited(sandbox) as (env, records):
        env.tool_add("crash", crash)
        with suppress(HostcoreError):
            await env.tool_call("crash", {})
    error = records[0].error
    assert error.cause == "KeyError" and "hush" in error.message
    assert error.frames[-1] == f"{__file__}:{crash.__code__.co_firstlineno + 1} in crash"


@pytest.mark.parametrize("stop", ["cancel", "close"])
async def test_a_call_that_is_stopped_is_recorded(sandbox, stop):
    started = asyncio.Event()

    async def wait():
        started.set()
        await asyncio.Event().wait()

    async with audited(sandbox) as (env, records):
        env.tool_add("wait", wait)
        call = asyncio.create_task(env.tool_call("wait", {}))
        await started.wait()
        if stop == "cancel":
            call.cancel()
    await asyncio.gather(call, return_exceptions=True)
    assert [(record.name, record.outcome) for record in records] == [("wait", "failed")]


@pytest.mark.parametrize("is_async", [True, False])
async def test_a_slow_listener_holds_up_no_call_and_closing_waits_for_it(sandbox, is_async):
    heard, released = [], threading.Event()

    def blocking(record):
        assert released.wait(30)
        heard.append(record.args["a"])

    async def waiting(record):
        await asyncio.to_thread(blocking, record)

    async with sandbox.open(plugins=[plugin(activity=waiting if is_async else blocking)]) as env:
        env.tool_add("add", add)
        assert [await env.tool_call("add", {"a": a}) for a in range(20)] == [*range(1, 21)]
        assert heard == []
        asyncio.get_running_loop().call_later(0.05, released.set)
    assert heard == [*range(20)]


async def test_a_listener_that_fails_is_logged_and_changes_nothing(sandbox, caplog):
    heard = []

    def broken(record):
        heard.append(record.name)
        raise OSError("No room.")

    plugins = [plugin("broken", activity=broken), plugin(activity=lambda: heard.append("other"))]
    async with sandbox.open(plugins=plugins) as env:
        env.tool_add("add", add)
        assert [await env.tool_call("add", {"a": a}) for a in (1, 2)] == [2, 3]
    assert sorted(heard) == ["add", "add", "other", "other"]
    assert "'broken' failed" in caplog.text


async def test_a_listener_for_clients_is_spared_the_programs_own_calls(sandbox):
    clients = []
    listener = plugin(activity=for_clients(lambda record: clients.append(record.client)))
    async with sandbox.open(plugins=[listener]) as env:
        env.tool_add("add", add)
        await env.tool_call("add", {"a": 1})
        await env.tool_call("add", {"a": 1}, ToolContext(from_model=True))
    assert clients == ["model"]


def test_no_setting_switches_the_path_off(sandbox):
    sandbox.write("user/settings.yaml", "plugins: {uses: false}")
    assert by_name(sandbox.json("plugins"))["uses"]["status"] == "active"
    refused = sandbox.run("plugins", "disable", "uses")
    assert refused.returncode == 1 and "uses" in refused.stderr


async def test_nobody_hears_of_what_a_listener_uses(sandbox):
    sent = []

    async def send(env, record):
        sent.append(await env.tool_call("add", record.args))

    async with audited(sandbox, overlays=[plugin("sender", activity=send)]) as (env, records):
        env.tool_add("add", add)
        await env.tool_call("add", {"a": 1})
        await eventually(lambda: sent)
    assert (sent, len(records)) == ([2], 1)


async def test_a_record_has_the_arguments_as_they_were_sent(sandbox):
    async with audited(sandbox) as (env, records):
        env.tool_add("empty", lambda items: items.clear())
        await env.tool_call("empty", {"items": [1]})
    assert records[0].args == {"items": [1]}
