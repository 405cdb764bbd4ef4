"""What hostcore exports is deliberate: documented, typed, and all that the built-ins use."""

import ast
import re
import runpy
from importlib import import_module

import pytest

import hostcore
from hostcore._settings.schema import check_setting
from support.manual import CHECKOUT, undocumented

TOOLKIT = sorted(path.stem for path in (CHECKOUT / "hostcore").iterdir() if path.stem[0] != "_")
TOOLKIT.remove("py")


def test_every_name_of_the_facade_exists_and_is_in_the_manual():
    assert all(hasattr(hostcore, name) for name in hostcore.__all__)
    assert undocumented(hostcore.__all__) == []


@pytest.mark.parametrize("name", TOOLKIT)
def test_each_toolkit_module_says_what_it_exports(name):
    module = getattr(hostcore, name)
    assert all(hasattr(module, export) for export in module.__all__)
    assert undocumented([f"hostcore.{name}"]) == []


def is_exported(module, name):
    if any(part[0] == "_" for part in module.split(".")):
        return False
    if module == "hostcore" and name in ("__version__", *TOOLKIT):
        return True
    return name in getattr(import_module(module), "__all__", ())


def host_names_used(file):
    """Each `(module, name)` of the host or the contract that a file imports, or reads from one."""
    nodes, modules = list(ast.walk(ast.parse(file.read_text()))), {}
    for node in nodes:
        if isinstance(node, ast.Import):
            modules |= {alias.asname or alias.name: alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and not node.level:
            for alias in node.names:
                yield node.module, alias.name
                if node.module == "hostcore" and alias.name in TOOLKIT:
                    modules[alias.asname or alias.name] = f"hostcore.{alias.name}"
    for node in nodes:
        if isinstance(node, ast.Attribute) and ast.unparse(node.value) in modules:
            yield modules[ast.unparse(node.value)], node.attr


def test_built_ins_use_only_exported_names():
    private = {
        f"{file.relative_to(CHECKOUT)}: {module}.{name}"
        for file in CHECKOUT.glob("plugins/**/*.py")
        for module, name in host_names_used(file)
        if module.partition(".")[0] in ("hostcore", "hostcore_hookspecs")
        if not is_exported(module, name)
    }
    assert private == set()


def test_the_generated_stubs_are_current():
    stubs = runpy.run_path(CHECKOUT / "tests/stubs/generate.py")["stubs"]
    stale = [path.name for path, text in stubs() if path.read_text() != text]
    assert stale == [], "Run `python tests/stubs/generate.py`."


def test_no_built_in_looks_for_another_by_its_members():
    pattern = r"(?:has|get)attr\((?:self\._?)?env, ['\"]"
    assert [
        f.name for f in CHECKOUT.glob("plugins/**/*.py") if re.search(pattern, f.read_text())
    ] == []


async def test_the_built_ins_settings_fit_their_schemas(sandbox):
    """Start-up checks only other plugins' settings, and so imports no validator."""
    async with sandbox.open() as env:
        settings = env.settings_schema()
    assert "activity.file" in settings
    for setting in settings.values():
        check_setting(setting)
