import random
import subprocess
import sys
import time

import pytest

from hostcore import formats
from support import wait_until
from support.texts import load_yaml

WRITER = """
import sys
from hostcore import Env
with Env.open_sync(".") as env:
    print("ready", flush=True)
    sys.stdin.readline()
    for number in range(25):
        env.settings[f"{sys.argv[1]}-{number}"] = number
        env.settings_flush()
"""

ENDLESS = """
import itertools, sys
from hostcore import SettingsStore, Source
store = SettingsStore([Source.file(sys.argv[1], catch_all=True)], poll=None)
for number in itertools.count():
    store.set("pair", {"first": number, "last": number})
    store.save()
    print(flush=True)
"""


def start(sandbox, script, *arguments):
    command = [sys.executable, "-c", script, *arguments]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen(command, cwd=sandbox.project, text=True, **pipes)


def test_eight_processes_keep_all_their_writes(sandbox):
    file = sandbox.write("user/settings.yaml", "# kept\n")
    writers = [start(sandbox, WRITER, f"w{index}") for index in range(8)]
    assert [writer.stdout.readline() for writer in writers] == ["ready\n"] * 8
    for writer in writers:
        writer.stdin.close()
    for writer in writers:
        with writer:
            assert writer.wait(120) == 0
    expected = {f"w{index}-{number}": number for index in range(8) for number in range(25)}
    assert load_yaml(file.read_text()) == expected
    assert file.read_text().startswith("# kept\n")


def test_a_killed_writer_leaves_a_whole_file_and_no_lock(sandbox):
    padding = "x" * 500_000
    file = sandbox.write("user/settings.yaml", f"padding: {padding}\n")
    delays = random.Random(1)
    for _ in range(12):
        with start(sandbox, ENDLESS, str(file)) as writer:
            assert writer.stdout.readline() == "\n"
            time.sleep(delays.uniform(0, 0.05))
            writer.kill()
        data = formats.read_mapping(file)
        assert data["padding"] == padding and data["pair"]["first"] == data["pair"]["last"]
    assert sandbox.run("config", "set", "after", "1").returncode == 0
    assert not list(sandbox.user.glob(".*.tmp"))


def test_a_save_that_runs_out_of_room_leaves_the_old_file(sandbox):
    file = sandbox.write("user/settings.yaml", "a: 1\n")
    limit = "import resource as r; r.setrlimit(r.RLIMIT_FSIZE, (100, 100))"
    program = f"{limit}; from hostcore.__main__ import main; main()"
    result = sandbox.python("-B", "-c", program, "config", "set", "b", "x" * 200)
    assert result.returncode == 1 and "cannot be saved" in result.stderr
    assert file.read_text() == "a: 1\n" and not list(sandbox.user.glob(".*.tmp"))


@pytest.mark.parametrize(
    ("name", "content", "key"),
    [
        ("settings.yaml", "a: 1\n b: 2\n", "c"),
        ("settings.json", '{"a": 1,\n oops}', "c"),
        ("auth-acme.json", '{"acme":\n oops}', "providers.acme.url"),
    ],
)
def test_a_key_is_not_set_over_a_syntax_error(sandbox, name, content, key):
    file = sandbox.write(f"user/{name}", content)
    result = sandbox.run("config", "set", key, "http://127.0.0.1:1")
    assert result.returncode == 1
    assert f"{file}, line 2" in result.stderr
    assert file.read_text() == content
    assert {path.name for path in sandbox.user.glob("*.*")} == {name}


def test_a_hand_edit_survives_a_running_hosts_save(sandbox):
    file = sandbox.write("user/settings.yaml", "servers:\n  one: {command: a}\n")
    with start(sandbox, WRITER, "host") as host:
        assert host.stdout.readline() == "ready\n"
        with file.open("a") as text:
            text.write("  two: {command: b}  # by hand\n")
        host.stdin.close()
        assert host.wait(120) == 0
    assert file.read_text().startswith(
        "servers:\n  one: {command: a}\n  two: {command: b}  # by hand\nhost-0: 0\n"
    )


def test_a_running_env_sees_a_write_by_another_process(sandbox):
    with sandbox.open_sync() as env:
        sandbox.run("config", "set", "colour", "red")
        wait_until(lambda: env.settings.get("colour") == "red")
