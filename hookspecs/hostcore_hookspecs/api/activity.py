"""The activity log, as the path of a use and a server see it."""

from typing import Protocol

__all__ = ["ActivityLog"]


class ActivityLog(Protocol):
    """The service that writes the activity log: `env.service(ActivityLog, None)`."""

    def is_mandatory(self) -> bool:
        """Whether it is locked on or required, and so takes a program's own uses too."""

    def check(self) -> None:
        """Raise `PolicyError` if the log is required and cannot be written now."""

    def allow_stdout(self) -> None:
        """Say that standard output carries neither a protocol nor a command's result."""
