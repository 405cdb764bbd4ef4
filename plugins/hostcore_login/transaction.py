"""Login as one transaction."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hostcore import (
    CloseError,
    Endpoints,
    FileError,
    Login,
    LoginError,
    Logout,
    ModelInfo,
    OAuthFlows,
    PolicyError,
    Provider,
    SettingsError,
    formats,
)
from hostcore.tree import Tree
from hostcore_hookspecs.api.login import LOGIN_VERSION, LoginScope

from .credentials import check_may_hold_credentials, shaped
from .files import change_file, checked_entry, entry_in, holders, login_file
from .followers import check_moves_none
from .logout import log_out

if TYPE_CHECKING:
    from hostcore import Env

_OWN_KEYS = ("version", "provider", "url", "auth")


class Logins:
    def __init__(self, env: Env) -> None:
        self._env = env
        self._store = env.settings_store

    @property
    def _endpoints(self) -> Endpoints:
        return self._env.service(Endpoints)

    def login_presets(self) -> list[Provider]:
        return [
            provider for provider in self._endpoints.providers().values() if not provider.secret
        ]

    def login_paste(self, address: str) -> bool:
        return self._env.service(OAuthFlows).paste(address)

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
    ) -> Login:
        env = self._env
        check_may_hold_credentials(env)
        file = login_file(env, name, scope)
        if sum(way is not None for way in (token, auth, open_url)) > 1:
            raise LoginError("A login takes one of token, auth and open_url. Leave the others out.")
        if own := sorted((settings or {}).keys() & _OWN_KEYS):
            raise LoginError(f"The login itself sets {own[0]}. Leave it out of `settings`.")
        vendor, url = self._endpoints.locate(name, provider, url)
        if not url:
            raise LoginError(f"{vendor.label} has no usual URL. Give one. {vendor.note}".strip())
        entry = {"version": LOGIN_VERSION, "provider": vendor.name, "url": url}
        entry = checked_entry(env, name, entry | self._kept(name, file, url) | dict(settings or {}))
        self._check_takes_effect(name, scope, vendor, url)
        check_moves_none(env, name, scope, url)
        credential = await self._sign_in(vendor, url, open_url) if open_url else auth
        if (credential := token if credential is None else credential) is not None:
            entry["auth"] = shaped(env, name, url, credential)
        models, adopt = await self._endpoints.trial(name, entry, file)
        verified = verify(models) if verify else None
        verified = await verified if inspect.isawaitable(verified) else verified
        if verified is False:
            raise LoginError(f"`verify` refused the models of {name!r}, so nothing was saved.")
        # Nothing is awaited from here on, so no cancellation can come between file and memory.
        check_may_hold_credentials(env)
        self._commit(name, entry, file)
        endpoint = adopt()
        masked = self._store.masked(("providers", name, "auth"), entry.get("auth"))
        return Login(name, endpoint, masked, scope, verified, file)

    async def _sign_in(self, vendor: Provider, url: str, open_url: Callable[[str], object]) -> Tree:
        from .oauth import signed_in

        if vendor.oauth is None:
            raise LoginError(f"{vendor.label} has no browser sign-in. Give a key.")
        flows = self._env.service(OAuthFlows)
        return await signed_in(self._endpoints, flows, vendor.oauth, url, open_url)

    def _kept(self, name: str, file: Path | None, url: str) -> Tree:
        """What the user added to the earlier login. Its headers stay only with its origin."""
        if file:
            earlier = entry_in(formats.read_mapping(file), name, file)
        else:
            earlier = next((h.data for h in holders(self._env, name) if h.layer == "explicit"), {})
        dropped, origin = {*_OWN_KEYS, "headers"}, self._endpoints.origin
        with suppress(ValueError, SettingsError):
            if origin(self._env.expand(str(earlier.get("url")))) == origin(url):
                dropped.remove("headers")
        return {key: value for key, value in earlier.items() if key not in dropped}

    def _check_takes_effect(self, name: str, scope: str | None, vendor: Provider, url: str) -> None:
        """Refuse a login that a higher layer would override, since it could not be relied on."""
        for holder in holders(self._env, name):
            if holder.layer != "policy" and (holder.layer, scope) != ("local", "user"):
                continue
            theirs = holder.data
            differs = {
                "provider": theirs.get("provider", vendor.name) != vendor.name,
                "url": self._endpoints.locate(name, vendor.name, theirs.get("url", url))[1] != url,
                "auth": bool(theirs.get("auth")),
            }
            for key in filter(differs.get, differs):
                if holder.layer == "policy":
                    overlay = self._env.policy.locks_on(("providers", name, key))[0].overlay
                    raise PolicyError(
                        f"providers.{name}.{key} is locked by the overlay {overlay!r}. Ask its "
                        "maintainers if it has to change."
                    )
                raise LoginError(
                    f"{holder.label} sets providers.{name}.{key} for this project, and would "
                    "override this login. Log in with the scope `local`, or log out first."
                )

    def _save_pending(self) -> None:
        """A refreshed token that still waits to be saved must not land on what comes next."""
        with suppress(FileError, CloseError):
            self._store.save()

    def _commit(self, name: str, entry: Tree, file: Path | None) -> None:
        key = ("providers", name)
        if file is None:
            locked = {lock.path[2] for lock in self._env.policy.locks_on(key) if lock.path[2:]}
            free = {k: value for k, value in entry.items() if k not in locked & {"provider", "url"}}
            self._store.set(key, free, scope="explicit")
            return
        self._save_pending()
        change_file(file, lambda content: {**content, name: entry})
        self._store.reload()
        # An earlier login in memory lies above every file.
        for holder in holders(self._env, name):
            if holder.layer == "explicit" and holder.data.keys() & _OWN_KEYS:
                kept = self._kept(name, None, entry["url"])
                self._store.set(key, kept, scope="explicit")

    async def logout(self, name: str) -> Logout:
        check_may_hold_credentials(self._env)
        self._save_pending()
        return log_out(self._env, name)
