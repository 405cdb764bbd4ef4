"""A pytest plugin for the authors of hostcore plugins. Load it with `-p hostcore.testing`.

Its classes, such as `Sandbox`, come from packages, through the entry-point group of this name.
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pytest
from importlib_metadata import entry_points

from hostcore._env.env import Opening
from hostcore._loading.discovery import Candidate, given, in_claim_order

__all__ = ["Opening", "fake_server", "open_isolated", "sandbox"]


def __getattr__(name: str) -> Any:
    for point in entry_points(group=__name__, name=name) if name[0].isupper() else ():
        if point.module not in sys.modules:
            pytest.register_assert_rewrite(point.module)
        return globals().setdefault(name, point.load())
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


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


@pytest.fixture
def sandbox(
    tmp_path_factory: pytest.TempPathFactory, monkeypatch: pytest.MonkeyPatch
) -> Iterator[Any]:
    """A fresh `Sandbox`. Its variables hold for this process and its children during the test."""
    box = sys.modules[__name__].Sandbox(tmp_path_factory.mktemp("sandbox").resolve())
    with box.in_force(monkeypatch):
        yield box


@pytest.fixture
def fake_server() -> Iterator[Callable[..., Any]]:
    """`fake_server(answer)` starts a `FakeServer`, which stops after the test."""
    with ExitStack() as servers:
        yield lambda answer: servers.enter_context(sys.modules[__name__].FakeServer(answer))
