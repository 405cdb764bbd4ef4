import os
from functools import partial

import pytest

from hostcore import Folder
from support.plugins import bundle, marking, runs

ADD = '''
    from hostcore import tool

    @tool
    def add(a: int, b: int) -> int:
        """Add."""
        return a + b
'''


async def test_a_tool_file_needs_only_its_functions(sandbox):
    sandbox.write("user/tools/maths.py", ADD)
    async with sandbox.open() as env:
        assert await env.tool_call("add", {"a": 1, "b": 2}) == 3


async def test_each_user_folder_and_those_named_in_settings_load(sandbox):
    sandbox.write("user/settings.yaml", "tools: [~/mine]\nplugin_dirs: [extra]\n")
    for folder in ("user/plugins", "user/providers", "user/tools", "home/mine", "user/extra"):
        name = folder.rpartition("/")[2]
        sandbox.write(f"{folder}/from_{name}.py", bundle(f"in_{name}"))
    async with sandbox.open() as env:
        assert [p.name for p in env.plugins() if p.root == "user"] == [
            "from_extra",
            "from_plugins",
            "providers/from_providers",
            "tools/from_mine",
            "tools/from_tools",
        ]
        assert {"in_extra", "in_mine", "in_plugins", "in_tools"} <= set(await env.tools())


async def test_tool_dirs_replace_the_default_folders(sandbox):
    sandbox.write("user/tools/usual.py", bundle("usual"))
    other = sandbox.write("other/maths.py", ADD).parent
    async with sandbox.open(tool_dirs=[other]) as env:
        assert "add" in await env.tools() and "usual" not in await env.tools()
        assert env.folders[-1] == Folder("tools", "Tools", other)


async def test_init_switches_keep_folders_from_being_run(sandbox):
    mark = sandbox.root / "mark"
    sandbox.write("user/tools/a.py", marking(mark))
    sandbox.write("user/providers/b.py", marking(mark))
    async with sandbox.open(init={"tools": False, "providers": False}):
        assert runs(mark) == 0
    async with sandbox.open(init={"tools": False}):
        assert runs(mark) == 1


async def test_tool_files_and_their_helpers_are_followed_while_running(sandbox):
    sandbox.write("user/tools/_words.py", "WORD = 'one'")
    source = "from hostcore import tool\nfrom ._words import WORD\n@tool\ndef say(): return WORD"
    file = sandbox.write("user/tools/a.py", source)
    async with sandbox.open() as env:
        assert await env.tool_call("say", {}) == "one"
        assert not env.rescan_tool_files()

        sandbox.write("user/tools/_words.py", "WORD = 'three'")
        assert await env.tool_call("say", {}) == "three"

        sandbox.write(file, "def (")
        assert "say" not in await env.tools()
        assert "SyntaxError" in env.problems[0]

        sandbox.write(file, source)
        sandbox.write("user/tools/b.py", bundle("say", "from b"))
        assert await env.tool_call("say", {}) == "three"
        file.unlink()
        assert await env.tool_call("say", {}) == "from b"


async def test_a_folder_with_an_unset_variable_is_skipped_and_reported(sandbox):
    file = sandbox.write("user/settings.yaml", "tools: ['${ABSENT}/tools']")
    async with sandbox.open() as env:
        assert env.problems[0].startswith(f"{file}: tools uses ${{ABSENT}}")


@pytest.mark.parametrize("folder", ["tools", "plugins", "providers"])
@pytest.mark.parametrize("make", [os.mkfifo, os.mkdir, partial(os.symlink, os.devnull)])
def test_what_is_no_regular_file_is_reported_and_costs_only_itself(sandbox, folder, make):
    good = sandbox.write(f"user/{folder}/good.py", bundle("good"))
    make(good.with_name("x.py"))
    result = sandbox.run("tools", "call", "good", timeout=60)
    assert result.stdout == "found\n"
    assert "x.py" in result.stderr and "not a regular file" in result.stderr


async def test_a_fifo_that_appears_while_running_is_reported(sandbox):
    good = sandbox.write("user/tools/good.py", bundle("good"))
    async with sandbox.open() as env:
        os.mkfifo(good.with_name("x.py"))
        assert "good" in await env.tools()
        assert "not a regular file" in env.problems[0]
