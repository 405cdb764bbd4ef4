"""Choosing a few tools of a large catalog, without judging all the others."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping

from hostcore import ToolContext, ToolInfo

from .catalog import Availability, Catalog, Entry


class Candidates:
    """One state of the catalog, by name. `hostcore_hookspecs.api.tools` documents it."""

    def __init__(self, catalog: Catalog, availability: Availability, entries: list[Entry]) -> None:
        self.entries = entries
        self.tools: Mapping[str, ToolInfo] = {entry.tool.name: entry.info() for entry in entries}
        self._catalog = catalog
        self._availability = availability
        self._named: dict[str, list[Entry]] = {}
        for entry in entries:
            self._named.setdefault(entry.tool.name, []).append(entry)

    async def first(
        self,
        names: Iterable[str],
        limit: int,
        context: ToolContext,
        admits: Callable[[ToolInfo], bool] | None = None,
    ) -> list[ToolInfo]:
        taken: list[Entry] = []
        certain: set[str] = set()  # Any tool with an `available` check may yet drop out.
        for name in names:
            for entry in self._catalog.shown(self._named.get(name, []), context, secret=False):
                if admits is None or admits(entry.info()):
                    taken.append(entry)
                    certain.update(() if entry.tool.available else [name])
            if len(certain) >= limit:
                break
        found = {e.tool.name: e.info() for e in await self._availability.among(taken)}
        return list(found.values())[:limit]
