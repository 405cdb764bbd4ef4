"""A rule's `when`: an expression in CEL, and the variables that it sees."""

from __future__ import annotations

import marshal
import os
import re
import sys
import threading
from collections.abc import Mapping, Sequence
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
_STANDARD = """contains startsWith endsWith string bytes double int uint type dyn
    duration timestamp getFullYear getMonth getDayOfYear getDayOfMonth getDate getDayOfWeek getHours
    getMinutes getSeconds getMilliseconds"""
_FIELDS = {"tool": ("name", "safe"), "server": ("name", "url", "command")}
_TEXT_OR_COMMENT = (
    r"""\b[bB]?[rR](?:"{3}.*?"{3}|'{3}.*?'{3}|"[^"]*"|'[^']*')"""
    r"""|(?P<quote>"{3}|'{3}|["'])(?:\\.|[^\\])*?(?P=quote)|//[^\n]*"""
)
_FIELD = r"(?<![\w.])(?P<owner>tool|server|principal)\.(?P<field>\w++)(?!\s*\()"
# The library's `size` counts bytes, and its patterns are not RE2's. Neither can be overridden.
_REPLACED = r"\b(?P<function>size|matches)(?=(?:\s|//[^\n]*+)*+\()"
_BOUND = r"\.\s*(?:all|exists|exists_one|existsOne|map|filter)\(\s*(\w+)"
_LONGEST_REMEMBERED = 4000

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


def _renamed(found: re.Match[str]) -> str:
    """A function that is replaced, or a field of `tool` or `server`, which are themselves text."""
    owner, field = found["owner"], found["field"]
    if owner and field not in (known := _FIELDS.get(owner, Principal._fields)):
        raise ValueError(f"{owner} has no field {field!r}, only {', '.join(known)}")
    return f"_{found[0]}" if owner in _FIELDS or found["function"] else found[0]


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
    kept = {}
    for name, inner in fields.items():
        if name in value:
            kept[name] = _pruned(value[name], inner) if inner else value[name]
    return kept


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
        self.text = text = re.sub(f"(?s){_TEXT_OR_COMMENT}|{_FIELD}|{_REPLACED}", _renamed, source)
        self.program = program = program if text == source else cel.compile(text)
        self.variables = {*program.variables()} & {*_VARIABLES, "_tool", "_server"}
        for name in {*program.variables()} - self.variables - _TYPES - bound:
            if not name.startswith("@"):
                hint = did_you_mean(name, _VARIABLES).rstrip("?").lower().replace(" did", "; did")
                raise ValueError(f"there is no variable {name!r}{hint}")
        self.functions = {*filter(str.isidentifier, program.functions())} - {*_STANDARD.split()}
        for name in self.functions - {"within", "_size", "_matches"}:
            if name not in _cel("stdlib").STDLIB_FUNCTIONS:
                raise ValueError(f"there is no function {name!r}")
        # The answer of `within` depends on the disk.
        self.is_fixed = "args" not in self.variables and "within" not in self.functions


condition = lru_cache(4096)(Condition)


class _Group:
    """Conditions that are evaluated in one call of the library, and what they read."""

    def __init__(self, conditions: list[Condition], project: str) -> None:
        self.conditions = conditions
        text = "||".join(f"({each.text}\n)" for each in conditions)
        self.any = _cel("cel").compile(text)  # False only if each is.
        self.reads = _reads(conditions)
        self.args = self.reads.pop("args", None)
        own = {"within": partial(within, project), "_size": len, "_matches": _matches}
        self.functions = {
            name: own.get(name) or _cel("stdlib").STDLIB_FUNCTIONS[name]
            for each in conditions
            for name in each.functions
        }


class _Evaluator:
    """A group with the `values` of all its variables but the arguments.

    The library takes far longer to copy a value than to evaluate a condition. So it gets only what
    is read, and these values only once for all the callers who share them.
    """

    def __init__(self, group: _Group, values: dict[str, Any]) -> None:
        self._group = group
        self._values = values
        self._contexts: list[Any] = []  # A thread takes one out while it uses it.
        self._false_for: tuple[bytes, ...] = ()

    def outcomes(self, args: Mapping[str, Any] | None) -> dict[Condition, bool | str]:
        group = self._group
        args = None if group.args is None else _pruned(args, group.args)
        if (given := _key(args)) in self._false_for:
            return {}
        try:
            try:
                context = self._contexts.pop()
            except IndexError:
                context = _cel("cel").Context(self._values, group.functions)
            context.add_variable("args", args)
        except Exception as error:
            return dict.fromkeys(group.conditions, _reason(error))
        outcomes = {}
        if _outcome(group.any, context) is not False:
            outcomes = {each: _outcome(each.program, context) for each in group.conditions}
        elif given and "within" not in group.functions:
            self._false_for = (given, *self._false_for[:3])
        if not given:  # They may be large. Small ones cost less to keep than to replace.
            context.add_variable("args", None)
        self._contexts.append(context)
        return outcomes


class Conditions:
    """The conditions that bear on one thing."""

    def __init__(self, conditions: tuple[Condition, ...], project: str) -> None:
        self._project = project
        self._reads = [pair for pair in _reads(conditions).items() if pair[0] != "args"]
        fixed = [each for each in conditions if each.is_fixed]
        varying = [each for each in conditions if not each.is_fixed]
        self._fixed, self._varying = (_Group(c, project) if c else None for c in (fixed, varying))

    def outcomes(
        self, target: Target, args: Mapping[str, Any] | None, principal: Principal
    ) -> Mapping[Condition, bool | str]:
        """Each one's answer, or why it has none. One that is false may be left out."""
        values = {}
        for name, fields in self._reads:
            values[name] = _pruned(_variable(name, target, principal, self._project), fields)
        key = _key(values)
        fixed, evaluator = _prepared(self, key) if key else self.prepared(values)
        varying = evaluator.outcomes(args) if evaluator else {}
        return {**fixed, **varying} if fixed else varying

    def prepared(self, values: dict[str, Any]) -> _Prepared:
        """The outcomes that these values settle, and the evaluator of the other conditions."""
        fixed, evaluator = {}, None
        if group := self._fixed:
            fixed = _Evaluator(group, _pruned(values, group.reads)).outcomes(None)
        if group := self._varying:
            own = {name: _pruned(values[name], fields) for name, fields in group.reads.items()}
            evaluator = _shared(group, key) if (key := _key(own)) else _Evaluator(group, own)
        return fixed or None, evaluator


_Prepared: TypeAlias = tuple[Mapping[Condition, bool | str] | None, _Evaluator | None]


@lru_cache(16384)
def _prepared(conditions: Conditions, values: bytes) -> _Prepared:
    return conditions.prepared(marshal.loads(values))


@lru_cache(4096)
def _shared(group: _Group, values: bytes) -> _Evaluator:
    return _Evaluator(group, marshal.loads(values))


def _reads(conditions: Sequence[Condition]) -> _Fields:
    text = "".join(f"({each.text}\n)" for each in conditions)
    return {name: _fields_read(name, text) for name in {n for c in conditions for n in c.variables}}


def _key(value: Any) -> bytes | None:
    """Small, plain data as bytes. Unlike equality, they tell 1 from 1.0 and true."""
    try:
        key = marshal.dumps(value, 2)
    except ValueError:
        return None
    return key if len(key) <= _LONGEST_REMEMBERED else None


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


def _variable(name: str, target: Target, principal: Principal, project: str) -> Any:
    match name:
        case "principal":
            id, groups, claims = principal
            claims = claims if type(claims) is dict else dict(claims)
            return {"id": id, "groups": [*groups], "claims": claims}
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


@lru_cache(256)
def _regex(pattern: str) -> Any:
    import re2  # type: ignore[import-untyped]

    options = re2.Options()
    options.log_errors, options.never_capture = False, True
    return re2.compile(pattern.encode(), options)


def _matches(text: str, pattern: str) -> bool:
    if not (isinstance(text, str) and isinstance(pattern, str)):
        raise TypeError("it takes a text and a pattern")
    return _regex(pattern).search(text.encode()) is not None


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
