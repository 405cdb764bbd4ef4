"""Files in UTF-16, paths as in a shell, and settings in looser spellings read as clean ones do."""

import codecs
import json
import os
import subprocess
import sys

import pytest

from hostcore import FileError, formats
from hostcore.files import decode, read_text
from hostcore.paths import absolute

MARKS = {"utf-16-le": codecs.BOM_UTF16_LE, "utf-16-be": codecs.BOM_UTF16_BE}
TOOL = """from hostcore import tool

@tool(safe=True)
def say(word: str) -> str:
    "Say it."
    return word + "é"
"""


def wide(text, codec="utf-16-le"):
    return MARKS[codec] + text.replace("\n", "\r\n").encode(codec)


@pytest.mark.parametrize("codec", MARKS)
def test_every_kind_of_file_reads_in_utf16(sandbox, codec):
    files = {
        sandbox.user / "settings.yaml": "colour: grün 🌲\n",
        sandbox.project / "AGENTS.md": "Grüß.\n",
        sandbox.user / "prompts/p.md": "---\ndescription: Für\n---\nSag $ARGUMENTS\n",
        sandbox.user / "skills/s/SKILL.md": "---\ndescription: Für\n---\nTu es.\n",
        sandbox.user / "skills/s/notes.txt": "é\n",
        sandbox.user / "tools/t.py": TOOL,
    }
    for file, text in files.items():
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(wide(text, codec))
    with sandbox.open_sync() as env:
        assert env.settings["colour"] == "grün 🌲"
        assert env.system_prompt() == ["Grüß."]
        assert env.prompt_render("p", "was") == "Sag was"
        assert (env.skills()["s"].body, env.skill_read("s", "notes.txt")) == ("Tu es.", "é\n")
        assert env.tool_call("say", {"word": "a"}) == "aé" and not env.problems


@pytest.mark.parametrize("codec", MARKS)
@pytest.mark.parametrize(
    ("name", "before", "after"),
    [
        ("settings.yaml", "# für\na: é\n", "# für\r\na: é\r\nb: ü\r\n"),
        ("settings.json", '{"a": "é"}\n', '{\r\n  "a": "é",\r\n  "b": "ü"\r\n}\r\n'),
    ],
)
def test_a_save_keeps_a_file_in_utf16(sandbox, codec, name, before, after):
    sandbox.user.mkdir(parents=True, exist_ok=True)
    (file := sandbox.user / name).write_bytes(wide(before, codec))
    with sandbox.open_sync() as env:
        env.settings["b"] = "ü"
    assert file.read_bytes().decode("utf-16") == after


def test_utf16_that_is_cut_short_is_an_error(tmp_path):
    (file := tmp_path / "a").write_bytes(wide("a: 1")[:-1])
    with pytest.raises(FileError, match="Save it as UTF-8"):
        read_text(file)


def piped(sandbox, text, *arguments):
    command = [sys.executable, "-m", "hostcore", *arguments]
    done = subprocess.run(command, input=wide(text), cwd=sandbox.project, capture_output=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.decode()


def test_commands_take_utf16_on_stdin(sandbox):
    piped(sandbox, "grün\n", "config", "set", "colour")
    assert (sandbox.user / "settings.yaml").read_text() == "colour: grün\n"
    sandbox.write("user/tools/t.py", TOOL)
    project = sandbox.project.as_uri()
    assert piped(sandbox, '{"word": "ü"}\n', "-C", project, "tools", "call", "say", "-") == "üé\n"


def test_a_python_file_keeps_the_encoding_that_it_declares(sandbox):
    sandbox.write("user/tools/t.py", "").write_bytes(f"# coding: latin-1\n{TOOL}".encode("latin-1"))
    with sandbox.open_sync() as env:
        assert env.tool_call("say", {"word": "a"}) == "aé"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("```json\n{}\n```", "code fence"),
        ("{\u201ca\u201d: 1}", "curly quote"),
        ("{\xa0}", "no-break"),
    ],
)
def test_json_pasted_from_a_page_names_its_fault(text, cause):
    with pytest.raises(FileError, match=cause):
        formats.parse(text, "a.json")


SPELLINGS = [
    "~/My Things (1)",
    "~/My Things (1)/",
    r"~/My\ Things\ \(1\)",
    "$HOME/My Things (1)",
    "${HOME}/My Things (1)",
    '"$HOME/My Things (1)"',
    '"$HOME"/"My Things (1)"/',
    "~/'My Things (1)'",
    "'HOME/My Things (1)' ",
    "file://HOME/My%20Things%20(1)/",
    "file://localhostHOME/My%20Things%20%281%29",
]


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_path_as_in_a_shell(sandbox, monkeypatch, spelling):
    home = os.environ["HOME"]
    text = spelling.replace("HOME/", f"{home}/") if "$" not in spelling else spelling
    sandbox.write("home/My Things (1)/s/SKILL.md", "---\ndescription: d\n---\nBody")
    assert str(absolute(text)) == f"{home}/My Things (1)"
    with sandbox.open_sync(settings={"skills": [text]}) as env:
        assert list(env.skills()) == ["s"]
    monkeypatch.setenv("HOSTCORE_SKILLS_DIR", f"{text}:{text}")
    with sandbox.open_sync() as env:
        assert (list(env.skills()), list(env.problems)) == (["s"], [])


@pytest.mark.parametrize("name", [r"a\ b", "a$HOME", "a/'b'", "it's", "100%25", "b "])
def test_a_name_that_exists_is_taken_as_it_is(tmp_path, name):
    (tmp_path / name).mkdir(parents=True)
    assert absolute(name, tmp_path) == absolute(f"{tmp_path}/{name}") == tmp_path / name


def test_a_project_cannot_stand_in_for_the_home_folder(sandbox):
    for name in ("~", "$HOME"):
        (sandbox.project / name).mkdir()
        assert str(absolute(name, sandbox.project)) == os.environ["HOME"]


def test_settings_in_looser_spellings(sandbox):
    text = "skills: ~/My Skills\nmcp:\n"
    text += "  s: {command: x, args: [~, 1], enabled: 'False', exclude: rm, timeout: '9'}"
    sandbox.write(sandbox.user / "settings.yaml", text)
    with sandbox.open_sync() as env:
        assert env.settings["skills"] == ["~/My Skills"]
        server = {
            "command": "x",
            "args": ["~", 1],
            "enabled": False,
            "exclude": ["rm"],
            "timeout": 9,
        }
        assert env.settings_store.get("mcp.s") == server
        env.settings["other"] = 1
    assert (sandbox.user / "settings.yaml").read_text().startswith(text)


@pytest.mark.parametrize("several", ["a b", "a,b"])
def test_text_that_may_be_several_items_is_not_guessed_at(sandbox, several):
    servers = {"s": {"command": "x", "exclude": several}}
    sandbox.write(sandbox.user / "settings.json", json.dumps({"mcp": servers}))
    with pytest.raises(FileError, match=r"mcp\.s\.exclude is wrong"):
        sandbox.open_sync().__enter__()


def test_text_with_no_mark_is_utf_8_whatever_its_first_bytes():
    assert decode(b".\0./a\0./b\0") == ".\0./a\0./b\0"


@pytest.mark.parametrize("name", ["a$HOME", "a\\ b", "a\\\\b", "x/'a'", "./$HOME"])
def test_a_new_file_stays_in_a_folder_whose_name_a_shell_would_change(tmp_path, name):
    (tmp_path / name).mkdir(parents=True)
    assert absolute(f"{name}/logs/new.jsonl", tmp_path) == tmp_path / name / "logs/new.jsonl"
