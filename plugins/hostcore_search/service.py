"""`env.tool_search`: rank the whole catalog, then take the first tools that the caller may use."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Iterator, Mapping
from importlib.util import find_spec
from itertools import chain
from typing import TYPE_CHECKING

from hostcore import EnvClosedError, ToolContext, ToolInfo, Uses, threads
from hostcore_hookspecs.api.search import RECENT_FILES
from hostcore_hookspecs.api.tools import ToolCandidates

from .words import WordIndex

if TYPE_CHECKING:
    from hostcore import Env

    from .meaning import SemanticRanker

ADMITS = "hostcore.search"
"""The key, in a context's `extra`, of the function that says which tools a search may find."""

_EXTRA = ("huggingface_hub", "numpy", "onnxruntime", "tokenizers")
_LONGEST_QUERY = 2000
_INDEXED_ON_LOOP = 20


class Search:
    """The `SearchMembers` service. All callers share one index, which follows their tools."""

    def __init__(self, env: Env) -> None:
        self._env = env
        self._uses = env.service(Uses)
        self._index = WordIndex()
        self._indexing: asyncio.Task[None] | None = None
        self._has_extra = all(map(find_spec, _EXTRA))
        self._ranker: SemanticRanker | None = None

    async def tool_search(
        self, query: str, limit: int = 5, context: ToolContext | None = None
    ) -> list[ToolInfo]:
        if not isinstance(query, str):
            raise TypeError(f"A query is text, not a {type(query).__name__}.")
        if type(limit) is not int or limit < 0:
            raise ValueError(f"limit is a number of tools, not {limit!r:.80}.")
        if self._env.closed:
            raise EnvClosedError("This Env is closed. Open a new one.")
        query = query[:_LONGEST_QUERY].encode(errors="ignore").decode().strip()
        if not (query and limit and (catalog := self._env.service(ToolCandidates, None))):
            return []
        context = catalog.completed(context)
        context = context.changed(extra={**context.extra, RECENT_FILES: True})
        found, similar = await catalog.candidates(context), None
        if found.tools and (ranker := self._current_ranker()):
            similar = await ranker.similarities(found.tools, query, context)
            found = await catalog.candidates(context)  # That may have taken long.
        await self._follow(found.tools)
        # Nothing is awaited until the names are read, so no other caller can change the index.
        scores = self._index.scores(query)
        names: Iterator[str] = similar.ranked(scores) if similar else (name for name, _ in scores)
        with self._uses.acting_for(context):
            ranked = chain(self._index.named(query), names)
            return await found.first(ranked, limit, context, context.extra.get(ADMITS))

    async def _follow(self, tools: Mapping[str, ToolInfo]) -> None:
        """Make the index hold exactly `tools`, so that no other's tools bear on a ranking."""
        while self._indexing or self._index.tools is not tools:
            if self._indexing:
                await asyncio.shield(self._indexing)
            elif len(changed := self._index.changed(tools)) <= _INDEXED_ON_LOOP:
                self._index.update(tools, changed)
            else:  # In a task, which holds the index even if this caller is cancelled.
                self._indexing = self._env.create_task(self._update(tools, changed))

    async def _update(self, tools: Mapping[str, ToolInfo], changed: list[str]) -> None:
        try:
            await threads.run(self._index.update, tools, changed)
        finally:
            self._indexing = None

    def _current_ranker(self) -> SemanticRanker | None:
        if not (self._has_extra and (model := self._env.settings_store.get("tool_search.model"))):
            return None
        if os.environ.get("HOSTCORE_HUGGINGFACE") == "0" and not os.environ.get("HF_ENDPOINT"):
            if not os.path.isabs(os.path.expanduser(model)):
                return None
        if self._ranker is None or self._ranker.model != model:
            from .meaning import SemanticRanker

            self._ranker = SemanticRanker(self._env, model)
        return self._ranker
