"""Other libraries' objects, and objects that say nothing, in a tool's result."""

import base64
import collections
import dataclasses
import enum
import io
import json
import sqlite3
import sys
import types

import attrs
import mcp.types
import pydantic
import pytest
from mcp.server.mcpserver import Image as SdkImage
from pydantic_ai import BinaryContent

from hostcore import ToolFailedError, ToolResult
from support.serving import error_of, on_stdio

BLOCK = {"type": "image", "data": "AAEC", "mimeType": "image/png"}
IMAGE = mcp.types.ImageContent.model_validate(BLOCK)


def text(words):
    return {"type": "text", "text": words}


class Opaque:
    pass


class Response:
    def __repr__(self):
        return "<Response [200]>"


@dataclasses.dataclass
class Box:
    item: object


@attrs.define
class Crate:
    item: object


class Model(pydantic.BaseModel):
    item: object


PLACES = [
    lambda item: item,
    lambda item: [1, {"a": (item,)}],
    lambda item: iter([1, item]),
    lambda item: collections.deque([1, item]),
    lambda item: types.SimpleNamespace(item=item),
    lambda item: Model(item=[item]),
    Box,
    Crate,
]


@pytest.mark.parametrize("place", [*PLACES, lambda key: {key: 1}, lambda s: ToolResult([], [s])])
@pytest.mark.parametrize("value", [Opaque(), object(), Response(), len, lambda: 1, sys, Opaque])
async def test_an_object_without_meaningful_text_is_an_error_at_any_depth(env, place, value):
    env.tool_add("give", lambda: place(value))
    with pytest.raises(ToolFailedError, match=f"{type(value).__name__}, which has no meaningful"):
        await env.tool_call("give", as_result=True)


async def test_python_still_gets_the_object_itself(env):
    value = {"session": Opaque()}
    env.tool_add("give", lambda: value)
    assert await env.tool_call("give") is value


async def test_an_object_with_text_or_items_of_its_own_gives_them(env):
    class Markup:
        def __str__(self):
            return "<p>Hi</p>"

    class Point:
        def __repr__(self):
            return "Point(1, 2)"

    class Rows:
        def __iter__(self):
            yield from ({"n": n} for n in range(2))

    class Level(enum.IntEnum):
        HIGH = 3

    values = [Markup(), Point(), Rows(), range(2), Level.HIGH, collections.Counter("aa")]
    expected = ["<p>Hi</p>", "Point(1, 2)", [{"n": 0}, {"n": 1}], [0, 1], 3, {"a": 2}]
    assert env.tool_result(values).structured == expected


async def test_a_file_in_memory_comes_whole_and_a_row_with_its_names(env):
    database, file = sqlite3.connect(":memory:"), io.StringIO()
    database.row_factory = sqlite3.Row
    file.write("a\nb")
    rows = database.execute("select 1 as n").fetchall()
    env.tool_add("give", lambda: [file, rows])
    assert (await env.tool_call("give", as_result=True)).structured == ["a\nb", [{"n": 1}]]


async def test_keys_that_json_would_merge_are_an_error(env):
    with pytest.raises(ToolFailedError, match="both written '1'"):
        env.tool_result({1: "a", "1": "b"})


@pytest.mark.parametrize(
    "image",
    [
        IMAGE,
        [IMAGE],
        ToolResult([IMAGE]),
        mcp.types.CallToolResult(content=[IMAGE]),
        SdkImage(data=b"\0\1\2", format="png"),
        BinaryContent(b"\0\1\2", media_type="image/png"),
    ],
)
async def test_an_image_object_becomes_an_image(env, image):
    assert env.tool_result(image) == ToolResult([BLOCK])


async def test_text_and_blocks_keep_their_order(env):
    link = {"type": "resource_link", "name": "a", "uri": "file:///a"}
    given = ["Before", IMAGE, mcp.types.TextContent(text="After"), mcp.types.ResourceLink(**link)]
    assert env.tool_result(given).content == [text("Before"), BLOCK, text("After"), link]


@pytest.mark.parametrize("place", [p for p in PLACES[1:] if p is not PLACES[5]])
async def test_an_image_inside_data_follows_that_data(env, place):
    data, image = env.tool_result(place(IMAGE)).content
    assert "[attachment 1: image]" in data["text"] and image == BLOCK


async def test_an_mcp_error_result_is_a_failure(env):
    with pytest.raises(ToolFailedError, match=r"^No such row$"):
        env.tool_result(mcp.types.CallToolResult(content=[text("No such row")], is_error=True))


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P", "CMYK"])
async def test_a_pillow_image_becomes_a_png(env, mode):
    pillow = pytest.importorskip("PIL.Image")
    [block] = env.tool_result(pillow.new("RGB", (3, 2), "red").convert(mode)).content
    image = pillow.open(io.BytesIO(base64.b64decode(block["data"])))
    assert (block["mimeType"], image.format, image.size) == ("image/png", "PNG", (3, 2))
    assert image.convert("RGB").getpixel((0, 0)) == (255, 0, 0)


async def test_an_array_comes_whole(env):
    numpy = pytest.importorskip("numpy")
    day = numpy.array(["2020-01-02"], "datetime64[ns]")
    data = env.tool_result([numpy.arange(5000), numpy.float32(0.5), day]).structured
    assert data == [list(range(5000)), 0.5, ["2020-01-02T00:00:00.000000000"]]


TOOLS = """
from hostcore import ToolResult, tool

@tool
def picture():
    from mcp.types import ImageContent
    return ImageContent(data="AAEC", mime_type="image/png")

@tool
def both():
    return ToolResult([picture()], {"n": 1})

@tool
def opaque():
    return {"handle": object()}
"""


async def test_the_command_line_and_serve_convert_alike(sandbox):
    sandbox.write("user/tools/give.py", TOOLS)
    assert sandbox.json("tools", "call", "picture") == [BLOCK]
    failed = sandbox.run("tools", "call", "opaque")
    assert (failed.returncode, failed.stdout) == (1, "") and "no meaningful text" in failed.stderr
    assert [row["outcome"] for row in sandbox.json("logs")] == ["ok", "failed"]
    assert "is not shown" in sandbox.run("tools", "call", "both", "--format", "json").stderr
    async with on_stdio(sandbox) as client:
        assert (await client.call_tool("picture")).content == [IMAGE]
        assert "no meaningful text" in await error_of(client, "opaque")


@pytest.mark.parametrize(
    "shape",
    [
        lambda rows: rows,
        lambda rows: {"total": 1, "rows": rows, "more": [rows, "é", {}]},
        lambda rows: dict(enumerate(rows)),
    ],
)
async def test_a_large_value_is_written_as_a_small_one_is(env, shape):
    value = shape([{"id": n, "tags": ["a", n / 2]} for n in range(3000)])
    result = env.tool_result(value)
    assert result.text == json.dumps(value, ensure_ascii=False)
    assert result.structured == json.loads(result.text)
