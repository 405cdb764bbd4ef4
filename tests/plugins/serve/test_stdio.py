import json
import random
import signal
import subprocess
import sys

import pytest

from support import wait_until
from support.serving import both_revisions, message, on_stdio, text_of, tool_names

NOISY = """
import asyncio, atexit, ctypes, os, subprocess, sys
from hostcore import ToolResult, tool

def noise(when):
    print(f"python {when}")
    sys.__stdout__.write(f"original {when}")
    os.write(1, f"descriptor {when}".encode())
    ctypes.CDLL(None).printf(f"libc {when}".encode())
    subprocess.run(["echo", f"child {when}"])

noise("at import")
atexit.register(noise, "at exit")

@tool(safe=True)
def shout() -> str:
    noise("in a call")
    return "shouted"

@tool
def listen() -> list:
    return [sys.stdin.read(), os.read(0, 100).decode(), subprocess.check_output(["cat"]).decode()]

@tool
async def stubborn():
    while True:
        try:
            await asyncio.sleep(600)
        except BaseException:
            pass

@tool
def odd_name():
    return ToolResult([{"type": "text", "text": os.fsdecode(b"caf\\xe9")}])
"""


@pytest.fixture(autouse=True)
def noisy(sandbox):
    sandbox.write("user/tools/noisy.py", NOISY)


def calls(*names):
    return [{**message("tools/call", name=name), "id": name} for name in names]


def test_nothing_but_the_protocol_uses_its_pipes(sandbox):
    lines = [json.dumps(call) for call in calls("listen", "odd_name", "shout")]
    lines[1:1] = ["", "not json", "x" * 17_000_000]
    result = sandbox.run("serve", input="\ufeff" + "\r\n".join(lines))
    replies = [json.loads(line) for line in result.stdout.splitlines()]
    texts = {r["id"]: r["result"]["content"][0]["text"] for r in replies if "result" in r}
    assert texts == {"listen": '["", "", ""]', "odd_name": "caf\ufffd", "shout": "shouted"}
    assert any("at most" in reply["error"]["message"] for reply in replies if "error" in reply)
    assert result.returncode == 0
    for how in ("python", "original", "descriptor", "libc", "child"):
        assert all(f"{how} {w}" in result.stderr for w in ("at import", "in a call", "at exit"))


@both_revisions
async def test_the_official_client_with_filters(sandbox, mode):
    async with on_stdio(sandbox, "--safe", "--exclude", "environment", mode=mode) as client:
        assert client.server_info.name == "hostcore"
        assert await tool_names(client) == {"shout"}
        assert await text_of(client, "shout") == "shouted"


def test_a_further_signal_ends_it_when_a_tool_refuses_to_stop(sandbox):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = [sys.executable, "-m", "hostcore", "serve"]
    with subprocess.Popen(command, cwd=sandbox.project, text=True, **pipes) as server:
        try:
            print(*map(json.dumps, calls("stubborn", "shout")), sep="\n", file=server.stdin)
            server.stdin.flush()
            assert "shouted" in server.stdout.readline()
            wait_until(lambda: server.terminate() or server.poll() is not None)
        finally:
            server.kill()
    assert server.returncode == -signal.SIGTERM


def test_other_commands_do_not_import_the_sdk(sandbox):
    for arguments in (["tools", "call", "shout"], ["serve", "--help"]):
        imports = sandbox.python("-X", "importtime", "-m", "hostcore", *arguments).stderr
        assert " hostcore.cli" in imports
        assert " mcp" not in imports and "uvicorn" not in imports


GREEDY = """
import ctypes, os, subprocess, sys
from hostcore import hookimpl

os.read(0, 10), sys.stdin.readline(), ctypes.CDLL(None).getchar(), subprocess.run(["cat"])
print("python"), os.write(1, b"descriptor"), ctypes.CDLL(None).printf(b"libc")
subprocess.run(["echo", "child"])

@hookimpl
def hostcore_settings():
    return {}
"""


@pytest.mark.parametrize("overlay", [False, True])
def test_a_plugin_that_reads_and_prints_at_import_leaves_the_protocol_whole(sandbox, overlay):
    sandbox.install("greedy", GREEDY, overlay=overlay)
    result = sandbox.run("serve", input=json.dumps(calls("shout")[0]) + "\n")
    assert [json.loads(line)["id"] for line in result.stdout.splitlines()] == ["shout"]


def test_requests_may_come_from_a_file(sandbox):
    file = sandbox.write("requests", "\n".join(map(json.dumps, calls("shout", "odd_name"))))
    command = [sys.executable, "-m", "hostcore", "serve"]
    with file.open() as requests:
        done = subprocess.run(command, stdin=requests, capture_output=True, cwd=sandbox.project)
    assert {json.loads(line)["id"] for line in done.stdout.splitlines()} == {"shout", "odd_name"}


def test_a_client_that_reads_late_stalls_nothing_and_gets_whole_lines(sandbox):
    echo = "import hostcore, pathlib\n@hostcore.tool\nasync def echo(n: int, size: int):\n"
    sandbox.write(
        "user/tools/echo.py", echo + "    pathlib.Path(str(n)).touch()\n    return 'x' * size"
    )
    sizes = random.Random(1).choices([1, 3000, 5000, 100_000], k=100)
    command = [sys.executable, "-m", "hostcore", "serve"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, cwd=sandbox.project, text=True, **pipes) as server:
        try:
            for n, size in enumerate([3000] * 50 + sizes):
                call = message("tools/call", name="echo", arguments={"n": n, "size": size})
                print(json.dumps({**call, "id": n}), file=server.stdin, flush=True)
            wait_until((sandbox.project / "149").exists)
            replies = [json.loads(server.stdout.readline()) for _ in range(150)]
        finally:
            server.kill()
    lengths = {reply["id"]: len(reply["result"]["content"][0]["text"]) for reply in replies}
    assert lengths == dict(enumerate([3000] * 50 + sizes))
