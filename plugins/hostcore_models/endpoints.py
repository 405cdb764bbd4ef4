"""One endpoint, as its layers of settings leave it."""

from __future__ import annotations

from collections.abc import Mapping
from hashlib import sha256
from math import inf
from typing import Any, NamedTuple

from hostcore import Provider
from hostcore_hookspecs.api.models import FailureKind

from .credentials import Credential
from .layers import DETECTED

TIMEOUT_SECONDS = 10
HOSTED_CACHE_SECONDS = 3600
LOCAL_CACHE_SECONDS = 60
LONGEST_WAIT_SECONDS = 3600


class Failure(NamedTuple):
    kind: FailureKind
    message: str
    retry_at: float = 0


def digest(*parts: object) -> str:
    return sha256(ascii(parts).encode()).hexdigest()[:12]


class Endpoint(NamedTuple):
    """`settings` holds no credential. A `problem` is one that no request could solve."""

    name: str
    provider: Provider
    url: str
    layer: str
    settings: Mapping[str, Any]
    credential: Credential = Credential()
    problem: Failure | None = None

    @property
    def is_probed(self) -> bool:
        """Whether it exists only while its server runs."""
        return self.layer == DETECTED and not self.provider.key_required

    @property
    def is_secret(self) -> bool:
        return bool(self.settings.get("secret", self.provider.secret))

    @property
    def written_models(self) -> Mapping[str, Any]:
        return self.settings.get("models") or {}

    @property
    def timeout(self) -> float:
        return float(self.settings.get("timeout", TIMEOUT_SECONDS))

    @property
    def cache_seconds(self) -> float:
        usual = HOSTED_CACHE_SECONDS if self.provider.key_required else LOCAL_CACHE_SECONDS
        return float(self.settings.get("cache_seconds", usual))

    @property
    def is_renewable(self) -> bool:
        return self.provider.oauth is not None and "refresh_token" in self.credential.auth

    @property
    def renew_at(self) -> float:
        return float(self.credential.auth.get("expires_at", inf)) if self.is_renewable else inf

    @property
    def place(self) -> str:
        """What must be equal for a cached list to be this endpoint's at all."""
        return digest(self.provider.name, self.url, self.settings.get("list", True))

    @property
    def fingerprint(self) -> str:
        """What must be equal for a cached list to be fresh. A refreshed token is the same login."""
        credential = self.credential
        key = None if self.is_renewable else credential.key
        written = sorted(self.written_models)
        return digest(self.place, key, credential.headers, written, self.timeout)
