import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hostcore import FileError, formats
from hostcore.files import MAX_BYTES
from hostcore.tree import format_key, parse_key


def read(sandbox, name, content):
    file = sandbox.root / name
    file.write_bytes(content if isinstance(content, bytes) else content.encode())
    return formats.read_mapping(file)


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("s.yaml", "\ufeffa: 1\r\nb: |\r\n  x\r\n", {"a": 1, "b": "x\n"}),
        ("s.yaml", "", {}),
        ("s.yaml", "a: [ça va ?, {b ?1: c}]", {"a": ["ça va ?", {"b ?1": "c"}]}),
        ("s.yaml", 'a: [name="x":y, hi !what?]', {"a": ['name="x":y', "hi !what?"]}),
        ("s.yaml", 'a: {"b":1, c: [d :e]}', {"a": {"b": 1, "c": ["d :e"]}}),
        ("s.yaml", "a:\t1\t# tabs\nb: [x?y,\tz:1]", {"a": 1, "b": ["x?y", "z:1"]}),
        ("s.yaml", "# nothing yet\n", {}),
        ("s.yaml", "---\na: 1\n---\n", {"a": 1}),
        (
            "s.yaml",
            "a: &x {b: 1, c: 2}\nd: {<<: *x, c: 3}",
            {"a": {"b": 1, "c": 2}, "d": {"b": 1, "c": 3}},
        ),
        (
            "s.yaml",
            "2024-01-02: 2024-01-03\n1.10: 1.10\non: no",
            {"2024-01-02": "2024-01-03", "1.10": 1.1, "on": "no"},
        ),
        (
            "s.yaml",
            "a: [1:30, 010, 0x10, 1e3, 1_000, '7', !!str 8]",
            {"a": ["1:30", 10, 16, 1000.0, 1000, "7", "8"]},
        ),
        (
            "s.yaml",
            "a: [http://x:1/y, ~, True, 1e999]",
            {"a": ["http://x:1/y", None, True, "1e999"]},
        ),
        ("s.json", '\ufeff{"a": 1}\r\n', {"a": 1}),
        ("s.json", " \n", {}),
        (
            "s.json",
            '// top\n{"a": [1,/* two */],\n"b": "//x,]", // end\n}',
            {"a": [1], "b": "//x,]"},
        ),
    ],
)
def test_files_as_people_save_them(sandbox, name, content, expected):
    assert read(sandbox, name, content) == expected


BOMB = "a0: &a0 [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12)
)
CHAIN = "a0: &a0 x\n" + "".join(f"a{n}: &a{n} [*a{n - 1}]\n" for n in range(1, 200))

REFUSED = [
    ("s.yaml", "a: 1\nb: 2\na: 3\n", "line 3: gives 'a' twice, first on line 1"),
    ("s.yaml", "1: a\n'1': b\n", "gives '1' twice"),
    ("s.json", '{\n\t"a": 1,\n\t"a": 2}', "line 3: gives 'a' twice"),
    ("s.yaml", "- a\n", "a list at the top"),
    ("s.json", "[]", "a list at the top"),
    ("s.yaml", "model=x\n", "a single value at the top"),
    ("s.yaml", "a: 1\n---\nb: 2\n", "line 3: holds a second YAML document"),
    ("s.yaml", "a:\n\tb: 1\n", "line 2: is not valid YAML .a tab indents it"),
    ("s.yaml", "a:\xa01\nb: 2\n", "no-break space"),
    ("s.yaml", "```yaml\na: 1\n```\n", "code fence"),
    ("s.yaml", "a: 1\nb: \x00\n", "line 2: holds a control character"),
    ("s.yaml", "a: !!python/object/apply:os.getcwd []", "uses the YAML tag"),
    ("s.yaml", "a: &a [*a]", "has an alias"),
    ("s.yaml", "a: {{name}}", "key that is not a name"),
    ("s.json", '{"a": 1\n"b": 2}', "line 2: is not valid JSON"),
    ("s.json", '{"a": "C:\\Users"}', "is not valid JSON"),
    ("s.json", '{"a": 1} /* open', "is not valid JSON"),
    ("s.json", '{"a": [,]}', "is not valid JSON"),
    ("s.json", '{"a": NaN}', "cannot hold nan"),
    ("s.yaml", "a: é".encode("latin-1"), "Save it as UTF-8"),
    ("s.yaml", "a: " + "[" * 100_000, "deeper than 100 levels"),
    ("s.json", '{"a":' + "[" * 100_000, "deeper than 100 levels"),
    ("s.yaml", CHAIN, "deeper than 100 levels"),
    ("s.yaml", BOMB, "aliases that expand past 1,000,000"),
    ("s.yaml", "#" * (MAX_BYTES + 1), "larger than the limit"),
]


@pytest.mark.parametrize(("name", "content", "message"), REFUSED, ids=[r[2] for r in REFUSED])
def test_what_is_ambiguous_or_too_large_names_its_cause(sandbox, name, content, message):
    with pytest.raises(FileError, match=message) as caught:
        read(sandbox, name, content)
    assert name in str(caught.value)


def test_an_error_does_not_quote_the_file(sandbox):
    for name, content in (("s.yaml", "key: 'sk-secret\nb"), ("s.json", '{"key": "sk-secret" x}')):
        with pytest.raises(FileError) as caught:
            read(sandbox, name, content)
        assert "sk-secret" not in str(caught.value)


awkward = st.text('ab/*,]}"\\ \n', max_size=6)


@given(st.recursive(awkward, lambda v: st.lists(v) | st.dictionaries(awkward, v), max_leaves=8))
def test_comments_change_no_json_value(value):
    lines = json.dumps(value, indent=1).split("\n")
    commented = "\n".join(f'/* "a, */ {line} // "b /*' for line in lines)
    assert formats.parse(commented, "s.json") == value


@given(st.text("a1:-[]{},&*!|>'\"#<? \n\t", max_size=30), st.sampled_from(["s.yaml", "s.json"]))
def test_any_text_is_read_or_refused_clearly(text, name):
    try:
        data = formats.parse_mapping(text, name)
    except FileError as error:
        assert str(error).startswith(name)
    else:
        assert json.loads(json.dumps(data)) == data


@given(st.lists(st.text("a.\\\"' \n", max_size=4), min_size=1, max_size=4).map(tuple))
def test_every_key_path_can_be_written_down(path):
    assert parse_key(format_key(path)) == path
