"""A home that cannot be written, on a small disk in a mount namespace of its own."""

import json
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from hostcore_forge.storage.reads import read_without_locks
from support import missing, need
from support.forge import composed, doubler

NOTE = """
from hostcore import tool

@tool
def note(text: str) -> str:
    "Keep a note."
    with open({file!r}, "a") as notes:
        notes.write(text)
    return text
"""
READ_ONLY = 'mount -o remount,ro "$HOSTCORE_HOME"'
FILL = 'cat /dev/zero > "$HOSTCORE_HOME/filler" 2> /dev/null || true'
KILLED_WRITER = """
"$0" -c "import os, sqlite3
database = sqlite3.connect(os.environ['HOSTCORE_HOME'] + '/data/forge.db', isolation_level=None)
database.execute('UPDATE hostcore_forge_meta SET revision = revision + 1')
os._exit(0)"
"""


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (READ_ONLY, "Read-only file system"),
        (KILLED_WRITER + READ_ONLY, "Read-only file system"),
        (FILL, "No space left on device"),
    ],
    ids=["read-only", "read-only with a journal", "full"],
)
async def test_the_caller_gets_the_result_and_hears_what_was_not_stored(sandbox, fault, cause):
    alone = [need("unshare"), "--map-root-user", "--mount"]
    if subprocess.run([*alone, "true"], capture_output=True).returncode:
        missing("A user namespace")
    notes = sandbox.root / "notes"
    sandbox.write("user/tools/note.py", NOTE.format(file=str(notes)))
    step = {"tool": "note", "input": {"text": "$input.text"}}
    async with sandbox.open() as env:
        await env.forge.register(composed("twice", [step, step], {"text": "a"}, "a"))
    script = f"""set -e
        cp -a "$HOSTCORE_HOME" copy
        mount -t tmpfs -o size=2m tmpfs "$HOSTCORE_HOME"
        cp -a copy/. "$HOSTCORE_HOME"
        {fault}
        "$0" -m hostcore tools call twice '{{"text": "b"}}' --format json
    """
    command = [*alone, "sh", "-c", script, sys.executable]
    call = subprocess.run(command, cwd=sandbox.project, capture_output=True, text=True, timeout=120)
    assert call.returncode == 0, call.stderr
    assert (json.loads(call.stdout), notes.read_text()) == ("b", "aabb")
    assert "warning: The forge closed without storing 1 use and 2 effect records." in call.stderr
    assert cause in call.stderr


async def test_a_read_without_locks_gives_nothing_that_a_writer_may_have_outdated(
    sandbox, open_env
):
    file = sandbox.root / "odd ?#%20 name.db"
    async with await open_env(database_url=f"sqlite:///{file}") as env:
        await env.forge.register(doubler())

    def status(reads):
        return reads.find("double").state.status

    def status_and_a_write(reads):
        writer.execute("UPDATE hostcore_forge_tools SET status = 'demoted'")
        return status(reads)

    with closing(sqlite3.connect(file, isolation_level=None)) as writer:
        assert read_without_locks(file, status) == ["active"]
        assert read_without_locks(file, status_and_a_write) == []
        assert read_without_locks(file, status) == []
    assert read_without_locks(file, status) == ["demoted"]
