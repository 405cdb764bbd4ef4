"""Every way to a skill's text takes the filters, and is recorded."""

import asyncio

import pytest

from hostcore import (
    NotFoundError,
    PolicyError,
    ResultWithheldError,
    SkillError,
    ToolContext,
    ToolFailedError,
)
from hostcore_hookspecs.api.skills import SkillAccess
from support.texts import REDACTOR, audited, denying, write_skill


@pytest.fixture(autouse=True)
def skills(sandbox):
    folder = write_skill(sandbox, "deploy", "Use hunter2.\nThen rest.")
    sandbox.write(folder / "notes.md", "Also hunter2.")
    write_skill(sandbox, "style")
    write_skill(sandbox, "private", more="disable-model-invocation: true\n")
    write_skill(sandbox, "innocent", folder="payroll")
    write_skill(sandbox, "broken", "{{style[hunter2]}}")


async def test_each_skill_that_is_loaded_or_read_is_filtered_and_recorded(sandbox):
    async with audited(sandbox) as (env, uses):
        env.skills(), env.skill_catalog(), env.skill_load(), env.skill_resources("deploy")
        payload = env.skill_load(["deploy", "style", "private"], active=["style"])
        assert payload.system[0] == '<skill name="deploy">\nUse [gone].\nThen rest.\n</skill>'
        context = ToolContext(client="editor")
        assert env.skill_read("deploy", "notes.md", context=context) == "Also [gone]."
    assert [(u.kind, u.name, u.outcome, u.client, u.args) for u in uses] == [
        ("skill", "deploy", "ok", None, None),
        ("skill", "private", "ok", None, None),
        ("skill", "deploy", "ok", "editor", {"path": "notes.md"}),
    ]


@pytest.mark.parametrize(
    "name, error, outcome, rule",
    [
        ("nothing", NotFoundError, "refused", None),
        ("private", NotFoundError, "refused", "hidden"),
        ("innocent", PolicyError, "refused", "acme: deny_skills: pay*"),
        (7, TypeError, "refused", "arguments"),
    ],
)
async def test_a_load_that_is_refused_records_only_that(sandbox, name, error, outcome, rule):
    async with audited(sandbox, overlays=[denying("pay*")]) as (env, uses):
        with pytest.raises(error):
            env.skill_load(["deploy", name], context=ToolContext(from_model=True))
    assert [(u.name, u.outcome, u.rule, u.client) for u in uses] == [
        (str(name), outcome, rule, "model")
    ]


async def test_the_tools_give_a_model_nothing_unfiltered_and_no_folder(sandbox):
    def only_for_skills(kind, result):
        return result.replace("hunter2", "[gone]") if kind == "skill" else None

    async with audited(sandbox, only_for_skills) as (env, uses):
        said = [
            await env.tool_call("skill_load", {"name": "deploy"}),
            await env.tool_call("skill_read", {"name": "deploy", "path": "notes.md"}),
        ]
        with pytest.raises(ToolFailedError, match="mends it") as caught:
            await env.tool_call("skill_load", {"name": "broken"})
    for text in (*said, str(caught.value)):
        assert "[gone]" in text and "hunter2" not in text and str(sandbox.root) not in text
    assert [(u.name, u.outcome) for u in uses if u.kind == "skill"] == [
        ("deploy", "ok"),
        ("deploy", "ok"),
        ("broken", "failed"),
    ]


async def test_a_program_still_learns_where_a_bad_skill_is(sandbox):
    async with audited(sandbox, lambda: None) as (env, _):
        with pytest.raises(SkillError, match=r"broken/SKILL\.md, line 5"):
            env.skill_load("broken")


async def test_a_system_prompt_takes_each_skill_once_and_cuts_it_after_the_filters(sandbox):
    def across_lines(result):
        return result.replace("hunter2.\nThen", "[gone].\nThen")

    sandbox.write("project/AGENTS.md", "{{deploy[1]}} {{deploy[2]}} {{innocent}} {{other}}")
    async with audited(sandbox, across_lines, overlays=[denying("pay*")]) as (env, uses):
        texts = env.system_prompt(context=ToolContext(from_model=True))
        assert texts == ["Use [gone]. Then rest. {{innocent}} {{other}}"] and not env.problems
    assert [(u.name, u.outcome, u.client) for u in uses] == [
        ("deploy", "ok", "model"),
        ("innocent", "refused", "model"),
    ]


async def test_a_filter_that_fails_withholds_the_skill(sandbox):
    async with audited(sandbox, lambda: 1 / 0) as (env, _):
        with pytest.raises(ResultWithheldError):
            await asyncio.to_thread(env.skill_load, "deploy")
        assert env.skill_prefill("{{deploy}}") == "{{deploy}}"
        assert "withheld" in env.problems[-1]


def test_show_is_filtered_and_logged(sandbox):
    sandbox.write("user/plugins/redact.py", REDACTOR)
    sandbox.run("skills")
    assert "hunter2" not in repr(shown := sandbox.json("skills", "show", "deploy"))
    assert shown["body"].startswith("Use [gone].")
    assert sandbox.run("skills", "show", "deploy", "notes.md").stdout == "Also [gone].\n"
    assert sandbox.run("skills", "show", "nothing").returncode == 1
    assert [(r["kind"], r["name"], r["outcome"], r["client"]) for r in sandbox.json("logs")] == [
        ("skill", "deploy", "ok", "cli"),
        ("skill", "deploy", "ok", "cli"),
        ("skill", "nothing", "refused", "cli"),
    ]


async def test_another_plugin_can_tell_the_skill_tools_and_what_they_name(sandbox):
    async with sandbox.open() as env:
        access = env.service(SkillAccess)
        assert set(access.tools) - {access.run_tool} == {
            n for n, t in (await env.tools()).items() if t.origin == "skills"
        }
        assert "## Skills" in await env.tool_call(access.load_tool)
        assert {access.skill_named(tool, {"name": "x"}) for tool in access.tools} == {"x"}
        assert access.skill_named(access.load_tool, {}) is None
        assert access.skill_named("other", {"name": "x"}) is None
    async with sandbox.open(settings={"plugins": {"skills": False}}) as env:
        assert env.service(SkillAccess, None) is None
