"""Run the fault scenarios, each in a process and a temporary home of its own."""

import argparse
import importlib
import json
import multiprocessing
import os
import sys
import tempfile
import time
from pathlib import Path

sys.path[0] = str(Path(__file__).parent.parent)

FULL_SIZES = {
    "kills": 1_000,
    "cycles": 1_000,
    "calls": 100_000,
    "crowd": 200,
    "gateway": 5_000,
    "runs": 500,
    "large": 300,
    "blocked": 1_000_000,
}


def perform(name, size, seed, folder):
    from hostcore.testing import Sandbox

    sandbox = Sandbox(Path(folder).resolve())
    path = os.environ["PATH"]
    os.environ.clear()
    os.environ.update(sandbox.variables, PATH=path)
    sys.path.append(str(sandbox.site))
    started = time.monotonic()
    seen = importlib.import_module(f"soak.{name}").run(sandbox, size, seed)
    print(json.dumps({"scenario": name, **seen, "seconds": round(time.monotonic() - started)}))


def passes(name, options):
    with tempfile.TemporaryDirectory(prefix="hostcore-soak-") as folder:
        arguments = (name, options.size or FULL_SIZES[name], options.seed, folder)
        process = multiprocessing.get_context("fork").Process(target=perform, args=arguments)
        process.start()
        process.join(options.seconds)
        if process.is_alive():
            process.kill()
            process.join()
            print(f"{name} did not end in {options.seconds} s.", file=sys.stderr)
        return process.exitcode == 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="SCENARIO", help=", ".join(FULL_SIZES))
    parser.add_argument("--size", type=int, help="in place of the full size")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--seconds", type=int, default=600, help="the limit for each scenario")
    options = parser.parse_args()
    if unknown := set(options.names) - set(FULL_SIZES):
        parser.error(f"no such scenario: {', '.join(unknown)}")
    if failed := [name for name in options.names or FULL_SIZES if not passes(name, options)]:
        sys.exit(f"Failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
