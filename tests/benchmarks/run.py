"""Runs the benchmark: `python tests/benchmarks/run.py [TOPIC...]`."""

import argparse
import os
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import Bench

HERE = Path(__file__).resolve().parent
PEERS = ("llm==0.36.*", "dynaconf==3.3.*", "fastmcp==4.2.*", "skills-ref==0.1.*")


def install(folder, program, *packages):
    if not (folder / "bin" / program).exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([folder / "bin" / "pip", "install", "--quiet", *packages], check=True)


def main():
    topics = sorted(path.stem.removeprefix("bench_") for path in HERE.glob("bench_*.py"))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("topics", nargs="*", metavar="TOPIC", help=", ".join(topics))
    parser.add_argument("--runs", type=int, default=11)
    parser.add_argument("--peers", type=Path, default=HERE.parents[1] / ".venv" / "peers")
    parser.add_argument("--search-data", type=Path, action="append", default=[], metavar="FOLDER")
    parser.add_argument("--search-model", type=os.path.abspath, metavar="FOLDER")
    options = parser.parse_args()
    install(options.peers, "llm", *PEERS)
    install(options.peers / "mcp-proxy", "mcp-proxy", "mcp-proxy==0.13.*")  # It needs an older SDK.
    print("| Work | hostcore | Peer | Times as fast |\n|---|---|---|---|", flush=True)
    variables = dict(os.environ)
    # Two tables have columns of their own, so they come last.
    for topic in sorted(options.topics or topics, key=("gateway", "growth").__contains__):
        with tempfile.TemporaryDirectory() as root:
            bench = Bench(Path(root).resolve(), options.peers.resolve(), options.runs)
            bench.options = options
            runpy.run_path(HERE / f"bench_{topic}.py")["run"](bench)
        os.environ.update(variables)


if __name__ == "__main__":
    main()
