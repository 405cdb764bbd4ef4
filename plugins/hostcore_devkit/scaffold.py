"""`hostcore plugins new`: a package from the templates."""

from __future__ import annotations

import asyncio
import keyword
import re
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path
from string import Template

import click

from hostcore import FileError, HostcoreError, PluginInfo
from hostcore.cli import Output, open_env
from hostcore.text import normalise

_TEMPLATES = Path(__file__).with_name("templates")
_LONGEST_NAME = 40


def create(name: str, kind: str) -> Output:
    """Write a plugin package of `kind` into the folder `name`."""
    words = _words(name)
    folder = Path.cwd() / name
    if folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
        raise FileError(folder, "exists already. Choose another name, or move it away.")
    _refuse_taken_names(words, kind)
    files = _rendered(kind, words)
    _write(folder, files)
    steps = (
        f"Wrote the plugin {words['plugin']!r} in {name}/.\nNext, in the Python environment that "
        f"has hostcore:\n\n  cd {name}\n  pip install -e '.[test]'\n  pytest\n"
        f"  hostcore plugins check {words['plugin']}"
    )
    data = {"name": words["plugin"], "kind": kind, "folder": folder, "files": sorted(files)}
    return Output(data, steps)


def _words(name: str) -> dict[str, str]:
    """What the templates' `$words` stand for."""
    plugin = normalise(name).removeprefix("hostcore-")
    is_word = re.fullmatch(r"[A-Za-z][A-Za-z0-9]*([-_.][A-Za-z0-9]+)*", name)
    if not (is_word and plugin[:1].isalpha() and len(name) <= _LONGEST_NAME):
        raise click.BadParameter(
            f"{name!r} cannot name a package. Use up to {_LONGEST_NAME} ASCII letters and digits, "
            "joined by `-` and starting with a letter, such as acme-tools.",
            param_hint="NAME",
        )
    key = plugin.replace("-", "_")
    return {
        "distribution": name,
        "package": normalise(name).replace("-", "_"),
        "plugin": plugin,
        "key": key,
        "variable": key.upper(),
        "label": plugin.replace("-", " ").title(),
        "dot": ".",
    }


async def _present() -> tuple[list[PluginInfo], list[str]]:
    try:
        env = await open_env()
    except HostcoreError:
        return [], []  # A broken settings file is no reason to write nothing.
    async with env:
        return env.plugins(), list(env.settings_schema())


def _refuse_taken_names(words: dict[str, str], kind: str) -> None:
    """Raise for a name with which the package would fail to load, or hide another."""
    plugins, settings = asyncio.run(_present())
    package, plugin = words["package"], words["plugin"]
    taken = {
        "a plugin": plugin in [normalise(other.name) for other in plugins],
        "a Python module or keyword": keyword.iskeyword(package)
        or package in (*sys.stdlib_module_names, "pytest", "src", "tests")
        or bool((spec := find_spec(package)) and spec.origin),
        "a provider": kind == "provider"
        and any(plugin in other.contributions.get("provider", ()) for other in plugins),
        "a setting": kind != "provider" and words["key"] in [k.split(".")[0] for k in settings],
    }
    for what, is_taken in taken.items():
        if is_taken:
            raise HostcoreError(
                f"{words['distribution']!r} would take the name of {what}. Choose another, such "
                f"as my-{plugin}."
            )


def _rendered(kind: str, words: dict[str, str]) -> dict[str, str]:
    """Each file's text by its path. In a template's path, `__word__` stands for that word."""
    files = {}
    for root in (_TEMPLATES / "common", _TEMPLATES / kind):
        for template in root.rglob("*.tmpl"):
            path = template.relative_to(root).as_posix().removesuffix(".tmpl")
            path = re.sub(r"__(package|plugin|dot)__", lambda match: words[match[1]], path)
            files[path] = Template(template.read_text("utf-8")).substitute(words)
    return files


def _write(folder: Path, files: dict[str, str]) -> None:
    is_new = not folder.exists()
    try:
        for path, text in files.items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_text(text, "utf-8")
    except OSError as error:
        if is_new:
            shutil.rmtree(folder, ignore_errors=True)
        raise FileError(folder, f"cannot be written ({error.strerror}). Try elsewhere.") from error
