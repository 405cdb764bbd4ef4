"""What counts for a tool, against it, or not at all."""

import asyncio
import time
from contextvars import ContextVar

import pytest

from hostcore import (
    FileError,
    ForgeError,
    ToolArgumentsError,
    ToolContext,
    ToolFailedError,
    ToolRefusedError,
    ToolResult,
    ToolTimeoutError,
    hookimpl,
)
from support.forge import coded, composed

USER = ContextVar("user", default="boss")


class Guard:
    @hookimpl
    def hostcore_tool_check(self, name, context):
        if name == "one" and "intern" in (context.agent_id, context.session_id, USER.get()):
            raise PermissionError("not for interns")


@pytest.fixture
async def env(open_env):
    env = await open_env(plugins=[Guard()], max_failures=2)
    env.tool_add("one", lambda: 1)
    return env


@pytest.fixture(params=["steps", "code"])
def calling(request):
    def calling(name, step):
        if request.param == "steps":
            return composed(name, [{"tool": step}], {}, 1)
        return coded(name, f"def run(): return {step}()", {}, 1, tools=[step])

    return calling


async def test_a_hooks_refusal_counts_against_no_tool_however_deep(env, calling):
    await env.forge.register(calling("inner", "one"))
    await env.forge.register(calling("outer", "inner"))
    with pytest.raises(ToolRefusedError, match="not for interns"):
        await env.tool_call("outer", {}, ToolContext(agent_id="intern"))
    assert await env.tool_call("outer", {}, ToolContext(agent_id="boss")) == 1
    assert [tool.usage[:3] for tool in await env.forge.list()] == [(2, 2, 0), (1, 1, 0)]


async def test_steps_see_the_callers_context_variables(env, calling):
    await env.forge.register(calling("outer", "one"))
    token = USER.set("intern")
    with pytest.raises(ToolRefusedError, match="not for interns"):
        await env.tool_call("outer")
    USER.reset(token)


@pytest.mark.parametrize(("tier", "who"), [("shared", "agent_id"), ("agent", "session_id")])
async def test_tests_run_as_whoever_forges_in_any_tier(env, calling, tier, who):
    context = ToolContext(**{"agent_id": "a", who: "intern"})
    with pytest.raises(ForgeError, match="not for interns"):
        await env.forge.register(calling("outer", "one"), tier=tier, context=context)


async def test_a_step_that_raises_one_of_hostcores_errors_has_failed(env, calling, sandbox):
    file = sandbox.write("project/data", "")

    def read() -> int:
        if not file.exists():
            raise FileError(file, "is gone.")
        return 1

    env.tool_add("read", read)
    await env.forge.register(calling("outer", "read"))
    file.unlink()
    for session in "ab":
        with pytest.raises(ToolFailedError, match="is gone"):
            await env.tool_call("outer", {}, ToolContext(session_id=session))
    assert (await env.forge.state("outer"))[:2] == ("suspended", "2 failures in a row")


async def test_running_out_the_usual_time_is_a_failure_and_a_callers_hurry_is_not(env, calling):
    quick = asyncio.Event()

    async def wait() -> int:
        return int(await quick.wait())

    env.tool_add("wait", wait)
    quick.set()
    await env.forge.register(calling("outer", "wait"))
    quick.clear()
    with pytest.raises(ToolTimeoutError):
        await env.tool_call("outer", {}, ToolContext(deadline=time.monotonic() + 0.1))
    env.settings_store.set("tool_calls.timeout", 0.1, scope="explicit")
    with pytest.raises(ToolTimeoutError):
        await env.tool_call("outer")
    await env.forge.flush()
    assert (await env.forge.usage("outer"))[:3] == (1, 0, 1)


async def test_a_steps_image_is_not_dropped(env):
    blocks = [{"type": "text", "text": "a"}, {"type": "image", "data": "AA==", "mimeType": "x/y"}]
    env.tool_add("shot", lambda: ToolResult(blocks))
    await env.forge.register(composed("outer", [{"tool": "shot"}], {}, blocks))
    assert await env.tool_call("outer") == blocks


async def test_an_unknown_argument_does_not_count_against_code(env):
    schema = {"properties": {"n": {}}}
    code = "def run(n, **more): return n"
    await env.forge.register(coded("strict", code, {"n": 1}, 1, input_schema=schema))
    with pytest.raises(ToolArgumentsError):
        await env.tool_call("strict", {"n": 1, "m": 2})
    assert (await env.forge.usage("strict")).uses == 0
    schema["additionalProperties"] = True
    await env.forge.register(coded("lax", code, {"n": 1, "m": 2}, 1, input_schema=schema))


@pytest.mark.parametrize("id", ["", "x" * 300, "a\0b"], ids=["empty", "long", "nul"])
async def test_a_caller_with_any_id_reaches_shared_tools(open_env, database, id):
    env, context = await open_env(database), ToolContext(session_id=id, agent_id=id)
    env.tool_add("one", lambda: 1)
    await env.forge.register(composed("outer", [{"tool": "one"}], {}, 1))
    assert "outer" in await env.tools(context=context)
    assert await env.tool_call("outer", {}, context) == 1
    assert (await env.forge.usage("outer")).uses == 1


async def test_a_promotion_to_another_agent_does_not_share(env, calling):
    await env.forge.register(calling("outer", "one"), agent_id="a")
    with pytest.raises(ForgeError, match="with everyone"):
        await env.forge.promote("outer", agent_id="b")
    assert "outer" not in await env.tools()


def nested(depth):
    return [nested(depth - 1)] if depth else 0


async def test_data_that_is_nested_too_deep_is_refused(env):
    with pytest.raises(ForgeError, match="levels deep"):
        await env.forge.register(coded("deep", "def run(): return 1", {}, nested(400)))
    code = "def run(n):\n  x = 0\n  for _ in range(n): x = [x]\n  return x"
    await env.forge.register(coded("deep", code, {"n": 1}, [0], output_schema={"const": [0]}))
    with pytest.raises(ToolFailedError):
        await env.tool_call("deep", {"n": 400})
    assert (await env.forge.usage("deep")).failures == 1
