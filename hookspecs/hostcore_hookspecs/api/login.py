"""Logins, and the services through which plugins share credentials and OAuth."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol, TypeAlias

from ..errors import FileError, HostcoreError

if TYPE_CHECKING:
    from .models import EndpointInfo, ModelInfo, OAuth, Provider


__all__ = [
    "LOGIN_FILES",
    "LOGIN_VERSION",
    "Credentials",
    "Login",
    "LoginError",
    "LoginFiles",
    "LoginMembers",
    "LoginScope",
    "Logout",
    "OAuthCallback",
    "OAuthFlows",
]

LoginScope: TypeAlias = Literal["user", "local"]

LOGIN_FILES = "auth-*.json"
LOGIN_VERSION = 1


class LoginError(HostcoreError):
    """A login or logout was refused. Nothing has changed."""


class Login(NamedTuple):
    """A committed login. `auth` is masked, and `verified` is what `verify` returned."""

    name: str
    endpoint: EndpointInfo
    auth: Mapping[str, Any] | None
    scope: LoginScope | None
    verified: Any
    file: Path | None


class Logout(NamedTuple):
    """An endpoint that went. A `dynamic` one was only detected, so the next Env finds it again."""

    name: str
    dynamic: bool


class LoginMembers(Protocol):
    """The Env members of the `login` plugin."""

    async def login(
        self,
        name: str,
        *,
        provider: str | None = None,
        url: str | None = None,
        token: str | None = None,
        auth: str | Mapping[str, Any] | None = None,
        open_url: Callable[[str], object] | None = None,
        settings: Mapping[str, Any] | None = None,
        scope: LoginScope | None = None,
        verify: Callable[[dict[str, ModelInfo]], Any] | None = None,
        keyring: bool = False,
    ) -> Login:
        """Test a credential, list the endpoint's models, run `verify`, and only then keep it all.

        The credential is a `token`, an `auth` value as settings hold it, or the outcome of the
        provider's OAuth, whose address `open_url` shows to the user. `settings` are the endpoint's
        other keys. `verify` refuses by raising or returning False. No `scope` means memory alone.
        With `keyring`, the key goes to the system keyring, and the login's file only names it.
        """

    def login_paste(self, address: str) -> bool:
        """Finish a pending sign-in with the address that the browser was sent to."""

    def login_presets(self) -> list[Provider]:
        """Every provider that is not secret."""

    async def logout(self, name: str) -> Logout:
        """Remove an endpoint: its login, its settings, its cached list and its record of use."""


class Credentials(Protocol):
    """What the `login` plugin does for a connection. `file` is the login's, if it has one."""

    async def store(self, name: str, file: Path | None, url: str, auth: object) -> None:
        """Replace an endpoint's credential, bound to the origin of `url`."""

    async def renew(
        self, name: str, file: Path | None, url: str, oauth: OAuth, spent: Mapping[str, Any]
    ) -> None:
        """Refresh the OAuth credential `spent`, unless another caller or process already has."""


class LoginFiles(Protocol):
    """The service that keeps a refreshed token through a failed save, for any plugin's logins.

    The issuer may no longer take the token that is on the disk, so the new one must not be lost.
    A `change` turns a file's text into its new text, with None for no file.
    """

    def read(self, file: Path) -> str | None:
        """A file's text, with the changes that still wait to be saved."""

    async def update(self, file: Path, change: Callable[[str | None], str | None]) -> None:
        """Save the waiting changes and `change`, on a thread, under the folder's lock."""

    def retry(
        self, file: Path, name: str, change: Callable[[str | None], str | None], error: FileError
    ) -> None:
        """Report the `error` of a save, and try `change` each second and when the Env closes.

        Call it as soon as `update` has failed, with nothing awaited between. `change` replaces any
        that waits for the login `name`. It must leave alone a text that lacks the spent token, so
        that it undoes no login or logout made meanwhile.
        """


class OAuthCallback(Protocol):
    """A listener on loopback for the redirect that ends a sign-in.

    Set `state` before the browser is sent off, and redirects with any other are turned away.
    """

    uri: str
    state: str | None

    async def wait(self) -> Mapping[str, str]:
        """The query of the first redirect, caught or pasted, that brings a code.

        Raises `LoginError` if the issuer refuses, or after ten minutes.
        """


class OAuthFlows(Protocol):
    """The parts of OAuth that every kind of login needs. The `login` plugin provides them."""

    def callback(
        self, path: str = "/callback", port: int = 0
    ) -> AbstractAsyncContextManager[OAuthCallback]:
        """Listen on 127.0.0.1 while the block runs."""

    def paste(self, address: str) -> bool:
        """Hand a whole redirect address to the sign-in that awaits it. False if none does."""

    def browse(self, address: str) -> None:
        """Show a sign-in page to the user of a terminal, and take a redirect that they paste."""
