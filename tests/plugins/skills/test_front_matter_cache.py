"""Skills and prompts parse unchanged front matter once, and the cache changes no answer."""

import json
import os
from pathlib import Path

import pytest

from support.texts import write_skill

HEADERS = [
    "description: Plain.",
    "description: Use when: asked\nargument-hint: [a] [b]",
    "description: 1.10\ndisable-model-invocation: true\nargument-hint: [file]",
    "description: Typed.\narguments:\n  - file\n  - {name: n, default: 010, required: no}",
    "description:\xa0Pasted.",
]
both_kinds = pytest.mark.parametrize("kind", ["skills", "prompts"])


def write(sandbox, kind, name, header, root="user"):
    file = f"{name}/SKILL.md" if kind == "skills" else f"{name}.md"
    return sandbox.write(f"{root}/{kind}/{file}", f"---\n{header}\n---\nBody.\n")


def listing(sandbox, kind):
    """The rows, and whether a YAML library was imported."""
    done = sandbox.python("-X", "importtime", "-m", "hostcore", kind, "--format", "json")
    return json.loads(done.stdout), "ruamel" in done.stderr


def cache_files(sandbox, kind):
    with sandbox.open_sync() as env:
        return sorted(Path(env.paths.cache, kind).iterdir())


@both_kinds
def test_a_warm_listing_parses_nothing_and_a_damaged_cache_costs_only_time(sandbox, kind):
    for number, header in enumerate(HEADERS):
        write(sandbox, kind, f"n{number}", header)
    rows, parsed = listing(sandbox, kind)
    assert parsed and len(rows) == len(HEADERS)
    assert listing(sandbox, kind) == (rows, False)
    (file,) = cache_files(sandbox, kind)
    whole = file.read_bytes()
    for damaged in (whole[:-20], whole.replace(b"Plain.", b"Wrong.")):
        file.write_bytes(damaged)
        assert listing(sandbox, kind) == (rows, True)
    assert listing(sandbox, kind) == (rows, False)


@both_kinds
def test_an_edit_shows_at_once_even_with_the_same_size_and_time(sandbox, kind):
    status = write(sandbox, kind, "a", "description: One.").stat()
    with sandbox.open_sync() as env:
        assert getattr(env, kind)()["a"].description == "One."
        file = write(sandbox, kind, "a", "description: Two.")
        os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
        assert getattr(env, kind)()["a"].description == "Two."


@both_kinds
def test_each_folder_has_its_own_cache_which_holds_no_credential(sandbox, kind):
    write(sandbox, kind, "a", "description: Mine.")
    write(sandbox, kind, "b", "description: D.\nmetadata: {api_key: hunter2}")
    write(sandbox, kind, "c", "description: Ours.", root="project/.hostcore")
    assert len(listing(sandbox, kind)[0]) == 3
    contents = [file.read_bytes() for file in cache_files(sandbox, kind)]
    assert sorted((b"Mine." in c, b"Ours." in c) for c in contents) == [(0, 1), (1, 0)]
    assert not any(b"hunter2" in content for content in contents)


def test_a_program_that_edits_a_record_does_not_edit_the_cache(sandbox):
    write(sandbox, "skills", "a", "description: One.")
    with sandbox.open_sync() as env:
        for _ in range(3):
            assert env.skills()["a"].front_matter.pop("description") == "One."


def test_a_token_under_any_name_stays_out_of_the_cache(sandbox):
    token = "ghp_" + "aB3dE5fG7hJ9kL1mN3pQ5rS7"
    write_skill(sandbox, "deploy", more=f"metadata: {{github: {token}}}\n")
    write_skill(sandbox, "plain")
    assert len(sandbox.json("skills")) == 2
    kept = b"".join(file.read_bytes() for file in (sandbox.user / "cache/skills").iterdir())
    assert b"About plain" in kept and token.encode() not in kept
