"""Exporting spans by the `OTEL_*` variables, which a process reads once."""

import json
import subprocess
import sys

import pytest

from support.mcp_servers import configure
from support.otlp import Receiver, traceparent
from support.proxying import Upstream
from support.serving import both_revisions, message, on_stdio, post, serving_http

PROGRAM = """
import sys
{before}
from hostcore import Env

def one() -> int:
    return 1

env = Env.open_sync()
env.tool_add("one", one)
print(env.tool_call("one"))
{after}
"""
LIBRARIES = "print([m for m in sys.modules if 'telemetry' in m or 'prometheus' in m])"


@pytest.fixture
def receiver(monkeypatch):
    with Receiver() as receiver:
        # Only a flush sends anything this soon.
        for name, value in {**receiver.variables, "OTEL_BSP_SCHEDULE_DELAY": "600000"}.items():
            monkeypatch.setenv(name, value)
        yield receiver


def run(sandbox, before="", after=""):
    command = [sys.executable, "-c", PROGRAM.format(before=before, after=after)]
    done = subprocess.run(command, cwd=sandbox.project, capture_output=True, text=True, timeout=90)
    assert done.returncode == 0 and done.stdout.startswith("1\n"), done.stderr
    return done


@both_revisions
async def test_a_server_on_stdio_exports_the_clients_trace(sandbox, receiver, monkeypatch, mode):
    monkeypatch.setenv("OTEL_TRACES_EXPORTER", "otlp, console")
    configure(sandbox, up=Upstream(sandbox).entry())
    async with on_stdio(sandbox, mode=mode) as client:
        result = await client.call_tool("up__meta", {}, meta={"traceparent": traceparent()})
    [sent] = receiver.named("execute_tool up__meta")
    served, _ = receiver.lineage(sent)
    assert (served.name, sent.attributes["mcp.method.name"]) == (
        "tools/call up__meta",
        "tools/call",
    )
    assert (served.service, served.attributes["network.transport"]) == ("hostcore", "pipe")
    assert traceparent(served.trace, served.parent) == traceparent()
    assert json.loads(result.content[0].text)["traceparent"] == traceparent(sent.trace, sent.id)
    assert '"execute_tool up__meta"' in (sandbox.root / "stderr").read_text()


async def test_a_server_sends_its_last_spans_at_sigterm(sandbox, receiver, monkeypatch):
    monkeypatch.setenv("OTEL_SERVICE_NAME", "gateway")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-team=a")
    async with serving_http(sandbox) as server:
        await post(server, message("tools/list"))
    assert [span.service for span in receiver.named("tools/list", "SERVER")] == ["gateway"]
    assert receiver.headers["x-team"] == "a"


def test_a_program_that_never_closes_sends_its_spans_at_exit(sandbox, receiver):
    assert run(sandbox).stderr == ""
    assert [span.name for span in receiver.spans] == ["execute_tool one"]


def test_a_collector_that_hangs_does_not_keep_the_process(sandbox, receiver, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "600000")
    receiver.answering.clear()
    assert run(sandbox).stderr.count("The last spans may be lost") == 1


@pytest.mark.parametrize(
    ("before", "variables", "advice"),
    [
        ("sys.modules['opentelemetry.sdk'] = None", {}, "pip install '.[otel]'"),
        ("", {"OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"}, "http/protobuf"),
        ("", {"OTEL_TRACES_EXPORTER": "pigeon"}, "names 'pigeon', which is not installed"),
        ("", {"OTEL_BSP_MAX_QUEUE_SIZE": "-1"}, "Correct the OTEL_* variables: max_queue_size"),
    ],
)
def test_what_cannot_be_exported_is_reported(
    sandbox, receiver, monkeypatch, before, variables, advice
):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    errors = run(sandbox, before).stderr
    assert advice in errors and "Traceback" not in errors and receiver.spans == []


@pytest.mark.parametrize("variable", ["OTEL_SDK_DISABLED=true", "OTEL_TRACES_EXPORTER=none"])
def test_a_switch_stops_the_export(sandbox, receiver, monkeypatch, variable):
    monkeypatch.setenv(*variable.split("="))
    done = run(sandbox, after=LIBRARIES)
    assert "opentelemetry" not in done.stdout and (done.stderr, receiver.spans) == ("", [])


def test_nothing_is_imported_while_it_is_off(sandbox):
    run(sandbox)  # Fills the index of plugins.
    assert run(sandbox, after=LIBRARIES).stdout == "1\n[]\n"
