"""How one server is run or reached: its settings filled in, checked, and masked for display."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl, urlsplit

from hostcore import HostcoreError, McpError, Server, SettingsError, masking
from hostcore.files import inside
from hostcore.paths import typed
from hostcore.tree import format_key
from hostcore_hookspecs.api.placeholders import check_placeholders

from . import ShutdownHook
from .names import SHELL_FLAG, command_aliases, digest, url_aliases
from .settings import check_entry

if TYPE_CHECKING:
    from hostcore import ChildProcess, Env

    from .logs import ServerLog

MASK = "***"
# Masking every short value, such as `info`, would leave no message readable.
_SHORTEST_SECRET, _SHORTEST_NAMED_SECRET = 8, 4
_SHELL_WORD = r"""(?:[^\s'";&|]|'[^']*'|"[^"]*")+"""
_PARENTS = "HOSTCORE_MCP_PARENTS"
_SCRIPTS = (".py", ".js", ".mjs", ".cjs", ".ts", ".jar", ".sh", ".rb", ".php", ".dll")


def shown_origin(url: str) -> str:
    """A URL's scheme, host and port as they are written, even in a wrong or unfilled one."""
    scheme, rest = re.split(r"(?<=://)", url, maxsplit=1) if "://" in url else ("", url)
    host = re.split("[/?#]", rest)[0].rpartition("@")[2]
    # A `/` in the password.
    if "@" in rest and not re.fullmatch(r"(\[.*\]|\$\{.*\}|[^:]*)(:\d+|:\$\{.*\})?", host):
        host = re.split("[/?#]", rest.rpartition("@")[2])[0]
    return scheme + host


def target_of(entry: Mapping[str, Any]) -> str:
    """The program or the origin, for a status. Arguments, paths and queries may be secret."""
    if "url" in entry:
        return shown_origin(entry["url"])
    command = str(entry.get("command", ""))
    # A whole command line is a common mistake there.
    if "://" in command.partition(" ")[0]:
        return shown_origin(command)
    return command if os.path.isfile(command) else re.sub(r"(?s)([ =]).*", r"\1…", command)


def secrets_in_command(command: str, args: Sequence[str]) -> set[str]:
    """The credentials in a URL, or in a command line and the shell scripts that it holds."""
    stray = command.split()  # A whole command line in `command` is a common mistake.
    words = stray if "=" in command or "://" in command else stray[1:]
    for before, argument in pairwise(["", *args]):
        if SHELL_FLAG.fullmatch(before) and " " in argument:
            # The space keeps all of `TOKEN=x server` from counting as one value.
            words += [f" {argument}", *(w.strip("'\"") for w in re.findall(_SHELL_WORD, argument))]
        else:
            words.append(argument)
    return masking.secrets_in(*words, to_line_end=False)


def _is_credential(name: str, value: str) -> bool:
    # Flags' names are judged most widely, so that `KEY` and `X-Key` count too.
    return len(value) >= _SHORTEST_NAMED_SECRET and masking.is_secret_name(f"--{name}")


def _may_be_secret(value: str) -> bool:
    """A value of any name may be a credential, unless it is short or a path."""
    is_path = os.path.exists(value) or re.fullmatch(r"[~.]*(?:/[\w.@ -]+){2,}/?", value)
    return len(value) >= _SHORTEST_SECRET and not is_path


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


class Launch:
    """A server's settings with their variables filled in.

    Making one raises `SettingsError` or `PolicyError` for a server that must not start.
    """

    def __init__(self, env: Env, name: str, entry: Mapping[str, Any]) -> None:
        self.name = name
        self.key = format_key(("mcp", name))
        self.entry = entry
        self._env = env
        self._filled: dict[str, str] = {}
        env.policy.enforce("mcp", name)
        check_entry(name, entry)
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
        if self.cwd and not os.path.isabs(self.cwd):
            raise SettingsError(
                f"{self.key}.cwd must be an absolute path. For the project, write ${{project}}."
            )
        self.program = None if "url" in entry else self._find_program()
        env.policy.enforce("mcp", name, *self._aliases())

    def _text(self, key: str, value: object) -> str:
        text = str(value).lower() if isinstance(value, bool) else str(value)
        # Elsewhere `$VAR` may be for a shell, and an import keeps such a server, switched off.
        if key.partition(".")[0] in ("url", "headers") and self.entry.get("enabled", True):
            check_placeholders(text, f"{self.key}.{key}")
        for variable in re.findall(r"\$\{(\w+)", text):
            self._filled[variable] = os.environ.get(variable, "")
            # A project's server is in no layer of the settings, where the masker would find it.
            masking.remember(self._filled[variable], name=key.rpartition(".")[2])
        return self._env.expand(text, f"{self.key}.{key}")

    def _values(self, key: str, given: Mapping[str, object]) -> dict[str, str]:
        return {n: self._text(f"{key}.{n}", v) for n, v in given.items() if v is not None}

    def _find_program(self) -> str | None:
        from shutil import which

        if os.path.dirname(self.command):
            file = os.path.join(self.cwd, self.command)
            return os.path.normpath(file) if os.path.isabs(file) and os.path.isfile(file) else None
        return which(self.command, path=self.variables.get("PATH"))

    def _aliases(self) -> Iterable[str]:
        if "url" not in self.entry:
            return command_aliases(self.command, self.program, self.args, self.cwd)
        if names := url_aliases(self.url):
            return names
        raise SettingsError(f"{self.key}.url is not an http or https address. Correct it.")

    def _code(self) -> Iterator[str]:
        """The files and folders that an upgrade of the server changes."""
        if self.program:
            yield self.program
        for file in (os.path.join(self.cwd, argument) for argument in self.args):
            if file.endswith(_SCRIPTS) or (os.path.isfile(file) and os.access(file, os.X_OK)):
                yield file
        if self.program and "-m" in self.args:
            # Installing a version renames a folder in the interpreter's site-packages.
            root = Path(self.program).parent.parent
            for pattern in ("lib/python*/site-packages", "Lib/site-packages"):
                yield from map(str, sorted(root.glob(pattern)))

    @property
    def uses_oauth(self) -> bool:
        """False for a program, and for a server that is given a credential of another kind."""
        has_own = "authorization" in map(str.lower, self.headers) or "@" in urlsplit(self.url)[1]
        return bool(self.url) and self.entry.get("oauth") is not False and not has_own

    def fingerprint(self) -> str:
        """A digest of the configuration, and of the state of the program and its script."""
        stamps = []
        for file in filter(os.path.isabs, self._code()):
            with suppress(OSError, ValueError):
                status = os.stat(file)
                stamps.append((os.path.realpath(file), status.st_mtime_ns, status.st_size))
        local = (self.command, self.args, self.cwd, self.variables, stamps)
        remote = (self.url, self.headers, self.oauth, self.entry.get("type"))
        return digest(local, remote, self.entry.get("start_timeout"))

    @cached_property
    def _credentials(self) -> set[str]:
        """What is a credential by its name, its place or its shape."""
        found = secrets_in_command(self.url or self.command, self.args)
        secret = {"secret": self.oauth.get("client_secret", "")}
        query = dict(parse_qsl(urlsplit(self.url).query))
        for values in (self._filled, self.variables, self.headers, secret, query):
            for name, value in values.items():
                if not os.path.exists(value):
                    found |= {value} if _is_credential(name, value) else set()
                    found |= masking.secrets_in(value) if "://" in value else set()
        return found

    def _variable_values(self) -> list[str]:
        return list(filter(_may_be_secret, self._filled.values()))

    def masked(self, text: str) -> str:
        """A message without anything of this server's settings that may be a credential."""
        given = (*self.variables.values(), *self.headers.values())
        secrets = [*self._credentials, *self._variable_values(), *filter(_may_be_secret, given)]
        # A log may get a key of several lines in parts.
        secrets += [line for s in secrets if "\n" in s for line in s.split("\n") if line[7:]]
        return masking.masked(text, secrets, MASK)

    @cached_property
    def record(self) -> Server:
        """The name, and the masked URL or command. An address from a variable is not hidden."""
        places = shown_origin(self.url) or self.program or ""
        unknown = [v for v in self._variable_values() if "://" not in v and v not in places]
        command, url, *args = (
            masking.masked(word, [*self._credentials, *unknown], MASK)
            for word in (self.command, self.url.partition("#")[0], *self.args)
        )
        return Server(self.name, url=url) if url else Server(self.name, command=(command, *args))

    @cached_property
    def log(self) -> ServerLog:
        from .logs import ServerLog

        return ServerLog(self._env, self.name, self.masked)

    async def spawn(self) -> ChildProcess:
        """Start a local server's program."""
        from hostcore import ProcessMembers

        env, cannot = self._env, f"The MCP server {self.name!r} cannot start"
        refuse_loop(env, self.name)
        if not (processes := env.service(ProcessMembers, None)):
            raise McpError(
                f"{cannot} without the plugin `process`: hostcore plugins enable process"
            )
        parents = " ".join([*os.environ.get(_PARENTS, "").split(), _parent_id(env, self.name)])
        self.log.first_stderr = ""
        try:
            child = await processes.spawn(
                self.command,
                self.args,
                cwd=self.cwd or _neutral_folder(env),
                env={**self.variables, _PARENTS: parents},
                allow=["HOSTCORE_HOME"],
                on_stderr=self.log.write_stderr,
            )
        except HostcoreError as error:
            hint = f" Arguments go in {self.key}.args." if " " in self.command else ""
            raise McpError(self.masked(f"{cannot}. {error}{hint}")) from None
        env.service(ShutdownHook)
        return child


def _neutral_folder(env: Env) -> Path:
    """A folder outside the project: `npx` and `python -m` run what they find in or above theirs."""
    if env.paths.data and not inside(folder := env.paths.data / "mcp", env.folder):
        with suppress(OSError):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            return folder
    return Path(env.folder.anchor)


def _parent_id(env: Env, name: str) -> str:
    """How a server is named to its own process, and to all that this starts."""
    return digest(env.paths.user and os.path.realpath(env.paths.user), name)[:16]


def refuse_loop(env: Env, name: str) -> None:
    """Raise if this process is running as, or inside, the server `name`."""
    if _parent_id(env, name) in os.environ.get(_PARENTS, "").split():
        raise loop_error(name)


def loop_error(name: str) -> McpError:
    return McpError(
        f"{format_key(('mcp', name))} points hostcore at itself, which would never end. Remove it: "
        f"hostcore mcp remove {name}"
    )
