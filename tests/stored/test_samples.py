"""Each release's files open whole. Never edit a sample: add a folder for a new version."""

import json
import os
import re
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from hashlib import sha256
from pathlib import Path
from zlib import crc32

import httpx2
import pytest

from hostcore import ToolContext, formats
from hostcore.tree import leaves, merge
from support.chat import OpenAIChat
from support.mcp_issuer import Issuer
from support.mcp_servers import Fake, configure, listening
from support.serving import message, routing

SAMPLES = Path(__file__).with_name("samples")
MCP_PORT = 28417  # A login's file name and keys are hashes of its server's URL.


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@pytest.fixture(params=sorted(os.listdir(SAMPLES)))
def sample(sandbox, monkeypatch, request):
    """One version's files in their places. Those are spelt out, since they may not move either."""
    folder = SAMPLES / request.param
    local = f"projects/project-{sha256(bytes(sandbox.project)).hexdigest()[:16]}"
    shutil.copytree(folder / "user", sandbox.user, dirs_exist_ok=True)
    shutil.copytree(folder / "local", sandbox.user / local)
    shutil.copytree(folder / "project", sandbox.project / ".hostcore")
    monkeypatch.setenv("HAND_KEY", "from-a-variable")
    return folder


def contents(folder):
    return {f: f.read_bytes() for f in folder.rglob("*") if f.is_file() and "cache" not in f.parts}


async def test_settings_themes_and_approvals_open_whole_and_stay_as_they_are(sandbox, sample):
    files = ("user/settings.yaml", "project/settings.yaml", "local/settings.json")
    expected = {"themes": {"night": {"background": "#000000"}}}
    for file in files:
        expected = merge(expected, formats.read_mapping(sample / file))
    (local,) = (sandbox.user / "projects").iterdir()
    shutil.copy(sample / "trust.json", local)  # It approves the project's model.
    before = contents(sandbox.root)
    async with sandbox.open(lazy=True) as env:
        read = dict(leaves(env.settings_store.stack.merged()))
        assert {key: read[key] for key, _ in leaves(expected)} == dict(leaves(expected))
        assert env.settings["editor"].to_dict() == {"theme": "light", "ruler": 100}
        assert env.connection(remember=False).key == "from-a-variable"
        assert not env.problems
    assert contents(sandbox.root) == before


async def test_logins_and_last_used_models(sandbox, sample):
    async with sandbox.open(lazy=True) as env:
        assert {name: model.last_used for name, model in env.models().items()} == {
            "hand/small": None,
            "router/a/b:free": 1700000001.0,
            "work/house-7b": 1700000000.5,
        }
        work, router = env.connection("work"), env.connection("router", remember=False)
        assert (work.key, work.provider) == ("sample-key", "openai")
        assert router.headers["Authorization"] == "Bearer sample-access"
        assert router.url == "http://127.0.0.1:28417/api/v1"
    used = json.loads((sandbox.user / "data/models-used.json").read_text())["used"]
    assert used["router/a/b:free"] == 1700000001.0 < used["work/house-7b"]


async def test_an_mcp_login_is_refreshed_without_a_new_sign_in(sandbox, sample):
    issuer = Issuer()
    issuer.refresh.add("sample-refresh")
    async with listening(issuer, MCP_PORT), sandbox.open(lazy=True) as env:
        assert (await env.tool_call("tracker__add", {"a": 1, "b": 2})).text == "3"
    assert (issuer.refreshes, issuer.visits) == (1, 0)


def test_the_serving_token(sandbox, sample):
    command = [sys.executable, "-m", "hostcore", "serve", "--http", "--port", "0"]
    body = message("server/discover")
    token = (sample / "user/serve-token").read_text().strip()
    headers = {**routing(body), "Authorization": f"Bearer {token}"}
    sandbox.write("user/settings.yaml", "")
    with subprocess.Popen(
        command, cwd=sandbox.project, stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            url = server.stdout.readline().strip()
            assert httpx2.post(url, json=body, headers=headers, timeout=60).status_code == 200
        finally:
            server.terminate()


@pytest.fixture
def database(sandbox, sample):
    file = sandbox.user / "data/forge.db"
    with closing(sqlite3.connect(file)) as connection:
        connection.executescript((sample / "forge.sql").read_text())
    return file


def forging(sandbox):
    return sandbox.open(lazy=True, settings={"mcp": {"tracker": {"enabled": False}}})


async def test_the_forges_tools_logs_and_counts(sandbox, sample, database):
    with closing(sqlite3.connect(database)) as connection:
        written = connection.execute("SELECT definition FROM hostcore_forge_tools").fetchall()
    async with forging(sandbox) as env:
        env.tool_add("add", add)
        double, square, twice = tools = await env.forge.list()
        assert [tool.definition for tool in tools] == [json.loads(text) for (text,) in written]
        assert [tool[:5] for tool in tools] == [
            ("tool-1", "double", "shared", None, None),
            ("tool-2", "square", "agent", None, "researcher"),
            ("tool-3", "twice", "session", "s1", None),
        ]
        assert twice.state[:3] == ("suspended", "Under review.", "host")
        assert twice.state.request == {"ticket": 7}
        assert double.usage[:3] == (2, 1, 1) and double.usage.mean_seconds > 0.25
        events = sorted((entry.id, entry.event) for entry in await env.forge.audit())
        assert events == [*enumerate(["register", "register", "promote", "register", "suspend"], 1)]
        effects = sorted((e.name, e.action, e.outcome) for e in await env.forge.effects())
        assert effects == [(name, "add", "succeeded") for name in ("double", "double", "twice")]
        assert await env.tool_call("double", {"n": 5}) == 10
        assert await env.tool_call("square", {"n": 5}, ToolContext(agent_id=square.agent_id)) == 25


async def test_the_forges_pending_counts(sandbox, sample, database):
    place = f"{crc32(ascii(str(database)).encode()):08x}"
    text = (sample / "forge-unsent.json").read_text()
    file = sandbox.write(f"user/data/forge-unsent/{place}/0123456789abcdef01234567.json", text)
    async with forging(sandbox) as env:
        await env.forge.record_use("double", success=True, seconds=1)
        assert (await env.forge.usage("square"))[:4] == (2, 1, 1, 0.5)
        (effect,) = await env.forge.effects("square")
        assert effect._asdict() == json.loads(text)["batches"][0]["effects"][0]
    assert not file.exists()


async def test_the_newest_sample_has_every_table_of_a_new_database(sandbox):
    async with sandbox.open() as env:
        await env.forge.ready()
    with closing(sqlite3.connect(sandbox.user / "data/forge.db")) as connection:
        tables = connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
        names = {name for (name,) in tables}
    dump = (SAMPLES / max(os.listdir(SAMPLES), key=int) / "forge.sql").read_text()
    assert set(re.findall(r'INSERT INTO "(\w+)"', dump)) == names


async def test_the_environment_snapshot(sandbox, sample):
    async with forging(sandbox) as env:
        now = await env.environment()
        # The sample would be stale on any other machine or day.
        bound = ("capturedAt", "fingerprint", "platform", "workingDirectory")
        kept = json.loads((sample / "environment.json").read_text()) | {k: now[k] for k in bound}
        sandbox.write("project/.session/environment.json", json.dumps(kept))
        assert await env.environment() == kept


def test_the_activity_log(sandbox, sample):
    text = (sample / "activity.jsonl").read_text()
    sandbox.write("user/data/activity.jsonl", text)
    assert sandbox.json("logs") == list(map(json.loads, text.splitlines()))


def test_a_conversation_is_continued(sandbox, sample):
    (local,) = (sandbox.user / "projects").iterdir()
    file = f"user/projects/{local.name}/conversations/{time.time_ns()}-30d-0123abcd.json"
    sandbox.write(file, (sample / "conversation.json").read_text())
    server = OpenAIChat()
    sandbox.write("user/settings.yaml", json.dumps({"providers": {"ai": server.endpoint()}}))
    try:
        assert sandbox.json("ask", "-c", "More?", "--tool", "")["model"] == "ai/m"
    finally:
        server.stop()
    (seen,) = server.seen
    (words, image), prompt = seen.prompts
    assert (words["text"], seen.results, prompt) == ("Add these.", ["5"], "More?")
    assert image["image_url"]["url"] == "data:image/png;base64,iVBOR//++w=="
    assert "Be brief." in seen.system and "It is 5." in server.requests[0].text


def test_pins_and_a_servers_history(sandbox, sample):
    tool = {"name": "add", "description": "Add up.", "inputSchema": {"type": "object"}}
    tools = sandbox.write("tools.json", json.dumps([tool]))
    entry = Fake(sandbox, tools_file=str(tools)).entry()
    configure(sandbox, calculator=entry)
    name = sha256(json.dumps(["calculator", entry, None], sort_keys=True).encode()).hexdigest()[:32]
    sandbox.write(f"user/data/mcp-history/{name}.json", (sample / "mcp-history.json").read_text())
    (row,) = sandbox.json("mcp", "diff", "calculator")
    assert (row["before"]["description"], row["withheld"]) == ("Add.", False)
    shutil.rmtree(sandbox.user / "data/mcp-history")
    shutil.copy(sample / "mcp-pins.json", sandbox.user)
    gone, row = sandbox.json("mcp", "diff", "calculator")
    assert (gone["change"], gone["before"]) == ("removed", {"instructions": "Be nice."})
    assert (row["before"]["description"], row["withheld"]) == ("Add.", True)


def test_connections_are_undone(sandbox, sample):
    files = {"cursor": ".cursor/mcp.json", "codex": ".codex/config.toml"}
    for app, name in files.items():
        text = (sample / f"connection/after{Path(name).suffix}").read_text()
        digest = sha256(bytes(sandbox.write(f"home/{name}", text))).hexdigest()[:16]
        record = (sample / f"connection/{app}.json").read_text()
        sandbox.write(f"user/data/connections/{app}-{digest}.json", record)
        sandbox.json("disconnect", app)
    before = (sample / "connection/before.json").read_bytes()
    assert contents(sandbox.home) == {sandbox.home / files["cursor"]: before}
    assert not (sandbox.home / ".codex").exists()


async def test_an_install(sandbox, sample):
    shutil.copytree(sample / "installed", sandbox.user / "installed")
    async with sandbox.open() as env:
        assert (env.skills()["review"].source, env.prompts()["ship"].source) == ("kit", "kit")
        assert [(s.name, s.target) for s in env.mcp_status() if s.origin == "kit"] == [
            ("kit", "node")
        ]
    [row] = sandbox.json("install")
    assert (row["origin"], row["ref"]) == ("https://example.com/acme/kit/plugin", "v1")
    assert row["data"] == f"{sandbox.user}/data/installed/kit-{crc32(row['origin'].encode()):08x}"
