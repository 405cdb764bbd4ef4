"""A log that policy locks on or requires, and its places: syslog and standard output."""

import json
import os
import re
import socket
import subprocess
import sys
import tempfile
from contextlib import closing, suppress

import httpx2
import pytest

from hostcore import PolicyError, Principal, ToolContext
from support import eventually
from support.activity import MODEL, log_file, written
from support.plugins import bundle
from support.policies import write_policy
from support.serving import message, routing

ON_STDOUT = "activity: {file: /dev/stdout}"


def locks(**keys):
    return json.dumps({"locked": {"activity": keys}})


def outcomes(records):
    return [(record["name"], record["outcome"], record["rule"]) for record in records]


def read(file):
    return list(map(json.loads, file.read_text().splitlines())) if file.is_file() else []


class Daemon:
    """A syslog daemon of our own, which can be stopped and started at one address."""

    def __init__(self, kind, folder):
        self.is_stream = kind in ("tcp", "unix stream")
        self.family = socket.AF_UNIX if "unix" in kind else socket.AF_INET
        self.place = f"{folder}/log" if "unix" in kind else ("127.0.0.1", 0)
        self.text, self.sockets = b"", []
        self.start()
        self.address = self.place if "unix" in kind else f"{kind}://127.0.0.1:{self.place[1]}"

    def start(self):
        own = socket.socket(
            self.family, socket.SOCK_STREAM if self.is_stream else socket.SOCK_DGRAM
        )
        own.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        own.bind(self.place)
        own.setblocking(False)
        if self.is_stream:
            own.listen()
        self.sockets, self.place = [own], own.getsockname()

    def records(self):
        with suppress(BlockingIOError):
            while self.is_stream and self.sockets:
                self.sockets.append(self.sockets[0].accept()[0])
        for each in self.sockets[self.is_stream :]:
            with suppress(BlockingIOError):
                while data := each.recv(1 << 20, socket.MSG_DONTWAIT):
                    self.text += data
        *lines, _ = self.text.split(b"\n")
        return [json.loads(re.fullmatch(rb"<14>hostcore\[\d+\]: (.*)", t)[1]) for t in lines]

    def close(self):
        self.records()
        while self.sockets:
            self.sockets.pop().close()
        if self.family == socket.AF_UNIX:
            os.unlink(self.place)


@pytest.fixture
def daemon(request):
    with tempfile.TemporaryDirectory() as folder, closing(Daemon(request.param, folder)) as made:
        yield made


@pytest.mark.parametrize(
    "theirs",
    [
        {"activity": {"enabled": False}},
        {"plugins": {"activity": False}},
        {"activity": {"file": "/dev/null"}},
        {"activity": {"file": "elsewhere.jsonl"}},
        {"activity": "a value of my own"},
    ],
)
@pytest.mark.parametrize("key", ["enabled", "required"])
async def test_no_setting_evades_a_lock_nor_does_a_programs_own_call(sandbox, policy, key, theirs):
    policy(locks(**{key: True}))
    sandbox.write("user/settings.json", json.dumps(theirs))
    async with sandbox.open() as env:
        env.tool_add("one", lambda: 1)
        await env.tool_call("one", {})
        await eventually(lambda: written(sandbox))
        is_overruled = env.settings_store.get("activity.enabled") is False
        assert ("enabled is ignored" in str(env.problems)) == is_overruled
    assert outcomes(written(sandbox)) == [("one", "ok", None)]


async def test_nor_does_a_plugin_that_takes_its_name(sandbox, policy):
    policy(locks(enabled=True))
    sandbox.write("user/plugins/activity.py", bundle())
    sandbox.write("user/settings.yaml", "plugins: {hostcore-activity: false}")
    async with sandbox.open() as env:
        await env.tool_call("search", {})
    assert outcomes(written(sandbox)) == [("search", "ok", None)]


@pytest.mark.parametrize(("ours", "enabled"), [("required", False), ("enabled", True)])
async def test_nor_does_a_policy_of_the_users_own(sandbox, policy, system_folder, ours, enabled):
    write_policy(system_folder / "policy.yaml", locks(**{ours: True}))
    policy(locks(enabled=enabled, file="/dev/null"))
    async with sandbox.open() as env:
        env.tool_add("one", lambda: 1)
        await env.tool_call("one", {})
    assert len(written(sandbox)) == 1


async def test_a_process_that_began_without_the_plugin_refuses(sandbox, policy):
    async with sandbox.open(settings={"plugins": {"activity": False}}) as env:
        env.tool_add("one", lambda: 1)
        policy(locks(required=True))
        env.settings_store.reload()
        with pytest.raises(PolicyError, match="Restart it"):
            await env.tool_call("one", {})


async def test_a_link_to_nowhere_is_no_log(sandbox, policy):
    policy(locks(required=True))
    log_file(sandbox).parent.mkdir(parents=True)
    log_file(sandbox).symlink_to(os.devnull)
    async with sandbox.open() as env:
        env.tool_add("one", lambda: 1)
        with pytest.raises(PolicyError, match="keeps nothing"):
            await env.tool_call("one", {})


async def test_an_env_with_no_place_for_a_required_log_refuses(sandbox, policy):
    policy(locks(required=True))
    async with sandbox.open(settings_dir=None) as env:
        env.tool_add("one", lambda: 1)
        with pytest.raises(PolicyError, match="no data folder"):
            await env.tool_call("one", {})


async def test_a_live_policy_takes_effect_at_once(sandbox, policy):
    first, second = sandbox.root / "first", sandbox.root / "second"
    async with sandbox.open() as env:
        env.tool_add("one", lambda: 1)
        await env.tool_call("one", {})
        for file in (first, second):
            policy(locks(file=str(file)))
            env.settings_store.reload()
            await env.tool_call("one", {})
            await eventually(lambda file=file: read(file))
    assert [len(read(file)) for file in (first, second, log_file(sandbox))] == [1, 1, 0]


async def test_calls_are_refused_while_it_cannot_be_written_and_no_record_is_lost(sandbox, policy):
    file, runs = sandbox.root / "audit", []
    policy(locks(file=str(file), required=True))

    def spoil():
        runs.append("spoil")
        file.unlink()
        file.mkdir()

    async with sandbox.open() as env:
        env.tool_add("spoil", spoil)
        env.tool_add("one", lambda: runs.append("one"))
        await env.tool_call("spoil", {})
        with pytest.raises(PolicyError, match=r"audit cannot be written .* calls are refused"):
            await env.tool_call("one", {})
        with pytest.raises(PolicyError, match="cannot be written"):
            env.skill_load("any")
        await eventually(lambda: env.problems)
        file.rmdir()
        await eventually(lambda: len(read(file)) == 3)  # With no further call.
        await env.tool_call("one", {})
    assert runs == ["spoil", "one"]
    assert outcomes(read(file)) == [
        ("spoil", "ok", None),
        ("one", "refused", "activity.required"),
        ("any", "refused", "activity.required"),
        ("one", "ok", None),
    ]


def test_a_commands_first_call_is_refused_and_its_record_is_shown(sandbox, policy):
    policy(locks(file="/dev/full", required=True))
    sandbox.write("user/tools/mine.py", bundle())
    done = sandbox.run("tools", "call", "search")
    assert (done.returncode, done.stdout) == (1, "") and "No space left" in done.stderr
    assert re.search(r'Not written to /dev/full: \{.*"name":"search"', done.stderr)


@pytest.mark.parametrize("daemon", ["unix", "unix stream", "tcp", "udp"], indirect=True)
async def test_syslog_gets_whole_records_of_a_size_that_it_keeps(sandbox, policy, daemon):
    policy(locks(syslog=daemon.address, arguments=True))
    ada = ToolContext(principal=Principal("ada", ["staff"], {"token": "private"}))
    async with sandbox.open(settings={"activity": {"enabled": False}}) as env:
        env.tool_add("any", lambda **_: 1)
        await env.tool_call("any", {"a": 1}, ada)
        await env.tool_call("any", {f"a{n}": "é " * 400 for n in range(150)})
    small, large = daemon.records()
    assert small == written(sandbox)[0] and b"private" not in daemon.text
    assert small["principal"] == {"id": "ada", "groups": ["staff"]}
    assert (large["name"], large["args"], large["cut"]) == ("any", None, ["args"])


@pytest.mark.parametrize("daemon", ["unix", "unix stream", "tcp"], indirect=True)
async def test_a_required_syslog_stops_calls_until_it_is_back(sandbox, policy, daemon):
    policy(locks(syslog=daemon.address, required=True))
    async with sandbox.open() as env:
        env.tool_add("one", lambda: 1)
        await env.tool_call("one", {}, MODEL)
        await eventually(daemon.records)
        daemon.close()
        with pytest.raises(PolicyError, match=r"syslog at .* cannot be written"):
            await env.tool_call("one", {}, MODEL)
        await eventually(lambda: env.problems)
        daemon.start()
        await env.tool_call("one", {}, MODEL)
    assert [record["outcome"] for record in daemon.records()] == ["ok", "refused", "ok"]


@pytest.mark.parametrize("daemon", ["unix", "unix stream"], indirect=True)
async def test_a_daemon_that_stops_reading_stops_no_loop_and_loses_nothing(sandbox, policy, daemon):
    policy(locks(syslog=daemon.address, required=True))
    sessions = [f"{number:07000}" for number in range(100)]  # More than a socket holds.
    async with sandbox.open() as env:
        env.tool_add("one", lambda: 1)
        for session in sessions:
            await env.tool_call("one", {}, ToolContext(client="c", session_id=session))
        await eventually(lambda: "does not keep up" in str(env.problems))
        with pytest.raises(PolicyError, match="does not keep up"):
            await env.tool_call("one", {})
        await eventually(lambda: len(daemon.records()) == 101)
        await env.tool_call("one", {})
    assert [record["session_id"] for record in daemon.records()] == [*sessions, None, None]


@pytest.mark.parametrize("daemon", ["unix"], indirect=True)
async def test_nor_does_a_new_process_take_it_for_a_log(sandbox, policy, daemon):
    policy(locks(syslog=daemon.address, required=True))
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as filler, suppress(BlockingIOError):
        while True:
            filler.sendto(b"<14>hostcore[1]: {}\n", socket.MSG_DONTWAIT, daemon.address)
    async with sandbox.open() as env:
        env.tool_add("one", lambda: 1)
        with pytest.raises(PolicyError, match="stopped reading"):
            await env.tool_call("one", {})
        daemon.records()


async def test_unsetting_a_variable_does_not_move_a_required_log(sandbox, policy):
    policy(locks(file="${AUDIT_FOLDER}/log", required=True))
    async with sandbox.open() as env:
        env.tool_add("one", lambda: 1)
        with pytest.raises(PolicyError, match="AUDIT_FOLDER"):
            await env.tool_call("one", {})


def test_stdout_is_left_to_a_command_and_to_stdio(sandbox):
    sandbox.write("user/settings.yaml", ON_STDOUT)
    sandbox.write("user/tools/mine.py", bundle())
    called = sandbox.run("tools", "call", "search")
    assert "outcome" not in called.stdout and json.loads(called.stderr)["name"] == "search"
    command = [sys.executable, "-m", "hostcore", "serve"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, cwd=sandbox.project, text=True, **pipes) as server:
        print(json.dumps(message("tools/call", name="search")), file=server.stdin, flush=True)
        assert "result" in json.loads(server.stdout.readline())
        rest, said = server.communicate(timeout=60)
    assert rest == "" and '"outcome":"ok"' in said


def test_serve_http_prints_its_records(sandbox):
    sandbox.write("user/settings.yaml", ON_STDOUT)
    sandbox.write("user/serve-token", token := "t" * 40).chmod(0o600)
    command = [sys.executable, "-m", "hostcore", "serve", "--http"]
    body = message("tools/call", name="nothing")
    headers = {**routing(body), "Authorization": f"Bearer {token}"}
    with subprocess.Popen(
        command, cwd=sandbox.project, stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            httpx2.post(server.stdout.readline().strip(), json=body, headers=headers, timeout=60)
        finally:
            server.terminate()
        (line,) = server.stdout
    assert json.loads(line)["principal"].keys() == {"id", "groups"} and token not in line
    assert not log_file(sandbox).exists()


WORKER = """
import sys
from hostcore import Env, ToolContext
from hostcore_hookspecs.api.activity import ActivityLog

with Env.open_sync(".") as env:
    env.service(ActivityLog).allow_stdout()
    env.tool_add("one", lambda: 1)
    print(file=sys.stderr, flush=True)
    sys.stdin.read()
    for _ in range(30):
        env.tool_call("one", {}, ToolContext(client="c", session_id=sys.argv[1] * 100_000))
"""


def test_the_lines_of_workers_that_share_a_pipe_stay_whole(sandbox):
    sandbox.write("user/settings.yaml", ON_STDOUT)
    reading, writing = os.pipe()
    pipes = {"stdin": subprocess.PIPE, "stdout": writing, "stderr": subprocess.PIPE}
    workers = [
        subprocess.Popen([sys.executable, "-c", WORKER, name], cwd=sandbox.project, **pipes)
        for name in "ab"
    ]
    os.close(writing)
    for worker in workers:
        worker.stderr.readline()
    for worker in workers:
        worker.stdin.close()
    with open(reading) as lines:
        sessions = sorted(json.loads(line)["session_id"] for line in lines)
    for worker in workers:
        with worker:
            assert worker.wait() == 0
    assert sessions == ["a" * 100_000] * 30 + ["b" * 100_000] * 30
