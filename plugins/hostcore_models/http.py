"""The HTTP client that protocols get, with paging, retries, limits and readable errors."""

from __future__ import annotations

import asyncio
import json
import math
import re
import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any
from urllib.parse import urljoin

from hostcore import EndpointError, __version__, http
from hostcore.http import origin_of
from hostcore.text import one_line
from hostcore_hookspecs.api.models import FailureKind

from .endpoints import TIMEOUT_SECONDS, Credential

if TYPE_CHECKING:
    from httpx2 import AsyncClient, Request, Response

    from .signing import Signer


MAX_BYTES = 64 * 1024 * 1024
MAX_PAGES = 1000
_MAX_REDIRECTS = 5
_RETRY_PAUSES = (0.2, 0.6)
_HEADERS = {"Accept": "application/json", "User-Agent": f"hostcore/{__version__}"}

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


def _url_error(url: str, fault: str, usual: str | None) -> EndpointError:
    return EndpointError(f"Wrong URL: the answer of {url} {fault}. {_check_url(usual)}", "url")


def _client_error(error: Exception) -> EndpointError:
    return EndpointError(
        f"No request can be made ({one_line(str(error))[:200]}). Check SSL_CERT_FILE, SSL_CERT_DIR "
        "and the proxy variables.",
        "settings",
    )


def _timeout_error(url: str, seconds: float) -> EndpointError:
    return EndpointError(
        f"The server at {origin_of(url)} did not answer within {seconds:g} s (timed out). Check "
        "that it is up, or raise the endpoint's `timeout`.",
        "down",
    )


def _connection_error(url: str, error: Exception, credential: Credential) -> EndpointError:
    import socket
    import ssl

    import httpx2

    cause: BaseException | None = error
    while cause and not isinstance(cause, socket.gaierror | ssl.SSLError):
        cause = cause.__cause__ or cause.__context__
    origin, reason = origin_of(url), one_line(credential.masked(str(cause or error)))[:200]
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


def retry_after(headers: Mapping[str, str], body: str) -> float | None:
    """The seconds to wait. Some vendors give milliseconds, and Google puts it in the body."""
    from email.utils import parsedate_to_datetime

    text = headers.get("retry-after", "").strip()
    for pattern, source, per_second in (
        (f"^{_NUMBER}$", headers.get("retry-after-ms", ""), 1000),
        (f"^{_NUMBER}$", text, 1),
        (f'"retryDelay": ?"{_NUMBER}s"', body, 1),
    ):
        if found := re.search(pattern, source):
            return float(found[1]) / per_second
    now = time.time()
    with suppress(ValueError, OverflowError):  # A date is by the server's clock, not by ours.
        now = parsedate_to_datetime(headers.get("date", "")).timestamp()
    with suppress(ValueError, OverflowError):
        return max(parsedate_to_datetime(text).timestamp() - now, 0)
    return None


def error_message(body: str) -> str:
    """The message in an error body: under `error` or not, an object or text, JSON or not."""
    try:
        detail = json.loads(body)
    except (ValueError, RecursionError):
        return "" if body.lstrip().startswith("<") else body
    detail = detail[0] if detail and isinstance(detail, list) else detail  # Google's, at times.
    for field in ("error_description", "error", "message", "Message", "detail"):
        if isinstance(detail, dict) and detail.get(field):
            detail = detail[field]
    return detail if isinstance(detail, str) else ""


def _status_error(
    url: str,
    response: Response,
    content: bytearray,
    credential: Credential,
    usual: str | None,
    signer: Signer | None,
) -> EndpointError:
    status, body, origin = response.status_code, content.decode(errors="replace"), origin_of(url)
    words = error_message(body)
    words = (
        one_line(credential.masked(signer.masked(words) if signer else words))
        .strip()[:300]
        .rstrip(".")
    )
    said = f"(HTTP {status}{words and ': '}{words})"
    wait = retry_after(response.headers, body) if status == 429 or status >= 500 else None
    later = f"Try again in {math.ceil(wait)} s." if wait else "Try again later."
    kind: FailureKind
    if status in (401, 403) and _LACKS_SCOPE in body:
        advice = "Grant the key that right, or give the endpoint `list: false` and its `models`."
        kind, message = "answer", f"The key may not read {url} {said}. {advice}"
    elif status in (401, 403) or (status == 400 and re.search(_REFUSED_KEY, body)):
        fault = "refused the key" if credential.key else "needs a key"
        fault = "refused the credentials" if signer else fault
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


@asynccontextmanager
async def open_api(
    url: str,
    headers: Mapping[str, str],
    credential: Credential,
    timeout: float = TIMEOUT_SECONDS,
    usual_url: str | None = None,
    admit_redirect: Callable[[str], None] = lambda _: None,
    signer: Signer | None = None,
) -> AsyncIterator[HttpApi]:
    """An `Api` for `url`, with a client of its own."""
    try:
        # On a thread, since the import would stall the embedder's loop.
        client = await asyncio.to_thread(
            http.client, url, one_origin=True, timeout=None, headers=_HEADERS
        )
    except (OSError, ValueError, ImportError) as error:
        raise _client_error(error) from None
    async with client:
        yield HttpApi(client, url, headers, credential, timeout, usual_url, admit_redirect, signer)


@dataclass(repr=False)
class HttpApi:
    """The `Api` of one endpoint. That Protocol documents the members."""

    _client: AsyncClient
    _url: str
    _headers: Mapping[str, str]
    _credential: Credential
    _timeout: float
    _usual_url: str | None
    _admit_redirect: Callable[[str], None]
    _signer: Signer | None

    async def get(
        self, path: str, params: Mapping[str, Any] | None = None, *, anonymous: bool = False
    ) -> Any:
        api = replace(self, _headers={}, _signer=None) if anonymous else self
        return await api._request("GET", path, True, params=params or None, headers=api._headers)

    async def post(self, path: str, body: Mapping[str, Any] | str, *, retry: bool = True) -> Any:
        if isinstance(body, str):
            headers = {**self._headers, "Content-Type": "application/x-www-form-urlencoded"}
            return await self._request("POST", path, retry, content=body, headers=headers)
        return await self._request("POST", path, retry, json=dict(body), headers=self._headers)

    async def pages(
        self,
        path: str,
        items: str,
        params: Mapping[str, Any] | None = None,
        *,
        cursor: tuple[str, str] | None = None,
        more: str | None = None,
    ) -> list[dict[str, Any]]:
        found: list[dict[str, Any]] = []
        query, seen = dict(params or {}), set[str]()
        beside_items = {"object", more, cursor and cursor[0]}
        while True:
            page = await self.get(path, query)
            page = {items: page} if isinstance(page, list) else page
            # Go's servers write an empty list as null. Google's, which page by a token alone, leave
            # it out; from any other, a bare `{}` is a wrong URL's answer.
            is_page = isinstance(page, dict) and (items in page or page.keys() <= beside_items)
            is_page = is_page and bool(page or (cursor and not more))
            entries = (page.get(items) or []) if is_page else None
            if not isinstance(entries, list):
                raise _url_error(self._locate(path), f"has no {items!r}", self._usual_url)
            found += [entry for entry in entries if isinstance(entry, dict)]
            if cursor is None or not page.get(more or cursor[0]):
                return found
            position = page.get(cursor[0])
            if not position or str(position) in seen or len(seen) + 1 >= MAX_PAGES:
                raise EndpointError(f"The pages of {self._locate(path)} never end. Check its url.")
            seen.add(str(position))
            query[cursor[1]] = position

    def _locate(self, path: str) -> str:
        if not self._url:
            raise EndpointError("It has no url, so its provider can make no request.", "settings")
        url = urljoin(self._url + "/", path)
        if origin_of(url) != origin_of(self._url):
            raise EndpointError(f"{origin_of(url)} is not the origin of {self._url}.", "url")
        return url

    async def _request(self, method: str, path: str, retry: bool, **parts: Any) -> Any:
        url = self._locate(path)
        for pause in _RETRY_PAUSES if retry else ():
            try:
                return await self._once(method, url, parts)
            except EndpointError as error:
                if not _is_transient(error) or (error.retry_after or 0) > self._timeout:
                    raise
                await asyncio.sleep(max(pause, error.retry_after or 0))
        return await self._once(method, url, parts)

    async def _once(self, method: str, url: str, parts: Mapping[str, Any]) -> Any:
        import httpx2

        signer = self._signer
        try:
            request = await self._signed(self._client.build_request(method, url, **parts))
            async with asyncio.timeout(self._timeout):
                response, body = await self._exchange(request, url)
        except TimeoutError:
            raise _timeout_error(url, self._timeout) from None
        except httpx2.HTTPError as error:
            raise _connection_error(url, error, self._credential) from None
        if not response.is_success:
            failure = _status_error(url, response, body, self._credential, self._usual_url, signer)
            if signer and failure.kind == "auth":
                signer.forget()
            raise failure
        try:
            return json.loads(body)
        except (ValueError, RecursionError):
            raise _url_error(url, "is not JSON", self._usual_url) from None

    async def _signed(self, request: Request) -> Request:
        if self._signer:
            await request.aread()
            await self._signer.sign(request)
        return request

    async def _exchange(self, request: Request, url: str) -> tuple[Response, bytearray]:
        for _ in range(_MAX_REDIRECTS):
            response = await self._client.send(request, stream=True)
            try:
                if response.next_request is None:
                    return response, await _body(response, url)
            finally:
                await response.aclose()
            request = response.next_request
            if (target := origin_of(str(request.url))) != origin_of(url):
                raise EndpointError(
                    f"{url} redirects to {self._credential.masked(target)}, and a request never "
                    "leaves its origin. If you trust that address, make it the url.",
                    "url",
                )
            self._admit_redirect(str(request.url))
            await self._signed(request)
        raise EndpointError(f"{url} redirects without end. Check the url.", "url")


def _is_transient(error: EndpointError) -> bool:
    """Whether a retry may help: a busy server or a broken connection, but not a timeout."""
    is_busy = error.status is not None and error.kind in ("down", "rate_limit")
    return is_busy or error.retry_after is not None


async def _body(response: Response, url: str) -> bytearray:
    body = bytearray()
    async for chunk in response.aiter_bytes():
        body += chunk
        if len(body) > MAX_BYTES:
            raise EndpointError(f"The answer of {url} is over {MAX_BYTES:,} bytes. Check the url.")
    return body
