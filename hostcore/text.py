"""Helpers for text: wording, placeholders, and keeping other people's text inert."""

import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path

from hostcore_hookspecs.errors import SettingsError

__all__ = ["count", "did_you_mean", "expand", "inert", "normalise", "one_line", "secret_names"]

# Control characters other than tab and newline, and the marks that reorder a line.
_ACTIVE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_PLACEHOLDER = r"\$(\$)(?=\{)|\$\{([A-Za-z_]\w*)(?::-([^}]*))?\}|\$\{secret:([^{}]+)\}"


def inert(text: str) -> str:
    """`text` with everything that a terminal would act on spelt out as an escape."""
    return _ACTIVE.sub(lambda match: ascii(match[0])[1:-1], text)


def one_line(text: str) -> str:
    """`text` as one inert line, so that it cannot add rows to a table or catalog."""
    return text if text.isprintable() else inert(" ".join(text.split()))


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence, with a leading space, that offers near matches; empty if there are none."""
    from difflib import get_close_matches

    matches = get_close_matches(name[:200], list(known), n=3)
    return f" Did you mean {' or '.join(map(repr, matches))}?" if matches else ""


def count(number: int, noun: str) -> str:
    """`1 tool`, `2 tools`."""
    return f"{number} {noun}{'' if number == 1 else 's'}"


def normalise(name: str) -> str:
    """A plugin or distribution name as packaging compares it."""
    return re.sub(r"[-_.]+", "-", name).lower()


def secret_names(text: str) -> list[str]:
    """The NAME of each `${secret:NAME}` that `expand` would fill in."""
    return [m[4] for m in re.finditer(_PLACEHOLDER, text) if m[4]] if "${secret:" in text else []


def expand(
    text: str, where: str, project: Path | None, secret: Callable[[str], str] | None = None
) -> str:
    """Fill in `${VAR}`, `${VAR:-default}`, `${project}` and `${secret:NAME}`. `$${` gives `${`."""

    def value(match: re.Match[str]) -> str:
        escape, name, default, secret_name = match.groups()
        if secret_name:
            if secret is None:
                raise SettingsError(f"{where} cannot use a secret. Use a variable: ${{NAME}}")
            return secret(secret_name)
        if escape:
            return "$"
        if name == "project" and project:
            return str(project)
        if default is not None:
            return os.environ.get(name) or default
        if name not in os.environ:
            raise SettingsError(
                f"{where} uses ${{{name}}}, but that variable is not set. Set it, or give a "
                f"default: ${{{name}:-value}}"
            )
        return os.environ[name]

    return re.sub(_PLACEHOLDER, value, text) if "${" in text else text
