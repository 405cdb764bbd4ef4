"""Metrics and traces of what hostcore does."""

from __future__ import annotations

from typing import TYPE_CHECKING

from hostcore import Extension, Service, hookimpl, static

if TYPE_CHECKING:
    from hostcore import Env
    from hostcore_hookspecs.api.telemetry import Metrics, Traces


def _metrics(env: Env) -> Metrics:
    from .metrics import UseMetrics

    return UseMetrics(env)


def _traces(env: Env) -> Traces | None:
    from .export import start_tracing

    if not start_tracing(env):
        return None
    from .spans import Spans

    return Spans(env)


@hookimpl
@static
def hostcore_extend() -> Extension:
    from hostcore_hookspecs.api.telemetry import Metrics, Traces

    return Extension(services=[Service(Metrics, _metrics), Service(Traces, _traces)])
