"""Who asks: the principal and the client of a use, and of those that it leads to."""

import asyncio
import os
import pwd

import pytest

from hostcore import Principal, ToolContext
from support import eventually
from support.texts import audited

ADA = Principal("ada", ("staff",), {"mail": "ada@acme.example"})
BOB = Principal("bob")


def who(context: ToolContext):
    return context.principal


async def test_by_default_it_is_the_systems_user_whatever_the_variables_say(sandbox, monkeypatch):
    for name in ("USER", "LOGNAME", "USERNAME"):
        monkeypatch.setenv(name, "someone-else")
    async with sandbox.open() as env:
        env.tool_add("who", who)
        assert (await env.tool_call("who", {})).id == pwd.getpwuid(os.getuid()).pw_name


@pytest.mark.parametrize("inner", [None, ToolContext(), ToolContext(principal=Principal("root"))])
@pytest.mark.parametrize("is_async", [True, False])
async def test_an_inner_call_cannot_be_made_as_someone_else(sandbox, inner, is_async):
    async def relay(context: ToolContext):
        assert await context.env.tool_call("who", {}, context.changed(principal=BOB)) == ADA
        return await context.env.tool_call("who", {}, inner)

    def blocking(context: ToolContext):
        return context.wait(context.env.tool_call("who", {}, inner))

    async with audited(sandbox) as (env, records):
        env.tool_add("who", who)
        env.tool_add("relay", relay if is_async else blocking)
        context = ToolContext(principal=ADA, client="editor", session_id="s1")
        assert await env.tool_call("relay", {}, context) == ADA
        assert await env.tool_call("who", {}) != ADA
    assert [(r.name, r.principal, r.client, r.session_id) for r in records[-3:-1]] == [
        ("who", ADA, "editor", "s1"),
        ("relay", ADA, "editor", "s1"),
    ]


@pytest.mark.parametrize(
    ("options", "context", "client"),
    [
        ({}, None, None),
        ({}, ToolContext(from_model=True), "model"),
        ({"client_name": "bot"}, None, "bot"),
        ({"client_name": "bot"}, ToolContext(client="editor", from_model=True), "editor"),
    ],
)
async def test_the_client(sandbox, options, context, client):
    async with audited(sandbox, **options) as (env, records):
        env.tool_add("who", who)
        await env.tool_call("who", {}, context)
    assert [record.client for record in records] == [client]


@pytest.mark.parametrize("is_over", [True, False])
async def test_a_shared_worker_acts_for_each_jobs_own_caller(sandbox, is_over):
    jobs, workers, released = asyncio.Queue(), [], asyncio.Event()

    async def work():
        while True:
            context, answer = await jobs.get()
            answer.set_result(await env.tool_call("who", {}, context))

    async def queued(context: ToolContext):
        if not workers:
            workers.append(env.create_task(work()))
            await released.wait()
        jobs.put_nowait((context, answer := env.loop.create_future()))
        return await answer

    async with sandbox.open() as env:
        env.tool_add("who", who), env.tool_add("queued", queued)
        first = asyncio.create_task(env.tool_call("queued", {}, ToolContext(principal=ADA)))
        await eventually(lambda: workers)
        if is_over:
            released.set()
            await first
            jobs.put_nowait((ToolContext(principal=BOB), answer := env.loop.create_future()))
            assert await answer == BOB
        assert await env.tool_call("queued", {}, ToolContext(principal=BOB)) == BOB
        released.set()
        assert await first == ADA


@pytest.mark.parametrize("principal", ["ada", Principal("ada", "staff")])
async def test_a_malformed_principal_runs_nothing(sandbox, principal):
    async with sandbox.open() as env:
        env.tool_add("who", who)
        with pytest.raises(TypeError, match=r"Principal\(id, \[group"):
            await env.tool_call("who", {}, ToolContext(principal=principal))
