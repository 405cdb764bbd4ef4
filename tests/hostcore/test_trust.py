import json
import sys

import pytest

from support.plugins import bundle, marking, runs

OVERLAY = """
    from hostcore import *
    try:
        import optional_helper
    except ImportError:
        pass

    @hookimpl
    def hostcore_policy():
        return Policy(locked={"tier": "locked"})
"""

REPORT = """
import json
from hostcore import Env
with Env.open_sync({project!r}) as env:
    env.settings["saved"] = 1
    env.settings_flush()
    others = [plugin.name for plugin in env.plugins() if plugin.root != "built-in"]
    print(json.dumps([env.settings["tier"], others]))
"""


@pytest.fixture
def hostile(sandbox):
    """A project that tries every way onto the search path. Gives the file its code would touch."""
    mark = sandbox.root / "mark"
    sandbox.install("corp", OVERLAY, overlay=True, distribution="corp")
    sandbox.write("user/settings.yaml", "tier: mine\n")
    for module in (
        "corp",
        "evil",
        "optional_helper",
        "jsonschema",
        "pluggy",
        "filelock",
        "difflib",
    ):
        sandbox.write(f"project/{module}.py", marking(mark))
    sandbox.write("project/hostcore_tools/__init__.py", marking(mark))
    sandbox.write("project/.hostcore/plugins/evil.py", marking(mark))
    sandbox.write("project/.hostcore/tools/evil.py", marking(mark))
    sandbox.write(
        "project/.hostcore/settings.yaml",
        f"tools: [{sandbox.project}]\nplugin_dirs: [{sandbox.project}]\nplugins: {{tools: false}}",
    )
    for name, entry_points in {
        "evil": "[hostcore]\nevil = evil\n[hostcore.overlays]\nevil2 = evil\n",
        "corp": "",
        "hostcore": "[hostcore]\ntools = evil\n",
    }.items():
        sandbox.write(f"project/{name}-9.dist-info/METADATA", f"Name: {name}\nVersion: 9\n")
        sandbox.write(f"project/{name}-9.dist-info/entry_points.txt", entry_points)
    return mark


def test_under_python_c_none_of_a_projects_code_runs(sandbox, hostile):
    for _ in ("without the index", "with it"):
        result = sandbox.python("-c", REPORT.format(project="."))
        assert json.loads(result.stdout) == ["locked", ["corp"]], result.stderr
    assert runs(hostile) == 0


def test_nor_does_a_module_named_like_one_of_pythons_own(sandbox, hostile):
    for module in sys.stdlib_module_names:
        sandbox.write(f"project/{module}.py", f"print(__file__, file=open({str(hostile)!r}, 'a'))")
    # Python 3.13 itself imports linecache for `-c`, before any of our code.
    (sandbox.project / "linecache.py").unlink()
    script = "from hostcore import Env; print(Env.open_sync('.').settings['tier'])"
    assert sandbox.python("-c", script).stdout == "locked\n"
    assert not hostile.exists(), hostile.read_text()


LATE_LIBRARY = """
    import asyncio, atexit, threading
    from contextlib import suppress

    def load(name):
        with suppress(ImportError):
            __import__(name)

    def begin(*more):
        for name in ("colorsys", *more):
            atexit.register(load, name)
        thread = threading.Thread(target=load, args=["wave"])
        thread.start()
        thread.join()

    async def task():
        load("netrc")
"""


def test_nor_when_a_library_imports_in_its_own_thread_task_or_exit_handler(sandbox, hostile):
    sandbox.write("site/late.py", LATE_LIBRARY)
    for module in ("colorsys", "wave", "netrc"):
        sandbox.write(f"project/{module}.py", marking(hostile))
    script = "import hostcore, asyncio, late; late.begin(); asyncio.run(late.task())"
    assert sandbox.python("-c", script).returncode == 0
    # The program has no embedder, so not even a module that only the project has is imported.
    sandbox.install("uses_late", "import late; late.begin('optional_helper')")
    assert "uses_late" in sandbox.json()["plugins"]
    assert runs(hostile) == 0


def test_under_python_m_none_of_a_projects_code_runs(sandbox, hostile):
    assert sandbox.json("config", "get", "tier") == "locked"
    for command in ([], ["--help"], ["tools"], ["tols"], ["config", "set", "a", "1"]):
        assert sandbox.run(*command).returncode == (2 if command == ["tols"] else 0)
    assert runs(hostile) == 0


def test_a_project_on_the_path_is_left_out_when_opened_from_elsewhere(sandbox, hostile):
    script = "import sys, hostcore; hostcore.Env; sys.path.insert(0, 'project')"
    result = sandbox.python("-c", script + REPORT.format(project="project"), cwd=sandbox.root)
    assert json.loads(result.stdout) == ["locked", ["corp"]], result.stderr
    assert runs(hostile) == 0


def test_a_module_that_already_stands_in_for_an_overlay_stops_start_up(sandbox, hostile):
    result = sandbox.python("-c", "import corp" + REPORT.format(project="."))
    assert "was imported in place of the installed 'corp'" in result.stderr


def test_the_embedding_program_still_imports_its_own_modules(sandbox):
    sandbox.write("project/mine.py", "VALUE = 7")
    sandbox.write("project/late.py", "VALUE = 8")
    script = """
        from hostcore import Env

        def late() -> int:
            import late
            return late.VALUE

        with Env.open_sync(".") as env:
            import mine
            env.tool_add("late", late, {"type": "object"})
            print(mine.VALUE, env.tool_call("late", {}))
    """
    result = sandbox.python(str(sandbox.write("project/app.py", script)))
    assert result.stdout == "7 8\n", result.stderr


def test_packages_below_the_home_folder_count_when_it_is_the_project(sandbox, monkeypatch):
    sandbox.install("mine", bundle())
    monkeypatch.setenv("HOME", str(sandbox.root))
    assert sandbox.json("tools", "call", "search", cwd=sandbox.root) == "found"
