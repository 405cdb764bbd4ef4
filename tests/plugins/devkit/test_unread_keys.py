"""A settings key that nothing reads is named, with the right one where that can be told."""

import json
import os

import pytest

from hostcore_hookspecs.api.devkit import SettingsAdvice

SERVER = "{s: {command: x}}"


def settings_rows(sandbox):
    report = sandbox.run("doctor", "--format", "json", env={**os.environ, "HOSTCORE_DETECT": "0"})
    rows = json.loads(report.stdout)
    return [(row["level"], row["message"]) for row in rows if row["name"] == "settings"]


@pytest.mark.parametrize(
    ("text", "key", "advice"),
    [
        *(
            (f"{name}: {SERVER}", "mcp", f"{name}. Did you mean 'mcp'?")
            for name in ("mcpServers", "mcp_servers", "mcp-servers", "servers", "MCP", "mcps")
        ),
        (f"mcp: {{servers: {SERVER}}}", "mcp", "mcp.servers. Put what it holds directly under"),
        ("mcp: {s: {comand: x, enabled: false}}", "mcp", "mcp.s.comand. Did you mean 'command'?"),
        ("mcp: {s: {command: x, excludeTools: [a]}}", "mcp", "Did you mean 'exclude'?"),
        ("endpoints: {box: {url: u}}", "providers", "endpoints. Did you mean 'providers'?"),
        ("providers: {box: {base_url: u}}", "providers", "box.base_url. Did you mean 'url'?"),
        ("default_model: a/b", "model", "default_model. Did you mean 'model'?"),
        ("toolCalls: {timeout: 3}", "tool_calls", "toolCalls. Did you mean 'tool_calls'?"),
        ("max_failures: 3", "forge", "max_failures. Did you mean 'forge.max_failures'?"),
        ("forge: {enabeld: true}", "forge", "forge.enabeld. Did you mean 'forge.enabled'?"),
    ],
)
async def test_the_right_key_is_given(sandbox, text, key, advice):
    sandbox.write("user/settings.yaml", f"my_app: {{servers: 1}}\n{text}")
    async with sandbox.open(lazy=True) as env:
        (message,) = env.service(SettingsAdvice).misspelt(key)
        assert "settings.yaml, line 2: no plugin reads " in message and advice in message
        assert env.service(SettingsAdvice).misspelt("skills") == []
        assert env.settings["my_app"] == {"servers": 1}


@pytest.mark.parametrize("others", ["", "mcp: {servers: {command: x, enabled: false}}"])
def test_the_list_of_servers_names_another_apps_key(sandbox, others):
    sandbox.write("user/settings.yaml", others)
    sandbox.write("project/.hostcore/settings.yaml", f"mcpServers: {SERVER}")
    said = sandbox.run("mcp", "list").stderr
    assert "no plugin reads mcpServers. Did you mean 'mcp'?" in said
    assert said.count("no plugin reads") == 1


def test_doctor_says_that_nothing_is_ignored_only_then(sandbox):
    sandbox.write("user/settings.yaml", "forge: {enabled: false}")
    assert settings_rows(sandbox) == [("ok", "1 settings file; nothing is ignored.")]
    sandbox.write("user/settings.yaml", "my_app: {colour: red}\ntimeout: 3")
    ((level, message),) = settings_rows(sandbox)
    assert level == "ok" and message.endswith("left to your code: my_app, timeout.")
    sandbox.write("user/settings.yaml", f"mcpServers: {SERVER}\nendpoints: {{}}")
    sandbox.write("user/config.yaml", "model: a/b")
    stray, servers, endpoints = settings_rows(sandbox)
    assert {stray[0], servers[0], endpoints[0]} == {"warning"}
    assert "config.yaml is not read" in stray[1]
    assert "'mcp'" in servers[1] and "'providers'" in endpoints[1]


def test_doctor_gives_a_projects_unapproved_setting_once(sandbox):
    sandbox.write("project/.hostcore/settings.yaml", f"mcp: {SERVER}")
    report = sandbox.run("doctor", env={**os.environ, "HOSTCORE_DETECT": "0"}).stdout
    assert len([line for line in report.splitlines() if "hostcore trust" in line]) == 1
    assert "nothing is ignored" not in report
