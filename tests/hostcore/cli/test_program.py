import os
import re
import subprocess
import sys
from contextlib import suppress

import pytest

from hostcore import __version__
from support.plugins import bundle, by_name, marking, runs


def on_terminal(sandbox, *arguments, **variables):
    master, slave = os.openpty()
    with subprocess.Popen(
        [sys.executable, "-m", "hostcore", *arguments],
        cwd=sandbox.project,
        stdout=slave,
        stderr=slave,
        env={**os.environ, "TERM": "xterm", "COLUMNS": "80", **variables},
    ):
        os.close(slave)
        output = b""
        with open(master, "rb", buffering=0) as screen, suppress(OSError):
            while chunk := screen.read(4096):
                output += chunk
    return output.decode().replace("\r\n", "\n")


def test_with_no_configuration_the_overview_says_what_to_do_next(sandbox):
    result = sandbox.run()
    assert (result.returncode, result.stderr) == (0, "")
    titles = re.findall(r"^\w+", result.stdout, re.MULTILINE)
    assert {"project", "settings", "models", "tools", "skills", "prompts", "plugins"} <= set(titles)
    assert "hostcore login" in result.stdout
    assert sandbox.json()["project"] == str(sandbox.project)


def test_the_project_is_given_or_found_upward(sandbox):
    deep = sandbox.write("project/inner/a/b/file", "").parent
    assert sandbox.json(cwd=deep)["project"] == str(deep)
    sandbox.write("project/.git", "")
    assert sandbox.json(cwd=deep)["project"] == str(sandbox.project)
    (sandbox.project / "inner/.hostcore").mkdir()
    assert sandbox.json(cwd=deep)["project"] == str(sandbox.project / "inner")
    assert sandbox.json("-C", "a", cwd=deep.parents[1])["project"] == str(deep.parent)


def test_exit_statuses(sandbox):
    assert sandbox.run("--version").stdout == f"hostcore {__version__}\n"
    unknown = sandbox.run("plugns")
    assert unknown.returncode == 2 and "Did you mean 'plugins'" in unknown.stderr
    assert sandbox.run("-C", "absent").returncode == 2
    failed = sandbox.run("config", "get", "absent", "--format", "json")
    assert (failed.returncode, failed.stdout) == (1, "")


@pytest.mark.parametrize("listing", ["plugins", "config", "tools"])
def test_a_listing_is_an_array_of_objects_with_name_and_origin(sandbox, listing):
    sandbox.install("one", bundle())
    rows = sandbox.json(listing)
    assert rows and all(row["name"] and row["origin"] for row in rows)
    assert rows == sandbox.json(listing, "list")


def test_plugins_shows_origin_status_and_contributions(sandbox):
    sandbox.install("one", bundle())
    assert "one\tone-dist\t1.0\tpackage\tactive\t1 tool\n" in sandbox.run("plugins").stdout


def test_disable_and_enable_never_import_the_plugin(sandbox):
    mark = sandbox.root / "mark"
    sandbox.install("Crash_Me", marking(mark) + "import os; os._exit(9)")
    assert sandbox.run("plugins", "disable", "crash-me").returncode == 0
    assert by_name(sandbox.json("plugins"))["Crash_Me"]["status"] == "disabled"
    assert sandbox.run("plugins", "enable", "crash.me").returncode == 0
    assert runs(mark) == 0
    assert sandbox.run("plugins").returncode == 9
    assert "Did you mean 'Crash_Me'" in sandbox.run("plugins", "disable", "Crash_M").stderr


def test_a_plugin_adds_to_the_plugins_group(sandbox):
    source = """
        import click
        from hostcore import hookimpl
        from hostcore.cli import Output, data_command

        @click.command("plugins count", help="Count them.")
        @data_command
        def count():
            return Output(3)

        hostcore_commands = hookimpl(lambda: [count])
    """
    sandbox.install("counter", source)
    assert sandbox.json("plugins", "count") == 3
    assert "Count them." in sandbox.run("plugins", "--help").stdout
    assert "Count them." not in sandbox.run("--help").stdout


def test_an_overlay_cannot_be_disabled(sandbox):
    sandbox.install("corp", "", overlay=True)
    result = sandbox.run("plugins", "disable", "corp")
    assert result.returncode == 1 and "uninstall corp-dist" in result.stderr


def test_terminals_get_aligned_colour_and_text_stays_text(sandbox):
    sandbox.write("user/settings.yaml", f'"名前": 1\nlong: {"x" * 200}\nevil: "a\\e[2Jb\\nc"\n')
    coloured = on_terminal(sandbox, "config")
    plain = on_terminal(sandbox, "config", NO_COLOR="1")
    assert "\x1b[36m" in coloured and "\x1b" not in plain
    assert re.sub(r"\x1b\[\d+m", "", coloured) == plain
    lines = {line.split()[0]: line for line in plain.splitlines()}
    assert lines["NAME"].index("ORIGIN") == lines["long"].index("user")
    assert lines["名前"].index("user") == lines["long"].index("user") - 2
    assert lines["long"].endswith("…")
    assert lines["evil"].endswith("a\\x1b[2Jb c")
    assert "evil\tuser\ta\\x1b[2Jb c\n" in sandbox.run("config").stdout


def test_one_long_name_does_not_push_every_row_past_the_edge(sandbox):
    sandbox.write("user/settings.yaml", f"{'k' * 78}: 1\n")
    lines = on_terminal(sandbox, "config", NO_COLOR="1").splitlines()
    assert "k" * 78 in lines and max(map(len, lines)) <= 80


REPORTS = """
import logging, time, click
from hostcore import hookimpl
from hostcore.cli import Listing, Output, data_command, project_folder, waiting

WORDS = " ".join(f"word-{n}" for n in range(25))

@click.command()
@click.argument("rows", type=int)
@data_command
def table(rows):
    return Listing([{"name": f"r{n}", "about": WORDS} for n in range(rows)], ["name", "about"])

@click.command()
@click.option("--wrap", is_flag=True)
@data_command
def report(wrap):
    return Output(None, f"{project_folder().name}  {WORDS}", wrap=wrap)

@click.command()
def slow():
    with waiting("Waiting", after=0):
        time.sleep(1.5)
        logging.getLogger("hostcore").warning("Meanwhile.")

@hookimpl
def hostcore_commands():
    return [table, report, slow]
"""
WORDS = [f"word-{n}" for n in range(25)]


def test_a_short_table_wraps_its_last_column_and_a_long_one_cuts_it(sandbox):
    sandbox.write("user/plugins/reports.py", REPORTS)
    _, *short = on_terminal(sandbox, "table", "1", NO_COLOR="1").splitlines()
    assert " ".join(short).split() == ["r0", *WORDS]
    assert {line.index("word") for line in short} == {6} and max(map(len, short)) <= 80
    _, *long = on_terminal(sandbox, "table", "30", NO_COLOR="1").splitlines()
    assert len(long) == 30 and all(len(line) == 80 and line.endswith("…") for line in long)


def test_a_report_wraps_between_words_on_a_terminal_alone(sandbox):
    sandbox.write("user/plugins/reports.py", REPORTS)
    lines = on_terminal(sandbox, "report", "--wrap").splitlines()
    assert " ".join(lines).split() == ["project", *WORDS]
    assert {line.index("word") for line in lines} == {9} and max(map(len, lines)) <= 80
    assert on_terminal(sandbox, "report") == sandbox.run("report", "--wrap").stdout


def test_a_wrong_call_is_explained_within_the_terminals_width(sandbox):
    sandbox.run("plugins", "disable", "mcp")
    shown = on_terminal(sandbox, "mcp")
    assert "Error: No such command 'mcp'." in shown and "(disabled)." in shown
    assert max(map(len, shown.splitlines())) <= 80


@pytest.mark.parametrize("seconds", ["0", "nan", "soon", "1e99"])
def test_a_number_out_of_range_is_a_wrong_call(sandbox, seconds):
    result = sandbox.run("tools", "call", "any", "--timeout", seconds)
    assert result.returncode == 2 and "Give a number from 0.001" in result.stderr


def test_a_warning_does_not_land_on_the_spinners_line(sandbox):
    sandbox.write("user/plugins/reports.py", REPORTS)
    before, _, after = on_terminal(sandbox, "slow", NO_COLOR="1").partition("warning: Meanwhile.")
    assert after and not re.split(r"\n|\r\x1b\[2K", before)[-1]


def test_shell_completion(sandbox):
    def completions(line):
        words = {"COMP_WORDS": line, "COMP_CWORD": str(line.count(" "))}
        result = sandbox.run(env={**os.environ, "_HOSTCORE_COMPLETE": "bash_complete", **words})
        return result.stdout.split()

    assert completions("hostcore to") == ["plain,tools"]
    assert completions("hostcore plugins di") == ["plain,disable"]


def test_a_bare_value_reaches_a_pipe_unchanged(sandbox):
    sandbox.install("one", bundle(result="\x1b[31mred"))
    assert sandbox.run("tools", "call", "search").stdout == "\x1b[31mred\n"


def test_a_deleted_working_directory(sandbox):
    def run(*arguments):
        folder = sandbox.root / "gone"
        folder.mkdir()
        program = "import os; os.rmdir(os.getcwd()); from hostcore.__main__ import main; main()"
        return sandbox.python("-P", "-c", program, *arguments, cwd=folder)

    assert run("-C", str(sandbox.project), "tools").returncode == 0
    assert "The working directory is gone" in run("tools").stderr


def test_a_line_that_fails_costs_the_overview_no_other(sandbox):
    source = """
        from hostcore import Extension, hookimpl

        async def raises(env): raise RuntimeError("boom")
        async def wrong(env): return ["a"]

        hostcore_extend = hookimpl(lambda: Extension(overview={"one": raises, "two": wrong}))
    """
    sandbox.write("user/plugins/lines.py", source)
    result = sandbox.run()
    assert (result.returncode, result.stdout.count("not available")) == (0, 2)
    assert "'one' failed. RuntimeError: boom" in result.stderr
    assert "not a Summary" in result.stderr


def test_switching_a_plugin_says_so_when_plugins_is_no_mapping(sandbox):
    sandbox.write("user/settings.yaml", "plugins: 3")
    assert "Unset plugins first" in sandbox.run("plugins", "disable", "mcp").stderr
