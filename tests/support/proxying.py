"""Servers to put behind `serve`, and the official TypeScript client to put in front."""

import asyncio
import json
import os
from pathlib import Path

from support import missing, need
from support.mcp_servers import Fake

HERE = Path(__file__).parent


class Upstream(Fake):
    """One `mcp_upstream.py`."""

    def __init__(self, sandbox, name="up", **options):
        self.log = sandbox.root / f"{name}.log"
        options = {"name": name, "log": str(self.log), **options}
        self.args = ["-IS", str(HERE / "mcp_upstream.py"), json.dumps(options)]


async def typescript_client(server, calls=()):
    """What the client lists, and the results of its `(name, arguments)` calls.

    `server` has a `url` and `headers`, or a `command`, `args` and `cwd`.
    """
    # It is installed beside the reference servers.
    modules = Path(need("mcp-server-everything")).parent.parent
    if not (modules / "@modelcontextprotocol/sdk").is_dir():
        missing("@modelcontextprotocol/sdk")
    pipe = asyncio.subprocess.PIPE
    child = await asyncio.create_subprocess_exec(
        *(need("node"), HERE / "mcp_client.cjs"),
        stdin=pipe,
        stdout=pipe,
        stderr=pipe,
        env={**os.environ, "NODE_PATH": str(modules)},
    )
    output, errors = await child.communicate(json.dumps([server, list(calls)]).encode())
    assert child.returncode == 0, errors.decode()[-3000:]
    return json.loads(output)
