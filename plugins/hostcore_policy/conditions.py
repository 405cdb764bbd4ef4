"""A rule's `when`: an expression in CEL, and the variables that it sees."""

from __future__ import annotations

import os
import re
import sys
import threading
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache, partial
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from typing import Any
from urllib.parse import unquote, urlsplit

from hostcore import Principal
from hostcore.text import did_you_mean, one_line
from hostcore_hookspecs.api.policy import Target

_VARIABLES = ("args", "tool", "server", "principal", "project")
_TYPES = {"bool", "bytes", "double", "int", "list", "map", "null_type", "string", "type", "uint"}
_STANDARD = """size contains startsWith endsWith matches string bytes double int uint type dyn
    duration timestamp getFullYear getMonth getDayOfYear getDayOfMonth getDate getDayOfWeek getHours
    getMinutes getSeconds getMilliseconds"""
_FIELDS = {"tool": ("name", "safe"), "server": ("name", "url", "command")}
_TEXT_OR_COMMENT = (
    r"""\b[rR](?:"{3}.*?"{3}|'{3}.*?'{3}|"[^"]*"|'[^']*')"""
    r"""|(?P<quote>"{3}|'{3}|["'])(?:\\.|[^\\])*?(?P=quote)|//[^\n]*"""
)
_FIELD = r"(?<![\w.])(?P<owner>tool|server|principal)\.(?P<field>\w++)(?!\s*\()"
_BOUND = r"\.\s*(?:all|exists|exists_one|existsOne|map|filter)\(\s*(\w+)"

_importing = threading.Lock()


def _cel(part: str) -> Any:
    """A module of the library without its package, whose own command line takes 85 ms to import."""
    with _importing:
        if (name := f"cel.{part}") not in sys.modules:
            package = find_spec("cel")
            spec = package and PathFinder.find_spec(name, package.submodule_search_locations)
            if not (spec and spec.loader):
                raise ValueError("the package common-expression-language is not installed")
            spec.loader.exec_module(module := module_from_spec(spec))
            sys.modules[name] = module
        return sys.modules[name]


def _with_records(found: re.Match[str]) -> str:
    """`tool` and `server` are names, so their fields are read from variables of their own."""
    owner, field = found["owner"], found["field"]
    if owner and field not in (known := _FIELDS.get(owner, Principal._fields)):
        raise ValueError(f"{owner} has no field {field!r}, only {', '.join(known)}")
    return f"_{found[0]}" if owner in _FIELDS else found[0]


class Condition:
    """One compiled `when`. Raises `ValueError`, which says why, if it could never be evaluated."""

    def __init__(self, source: str) -> None:
        cel = _cel("cel")
        try:
            program = cel.compile(source)
        except ValueError as error:
            reason = str(error).partition("<input>:")[2].partition("\n")[0].split(" expecting ")[0]
            raise ValueError(f"it is not valid CEL (at {reason or error})") from None
        text = re.sub(f"(?s){_TEXT_OR_COMMENT}|{_FIELD}", _with_records, source)
        self._program = program = program if text == source else cel.compile(text)
        self.variables = frozenset(program.variables()) & {*_VARIABLES, "_tool", "_server"}
        for name in {*program.variables()} - self.variables - _TYPES - {*re.findall(_BOUND, text)}:
            if not name.startswith("@"):
                hint = did_you_mean(name, _VARIABLES).rstrip("?").lower().replace(" did", "; did")
                raise ValueError(f"there is no variable {name!r}{hint}")
        self.functions: dict[str, Callable[..., Any] | None] = {}
        for name in {*filter(str.isidentifier, program.functions())} - {*_STANDARD.split()}:
            if name != "within" and name not in _cel("stdlib").STDLIB_FUNCTIONS:
                raise ValueError(f"there is no function {name!r}")
            self.functions[name] = (
                None if name == "within" else _cel("stdlib").STDLIB_FUNCTIONS[name]
            )

    @staticmethod
    def scope(
        target: Target, args: Mapping[str, Any] | None, principal: Principal, project: str
    ) -> Scope:
        return Scope(target, args, principal, project)

    def holds(self, scope: Scope) -> bool:
        """Raises `ValueError`, which says why, if the answer is not true or false."""
        try:
            answer = self._program.execute(scope.context(self))
        except KeyError as error:
            raise ValueError(f"it reads {error}, which is missing") from None
        except (KeyboardInterrupt, SystemExit):
            raise
        except BaseException as error:  # A panic in the library is no Exception.
            raise ValueError(one_line(str(error)).split(". ")[0].rstrip(".")[:200]) from None
        if not isinstance(answer, bool):
            raise ValueError("its value is not true or false")
        return answer


condition = lru_cache(4096)(Condition)


class Scope:
    """The variables of one use. Only those that a condition names are converted, and only once."""

    def __init__(
        self, target: Target, args: Mapping[str, Any] | None, principal: Principal, project: str
    ) -> None:
        self._target = target
        self._args = args
        self._principal = principal
        self._project = project
        self._contexts: dict[Iterable[str], Any] = {}

    def context(self, condition: Condition) -> Any:
        if (context := self._contexts.get(names := condition.variables)) is None:
            values = {name: self._value(name) for name in names}
            context = self._contexts[names] = sys.modules["cel.cel"].Context(values)
        for name, function in condition.functions.items():
            context.add_function(name, function or partial(within, self._project))
        return context

    def _value(self, name: str) -> Any:
        target, server = self._target, self._target.server
        match name:
            case "args":
                return self._args
            case "principal":
                id, groups, claims = self._principal
                return {"id": id, "groups": list(groups), "claims": dict(claims)}
            case "tool":
                return target.name
            case "server":
                return server.name if server else ""
            case "_tool":
                return {"name": target.name, "safe": target.safe}
            case "_server":
                called, url, command = server[:3] if server else ("", "", ())
                return {"name": called, "url": url or "", "command": list(command or ())}
        return self._project


def within(project: str, path: str, folder: str) -> bool:
    """Whether `path` is `folder` or lies in it, with links and `..` resolved."""

    def real(text: str) -> str:
        if text[:5].lower() == "file:":
            text = unquote(urlsplit(text).path)
        return os.path.normcase(os.path.realpath(os.path.join(project, os.path.expanduser(text))))

    if not (isinstance(path, str) and isinstance(folder, str)):
        raise TypeError("it takes two paths, as text")
    if re.match(r"(?i)(?!file:)[a-z][a-z\d+.-]+://", path) and ".." not in path:
        return False
    return os.path.join(real(path), "").startswith(os.path.join(real(folder), ""))
