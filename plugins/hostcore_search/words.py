"""Ranking by words: BM25, from SQLite's FTS5."""

import re
import sqlite3
import weakref
from collections.abc import Iterator, Mapping
from itertools import count

from hostcore import ToolInfo

from .documents import Document, spaced

_MOST_WORDS = 64
_FIRST_ROWS = 20
_SHORTEST_STEM, _LONGEST_ENDING = 5, 2
_FIRST_IDEOGRAPH = "\u3400"
_STOP_WORDS = frozenset(
    """a about also am an and any are as at be been but by can could d did do does for from had has
    have he her his how i if in into is it its ll m me my of on or our please re s she should so
    some t than that the their them then there these they this those to us ve was we were what when
    where which who will with would you your""".split()  # noqa: SIM905
)
_PUNCTUATION = re.compile(r"[\x00-/:-@\[-`{-\xbf\u2000-\u206f\u3000-\u303f\ud800-\udfff]")


def words_of(query: str) -> list[str]:
    return list(dict.fromkeys(_PUNCTUATION.sub(" ", spaced(query)).split()))


class WordIndex:
    """A full-text index of tools. One thread may use it at a time."""

    def __init__(self) -> None:
        self.tools: Mapping[str, ToolInfo] = {}
        self._rows: dict[str, int] = {}
        self._names: dict[int, str] = {}
        self._numbers = count()
        self._spellings: dict[str, list[str]] = {}
        self._database = sqlite3.connect(":memory:", check_same_thread=False)
        weakref.finalize(self, self._database.close).atexit = False
        # Marks count as letters, or the vowel signs of Indian scripts would split their words.
        tokenizer = "porter unicode61 remove_diacritics 2 categories 'L* N* M*'"
        self._database.execute(
            f'CREATE VIRTUAL TABLE tools USING fts5(name, about, args, tokenize="{tokenizer}")'
        )

    def changed(self, tools: Mapping[str, ToolInfo]) -> list[str]:
        """The names that `update` must add, replace or remove."""
        old = self.tools
        return [*(n for n, t in tools.items() if old.get(n) != t), *old.keys() - tools.keys()]

    def update(self, tools: Mapping[str, ToolInfo], changed: list[str]) -> None:
        removed, added = [], []
        for name in changed:
            if name in self._rows:
                removed.append([row := self._rows.pop(name)])
                del self._names[row]
            if name in tools:
                row = self._rows[name] = next(self._numbers)
                self._names[row] = name
                added.append((row, *map(spaced, Document.of(tools[name]))))
        with self._database as database:
            database.executemany("DELETE FROM tools WHERE rowid = ?", removed)
            insert = "INSERT INTO tools(rowid, name, about, args) VALUES (?, ?, ?, ?)"
            database.executemany(insert, added)
        self.tools, self._spellings = tools, {}

    def named(self, query: str) -> list[str]:
        """The tools whose name is `query`, in any case, and then with a server's prefix."""
        if " " in query:
            return []
        if not self._spellings:
            for name in sorted(self.tools, key=lambda name: (len(name), name)):
                for spelling in {name, name.partition("__")[2]}:
                    self._spellings.setdefault(spelling.lower(), []).append(name)
        return sorted(self._spellings.get(query.lower(), ()), key=query.__ne__)

    def _term(self, word: str) -> str:
        """A word or its start, quoted so that none of it is FTS5's syntax.

        The stemmer knows only English, and most other languages change a word's end too.
        """
        whole, stem = f'"{word}"', word[: max(len(word) - _LONGEST_ENDING, _SHORTEST_STEM)]
        if word.isascii():
            known = "SELECT 1 FROM tools(?) LIMIT 1"
            is_whole = (
                not word[_SHORTEST_STEM:] or self._database.execute(known, [whole]).fetchone()
            )
        else:
            is_whole = len(word) < _SHORTEST_STEM - 1 and word < _FIRST_IDEOGRAPH
        return whole if is_whole else f'"{stem}"*'

    def scores(self, query: str) -> Iterator[tuple[str, float]]:
        """The tools that have any of the query's words, each with its score; the best first."""
        words = words_of(query)
        if not (words := [word for word in words if word not in _STOP_WORDS] or words):
            return
        anything = " OR ".join(map(self._term, words[:_MOST_WORDS]))
        ranked = "SELECT bm25(tools, 2, 1, 0.4) s, rowid FROM tools(?) ORDER BY s LIMIT ?"
        # Most searches need only the first few. Equal scores go by name, and not by age.
        given = 0
        for limit in (_FIRST_ROWS, -1):
            rows = self._database.execute(ranked, [anything, limit]).fetchall()
            found = sorted((score, self._names[row]) for score, row in rows)
            if len(found) != limit:
                yield from ((name, -score) for score, name in found[given:])
                return
            certain = [(name, -score) for score, name in found if score < found[-1][0]]
            yield from certain
            given = len(certain)
