"""The real OpenID provider of examples/gateway, and the official client signing in at it."""

import os
import subprocess
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import httpx2
from mcp import Client
from mcp.client.auth import OAuthClientProvider
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.auth import AuthorizationCodeResult, OAuthClientMetadata

from support import missing, need

SCRIPT = Path(__file__).parents[2] / "examples" / "gateway" / "provider.cjs"
# Found now, as a test has a home of its own.
_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
MODULES = Path(os.environ.get("COMPONENTS") or _CACHE / "hostcore-components", "oidc/node_modules")
_CALLBACK = "http://127.0.0.1/callback"  # Never visited.


@contextmanager
def provider(port=0):
    """Gives its issuer. It knows alice, in engineering, and bob, in support, and the scope mcp."""
    if not (MODULES / "oidc-provider").is_dir():
        missing("oidc-provider")
    command, variables = [need("node"), SCRIPT, str(port)], {**os.environ, "NODE_PATH": MODULES}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=variables) as child:
        try:
            yield next(line.strip() for line in child.stdout if line.startswith("http"))
        finally:
            child.kill()


class SignIn:
    """One person's browser and token store. `auth` is for an httpx2 client of the gateway."""

    def __init__(self, url, person):
        self.person, self.tokens, self._client, self._result = person, None, None, None
        about = OAuthClientMetadata(redirect_uris=[_CALLBACK], token_endpoint_auth_method="none")
        self.auth = OAuthClientProvider(url, about, self, self._browse, self._callback)

    async def _browse(self, address):
        forms = [{"prompt": "login", "login": self.person, "password": "x"}, {"prompt": "consent"}]
        async with httpx2.AsyncClient(trust_env=False, verify=False, timeout=60) as browser:
            while not address.startswith(_CALLBACK):
                page = await browser.get(address)
                if page.status_code == 200:
                    page = await browser.post(address, data=forms.pop(0))
                assert page.is_redirect, page.text
                address = str(page.url.join(page.headers["location"]))
        fields = dict(parse_qsl(urlsplit(address).query))
        assert "code" in fields, fields
        self._result = AuthorizationCodeResult(**fields)

    async def _callback(self):
        return self._result

    async def get_tokens(self):
        return self.tokens

    async def set_tokens(self, tokens):
        self.tokens = tokens

    async def get_client_info(self):
        return self._client

    async def set_client_info(self, client):
        self._client = client


@asynccontextmanager
async def signed_in(url, person, mode="auto", **options):
    """The official client, which is told the gateway's URL and nothing else."""
    auth = SignIn(url, person).auth
    async with httpx2.AsyncClient(auth=auth, timeout=60, trust_env=False) as http:
        transport = streamable_http_client(url, http_client=http)
        async with Client(transport, mode=mode, **options) as client:
            yield client
