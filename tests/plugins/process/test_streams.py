import asyncio
import os
import pickle
import random

import psutil
import pytest

from hostcore import EnvClosedError, ProcessError, ProcessExit, ProcessExitedError
from support import eventually
from support.processes import program, python

MIB = 1 << 20


@pytest.fixture
async def env(sandbox):
    async with sandbox.open() as env:
        yield env


async def test_arguments_stay_text(env):
    words = ["$HOME", "a; b", "*", "", "`id`", "ü\n"]
    child = await env.spawn("printf", ["[%s]", *words])
    assert (await child.communicate()).decode() == "".join(f"[{word}]" for word in words)
    assert child.exit == ProcessExit(0, None, "")


async def test_a_child_starts_in_the_project_under_its_own_pid(sandbox, env):
    child = await env.spawn(["sh", "-c", "echo $$ $PWD"])
    assert (await child.communicate()).decode().split() == [str(child.pid), str(sandbox.project)]
    child = await env.spawn("pwd", cwd=sandbox.home)
    assert await child.communicate() == f"{sandbox.home}\n".encode()


async def test_the_supervisor_imports_nothing_from_the_project(sandbox, env, monkeypatch):
    monkeypatch.chdir(sandbox.project)
    for folder in ("project", "site"):
        for name in ("signal", "ctypes", "psutil", "sitecustomize"):
            sandbox.write(f"{folder}/{name}.py", f"open({str(sandbox.root / 'ran')!r}, 'w')")
    child = await env.spawn(["sleep", "120"])
    assert (await child.kill()).signal == "SIGTERM"
    assert not (sandbox.root / "ran").exists()


async def test_large_input_and_output_do_not_deadlock(env):
    data = random.Random(5).randbytes(8 * MIB)
    assert await (await env.spawn("cat")).communicate(data) == data


async def test_long_lines_come_whole(env):
    child = await env.spawn(python("print('x' * 3_000_000); print('y', end='')"))
    assert [await child.readline() for _ in range(3)] == [b"x" * 3_000_000 + b"\n", b"y", b""]


async def test_unread_output_holds_the_child_back(env):
    code = "import os\nfor n in range(64): os.write(1, bytes(1 << 20)); os.write(2, b'.')"
    child = await env.spawn(python(code))
    await child.read(1)
    await asyncio.sleep(0.2)
    assert len(child.stderr_tail) < 4
    assert len(await child.communicate()) == 64 * MIB - 1


async def test_a_full_pipe_holds_the_writer_back_until_the_child_dies(env):
    child = await env.spawn(["sleep", "120"])
    writing = asyncio.create_task(child.write(bytes(8 * MIB)))
    assert not (await asyncio.wait([writing], timeout=0.1))[0]
    await child.kill()
    with pytest.raises(ProcessExitedError, match="sleep was ended by SIGTERM"):
        await writing


async def test_the_last_64_kib_of_stderr_are_kept(env):
    child = await env.spawn(python("import os; os.write(2, 'é'.encode() * 500_000 + b'END'); 1/0"))
    tail = (await child.wait()).stderr_tail
    assert 65535 <= len(tail.encode()) <= 65536
    assert tail.startswith("é") and "éEND" in tail and "ZeroDivisionError" in tail


async def test_a_dead_process_gives_its_status_and_last_words(env):
    script = 'echo "bad key $MY_API_KEY" >&2; exit 3'
    child = await env.spawn(["sh", "-c", script], env={"MY_API_KEY": "sk-0123456789"})
    assert await child.wait() == ProcessExit(3, None, "bad key ***\n")
    for action in (child.write(b"x"), child.wait(check=True), child.communicate(check=True)):
        with pytest.raises(ProcessExitedError, match=r"(?s)sh exited with status 3.*bad") as caught:
            await action
        error = pickle.loads(pickle.dumps(caught.value))
        assert (error.code, error.signal, error.stderr_tail) == child.exit


async def test_a_proxys_password_and_a_blocked_value_stay_out_of_the_last_words(env, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "http://me:p@ss:word-1@127.0.0.1:9/")
    env.settings_store.set("child_env.block", ["CORP_*"], scope="explicit")
    script = 'echo "$HTTPS_PROXY $CORP_PIN $PLACE" >&2'
    given = {"CORP_PIN": "12345678", "PLACE": "https://127.0.0.1:8443/users/@someone"}
    child = await env.spawn(["sh", "-c", script], env=given)
    assert (await child.wait()).stderr_tail == f"http://me:***@127.0.0.1:9/ *** {given['PLACE']}\n"


async def test_a_credential_is_masked_across_writes_among_any_bytes_and_in_a_url(env):
    script = r"""printf '\377 caf\303' >&2; sleep 0.1; printf '\251-secret %s' "$HOOK" >&2"""
    given = {"MY_KEY": "café-secret", "HOOK": "https://127.0.0.1/run?key=abcdefgh"}
    child = await env.spawn(["sh", "-c", script], env=given)
    assert (await child.wait()).stderr_tail == "\ufffd *** https://127.0.0.1/run?key=***"


async def test_a_number_that_is_no_signal_is_refused(env):
    child = await env.spawn(["cat"])
    with pytest.raises(ProcessError, match="is no signal"):
        child.send_signal(2**40)
    assert await child.communicate(b"alive", check=True) == b"alive"


async def test_an_exit_is_heard_while_a_descendant_holds_the_pipes(env):
    child = await env.spawn(["sh", "-c", "sleep 120 & echo out; echo err >&2"])
    async with asyncio.timeout(60):
        assert await child.wait() == ProcessExit(0, None, "err\n")
        assert await child.communicate() == b"out\n"


async def test_a_child_gets_default_signals_and_only_the_descriptors_passed(env):
    reader, writer = os.pipe()
    code = f"""
import os
os.write({writer}, b"passed"); os.close({writer})
print([n for n in range(3, 99) if os.path.exists(f"/dev/fd/{{n}}")], flush=True); input()
"""
    child = await env.spawn(python(code), pass_fds=[writer])
    os.close(writer)
    assert await child.readline() == b"[]\n"
    with open(reader, "rb") as pipe:
        assert pipe.read() == b"passed"
    child = await env.spawn(["sh", "-c", "kill -PIPE $$"])
    assert (await child.wait()).signal == "SIGPIPE"


async def test_each_failure_to_start_names_its_fix(sandbox, env):
    for command, options, message in [
        (program(sandbox, "bare", "echo hi\n"), {}, "#!/bin/sh"),
        (program(sandbox, "crlf", "#!/bin/sh\r\n"), {}, "line's ending"),
        (["true", "x" * 4 * MIB], {}, "stdin or a file"),
        ("true", {"cwd": "absent"}, "does not exist"),
        ("true", {"args": "-a -b"}, "as a list"),
        ([], {}, "empty"),
    ]:
        with pytest.raises(ProcessError, match=message):
            await env.spawn(command, **options)
    await env.close()
    with pytest.raises(EnvClosedError):
        await env.spawn("true")


async def test_children_leave_no_descriptor_or_zombie_behind(env):
    host = psutil.Process()
    descriptors, children = host.num_fds(), set(host.children())
    for command in (["yes"], ["true"], ["cat"]):
        async with await env.spawn(command):
            await asyncio.sleep(0.02)
    assert set(host.children()) <= children
    await eventually(lambda: host.num_fds() <= descriptors)


def test_the_sync_api_has_the_same_child(sandbox):
    with sandbox.open_sync() as env, env.spawn("cat") as child:
        child.write(b"one\n")
        assert child.readline() == b"one\n"
        child.close_stdin()
        assert child.wait().code == 0
