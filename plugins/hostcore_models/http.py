"""The one HTTP client of every protocol: paging, retries, limits, and staying on one origin."""

from __future__ import annotations

import asyncio
import json
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from ipaddress import ip_address
from typing import TYPE_CHECKING, Any
from urllib.parse import urljoin

from hostcore import EndpointError, __version__

from . import failures
from .credentials import Credential
from .endpoints import TIMEOUT_SECONDS
from .urls import address_of, origin_of

if TYPE_CHECKING:
    from httpx2 import AsyncClient, Response

MAX_BYTES = 64 * 1024 * 1024
MAX_PAGES = 1000
_MAX_REDIRECTS = 5
_RETRY_PAUSES = (0.2, 0.6)


def _is_loopback(url: str) -> bool:
    host = address_of(url)[0]
    with suppress(ValueError):
        # Servers print the address that they bind, 0.0.0.0, and people paste it.
        return ip_address(host).is_loopback or ip_address(host).is_unspecified
    return host.rpartition(".")[2] == "localhost"


def _client(url: str) -> AsyncClient:
    import httpx2

    # Plain HTTP never leaves its origin here, and so has no use for the slow-loading certificates.
    verify = url.startswith("https:") or not _is_loopback(url)
    # Given a transport, the client ignores the proxy variables: a proxy has another loopback.
    transport = httpx2.AsyncHTTPTransport(verify=verify) if _is_loopback(url) else None
    headers = {"Accept": "application/json", "User-Agent": f"hostcore/{__version__}"}
    return httpx2.AsyncClient(transport=transport, timeout=None, headers=headers)


@asynccontextmanager
async def open_api(
    url: str,
    headers: Mapping[str, str],
    credential: Credential,
    timeout: float = TIMEOUT_SECONDS,
    usual_url: str | None = None,
) -> AsyncIterator[HttpApi]:
    try:
        # On a thread, since the import would stall the embedder's loop.
        client = await asyncio.to_thread(_client, url)
    except (OSError, ValueError, ImportError) as error:
        raise failures.no_client(error) from None
    async with client:
        yield HttpApi(client, url, headers, credential, timeout, usual_url)


@dataclass(repr=False)
class HttpApi:
    _client: AsyncClient
    _url: str
    _headers: Mapping[str, str]
    _credential: Credential
    _timeout: float
    _usual_url: str | None

    async def get(
        self, path: str, params: Mapping[str, Any] | None = None, *, anonymous: bool = False
    ) -> Any:
        headers = {} if anonymous else self._headers
        return await self._request("GET", path, True, params=params or None, headers=headers)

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
                raise failures.not_an_api(self._locate(path), f"has no {items!r}", self._usual_url)
            found += [entry for entry in entries if isinstance(entry, dict)]
            if cursor is None or not page.get(more or cursor[0]):
                return found
            position = page.get(cursor[0])
            if not position or str(position) in seen or len(seen) + 1 >= MAX_PAGES:
                raise EndpointError(f"The pages of {self._locate(path)} never end. Check its url.")
            seen.add(str(position))
            query[cursor[1]] = position

    def _locate(self, path: str) -> str:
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
                if not _may_pass(error) or (error.retry_after or 0) > self._timeout:
                    raise
                await asyncio.sleep(max(pause, error.retry_after or 0))
        return await self._once(method, url, parts)

    async def _once(self, method: str, url: str, parts: Mapping[str, Any]) -> Any:
        import httpx2

        try:
            async with asyncio.timeout(self._timeout):
                response, body = await self._exchange(method, url, parts)
        except TimeoutError:
            raise failures.silent(url, self._timeout) from None
        except httpx2.HTTPError as error:
            raise failures.unreachable(url, error, self._credential) from None
        if not response.is_success:
            raise failures.refusal(url, response, body, self._credential, self._usual_url)
        try:
            return json.loads(body)
        except (ValueError, RecursionError):
            raise failures.not_an_api(url, "is not JSON", self._usual_url) from None

    async def _exchange(
        self, method: str, url: str, parts: Mapping[str, Any]
    ) -> tuple[Response, bytearray]:
        request = self._client.build_request(method, url, **parts)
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
                    f"{url} redirects to {self._credential.scrubbed(target)}, and a request never "
                    "leaves its origin. If you trust that address, make it the url.",
                    "url",
                )
        raise EndpointError(f"{url} redirects without end. Check the url.", "url")


def _may_pass(error: EndpointError) -> bool:
    """A busy server's refusal or a broken connection; not a closed port, nor silence."""
    is_busy = error.status is not None and error.kind in ("down", "rate_limit")
    return is_busy or error.retry_after is not None


async def _body(response: Response, url: str) -> bytearray:
    body = bytearray()
    async for chunk in response.aiter_bytes():
        body += chunk
        if len(body) > MAX_BYTES:
            raise EndpointError(f"The answer of {url} is over {MAX_BYTES:,} bytes. Check the url.")
    return body
