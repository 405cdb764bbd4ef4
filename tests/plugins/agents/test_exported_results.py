"""`ToolResult.export`, checked against each vendor's own types."""

from base64 import b64encode

import pytest
from pydantic import TypeAdapter

from hostcore import Audio, Image, ToolResult

pytestmark = pytest.mark.xdist_group("pydantic-ai")

PNG, GIF = b"\x89PNG\r\n\x1a\n\xff\xfe", b"GIF89a"
TEXT = {"type": "text", "text": "Sales"}
# The image's label is wrong, as a server's often is.
CHART = ToolResult([TEXT, Image(PNG, "image/jpeg").block()], {"total": 5})
ENCODED = b64encode(PNG).decode()


def test_openai():
    from openai.types.chat import ChatCompletionToolMessageParam
    from openai.types.responses.response_input_item import FunctionCallOutput

    message = CHART.export("openai", "c1")
    assert TypeAdapter(ChatCompletionToolMessageParam).validate_python(message) == message
    assert (message["tool_call_id"], message["content"]) == ("c1", "Sales\n[image image/jpeg]")
    item = FunctionCallOutput.model_validate(CHART.export("openai-responses", "c1"))
    assert (item.call_id, item.output[1].image_url) == ("c1", f"data:image/png;base64,{ENCODED}")
    assert ToolResult([TEXT]).export("openai-responses", "c1")["output"] == "Sales"


def test_anthropic():
    from anthropic.types import ToolResultBlockParam

    block = CHART.export("anthropic", "c1", failed=True)
    checked = (adapter := TypeAdapter(ToolResultBlockParam)).validate_python(block)
    assert adapter.dump_python(checked, mode="json") == block and block["is_error"] is True
    source = {"type": "base64", "media_type": "image/png", "data": ENCODED}
    assert block["content"][1] == {"type": "image", "source": source}


def test_gemini():
    from google.genai.types import Part

    answer = Part.model_validate(CHART.export("gemini", "c1", name="draw")).function_response
    assert (answer.id, answer.name, [*answer.response]) == ("c1", "draw", ["output"])
    assert [(p.inline_data.mime_type, p.inline_data.data) for p in answer.parts] == [
        ("image/png", PNG)
    ]
    moving = ToolResult([Image(GIF, "image/gif").block()]).export("gemini", name="d", failed=True)
    assert moving["functionResponse"].keys() == {"name", "response"}
    assert "no GIF" in moving["functionResponse"]["response"]["error"]


def test_mcp():
    from mcp_types import CallToolResult

    result = ToolResult([*CHART.content, Audio(b"RIFF", "audio/wav").block()], {"a": [1]}, {"m": 1})
    record = result.export("mcp")
    made = CallToolResult.model_validate(record)
    assert [block.type for block in made.content] == ["text", "image", "audio"]
    assert (made.structured_content, made.meta, made.is_error) == ({"a": [1]}, {"m": 1}, False)
    record["structuredContent"]["a"].clear()
    assert result.structured == {"a": [1]}
    listed = {"content": [{"type": "text", "text": "[1]"}], "isError": True}
    assert ToolResult(structured=[1]).export("mcp", failed=True) == listed


@pytest.mark.parametrize(
    ("result", "text"),
    [
        (ToolResult(), "Done."),
        (ToolResult([{"type": "text", "text": " \n"}]), "The result is empty."),
        (ToolResult(structured={"é": 0}), '{"é": 0}'),
        (ToolResult([{"type": "text", "text": "a\udcff"}]), "a\ufffd"),
        (ToolResult([{"type": "image", "data": "?"}]), "[image]\n[An image is not shown"),
        (
            ToolResult([Image(PNG + bytes(4_000_000), "image/png").block()]),
            "[image image/",
        ),
    ],
)
def test_nothing_is_exported_that_a_vendor_would_refuse(result, text):
    (block,) = result.export("anthropic", "c1")["content"]
    assert block["text"].startswith(text)


def test_an_unknown_shape_is_refused():
    with pytest.raises(ValueError, match="Use one of openai, "):
        CHART.export("claude")
