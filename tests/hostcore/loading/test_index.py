import pytest

from support.plugins import bundle, by_name, marking, runs

COMMAND = '''
    import click

    @click.command()
    def greet():
        """Say hello."""
        click.echo("hello")

    @hookimpl
    @static
    def hostcore_commands():
        return [greet]
'''


@pytest.fixture
def imports(sandbox):
    return sandbox.root / "imports"


def test_help_version_and_indexed_listings_do_not_import_a_static_plugin(sandbox, imports):
    sandbox.install("slow", bundle(static=True, before=marking(imports)))
    for arguments in (["--help"], ["--version"], ["tools", "--help"], ["config", "get", "-h"]):
        assert sandbox.run(*arguments).returncode == 0
    assert runs(imports) == 0

    cold = sandbox.json("tools")
    assert runs(imports) == 1
    assert sandbox.json("tools") == cold
    assert by_name(sandbox.json("plugins"))["slow"]["contributions"] == {"tool": ["search"]}
    for arguments in ([], ["skills"], ["models"], ["tools", "show", "search"], ["--help"]):
        assert sandbox.run(*arguments).returncode == 0
    assert runs(imports) == 1


def test_a_call_imports_its_own_bundle_alone(sandbox, imports):
    sandbox.install("idle", bundle("other", static=True, before=marking(imports)))
    sandbox.install("used", bundle(static=True))
    sandbox.json("tools")
    assert sandbox.json("tools", "call", "search") == "found"
    assert runs(imports) == 1


@pytest.mark.parametrize("overlay", [False, True])
def test_other_plugins_and_all_overlays_are_imported_every_time(sandbox, imports, overlay):
    sandbox.install("live", bundle(static=overlay, before=marking(imports)), overlay=overlay)
    sandbox.json("tools")
    sandbox.json("tools")
    assert runs(imports) == 2


def test_a_warm_start_imports_nothing_heavy(sandbox):
    sandbox.install("one", bundle(static=True))
    sandbox.write("user/settings.yaml", "tool_calls: {timeout: 5}\n")
    sandbox.run()
    heavy = {
        "pydantic",
        "httpx2",
        "rich",
        "ruamel",
        "jsonschema",
        "jsonschema_rs",
        "importlib_metadata",
        "mcp",
    }
    heavy |= {"sqlalchemy", "filelock", "psutil", "genai_prices"}
    for command in ([], ["--help"], ["tools"], ["models"], ["plugins"]):
        report = sandbox.python("-X", "importtime", "-m", "hostcore", *command).stderr
        imported = {line.rpartition("|")[2].strip().split(".")[0] for line in report.splitlines()}
        assert "click" in imported
        assert not imported & heavy, command


def test_settings_are_cached_by_their_text_and_never_with_a_secret(sandbox):
    def cached():
        return b"".join(file.read_bytes() for file in (sandbox.user / "cache").glob("settings-*"))

    for word in ("first", "other", "first"):
        sandbox.write("user/settings.yaml", f"app: {{word: {word}}}\n")
        with sandbox.open_sync() as env:
            assert env.settings_store.get("app.word") == word and word.encode() in cached()
    for text in ("app: {password: hunter2}", "mcp: {a: {command: a, env: {COLOUR: hunter2}}}"):
        sandbox.write("user/settings.yaml", text)
        for _ in range(2):
            with sandbox.open_sync(lazy=True) as env:
                assert "hunter2" in str(env.settings_store.tree())
        assert b"hunter2" not in cached()


def test_importing_hostcore_discovers_nothing(sandbox, imports):
    sandbox.install("corp", marking(imports), overlay=True)
    script = "import sys; from hostcore import Env, tool; print('hostcore_tools' in sys.modules)"
    assert sandbox.python("-c", script).stdout == "False\n"
    assert runs(imports) == 0
    assert not list(sandbox.user.iterdir())


def test_edits_to_source_data_or_a_sibling_module_show_at_once(sandbox, monkeypatch):
    # Python's own bytecode cache misses an edit that keeps a file's size and second.
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    source = """
        from pathlib import Path
        from hostcore import *
        import sibling

        @hookimpl
        @static
        def hostcore_settings():
            own = Path(__file__).with_name("word.txt").read_text()
            return {"words": ["code", own, sibling.WORD]}
    """
    package = sandbox.install("words", source, files={"word.txt": "data"})
    sandbox.write("site/sibling.py", "WORD = 'near'")
    assert sandbox.json("config", "get", "words") == ["code", "data", "near"]
    sandbox.write(package / "word.txt", "DATA")
    assert sandbox.json("config", "get", "words") == ["code", "DATA", "near"]
    sandbox.json("plugins")
    sandbox.write("site/sibling.py", "WORD = 'NEAR'")
    assert sandbox.json("config", "get", "words") == ["code", "DATA", "NEAR"]
    sandbox.write(package / "__init__.py", source.replace('"code"', '"CODE"'))
    assert sandbox.json("config", "get", "words") == ["CODE", "DATA", "NEAR"]


def test_installing_and_uninstalling_show_at_once(sandbox):
    assert "search" not in by_name(sandbox.json("tools"))
    sandbox.install("new", bundle(static=True))
    assert "search" in by_name(sandbox.json("tools"))
    (sandbox.site / "new_dist-1.0.dist-info").rename(sandbox.site / "gone")
    assert "search" not in by_name(sandbox.json("tools"))


@pytest.mark.parametrize(
    "damage",
    [lambda data: b"", lambda data: data[:99], lambda data: data.replace(b"Gives", b"Takes")],
    ids=["empty", "cut", "altered"],
)
def test_a_damaged_index_changes_no_answer(sandbox, damage):
    sandbox.install("one", bundle(static=True))
    expected = sandbox.json("tools")
    [index] = (sandbox.user / "cache").glob("index-*")
    index.write_bytes(damage(index.read_bytes()))
    assert sandbox.json("tools") == expected


def test_an_unwritable_cache_changes_no_answer(sandbox):
    sandbox.install("one", bundle(static=True))
    sandbox.write("user/cache", "a file where the folder belongs")
    result = sandbox.run("tools", "call", "search")
    assert (result.stdout, result.stderr) == ("found\n", "")


def test_a_late_import_failure_fails_that_call_and_drops_the_entry(sandbox):
    flag = sandbox.root / "broken"
    trap = f"import os\nif os.path.exists({str(flag)!r}): raise OSError('library gone')\n"
    sandbox.install("fragile", bundle(static=True, before=trap))
    sandbox.json("tools")
    flag.touch()
    assert "search" in by_name(sandbox.json("tools"))
    result = sandbox.run("tools", "call", "search")
    assert result.returncode == 1
    assert "'fragile'" in result.stderr and "library gone" in result.stderr
    assert by_name(sandbox.json("plugins"))["fragile"]["status"] == "failed"


def test_an_indexed_plugins_run_time_hook_still_guards_calls(sandbox, imports):
    guard = "@hookimpl\ndef hostcore_tool_check(name): raise HostcoreError(f'no {name}')"
    sandbox.install("guard", f"from hostcore import *\n{marking(imports)}{guard}")
    sandbox.install("one", bundle(static=True))
    sandbox.json("tools")
    sandbox.json("tools")
    assert runs(imports) == 1
    assert "no search" in sandbox.run("tools", "call", "search").stderr


def test_callables_are_found_by_name_when_a_hooks_order_varies(sandbox):
    source = """
        import random
        from hostcore import *

        def make(name):
            return Tool(name, lambda: name, description="Its name.")

        @hookimpl
        @static
        def hostcore_tools():
            return [make(f"t{n}") for n in random.sample(range(50), 50)]
    """
    sandbox.install("shuffled", source)
    sandbox.json("tools")
    assert [sandbox.json("tools", "call", name) for name in ("t7", "t31")] == ["t7", "t31"]


def test_a_plugins_command_is_in_help_with_or_without_the_index(sandbox):
    sandbox.install("greeter", bundle(static=True, after=COMMAND))
    cold = sandbox.run("--help").stdout
    assert "Say hello." in cold
    assert sandbox.run("greet").stdout == "hello\n"
    assert sandbox.run("--help").stdout == cold


def test_an_index_made_while_tools_were_off_is_completed_later(sandbox):
    sandbox.install("one", bundle(static=True))
    sandbox.run("plugins", "disable", "tools")
    sandbox.json("plugins")
    sandbox.run("plugins", "enable", "tools")
    assert by_name(sandbox.json("tools"))["search"]["description"] == "Gives found."


def test_a_process_that_runs_old_code_does_not_index_it_as_new(sandbox):
    package = sandbox.install("moved", bundle("old", static=True))
    newer = sandbox.write("newer.py", bundle("newer", static=True))
    script = f"""
import os
from hostcore import Env
with Env.open_sync(".") as env:
    env.tool_call("old", {{}})
os.replace({str(newer)!r}, {str(package / "__init__.py")!r})
Env.open_sync(".").close()
"""
    assert sandbox.python("-c", script).stderr == ""
    assert "newer" in by_name(sandbox.json("tools"))
