"""Vendors' URLs and keys, as their users write them. A listing imports this, and no protocol."""

from __future__ import annotations

import re
from urllib.parse import urlsplit

from hostcore import EndpointError

_LOOPBACK_FOR = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "::1"}
_AWS_REGION = r"[a-z]+(-[a-z]+)+-\d+"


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


def bedrock_url(text: str) -> str:
    """Bedrock's runtime endpoint, from a region or from the URL that an SDK takes."""
    if re.fullmatch(_AWS_REGION, text):
        return f"https://bedrock-runtime.{text}.amazonaws.com"
    if "//bedrock-mantle." in text:
        raise EndpointError("Its url is Mantle's. Use the provider `bedrock-mantle`.", "url")
    return re.sub(r"(/openai|/anthropic)(/v1)?/*$", "", text)


def mantle_url(text: str) -> str:
    """Bedrock's Mantle endpoint, from a region or from the URL that either vendor's SDK takes."""
    if re.fullmatch(_AWS_REGION, text):
        text = f"https://bedrock-mantle.{text}.api.aws"
    if "//bedrock-runtime" in text:
        raise EndpointError("Its url is not Mantle's. Use the provider `bedrock`.", "url")
    return re.sub(r"(/openai|/anthropic)?(/v1)?/*$", "", text, count=1) + "/v1"


def vertex_url(text: str) -> str:
    """The URL of a Google Cloud project's location, also from `PROJECT/LOCATION`."""
    if short := re.fullmatch(r"([\w.:-]+)/([a-z][a-z0-9-]*)", text, re.ASCII):
        project, place = short.groups()
        host = {"global": "aiplatform", "us": "aiplatform.us.rep", "eu": "aiplatform.eu.rep"}.get(
            place, f"{place}-aiplatform"
        )
        return f"https://{host}.googleapis.com/v1/projects/{project}/locations/{place}"
    if whole := re.match(r"(.+)/v1(?:beta1)?(/projects/[^/]+/locations/[^/]+)", text):
        return f"{whole[1]}/v1{whole[2]}"
    raise EndpointError(
        "Its url names no project and location. Write it like my-project/global.", "url"
    )
