"""The system keyring, through the `keyring` library. Each function may block."""

from __future__ import annotations

import pkgutil
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from hostcore import SecretError
from hostcore_hookspecs.api.secrets import LOGIN_PREFIX

if TYPE_CHECKING:
    from keyring.backend import KeyringBackend

_SERVICE = "hostcore"
_SYSTEM_BACKENDS = (
    *("macOS:Keyring", "Windows:WinVaultKeyring"),
    *("SecretService:Keyring", "libsecret:Keyring", "kwallet:DBusKeyring"),
)
_OTHERWISE = "Start one, such as gnome-keyring, or take the secret from a command or a file."


def _candidates() -> list[KeyringBackend]:
    """The backend that the program or the user has chosen, or else the system's, best first.

    The library's own search would call whatever a project on `sys.path` lists as an entry point.
    """
    from keyring import core

    if chosen := getattr(core, "_keyring_backend", None) or core.load_env() or core.load_config():
        return getattr(chosen, "backends", [chosen])  # The chainer would fall back on any.
    kinds = (pkgutil.resolve_name(f"keyring.backends.{name}") for name in _SYSTEM_BACKENDS)
    return sorted((kind() for kind in kinds if kind.viable), key=lambda found: -found.priority)


def _backend() -> KeyringBackend:
    for backend in (candidates := _candidates()):
        # The library recommends none below 1.
        if backend.priority >= 1 and "plaintext" not in type(backend).__name__.lower():
            return backend
    kind = type(candidates[0]) if candidates else None
    if kind is None or kind.__module__.startswith("keyring.backends."):
        raise SecretError(f"No system keyring is available. {_OTHERWISE}")
    raise SecretError(
        f"The keyring backend {kind.__module__}.{kind.__name__} is no system keyring, and may "
        f"store plain text. {_OTHERWISE}"
    )


@contextmanager
def _opened() -> Iterator[KeyringBackend]:
    try:
        yield _backend()
    except SecretError:
        raise
    except Exception as error:  # Each backend has errors of its own.
        raise SecretError(
            f"The system keyring cannot be used ({type(error).__name__}: {error}). Check that it "
            "is running and unlocked."
        ) from None


def fetch(switch: object, secret_name: str) -> str:
    if str(switch).lower() not in ("true", "yes", "on"):
        raise SecretError("Its `keyring` must be true.")
    with _opened() as backend:
        value = backend.get_password(_SERVICE, secret_name)
    if value is None:
        is_login = secret_name.startswith(LOGIN_PREFIX)
        fix = "Log in again" if is_login else f"Run `hostcore secrets set {secret_name}`"
        raise SecretError(f"It is not in the keyring. {fix}.")
    return value


def store(name: str, value: str) -> None:
    with _opened() as backend:
        backend.set_password(_SERVICE, name, value)


def remove(name: str) -> bool:
    with _opened() as backend:
        if is_stored := backend.get_password(_SERVICE, name) is not None:
            backend.delete_password(_SERVICE, name)
    return is_stored
