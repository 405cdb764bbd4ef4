import os
import select
import signal
import subprocess
import sys

import pytest

from support import wait_until
from support.processes import TREE, living, python

EXEC = [sys.executable, "-m", "hostcore", "exec", "--"]
ON_TERMINAL = "import os, sys; os.login_tty(0); os.execv(sys.argv[1], sys.argv[1:])"


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ([], set()),
        (["--inherit"], {"MINE=1", "MY_TOKEN=1"}),
        (["--allow", "MI*", "-e", "A=b=c", "-e", "MY_TOKEN"], {"MINE=1", "A=b=c", "MY_TOKEN=1"}),
    ],
)
def test_exec_passes_only_what_it_should(sandbox, monkeypatch, options, expected):
    for name in ("MINE", "MY_TOKEN", "ANTHROPIC_API_KEY"):
        monkeypatch.setenv(name, "1")
    result = sandbox.run("exec", *options, "--", "env")
    lines = set(result.stdout.splitlines())
    assert {
        line for line in lines if line.startswith(("M", "A=", "ANTHROPIC", "PYTHON"))
    } == expected
    assert f"HOME={sandbox.home}" in lines
    assert ("MY_TOKEN" in result.stderr) == ("--inherit" in options)


def test_exec_hands_over_streams_folder_arguments_and_status(sandbox):
    inner = sandbox.write("project/.git/config", "").parent
    with sandbox.write("extra", "third\n").open() as extra:
        script = f'cat; cat /dev/fd/{extra.fileno()}; pwd; echo "$1" >&2; exit 7'
        command = ["sh", "-c", script, "sh", "--help"]
        result = sandbox.run("exec", *command, input="in\n", cwd=inner, pass_fds=[extra.fileno()])
    assert (result.stdout, result.stderr) == (f"in\nthird\n{inner}\n", "--help\n")
    assert result.returncode == 7


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["--", "sh", "-c", "kill -9 $$"], 137, ""),
        (["--", "absent-program"], 127, "not on PATH"),
        (["--", "./plain"], 126, "not executable"),
        (["-e", "UNSET", "--", "true"], 2, "NAME=VALUE"),
    ],
)
def test_statuses_are_a_shells(sandbox, arguments, status, message):
    sandbox.write("project/plain", "")
    result = sandbox.run("exec", *arguments)
    assert (result.returncode, result.stdout) == (status, "") and message in result.stderr


@pytest.mark.parametrize(("number", "status"), [(signal.SIGTERM, 143), (signal.SIGKILL, -9)])
def test_a_signalled_exec_leaves_nothing(sandbox, number, status):
    command = [*EXEC, *python(TREE)]
    with subprocess.Popen(command, cwd=sandbox.project, stdout=subprocess.PIPE) as process:
        pids = process.stdout.readline().split()
        assert len(living(pids)) == 3
        process.send_signal(number)
        assert process.wait() == status
    wait_until(lambda: not living(pids))


def test_exec_works_under_nohup_and_without_stdin(sandbox):
    line = [
        "sh",
        "-c",
        "trap '' HUP; exec \"$@\" <&-",
        "sh",
        *EXEC,
        "sh",
        "-c",
        "kill -HUP $$; exit 3",
    ]
    assert subprocess.run(line, cwd=sandbox.project).returncode == 3


def test_an_interactive_command_has_the_terminal_and_gets_ctrl_c_once(sandbox):
    code = """
import os, signal, sys, time
count = []
signal.signal(signal.SIGINT, lambda *_: (count.append(1), os.write(1, b"interrupted")))
os.write(1, b"ready")
while not count:  # A signal just before a read is handled only after it.
    time.sleep(0.01)
sys.exit(10 * len(open("/dev/tty").readline().strip()) + len(count))
"""
    screen, terminal = os.openpty()
    command = python(ON_TERMINAL, *EXEC, *python(code))
    with subprocess.Popen(command, cwd=sandbox.project, stdin=terminal) as process:
        os.close(terminal)
        shown = b""
        for awaited, typed in [(b"ready", b"\x03"), (b"interrupted", b"four\n")]:
            while awaited not in shown:
                if not select.select([screen], [], [], 60)[0]:
                    process.kill()
                    pytest.fail(f"The terminal shows only {shown}.")
                shown += os.read(screen, 1024)
            os.write(screen, typed)
        assert process.wait(60) == 41
    os.close(screen)
