import jsonschema_rs
import pytest

from support.plugins import by_name
from support.texts import load_yaml

OVERLAY = """
    from pathlib import Path
    from hostcore import *

    @hookimpl
    def hostcore_settings():
        return Path(__file__).with_name("defaults.yaml")

    @hookimpl
    def hostcore_policy():
        return Policy(locked={"corp.audit": True})

    @hookimpl
    def hostcore_settings_schema():
        return [
            Setting("corp.audit", False, "Whether to audit.", {"type": "boolean"}),
            Setting("corp.style.width", 80, "Columns.", {"type": "integer"}, project=True),
            Setting("corp.style.tag", "v1", "A tag.", {"type": "string"}, project=True),
            Setting("corp.pin", secret=True),
        ]
"""
PROJECT = "project/.hostcore/settings.yaml"


@pytest.fixture
def corp(sandbox):
    files = {"defaults.yaml": "# ours\nmodel: corp/a\n"}
    return sandbox.install("corp", OVERLAY, overlay=True, files=files)


def saved(sandbox):
    return load_yaml((sandbox.user / "settings.yaml").read_text())


def test_explain_shows_the_winner_and_each_loser_with_file_and_line(sandbox, corp):
    user = sandbox.write("user/settings.json", '{\n\n  "model": "user/b"\n}')
    project = sandbox.write(PROJECT, "model: project/c\n")
    sandbox.json("trust", "--yes")
    rows = sandbox.json("config", "explain", "model")
    assert [(r["status"], r["origin"], r["value"], r["file"], r["line"]) for r in rows] == [
        ("wins", "project", "project/c", str(project), 1),
        ("overridden", "user", "user/b", str(user), 3),
        ("overridden", "overlay corp", "corp/a", str(corp / "defaults.yaml"), 2),
        ("overridden", "default", None, None, None),
    ]
    text = sandbox.run("config", "explain", "model").stdout
    assert text.startswith("model = project/c\n") and f"{user}:3" in text


def test_explain_shows_locks_and_ignored_values(sandbox, corp):
    sandbox.write(PROJECT, "corp: {audit: false}\n")
    text = sandbox.run("config", "explain", "corp.audit").stdout
    assert "locked by the overlay corp" in text and "a project may not set this" in text
    result = sandbox.run("config", "set", "corp.audit", "false")
    assert result.returncode == 1 and "locked by the overlay 'corp'" in result.stderr


def test_set_reads_yaml_unless_the_key_is_text(sandbox, corp):
    typed = {"a": "[1, true]", "b": "-5", "c": "#ff0000", "d": "'5'", "e": "", "f": "-march=x"}
    for key, value in {**typed, "corp.style.tag": "1.10"}.items():
        assert sandbox.run("config", "set", key, value).returncode == 0
    expected = {"a": [1, True], "b": -5, "c": "#ff0000", "d": "5", "e": "", "f": "-march=x"}
    assert saved(sandbox) == {**expected, "corp": {"style": {"tag": "1.10"}}}
    assert sandbox.json("config", "get", "a") == [1, True]
    assert sandbox.run("config", "get", "corp.style.tag").stdout == "1.10\n"


@pytest.mark.parametrize("text", ["&x7 rest", "two\nlines", "---"])
def test_set_loses_none_of_what_is_typed(sandbox, text):
    sandbox.run("config", "set", "--", "a", text)
    assert saved(sandbox) == {"a": text}


def test_bytes_that_are_not_text_are_refused(sandbox):
    assert "The value is not UTF-8 text" in sandbox.run("config", "set", "a", "\udcff").stderr


def test_keys_that_hold_dots(sandbox):
    sandbox.run("config", "set", 'limits."gpt-4.1".max', "1")
    sandbox.run("config", "set", r"limits.gpt-4\.1.min", "2")
    sandbox.run("config", "set", "limits.gpt-4.1.max", "3")
    assert saved(sandbox) == {"limits": {"gpt-4.1": {"max": 3, "min": 2}}}
    assert by_name(sandbox.json("config"))['limits."gpt-4.1".max']["origin"] == "user"


def test_scopes(sandbox, corp):
    key = "corp.style.width"
    for scope, value in (("local", "3"), ("project", "2"), ("user", "1")):
        result = sandbox.run("config", "set", key, value, "--scope", scope)
    assert "overrides it" in result.stderr
    for expected in (3, 2, 1):
        assert sandbox.json("config", "get", key) == expected
        assert sandbox.run("config", "unset", key).returncode == 0
    assert sandbox.run("config", "unset", key).returncode == 1
    result = sandbox.run("config", "set", "corp.pin", "x", "--scope", "project")
    assert result.returncode == 1 and "may not set corp.pin" in result.stderr


def test_wrong_values_are_refused_and_can_be_mended(sandbox, corp):
    sandbox.write("user/settings.yaml", "tools: 5\ncorp: {style: {width: wide}}\n")
    assert "line 1: tools is wrong" in sandbox.run("tools").stderr
    assert "is wrong" in sandbox.run("config", "set", "corp.style.width", "narrow").stderr
    assert sandbox.run("config", "set", "corp.style.width", "1").returncode == 0
    assert sandbox.run("config", "unset", "tools").returncode == 0
    assert sandbox.run("tools").returncode == 0


def test_an_unknown_key_offers_near_matches(sandbox):
    assert "Did you mean 'model'" in sandbox.run("config", "get", "modle").stderr
    assert "Did you mean 'model'" in sandbox.run("config", "set", "modle", "x").stderr


def test_secrets_are_masked_everywhere(sandbox, corp):
    sandbox.write("user/settings.yaml", "other: [{api_key: hush}]\nnamed: {token: '${VAR}'}\n")
    for command in ("set corp.pin hush", "list", "get corp", "get corp.pin", "explain corp"):
        for output in ("text", "json"):
            result = sandbox.run("config", *command.split(), "--format", output)
            assert result.returncode == 0
            assert "hush" not in result.stdout + result.stderr
    assert saved(sandbox)["corp"]["pin"] == "hush"
    assert sandbox.json("config", "get", "named.token") == "${VAR}"


def test_the_schema_checks_a_settings_file(sandbox, corp):
    schema = sandbox.json("config", "schema")
    validator = jsonschema_rs.validator_for(schema)
    assert validator.is_valid({"corp": {"style": {"width": 3}}, "unknown": 1})
    assert not validator.is_valid({"corp": {"style": {"width": "wide"}}})
    assert schema["properties"]["corp"]["properties"]["audit"]["description"] == "Whether to audit."


def test_init_writes_a_template_that_works_and_overwrites_nothing(sandbox, corp):
    assert sandbox.run("init").returncode == 0
    file = sandbox.root / PROJECT
    template = file.read_text()
    assert load_yaml(template) is None
    assert "## Columns." in template and "audit" not in template

    file.write_text(template.replace("\n# ", "\n").replace("width: 80", "width: 72"))
    edited = file.read_text()
    result = sandbox.run("config", "get", "corp.style.width")
    assert (result.stdout, result.stderr) == ("72\n", "")
    assert "Kept" in sandbox.run("init").stdout
    assert file.read_text() == edited


def test_set_keeps_the_spelling_of_a_number_that_is_an_argument(sandbox):
    sandbox.run("config", "set", "mcp.a", "{command: uvx, args: [--python, 3.10], timeout: 1.50}")
    expected = {"command": "uvx", "args": ["--python", "3.10"], "timeout": 1.5}
    assert sandbox.json("config", "get", "mcp.a") == expected


def test_a_setting_that_takes_text_or_a_mapping_and_refers_to_its_own_parts(sandbox):
    source = """
        from hostcore import Setting, hookimpl

        SCHEMA = {
            "type": ["string", "object"],
            "additionalProperties": {"$ref": "#/$defs/part"},
            "$defs": {"part": {"type": "integer"}},
        }
        hostcore_settings_schema = hookimpl(lambda: [Setting("door.code", schema=SCHEMA)])
    """
    sandbox.write("user/plugins/door.py", source)
    sandbox.run("config", "set", "door.code", "0123")
    assert saved(sandbox) == {"door": {"code": "0123"}}
    validator = jsonschema_rs.validator_for(sandbox.json("config", "schema"))
    assert [validator.is_valid({"door": {"code": {"a": v}}}) for v in (1, "x")] == [True, False]
