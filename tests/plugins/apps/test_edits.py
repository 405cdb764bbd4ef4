"""Edits of a file in any layout change the data as asked, and are undone to the character."""

import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hostcore import FileError
from hostcore_apps.edits import Editor

ENTRY = {"command": 'C:\\é "x"\x7f', "args": ["serve"], "env": {"A.b": "}#"}}
quick = settings(max_examples=150, derandomize=True, deadline=None, database=None)
GAPS = ["", "", " ", "\n", "\n  ", "\n\n\t", ' // a "}, \n', " /* {,\n */ ", "\n  // b\n  "]
VALUES = ["1.10", '"a\\"}//"', "[1, {}, /* ] */ 2,]", "null", '{"s": {}}']


@st.composite
def json_files(draw):
    def gap():
        return draw(st.sampled_from(GAPS))

    def mapping(pairs):
        members = [f'{gap()}"{key}"{gap()}:{gap()}{value}{gap()}' for key, value in pairs]
        last = "," + gap() if members and draw(st.booleans()) else ""
        return "{" + (",".join(members) or gap()) + last + "}"

    def others(names):
        chosen = draw(st.lists(st.sampled_from(names), unique=True))
        return [(name, draw(st.sampled_from(VALUES))) for name in chosen]

    names = draw(st.lists(st.sampled_from("abcd"), unique=True))
    servers = mapping([(name, mapping(others(["x", "off"]))) for name in names])
    pairs = draw(st.permutations([*others(["p", "q"]), *[("s", servers)] * draw(st.booleans())]))
    return gap() + mapping(pairs) * draw(st.sampled_from([1, 1, 1, 1, 0])) + gap()


@st.composite
def toml_files(draw):
    def lines(*statements):
        ends = st.sampled_from(["\n", "\n", "  \n\n", " # [s.z] '\n", "\n# note\n  "])
        return "".join(statement + draw(ends) for statement in statements)

    odd = ['t = """\n[s.hostcore]\n\\""""', "d = 1979-05-27 07:32:00Z", "l = [ # ]\n [1], 'a]',\n]"]
    top = lines(*draw(st.lists(st.sampled_from([*odd, "n = nan"]), unique=True)))
    servers = draw(
        st.sampled_from(
            [
                [],
                ["[s]"],
                ["[s.a]", "x = 1", "[other]", '[ s . "b" ]', "off = 'no'", "[s.a.env]", "k = 2"],
                ["[s.a.env]", "k = 2", "[s.a]", "x = 1", "[[list]]"],
                ["[s]", "a = { x = 1, e = {} }", "b.x = 2", "c={off=1}"],
                ["s.a.x = 1", "s.'b' = {x = 2}"],
                ["s = { a = { x = 1 }, b.x = 2 }"],
                ["s = {}", "[other]"],
            ]
        )
    )
    text = top + lines(*servers)
    return text.rstrip() if draw(st.booleans()) else text


def connected(file, text, data, can_move):
    editor = Editor(file, text)
    names = list(editor.data.get("s", ()))
    editor.set(("s", "hostcore"), ENTRY)
    for name in names:
        match data.draw(st.sampled_from(["keep", "switch", *["move"] * 2 * can_move])):
            case "switch":
                editor.set(("s", name, "off"), True)
            case "move":
                editor.move(("s", name), ("aside", name))
    editor.set(("s", "hostcore", "env", "MORE"), "1")
    editor.set(("s", "hostcore", "args"), ["serve", "--search"])
    return editor.text(), json.loads(json.dumps(editor.notes))


def undone(file, text, notes):
    editor = Editor(file, text)
    assert editor.undo(notes, ("s", "hostcore")) == []
    return editor.text()


@quick
@given(json_files(), st.sampled_from(["\n", "\r\n"]), st.data())
def test_json(text, newline, data):
    file, text = Path("a.json"), text.replace("\n", newline)
    after, notes = connected(file, text, data, can_move=True)
    assert Editor(file, after).get(("s", "hostcore", "command")) == ENTRY["command"]
    assert after.count("// ") == text.count("// ")
    assert "\r" not in text or "\n" not in after.replace("\r\n", "")
    assert undone(file, after, notes) == text
    # As an app writes it again: its comments are gone, and every offset is wrong.
    rewritten = json.dumps(Editor(file, after).data, indent=3, default=repr)
    texts = (text, undone(file, rewritten, notes))
    old, new = (json.dumps(Editor(file, t).data, default=repr, sort_keys=True) for t in texts)
    assert new == old


@quick
@given(toml_files(), st.sampled_from(["\n", "\r\n"]), st.data())
def test_toml(text, newline, data):
    file, text = Path("a.toml"), text.replace("\n", newline)
    after, notes = connected(file, text, data, can_move=False)
    assert Editor(file, after).get(("s", "hostcore", "command")) == ENTRY["command"]
    assert undone(file, after, notes) == text
    if text.endswith("\n"):
        more = "\n# mine\n[added]\nk = 1\n".replace("\n", newline)
        assert undone(file, after + more, notes) == text + more


def test_a_toml_entry_is_removed_with_the_tables_that_its_app_has_added():
    editor = Editor(file := Path("a.toml"), "k = 1\n")
    editor.set(("s", "hostcore"), {"command": "x"})
    text = editor.text() + "\n[mine]\n\n[s.hostcore.tools.add]\napproval_mode = 'approve'\n"
    assert undone(file, text, editor.notes) == "k = 1\n\n[mine]\n"


def test_a_value_that_was_changed_since_stays_and_a_list_loses_only_what_was_added():
    editor = Editor(file := Path("a.json"), '{"a": true, "list": ["mine"]}')
    editor.set(("a",), False)
    editor.set(("list",), ["mine", "ours"])
    text = '{"a": 3, "list": ["mine", "ours", "later"]}'
    assert undone(file, text, editor.notes) == '{"a": 3, "list": ["mine", "later"]}'


def test_a_list_grows_around_its_comments():
    editor = Editor(Path("a.json"), '{"list": [\n"a", // why\n"b", // and why\n]}')
    editor.set(("list",), ["a", "b", "c"])
    assert editor.text() == '{"list": [\n"a", // why\n"b", "c", // and why\n]}'


def test_a_value_that_may_be_a_credential_is_not_noted():
    editor = Editor(Path("a.json"), '{"args": ["API_TOKEN=hunter2hunter2", "hostcore", "serve"]}')
    with pytest.raises(FileError, match="may have a credential at args"):
        editor.set(("args",), ["serve"])
