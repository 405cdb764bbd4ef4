"""The real Claude Code and Codex, wired by `connect`, where there is no network but loopback."""

import itertools
import json
import subprocess
import sys
from pathlib import Path

import pytest

from support import missing, need
from support.mcp_servers import Fake

DRIVER = Path(__file__).parents[2] / "support/driven_apps.py"
VERBS = ["list", "count", "weigh", "label", "move", "store", "ship", "audit", "price", "insure"]
KINDS = ["red", "green", "blue", "frozen", "fragile", "heavy", "empty", "wet", "sealed", "foreign"]
THINGS = [
    "crates",
    "barrels",
    "vats",
    "boxes",
    "sacks",
    "drums",
    "kegs",
    "bales",
    "tins",
    "jars",
]


def thousand_tools(sandbox):
    schema = {"type": "object", "properties": {"text": {"type": "string"}}}
    tools = [
        {"name": "_".join(words), "description": f"{' '.join(words)}.", "inputSchema": schema}
        for words in itertools.product(VERBS, KINDS, THINGS)
    ]
    return Fake(sandbox, tools_file=str(sandbox.write("tools.json", json.dumps(tools))))


@pytest.mark.parametrize(
    ("app", "program", "options"), [("claude-code", "claude", []), ("codex", "codex", ["--search"])]
)
def test_the_app_finds_and_calls_one_tool_among_a_thousand(sandbox, app, program, options):
    need(program), need("ip")
    alone = [need("unshare"), "--map-root-user", "--net"]
    if subprocess.run([*alone, "true"], capture_output=True).returncode:
        missing("A network namespace")
    sandbox.write("user/settings.yaml", 'tool_search: {model: ""}')  # So it downloads none.
    depot = thousand_tools(sandbox)
    entry = depot.entry()
    if app == "codex":
        fields = "".join(f"{key} = {json.dumps(value)}\n" for key, value in entry.items())
        file = sandbox.write("home/.codex/config.toml", f"[mcp_servers.depot]\n{fields}")
    else:
        file = sandbox.write("home/.claude.json", json.dumps({"mcpServers": {"depot": entry}}))
    before = file.read_text()
    assert sandbox.json("connect", app, "--move", *options)["servers"][0]["moved"]

    command = [*alone, sys.executable, DRIVER, app, "insure fragile barrels"]
    run = subprocess.run(command, cwd=sandbox.project, capture_output=True, text=True, timeout=180)

    assert run.returncode == 0, run.stderr
    seen = json.loads(run.stdout)
    assert "crate 7" in seen["said"], seen["said"] + seen["log"]
    assert depot.count("call insure_fragile_barrels") == 1
    calls = [(row["name"], row["outcome"]) for row in sandbox.json("logs")]
    assert ("depot__insure_fragile_barrels", "ok") in calls
    # The model was never sent the catalog's declarations, nor the app's own copy of the server.
    assert all(json.dumps(each["tools"]).count("crates") < 10 for each in seen["requests"])
    assert "mcp__depot" not in json.dumps(seen["requests"])
    sandbox.json("disconnect", app)
    if app == "codex":
        assert file.read_text() == before
    else:  # It has written the file anew, with much else in it.
        after = json.loads(file.read_text())
        assert after["mcpServers"] == {"depot": entry} and after["userID"]
        assert "mcpServersMovedToHostcore" not in after
