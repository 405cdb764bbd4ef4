"""A small stdio MCP server that misbehaves on request. It needs no SDK, so it starts at once.

Its first argument is a JSON object of options. It notes each start, call and end in `log`.
"""

import json
import os
import subprocess
import sys
import threading
import time

sys.stdin.reconfigure(encoding="utf-8")
OPTIONS = json.loads(sys.argv[1])
OUTPUT = threading.Lock()
ANSWERS = {}
SLEEP = [sys.executable, "-IS", "-c", "import time; time.sleep(600)"]
NAMES = ["echo", "environment", "die", "sleep", "freeze", "junk", "chatty"]
NAMES += ["fail", "rich", "count", "ask", "grow", "child"]


def note(*words):
    with open(OPTIONS["log"], "a", encoding="utf-8") as log:
        print(*words, file=log)


def write(line):
    with OUTPUT:
        print(line, flush=True)


def send(**message):
    write(json.dumps({"jsonrpc": "2.0", **message}))


def text(value):
    return {"content": [{"type": "text", "text": value}]}


def tools():
    if file := OPTIONS.get("tools_file"):
        with open(file) as declarations:
            return json.load(declarations)
    schema = {"type": "object", "properties": {"text": {"type": "string"}}}
    return [
        {"name": name, "inputSchema": schema, "annotations": {"readOnlyHint": name == "echo"}}
        for name in OPTIONS.get("tools", NAMES)
    ]


def call(name, arguments, meta):
    note("call", name)
    match name:
        case "environment":
            return text(json.dumps({"env": dict(os.environ), "cwd": os.getcwd()}))
        case "die":
            print("out of luck", *sys.argv[2:], os.environ.get("SETTING"), file=sys.stderr)
            os._exit(3)
        case "sleep" | "freeze":
            print("thinking hard", file=sys.stderr, flush=True)
            time.sleep(arguments.get("seconds", 600))
        case "junk":
            write("<html>not json\x1b[2J")
            time.sleep(600)
        case "chatty":
            write("working...")
            time.sleep(arguments.get("seconds", 0))
        case "raw":
            for piece in arguments["pieces"]:
                os.write(1, bytes.fromhex(piece))
                time.sleep(0.001)
        case "say":
            print(arguments["text"], file=sys.stderr, flush=True)
        case "notices":
            line = json.dumps({"jsonrpc": "2.0", **arguments["notice"]})
            for _ in range(arguments["hundreds"]):
                write("\n".join([line] * 100))
        case "deaf":
            os.close(0)
        case "flood":
            write("x" * arguments["size"])
        case "arguments":
            return text(json.dumps(arguments))
        case "fail":
            return {**text(arguments.get("text", "no such row")), "isError": True}
        case "rich":
            image = {"type": "image", "data": "aGk=", "mimeType": "image/png"}
            return {"content": [image], "structuredContent": {"n": None}, "_meta": {"a": 1}}
        case "count":
            for done in (1, 2):
                params = {"progressToken": meta["progressToken"], "progress": done, "total": 2}
                send(method="notifications/progress", params=params)
            time.sleep(0.2)
        case "ask":
            fields = {"name": {"type": "string"}, "age": {"type": "integer", "default": 30}}
            params = {
                "message": "Who?",
                "requestedSchema": {"type": "object", "properties": fields},
            }
            send(id="question", method="elicitation/create", params=params)
            while "question" not in ANSWERS:
                time.sleep(0.01)
            return text(json.dumps(ANSWERS.pop("question")))
        case "grow":
            NAMES.append("grown")
            send(method="notifications/tools/list_changed")
        case "child":
            child = subprocess.Popen(SLEEP, start_new_session=True)
            return text(f"{os.getpid()} {child.pid}")
    return text(arguments.get("text", name))


def page(field, items, params):
    start, size = int(params.get("cursor", 0)), OPTIONS.get("page", 1000)
    cursor = "0" if OPTIONS.get("endless") else str(start + size)
    more = {"nextCursor": cursor} if start + size < len(items) else {}
    return {field: items[start : start + size], **more}


def answer(request):
    params = request.get("params", {})
    if line := params.get("arguments", {}).get("reply"):
        return write(line.replace("ID", json.dumps(request["id"])))
    if file := OPTIONS.get("results_file"):
        with open(file) as results:  # As text, which need not be sound JSON.
            if result := json.load(results).get(request["method"]):
                return write(f'{{"jsonrpc":"2.0","id":{request["id"]},"result":{result}}}')
    match request["method"]:
        case "initialize":
            result = {
                "protocolVersion": OPTIONS.get("protocol", "2025-11-25"),
                "capabilities": {"tools": {"listChanged": True}, "prompts": {}, "resources": {}},
                "serverInfo": {"name": "fake", "version": "1"},
            }
            if file := OPTIONS.get("instructions_file"):
                with open(file, encoding="utf-8") as said:
                    result["instructions"] = said.read()
        case "server/discover" if OPTIONS.get("probe") == "ignore":
            return None
        case "server/discover" if OPTIONS.get("probe") == "crash":
            print("unknown method", request["method"], file=sys.stderr)
            os._exit(1)
        case "ping":
            result = {}
        case "tools/list":
            result = page("tools", tools(), params)
        case "prompts/list":
            result = page("prompts", [{"name": f"p{n}"} for n in range(5)], params)
        case "resources/list":
            items = [{"name": f"r{n}", "uri": f"fake://{n}"} for n in range(5)]
            result = page("resources", items, params)
        case "tools/call":
            result = call(params["name"], params.get("arguments", {}), params.get("_meta"))
        case _:
            return send(id=request["id"], error={"code": -32601, "message": "Method not found"})
    return send(id=request["id"], result=result)


note("start")
if OPTIONS.get("crash") and not os.path.exists(OPTIONS["crash"]):
    sys.exit(OPTIONS.get("last_words", "cannot open the database"))
if OPTIONS.get("banner"):
    write(OPTIONS["banner"])
while len(os.listdir(OPTIONS.get("meeting", "/"))) < OPTIONS.get("quorum", 0):
    time.sleep(0.01)
if OPTIONS.get("mute"):
    time.sleep(600)
for line in sys.stdin:
    message = json.loads(line)
    if "method" not in message:
        ANSWERS[message["id"]] = message.get("result", message.get("error"))
    elif "id" not in message:
        note(message["method"])
    elif (name := message.get("params", {}).get("name")) in ("freeze", "deaf"):
        answer(message)
        time.sleep(600 if name == "deaf" else 0)
    else:
        threading.Thread(target=answer, args=(message,), daemon=True).start()
note("end")
if OPTIONS.get("asks_last"):
    send(id="late", method="roots/list")
    time.sleep(0.9)
    note("waited")
