"""Which of the host's variables a child gets."""

from __future__ import annotations

import fnmatch
import os
import re
import sys
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import TYPE_CHECKING

from hostcore import ProcessError
from hostcore.masking import is_secret_name, secrets_in

if TYPE_CHECKING:
    from hostcore import Env

ALLOWED = (
    *("PATH", "PATHEXT", "TMP", "TEMP", "TMPDIR"),
    *("HOME", "USERPROFILE", "HOMEDRIVE", "HOMEPATH", "APPDATA", "LOCALAPPDATA", "PROGRAMDATA"),
    *("XDG_*", "SystemRoot", "windir", "ComSpec", "SystemDrive"),
    *("USERNAME", "USER", "LOGNAME", "SHELL"),
    *("LANG", "LC_ALL", "LC_CTYPE", "TZ", "TERM", "COLORTERM"),
    *("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy"),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"),
    "NODE_EXTRA_CA_CERTS",
)
BLOCKED = (
    "ANTHROPIC_API_KEY",
    "ANTHROPIC_AUTH_TOKEN",
    "ANTHROPIC_BASE_URL",
    "OPENCLAW_GATEWAY_TOKEN",
)
LOAD_CODE = (
    *("NODE_OPTIONS", "NODE_PATH"),
    *("PYTHONPATH", "PYTHONHOME", "PYTHONSTARTUP", "PYTHONINSPECT", "PYTHONUSERBASE"),
    *("LD_PRELOAD", "LD_AUDIT", "DYLD_INSERT_LIBRARIES", "BASH_ENV"),
    *("PERL5OPT", "PERL5LIB", "RUBYOPT", "RUBYLIB", "JAVA_TOOL_OPTIONS", "_JAVA_OPTIONS"),
)


def is_windows(platform: str | None) -> bool:
    return (platform or sys.platform).lower() in ("win32", "windows", "nt")


@lru_cache(maxsize=64)
def _any_of(globs: tuple[str, ...], windows: bool) -> re.Pattern[str]:
    pattern = "|".join(map(fnmatch.translate, globs)) or "(?!)"
    return re.compile(pattern, re.IGNORECASE if windows else 0)


def _names(given: Iterable[str]) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given)


def _check(name: object, value: object) -> None:
    if not isinstance(name, str) or not name or "=" in name or "\0" in name:
        shown = str(name).partition("=")[0]
        raise ProcessError(f"The variable name {shown!r} is empty, or holds = or NUL. Rename it.")
    if not isinstance(value, str) or "\0" in value:
        raise ProcessError(f"The value of the variable {name} must be text without NUL.")


class Variables:
    def __init__(self, env: Env) -> None:
        self._env = env

    def child_env(
        self,
        extra: Mapping[str, str] | None = None,
        *,
        allow: Iterable[str] = (),
        inherit: bool = False,
        base: Mapping[str, str] | None = None,
        blocklist: Iterable[str] | None = None,
        platform: str | None = None,
    ) -> dict[str, str]:
        windows = is_windows(platform)
        fold = str.upper if windows else str
        asked, configured = _names(allow), self._configured("allow")
        allowed = _any_of(("*",) if inherit else (*ALLOWED, *configured, *asked), windows)
        blocked = _any_of(self._blocklist(blocklist), windows)
        loads_code = _any_of(LOAD_CODE, windows)
        # To name a variable in the call is as explicit as to give its value.
        named = set(map(fold, asked))
        host = os.environ if base is None else base
        passed = {
            fold(name): (name, value)
            for name, value in host.items()
            if fold(name) in named or (allowed.match(name) and not blocked.match(name))
            if not loads_code.match(name)
        }
        for name, value in (extra or {}).items():
            _check(name, value)
            passed[fold(name)] = name, value
        for name in (*asked, *configured):
            if name in host and fold(name) not in passed:
                why = "it loads code" if loads_code.match(name) else "it is on the blocklist"
                self._env.report(
                    f"{name} is allowed for child processes, but does not pass: {why}. Give its "
                    "value explicitly where it is needed."
                )
        meant = {*named, *map(fold, configured), *map(fold, extra or ())}
        self._warn([name for name in passed if name not in meant], _any_of(ALLOWED, windows))
        return dict(sorted(passed.values()))

    def is_blocked(
        self, name: str, *, blocklist: Iterable[str] | None = None, platform: str | None = None
    ) -> bool:
        return bool(_any_of(self._blocklist(blocklist), is_windows(platform)).match(name))

    def looks_sensitive(self, name: str) -> bool:
        return is_secret_name(name.upper())

    def credentials(self, variables: Mapping[str, str]) -> list[str]:
        """The values that must not show in an error."""
        listed = _any_of((*self._provider_keys(), *self._configured("block")), is_windows(None))
        whole = [v for n, v in variables.items() if listed.match(n) or self.looks_sensitive(n)]
        in_urls = secrets_in(*(value for value in variables.values() if "://" in value))
        # Of `user:password`, the user's name may show.
        return whole + [secret for secret in in_urls if secret.partition(":")[2] not in in_urls]

    def _warn(self, unnamed: list[str], usual: re.Pattern[str]) -> None:
        if names := sorted(n for n in unnamed if self.looks_sensitive(n) and not usual.match(n)):
            self._env.report(
                f"A child process inherits what may be credentials: {', '.join(names)}. Name "
                "each in the setting child_env.block to keep it back, or in child_env.allow."
            )

    def _blocklist(self, custom: Iterable[str] | None) -> tuple[str, ...]:
        if custom is not None:
            return _names(custom)
        return (*BLOCKED, *self._provider_keys(), *self._configured("block"))

    def _provider_keys(self) -> list[str]:
        providers = (provider for _, provider in self._env.declared("provider"))
        return [name for provider in providers for name in provider.key_variables]

    def _configured(self, name: str) -> list[str]:
        """Every layer's names, so that no list shortens another; or the locked list alone."""
        key, store = ("child_env", name), self._env.settings_store
        if self._env.policy.locks_on(key):
            return list(store.get(key) or ())
        lists = (origin.value for origin in store.explain(key) if not origin.ignored)
        return [item for names in lists if isinstance(names, list) for item in map(str, names)]
