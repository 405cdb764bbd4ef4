"""What went wrong with a request, in words that lead to the fix."""

from __future__ import annotations

import json
import math
import re
import time
from contextlib import suppress
from typing import TYPE_CHECKING

from hostcore import EndpointError
from hostcore.text import one_line
from hostcore_hookspecs.api.models import FailureKind

from .credentials import Credential
from .urls import origin_of

if TYPE_CHECKING:
    from httpx2 import Response

# Gemini, xAI and Anthropic may refuse a key with 400, as OAuth issuers do a code or refresh token.
_REFUSED_KEY = (
    r"(?i)API_KEY_INVALID|(?:incorrect|valid) api[ _-]?key|invalid_(?:grant|client)"
    r"|key_creator_not_member"
)
# OpenAI's 401 or 403 for a good key that is restricted to other routes.
_LACKS_SCOPE = "Missing scopes: "
_NUMBER = r"([0-9]{1,12}(?:\.[0-9]+)?)"


def _check_url(usual: str | None) -> str:
    return "Check the url" + (f"; this provider's usual one is {usual}" if usual else ".")


def not_an_api(url: str, fault: str, usual: str | None) -> EndpointError:
    return EndpointError(f"Wrong URL: the answer of {url} {fault}. {_check_url(usual)}", "url")


def no_client(error: Exception) -> EndpointError:
    return EndpointError(
        f"No request can be made ({one_line(str(error))[:200]}). Check SSL_CERT_FILE, SSL_CERT_DIR "
        "and the proxy variables.",
        "settings",
    )


def silent(url: str, seconds: float) -> EndpointError:
    return EndpointError(
        f"The server at {origin_of(url)} did not answer within {seconds:g} s (timed out). Check "
        "that it is up, or raise the endpoint's `timeout`.",
        "down",
    )


def unreachable(url: str, error: Exception, credential: Credential) -> EndpointError:
    import socket
    import ssl

    import httpx2

    cause: BaseException | None = error
    while cause and not isinstance(cause, socket.gaierror | ssl.SSLError):
        cause = cause.__cause__ or cause.__context__
    origin, reason = origin_of(url), one_line(credential.scrubbed(str(cause or error)))[:200]
    if isinstance(cause, socket.gaierror):
        message = f"Wrong URL, or no network: the host of {origin} is unknown ({reason})."
        return EndpointError(f"{message} Check its spelling.", "url")
    if cause:
        message = f"No secure connection to {origin} ({reason})."
        return EndpointError(f"{message} Check the url's scheme and the certificate.", "url")
    was_cut_off = isinstance(error, httpx2.ReadError | httpx2.RemoteProtocolError)
    return EndpointError(
        f"The server at {origin} is down or cannot be reached ({reason or type(error).__name__}). "
        "Start it, or check the url's host and port.",
        "down",
        retry_after=0 if was_cut_off else None,
    )


def _retry_after(response: Response, body: str) -> float | None:
    """OpenAI, Azure and Anthropic may give it in milliseconds, and Google gives it in the body."""
    from email.utils import parsedate_to_datetime

    text = response.headers.get("Retry-After", "").strip()
    for pattern, source, per_second in (
        (f"^{_NUMBER}$", response.headers.get("Retry-After-Ms", ""), 1000),
        (f"^{_NUMBER}$", text, 1),
        (f'"retryDelay": ?"{_NUMBER}s"', body, 1),
    ):
        if found := re.search(pattern, source):
            return float(found[1]) / per_second
    with suppress(ValueError, OverflowError):
        return max(parsedate_to_datetime(text).timestamp() - time.time(), 0)
    return None


def _vendors_words(body: str) -> str:
    """The message in an error body: under `error` or not, an object or text, JSON or not."""
    try:
        detail = json.loads(body)
    except (ValueError, RecursionError):
        return "" if body.lstrip().startswith("<") else body
    detail = detail[0] if detail and isinstance(detail, list) else detail  # Google's, at times.
    for field in ("error_description", "error", "message", "detail"):
        if isinstance(detail, dict) and detail.get(field):
            detail = detail[field]
    return detail if isinstance(detail, str) else ""


def refusal(
    url: str, response: Response, content: bytearray, credential: Credential, usual: str | None
) -> EndpointError:
    status, body, origin = response.status_code, content.decode(errors="replace"), origin_of(url)
    words = one_line(credential.scrubbed(_vendors_words(body))).strip()[:300].rstrip(".")
    said = f"(HTTP {status}{words and ': '}{words})"
    wait = _retry_after(response, body) if status == 429 or status >= 500 else None
    later = f"Try again in {math.ceil(wait)} s." if wait else "Try again later."
    kind: FailureKind
    if status in (401, 403) and _LACKS_SCOPE in body:
        advice = "Grant the key that right, or give the endpoint `list: false` and its `models`."
        kind, message = "answer", f"The key may not read {url} {said}. {advice}"
    elif status in (401, 403) or (status == 400 and re.search(_REFUSED_KEY, body)):
        fault = "refused the key" if credential.key else "needs a key"
        kind, message = "auth", f"{origin} {fault} {said}."
    elif status == 429:
        kind, message = "rate_limit", f"The rate limit of {origin} is reached {said}. {later}"
    elif status in (404, 405, 410, 501) or status < 400:
        kind, message = "url", f"Wrong URL: {url} is not found {said}. {_check_url(usual)}"
    elif status >= 500 or status == 408:
        kind, message = "down", f"The server at {origin} is down or overloaded {said}. {later}"
    else:
        kind, message = "answer", f"{url} refused the request {said}."
    return EndpointError(message, kind, status=status, retry_after=wait)
