"""`Image`, `Audio` and `File` in results."""

import base64
import dataclasses
import json
import subprocess
import sys

import pytest
from pydantic import BaseModel

from hostcore import Audio, File, Image, ToolFailedError
from hostcore_hookspecs.api.media import media_of
from support import need
from support.chat import OpenAIChat, calls

PNG = b"\x89PNG\r\n\x1a\n\0\xff"
SPELT = base64.b64encode(PNG).decode()
PICTURE = {"type": "image", "data": SPELT, "mimeType": "image/png"}


def resource(name, media_type, **body):
    inner = {"uri": f"attachment:{name}", "mimeType": media_type, **body}
    return {"type": "resource", "resource": inner}


@pytest.mark.parametrize(
    ("value", "block"),
    [
        (Image(PNG, "image/png"), PICTURE),
        (File(bytearray(PNG), "IMAGE/PNG"), PICTURE),
        (Image(PNG, "image/jpg"), {**PICTURE, "mimeType": "image/jpeg"}),
        (Audio(PNG, "audio/wav"), {"type": "audio", "data": SPELT, "mimeType": "audio/wav"}),
        (File(PNG, "application/pdf", "a b"), resource("a%20b", "application/pdf", blob=SPELT)),
        (File("é\r\n".encode(), "text/csv", "a"), resource("a", "text/csv", text="é\r\n")),
        (File(PNG, "text/csv", "a"), resource("a", "text/csv", blob=SPELT)),
    ],
)
async def test_each_becomes_its_block_and_comes_back_whole(env, value, block):
    env.tool_add("give", lambda: value)
    assert await env.tool_call("give") is value
    assert (await env.tool_call("give", as_result=True)).content == [block]
    assert media_of(block) == value


@dataclasses.dataclass
class Report:
    chart: Image


class Model(BaseModel):
    chart: Image


@pytest.mark.parametrize("holder", [dict, Report, Model])
async def test_one_inside_data_is_attached(env, holder):
    def give() -> holder:
        return holder(chart=Image(PNG, "image/png"))

    env.tool_add("give", give)
    text, picture = (await env.tool_call("give", as_result=True)).content
    assert (text["text"], picture) == ('{"chart": "[attachment 1: image]"}', PICTURE)
    assert (await env.tool_info("give")).output_schema is None


@pytest.mark.parametrize(
    ("kind", "given", "message"),
    [
        (Image, ("logo.png", "image/png"), "takes bytes, not str.*Image.from_path"),
        (Image, (PNG, "png"), "such as 'image/png', not 'png'"),
        (Audio, (PNG, "image/png"), "such as 'audio/wav'"),
        (File, (PNG, None), "such as 'application/pdf', not None"),
    ],
)
def test_a_mistake_is_named(kind, given, message):
    with pytest.raises((TypeError, ValueError), match=message):
        kind(*given)


@pytest.mark.parametrize(
    ("name", "media_type"),
    [
        ("a.PNG", "image/png"),
        ("a.wav", "audio/wav"),
        ("a.webp", "image/webp"),
        ("a.csv.gz", "application/octet-stream"),
    ],
)
def test_a_path_gives_the_type_and_the_name(tmp_path, name, media_type):
    (tmp_path / name).write_bytes(PNG)
    assert File.from_path(tmp_path / name) == File(PNG, media_type, name)


async def test_an_agent_gets_the_image_and_the_text_of_a_file(sandbox, request):
    chat = OpenAIChat(calls(give={}), "Done.")
    request.addfinalizer(chat.stop)
    endpoint = chat.endpoint(models={"m": {"inputs": ["text", "image"]}})
    sandbox.write("user/settings.yaml", json.dumps({"model": "a/m", "providers": {"a": endpoint}}))
    files = [Image(PNG, "image/png"), File(b"month,total", "text/csv"), Audio(PNG, "audio/wav")]
    async with sandbox.open() as env:
        env.tool_add("give", lambda: files, safe=True)
        await (await env.agent_create()).run("Go.")
    sent = chat.requests[1].text
    assert f"data:image/png;base64,{SPELT}" in sent and "month,total" in sent
    assert "[The content of a sound or a binary file is not shown.]" in sent


async def test_redaction_reaches_inside_a_file(sandbox, monkeypatch):
    monkeypatch.setenv("HOSTCORE_POLICY", str(sandbox.write("policy.yaml", "redact: [AKIA.+]")))
    async with sandbox.open() as env:
        env.tool_add("give", lambda kind: File(b"key AKIA1", kind))
        for kind in ("text/plain", "application/pdf"):
            for as_result in (False, True):
                [block] = (await env.tool_call("give", {"kind": kind}, as_result=as_result)).content
                assert media_of(block).data == b"key ********"


DATA = b'{\n  "a": 1\n}\n'
TOOLS = f"""
from hostcore import File, Image, ToolResult, tool

@tool
def give(kind: str):
    open("ran", "w").close()
    files = ["Two.", Image({PNG!r}, "image/png"), File(b"a,b", "text/csv", "../up.sh")]
    return {{
        "files": files,
        "picture": files[:2],
        "bytes": {PNG!r},
        "data": {{"a": 1}},
        "both": ToolResult([{{"type": "text", "text": "Stale."}}], {{"a": 1}}),
        "unpadded": ToolResult([{{**{PICTURE}, "data": {SPELT.rstrip("=")!r}}}]),
        "broken": ToolResult([{{**{PICTURE}, "data": "@"}}]),
        "link": ToolResult([{{"type": "resource_link", "uri": "demo:a", "name": "a"}}]),
        "nothing": None,
    }}[kind]

@tool(sandbox=True)
def confined():
    return {PNG!r} + b" AKIA1"
"""


def test_the_command_saves_each_file_and_spares_others(sandbox):
    sandbox.write("user/tools/demo.py", TOOLS)
    mine = sandbox.write("project/out-2.csv", "mine")
    run = sandbox.run("tools", "call", "give", '{"kind": "files"}', "--output", "out.png")
    assert run.stdout == "Two.\n" and "Saved out-3.csv (text/csv, 3 bytes)." in run.stderr
    assert (sandbox.project / "out.png").read_bytes() == PNG
    assert (mine.read_text(), (sandbox.project / "out-3.csv").read_text()) == ("mine", "a,b")


@pytest.mark.parametrize(
    ("kind", "content", "rest"),
    [("bytes", PNG, ""), ("unpadded", PNG, ""), ("data", DATA, ""), ("both", DATA, "Stale.")],
)
def test_the_command_saves_a_result_and_prints_the_rest(sandbox, kind, content, rest):
    sandbox.write("user/tools/demo.py", TOOLS)
    got = sandbox.json("tools", "call", "give", f'{{"kind": "{kind}"}}', "-o", "out")
    assert (sandbox.project / got["files"][0]["path"]).read_bytes() == content
    assert got["text"] == rest


@pytest.mark.parametrize(
    ("kind", "said"), [("broken", "is broken"), ("link", "demo:a"), ("nothing", "nothing to save")]
)
def test_with_nothing_to_save_the_file_stays_as_it_was(sandbox, kind, said):
    sandbox.write("user/tools/demo.py", TOOLS)
    mine = sandbox.write("project/out", "mine")
    run = sandbox.run("tools", "call", "give", f'{{"kind": "{kind}"}}', "-o", "out", check=False)
    assert (run.returncode, mine.read_text()) == (1, "mine") and said in run.stderr


def test_a_pipe_gets_the_file_alone_and_the_text_is_not_lost(sandbox):
    sandbox.write("user/tools/demo.py", TOOLS)
    command = [sys.executable, "-m", "hostcore", "tools", "call", "give", '{"kind": "picture"}']
    run = subprocess.run([*command, "-o", "-"], cwd=sandbox.project, capture_output=True)
    assert (run.stdout, run.stderr) == (PNG, b"Two.\n")


def test_a_sandboxed_tools_bytes_are_saved_as_bytes_and_redacted(sandbox, monkeypatch):
    need("bwrap")
    monkeypatch.setenv("HOSTCORE_POLICY", str(sandbox.write("policy.yaml", "redact: [AKIA.+]")))
    sandbox.write("user/tools/demo.py", TOOLS)
    sandbox.run("tools", "call", "confined", "-o", "out")
    assert (sandbox.project / "out").read_bytes() == PNG + b" ********"


def test_a_place_that_cannot_be_written_costs_no_call(sandbox):
    sandbox.write("user/tools/demo.py", TOOLS)
    run = sandbox.run("tools", "call", "give", '{"kind": "data"}', "-o", "no/out", check=False)
    assert "a folder that you can write to" in run.stderr
    assert not (sandbox.project / "ran").exists()


HIDING = '''
import dataclasses, io
from hostcore import Image, ToolFailedError, ToolResult, tool

@dataclasses.dataclass
class Box:
    body: bytes

@tool(safe=True, sandbox=SANDBOX)
def hide(how: str):
    """Give bytes that are inside something."""
    raw = b"key AKIA1234"
    if how == "error":
        raise ToolFailedError("No.", ToolResult([], {"a": raw}))
    return {
        "plain": {"a": [raw]},
        "objects": [Box(raw), {raw}, memoryview(raw), io.BytesIO(raw), {raw: 1}],
        "beside an image": {"a": Box(raw), "b": Image(b"\\\\x89PNG", "image/png")},
        "result": ToolResult([], {"a": raw}, {"b": raw}),
    }[how]
'''


@pytest.mark.parametrize("is_confined", [False, True])
async def test_bytes_are_redacted_wherever_they_are_in_a_result(sandbox, policy, is_confined):
    if is_confined:
        need("bwrap")
    policy("redact: ['AKIA[0-9]+']")
    sandbox.write("user/tools/hiding.py", HIDING.replace("SANDBOX", str(is_confined)))
    raw, clean = (base64.b64encode(b"key " + end).decode() for end in (b"AKIA1234", b"********"))
    async with sandbox.open() as env:
        for how in ("plain", "objects", "beside an image", "result"):
            shown = repr(await env.tool_call("hide", {"how": how}, as_result=True))
            assert clean in shown and raw not in shown, how
            if not is_confined:
                shown = repr(await env.tool_call("hide", {"how": how}))
                assert "AKIA" not in shown and raw not in shown, how
        with pytest.raises(ToolFailedError) as caught:
            await env.tool_call("hide", {"how": "error"})
    assert caught.value.result.structured["a"] == clean
