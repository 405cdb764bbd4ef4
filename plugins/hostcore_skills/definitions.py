"""One SKILL.md as the definition of a skill."""

from __future__ import annotations

import os
from pathlib import Path
from unicodedata import normalize

from hostcore import FileError, Skill, SkillError
from hostcore.catalogs import TextLayer
from hostcore.files import inside, read_text
from hostcore.formats import Document

SKILL_FILE = "SKILL.md"
MAX_FILE_BYTES = 1024 * 1024
LEAVES_PROJECT = "is a link that leaves the project. Copy its content into the project."


class Definition:
    """One layer's word on a name: a `skill` that is not composed yet, or an `error`.

    `names` are all that a deny rule may know it by, and `previous` is what it replaces.
    """

    __slots__ = ("body_line", "error", "names", "previous", "skill")

    def __init__(
        self, skill: Skill, *other_names: str, body_line: int = 1, error: FileError | None = None
    ) -> None:
        self.skill = skill
        self.names = {normalize("NFC", name) for name in (skill.name, *other_names)}
        self.body_line = body_line
        self.error = SkillError(error.path, error.reason, error.line) if error else None
        self.previous: Definition | None = None

    @property
    def place(self) -> Path | str:
        return self.skill.file or f"The skill {self.skill.name!r} of {self.skill.source}"

    def layers(self) -> list[Skill]:
        """What this replaces, earliest first, and then itself."""
        layers, definition = [self.skill], self
        while definition.previous:
            definition = definition.previous
            layers.append(definition.skill)
        return layers[::-1]


def read_document(file: Path | str) -> Document:
    if (text := read_text(file, MAX_FILE_BYTES)) is None:
        raise FileError(file, "is a link to nothing. Correct or remove it.")
    return Document(text, file)


def read_definition(file: Path, layer: TextLayer, *other_names: str) -> Definition:
    folder = file.parent
    name = normalize("NFC", folder.name)
    other_names = (name, *other_names)
    try:
        if os.path.islink(file):
            if layer.within and not inside(file, layer.within):
                raise FileError(file, LEAVES_PROJECT)
            other_names += (Path(os.path.realpath(file)).parent.name,)
        document = read_document(file)
        if isinstance(document.fields.get("name"), list | dict):
            raise document.fault("name", "has a name that is not text. Write `name: my-skill`.")
        name = document.text("name") or name
        if not (description := document.text("description")):
            raise document.fault(
                "description",
                "has no description. Put `description: what it does, and when to use it` "
                "between two lines of --- at the top.",
            )
        hidden = document.text("disable-model-invocation").lower() in ("true", "yes", "on", "1")
    except FileError as error:
        broken = Skill(name, "", "", file=file, source=layer.source)
        return Definition(broken, *other_names, error=error)
    skill = Skill(
        name, description, document.body, (folder,), hidden, document.fields, file, layer.source
    )
    return Definition(skill, *other_names, body_line=document.body_line)
