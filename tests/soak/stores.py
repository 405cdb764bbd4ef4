"""What hostcore stores. Each kind can write its n-th value, and say which one it holds."""

import asyncio
import os
import sqlite3
import time
import zlib
from contextlib import closing

from hostcore.files import CacheFile
from hostcore_agents.conversations import Conversations, Saved
from hostcore_apps.records import Record
from hostcore_mcp.pins_files import Pin, PinFile
from hostcore_trust.approvals import Approval, Approvals
from support.activity import MODEL, written
from support.forge import Arithmetic, doubler

PLUGIN = """
from hostcore import hookimpl, static, tool

@tool(schema={"type": "object"})
def indexed():
    "Stand in the index."

@hookimpl
@static
def hostcore_tools():
    return [indexed]
"""


class Store:
    """`holds` fails on damage. It gives None where no particular value is promised."""

    def __init__(self, sandbox, url):
        self.sandbox, self.url = sandbox, url

    def open(self):
        return self.sandbox.open(lazy=True)

    def look(self):
        """Check files that an Env would mend, before one opens."""


class Settings(Store):
    HEAD = "# A comment to keep.\nkept: true\n"

    def __init__(self, sandbox, url):
        super().__init__(sandbox, url)
        self.file = sandbox.write("user/settings.yaml", self.HEAD)

    async def write(self, env, n):
        env.settings["soak"] = {"n": n, "padding": "x" * 9000, "again": n}
        await env.settings_flush()

    async def holds(self, env):
        assert self.file.read_text().startswith(self.HEAD)
        stored = env.settings_store.get("soak", {"n": 0, "again": 0})
        assert stored["n"] == stored["again"]
        return stored["n"]


class Logins(Store):
    async def write(self, env, n):
        await env.login("work", provider="vllm", url=self.url, token=f"key-{n}", scope="user")

    async def holds(self, env):
        for file in self.sandbox.user.glob("*auth-*"):
            assert file.stat().st_mode & 0o777 == 0o600, file
        if "work" not in env.endpoints():
            return 0
        return int(env.connection("work/alpha", remember=False).key.removeprefix("key-"))


class Index(Store):
    def __init__(self, sandbox, url):
        super().__init__(sandbox, url)
        sandbox.install("indexed", PLUGIN)
        [self.entry_points] = sandbox.site.glob("*/entry_points.txt")

    def open(self):
        return self.sandbox.open(lazy=True, installed=["indexed"])

    async def write(self, env, n):
        # A changed installation makes the next Env write its index anew.
        os.utime(self.entry_points, ns=(n, time.time_ns()))
        await (await self.open()).close()

    async def holds(self, env):
        assert "indexed" in await env.tools()

    def look(self):
        for file in self.sandbox.user.glob("cache/index-*"):
            content = file.read_bytes()
            assert content[:4] == zlib.crc32(content[4:]).to_bytes(4), file


class ModelLists(Store):
    def open(self):
        endpoint = {"provider": "vllm", "url": self.url, "cache_seconds": 0.001}
        return self.sandbox.open(lazy=True, settings={"providers": {"local": endpoint}})

    async def write(self, env, n):
        async with self.open() as another:
            await another.models_ready()

    async def holds(self, env):
        await env.models_ready()
        assert {"local/alpha", "local/beta"} <= set(env.models())

    def look(self):
        for file in self.sandbox.user.glob("cache/models/[!.]*"):
            assert {"alpha", "beta"} == {row[0] for row in CacheFile(file, 4).read()[4]}


class Forge(Store):
    def open(self):
        return self.sandbox.open(lazy=True, plugins=[Arithmetic()])

    async def write(self, env, n):
        await env.forge.upsert(doubler(description=str(n)), tier="shared", id="double")
        await env.tool_call("double", {"n": n})

    async def holds(self, env):
        if not (tools := await env.forge.list()):
            return 0
        n = int(tools[0].definition["description"])
        writes = [e for e in await env.forge.audit() if e.event in ("register", "update")]
        assert len(writes) == n, "a change and its audit entry came apart"
        return n

    def look(self):
        if (file := self.sandbox.user / "data" / "forge.db").exists():
            with closing(sqlite3.connect(file)) as database:
                assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


class Pins(Store):
    async def write(self, env, n):
        pin = Pin("server", None, ["run"], {f"tool{each}": str(n) for each in range(200)})
        PinFile(self.sandbox.user).update(lambda _: [pin])

    async def holds(self, env):
        pins = PinFile(self.sandbox.user).read()
        [n] = {*pins[0].hashes.values()} if pins else [0]
        return int(n)


class Trust(Store):
    async def write(self, env, n):
        Approvals(env.paths).replace(Approval("mcp", str(each), str(n)) for each in range(200))

    async def holds(self, env):
        approvals = Approvals(env.paths)
        [n] = {each.sha256 for each in approvals.all()} or [0]
        assert not approvals.error
        return int(n)


class Conversation(Store):
    async def write(self, env, n):
        saved = Conversations(env)
        saved.save(Saved(str(n), "x" * 9000, [], saved.last().file if n > 1 else None))

    async def holds(self, env):
        is_kept = any(env.paths.local.glob("conversations/[!.]*"))
        return int(Conversations(env).last().model) if is_kept else 0


class Connections(Store):
    """An app's file is whole, and what `connect` noted can always put it back."""

    TEXT = '{\n  // A comment to keep.\n  "n": 0\n}\n'

    def __init__(self, sandbox, url):
        super().__init__(sandbox, url)
        self.file = sandbox.write("home/app.json", self.TEXT)

    def record(self):
        return Record(self.sandbox.user / "data", "app", self.file)

    async def write(self, env, n):
        self.record().save(lambda editor: editor.set(("n",), n))

    async def holds(self, env):
        n = (editor := (record := self.record()).editor()).data["n"]
        editor.undo(record.notes or [], None)
        assert editor.text() == self.TEXT
        return n


class Activity(Store):
    """A record is written soon after its use, so a kill may lose it, but tears no line."""

    def open(self):
        return self.sandbox.open(lazy=True, plugins=[Arithmetic()])

    async def write(self, env, n):
        await env.tool_call("add", {"a": n, "b": 1}, MODEL)
        await asyncio.sleep(0)

    async def holds(self, env):
        assert all(record["version"] == 1 for record in written(self.sandbox))


STORES = (
    *(Settings, Logins, Index, ModelLists, Forge),
    *(Pins, Trust, Conversation, Connections, Activity),
)
