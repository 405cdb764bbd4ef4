"""A skill's description, code and hiding key mean what their author meant."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hostcore.formats import Document
from hostcore_skills.placeholders import placeholders
from support.texts import write_skill


@pytest.mark.parametrize(
    "header, expected",
    [
        ("description: Fix issue #12 and C# bugs.", "Fix issue #12 and C# bugs."),
        ("description: Use # for headings", "Use # for headings"),
        ("description: #12 is fixed", "#12 is fixed"),
        ("description: 2024 #1 pick", "2024 #1 pick"),
        ("description: Use when: #12 fails", "Use when: #12 fails"),
        ("description: [WIP] fix #12", "[WIP] fix #12"),
        ("description: Fix\n  issue #12,\n  #13 too\n  # a note", "Fix issue #12, #13 too"),
        ("description:\n  Post to #general now", "Post to #general now"),
        ("description: # why\n  Plain.", "Plain."),
        ("description: 'Quoted #1' # why", "Quoted #1"),
        ("description: | # why\n  a: b #1\n  description: c #2", "a: b #1\ndescription: c #2"),
    ],
)
def test_a_description_keeps_its_whole_text(sandbox, header, expected):
    sandbox.write("user/skills/s/SKILL.md", f"---\n{header}\nname: s # why\n---\nBody.")
    for _ in ("parsed", "cached"):
        with sandbox.open_sync() as env:
            assert env.skills()["s"].description == expected


def test_other_fields_keep_their_comments_and_their_lines():
    header = (
        "a: true #1\nb: [x, y] #2\nc: word # why\nd: yes #3\nargument-hint: <n> #channel\n"
        "arguments:\n  - name: n # why\n    description: The #id\n    default: issue #12\nlast: 1"
    )
    document = Document(f"---\n{header}\n---\n", "p.md")
    assert document.fields == {
        "a": True,
        "b": ["x", "y"],
        "c": "word",
        "d": "yes",
        "last": 1,
        "argument-hint": "<n> #channel",
        "arguments": [{"name": "n", "description": "The #id", "default": "issue #12"}],
    }
    assert document.line_of("last") == 11 and not document.repaired


@pytest.mark.parametrize(
    "line, hidden",
    [
        ("disable_model_invocation: true", True),
        ("disableModelInvocation: Yes # why", True),
        ("Disable-Model-Invocation: 'true'", True),
        ("disable model invocation: y", True),
        ("disable-model-invocation: ture", True),
        ("metadata:\n  disable-model-invocation: 'true'", True),
        ("disable-model-invocation: false\ndisable_model_invocation: true", True),
        ("disable_model_invocation: No # why", False),
        ("disable-model-invocation:", False),
    ],
)
def test_any_spelling_hides(sandbox, line, hidden):
    write_skill(sandbox, "s", more=f"{line}\n")
    with sandbox.open_sync() as env:
        assert env.skills()["s"].hidden is hidden and (env.skill_catalog() == "") is hidden


# `@` is a placeholder that stays, and `%` one that is filled in.
@pytest.mark.parametrize(
    "text",
    [
        "%\n```html\n@\n```\n%",
        "~~~\n@\n```\n@\n~~~~\n%",
        "````\n```\n@\n```\n@\n````\n%",
        "1. Step\n   ```\n   @\n\n   @\n   ```\n%",
        "- ```\n  @\n  ```\n> ```\n> @\n> ```\n%",
        "%\n```\n@\n\n@",
        "`@` % ``a ` @`` % ```@``` %",
        "a `b\n@` %",
        "a ` %\n\n% ` b",
        "- a ` %\n- % ` b\n# c ` %\n% `",
        "\\` % \\` `\\@`",
        "\\\\% C:\\{{unknown}}",
    ],
)
def test_code_is_literal(sandbox, text):
    written = text.replace("@", "{{title}}").replace("%", "{{title}}")
    expected = text.replace("@", "{{title}}").replace("%", "T")
    write_skill(sandbox, "title", "T")
    write_skill(sandbox, "page", written)
    sandbox.write("project/AGENTS.md", written)
    with sandbox.open_sync() as env:
        assert env.skills()["page"].body == expected and env.system_prompt() == [expected]


def test_a_backslash_escapes_once_and_asks_for_no_approval(sandbox):
    write_skill(sandbox, "title", "T", root="user/skills")
    write_skill(sandbox, "inner", r"\{{title}} \{{title[9]}} \{{inner}} `{{title}}`")
    sandbox.write("project/AGENTS.md", r"{{inner}} \{{title}}")
    with sandbox.open_sync() as env:
        assert env.system_prompt() == ["{{title}} {{title[9]}} {{inner}} `{{title}}` {{title}}"]
        assert not env.problems


@given(st.lists(st.sampled_from([*"`\\\n ~>#", "```", "- ", "{{a}}"])).map("".join))
def test_placeholders_come_in_order_and_none_from_inside_a_fence(text):
    starts = [found.start for found in placeholders(text)]
    assert starts == sorted(set(starts)) and all(text.startswith("{{a}}", at) for at in starts)
    fence = "`" * (len(text) + 3)
    fenced = f"{fence}\n{text}\n{fence}\n{{{{b}}}}"
    assert [found.name for found in placeholders(fenced)] == ["b"]


@pytest.mark.parametrize("kind", ["skills", "prompts"])
def test_a_listing_names_a_misspelt_setting(sandbox, kind):
    sandbox.write("user/settings.yaml", f"{kind[:-1]}: [more]")
    assert f"Did you mean '{kind}'" in sandbox.run(kind).stderr
