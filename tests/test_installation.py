"""hostcore and its examples, installed as a user would, outside the checkout."""

import json
import os
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from support import need
from support.plugins import by_name

CHECKOUT = Path(__file__).parents[1]
EXAMPLES = ("provider", "workspace", "overlay", "audit")
# Taken before a sandbox clears them: pip needs this machine's way to its packages.
PIP_VARIABLES = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

pytestmark = pytest.mark.xdist_group("installation")


def run(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def pip(venv, *arguments):
    return run(venv / "bin/python", "-m", "pip", *arguments, env=PIP_VARIABLES, cwd=venv)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    copy = tmp_path_factory.mktemp("source") / "hostcore"
    shutil.copytree(CHECKOUT, copy, ignore=shutil.ignore_patterns(".*", "__pycache__"))
    return copy


@pytest.fixture(scope="module")
def venv(tmp_path_factory, source):
    folder = tmp_path_factory.mktemp("venv")
    run(sys.executable, "-m", "venv", folder)
    projects = [source, *(source / "examples" / name for name in EXAMPLES)]
    pip(folder, "wheel", "--no-deps", "--wheel-dir", "wheels", *projects)
    pip(folder, "install", "--no-compile", *(folder / "wheels").iterdir())
    return folder


class Models(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200 if self.path.startswith("/v1/models") else 404)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(b'{"data": [{"id": "small"}, {"id": "large-preview"}]}')


@pytest.fixture
def server():
    with HTTPServer(("127.0.0.1", 0), Models) as httpd:
        threading.Thread(target=httpd.serve_forever, args=[0.05]).start()
        yield f"http://127.0.0.1:{httpd.server_port}/v1"
        httpd.shutdown()


PROGRAM = """
import asyncio

from hostcore import Env, HostcoreError, ToolContext, tool


@tool(safe=True)
def double(n: int, context: ToolContext) -> int:
    return 2 * n


async def main() -> None:
    async with Env.open(".") as env:
        await env.models_ready()
        names: list[str] = [*env.models(), *env.skills(), *env.prompts(), *await env.tools()]
        assert {"local/small", "explore-project", "review", "search"} <= set(names)
        env.settings["editor"] = {"theme": "dark"}
        await env.settings_flush()
        print(await env.tool_call("search", {"text": "needle"}))


asyncio.run(main())
with Env.open_sync(".") as env:
    try:
        description: str = env.tools()["search"].description
        print(env.tool_call("search", {"text": "needle"}), env.folder.name)
    except HostcoreError as error:
        print(error)
"""


def check_the_main_job(sandbox, venv, server):
    def hostcore(*arguments):
        command = (venv / "bin/hostcore", *arguments, "--format", "json")
        return json.loads(run(*command, cwd=sandbox.project))

    sandbox.write("project/notes.txt", "hay\nneedle\n")
    hostcore("config", "set", "providers.local", f"{{provider: openai, url: '{server}'}}")
    overview = hostcore()
    assert overview["models"] == ["local/small"]
    assert len(overview["plugins"]) == 4 and overview["notes"] == []
    assert by_name(hostcore("tools"))["search"]["origin"] == "workspace"
    assert {"explore-project", "commit-messages"} <= set(by_name(hostcore("skills")))
    assert {"explain", "review"} <= set(by_name(hostcore("prompts")))
    assert list(by_name(hostcore("models"))) == ["local/small"]
    assert by_name(hostcore("config"))["workspace.max_results"]["origin"] == "overlay acme"
    assert hostcore("tools", "call", "search", '{"text": "needle"}') == "notes.txt:2: needle"
    output = run(venv / "bin/python", "-c", PROGRAM, cwd=sandbox.project)
    assert output == "notes.txt:2: needle\nnotes.txt:2: needle project\n"
    assert "word_count: 4" in run(
        venv / "bin/python", CHECKOUT / "examples/embed.py", sandbox.project
    )


def test_from_wheels(sandbox, venv, server):
    check_the_main_job(sandbox, venv, server)
    [site] = venv.glob("lib/*/site-packages")
    assert not {"plugins", "hookspecs", "tests", "examples"} & set(os.listdir(site))


def test_a_users_program_is_type_checked(sandbox, venv):
    sandbox.write("project/good.py", PROGRAM)
    wrong = PROGRAM.replace("env.skills()", "env.skils()").replace("env.tools()[", "env.tols()[")
    sandbox.write("project/bad.py", wrong)
    mypy = ["-m", "mypy", "--strict", "--python-executable", str(venv / "bin/python")]
    result = sandbox.python(*mypy, "good.py")
    assert result.returncode == 0, result.stdout + result.stderr
    report = sandbox.python(*mypy, "bad.py").stdout
    assert '"Env" has no attribute "skils"' in report
    assert '"SyncEnv" has no attribute "tols"' in report


def test_from_a_git_url(sandbox, venv, server, source):
    git = (need("git"), "-c", "user.name=Test", "-c", "user.email=test@example.com")
    for step in (["init"], ["add", "."], ["commit", "--message", "All"]):
        run(*git, *step, cwd=source)
    wheels = [wheel.name.partition("-")[0] for wheel in (venv / "wheels").iterdir()]
    pip(venv, "uninstall", "--yes", *wheels)
    assert not (venv / "bin/hostcore").exists()
    url = f"git+{source.as_uri()}"
    pip(venv, "install", url, *(f"{url}#subdirectory=examples/{name}" for name in EXAMPLES))
    check_the_main_job(sandbox, venv, server)
