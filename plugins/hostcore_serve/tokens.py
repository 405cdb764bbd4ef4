"""The bearer token, and the file that holds it."""

from __future__ import annotations

import os
import re
import secrets
from pathlib import Path
from typing import TYPE_CHECKING

from hostcore import FileError, HostcoreError, files

if TYPE_CHECKING:
    from hostcore import Env

_TOKEN = re.compile(r"[!-~]{1,4096}")
_RULE = "one word of at most 4,096 ASCII letters, digits and punctuation"
_GUESSABLE_BELOW = 16


def new_token() -> str:
    return secrets.token_hex(32)


def check_token(token: object) -> None:
    if not (isinstance(token, str) and _TOKEN.fullmatch(token)):
        raise HostcoreError(f"The token must be {_RULE}. secrets.token_hex(32) makes one.")


def token_in(env: Env, path: Path) -> str:
    """The file's token. A missing file is made, once however many servers start together."""
    if not path.exists():
        files.update_file(path, lambda text: f"{new_token()}\n" if text is None else text)
    token = (files.read_text(path) or "").strip()
    if not _TOKEN.fullmatch(token):
        raise FileError(path, f"must hold the token alone: {_RULE}. Delete it to get a new one.")
    if os.name == "posix" and path.stat().st_mode & 0o006:
        env.report(f"Other users can open {path}. Run chmod 600 on it.")
    if len(token) < _GUESSABLE_BELOW:
        env.report(f"The token in {path} is short enough to guess. Delete it to get a new one.")
    return token
