"""Writes the manual's generated pages: `python tests/manual/generate.py`."""

import asyncio
import os
import sys
import tempfile
from pathlib import Path

from hostcore.testing import Sandbox

TESTS = Path(__file__).parents[1]


async def main(sandbox):
    from support.reference import pages

    os.environ.update(sandbox.variables)
    async with sandbox.open() as env:
        for name, text in pages(env).items():
            (TESTS.parent / f"docs/{name}.md").write_text(text, encoding="utf-8")


if __name__ == "__main__":
    sys.path.append(str(TESTS))
    with tempfile.TemporaryDirectory() as root:
        asyncio.run(main(Sandbox(Path(root))))
