"""The real system folder, as a private mount namespace shows it."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
from importlib.metadata import distribution
from pathlib import Path

import anyio
import psutil
import pytest
from mcp import Client, StdioServerParameters

from support import eventually, need
from support.mcp_servers import FAKE, Fake, configure
from support.plugins import bundle
from support.policies import write_policy
from support.serving import error_of, text_of, tool_names

CHECKOUT = Path(__file__).parents[2]
# The machine's /etc is only ever the lower layer.
MOUNT = """
set -e
mount -t tmpfs tmpfs "$1" && mkdir "$1/upper" "$1/work" "$1/upper/hostcore"
mount -t overlay overlay -o "userxattr,lowerdir=/etc,upperdir=$1/upper,workdir=$1/work" /etc
mount --bind "$2" /etc/hostcore
shift 2 && exec "$@"
"""


def install(folder):
    """A virtual environment with its own copy of hostcore, and this one's libraries."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    (site,) = folder.glob("lib/*/site-packages")
    for package in (CHECKOUT / "hostcore", *CHECKOUT.glob("[hp]*s/hostcore_*")):
        shutil.copytree(package, site / package.name)
    shutil.copytree(info := distribution("hostcore")._path, site / info.name)
    (site / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    return str(folder / "bin/python")


async def test_one_file_governs_two_installs_and_a_running_server(sandbox):
    system, scratch = sandbox.root / "system", sandbox.root / "scratch"
    system.mkdir(0o755)
    scratch.mkdir()
    alone = [need("unshare"), "--map-root-user", "--mount", "sh", "-c", MOUNT, "sh"]
    alone += [str(scratch), str(system)]
    if subprocess.run([*alone, "true"]).returncode and os.environ.get("CI") != "true":
        pytest.skip("This system gives no private mount namespace.")
    pythons = [install(sandbox.root / name) for name in ("one", "two")]
    sandbox.write("user/tools/mine.py", bundle("wipe"))
    configure(sandbox, tracker=(tracker := Fake(sandbox)).entry())

    def run(python, *arguments):
        command = [*alone, python, "-m", "hostcore", *arguments]
        return subprocess.run(command, capture_output=True, text=True, cwd=sandbox.project)

    def upstreams():
        children = psutil.Process().children(recursive=True)
        alive = (child for child in children if child.status() != psutil.STATUS_ZOMBIE)
        return [child for child in alive if str(FAKE) in child.cmdline()]

    serve = [*alone[1:], pythons[0], "-m", "hostcore", "serve"]
    program = StdioServerParameters(
        command=alone[0], args=serve, env=dict(os.environ), cwd=sandbox.project
    )
    async with Client(program) as client, client.listen(tools_list_changed=True) as changes:
        assert await text_of(client, "wipe") == "found"
        assert await text_of(client, "tracker__echo", text="hi")
        assert upstreams()
        write_policy(system / "policy.yaml", "deny_tools: [wipe]\nallow_mcp: []\n")
        with anyio.fail_after(30):
            while {"wipe", "tracker__echo"} & set(await tool_names(client)):
                await anext(changes)
        assert "/etc/hostcore/policy.yaml, line 1" in await error_of(client, "wipe")
        await eventually(lambda: not upstreams())
    starts = tracker.count("start")
    for python in pythons:
        refused = run(python, "tools", "call", "wipe")
        assert refused.returncode == 1
        assert "denied by the policy /etc/hostcore/policy.yaml" in " ".join(refused.stderr.split())
        listed = json.loads(run(python, "tools", "--format", "json").stdout)
        assert not [tool for tool in listed if tool["name"].startswith(("wipe", "tracker"))]
    assert tracker.count("start") == starts == 1
    assert not os.path.exists("/etc/hostcore/policy.yaml")
