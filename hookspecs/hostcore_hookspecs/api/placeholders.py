"""Other programs' spellings of a placeholder, which would otherwise be sent as they are."""

import os
import re

from ..errors import SettingsError

__all__ = ["check_placeholders"]

_NAME = r"[A-Za-z_]\w{0,99}"
_OURS = rf"\$\$\{{[^}}]*\}}?|\$\{{{_NAME}(?::-([^{{}}]*))?\}}|\$\{{secret:[^{{}}]+\}}"
# No real key has one of these shapes. A group holds what may be the variable's name.
_CERTAIN = (
    rf"\$\{{(?:env[:.])?({_NAME})(?:[:?+=-][-?+=][^{{}}]{{0,200}}|-[^{{}}]{{0,200}})?\}}",
    rf"\$?\{{\{{ ?(?:[.$]?\w{{1,20}}[.: ])?\.?\"?({_NAME})\"? ?\}}\}}",
    rf"(?:\$|\{{|^)(?i:env)[:.(/]\$?({_NAME})",
    rf"^(?:os\.environ|os\.getenv|process\.env)[/.\[(][\"']?({_NAME})",
    rf"\$\{{ ?({_NAME}) ?(?:\}}|$)",
    r"\$\{[\w .:/~@{-]{0,200}\}|\$\{\w{1,99}:|\{(?:file|command|cmd|secret):",
    r"(?<!\S)(?:\$\(.{1,200}\)|`.{1,200}`)$|^![a-z][\w-]{0,40} ",
)
# A real key may have one of these, so they count only if the name is a variable's.
_DOUBTFUL = rf"\$({_NAME})|%({_NAME})(?=%)|\{{({_NAME})\}}|<({_NAME})>"
_LIKE_A_VARIABLE = (
    r"[A-Z]{3,}\d?|[A-Z][A-Z\d]*(_[A-Z\d]+)+|[a-z]+(_[a-z]+)+|(?i:[a-z_]*(key|token|url|host))"
)
_SEPARATORS = " /:=;,.@"


def _is_set(name: str) -> bool:
    return len(name) > 2 and name in os.environ


def _foreign_name(text: str) -> str | None:
    """The variable of the first foreign placeholder; empty if it names none."""
    for pattern in _CERTAIN:
        if found := re.search(pattern, text, re.ASCII):
            return found[1] if found.lastindex else ""
    for found in re.finditer(_DOUBTFUL, text, re.ASCII):
        name, start, end = found[found.lastindex or 0], found.start(), found.end()
        end += found[0][0] == "%"
        before, after = text[max(start - 1, 0) : start], text[end : end + 1]
        stands_alone = before in _SEPARATORS and after in _SEPARATORS
        could_be_one = stands_alone or ("_" in name and name.isupper() and not before.isalnum())
        if _is_set(name) or (could_be_one and re.fullmatch(_LIKE_A_VARIABLE, name)):
            return name
    return text if "_" in text and text.isupper() and _is_set(text) else None


def check_placeholders(text: str, where: str) -> None:
    """Raise `SettingsError` if `text` has a placeholder that `env.expand` would leave as it is.

    The error quotes nothing but a variable's name, since `text` may be a key.
    """
    if not re.search(r"(?i)[$%{<`!_]|env", text):  # This runs at each reading of the catalog.
        return
    rest = re.sub(_OURS, lambda ours: f" {ours[1] or ''} ", text).strip()
    if (name := _foreign_name(rest)) is None:
        return
    name = name if _is_set(name) or re.fullmatch(_LIKE_A_VARIABLE, name) else "NAME"
    raise SettingsError(
        f"{where} has a placeholder that hostcore does not fill in. Write ${{{name}}} for a "
        f"variable, or ${{{name}:-default}}. A command's output, or a value that only looks like "
        "a placeholder, goes into such a variable."
    )
