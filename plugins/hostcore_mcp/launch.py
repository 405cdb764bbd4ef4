"""How one server is run or reached: its settings checked, admitted, and masked for display."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl, urlsplit

from hostcore import HostcoreError, McpError, PolicyError, Server, SettingsError, masking
from hostcore.files import inside
from hostcore.tree import format_key
from hostcore_hookspecs.api.addresses import parse_url
from hostcore_hookspecs.api.secrets import secrets_of

from . import ShutdownHook, project_servers, server_names
from .names import SHELL_FLAG, command_spellings, digest
from .settings import check_entry
from .target import Target, secret_placeholder

if TYPE_CHECKING:
    from hostcore import ChildProcess, Env

    from .logs import ServerLog
    from .people import Person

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


class Launch(Target):
    """A server's settings, filled in and admitted. `aliases` are its other names.

    Making one raises `SettingsError` or `PolicyError` for a server that must not start. It fetches
    no secret, so only the one that `with_secrets` gives can start or contact the server.
    """

    def __init__(
        self,
        env: Env,
        name: str,
        entry: Mapping[str, Any],
        secrets: Mapping[str, str] = {},
        person: Person | None = None,
    ) -> None:
        env.policy.enforce("mcp", name)
        check_entry(name, entry)
        self.aliases: tuple[str, ...] = ()
        is_governed = False
        if env.policy.sources:
            from . import admission

            is_governed = admission.is_governed(env, name)
        super().__init__(env, name, entry, secrets, is_governed, person)
        self._check()
        if env.policy.sources:
            self._admit(env, name, entry)

    def _check(self) -> None:
        if self.cwd and not (os.path.isabs(self.cwd) or self.cwd.startswith("${secret:")):
            raise SettingsError(
                f"{self.key}.cwd must be an absolute path. For the project, write ${{project}}."
            )
        if "url" in self.entry and not (self.is_hidden or parse_url(self.url)):
            raise SettingsError(f"{self.key}.url is not an http or https address. Correct it.")

    def _admit(self, env: Env, name: str, entry: Mapping[str, Any]) -> None:
        from .admission import admit

        self.aliases = env.service(server_names).other_than(self)
        try:
            admit(env, self)
        except PolicyError:
            # A project's server is run in the project unasked. It may be allowed outside it.
            if entry.get("cwd") != "${project}" or not env.service(project_servers).has(
                name, entry
            ):
                raise
            env.policy.enforce("mcp", name, *self.aliases, *command_spellings(self))
            self.cwd = ""
            admit(env, self)

    def again(self, person: Person | None = None) -> Launch:
        """This launch as the policy and the other settings have it now, or for a `person`."""
        return Launch(self.env, self.name, self.entry, self.secrets, person or self.person)

    def needs_restart_after(self, before: Launch) -> bool:
        """Whether a program that was started as `before` has what policy now keeps from it."""
        if self.url or not self.is_governed:
            return False
        had_variables = not before.is_governed and self.env.settings_store.get("child_env.allow")
        return bool(had_variables or (self.program, self.cwd) != (before.program, before.cwd))

    async def with_secrets(self, refused: bool = False) -> Launch:
        """This launch with its secrets as they are now; `refused` has those it holds renewed."""
        if not self.secrets:
            return self
        service, values = secrets_of(self.env), {}
        principal = self.person.principal if self.person else None
        for name, held in self.secrets.items():
            if refused:
                service.forget(secret_placeholder(name), principal, held)
            values[name] = await service.fill(secret_placeholder(name), self.key, principal)
        if values == self.secrets:
            return self
        return Launch(self.env, self.name, self.entry, values, self.person)

    def admit_redirect(self, url: str) -> None:
        """Raise `PolicyError` if the server must not be followed to `url`."""
        if self.env.policy.sources:
            from .admission import admit_redirect

            admit_redirect(self.env, self.name, url)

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
        has_own = has_own or "grant" in self.oauth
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
        # Only starting it shows whether another policy allows what a secret hides.
        policies = [repr(s.policy) for s in self.env.policy.sources if self.is_hidden]
        return digest(local, remote, self.entry.get("start_timeout"), *policies)

    @cached_property
    def _credentials(self) -> set[str]:
        """What is a credential by its name, its place or its shape."""
        found = secrets_in_command(self.url or self.command, self.args) | {*self.secrets.values()}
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
        if not url:
            return Server(self.name, command=(command, *args), aliases=self.aliases)
        if self.secrets and not self.is_hidden and places.partition("://")[2] not in url:
            url = f"{places}/{MASK}"
        return Server(self.name, url=url, aliases=self.aliases)

    @cached_property
    def log(self) -> ServerLog:
        from .logs import ServerLog

        return ServerLog(self.env, self.name, self.masked)

    async def spawn(self) -> ChildProcess:
        """Start a local server's program."""
        from hostcore import ProcessMembers

        env, cannot = self.env, f"The MCP server {self.name!r} cannot start"
        refuse_loop(env, self.name)
        if not (processes := env.service(ProcessMembers, None)):
            raise McpError(
                f"{cannot} without the plugin `process`: hostcore plugins enable process"
            )
        parents = " ".join([*os.environ.get(_PARENTS, "").split(), _parent_id(env, self.name)])
        path = {} if self.path is None else {"PATH": self.path}
        self.log.first_stderr = ""
        try:
            child = await processes.spawn(
                # The very file that policy has judged.
                (self.is_governed and self.program) or self.command,
                self.args,
                cwd=self.cwd or _neutral_folder(env),
                env={**path, **self.variables, _PARENTS: parents},
                allow=["HOSTCORE_HOME"],
                configured=not self.is_governed,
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
