"""The log's files under rotation, many writers, kills and a disk that takes nothing."""

import json
import subprocess
import sys
from collections import defaultdict

from support import eventually, wait_until
from support.activity import MODEL, line, log_file, written

LIMIT = 10 * 1024 * 1024
WRITER = """
import sys
from hostcore import Env, ToolContext

with Env.open_sync(".") as env:
    env.tool_add("one", lambda: 1)
    for n in range(int(sys.argv[2])):
        env.tool_call("one", {}, ToolContext(client=sys.argv[1], session_id=f"{n:<5000}"))
"""


def writer(sandbox, name, count):
    return subprocess.Popen([sys.executable, "-c", WRITER, name, str(count)], cwd=sandbox.project)


async def call(sandbox, times=1, **options):
    async with sandbox.open(**options) as env:
        env.tool_add("one", lambda: 1)
        assert [await env.tool_call("one", {}, MODEL) for _ in range(times)] == [1] * times
    return env


def test_many_processes_lose_and_mix_no_line_across_rotations(sandbox):
    writers = [writer(sandbox, name, 1100) for name in "abcd"]
    assert [each.wait(120) for each in writers] == [0] * 4
    files = sorted(log_file(sandbox).parent.glob("activity.jsonl*"), reverse=True)
    assert [file.suffix for file in files] == [".2", ".1", ".jsonl"]
    assert all(LIMIT <= file.stat().st_size < LIMIT + 100_000 for file in files[:2])
    assert {file.stat().st_mode & 0o777 for file in files} == {0o600}
    numbers = defaultdict(list)
    for record in sandbox.json("logs"):
        numbers[record["client"]].append(int(record["session_id"]))
    assert numbers == {name: [*range(1100)] for name in "abcd"}


async def test_only_five_old_files_are_kept(sandbox):
    file = sandbox.write(log_file(sandbox), "x" * LIMIT + "\n")
    for number in range(1, 6):
        sandbox.write(f"{file}.{number}", line(str(number)))
    await call(sandbox, 2)
    assert [record["name"] for record in sandbox.json("logs")] == [*"4321", "one", "one"]
    assert len(list(file.parent.iterdir())) == 6


async def test_a_killed_writer_spoils_no_other_line(sandbox):
    file = log_file(sandbox)
    for _ in range(3):
        size = file.stat().st_size if file.exists() else 0
        with writer(sandbox, "killed", 10**6) as process:
            wait_until(lambda size=size: file.exists() and file.stat().st_size > size + 20_000)
            process.kill()
    with file.open("a") as stream:
        stream.write(line()[:40])  # What a kill inside the write, or a power cut, would leave.
    await call(sandbox)
    shown = sandbox.run("logs", "--format", "json")
    assert json.loads(shown.stdout)[-1]["client"] == "model"
    assert "damaged line" in shown.stderr


async def test_a_full_disk_is_reported_once_and_stops_no_call(sandbox):
    env = await call(sandbox, 5, settings={"activity": {"file": "/dev/full"}})
    [problem] = env.problems
    assert "/dev/full cannot be written (No space left on device)" in str(problem)


async def test_it_goes_on_once_it_can_be_written(sandbox):
    log_file(sandbox).mkdir(parents=True)
    async with sandbox.open() as env:
        env.tool_add("one", lambda: 1)
        await env.tool_call("one", {}, MODEL)
        await eventually(lambda: env.problems)
        log_file(sandbox).rmdir()
        await env.tool_call("one", {}, MODEL)
    assert len(written(sandbox)) == 1


def test_it_may_be_a_stream(sandbox):
    sandbox.write("user/settings.yaml", "activity: {file: /dev/stderr}")
    said = sandbox.run("tools", "call", "nothing").stderr.splitlines()
    assert [json.loads(text)["name"] for text in said if text[0] == "{"] == ["nothing"]
