"""A rule's `when`: an expression in CEL, and the variables that it sees."""

from __future__ import annotations

import marshal
import os
import re
import sys
import threading
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache, partial
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from typing import Any, TypeAlias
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
    r"""\b[bB]?[rR](?:"{3}.*?"{3}|'{3}.*?'{3}|"[^"]*"|'[^']*')"""
    r"""|(?P<quote>"{3}|'{3}|["'])(?:\\.|[^\\])*?(?P=quote)|//[^\n]*"""
)
_FIELD = r"(?<![\w.])(?P<owner>tool|server|principal)\.(?P<field>\w++)(?!\s*\()"
_BOUND = r"\.\s*(?:all|exists|exists_one|existsOne|map|filter)\(\s*(\w+)"
_LONGEST_REMEMBERED = 1000

_Fields: TypeAlias = dict[str, "_Fields"]
"""The keys that are read of a value, and of each of those. Empty if all of it may be."""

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


def _fields_read(name: str, text: str) -> _Fields:
    """What an expression may read of a variable. A name before `(` or a comment may be a method."""
    found = re.findall(rf"\b{name}\b(?=((?:\.\w++(?!\s*[(/]))*))", text)
    return _tree([fields.split(".")[1:] for fields in found])


def _tree(paths: list[list[str]]) -> _Fields:
    names = {path[0] for path in paths} if all(paths) else ()
    return {name: _tree([path[1:] for path in paths if path[0] == name]) for name in names}


def _pruned(value: Any, fields: _Fields) -> Any:
    if not fields or type(value) is not dict:
        return value
    return {name: _pruned(value[name], inner) for name, inner in fields.items() if name in value}


class Condition:
    """One compiled `when`. Raises `ValueError`, which says why, if it could never be evaluated."""

    def __init__(self, source: str) -> None:
        cel = _cel("cel")
        try:
            program = cel.compile(source)
        except ValueError as error:
            reason = str(error).partition("<input>:")[2].partition("\n")[0].split(" expecting ")[0]
            raise ValueError(f"it is not valid CEL (at {reason or error})") from None
        bound = {*re.findall(_BOUND, re.sub(f"(?s){_TEXT_OR_COMMENT}", "", source))}
        for name in bound.intersection(_VARIABLES):
            raise ValueError(f"{name!r} is taken, so the loop's variable needs another name")
        self.text = text = re.sub(f"(?s){_TEXT_OR_COMMENT}|{_FIELD}", _with_records, source)
        self.program = program = program if text == source else cel.compile(text)
        self.variables = {*program.variables()} & {*_VARIABLES, "_tool", "_server"}
        for name in {*program.variables()} - self.variables - _TYPES - bound:
            if not name.startswith("@"):
                hint = did_you_mean(name, _VARIABLES).rstrip("?").lower().replace(" did", "; did")
                raise ValueError(f"there is no variable {name!r}{hint}")
        self.functions = {*filter(str.isidentifier, program.functions())} - {*_STANDARD.split()}
        for name in self.functions - {"within"}:
            if name not in _cel("stdlib").STDLIB_FUNCTIONS:
                raise ValueError(f"there is no function {name!r}")


condition = lru_cache(4096)(Condition)


class Conditions:
    """The conditions that bear on one thing, evaluated together."""

    def __init__(self, conditions: tuple[Condition, ...], project: str) -> None:
        self._cel = _cel("cel")
        self._conditions = conditions
        self._project = project
        # False only if each is, and in one call of the library.
        text = "||".join(f"({each.text}\n)" for each in conditions)
        self._any = self._cel.compile(text)
        variables = {name for each in conditions for name in each.variables}
        self._reads = {name: _fields_read(name, text) for name in variables}
        self._functions = {
            name: _cel("stdlib").STDLIB_FUNCTIONS.get(name) or partial(within, project)
            for each in conditions
            for name in each.functions
        }
        self._false_for: deque[bytes] = deque(maxlen=32)

    def outcomes(
        self, target: Target, args: Mapping[str, Any] | None, principal: Principal
    ) -> Mapping[Condition, bool | str]:
        """For each, its answer or why it has none. Empty if all are false."""
        values, key = {}, None
        for name, fields in self._reads.items():  # The library copies all that it is given.
            values[name] = _pruned(_variable(name, target, args, principal, self._project), fields)
        if "within" not in self._functions:  # Its answer depends on the disk.
            with suppress(ValueError):
                key = marshal.dumps(values, 2)  # Unlike equality, it tells 1 from 1.0 and true.
        if key in self._false_for:
            return {}
        try:
            context = self._cel.Context(values, self._functions)
        except Exception as error:
            return dict.fromkeys(self._conditions, _reason(error))
        if _outcome(self._any, context) is not False:
            return {each: _outcome(each.program, context) for each in self._conditions}
        if key and len(key) <= _LONGEST_REMEMBERED:
            self._false_for.append(key)
        return {}


together = lru_cache(1024)(Conditions)


def _outcome(program: Any, context: Any) -> bool | str:
    try:
        answer = program.execute(context)
    except KeyError as error:
        return f"it reads {error}, which is missing"
    except (KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # A panic in the library is no Exception.
        return _reason(error)
    return answer if isinstance(answer, bool) else "its value is not true or false"


def _reason(error: BaseException) -> str:
    return one_line(str(error)).split(". ")[0].rstrip(".")[:200] or type(error).__name__


def _variable(name: str, target: Target, args: object, principal: Principal, project: str) -> Any:
    match name:
        case "args":
            return args
        case "principal":
            id, groups, claims = principal
            return {"id": id, "groups": list(groups), "claims": dict(claims)}
        case "tool":
            return target.name
        case "server":
            return target.server.name if target.server else ""
        case "_tool":
            return {"name": target.name, "safe": target.safe}
        case "_server":
            called, url, command = target.server[:3] if target.server else ("", "", ())
            return {"name": called, "url": url or "", "command": list(command or ())}
    return project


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
