"""Endpoints' URLs, and the origins to which credentials are bound."""

from __future__ import annotations

from urllib.parse import urlsplit

from hostcore import EndpointError, Provider

_USUAL_PORTS = {"http": 80, "https": 443}


def address_of(url: str) -> tuple[str, int]:
    parts = urlsplit(url)
    host = parts.hostname or ""
    if not host.isascii():
        import idna  # As requests do. Python's own codec reads ß as ss, which is another host.

        host = idna.encode(host).decode()
    return host.rstrip("."), parts.port or _USUAL_PORTS.get(parts.scheme, 0)


def origin_of(url: str) -> str:
    """Scheme, host and port, in one spelling."""
    scheme, (host, port) = urlsplit(url).scheme, address_of(url)
    host = f"[{host}]" if ":" in host else host
    return f"{scheme}://{host}" + ("" if port == _USUAL_PORTS.get(scheme) else f":{port}")


def is_http_url(url: str) -> bool:
    try:
        return urlsplit(url).scheme in _USUAL_PORTS and bool(address_of(url)[0])
    except ValueError:
        return False


def base_url(text: str, provider: Provider) -> str:
    """A URL as the user wrote it, made the base of a provider's requests."""
    # The text is never quoted back: it may hold a password, or be a key pasted in the wrong place.
    try:
        url = provider.read_url(text.strip()) if provider.read_url else text.strip()
        parts = urlsplit(url)
        is_valid = is_http_url(url)
    except ValueError:
        is_valid = False
    except Exception as error:
        raise EndpointError(
            f"The read_url of the provider {provider.name!r} failed on its url "
            f"({type(error).__name__}). Check the url, or tell the provider's author.",
            "settings",
        ) from None
    if not is_valid or not url.isprintable() or " " in url:
        example = provider.url or "https://HOST/v1"
        raise EndpointError(f"Its url is not an http or https URL. Write it like {example}", "url")
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise EndpointError(
            "Its url holds a password, query or fragment. Give the base URL alone, and put "
            "credentials in `auth` or `headers`.",
            "url",
        )
    return parts.geturl().rstrip("/")
