"""More clients than the process has descriptors for."""

import asyncio
import resource

from support import eventually
from support.serving import message, raw_connection, raw_reply, raw_request, serving_http

TOOLS = """
import os
from hostcore import ToolContext, tool

held = []

@tool
async def child_limit(context: ToolContext) -> str:
    child = await context.env.spawn("sh", ["-c", "ulimit -n"])
    await child.wait(check=True)
    return (await child.read(100)).decode().strip()

@tool
def hoard(seconds: float) -> None:
    import threading
    threading.Timer(seconds, lambda: [os.close(each) for each in held]).start()
    try:
        while True:
            held.append(os.dup(2))
    except OSError:
        pass
"""
LIST = message("prompts/list")


def limited(sandbox, soft, hard):
    sandbox.write("user/tools/limits.py", TOOLS)
    limits = resource.RLIMIT_NOFILE, (soft, hard)
    return serving_http(sandbox, preexec_fn=lambda: resource.setrlimit(*limits))


async def ask(server, pipes, body=LIST):
    pipes.append(pipe := await raw_connection(server, raw_request(server, body)))
    return await asyncio.wait_for(raw_reply(pipe[0]), 60)


def hang_up(pipes):
    while pipes:
        pipes.pop()[1].close()


def warnings(server):
    return [line for line in server.log.read_text().splitlines() if "bearer token" not in line]


async def test_the_soft_limit_is_raised_but_not_for_children(sandbox):
    pipes = []
    async with limited(sandbox, 128, 1000) as server:
        replies = await asyncio.gather(*(ask(server, pipes) for _ in range(300)))
        assert {status for status, _ in replies} == {200}
        _, reply = await ask(server, pipes, message("tools/call", name="child_limit"))
        assert b'"text":"128"' in reply
        hang_up(pipes)
    assert warnings(server) == []


async def test_past_the_hard_limit_clients_are_refused_until_others_leave(sandbox):
    pipes = []
    async with limited(sandbox, 128, 256) as server:
        replies = [await ask(server, pipes) for _ in range(300)]
        assert [status for status, _ in replies[:200] + replies[-50:]] == [200] * 200 + [503] * 50
        assert b"too many connections" in replies[-1][1]
        # Those who are in can still have work done that needs descriptors.
        pipes[0][1].write(raw_request(server, message("tools/call", name="child_limit")))
        assert b'"text":"128"' in (await raw_reply(pipes[0][0]))[1]
        hang_up(pipes)
        await eventually(lambda: server.process.num_fds() < 50)
        assert (await ask(server, pipes))[0] == 200
        hang_up(pipes)
    [warning] = warnings(server)
    assert "only 256" in warning and "ulimit -Hn" in warning


async def test_a_tool_that_takes_every_descriptor_hangs_no_client(sandbox):
    pipes = []
    async with limited(sandbox, 128, 128) as server:
        await ask(server, pipes, message("tools/call", name="child_limit"))
        await ask(server, pipes, message("tools/call", name="hoard", arguments={"seconds": 3}))
        assert [(await ask(server, pipes))[0] for _ in range(3)] == [503] * 3
        await eventually(lambda: server.process.num_fds() < 50)
        assert (await ask(server, pipes))[0] == 200
        hang_up(pipes)
    assert sum("being refused" in line for line in warnings(server)) == 1
