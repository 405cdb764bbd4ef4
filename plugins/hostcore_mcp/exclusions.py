"""Other apps' rules that switch tools off by a combined name, as one server's own globs."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from .loose import flag, items, mapping, texts
from .names import cleaned

_ACTIONS = {False: "deny", True: "allow"}
_CONDITIONS = {"argsPattern", "interactive", "modes", "subagent", "toolAnnotations"}
_NOT_CARRIED = {
    "ask": "asks before a call",
    "agent": "holds for one agent",
    "conditional": "holds for some calls",
}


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
    lists = [*_opencode(document), *_gemini_policy(document)]
    lists += _zed(mapping(document.get("agent")))
    for agent, settings in mapping(document.get("agent")).items():
        for place, rules in _opencode(mapping(settings)):
            limits = [rule._replace(action="agent") for rule in rules if rule.action != "allow"]
            lists.append((f"agent.{agent}.{place}", limits))
    for action in ("deny", "ask"):
        written = texts(mapping(document.get("permissions")).get(action))
        lists.append((f"permissions.{action}", [_permission(text, action) for text in written]))
    gemini = {"excludeTools": document, "tools.exclude": mapping(document.get("tools"))}
    for place, holder in gemini.items():
        written = texts(holder.get(place.rpartition(".")[2]))
        lists.append((place, [_gemini(text) for text in written if "(" not in text]))
    return [RuleList(f"{place} in {source}" if source else place, r) for place, r in lists if r]


def _opencode(settings: Mapping[str, Any]) -> Iterator[tuple[str, list[Rule]]]:
    given = mapping(settings.get("tools")).items()
    switches = [(glob, on) for glob, value in given if (on := flag(value)) is not None]
    switches.sort(key=lambda item: len(item[0]))  # The longest pattern decides.
    yield "tools", [Rule(glob, _ACTIONS[is_on], glob, ("{}_",)) for glob, is_on in switches]
    actions, rules = settings.get("permission"), []
    for glob, action in ({"*": actions} if isinstance(actions, str) else mapping(actions)).items():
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


def _gemini_policy(document: Mapping[str, Any]) -> Iterator[tuple[str, list[Rule]]]:
    """The rules of a policy file. One that allows is passed over, so a denied tool stays off."""
    rules = []
    for rule in map(mapping, items(document.get("rule"))):
        action = {"deny": "deny", "ask_user": "ask"}.get(str(rule.get("decision")))
        if action and rule.keys() & _CONDITIONS:
            action = "conditional"
        for tool in texts(rule.get("toolName", "*")) if action else ():
            if server := rule.get("mcpName"):
                rules.append(Rule(f"{server}: {tool}", str(action), f"{server}:{tool}", ("{}:",)))
            else:
                rules.append(Rule(tool, str(action), tool, ("mcp_{}_",)))
    yield "the policy", rules


def _zed(agent: Mapping[str, Any]) -> Iterator[tuple[str, list[Rule]]]:
    permissions, rules = mapping(agent.get("tool_permissions")), []
    for name, rule in {"*": permissions, **mapping(permissions.get("tools"))}.items():
        action = mapping(rule).get("default")
        # That Zed asks before every call is its default, and hostcore's.
        if action in ("allow", "deny") or (action == "confirm" and name != "*"):
            rules.append(Rule(name, "ask" if action == "confirm" else action, name, ("mcp:{}:",)))
    yield "agent.tool_permissions", rules
    chosen = str(agent.get("default_profile", "write"))
    profile = mapping(mapping(agent.get("profiles")).get(chosen))
    is_closed = flag(profile.get("enable_all_context_servers")) is False
    rules = [Rule("*", "deny", "*", ("{}:",))] if is_closed else []
    for server, preset in mapping(profile.get("context_servers")).items():
        for tool, is_on in mapping(mapping(preset).get("tools")).items():
            rules.append(Rule(tool, _ACTIONS[bool(flag(is_on))], f"{server}:{tool}", ("{}:",)))
    yield f"agent.profiles.{chosen}", rules


class Selection:
    """A server's `include` and `exclude`, which each list of rules can only narrow.

    `names` are all that a rule may know the server by.
    """

    def __init__(self, names: list[str], include: list[str] | None, exclude: list[str]) -> None:
        self.include = include
        self.exclude = exclude
        self.notes: list[str] = []
        self._names = names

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
            globs = list(dict.fromkeys(g for name in self._names for g in rule.globs_for(name)))
            subject = f"{rule.written!r} of {place}"
            if globs and (why := _NOT_CARRIED.get(rule.action)):
                self.notes.append(f"not carried over: {subject}, which {why}")
            if not globs or rule.action in ("agent", "conditional"):
                continue
            if "*" in globs:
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
