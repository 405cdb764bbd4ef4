"""Policy's rules on skills and prompts."""

import pytest

from hostcore import NotFoundError, PolicyError, Principal, ToolContext
from support.texts import write_skill

HR = ToolContext(principal=Principal("ana", ("hr",)))
PRIVATE = """
    rules:
      - id: private
        effect: deny
        kind: [skill, prompt]
        tool: pay*
        when: '!("hr" in principal.groups)'
"""


async def test_a_denied_skill_is_not_listed_hinted_loaded_or_included(sandbox, policy):
    write_skill(sandbox, "salaries", "FIGURES", folder="payroll")
    write_skill(sandbox, "notes", "{{salaries}}")
    sandbox.write("project/AGENTS.md", "{{salaries}}")
    async with sandbox.open() as env:
        assert env.skills()["notes"].body == "FIGURES"
        policy(PRIVATE)
        env.settings_store.reload()
        assert list(env.skills()) == ["notes"]
        assert "FIGURES" not in str([env.skill_load("notes"), env.system_prompt()])
        for use in (env.skill_load, env.skill_resources, env.skill_catalog):
            with pytest.raises(PolicyError, match="the rule 'private'"):
                use("salaries")
        with pytest.raises(NotFoundError, match="Choose one"):
            env.skill_load("salarie")
        assert "FIGURES" in env.skill_load("salaries", context=HR).system[0]


async def test_rules_see_a_skills_path_and_refuse_where_they_would_ask(sandbox, policy):
    for name in ("open", "closed"):
        sandbox.write(write_skill(sandbox, "a") / f"{name}.md", name)
    write_skill(sandbox, "b")
    policy("""
        rules:
          - {effect: deny, kind: skill, when: has(args.path) && args.path == "closed.md"}
          - {effect: ask, kind: skill, tool: b}
    """)
    async with sandbox.open() as env:
        assert env.skill_read("a", "open.md") == "open"
        for path in ("closed.md", "./closed.md", "../a/closed.md"):
            with pytest.raises(PolicyError, match="denied"):
                env.skill_read("a", path)
        with pytest.raises(PolicyError, match="'b' needs a person's approval"):
            env.skill_load("b")


async def test_a_denied_prompt_is_not_listed_hinted_or_rendered(sandbox, policy):
    sandbox.write("user/prompts/payroll.md", "FIGURES")
    policy(PRIVATE)
    async with sandbox.open() as env:
        assert (env.prompts(), env.prompt_catalog("payroll")) == ({}, "")
        with pytest.raises(PolicyError, match="the rule 'private'"):
            env.prompt_render("payroll")
        with pytest.raises(NotFoundError, match="lists them"):
            env.prompt_render("payrol")
        assert env.prompt_render("payroll", context=HR) == "FIGURES"


@pytest.mark.parametrize("given", ["", "pay", ["pay"], {"topic": "pay"}, {"ARGUMENTS": "pay"}])
async def test_rules_see_a_prompts_argument_however_it_is_given(sandbox, policy, given):
    sandbox.write(
        "user/prompts/note.md", "---\narguments: [{name: topic, default: pay}]\n---\n$topic"
    )
    policy("rules: [{effect: deny, kind: prompt, when: args.topic == 'pay'}]")
    async with sandbox.open() as env:
        assert env.prompt_render("note", "tea") == "tea"
        with pytest.raises(PolicyError, match="is denied"):
            env.prompt_render("note", given)
