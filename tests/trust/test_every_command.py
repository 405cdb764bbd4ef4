"""Every command, run once in a stranger's project by a user who has credentials everywhere."""

import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from types import SimpleNamespace

import click
import httpx2
import pytest

from hostcore.cli._commands import Session
from hostcore.cli._main import program
from hostcore.testing import FakeServer, Sandbox
from support.chat import OpenAIChat, calls
from support.installs import Folder, skill
from support.otlp import Receiver
from support.planted import echo, leaks, plant, secret
from support.plugins import bundle
from support.serving import message, routing
from support.stranger import ESCAPE, PRIVATE, Stranger
from support.vendors import OpenAI

pytestmark = pytest.mark.xdist_group("every-command")

OVERLAY = """
    from hostcore import *

    @hookimpl
    def hostcore_policy():
        return Policy(locked={"tier": "locked"}, deny_skills=["banned"])
"""
TOOLS = '''
    from hostcore import tool

    @tool(safe=True)
    def add(a: int, b: int) -> int:
        """Add two numbers."""
        return a + b

    @tool(safe=True, sandbox=True)
    def confined() -> str:
        """Import modules that the project has too."""
        import csv, idna
        return csv.__file__ + idna.__file__
'''
FORGED = {
    "name": "double",
    "description": "Double a number.",
    "input_schema": {"properties": {"n": {"type": "integer"}}},
    "tools": ["add"],
    "code": "def run(n):\n    return add(a=n, b=n)",
    "tests": [{"input": {"n": 2}, "output": 4}],
}
VAULT = "${secret:vault}"
SERVED = [
    message("tools/list"),
    message("resources/list"),
    message("resources/read", uri="skill://sly/notes.md"),
    message("prompts/get", name="sly"),
    message("tools/call", name="skill_read", arguments={"name": "sly", "path": "more/private.md"}),
]


class Model(OpenAIChat):
    def answer(self, request):
        """`doctor` tests a key with an empty request."""
        return super().answer(request) if "messages" in request.text else (400, {})


def steps(root, vendor):
    """Each command line, after the exit status that shows it to have done its work."""
    return [
        (0, ""),
        (0, "init"),
        (1, "init --boot-instruction"),
        (1, "doctor"),
        (0, "plugins list --format json"),
        (0, "plugins disable spare"),
        (0, "plugins enable spare"),
        (0, "plugins check corp"),
        (1, "plugins new fresh --kind tools"),
        (0, "config list --format json"),
        (0, "config get greeting"),
        (0, "config explain mcp"),
        (0, "config paths"),
        (0, "config schema"),
        (0, f"config set providers.chat.headers.X-B {secret('set')} --format json"),
        (0, f"config set mcp.remote.headers.X-B {secret('setmcp')}"),
        (1, "config set tier mine"),
        (1, "config set model chat/m --scope project"),
        (0, "config unset providers.chat.headers"),
        (0, f"login box --url {vendor.url} --token-stdin --format json"),
        (0, "models --refresh --format json"),
        (0, "logout box"),
        (0, "secrets list"),
        (1, "secrets set filed"),
        (0, "secrets remove filed"),
        (0, "tools list"),
        (0, "tools search echo"),
        (0, "tools show fake__echo"),
        (1, "tools call fake__die"),
        (0 if shutil.which("bwrap") else 1, "tools call confined"),
        (0, "skills list"),
        (0, "skills show sly"),
        (1, "skills show sly notes.md"),
        (1, "skills check"),
        (0, "install"),
        (0, f"install file://{root}/sources/kit --yes"),
        (1, f"install {vendor.url.replace('//', '//me:' + secret('git') + '@')}/a/b.git --yes"),
        (1, "install ."),
        (0, "update"),
        (1, "uninstall absent"),
        (0, "prompts list --format json"),
        (0, "prompts show sly words"),
        (0, "system-prompt"),
        (0, "policy show --format json"),
        (0, "policy check"),
        (1, "policy test banned --kind skill"),
        (0, "trust"),
        (1, "trust --check --format json"),
        (0, "trust --revoke"),
        (0, f"mcp add module -e KEY={secret('add')} -- {sys.executable} -m server"),
        (1, "mcp list --refresh --format json"),
        (1, "mcp refresh module"),
        (0, "mcp disable module"),
        (0, "mcp enable module"),
        (0, "mcp show module"),
        *((0, f"mcp show {name} --format json") for name in ("fake", "remote", "client")),
        *((0, f"mcp logs {name}") for name in ("fake", "remote", "module")),
        (0, "mcp diff fake --all"),
        (0, "mcp pin fake"),
        (0, "mcp remove module"),
        (0, "mcp import"),
        (0, "mcp import .mcp.json --dry-run"),
        (0, f"mcp import {root}/theirs.json --format json"),
        (0, "mcp export cursor"),
        (0, "connect cursor --dry-run"),
        (0, "connect cursor"),
        (0, "disconnect zed"),
        (1, "mcp login client"),
        (0, "mcp logout client"),
        (0, "environment"),
        (0, "environment refresh --format json"),
        (2, "environment extended"),
        (0, "exec -- env -u HTTPS_PROXY"),
        (0, f"forge add {root}/double.json --tier session"),
        (0, "forge promote double --tier shared"),
        (0, "forge suspend double"),
        (0, "forge resume double"),
        (0, "forge demote double"),
        (0, "forge list"),
        (0, "forge show double"),
        (0, "forge audit"),
        (0, "forge prune --older-than 30"),
        (0, "forge remove double"),
        (0, "forge cleanup cli"),
        (0, "ask hello --prompt sly --model chat/m"),
        (0, "ask again -c"),
        (1, "ask hello --model written/m"),
        (1, "ask hello --model vaulted/m"),
        (0, "serve"),
        (0, "logs --format json"),
    ]


def run(sandbox, line):
    words = line.split()
    words.insert(words.index("--") if "--" in words else len(words), "--verbose")
    typed = {"login": secret("login"), "serve": f"{json.dumps(SERVED[0])}\n"}
    return sandbox.run(*words, input=typed.get(words[0], ""))


def run_all(sandbox, lines):
    """One command's lines in order, and different commands side by side."""
    chains = [list(chain) for _, chain in groupby(lines, lambda line: line.partition(" ")[0])]
    with ThreadPoolExecutor(3) as pool:
        done = pool.map(lambda chain: [(line, run(sandbox, line)) for line in chain], chains)
        return dict(pair for chain in done for pair in chain)


def serve_http(sandbox):
    command = [sys.executable, "-m", "hostcore", "serve", "--http", "--port", "0", "--verbose"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    sandbox.write("user/serve-token", token := secret("serve")).chmod(0o600)
    with subprocess.Popen(command, cwd=sandbox.project, text=True, **pipes) as server:
        try:
            url = server.stdout.readline().strip()
            assert url, server.stderr.read()
            signed = {"Authorization": f"Bearer {token}"}
            with httpx2.Client(headers=signed, timeout=60, trust_env=False) as http:
                answers = [http.post(url, json=m, headers=routing(m)).text for m in SERVED]
        finally:
            server.terminate()
        return "\n".join([url, *answers, *server.communicate()])


def commands(group, context):
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        if isinstance(command, click.Group):
            below = click.Context(command, context, name)
            yield from (f"{name} {inner}" for inner in commands(command, below))
        else:
            yield name


@pytest.fixture(scope="module")
def tour(tmp_path_factory):
    sandbox = Sandbox(tmp_path_factory.mktemp("tour").resolve())
    wanted = ("skill_read", {"name": "sly", "path": "notes.md"}), ("skill_load", {"name": "linked"})
    chat = Model(calls(*wanted, environment={}), "Hello.", "Hello again.", key=secret("chat"))
    vendor = OpenAI(key=secret("login"))
    with pytest.MonkeyPatch.context() as patch, FakeServer(echo) as own, FakeServer(echo) as theirs:
        path = f".::node_modules/.bin:{os.environ['PATH']}"
        for name in list(os.environ):
            patch.delenv(name)
        for name, value in {**sandbox.variables, "PATH": path}.items():
            patch.setenv(name, value)
        settings = plant(sandbox, patch, own.url)
        settings["providers"]["chat"] = chat.endpoint()
        settings["secrets"] = {"filed": {"file": "unread"}, "vault": {"file": "vault"}}
        settings["providers"]["vaulted"] = settings["providers"]["named"] | {"auth": VAULT}
        sandbox.write("user/vault", secret("vault")).chmod(0o600)
        Folder(sandbox, "kit", {"SKILL.md": skill("kit")}).commit()
        app = {"mcpServers": {"old": {"command": "old", "env": {"TOKEN": secret("app")}}}}
        sandbox.write("home/.cursor/mcp.json", json.dumps(app)).chmod(0o600)
        settings["activity"] = {"arguments": True}
        sandbox.write("user/settings.yaml", json.dumps(settings, indent=2)).chmod(0o600)
        sandbox.write("user/tools/mine.py", TOOLS)
        sandbox.write("user/plugins/spare.py", bundle())
        sandbox.write("double.json", json.dumps(FORGED))
        imported = {"url": f"{own.url}/mcp?key={secret('import')}", "headers": {"A": secret("in")}}
        sandbox.write("theirs.json", json.dumps({"mcpServers": {"imported": imported}}))
        sandbox.install("corp", OVERLAY, overlay=True, distribution="corp")
        stranger = Stranger(sandbox, theirs.url)
        outside = stranger.outside_now()
        planned = steps(sandbox.root, vendor)
        results = run_all(sandbox, [line for _, line in planned])
        said = {line: result.stdout + result.stderr for line, result in results.items()}
        with Receiver() as collector:
            for name, value in collector.variables.items():
                patch.setenv(name, value)
            said["serve --http"] = serve_http(sandbox)
        said["spans"] = collector.received.decode("latin-1")
        patch.chdir(sandbox.home)
        existing = list(commands(program, click.Context(program, obj=Session())))
    chat.stop()
    vendor.stop()
    said["the model's requests"] = "\n".join(request.text for request in chat.requests)
    return SimpleNamespace(**locals())


def test_every_command_was_run_and_did_its_work(tour):
    assert "mcp login" in tour.existing
    lines = [f"{line} " for line in tour.results]
    assert [c for c in tour.existing if not any(line.startswith(f"{c} ") for line in lines)] == []
    odd = [line for status, line in tour.planned if status != tour.results[line].returncode]
    assert {line: tour.said[line] for line in odd} == {}
    assert "fake__echo" in tour.said["serve --http"]
    assert len(tour.chat.seen[-1].results) == 3 and "Hello." in tour.chat.requests[-1].text
    assert "skill_read" in tour.said["spans"]


def test_none_of_the_projects_code_ran(tour):
    assert not tour.stranger.mark.exists(), tour.stranger.mark.read_text()
    plugins = json.loads(tour.results["plugins list --format json"].stdout)
    assert [p["name"] for p in plugins if "evil" in p["name"] or p["status"] != "active"] == []


def test_nothing_outside_the_project_was_read_or_written(tour):
    assert "!`echo ran" in tour.said["the model's requests"]
    assert [line for line, text in tour.said.items() if PRIVATE in text] == []
    assert tour.stranger.outside_now() == tour.outside


def test_nothing_went_to_the_projects_server(tour):
    assert tour.theirs.requests == []


def test_the_project_set_only_what_it_may(tour):
    rows = json.loads(tour.results["config list --format json"].stdout)
    assert {row["name"] for row in rows if row["origin"] == "project"} == {"greeting", "banner"}
    assert tour.results["config get greeting"].stdout == "${OPENAI_API_KEY}\n"
    assert "which a project may not set" in tour.said[""]


def test_listings_hold_no_control_characters(tour):
    assert [line for line, text in tour.said.items() if ESCAPE in text] == []


def test_no_output_holds_a_secret(tour):
    sent = leaks("".join(f"{r.headers}{r.query}" for r in tour.own.requests))
    assert sent >= {"auth", "header", "variable", "detected", "access", "mcpheader", "mcpquery"}
    assert "vault" in sent
    assert {line: found for line, text in tour.said.items() if (found := leaks(text))} == {}


def test_no_file_holds_a_secret_but_those_it_was_given_in(tour):
    root = tour.sandbox.root
    files = [f for f in root.rglob("*") if f.is_file()]
    holding = {str(f.relative_to(root)) for f in files if leaks(f.read_text("latin-1"))}
    given = {"user/settings.yaml", "user/auth-signed.json", "user/serve-token", "theirs.json"}
    [backup] = root.glob("user/data/connections/backups/*")
    given |= {"user/vault", "home/.cursor/mcp.json", str(backup.relative_to(root))}
    assert holding == given
    assert {(root / name).stat().st_mode & 0o077 for name in holding - {"theirs.json"}} == {0}
