"""The Env members of the `serve` plugin, and the bearer token."""

from __future__ import annotations

import os
import re
import secrets
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args
from weakref import WeakSet

from hostcore import EnvClosedError, FileError, HostcoreError, files
from hostcore_hookspecs.api.serve import Authenticate, ListKind

from .identity_settings import has_oidc

if TYPE_CHECKING:
    from hostcore import Env

    from .asgi import App
    from .listener import Listener
    from .server import CatalogServer


_TOKEN = re.compile(r"[!-~]{1,4096}")
_RULE = "one word of at most 4,096 ASCII letters, digits and punctuation"
_GUESSABLE_BELOW = 16
# Only what no client or proxy spells in another way.
_PATH = re.compile(r"/|(?:/(?!\.\.?(?:/|$))[\w.~-]++)++/?", re.ASCII)


def new_token() -> str:
    """A random bearer token."""
    return secrets.token_hex(32)


def _check_token(token: object) -> None:
    if not (isinstance(token, str) and _TOKEN.fullmatch(token)):
        raise HostcoreError(f"The token must be {_RULE}. secrets.token_hex(32) makes one.")


def _check_path(path: object) -> None:
    if not (isinstance(path, str) and _PATH.fullmatch(path)):
        raise HostcoreError(
            f"The path {path!r:.200} cannot be served. Start it with /, as in /mcp, and put "
            "letters, digits and -._~ between its slashes."
        )


def token_in(env: Env, path: Path) -> str:
    """The file's token. A missing file is made, once however many servers start together."""
    if not path.exists():
        files.update_file(path, lambda text: f"{new_token()}\n" if text is None else text)
    token = (files.read_text(path) or "").strip()
    if not _TOKEN.fullmatch(token):
        raise FileError(path, f"must hold the token alone: {_RULE}. Delete it to get a new one.")
    if os.name == "posix" and path.stat().st_mode & 0o006:
        env.report(f"Other users can open {path}. Run chmod 600 on it.")
    if len(token) < _GUESSABLE_BELOW:
        env.report(f"The token in {path} is short enough to guess. Delete it to get a new one.")
    return token


class Servers:
    """The `ServeMembers` service. It imports the SDK only when something is served."""

    def __init__(self, env: Env) -> None:
        self._env = env
        self._servers: WeakSet[CatalogServer] = WeakSet()
        self._running: WeakSet[App | Listener] = WeakSet()

    def server(
        self,
        token: str,
        stateless: bool,
        remote: bool = False,
        profile: str | None = None,
        **options: Any,
    ) -> CatalogServer:
        """The protocol's side of a server, for any transport. `options` are as in a profile."""
        from hostcore_hookspecs.api.profiles import Profile

        from .catalog import Selection
        from .server import CatalogServer

        if self._env.closed:
            raise EnvClosedError("This Env is closed. Open a new one.")
        selection = Selection(
            self._env, Profile(**options), Profile.named(self._env, profile), remote
        )
        server = CatalogServer(self._env, selection, token, stateless)
        self._servers.add(server)
        return server

    async def mcp_serve(
        self,
        *,
        port: int = 0,
        path: str = "/mcp",
        token: str | None = None,
        safe: bool = False,
        include: Sequence[str] = (),
        exclude: Sequence[str] = (),
        search: bool | None = None,
        profile: str | None = None,
        stateless: bool = False,
    ) -> Listener:
        from .listener import Listener
        from .ports import listen_on

        if has_oidc(self._env):
            token = None
        elif token is None:
            token = new_token()
        app = self.mcp_app(
            token=token,
            path=path,
            safe=safe,
            include=include,
            exclude=exclude,
            search=search,
            profile=profile,
            stateless=stateless,
        )
        try:
            listener = Listener(self._env, app, listen_on(port), token or "")
        except BaseException:
            await app.close()
            raise
        self._running.add(listener)
        return listener

    def mcp_app(
        self,
        *,
        token: str | None = None,
        authenticate: Authenticate | None = None,
        path: str = "/mcp",
        hosts: Sequence[str] = (),
        origins: Sequence[str] = (),
        safe: bool = False,
        include: Sequence[str] = (),
        exclude: Sequence[str] = (),
        search: bool | None = None,
        profile: str | None = None,
        stateless: bool = True,
    ) -> App:
        from .asgi import App
        from .authentication import Authentication

        if token is not None:
            _check_token(token)
        if not (authenticate is None or callable(authenticate)):
            raise TypeError("authenticate= takes a function that is given the request.")
        _check_path(path)
        # First, since what is published depends on whether this makes the Env a gateway.
        authentication = Authentication(self._env, token, authenticate, path)
        try:
            server = self.server(
                token or "",
                stateless,
                True,
                profile,
                safe=safe,
                include=include,
                exclude=exclude,
                search=search,
            )
            app = App(self._env, server, authentication, path, hosts, origins)
        except BaseException:
            authentication.close()
            raise
        self._running.add(app)
        return app

    def mcp_announce(self, kind: ListKind, uri: str | None = None) -> None:
        if kind not in get_args(ListKind):
            raise ValueError(f"There is no list {kind!r}. Use {', '.join(get_args(ListKind))}.")
        for server in list(self._servers):
            server.changes.announce(kind, uri)

    async def close(self) -> None:
        for running in list(self._running):
            await running.close()
