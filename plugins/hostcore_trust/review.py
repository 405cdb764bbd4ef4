"""What a project asks of all plugins, how each request stands, and telling the user of it."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache, reduce
from typing import TYPE_CHECKING, Literal, NamedTuple

from hostcore import Finding, ProjectRequest, Summary
from hostcore.text import count, one_line
from hostcore.tree import MISSING, get_in, leaves, merge

from .approvals import Approval, Approvals, setting_request

if TYPE_CHECKING:
    from hostcore import Env

NOTICE = "so ignored in this project"
_MOST_NAMED = 10
_LONGEST_LABEL = 100


def setting_requests(env: Env, *, only_ignored: bool = False) -> Iterator[ProjectRequest]:
    """The project's values of the settings that count once they are approved."""
    store = env.settings_store

    @cache
    def fault(section: str) -> str | None:
        tree = reduce(merge, (layer.requested for layer in store.layers()), store.tree())
        return next((message for _, message in store.schema.violations(tree, (section,))), None)

    for layer in store.layers():
        for path, value in leaves(layer.requested):
            is_wanted = not only_ignored or get_in(layer.data, path) is MISSING
            # A blank key asks for nothing.
            if value is not None and is_wanted and store.schema.project_may_set(path):
                locks = (f"{k.origin.subject} locks it." for k in env.policy.locks_on(path))
                refusal = next(locks, None) or fault(path[0])
                yield setting_request(path, value, layer.file)._replace(refusal=refusal)


class Item(NamedTuple):
    """A request and how it stands. A `changed` one was approved with other content."""

    request: ProjectRequest
    state: Literal["approved", "unapproved", "changed", "refused"]

    @property
    def label(self) -> str:
        return one_line(self.request.label[:_LONGEST_LABEL])


class Review:
    """All of a project's requests as they were at one moment.

    `faults` are what kept a plugin's requests, or the approvals, from being read.
    """

    def __init__(self, env: Env, *more: ProjectRequest) -> None:
        self.approvals = Approvals(env.paths)
        approved = self.approvals.all()
        approved_names = {(approval.kind, approval.name) for approval in approved}
        self.faults = [str(self.approvals.error)] if self.approvals.error else []
        requests = [(Approval.of(request), request) for request in setting_requests(env)]
        for plugin, extension in env.declared("extension"):
            try:
                found = list(extension.requests(env)) if extension.requests else []
                requests += [(Approval.of(request), request) for request in found]
            except Exception as error:
                self.faults.append(f"The plugin {plugin.name!r} cannot list its requests: {error}")
        listed = {approval for approval, _ in requests}
        requests += [(key, r) for r in more if (key := Approval.of(r)) not in listed]
        self.items: list[Item] = []
        for approval, request in requests:
            if request.refusal:
                self.items.append(Item(request, "refused"))
            elif approval in approved:
                self.items.append(Item(request, "approved"))
            else:
                was_approved = (approval.kind, approval.name) in approved_names
                self.items.append(Item(request, "changed" if was_approved else "unapproved"))

    def having(self, *states: str) -> list[Item]:
        return [item for item in self.items if item.state in states]

    def _notes(self) -> list[tuple[str, str]]:
        """What takes no effect, each with its fix: one note on all that awaits approval."""
        notes = [(one_line(fault), "") for fault in self.faults]
        if waiting := self.having("changed") + self.having("unapproved"):
            lapsed = " (changed, so its approval has lapsed)"
            names = [item.label + lapsed * (item.state == "changed") for item in waiting]
            more = f" and {len(names) - _MOST_NAMED} more" if names[_MOST_NAMED:] else ""
            message = f"Not approved, {NOTICE}: {', '.join(names[:_MOST_NAMED])}{more}."
            notes.append((message, "Review it with `hostcore trust`."))
        return notes + [
            (f"Refused, {NOTICE}: {item.label}.", one_line(str(item.request.refusal)))
            for item in self.having("refused")[:_MOST_NAMED]
        ]

    def lines(self) -> list[str]:
        return [" ".join(note).strip() for note in self._notes()]

    def summary(self) -> Summary:
        empty = "nothing is approved." if self.items else "this project asks for nothing."
        return Summary([item.label for item in self.having("approved")], empty, self.lines())

    def findings(self) -> list[Finding]:
        usual = "Nothing of it is approved until that is corrected."
        found = [Finding(message, fix or usual, "warning") for message, fix in self._notes()]
        good = f"{count(len(self.items), 'request')} of this project; none awaits approval."
        return found or [Finding(good, level="ok")]


class TrustService:
    """The `Trust` service."""

    def __init__(self, env: Env) -> None:
        self._env = env
        self._approvals = Approvals(env.paths)
        self._told: set[Approval] = set()
        self.revision = self._approvals.revision

    def is_approved(self, request: ProjectRequest) -> bool:
        approval = Approval.of(request)
        if not request.refusal and approval in self._approvals.all():
            return True
        if approval not in self._told:
            # All that is pending is named at once, so that the user gets one line.
            self._told.add(approval)
            review = Review(self._env, request)
            self._told |= {Approval.of(i.request) for i in review.items if i.state != "approved"}
            for line in review.lines():
                self._env.report(line)
        return False
