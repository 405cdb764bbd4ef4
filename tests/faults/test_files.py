"""Saving goes on after a bad value, a failed round or a killed writer."""

import os
import time

import pytest

from hostcore import SettingsError, SettingsStore, Source
from hostcore.files import ABANDONED_SECONDS, write_atomic
from hostcore.formats import read_mapping
from support import wait_until


@pytest.mark.parametrize(("key", "value"), [("\udcff", 1), ("n", 10**5000)], ids=["key", "number"])
def test_a_write_that_no_file_could_hold_is_refused_and_stops_no_other(sandbox, key, value):
    with sandbox.open_sync(lazy=True) as env:
        with pytest.raises(SettingsError):
            env.settings[key] = value
        env.settings["good"] = 1
    assert read_mapping(sandbox.user / "settings.yaml") == {"good": 1}


def test_a_failed_round_does_not_end_the_background_saving(sandbox, caplog):
    def allows(path):
        if mistakes:
            raise mistakes.pop()
        return True

    file, mistakes = sandbox.write("a.yaml", ""), []
    with SettingsStore([Source.file(file, catch_all=True, filter=allows)], poll=0.01) as store:
        mistakes.append(RuntimeError("a mistake in the filter"))
        write_atomic(file, "a: 1\n")
        wait_until(lambda: "a mistake in the filter" in caplog.text)
        store.set("later", 2)
        wait_until(lambda: "later" in read_mapping(file))


def test_abandoned_drafts_are_removed_and_nothing_else(sandbox):
    names = [".auth-a.json.0123456789ab.tmp", ".b.json.0123456789ab.tmp", ".notes.old.tmp"]
    abandoned, in_progress, users = (sandbox.write(f"user/{name}", "") for name in names)
    for file in (abandoned, users):
        os.utime(file, (0, time.time() - ABANDONED_SECONDS - 1))
    write_atomic(sandbox.user / "other", "")
    assert [file.exists() for file in (abandoned, in_progress, users)] == [False, True, True]
