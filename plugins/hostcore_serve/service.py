"""The Env members of the `serve` plugin; `ServeMembers` documents them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, get_args
from weakref import WeakSet

from hostcore import EnvClosedError
from hostcore_hookspecs.api.serve import ListKind

if TYPE_CHECKING:
    from hostcore import Env

    from .asgi import App
    from .listener import Listener
    from .server import CatalogServer


class Serving:
    def __init__(self, env: Env) -> None:
        self._env = env
        self._servers: WeakSet[CatalogServer] = WeakSet()
        self._running: WeakSet[App | Listener] = WeakSet()

    def server(
        self,
        safe: bool,
        include: Sequence[str],
        exclude: Sequence[str],
        token: str,
        stateless: bool,
    ) -> CatalogServer:
        """The protocol's side of a server, for any transport."""
        from .selection import Selection
        from .server import CatalogServer

        if self._env.closed:
            raise EnvClosedError("This Env is closed. Open a new one.")
        selection = Selection(self._env, safe, include, exclude)
        server = CatalogServer(self._env, selection, token, stateless)
        self._servers.add(server)
        return server

    async def mcp_serve(
        self,
        *,
        port: int = 0,
        token: str | None = None,
        safe: bool = False,
        include: Sequence[str] = (),
        exclude: Sequence[str] = (),
        stateless: bool = False,
    ) -> Listener:
        from .listener import Listener, listen_on
        from .tokens import new_token

        token = new_token() if token is None else token
        app = self.mcp_app(
            token=token, safe=safe, include=include, exclude=exclude, stateless=stateless
        )
        try:
            listener = Listener(self._env, app, listen_on(port), token)
        except BaseException:
            await app.close()
            raise
        self._running.add(listener)
        return listener

    def mcp_app(
        self,
        *,
        token: str,
        hosts: Sequence[str] = (),
        origins: Sequence[str] = (),
        safe: bool = False,
        include: Sequence[str] = (),
        exclude: Sequence[str] = (),
        stateless: bool = True,
    ) -> App:
        from .asgi import App
        from .tokens import check_token

        check_token(token)
        server = self.server(safe, include, exclude, token, stateless)
        app = App(self._env, server, token, hosts, origins)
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
