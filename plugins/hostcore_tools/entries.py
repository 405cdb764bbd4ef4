"""One tool in one Env: its record, its origin, and what calling it has compiled."""

from __future__ import annotations

import inspect
from functools import cached_property
from typing import TYPE_CHECKING, Any

from hostcore import PluginInfo, Tool, ToolInfo, resolve
from hostcore.threads import is_async

from .results import failure

if TYPE_CHECKING:
    from .binding import Binder
    from .validation import OutputCheck, Validator

PROGRAM = PluginInfo("program", "embedder")
_TRUSTED_ROOTS = ("built-in", "overlay", "embedder")


def key_of(name: str, provider: str | None) -> str:
    """The name that a tool claims."""
    return f"{provider}/{name}" if provider else name


class Entry:
    """`supplied` tools come from a source, so their text and code are not their plugin's."""

    status: Any = None

    def __init__(self, tool: Tool, plugin: PluginInfo, supplied: bool = False) -> None:
        self.tool = tool
        self.plugin = plugin
        self.trusted = not supplied and plugin.root in _TRUSTED_ROOTS
        self.builtin = not supplied and plugin.root == "built-in"
        self.file = plugin.file

    @property
    def names(self) -> tuple[str, ...]:
        """Every name that a deny rule may match."""
        tool = self.tool
        return (tool.name, *tool.aliases, key_of(tool.name, tool.provider))

    def info(self) -> ToolInfo:
        tool = self.tool
        return ToolInfo(
            tool.name,
            tool.description,
            tool.schema or {"type": "object"},
            tool.safe,
            self.plugin.name,
            self.trusted,
            self.builtin,
            self.file,
            tool.read_only is not None,
            tool.interactive,
            tool.secret,
            tool.storage,
            tool.timeout,
            tool.on_timeout is not None,
            tool.sandbox,
            tool.network,
            tool.provider,
            tool.aliases,
            tool.output_schema,
            tool.mcp,
            self.status,
            tool.available is not None,
            tool.needs_session,
            tool.server,
        )

    def is_read_only(self, args: dict[str, Any]) -> bool:
        tool = self.tool
        if tool.read_only is None:
            return tool.safe
        self.validator.check(args)
        fields = (tool.schema or {}).get("properties", {}).items()
        # The function will run with its defaults, so they are judged too.
        defaults = {n: p["default"] for n, p in fields if isinstance(p, dict) and "default" in p}
        try:
            verdict: object = tool.read_only({**defaults, **args})
            if inspect.isawaitable(verdict):  # It would count as true, whatever it came to say.
                getattr(verdict, "close", lambda: None)()
                raise TypeError("its read_only is async. Make it a plain function.")
            return bool(verdict)
        except Exception as error:
            raise failure(tool.name, error) from error

    @cached_property
    def validator(self) -> Validator:
        from .validation import Validator

        return Validator(self.tool.name, self.tool.schema or {}, self.tool.takes_null)

    @cached_property
    def output_check(self) -> OutputCheck | None:
        if not self.tool.output_schema:
            return None
        from .validation import OutputCheck

        return OutputCheck(self.tool.name, self.tool.output_schema)

    @cached_property
    def binder(self) -> Binder:
        from .binding import Binder

        return Binder(self.tool.name, resolve(self.tool.fn), self.tool.raw)

    @cached_property
    def is_async(self) -> bool:
        return is_async(self.tool.fn)
