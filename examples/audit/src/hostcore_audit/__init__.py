"""An audit trail of every use, and redaction of every result."""

import re
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from hostcore import Activity, Env, Setting, ToolResult, hookimpl, static

hostcore_api = 1

COLUMNS = ("time", "principal", "client", "kind", "name", "server", "outcome", "rule", "seconds")


@hookimpl
@static
def hostcore_settings_schema() -> list[Setting]:
    patterns = {"type": "array", "items": {"type": "string", "minLength": 1}}
    return [
        Setting("audit.redact", ["AKIA[0-9A-Z]{16}"], "Patterns to take out of results.", patterns),
        Setting("audit.database", None, "The SQLite file of the audit trail.", {"type": "string"}),
    ]


def redacted(value: Any, patterns: list[str]) -> Any:
    if isinstance(value, str):
        for pattern in patterns:
            value = re.sub(pattern, "[redacted]", value)
        return value
    if isinstance(value, ToolResult):
        return ToolResult(*(redacted(part, patterns) for part in value))
    if isinstance(value, Mapping):
        return {redacted(key, patterns): redacted(item, patterns) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [redacted(item, patterns) for item in value]
    return value


@hookimpl
def hostcore_result_filter(env: Env, kind: str, result: Any) -> Any:
    if kind == "tool" and not isinstance(result, str | ToolResult):
        # A tool may return any object, and this is what a model would read of it.
        shown = env.tool_result(result)
        result = shown.structured or shown.text
    clean = redacted(result, list(env.settings["audit"]["redact"]))
    return None if clean == redacted(result, []) else clean


# A sync hook runs in a thread, so a slow disk holds up no call.
@hookimpl
def hostcore_activity(env: Env, record: Activity) -> None:
    if file := env.settings["audit"].get("database"):
        import sqlite3

        row = {**record._asdict(), "principal": record.principal.id}
        with closing(sqlite3.connect(Path(file).expanduser())) as database, database:
            database.execute(f"CREATE TABLE IF NOT EXISTS uses ({', '.join(COLUMNS)})")
            database.execute(f"INSERT INTO uses VALUES (:{', :'.join(COLUMNS)})", row)
