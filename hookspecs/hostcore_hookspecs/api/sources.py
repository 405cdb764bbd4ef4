"""`ToolSource`. Every start reads it from the index, so it is apart from the slower `tools`."""

from collections.abc import Callable, Sequence
from typing import Any

from ..records import HostEnv, Service

__all__ = ["ToolSource"]


class ToolSource(Service):
    """A service whose object is a `ToolSupply`. Put it in `Extension(services=...)`.

    With `when_settings` or `when_files`, the source is neither made nor imported until one of
    those settings is non-empty, one of those files exists in `env.paths.data`, `or_when(env)` is
    true, or it calls `env.tools_changed`. With `asleep`, only that call wakes it. A `fallback`
    source is asked after the others, so its names yield.
    """

    def __init__(
        self,
        key: Callable[..., Any],
        factory: Callable[[HostEnv], Any] | None = None,
        methods: Sequence[str] = (),
        getters: Sequence[str] = (),
        *,
        when_settings: Sequence[str] = (),
        when_files: Sequence[str] = (),
        or_when: Callable[[HostEnv], bool] | None = None,
        asleep: bool = False,
        fallback: bool = False,
    ) -> None:
        super().__init__(key, factory, methods, getters)
        self.when_settings = when_settings
        self.when_files = when_files
        self.or_when = or_when
        self.asleep = asleep or bool(when_settings or when_files or or_when)
        self.fallback = fallback
