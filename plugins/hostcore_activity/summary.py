"""Totals of the log's records, by kind and name."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from statistics import median
from typing import Any

_TOKENS = ("input_tokens", "output_tokens", "cached_tokens")


def summarised(records: Iterable[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """One row for each kind and name, the most used first."""
    groups = defaultdict(list)
    for record in (each for each in records if each["kind"] != "change"):
        groups[record["kind"], record["name"]].append(
            (record["outcome"], record["seconds"], record["usage"])
        )
    rows = [_row(kind, name, uses) for (kind, name), uses in groups.items()]
    return sorted(rows, key=lambda row: (-row["calls"], row["name"]))


def _total(counts: list[int | None]) -> int | None:
    """The sum of the known counts; None if all are unknown."""
    known = [count for count in counts if count is not None]
    return sum(known) if known or not counts else None


def _row(kind: str, name: str, uses: list[tuple[str, float, Any]]) -> dict[str, Any]:
    outcomes = [outcome for outcome, _, _ in uses]
    # A refusal takes no time, and would make a tool look quick.
    times = [seconds for outcome, seconds, _ in uses if outcome != "refused"]
    row = {
        "name": name,
        "kind": kind,
        "calls": len(uses),
        "failed": outcomes.count("failed"),
        "refused": outcomes.count("refused"),
        "median_seconds": median(times) if times else None,
        "max_seconds": max(times, default=None),
        "total_seconds": round(sum(times), 6),
    }
    if kind != "model":
        return row
    usages = [usage for _, _, usage in uses if usage]
    costs = [usage["cost"] for usage in usages if usage["cost"] is not None]
    return {
        **row,
        **{field: _total([usage[field] for usage in usages]) for field in _TOKENS},
        "cost": round(sum(costs), 9) if costs or not times else None,
        "unpriced": len(usages) - len(costs),
    }
