"""The settings that say who may use a server over HTTP. A project's file may set none of them."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any

from hostcore import Setting, SettingsError

if TYPE_CHECKING:
    from hostcore import Env

_NAME = {"type": "string", "minLength": 1}
_NAMES = {**_NAME, "type": ["string", "array"], "items": _NAME}
_SCOPE = {"type": "string", "pattern": r"^[ !#-\[\]-~]*$"}
_SCOPES = {**_SCOPE, "type": ["string", "array"], "items": _SCOPE}
_URL = {
    "type": "string",
    "pattern": r"\$\{|^https?://[A-Za-z0-9.:_\[\]-]+(/[A-Za-z0-9._~%:@=+/-]*)?$",
    "patternErrorMessage": "is not an ASCII http:// or https:// URL without a user, query or #",
}

SETTINGS = (
    Setting("serve.url", None, "The URL at which clients reach `serve --http`.", _URL),
    Setting(
        "serve.shared_logins",
        [],
        "The MCP servers at which signed-in people may act under this account's own login.",
        {"type": "array", "items": _NAME},
    ),
    Setting(
        "serve.oidc.issuer",
        None,
        "The OpenID provider whose access tokens `serve --http` takes, in the shared one's place.",
        _URL,
    ),
    Setting(
        "serve.oidc.audience",
        None,
        "The `aud` that a token must have, or a list to have one of; by default serve.url.",
        _NAMES,
    ),
    Setting("serve.oidc.scopes", [], "The scopes that a token must have.", _SCOPES),
    Setting(
        "serve.oidc.groups_claim",
        "groups",
        "The claim with a person's groups. A nested one is written as in realm_access.roles.",
        _NAMES,
    ),
    Setting(
        "serve.oidc.jwks_url",
        None,
        "Where the issuer's keys are read; by default where its metadata says.",
        {"type": "string", "pattern": r"\$\{|^https?://[^\s/?#]\S*$"},
    ),
)


def expanded(env: Env, key: str) -> Any:
    """One of the URLs or the audience, with its placeholders filled in."""

    def filled(text: str) -> str:
        [schema] = [setting.schema or {} for setting in SETTINGS if setting.key == key]
        text = env.expand(text, key).strip()
        # An empty issuer must not pass for none, which would put the shared token in force.
        if "${" in text or not re.search(schema.get("pattern", "."), text):
            fault = schema.get("patternErrorMessage", "is empty or malformed")
            raise SettingsError(f"{key} {fault} once it is filled in. Correct its variable.")
        return text

    value = env.settings_store.get(key)
    return value and (filled(value) if isinstance(value, str) else list(map(filled, value)))


def words(value: object) -> list[str]:
    """A list of scopes, which may be written as one text with spaces."""
    items = value if isinstance(value, list | tuple) else [value]
    return [word for item in items if isinstance(item, str) for word in item.split()]


def has_oidc(env: Env) -> bool:
    """Whether clients sign in at an OpenID provider, so that no shared token is made or taken."""
    return bool(env.settings_store.get("serve.oidc.issuer"))
