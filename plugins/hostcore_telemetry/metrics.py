"""Prometheus metrics of an Env's uses, with labels that no caller can choose or multiply."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, get_args

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Metric, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.multiprocess import MultiProcessCollector, mark_process_dead

from hostcore import Activity, Use, Uses
from hostcore_hookspecs.uses import UseKind

if TYPE_CHECKING:
    from hostcore import Env

OTHER = "(other)"
MOST_NAMES = 500
_BUCKETS = (0.001, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 30, 60, 120, 300)
_NAMING = ("server", "name")


class UseMetrics:
    """The `Metrics` service."""

    content_type = "text/plain; version=0.0.4; charset=utf-8"

    def __init__(self, env: Env) -> None:
        self._env = env
        self._folder = os.environ.get("PROMETHEUS_MULTIPROC_DIR")
        self._registry = CollectorRegistry()
        self._labelled: dict[str, set[str]] = {"server": set(), "name": set()}
        ours: dict[str, Any] = {"namespace": "hostcore", "registry": self._registry}
        labels = ["kind", *_NAMING]
        uses = Counter("uses", "Uses that have ended.", [*labels, "outcome"], **ours)
        seconds = Histogram(
            "use_duration_seconds", "How long uses took.", labels, buckets=_BUCKETS, **ours
        )
        tokens = Counter("model_tokens", "Tokens that models counted.", ["name", "type"], **ours)
        running = Gauge(
            "uses_in_flight", "Uses under way.", ["kind"], multiprocess_mode="livesum", **ours
        )
        # Finding a series by its labels takes longer than counting in it.
        self._uses, self._seconds = cache(uses.labels), cache(seconds.labels)
        self._tokens = tokens.labels
        self._running = {kind: running.labels(kind) for kind in get_args(UseKind)}
        for outcome in ("ok", "refused", "failed"):  # So that the totals rise from zero.
            self._uses("tool", "", OTHER, outcome)
        self._seconds("tool", "", OTHER)
        env.service(Uses).observe(self._begin)

    def _begin(self, use: Use, kind: UseKind, *_: object) -> Callable[[Activity], None]:
        self._running[kind].inc()
        return partial(self._end, use)

    def _end(self, use: Use, record: Activity) -> None:
        kind, usage, name = record.kind, record.usage, ""
        if kind in ("tool", "model"):
            name = self._label("name", record.name, use.is_declared or usage is not None)
        server = self._label("server", record.server, True) if record.server else ""
        self._running[kind].dec()
        self._uses(kind, server, name, record.outcome).inc()
        self._seconds(kind, server, name).observe(record.seconds)
        for type, count in zip(("input", "output", "cached"), usage or (), strict=False):
            if count and count > 0:
                self._tokens(name, type).inc(count)

    def _label(self, label: str, value: str, is_real: bool) -> str:
        values = self._labelled[label]
        if value not in values:
            if not is_real or len(values) >= MOST_NAMES or not value.isprintable():
                return OTHER
            values.add(value)
        return value

    def render(self, *, named: bool) -> bytes:
        families: Any = SimpleNamespace(collect=partial(self._families, () if named else _NAMING))
        return generate_latest(families)

    def _families(self, left_out: tuple[str, ...]) -> Iterator[Metric]:
        source = self._of_all_workers(self._folder) if self._folder else self._registry
        for family in source.collect():
            if family.name.startswith("hostcore_"):  # Others may share the workers' folder.
                yield _summed(family, left_out)
        yield GaugeMetricFamily(
            "hostcore_policy_error",
            "1 while a policy file is bad, so that the last good rules hold.",
            bool(self._env.policy.errors),
        )

    @staticmethod
    def _of_all_workers(folder: str) -> Any:
        import psutil

        # A worker that was killed has not counted its uses out.
        for file in Path(folder).glob("gauge_livesum_*.db"):
            with suppress(ValueError, FileNotFoundError):
                if not psutil.pid_exists(pid := int(file.stem.rpartition("_")[2])):
                    mark_process_dead(pid, folder)  # type: ignore[no-untyped-call]
        return MultiProcessCollector(None, folder)  # type: ignore[no-untyped-call]


def _summed(family: Metric, left_out: tuple[str, ...]) -> Metric:
    """`family` added up over the labels that are `left_out`, and without its times of creation."""
    sums: defaultdict[tuple[str, tuple[tuple[str, str], ...]], float] = defaultdict(float)
    for sample in family.samples:
        if not sample.name.endswith("_created"):
            kept = tuple(pair for pair in sample.labels.items() if pair[0] not in left_out)
            sums[sample.name, kept] += sample.value
    summed = Metric(family.name, family.documentation, family.type)
    for (name, kept), value in sums.items():
        summed.add_sample(name, dict(kept), value)
    return summed
