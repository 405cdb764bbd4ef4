"""What a server's settings come to once they are filled in: a URL, or a program to run."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache, partial
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hostcore import masking
from hostcore.files import inside
from hostcore.paths import typed, which
from hostcore.text import expand
from hostcore.tree import format_key
from hostcore_hookspecs.api.placeholders import check_placeholders

from .names import SHELL_FLAG
from .people import Person, refuse_person, with_person

if TYPE_CHECKING:
    from hostcore import Env


def secret_placeholder(name: str) -> str:
    return f"${{secret:{name}}}"


def _with_home(value: object) -> object:
    """A value whose leading `~` or `$HOME` is filled in, as a shell would do it."""
    if not isinstance(value, str):
        return value
    home = r"^(--?[\w-]+=)?(?:~|\$HOME)(?=/|$)"
    return re.sub(home, lambda found: (found[1] or "") + os.path.expanduser("~"), value)


def _arguments(command: str, given: Sequence[object]) -> Iterator[object]:
    """A shell fills in its own script, and a program that runs elsewhere has another home."""
    is_elsewhere = Path(command).stem in ("ssh", "wsl", "kubectl")
    for before, word in pairwise(["", *given]):
        yield word if is_elsewhere or SHELL_FLAG.fullmatch(str(before)) else _with_home(word)


def _variables(given: Mapping[str, object]) -> dict[str, object]:
    """Without each `NAME: ${NAME:-}` that is not set, which passes on only what is there."""
    return {n: _with_home(v) for n, v in given.items() if v != f"${{{n}:-}}" or n in os.environ}


@lru_cache(8)
def path_outside(path: str, project: Path) -> str:
    """`path` without the project's folders, unless the project is the home folder or above it."""
    folders = filter(os.path.isabs, path.split(os.pathsep))
    is_project = not inside(os.path.expanduser("~"), project)
    return os.pathsep.join(f for f in folders if not (is_project and inside(f, project)))


class Target:
    """A server's settings with their variables filled in, which policy has yet to judge.

    `secrets` has the value of each secret that they name: its placeholder, unless it was given.
    Likewise its headers name a `person` only if one was given. The program of one that
    `is_governed` is never found in the project.
    """

    def __init__(
        self,
        env: Env,
        name: str,
        entry: Mapping[str, Any],
        secrets: Mapping[str, str] = {},
        is_governed: bool = False,
        person: Person | None = None,
    ) -> None:
        self.name = name
        self.key = format_key(("mcp", name))
        self.entry = entry
        self.secrets = dict(secrets)
        self.is_governed = is_governed
        self.person = person
        self.env = env
        self._filled: dict[str, str] = {}
        self.command = typed(self._text("command", entry.get("command", "")))
        self.args = [self._text("args", a) for a in _arguments(self.command, entry.get("args", ()))]
        self.cwd = typed(self._text("cwd", entry.get("cwd", "")))
        self.url = self._text("url", entry.get("url", "")).strip()
        self.variables = self._values("env", _variables(entry.get("env", {})))
        headers = self._values("headers", entry.get("headers", {})).items()
        # An empty one stands for an optional key that is not set.
        self.headers = {name: value.strip() for name, value in headers if value.strip()}
        oauth = entry["oauth"] if isinstance(entry.get("oauth"), dict) else {}
        self.oauth = {
            key: self._text(f"oauth.{key}", value) if isinstance(value, str) else value
            for key, value in oauth.items()
        }
        path = os.environ.get("PATH", os.defpath)
        self.path = path_outside(path, env.folder) if is_governed and self.command else None
        self.program = self._find(self.command) if self.command else None

    def _text(self, key: str, value: object) -> str:
        text = str(value).lower() if isinstance(value, bool) else str(value)
        if key.startswith("headers."):
            return with_person(text, f"{self.key}.{key}", self.person, partial(self._expanded, key))
        refuse_person(text, f"{self.key}.{key}")
        return self._expanded(key, text)

    def _expanded(self, key: str, text: str) -> str:
        # Elsewhere `$VAR` may be for a shell, and an import keeps such a server, switched off.
        if key.partition(".")[0] in ("url", "headers") and self.entry.get("enabled", True):
            check_placeholders(text, f"{self.key}.{key}")
        for variable in re.findall(r"\$\{(?!secret:[^-])(\w+)", text):
            self._filled[variable] = os.environ.get(variable, "")
            # A project's server is in no layer of the settings, where the masker would find it.
            masking.remember(self._filled[variable], name=key.rpartition(".")[2])
        return expand(text, f"{self.key}.{key}", self.env.folder, self._secret)

    def _secret(self, name: str) -> str:
        return self.secrets.setdefault(name, secret_placeholder(name))

    def _values(self, key: str, given: Mapping[str, object]) -> dict[str, str]:
        return {n: self._text(f"{key}.{n}", v) for n, v in given.items() if v is not None}

    def _find(self, command: str) -> str | None:
        if os.path.dirname(command):
            file = os.path.join(self.cwd, command)
            return os.path.normpath(file) if os.path.isabs(file) and os.path.isfile(file) else None
        found = which(command, path=self.variables.get("PATH", self.path))
        return found if found and os.path.isabs(found) else None

    @property
    def program_names(self) -> list[str]:
        """Its program's path, and the bare name if that leads to the very same path."""
        if not self.program:
            is_relative = os.path.dirname(self.command) and not os.path.isabs(self.command)
            return [] if is_relative else [self.command]
        bare = os.path.basename(self.program) if os.path.dirname(self.command) else self.command
        names = dict.fromkeys((bare, os.path.splitext(bare)[0]))  # On Windows, npx is npx.cmd.
        return [self.program, *(name for name in names if self._find(name) == self.program)]

    @property
    def is_hidden(self) -> bool:
        """Whether its host or its program is in a secret that has not been fetched."""
        unknown = (v for name, v in self.secrets.items() if v == secret_placeholder(name))
        place = re.sub(r"(://[^/?#]*).*", r"\1", self.url).rpartition("@")[2] or self.command
        return any(placeholder in place for placeholder in unknown)
