"""`tool_add(replace=True)`."""

import pytest

from hostcore import ExtensionConflict, PluginError

PLUGIN = """
from hostcore import Extension, Service, hookimpl, tool

@tool
def declared():
    return "theirs"

class Adder:
    def __init__(self, env):
        self.env = env

    def add_late(self, name):
        self.env.tool_add(name, lambda: "theirs", replace=True)

@hookimpl
def hostcore_tools():
    return [declared]

@hookimpl
def hostcore_start(env):
    env.tool_add("started", lambda: "theirs")

@hookimpl
def hostcore_extend():
    return Extension(services=[Service(Adder, methods=["add_late"])])
"""


def test_a_notebook_runs_its_cell_again(sandbox):
    with sandbox.open_sync() as env:
        env.tool_add("cell", lambda: 1, replace=True, safe=True)
        assert env.tool_call("cell") == 1
        with pytest.raises(ExtensionConflict, match="replace=True"):
            env.tool_add("cell", lambda: 2)
        with pytest.raises(PluginError):
            env.tool_add("cell", lambda *rest: 2, replace=True)
        assert env.tool_call("cell") == 1
        env.tool_add("cell", lambda n: n, replace=True)
        assert env.tool_call("cell", {"n": 3}) == 3 and not env.tools()["cell"].safe
        assert env.tool_remove("cell") and "cell" not in env.tools()
        env.tool_add("cell", lambda: 4)


async def test_listeners_hear_of_both_tools(env):
    env.tool_add("cell", lambda: 1, description="old")
    heard = []
    for event in ("TOOL_REMOVED", "TOOL_ADDED"):
        env.on_event(event, lambda got, event=event: heard.append((event, got["tool"].description)))
    env.tool_add("cell", lambda: 2, description="new", replace=True)
    assert await env.tool_call("cell") == 2
    assert heard == [("TOOL_REMOVED", "old"), ("TOOL_ADDED", "new")]


@pytest.mark.parametrize("overlay", [False, True])
async def test_neither_a_plugin_nor_the_program_replaces_the_others(sandbox, overlay):
    sandbox.install("theirs", PLUGIN, overlay=overlay)
    async with sandbox.open(installed=["theirs"]) as env:
        env.add_late("late")
        for name in ("declared", "started", "late"):
            with pytest.raises(ExtensionConflict):
                env.tool_add(name, lambda: "ours", replace=True)
            assert await env.tool_call(name) == "theirs"
        env.tool_add("own", lambda: "ours")
        with pytest.raises(ExtensionConflict):
            env.add_late("own")
        assert await env.tool_call("own") == "ours"
