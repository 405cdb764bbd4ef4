"""Vendors' URLs and keys, as their users write them. A listing imports this, and no protocol."""

from __future__ import annotations

import re
from urllib.parse import urlsplit

_LOOPBACK_FOR = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "::1"}


def with_path(path: str, url: str) -> str:
    """A server's bare address with its API's usual path."""
    parts = urlsplit(url)
    is_short = f"{path}/".startswith(parts.path.rstrip("/") + "/")
    return parts._replace(path=path).geturl() if is_short else url


def without_path(path: str, url: str) -> str:
    """A URL less the version that the protocol adds itself."""
    return url.rstrip("/").removesuffix(path)


def ollama_url(text: str) -> str:
    """Anything that `OLLAMA_HOST` may hold, as the address to connect to."""
    text = text.strip("\"' ")
    if text == "ollama.com":
        return "https://ollama.com"
    has_scheme = "://" in text
    if not has_scheme and text.count(":") > 1 and "[" not in text:
        text = f"[{text}]"
    parts = urlsplit(text if has_scheme else f"http://{text}")
    host = parts.hostname or ""
    host = _LOOPBACK_FOR.get(host, host)
    port = parts.port or (None if has_scheme else 11434)
    user, at, _ = parts.netloc.rpartition("@")
    netloc = user + at + (f"[{host}]" if ":" in host else host) + (f":{port}" if port else "")
    path = without_path("/api", without_path("/v1", parts.path))
    return parts._replace(netloc=netloc, path=path).geturl()


def azure_key_header(key: str) -> str:
    """The header for an Entra token, which is a JWT, or else for an API key.

    A key works as a bearer token too, but not at API Management.
    """
    return "Authorization" if re.fullmatch(r"eyJ[^.]+\.[^.]+\.[^.]+", key) else "api-key"


def azure_url(text: str) -> str:
    """The v1 API of an Azure resource or gateway, also from the address of one deployment."""
    parts = urlsplit(text)
    path = parts.path.rstrip("/")
    if not path.endswith("/v1"):
        before, route, _ = f"{path}/".rpartition("/openai/")
        path = f"{before if route else path}/openai/v1"
    query = re.sub(r"^api-version=[\w-]*$", "", parts.query)
    return parts._replace(path=path, query=query).geturl()
