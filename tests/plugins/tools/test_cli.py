import json
import os
import signal
import subprocess
import sys

import pytest

from support import wait_until

TOOLS = '''
import os, time
from hostcore import ToolContext, tool

@tool(safe=True)
def add(a: int, b: int = 2) -> int:
    """Add two numbers.

    Args:
        a: The first.
    """
    print("noise")
    os.system("echo more noise")
    return a + b

@tool(description="Two\\nlines\\x1b[2J")
def hang():
    open("started", "w").close()
    while True:
        print("noise")
        time.sleep(0.001)

@tool(secret=True)
def vault(): ...

@tool(interactive=True)
async def order(context: ToolContext):
    fields = {"count": {"type": "integer"}, "gift": {"type": "boolean"}, "note": {"type": "string"}}
    return await context.ask("Your order", {"properties": fields, "required": ["count"]})
'''
BUNDLE = """
from hostcore import hookimpl, static, tool

@tool
def {name}(a: int, b: str | None = None):
    "Do it."
    return a

@hookimpl
@static
def hostcore_tools():
    return [{name}]
"""
IMPORTED = """
import sys
from hostcore.__main__ import main
try:
    main()
finally:
    print(*sys.modules, file=sys.stderr)
"""


@pytest.fixture(autouse=True)
def tool_file(sandbox):
    sandbox.write("user/tools/demo.py", TOOLS)


def start(sandbox, *arguments, **options):
    command = [sys.executable, "-m", "hostcore", "tools", "call", *arguments]
    return subprocess.Popen(command, cwd=sandbox.project, stdout=subprocess.PIPE, **options)


def test_listing_and_showing(sandbox):
    rows = {row["name"]: row for row in sandbox.json("tools", "--safe")}
    assert (rows["add"]["origin"], "hang" in rows) == ("tools/demo", False)
    text = sandbox.run("tools").stdout
    assert "hang\ttools/demo\tno\tTwo lines\\x1b[2J\n" in text
    assert "vault" not in text
    exported = sandbox.json("tools", "list", "--secret", "--export", "openai")
    assert "vault" in [item["function"]["name"] for item in exported]
    assert (
        "  a  integer, required\n      The first.\n" in sandbox.run("tools", "show", "add").stdout
    )


def test_showing_joins_the_lines_of_a_paragraph_but_not_of_a_list(sandbox):
    line = " ".join(["word"] * 18)
    text = f"{line}\n{line}\n- item\nShort.\nLines."
    sandbox.write("user/tools/long.py", f"import hostcore\n@hostcore.tool\ndef long(): {text!r}")
    shown = sandbox.run("tools", "show", "long").stdout
    assert f"  {line} {line}\n  - item\n  Short.\n  Lines.\n" in shown


def test_only_the_result_reaches_stdout(sandbox):
    result = sandbox.run("tools", "call", "add", "-", input='\ufeff{"a": 1}\r\n')
    assert (result.stdout, result.stderr) == ("3\n", "noise\nmore noise\n")


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["add", "{a: 1}"], 2, "not valid JSON"),
        (["add", "[1]"], 2, "must be a JSON object"),
        (["ad"], 1, "Did you mean 'add'?"),
        (["hang", "--safe"], 1, "safe mode"),
        (["hang", "--timeout", "0.2"], 1, "timed out"),
        (["order"], 1, "no user to ask"),
    ],
)
def test_failures(sandbox, arguments, status, message):
    result = sandbox.run("tools", "call", *arguments)
    assert (result.returncode, result.stdout) == (status, "")
    assert message in result.stderr
    assert "Traceback" not in result.stderr


def test_an_interrupt_ends_the_process_behind_a_hung_tool(sandbox):
    with start(sandbox, "hang", stderr=subprocess.DEVNULL) as process:
        try:
            wait_until((sandbox.project / "started").exists)
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=30)[0] == b""
        finally:
            process.kill()
    assert process.returncode > 0


def test_a_terminal_answers_questions_until_the_answer_fits(sandbox):
    ours, theirs = os.openpty()
    os.write(ours, b"many\n3\ny\n\n")
    with start(sandbox, "order", stdin=theirs, stderr=theirs) as process:
        assert json.loads(process.communicate(timeout=60)[0]) == {"count": 3, "gift": True}
    os.close(ours)
    os.close(theirs)


def test_warm_commands_import_only_what_they_need(sandbox):
    (sandbox.user / "tools" / "demo.py").unlink()
    for name in ("first", "second"):
        package = sandbox.install(name, BUNDLE.format(name=name))
        os.utime(package / "__init__.py", (1, 1))
    sandbox.run("tools")
    heavy = {"pydantic", "docstring_parser", "rich", "mcp", "sqlalchemy", "hostcore_process"}
    listing = sandbox.python("-c", IMPORTED, "tools")
    assert "second\t" in listing.stdout
    assert not {*heavy, "first_dist", "second_dist"} & set(listing.stderr.split())
    call = sandbox.python("-c", IMPORTED, "tools", "call", "first", '{"a": 7}')
    assert call.stdout == "7\n"
    assert {*heavy, "first_dist", "second_dist"} & set(call.stderr.split()) == {"first_dist"}


def test_an_empty_safe_listing_does_not_say_that_there_are_no_tools(sandbox):
    sandbox.write("user/settings.yaml", "plugins: {probe: false}")
    sandbox.write("user/tools/demo.py", "from hostcore import tool\n@tool\ndef wipe(): ...")
    assert "Without --safe" in sandbox.run("tools", "--safe").stderr
