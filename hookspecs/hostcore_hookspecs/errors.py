"""The errors that every part of hostcore shares."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

__all__ = [
    "CloseError",
    "EnvClosedError",
    "ExtensionConflict",
    "FileError",
    "HostcoreError",
    "MissingExtraError",
    "NotFoundError",
    "PluginError",
    "PolicyError",
    "RefusedError",
    "ResultWithheldError",
    "SettingsError",
]


masks: list[Callable[[str], str]] = []
"""What takes credentials out of a message. The host, which knows them, adds its own."""


class HostcoreError(Exception):
    """The base of hostcore's errors. Each says what is wrong, where, and what to do next."""

    def __init__(self, *args: object) -> None:
        for mask in masks:
            args = tuple(mask(part) if isinstance(part, str) else part for part in args)
        super().__init__(*args)


class PluginError(HostcoreError):
    """A plugin could not be loaded, or broke the hook contract."""


class ExtensionConflict(PluginError):
    """A name was claimed twice. Plugins extend and never override."""


class SettingsError(HostcoreError):
    """A setting has a wrong value, or cannot be written where it was sent."""


class FileError(HostcoreError):
    """A file cannot be read or saved."""

    def __init__(self, path: Path | str, reason: str, line: int | None = None) -> None:
        super().__init__(path, reason, line)
        self.path = path
        self.reason: str = self.args[1]
        self.line = line

    def __str__(self) -> str:
        place = self.path if self.line is None else f"{self.path}, line {self.line}"
        return f"{place}: {self.reason}"


class RefusedError(HostcoreError):
    """What was asked for did not run: it is not allowed, or its arguments are wrong."""


class PolicyError(RefusedError):
    """Policy refuses what was asked for, or is itself wrong. `rule` names the rule, if known."""

    def __init__(self, *args: object, rule: str | None = None) -> None:
        super().__init__(*args)
        self.rule = rule


class ResultWithheldError(HostcoreError):
    """A result filter failed, so the caller does not get the result. The work has been done."""


class NotFoundError(HostcoreError, LookupError):
    """Nothing in the catalog has that name."""


class EnvClosedError(HostcoreError):
    """A closed Env was asked to start something."""


class CloseError(HostcoreError, ExceptionGroup[Exception]):
    """Several releases failed. All of them were attempted; `exceptions` holds the failures."""


class MissingExtraError(HostcoreError):
    """A feature needs one of the distribution's optional extras."""

    def __init__(self, feature: str, extra: str) -> None:
        super().__init__(feature, extra)
        self.feature = feature
        self.extra = extra

    def __str__(self) -> str:
        return (
            f"{self.feature} needs hostcore's {self.extra!r} extra. "
            f"Install it from a checkout of hostcore: pip install '.[{self.extra}]'. "
            "If you used `uv tool install`, repeat that command with the extra added."
        )
