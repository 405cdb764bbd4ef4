"""A stdio MCP server of 2025-11-25 that uses all that a proxy has to pass on.

Its first argument is a JSON object of options. It notes its starts and subscriptions in `log`.
"""

import itertools
import json
import os
import queue
import sys
import threading
import time

OPTIONS = json.loads(sys.argv[1])
NAME = OPTIONS.get("name", "up")
TOOLS = [
    "roots",
    "kept",
    "sample",
    "link",
    "touch",
    "pid",
    "die",
    "offered",
    "meta",
    "log",
    "plain",
]
OUTPUT, IDS = threading.Lock(), itertools.count()
ANSWERS, STATE, SUBSCRIBED = {}, {}, set()
KEPT = threading.Event()


def note(*words):
    with open(OPTIONS["log"], "a") as log:
        print(*words, file=log)


def send(**message):
    with OUTPUT:
        print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def ask(method, **params):
    answer = ANSWERS[id := f"q{next(IDS)}"] = queue.Queue()
    send(id=id, method=method, params=params)
    return answer.get()


def keep_roots():
    STATE["roots"] = ask("roots/list")
    KEPT.set()


def call(name, arguments, meta):
    match name:
        case "roots":
            value = STATE["described"] = ask("roots/list")
            if OPTIONS.get("describes_roots"):
                send(method="notifications/tools/list_changed")
        case "kept":
            value = KEPT.wait(30) and STATE["roots"]
        case "sample":
            time.sleep(arguments.get("after", 0))
            message = {"role": "user", "content": {"type": "text", "text": arguments["text"]}}
            value = ask("sampling/createMessage", messages=[message], maxTokens=9)
            note("sampled", arguments["text"])
        case "link":
            return {"content": [{"type": "resource_link", "name": "linked", **arguments}]}
        case "touch":
            if value := arguments["uri"] in SUBSCRIBED or arguments.get("anyway", False):
                send(method="notifications/resources/updated", params={"uri": arguments["uri"]})
        case "meta":
            value = meta
        case "log":
            send(method="notifications/message", params={"level": "info", "data": "Working."})
            value = time.sleep(0.2)
        case "pid":
            value = os.getpid()
        case "die":
            os._exit(3)
        case "offered":
            value = sorted(STATE["offered"])
        case _:
            return arguments.get("result", {"content": [{"type": "text", "text": "plain"}]})
    return {"content": [{"type": "text", "text": json.dumps(value)}]}


def result_of(method, params):
    match method:
        case "initialize":
            STATE["offered"] = params["capabilities"]
            return {
                "protocolVersion": "2025-11-25",
                "capabilities": {"tools": {}, "prompts": {}, "resources": {"subscribe": True}},
                "serverInfo": {"name": NAME, "version": "1"},
                **{key: OPTIONS[key] for key in ["instructions"] if key in OPTIONS},
            }
        case "tools/list" if "tools_file" in OPTIONS:
            with open(OPTIONS["tools_file"]) as file:
                return {"tools": json.load(file)}
        case "tools/list":
            if "list" in OPTIONS.get("keeps_roots_at", ()):
                keep_roots()
            tool = {"inputSchema": {"type": "object"}}
            if OPTIONS.get("describes_roots"):
                tool["description"] = f"Works in {STATE.get('described')}."
            return {"tools": [{"name": n, **tool} for n in TOOLS]}
        case "tools/call":
            return call(params["name"], params.get("arguments", {}), params.get("_meta"))
        case "prompts/list":
            return {"prompts": [{"name": "see"}]}
        case "prompts/get":
            link = {"type": "resource_link", "name": "linked", "uri": "doc://from-prompt"}
            link["annotations"] = {"lastModified": "yesterday"}
            return {"messages": [{"role": "user", "content": link}], "_meta": {"a": 1}}
        case "resources/list":
            dated = {"annotations": {"lastModified": "2026-01-02 03:04"}}
            names = OPTIONS.get("documents", "ab")
            return {"resources": [{"name": n, "uri": f"doc://{n}", **dated} for n in names]}
        case "resources/read":
            note(method, params["uri"])
            return {"contents": [{"uri": params["uri"], "text": f"{NAME} has {params['uri']}"}]}
        case "resources/subscribe" | "resources/unsubscribe":
            (SUBSCRIBED.discard if "unsub" in method else SUBSCRIBED.add)(params["uri"])
            note(method, params["uri"])
            return {}
    return None


def answer(request):
    if (result := result_of(request["method"], request.get("params", {}))) is None:
        send(id=request["id"], error={"code": -32601, "message": "Method not found"})
    else:
        send(id=request["id"], result=result)


note("start")
time.sleep(600 if OPTIONS.get("mute") else OPTIONS.get("starts_in", 0))
for line in sys.stdin:
    message = json.loads(line)
    if "method" not in message:
        ANSWERS.pop(message["id"]).put(message.get("result", message.get("error")))
    elif "id" in message:
        threading.Thread(target=answer, args=(message,), daemon=True).start()
    elif message["method"] == "notifications/cancelled":
        note("cancelled")
    elif message["method"].rpartition("/")[2] in OPTIONS.get("keeps_roots_at", ()):
        threading.Thread(target=keep_roots, daemon=True).start()
