"""Running a tool in a worker under bubblewrap."""


def trial() -> None:
    """The health check's tool, which does nothing. Here, the worker imports no more for it."""
