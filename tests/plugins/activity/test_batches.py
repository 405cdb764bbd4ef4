"""The records of uses that end together are written together."""

import asyncio
import os
import time
from datetime import UTC, datetime

from support.activity import MODEL, written


async def test_each_record_is_there_before_its_caller_goes_on(sandbox, monkeypatch):
    writes, write = [], os.write
    monkeypatch.setattr(os, "write", lambda to, data: writes.append(data) or write(to, data))

    async def repeat(size: int):
        return "x" * size

    async with sandbox.open() as env:
        env.tool_add("repeat", repeat)
        began = time.time()
        for size in range(1, 251):
            await env.tool_call("repeat", {"size": size}, MODEL)
        await asyncio.sleep(0)
        records = written(sandbox)
    assert [record["size"] for record in records] == list(range(1, 251))
    assert len([data for data in writes if b'"repeat"' in data]) < 250 / 2
    times = [datetime.fromisoformat(record["time"]) for record in records]
    assert datetime.fromtimestamp(began, UTC) <= min(times) <= max(times) <= datetime.now(UTC)
