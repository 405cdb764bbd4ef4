import pytest
from hypothesis import given
from hypothesis import strategies as st

from hostcore import (
    ForgeError,
    Policy,
    PolicyError,
    ToolArgumentsError,
    ToolContext,
    ToolFailedError,
    ToolNotFoundError,
    ToolRefusedError,
    hookimpl,
)
from hostcore_forge.definitions import TemplateFiller
from support.forge import coded, composed, doubler, inverter

ANYTHING = {"type": "object"}


@pytest.fixture
async def env(open_env):
    env = await open_env(enabled=True)
    env.tool_add("echo", lambda args, context: args, ANYTHING, raw=True, safe=True)
    return env


def through(step, kind):
    """A tool that does nothing but call `step`, which gives 1."""
    if kind == "steps":
        return composed("outer", [{"tool": step}], {}, 1)
    code = f"def run():\n  try:\n    return {step}()\n  except Exception:\n    return 'caught'"
    return coded("outer", code, {}, 1, tools=[step])


async def test_inputs_are_mapped_from_arguments_and_earlier_steps(env):
    steps = [
        {"id": "first", "tool": "echo", "input": {"xs": ["$input.n", 7], "opt": "$input.opt"}},
        {"tool": "add", "input": {"a": "$prev.xs.0", "b": "$steps.first.xs.1"}},
    ]
    output = {"all": "$steps.first", "text": "${input.who}: ${steps.add}, $5, $${prev}, ${HOME}"}
    properties = {"n": {"type": "integer"}, "opt": {}, "who": {"default": "me"}}
    expected = {"all": {"xs": [1, 7]}, "text": "me: 8, $5, ${prev}, ${HOME}"}
    definition = composed("mapped", steps, {"n": 1}, expected)
    await env.forge.register(
        definition | {"output": output, "input_schema": {"properties": properties}}
    )
    assert await env.tool_call("mapped", {"n": 2, "opt": None, "who": "${prev}"}) == {
        "all": {"xs": [2, 7], "opt": None},
        "text": "${prev}: 9, $5, ${prev}, ${HOME}",
    }
    with pytest.raises(ToolArgumentsError):
        await env.tool_call("mapped", {"n": "two"})


pieces = st.lists(st.sampled_from(["$", "{", "}", "input", ".", "x", "prev", " "])).map("".join)


@given(st.recursive(pieces | st.integers() | st.none(), st.lists), pieces)
def test_values_are_never_read_as_references(value, text):
    filling = TemplateFiller({"input": {"x": value, "text": text}, "prev": "leak"})
    assert filling.filled({"k": ["$input.x", "<${input.text}>"]}) == {"k": [value, f"<{text}>"]}


def without(field):
    return {key: value for key, value in doubler().items() if key != field}


def with_input(**mapping):
    return doubler() | {"steps": [{"tool": "add", "input": mapping}]}


@pytest.mark.parametrize(
    ("definition", "message"),
    [
        ([], "is a mapping"),
        (without("tests"), "tests"),
        (without("steps"), "exactly one of"),
        (doubler(code="def run(): pass"), "exactly one of"),
        (doubler(tools=["add"]), "only with `code`"),
        (doubler(tests=[]), "tests"),
        (doubler(step=[]), "Did you mean 'steps'"),
        (doubler("two words"), "its name must"),
        (doubler("line\n"), "its name must"),
        (doubler(description="x" * 1_000_001), "longer than"),
        (doubler(description="\ud800"), "surrogates"),
        (doubler(input_schema={"type": "array"}), "type `object`"),
        (doubler(output_schema={"type": "int"}), "output_schema"),
        (doubler(output_schema={"type": "string"}), "does not fit output_schema"),
        (doubler(tests=[{"input": {"n": 2}, "output": 5}]), "test 1 gave 4, not 5"),
        (doubler(tests=[{"input": {"n": 0}, "output": False}]), "gave 0, not false"),
        (doubler(tests=[{"input": {}, "output": 0}]), "does not fit input_schema"),
        (with_input(a="$input.m"), "no argument is named 'm'"),
        (with_input(a="$steps.add"), "no earlier step"),
        (with_input(a="$prev"), "no step comes before"),
        (with_input(a=["$input.n.x"]), r"\$input.n.x has no value"),
        (
            composed("x", [{"tool": "echo", "input": "$input.a." + "9" * 5000}], {"a": []}, 1),
            "no value",
        ),
        (composed("x", [{"tool": "addd"}], {}, 1), "Did you mean 'add'"),
        (composed("x", [{"tool": "x"}], {}, 1), "cycle"),
        (composed("x", [{"tool": "forge_tool"}], {}, 1), "may not forge"),
        (
            composed(
                "x", [{"tool": "echo", "input": {"a": ["$input"] * 99}}], {"a": "x" * 200_000}, 1
            ),
            "more than",
        ),
    ],
)
async def test_a_bad_definition_is_not_admitted(env, definition, message):
    with pytest.raises(ForgeError, match=message):
        await env.forge.register(definition)
    assert await env.forge.list() == []


async def test_cycles_are_refused(env):
    def calling(name, step):
        return composed(name, [{"tool": step, "input": "$input"}], {"n": 1}, 2)

    for definition in (doubler("a"), calling("b", "a"), calling("c", "b")):
        await env.forge.register(definition)
    with pytest.raises(ForgeError, match="a -> c -> b -> a"):
        await env.forge.upsert(calling("a", "c"))

    async def back(n: int, context: ToolContext) -> int:
        return 2 if n == 1 else await env.tool_call("loop", {"n": n}, context)

    env.tool_add("back", back)
    await env.forge.register(calling("loop", "back"))
    with pytest.raises(ToolFailedError, match="called itself"):
        await env.tool_call("loop", {"n": 2})


@pytest.mark.parametrize("kind", ["steps", "code"])
async def test_forging_gains_nothing_over_safe_mode_or_secret_tools(env, kind):
    calls = []
    env.tool_add("wipe", lambda: calls.append(1) or 1)
    env.tool_add("vault", lambda: calls.append(1) or 1, secret=True, safe=True)
    safe, model = ToolContext(safe=True), ToolContext(from_model=True, session_id="s")
    for step, context, error in (
        ("wipe", safe, ToolRefusedError),
        ("vault", model, ToolNotFoundError),
    ):
        with pytest.raises(ForgeError):
            await env.forge.register(through(step, kind), context=context)
        assert not calls
        await env.forge.upsert(through(step, kind))
        assert calls.pop()
        assert "outer" not in await env.tools(context=context)
        with pytest.raises(error):
            await env.tool_call("outer", {}, context)
        assert not calls
        await env.forge.remove("outer")

    await env.forge.register(doubler())
    assert await env.tool_call("double", {"n": 1}, safe) == 2


async def test_policy_reaches_forged_tools_and_their_steps(open_env, new_database):
    class Overlay:
        @hookimpl
        def hostcore_policy(self):
            return Policy(deny_tools=["add", "banned*"])

    database = new_database("sqlite")
    await (await open_env(database)).forge.register(doubler())
    env = await open_env(database, overlays=[Overlay()])
    assert "double" not in await env.tools()
    with pytest.raises(PolicyError):
        await env.tool_call("double", {"n": 1})
    for definition in (doubler("again"), inverter("banned_name")):
        with pytest.raises(PolicyError):
            await env.forge.register(definition)


async def test_an_upsert_shows_however_small_its_change(env):
    for value in (1, True):
        await env.forge.upsert(composed("fixed", [{"tool": "echo"}], {}, value) | {"output": value})
        assert await env.tool_call("fixed") is value


async def test_a_later_plugin_tool_keeps_its_name(env):
    await env.forge.register(doubler())
    env.tool_add("double", lambda n: "the plugin's")
    assert await env.tool_call("double", {"n": 1}) == "the plugin's"


async def test_a_session_cannot_stand_in_for_a_shared_tools_step(env):
    await env.forge.register(composed("outer", [{"tool": "echo"}], {}, {}))
    env.tool_remove("echo")
    await env.forge.register(coded("echo", "def run(): return {}", {}, {}), session_id="s")
    with pytest.raises(ToolRefusedError, match="missing tool: echo"):
        await env.tool_call("outer", {}, ToolContext(session_id="s"))


async def test_changes_are_announced(env):
    events = []
    for event in ("TOOL_ADDED", "TOOL_REMOVED"):
        env.on_event(event, lambda payload, e=event: events.append((e, payload["tool"].name)))
    await env.forge.register(doubler())
    for change in (env.forge.suspend, env.forge.reactivate, env.forge.remove):
        await env.tools()
        await change("double")
    assert events == [("TOOL_ADDED", "double"), ("TOOL_REMOVED", "double")] * 2


async def test_models_forge_for_their_own_session_and_only_when_enabled(env, open_env):
    model = ToolContext(from_model=True, session_id="s", agent_id="a")
    plain = await open_env()
    assert "forge_tool" not in await plain.tools(context=model)
    with pytest.raises(ToolNotFoundError):
        await plain.tool_call("forge_tool", doubler(), model)

    assert "forge_tool" in await env.tools(context=model)
    with pytest.raises(ToolArgumentsError):
        await env.tool_call("forge_tool", doubler(tier="shared"), model)
    with pytest.raises(ToolFailedError, match="gave 4, not 5"):
        await env.tool_call("forge_tool", doubler(tests=[{"input": {"n": 2}, "output": 5}]), model)
    for context in (model.changed(session_id=None), model.changed(safe=True)):
        with pytest.raises(ToolRefusedError):
            await env.tool_call("forge_tool", doubler(), context)

    assert (await env.tool_call("forge_tool", doubler(), model))["tier"] == "session"
    assert await env.tool_call("double", {"n": 8}, model) == 16
    assert "double" not in await env.tools()
    assert not (await env.tools(context=model))["double"].trusted


async def test_schemas_take_ecmascripts_patterns_and_never_backtrack_for_ever(open_env):
    env = await open_env()
    env.tool_add("echo", lambda text: text)
    schema = {"type": "string", "pattern": r"^(\p{L}+)+$"}
    steps = [{"tool": "echo", "input": "$input"}]
    await env.forge.register(composed("word", steps, {"text": "é"}, "é", output_schema=schema))
    with pytest.raises(ToolFailedError, match="does not fit output_schema"):
        await env.tool_call("word", {"text": "a" * 100 + "!"})
