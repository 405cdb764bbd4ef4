"""The tools, prompts and resources that the MCP conformance suite expects a server to have."""

import asyncio
import base64
import json

from hostcore import (
    Extension,
    ServeSource,
    ServeSupply,
    ToolContext,
    ToolResult,
    hookimpl,
    tool,
)
from hostcore_hookspecs.api.tools import marked_tool

PNG = base64.b64encode(b"\x89PNG\r\n\x1a\n").decode()
IMAGE = {"type": "image", "data": PNG, "mimeType": "image/png"}


def text(value):
    return {"type": "text", "text": value}


def embedded(uri):
    return {"type": "resource", "resource": {"uri": uri, "mimeType": "text/plain", "text": "Hi."}}


def form(**fields):
    properties = {k: {"type": v} if isinstance(v, str) else v for k, v in fields.items()}
    return {"type": "object", "properties": properties}


def sample(context, prompt="Say hello."):
    params = {"messages": [{"role": "user", "content": text(prompt)}], "maxTokens": 100}
    return context.extra["mcp_caller"].request("sampling/createMessage", params)


def roots(context):
    return context.extra["mcp_caller"].request("roots/list")


@tool
def test_simple_text():
    """Gives text."""
    return "This is a simple text response for testing."


@tool
def test_image_content():
    """Gives an image."""
    return ToolResult([IMAGE])


@tool
def test_audio_content():
    """Gives a sound."""
    return ToolResult([{"type": "audio", "data": "UklGRg==", "mimeType": "audio/wav"}])


@tool
def test_embedded_resource():
    """Gives a resource."""
    return ToolResult([embedded("test://embedded-resource")])


@tool
def test_multiple_content_types():
    """Gives three kinds of content."""
    return ToolResult([text("Three kinds:"), IMAGE, embedded("test://mixed-content-resource")])


@tool
def test_error_handling():
    """Fails."""
    raise RuntimeError("as it is meant to")


@tool
def test_tool_with_logging(context: ToolContext):
    """Logs three times."""
    for step in ("Tool execution started", "Tool processing data", "Tool execution completed"):
        context.extra["mcp_caller"].log("info", step)
    return "Logged."


@tool
def test_logging_tool(context: ToolContext):
    """Logs, if it is asked to."""
    return test_tool_with_logging(context)


@tool
async def test_tool_with_progress(context: ToolContext):
    """Reports its progress."""
    for done in (0, 50, 100):
        context.progress(done, 100)
        await asyncio.sleep(0.05)
    return "Done."


@tool
async def test_sampling(context: ToolContext, prompt: str):
    """Asks the client's model."""
    return f"LLM response: {(await sample(context, prompt))['content']['text']}"


@tool
async def test_elicitation(context: ToolContext, message: str):
    """Asks the user."""
    return f"User response: {await context.ask(message, form(username='string', email='string'))}"


@tool
async def test_elicitation_sep1034_defaults(context: ToolContext):
    """Asks with defaults."""
    schema = form(
        name={"type": "string", "default": "John Doe"},
        age={"type": "integer", "default": 30},
        score={"type": "number", "default": 95.5},
        status={"type": "string", "enum": ["active", "inactive", "pending"], "default": "active"},
        verified={"type": "boolean", "default": True},
    )
    return f"Elicitation completed: {await context.ask('Who are you?', schema)}"


@tool
async def test_elicitation_sep1330_enums(context: ToolContext):
    """Asks with each kind of choice."""
    plain = {"type": "string", "enum": ["option1", "option2", "option3"]}
    titled = [{"const": f"value{n}", "title": f"Choice {n}"} for n in (1, 2, 3)]
    schema = form(
        untitledSingle=plain,
        titledSingle={"type": "string", "oneOf": titled},
        legacyEnum={"type": "string", "enum": ["opt1", "opt2", "opt3"], "enumNames": list("ABC")},
        untitledMulti={"type": "array", "items": plain},
        titledMulti={"type": "array", "items": {"anyOf": titled}},
    )
    return f"Elicitation completed: {await context.ask('Choose.', schema)}"


@tool
async def test_input_required_result_elicitation(context: ToolContext):
    """Asks under a key of its own."""
    params = {"message": "What is your name?", "requestedSchema": form(name="string")}
    reply = await context.extra["mcp_caller"].request("elicitation/create", params, key="user_name")
    return f"Hello, {reply['content']['name']}!"


@tool
async def test_input_required_result_sampling(context: ToolContext):
    """Asks the client's model."""
    return (await sample(context))["content"]["text"]


@tool
async def test_input_required_result_list_roots(context: ToolContext):
    """Asks for the client's roots."""
    return json.dumps(await roots(context))


@tool
async def test_input_required_result_request_state(context: ToolContext):
    """Goes on where it stopped."""
    return f"state-ok: {await context.ask('Go on?', form(ok='boolean'))}"


@tool
async def test_input_required_result_multiple_inputs(context: ToolContext):
    """Asks three things at once."""
    name = context.ask("What is your name?", form(name="string"))
    return json.dumps(await asyncio.gather(name, sample(context), roots(context)))


@tool
async def test_input_required_result_multi_round(context: ToolContext):
    """Asks twice."""
    first = await context.ask("What is your name?", form(name="string"))
    return json.dumps([first, await context.ask("Which colour?", form(color="string"))])


@tool
async def test_input_required_result_capabilities(context: ToolContext):
    """Asks only what the client can answer."""
    return await (context.ask("Name?") if context.on_ask else sample(context))


@tool
async def test_trigger_tool_change(context: ToolContext):
    """Adds a tool, or removes it again."""
    if not context.env.tool_remove("passing"):
        context.env.tool_add("passing", lambda: None, description="Comes and goes.")
    return "Changed."


@tool
async def test_trigger_prompt_change(context: ToolContext):
    """Adds a prompt."""
    PROMPTS[f"added_{len(PROMPTS)}"] = ()
    context.env.mcp_announce("prompts")
    return "Changed."


@tool(
    schema={
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "$defs": {"address": {"$anchor": "addressDef", **form(street="string")}},
        **form(address={"$ref": "#/$defs/address"}, phone="string", email="string"),
        "allOf": [{"anyOf": [{"required": ["phone"]}, {"required": ["email"]}]}],
        "if": {"required": ["address"]},
        "then": {"required": ["phone"]},
        "else": {"required": ["email"]},
        "additionalProperties": False,
    }
)
def json_schema_2020_12_tool(**arguments):
    """Uses much of JSON Schema."""
    return arguments


@tool(schema=form(region={"type": "string", "x-mcp-header": "Region"}))
def routed(region=""):
    """Has an argument that travels in a header too."""
    return region


PROMPTS = {
    "test_simple_prompt": (),
    "test_prompt_with_arguments": ("arg1", "arg2"),
    "test_prompt_with_embedded_resource": ("resourceUri",),
    "test_prompt_with_image": (),
    "test_input_required_result_prompt": (),
}


class Fixtures(ServeSupply):
    def __init__(self, env):
        pass

    async def list_prompts(self):
        return [
            {"name": name, "description": name, "arguments": [{"name": a} for a in arguments]}
            for name, arguments in PROMPTS.items()
        ]

    async def get_prompt(self, listed, arguments, context):
        blocks = [text(f"A prompt with {dict(arguments)}.")]
        match listed["name"]:
            case "test_prompt_with_embedded_resource":
                blocks.insert(0, embedded(arguments["resourceUri"]))
            case "test_prompt_with_image":
                blocks.insert(0, IMAGE)
            case "test_input_required_result_prompt":
                blocks = [text(str(await context.ask("About what?", form(context="string"))))]
        return {"messages": [{"role": "user", "content": block} for block in blocks]}

    async def list_resources(self):
        names = ("static-text", "static-binary", "watched-resource")
        return [{"uri": f"test://{name}", "name": name, "description": name} for name in names]

    async def list_resource_templates(self):
        return [{"uriTemplate": "test://template/{id}/data", "name": "template"}]

    async def read_resource(self, listed, uri, context):
        if listed["name"] == "static-binary":
            return [{"uri": uri, "mimeType": "image/png", "blob": PNG}]
        return [{"uri": uri, "mimeType": "text/plain", "text": f"The content of {uri}."}]


@hookimpl
def hostcore_extend():
    return Extension(services=[ServeSource(Fixtures)])


@hookimpl
def hostcore_tools():
    further_names = {
        "test_missing_capability": test_input_required_result_sampling,
        "test_streaming_elicitation": test_input_required_result_elicitation,
        "test_input_required_result_tampered_state": test_input_required_result_request_state,
    }
    return [
        *filter(None, map(marked_tool, list(globals().values()))),
        *(marked_tool(function)._replace(name=name) for name, function in further_names.items()),
    ]
