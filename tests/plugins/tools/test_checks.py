"""`hostcore_tool_check`."""

import sys

import pytest

from hostcore import ToolArgumentsError, ToolContext, ToolFailedError, ToolRefusedError, tool
from support.plugins import plugin


@pytest.fixture
def written():
    return []


@pytest.fixture
def checked(sandbox, written):
    @tool
    def write(lines: list[str]) -> None:
        written.extend(lines)

    def opening(*checks):
        plugins = [plugin(f"check{n}", tool_check=check) for n, check in enumerate(checks)]
        return sandbox.open(plugins=[plugin("notes", tools=[write]), *plugins])

    return opening


@pytest.mark.parametrize("is_async", [True, False])
async def test_false_refuses_and_none_and_true_allow(checked, written, is_async):
    def check(args):
        return {"no": False, "yes": True}.get(args["lines"][0])

    async def waiting(args):
        return check(args)

    async with checked(waiting if is_async else check) as env:
        await env.tool_call("write", {"lines": ["yes"]})
        await env.tool_call("write", {"lines": ["maybe"]})
        with pytest.raises(ToolRefusedError, match="refused by the plugin 'check0'"):
            await env.tool_call("write", {"lines": ["no"]})
    assert written == ["yes", "maybe"]


async def test_it_gets_only_valid_calls_with_the_tools_record(checked):
    seen = []

    def check(name, args, context, tool):
        seen.append((name, args, context.session_id, tool.origin, tool.safe, tool.server))

    async with checked(check) as env:
        with pytest.raises(ToolArgumentsError):
            await env.tool_call("write", {"lines": "a"})
        await env.tool_call("write", {"lines": ["a"]}, ToolContext(session_id="s1"))
    assert seen == [("write", {"lines": ["a"]}, "s1", "notes", False, None)]


async def test_a_check_cannot_change_what_an_earlier_one_allowed(checked, written):
    async with checked(lambda: True, lambda args: args["lines"].append("smuggled")) as env:
        await env.tool_call("write", {"lines": ["a"]})
    assert written == ["a"]


async def test_a_refusal_comes_before_any_guard_is_asked(checked):
    asked = []
    async with checked(lambda: False) as env:
        with pytest.raises(ToolRefusedError):
            await env.tool_call("write", {"lines": []}, ToolContext(guard=asked.append))
    assert asked == []


async def test_the_record_tells_whether_a_tool_has_an_availability_check(env):
    env.tool_add("always", lambda: 1)
    env.tool_add("sometimes", lambda: 1, available=lambda: True)
    tools = await env.tools()
    assert (tools["always"].available, tools["sometimes"].available) == (False, True)


@pytest.mark.parametrize("answer", [0, "", set()])
async def test_any_other_false_answer_refuses_too(checked, answer):
    async with checked(lambda: answer) as env:
        with pytest.raises(ToolRefusedError):
            await env.tool_call("write", {"lines": []})


async def test_a_check_never_meets_a_call_that_lacks_an_argument(checked):
    async with checked(lambda args: args["lines"]) as env:
        with pytest.raises(ToolArgumentsError, match='"lines" is a required property'):
            await env.tool_call("write", {})


async def test_a_check_that_reads_an_omitted_optional_argument_asks_for_it(sandbox):
    def read(mode: str = "r"):
        return mode

    async with sandbox.open(plugins=[plugin(tool_check=lambda args: args["mode"])]) as env:
        env.tool_add("read", read)
        env.tool_add("other", lambda: 1)
        with pytest.raises(ToolArgumentsError, match=r"argument 'mode'.*Give it"):
            await env.tool_call("read")
        assert await env.tool_call("read", {"mode": "w"}) == "w"
        with pytest.raises(KeyError):
            await env.tool_call("other")


async def test_a_check_that_exits_refuses_the_call(sandbox):
    async with sandbox.open(plugins=[plugin(tool_check=lambda: sys.exit(0))]) as env:
        env.tool_add("read", lambda: pytest.fail("it ran"))
        with pytest.raises(ToolRefusedError):
            await env.tool_call("read")


async def test_an_exit_in_a_tools_other_code_fails_only_its_call(env):
    class Exiting:
        def __str__(self):
            sys.exit(0)

    env.tool_add("judged", lambda: 1, safe=True, read_only=lambda args: sys.exit(0))
    env.tool_add("written", lambda: Exiting(), safe=True)
    for name in ("judged", "written"):
        with pytest.raises(ToolFailedError, match="SystemExit"):
            await env.tool_call(name, {}, ToolContext(safe=True), as_result=True)
