"""Removing every trace of an endpoint."""

from __future__ import annotations

from typing import TYPE_CHECKING

from hostcore import Endpoints, LoginError, Logout, NotFoundError
from hostcore.text import did_you_mean

from .files import holders, is_plain_name, login_file, remove_entry
from .followers import pin_in_other_projects

if TYPE_CHECKING:
    from hostcore import Env


def log_out(env: Env, name: str) -> Logout:
    store, endpoints = env.settings_store, env.service(Endpoints)
    store.reload()
    held = holders(env, name)
    files = {holder.login_file for holder in held}
    if is_plain_name(name) and env.paths.user:
        files |= {login_file(env, name, scope) for scope in ("user", "local")}
    present = sorted(file for file in files if file and file.exists())
    scopes = {holder.layer for holder in held if not (holder.read_only or holder.login_file)}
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
        pin_in_other_projects(env, name)
    for file in present:
        remove_entry(file, name)
    store.reload()
    for scope in sorted(scopes):
        store.unset(("providers", name), scope=scope)
    endpoints.forget(name, cached=is_stored)
    store.save()
    return Logout(name, not is_stored)
