"""`hostcore_result_filter`."""

import asyncio
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor

import pytest

from hostcore import (
    ResultWithheldError,
    ToolArgumentsError,
    ToolFailedError,
    ToolResult,
)
from support import eventually
from support.plugins import plugin
from support.texts import audited


def echo(text: str) -> str:
    return text


def signing(name):
    return plugin(name, result_filter=lambda result: f"{result} {name}")


async def test_filters_run_in_claim_order_with_overlays_last(sandbox):
    async def waiting(kind, name, result, context):
        return f"{result} {kind}:{name}:{context.env is env}"

    keeping = plugin("k", result_filter=lambda: None)
    plugins = [signing("z"), keeping, plugin("m", result_filter=waiting), signing("b")]
    async with sandbox.open(plugins=plugins, overlays=[signing("a")]) as env:
        env.tool_add("echo", echo)
        assert await env.tool_call("echo", {"text": "hi"}) == "hi b tool:echo:True z a"


@pytest.mark.parametrize("replacement", ["", 0, False, []])
async def test_an_empty_replacement_is_one(sandbox, replacement):
    async with audited(sandbox, lambda: replacement) as (env, _):
        env.tool_add("echo", echo)
        assert await env.tool_call("echo", {"text": "hunter2"}) == replacement


@pytest.mark.parametrize("failure", [ValueError, SystemExit, TimeoutError])
@pytest.mark.parametrize("tool", [echo, lambda text: int(text)])
async def test_a_filter_that_fails_withholds_the_result_and_the_error(sandbox, failure, tool):
    def broken(result):
        raise failure(result)

    word = "hunter" + "2"
    async with audited(sandbox, broken) as (env, records):
        env.tool_add("echo", tool)
        with pytest.raises(ResultWithheldError, match=f"'auditor' raised {failure.__name__}") as e:
            await env.tool_call("echo", {"text": word})
    assert word not in "".join(traceback.format_exception(e.value))
    assert [record.outcome for record in records] == ["failed"]


async def test_an_errors_text_is_filtered_and_its_type_stays(sandbox):
    word = "hunter" + "2"
    async with audited(sandbox) as (env, records):
        env.tool_add("number", lambda text: int(text))
        env.tool_add("choose", echo, {"properties": {"text": {"enum": [word]}}})
        for name, kind in (("number", ToolFailedError), ("choose", ToolArgumentsError)):
            with pytest.raises(kind, match=r"\[gone\]") as raised:
                await env.tool_call(name, {"text": f"{word}!"})
            assert word not in "".join(traceback.format_exception(raised.value))
    assert [word in record.error.message for record in records] == [False, False]


async def test_an_error_that_no_filter_changes_keeps_its_cause(sandbox):
    async with audited(sandbox) as (env, _):
        env.tool_add("number", lambda text: int(text))
        with pytest.raises(ToolFailedError) as raised:
            await env.tool_call("number", {"text": "one"})
    assert isinstance(raised.value.__cause__, ValueError)


async def test_the_result_that_a_failure_carries_is_filtered(sandbox):
    def fail():
        raise ToolFailedError("No.", result=ToolResult([], {"key": "hunter2"}))

    def emptied(result):
        return ToolResult([], {}) if isinstance(result, ToolResult) else None

    async with audited(sandbox, emptied) as (env, _):
        env.tool_add("fail", fail)
        with pytest.raises(ToolFailedError, match="No") as raised:
            await env.tool_call("fail", {})
    assert raised.value.result == ToolResult([], {})


async def test_each_call_of_a_batch_is_filtered(sandbox):
    async with audited(sandbox) as (env, _):
        env.tool_add("echo", echo, safe=True)
        calls = [("echo", {"text": "hunter2"}), ("echo", {"text": "hi"})]
        assert await env.tool_call_batch(calls) == ["[gone]", "hi"]


def test_a_sync_env_takes_async_filters_for_tools_and_skills(sandbox):
    async def upper(result):
        return result.upper()

    sandbox.write("user/skills/deploy/SKILL.md", "---\ndescription: Deploy.\n---\nGo.")
    with sandbox.open_sync(plugins=[plugin(result_filter=upper)]) as env:
        env.tool_add("echo", echo)
        assert env.tool_call("echo", {"text": "hi"}) == "HI"
        assert "GO." in env.skill_load(["deploy"]).system[0]


@pytest.mark.parametrize("hook", ["tool_check", "result_filter"])
async def test_a_hook_that_blocks_stalls_no_other_call(sandbox, hook):
    entered, released = threading.Event(), threading.Event()

    def block(name):
        if name == "slow":
            entered.set()
            assert released.wait(30)

    async with sandbox.open(plugins=[plugin(**{hook: block})]) as env:
        env.tool_add("slow", echo), env.tool_add("quick", echo)
        slow = asyncio.create_task(env.tool_call("slow", {"text": "late"}))
        await eventually(entered.is_set)
        assert await env.tool_call("quick", {"text": "soon"}) == "soon"
        assert not slow.done()
        released.set()
        assert await slow == "late"


def test_a_sync_env_runs_a_skills_filters_on_its_loop_and_goes_on_meanwhile(sandbox):
    entered, released = threading.Event(), threading.Event()

    async def block(env, kind):
        assert asyncio.get_running_loop() is env.loop
        if kind == "skill":
            entered.set()
            assert await asyncio.to_thread(released.wait, 30)

    sandbox.write("user/skills/deploy/SKILL.md", "---\ndescription: Deploy.\n---\nGo.")
    with sandbox.open_sync(plugins=[plugin(result_filter=block)]) as env:
        env.tool_add("echo", echo)
        with ThreadPoolExecutor() as pool:
            loading = pool.submit(env.skill_load, ["deploy"])
            assert entered.wait(30)
            assert env.tool_call("echo", {"text": "hi"}) == "hi" and not loading.done()
            released.set()
            assert "Go." in loading.result().system[0]


async def test_a_filter_that_was_upgraded_meanwhile_withholds_and_asks_for_a_restart(sandbox):
    source = "from hostcore import *\n@hookimpl\ndef hostcore_result_filter(): return None\n"
    folder = sandbox.install("sieve", source)
    time.sleep(0.05)  # Only files that are older than a process enter the index.
    assert sandbox.run("plugins").returncode == 0  # From now on, the index answers for it.
    script = f"""
import pathlib, hostcore
with hostcore.Env.open_sync(lazy=True) as env:
    pathlib.Path({str(folder / "__init__.py")!r}).write_text({source + "# newer"!r})
    env.tool_add("quiet", lambda: 1, description="Quiet.")
    env.tool_call("quiet", {{}})
"""
    error = sandbox.python("-c", script).stderr.splitlines()[-1]
    assert "ResultWithheldError" in error and "Restart this program" in error
