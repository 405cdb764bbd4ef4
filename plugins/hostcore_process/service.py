"""One Env's children: their variables, starting them, and passing signals on to them."""

from __future__ import annotations

import asyncio
import errno
import fnmatch
import os
import re
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from types import FrameType
from typing import TYPE_CHECKING, Any

from hostcore import EnvClosedError, Executable, ProcessError, UnsafeArgumentError
from hostcore.masking import is_secret_name, secrets_in

from .child import Child, Stderr
from .executables import Resolver, cmd_line
from .supervisor import GRACE_SECONDS
from .tree import Launch, Tree

if sys.platform == "win32":
    from .windows import JobTree as PlatformTree
else:
    from .tree import SupervisedTree as PlatformTree

if TYPE_CHECKING:
    from hostcore import Env

ALLOWED = (
    *("PATH", "TMP", "TEMP", "TMPDIR", "HOME", "USER", "LOGNAME", "SHELL", "XDG_*"),
    *("LANG", "LANGUAGE", "LC_ALL", "LC_CTYPE", "LC_COLLATE", "LC_MESSAGES", "LC_MONETARY"),
    *("LC_NUMERIC", "LC_TIME", "LOCALE_ARCHIVE", "TZ", "TZDIR", "TERM", "COLORTERM", "NO_COLOR"),
    *("PYTHONUTF8", "PYTHONIOENCODING"),
    # Windows, and Linux inside it.
    *("PATHEXT", "USERPROFILE", "HOMEDRIVE", "HOMEPATH", "APPDATA", "LOCALAPPDATA", "PROGRAMDATA"),
    *("SystemRoot", "windir", "ComSpec", "SystemDrive", "USERNAME", "USERDOMAIN", "COMPUTERNAME"),
    *("PROGRAMFILES", "PROGRAMFILES(X86)", "PROGRAMW6432", "ALLUSERSPROFILE", "PUBLIC", "OS"),
    *("COMMONPROGRAMFILES", "COMMONPROGRAMFILES(X86)", "COMMONPROGRAMW6432", "PSModulePath"),
    *("PROCESSOR_ARCHITECTURE", "PROCESSOR_ARCHITEW6432", "PROCESSOR_IDENTIFIER"),
    *("NUMBER_OF_PROCESSORS", "WSL_DISTRO_NAME", "WSL_INTEROP"),
    # macOS, and desktops.
    *("__CF_USER_TEXT_ENCODING", "DEVELOPER_DIR", "SDKROOT", "HOMEBREW_PREFIX"),
    *("DISPLAY", "WAYLAND_DISPLAY", "XAUTHORITY", "DBUS_SESSION_BUS_ADDRESS", "DESKTOP_SESSION"),
    *("PULSE_SERVER", "BROWSER"),
    # Proxies and certificates.
    *("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "NODE_USE_ENV_PROXY"),
    *("http_proxy", "https_proxy", "no_proxy"),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO"),
    *("NODE_EXTRA_CA_CERTS", "NODE_USE_SYSTEM_CA", "NIX_SSL_CERT_FILE", "AWS_CA_BUNDLE"),
    *("PIP_CERT", "UV_NATIVE_TLS"),
    # Where runtimes and their caches are.
    *("JAVA_HOME", "ANDROID_HOME", "DOTNET_ROOT", "GOROOT", "GOPATH", "CARGO_HOME", "RUSTUP_HOME"),
    *("NVM_DIR", "NVM_HOME", "NVM_SYMLINK", "FNM_DIR", "VOLTA_HOME", "PNPM_HOME", "BUN_INSTALL"),
    *("DENO_DIR", "PYENV_ROOT", "ASDF_DIR", "ASDF_DATA_DIR", "MISE_DATA_DIR", "CONDA_PREFIX"),
    *("VIRTUAL_ENV", "UV_CACHE_DIR", "UV_TOOL_DIR", "UV_PYTHON_INSTALL_DIR", "PIPX_HOME"),
    *("NPM_CONFIG_PREFIX", "NPM_CONFIG_CACHE", "PLAYWRIGHT_BROWSERS_PATH", "HF_HOME"),
    *("CUDA_HOME", "CUDA_PATH", "CUDA_VISIBLE_DEVICES"),
    # Which daemon, cluster or region is meant.
    *("DOCKER_CONTEXT", "DOCKER_CONFIG", "DOCKER_CERT_PATH", "DOCKER_TLS_VERIFY", "KUBECONFIG"),
    *("AWS_PROFILE", "AWS_REGION", "AWS_DEFAULT_REGION"),
)
# Each is allowed while its value holds no credential.
ADDRESSES = (
    *("DOCKER_HOST", "CONTAINER_HOST", "GOPROXY", "NPM_CONFIG_REGISTRY", "npm_config_registry"),
    *("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "UV_DEFAULT_INDEX", "UV_INDEX", "UV_INDEX_URL"),
    *("UV_EXTRA_INDEX_URL", "ALL_PROXY", "all_proxy"),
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
_POLICY = "HOSTCORE_POLICY"


def is_windows(platform: str | None) -> bool:
    return (platform or sys.platform).lower() in ("win32", "windows", "nt")


@lru_cache(maxsize=64)
def _any_of(globs: tuple[str, ...], windows: bool) -> re.Pattern[str]:
    pattern = "|".join(map(fnmatch.translate, globs)) or "(?!)"
    return re.compile(pattern, re.IGNORECASE if windows else 0)


def _names(given: Iterable[str]) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given)


def _is_plain_address(value: str) -> bool:
    """Whether it holds no credential. Before an SSH host stands only a user's name."""
    return not secrets_in(re.sub(r"^ssh://[\w.-]+@", "ssh://", value))


def _check_variable(name: object, value: object) -> None:
    if not isinstance(name, str) or not name or "=" in name or "\0" in name:
        shown = str(name).partition("=")[0]
        raise ProcessError(f"The variable name {shown!r} is empty, or holds = or NUL. Rename it.")
    if not isinstance(value, str) or "\0" in value:
        raise ProcessError(f"The value of the variable {name} must be text without NUL.")


class VariableRules:
    """The rules for which of the host's variables a child gets."""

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
        configured: bool = True,
    ) -> dict[str, str]:
        windows = is_windows(platform)
        fold = str.upper if windows else str
        asked, listed = _names(allow), self._configured("allow") if configured else []
        host = os.environ if base is None else base
        is_address = _any_of(ADDRESSES, windows).match
        plain = [name for name in host if is_address(name) and _is_plain_address(host[name])]
        allowed = _any_of(("*",) if inherit else (*ALLOWED, *plain, *listed, *asked), windows)
        blocked = _any_of(self._blocklist(blocklist), windows)
        loads_code = _any_of(LOAD_CODE, windows)
        # To name a variable in the call is as explicit as to give its value.
        named = set(map(fold, asked))
        passed = {
            fold(name): (name, value)
            for name, value in host.items()
            if fold(name) in named or (allowed.match(name) and not blocked.match(name))
            if not loads_code.match(name)
        }
        for name, value in (extra or {}).items():
            _check_variable(name, value)
            passed[fold(name)] = name, value
        for name in (*asked, *listed):
            if name in host and fold(name) not in passed:
                why = "it loads code" if loads_code.match(name) else "it is on the blocklist"
                self._env.report(
                    f"{name} is allowed for child processes, but does not pass: {why}. Give its "
                    "value explicitly where it is needed."
                )
        meant = {*named, *map(fold, listed), *map(fold, extra or ())}
        self._warn([name for name in passed if name not in meant], _any_of(ALLOWED, windows))
        return self._with_policy(dict(passed.values()))

    def _with_policy(self, variables: dict[str, str]) -> dict[str, str]:
        """`variables`, sorted, with this Env's listed policy files, which nothing keeps back."""
        files = [str(s.origin.file) for s in self._env.policy.sources if s.origin.listed]
        if files:
            files += filter(None, variables.get(_POLICY, "").split(os.pathsep))
            variables[_POLICY] = os.pathsep.join(dict.fromkeys(filter(os.path.isabs, files)))
        return dict(sorted(variables.items()))

    def is_blocked(
        self, name: str, *, blocklist: Iterable[str] | None = None, platform: str | None = None
    ) -> bool:
        return bool(_any_of(self._blocklist(blocklist), is_windows(platform)).match(name))

    def looks_sensitive(self, name: str) -> bool:
        return is_secret_name(name.upper())

    def credentials(self, variables: Mapping[str, str]) -> list[str]:
        """The values among `variables` that must be masked in what the child prints."""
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
        # Any user can list a policy file, so its lock must not unblock a variable.
        if any(name != "block" or not k.origin.listed for k in self._env.policy.locks_on(key)):
            return list(store.get(key) or ())
        lists = (origin.value for origin in store.explain(key) if not origin.ignored)
        return [item for names in lists if isinstance(names, list) for item in map(str, names)]


_FORWARDED_SIGNALS = [s for s in signal.Signals if s.name in ("SIGINT", "SIGTERM", "SIGHUP")]


class SignalForwarder:
    """A relay of the host's signals to its children.

    It is an object and not a method, so that under `open_sync` it runs on the caller's thread.
    """

    def __init__(self, send: Callable[[int], None]) -> None:
        self._send = send
        self._previous: dict[int, Any] = {}

    def __call__(self, signals: Iterable[int] | None = None) -> Callable[[], None]:
        if threading.current_thread() is not threading.main_thread():
            raise ProcessError("Only the main thread handles signals. Forward them from there.")
        for number in _FORWARDED_SIGNALS if signals is None else signals:
            if number not in self._previous:
                self._previous[number] = signal.signal(number, self._handle)
        return self.undo

    def undo(self) -> None:
        """Restore the earlier handlers, where ours are still installed. Main thread only."""
        if threading.current_thread() is threading.main_thread():
            for number in list(self._previous):
                if signal.getsignal(number) == self._handle:
                    signal.signal(number, self._previous.pop(number))

    def _handle(self, number: int, frame: FrameType | None) -> None:
        self._send(number)
        previous = self._previous[number]
        if callable(previous):
            previous(number, frame)
        elif previous == signal.SIG_DFL:
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
            signal.signal(number, self._handle)


MEMBERS = (
    *("child_env", "is_blocked", "looks_sensitive"),
    *("resolve_executable", "command_line", "spawn", "forward_signals"),
)
_FIXES = {
    errno.ENOENT: "Check the interpreter that its first line names, and that line's ending.",
    errno.ENOEXEC: "If it is a script, give it a first line such as #!/bin/sh.",
    errno.E2BIG: "Pass large input through stdin or a file.",
}


class Processes(VariableRules):
    """The `ProcessMembers` service of one Env. The Protocol documents its members."""

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self._children: dict[Tree, Child] = {}
        self._starting: set[asyncio.Future[None]] = set()
        self.forward_signals = SignalForwarder(self._signal_all)

    def _folder(self, cwd: str | Path | None) -> Path:
        return self._env.folder / os.path.expanduser(cwd or "")

    def resolve_executable(
        self,
        name: str | Path,
        *,
        env: Mapping[str, str] | None = None,
        cwd: str | Path | None = None,
        platform: str | None = None,
    ) -> Executable:
        # Path("./tool") forgets its dot, but is no bare name.
        spelt = name if isinstance(name, str) else str(self._folder(cwd) / name.expanduser())
        variables = os.environ if env is None else env
        return Resolver(variables, self._folder(cwd), is_windows(platform)).resolve(spelt)

    def command_line(self, executable: Executable, args: Sequence[str] = ()) -> list[str] | str:
        words = [executable.command, *executable.args, *args]
        if any("\0" in word for word in words):
            raise UnsafeArgumentError(f"An argument of {words[0]} holds NUL. Send it on stdin.")
        return cmd_line(words) if executable.kind == "cmd-shim" else words

    async def spawn(
        self,
        command: str | Path | Executable | Sequence[str | Path],
        args: Sequence[str | Path] = (),
        *,
        cwd: str | Path | None = None,
        env: Mapping[str, str] | None = None,
        allow: Iterable[str] = (),
        inherit: bool = False,
        configured: bool = True,
        interactive: bool = False,
        pass_fds: Sequence[int] = (),
        on_stderr: Callable[[str], object] | None = None,
    ) -> Child:
        program, words = _program_and_arguments(command, args)
        folder = self._folder(cwd)
        if not os.path.isdir(folder):
            raise ProcessError(f"The folder {folder} does not exist, so nothing can start in it.")
        variables = self.child_env(env, allow=allow, inherit=inherit, configured=configured)
        if not isinstance(program, Executable):
            program = self.resolve_executable(program, env=variables, cwd=folder)
        line = self.command_line(program, words)
        if isinstance(line, list) and not os.path.isabs(line[0]):
            # A record made by hand: the system would take its bare name from the child's folder.
            line[:1] = self.command_line(
                self.resolve_executable(line[0], env=variables, cwd=folder)
            )
        if isinstance(line, str) and sys.platform != "win32":
            raise ProcessError(f"{program.command} is a batch file, which only Windows runs.")
        variables = self._with_policy({**variables, **program.env, **(env or {})})
        launch = Launch(line, variables, folder, interactive, pass_fds)
        return await self._start(program.path or program.command, launch, on_stderr)

    async def _start(
        self, path: str, launch: Launch, on_stderr: Callable[[str], object] | None
    ) -> Child:
        if self._env.closed:
            raise EnvClosedError("This Env is closed, and starts no process. Open a new one.")
        tree = PlatformTree()
        settled = tree.loop.create_future()
        self._starting.add(settled)
        try:
            await tree.start(launch)
            stderr = Stderr(self.credentials(launch.variables), on_stderr)
            child = Child(os.path.basename(path), tree, stderr)
            self._children[tree] = child
            tree.gone.add_done_callback(lambda _: self._children.pop(tree))
            await asyncio.shield(child.connect())
        except OSError as error:
            fix = _FIXES.get(error.errno or 0, "Check the file and the folder that it starts in.")
            raise ProcessError(f"{path} cannot be started ({error.strerror}). {fix}") from error
        except asyncio.CancelledError:
            tree.end(GRACE_SECONDS)
            raise
        finally:
            self._starting.discard(settled)
            settled.set_result(None)
        return child

    def _signal_all(self, number: int) -> None:
        for tree in list(self._children):
            tree.send_signal(number)

    async def close(self) -> None:
        self.forward_signals.undo()
        await asyncio.gather(*self._starting)
        kills = [child.kill() for child in self._children.values()]
        for outcome in await asyncio.gather(*kills, return_exceptions=True):
            if isinstance(outcome, BaseException):
                raise outcome


def _program_and_arguments(
    command: str | Path | Executable | Sequence[str | Path], args: Sequence[str | Path]
) -> tuple[str | Path | Executable, list[str]]:
    if isinstance(args, str):
        raise ProcessError("No shell splits arguments here. Give them as a list.")
    if isinstance(command, str | Path | Executable):
        return command, [os.fspath(word) for word in args]
    if not command:
        raise ProcessError("The command is empty. Name a program.")
    return command[0], [os.fspath(word) for word in (*command[1:], *args)]
