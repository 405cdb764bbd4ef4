import sqlite3
from contextlib import closing
from dataclasses import dataclass

import hostcore_audit
import pytest

from hostcore import (
    Principal,
    ResultWithheldError,
    ToolContext,
    ToolFailedError,
    ToolNotFoundError,
    ToolResult,
)

KEY = "AKIA" + "X" * 16


@dataclass
class Account:
    key: str


@pytest.fixture
def env(sandbox):
    with sandbox.open_sync(plugins=[hostcore_audit]) as env:
        yield env


@pytest.mark.parametrize(
    ("returned", "given"),
    [
        (f"Use {KEY}.", "Use [redacted]."),
        ({"keys": [KEY], KEY: 1}, {"keys": ["[redacted]"], "[redacted]": 1}),
        (Account(KEY), {"key": "[redacted]"}),
        (
            ToolResult([{"type": "text", "text": KEY}], [KEY]),
            ToolResult([{"type": "text", "text": "[redacted]"}], ["[redacted]"]),
        ),
        (Account("none"), Account("none")),
        ((1, 2), (1, 2)),
    ],
)
def test_a_result_is_redacted_and_a_clean_one_is_left_alone(env, returned, given):
    env.tool_add("look", lambda: returned)
    assert env.tool_call("look", {}) == given


def test_an_error_is_redacted(env):
    env.tool_add("look", lambda: int(KEY))
    with pytest.raises(ToolFailedError, match=r"'\[redacted\]'"):
        env.tool_call("look", {})


def test_a_skill_is_redacted(sandbox, env):
    sandbox.write("user/skills/deploy/SKILL.md", f"---\ndescription: Deploy.\n---\nUse {KEY}.")
    assert "Use [redacted]." in env.skill_load(["deploy"]).system[0]


def test_a_broken_pattern_lets_nothing_through(env):
    env.settings["audit"] = {"redact": ["("]}
    env.tool_add("look", lambda: KEY)
    with pytest.raises(ResultWithheldError):
        env.tool_call("look", {})


def test_the_trail_has_who_used_what_and_what_was_refused(sandbox):
    file, ada = sandbox.root / "audit.db", ToolContext(principal=Principal("ada"))
    settings = {"audit": {"database": str(file)}}
    with sandbox.open_sync(plugins=[hostcore_audit], settings=settings) as env:
        env.tool_add("look", lambda: "Seen.")
        env.tool_call("look", {}, ada)
        with pytest.raises(ToolNotFoundError):
            env.tool_call("leap", {}, ada)
    with closing(sqlite3.connect(file)) as database:
        rows = database.execute("SELECT principal, kind, name, outcome FROM uses").fetchall()
    assert rows == [("ada", "tool", "look", "ok"), ("ada", "tool", "leap", "refused")]
