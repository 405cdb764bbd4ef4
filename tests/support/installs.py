"""Repositories and folders to install."""

import json
import subprocess
import sys

from support import need
from support.mcp_servers import FAKE

SCHEMA = "https://agent-plugins.org/schemas/1.0.0/plugin.schema.json"


def skill(name, body="Do it."):
    return f"---\nname: {name}\ndescription: About {name}.\n---\n{body}\n"


def fake_server(sandbox, **keys):
    """The fields of a server that runs the plugin's own copy of the fake, its `server.py`."""
    options = json.dumps({"log": str(sandbox.root / "fake.log")})
    args = ["-IS", "${PLUGIN_ROOT}/server.py", options]
    return {"command": sys.executable, "args": args, **keys}


def agent_plugin(name, **servers):
    return {
        "plugin.json": {"$schema": SCHEMA, "name": name},
        "mcp.json": {"mcpServers": servers},
        "server.py": FAKE.read_text(),
    }


class Folder:
    """A folder under the sandbox's `sources/`. A file's content is text, or data for JSON."""

    def __init__(self, sandbox, name, files):
        self.path = sandbox.root / "sources" / name
        self.url = f"file://{self.path}"
        self.path.mkdir(parents=True)
        self.write(files)

    def __str__(self):
        return str(self.path)

    def write(self, files):
        for path, content in files.items():
            (file := self.path / path).parent.mkdir(parents=True, exist_ok=True)
            file.write_text(content if isinstance(content, str) else json.dumps(content))

    def git(self, *words, given=None):
        who = ("-c", "user.name=A", "-c", "user.email=a@example.com")
        command = [need("git"), "-C", self.path, *who, *words]
        done = subprocess.run(command, input=given, capture_output=True, text=True, check=True)
        return done.stdout.strip()

    def commit(self, files=None):
        self.write(files or {})
        if not (self.path / ".git").exists():
            self.git("init", "-b", "main")
        self.git("add", "-A")
        self.git("commit", "-m", "Change")
        return self.git("rev-parse", "HEAD")


def install(sandbox, source, *words):
    return sandbox.json("install", str(source), *words, "--yes")


def origins(found):
    return {name: each.source for name, each in found.items()}


def bodies(sandbox):
    with sandbox.open_sync() as env:
        return {name: each.body for name, each in env.skills().items()}
