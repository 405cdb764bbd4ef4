"""The manual's shell examples, run page by page as a reader would type them.

Each must succeed, unless it shows an error, and print what the page shows, if it shows anything.
"""

import json
import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
import tomllib

import pytest

from support import missing, need
from support.chat import OpenAIChat, calls
from support.manual import CHECKOUT, PAGES, Command, File, blocks, steps

# Their `hostcore` commands are parsed all the same, in test_commands.py.
NOT_RUN = {
    "asks a person, then a vendor": r"hostcore (mcp )?login(?!.*--token-stdin)",
    "needs the reader's own model": r"ENDPOINT/MODEL",
    "runs until it is stopped": r"hostcore serve .*--http|^uvicorn |serve-token",
    "is another maker's program": r"^(claude|codex) |fish_source",
    "sets up a Python environment": r"^python3 -m venv|^\. \S+/activate|^source \.ci",
    "installs hostcore itself": r"^uv tool install|^pip install '?\./hostcore|^sudo .*/opt/",
    "runs the tests or the benchmark": r"^(python )?tests/",
}
TUTORIALS = {"README", "bundles", "devkit", "fleet", "overlays", "policy", "testing"}
GUIDES = {page for page in PAGES if page.startswith("guide-")}
WITH_COMMANDS = [p for p in PAGES if any(isinstance(s, Command) for s in steps(PAGES[p]))]


def without_layout(text):
    """What a terminal and a pipe have in common: no table header, alignment or line breaks."""
    return " ".join(re.sub(r"\ANAME [A-Z ]+\n", "", text).split())


class Reader:
    def __init__(self, sandbox, shows_a_terminal=False):
        self.sandbox = sandbox
        self.shows_a_terminal = shows_a_terminal
        self.folder = sandbox.project
        self.stand_ins = {"/home/you/hostcore": str(sandbox.project)}
        self.launcher = []

    def save(self, path, text):
        for theirs, ours in self.stand_ins.items():
            text = text.replace(theirs, ours)
        if path.startswith("/"):
            assert path.startswith("/etc/"), path
            self._mount_etc()
        path = path.replace("~", "home").lstrip("/")
        is_ours = path.startswith(("user/", "project/", "home/", "etc/"))
        self.sandbox.write(path if is_ours else self.folder / path, text)

    def _mount_etc(self):
        """From now on, each command sees the sandbox's etc/ over /etc, in its own namespace."""
        (etc := self.sandbox.root / "etc").mkdir(exist_ok=True)
        mount = f'mount -t overlay overlay -o lowerdir={etc}:/etc /etc && exec "$@"'
        self.launcher = [need("unshare"), "--map-root-user", "--mount", "sh", "-c", mount, "sh"]
        if subprocess.run([*self.launcher, "true"], capture_output=True).returncode:
            missing("A user namespace")

    def program(self, name, script):
        self.sandbox.write(f"bin/{name}", f"#!/bin/sh\n{script}\n").chmod(0o755)

    def type(self, line, shown):
        for theirs, ours in self.stand_ins.items():
            line, shown = line.replace(theirs, ours), shown.replace(theirs, ours)
        results = [r for part in line.split("&&") if (r := self._run(part.strip()))]
        printed = "".join(result.stdout for result in results).strip()
        report = f"$ {line}\n{printed}"
        fails = shown.startswith(("error:", "deny:", "ask:"))
        assert any(result.returncode for result in results) == fails, report
        if self.shows_a_terminal:
            shown, printed = without_layout(shown), without_layout(printed)
        pattern = ".*".join(map(re.escape, (shown or "...").split("...")))
        assert not results or re.fullmatch(pattern, printed, re.DOTALL), report

    def _run(self, line):
        if any(re.search(pattern, line) for pattern in NOT_RUN.values()):
            return None
        if line.startswith("cd "):
            self.folder /= line.removeprefix("cd ")
        elif line.startswith("pip install"):
            self._install(shlex.split(line, comments=True)[2:])
        else:
            script = [
                *self.launcher,
                "bash",
                "-o",
                "pipefail",
                "-c",
                f"exec 2>&1 </dev/null\n{line}",
            ]
            return subprocess.run(
                script, cwd=self.folder, stdout=subprocess.PIPE, text=True, timeout=120
            )
        return None

    def _install(self, words):
        """What pip leaves of a plugin's folder. The scaffolds' own test has the real pip."""
        places = [word.partition("[")[0].rstrip("/") for word in words if word[0] != "-"]
        for place in places:
            files = list(self.folder.glob(f"{place}/pyproject.toml"))
            assert files, f"There is no package at {place}"
            for file in files:
                project = tomllib.loads(file.read_text())["project"]
                if project["name"] != "hostcore":
                    [(group, points)] = project["entry-points"].items()
                    [(name, package)] = points.items()
                    overlay = group != "hostcore"
                    made = self.sandbox.install(name, "", overlay=overlay, distribution=package)
                    shutil.rmtree(made)
                    made.symlink_to(file.parent / "src" / package)


def furnish(reader, page, servers, monkeypatch):
    """What a page that is no tutorial takes for granted."""
    reader.save("user/tools/calculator.py", blocks("tools", "python")[0])
    reader.save("triple.yaml", blocks("forge", "yaml")[0])
    theirs = {"mcpServers": {"docs": {"command": "docs-server", "disabled": True}}}
    reader.sandbox.write("home/.cursor/mcp.json", json.dumps(theirs))
    for name in ("npm", "make", "git"):
        reader.program(name, "echo app.py")
    if page in ("mcp", "pins"):
        reader.program("uvx", f"exec {need('mcp-server-time')}")
    if page == "models":
        endpoint = json.dumps(servers.chat.endpoint(models=["claude-sonnet-4-5"]))
        reader.sandbox.json("config", "set", "providers.anthropic", endpoint)
    reader.stand_ins["able NAME"] = "able forge"
    servers.chat.turns = [calls(add={"a": 2, "b": 3}), "It is 5."]
    if page == "agents":
        (reader.folder / "dog.jpg").write_bytes(b"\xff\xd8\xff")
        servers.chat.turns += ["10.", "Fine.", calls(final_result={"name": "Rex", "age": 3})]
    reader.stand_ins["https://llm.example.com/v1"] = servers.listing.url
    for name in ("KEY", "WORK_LLM_KEY"):
        monkeypatch.setenv(name, servers.listing.key)


def furnish_organisation(reader, request):
    """The policy page's git server and syslog."""
    schema = {"type": "object", "properties": {"branch": {"type": "string"}}}
    tools = reader.sandbox.write(
        "tools.json", json.dumps([{"name": "push", "inputSchema": schema}])
    )
    options = json.dumps({"log": str(reader.sandbox.root / "log"), "tools_file": str(tools)})
    fake = [sys.executable, str(CHECKOUT / "tests/support/mcp_fake.py"), options]
    reader.program("git-mcp", f"exec {shlex.join(fake)}")
    syslog = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    request.addfinalizer(syslog.close)
    syslog.bind(address := str(reader.sandbox.root / "syslog"))
    reader.stand_ins |= {"/opt/acme": str(reader.sandbox.root), "/dev/log": address}


def furnish_guide(reader, page, request):
    """The app, servers and model that the guides' readers have."""
    root = reader.sandbox.root
    if page == "guide-user":
        need("mcp-server-git"), need("mcp-server-time")
        reader.program("uvx", 'exec "$@"')
        codex = '[mcp_servers.git]\ncommand = "uvx"\nargs = ["mcp-server-git"]\n'
        reader.save("~/.codex/config.toml", codex)
        chat = OpenAIChat(calls(add={"a": 1234, "b": 4321}), "It is 5555.")
        request.addfinalizer(chat.stop)
        settings = {"providers": {"work": chat.endpoint()}}
        reader.save("~/.config/hostcore/settings.yaml", json.dumps(settings))
        reader.stand_ins["/home/you"] = str(reader.sandbox.home)
    if page == "guide-admin":
        reader.program("mcp-server-git", f"exec {need('mcp-server-git')}")
        install = "install -m 644 policy.yaml "
        reader.stand_ins["/opt/acme"] = str(root)
        reader.stand_ins[f"sudo {install}/etc"] = f"{install}{root}/etc"


@pytest.mark.parametrize("page", WITH_COMMANDS)
def test_a_page_works_as_written(sandbox, monkeypatch, request, fake_server, page):
    folders = (str(sandbox.root / "bin"), os.path.dirname(sys.executable))
    monkeypatch.setenv("PATH", os.pathsep.join(folders), prepend=os.pathsep)
    # An example that names a real host gets no further than this.
    dead_end = fake_server(lambda _: (502, {})).url
    for name in ("HTTP_PROXY", "HTTPS_PROXY"):
        monkeypatch.setenv(name, dead_end)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    reader = Reader(sandbox, shows_a_terminal=page in {"README", *GUIDES})
    if "examples/" in "".join(blocks(page, "(?:sh|console)")):
        shutil.copy(CHECKOUT / "pyproject.toml", sandbox.project)
        shutil.copytree(CHECKOUT / "examples", sandbox.project / "examples")
    if re.search("~/.config/hostcore/(tools|plugins)", PAGES[page]):
        monkeypatch.delenv("HOSTCORE_HOME")
    if page == "policy":
        furnish_organisation(reader, request)
    if page in GUIDES:
        furnish_guide(reader, page, request)
    elif page not in TUTORIALS:
        furnish(reader, page, request.getfixturevalue("furnished"), monkeypatch)
    for step in steps(PAGES[page]):
        if isinstance(step, File):
            reader.save(*step)
        else:
            reader.type(*step)
