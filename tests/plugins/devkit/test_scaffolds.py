import json
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from support.plugins import by_name

CHECKOUT = Path(__file__).parents[3]
KINDS = {"provider": "hostcore-acme", "tools": "acme-tools", "overlay": "Acme_Rules"}
# Taken before a sandbox clears them: pip needs this machine's way to its packages.
PIP_VARIABLES = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}


def run(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_each_kind_installs_passes_its_tests_and_shows_in_the_catalog(sandbox, fake_server):
    venv, source = sandbox.root / "venv", sandbox.root / "source"
    shutil.copytree(CHECKOUT, source, ignore=shutil.ignore_patterns(".*", "__pycache__"))
    run(sys.executable, "-m", "venv", "--without-pip", venv)

    def install(*arguments):
        pip = (sys.executable, "-m", "pip", "--python", venv / "bin/python")
        run(*pip, "install", "--no-compile", *arguments, env=PIP_VARIABLES, cwd=sandbox.project)

    def hostcore(*arguments):
        command = (venv / "bin/hostcore", *arguments, "--format", "json")
        return json.loads(run(*command, cwd=sandbox.project))

    # The build tools go in once; pip would fetch them anew for each package.
    install(source, "hatchling", "editables")
    plugins = [hostcore("plugins", "new", name, "--kind", kind) for kind, name in KINDS.items()]
    packages = ("./hostcore-acme[test]", "./acme-tools[test]", "--editable", "./Acme_Rules[test]")
    install("--no-build-isolation", "--check-build-dependencies", *packages)
    for plugin in plugins:
        assert 'requires = ["hatchling' in Path(plugin["folder"], "pyproject.toml").read_text()
        assert ".gitignore" in plugin["files"]
        assert "passed" in run(venv / "bin/pytest", cwd=plugin["folder"])
        rows = hostcore("plugins", "check", plugin["name"])
        assert {row["level"] for row in rows if row["name"] != "import"} == {"ok"}

    assert by_name(hostcore("plugins"))["acme"]["contributions"] == {"provider": ["acme"]}
    server = fake_server(lambda _: (200, {"data": [{"id": "small"}]}))
    hostcore("config", "set", "providers.acme", f"{{url: '{server.url}', auth: a-key}}")
    assert list(by_name(hostcore("models"))) == ["acme/small"]
    assert hostcore("tools", "call", "acme_tools_top_words", '{"text": "b a b"}') == {"b": 2}
    assert {"acme-tools", "acme-rules"} <= by_name(hostcore("skills")).keys()
    assert hostcore("config", "get", "acme_rules.team") == "unassigned"


def test_no_scaffold_or_example_makes_pip_look_for_hostcore(sandbox):
    for kind, name in KINDS.items():
        sandbox.json("plugins", "new", name, "--kind", kind)
    files = [*sandbox.project.glob("*/pyproject.toml"), *CHECKOUT.glob("examples/*/pyproject.toml")]
    assert len(files) > len(KINDS)
    for file in files:
        data = tomllib.loads(file.read_text())
        extras = data["project"].get("optional-dependencies", {}).values()
        lists = [data["build-system"]["requires"], data["project"]["dependencies"], *extras]
        names = [Requirement(text).name.lower() for texts in lists for text in texts]
        assert not [name for name in names if name.startswith("hostcore")], file


@pytest.mark.parametrize("stem", ["z", "a-name-that-is-as-long-as-any-may-be-1-"])
def test_what_is_written_passes_ruff(sandbox, stem):
    for kind in KINDS:
        sandbox.json("plugins", "new", stem + kind[0], "--kind", kind)
    ruff = (sys.executable, "-m", "ruff")
    run(*ruff, "check", "--extend-select", "B,E,I,N,RUF,SIM,UP,W", cwd=sandbox.project)
    run(*ruff, "format", "--check", cwd=sandbox.project)


@pytest.mark.parametrize(
    ("name", "kind", "words"),
    [
        ("../out", "tools", "cannot name a package"),
        ("hostcore-3d", "tools", "cannot name a package"),
        ("a" * 41, "tools", "up to 40"),
        ("json", "tools", "a Python module"),
        ("hostcore-mcp", "tools", "a plugin"),
        ("hostcore-groq", "provider", "a provider"),
        ("model", "overlay", "a setting"),
        ("mine", "tools", "exists already"),
    ],
)
def test_a_name_that_would_not_work_is_refused(sandbox, name, kind, words):
    notes = sandbox.write("project/mine/README.md", "Mine.")
    result = sandbox.run("plugins", "new", name, "--kind", kind)
    assert result.returncode and words in result.stderr
    assert sorted(sandbox.project.rglob("*")) == [notes.parent, notes]
    assert notes.read_text() == "Mine."
