"""Runs the real Claude Code or Codex with a stand-in model, which looks for a tool and calls it.

    unshare -rn python driven_apps.py APP QUERY

It refuses to run where there is any network but loopback.
"""

import json
import os
import re
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

APP, QUERY = sys.argv[1:]
requests = []


def next_step(tools, results):
    """What a model that knows only QUERY does: a tool and its arguments, or its last words."""
    if not results:  # hostcore's search if it is served, or else Claude Code's own.
        return "tool_search" if "tool_search" in tools else "ToolSearch", {"query": QUERY}
    if results[1:] or not (best := re.search(r"\w*depot__\w+", results[0])):
        return None, results[-1]
    arguments = {"text": "crate 7"}
    if best[0] in tools:
        return best[0], arguments
    return "tool_call", {"name": best[0], "arguments": arguments}


def anthropic(body):
    blocks = [b for m in body["messages"] if isinstance(m["content"], list) for b in m["content"]]
    results = [json.dumps(b["content"]) for b in blocks if b["type"] == "tool_result"]
    name, given = next_step([tool["name"] for tool in body.get("tools", ())], results)
    block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": given}
    if name:
        block = {"type": "tool_use", "id": f"toolu_{len(results)}", "name": name, "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(given)}
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": f"msg_{len(requests)}", "type": "message", "role": "assistant", "content": []}
    stop = {"stop_reason": "tool_use" if name else "end_turn"}
    return [
        {"type": "message_start", "message": {**message, "model": body["model"], "usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": stop, "usage": usage},
        {"type": "message_stop"},
    ]


def openai(body):
    results = [
        json.dumps(i["output"]) for i in body["input"] if i.get("type") == "function_call_output"
    ]
    spaces = {
        tool["name"]: group["name"] if "tools" in group else None
        for group in body.get("tools", ())
        for tool in group.get("tools", [group])
        if "name" in tool
    }
    name, given = next_step(spaces, results)
    item = {
        "type": "message",
        "role": "assistant",
        "content": [{"type": "output_text", "text": given}],
    }
    if name:
        item = {"type": "function_call", "call_id": f"call_{len(results)}", "name": name}
        item |= {"namespace": spaces[name], "arguments": json.dumps(given)}
    response = {"id": f"resp_{len(requests)}"}
    return [
        {"type": "response.created", "response": response},
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": response},
    ]


class Model(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        reply = {"/v1/messages": anthropic, "/v1/responses": openai}.get(self.path.split("?")[0])
        if not reply:
            return self.send_error(404)
        requests.append(body)
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for event in reply(body):
            self.wfile.write(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode())
        return None

    def log_message(self, *_):
        pass


assert [name for _, name in socket.if_nameindex()] == ["lo"], "there is a network"
subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
server = ThreadingHTTPServer(("127.0.0.1", 0), Model)
threading.Thread(target=server.serve_forever, daemon=True).start()
url = f"http://127.0.0.1:{server.server_port}"
provider = f'{{name = "stand-in", base_url = "{url}/v1", wire_api = "responses"}}'
command = {
    "claude-code": ["claude", "-p", QUERY, "--allowedTools", "mcp__hostcore"],
    "codex": [
        *("codex", "exec", "--skip-git-repo-check", "-m", "stand-in"),
        *("-c", f"model_providers.local={provider}", "-c", 'model_provider="local"'),
        *("-c", 'mcp_servers.hostcore.default_tools_approval_mode="approve"', QUERY),
    ],
}[APP]
variables = {
    **{name: os.environ[name] for name in ("HOME", "PATH", "HOSTCORE_DETECT")},
    "ANTHROPIC_BASE_URL": url,
    "ANTHROPIC_API_KEY": "stand-in",
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
}
run = subprocess.run(
    command, env=variables, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=120
)
json.dump({"said": run.stdout, "log": run.stderr, "requests": requests}, sys.stdout)
