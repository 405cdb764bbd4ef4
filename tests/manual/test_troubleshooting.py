"""The messages that the troubleshooting page quotes are those that hostcore gives."""

import json
import re
import sys

from support import free_port
from support.chat import OpenAIChat, calls
from support.manual import PAGES, blocks

# The guides' and the policy page's examples show these; an extra cannot be missing here.
ELSEWHERE = ("is denied by the rule", "is not allowed by the policy", "needs hostcore's")
WAIT = """
import asyncio
from hostcore import tool

@tool
async def wait() -> None:
    "Wait."
    await asyncio.sleep(60)
"""


def test_each_quoted_message_is_given(sandbox, fake_server, monkeypatch, request):
    said = []

    def run(*arguments, settings=None):
        if settings:
            sandbox.write("user/settings.yaml", settings)
        # In a session of its own, `ask` has no terminal to ask on.
        result = sandbox.run(*arguments, start_new_session=True)
        said.append(result.stdout + result.stderr)

    run("tools", settings="model: a/b\n  detect: false")
    run("tools", settings="detect: maybe")
    run("mcp", settings="mcpServers: {docs: {command: docs-server}}")
    run("policy", "check", str(sandbox.write("policy.yaml", "rule: []")))
    run("ask", "Hi")

    for name in ("maths", "sums"):
        sandbox.write(f"user/tools/{name}.py", blocks("guide-user", "python")[0])
    sandbox.write("user/tools/wait.py", WAIT)
    sandbox.write("user/tools/web.py", "import nothing")
    for call in ("ad", "add {a:1}", "add", "wait --safe", "wait --timeout 0.3"):
        run("tools", "call", *call.split())

    chat = OpenAIChat(calls(wait={}))
    request.addfinalizer(chat.stop)
    endpoint = json.dumps({"providers": {"work": chat.endpoint()}})
    run("ask", "Hi", "-m", "work/x", settings=endpoint)
    run("ask", "Hi", "-m", "work/m")

    locked = fake_server(lambda _: (401, {}, {"WWW-Authenticate": "Bearer"})).url
    urls = {"locked": locked, "down": f"http://127.0.0.1:{free_port()}"}
    providers = {
        name: {"provider": "openai", "url": url, "auth": "k"} for name, url in urls.items()
    }
    run("models", "--refresh", settings=json.dumps({"providers": providers}))

    servers = {
        "docs": {"command": "docs-server"},
        "keyless": {"command": sys.executable, "env": {"KEY": "${TRACKER_KEY}"}},
        "crash": {"command": sys.executable, "args": ["-c", "exit(1)"]},
        "slow": {"command": "sleep", "args": ["60"], "start_timeout": 1},
        "tracker": {"url": locked},
    }
    sandbox.write("project/.mcp.json", '{"mcpServers": {"theirs": {"command": "theirs"}}}')
    run("tools", settings=json.dumps({"mcp": servers}))

    sandbox.write("user/plugins/guard.py", "import nothing\ndef hostcore_tool_check(): ...")
    run("tools", "call", "add", '{"a": 1, "b": 2}', settings="{}")
    monkeypatch.setenv("HOSTCORE_POLICY", str(sandbox.write("policy.yaml", "locked: {model: a/b}")))
    run("config", "set", "model", "c/d")

    cells = re.findall(r"(?m)^\| (`.*?`) \|", PAGES["troubleshooting"])
    quoted = [text for cell in cells for text in re.findall("`(.*?)`", cell)]
    everything = "\n".join(said)
    assert len(quoted) > 20
    assert [q for q in quoted if q not in everything and not q.startswith(ELSEWHERE)] == [], said
