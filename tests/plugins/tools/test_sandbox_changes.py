"""What a sandboxed call changes in the project, and what it leaves alone."""

import asyncio
import errno
import os
import random
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import pytest

from hostcore import Env, ToolContext, ToolFailedError
from support import need
from support.confined import contents, during, tool_files, tree  # noqa: F401

START = """
    mkdir -p a/b/c d empty shut; echo 1 > a/f; echo 2 > a/b/g; echo 3 > a/b/c/h; echo 4 > d/i
    echo 5 > f; echo 6 > g; echo 7 > shut/j; chmod 555 shut; ln -s a link; ln -s nowhere broken
    touch -d 2020-01-01 f g
"""


def run(script, folder):
    done = subprocess.run(script, shell=True, cwd=folder, capture_output=True, text=True)
    return done.stdout


def kept(error):
    return Path(str(error.value).partition("versions are in ")[2].splitlines()[0])


@pytest.fixture
def twin(sandbox):
    """A copy of the project, in which the same commands run unconfined."""
    (folder := sandbox.root / "twin").mkdir()
    run(START, folder)
    run(START, sandbox.project)
    return folder


SCRIPTS = [
    "echo new > n; echo more >> f; : > g; sed -i s/1/one/ a/f; mkdir -p x/y/z; mkfifo pipe",
    "rm f link broken; rm -r a; rmdir empty",
    "mv f g; mv a/f d/; mv a moved; mv link renamed",
    "rm -r a; mkdir -p a/b; echo new > a/b/n",
    "rm -r a f link; echo file > a; mkdir f link; touch f/in link/in",
    "rm -r d; ln -s a/b d; ln -sfn d link; ln -s /etc/passwd out; ln f hard; touch d/through",
    "chmod 755 f; chmod 700 a; chmod 444 g; mkdir ro; touch ro/x; chmod 500 ro; chmod 750 .",
    "chmod u+w shut; echo new > shut/k; rm shut/j; chmod u-w shut",
    "chmod u+w shut; rm -r shut",
    "touch \"$(printf 'bad\\377\\nname')\" ' ' ./-rf 'é,:' x.refused HEAD",
]


@pytest.mark.parametrize("script", SCRIPTS)
async def test_the_project_ends_as_it_would_without_a_sandbox(sandbox, env, twin, script):
    run(script, twin)
    await env.tool_call("sh", {"script": script})
    assert contents(sandbox.project) == contents(twin)
    assert sandbox.project.stat().st_mode == twin.stat().st_mode
    assert not list(env.paths.data.glob("sandbox/*"))


@pytest.mark.parametrize("place", ["layer in memory", "layer on disk", "data on another disk"])
async def test_random_changes_apply_as_they_would_without(
    sandbox, twin, monkeypatch, place, request
):
    if place == "layer on disk":
        old = os.uname_result((*os.uname()[:2], "5.15.0-1-generic", *os.uname()[3:]))
        monkeypatch.setattr(os, "uname", lambda: old)
    if place == "data on another disk":
        home = tempfile.mkdtemp(dir="/dev/shm")
        request.addfinalizer(lambda: shutil.rmtree(home))
        shutil.copytree(sandbox.user, home, dirs_exist_ok=True)
        monkeypatch.setenv("HOSTCORE_HOME", home)
    chance = random.Random(place)
    paths = ["a", "d", "f", "g", "n", "a/b", "a/f", "a/n", "a/b/c", "a/b/g", "d/i", "d/b", "n/b"]
    forms = ["echo {n} >> {0}", "rm -r {0}", "mkdir -p {0}", "mv -T {0} {1}", "chmod 750 {0}"]
    forms += ["cp -rT {0} new{n}", "ln -sT missing/{n} {0}", "rm -r {0}; mkdir {0}"]
    async with sandbox.open() as env:
        for _ in range(5):
            steps = [chance.choice(forms).format(*chance.sample(paths, 2), n=n) for n in range(12)]
            run(script := "\n".join(steps), twin)
            await env.tool_call("sh", {"script": script})
            assert contents(sandbox.project) == contents(twin), script
        assert not list(env.paths.data.glob("sandbox/*"))


async def test_python_renames_a_folder(sandbox, env, twin):
    code = "import os, pathlib; pathlib.Path('a').rename('b'); os.replace('d', 'empty')"
    subprocess.run([sys.executable, "-c", code], cwd=twin, check=True)
    await env.tool_call("py", {"code": code})
    with pytest.raises(ToolFailedError, match="not empty"):
        await env.tool_call("py", {"code": "os.rename('b', 'empty')"})
    assert contents(sandbox.project) == contents(twin)


async def test_times_apply_and_set_id_bits_do_not(sandbox, env, twin):
    await env.tool_call("sh", {"script": "touch -d @1000 f; chmod 6755 g; echo a > n; chmod 0 n"})
    assert (sandbox.project / "f").stat().st_mtime == 1000
    assert [(sandbox.project / name).stat().st_mode & 0o7777 for name in "gn"] == [0o755, 0]


async def test_a_project_with_an_odd_name(sandbox):
    (project := sandbox.root / "a,b:c\\d e").mkdir()
    async with Env.open(project) as env:
        await env.tool_call("sh", {"script": "touch new"})
    assert tree(project) == ["new"]


async def test_the_users_checkout_and_commit_are_untouched(sandbox, env):
    git = f"{need('git')} -c user.name=a -c user.email=a@example.com"
    run(
        f"""{git} init -b main; echo 1 > f; echo 1 > g; {git} add -A; {git} commit -m one
        {git} checkout -b other; mkdir .github sub; echo a > .github/ci; echo a > sub/AGENTS.md
        echo 2 > g; {git} add -A; {git} commit -m two; {git} checkout main""",
        sandbox.project,
    )
    seen = []

    def meanwhile():
        seen.append(sorted(os.listdir(sandbox.project)))
        seen.append(run(f"{git} add -A; {git} status -s; {git} checkout -q other", sandbox.project))

    await during(env, "echo tool >> f; mkdir sub; touch sub/new", meanwhile)
    assert seen == [[".git", "f", "g"], ""]
    assert run(f"{git} status -s", sandbox.project) == " M f\n?? sub/new\n"


@pytest.mark.parametrize(
    ("tools", "users", "path", "version"),
    [
        ("echo tool > f", "echo user > f", "f", "f"),
        ("echo tool > f", "echo 9 > f; touch -d 2020-01-01 f", "f", "f"),
        ("echo tool > f", "mv g f", "f", "f"),
        ("echo tool > f", "chmod 600 f", "f", "f"),
        ("echo tool > f", "rm f", "f", "f"),
        ("echo tool > f", "rm f; mkdir f; touch f/in", "f, f/in", "f"),
        ("echo tool > n", "echo user > n", "n", "n"),
        ("mkdir n; echo tool > n/in", "echo user > n", "n", "n/in"),
        ("rm f", "echo user > f", "f", None),
        ("rm -r empty", "echo user > empty/n", "empty/n", None),
        ("rm -r d; echo tool > d", "echo user > d/i", "d, d/i", "d"),
        ("echo tool > a/f", "mv a b", "a", "a/f"),
        ("echo tool > a/f", "cp f d/f; sleep 0.02; mv a b; mv d a", "a/f", "a/f"),
        ("rm -r a", "mv a b; mv d a", "a", None),
        ("echo tool > d/i", "rm -r d; ln -s ../twin/d d", "d", "d/i"),
        ("mkdir n; echo tool > n/config", "mkdir .git; ln -s .git n", "n", "n/config"),
    ],
)
async def test_what_both_changed_is_reported_and_kept(
    sandbox, env, twin, tools, users, path, version
):
    outside, left = contents(twin), {}

    def meanwhile():
        run(users, sandbox.project)
        left.update(contents(sandbox.project))

    with pytest.raises(ToolFailedError, match=rf"during the call: {path}\.") as error:
        await during(env, f"{tools}; touch other; echo said", meanwhile)
    assert str(error.value).endswith("said\n")
    (sandbox.project / "other").unlink()
    assert (contents(sandbox.project), contents(twin)) == (left, outside)
    if version:
        assert (kept(error) / version).read_text() == "tool\n"


async def test_a_file_that_the_tool_replaced_and_the_user_removed_stays_away(sandbox, env, twin):
    with pytest.raises(ToolFailedError, match=r"during the call: a/f\.") as error:
        await during(env, "sed -i s/1/tool/ a/f; sleep 1", (sandbox.project / "a/f").unlink)
    assert not (sandbox.project / "a/f").exists()
    assert (kept(error) / "a/f").read_text() == "tool\n"


async def test_a_call_cancelled_while_its_files_are_copied_changes_nothing(
    sandbox, env, monkeypatch
):
    loop, sendfile = asyncio.get_running_loop(), os.sendfile

    async def cancel():
        call.cancel()
        await asyncio.sleep(0.05)

    def cancelling(*arguments):
        asyncio.run_coroutine_threadsafe(cancel(), loop).result()
        return sendfile(*arguments)

    monkeypatch.setattr(os, "sendfile", cancelling)
    call = asyncio.create_task(env.tool_call("sh", {"script": "mkdir a; echo 1 | tee a/b c"}))
    await asyncio.wait([call])
    assert call.cancelled()
    assert tree(sandbox.project) == tree(env.paths.data / "sandbox") == []


async def test_work_side_by_side_is_no_conflict(sandbox, env, twin):
    tools = "echo same > g; mv f n; echo more >> n; rm a/f; mv d e; touch a/b/tool"
    users = "echo same > g; touch mine a/mine a/b/mine; rm a/f"
    run(f"{tools}; {users}", twin)
    await during(env, tools, lambda: run(users, sandbox.project))
    assert contents(sandbox.project) == contents(twin)


async def test_calls_that_write_one_file_all_succeed(sandbox, env):
    await asyncio.gather(*(env.tool_call("sh", {"script": "echo a >> log"}) for _ in range(3)))
    assert (sandbox.project / "log").read_text() == "a\n" * 3


@pytest.mark.parametrize(
    ("script", "path"),
    [
        ("mkdir .hostcore; echo a > .hostcore/settings.yaml", ".hostcore"),
        ("echo a > .mcp.json", ".mcp.json"),
        ("echo a > sub/agents.MD", "sub/agents.MD"),
        ("ln -s ../notes.md sub/GEMINI.md", "sub/GEMINI.md"),
        ("echo a > sub/AGENTS.md", "sub/AGENTS.md"),
        ("rm sub/AGENTS.md", "sub/AGENTS.md"),
        ("rm -r sub/.claude; mkdir sub/.claude", "sub/.claude"),
        ("rm CLAUDE.md; echo a > CLAUDE.md", "CLAUDE.md"),
        ("echo a > missing.md", "missing.md"),
        ("echo a > sub/docs/rules.md", "sub/docs/rules.md"),
        ("touch sub/pyvenv.cfg", "sub/pyvenv.cfg"),
        ("touch sub/env/lib/a.pth", "sub/env"),
        ("mkdir sub/docs/objects", "sub/docs/objects"),
        ("mkdir -p bare/objects; touch bare/HEAD bare/config", "bare"),
    ],
)
async def test_a_protected_name_is_left_out(sandbox, env, script, path):
    run(
        """mkdir -p sub/.claude sub/env/lib sub/docs; touch sub/docs/HEAD sub/docs/rules.md notes.md
        touch sub/AGENTS.md sub/.claude/a sub/env/pyvenv.cfg; ln -s docs/rules.md sub/.cursorrules
        ln -s notes.md CLAUDE.md; ln -s missing.md AGENTS.md""",
        sandbox.project,
    )
    before = contents(sandbox.project)
    with pytest.raises(ToolFailedError, match=rf"trust it: {path}\."):
        await env.tool_call("sh", {"script": f"{script}; touch sub/other"})
    (sandbox.project / "sub/other").unlink()
    assert contents(sandbox.project) == before


async def test_a_moved_folder_leaves_its_protected_names_and_loses_nothing(sandbox, env):
    run("mkdir app; echo rules > app/AGENTS.md; echo code > app/main.py", sandbox.project)
    with pytest.raises(ToolFailedError, match=r"app/AGENTS\.md, new/AGENTS\.md") as error:
        await env.tool_call("sh", {"script": "mv app new"})
    assert tree(sandbox.project) == ["app", "app/AGENTS.md", "new", "new/main.py"]
    assert (kept(error) / "new/AGENTS.md.refused").read_text() == "rules\n"


async def test_bytecode_in_a_protected_folder_fails_no_call(sandbox, env):
    sandbox.write("project/app/env/pyvenv.cfg", "")
    await env.tool_call("sh", {"script": "mkdir app/env/__pycache__; touch app/env/__pycache__/a"})
    assert tree(sandbox.project / "app/env") == ["pyvenv.cfg"]


async def test_no_other_name_is_ever_in_the_project(sandbox, env):
    seen, done = set(), threading.Event()

    def look():
        while not done.wait(0.0005):
            seen.update(os.listdir(sandbox.project))

    (thread := threading.Thread(target=look)).start()
    try:
        with pytest.raises(ToolFailedError):
            await env.tool_call("sh", {"script": "touch AGENTS.md $(seq 300); sleep 0.2"})
    finally:
        done.set()
        thread.join()
    assert seen and seen <= set(map(str, range(1, 301)))


async def test_a_path_too_long_to_apply_changes_nothing(sandbox, env):
    code = "for _ in range(50): os.mkdir('z' * 99); os.chdir('z' * 99)"
    with pytest.raises(ToolFailedError, match=r"too long\. Nothing in the project"):
        await env.tool_call("py", {"code": code})
    assert tree(sandbox.project) == []


async def test_a_call_lists_no_folder_that_the_tool_left_alone(sandbox, env, twin, monkeypatch):
    listed = []
    for name in ("scandir", "listdir"):

        def noting(path=".", real=getattr(os, name)):  # noqa: B008
            listed.append(os.path.normpath(str(path)))
            return real(path)

        monkeypatch.setattr(os, name, noting)
    await env.tool_call("sh", {"script": "echo more >> a/f"})
    assert str(sandbox.project) in listed
    assert not [
        path for path in listed if path.startswith(f"{sandbox.project}/") and "/." not in path
    ]


async def test_a_timeout_during_the_moving_lets_the_call_succeed(sandbox, env, monkeypatch):
    context, rename = ToolContext(deadline=time.monotonic() + 4), os.rename

    def slowly(*paths):
        time.sleep(context.remaining + 0.1)
        rename(*paths)

    monkeypatch.setattr(os, "rename", slowly)
    assert await env.tool_call("sh", {"script": "echo done | tee new"}, context) == "done\n"
    assert tree(sandbox.project) == ["new"]


async def test_a_copy_to_another_file_system_that_fails_leaves_the_old_file(
    sandbox, env, monkeypatch
):
    for name in ("fails", "works"):
        sandbox.write(f"project/{name}", "old")
    rename, sendfile = os.rename, os.sendfile

    def across(source, target):
        if str(target).startswith("/proc/"):
            raise OSError(errno.EXDEV, "")
        rename(source, target)

    def over_quota(new, old, *rest):
        into, source = (os.readlink(f"/proc/self/fd/{descriptor}") for descriptor in (new, old))
        if into.startswith(str(sandbox.project)) and source.endswith("fails"):
            raise OSError(errno.EDQUOT, "Quota exceeded")
        return sendfile(new, old, *rest)

    monkeypatch.setattr(os, "rename", across)
    monkeypatch.setattr(os, "sendfile", over_quota)
    with pytest.raises(ToolFailedError, match=r"Quota exceeded\): fails\.") as error:
        await env.tool_call("sh", {"script": "printf new | tee fails works; chmod 750 works"})
    assert (sandbox.project / "fails").read_text() == "old"
    assert contents(sandbox.project)["works"] == ("-rwxr-x---", b"new")
    assert (kept(error) / "fails").read_text() == "new"


@pytest.mark.parametrize("script", ["echo tool >> d/f", "sed -i s/old/tool/ d/f", "rm -r d"])
async def test_a_folder_that_the_user_swaps_and_adds_to_is_not_overwritten(sandbox, env, script):
    sandbox.write("project/d/f", "old")
    sandbox.write("project/other/f", "the only copy")

    def swap():
        subprocess.run("mv d old; mv other d; touch d/x", shell=True, cwd=sandbox.project)

    with pytest.raises(ToolFailedError, match="also changed outside"):
        await during(env, f"{script}; sleep 0.5", swap)
    assert (sandbox.project / "d/f").read_text() == "the only copy"
