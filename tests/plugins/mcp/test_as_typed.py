"""A server's settings, as people type them, start the server that they meant."""

import json

from hostcore_mcp.launch import Launch
from support.mcp_servers import Fake


async def test_booleans_and_paths_reach_the_server_as_meant(sandbox, monkeypatch):
    (folder := sandbox.home / "My Things").mkdir()
    monkeypatch.setenv("GIVEN", "yes")
    entry = Fake(sandbox, tools=["environment"]).entry()
    args = ", ".join(map(json.dumps, entry["args"]))
    sandbox.write(
        "user/settings.yaml",
        rf"""mcp:
          off: {{command: x, disabled: yes}}
          s:
            command: {entry["command"]}
            args: [{args}, --headless, true, ~, ~/a, --dir=$HOME/b, a~]
            cwd: $HOME/My\ Things/
            env: {{DATA: ~/data, GIVEN: "${{GIVEN:-}}", UNSET: "${{UNSET:-}}"}}
        """,
    )
    async with sandbox.open() as env:
        assert [server.state for server in env.mcp_status()] == ["disabled", "idle"]
        seen = json.loads((await env.tool_call("s__environment", {})).text)
        words = Launch(env, "s", env.settings_store.get("mcp.s")).args[-6:]
    home = str(sandbox.home)
    assert words == ["--headless", "true", home, f"{home}/a", f"--dir={home}/b", "a~"]
    assert seen["cwd"] == str(folder)
    given = [seen["env"].get(name) for name in ("DATA", "GIVEN", "UNSET")]
    assert given == [f"{home}/data", "yes", None]


async def test_a_header_whose_optional_variable_is_unset_is_not_sent(sandbox):
    entry = {"url": "http://127.0.0.1:9/mcp", "headers": {"Authorization": "${UNSET:-}"}}
    async with sandbox.open() as env:
        launch = Launch(env, "s", entry)
    assert launch.headers == {} and launch.uses_oauth
