"""Other apps' rules that switch tools off by a combined name, as one server's own globs."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from .names import cleaned

_ACTIONS = {False: "deny", True: "allow"}


class Rule(NamedTuple):
    """A rule as it is `written`: an `action` for the tools whose names match `glob`.

    In those names a tool's own follows one of `prefixes`, where `{}` stands for its server.
    """

    written: str
    action: str
    glob: str
    prefixes: tuple[str, ...]

    def globs_for(self, server: str) -> list[str]:
        """The same rule for the names that `server` itself gives its tools."""
        found = []
        for prefix in (
            p.replace("{}", s) for p in self.prefixes for s in (server, cleaned(server))
        ):
            found += _after(prefix, self.glob)
            if prefix.startswith("mcp__") and self.glob == prefix[:-2]:  # The whole server.
                return ["*"]
        return ["*"] if "*" in found else list(dict.fromkeys(found))


def _after(prefix: str, glob: str) -> list[str]:
    """The globs that match a name just if `glob` matches `prefix` and that name."""
    glob = re.sub(r"\*+", "*", glob)
    places = {0}
    for character in prefix:
        places |= {at + 1 for at in places if glob[at : at + 1] == "*"}
        stars = {at for at in places if glob[at : at + 1] == "*"}
        places = stars | {at + 1 for at in places - stars if glob[at : at + 1] in ("?", character)}
    # What follows a star that has been reached is matched by the glob from that star on.
    last_star = max((at for at in places if glob[at : at + 1] == "*"), default=0)
    return [glob[at:] for at in sorted(places) if last_star <= at < len(glob)]


class RuleList(NamedTuple):
    """Rules of which a later one overrules an earlier, and where they stand."""

    place: str
    rules: list[Rule]


def rules_in(document: Mapping[str, Any], source: str = "") -> list[RuleList]:
    """The rules in an app's settings. `source` names the file, if the servers are in another."""
    lists = list(_opencode(document))
    for agent, settings in _mapping(document.get("agent")).items():
        for place, rules in _opencode(_mapping(settings)):
            limits = [rule._replace(action="agent") for rule in rules if rule.action != "allow"]
            lists.append((f"agent.{agent}.{place}", limits))
    for action in ("deny", "ask"):
        written = _texts(_mapping(document.get("permissions")).get(action))
        lists.append((f"permissions.{action}", [_permission(text, action) for text in written]))
    gemini = {"excludeTools": document, "tools.exclude": _mapping(document.get("tools"))}
    for place, holder in gemini.items():
        written = _texts(holder.get(place.rpartition(".")[2]))
        lists.append((place, [_gemini(text) for text in written if "(" not in text]))
    return [RuleList(f"{place} in {source}" if source else place, r) for place, r in lists if r]


def _opencode(settings: Mapping[str, Any]) -> Iterator[tuple[str, list[Rule]]]:
    given = _mapping(settings.get("tools")).items()
    switches = [(k, on) for k, v in given if type(on := getattr(v, "value", v)) is bool]
    switches.sort(key=lambda item: len(item[0]))  # The longest pattern decides.
    yield "tools", [Rule(glob, _ACTIONS[is_on], glob, ("{}_",)) for glob, is_on in switches]
    actions, rules = settings.get("permission"), []
    for glob, action in ({"*": actions} if isinstance(actions, str) else _mapping(actions)).items():
        action = action.get("*") if isinstance(action, dict) else action
        if action in ("allow", "ask", "deny"):
            rules.append(Rule(glob, action, glob, ("{}_",)))
    yield "permission", rules


def _permission(text: str, action: str) -> Rule:
    """Cursor's `Mcp(server:tool)`, or Claude Code's `mcp__server__tool`."""
    if match := re.fullmatch(r"(?i)mcp\(([^:]*):?(.*)\)", text):
        return Rule(text, action, f"{match[1]}:{match[2] or '*'}", ("{}:",))
    return Rule(text, action, text, ("mcp__{}__",))


def _gemini(text: str) -> Rule:
    is_qualified = "__" in text or text.startswith("mcp_")
    return Rule(text, "deny", text, ("{}__", "mcp_{}_") if is_qualified else ("",))


def _mapping(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _texts(value: object) -> list[str]:
    return [item for item in value if isinstance(item, str)] if isinstance(value, list) else []


class Selection:
    """A server's `include` and `exclude`, which each list of rules can only narrow."""

    def __init__(self, server: str, include: list[str] | None, exclude: list[str]) -> None:
        self.include = include
        self.exclude = exclude
        self.notes: list[str] = []
        self._server = server

    def limit_to(self, include: list[str] | None) -> None:
        if include is not None and "*" not in include:
            self.include = include if self.include is None else _common(self.include, include)

    def narrow(self, lists: Iterable[RuleList]) -> None:
        for place, rules in lists:
            include, exclude = self._evaluate(place, rules)
            self.limit_to(include)
            if include is not None:
                offered = f"only {', '.join(include)}" if include else "no tool"
                self.notes.append(f"offers {offered}, by {place}")
            if exclude:
                self.notes.append(f"excludes {', '.join(exclude)}, by {place}")
            self.exclude = list(dict.fromkeys([*self.exclude, *exclude]))

    def _evaluate(self, place: str, rules: list[Rule]) -> tuple[list[str] | None, list[str]]:
        include: list[str] | None = None
        exclude: list[str] = []
        for rule in rules:
            globs, subject = rule.globs_for(self._server), f"{rule.written!r} of {place}"
            if globs and rule.action in ("ask", "agent"):
                why = "asks before a call" if rule.action == "ask" else "holds for one agent"
                self.notes.append(f"not carried over: {subject}, which {why}")
            if not globs or rule.action == "agent":
                continue
            if globs == ["*"]:
                include, exclude = [] if rule.action == "deny" else None, []
            elif rule.action == "deny":
                exclude += globs
            else:
                include = None if include is None else [*include, *globs]
                exclude = [glob for glob in exclude if not _covered(glob, globs)]
                if any(_covered(glob, exclude) for glob in globs):
                    self.notes.append(f"not carried over: {subject}, an exception to an exclusion")
        return include, exclude


def _covered(glob: str, globs: Iterable[str]) -> bool:
    """Whether one of `globs` surely matches all that `glob` does."""
    return any(glob == wide or ("?" not in wide and fnmatchcase(glob, wide)) for wide in globs)


def _common(first: list[str], second: list[str]) -> list[str]:
    """Globs of tools that both lists have. Two that only overlap give none."""
    both = [g for g in first if _covered(g, second)] + [g for g in second if _covered(g, first)]
    return list(dict.fromkeys(both))
