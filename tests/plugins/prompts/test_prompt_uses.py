"""Every way to a prompt's text takes the filters, and is recorded."""

import pytest

from hostcore import FileError, NotFoundError, PromptArgumentsError, ToolContext
from support.texts import REDACTOR, audited


@pytest.fixture(autouse=True)
def prompts(sandbox):
    sandbox.write("user/prompts/login.md", "---\narguments: [who]\n---\nSign $who in with hunter2.")
    sandbox.write("user/prompts/empty.md", "")


async def test_a_rendered_prompt_is_filtered_and_recorded(sandbox):
    async with audited(sandbox) as (env, uses):
        env.prompts(), env.prompt_catalog()
        assert env.prompt_render("login", "ada") == "Sign ada in with [gone]."
        env.prompt_render("login", {"who": "bob"}, context=ToolContext(client="editor"))
    assert [(u.kind, u.name, u.outcome, u.client, u.args) for u in uses] == [
        ("prompt", "login", "ok", None, {"ARGUMENTS": "ada"}),
        ("prompt", "login", "ok", "editor", {"who": "bob"}),
    ]


@pytest.mark.parametrize(
    "name, arguments, error, outcome",
    [
        ("hunter2", "", NotFoundError, "refused"),
        ("login", "", PromptArgumentsError, "refused"),
        ("login", {"hunter2": "x"}, PromptArgumentsError, "refused"),
        ("login", 7, TypeError, "refused"),
        ("empty", "", FileError, "failed"),
    ],
)
async def test_errors_are_filtered_and_show_a_model_no_path(
    sandbox, name, arguments, error, outcome
):
    async with audited(sandbox) as (env, uses):
        with pytest.raises(error) as caught:
            env.prompt_render(name, arguments, context=ToolContext(from_model=True))
    assert "hunter2" not in str(caught.value) and str(sandbox.root) not in str(caught.value)
    assert [(u.name, u.outcome) for u in uses] == [(name, outcome)]


@pytest.mark.parametrize("words, text", [([], "$who"), (["ada"], "ada")])
def test_show_prints_nothing_unfiltered_and_is_logged_once(sandbox, words, text):
    sandbox.write("user/plugins/redact.py", REDACTOR)
    sandbox.run("prompts")
    shown = sandbox.json("prompts", "show", "login", *words)
    assert shown["text"] == f"Sign {text} in with [gone]." and "hunter2" not in repr(shown)
    assert [(r["kind"], r["name"], r["client"]) for r in sandbox.json("logs")] == [
        ("prompt", "login", "cli")
    ]
