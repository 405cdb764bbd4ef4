"""`hostcore logs`."""

import json
import signal
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest

from support.activity import line, log_file

REFUSAL = {"type": "PolicyError", "message": None, "cause": None, "frames": []}
FAILURE = {**REFUSAL, "type": "ToolFailedError", "cause": "KeyError"}


def ago(minutes):
    return (datetime.now(UTC) - timedelta(minutes=minutes)).isoformat()


def tokens(cost):
    return {"input_tokens": 1000, "output_tokens": 20, "cached_tokens": 0, "cost": cost}


@pytest.fixture
def log(sandbox):
    lines = [
        line("add", ago(300), seconds=1),
        line("add", ago(200), seconds=3, outcome="failed", error=FAILURE),
        line("add", ago(100), seconds=0, outcome="refused", error=REFUSAL, rule="acme: deny"),
        line("git__push", ago(50), server="Forge"),
        line("work/big", ago(20), kind="model", usage=tokens(0.25)),
        line("work/big", ago(10), kind="model", usage=tokens(0.5)),
        line("local/small", ago(5), kind="model", usage=tokens(None)),
    ]
    return sandbox.write(log_file(sandbox), "".join(lines))


@pytest.mark.parametrize(
    ("words", "names"),
    [
        ("--failed", ["add", "add"]),
        ("git_*", ["git__push"]),
        ("forge", ["git__push"]),
        ("--since 15m", ["work/big", "local/small"]),
        ("--since 2h --kind tool", ["add", "git__push"]),
        ("--since 2999-01-01", []),
        ("-n 2 --kind tool", ["add", "git__push"]),
    ],
)
def test_filters(sandbox, log, words, names):
    assert [record["name"] for record in sandbox.json("logs", *words.split())] == names


def test_the_table_says_what_happened_and_why(sandbox, log):
    rows = [row.split("\t")[1:] for row in sandbox.run("logs").stdout.splitlines()]
    assert rows[1:5] == [
        ["tool", "add", "failed", "ada", "cli", "3.0 s", "KeyError"],
        ["tool", "add", "refused", "ada", "cli", "0.0 ms", "acme: deny"],
        ["tool", "git__push", "ok", "ada", "cli", "500 ms", ""],
        ["model", "work/big", "ok", "ada", "cli", "500 ms", "1,000 tokens in, 20 out  $0.2500"],
    ]


def test_the_summary(sandbox, log):
    rows = {row.pop("name"): row for row in sandbox.json("logs", "--summary")}
    assert rows["add"] == {
        "kind": "tool",
        "calls": 3,
        "failed": 1,
        "refused": 1,
        "median_seconds": 2,
        "max_seconds": 3,
        "total_seconds": 4,
    }
    big = rows["work/big"]
    assert (big["input_tokens"], big["output_tokens"], big["cost"]) == (2000, 40, 0.75)
    text = sandbox.run("logs", "--summary").stdout
    assert "work/big\t2\t0\t0\t2,000\t40\t$0.7500" in text
    assert "local/small\t1\t0\t0\t1,000\t20\tunknown" in text


@pytest.mark.parametrize("words", [[], ["--summary"]])
def test_a_damaged_or_newer_line_costs_only_itself(sandbox, words):
    odd = ["[1]\n", "{\n", "\0\0\n", '{"version": 1}\n', line(time="noon"), line(version=2)]
    odd += [line(principal=None), line(seconds="long"), line(name=3), line(usage={"cost": 1})]
    sandbox.write(log_file(sandbox), "".join([line("first"), *odd, line("last")]))
    result = sandbox.run("logs", *words)
    assert result.returncode == 0 and len(result.stdout.splitlines()) == 2
    assert "9 damaged lines" in result.stderr and "1 record of a newer" in result.stderr


def test_a_clients_words_stay_text(sandbox):
    sandbox.write(log_file(sandbox), line("a\x1b[2J\nb", client="c\td\x07"))
    [row] = sandbox.run("logs").stdout.splitlines()
    assert row.count("\t") == 7 and row.replace("\t", "").isprintable()


def test_an_empty_log_and_a_bad_time_are_explained(sandbox):
    assert "Nothing is recorded in" in sandbox.run("logs").stderr
    assert sandbox.json("logs") == []
    wrong = sandbox.run("logs", "--since", "lately")
    assert wrong.returncode == 2 and "30m, 2h or 7d" in wrong.stderr


def test_following_goes_on_across_rotations(sandbox):
    file = sandbox.write(log_file(sandbox), line("old") + line("new") + line("half")[:30])
    command = [sys.executable, "-m", "hostcore", "logs", "-f", "-n", "1", "--format", "json"]
    with subprocess.Popen(command, cwd=sandbox.project, stdout=subprocess.PIPE) as process:
        try:
            names = (json.loads(text)["name"] for text in process.stdout)
            assert next(names) == "new"
            with file.open("a") as stream:
                stream.write(line("half")[30:])
            process.send_signal(signal.SIGSTOP)
            file.rename(f"{file}.2")
            sandbox.write(f"{file}.1", line("rotated"))
            file.write_text(line("newest"))
            process.send_signal(signal.SIGCONT)
            assert [next(names) for _ in range(3)] == ["half", "rotated", "newest"]
        finally:
            process.send_signal(signal.SIGINT)
    assert process.returncode == 0
