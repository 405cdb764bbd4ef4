import json

import pytest

from support.plugins import bundle, marking, runs

HEAD = "from hostcore import *\n"


def check(sandbox, name="acme", *options, status=None):
    """The messages of what is not ok, by check."""
    result = sandbox.run("plugins", "check", name, *options, "--format", "json")
    rows = json.loads(result.stdout)
    has_error = any(row["level"] == "error" for row in rows)
    assert result.returncode == (int(has_error) if status is None else status)
    assert all(row["fix"] for row in rows if row["level"] != "ok")
    found = {}
    for row in rows:
        # A busy machine can make any import slow.
        if row["level"] != "ok" and (row["name"], name) != ("import", "acme"):
            found.setdefault(row["name"], []).append(f"{row['level']}: {row['message']}")
    return {name: "\n".join(messages) for name, messages in found.items()}


def test_a_good_plugin_passes_whatever_it_prints_or_reads(sandbox):
    before = """
        import os, threading, time
        print("hello")
        LEVEL = os.environ.get("ACME_LEVEL"), os.environ.get("ACME_DEBUG"), time.time()
        """
    after = """
        @hookimpl
        @static
        def hostcore_settings_schema():
            return [Setting(f"acme.{key}") for key in {"a", "b", "c", "d", "e", "f"}]
        """
    sandbox.install("acme", bundle(static=True, before=before, after=after))
    assert check(sandbox) == {}


def test_every_fault_of_a_plugin_that_fails_to_load(sandbox):
    source = """
        from hostcore import *

        @hookimpl
        def hostcore_toolz(): ...

        def hostcore_skils(): ...

        @hookimpl
        async def hostcore_probes(): ...

        @hookimpl
        def hostcore_tools():
            return [
                Tool("has space", print, "Bad name.", {"type": "object"}),
                Tool("odd", print, "Bad schema.", {"type": "objekt"}),
                Tool("skill_load", print, "Taken.", {"type": "object"}),
                Tool("fine", print, "Fine.", {"type": "object"}),
            ]

        @hookimpl
        def hostcore_settings_schema():
            return [Setting("acme.size", "big", schema={"type": "integer"})]
        """
    sandbox.install("acme", source)
    found = check(sandbox)
    faults = found["loading"].splitlines()
    for words in (
        "no hook named hostcore_toolz. Did you mean 'hostcore_tools'",
        "hostcore_probes is `async def`",
        "'has space' cannot be used: not every vendor accepts its name",
        "'odd' cannot be used: the JSON Schema is not valid",
        "claims the tool 'skill_load', which belongs to the plugin 'skills'",
        "default of acme.size is wrong",
    ):
        assert sum(words in fault for fault in faults) == 1, words
    assert len(faults) == 6
    assert "hostcore_skils is named like a hook" in found["hooks"]


@pytest.mark.parametrize("kind", ["async def", "def"])
def test_hooks_on_the_path_are_legal_and_are_never_called(sandbox, kind):
    hooks = ("hostcore_tool_check", "hostcore_result_filter", "hostcore_activity")
    body = f"open({str(sandbox.root / 'called')!r}, 'w')"
    source = HEAD + "".join(f"@hookimpl\n{kind} {hook}(): {body}\n" for hook in hooks)
    package = sandbox.install("acme", source)
    assert check(sandbox) == {}
    assert "on first use" in sandbox.run("plugins", "check", "acme").stdout

    wrong = f"@hookimpl\n{kind} hostcore_activity(entry=None, event=None, /, *, x): {body}\n"
    sandbox.write(package / "__init__.py", f"{source}{wrong}")
    assert "hostcore_activity" in check(sandbox)["loading"]
    assert not (sandbox.root / "called").exists()


@pytest.mark.parametrize("name", ["uses", "activity"])
def test_a_built_in_passes_whatever_its_entry_points_group(sandbox, name):
    assert "error" not in "".join(check(sandbox, name).values())


@pytest.mark.parametrize("overlay", [False, True])
def test_a_package_that_is_named_like_a_built_in_is_the_one_checked(sandbox, overlay):
    sandbox.install("config", f"{HEAD}def hostcore_skils(): ...", overlay=overlay)
    found = check(sandbox, "config")
    assert "hostcore_skils is named like a hook" in found["hooks"]
    assert "error" not in "".join(check(sandbox, "hostcore-config").values())


def test_an_import_that_raises(sandbox):
    sandbox.install("acme", "import no_such_library")
    assert "No module named 'no_such_library'" in check(sandbox)["loading"]


def test_a_conflict_is_told_to_the_winner_too(sandbox):
    sandbox.install("acme", bundle())
    sandbox.install("zeta", bundle())
    assert "'zeta'" in check(sandbox)["conflicts"]


def test_what_loads_but_is_not_portable(sandbox):
    source = """
        from pathlib import Path
        from hostcore import *

        @tool(schema={"type": "object", "properties": {"file size": {}}})
        def measure(**arguments): ...

        @hookimpl
        def hostcore_tools(): return [measure]

        class Mute(ModelProtocol): ...

        class Sync(ModelProtocol):
            def models(self, api): return []

        class Needy(ModelProtocol):
            def __init__(self, key): ...

        @hookimpl
        def hostcore_providers():
            own = [Provider(kind.__name__.lower(), kind) for kind in (Mute, Sync, Needy)]
            return [Provider("Acme AI", "opnai"), *own]

        @hookimpl
        def hostcore_settings_schema(): return [Setting("acme.maxSize")]

        @hookimpl
        def hostcore_skills(): return [Path(__file__).parent / "skills"]

        @hookimpl
        def hostcore_prompts(): return [Path(__file__).parent / "prompts"]
        """
    files = {
        "skills/review/SKILL.md": "---\nname: Review\ndescription: Reviews.\n---\nLook.\n",
        "prompts/explain.md": "---\ndescription: Never closed.\n",
    }
    sandbox.install("acme", source, files=files)
    found = check(sandbox)
    assert "error: Not every vendor accepts the argument 'file size'" in found["names"]
    assert "provider name 'Acme AI'" in found["names"]
    assert "setting name 'acme.maxSize'" in found["names"]
    assert "'measure' has no description" in found["tools"]
    assert "Did you mean 'openai'" in found["providers"]
    assert "error: The protocol of the provider 'mute' cannot list" in found["providers"]
    assert "error: The protocol of the provider 'sync' cannot list" in found["providers"]
    assert "error: The protocol of the provider 'needy' cannot be made" in found["providers"]
    assert "warning: The protocol of the provider 'mute' cannot chat" in found["providers"]
    assert "SKILL.md, line 2: has the name 'Review'" in found["skills"]
    assert "explain.md" in found["prompts"]


def test_a_slow_import_names_the_library_and_fails_only_when_strict(sandbox):
    sandbox.write("site/ponderous.py", "import time; time.sleep(0.15)")
    sandbox.install("slow", bundle(before="import ponderous\n"))
    found = check(sandbox, "slow", status=0)
    assert "at every start. That is slow. It imports ponderous" in found["import"]
    check(sandbox, "slow", "--strict", status=1)


NOT_STATIC = {
    "the variable ACME_KEY": "'ACME_KEY' in os.environ",
    "the variable ACME_URL": "library.url()",
    "the variable PATH": "shutil.which('sh')",
    "the home folder": "pathlib.Path.home()",
    "the working folder": "os.path.exists('package.json')",
    "the time": "datetime.date.today()",
    "the hash seed": "list({'a', 'b', 'c', 'd', 'e', 'f', 'g'})",
    "chance": "os.getpid()",
}


def test_each_record_that_is_not_static_with_its_own_cause(sandbox):
    sandbox.write("project/package.json", "{}")
    sandbox.write("site/library.py", "import os\ndef url(): return os.getenv('ACME_URL')")
    source = f"{HEAD}import datetime, library, os, pathlib, shutil\n"
    for number, value in enumerate([*NOT_STATIC.values(), "'steady'"]):
        source += f"def t{number}(where: str = str({value})): 'Search.'\n"
    tools = ", ".join(f"tool(t{number})" for number in range(len(NOT_STATIC) + 1))
    sandbox.install("acme", f"{source}@hookimpl\n@static\ndef hostcore_tools(): return [{tools}]")
    findings = sorted(check(sandbox)["static"].splitlines())
    for number, (cause, finding) in enumerate(zip(NOT_STATIC, findings, strict=True)):
        assert finding.startswith(
            f"error: hostcore_tools is @static, but its result (t{number}) depends on {cause}"
        )


def test_a_static_hook_that_waits_for_one_value_of_a_variable(sandbox):
    body = "return [Setting('acme.safe', os.getenv('STAGE') == 'production')]"
    hook = f"@hookimpl\n@static\ndef hostcore_settings_schema(): {body}"
    sandbox.install("acme", f"import os\n{HEAD}{hook}")
    assert "is @static, but reads STAGE" in check(sandbox)["static"]


def test_a_variables_value_is_never_shown(sandbox, monkeypatch):
    monkeypatch.setenv("ACME_KEY", "marker-secret")
    hook = "@hookimpl\n@static\ndef hostcore_settings(): return {'a': os.getenv('ACME_KEY')}"
    sandbox.install("acme", f"import os\n{HEAD}{hook}")
    result = sandbox.run("plugins", "check", "acme")
    assert "depends on the variable ACME_KEY" in result.stdout
    assert "marker-secret" not in result.stdout + result.stderr


def test_an_overlay_that_stops_start_up(sandbox):
    source = HEAD + "@hookimpl\ndef hostcore_policy(): return {}\ndef hostcore_tool(): ..."
    sandbox.install("acme", source, overlay=True)
    sandbox.install("other", marking(sandbox.root / "ran"))
    found = check(sandbox)
    assert "not a Policy" in found["loading"]
    assert "hostcore_tool is named like a hook" in found["hooks"]
    assert "overlay 'acme'" in check(sandbox, "other")["loading"]
    assert runs(sandbox.root / "ran") == 0


def test_misspelt_keys_and_a_denied_plugin(sandbox):
    policy = "Policy(locked={'detekt': False}, deny_plugins=['other'])"
    source = f"""
        from hostcore import *

        @hookimpl
        def hostcore_policy(): return {policy}

        @hookimpl
        def hostcore_settings(): return dict(modle="a/b", tool_calls=dict(timeout=5))
        """
    sandbox.install("acme", source, overlay=True)
    sandbox.install("other", marking(sandbox.root / "ran"))
    found = check(sandbox)
    assert "Did you mean 'detect'" in found["policy"]
    [default] = found["settings"].splitlines()
    assert "a default for modle" in default and "Did you mean 'model'" in default
    result = sandbox.run("plugins", "check", "other")
    assert (result.returncode, runs(sandbox.root / "ran")) == (1, 0)
    assert "denied by the overlay 'acme'" in result.stderr


def test_a_disabled_plugin_by_its_distributions_name(sandbox):
    sandbox.install("acme", "import os; os._exit(3)")
    sandbox.write("user/settings.yaml", "plugins: {acme: false}")
    assert "ended with status 3" in check(sandbox, "acme-dist")["loading"]


def test_a_users_file(sandbox):
    sandbox.write("user/tools/_shared.py", "def nothing(): ...")
    sandbox.write("user/tools/mine.py", f"{HEAD}from ._shared import nothing\n@tool\ndef f(): ...")
    assert "'f' has no description" in check(sandbox, "tools/mine")["tools"]


def test_a_project_gives_no_plugin_to_check(sandbox, monkeypatch):
    sandbox.install("acme", marking(sandbox.root / "ran"), overlay=True)
    sandbox.site.rename(sandbox.project / "lib")
    sandbox.write("project/json.py", marking(sandbox.root / "ran"))
    monkeypatch.setenv("PYTHONPATH", "lib")
    command = ("-P", "-m", "hostcore", "plugins", "check", "acme")
    result = sandbox.python(*command)
    assert (result.returncode, runs(sandbox.root / "ran")) == (1, 0)
    assert "No plugin is named 'acme'" in result.stderr
