"""A forged tool's steps take the path of every use: checks, result filters and activity."""

import traceback

import pytest

from hostcore import (
    ForgeError,
    Principal,
    RefusedError,
    ResultWithheldError,
    ToolContext,
    ToolFailedError,
    ToolRefusedError,
    hookimpl,
)
from support import eventually
from support.forge import coded, composed

ALICE = ToolContext(principal=Principal("alice", ("dev",)), client="editor", session_id="s")
CODE = """
def run():
    try:
        return echo(text=read())
    except RuntimeError as error:
        raise ValueError(str(error))
"""


class Hooks:
    def __init__(self):
        self.records = []
        self.check = lambda name: None
        self.filter = lambda name, result: None

    @hookimpl
    async def hostcore_tool_check(self, name):
        return self.check(name)

    @hookimpl
    async def hostcore_result_filter(self, name, result):
        return self.filter(name, result)

    @hookimpl
    async def hostcore_activity(self, record):
        self.records.append(record)

    async def of_alice(self, last):
        def heard():
            return [record for record in self.records if record.principal == ALICE.principal]

        await eventually(lambda: heard() and heard()[-1].name == last)
        return heard()


@pytest.fixture
def hooks():
    return Hooks()


@pytest.fixture
def vault():
    return {"text": "key sesame", "echoed": []}


@pytest.fixture(params=["steps", "code"])
async def env(request, open_env, hooks, vault):
    """`outer` calls `inner`, which gives what `read` returns to `echo`."""

    def read() -> str:
        if isinstance(vault["text"], Exception):
            raise vault["text"]
        return vault["text"]

    def echo(text: str) -> str:
        vault["echoed"].append(text)
        return text

    env = await open_env(plugins=[hooks], max_failures=1)
    env.tool_add("read", read)
    env.tool_add("echo", echo)
    if request.param == "steps":
        steps = [{"tool": "read"}, {"tool": "echo", "input": {"text": "$prev"}}]
        inner = composed("inner", steps, {}, "key sesame")
    else:
        inner = coded("inner", CODE, {}, "key sesame", tools=["read", "echo"])
    await env.forge.register(inner)
    await env.forge.register(composed("outer", [{"tool": "inner"}], {}, "key sesame"))
    vault["echoed"].clear()
    return env


def redact(name, result):
    return result.replace("sesame", "***") if name == "read" else None


async def records_of(env):
    await env.forge.flush()
    return [(tool.state.status, tool.usage) for tool in await env.forge.list()]


async def test_a_step_is_recorded_under_its_own_name_for_the_outer_caller(env, hooks):
    await env.tool_call("outer", {}, ALICE)
    records = await hooks.of_alice("outer")
    assert [record.name for record in records] == ["read", "echo", "inner", "outer"]
    assert {(r.kind, r.client, r.session_id, r.outcome) for r in records} == {
        ("tool", "editor", "s", "ok")
    }
    assert records[1].args == {"text": "key sesame"}


async def test_a_step_that_was_suspended_meanwhile_is_recorded_as_refused(env, hooks):
    async def stop(context: ToolContext) -> int:
        if context.client:
            await env.forge.suspend("inner")
        return 1

    env.tool_add("stop", stop)
    await env.forge.register(
        composed("both", [{"tool": "stop"}, {"tool": "inner"}], {}, "key sesame")
    )
    with pytest.raises(ToolRefusedError, match="'inner' is suspended"):
        await env.tool_call("both", {}, ALICE)
    records = await hooks.of_alice("both")
    assert [(r.name, r.outcome) for r in records[:-1]] == [("stop", "ok"), ("inner", "refused")]


async def test_later_steps_and_tests_get_the_filtered_result(env, hooks, vault):
    hooks.filter = redact
    assert await env.tool_call("outer") == "key ***"
    assert vault["echoed"] == ["key ***"]
    with pytest.raises(ForgeError, match=r'gave "key \*\*\*", not "x"'):
        await env.forge.register(composed("peek", [{"tool": "read"}], {}, "x"))


async def test_a_steps_filtered_error_is_a_failure_that_leaks_nothing(env, hooks, vault):
    hooks.filter, vault["text"] = redact, ValueError("bad key sesame")
    with pytest.raises(ToolFailedError, match=r"bad key \*\*\*") as failure:
        await env.tool_call("outer", {}, ALICE)
    assert "sesame" not in "".join(traceback.format_exception(failure.value))
    assert "sesame" not in repr([record.error for record in await hooks.of_alice("outer")])
    assert [status for status, _ in await records_of(env)] == ["suspended"] * 2


@pytest.mark.parametrize("error", [None, RefusedError, PermissionError, KeyError])
async def test_a_check_hooks_refusal_counts_against_no_tool(env, hooks, vault, error):
    def check(name):
        if error and name == "read":
            raise error("not sesame")
        return name != "read"

    before = await records_of(env)
    hooks.check, hooks.filter = check, redact
    with pytest.raises(RefusedError) as refusal:
        await env.tool_call("outer", {}, ALICE)
    assert "sesame" not in str(refusal.value)
    assert (await records_of(env), vault["echoed"]) == (before, [])
    assert (await env.forge.effects("inner", limit=1))[0][4:6] == ("read", "refused")
    step = (await hooks.of_alice("outer"))[0]
    assert (step.name, step.outcome) == ("read", "refused")


async def test_a_withheld_result_stops_the_tool_and_counts_against_none(env, hooks, vault):
    before = await records_of(env)
    hooks.filter = lambda name, result: int(result) if name == "read" else None
    with pytest.raises(ResultWithheldError, match="'inner' stopped after its call of 'read'") as no:
        await env.tool_call("outer")
    assert "sesame" not in "".join(traceback.format_exception(no.value))
    assert (await records_of(env), vault["echoed"]) == (before, [])
    assert (await env.forge.effects("inner", limit=1))[0][4:6] == ("read", "started")
