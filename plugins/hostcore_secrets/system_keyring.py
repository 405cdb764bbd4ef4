"""The system keyring, through the `keyring` library. Each function may block."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from hostcore import SecretError
from hostcore_hookspecs.api.secrets import LOGIN_PREFIX

if TYPE_CHECKING:
    from keyring.backend import KeyringBackend

_SERVICE = "hostcore"
_OTHERWISE = "Start one, such as gnome-keyring, or take the secret from a command or a file."


def _backend() -> KeyringBackend:
    import keyring

    chosen = keyring.get_keyring()
    # The chainer would fall back on any backend, and the library recommends none below 1.
    candidates: list[KeyringBackend] = getattr(chosen, "backends", [chosen])
    for backend in candidates:
        if backend.priority >= 1 and "plaintext" not in type(backend).__name__.lower():
            return backend
    kind = type((*candidates, chosen)[0])
    if kind.__module__.startswith("keyring.backends."):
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
