"""The skills plugin's services, and the one way by which a skill's text reaches a caller."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import cached_property, partial
from pathlib import Path
from posixpath import normpath
from typing import TYPE_CHECKING, Any

from hostcore import (
    Finding,
    HostcoreError,
    PluginError,
    PolicyError,
    Skill,
    SkillError,
    SkillPayload,
    Summary,
)
from hostcore.catalogs import markdown_catalog
from hostcore.text import count, one_line
from hostcore_hookspecs.api.layers import Level
from hostcore_hookspecs.api.skills import SkillImage
from hostcore_hookspecs.blocking import blocks

from .discovery import SKILL_FILE, Definition, Scan, layers_of
from .library import Library
from .placeholders import placeholders
from .required import OrganisationSkills
from .resources import Resources, is_image, own_folder
from .scripts import NO_SCRIPTS, RUN_TOOL, has_own_name, request, scripts_of

if TYPE_CHECKING:
    from hostcore import Env, ProjectRequest, ToolContext


_NOTED = 3
_PUBLISHED = "published_skills"
_STAYS = "The placeholder stays as written."


def checked(skill: Skill | Path) -> Skill | Path:
    """What a plugin declares, checked now so that a bad record fails it and not every listing."""
    if not isinstance(skill, Skill):
        return skill
    if not all(isinstance(text, str) for text in skill[:3]):
        raise PluginError(f"The skill {skill.name!r} needs text as its name, description and body.")
    # One path as text would be read letter by letter, and its first is the root folder.
    if not isinstance(skill.directories, list | tuple) or not all(
        isinstance(folder, str | Path) and os.path.isabs(folder) for folder in skill.directories
    ):
        raise PluginError(
            f"The skill {skill.name!r} needs a list of absolute paths as its directories, such as "
            "[Path(__file__).parent / 'files']."
        )
    return skill


def section(skill: Skill) -> str:
    """A skill as it goes into a model's context."""
    from html import escape

    if not isinstance(getattr(skill, "name", None), str):
        raise TypeError("skill_section takes a record from `skills()`, such as skills()[name].")
    return f'<skill name="{escape(one_line(skill.name))}">\n{skill.body}\n</skill>'


def _names(names: str | Iterable[str]) -> list[str]:
    if isinstance(names, str):
        return [names]
    if not isinstance(names, Iterable):
        raise TypeError(f"Give a skill's name or a list of names, not {names!r}.")
    return list(dict.fromkeys(names))


def _report(env: Env, problem: HostcoreError, outcome: str = "It is left out.") -> None:
    if env.options["strict"]:
        raise problem
    env.report(one_line(f"{problem} {outcome}"))


class Reader:
    """One caller's access to skills' texts. Each `text` is a use, whichever interface asks.

    A reader `for_model` gets no hidden skill, and no error that names a folder.
    """

    def __init__(
        self, env: Env, context: ToolContext | None = None, *, for_model: bool = False
    ) -> None:
        self._env = env
        self._context = context
        self._for_model = for_model
        self._published = context.extra.get(_PUBLISHED) if context and for_model else None

    @cached_property
    def library(self) -> Library:
        try:
            return Library(self._env, context=self._context)
        except HostcoreError as error:
            if not self._for_model:
                raise
            self._env.report(f"No skill can be read: {error}")
            raise HostcoreError("No skill can be read until the user mends a setting.") from None

    def _rule_against(self, skill: Skill) -> str | None:
        if self._for_model and skill.hidden:
            return "hidden"
        return "not published" if self._published and not self._published(skill.name) else None

    def skill(self, name: str) -> Skill:
        """A skill's record, whose body no filter has seen."""
        return self.library.get(name, lambda skill: not self._rule_against(skill))

    def catalog(self) -> str:
        """The skills that this caller may load, as Markdown. A listing is not a use."""
        skills = (skill for skill in self._env.skills().values() if not self._rule_against(skill))
        return markdown_catalog("Skills", ((skill.name, skill.description) for skill in skills))

    def has(self, name: str) -> bool:
        """Whether `skill` would succeed."""
        try:
            return bool(self.skill(name))
        except (HostcoreError, TypeError):
            return False

    def text(self, name: str, path: str | None = None, included: Definition | None = None) -> str:
        """A skill's instructions, or its file at `path`, as the result filters leave them.

        `included` is the definition that a text includes, which need not be the latest.
        """
        return str(self._use(name, path, included, takes_images=False))

    def content(self, name: str, path: str | None) -> str | SkillImage:
        """As `text`, or an image. Filters see a line in an image's place, and may replace it."""
        result: str | SkillImage = self._use(name, path, None, takes_images=True)
        return result

    def admitted(self, name: str, path: str) -> Skill:
        """A skill, after a use of its file at `path` that gives out none of its text."""
        self._use(name, path, None, takes_images=False, reads=False)
        return self.skill(name)

    def located(self, name: str, path: str) -> tuple[str, str | None]:
        """The skill and path that a link stands for, which may lead into another skill."""
        if "\0" in path or not self.has(name) or Resources(self._env, self.skill(name)).find(path):
            return name, path
        link = re.sub(f"^{own_folder(name)}/", "", path.replace("\\", "/")).partition("#")[0]
        folders = () if os.path.isabs(link) or link == SKILL_FILE else self.skill(name).directories
        for folder in reversed(folders):
            # `..` from a linked folder may mean beside the link, or beside what it leads to.
            for file in (folder / link, Path(os.path.normpath(folder / link))):
                for holder, inner in self.library.holders(file)[:1]:
                    if os.path.isfile(file) and self.has(holder):
                        return holder, None if inner == SKILL_FILE else inner
        return name, path

    def _use(
        self,
        name: str,
        path: str | None,
        included: Definition | None,
        takes_images: bool,
        reads: bool = True,
    ) -> Any:
        from hostcore import Uses

        if reads and isinstance(path, str):
            name, path = self.located(name, path)
        args = None if path is None else {"path": path}
        with self._env.service(Uses).begin("skill", name, args, self._context) as use:
            if not (isinstance(name, str) and isinstance(path, str | None)):
                use.rule = "arguments"
                raise TypeError(f"A skill's name and path are text, not {name!r} and {path!r}.")
            if found := self.library.latest.get(name):
                use.rule = self._rule_against(found.skill)
            subject = f"The skill {name!r} cannot be used until the user mends it. It"
            try:
                skill = self.library.composed(included) if included else self.skill(name)
                names = tuple((included or self.library.latest[name]).names)
                use.check({"path": normpath(path.replace("\\", "/"))} if path else None, names)
                use.admit_sync()
                if not reads:
                    return None
                subject = f"The file {path!r}"
                image = None
                if takes_images and path and is_image(path):
                    image = Resources(self._env, skill).image(path)
                    text = f"[image {image.mime_type} {path}]"
                else:
                    text = skill.body if path is None else Resources(self._env, skill).read(path)
            except SkillError as error:
                # Reworded inside the use, so that the filters see what the model will.
                if self._for_model:
                    raise HostcoreError(f"{subject} {error.reason}") from None
                raise
            filtered = str(use.result_sync(text))
            return image if image and filtered == text else filtered


class _SkillTools(Collection[str]):
    """The skill tools' names. It is asked about each tool, so it searches the catalog for one."""

    _NAMES = ("skill_load", "skill_read", RUN_TOOL)

    def __init__(self, env: Env) -> None:
        self._env = env

    def __contains__(self, name: object) -> bool:
        return has_own_name(self._env) if name == RUN_TOOL else name in self._NAMES

    def __iter__(self) -> Iterator[str]:
        return (name for name in self._NAMES if name in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)


class ModelAccess:
    """The `SkillAccess` service."""

    load_tool = "skill_load"

    def __init__(self, env: Env) -> None:
        self._env = env
        self.tools = _SkillTools(env)

    @property
    def run_tool(self) -> str | None:
        return RUN_TOOL if RUN_TOOL in self.tools else None

    def without_scripts(self, context: ToolContext) -> ToolContext:
        return context.changed(extra={**context.extra, NO_SCRIPTS: True})

    def skill_named(self, tool: str, args: Mapping[str, Any]) -> str | None:
        if tool not in self.tools or not args.get("name"):
            return None
        name, path = str(args["name"]), args.get("path")
        if tool == self.load_tool or not isinstance(path, str):
            return name
        return Reader(self._env, for_model=True).located(name, path)[0]

    def read(self, name: str, path: str | None, context: ToolContext) -> str:
        return Reader(self._env, context, for_model=True).text(name, path)

    def content(self, name: str, path: str | None, context: ToolContext) -> str | SkillImage:
        return Reader(self._env, context, for_model=True).content(name, path)

    def requests(self, text: str, file: Path) -> list[ProjectRequest]:
        return Library(self._env).includes.requests(text, file) if any(placeholders(text)) else []

    def every_name(self, only_organisation: bool = False) -> set[str]:
        layers = (
            x for x in layers_of(self._env) if x.level is Level.OVERLAY or not only_organisation
        )
        found = list(Scan(self._env, layers))
        return {name for d in found for name in ([d.skill.name] if only_organisation else d.names)}

    def required(self, files: Mapping[Path, str]) -> list[str]:
        skills = OrganisationSkills(self._env)
        sections = list(map(section, skills.required()))
        texts = [*skills.prefilled(files, partial(_report, self._env, outcome=_STAYS)), *sections]
        skills.require_whole(texts)
        return texts

    def limited(self, context: ToolContext, published: Callable[[str], bool]) -> ToolContext:
        return context.changed(extra={**context.extra, _PUBLISHED: published})


class SkillCatalog:
    """The `SkillMembers` service."""

    def __init__(self, env: Env) -> None:
        self._env = env

    def skills(self) -> dict[str, Skill]:
        library = Library(self._env)
        skills = library.all()
        for problem in library.problems:
            _report(self._env, problem)
        for note in library.notes:
            self._env.report(one_line(str(note)))
        return skills

    def skill_catalog(self, names: Iterable[str] | None = None) -> str:
        chosen = self.skills().values() if names is None else self._chosen(names)
        offered = ((skill.name, skill.description) for skill in chosen if not skill.hidden)
        return markdown_catalog("Skills", offered)

    def _chosen(self, names: str | Iterable[str]) -> list[Skill]:
        return list(map(Library(self._env).get, _names(names)))

    @blocks
    def skill_load(
        self,
        names: str | Iterable[str] | None = None,
        *,
        active: Collection[str] = (),
        context: ToolContext | None = None,
    ) -> SkillPayload | str:
        if names is None or not (wanted := _names(names)):
            return self.skill_catalog()
        reader, skipped = self._reader(context), set(_names(active))
        # A name that will fail goes first, so that no skill is recorded as loaded and not given.
        bad = [name for name in wanted if not reader.has(name)]
        new = [name for name in wanted if name not in skipped]
        sections = [section(Skill(name, "", reader.text(name))) for name in (*bad, *new)]
        groups = {
            "Loaded": new,
            "Already active": [name for name in wanted if name in skipped],
        }
        result = " ".join(f"{how}: {', '.join(group)}." for how, group in groups.items() if group)
        return SkillPayload(one_line(result), sections)

    def _reader(self, context: ToolContext | None) -> Reader:
        return Reader(self._env, context, for_model=getattr(context, "from_model", False))

    skill_section = staticmethod(section)

    def skill_resources(self, name: str) -> list[str]:
        return Resources(self._env, Library(self._env).get(name)).paths()

    @blocks
    def skill_read(self, name: str, path: str, *, context: ToolContext | None = None) -> str:
        return self._reader(context).text(name, path)

    @blocks
    def skill_prefill(
        self,
        text: str,
        origin: Path | str = "The text",
        *,
        context: ToolContext | None = None,
        level: Level | None = None,
    ) -> str:
        if not (found := list(placeholders(text))):
            return text
        failed = partial(_report, self._env, outcome=_STAYS)
        reader, bodies = Reader(self._env, context), {}
        library = reader.library
        includes = list(library.includes.of_text(found, level, origin))
        targets = {p.name: target for p, target in includes if not p.is_escaped}
        for name in dict.fromkeys(p.name for p in found if not p.is_escaped):
            # A denied one is asked for too, so that its refusal is recorded.
            is_denied = name in library.denied and name not in library.latest
            if not ((target := targets.get(name)) or is_denied):
                continue
            try:
                body = reader.text(name, included=target)
            except PolicyError:
                continue  # It stays as written, as a name that is no skill's does.
            except HostcoreError as error:
                if target not in library.composer.errors:
                    failed(error)
                    continue
                body = ""  # The composer will report it, with its line.
            if target:
                bodies[target] = body
        return library.composer.prefill(text, origin, includes, bodies, failed)


def requests(env: Env) -> list[ProjectRequest]:
    """The includes and scripts of the project's skills that need approval."""
    if not any(Scan(env, (layer for layer in layers_of(env) if layer.level is Level.PROJECT))):
        return []
    library = Library(env)
    own = [each for each in library.definitions if each.level is Level.PROJECT]
    includes = [r for d in own for r in library.includes.requests(d.skill.body, d.place, d)]
    library.includes.approves = lambda _: True  # To ask would tell the user of it once more.
    skills = (library.composed(d) for d in own if library.composer.body(d) is not None)
    latest = (s for s in skills if s.file == library.latest[s.name].skill.file and not s.hidden)
    scripts = (request(env, library, skill) for skill in latest if any(scripts_of(env, skill)))
    return [*includes, *filter(None, scripts)]


async def summary(env: Env) -> Summary:
    """The overview's line on skills."""
    skills = env.skills()
    notes = [
        f"{skill.name} from {skill.source} replaces the one from {skill.replaces[-1]}"
        for skill in skills.values()
        if skill.replaces
    ]
    if len(notes) > _NOTED:
        notes = [f"{count(len(notes), 'skill')} replace earlier ones; see `hostcore skills`"]
    return Summary(list(skills), "none. Add one as .agents/skills/NAME/SKILL.md.", notes)


def findings(env: Env) -> list[Finding]:
    """What `hostcore doctor` says of skills."""
    library = Library(env)
    good = Finding(f"{count(len(library.all()), 'skill')}.", level="ok")
    fix = "`hostcore skills check` lists all that is wrong."
    notes = [Finding(str(note), fix, level="warning") for note in library.notes]
    return [*([Finding(str(problem), fix) for problem in library.problems] or [good]), *notes]
