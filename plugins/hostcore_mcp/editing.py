"""Adding a server to the settings, and saying what it would run."""

from __future__ import annotations

import re
import shlex
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from hostcore import SettingsError, schemas
from hostcore.tree import format_key

from . import masking
from .launch import Launch, check_entry, layers_with
from .settings import KEYS

if TYPE_CHECKING:
    from hostcore import Env

_ONLY_VARIABLES = re.compile(r"(\w+ )?(\$\{\w+\})+")


class TakenError(SettingsError):
    """Another server has the name."""


def put(
    env: Env, name: str, entry: dict[str, Any], scope: str, replace: bool, dry_run: bool = False
) -> tuple[str, list[str]]:
    """Gives what was done, and what the user must do before the server can start."""
    notes = _checked(env, name, entry)
    layers = layers_with(env, name)
    if layers.get(scope) == entry or (layers and env.settings_store.get(("mcp", name)) == entry):
        return "unchanged", notes
    # Layers merge, so the new server would inherit the other's variables and headers.
    if others := [layer for layer in layers if layer != scope]:
        raise TakenError(
            f"The {others[-1]} settings already have a server named {name!r}. Remove that first, "
            "or use another name."
        )
    if layers and not replace:
        raise TakenError(f"Another server is already named {name!r}. To replace it, add --replace.")
    if not dry_run:
        env.settings_store.set(("mcp", name), entry, scope=scope)
    return "replaced" if layers else "added", notes


def _checked(env: Env, name: str, entry: dict[str, Any]) -> list[str]:
    if not (name.strip() and name.isprintable()):
        raise SettingsError(f"{name!r} cannot name a server. Use one line of visible text.")
    check_entry(name, entry)
    for key, value in entry.items():
        for error in schemas.validator(KEYS[key][1], mask="its value").iter_errors(value):
            raise SettingsError(f"{format_key(('mcp', name, key))} is wrong: {error.message}.")
    try:
        Launch(env, name, entry)
    except SettingsError as error:
        if "${" not in str(entry):
            raise
        return [str(error)]
    return []


def described(entry: Mapping[str, Any]) -> str:
    """All that a server would run or send, with variables unfilled and credentials masked."""
    words = [entry["url"]] if "url" in entry else [entry["command"], *entry.get("args", ())]
    secrets = {*masking.in_arguments(words), *masking.in_arguments(words[0].split())}
    hidden = [secret for secret in secrets if not _ONLY_VARIABLES.fullmatch(secret)]
    facts = [f"in {entry['cwd']}"] if "cwd" in entry else []
    for name, value in {**entry.get("env", {}), **entry.get("headers", {})}.items():
        variables = "".join(re.findall(r"\$\{\w+\}", value))
        facts.append(f"{name}={value if _ONLY_VARIABLES.fullmatch(value) else '***' + variables}")
    if entry.get("enabled") is False:
        facts.append("disabled")
    line = " ".join(shlex.quote(word) if " " in word else word for word in words)
    return masking.masked(line, hidden) + (f" ({', '.join(facts)})" if facts else "")
