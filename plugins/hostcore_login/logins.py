"""Logging in as one transaction, and logging out."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hostcore import (
    CloseError,
    Endpoints,
    FileError,
    HostcoreError,
    Login,
    LoginError,
    Logout,
    ModelInfo,
    NotFoundError,
    OAuthFlows,
    PolicyError,
    Provider,
    SettingsError,
    SettingsStore,
    Source,
    formats,
)
from hostcore.files import update_file
from hostcore.http import origin_of
from hostcore.paths import SETTINGS_NAMES
from hostcore.text import did_you_mean, expand
from hostcore.tree import Tree
from hostcore_hookspecs.api.login import LOGIN_FILES, LOGIN_VERSION, LoginScope

from .credentials import as_stored, check_may_hold_credentials
from .files import (
    checked_entry,
    entry_in,
    is_plain_name,
    layers_with,
    login_file,
    remove_entry,
    text_change,
)
from .keyring_keys import moved_to_keyring, tidying_keyring

if TYPE_CHECKING:
    from hostcore import Env


_OWN_KEYS = ("version", "provider", "url", "auth")


class Logins:
    """The `LoginMembers` service. That Protocol documents its methods."""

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
        keyring: bool = False,
    ) -> Login:
        env = self._env
        check_may_hold_credentials(env)
        file = login_file(env, name, scope)
        if sum(way is not None for way in (token, auth, open_url)) > 1:
            raise LoginError("A login takes one of token, auth and open_url. Leave the others out.")
        if keyring and (file is None or (token is None and auth is None)):
            raise LoginError("A login in the keyring needs a key, and the scope user or local.")
        if own := sorted((settings or {}).keys() & _OWN_KEYS):
            raise LoginError(f"The login itself sets {own[0]}. Leave it out of `settings`.")
        vendor, url = self._endpoints.locate(name, provider, url)
        if not (url or vendor.in_process):
            raise LoginError(f"{vendor.label} has no usual URL. Give one. {vendor.note}".strip())
        entry: Tree = {"version": LOGIN_VERSION, "provider": vendor.name}
        entry |= {"url": url} if url else {}
        entry = checked_entry(
            env, name, entry | self._user_keys(name, file, url) | dict(settings or {})
        )
        self._check_takes_effect(name, scope, vendor, url)
        _check_redirects_no_credential(env, name, scope, url)
        credential = await self._sign_in(vendor, url, open_url) if open_url else auth
        if (credential := token if credential is None else credential) is not None:
            entry["auth"] = as_stored(env, name, url, credential)
        async with tidying_keyring(env, name) as stored:
            if keyring:
                entry["auth"] = await moved_to_keyring(env, name, entry["auth"], stored)
            models, adopt = await self._endpoints.trial(name, entry, file)
            verified = verify(models) if verify else None
            verified = await verified if inspect.isawaitable(verified) else verified
            if verified is False:
                raise LoginError(f"`verify` refused the models of {name!r}, so nothing was saved.")
            # Nothing is awaited here, so no cancellation can come between file and memory.
            check_may_hold_credentials(env)
            self._commit(name, entry, file)
            endpoint = adopt()
        masked = self._store.masked(("providers", name, "auth"), entry.get("auth"))
        return Login(name, endpoint, masked, scope, verified, file)

    async def _sign_in(self, vendor: Provider, url: str, open_url: Callable[[str], object]) -> Tree:
        from .oauth import sign_in

        if vendor.oauth is None:
            raise LoginError(f"{vendor.label} has no browser sign-in. Give a key.")
        flows = self._env.service(OAuthFlows)
        return await sign_in(self._endpoints, flows, vendor.oauth, url, open_url)

    def _user_keys(self, name: str, file: Path | None, url: str) -> Tree:
        """What the user added to the earlier login. Its headers stay only with its origin."""
        if file:
            earlier = entry_in(formats.read_mapping(file), name, file)
        else:
            earlier = next(
                (la.data for la in layers_with(self._env, name) if la.name == "explicit"), {}
            )
        dropped = {*_OWN_KEYS, "headers"}
        with suppress(ValueError, SettingsError):
            if origin_of(expand(str(earlier.get("url")), "url", self._env.folder)) == origin_of(
                url
            ):
                dropped.remove("headers")
        return {key: value for key, value in earlier.items() if key not in dropped}

    def _check_takes_effect(self, name: str, scope: str | None, vendor: Provider, url: str) -> None:
        """Refuse a login that a higher layer would override, since it could not be relied on."""
        for layer in layers_with(self._env, name):
            if layer.name != "policy" and (layer.name, scope) != ("local", "user"):
                continue
            theirs = layer.data
            differs = {
                "provider": theirs.get("provider", vendor.name) != vendor.name,
                "url": self._endpoints.locate(name, vendor.name, theirs.get("url", url))[1] != url,
                "auth": bool(theirs.get("auth")),
            }
            for key in filter(differs.get, differs):
                if layer.name == "policy":
                    origin = self._env.policy.locks_on(("providers", name, key))[0].origin
                    raise PolicyError(
                        f"providers.{name}.{key} is locked by {origin}. Ask its "
                        "maintainers if it has to change."
                    )
                raise LoginError(
                    f"{layer.label} sets providers.{name}.{key} for this project, and would "
                    "override this login. Log in with the scope `local`, or log out first."
                )

    def _save_pending(self) -> None:
        """Save earlier edits of the settings, which must not land on what comes next."""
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
        update_file(file, text_change(file, lambda content: {**content, name: entry}))
        self._store.reload()
        # An earlier login in memory lies above every file.
        for layer in layers_with(self._env, name):
            if layer.name == "explicit" and layer.data.keys() & _OWN_KEYS:
                kept = self._user_keys(name, None, entry.get("url", ""))
                self._store.set(key, kept, scope="explicit")

    async def logout(self, name: str) -> Logout:
        check_may_hold_credentials(self._env)
        self._save_pending()
        self._store.reload()
        async with tidying_keyring(self._env, name):
            return _log_out(self._env, name)


def _log_out(env: Env, name: str) -> Logout:
    store, endpoints = env.settings_store, env.service(Endpoints)
    held = layers_with(env, name)
    files = {layer.login_file for layer in held}
    if is_plain_name(name) and env.paths.user:
        files |= {login_file(env, name, scope) for scope in ("user", "local")}
    present = sorted(file for file in files if file and file.exists())
    scopes = {layer.name for layer in held if not (layer.read_only or layer.login_file)}
    is_stored = bool(present or scopes)
    if not is_stored and not endpoints.is_detected(name):
        if held:
            raise LoginError(
                f"The endpoint {name!r} has no login. It comes from {held[-1].label}, which "
                "cannot be changed here."
            )
        near = did_you_mean(name, env.endpoints()) or " `hostcore models` shows them."
        raise NotFoundError(f"There is no endpoint {name!r} to log out of.{near}")
    if is_stored:
        _pin_url_in_other_projects(env, name)
    for file in present:
        remove_entry(file, name)
    store.reload()
    for scope in sorted(scopes):
        store.unset(("providers", name), scope=scope)
    endpoints.forget(name, cached=is_stored)
    store.save()
    return Logout(name, not is_stored)


def _inherits_url(data: object, *, keys: bool) -> bool:
    """Whether a layer has headers or `keys` but no URL, so that they go where a lower one says."""
    if not isinstance(data, Mapping) or "url" in data:
        return False
    auth = data.get("auth")
    is_bound = isinstance(auth, Mapping) and "origin" in auth
    return bool(data.get("headers") or (keys and auth and not is_bound))


def _other_projects(env: Env, name: str) -> Iterator[tuple[Path, SettingsStore]]:
    """The local settings of each other project that has such a key or header."""
    key = ("providers", name)
    for folder in sorted(env.paths.user.glob("projects/*/")) if env.paths.user else ():
        if folder != env.paths.local:
            main = Source.file(*(folder / file for file in SETTINGS_NAMES), name="local")
            logins = Source.glob(folder, LOGIN_FILES, mount="providers")
            with SettingsStore([main, logins], poll=None) as store:
                if _inherits_url(store.get(key), keys=True):
                    yield store.explain(key)[0].file or folder, store


def _shared(env: Env, name: str) -> dict[str, Any]:
    """The endpoint's `provider` and `url` as every project inherits them, as far as they exist."""
    shared = {
        key: value
        for layer in layers_with(env, name)
        if layer.name not in ("local", "explicit")
        for key, value in layer.data.items()
        if key in ("provider", "url")
    }
    vendor = env.service(Endpoints).providers().get(shared.get("provider", name))
    return {"url": vendor.url, **shared} if vendor and vendor.url else shared


def _shared_origin(env: Env, name: str) -> str | None:
    endpoints, shared = env.service(Endpoints), _shared(env, name)
    with suppress(HostcoreError, KeyError):
        return origin_of(endpoints.locate(name, shared.get("provider"), shared["url"])[1])
    return None


def _check_redirects_no_credential(env: Env, name: str, scope: str | None, url: str) -> None:
    """Refuse a login that would lead a higher layer's key or headers to another origin."""
    present = env.endpoints(secret=True).get(name)
    if scope and present and present.url and origin_of(present.url) != origin_of(url):
        for layer in layers_with(env, name):
            is_above = layer.name == "explicit" or (layer.name, scope) == ("local", "user")
            # A key up there is either replaced by the login, or has already refused it.
            if is_above and _inherits_url(layer.data, keys=False):
                raise LoginError(
                    f"{layer.label} sets providers.{name}.headers for {origin_of(present.url)}, "
                    f"and this login would send them to {origin_of(url)}. Unset them, or log out "
                    "first."
                )
    if scope == "user" and _shared_origin(env, name) != origin_of(url):
        for file in [file for file, _ in _other_projects(env, name)]:
            raise LoginError(
                f"{file} gives {name!r} a key or headers for another project, and this login would "
                f"send them to {origin_of(url)}. Add there the `url` that they are for."
            )


def _pin_url_in_other_projects(env: Env, name: str) -> None:
    """Before a logout takes the URL away, write it beside the keys and headers that rely on it."""
    shared = _shared(env, name)
    going = {key for layer in layers_with(env, name) if layer.name == "user" for key in layer.data}
    if "url" not in shared or not going & {"provider", "url"}:
        return
    for _, store in _other_projects(env, name):
        for key, value in shared.items():
            if not store.get(("providers", name, key)):
                store.set(("providers", name, key), value, scope="local")
