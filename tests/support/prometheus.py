"""Prometheus itself: its checker, its parser, and a server that scrapes on loopback."""

import asyncio
import json
import subprocess
from contextlib import asynccontextmanager, suppress

import httpx2
from prometheus_client.parser import text_string_to_metric_families

from support import free_port, need


def check_metrics(text):
    command = [need("promtool"), "check", "metrics"]
    done = subprocess.run(command, input=text, capture_output=True, text=True)
    assert (done.returncode, done.stdout + done.stderr) == (0, "")


def samples(text, metric, /, **labels):
    """The samples of a scrape that have these labels."""
    every = (s for family in text_string_to_metric_families(text) for s in family.samples)
    return [s for s in every if s.name == metric and labels.items() <= s.labels.items()]


def total(text, metric, /, **labels):
    return sum(sample.value for sample in samples(text, metric, **labels))


@asynccontextmanager
async def scraping(folder, targets, token=None):
    """A server that scrapes each `host:port`. Gives a function that awaits a query's first rows.

    Prometheus takes up its targets five seconds after it starts.
    """
    job = {"job_name": "hostcore", "static_configs": [{"targets": list(targets)}]}
    job |= {"authorization": {"credentials": token}} if token else {}
    config, address = folder / "prometheus.yml", f"127.0.0.1:{free_port()}"
    config.write_text(json.dumps({"global": {"scrape_interval": "1s"}, "scrape_configs": [job]}))
    with (folder / "prometheus.log").open("w") as log:
        child = await asyncio.create_subprocess_exec(
            need("prometheus"),
            f"--config.file={config}",
            f"--storage.tsdb.path={folder / 'prometheus'}",
            f"--web.listen-address={address}",
            stderr=log,
        )

    async def query(expression):
        async with asyncio.timeout(90), httpx2.AsyncClient(verify=False) as http:
            while True:
                with suppress(httpx2.TransportError):
                    url = f"http://{address}/api/v1/query"
                    reply = await http.get(url, params={"query": expression})
                    if reply.is_success and (rows := reply.json()["data"]["result"]):
                        return [(row["metric"], float(row["value"][1])) for row in rows]
                await asyncio.sleep(0.2)

    try:
        yield query
    finally:
        child.kill()
        await child.wait()
