"""`hostcore ask` with instructions, attachments, a schema, settings and kept conversations."""

import base64
import json
import subprocess
import sys
import time

import click
import pytest
from pydantic_ai import ThinkingPart

from hostcore import FileError, HostcoreError, Image
from hostcore_agents import cli_inputs
from hostcore_agents.conversations import Conversations, Saved
from support import wait_until
from support.chat import KEY, AnthropicChat, GeminiChat, OpenAIChat, OpenAIResponses, calls

PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(256))
SLOW = '''
    from hostcore import ToolContext, hookimpl, tool

    @tool(safe=True)
    def fetch(context: ToolContext) -> str:
        """Fetch the pages."""
        print("noise")
        for page in range(1000):
            context.progress(page, 1000, "pages\\x1b[2J")
        return "fetched"

    @hookimpl
    def hostcore_tools():
        return [fetch]
'''


def kept(sandbox):
    return sorted(sandbox.user.glob("projects/*/conversations/*"))


def test_one_conversation_with_every_option(sandbox, serve):
    turns = calls(fetch={}), calls(final_result={"name": "Rex", "age": 3}), "A dog."
    server = serve(*turns, endpoint={"models": ["m", "n"]})
    sandbox.install("slow", SLOW)
    sandbox.write("project/AGENTS.md", "OLD-RULES")
    sandbox.write("project/.hostcore/settings.yaml", "agents: {keep_days: 0}")
    sandbox.write("project/main.ts", f"const key = '{KEY}'")
    (sandbox.project / "photo.jpg").write_bytes(PNG)
    options = ["-m", "ai/n", "-s", "Be brief.", "-a", "photo.jpg", "-a", "main.ts"]
    options += ["--schema", "name, age int", "-o", "seed", "7", "-o", "stop_sequences", "END"]
    result = sandbox.run("ask", "Who?", *options)
    assert (result.returncode, result.stdout) == (0, '{"name":"Rex","age":3}\n'), result.stderr
    assert "~ fetch 0/1000 pages" in result.stderr and "\x1b" not in result.stderr
    assert result.stderr.count("~ fetch") < 50
    first = server.seen[0]
    assert (first.body["seed"], first.body["stop"]) == (7, ["END"])
    words, image, text = first.prompts[0]
    assert image["image_url"]["url"] == f"data:image/png;base64,{base64.b64encode(PNG).decode()}"
    assert words["text"] == "Who?" and "'main.ts':\n\nconst key" in text["text"]
    (file,) = kept(sandbox)
    assert file.stat().st_mode & 0o777 == 0o600
    assert KEY not in file.read_text() and "OLD-RULES" not in file.read_text()

    sandbox.write("project/AGENTS.md", "NEW-RULES")
    result = sandbox.run("ask", "-c", "What is he?")
    assert (result.returncode, result.stdout) == (0, "A dog.\n"), result.stderr
    last = server.seen[-1]
    assert (last.body["model"], last.system) == ("n", "NEW-RULES\n\nBe brief.")
    assert last.prompts == [first.prompts[0], "What is he?"] and "fetched" in last.results
    assert len(kept(sandbox)) == 1 and not file.exists()


async def test_a_kill_and_two_at_once_lose_nothing(sandbox, serve):
    server = serve()
    async with sandbox.open() as env:
        await (agent := await env.agent_create()).run("First")
        Conversations(env).save(Saved("ai/m", None, agent.messages))
    server.answering.clear()
    command = [sys.executable, "-m", "hostcore", "ask", "-c"]
    asks = [
        subprocess.Popen([*command, word], cwd=sandbox.project, stdin=subprocess.DEVNULL)
        for word in ("Killed", "Left", "Right")
    ]
    try:
        wait_until(lambda: len(server.requests) == 4, 90)
        asks[0].kill()
    finally:
        server.answering.set()
    assert [ask.wait(60) for ask in asks][1:] == [0, 0]
    records = [json.loads(file.read_text())["messages"] for file in kept(sandbox)]
    prompts = sorted([m["parts"][0]["content"] for m in messages[::2]] for messages in records)
    assert prompts == [["First", "Left"], ["First", "Right"]]


@pytest.mark.parametrize("kind", [OpenAIChat, OpenAIResponses, AnthropicChat, GeminiChat])
async def test_a_conversation_follows_a_later_policy_to_any_vendor(sandbox, serve, policy, kind):
    def find(word: str) -> str:
        return "NEW-1 in 2027"

    serve(calls(find={"word": "OLD-1"}), "It is OLD-2.")
    other = serve(calls(find={"word": "x"}), kind=kind)
    # The last two also match times, and the image's base64.
    policy(r"redact: ['OLD-\d', '\d{4}-', '[A-Za-z\d]{40}']")
    async with sandbox.open() as env:
        env.tool_add("find", find, safe=True)
        await (agent := await env.agent_create()).run(["Find OLD-3", Image(PNG, "image/png")])
        thought = ThinkingPart("OLD-4", signature="signed")
        agent.messages[-1].parts = [thought, *agent.messages[-1].parts]
        Conversations(env).save(Saved("ai/m", "Mind OLD-5", agent.messages))
    (file,) = kept(sandbox)
    assert "OLD-" not in file.read_text() and "NEW-1" in file.read_text()

    policy(r"{redact: ['NEW-\d'], deny_tools: [find]}")
    settings = {"providers": {"ai": other.endpoint()}, "model": "ai/m", **kind.settings}
    sandbox.write("user/settings.yaml", json.dumps(settings))
    async with sandbox.open() as env:
        (agent := await env.agent_create()).messages = Conversations(env).last().messages
        assert agent.messages[0].parts[0].content[1].data == PNG
        assert (await agent.run("More")).usage.tool_calls == 0
    sent = other.requests[0].text
    assert "******** in 2027" in sent and "NEW-" not in sent and "signed" not in sent


async def test_half_a_character_does_not_end_a_conversation(sandbox, serve):
    serve("a\ud83db")
    async with sandbox.open() as env:
        await (agent := await env.agent_create()).run("caf\udce9")
        Conversations(env).save(Saved("ai/m", None, agent.messages))
        agent.messages = Conversations(env).last().messages
        assert (await agent.run("More")).text == "The end."


async def test_how_long_they_are_kept(sandbox):
    def aged(folder, days, kept_for, name="{}.json"):
        stem = f"{time.time_ns() - days * 86_400 * 10**9}-{kept_for}d-ab"
        folder.mkdir(parents=True, exist_ok=True)
        (file := folder / name.format(stem)).write_text("{}")
        return file

    async with sandbox.open() as env:
        own, other = env.paths.local / "conversations", sandbox.user / "projects/p/conversations"
        aged(own, 31, 365), aged(other, 31, 30), aged(other, 31, 30, ".{}.json.0123456789ab.tmp")
        staying = [aged(other, 31, 365), aged(own, 31, 30, "notes-{}.json")]
        recent = aged(own, 29, 30)
        Conversations(env).remove_expired()
        assert kept(sandbox) == sorted([*staying, recent])
        env.settings_store.set("agents.keep_days", 0)
        (off := Conversations(env)).remove_expired()
        off.save(Saved("ai/m", None, []))
        assert kept(sandbox) == sorted(staying)
        with pytest.raises(HostcoreError, match="keep_days is 0"):
            off.last()


async def test_files_that_cannot_be_continued_or_saved(sandbox):
    async with sandbox.open() as env:
        conversations = Conversations(env)
        with pytest.raises(HostcoreError, match="no conversation to continue"):
            conversations.last()
        conversations.save(Saved("ai/m", None, []))
        # As if the clock had since been set back.
        file = kept(sandbox)[0].rename(kept(sandbox)[0].with_name(f"{'3' * 19}-30d-ab.json"))
        wrong = json.dumps({"version": 1, "model": 3, "instructions": None, "messages": []})
        faults = {'{"version": 2}': "later release", '{"vers': "damaged", wrong: "damaged"}
        for text, said in faults.items():
            file.write_text(text)
            with pytest.raises(FileError, match=said):
                conversations.last()
        conversations.save(Saved("ai/new", None, []))
        assert (conversations.last().model, file.exists()) == ("ai/new", True)
        file.parent.rename(sandbox.root / "moved")
        file.parent.write_text("")
        conversations.save(Saved("ai/m", None, []))
        assert "-c cannot continue" in env.problems[0]


def test_a_schema_in_each_form(tmp_path):
    properties = {"name": {"type": "string"}, "age": {"type": "integer", "description": "a/b. c"}}
    schema = {"type": "object", "properties": properties, "required": ["name", "age"]}
    (file := tmp_path / "dog").write_text(json.dumps(schema), "utf-16")
    for given in (json.dumps(schema), str(file), "name, age int: a/b. c", "\nname\nage int:a/b. c"):
        assert cli_inputs.schema(given) == schema
    faults = {
        "missing.json": "cannot be read",
        "{name}": "not valid JSON",
        '{"type": "array"}': "must describe an object",
        "age integer": "cannot read 'age integer'",
        ",": "cannot read",
    }
    for given, said in faults.items():
        with pytest.raises(click.UsageError, match=said):
            cli_inputs.schema(given)


def test_attachments_that_are_refused(tmp_path):
    faults = {"empty.png": (b"", "is empty"), "old.txt": (b"caf\xe9", "not UTF-8")}
    for name, (data, said) in faults.items():
        (tmp_path / name).write_bytes(data)
        with pytest.raises(click.UsageError, match=said):
            cli_inputs.attachment(str(tmp_path / name))
    with pytest.raises(click.UsageError, match="downloads nothing"):
        cli_inputs.attachment("http://127.0.0.1:1/a.png")
