"""Keys and headers that name no URL, and so go wherever a layer below them points."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hostcore import Endpoints, HostcoreError, LoginError, SettingsStore, Source
from hostcore.paths import SETTINGS_NAMES
from hostcore_hookspecs.api.login import LOGIN_FILES

from .files import holders

if TYPE_CHECKING:
    from hostcore import Env


def _follows(data: object, *, keys: bool) -> bool:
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
                if _follows(store.get(key), keys=True):
                    yield store.explain(key)[0].file or folder, store


def _shared(env: Env, name: str) -> dict[str, Any]:
    """The endpoint's `provider` and `url` as every project inherits them, as far as they exist."""
    shared = {
        key: value
        for holder in holders(env, name)
        if holder.layer not in ("local", "explicit")
        for key, value in holder.data.items()
        if key in ("provider", "url")
    }
    vendor = env.service(Endpoints).providers().get(shared.get("provider", name))
    return {"url": vendor.url, **shared} if vendor and vendor.url else shared


def _shared_origin(env: Env, name: str) -> str | None:
    endpoints, shared = env.service(Endpoints), _shared(env, name)
    with suppress(HostcoreError, KeyError):
        return endpoints.origin(endpoints.locate(name, shared.get("provider"), shared["url"])[1])
    return None


def check_moves_none(env: Env, name: str, scope: str | None, url: str) -> None:
    """Refuse a login that would lead a higher layer's key or headers to another origin."""
    origin = env.service(Endpoints).origin
    present = env.endpoints(secret=True).get(name)
    if scope and present and present.url and origin(present.url) != origin(url):
        for holder in holders(env, name):
            is_above = holder.layer == "explicit" or (holder.layer, scope) == ("local", "user")
            # A key up there is either replaced by the login, or has already refused it.
            if is_above and _follows(holder.data, keys=False):
                raise LoginError(
                    f"{holder.label} sets providers.{name}.headers for {origin(present.url)}, and "
                    f"this login would send them to {origin(url)}. Unset them, or log out first."
                )
    if scope == "user" and _shared_origin(env, name) != origin(url):
        for file in [file for file, _ in _other_projects(env, name)]:
            raise LoginError(
                f"{file} gives {name!r} a key or headers for another project, and this login would "
                f"send them to {origin(url)}. Add there the `url` that they are for."
            )


def pin_in_other_projects(env: Env, name: str) -> None:
    """Before a logout takes the URL away, write it beside the keys and headers that rely on it."""
    shared = _shared(env, name)
    going = {key for holder in holders(env, name) if holder.layer == "user" for key in holder.data}
    if "url" not in shared or not going & {"provider", "url"}:
        return
    for _, store in _other_projects(env, name):
        for key, value in shared.items():
            if not store.get(("providers", name, key)):
                store.set(("providers", name, key), value, scope="local")
