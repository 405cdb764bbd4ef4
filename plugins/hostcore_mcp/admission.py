"""What policy says of one server: `deny_mcp`, `allow_mcp`, and the lock on its command or URL."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import reduce
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hostcore import PolicyError
from hostcore.tree import format_key, merge
from hostcore_hookspecs.api.addresses import (
    command_matches,
    glob_covers_url,
    parse_url,
    url_pattern,
    url_spellings,
)
from hostcore_hookspecs.api.allowlists import organisation_settings
from hostcore_hookspecs.policy import Denial

from .names import command_spellings, urls_in

if TYPE_CHECKING:
    from hostcore import Env
    from hostcore_hookspecs.policy import PolicyOrigin, PolicySource

    from .launch import Launch


def check_patterns(source: PolicySource) -> None:
    """Raise for an entry of `allow_mcp` that could not mean what it seems to."""
    for number, entry in enumerate(source.policy.allow_mcp or ()):
        try:
            _check_entry(entry)
        except ValueError as error:
            fault = f"allow_mcp[{number}] is wrong: {error}. Correct it."
            raise source.error(fault, "allow_mcp", number) from None


def _check_entry(entry: Mapping[str, Any]) -> None:
    if ("url" in entry) == ("command" in entry):
        raise ValueError("it needs a url or a command, and not both")
    words = [*entry.get("command", ()), entry.get("url", ""), entry.get("cwd", "")]
    if any("${" in word.replace("${project}", "") for word in words):
        raise ValueError("it can use ${project}, but no variable, since users set those")
    if "url" in entry:
        if entry.keys() & {"env", "cwd"}:
            raise ValueError("env and cwd do not go with a url")
        url_pattern(entry["url"])
        return
    program, cwd = entry["command"][0], entry.get("cwd", "*")
    if " " in program and not os.path.dirname(program.partition(" ")[0]):
        raise ValueError("each argument must be an item of its own, as in [uvx, mcp-server-git]")
    for path in (*([program] if os.path.dirname(program) else []), cwd):
        if not (os.path.isabs(path) or path.startswith(("~", "${project}", "*"))):
            raise ValueError(f"{path} must be an absolute path")
    for word in entry["command"]:
        command_matches([word], [""])


def is_governed(env: Env, name: str) -> bool:
    """Whether policy fixes what the server `name` runs, so that a user must not change that."""
    return bool(env.policy.allowlists("allow_mcp") or _locks_on_target(env, name))


def _locks_on_target(env: Env, name: str) -> list[PolicyOrigin]:
    paths = [("mcp", name, key) for key in ("command", "url")]
    return [lock.origin for lock in env.policy.locks if lock.path in paths]


def admit(env: Env, launch: Launch) -> None:
    """Raise `PolicyError` unless the server may be started or contacted as `launch` says."""
    subject = f"The MCP server {launch.name!r}"
    if env.policy.rules("mcp"):
        words = () if launch.url else command_spellings(launch)
        env.policy.enforce("mcp", launch.name, *launch.aliases, *words)
        for url in [launch.url] if launch.url else urls_in(launch.args):
            _enforce_denials(env, subject, url)
        if host := _host_header(launch):
            _enforce_denials(env, subject, f"{launch.url.partition(':')[0]}://{host}")
    for _, origin in env.policy.entries("rules") if launch.is_hidden else ():
        raise PolicyError(
            f"{subject} has its host or program in a secret, where the rules of {origin} cannot "
            f"see it. Write it in {launch.key}, and keep only the key in the secret.",
            rule=f"{origin.overlay or origin.place}: rules",
        )
    for origin in _locks_on_target(env, launch.name):
        _enforce_lock(env, launch, origin)
    for entries, origin in env.policy.allowlists("allow_mcp"):
        extras = [list(_extras(env, launch, e)) for e in entries if _names(env, launch, e)]
        if all(extras):
            error = Denial(origin, "allow_mcp").error(subject)
            if extras:
                keys = _keys(launch, min(extras, key=len))
                fault = f"is not allowed by {origin} with {keys}, which allow_mcp does not name"
                raise PolicyError(f"{subject} {fault}. Remove that.", rule=error.rule)
            raise error


def admit_redirect(env: Env, name: str, url: str) -> None:
    """Raise `PolicyError` unless the server `name` could itself be at `url`."""
    subject = f"The address that the MCP server {name!r} redirects to"
    _enforce_denials(env, subject, url)
    for entries, origin in env.policy.allowlists("allow_mcp"):
        if not any(_allows_url(entry, url) for entry in entries):
            raise Denial(origin, "allow_mcp").error(subject)


def _enforce_denials(env: Env, subject: str, url: str) -> None:
    spellings = url_spellings(url)
    for regex, denial in env.policy.rules("mcp"):
        if any(map(regex.match, spellings)) or glob_covers_url(str(denial.pattern), url):
            raise denial.error(subject)


def _host_header(launch: Launch) -> str | None:
    """A `Host` header, which at a shared address chooses another server than the URL's."""
    return next((value for name, value in launch.headers.items() if name.lower() == "host"), None)


def _allows_url(entry: Mapping[str, Any], url: str) -> bool:
    address = parse_url(url)
    return bool(address and "url" in entry and url_pattern(entry["url"]).allows(address))


def _filled(env: Env, words: Sequence[str]) -> list[str]:
    return [os.path.expanduser(word).replace("${project}", str(env.folder)) for word in words]


def _names(env: Env, launch: Launch, entry: Mapping[str, Any]) -> bool:
    """Whether an entry of `allow_mcp` is for this URL or command."""
    if launch.is_hidden:  # It is judged again once its secrets are fetched.
        return ("url" in entry) == bool(launch.url)
    if launch.url or "command" not in entry:
        return _allows_url(entry, launch.url)
    pattern = _filled(env, entry["command"])
    return any(command_matches(pattern, [name, *launch.args]) for name in launch.program_names)


def _extras(env: Env, launch: Launch, entry: Mapping[str, Any]) -> Iterator[tuple[str, ...]]:
    """The settings by which the server could differ from what an entry of `allow_mcp` allows."""
    for name in launch.variables:
        if not any(fnmatchcase(name, glob) for glob in entry.get("env", ())):
            yield "env", name
    if launch.cwd:
        folders = (
            [os.path.normpath(f) for f in _filled(env, [entry["cwd"]])] if "cwd" in entry else []
        )
        if not any(command_matches([folder], [_plain(launch.cwd)]) for folder in folders):
            yield ("cwd",)
    if host := _host_header(launch):
        address = parse_url(launch.url)
        if not (address and _allows_url(entry, f"{address.scheme}://{host}{address.path}")):
            yield "headers", "Host"


def _plain(folder: str) -> str:
    """`folder` without `.` and extra slashes. `..` stays, since after a link it leads elsewhere."""
    return str(Path(folder))


def _enforce_lock(env: Env, launch: Launch, origin: PolicyOrigin) -> None:
    """Refuse what a user has added to a locked server, unless the same policy allows that."""
    layers = (
        (data.get("mcp") or {}).get(launch.name) for data in organisation_settings(env, origin)
    )
    meant: dict[str, Any] = reduce(merge, filter(None, layers), {})
    if not env.options["auth"]:
        meant = env.settings_store.schema.without_credentials(meant, ("mcp", launch.name))
    given = launch.entry
    changed: list[tuple[str, ...]] = [
        (key,) for key in ("args", "cwd") if (given.get(key) or None) != (meant.get(key) or None)
    ]
    for key in ("env", "headers"):
        ours, theirs = meant.get(key) or {}, given.get(key) or {}
        names = (name for name in {**ours, **theirs} if ours.get(name) != theirs.get(name))
        changed += [(key, name) for name in names if key == "env" or name.lower() == "host"]
    for entries, where in env.policy.allowlists("allow_mcp"):
        if (where.overlay, where.file) == (origin.overlay, origin.file):
            for entry in (e for e in entries if "command" in e and _names(env, launch, e)):
                extras = [("args",), *_extras(env, launch, entry)]
                changed = [
                    path for path in changed if path in extras or not _is_given(launch, path)
                ]
    if changed:
        raise PolicyError(
            f"The MCP server {launch.name!r} is locked by {origin}, so your settings cannot give "
            f"or change {_keys(launch, changed)}. Remove that.",
            rule=f"{origin.overlay or origin.place}: locked: {launch.key}",
        )


def _is_given(launch: Launch, path: tuple[str, ...]) -> bool:
    return (
        bool(launch.cwd)
        if path == ("cwd",)
        else launch.entry.get("env", {}).get(path[-1]) is not None
    )


def _keys(launch: Launch, paths: Sequence[tuple[str, ...]]) -> str:
    return ", ".join(format_key(("mcp", launch.name, *path)) for path in paths)
