"""Stand-ins for Bedrock, Vertex and Azure that verify each signature or token.

`cloud` also switches off every library's metadata lookup, and fails a test that looks up any host.
"""

import hashlib
import hmac
import json
import os
import re
import socket
import struct
import sys
import zlib
from itertools import takewhile
from types import SimpleNamespace
from urllib.parse import parse_qsl, quote, unquote, urlencode

import pytest

from hostcore.testing import FakeServer

from .chat import AnthropicChat, GeminiChat, OpenAIChat, OpenAIResponses

_END = r'message_delta|response.completed|finish_?[rR]eason": "'


class Cloud:
    """A server that has the credentials which it accepts put where its vendor's library looks."""

    path, unlisted, is_cut_off = "", (), False

    def __init__(self, folder, patch):
        self.folder, self.patch, self.models_asked = folder, patch, []
        self.server = FakeServer(self.answer)
        self.url = self.server.url + self.path
        self.grant()

    def endpoint(self, **more):
        return {"provider": self.provider, "url": self.url, **more}

    def answer(self, request):
        if not self.accepts(request):
            echo = [request.headers[name] for name in ("Authorization", "X-Amz-Security-Token")]
            return 401, {"error": {"code": 401, "message": f"Refused: {echo}"}}
        if request.method == "GET":
            return self.listing(request)
        kinds = [kind for route, kind in self.routes.items() if re.fullmatch(route, request.path)]
        if not kinds:
            return 404, {"error": {"message": "Unknown route"}}
        self.models_asked.append(request.path)
        chat = kinds[0].__new__(kinds[0])  # Its wire format, without a server of its own.
        chat.seen = [SimpleNamespace(body=json.loads(request.body))]
        if chat.seen[0].body.get("stream") or request.query.get("alt") == "sse":
            events = [*chat.streamed("Hello.", [])]
            text = "".join(
                takewhile(lambda e: not (self.is_cut_off and re.search(_END, e)), events)
            )
            return 200, text, {"Content-Type": "text/event-stream"}
        return 200, chat.whole("Hello.", [])

    def listing(self, request):
        assert request.path == f"{self.path}/models"
        return 200, {"data": [{"id": model} for model in self.models]}


def _sha(text):
    return hashlib.sha256(text.encode()).hexdigest()


class Mantle(Cloud):
    """Checks Signature Version 4 by its specification, without botocore."""

    provider, path, library = "bedrock-mantle", "/v1", "botocore.auth"
    routes = {
        "/anthropic/v1/messages": AnthropicChat,
        "/openai/v1/responses": OpenAIResponses,
        "/v1/chat/completions": OpenAIChat,
    }
    models = ("anthropic.claude-haiku-4-5", "openai.gpt-5.5", "openai.gpt-oss-20b")
    grants = 0

    def grant(self, profile="default"):
        self.grants += 1
        self.secret, self.token = (f"aws-{n}-{self.grants}-0123456789" for n in ("key", "session"))
        (file := self.folder / "aws").write_text(
            f"[{profile}]\naws_access_key_id = AKIDEXAMPLE\n"
            f"aws_secret_access_key = {self.secret}\naws_session_token = {self.token}\n"
        )
        self.patch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(file))
        self.patch.setenv("AWS_REGION", "eu-west-1")

    def revoke(self):
        self.grant()

    def withdraw(self):
        (self.folder / "aws").unlink()

    def accepts(self, request):
        if (given := request.headers["Authorization"] or "") == "Bearer bedrock-api-key-0123":
            return True
        if not (names := re.search(r"SignedHeaders=([^,]*\bhost\b[^,]*)", given)):
            return False
        when = request.headers["X-Amz-Date"]
        scope = f"{when[:8]}/eu-west-1/{self.provider}/aws4_request"
        query = urlencode(sorted(request.query.items()), quote_via=quote)
        headers = "".join(f"{name}:{request.headers[name]}\n" for name in names[1].split(";"))
        parts = request.method, quote(request.path), query, headers, names[1], _sha(request.body)
        key = f"AWS4{self.secret}".encode()
        text = "\n".join(["AWS4-HMAC-SHA256", when, scope, _sha("\n".join(parts))])
        for part in (*scope.split("/"), text):
            key = hmac.digest(key, part.encode(), "sha256")
        return request.headers["X-Amz-Security-Token"] == self.token and given == (
            f"AWS4-HMAC-SHA256 Credential=AKIDEXAMPLE/{scope}, SignedHeaders={names[1]}, "
            f"Signature={key.hex()}"
        )


def _event(kind, payload):
    """One message of AWS's event stream."""
    fields = {":message-type": "event", ":event-type": kind}.items()
    head = b"".join(
        bytes([len(name)]) + name.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
        for name, value in fields
    )
    body = json.dumps(payload).encode()
    message = struct.pack(">II", 16 + len(head) + len(body), len(head))
    message += struct.pack(">I", zlib.crc32(message)) + head + body
    return message + struct.pack(">I", zlib.crc32(message))


class Bedrock(Mantle):
    """The runtime endpoint, for a caller who may use Converse and nothing else."""

    provider, path, models, routes = "bedrock", "", (), {}
    unlisted = (
        "arn:aws:bedrock:eu-west-1:123456789012:application-inference-profile/abc",
        "eu.amazon.nova-pro-v1:0",
        "eu.anthropic.claude-sonnet-4-5-20250929-v1:0",
    )

    def answer(self, request):
        if not self.accepts(request):
            return 403, {"message": f"Refused: {request.headers['X-Amz-Security-Token']}"}
        if request.path == "/async-invoke":
            return 403, {"Message": "User: me is not authorized to perform: ListAsyncInvokes"}
        _, _, model, operation = request.path.split("/")
        assert unquote(model) in self.unlisted and json.loads(request.body)["messages"]
        end, text = {"stopReason": "end_turn"}, {"text": "Hello."}
        usage = {"usage": {"inputTokens": 3, "outputTokens": 2, "totalTokens": 5}}
        if operation == "converse":
            message = {"role": "assistant", "content": [text]}
            return 200, {"output": {"message": message}, **end, **usage}
        events = [
            _event("messageStart", {"role": "assistant"}),
            _event("contentBlockDelta", {"contentBlockIndex": 0, "delta": text}),
            _event("messageStop", end),
            _event("metadata", usage),
        ]
        return 200, b"".join(events[: 2 if self.is_cut_off else None])


class Vertex(Cloud):
    """Also the issuer, which gives a token for an assertion signed by the service account."""

    provider, library = "vertex", "google.auth.transport.requests"
    path = "/v1/projects/acme/locations/global"
    routes = {
        f"{path}/publishers/anthropic/models/claude-haiku-4-5:(r|streamR)awPredict": AnthropicChat,
        f"{path}/publishers/google/models/gemini-3.8-flash:(g|streamG)enerateContent": GeminiChat,
        f"{path}/endpoints/openapi/chat/completions": OpenAIChat,
    }
    models = ("claude-haiku-4-5", "gemini-3.8-flash")
    unlisted = ("meta/llama",)
    token, issued = None, 0

    def grant(self):
        from cryptography.hazmat.primitives import serialization as form
        from cryptography.hazmat.primitives.asymmetric import rsa

        self._key = rsa.generate_private_key(65537, 2048)
        pem = self._key.private_bytes(
            form.Encoding.PEM, form.PrivateFormat.PKCS8, form.NoEncryption()
        )
        account = {
            "type": "service_account",
            "project_id": "acme",
            "client_email": "agent@acme.example",
            "private_key": pem.decode(),
            "token_uri": f"{self.server.url}/token",
        }
        (file := self.folder / "google.json").write_text(json.dumps(account))
        self.patch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(file))

    def revoke(self):
        self.token = None

    def withdraw(self):
        (self.folder / "google.json").unlink()

    def answer(self, request):
        import jwt

        if request.path != "/token":
            return super().answer(request)
        assertion = dict(parse_qsl(request.body))["assertion"]
        public = jwt.algorithms.RSAAlgorithm.to_jwk(self._key.public_key(), as_dict=True)
        key = jwt.PyJWK(public, "RS256")
        claims = jwt.decode(assertion, key, ["RS256"], options={"verify_aud": False})
        assert claims["scope"] == "https://www.googleapis.com/auth/cloud-platform"
        self.issued += 1
        self.token = f"ya29.token-{self.issued}-0123456789"
        return 200, {"access_token": self.token, "expires_in": 3600}

    def accepts(self, request):
        return request.headers["Authorization"] == f"Bearer {self.token}"

    def listing(self, request):
        names = {
            ("/v1beta1/publishers/google/models", None): ["bert-base"],
            ("/v1beta1/publishers/google/models", "2"): ["gemini-3.8-flash"],
            ("/v1beta1/publishers/anthropic/models", None): ["claude-haiku-4-5"],
        }[request.path, request.query.get("pageToken")]
        page = {"publisherModels": [{"name": f"{request.path[9:]}/{name}"} for name in names]}
        return 200, page | ({"nextPageToken": "2"} if names == ["bert-base"] else {})


class VertexUser(Vertex):
    """With what `gcloud auth application-default login` leaves."""

    def grant(self, **more):
        user = {"client_id": "id", "client_secret": "s", "refresh_token": "1//refresh", **more}
        (file := self.folder / "google.json").write_text(
            json.dumps({"type": "authorized_user", **user})
        )
        self.patch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(file))
        self.patch.setenv("GOOGLE_CLOUD_PROJECT", "other")
        # The library takes no issuer from such a file, and would run gcloud for a project.
        issuer = f"{self.server.url}/token"
        self.patch.setattr("google.oauth2.credentials._GOOGLE_OAUTH2_TOKEN_ENDPOINT", issuer)
        self.patch.setattr("google.auth._cloud_sdk.get_project_id", lambda: None)

    def answer(self, request):
        if request.path != "/token":
            return super().answer(request)
        assert dict(parse_qsl(request.body))["refresh_token"] == "1//refresh"
        self.token = "ya29.personal-0123456789"
        return 200, {"access_token": self.token, "expires_in": 3600}


_AZ = """#!/bin/sh
case "$*" in *"--resource https://cognitiveservices.azure.com"*) ;; *) exit 1;; esac
echo >> "$0.runs"
cat "$0.token" || { echo "Please run 'az login' to setup account." >&2; exit 1; }
"""


class Azure(Cloud):
    """Its tokens come from a stand-in for `az`, the only source that the library is allowed."""

    provider, path, library = "azure-entra", "/openai/v1", "azure.identity"
    routes = {"/openai/v1/chat/completions": OpenAIChat}
    models = ("gpt-4o",)
    grants = 0

    def grant(self):
        self.grants += 1
        self.token = f"entra-token-{self.grants}-0123456789"
        issued = {"accessToken": self.token, "expires_on": 2**32}
        (self.folder / "az.token").write_text(json.dumps(issued))
        (self.folder / "az").write_text(_AZ)
        (self.folder / "az").chmod(0o700)
        self.patch.setenv("PATH", str(self.folder), prepend=os.pathsep)

    def revoke(self):
        self.grant()

    def withdraw(self):
        (self.folder / "az.token").unlink()

    @property
    def issued(self):
        return len((self.folder / "az.runs").read_text())

    def accepts(self, request):
        return request.headers["Authorization"] == f"Bearer {self.token}"


@pytest.fixture
def cloud(request, sandbox, tmp_path_factory, monkeypatch):
    """The running stand-in of the class that the test is parametrized with."""
    if request.param is Azure and sys.platform == "win32":
        pytest.skip("The stand-in for az is a shell script.")
    for name in [*os.environ]:
        if re.match(r"(?i)(AWS|GOOGLE|GCE|CLOUDSDK|AZURE|IDENTITY|MSI)_|\w+_proxy$", name):
            monkeypatch.delenv(name)
    folder = tmp_path_factory.mktemp("cloud")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(folder / "none"))
    monkeypatch.setenv("NO_GCE_CHECK", "true")
    monkeypatch.setenv("AZURE_TOKEN_CREDENTIALS", "AzureCliCredential")
    hosts, look_up = set(), socket.getaddrinfo

    def loopback_only(host, *rest, **options):
        if host not in ("127.0.0.1", b"127.0.0.1"):
            hosts.add(host)
            raise socket.gaierror(f"{host} is not the stand-in.")
        return look_up(host, *rest, **options)

    monkeypatch.setattr(socket, "getaddrinfo", loopback_only)
    stand_in = request.param(folder, monkeypatch)
    with stand_in.server:
        yield stand_in
    assert not hosts
