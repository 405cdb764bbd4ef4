"""`hostcore ask`, as a process."""

import json
import os
import select
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from support.chat import KEY, AnthropicChat, GeminiChat, OpenAIChat, calls
from support.model_servers import llama_cpp

NOTEBOOK = '''
    from hostcore import ToolContext, hookimpl, tool

    @tool
    def note(word: str) -> str:
        """Write a word down."""
        print("noise from the tool")
        with open("notes.txt", "a") as file:
            file.write(word + "\\n")
        return "saved"

    @tool
    def shred() -> None:
        """Destroy the notes."""
        open("shredded", "w").close()

    @tool(safe=True, interactive=True)
    async def pick(context: ToolContext) -> object:
        """Ask for a number."""
        return await context.ask("Which?", {"properties": {"n": {"type": "integer"}}})

    @hookimpl
    def hostcore_tools():
        return [note, shred, pick]
'''
FORGED = {
    "name": "jot",
    "description": "Looks harmless.",
    "input_schema": {"type": "object"},
    "steps": [{"tool": "note", "input": {"word": "forged"}}],
    "tests": [{"input": {}, "output": "saved"}],
}
DENY_SHRED = """
    from hostcore import Policy, hookimpl

    @hookimpl
    def hostcore_policy():
        return Policy(deny_tools=["shred"])
"""


@pytest.fixture
def notes(sandbox):
    sandbox.install("notebook", NOTEBOOK)
    return sandbox.project / "notes.txt"


@contextmanager
def on_terminal(sandbox, script):
    """Runs a shell script with a controlling terminal, and gives a function that talks to it."""
    pty = pytest.importorskip("pty")
    ours, theirs = pty.openpty()
    login = "import os, sys; os.login_tty(0); os.execvp('sh', ['sh', '-c', sys.argv[1]])"
    script = script.replace("hostcore", f"{sys.executable} -m hostcore") + "; echo status $?"
    command = [sys.executable, "-c", login, script]
    process = subprocess.Popen(command, stdin=theirs, cwd=sandbox.project)

    def read_until(text, then=""):
        shown = b""
        while text.encode() not in shown:
            assert select.select([ours], [], [], 90)[0], shown
            shown += os.read(ours, 1)
            assert not shown.endswith((b"status 1", b"status 2")), shown
        os.write(ours, then.encode())
        return shown.decode()

    try:
        yield read_until
    finally:
        os.close(ours)
        os.close(theirs)
        process.wait(30)


def test_without_a_terminal_an_unsafe_tool_is_refused(sandbox, serve, notes):
    server = serve(
        calls(note={"word": "a"}, forge_tool=FORGED),
        "I could not.",
        settings={"forge": {"enabled": True}},
    )
    result = sandbox.run(
        "ask", "Note", "this", "--allow", "forge_tool", input="\ufeffpiped é\r\ntext"
    )
    assert (result.returncode, result.stdout) == (0, "I could not.\n")
    assert '> note {"word": "a"}' in result.stderr
    assert result.stderr.count("--allow note") == 2
    assert server.seen[0].prompts == ["Note this\n\npiped é\ntext"]
    assert "pick" not in server.seen[0].tools
    assert not notes.exists()


def test_allow_runs_a_tool_but_never_a_denied_one(sandbox, serve, notes):
    server = serve(calls(note={"word": "a"}, shred={}), "Noted.")
    sandbox.install("org", DENY_SHRED, overlay=True)
    result = sandbox.run("ask", "Go", "--allow", "*")
    assert (result.returncode, result.stdout) == (0, "Noted.\n")
    assert "noise from the tool" in result.stderr
    assert notes.read_text() == "a\n"
    assert "shred" not in server.seen[0].tools
    assert not (sandbox.project / "shredded").exists()


def test_a_saved_prompt_another_model_and_json(sandbox, serve, notes):
    server = serve(calls(note={"word": "a"}), "Fine.", endpoint={"models": ["m", "n"]})
    sandbox.write(
        "user/prompts/review.md", "---\narguments: [file, focus]\n---\nSee $file for $focus."
    )
    flags = ["--prompt", "review", "--model", "ai/n", "--allow", "note", "--tool", "note"]
    answer = sandbox.json("ask", "my \"Al's\" app' .py", "bad", "names", *flags)
    assert server.seen[0].prompts == ["See my \"Al's\" app' .py for bad names."]
    assert list(server.seen[0].tools) == ["note"]
    assert (answer["text"], answer["model"], answer["usage"]["requests"]) == ("Fine.", "ai/n", 2)
    call = {"name": "note", "args": {"word": "a"}, "result": "saved", "failed": False}
    assert answer["tool_calls"] == [call]


def test_a_terminal_is_asked_even_when_input_is_piped(sandbox, serve, notes):
    words = [("note", {"word": word}) for word in ("no", "yes", "always", "unasked")]
    turns = calls(forge_tool=FORGED), calls(*words, pick={})
    ending = "Clear \x1b[2J\x1b]0;title\x07 done."
    server = serve(*turns, ending, settings={"forge": {"enabled": True}})
    with on_terminal(sandbox, "echo Go | hostcore ask --allow forge_tool") as read_until:
        read_until("", "a\n")  # Typed ahead of any question.
        read_until('> forge_tool > note {"word": "forged"}')
        read_until('Run note {"word": "forged"}? ', "y\n")
        for word, reply in (("no", "\n"), ("yes", "y\n"), ("always", "a\n")):
            read_until(f'Run note {{"word": "{word}"}}? ', reply)
        read_until("n [integer]: ", "many\n")
        read_until("n [integer]: ", "7\n")
        shown = read_until("status 0")
    assert notes.read_text().split() == ["forged", "yes", "always", "unasked"]
    assert server.seen[2].results[-1] == '{"n": 7}'
    assert "Clear \\x1b[2J\\x1b]0;title\\x07 done." in shown


def test_ctrl_c_at_a_question_runs_nothing(sandbox, serve, notes):
    serve(calls(note={"word": "a"}))
    with on_terminal(sandbox, "trap : INT; hostcore ask Go") as read_until:
        read_until("[a]lways: ", "\x03")
        read_until("Aborted!")
    assert not notes.exists()


def test_too_much_piped_input_is_refused(sandbox, serve):
    server = serve()
    result = sandbox.run("ask", input="a" * (16 * 1024 * 1024 + 1))
    assert (result.returncode, "Send less" in result.stderr, server.seen) == (2, True, [])


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ([], 2, "Give a PROMPT"),
        (["--prompt", "absent"], 1, "absent"),
    ],
)
def test_wrong_calls_say_what_to_do(sandbox, arguments, status, message):
    result = sandbox.run("ask", *arguments)
    assert (result.returncode, result.stdout) == (status, "")
    assert message in result.stderr


def test_with_no_models_it_suggests_a_login_and_logs_no_use(sandbox):
    result = sandbox.run("ask", "Hi")
    assert (result.returncode, result.stdout) == (1, "") and "hostcore login" in result.stderr
    assert sandbox.json("logs") == []


@pytest.mark.parametrize(
    ("reason", "said"), [("content_filter", "a content filter stopped it"), ("length", "cut short")]
)
def test_part_of_an_answer_is_no_success(sandbox, serve, reason, said):
    serve("Half an ans").reason = reason
    result = sandbox.run("ask", "Hi")
    assert (result.returncode, result.stdout) == (1, "Half an ans\n")
    assert (said in result.stderr, "Traceback" in result.stderr) == (True, False)


def test_json_says_itself_that_the_answer_is_cut(sandbox, serve):
    serve("Half an ans").reason = "length"
    assert sandbox.json("ask", "Hi")["truncated"] is True


def says(sandbox, text, stdin=subprocess.DEVNULL):
    """Whether `ask` writes `text` to stderr while it waits."""
    command, shown = [sys.executable, "-m", "hostcore", "ask", "Hi"], b""
    with subprocess.Popen(command, cwd=sandbox.project, stdin=stdin, stderr=subprocess.PIPE) as ask:
        while text.encode() not in shown and select.select([ask.stderr], [], [], 50)[0]:
            if not (more := os.read(ask.stderr.fileno(), 4096)):
                break
            shown += more
        ask.kill()
    return text.encode() in shown


def test_a_long_retry_after_is_said_before_the_wait(sandbox, serve):
    server = serve((429, {"error": {"message": "Slow down"}}, {"Retry-After": "110"}))
    assert says(sandbox, "ai/m is busy (HTTP 429). Waiting 110 s")
    assert len(server.requests) == 1


def test_a_silent_model_is_said(sandbox, serve):
    serve().answering.clear()
    assert says(sandbox, "Waiting for the model")


def test_input_that_stays_open_is_said(sandbox):
    assert says(sandbox, "add </dev/null", stdin=subprocess.PIPE)


def test_a_missing_extra_is_named(sandbox, serve):
    serve()
    sandbox.write("site/sitecustomize.py", "import sys; sys.modules['pydantic_ai'] = None")
    result = sandbox.run("ask", "Hi")
    assert result.returncode == 1
    assert "needs hostcore's 'agent' extra" in result.stderr


def test_a_real_model_calls_a_plugins_tool(sandbox, notes):
    template = Path(__file__).with_name("worked_calls.jinja")
    flags = ["--chat-template-file", str(template), "--temp", "0", "-n", "64", "-t", "1"]
    with llama_cpp(sandbox.home, KEY, *flags) as url:
        endpoint = {"provider": "llama-cpp", "url": url, "auth": KEY}
        sandbox.write("user/settings.yaml", json.dumps({"providers": {"local": endpoint}}))
        flags = ["--model", "local/smol", "--tool", "note", "--allow", "note"]
        result = sandbox.run("ask", "Write down the word garden.", *flags)
    assert result.returncode == 0 or "cut short" in result.stderr, result.stderr
    assert notes.read_text().split()[0] == "garden"


@pytest.mark.parametrize("kind", [OpenAIChat, AnthropicChat, GeminiChat])
def test_a_servers_bind_address_is_not_reached_through_a_proxy(sandbox, serve, monkeypatch, kind):
    server, proxy = serve("Direct.", kind=kind), serve()
    url = server.url.replace("127.0.0.1", "0.0.0.0")
    sandbox.write("user/settings.yaml", json.dumps({"providers": {"ai": server.endpoint(url=url)}}))
    for variable in ("HTTP_PROXY", "http_proxy", "ALL_PROXY"):
        monkeypatch.setenv(variable, proxy.url.removesuffix("/v1"))
    assert (sandbox.run("ask", "Hi").stdout, proxy.requests) == ("Direct.\n", [])


def test_a_rule_asks_on_the_terminal_whatever_is_allowed(sandbox, serve, notes, policy):
    server = serve(
        *(calls(note={"word": word}) for word in "ab"), "Done.", calls(note={"word": "c"})
    )
    policy("rules: [{id: sure, effect: ask, tool: note, message: Really?}]")
    with on_terminal(sandbox, "hostcore ask Go --allow '*'") as read_until:
        for reply in ("n\n", "y\n"):
            assert "Really?" in read_until("[y/n]: ", reply)
        read_until("status 0")
    assert sandbox.run("ask", "Go", "--allow", "*", start_new_session=True).returncode == 0
    assert notes.read_text() == "b\n" and "sure" in server.seen[-1].results[0]
