import json
import re
from pathlib import Path

import pytest
from click.testing import CliRunner

from hostcore.cli._commands import Session
from hostcore_forge.cli import forge as forge_group
from support.forge import PASSWORD, doubler

MANUAL = Path(__file__).parents[3] / "docs/forge.md"


@pytest.fixture(autouse=True)
def user_tool(sandbox, monkeypatch):
    monkeypatch.chdir(sandbox.project)
    sandbox.write(
        "user/tools/sums.py",
        '''
        from hostcore import tool

        @tool(safe=True)
        def add(a: int, b: int) -> int:
            """Add two numbers."""
            return a + b
        ''',
    )


def forge(*arguments):
    """In this process, which is quicker for a long exchange."""
    result = CliRunner().invoke(forge_group, arguments, obj=Session(), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout) if "json" in arguments else result.stdout


def test_the_manuals_examples_are_admitted_and_run(sandbox):
    examples = re.findall(r"```yaml\n(name: .*?)```", MANUAL.read_text(), re.DOTALL)
    assert len(examples) == 2
    for example in examples:
        file = sandbox.project / "tool.yaml"
        file.write_bytes(("\ufeff" + example.replace("\n", "\r\n")).encode())
        assert "is active in the shared tier" in forge("add", str(file))
    assert "\n    def run(text):\n        total = 0\n" in forge("show", "sum_all")
    assert sandbox.json("tools", "call", "triple", '{"n": 5}') == 15

    assert "\tshared\tactive\t1 (100%)\tMultiply" in forge()
    forge("suspend", "triple", "--reason", "under review")
    refused = sandbox.run("tools", "call", "triple", '{"n": 5}')
    assert (refused.returncode, refused.stdout) == (1, "")
    assert "suspended (under review)" in refused.stderr


def test_an_operator_takes_a_tool_through_its_life(sandbox, database):
    sandbox.write("user/settings.json", json.dumps(database.settings()))
    file = str(sandbox.write("project/double.json", json.dumps(doubler(description="a\x1b[2J\nb"))))
    assert forge("--format", "json") == []
    id = forge("add", file, "--tier", "session", "--format", "json")["id"]
    assert "the agent 'cli'" in forge("promote", "double")
    assert "the shared tier" in forge("promote", id)
    assert forge("add", file, "--replace", "--format", "json")["id"] == id
    assert forge("demote", id, "--reason", "flaky") == "double is demoted (flaky).\n"
    assert forge() == f"double\t{id}\tshared\tdemoted\t0\t(flaky) a\\x1b[2J b\n"
    assert forge("resume", "double", "--format", "json")["state"] == "active"
    assert forge("show", id, "--format", "json")["definition"]["steps"] == doubler()["steps"]
    assert "tool: add" in forge("show", "double")
    assert forge("list", "--tier", "agent") == ""
    forge("remove", "double")
    events = [entry["event"] for entry in forge("audit", "double", "--format", "json")]
    assert events == ["register", "promote", "promote", "update", "demote", "reactivate", "remove"]
    forge("add", file, "--session", "s")
    assert forge("cleanup", "s") == "Removed 1 tool of the session 's'.\n"
    assert forge() == ""
    assert forge("prune", "--older-than", "1", "--format", "json") == {"removed": 0}
    assert forge("prune", "--older-than", "0") == "Removed 10 records from the logs.\n"


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["add", "nowhere.yaml"], 1, "does not exist"),
        (["add", "x", "--tier", "shared", "--session", "s"], 2, "Drop the id"),
        (["prune"], 2, "--older-than"),
        (["suspend", "nothing"], 1, "No forged tool"),
    ],
)
def test_mistakes_get_a_message(sandbox, arguments, status, message):
    result = sandbox.run("forge", *arguments)
    assert (result.returncode, result.stdout) == (status, "")
    assert message in result.stderr
    assert "Traceback" not in result.stderr


def test_add_reads_utf16_at_a_path_typed_for_a_shell(sandbox):
    (sandbox.home / "my tool.json").write_bytes(json.dumps(doubler()).encode("utf-16"))
    assert "is active" in forge("add", r"$HOME/my\ tool.json")


def test_the_database_url_is_masked(sandbox):
    sandbox.write("user/settings.yaml", f"forge: {{database_url: 'mysql://me:{PASSWORD}@x'}}")
    shown = sandbox.run("config", "list").stdout
    assert "forge.database_url" in shown
    assert PASSWORD not in shown


def test_add_refuses_a_database_that_would_end_with_the_command(sandbox):
    sandbox.write("user/settings.yaml", "forge: {database_url: 'sqlite://'}")
    file = sandbox.write("project/double.json", json.dumps(doubler()))
    refused = sandbox.run("forge", "add", str(file))
    assert refused.returncode == 1 and "in memory" in refused.stderr
