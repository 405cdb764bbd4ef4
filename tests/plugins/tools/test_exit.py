"""The program ends when it should, whatever a stopped tool has left running."""

import json
import signal
import subprocess
import sys

import psutil
import pytest

from support import wait_until
from support.processes import living
from support.serving import message

# Well under the 120 s of everything that hangs here.
PROMPT_SECONDS = 30
TOOLS = """
import asyncio, atexit, subprocess, threading, time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from hostcore import tool

atexit.register(lambda: open("tidied", "w").close())

journal = open("journal", "w")
journal.write("buffered")

def work():
    for _ in range(3):
        subprocess.run(["sh", "-c", "trap '' TERM; sleep 120 & echo $$ $! >> pids; wait"])
    time.sleep(120)

@tool
def child():
    work()

@tool
def pool():
    with ThreadPoolExecutor() as threads:
        threads.submit(work).result()

@tool
def idle_pool():
    with ThreadPoolExecutor() as threads:
        threads.submit(time.sleep, 120)
        threads.submit(work).result()

@tool
async def stubborn():
    threading.Thread(target=work).start()
    while True:
        try:
            await asyncio.sleep(120)
        except BaseException:
            pass

@tool
async def to_thread():
    await asyncio.to_thread(work)

@tool
async def async_pool():
    with ThreadPoolExecutor() as threads:
        await asyncio.get_running_loop().run_in_executor(threads, work)

@tool
async def thread():
    threading.Thread(target=work).start()
    await asyncio.sleep(120)

@tool
async def blocking():
    work()

@tool
def processes():
    with ProcessPoolExecutor(2) as workers:
        workers.submit(work).result()

@tool
def orphan():
    subprocess.run("sleep 120 & echo $! >> pids", shell=True, capture_output=True)

@tool
async def background():
    threading.Timer(0.5, lambda: open("saved", "w").close()).start()
    quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    return subprocess.Popen(["sleep", "120"], **quiet).pid
"""
KINDS = [
    "child", "pool", "idle_pool", "to_thread", "async_pool", "thread", "blocking", "stubborn",
    "orphan", "processes",
]  # fmt: skip


@pytest.fixture
def start(sandbox):
    sandbox.write("user/tools/stuck.py", TOOLS)
    started = []

    def start(*arguments):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command = [sys.executable, "-m", "hostcore", *arguments]
        started.append(subprocess.Popen(command, cwd=sandbox.project, text=True, **pipes))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()
    for pid in living(children(sandbox)):
        psutil.Process(pid).kill()


def children(sandbox):
    file = sandbox.project / "pids"
    return file.read_text().split() if file.exists() else []


def ends_cleanly(sandbox, process):
    errors = process.communicate(timeout=PROMPT_SECONDS)[1]
    assert children(sandbox) and not living(children(sandbox))
    assert "Traceback" not in errors
    return errors


@pytest.mark.parametrize("name", KINDS)
def test_a_command_prints_the_timeout_and_leaves_nothing(sandbox, start, name):
    process = start("tools", "call", name, "--timeout", "1.5")
    assert "timed out" in ends_cleanly(sandbox, process)
    assert process.returncode == 1 and (sandbox.project / "tidied").exists()
    assert (sandbox.project / "journal").read_text() == "buffered"
    assert sandbox.json("logs")[0]["error"]["type"] == "ToolTimeoutError"


@pytest.mark.parametrize(
    ("name", "number", "status"),
    [
        ("pool", signal.SIGINT, 1),
        ("async_pool", signal.SIGINT, 1),
        ("blocking", signal.SIGINT, 1),
        ("to_thread", signal.SIGTERM, -signal.SIGTERM),
        ("child", signal.SIGTERM, -signal.SIGTERM),
    ],
)
def test_a_signal_leaves_nothing(sandbox, start, name, number, status):
    process = start("tools", "call", name)
    wait_until(lambda: children(sandbox))
    process.send_signal(number)
    ends_cleanly(sandbox, process)
    assert process.returncode == status


@pytest.mark.parametrize(
    ("name", "how"),
    [
        ("idle_pool", "input"),
        ("to_thread", "signal"),
        ("async_pool", "input"),
        ("blocking", "timeout"),
        ("stubborn", "timeout"),
    ],
)
def test_serve_ends_and_leaves_nothing(sandbox, start, name, how):
    if how == "timeout":
        sandbox.write("user/settings.yaml", "tool_calls: {timeout: 1.5}")
    process = start("serve")
    print(json.dumps(message("tools/call", name=name)), file=process.stdin, flush=True)
    wait_until(lambda: children(sandbox))
    if how == "timeout":
        assert "timed out" in process.stdout.readline()
    elif how == "signal":
        process.terminate()
    ends_cleanly(sandbox, process)
    assert process.returncode == 0


def test_what_a_successful_tool_leaves_running_is_left_alone(sandbox, start):
    pid = start("tools", "call", "background").communicate(timeout=PROMPT_SECONDS)[0]
    sandbox.write("project/pids", pid)
    assert living([pid]) and (sandbox.project / "saved").exists()
