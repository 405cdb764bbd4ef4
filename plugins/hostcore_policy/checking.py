"""Where a valid policy does not do what its author probably meant."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from shutil import which
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self

from hostcore import Finding, PolicyError, Server
from hostcore.masking import masked, scrubbed
from hostcore.text import count, did_you_mean, normalise
from hostcore.tree import Tree, format_key, leaves, merge, parse_key, related, same, set_in
from hostcore_hookspecs.api.allowlists import organisation_settings
from hostcore_hookspecs.api.policy import Target
from hostcore_hookspecs.api.required import RequiredText
from hostcore_hookspecs.api.skills import SkillAccess
from hostcore_hookspecs.policy import PolicyOrigin

from .checking_catalog import Catalog, configured_servers
from .cli_show import digest, place_of, source_names
from .globs import Globs, NameIndex, listed

if TYPE_CHECKING:
    from hostcore import Env
    from hostcore_hookspecs.policy import PolicySource

# A name that no glob was written for.
_OTHER = "\0"
_SHOWN_BY_CLIENTS = 2000
_MOST_HINTS = 20  # Each is sought among all names.
# As in `server == "tracker"` and `tool.startsWith("tracker__")`.
_QUOTED_SERVER = (
    r"""(?<![\w.])(?:server(?:\.name)?\s*==\s*["']([^"']+)"""
    r"""|tool(?:\s*==|\.startsWith\()\s*["']([\w-]+?)__)"""
)


class Diagnostic(NamedTuple):
    """One finding about a policy. `name` says of which sort it is."""

    name: str
    origin: PolicyOrigin
    message: str
    fix: str = ""
    level: Literal["warning", "error"] = "warning"

    @classmethod
    def of_error(cls, error: Exception, file: Path | None = None) -> Self:
        """The diagnostic for what stops start-up, with the place apart from the message."""
        parts = re.match(
            r"(?s)(?:The policy|In the policy) (.+?)(?:, line (\d+))?: (.*)", str(error)
        )
        place, line, message = parts.groups() if parts else (file, None, str(error))
        origin = PolicyOrigin(file=Path(place) if place else None, line=int(line) if line else None)
        return cls("invalid", origin, message, level="error")

    def row(self) -> dict[str, Any]:
        message, fix = (masked(scrubbed(text)) for text in (self.message, self.fix))
        said = {"level": self.level, "message": message, "fix": fix}
        return {"name": self.name, **place_of(self.origin), **said}

    def finding(self) -> Finding:
        row = self.row()
        return Finding(f"In {self.origin}: {row['message']}", row["fix"], self.level)


def _nothing_matches(subject: str, origin: PolicyOrigin, near: str) -> Diagnostic:
    fix = "Correct it, unless it is for what other machines have."
    return Diagnostic("unmatched", origin, f"{subject} matches nothing here.{near}", fix)


class _Entry:
    """A rule, a rate limit, or an item of a deny list written as the rule that it amounts to."""

    def __init__(self, label: str, rule: Mapping[str, Any], origin: PolicyOrigin) -> None:
        self.label = label
        self.rule = rule
        self.origin = origin
        self.selects = Globs(rule).select
        self.always_denies = rule.get("effect") == "deny" and "when" not in rule


def _entries(source: PolicySource) -> Iterator[_Entry]:
    lists = {
        "deny_tools": ("tool", "tool"),
        "deny_skills": ("skill", "tool"),
        "deny_mcp": ("*", "server"),
    }
    for field, (kind, key) in lists.items():
        for number, glob in enumerate(getattr(source.policy, field)):
            rule = {"effect": "deny", "kind": kind, key: glob}
            yield _Entry(f"{glob!r} in {field}", rule, source.at(field, number))
    for field, noun in (("rules", "rule"), ("rate_limits", "rate limit")):
        for number, rule in enumerate(getattr(source.policy, field)):
            label = f"The {noun} {rule['id']!r}" if "id" in rule else f"The {noun}"
            yield _Entry(label, rule, source.at(field, number))


def _matches(glob: str, name: str) -> bool:
    return fnmatchcase(name.lower(), glob.lower())


def _anything_of(server: Server) -> list[Target]:
    name = f"{server.name}__{_OTHER}"
    return [
        Target("tool", name, server),
        Target("resource", _OTHER, server),
        Target("prompt", name, server),
    ]


def _renamed(target: Target) -> Target:
    """An MCP server's tool, prompt or resource, once a user has given the server another name."""
    server = target.server and target.server._replace(name=_OTHER, aliases=())
    own = [name for name in target.aliases if "__" not in name]
    name = (
        target.name if target.kind == "resource" else f"{_OTHER}__{target.name.partition('__')[2]}"
    )
    return Target(target.kind, name, server, own)


def _locks(source: PolicySource) -> Iterator[tuple[tuple[str, ...], Any, PolicyOrigin]]:
    for key, value in source.policy.locked.items():
        for path, leaf in leaves(value, parse_key(key)):
            yield path, leaf, source.at("locked", key)


class Review:
    """The diagnostics on some policies, read beside those in force.

    Without a `catalog`, there are only those that would hold on any machine.
    """

    def __init__(
        self, env: Env, sources: Sequence[PolicySource], catalog: Catalog | None = None
    ) -> None:
        self._env = env
        self._sources = sources
        self._catalog = catalog
        self._servers = configured_servers(env)
        self._probes = [
            probe for server in self._servers.values() for probe in _anything_of(server)
        ]
        # A file that is in force may be given again.
        by_place = {
            (s.origin.file and s.origin.file.resolve()) or s.origin: s
            for s in (*env.policy.sources, *sources)
        }
        self._everywhere = list(by_place.values())
        self._denying = [e for each in self._everywhere for e in _entries(each) if e.always_denies]
        self._hints_left = _MOST_HINTS
        self._targets = catalog.targets if catalog else []
        rules = (entry.rule for source in sources for entry in _entries(source))
        globs = [*{glob for rule in rules for glob in listed(rule.get("tool"))}]
        # For each `tool` glob, the places of the targets that it may match.
        self._likely: dict[str, list[int]] = {glob: [] for glob in globs}
        index = NameIndex({"tool": glob} for glob in globs)
        for place, target in enumerate(self._targets):
            for at in index.candidates(target):
                self._likely[globs[at]].append(place)

    def diagnostics(self) -> Iterator[Diagnostic]:
        for source in self._sources:
            fixed = self._fixed_names(source)
            diagnostics = [*self._faulty_locks(source), *self._loose_pins(source, fixed)]
            for entry in _entries(source):
                if self._catalog:
                    diagnostics += self._unmatched(entry, self._catalog)
                diagnostics += (*self._evaded(entry, fixed), *self._left_readable(entry))
            if self._catalog:
                diagnostics += (*self._unknown_names(source), *self._missing(source))
            yield from sorted(diagnostics, key=lambda diagnostic: diagnostic.origin.line or 0)

    def _fixed_names(self, source: PolicySource) -> list[str]:
        """The servers that the organisation names itself. Such a name follows its server."""
        settings: Tree = {}
        for layer in organisation_settings(self._env, source.origin):
            settings = merge(settings, layer)
        for path, value, _ in (lock for each in self._sources for lock in _locks(each)):
            settings = set_in(settings, path, value)
        servers = settings.get("mcp") or {}
        return [name for name in servers if {"url", "command"} & {*(servers[name] or ())}]

    def _faulty_locks(self, source: PolicySource) -> Iterator[Diagnostic]:
        others = [k for each in self._everywhere if each is not source for k in _locks(each)]
        for path, value, origin in _locks(source):
            key = format_key(path)
            if not self._env.settings_store.schema.declares(path):
                near = did_you_mean(key, self._env.settings_schema())
                message = f"It locks {key}, which no active plugin declares.{near}"
                yield Diagnostic(
                    "unread", origin, message, "Correct the key, or install its plugin."
                )
            for other, theirs, where in others:
                if related(path, other) and not (path == other and same(value, theirs)):
                    message = f"It locks {key} to another value than {where} does."
                    fix = "Make them agree: with both in force, hostcore does not start."
                    yield Diagnostic("conflict", origin, message, fix)
            if key == "activity.file" and ("${" in value or not os.path.isabs(value)):
                message = f"Users can move the log {value!r}, by setting variables."
                yield Diagnostic("movable", origin, message, "Give an absolute path without any.")

    def _loose_pins(self, source: PolicySource, fixed: list[str]) -> Iterator[Diagnostic]:
        for name, pin in source.policy.pins.items():
            if not (name in fixed or {"url", "command"} & {*pin}):
                message = f"The pin of {name!r} can be evaded by renaming the server."
                yield Diagnostic(
                    "rename", source.at("pins", name), message, "Add its url or command."
                )

    def _selected(self, rule: Mapping[str, Any]) -> list[Target]:
        if globs := listed(rule.get("tool")):
            places = sorted({place for glob in globs for place in self._likely[glob]})
            targets = [self._targets[place] for place in places]
        else:
            targets = [*self._targets, *(() if "tool" in rule else self._probes)]
        return list(filter(Globs(rule).select, targets))

    def _hint(self, key: str, glob: str) -> str:
        self._hints_left -= 1
        if self._hints_left < 0:
            return ""
        names = (name for target in self._targets for name in (target.name, *target.aliases))
        known = self._servers if key == "server" else names
        return did_you_mean(glob.strip("*"), {*known, *(f"{s}__*" for s in self._servers)})

    def _unmatched(self, entry: _Entry, catalog: Catalog) -> Iterator[Diagnostic]:
        rule = entry.rule
        if Globs({**rule, "tool": "*", "kind": rule.get("kind", "tool")}).select(
            Target("model", "")
        ):
            return  # Only their endpoints know the models.
        selected = self._selected(rule)
        for key in ("server", "tool"):
            alone = {k: v for k, v in rule.items() if k != "tool"} if key == "server" else rule
            for glob in listed(rule.get(key)):
                if not self._selected({**alone, key: glob}):
                    part = "" if repr(glob) in entry.label else f" has {key}: {glob!r}, which"
                    yield _nothing_matches(entry.label + part, entry.origin, self._hint(key, glob))
                    if key == "server" and not selected:
                        return
        yield from self._unknown_arguments(entry, selected, catalog)

    def _unknown_arguments(
        self, entry: _Entry, selected: list[Target], catalog: Catalog
    ) -> Iterator[Diagnostic]:
        when = entry.rule.get("when", "")
        tools = [t.name for t in selected if t.kind == "tool" and t.name in catalog.arguments]
        for name in dict.fromkeys(re.findall(r"(?<![\w.])args\.(\w++)(?!\s*\()", when)):
            lacking = [tool for tool in tools if name not in catalog.arguments[tool]]
            is_guarded = re.search(rf"""has\(\s*args\.{name}\b|["']{name}["']\s+in\s+args""", when)
            if lacking and (lacking == tools or not is_guarded):
                near = did_you_mean(name, catalog.arguments[lacking[0]])
                some = ", ".join(lacking[:3]) + (" and others" if lacking[3:] else "")
                message = f"{entry.label} reads args.{name}, which is no argument of {some}.{near}"
                fix = f"Correct it, or test has(args.{name}) first. As it is, the call is refused."
                yield Diagnostic(
                    "argument", entry.origin, message, "Correct it." if is_guarded else fix
                )

    def _named_servers(self, entry: _Entry) -> list[str]:
        """The globs of servers' names that its `tool` starts with, or that its `server` is."""
        if (selected := self._selected(entry.rule)) and not any(t.server for t in selected):
            return []
        parts = (glob.partition("__") for glob in listed(entry.rule.get("tool")))
        names = [name for name, joined, _ in parts if joined and name.strip("*")]
        # A `server` may also be a program, a host or a URL.
        words = (w for w in listed(entry.rule.get("server")) if re.fullmatch(r"[\w-]+\*?", w))
        return names + [w for w in words if not (selected or which(w) or w == "localhost")]

    def _evaded(self, entry: _Entry, fixed: list[str]) -> Iterator[Diagnostic]:
        names = [
            target.server.name
            for target in self._selected(entry.rule)
            if target.server and not entry.selects(_renamed(target))
        ]
        quoted = map("".join, re.findall(_QUOTED_SERVER, entry.rule.get("when", "")))
        for name in dict.fromkeys([*(names or self._named_servers(entry)), *quoted]):
            if not any(_matches(name, each) for each in fixed):
                message = f"{entry.label} can be evaded by renaming the server {name!r}."
                fix = (
                    "Name the server by its URL or command, in a rule's `server` or in deny_mcp; "
                    f"or lock mcp.{name}.url or mcp.{name}.command."
                )
                yield Diagnostic("rename", entry.origin, message, fix)

    def _left_readable(self, entry: _Entry) -> Iterator[Diagnostic]:
        unknown = (
            n for n in self._named_servers(entry) if not any(_matches(n, s) for s in self._servers)
        )
        for server in (
            (*self._servers.values(), *map(Server, unknown)) if entry.always_denies else ()
        ):
            tool, *others = _anything_of(server)
            left = [
                f"{other.kind}s"
                for other in (others if entry.selects(tool) else ())
                if not any(each.selects(other) for each in self._denying)
            ]
            if left:
                message = (
                    f"{entry.label} denies the tools of the server {server.name!r}, but its "
                    f"{' and '.join(left)} stay readable."
                )
                fix = "Use deny_mcp, or a rule that has a `server` and no `tool`."
                yield Diagnostic("readable", entry.origin, message, fix)

    def _unknown_names(self, source: PolicySource) -> Iterator[Diagnostic]:
        """The lists of plugins and models, which no rule's globs can stand for."""
        plugins = [(p.name, p.name.rpartition("/")[2], p.distribution) for p in self._env.plugins()]
        known = [normalise(name) for names in plugins for name in names if name]
        for number, glob in enumerate(source.policy.deny_plugins):
            if not any(_matches(normalise(glob), name) for name in known):
                origin, near = source.at("deny_plugins", number), did_you_mean(glob, known)
                yield _nothing_matches(f"{glob!r} in deny_plugins", origin, near)
        known = [record.name for _, record in self._env.declared("provider")]
        known += self._env.settings_store.get("providers", None) or ()
        for field in ("deny_models", "allow_models"):
            for number, glob in enumerate(getattr(source.policy, field) or ()):
                name, slash, _ = glob.partition("/")
                if slash and not any(_matches(name, each) for each in known):
                    if near := did_you_mean(name, known):
                        message = f"{glob!r} in {field} matches no endpoint or vendor here.{near}"
                        yield Diagnostic("unmatched", source.at(field, number), message)

    def _missing(self, source: PolicySource) -> Iterator[Diagnostic]:
        overlays = [p for p in self._env.plugins() if p.root == "overlay"]
        installed = {normalise(name) for p in overlays for name in (p.name, p.distribution) if name}
        for number, name in enumerate(source.policy.require_overlays):
            if normalise(name) not in installed:
                message = (
                    f"The overlay {name!r} is not installed here.{did_you_mean(name, installed)}"
                )
                fix = "Install it first, or hostcore will not start."
                yield Diagnostic("missing", source.at("require_overlays", number), message, fix)
        access = self._env.service(SkillAccess, None)
        skills = access.every_name(only_organisation=True) if access else ()
        for number, name in enumerate(source.policy.required_skills):
            if name not in skills:
                near = did_you_mean(name, skills)
                message = f"No overlay or system folder has the skill {name!r} here.{near}"
                fix = "Put it there first, or no agent will run."
                yield Diagnostic("missing", source.at("required_skills", number), message, fix)


def findings(env: Env) -> Iterable[Finding]:
    """What `hostcore doctor` says of policy."""
    if not (names := source_names(env)):
        yield Finding("None is in force.", level="ok")
        return
    yield Finding(f"In force: {', '.join(names)}. Its digest is {digest(env)}.", level="ok")
    fix = "The last good rules hold, but no program can start. Ask an administrator."
    yield from (Finding(str(error), fix) for error in env.policy.errors)
    try:
        if (size := len(env.service(RequiredText).text())) > _SHOWN_BY_CLIENTS:
            message = f"The required text has {count(size, 'character')}, and some clients cut it"
            fix = "Put what matters most first."
            yield Finding(f"{message} at about {_SHOWN_BY_CLIENTS:,}.", fix, "warning")
    except PolicyError as error:
        yield Finding(str(error), "No agent runs and no client connects until that is corrected.")
    yield from (
        diagnostic.finding() for diagnostic in Review(env, env.policy.sources).diagnostics()
    )


class Advice:
    """The `PolicyAdvice` service."""

    def __init__(self, env: Env) -> None:
        self._env = env

    def findings(self, overlay: str) -> list[Finding]:
        sources = [s for s in self._env.policy.sources if s.origin.overlay == overlay]
        return [diagnostic.finding() for diagnostic in Review(self._env, sources).diagnostics()]
