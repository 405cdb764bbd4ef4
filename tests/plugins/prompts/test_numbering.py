"""`$1` is filled in as the app counts in whose folder the prompt lies, or else reported."""

import pytest


@pytest.mark.parametrize(
    ("folder", "hint", "body", "text"),
    [
        (".claude/commands", "[x] [y]", r"$0, $1, $2; $5 $1.50 \$1", "a, b, c; $5 $1.50 $1"),
        (".claude/commands", "<x> [y or z]", "$1, $2", "a, b\n\nc"),
        (".codex/prompts", "", "$1, $2, $3, $4. $0", "a, b, c, . $0"),
        (".config/opencode/commands", "", "$1: $2", "a: b c"),
    ],
)
async def test_a_number_counts_as_in_the_files_app(sandbox, folder, hint, body, text):
    sandbox.write(f"home/{folder}/p.md", f"---\nargument-hint: '{hint}'\n---\n{body}")
    async with sandbox.open(settings={"prompts": [f"~/{folder}"]}) as env:
        assert env.prompt_render("p", "a b c") == text
        assert env.prompts()["p"].body == body and not env.problems


@pytest.mark.parametrize("is_listed", [True, False])
async def test_elsewhere_it_stays_and_is_reported(sandbox, is_listed):
    sandbox.write("user/prompts/p.md", "---\nargument-hint: [file]\n---\nFix $1")
    sandbox.write("user/prompts/price.md", "It costs $5: $ARGUMENTS")
    async with sandbox.open(strict=True) as env:
        assert env.prompt_render("price", "a") == "It costs $5: a" and not env.problems
        assert env.prompts() if is_listed else env.prompt_render("p", "a") == "Fix $1\n\na"
        (problem,) = env.problems
        assert "p.md: has $1, which stays as written" in str(problem)


async def test_a_named_folder_with_no_prompt_says_so(sandbox):
    sandbox.write("home/mine/a.toml", "")
    async with sandbox.open(settings={"prompts": ["~/mine"]}) as env:
        assert env.prompts() == {} and "holds no prompt" in str(env.problems)


async def test_a_lone_one_that_is_the_second_word_is_reported(sandbox):
    sandbox.write("home/.claude/commands/p.md", "---\nargument-hint: <file> [focus]\n---\nFix $1")
    async with sandbox.open(settings={"prompts": ["~/.claude/commands"]}) as env:
        assert env.prompt_render("p", "a") == "Fix $1\n\na"
        assert env.prompt_render("p", "a b") == "Fix b\n\na"
        (problem,) = env.problems
        assert "$1 is the second word" in str(problem)
