"""Ctrl-C and cancellation, in each operation that can take long."""

import asyncio
import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest

from hostcore import HostcoreError
from hostcore.files import LOCK_NAME, locked
from support import eventually, need, wait_until
from support.forge import coded, composed
from support.mcp_servers import Fake
from support.processes import living
from support.vendors import serve  # noqa: F401

# Well under the 30 s of a lock and the 60 s of everything that hangs here.
PROMPT_SECONDS = 15
TOOLS = """
import asyncio, pathlib, subprocess, time
from hostcore import tool

def begin():
    pathlib.Path({project!r}, "begun").touch()

@tool
def blocking():
    "Hang in a thread."
    begin()
    time.sleep(60)

@tool
async def waiting():
    "Hang on the loop."
    begin()
    await asyncio.sleep(60)

@tool(sandbox=True)
def confined():
    "Hang in the sandbox, where only a process shows that it has begun."
    begin()
    subprocess.run(["sh", "-c", "sleep 60; :", "confined"])

@tool
def mark():
    "Return at once."
    begin()
"""
NOTE_LOCKING = """
import sys
sys.addaudithook(lambda event, _: event == "fcntl.flock" and open("begun", "w").close())
"""
HANG = "import pathlib, time; pathlib.Path({project!r}, 'begun').touch(); time.sleep(60)"


class Stuck:
    """A home in which every server and tool hangs."""

    def __init__(self, sandbox, vendor):
        self.sandbox, self.vendor = sandbox, vendor
        vendor.answering.clear()
        self.mute, self.slow = Fake(sandbox, "mute", mute=True), Fake(sandbox, "slow")
        self.hang = HANG.format(project=str(sandbox.project))
        sandbox.write("user/tools/stuck.py", TOOLS.format(project=str(sandbox.project)))
        endpoint = {"provider": "vllm", "url": vendor.url, "timeout": 60}
        self.parts = {
            "endpoint": {"providers": {"v": endpoint}},
            "model": {"providers": {"v": {**endpoint, "list": False, "models": ["m"]}}},
            "mute": {"mcp": {"s": self.mute.entry(start_timeout=60)}},
            "slow": {"mcp": {"s": self.slow.entry()}},
            "": {},
        }
        self.steps = composed("t", [{"tool": "waiting", "input": {}}], {}, 1)
        self.code = coded("t", "def run():\n mark()\n while True: pass", {}, 1, tools=["mark"])

    def configure(self, part):
        settings = {
            "model": "v/m",
            "environment": {"network_url": self.vendor.url},
            "forge": {"code_seconds": 60},
            **self.parts[part],
        }
        self.sandbox.write("user/settings.json", json.dumps(settings))
        self.before = self.stored()

    def stored(self):
        return {file: file.read_text() for file in self.sandbox.user.glob("*.json")}

    def has_begun(self):
        return (
            self.vendor.requests
            or self.mute.count("start")
            or self.slow.count("call sleep")
            or (self.sandbox.project / "begun").exists()
            or is_confined_running()
        )


def is_confined_running():
    with suppress(psutil.Error):
        children = psutil.Process().children(recursive=True)
        return any(child.cmdline()[-2:] == ["sleep 60; :", "confined"] for child in children)


@pytest.fixture
def stuck(sandbox, serve):  # noqa: F811
    return Stuck(sandbox, serve())


def interrupt(sandbox, arguments, has_begun):
    """Ctrl-C as a terminal sends it, to the whole group. Gives stderr."""
    process = subprocess.Popen(
        [sys.executable, "-m", "hostcore", *arguments],
        cwd=sandbox.project,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    try:
        wait_until(lambda: has_begun() or process.poll() is not None)
        assert process.poll() is None, process.stderr.read()
        children = [child.pid for child in psutil.Process(process.pid).children(recursive=True)]
        os.killpg(process.pid, signal.SIGINT)
        errors = process.communicate(timeout=PROMPT_SECONDS)[1]
    finally:
        process.kill()
        process.wait()
    assert process.returncode != 0
    assert "Traceback" not in errors
    wait_until(lambda: not living(children), PROMPT_SECONDS)
    return errors


@pytest.mark.parametrize(
    ("part", "command"),
    [
        ("", "tools call blocking"),
        ("", "tools call waiting"),
        ("", "tools call confined"),
        ("endpoint", "models --refresh"),
        ("endpoint", "doctor"),
        ("endpoint", "login v"),
        ("model", "ask hello"),
        ("mute", "mcp list --refresh"),
        ("slow", "tools call s__sleep"),
        ("", "environment refresh"),
        ("", "exec -- sh -c touch\tbegun;exec\tsleep\t60"),
        ("", "forge add steps.json"),
        ("", "forge add code.json"),
    ],
)
def test_ctrl_c_ends_a_command_and_all_that_it_started(sandbox, stuck, part, command):
    if "confined" in command:
        need("bwrap")
    stuck.configure(part)
    sandbox.write("project/steps.json", json.dumps(stuck.steps))
    sandbox.write("project/code.json", json.dumps(stuck.code))
    interrupt(sandbox, command.split(" "), stuck.has_begun)
    assert stuck.stored() == stuck.before


@pytest.mark.parametrize("command", ["plugins list", "plugins check slow", "--help"])
def test_ctrl_c_while_a_plugin_is_imported(sandbox, stuck, command):
    sandbox.install("slow", f"{stuck.hang}\ndef hostcore_commands(): ...")
    interrupt(sandbox, command.split(), stuck.has_begun)


def test_ctrl_c_while_hostcore_itself_is_imported(sandbox, stuck):
    sandbox.write("site/click.py", stuck.hang)
    interrupt(sandbox, ["tools"], stuck.has_begun)


@pytest.mark.parametrize("command", ["config set a 1"])
def test_ctrl_c_while_another_process_holds_the_lock(sandbox, stuck, command):
    stuck.configure("model")
    sandbox.write("site/sitecustomize.py", NOTE_LOCKING)
    with locked(sandbox.user / LOCK_NAME):
        interrupt(sandbox, command.split(), stuck.has_begun)
    assert stuck.stored() == stuck.before


async def ask(env, stuck):
    async with await env.agent_create() as agent:
        await agent.run("hello")


async def communicate(env, stuck):
    async with await env.spawn(sys.executable, ["-IS", "-c", stuck.hang]) as child:
        await child.communicate()


OPERATIONS = {
    "sync tool": ("", lambda env, _: env.tool_call("blocking", {})),
    "batch": ("", lambda env, _: env.tool_call_batch([("waiting", {})] * 2)),
    "sandbox": ("", lambda env, _: env.tool_call("confined", {})),
    "models": ("endpoint", lambda env, _: env.models_ready()),
    "login": ("endpoint", lambda env, _: env.login("v", token="key", scope="user")),
    "agent": ("model", ask),
    "mcp start": ("mute", lambda env, _: env.mcp_connect("s")),
    "listing": ("mute", lambda env, _: env.tools()),
    "mcp call": ("slow", lambda env, _: env.tool_call("s__sleep", {})),
    "environment": ("", lambda env, _: env.environment()),
    "process": ("", communicate),
    "forge steps": ("", lambda env, stuck: env.forge.register(stuck.steps, tier="shared")),
    "forge code": ("", lambda env, stuck: env.forge.register(stuck.code, tier="shared")),
}


@pytest.mark.parametrize("how", ["cancel", "close"])
@pytest.mark.parametrize("name", OPERATIONS)
async def test_an_operation_ends_when_cancelled_or_when_its_env_closes(sandbox, stuck, name, how):
    if name == "sandbox":
        need("bwrap")
    part, operation = OPERATIONS[name]
    stuck.configure(part)
    tasks, processes = asyncio.all_tasks(), set(psutil.Process().children(recursive=True))
    env = await sandbox.open(lazy=True)
    task = asyncio.ensure_future(operation(env, stuck))
    await eventually(lambda: stuck.has_begun() or task.done())
    assert not task.done(), task
    started = time.monotonic()
    if how == "cancel":
        task.cancel()
        await asyncio.wait([task], timeout=PROMPT_SECONDS)
        assert task.cancelled()
        assert await env.tool_call("mark", {}) is None
    await env.close()
    if name == "login":
        # Its request runs on, and a good answer must not be saved now.
        stuck.vendor.answering.set()
    await asyncio.wait([task], timeout=PROMPT_SECONDS)
    assert task.done() and time.monotonic() - started < PROMPT_SECONDS
    if how == "close":
        assert not task.cancelled(), "a caller that nobody cancelled must get an answer or an error"
        assert isinstance(task.exception(), HostcoreError | None)
    await eventually(lambda: asyncio.all_tasks() == tasks, PROMPT_SECONDS)
    left = set(psutil.Process().children(recursive=True)) - processes
    await eventually(lambda: not living(child.pid for child in left), PROMPT_SECONDS)
    assert stuck.stored() == stuck.before
