"""Other apps' ways of writing a variable, translated to hostcore's."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Mapping
from typing import Any

from hostcore.text import secret_names

_REFERENCE = re.compile(
    r"\$?\{(?P<kind>\w+(?=:)|user_config(?=\.))[:.](?!-)(?P<argument>[^{}]*)\}"
    r"|\$\{(?P<braced>\w+|/)(?P<default>:-[^{}]*)?\}|\$(?P<bare>[A-Za-z_]\w*)|%(?P<percent>\w+)%"
)
_PRINCIPAL = re.compile(r"(?<!\$)\$\{principal\.[^{}]*\}")
_WORKSPACE = ("workspaceFolder", "workspaceRoot", "workspacePath", "CLAUDE_PROJECT_DIR")
_UNKNOWN = ("workspaceFolderBasename", "CLAUDE_PLUGIN_ROOT", "CLAUDE_PLUGIN_DATA", "extensionPath")
_FILL_IN_NOTHING = ("claude-desktop", "codex", "zed")


def escaped(text: str) -> str:
    """`text`, such that hostcore fills nothing in."""
    return text.replace("${", "$${")


class VariableTranslator:
    """A translator from the way in which `app` writes a variable to hostcore's.

    `known` has more of the app's own variables, and `defaults` the values of inputs that have one.
    `notes` gathers what the user must do, and `lost` what has no counterpart.
    """

    def __init__(
        self,
        app: str | None,
        workspace: str,
        known: Mapping[str, str] = {},
        defaults: Mapping[str, str] = {},
    ) -> None:
        self.notes: list[str] = []
        self.lost: list[str] = []
        self._app = app
        self._defaults = defaults
        self._fixed = {
            **dict.fromkeys(_WORKSPACE, workspace),
            **dict.fromkeys(("/", "pathSeparator"), os.sep),
            "userHome": "${USERPROFILE}" if os.name == "nt" else "${HOME}",
            **known,
        }

    def translated(self, text: str, field: str = "", servers_own: Collection[str] = ()) -> str:
        """The `text` of a `field`. The variables that are the `servers_own` are left to it."""
        if self._app in _FILL_IN_NOTHING:
            if "${" in text:
                self.notes.append("${...} stays as it is written, since its app fills nothing in")
            return escaped(text)
        return _REFERENCE.sub(lambda match: self._reference(match, field, servers_own), text)

    def without_secrets(self, value: Any) -> Any:
        """Finished data, with each `${secret:NAME}` and `${principal.…}` made plain text."""
        if isinstance(value, dict):
            return {name: self.without_secrets(item) for name, item in value.items()}
        if isinstance(value, list):
            return list(map(self.without_secrets, value))
        if isinstance(value, str) and (found := _PRINCIPAL.findall(value)):
            self.lost += found
            value = _PRINCIPAL.sub(r"$\g<0>", value)
        if isinstance(value, str) and (names := secret_names(value)):
            self.lost += (f"${{secret:{name}}}" for name in names)
            return re.sub(r"(?<!\$)(?=\$\{secret:(?!-))", "$", value)
        return value

    def optional(self, name: str) -> str:
        """A variable without which the server starts all the same."""
        if name not in os.environ:
            self.notes.append(f"the variable {name} is not set here, and it starts without")
        return f"${{{name}:-}}"

    def _reference(self, match: re.Match[str], field: str, servers_own: Collection[str]) -> str:
        name = match["braced"]
        if self._app == "gemini" and not name:
            name = match["bare"] or (match["percent"] if os.name == "nt" else None)
        if not name:
            return self._qualified(match) if match["kind"] else match[0]
        if name in self._fixed:
            return self._fixed[name]
        if name in _UNKNOWN:
            self.lost.append(match[0])
        elif name in servers_own and not match["default"]:
            # As mcp-remote's `--header Authorization:${TOKEN}`, which it fills in from its `env`.
            return escaped(match[0])
        elif self._app == "gemini" and not match["default"]:
            return self.optional(name) if field in ("env", "headers") else f"${{{name}}}"
        return match[0]

    def _qualified(self, match: re.Match[str]) -> str:
        kind, argument, has_dollar = match["kind"], match["argument"].strip(), match[0][0] == "$"
        if kind == "env" and re.fullmatch(r"[A-Za-z_]\w*", argument):
            # Cline passes the placeholder itself on, and the others an empty text.
            return f"${{{argument}}}" if self._app == "cline" else self.optional(argument)
        if kind in ("input", "user_config") and has_dollar:
            name = re.sub(r"\W|^(?=\d)", "_", argument, flags=re.ASCII).upper()
            default = self._defaults.get(argument)
            if default and "}" not in default:  # A brace would end the placeholder.
                self.notes.append(f"the variable {name} can replace the input {argument!r}")
                return f"${{{name}:-{default}}}"
            self.notes.append(f"set the variable {name}, which stands for the input {argument!r}")
            return f"${{{name}}}"
        if kind == "file" or has_dollar:
            self.lost.append(match[0])
        return match[0]
