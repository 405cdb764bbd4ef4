"""Running a protocol's own `sign_request`, for model lists and chat alike."""

from __future__ import annotations

from collections import deque
from typing import TYPE_CHECKING

from hostcore import EndpointError, HostcoreError, ModelProtocol, threads
from hostcore.http import origin_of
from hostcore.masking import is_secret_name, masked
from hostcore.text import one_line

if TYPE_CHECKING:
    from httpx2 import Request

    from hostcore_hookspecs.api.models import EndpointAccess

    from .providers import Providers


class Signer:
    """One endpoint's protocol, kept between requests so that it can keep a token."""

    def __init__(self, providers: Providers, provider: str, access: EndpointAccess) -> None:
        self.provider, self.access = provider, access
        self._providers = providers
        self._protocol: ModelProtocol | None = None
        self._sent = deque[str](maxlen=64)

    async def sign(self, request: Request) -> None:
        if self._protocol is None:
            _, self._protocol = self._providers.protocol(self._providers.named(self.provider))
        before, failure = dict(request.headers), None
        try:
            await threads.run(self._protocol.sign_request, request, self.access)
        except EndpointError as error:
            failure = error.kind, str(error)
        except HostcoreError as error:  # Such as a missing extra.
            failure = "settings", str(error)
        except Exception as error:
            cause = one_line(self.masked(f"{type(error).__name__}: {error}"))[:400].rstrip(". ")
            failure = "auth", f"The provider {self.provider!r} could not sign a request ({cause})."
        if failure:  # Raised out here, since the cause's own text may quote a credential.
            self.forget()
            raise EndpointError(self.masked(failure[1]), failure[0])
        if origin_of(str(request.url)) != origin_of(self.access.url):
            raise EndpointError(
                f"The provider {self.provider!r} moved a request off the origin of "
                f"{self.access.url}, which none may leave. Tell the provider's author.",
                "url",
            )
        for name, value in request.headers.items():
            is_credential = is_secret_name(name) or "sign" in name
            if is_credential and value != before.get(name) and value not in self._sent:
                self._sent.append(value)

    def forget(self) -> None:
        """Drop whatever the protocol holds, as when the server has refused it."""
        self._protocol = None

    def masked(self, text: str) -> str:
        return masked(text, (self.access.key, *self._sent))
