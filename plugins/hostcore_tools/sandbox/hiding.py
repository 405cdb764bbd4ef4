"""The project's files that a tool may not read."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from fnmatch import fnmatchcase, translate
from glob import iglob
from pathlib import Path
from typing import TYPE_CHECKING

from hostcore import FileError
from hostcore.files import listing, read_text

if TYPE_CHECKING:
    from hostcore import Env

_USUAL = (
    *(".env", ".env.*", ".env-*", "*.env", ".envrc", ".dev.vars", ".flaskenv"),
    *("*.pem", "*.key", "*.p8", "*.p12", "*.pfx", "*.ppk", "*.jks", "*.keystore"),
    *("id_rsa*", "id_dsa*", "id_ecdsa*", "id_ed25519*", ".ssh", ".gnupg", ".aws"),
    *(".netrc", ".npmrc", ".pypirc", ".pgpass", ".git-credentials", ".vault-token", ".secrets"),
    *("credentials.json", "client_secret*.json", "service[-_]account*.json"),
    *("secrets.json", "secrets.toml", "secrets.yaml", "secrets.yml", "*.tfstate", "*.tfstate.*"),
)
_IS_USUAL = re.compile("|".join(map(translate, _USUAL)), re.IGNORECASE).match
_PUBLIC = (".example", ".sample", ".template", ".dist", ".pub")
# These are often committed with no secret in them, and `git diff` fails on a file that is hidden.
_HARMLESS_LINE = {
    ".npmrc": re.compile(
        r"(?i)(?!.*(auth|token|passw|secret|key|//.*@)).*=.*|[^=]*=\s*\$\{\w+\}|[#;][^=]*|"
    ),
    ".envrc": re.compile(r"(use|layout|dotenv\w*|source_\w+|watch_file|PATH_add)\b[^=]*|#[^=]*|"),
}


def _is_harmless(path: Path) -> bool:
    if line := _HARMLESS_LINE.get(path.name):
        with suppress(FileError):
            return all(
                line.fullmatch(text.strip()) for text in (read_text(path, 4096) or "").splitlines()
            )
    # `.env` is also a common name for a virtual environment.
    return os.path.exists(path / "pyvenv.cfg")


def listed_in_any_layer(env: Env, key: tuple[str, ...]) -> list[str]:
    """The items of a list in all layers of settings, so that none can shorten another's."""
    lists = (origin.value for origin in env.settings_store.explain(key) if not origin.ignored)
    return [str(item) for items in lists if isinstance(items, list) for item in items]


def hidden(env: Env) -> list[Path]:
    """Those that exist, by their own names: some may be links."""
    project, store, key = env.folder, env.settings_store, ("sandbox", "hide")
    names = [name for name in listing(project) if _IS_USUAL(name) and not name.endswith(_PUBLIC)]
    names = [name for name in names if not _is_harmless(project / name)]
    names += _matches(project, listed_in_any_layer(env, key))
    shown = list(map(os.path.normpath, store.get(("sandbox", "show")) or ()))
    names = [name for name in names if not any(fnmatchcase(name, glob) for glob in shown)]
    if env.policy.locks_on(key):
        names += _matches(project, store.get(key) or [])
    return [project / name for name in names]


def _matches(project: Path, globs: list[str]) -> list[str]:
    return [
        os.path.normpath(name)
        for glob in globs
        for name in iglob(str(glob), root_dir=project, recursive=True, include_hidden=True)
    ]
