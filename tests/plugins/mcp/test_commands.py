import json
import os
import subprocess
import tomllib

import pytest

from hostcore import Policy
from hostcore_mcp import health
from support.mcp_issuer import Issuer
from support.mcp_servers import Fake, configure, listening
from support.plugins import plugin


def saved(sandbox):
    with sandbox.open_sync() as env:
        return env.settings_store.get("mcp")


def imported(sandbox, path, content, *options):
    file = sandbox.write(path, content if isinstance(content, str) else json.dumps(content))
    return sandbox.run("mcp", "import", str(file), *options)


def test_add_list_and_remove(sandbox):
    entry = Fake(sandbox, tools=["echo"]).entry("--token", "hunter22")
    assert "hostcore mcp add" in sandbox.run("mcp").stderr
    options = ("-e", "KEY=sesame", "-e", "LATER")
    added = sandbox.run("mcp", "add", "my.server", *options, "--", entry["command"], *entry["args"])
    assert "${LATER}, but that variable is not set" in added.stderr
    assert "sesame" not in added.stdout and "hunter22" not in added.stdout
    assert saved(sandbox) == {"my.server": {**entry, "env": {"KEY": "sesame", "LATER": "${LATER}"}}}
    (row,) = sandbox.json("mcp", "list", "--refresh", env={**os.environ, "LATER": "1"})
    assert (row["state"], row["tools"], row["origin"]) == ("connected", 1, "user")

    remote = ("mcp", "add", "my.server", "http://127.0.0.1:9/mcp", "-H", "X-Key: a:b")
    assert "--replace" in sandbox.run(*remote).stderr
    assert "user settings already" in sandbox.run(*remote, "--replace", "--scope", "local").stderr
    assert sandbox.json(*remote, "--replace")["action"] == "replaced"
    assert saved(sandbox) == {"my.server": {"url": remote[3], "headers": {"X-Key": "a:b"}}}
    assert "Did you mean 'my.server'" in sandbox.run("mcp", "remove", "myserver").stderr
    sandbox.json("mcp", "remove", "my.server")
    assert saved(sandbox) == {}


def test_add_anchors_a_path_from_the_working_directory(sandbox):
    script = sandbox.write("project/server.py", "")
    sandbox.json("mcp", "add", "s", "python3", "server.py", "--scope", "local")
    assert saved(sandbox)["s"]["args"] == [str(script)]


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["localhost:9/mcp"], "not an http or https"),
        (["-e", "sk-1", "program"], "NAME=VALUE"),
        (["npx", "-y", "server"], "put -- before"),
    ],
)
def test_add_refuses_what_could_never_start(sandbox, words, said):
    refused = sandbox.run("mcp", "add", "s", *words)
    assert refused.returncode and said in refused.stderr


def test_doctor_tries_each_server(sandbox):
    crash = Fake(sandbox, crash=str(sandbox.root / "never"))
    configure(sandbox, good=Fake(sandbox, tools=["echo"]).entry(), bad=crash.entry())
    report = sandbox.run("doctor", env={**os.environ, "HOSTCORE_DETECT": "0"})
    assert report.returncode == 1
    assert "good answers with 1 tool" in report.stdout
    assert "cannot open the database" in report.stdout


ALIKE = {
    "a": {"command": "npx", "args": ["-y", "srv"], "env": {"KEY": "${KEY}"}},
    "off": {
        "url": "http://127.0.0.1:9/mcp",
        "headers": {"Authorization": "Bearer ${T}"},
        "enabled": False,
    },
}
DIALECTS = {
    "claude.json": """\ufeff{"mcpServers": {\r
        "a": {"command": "npx", "args": ["-y", "srv"], "env": {"KEY": "${KEY}"}},\r
        "off": {"type": "http", "url": "http://127.0.0.1:9/mcp", "disabled": true,
                "headers": {"Authorization": "Bearer ${T}"}}}}""",
    "vscode.json": """{"inputs": [], "servers": { // mine
        "a": {"type": "stdio", "command": "npx", "args": ["-y", "srv",],
              "env": {"KEY": "${env:KEY}", "GONE": null}}, /* and */
        "off": {"url": "http://127.0.0.1:9/mcp", "disabled": true,
                "headers": {"Authorization": "Bearer ${input:t}"}},}}""",
    "config.toml": """
        model = "x"  # mine
        [mcp_servers.a]
        command = "npx"
        args = ["-y", "srv"]
        env_vars = ["KEY"]
        [mcp_servers.off]
        url = "http://127.0.0.1:9/mcp"
        bearer_token_env_var = "T"
        enabled = false""",
    "settings.json": """{"mcp": {"excluded": ["off"]}, "mcpServers": {
        "a": {"command": "npx", "args": ["-y", "srv"], "env": {"KEY": "$KEY"}},
        "off": {"httpUrl": "http://127.0.0.1:9/mcp",
                "headers": {"Authorization": "Bearer $T"}}}}""",
    "open.jsonc": """{"mcp": {
        "a": {"type": "local", "command": ["npx", "-y", "srv"], "enabled": true,
              "environment": {"KEY": "{env:KEY}"}},
        "off": {"type": "remote", "url": "http://127.0.0.1:9/mcp", "enabled": false,
                "headers": {"Authorization": "Bearer {env:T}"}}}}""",
}


@pytest.mark.parametrize("name", DIALECTS)
def test_every_dialect_imports_alike(sandbox, name):
    result = imported(sandbox, name, DIALECTS[name])
    assert "added     a: npx -y srv (KEY=${KEY" in result.stdout, result.stderr
    assert json.loads(json.dumps(saved(sandbox)).replace(":-}", "}")) == ALIKE


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ('{"tools": {"a": {"command": "x"}}}', "has no MCP servers"),
        ('{"mcpServers": {}}', "has no MCP servers"),
        ('{"mcpServers": [{"command": "x"}]}', "no servers by name"),
        ('{"mcpServers": {"a": {"cmd": "x"}}}', "neither a command nor a url"),
        ('{"mcpServers": {"a": {"command": "x", "disabled": "maybe"}}}', "not true or false"),
        ('{"mcpServers": {"a": {"type": "ws", "url": "ws://x"}}}', "no 'ws' transport"),
        ('{"mcpServers":\n{"a": {"command": "C:\\bin\\x"}}}', "line 2"),
    ],
)
def test_an_unknown_shape_is_an_error(sandbox, content, said):
    result = imported(sandbox, "other.json", content)
    assert result.returncode == 1
    assert said in result.stdout + result.stderr
    assert saved(sandbox) == {}


def test_import_reports_what_it_drops_and_replaces_only_on_request(sandbox):
    configure(sandbox, mine={"command": "mine"})
    url = "http://127.0.0.1:9/mcp"
    servers = {
        "mine": {"command": "theirs", "timeout": 30000, "excludeTools": ["rm"], "trust": True},
        "helped": {"url": url, "type": "sse", "headersHelper": "get-token"},
        "filed": {"url": url, "headers": {"K": "{file:~/key}"}},
        "hostcore": {"command": "/opt/bin/hostcore", "args": ["serve"]},
    }
    file = str(sandbox.write("other.json", json.dumps({"mcpServers": servers})))
    preview = sandbox.json("mcp", "import", file, "--dry-run")
    assert list(saved(sandbox)) == ["mine"]
    assert sandbox.json("mcp", "import", file) == preview
    assert [(row["action"], row["dropped"]) for row in preview] == [
        ("kept", ["trust"]),
        ("added", ["headersHelper"]),
        ("added", []),
        ("skipped", []),
    ]
    now = saved(sandbox)
    assert now["mine"] == {"command": "mine"}
    assert (now["helped"], now["filed"]["enabled"]) == ({"url": url, "type": "sse"}, False)
    again = sandbox.json("mcp", "import", file, "--replace")
    assert [row["action"] for row in again] == ["replaced", "unchanged", "unchanged", "skipped"]
    assert saved(sandbox)["mine"] == {"command": "theirs", "exclude": ["rm"], "timeout": 30}


@pytest.mark.parametrize("scope", ["user", "local"])
def test_a_projects_file_never_runs_another_projects_code(sandbox, scope):
    sandbox.write("project/server.js", "")
    servers = {
        "a": {"command": "node", "args": ["${workspaceFolder}/server.js"]},
        "b": {"command": "node", "args": ["server.js"]},
    }
    imported(sandbox, "project/.vscode/mcp.json", {"servers": servers}, "--scope", scope)
    folder = sandbox.project if scope == "user" else "${project}"
    assert saved(sandbox) == {
        "a": {"command": "node", "args": [f"{folder}/server.js"], "cwd": str(folder)},
        "b": {**servers["b"], "cwd": str(folder)},
    }


def test_a_projects_part_of_a_users_file_stays_with_that_project(sandbox):
    servers = {"s": {"command": " node ", "args": ["${CLAUDE_PROJECT_DIR}/server.js"]}}
    content = {"projects": {str(sandbox.project): {"mcpServers": servers}}}
    imported(sandbox, "home/.claude.json", content)
    script, cwd = f"{sandbox.project}/server.js", str(sandbox.project)
    assert saved(sandbox) == {"s": {"command": "node", "args": [script], "cwd": cwd}}


def test_import_alone_lists_the_usual_places(sandbox):
    one = {"mcpServers": {"here": {"command": "x"}}}
    sandbox.write("home/.claude.json", json.dumps({"projects": {str(sandbox.project): one}}))
    sandbox.write("home/.codex/config.toml", "[mcp_servers.b]\ncommand = 'x'")
    sandbox.write("home/.gemini/settings.json", '{"theme": "dark", "mcp": {"allowed": ["a"]}}')
    sandbox.write("project/.cursor/mcp.json", json.dumps(one))
    (sandbox.project / ".mcp.json").symlink_to(sandbox.write("outside.json", json.dumps(one)))
    found = [(row["origin"], row["name"]) for row in sandbox.json("mcp", "import")]
    assert found == [("claude-code", "here"), ("codex", "b"), ("cursor", "here")]
    assert saved(sandbox) == {}


@pytest.mark.parametrize(
    ("app", "top"),
    [
        ("cursor", "mcpServers"),
        ("vscode", "servers"),
        ("codex", "mcp_servers"),
        ("opencode", "mcp"),
        ("zed", "context_servers"),
    ],
)
def test_export_prints_an_entry_that_runs_without_a_path(sandbox, app, top):
    text = sandbox.run("mcp", "export", app).stdout
    entry = (tomllib.loads if app == "codex" else json.loads)(text)[top]["hostcore"]
    command = entry["command"] if app == "opencode" else [entry["command"], *entry["args"]]
    variables = entry["environment" if app == "opencode" else "env"]
    assert os.path.isabs(command[0]) and variables == {"HOSTCORE_HOME": str(sandbox.user)}
    assert entry.get("required") is (app == "codex" or None)
    assert ("${workspaceFolder}" in command) == (app == "cursor")
    command = [word.replace("${workspaceFolder}", str(sandbox.project)) for word in command]
    usage = subprocess.run([*command, "--help"], env=variables, capture_output=True, text=True)
    assert "hostcore serve" in usage.stdout
    file = sandbox.write("app.toml" if app == "codex" else "app.json", text)
    assert [row["action"] for row in sandbox.json("mcp", "import", str(file))] == ["skipped"]


def test_export_carries_the_folders_that_an_app_would_drop(sandbox):
    variables = {**os.environ, "HOSTCORE_HOME": "", "XDG_CONFIG_HOME": str(sandbox.root / "xdg")}
    entry = tomllib.loads(sandbox.run("mcp", "export", "codex", env=variables).stdout)
    assert entry["mcp_servers"]["hostcore"]["env"]["XDG_CONFIG_HOME"] == str(sandbox.root / "xdg")


async def test_doctor_gives_up_on_a_silent_server_and_has_a_fix_for_each(sandbox, monkeypatch):
    monkeypatch.setattr(health, "_CHECK_SECONDS", 0.05)
    async with listening(Issuer()) as origin:
        servers = {
            "mute": Fake(sandbox, mute=True).entry(),
            "barred": {"command": "x"},
            "locked": {"url": f"{origin}/mcp", "start_timeout": 60},
        }
        rules = [plugin("corp", policy=Policy(deny_mcp=["barred"]))]
        async with sandbox.open(settings={"mcp": servers}, overlays=rules) as env:
            found = [finding async for finding in health.findings(env)]
    mute, barred, locked = (next(f for f in found if repr(n) in f.message) for n in servers)
    assert (mute.level, "mcp.mute.start_timeout" in mute.fix) == ("error", True)
    assert "hostcore mcp remove barred" in barred.fix
    assert "hostcore mcp login locked" in locked.fix


async def test_doctor_hears_of_a_server_while_another_is_still_silent(sandbox):
    mute, good = Fake(sandbox, mute=True), Fake(sandbox, tools=["echo"])
    servers = {"mute": mute.entry(start_timeout=600), "good": good.entry()}
    async with sandbox.open(settings={"mcp": servers}) as env:
        assert (await anext(health.findings(env))).message == "good answers with 1 tool."


def test_an_imported_command_runs_as_it_did_in_its_app(sandbox):
    cases = [
        ({"command": "npx -y 'a b'"}, {"command": "npx", "args": ["-y", "a b"]}),
        ({"command": "/My Apps/srv"}, {"command": "/My Apps/srv"}),
        ({"command": "ssh", "args": ["box", "hostcore", "serve"]}, {}),
        ({"command": "uv", "args": ["--directory", "/src/hostcore", "run", "serve.py"]}, {}),
        ({"command": "x", "args": ["${CLAUDE_PROJECT_DIR:-.}/s"]}, {"args": ["${project}/s"]}),
        ({"command": "x", "args": ["${MODE:-a}"]}, {}),
    ]
    servers = {f"s{n}": given for n, (given, _) in enumerate(cases)}
    imported(sandbox, "project/.mcp.json", {"mcpServers": servers}, "--scope", "local")
    expected = [{**given, **changed, "cwd": "${project}"} for given, changed in cases]
    assert list(saved(sandbox).values()) == expected


def test_export_has_codex_pass_on_the_variables_that_servers_name(sandbox):
    configure(sandbox, s={"command": "x", "args": ["${project}", "${B:-b}", "$${C}", "${A}"]})
    entry = tomllib.loads(sandbox.run("mcp", "export", "codex").stdout)
    assert entry["mcp_servers"]["hostcore"]["env_vars"] == ["A", "B"]


def test_oauth_can_be_switched_off_and_its_secret_is_never_shown(sandbox):
    url = "http://127.0.0.1:9/mcp"
    servers = {"off": {"url": url, "oauth": False}, "own": {"url": url}}
    servers["own"]["oauth"] = {"clientId": "me", "clientSecret": "hunter2"}
    assert imported(sandbox, "opencode.json", {"mcp": servers}).returncode == 0
    assert "takes no login" in sandbox.run("mcp", "login", "off").stderr
    shown = sandbox.run("config", "list").stdout
    assert "mcp.own.oauth.client_secret" in shown and "hunter2" not in shown
