"""A built-in that is newer than the first release leaves its name to a plugin that has it."""

import pytest

from support.activity import written
from support.plugins import bundle, by_name

LOGS = """
import click
from hostcore import hookimpl

@hookimpl
def hostcore_commands():
    return [click.Command("logs", help="Mine.", callback=lambda: print("mine"))]
"""


@pytest.mark.parametrize("name", ["activity", "config", "uses"])
@pytest.mark.parametrize("root", ["user", "package", "overlay"])
def test_both_plugins_work(sandbox, name, root):
    if root == "user":
        sandbox.write(f"user/plugins/{name}.py", bundle())
    else:
        sandbox.install(name, bundle(), overlay=root == "overlay", distribution="theirs")
    plugins = by_name(sandbox.json("plugins"))
    assert (plugins[name]["status"], plugins[f"hostcore-{name}"]["status"]) == ("active", "active")
    assert sandbox.json("tools", "call", "search") == "found"
    assert sandbox.json("config", "get", "plugin_dirs") == []
    assert len(written(sandbox)) == 1


def test_a_plugins_own_logs_command_stays(sandbox):
    sandbox.write("user/plugins/mine.py", LOGS)
    for _cold_and_warm in range(2):
        result = sandbox.run("logs")
        assert (result.stdout, result.stderr) == ("mine\n", "")
