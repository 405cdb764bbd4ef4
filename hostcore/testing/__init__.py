"""A pytest plugin for the authors of hostcore plugins. Load it with `-p hostcore.testing`.

Its fixtures and classes, such as `sandbox`, come through the entry-point group of this name.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from importlib_metadata import entry_points

from hostcore._env.env import Opening
from hostcore._loading.discovery import Candidate, given, in_claim_order

__all__ = ["Opening", "open_isolated"]

_POINTS = entry_points(group=__name__)
pytest_plugins = [point.module for point in _POINTS if point.name.islower()]  # The fixtures'.


def __getattr__(name: str) -> Any:
    if name not in _POINTS.names:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _POINTS[name].load()


def open_isolated(
    project: Path, *, installed: Sequence[str] = (), overlays: Sequence[object] = (), **options: Any
) -> Opening:
    """`Env.open` with no package but those named in `installed`, and with objects as `overlays`."""

    def select(candidates: Sequence[Candidate], _: object) -> Sequence[Candidate]:
        if not any(candidate.root == "built-in" for candidate in candidates):
            return candidates
        if missing := set(installed) - {candidate.name for candidate in candidates}:
            raise LookupError(f"Not installed: {', '.join(sorted(missing))}")
        chosen = [c for c in candidates if c.root == "built-in" or c.name in installed]
        return in_claim_order([*chosen, *(given(overlay, "overlay") for overlay in overlays)])

    return Opening(project, options, select)
