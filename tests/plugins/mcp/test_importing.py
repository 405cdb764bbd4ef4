"""`mcp import` and `mcp add` save values as they are written, and say what they guess or drop."""

import asyncio
import json
from fnmatch import fnmatchcase

import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from hostcore.cli._commands import Session
from hostcore_mcp.cli import mcp
from hostcore_mcp.exclusions import Rule
from support.mcp_issuer import Issuer, browser
from support.mcp_servers import Fake, configure, listening


@pytest.fixture(autouse=True)
def in_the_project(sandbox, monkeypatch):
    monkeypatch.chdir(sandbox.project)


def run(*arguments):
    return CliRunner().invoke(mcp, arguments, obj=Session(), catch_exceptions=False)


def saved(sandbox):
    with sandbox.open_sync() as env:
        return env.settings_store.get("mcp")


def imported(sandbox, path, content):
    file = sandbox.write(path, content if isinstance(content, str) else json.dumps(content))
    result = run("import", str(file))
    assert result.exit_code == 0, result.output
    return result.output


@pytest.mark.parametrize(
    ("file", "text", "words"),
    [
        (
            "a.yaml",
            "mcpServers:\n  s: {command: x, args: [WORDS], env: {N: LAST}, disabled: False}",
            ["3.10", "0x1F", "1_000", "+5", "1e3", "True", "7", "012345678901"],
        ),
        (
            "a.json",
            '{"mcpServers": {"s": {"command": "x", "args": [WORDS], "env": {"N": LAST}}}}',
            ["3.10", "1E3", "-0", "true", "7", "0.12345678901234567890"],
        ),
        (
            "a.toml",
            '[mcp_servers.s]\ncommand = "x" # 0x2\nargs = [WORDS]\nenv = {N = LAST}',
            ["3.10", "0x1F", "1_000", "+5", "1e3", "31", "0o17"],
        ),
    ],
)
def test_numbers_keep_their_spelling(sandbox, file, text, words):
    imported(sandbox, file, text.replace("WORDS", ", ".join(words)).replace("LAST", words[-1]))
    assert saved(sandbox) == {"s": {"command": "x", "args": words, "env": {"N": words[-1]}}}


@pytest.mark.parametrize(
    ("file", "number", "seconds", "said"),
    [
        ("cline_mcp_settings.json", 3600, 3600, "taken for seconds"),
        ("other.json", 60, 60, "taken for seconds"),
        ("other.json", 30000, 30, "milliseconds, so 30 s"),
        ("project/.mcp.json", 3600, 3.6, "milliseconds, so 3.6 s"),
        ("project/opencode.json", 30, 30, "taken for seconds"),
        ("other.json", 0, None, "not carried over: timeout"),
    ],
)
def test_a_timeouts_unit_is_stated(sandbox, file, number, seconds, said):
    servers = {"s": {"command": "x", "timeout": number}}
    assert said in imported(sandbox, file, {"mcpServers": servers})
    assert saved(sandbox)["s"].get("timeout") == seconds


TOOLS = ["read", "write_file", "files.drop"]
CLAUDE, CURSOR = "project/.mcp.json", "home/.cursor/mcp.json"
GEMINI, OPENCODE = "project/.gemini/settings.json", "project/opencode.json"


def denied(*rules):
    return {"permissions": {"deny": ["Bash(rm *)", *rules]}}


@pytest.mark.parametrize(
    ("file", "rules_file", "rules", "left"),
    [
        (OPENCODE, None, {"tools": {"a_write*": False, "bash": False}}, [0, 2]),
        (OPENCODE, None, {"tools": {"a_read": True, "a*": False}}, [0]),
        (OPENCODE, None, {"tools": {"*_file": False, "a_files_drop": False}}, [0]),
        (OPENCODE, None, {"tools": {"b_*": False, "read": False}}, [0, 1, 2]),
        (OPENCODE, None, {"permission": {"*": "deny", "a_*e*": "ask", "a_w*": "deny"}}, [0, 2]),
        (OPENCODE, "home/.config/opencode/opencode.json", {"tools": {"a_*": False}}, []),
        (CLAUDE, "project/.claude/settings.local.json", denied("mcp__a__write_file"), [0, 2]),
        (CLAUDE, "home/.claude/settings.json", denied("mcp__a"), []),
        (CLAUDE, "project/.claude/settings.json", denied("mcp__ab", "mcp__b__*"), [0, 1, 2]),
        (CURSOR, "home/.cursor/cli-config.json", denied("Mcp(*:write*)"), [0, 2]),
        (GEMINI, None, {"tools": {"exclude": ["mcp_a_read", "a__write_file"]}}, [2]),
        (GEMINI, "home/.gemini/settings.json", {"excludeTools": ["write_file"]}, [0, 2]),
        ("own.json", "own", {"excludeTools": ["read"], "disabledTools": ["write_file"]}, [2]),
        ("own.json", "own", {"includeTools": ["read(a)", "files.drop"], "tools": ["read"]}, [0]),
        ("own.json", "own", {"tools": {"read": {"enabled": False}, "write_file": False}}, [2]),
    ],
)
def test_a_tool_that_an_app_switches_off_stays_off(sandbox, file, rules_file, rules, left):
    entry = Fake(sandbox, tools=TOOLS).entry(**rules if rules_file == "own" else {})
    if rules_file not in (None, "own"):
        sandbox.write(rules_file, json.dumps(rules))
    imported(sandbox, file, {"mcpServers": {"a": entry}, **({} if rules_file else rules)})
    with sandbox.open_sync() as env:
        names = [name for name, tool in env.tools().items() if tool.origin == "mcp"]
    assert sorted(name[3:7] for name in names) == sorted(TOOLS[n][:4] for n in left)


@settings(derandomize=True, max_examples=500, database=None, deadline=None)
@given(
    st.text("ab_*?", max_size=6), st.text("ab_", max_size=3), st.text("ab_", min_size=1, max_size=4)
)
def test_a_rule_matches_the_same_tools_without_its_server(glob, server, tool):
    globs = Rule(glob, "deny", glob, ("{}_",)).globs_for(server)
    assert any(fnmatchcase(tool, g) for g in globs) == fnmatchcase(f"{server}_{tool}", glob)


def test_all_that_is_guessed_or_dropped_is_named(sandbox):
    content = {
        "mcp": {"a": {"command": "npx srv", "env": {"GONE": None}, "cwd": "../up", "odd": 1}},
        "tools": {"a_w*": False, "a_write_ok": True},
        "permission": {"a_push": "ask"},
        "agent": {"plan": {"tools": {"a_edit": False}}},
        "projects": {"/elsewhere": {"mcpServers": {"far": {"command": "x"}}}},
    }
    said = imported(sandbox, "other.json", content)
    for part in ("split", "env.GONE", "odd", "a_write_ok", "a_push", "agent.plan", "far", "w*"):
        assert part in said
    assert saved(sandbox)["a"]["cwd"] == "${project}/../up"


def test_add_saves_words_as_typed_or_says_why_not(sandbox):
    words = ["--python", "3.10", "", "007", "--", "-e", "A=b"]
    assert run("add", "s", "-e", "N=0123", "--", "uvx", *words).exit_code == 0
    assert saved(sandbox) == {"s": {"command": "uvx", "args": words, "env": {"N": "0123"}}}
    sandbox.write("project/3.10/file", "")
    assert "made absolute: 3.10" in run("add", "path", "--", "uvx", "3.10").output
    assert "-- is taken as hostcore's" in run("add", "npm", "npm", "start", "--", "-v").output
    assert "-e is taken as hostcore's" in run("add", "last", "program", "-e", "A=b").output
    assert "inside the command" in run("add", "no", "docker", "run", "-e", "A=b", "image").output
    assert "A has two values" in run("add", "no", "-e", "A=b", "-e", "A=c", "program").output
    assert "no" not in saved(sandbox)


@pytest.mark.parametrize("path", ["/other/mcp", "/mcp"])
async def test_a_login_goes_with_the_url_that_is_replaced(sandbox, path):
    async with listening(issuer := Issuer()) as origin:
        configure(sandbox, s={"url": f"{origin}/mcp"})
        async with sandbox.open() as env:
            await env.mcp_login("s", open_url=browser)
        words = ("mcp", "add", "s", origin + path, "--trust-hints", "--replace")
        assert (await asyncio.to_thread(sandbox.json, *words))["action"] == "replaced"
    is_same = path == "/mcp"
    assert len(list(sandbox.user.glob("mcp-auth-*"))) == is_same
    assert bool(issuer.revoked) != is_same
