"""A server's settings, as people type them, start the server that they meant."""

import json

import pytest

from hostcore import HostcoreError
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


@pytest.mark.parametrize(
    ("key", "written", "meant"),
    [
        ("args", "/srv/main.py", ["/srv/main.py"]),
        ("args", "--stdio", ["--stdio"]),
        ("exclude", "off", ["off"]),
        ("enabled", "0", False),
        ("disabled", "'1'", True),
        ("timeout", "'1.5'", 1.5),
        ("timeout", "1", 1),
    ],
)
def test_a_value_with_one_clear_meaning_has_it(sandbox, key, written, meant):
    sandbox.write("user/settings.yaml", f"mcp:\n  s:\n    command: x\n    {key}: {written}")
    with sandbox.open_sync() as env:
        assert repr(env.settings_store.get(("mcp", "s", key))) == repr(meant)


def test_several_arguments_are_not_taken_for_one_path(sandbox):
    sandbox.write("user/settings.yaml", "mcp: {s: {command: x, args: /srv/main.py --stdio}}")
    with pytest.raises(HostcoreError, match=r"mcp\.s\.args is wrong"), sandbox.open_sync():
        pass


def test_an_approval_names_the_variables_in_a_projects_paths(sandbox):
    entry = {"command": "$TOOLS/run", "args": ["$TEXT"], "cwd": "work/$USER"}
    sandbox.write("project/.mcp.json", json.dumps({"s": entry}))
    assert "variables: ${TOOLS} ${USER}\n" in sandbox.run("trust").stdout
