"""`hostcore models` beside `llm models`, and the catalog's calls at 5,000 models."""

import shutil
import sys
from pathlib import Path

import httpx2

sys.path.append(str(Path(__file__).parents[1]))

from support import free_port
from support.vendors import KEY, OpenAI

PEAK_MEMORY = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)
"""


def _peak_memory(bench, program):
    return float(bench.command(sys.executable, "-c", PEAK_MEMORY, program, "models")())


def run(bench):
    sandbox, vendor = bench.sandbox, OpenAI(key=KEY)
    # Detection is on, as it is for users, and finds two closed ports.
    closed = f"http://127.0.0.1:{free_port()}"
    sandbox.write(
        "user/settings.yaml",
        f"detect: true\ndetect_urls: {{ollama: '{closed}', lmstudio: '{closed}'}}\n",
    )
    ours, peer = bench.hostcore("models"), bench.peer("llm", "models")

    def cold():
        shutil.rmtree(sandbox.user / "cache/models")
        ours()

    for size in (100, 5000, 50_000):
        vendor.models = [f"maker-{n % 40}/model-{n}:latest" for n in range(size)]
        with sandbox.open_sync(lazy=True) as env:

            def log_in(env=env):
                env.login("box", url=vendor.url, token=KEY, scope="user")

            bench.compare(f"`env.login`, {size:,} models", log_in)
            bench.compare(f"`env.models()`, {size:,} models", env.models)
            name = next(iter(env.models()))
            bench.compare(f"`env.connection()`, {size:,} models", lambda n=name: env.connection(n))
        bench.compare(f"`hostcore models`, {size:,} models", ours, peer, against="`llm models`")
        bench.compare(f"`hostcore models`, {size:,} models, nothing cached", cold)
        if size == 100:
            bench.compare("`hostcore`, 100 models", bench.hostcore(), peer, against="`llm models`")
            mine = _peak_memory(bench, Path(sys.executable).with_name("hostcore"))
            theirs = _peak_memory(bench, bench.peers / "bin/llm")
            cells = f"{mine:.0f} MB | `llm models` {theirs:.0f} MB | {theirs / mine:.2f}"
            print(f"| peak memory of `hostcore models` | {cells} |")
    vendor.models = ["m"]
    with sandbox.open_sync(lazy=True) as env, httpx2.Client(trust_env=False) as bare:
        env.login("box", url=vendor.url, token=KEY)
        link, url = env.connection("box/m"), f"{vendor.url}/models"
        signing = link.http_client(sync=True)
        bench.compare(
            "a request through `http_client()`",
            lambda: signing.get(url),
            lambda: bare.get(url, headers=link.headers),
            against="httpx2 alone",
        )
    vendor.stop()
