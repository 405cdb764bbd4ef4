"""`hostcore policy`, and what `doctor`, the overview and `plugins check` say of policy."""

import json
import sys
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from hostcore.cli._main import program
from support.manual import CHECKOUT
from support.policies import write_policy
from support.texts import write_skill

TOOLS = '''
    from pathlib import Path
    from hostcore import tool

    @tool
    def git_push(branch: str = "main") -> None:
        """Push."""
        Path(__file__).with_suffix(".ran").touch()
'''
RULES = """
    deny_tools: [wipe*]
    deny_skills: [banned]
    deny_models: ["*-preview"]
    rules:
      - id: protect-main
        effect: deny
        tool: "*push*"
        when: args.branch == "main" && !("release" in principal.groups)
        message: Open a pull request.
      - {id: confirm, effect: ask, tool: git_push, when: principal.id == "intern"}
      - {id: private, effect: deny, kind: [skill, prompt], tool: pay*, when: principal.id != "hr"}
      - {id: unsure, effect: ask, kind: [skill, model], tool: [review, ai/large]}
      - {id: topic, effect: deny, kind: prompt, when: args.topic == "pay"}
      - {id: closed, effect: deny, kind: resource, server: tracker, tool: "notes://closed/*"}
"""


@pytest.fixture
def run(sandbox, monkeypatch):
    monkeypatch.chdir(sandbox.project)
    monkeypatch.setenv("HOSTCORE_POLICY", "")  # So that what `--file` adds is undone.

    def run(*words):
        result = CliRunner().invoke(program, ["policy", *map(str, words), "--format", "json"])
        if result.exception and not isinstance(result.exception, SystemExit):
            raise result.exception
        return SimpleNamespace(status=result.exit_code, data=json.loads(result.stdout))

    return run


@pytest.fixture
def catalog(sandbox):
    options = json.dumps({"log": str(sandbox.root / "log"), "tools": ["close_ticket", "search"]})
    tracker = {
        "command": sys.executable,
        "args": [str(CHECKOUT / "tests/support/mcp_fake.py"), options],
    }
    ai = {
        "provider": "openai",
        "url": "http://127.0.0.1:1/v1",
        "models": ["large", "a-preview"],
        "list": False,
    }
    sandbox.write(
        "user/settings.yaml", json.dumps({"mcp": {"tracker": tracker}, "providers": {"ai": ai}})
    )
    sandbox.write("user/tools/git.py", TOOLS)
    for name in ("banned", "payroll", "review"):
        write_skill(sandbox, name)
    sandbox.write(
        "user/prompts/note.md", "---\narguments: [{name: topic, default: pay}]\n---\n$topic"
    )


def test_show_gives_each_entry_with_its_line(run, policy):
    file = policy("""
        locked:
          providers.gateway.auth: sk-0123456789abcdefghijklmn
        allow_mcp:
          - command: [server, --token, abc123def456ghi789]
        deny_tools:
          - wipe*
          - drop*
        require_pins: true
    """)
    digest, *rows = run().data
    assert digest["name"] == "digest" and digest["value"].startswith("sha256:")
    assert {row["file"] for row in rows} == {str(file)}
    assert [(row["name"], row["line"]) for row in rows] == [
        *(
            ("locked", 2),
            ("deny_tools", 6),
            ("deny_tools", 7),
            ("allow_mcp", 3),
            ("require_pins", 8),
        )
    ]
    assert "0123456789" not in str(rows) and "abc123" not in str(rows) and "server" in str(rows)


def test_explain_names_the_file_that_locks(sandbox, policy):
    file = policy("locked: {detect: false}")
    assert (
        f"locked by the policy {file}, line 1" in sandbox.run("config", "explain", "detect").stdout
    )


def test_the_digest_follows_what_is_in_force_alone(sandbox, run, policy, system_folder):
    def digest():
        return run("show").data[0]["value"]

    empty = digest()
    policy(
        "locked: {a.b: 1}\ndeny_tools: [x, y]\n"
        "allow_models: [p/*, q/*]\nrules: [{effect: ask, tool: t}]"
    )
    first = digest()
    policy("# Moved.\ndeny_tools: [y, x, y]\nrules:\n  - tool: [t]\n    effect: ask\n")
    write_policy(system_folder / "policy.d/b.yaml", "allow_models: [q/*, p/*]\nlocked: {a: {b: 1}}")
    assert digest() == first
    seen = {empty, first}
    more = ["allow_mcp: []", "allow_mcp: [{command: [a, b]}]", "allow_mcp: [{command: [b, a]}]"]
    for text in (*more, "locked: {a.token: one-1}", "locked: {a.token: two-2}", "redact: [x]"):
        write_policy(system_folder / "policy.yaml", text)
        seen.add(digest())
    sandbox.write("system/AGENTS.md", "Ours.")
    assert len({*seen, digest()}) == 9


ADDRESS = "server: '*mcp_fake.py'"


@pytest.mark.parametrize(
    ("text", "names", "words"),
    [
        ("deny_tools: [git_push, close_ticket]\ndeny_skills: [banned]", [], ""),
        ("deny_tools: [git_psuh]", ["unmatched"], "Did you mean 'git_push'"),
        ("deny_tools: ['tracker__*']", ["rename", "readable"], "resources and prompts stay"),
        ("deny_tools: ['track*']", ["rename", "readable"], "renaming the server 'tracker'"),
        ("deny_tools: ['wiki__*']", ["unmatched", "rename", "readable"], "server 'wiki'"),
        ("deny_tools: [tracker__search]\nlocked: {mcp.tracker.timeout: 5}", ["rename"], "lock mcp"),
        (f"rules: [{{effect: deny, {ADDRESS}}}]", [], ""),
        (
            f"rules: [{{effect: deny, {ADDRESS}, kind: [tool, prompt]}}]",
            ["readable"],
            "its resources stay",
        ),
        ("rules: [{effect: deny, server: tracker}]", ["rename"], "'tracker'"),
        (
            "rules: [{effect: ask, server: trakcer, tool: search}]",
            ["unmatched", "rename"],
            "mean 'tracker'",
        ),
        ("rules: [{effect: ask, tool: [git_push, serch]}]", ["unmatched"], "'serch', which"),
        ("rules: [{effect: ask, when: server == 'tracker'}]", ["rename"], "'tracker'"),
        ("rules: [{effect: ask, when: tool == 'tracker__search'}]", ["rename"], "'tracker'"),
        ("rules: [{effect: ask, when: server == 'w'}]\nlocked: {mcp.w.command: w}", [], ""),
        ("rules: [{effect: ask, tool: git_*, when: args.brnch == 'a'}]", ["argument"], "'branch'"),
        ("rules: [{effect: ask, tool: '*', when: has(args.branch) && args.branch == 'a'}]", [], ""),
        ("rules: [{effect: deny, kind: [skill, prompt], tool: [payroll, note]}]", [], ""),
        ("rules: [{effect: deny, kind: model, tool: other/*}]", [], ""),
        ("rate_limits: [{tool: serch, per_principal: 1/minute}]", ["unmatched"], "rate limit"),
        ("deny_mcp: [tracker]", ["rename"], "'tracker' in deny_mcp"),
        ("deny_mcp: ['*mcp_fake*']\ndeny_plugins: [forge]\ndeny_models: [ai/*]", [], ""),
        ("deny_plugins: [froge]\ndeny_models: [opnai/*]", ["unmatched"] * 2, "mean 'openai'"),
        ("deny_mcp: [wiki, a.example, sh]", ["unmatched", "rename", *["unmatched"] * 2], "'wiki'"),
        ("locked: {activity.file: '/nowhere/${USER}.jsonl'}", ["movable"], "absolute path"),
        ("locked: {activity.file: audit.jsonl}", ["movable"], "'audit.jsonl'"),
        ("locked: {detcet: false}", ["unread"], "Did you mean 'detect'"),
        ("required_skills: [review]", ["missing"], "'review'"),
    ],
)
def test_check_points_out_what_will_not_work(run, catalog, policy, text, names, words):
    file = policy(text)
    in_force = run("check", "--strict")
    assert [row["name"] for row in in_force.data] == names
    assert words in json.dumps(in_force.data) and in_force.status == bool(names)
    draft = file.rename(file.with_name("draft.yaml"))
    policy("")
    checked = run("check", draft)
    assert [(row["name"], row["file"]) for row in checked.data] == [(n, str(draft)) for n in names]
    assert checked.status == 0


def test_a_name_that_the_organisation_fixes_is_safe(sandbox, run):
    text = "deny_tools: [wiki__edit]\nlocked: {mcp.wiki.command: wiki}\nrequire_overlays: [acme]"
    found = run("check", sandbox.write("draft.yaml", text)).data
    assert [(row["name"], row["line"]) for row in found] == [("unmatched", 1), ("missing", 3)]


def test_check_finds_a_lock_that_would_stop_start_up_beside_another(sandbox, run, policy):
    file = policy("locked: {detect: false, model: a/b}")
    draft = sandbox.write("draft.yaml", "locked:\n  detect: false\n  model: a/c")
    (row,) = run("check", draft).data
    assert (row["name"], row["line"]) == ("conflict", 3) and str(file) in row["message"]
    assert run("check", file).data == []


@pytest.mark.parametrize("is_named", [False, True])
def test_check_fails_for_a_system_file_that_users_can_write(run, system_folder, is_named):
    (file := write_policy(system_folder / "policy.yaml", "deny_tools: []")).chmod(0o666)
    result = run("check", *[file] * is_named)
    (row,) = result.data
    assert (result.status, row["name"], row["file"]) == (1, "invalid", str(file))


def test_check_shows_no_password(sandbox, policy):
    policy("deny_mcp: ['https://me:hunter2pass@a.example/*']")
    said = sandbox.run("policy", "check").stdout
    assert "a.example" in said and "hunter2" not in said


def test_check_and_doctor_work_while_the_policy_in_force_is_broken(sandbox, policy):
    broken = policy("deny_tools: []\nrules:\n  - {effect: deny, when: 'args.a =='}")
    good = sandbox.write("good.yaml", "deny_tools: []")
    result = sandbox.run("policy", "check", str(broken), str(good))
    first, second = result.stdout.splitlines()
    assert result.returncode == 1 and result.stderr == "1 error, 1 warning.\n"
    assert first.startswith(f"{broken}, line 3: error: ") and "not valid CEL" in first
    assert second.startswith(f"{good}: warning: It is not compared")
    doctor = sandbox.run("doctor")
    assert doctor.returncode == 1 and f"{broken}, line 3" in doctor.stdout
    assert "policy check FILE" in doctor.stdout


@pytest.mark.parametrize(
    ("words", "status", "effect", "line"),
    [
        ("git_push", 1, "deny", 5),
        ('git_push {"branch":"fix"}', 0, "allow", None),
        ("git_push --group release", 0, "allow", None),
        ("git_push --group release --principal intern", 3, "ask", 10),
        ('git_push {"branch":1}', 1, "invalid", None),
        ("git_psuh", 1, "invalid", None),
        ('absent_push {"branch":"main"}', 1, "deny", 5),
        ("wipe_disk", 1, "deny", 1),
        ("banned --kind skill", 1, "deny", 2),
        ("payroll --kind skill", 1, "deny", 11),
        ("payroll --kind skill --principal hr", 0, "allow", None),
        ("review --kind skill", 1, "deny", 12),
        ("note --kind prompt", 1, "deny", 13),
        ('note {"topic":"tea"} --kind prompt', 0, "allow", None),
        ("notes://open/../closed/1 --kind resource --server tracker", 1, "deny", 14),
        ("notes://open/1 --kind resource --server tracker", 0, "allow", None),
        ("ai/large --kind model", 3, "ask", 12),
        ("ai/a-preview --kind model", 1, "deny", 3),
    ],
)
def test_test_says_what_would_happen(sandbox, run, catalog, words, status, effect, line):
    draft = sandbox.write("draft.yaml", RULES)
    result = run("test", *words.split(), "--file", draft)
    assert (result.status, result.data["effect"], result.data["line"]) == (status, effect, line)
    assert not [*sandbox.root.rglob("*.ran"), *sandbox.root.rglob("activity.jsonl")]


def test_the_verdict_is_the_real_calls(sandbox, catalog, policy):
    policy(RULES)
    tried, called = (
        sandbox.run("policy", "test", "git_push"),
        sandbox.run("tools", "call", "git_push"),
    )
    assert tried.stdout.removeprefix("deny: ") == called.stderr.removeprefix("error: ")
    assert "'protect-main'" in tried.stdout


def test_doctor_the_overview_and_plugins_check_name_the_policy(sandbox, policy):
    source = """
        import pathlib, hostcore
        hostcore_policy = hostcore.hookimpl(lambda: pathlib.Path(__file__).with_name("policy.yaml"))
    """
    sandbox.install("acme", source, overlay=True, files={"policy.yaml": "deny_tools: [a__b]"})
    file = policy("required_skills: [review]")
    overview = sandbox.json()
    assert (
        overview["policy"] == ["acme", str(file)] and "'review' is required" in overview["notes"][0]
    )
    rows = json.loads(sandbox.run("doctor", "--format", "json").stdout)
    ok, error, warning = (row for row in rows if row["name"] == "policy")
    assert ok["message"].startswith(f"In force: acme, {file}. Its digest is sha256:")
    assert error["level"] == "error" and "'review' is required" in error["message"]
    assert "policy.yaml, line 1): 'a__b' in deny_tools can be evaded" in warning["message"]
    checked = sandbox.json("plugins", "check", "acme")
    assert [row["message"] for row in checked if row["name"] == "policy"] == [warning["message"]]
