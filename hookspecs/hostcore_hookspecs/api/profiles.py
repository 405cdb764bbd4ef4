"""Profiles, and the globs with which they and `serve` choose from the catalog."""

from __future__ import annotations

import fnmatch
import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from ..errors import HostcoreError, NotFoundError, SettingsError
from .skills import SkillAccess, SkillMembers

if TYPE_CHECKING:
    from ..records import HostEnv
    from .skills import Skill
    from .tools import ToolInfo

__all__ = ["NameFilter", "Profile"]

_KINDS = ("tool", "prompt", "skill", "resource")
_GLOBS = list, "a list of globs, such as ['git__*']"
_SWITCH = bool, "true or false"
_FIELDS: dict[str, tuple[type, str]] = {
    "include": _GLOBS,
    "exclude": _GLOBS,
    "safe": _SWITCH,
    "search": _SWITCH,
    "max_result_chars": (int, "a whole number above 0"),
    "model": (str, "an endpoint/model"),
}


class Profile(NamedTuple):
    """A selection for an app or a task, as the setting `profiles.NAME` has it."""

    include: Sequence[str] = ()
    exclude: Sequence[str] = ()
    safe: bool = False
    search: bool | None = None
    max_result_chars: int | None = None
    model: str | None = None

    @classmethod
    def named(cls, env: HostEnv, name: str | None) -> Profile:
        """That profile, or for None one that selects everything.

        Raises `NotFoundError` or `SettingsError`. A misspelt key would widen the selection.
        """
        if name is None:
            return cls()
        found = env.settings_store.get("profiles")
        profiles = found if isinstance(found, Mapping) else {}
        if name not in profiles:
            known = f"There are: {', '.join(profiles)}." if profiles else "Add it to `profiles`."
            raise NotFoundError(f"No profile is named {name!r:.200} in the settings. {known}")
        if not isinstance(entry := profiles[name] or {}, Mapping):
            raise SettingsError(f"profiles.{name} must be a mapping of {', '.join(_FIELDS)}.")
        return cls(**{k: _checked(name, k, v) for k, v in entry.items() if v is not None})


def _checked(profile: str, key: str, value: Any) -> Any:
    if key not in _FIELDS:
        raise SettingsError(f"profiles.{profile} has no key {key!r}. Use {', '.join(_FIELDS)}.")
    kind, wanted = _FIELDS[key]
    if kind is list:
        value = [value] if isinstance(value, str) else value
        fits = isinstance(value, list | tuple) and all(isinstance(glob, str) for glob in value)
    else:
        fits = value > 0 if type(value) is kind is int else type(value) is kind
    if not fits:
        raise SettingsError(f"profiles.{profile}.{key} must be {wanted}, not {value!r:.200}.")
    return value


class _Globs:
    """Globs of names, in any case. One that starts with `tool:` or the like is for that kind."""

    def __init__(self, option: str, globs: Sequence[str]) -> None:
        if isinstance(globs, str):
            raise TypeError(f"{option}= takes a list of globs, such as [{globs!r}].")
        patterns: dict[str, list[str]] = {kind: [] for kind in _KINDS}
        # Were `a,b` one glob, excluding it would publish both.
        self.spelt = {part.strip() for text in globs for part in text.split(",")}
        for glob in self.spelt:
            prefix, _, rest = glob.partition(":")
            for kind in _KINDS:
                patterns[kind].append(fnmatch.translate(rest if rest and prefix == kind else glob))
        self._patterns = {
            kind: re.compile("|".join(parts) or "(?!)", re.IGNORECASE)
            for kind, parts in patterns.items()
        }

    def match(self, kind: str, *names: str) -> bool:
        return any(map(self._patterns[kind].match, names))


class NameFilter:
    """What the `include` and `exclude` of every one of `profiles` let through."""

    def __init__(self, env: HostEnv, *profiles: Profile) -> None:
        self.skill_access: SkillAccess | None = env.service(SkillAccess, None)
        self.has_globs = any(each.include or each.exclude for each in profiles)
        self._env = env
        self._includes = [_Globs("include", each.include) for each in profiles if each.include]
        self._excludes = [_Globs("exclude", each.exclude) for each in profiles if each.exclude]

    def excludes(self, kind: str, *names: str) -> bool:
        return any(globs.match(kind, *names) for globs in self._excludes)

    def admits(self, kind: str, *names: str) -> bool:
        """Whether the globs let through a thing that has these names."""
        is_included = all(globs.match(kind, *names) for globs in self._includes)
        return is_included and not self.excludes(kind, *names)

    def names_in_full(self, tool: str) -> bool:
        return any(globs.spelt & {tool, f"tool:{tool}"} for globs in self._includes)

    def admits_tool(self, tool: ToolInfo) -> bool:
        """The skill tools come with any skill."""
        if not self.has_globs:
            return True
        if self.skill_access and tool.name in self.skill_access.tools:
            return not self.excludes("tool", tool.name) and bool(self.skills())
        return self.admits("tool", tool.name, *tool.aliases)

    def admits_skill(self, name: str) -> bool:
        """To include the tool that loads skills is to include them all."""
        loader = [self.skill_access.load_tool] if self.skill_access else []
        is_included = all(
            g.match("skill", name) or g.match("tool", *loader) for g in self._includes
        )
        return is_included and not self.excludes("skill", name)

    def skills(self) -> dict[str, Skill]:
        """The admitted skills of whom the path acts for. No filter has seen their bodies."""
        return {name: skill for name, skill in self._unhidden() if self.admits_skill(name)}

    def _unhidden(self) -> list[tuple[str, Skill]]:
        members = self._env.service(SkillMembers, None)
        try:
            skills = members.skills() if members else {}
        except HostcoreError as error:  # Its text may have a path, so no client may see it.
            self._env.report(f"No skill is listed: {error}")
            return []
        return [(name, skill) for name, skill in skills.items() if not skill.hidden]
