"""The MCP server behind the gateway, which says who called it: `python tracker.py PORT`."""

import os
import secrets
import sys

from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError

server = MCPServer("tracker", log_level="WARNING")
tickets: list[tuple[str, str]] = []


def caller(context: Context) -> str:
    """The person whom the gateway names. Anyone can send a header, so it comes with a key."""
    headers = context.request_context.request.headers
    if not secrets.compare_digest(headers.get("X-Key", ""), os.environ["TRACKER_KEY"]):
        raise ToolError("Call me through the gateway.")
    return headers["X-User"]


@server.tool()
async def whoami(context: Context) -> str:
    """Say who is calling."""
    return caller(context)


@server.tool()
async def open_ticket(title: str, context: Context) -> str:
    """Open a ticket."""
    tickets.append((caller(context), title))
    return f"Opened ticket {len(tickets)}."


@server.tool()
async def my_tickets(context: Context) -> list[str]:
    """List the titles of the caller's tickets."""
    person = caller(context)
    return [title for owner, title in tickets if owner == person]


@server.tool()
async def deploy(service: str, context: Context) -> str:
    """Pretend to deploy a service."""
    return f"{caller(context)} deployed {service}."


@server.tool()
async def refund(amount: int, context: Context) -> str:
    """Pretend to refund a customer."""
    return f"{caller(context)} refunded {amount}."


if "OTEL_EXPORTER_OTLP_ENDPOINT" in os.environ:
    from opentelemetry import trace
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    provider = TracerProvider(resource=Resource.create({"service.name": "tracker"}))
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)

server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]), stateless_http=True)
