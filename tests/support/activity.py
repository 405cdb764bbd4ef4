"""Writing the activity log, and reading it as it is on disk."""

import json

from hostcore import ToolContext

MODEL = ToolContext(from_model=True)


def log_file(sandbox):
    return sandbox.user / "data/activity.jsonl"


def written(sandbox):
    file = log_file(sandbox)
    return list(map(json.loads, file.read_text().splitlines())) if file.exists() else []


def line(name="add", time="2027-01-01T12:00:00.000000+00:00", **fields):
    record = {
        "version": 1,
        "time": time,
        "kind": "tool",
        "name": name,
        "server": None,
        "principal": {"id": "ada", "groups": []},
        "client": "cli",
        "session_id": None,
        "outcome": "ok",
        "rule": None,
        "error": None,
        "seconds": 0.5,
        "size": 1,
        "args": None,
        "usage": None,
        "project": "/project",
    }
    return json.dumps(record | fields) + "\n"
