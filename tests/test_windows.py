"""What Windows does differently. Each holds on every system; tests/run-windows runs them there."""

import asyncio
import json
import os
import subprocess
import sys
import threading

import pytest

from hostcore import ProcessError, files
from hostcore.paths import which
from hostcore_activity import logfile
from hostcore_hookspecs.api.install import Installs
from support import eventually
from support.mcp_servers import Fake, configure
from support.processes import living, program, python

on_windows = pytest.mark.skipif(os.name != "nt", reason="Only Windows has it.")

ARROW = '''
from hostcore import tool

@tool(safe=True)
def arrow() -> str:
    """From → to."""
    return "a → b"
'''


def test_arguments_are_saved_as_typed(sandbox, monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter2-hunter2")
    sandbox.write("project/a.txt", "")
    done = sandbox.run("mcp", "add", "s", "--env", "T=${TOKEN}", "--", "python", "x.py", "*.txt")
    assert done.returncode == 0, done.stderr
    saved = (sandbox.user / "settings.yaml").read_text()
    assert "${TOKEN}" in saved and "*.txt" in saved and "hunter2" not in saved


def test_a_pipe_gets_utf_8_and_plain_line_ends(sandbox):
    sandbox.write("user/tools/arrows.py", ARROW)
    command = [sys.executable, "-m", "hostcore", "tools", "call", "arrow", "{}"]
    done = subprocess.run(command, cwd=sandbox.project, capture_output=True, input=b"")
    assert done.stdout == "a → b\n".encode(), done.stderr


def test_serve_relays_another_servers_tool_over_stdio(sandbox):
    configure(sandbox, fake=Fake(sandbox, tools=["echo"]).entry())
    client = {"name": "test", "version": "1"}
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}
    command, pipe = [sys.executable, "-m", "hostcore", "serve"], subprocess.PIPE
    with subprocess.Popen(command, cwd=sandbox.project, stdin=pipe, stdout=pipe) as server:

        def send(**message):
            line = json.dumps({"jsonrpc": "2.0", **message}, ensure_ascii=False)
            server.stdin.write(f"{line}\n".encode())
            server.stdin.flush()
            while "id" in message and "id" not in (reply := json.loads(server.stdout.readline())):
                continue
            return reply if "id" in message else None

        send(id=1, method="initialize", params=hello)
        send(method="notifications/initialized")
        call = {"name": "fake__echo", "arguments": {"text": "a → b"}}
        reply = send(id=2, method="tools/call", params=call)
        assert "a → b" in reply["result"]["content"][0]["text"]
        server.stdin.close()
        assert server.wait(60) == 0


def test_every_save_succeeds_while_the_file_is_read(tmp_path):
    file, seen, done = tmp_path / "file", set(), threading.Event()
    file.write_text("saved")

    def read():
        while not done.wait(0.001):
            try:
                seen.add(files.read_text(file))
            except Exception as error:
                seen.add(error)

    reader = threading.Thread(target=read)
    reader.start()
    try:
        for _ in range(50):
            files.write_atomic(file, "saved", durable=False)
        threading.Timer(0.1, file.open().close).start()
        files.update_file(file, lambda _: "changed")
    finally:
        done.set()
        reader.join()
    assert seen - {"changed"} == {"saved"} and file.read_text() == "changed"


async def test_an_edit_of_the_same_size_reaches_a_tool(sandbox):
    file = sandbox.write("user/tools/arrows.py", ARROW)
    async with sandbox.open() as env:
        assert await env.tool_call("arrow", {}) == "a → b"
        before = file.stat()
        file.write_bytes(file.read_bytes().replace(b'b"', b'c"'))
        os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns + 10**7))
        async with asyncio.timeout(30):
            while await env.tool_call("arrow", {}) != "a → c":
                await env.tools()
                await asyncio.sleep(0.05)


async def test_closing_ends_a_childs_child(sandbox):
    start = f"import subprocess as s; print(s.Popen({python('import time; time.sleep(99)')}).pid)"
    async with sandbox.open() as env:
        child = await env.spawn(python(f"{start}; print(end='', flush=True); input()"))
        pids = [child.pid, int(await child.stdout.readline())]
        assert living(pids) == pids
    await eventually(lambda: not living(pids))


@on_windows
def test_a_selector_loop_is_told_what_to_do(sandbox):
    async def spawn():
        async with sandbox.open() as env:
            await env.spawn(python("pass"))

    with asyncio.Runner(loop_factory=asyncio.SelectorEventLoop) as runner:
        with pytest.raises(ProcessError, match="ProactorEventLoop"):
            runner.run(spawn())


def test_a_secret_comes_from_a_command_whose_agent_keeps_its_pipes(sandbox):
    agent = python("import sys; sys.stdin.read(); import time; time.sleep(2)")
    code = f"import subprocess as s, sys; s.Popen({agent}, stdout=sys.stdout); print('pass-word')"
    settings = {"secrets": {"key": {"command": python(code)}}}
    sandbox.write("user/settings.json", json.dumps(settings))
    with sandbox.open_sync() as env:
        assert env.expand("${secret:key}") == "pass-word"


def test_a_program_is_found_by_its_name_and_never_in_the_working_folder(sandbox, monkeypatch):
    name = "tool.cmd" if os.name == "nt" else "tool"
    ours = program(sandbox, f"bin/{name}", "")
    program(sandbox, f"project/{name}", "")
    monkeypatch.chdir(sandbox.project)
    assert which("tool", str(ours.parent)) == which(str(ours.with_name("tool"))) == str(ours)
    assert which("tool", str(sandbox.home)) is None


def test_a_log_that_is_being_read_loses_no_older_file(tmp_path, monkeypatch):
    monkeypatch.setattr(logfile, "MAX_BYTES", 1)
    log = tmp_path / "log"
    logfile.append(str(log), b"old\n")
    log.touch()
    with log.open("rb"):
        for _ in range(logfile.OLD_FILES + 1 if os.name == "nt" else 1):
            logfile.append(str(log), b"new\n")
    assert b"old\n" in [file.read_bytes() for file in tmp_path.iterdir()]


def test_config_paths_prints_the_folders_though_the_settings_are_broken(sandbox):
    sandbox.write("user/settings.yaml", "{")
    folders = sandbox.json("config", "paths")
    assert (folders["user"], folders["project"]) == (str(sandbox.user), str(sandbox.project))
    assert sandbox.run("config", "paths", "data").stdout == f"{sandbox.user / 'data'}\n"


def test_claude_codes_project_is_found_by_its_forward_slashes(sandbox):
    projects = {sandbox.project.as_posix(): {"mcpServers": {"own": {"command": "x"}}}}
    file = sandbox.write("home/.claude.json", json.dumps({"projects": projects}))
    sandbox.json("mcp", "import", str(file))
    with sandbox.open_sync() as env:
        assert list(env.settings_store.get("mcp")) == ["own"]


def test_an_installs_data_is_kept_where_the_user_folder_is_the_data_folder(sandbox, monkeypatch):
    monkeypatch.setattr("hostcore._env.boot.user_folders", lambda: (sandbox.user,) * 3)
    kept = sandbox.write("user/installed/kit-0123abcd/draft/notes", "")
    left = sandbox.write("user/installed/other/draft/file", "")
    with sandbox.open_sync() as env:
        env.service(Installs).remove("other")
    assert kept.exists() and not left.exists()
