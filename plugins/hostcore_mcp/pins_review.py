"""What a person has yet to read of a server, for `mcp diff`, `mcp pin` and `doctor`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from hostcore.text import count

from .pins_content import Change, changes, contents_of, hashes_of
from .pins_files import History

if TYPE_CHECKING:
    from .server import ManagedServer


class Review:
    """What a server last listed, against its pins or else against what it offered before."""

    def __init__(self, server: ManagedServer) -> None:
        self._own = own = server.pins
        own.store.follow()
        listing = server.cache.listing
        self.contents = now = contents_of(listing.tools or (), listing.instructions)
        self.hashes = hashes = hashes_of(now)
        self.pins = own.store.pins_of(server.launch())
        history = own.history.read() or History(now, now)
        known = [*history.base.values(), *(c for pin in self.pins for c in pin.contents.values())]
        references = [pin.hashes for pin in self.pins] or [hashes_of(history.base)]
        self.changes = changes(references, now, known)
        shown = history.shown
        self.unshown = [
            c for c in self.changes if shown is None or shown.get(c.key) != hashes.get(c.key)
        ]
        refusals = ((key, own.refusal(self.pins, key, value)) for key, value in hashes.items())
        self.withheld = {key: refusal for key, refusal in refusals if refusal}

    def note_shown(self) -> None:
        new = History(self.contents, self.contents)
        self._own.history.update(lambda old: (old or new)._replace(shown=self.hashes))

    def summary(self, some: Sequence[Change]) -> str:
        """Such as `s__add (changed), s__wipe (new)`."""
        parts = [f"{self._own.label(each.key)} ({each.change})" for each in some[:5]]
        return ", ".join(parts) + (f" and {count(len(some) - 5, 'other')}" if some[5:] else "")
