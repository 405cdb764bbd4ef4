"""A return type gives an output schema, which changes no result and fails no call."""

from __future__ import annotations

import enum
import functools
import subprocess
import sys
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Final, Generic, Literal, NewType, NotRequired, TypedDict, TypeVar

import pytest
from jsonschema import Draft202012Validator
from mcp_types import CallToolResult, ImageContent
from pydantic import BaseModel, Field, RootModel, computed_field
from typing_extensions import ReadOnly, TypeAliasType

from hostcore import ToolFailedError, ToolResult, hookimpl
from hostcore.masking import MASK
from support.proxying import typescript_client
from support.serving import connected

T = TypeVar("T")


@dataclass
class Weather:
    celsius: float
    wind: str | None = None


WEATHER = {
    "type": "object",
    "properties": {
        "celsius": {"type": "number"},
        "wind": {"anyOf": [{"type": "string"}, {"type": "null"}]},
    },
    "required": ["celsius", "wind"],
}


class Row(TypedDict):
    id: Annotated[int, Field(description="Its key.")]
    note: NotRequired[str]


class Tree(BaseModel):
    full_name: str = Field("default-key", serialization_alias="fullName")
    hidden: str = Field("", exclude=True)
    below: list[Tree] = []

    @computed_field
    def size(self) -> int:
        return len(self.below)


class Closed(BaseModel, extra="forbid"):
    id: int


class Level(enum.Enum):
    LOW = 1


@dataclass
class Page(Generic[T]):
    items: list[T]


@dataclass
class Rows(Page[Row], Generic[T]):
    cursor: T


Id = NewType("Id", int)
Forecast = TypeAliasType("Forecast", Weather)


class Named(TypedDict):
    id: ReadOnly[Id]
    weather: ReadOnly[NotRequired[Forecast]]


@dataclass
class Fixed:
    id: Final[int]


@dataclass
class Everything:
    at: datetime = datetime(2026, 1, 2)
    price: Decimal = Decimal("1.5")
    path: Path = Path("a")
    raw: bytes = b"\xff"
    level: Level = Level.LOW
    mode: Literal["a", 1] = "a"
    pair: tuple[int, str] = (1, "a")
    tags: frozenset[str] = frozenset("a")
    rows: dict[int, Row] = field(default_factory=lambda: {1: {"id": 1}})
    tree: Tree = field(default_factory=Tree)
    other: range | object = range(2)
    inner: Everything | None = None


class Shot(BaseModel):
    picture: ImageContent


def returning(hint, value=None):
    def give():
        return value

    give.__annotations__["return"] = hint
    return give


@pytest.mark.parametrize(
    ("hint", "value", "wrong"),
    [
        ("Weather", Weather(1), {"celsius": "warm", "wind": None}),
        (Annotated[Row, "note"], {"id": 1, "more": 2}, {"note": "a"}),
        (Tree, Tree(below=[Tree()]), {"size": 1, "below": [{"size": "none"}]}),
        (Page[int], Page([1]), {"items": ["a"]}),
        (Page[Page[int]], Page([Page([1])]), {"items": [{"items": ["a"]}]}),
        (Rows[str], Rows([{"id": 1}], "next"), {"items": 1, "cursor": "next"}),
        (Forecast, Weather(1), {"celsius": "warm", "wind": None}),
        (Named, {"id": 1}, {"id": "a"}),
        (Named, {"id": 1}, {"id": 1, "weather": {}}),
        (Fixed, Fixed(1), {"id": "a"}),
        (Everything, Everything(inner=Everything()), {}),
    ],
)
async def test_the_schema_fits_what_is_written_and_no_result_changes(env, hint, value, wrong):
    env.tool_add("typed", functools.partial(returning(hint, value)))
    env.tool_add("untyped", lambda: value)
    schema = (await env.tool_info("typed")).export("mcp")["outputSchema"]
    result = await env.tool_call("typed", as_result=True)
    assert result == await env.tool_call("untyped", as_result=True)
    assert await env.tool_call("typed") is value
    check = Draft202012Validator(schema)
    check.validate(result.structured)
    assert not check.is_valid(wrong)
    assert schema["type"] == "object" and "default-key" not in str(schema)
    assert env.problems == []


@pytest.mark.parametrize(
    "hint",
    [
        *(str, dict, list[Weather], Weather | None, ToolResult, "OnlyForTypeCheckers"),
        *(RootModel[list[int]], CallToolResult, Shot),
    ],
)
async def test_other_types_give_no_schema(env, hint):
    env.tool_add("give", returning(hint))
    assert (await env.tool_info("give")).output_schema is None


async def test_a_given_schema_comes_first(env):
    env.tool_add("strict", returning(Weather, "warm"), output_schema=WEATHER)
    env.tool_add("none", returning(Weather, "warm"), output_schema={})
    with pytest.raises(ToolFailedError, match="does not fit"):
        await env.tool_call("strict")
    assert "outputSchema" not in (await env.tool_info("none")).export("mcp")


@pytest.mark.parametrize("as_result", [False, True])
@pytest.mark.parametrize(
    ("value", "fault"),
    [
        (Weather("private"), "breaks the schema's properties/celsius/type"),
        ({"private": 1}, "lacks 'celsius'"),
        ("private", "has no structured data"),
    ],
)
async def test_a_misfit_is_reported_once_without_its_data(env, value, fault, as_result):
    env.tool_add("give", returning(Weather, value))
    for _ in range(2):
        got = await env.tool_call("give", as_result=as_result)
        assert got == (env.tool_result(value) if as_result else value)
    [problem] = env.problems
    assert f"'give' does not fit its return type: it {fault}." in problem
    assert "private" not in problem


async def test_a_plain_call_runs_no_code_of_a_model(env):
    ran = []

    class Costly(BaseModel):
        id: int = 1

        @computed_field
        def total(self) -> int:
            ran.append(self)
            return 1

    env.tool_add("give", returning(Costly, Costly()))
    await env.tool_call("give")
    assert ran == []


async def test_no_official_client_loses_a_result(sandbox, monkeypatch):
    class Withholding:
        @hookimpl
        def hostcore_result_filter(self, name):
            return "Withheld." if name == "filtered" else None

    monkeypatch.setenv("HOSTCORE_POLICY", str(sandbox.write("policy.yaml", "redact: ['4242']")))
    cases = {
        "fits": (Weather(1.5), {"celsius": 1.5, "wind": None}),
        "misses": ({"celsius": None}, {"hostcore_result": {"celsius": None}}),
        "lacks": ({"celsius": 1}, {"hostcore_result": {"celsius": 1}}),
        "redacted": (Weather(4242), {"hostcore_result": {"celsius": MASK, "wind": None}}),
        "masked": (Weather(1, "4242"), {"celsius": 1, "wind": MASK}),
        "filtered": (Weather(1), {"hostcore_result": "Withheld."}),
        "text": ("No 4242.", {"hostcore_result": f"No {MASK}."}),
        "nothing": (None, {"hostcore_result": None}),
        "closed": (Closed(id=1), {"id": 1}),
        "extra": ({"id": 1, "more": 2}, {"hostcore_result": {"id": 1, "more": 2}}),
    }
    async with sandbox.open(plugins=[Withholding()]) as env:
        for name, (value, _) in cases.items():
            env.tool_add(name, returning(Closed if name in ("closed", "extra") else Weather, value))
        env.tool_add("tree", returning(Tree, Tree()))
        listener = await env.mcp_serve(include=[*cases, "tree"])
        server = {"url": listener.url, "headers": listener.headers}
        got = await typescript_client(server, [(name, {}) for name in cases])
        listed = {tool["name"]: tool["outputSchema"] for tool in got["tools"]}
        assert listed["fits"]["properties"] == WEATHER["properties"]
        assert listed["fits"]["anyOf"][0] == {"required": WEATHER["required"]}
        assert "size" in listed["tree"]["properties"] and "Tree" in listed["tree"]["$defs"]
        replies = [got["results"]]
        for mode in ("auto", "legacy"):
            async with connected(listener, mode) as client:
                results = [await client.call_tool(name, {}) for name in cases]
            replies.append([each.model_dump(by_alias=True) for each in results])
        blamed = {name for name in cases if f"'{name}'" in str(env.problems)}
    assert blamed == {"misses", "lacks", "text", "nothing", "extra"}
    for results in replies:
        assert [each["structuredContent"] for each in results] == [d for _, d in cases.values()]
        assert not any(each.get("isError") for each in results)


async def test_a_server_that_cuts_results_lists_no_schema(sandbox):
    sandbox.write("user/settings.yaml", "profiles: {short: {max_result_chars: 500}}")
    async with sandbox.open() as env:
        env.tool_add("long", returning(Weather, Weather(1, "gale " * 500)))
        async with connected(await env.mcp_serve(profile="short")) as client:
            assert not any(tool.output_schema for tool in (await client.list_tools()).tools)
            result = await client.call_tool("long", {})
    assert not result.is_error and "was cut" in result.content[0].text


BUNDLE = """
import dataclasses
from hostcore import hookimpl, static, tool

@dataclasses.dataclass
class Weather:
    celsius: float
    wind: str | None = None

@tool
def weather() -> Weather:
    return Weather("warm")

@hookimpl
@static
def hostcore_tools():
    return [weather]
"""
PROGRAM = """
import sys
from hostcore import Env

with Env.open_sync(".") as env:
    schema = env.tool_info("weather").output_schema
    print(schema, [name for name in sys.modules if "forecast" in name] != [])
    print(env.tool_call("weather", as_result=True).text, "pydantic" in sys.modules)
"""


def test_the_index_keeps_the_schema_and_a_dataclass_needs_no_pydantic(sandbox):
    sandbox.install("forecast", BUNDLE)
    for is_imported in (True, False):
        command = [sys.executable, "-c", PROGRAM]
        run = subprocess.run(command, cwd=sandbox.project, capture_output=True, text=True)
        expected = [f"{WEATHER} {is_imported}", '{"celsius": "warm", "wind": null} False']
        assert run.stdout.splitlines() == expected, run.stderr
