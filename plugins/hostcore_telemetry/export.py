"""Where spans go: to the program's own tracer provider, or where the `OTEL_*` variables say."""

from __future__ import annotations

import atexit
import logging
import os
import sys
import threading
from functools import cache
from typing import TYPE_CHECKING, Any

from hostcore import HostcoreError, MissingExtraError, __version__

if TYPE_CHECKING:
    from hostcore import Env

log = logging.getLogger("hostcore")

_FLUSH_SECONDS = 3
_own: list[Flusher] = []


def variable(name: str) -> str:
    """The value of the variable `OTEL_NAME`, in lower case. An empty one counts as unset."""
    return os.environ.get(f"OTEL_{name}", "").strip().lower()


def _exporter_names() -> list[str]:
    has_endpoint = variable("EXPORTER_OTLP_ENDPOINT") or variable("EXPORTER_OTLP_TRACES_ENDPOINT")
    names = variable("TRACES_EXPORTER") or ("otlp" if has_endpoint else "")
    return [name for name in map(str.strip, names.split(",")) if name not in ("", "none")]


def start_tracing(env: Env) -> bool:
    """Whether there is a tracer provider, after making one if the variables ask for it."""
    names = _exporter_names()
    if variable("SDK_DISABLED") == "true" or not (names or "opentelemetry.trace" in sys.modules):
        return False
    try:
        from opentelemetry import trace

        if not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
            return True
        if names:
            trace.set_tracer_provider(_provider(tuple(names)))
        return bool(names)
    except HostcoreError as error:
        env.report(f"No spans are exported. {error}")
    except Exception as error:
        env.report(f"No spans are exported. Correct the OTEL_* variables: {error}")
    return False


@cache
def _provider(names: tuple[str, ...]) -> Any:
    try:
        from opentelemetry.sdk.resources import Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor
    except ImportError:
        raise MissingExtraError("What the OTEL_* variables ask for", "otel") from None

    resource = Resource.create()
    if str(resource.attributes["service.name"]).startswith("unknown_service"):
        ours = Resource({"service.name": "hostcore", "service.version": __version__})
        resource = resource.merge(ours)
    # Its own way to end would wait half a minute for a collector that is down.
    provider = TracerProvider(resource=resource, shutdown_on_exit=False)
    for exporter in [*map(_exporter, names)]:
        provider.add_span_processor(BatchSpanProcessor(exporter))
    _own.append(Flusher(provider))
    atexit.register(flush)
    return provider


def _exporter(name: str) -> Any:
    from importlib_metadata import entry_points

    if name == "otlp":
        protocol = variable("EXPORTER_OTLP_TRACES_PROTOCOL") or variable("EXPORTER_OTLP_PROTOCOL")
        name = "otlp_proto_grpc" if protocol == "grpc" else "otlp_proto_http"
    for found in entry_points(group="opentelemetry_traces_exporter", name=name):
        # stdout may be carrying MCP, or a command's result.
        return found.load()(out=sys.stderr) if name == "console" else found.load()()
    if name == "otlp_proto_http":
        raise MissingExtraError("Exporting over OTLP", "otel")
    if name == "otlp_proto_grpc":
        raise HostcoreError(
            "OTLP over gRPC needs the package opentelemetry-exporter-otlp-proto-grpc. Install it, "
            "or set OTEL_EXPORTER_OTLP_PROTOCOL to http/protobuf."
        )
    raise HostcoreError(
        f"OTEL_TRACES_EXPORTER names {name!r}, which is not installed. Install it, or use otlp."
    )


class Flusher:
    """Sends a provider's waiting spans, on a thread that is left behind if the collector hangs."""

    def __init__(self, provider: Any) -> None:
        self._provider = provider
        self._stuck: threading.Thread | None = None

    def flush(self) -> None:
        if self._stuck and self._stuck.is_alive():
            return
        sending = threading.Thread(target=self._provider.force_flush, daemon=True)
        sending.start()
        sending.join(_FLUSH_SECONDS)
        if sending.is_alive():
            self._stuck = sending
            log.warning(
                "The last spans may be lost, as the collector did not take them within %d s. "
                "Check it, and OTEL_EXPORTER_OTLP_ENDPOINT.",
                _FLUSH_SECONDS,
            )


def flush() -> None:
    """Send what waits in the provider that hostcore made. A program's own is left to it."""
    for flusher in _own:
        flusher.flush()
