"""`hostcore config` shows no password, and stores none for others to read."""

import os
import stat
import subprocess
import sys

import pytest

from support import need


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        ("-p hunter2pass", "-p ********"),
        ("-pHunter2", "-p********"),
        ("Server=h;Pwd=Winter2026", "Server=h;Pwd=********"),
        ("--pass x1", "--pass ********"),
        ("--db-pw=x1", "--db-pw=********"),
        ("-u bob:x2", "-u bob:********"),
        ("--user=bob:x2", "--user=bob:********"),
        ("bob:x2@tcp(db)/main", "bob:********@tcp(db)/main"),
        *(
            (plain, plain)
            for plain in (
                "-p 8080 -p 127.0.0.1:80:80/tcp -p @scope/server -p /srv/data -p ${PASSWORD}",
                "-u 1000:1000 -u bob -u http://host/x -port 80 -print",
                "npm:server@1.2.3 image:tag@sha256:ab --pass-through x --bypass x",
            )
        ),
    ],
)
def test_a_password_among_arguments_is_masked(sandbox, given, shown):
    with sandbox.open_sync(settings={"mcp": {"s": {"command": "x", "args": given.split()}}}) as env:
        assert env.settings_store.explain("mcp.s.args")[0].value == shown.split()


def test_a_password_under_any_usual_name_is_masked(sandbox):
    names = ["db_pass", "dbPass", "pwd", "DB_PW", "dbpassword", "PGPASSWORD", "password2", "pass"]
    lines = "".join(f"  {name}: sesame\n" for name in names)
    sandbox.write("user/settings.yaml", f"app:\n{lines}  compass: north\n")
    for command in (["config"], ["config", "get", "app"], ["config", "explain", "app"]):
        printed = sandbox.run(*command).stdout
        assert "sesame" not in printed and "north" in printed


def mode(file):
    return stat.S_IMODE(file.stat().st_mode)


@pytest.mark.parametrize(
    ("key", "value", "after"),
    [
        ("app.token", "sesame", 0o600),
        ("app.db_pass", "known", 0o600),
        ("providers.a", "{url: 'http://127.0.0.1:1', auth: sesame}", 0o600),
        ("mcp.s.args", "[--token, sesame]", 0o600),
        ("app.url", "postgresql://me:sesame@db", 0o600),
        ("vault.unseal", "sesame", 0o600),
        ("app.token", "${TOKEN}", 0o644),
        ("app.colour", "red", 0o644),
    ],
)
def test_a_secret_closes_its_file_to_others(sandbox, key, value, after):
    declaring = "def hostcore_settings_schema(): return [Setting('vault.unseal', secret=True)]"
    sandbox.write("user/plugins/vault.py", f"from hostcore import *\n@hookimpl\n{declaring}")
    file = sandbox.write("user/settings.yaml", "app: {db_pass: known}\n")
    file.chmod(0o644)
    sandbox.json("config", "set", key, value)
    assert mode(file) == after


@pytest.mark.parametrize("password", ["0123", "null", "a: b #c", " 1e3 "])
@pytest.mark.parametrize("dash", [[], ["-"]])
def test_a_secret_can_be_piped_in_and_stays_as_written(sandbox, dash, password):
    result = sandbox.run("config", "set", "app.password", *dash, input=f"\ufeff{password}\r\n")
    assert result.returncode == 0, result.stderr
    with sandbox.open_sync() as env:
        assert env.settings["app"]["password"] == password


def test_nothing_piped_in_sets_nothing(sandbox):
    assert "No value came for app.token" in sandbox.run("config", "set", "app.token").stderr
    assert not (sandbox.user / "settings.yaml").exists()


def test_a_terminal_is_asked_and_does_not_show_the_secret(sandbox):
    ours, theirs = os.openpty()
    command = [sys.executable, "-m", "hostcore", "config", "set", "app.token"]
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    with subprocess.Popen(command, cwd=sandbox.project, start_new_session=True, **streams):
        seen = b""
        while b"app.token:" not in seen:
            seen += os.read(ours, 1000)
        os.write(ours, b"sesame\n")
        while b"Set app.token" not in seen:
            seen += os.read(ours, 1000)
    os.close(ours)
    os.close(theirs)
    assert b"sesame" not in seen
    assert "sesame" in (sandbox.user / "settings.yaml").read_text()


def test_a_number_that_loses_its_spelling_is_pointed_out(sandbox):
    assert "read as the number 1.1" in sandbox.run("config", "set", "app.v", "1.10").stderr
    assert "read as" not in sandbox.run("config", "set", "app.v", "1.5").stderr


def test_a_save_leaves_only_the_settings_in_a_repository(sandbox):
    git = [need("git"), "-C", sandbox.project]
    subprocess.run([*git, "init", "-q"], check=True)
    sandbox.json("config", "set", "app.colour", "red", "--scope", "project")
    status = subprocess.check_output([*git, "status", "--porcelain", "-uall"], text=True)
    assert status == "?? .hostcore/settings.yaml\n"
