"""Release 0.1.0, taken from git: what its own code writes opens here, and its examples run."""

import io
import json
import os
import shutil
import subprocess
import tomllib
import zipfile
from pathlib import Path

import pytest

from support.chat import OpenAIChat, calls
from support.mcp_servers import Fake

RELEASE = "336dac1"
ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.xdist_group("upgrade")

WRITER = """
import json, sys
import hostcore

url, server = json.loads(sys.argv[1])
definition = {
    "name": "greet",
    "description": "Greet someone.",
    "input_schema": {"type": "object", "properties": {"name": {"type": "string"}}},
    "steps": [{"tool": "hello", "input": {"name": "$input.name"}}],
    "tests": [{"input": {"name": "Ada"}, "output": "Hello, Ada."}],
}
with hostcore.Env.open_sync(".") as env:
    env.settings_store.set("editor.theme", "dark", scope="user")
    env.settings_store.set("editor.ruler", 100, scope="project")
    env.settings_store.set("editor.font", "Menlo", scope="local")
    env.settings["mcp"]["fake"] = server
    env.login("work", provider="openai", url=url, token="sample-key", scope="user")
    env.connection("work/house-7b")
    env.forge.register(definition, tier="shared")
    env.tool_call("greet", {"name": "Bo"})
    used = env.models()["work/house-7b"].last_used
    print(json.dumps([hostcore.__file__, used, sorted(env.tools()), sorted(env.skills())]))
"""


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    """A folder with the release's files."""
    if not shutil.which("git"):
        pytest.skip("git is not installed")
    parts = ("pyproject.toml", "hostcore", "hookspecs", "plugins", "examples", "tests/stored")
    command = ["git", "-c", "core.autocrlf=false", "archive", "--format=zip", "-0", RELEASE, *parts]
    archive = subprocess.run(command, cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"this copy has no git history with {RELEASE}: {archive.stderr.decode()}")
    folder = tmp_path_factory.mktemp("release")
    zipfile.ZipFile(io.BytesIO(archive.stdout)).extractall(folder)
    return folder


def install(project, site):
    """Write into `site` the metadata that pip would, for the `pyproject.toml` in `project`."""
    declared = tomllib.loads((project / "pyproject.toml").read_text("utf-8"))["project"]
    info = site / f"{declared['name'].replace('-', '_')}-0.1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text(f"Name: {declared['name']}\nVersion: 0.1.0\n")
    sections = (
        f"[{group}]\n" + "".join(f"{name} = {target}\n" for name, target in points.items())
        for group, points in declared["entry-points"].items()
    )
    (info / "entry_points.txt").write_text("".join(sections))


@pytest.fixture
def server():
    server = OpenAIChat(calls(read_file={"path": "notes.md"}), "All done.")
    yield server
    server.stop()


def test_no_released_sample_has_changed(release):
    released = [file for file in (release / "tests/stored/samples").rglob("*") if file.is_file()]
    assert released
    for file in released:
        assert (ROOT / file.relative_to(release)).read_text("utf-8") == file.read_text("utf-8")


def test_what_it_writes_opens_whole_despite_its_caches(sandbox, release, fake_server):
    folders = [release, release / "hookspecs", release / "plugins", sandbox.root / "metadata"]
    pytest.importorskip("yaml", reason="the release needs PyYAML")
    folders[-1].mkdir()
    install(release, folders[-1])
    hello = "from hostcore import tool\n@tool\ndef hello(name: str): return f'Hello, {name}.'"
    sandbox.write("user/tools/hello.py", hello)
    sandbox.write("user/skills/review/SKILL.md", "---\ndescription: Review.\n---\nRead it.\n")
    vendor = fake_server(lambda _: (200, {"data": [{"id": "house-7b"}]}))
    variables = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, folders))}
    given = json.dumps([vendor.url, Fake(sandbox).entry()])
    written = sandbox.python("-c", WRITER, given, env=variables)
    assert written.returncode == 0, written.stderr
    package, last_used, tools, skills = json.loads(written.stdout)
    assert Path(package).is_relative_to(release) and {"greet", "fake__echo"} <= set(tools)

    with sandbox.open_sync() as env:
        env.models_ready()
        assert env.settings["editor"] == {"theme": "dark", "ruler": 100, "font": "Menlo"}
        assert env.models()["work/house-7b"].last_used == last_used
        assert env.connection("work/house-7b").key == "sample-key"
        assert set(tools) <= set(env.tools()) and sorted(env.skills()) == skills
        assert env.forge.usage("greet")[:2] == (1, 1)
        assert env.tool_call("greet", {"name": "Cy"}) == "Hello, Cy."
        assert not env.problems


def test_its_examples_pass_their_own_tests(sandbox, release):
    examples = release / "examples"
    sources = os.pathsep.join(map(str, examples.glob("*/src")))
    result = sandbox.python(
        *("-m", "pytest", "-q", "-c", str(examples / "overlay/pyproject.toml"), str(examples)),
        # It expects a list price at a fake URL. The changelog says that those no longer hold there.
        *("-k", "not test_what_cohere_says_of_a_model_is_read"),
        env={**os.environ, "PYTHONPATH": sources, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
    )
    assert result.returncode == 0 and "28 passed" in result.stdout, result.stdout + result.stderr


def test_its_example_programs_run_with_its_example_plugins_installed(sandbox, release, server):
    for name in ("overlay", "provider", "workspace"):
        shutil.copytree(release / "examples" / name / "src", sandbox.site, dirs_exist_ok=True)
        install(release / "examples" / name, sandbox.site)
    sandbox.write("user/settings.yaml", json.dumps({"providers": {"ai": server.endpoint()}}))
    sandbox.write("project/notes.md", "hello there\n")
    states = {row["name"]: row["status"] for row in sandbox.json("plugins")}
    assert [states[name] for name in ("acme", "cohere", "workspace")] == ["active"] * 3

    embedded = sandbox.python(str(release / "examples/embed.py"))
    assert "word_count: 4" in embedded.stdout and not embedded.stderr, embedded.stderr
    assert all(name in embedded.stdout for name in ("ai/m", "commit-messages", "list_files"))

    looped = sandbox.python(str(release / "examples/openai_loop.py"), "Read my notes.", "ai/m")
    assert looped.stdout == "All done.\n", looped.stderr
    assert server.seen[1].results == ["1: hello there"]
    assert "Never put credentials" in server.seen[0].system
