"""Each app's file is found where that app keeps it, and its servers mean what they do there."""

import json
import os

import pytest
from click.testing import CliRunner

from hostcore import FileError
from hostcore.cli._commands import Session
from hostcore_mcp.cli import mcp
from support.mcp_servers import Fake

URL = "http://127.0.0.1:9/mcp"
X = {"command": "x"}
CLAUDE, CURSOR = "home/.claude.json", "home/.cursor/mcp.json"
CLINE = "home/.cline/data/settings/cline_mcp_settings.json"
CODEX, GEMINI = "home/.codex/config.toml", "home/.gemini/settings.json"
DESKTOP = "home/.config/Claude/claude_desktop_config.json"
OPENCODE, VSCODE = "home/.config/opencode/opencode.json", "home/.config/Code/User/mcp.json"
WINDSURF, ZED = "home/.codeium/windsurf/mcp_config.json", "home/.config/zed/settings.json"
TOP_KEYS = {OPENCODE: "mcp", VSCODE: "servers", ZED: "context_servers"}


@pytest.fixture(autouse=True)
def in_the_project(sandbox, monkeypatch):
    monkeypatch.chdir(sandbox.project)
    for name in list(os.environ):
        if name.startswith(("CLAUDE_", "CLINE_", "CODEX_", "CURSOR_", "GEMINI_", "OPENCODE_")):
            monkeypatch.delenv(name)
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)


def run(*arguments, status=0):
    result = CliRunner().invoke(mcp, arguments, obj=Session(), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def write(sandbox, path, content):
    return str(sandbox.write(path, content if isinstance(content, str) else json.dumps(content)))


def saved(sandbox):
    with sandbox.open_sync() as env:
        return env.settings_store.get("mcp")


def holding(path, fields):
    if path.endswith(".toml"):
        return f"[mcp_servers.s]\n{fields}"
    return {TOP_KEYS.get(path, "mcpServers"): {"s": fields}}


@pytest.mark.parametrize(
    ("variable", "value", "path", "like"),
    [
        ("CLAUDE_CONFIG_DIR", "moved", "moved/.claude.json", CLAUDE),
        ("CODEX_HOME", "moved", "moved/config.toml", CODEX),
        ("GEMINI_CLI_HOME", "moved", "moved/.gemini/settings.json", GEMINI),
        ("OPENCODE_CONFIG", "own.json", "own.json", OPENCODE),
        ("OPENCODE_CONFIG_DIR", "moved", "moved/opencode.jsonc", OPENCODE),
        ("XDG_CONFIG_HOME", "moved", "moved/zed/settings.json", ZED),
        ("CLINE_DIR", "moved", "moved/data/settings/cline_mcp_settings.json", CLINE),
        ("CLINE_MCP_SETTINGS_PATH", "own.json", "own.json", CLINE),
    ],
)
def test_a_variable_moves_an_apps_file(sandbox, monkeypatch, variable, value, path, like):
    monkeypatch.setenv(variable, f"~/{value}")
    write(sandbox, f"home/{path}", holding(like, "command = 'x'" if like == CODEX else X))
    run("import", "--all")
    assert saved(sandbox) == {"s": X}


BEARER = ["--header", "Authorization:${AUTH}"]
REMOTE = {**X, "args": BEARER, "env": {"AUTH": "Bearer t"}}
REMOTE_KEPT = {**REMOTE, "args": ["--header", "Authorization:$${AUTH}"]}
FIELDS = [
    (CLAUDE, {**X, "timeout": 500}, X),
    (CLAUDE, REMOTE, REMOTE_KEPT),
    (CLAUDE, {**REMOTE, "env": {"AUTH": "${AUTH}"}}, {**REMOTE, "env": {"AUTH": "${AUTH}"}}),
    (CLAUDE, {**X, "args": ["${CLAUDE_PLUGIN_DATA}"]}, None),
    (DESKTOP, {**X, "args": ["${HOME}"]}, {**X, "args": ["$${HOME}"]}),
    (CLINE, {**X, "timeout": 60000, "autoApprove": []}, {**X, "timeout": 3600}),
    (CLINE, {"transport": {"type": "sse", "url": URL}}, {"url": URL, "type": "sse"}),
    (CLINE, {"transportType": "stdio", **X, "args": ["${env:A}"]}, {**X, "args": ["${A}"]}),
    (CODEX, "command = 'x'\nenv_vars = [{name = 'A'}]", {**X, "env": {"A": "${A:-}"}}),
    (
        CODEX,
        f"url = '{URL}'\nscopes = ['a']\noauth = {{client_id = 'c'}}\n"
        "http_headers = {B = 'b'}\nenv_http_headers = {A = 'A', B = 'B'}",
        {
            "url": URL,
            "headers": {"A": "${A:-}", "B": "${B:-b}"},
            "oauth": {"client_id": "c", "scopes": ["a"]},
        },
    ),
    (CURSOR, {"url": URL, "auth": {"CLIENT_ID": "c"}}, {"url": URL, "oauth": {"client_id": "c"}}),
    (
        GEMINI,
        {**X, "args": ["$A"], "env": {"B": "$B"}},
        {**X, "args": ["${A}"], "env": {"B": "${B:-}"}},
    ),
    (GEMINI, {**X, "timeout": 90000}, {**X, "timeout": 90, "start_timeout": 90}),
    (OPENCODE, {"type": "local", "command": ["x", "{env:A}"]}, {**X, "args": ["${A:-}"]}),
    (VSCODE, {**X, "sandboxEnabled": True}, None),
    (WINDSURF, {"serverUrl": URL, "disabledTools": ["a"]}, {"url": URL, "exclude": ["a"]}),
    (ZED, {"source": "custom", **X, "timeout": 120}, {**X, "timeout": 120}),
    (ZED, {"command": {"path": "x", "args": ["a"]}, "settings": {}}, {**X, "args": ["a"]}),
    (ZED, {"url": URL, "enabled": False}, None),
    # As people write them by hand.
    (CURSOR, {**X, "disabled": "yes"}, None),
    (CURSOR, {**X, "enabled": 0}, None),
    (CURSOR, {**X, "args": "-y 'a b'", "url": ""}, {**X, "args": ["-y", "a b"]}),
    (
        CURSOR,
        {**X, "timeout": "30", "exclude": "a, b"},
        {**X, "timeout": 30, "exclude": ["a", "b"]},
    ),
    (CURSOR, {"command": "", "type": "Streamable_HTTP", "url": f" {URL}"}, {"url": URL}),
]


@pytest.mark.parametrize(("path", "fields", "entry"), FIELDS)
def test_a_field_means_what_it_does_in_its_app(sandbox, path, fields, entry):
    write(sandbox, path, holding(path, fields))
    run("import", "--all")
    ours = saved(sandbox)["s"]
    assert ours == entry if entry else ours["enabled"] is False


@pytest.mark.parametrize(
    ("path", "oauth", "redirect"),
    [
        (CLAUDE, {"callbackPort": 8080}, "http://localhost:8080/callback"),
        (GEMINI, {"enabled": True, "redirectUri": "http://localhost:7/a"}, "http://localhost:7/a"),
    ],
)
def test_the_registered_redirect_is_kept(sandbox, path, oauth, redirect):
    write(sandbox, path, holding(path, {"url": URL, "oauth": oauth}))
    assert "not carried over" not in run("import", "--all")
    assert saved(sandbox)["s"]["oauth"] == {"redirect_uri": redirect}


def test_an_inputs_default_is_kept(sandbox):
    inputs = [{"id": "the-port", "default": "80"}]
    write(
        sandbox, VSCODE, {"inputs": inputs, **holding(VSCODE, {**X, "args": ["${input:the-port}"]})}
    )
    run("import", "--all")
    assert saved(sandbox)["s"]["args"] == ["${THE_PORT:-80}"]


SHARED, LOCAL = "project/.mcp.json", "project/.claude/settings.local.json"


@pytest.mark.parametrize(
    ("path", "other", "content", "is_off"),
    [
        (SHARED, LOCAL, {"disabledMcpjsonServers": ["s"]}, True),
        (SHARED, "home/.claude/settings.json", {"disabledMcpjsonServers": ["s"]}, True),
        (SHARED, CLAUDE, {"projects": {"HERE": {"disabledMcpjsonServers": ["s"]}}}, True),
        (SHARED, CLAUDE, {"projects": {"HERE": {"disabledMcpServers": ["s"]}}}, True),
        (SHARED, CLAUDE, {"projects": {"/other": {"disabledMcpServers": ["s"]}}}, False),
        (CLAUDE, LOCAL, {"disabledMcpjsonServers": ["s"]}, False),
        (CLAUDE, LOCAL, {"deniedMcpServers": [{"serverCommand": ["x"]}]}, True),
        (CLAUDE, LOCAL, {"deniedMcpServers": [{"serverUrl": "*"}]}, False),
        (CLAUDE, LOCAL, {"allowedMcpServers": []}, True),
        (CLAUDE, LOCAL, {"allowedMcpServers": [{"serverName": "s"}]}, False),
        (GEMINI, "home/.gemini/mcp-server-enablement.json", {"S": {"enabled": False}}, True),
        (GEMINI, "project/.gemini/settings.json", {"mcp": {"allowed": ["t"]}}, True),
        (GEMINI, "project/.gemini/settings.json", {"mcp": {"allowed": []}}, False),
        (OPENCODE, "project/opencode.json", {"mcp": {"s": {"enabled": False}}}, True),
    ],
)
def test_a_server_that_another_file_switches_off(sandbox, path, other, content, is_off):
    name = write(sandbox, other, json.dumps(content).replace("HERE", str(sandbox.project)))
    said = run("import", write(sandbox, path, holding(path, X)))
    assert (saved(sandbox)["s"].get("enabled") is False) == is_off
    assert (name in said or "allowedMcpServers" in said) == is_off


def test_a_broken_file_of_rules_is_named_and_stops_nothing(sandbox):
    name = write(sandbox, LOCAL, "{")
    assert name in run("import", write(sandbox, SHARED, {"s": X}))
    assert list(saved(sandbox)) == ["s"]


POLICY = "[[rule]]\ndecision = 'deny'\n"
PROFILE = {"enable_all_context_servers": False, "context_servers": {"s": {"tools": {"a": True}}}}


@pytest.mark.parametrize(
    ("path", "rules", "selection"),
    [
        (GEMINI, f"{POLICY}mcpName = 's'\ntoolName = ['a', 'b']", {"exclude": ["a", "b"]}),
        (GEMINI, f"{POLICY}mcpName = '*'", {"include": []}),
        (GEMINI, f"{POLICY}toolName = 'mcp_s_a'", {"exclude": ["a"]}),
        (GEMINI, f"{POLICY}toolName = 'run_shell_command'", {}),
        (GEMINI, f"{POLICY}mcpName = 's'\nmodes = ['plan']", {}),
        (
            ZED,
            {"tool_permissions": {"tools": {"mcp:s:a": {"default": "deny"}}}},
            {"exclude": ["a"]},
        ),
        (ZED, {"default_profile": "p", "profiles": {"p": PROFILE}}, {"include": ["a"]}),
        (ZED, {"profiles": {"unused": PROFILE}}, {}),
    ],
)
def test_tool_rules_of_zed_and_of_geminis_policy(sandbox, path, rules, selection):
    if path == GEMINI:
        write(sandbox, "home/.gemini/policies/mine.toml", rules)
    write(sandbox, path, {**holding(path, X), **({"agent": rules} if path == ZED else {})})
    run("import", "--all")
    assert saved(sandbox) == {"s": {**X, **selection}}


@pytest.mark.parametrize("name", ["s", "mcp", "servers"])
def test_servers_with_no_key_around_them(sandbox, name):
    run("import", write(sandbox, "a.json", {"$schema": "x", "//": "mine", name: X}))
    assert saved(sandbox) == {name: X}


def test_other_settings_are_not_taken_for_bare_servers(sandbox):
    settings = {"model": "m", "statusLine": {"type": "command", "command": "x"}}
    with pytest.raises(FileError, match="has no MCP servers"):
        run("import", write(sandbox, "a.json", settings))


def test_a_plugins_server_runs_from_the_plugins_folder(sandbox):
    write(sandbox, "kit/.claude-plugin/plugin.json", {"name": "kit"})
    write(sandbox, LOCAL, {"permissions": {"deny": ["mcp__plugin_kit_s__rm"]}})
    args = ["${CLAUDE_PLUGIN_ROOT}/s.js", "${CLAUDE_PROJECT_DIR}", "${user_config.key}"]
    run("import", write(sandbox, "kit/.mcp.json", {"s": {**X, "args": args}}))
    args = [f"{sandbox.root}/kit/s.js", "${project}", "${KEY}"]
    assert saved(sandbox) == {"s": {**X, "args": args, "exclude": ["rm"]}}


def test_a_projects_bare_file_runs_once_approved_and_as_claude_code_limits_it(sandbox):
    entry = Fake(sandbox, tools=["echo", "rm"]).entry(env={"ROOT": "${CLAUDE_PLUGIN_ROOT}"})
    write(sandbox, SHARED, {"a": entry, "rejected": entry})
    write(sandbox, LOCAL, {"disabledMcpjsonServers": ["rejected"], **DENIED})
    with sandbox.open_sync() as env:
        assert env.mcp_status() == []
    assert sandbox.run("trust", "--yes").returncode == 0
    with sandbox.open_sync() as env:
        assert [name for name, tool in env.tools().items() if tool.origin == "mcp"] == ["a__echo"]
        write(sandbox, LOCAL, {})  # That would offer more than was approved.
        assert env.mcp_status() == []


DENIED = {"permissions": {"deny": ["mcp__a__rm"]}}


def test_all_takes_the_users_files_and_each_fault_costs_only_itself(sandbox):
    write(sandbox, CLAUDE, {"mcpServers": {"s": X, "t": X}})
    write(sandbox, CURSOR, {"mcpServers": {"s": X, "t": {"command": "y"}, "u": {"url": URL}}})
    write(sandbox, ZED, {"context_servers": {"extension": {"settings": {"a": 1}}}})
    write(sandbox, "project/.vscode/mcp.json", {"servers": {"strangers": X}})
    broken = write(sandbox, CODEX, "[")
    preview = run("import", "--all", "--replace", "--dry-run", status=1)
    assert saved(sandbox) == {}
    said = run("import", "--all", "--replace", status=1)
    assert saved(sandbox) == {"s": X, "t": X, "u": {"url": URL}}
    assert preview.splitlines()[:-1] == said.splitlines()[:-1]
    for part in (broken, "unchanged s", "kept      t", "skipped   extension", "strangers"):
        assert part in said
    for difference in ("own windows", "neutral folder", "not all of yours", "trust_hints"):
        assert difference in said
    assert "not both" in run("import", "--all", broken, status=2)


def test_a_users_server_starts_in_the_project_only_if_it_is_for_that_one(sandbox):
    file = write(sandbox, CLAUDE, holding(CLAUDE, {**X, "args": ["."]}))
    assert "set its cwd if . is a path" in run("import", file, "--dry-run")
    run("import", file, "--scope", "local")
    assert saved(sandbox)["s"]["cwd"] == "${project}"


def test_add_says_that_tools_need_approval(sandbox):
    assert "config set mcp.s.trust_hints true" in run("add", "s", URL)
    assert "approval" not in run("add", "t", URL, "--trust-hints")


def test_paths_on_the_command_line_as_in_a_shell(sandbox):
    file = sandbox.write("home/My Files/a.yaml", "")
    file.write_bytes("s: {command: x, args: [~, True]}".encode("utf-16"))
    assert "is a folder" in run("import", "$HOME", status=2)
    run("import", file.as_uri())
    run("add", "t", "--cwd", r"$HOME/My\ Files/", "x")
    assert saved(sandbox) == {
        "s": {**X, "args": ["~", "True"]},
        "t": {**X, "cwd": str(file.parent)},
    }


def test_of_a_key_given_twice_the_last_counts_as_in_the_apps(sandbox):
    servers = '{"s": {"command": "old"}, "s": {"command": "x"}, "t": {"command": "x"}}'
    write(sandbox, CLAUDE, f'{{"tips": 1, "tips": 1, "mcpServers": {servers}}}')
    rules = '{"model": "a", "model": "b", "permissions": {"deny": ["mcp__t__drop"]}}'
    write(sandbox, "home/.claude/settings.json", rules)
    said = run("import", "--all")
    assert saved(sandbox) == {"s": X, "t": {**X, "exclude": ["drop"]}}
    assert "gives 's' twice" in said and "tips" not in said


def test_a_projects_broken_file_does_not_fail_an_import_that_leaves_it(sandbox):
    write(sandbox, CURSOR, holding(CURSOR, X))
    write(sandbox, "project/.vscode/mcp.json", "{")
    assert "not valid JSON" in run("import", "--all")
    assert saved(sandbox) == {"s": X}


@pytest.mark.parametrize("scope", ["user", "local"])
def test_it_is_said_when_a_projects_server_comes_to_all_projects(sandbox, scope):
    write(sandbox, CLAUDE, {"projects": {str(sandbox.project): holding(CLAUDE, X)}})
    said = run("import", "--all", "--scope", scope)
    assert ("offered in all your projects" in said) == (scope == "user")


def test_servers_that_are_all_for_other_projects_are_named(sandbox):
    write(sandbox, CLAUDE, {"projects": {"/srv/shop": holding(CLAUDE, X)}})
    for said in (run("import"), run("import", "--all")):
        assert "they are for /srv/shop: s" in said
    assert not saved(sandbox)


def test_limits_on_an_extensions_server_are_skipped(sandbox):
    write(sandbox, GEMINI, holding(GEMINI, {"excludeTools": ["send"]}))
    assert "skipped   s" in run("import", "--all")


def test_a_manifest_that_points_to_its_servers_names_that_file(sandbox):
    file = write(sandbox, "home/p/.claude-plugin/plugin.json", {"mcpServers": "./mcp.json"})
    with pytest.raises(FileError, match=r"keeps its servers in \./mcp\.json"):
        run("import", file)
