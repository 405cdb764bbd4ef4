"""Local servers that hold a scripted conversation in each vendor's wire format."""

import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import pairwise
from types import MappingProxyType, SimpleNamespace

from . import vendor_rules

KEY = "sk-chat-0123456789"
INPUT_TOKENS, OUTPUT_TOKENS = 11, 7


def calls(*pairs, **more):
    """A turn in which the model calls tools: `calls(add={"a": 1})`, or `(name, args)` pairs."""
    return [*pairs, *more.items()]


def _pieces(text):
    return [text[start : start + 5] for start in range(0, len(text), 5)]


def _json(args):
    return args if isinstance(args, str) else json.dumps(args)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server.chat
        text = self.rfile.read(int(self.headers["Content-Length"] or 0)).decode()
        request = SimpleNamespace(path=self.path, headers=self.headers, text=text)
        server.requests.append(request)
        server.answering.wait(60)
        status, body, *headers = server.answer(request)
        is_stream = isinstance(body, list)
        with suppress(OSError):
            self.send_response(status)
            self.send_header(
                "Content-Type", "text/event-stream" if is_stream else "application/json"
            )
            for name, value in dict(*headers).items():
                self.send_header(name, value)
            self.end_headers()
            for index, part in enumerate(body if is_stream else [json.dumps(body)]):
                if index == server.pause_before:
                    server.resumed.wait(60)
                self.wfile.write(part.encode())

    do_GET = do_POST  # noqa: N815

    def log_message(self, *_):
        pass


class Chat:
    """Each of `turns` is a text, a list of calls, a raw `(status, body, headers)`, or a function
    that makes one from what the request said. A schema that breaks the vendor's `rules` is refused.

    Clearing `answering` hangs the server. A stream waits for `resumed` before its event number
    `pause_before`, and ends after `cut_after` events. `seen` has what each request said.
    """

    base = ""
    settings = MappingProxyType({})
    pause_before = cut_after = window = None
    rules, tool_at = "openai", "Invalid 'tools[{}].function.parameters'"
    is_truncated = False
    reason = None  # The vendor's word for why a text ended, if not its usual one.

    def __init__(self, *turns, key=KEY):
        self.turns, self.key = list(turns), key
        self.requests, self.seen = [], []
        self.answering, self.resumed = threading.Event(), threading.Event()
        self.answering.set()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.chat = self
        self.url = f"http://127.0.0.1:{self._server.server_port}{self.base}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def stop(self):
        self.answering.set()
        self.resumed.set()
        self._server.shutdown()
        self._server.server_close()

    def endpoint(self, **more):
        entry = {"provider": self.provider, "url": self.url, "list": False, "models": ["m"]}
        return {**entry, **({"auth": self.key} if self.key else {}), **more}

    def given_key(self, request):
        return request.headers.get("Authorization", "").removeprefix("Bearer ") or None

    def too_long(self, request):
        if self.window and len(request.text) / 3.5 > self.window:
            error = {"message": "The prompt is too long.", "code": "context_length_exceeded"}
            return 400, {"error": {**error, "type": "invalid_request_error"}}
        return None

    def objection(self, body):
        for index, schema in enumerate(self.seen[-1].tools.values()):
            if fault := vendor_rules.fault(schema, self.rules):
                message = f"{self.tool_at.format(index)}: {fault}"
                return 400, {"error": {"code": 400, "message": message}}
        return None

    def answer(self, request):
        if (given := self.given_key(request)) != self.key:
            return self.refusal(f"Incorrect API key provided: {given}")
        if not request.path.partition("?")[0].endswith(self.paths):
            return 404, {"error": {"message": "Unknown route"}}
        body = json.loads(request.text)
        self.seen.append(SimpleNamespace(body=body, **self.read(body)))
        if refusal := self.too_long(request) or self.objection(body):
            return refusal
        turn = self.turns.pop(0) if self.turns else "The end."
        turn = turn(self.seen[-1]) if callable(turn) else turn
        if isinstance(turn, tuple):
            return turn
        text, made = (turn, []) if isinstance(turn, str) else ("", turn)
        made = [(f"call_{len(self.seen)}_{n}", *call) for n, call in enumerate(made)]
        if body.get("stream") or "alt=sse" in request.path:
            return 200, list(self.streamed(text, made))[: self.cut_after]
        return 200, self.whole(text, made)


class OpenAIChat(Chat):
    provider, base, paths = "openai", "/v1", ("/v1/chat/completions",)
    usage = {"prompt_tokens": 11, "completion_tokens": 7, "total_tokens": 18}

    def refusal(self, message):
        return 401, {"error": {"message": message, "code": "invalid_api_key"}}

    def read(self, body):
        def said(*roles):
            return [m["content"] for m in body["messages"] if m["role"] in roles]

        return {
            "system": "\n".join(said("system", "developer")),
            "prompts": said("user"),
            "results": said("tool"),
            "tools": {
                t["function"]["name"]: t["function"]["parameters"] for t in body.get("tools", ())
            },
        }

    def _envelope(self, kind, choice, **more):
        choices = [{"index": 0, "finish_reason": None, **choice}] if choice else []
        return {"id": "c1", "object": kind, "created": 1, "model": "m", "choices": choices, **more}

    def _reason(self, made):
        return self.reason or ("tool_calls" if made else "length" if self.is_truncated else "stop")

    def whole(self, text, made):
        message = {"role": "assistant", "content": text or None}
        if made:
            message["tool_calls"] = [
                {"id": id, "type": "function", "function": {"name": name, "arguments": _json(args)}}
                for id, name, args in made
            ]
        choice = {"message": message, "finish_reason": self._reason(made)}
        return self._envelope("chat.completion", choice, usage=self.usage)

    def streamed(self, text, made):
        def chunk(choice, **more):
            return (
                f"data: {json.dumps(self._envelope('chat.completion.chunk', choice, **more))}\n\n"
            )

        yield chunk({"delta": {"role": "assistant"}})
        for piece in _pieces(text):
            yield chunk({"delta": {"content": piece}})
        for index, (id, name, args) in enumerate(made):
            start = {"id": id, "type": "function", "function": {"name": name, "arguments": ""}}
            for part in (start, *({"function": {"arguments": p}} for p in _pieces(_json(args)))):
                yield chunk({"delta": {"tool_calls": [{"index": index, **part}]}})
        yield chunk({"delta": {}, "finish_reason": self._reason(made)})
        yield chunk(None, usage=self.usage)
        yield "data: [DONE]\n\n"


class OpenAIResponses(OpenAIChat):
    paths = ("/v1/responses",)
    settings = MappingProxyType({"agents": {"openai_api": {"ai": "responses"}}})

    def read(self, body):
        items = body["input"]
        return {
            "system": body.get("instructions", ""),
            "prompts": [i["content"] for i in items if i.get("role") == "user"],
            "results": [i["output"] for i in items if i.get("type") == "function_call_output"],
            "tools": {t["name"]: t["parameters"] for t in body.get("tools", ())},
        }

    def whole(self, text, made):
        uses = [
            {"type": "function_call", "id": i, "call_id": i, "name": n, "arguments": _json(a)}
            for i, n, a in made
        ]
        content = [{"type": "output_text", "text": text, "annotations": []}]
        message = {"type": "message", "id": "msg_1", "role": "assistant", "content": content}
        cut = {
            "status": "incomplete",
            "incomplete_details": {"reason": self.reason or "max_output_tokens"},
        }
        return {
            "id": f"resp_{len(self.seen)}",
            "object": "response",
            "created_at": 1,
            "model": "m",
            "output": uses or [message],
            "usage": {"input_tokens": 11, "output_tokens": 7, "total_tokens": 18},
            **(cut if self.is_truncated or self.reason else {"status": "completed"}),
        }

    def streamed(self, text, made):
        def event(kind, **data):
            return f"data: {json.dumps({'type': f'response.{kind}', **data})}\n\n"

        whole = self.whole(text, made)
        start = {**whole, "status": "in_progress", "output": [], "usage": None}
        yield event("created", response=start)
        for index, item in enumerate(whole["output"]):
            empty = {"arguments": ""} if made else {"content": []}
            yield event("output_item.added", output_index=index, item={**item, **empty})
            kind = "function_call_arguments.delta" if made else "output_text.delta"
            for piece in _pieces(item["arguments"] if made else text):
                yield event(
                    kind, item_id=item["id"], output_index=index, content_index=0, delta=piece
                )
            yield event("output_item.done", output_index=index, item=item)
        yield event(whole["status"], response=whole)


class OllamaChat(OpenAIChat):
    provider, base = "ollama", ""


class AzureChat(OpenAIChat):
    provider, base = "azure", "/openai/v1"

    def given_key(self, request):
        return request.headers["Authorization"] or request.headers["api-key"]


class OpenRouterChat(OpenAIChat):
    """It serves Gemini, which wants its signed reasoning back with each call."""

    provider, rules = "openrouter", "gemini"
    settings = MappingProxyType({"model": "ai/google/gemini-3-pro"})
    details = ({"type": "reasoning.encrypted", "data": "c2ln", "format": "google-gemini-v1"},)

    def endpoint(self, **more):
        return super().endpoint(**{"models": ["google/gemini-3-pro"], **more})

    def objection(self, body):
        for message in body["messages"]:
            given = [detail.get("data") for detail in message.get("reasoning_details", ())]
            if message.get("tool_calls") and given != ["c2ln"]:
                return 400, {"error": {"code": 400, "message": "A thought_signature is missing."}}
        return super().objection(body)

    def _envelope(self, kind, choice, **more):
        if choice and choice.get("finish_reason"):
            said = choice["delta"] if "delta" in choice else choice["message"]
            said["reasoning_details"] = self.details
        return super()._envelope(kind, choice, provider="Google", **more)


class MistralChat(OpenAIChat):
    provider = "mistral"

    def objection(self, body):
        roles = [message["role"] for message in body["messages"]]
        ids = [m["tool_call_id"] for m in body["messages"] if m["role"] == "tool"]
        if "stream_options" in body:
            return 422, {"message": "stream_options: Extra inputs are not permitted"}
        if not all(len(id) == 9 and id.isalnum() for id in ids):
            return 400, {"message": "A tool call id must be a-z, A-Z, 0-9, with a length of 9."}
        if ("tool", "user") in pairwise(roles):
            return 400, {"message": "Unexpected role 'user' after role 'tool'"}
        return super().objection(body)

    def streamed(self, text, made):
        *pieces, end, _, done = super().streamed(text, [])
        last = json.loads(end.removeprefix("data: "))
        whole = self.whole("", made)["choices"][0]
        made = [{**c, "index": i} for i, c in enumerate(whole["message"].get("tool_calls", ()))]
        last["choices"][0] |= {"delta": {"tool_calls": made}, "finish_reason": self._reason(made)}
        yield from (*pieces, f"data: {json.dumps({**last, 'usage': self.usage})}\n\n", done)


class GroqChat(OpenAIChat):
    provider, base = "groq", "/openai/v1"

    def _envelope(self, kind, choice, **more):
        return super()._envelope(kind, choice, x_groq=more, **more)


class DeepSeekChat(OpenAIChat):
    provider = "deepseek"


class XaiChat(OpenAIChat):
    provider = "xai"


class AnthropicChat(Chat):
    provider, paths = "anthropic", ("/v1/messages",)
    rules, tool_at = "anthropic", "tools.{}.custom.input_schema"

    def refusal(self, message):
        return 401, {"type": "error", "error": {"type": "authentication_error", "message": message}}

    def read(self, body):
        def text(value):
            return value if isinstance(value, str) else "\n".join(b.get("text", "") for b in value)

        said = [m["content"] for m in body["messages"] if m["role"] == "user"]
        said = [[{"type": "text", "text": c}] if isinstance(c, str) else c for c in said]
        blocks = [block for content in said for block in content]
        return {
            "system": text(body.get("system", "")),
            "prompts": [b["text"] for b in blocks if b["type"] == "text"],
            "results": [text(b["content"]) for b in blocks if b["type"] == "tool_result"],
            "tools": {t["name"]: t["input_schema"] for t in body.get("tools", ())},
        }

    def whole(self, text, made):
        uses = [{"type": "tool_use", "id": i, "name": n, "input": a} for i, n, a in made]
        return {
            "id": "msg_1",
            "type": "message",
            "role": "assistant",
            "model": "m",
            "content": uses or [{"type": "text", "text": text}],
            "stop_reason": self.reason
            or ("tool_use" if made else "max_tokens" if self.is_truncated else "end_turn"),
            "usage": {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS},
        }

    def streamed(self, text, made):
        def event(kind, **data):
            return f"event: {kind}\ndata: {json.dumps({'type': kind, **data})}\n\n"

        whole = self.whole(text, made)
        usage = {"input_tokens": INPUT_TOKENS, "output_tokens": 1}
        start = {**whole, "content": [], "stop_reason": None, "usage": usage}
        yield event("message_start", message=start)
        for index, block in enumerate(whole["content"]):
            empty = {"input": {}} if made else {"text": ""}
            yield event("content_block_start", index=index, content_block={**block, **empty})
            kind, field = ("input_json_delta", "partial_json") if made else ("text_delta", "text")
            for piece in _pieces(_json(block["input"]) if made else text):
                yield event("content_block_delta", index=index, delta={"type": kind, field: piece})
            yield event("content_block_stop", index=index)
        delta = {"stop_reason": whole["stop_reason"]}
        yield event("message_delta", delta=delta, usage={"output_tokens": OUTPUT_TOKENS})
        yield event("message_stop")


class GeminiChat(Chat):
    provider = "gemini"
    rules, tool_at = "gemini", "* GenerateContentRequest.tools[0].function_declarations[{}]"
    paths = ("/v1beta/models/m:generateContent", "/v1beta/models/m:streamGenerateContent")

    def given_key(self, request):
        return request.headers["x-goog-api-key"]

    def refusal(self, message):
        details = [
            {"@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": "API_KEY_INVALID"}
        ]
        error = {"code": 400, "message": message, "status": "INVALID_ARGUMENT", "details": details}
        return 400, {"error": error}

    def read(self, body):
        parts = [p for c in body["contents"] if c["role"] == "user" for p in c["parts"]]
        replies = [p["functionResponse"]["response"] for p in parts if "functionResponse" in p]
        declared = [d for tool in body.get("tools", ()) for d in tool["functionDeclarations"]]
        system = body.get("systemInstruction", {}).get("parts", ())
        return {
            "system": "\n".join(part["text"] for part in system),
            "prompts": [part["text"] for part in parts if "text" in part],
            "results": [next(iter(reply.values())) for reply in replies],
            "tools": {
                d["name"]: d.get("parametersJsonSchema") or d["parameters_json_schema"]
                for d in declared
            },
        }

    def _candidate(self, parts, is_last):
        reason = self.reason or ("MAX_TOKENS" if self.is_truncated else "STOP")
        end = {"finishReason": reason} if is_last else {}
        usage = {"promptTokenCount": 11, "candidatesTokenCount": 7, "totalTokenCount": 18}
        candidate = {"content": {"role": "model", "parts": parts}, **end}
        return {"candidates": [candidate], "usageMetadata": usage, "modelVersion": "m"}

    def whole(self, text, made):
        parts = [{"functionCall": {"id": i, "name": n, "args": a}} for i, n, a in made]
        return self._candidate(parts or [{"text": text}], True)

    def streamed(self, text, made):
        *early, last = _pieces(text) or [""]
        for chunk in (
            *(self._candidate([{"text": p}], False) for p in early),
            self.whole(last, made),
        ):
            yield f"data: {json.dumps(chunk)}\r\n\r\n"
