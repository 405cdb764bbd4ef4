"""Local HTTP servers that page and fail as the model vendors' do."""

import base64
import hashlib
import json
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlencode, urlsplit

import pytest

KEY = "sk-right-0123456789"
NO_LOCAL_SERVERS = {"ollama": False, "lmstudio": False}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url, vendor = urlsplit(self.path), self.server.vendor
        request = SimpleNamespace(
            method=self.command,
            path=url.path,
            query=dict(parse_qsl(url.query)),
            headers=self.headers,
            body=self.rfile.read(int(self.headers["Content-Length"] or 0)).decode(),
            time=time.monotonic(),
        )
        vendor.requests.append(request)
        vendor.answering.wait(60)
        status, body, *headers = vendor.script.pop(0) if vendor.script else vendor.answer(request)
        with suppress(OSError):
            self.send_response(status)
            for name, value in dict(*headers).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write((body if isinstance(body, str) else json.dumps(body)).encode())

    do_POST = do_GET  # noqa: N815

    def log_message(self, *_):
        pass


class OpenAI:
    """`script` holds answers that come before the usual ones. Clearing `answering` hangs it."""

    base = "/v1"
    page_size = 10_000

    def __init__(self, models=("alpha", "beta"), key=None, routes=()):
        self.models, self.key, self.routes = list(models), key, dict(routes)
        self.requests, self.script = [], []
        self.answering = threading.Event()
        self.answering.set()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.vendor = self
        self.origin = f"http://127.0.0.1:{self._server.server_port}"
        self.url = self.origin + self.base
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def stop(self):
        self.answering.set()
        self._server.shutdown()
        self._server.server_close()

    def saw(self, text):
        return any(text in f"{r.headers}{r.query}{r.body}" for r in self.requests)

    def page(self, after, field="id", limit=None):
        entries = [m if isinstance(m, dict) else {field: m} for m in self.models]
        start = [entry[field] for entry in entries].index(after) + 1 if after else 0
        end = start + min(int(limit or self.page_size), self.page_size)
        return entries[start:end], end < len(entries)

    def refusal(self, request):
        given = request.headers["Authorization"]
        if self.key and given != f"Bearer {self.key}":
            message = f"Incorrect API key provided: {given}"
            return 401, {"error": {"message": message, "code": "invalid_api_key"}}
        return None

    def answer(self, request):
        if refusal := self.refusal(request):
            return refusal
        if request.path in self.routes:
            return 200, self.routes[request.path]
        return self.listing(request) or (404, {"error": {"message": "Unknown route"}})

    def listing(self, request):
        if request.path != f"{self.base}/models":
            return None
        data, more = self.page(request.query.get("after"))
        return 200, {"data": data, "has_more": more, "last_id": data[-1]["id"] if data else None}


class OpenList(OpenAI):
    """Lists its models for anyone, as llama.cpp does."""

    def answer(self, request):
        if request.path == f"{self.base}/chat/completions":
            return self.refusal(request) or (400, {"error": {"message": "'messages' is required"}})
        return self.listing(request) or super().answer(request)


class Azure(OpenAI):
    """As strict as API Management: a key counts only in `api-key`, and a token only as a bearer."""

    base = "/openai/v1"

    def refusal(self, request):
        sent = request.headers["api-key"], request.headers["Authorization"]
        if sent != ((None, f"Bearer {self.key}") if "." in self.key else (self.key, None)):
            return 401, {"error": {"code": "401", "message": "Access denied"}}
        return None


class Anthropic(OpenAI):
    base = ""
    page_size = 1000

    def refusal(self, request):
        if request.headers["Authorization"] != f"Bearer {self.key}":
            error = {"type": "authentication_error", "message": "invalid bearer token"}
            return 401, {"type": "error", "error": error}
        if not request.headers["anthropic-version"]:
            error = {"type": "invalid_request_error", "message": "anthropic-version is required"}
            return 400, {"type": "error", "error": error}
        return None

    def listing(self, request):
        if request.path != "/v1/models":
            return None
        data, more = self.page(request.query.get("after_id"), limit=request.query.get("limit", 20))
        return 200, {"data": data, "has_more": more, "last_id": data[-1]["id"]}


class Gemini(OpenAI):
    base = ""
    page_size = 1000

    def refusal(self, request):
        if request.headers["x-goog-api-key"] != self.key:
            details = [{"reason": "API_KEY_INVALID"}]
            return 400, {
                "error": {"code": 400, "message": "API key not valid.", "details": details}
            }
        return None

    def listing(self, request):
        if request.path != "/v1beta/models":
            return None
        data, more = self.page(
            request.query.get("pageToken"), "name", request.query.get("pageSize", 50)
        )
        data = [{**entry, "name": f"models/{entry['name']}"} for entry in data]
        token = {"nextPageToken": data[-1]["name"].removeprefix("models/")} if more else {}
        return 200, {"models": data, **token}


def _challenge(verifier):
    return base64.urlsafe_b64encode(hashlib.sha256(verifier.encode()).digest()).decode().rstrip("=")


class OpenRouter(OpenList):
    base = "/api/v1"
    challenge = None

    def answer(self, request):
        if request.path == "/auth":
            self.challenge = request.query["code_challenge"]
            return 302, "", {"Location": request.query["callback_url"] + "?code=the-code"}
        if request.path == "/api/v1/auth/keys":
            sent = json.loads(request.body)
            if (sent["code"], _challenge(sent["code_verifier"])) == ("the-code", self.challenge):
                return 200, {"key": self.key}
            return 403, {"error": {"code": 403, "message": "Invalid code or code_verifier"}}
        if request.path == "/api/v1/key":
            return self.refusal(request) or (200, {"data": {"label": "test"}})
        return super().answer(request)


ISSUED_PROVIDER = """
from hostcore import OAuth, Provider, hookimpl

@hookimpl
def hostcore_providers():
    return [Provider("acme", "openai", oauth=OAuth("/authorize", "/token", "app", ["a", "b"]))]
"""


class Issuer(OpenAI):
    """An API with standard OAuth, which accepts each refresh token once."""

    refreshes = 0
    refresh_token = "refresh-0"
    token_seconds = 0
    lifetime = 3600

    def write_login(self, sandbox, expires_at=1):
        auth = {"access_token": "access-0", "refresh_token": "refresh-0", "expires_at": expires_at}
        entry = {"provider": "acme", "url": self.url, "auth": {**auth, "origin": self.origin}}
        return sandbox.write("user/auth-acme.json", json.dumps({"acme": entry}))

    def answer(self, request):
        if request.path == "/authorize":
            self.asked = request.query
            query = urlencode({"code": "the-code", "state": request.query["state"]})
            return 302, "", {"Location": f"{request.query['redirect_uri']}?{query}"}
        if request.path != "/token":
            return super().answer(request)
        sent = dict(parse_qsl(request.body))
        if sent["grant_type"] == "refresh_token":
            is_valid = sent["refresh_token"] == self.refresh_token
            self.refreshes += 1
        else:
            is_valid = _challenge(sent["code_verifier"]) == self.asked["code_challenge"]
        if not is_valid or sent["client_id"] != "app":
            return 400, {"error": "invalid_grant", "error_description": f"Unknown: {request.body}"}
        self.key, self.refresh_token = f"access-{self.refreshes}", f"refresh-{self.refreshes}"
        time.sleep(self.token_seconds)
        tokens = {"access_token": self.key, "refresh_token": self.refresh_token}
        return 200, {**tokens, "token_type": "Bearer", "expires_in": self.lifetime}


@pytest.fixture
def serve():
    """Starts vendors, and stops them after the test."""
    started = []

    def start(kind=OpenAI, **options):
        started.append(kind(**options))
        return started[-1]

    yield start
    for vendor in started:
        vendor.stop()


def configure(sandbox, **endpoints):
    """Write the user's `providers`. An endpoint is a vendor, or its settings."""
    providers = {
        name: given if isinstance(given, dict) else {"provider": "vllm", "url": given.url}
        for name, given in endpoints.items()
    }
    sandbox.write("user/settings.yaml", json.dumps({"providers": providers}))


def overlay(**rules):
    """An overlay that has a policy and nothing else."""
    from hostcore import Policy, hookimpl

    class Corp:
        @hookimpl
        def hostcore_policy(self):
            return Policy(**rules)

    return Corp()


def stored(sandbox):
    """Every file that hostcore keeps about endpoints, with its content."""
    files = (file for file in sandbox.user.rglob("*") if file.is_file())
    return {
        str(file.relative_to(sandbox.user)): file.read_text(errors="replace")
        for file in files
        if file.suffix in (".json", ".yaml", ".tmp") or file.parent.name == "models"
    }
