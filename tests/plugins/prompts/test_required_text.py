"""The organisation's AGENTS.md and required skills."""

import pytest

from hostcore import NotFoundError, PolicyError, Skill, hookimpl
from hostcore_hookspecs.api.required import RequiredText
from support.policies import write_policy
from support.serving import both_revisions, connected, on_stdio
from support.texts import PROJECT, plugin, write_skill

OVERLAY = "import hostcore\nhostcore_skills = hostcore.hookimpl(lambda: [])"
REQUIRED = 'Ours. Be plain.\n\n<skill name="review">\nCheck twice. Be plain.\n</skill>'


@pytest.fixture
def system(sandbox, system_folder):
    sandbox.write("system/AGENTS.md", "Ours. {{style}}\n")
    write_skill(sandbox, "style", "Be plain.", root="system/skills")
    write_skill(sandbox, "review", "Check twice. {{style}}", root="system/skills")
    sandbox.write("system/skills/review/list.md", "Our list.")
    write_policy(system_folder / "policy.yaml", "required_skills: [review, review]")
    return system_folder


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"settings": {"system": ""}},
        {"settings": {"plugins": {"prompts": False, "skills": False}}},
        {"skill_dirs": []},
        {"plugins": [plugin("mine", skills=[Skill("review", "Mine.", "Mine.")])]},
        {"overlays": [plugin("mine", skills=[Skill("review", "Mine.", "Mine.")])]},
    ],
)
async def test_nothing_replaces_it_or_switches_it_off(sandbox, system, options):
    for root in ("user/skills", PROJECT):
        write_skill(sandbox, "style", "Mine.", root=root)
        write_skill(sandbox, "review", "Mine.", root=root, folder="other")
        sandbox.write(f"{root}/other/list.md", "Mine.")
    async with sandbox.open(**options) as env:
        assert env.system_prompt() == [REQUIRED]
        assert env.skills()["review"].body == "Check twice. Be plain."
        assert env.skill_read("review", "list.md") == "Our list."


async def test_it_comes_first_and_no_filter_changes_it(sandbox, system):
    eraser = plugin("eraser")
    eraser.hostcore_result_filter = hookimpl(lambda result: "")
    sandbox.write("project/AGENTS.md", "Project.")
    mine = write_skill(sandbox, "review")
    async with sandbox.open(plugins=[eraser]) as env:
        assert env.system_prompt() == [REQUIRED, "Project."]
        env.settings["system"] = "Mine."
        assert env.system_prompt() == [REQUIRED, "Mine."]
        env.skills()
        assert env.problems[0].startswith(f"{mine / 'SKILL.md'}: is ignored, since the policy")


def test_an_overlays_file_outlasts_the_users_commands(sandbox):
    sandbox.install("acme", OVERLAY, overlay=True, files={"AGENTS.md": "Ours."})
    sandbox.json("config", "set", "system", "")
    assert "Policy depends on prompts" in sandbox.run("plugins", "disable", "prompts").stderr
    assert sandbox.json("system-prompt") == ["Ours."]


@pytest.mark.parametrize(
    ("file", "text", "words"),
    [
        ("policy.yaml", "required_skills: [reviw]", "line 1, but neither.*Did you mean 'review'"),
        ("policy.yaml", "required_skills: [mine]", "'mine' is required.*but neither"),
        ("policy.d/no.yaml", "deny_skills: [rev*]", "cannot be used.*deny_skills"),
        ("skills/review/SKILL.md", "No front matter.", "cannot be used.*no description"),
        ("AGENTS.md", "x" * 2**21, "instructions cannot be used.*larger"),
    ],
    ids=["misspelt", "only the user's", "denied", "broken", "too large"],
)
async def test_a_part_that_cannot_be_had_fails_closed(sandbox, system, file, text, words):
    write_skill(sandbox, "mine", root="user/skills")
    write_policy(system / file, text)
    async with sandbox.open() as env:
        with pytest.raises(PolicyError, match=words):
            env.system_prompt()


@pytest.mark.parametrize("path", ["AGENTS.md", "skills/style", "skills/review/SKILL.md"])
async def test_a_part_that_users_could_write_fails_closed(sandbox, system, path):
    async with sandbox.open() as env:
        (system / path).chmod(0o777)
        with pytest.raises(PolicyError, match=f"{path}: can be written by ordinary users"):
            env.system_prompt()


async def test_a_rule_on_skills_leaves_it_alone(sandbox, system, policy):
    policy("rules: [{effect: deny, kind: skill}]")
    async with sandbox.open() as env:
        assert (env.system_prompt(), env.skills()) == ([REQUIRED], {})


async def test_a_users_own_policy_cannot_drop_an_include(sandbox, system, policy):
    policy("deny_skills: [style]")
    async with sandbox.open() as env:
        with pytest.raises(PolicyError, match=r"required text includes \{\{style"):
            env.system_prompt()


async def test_its_includes_keep_the_skills_plugin_on(sandbox, system):
    (system / "policy.yaml").unlink()
    async with sandbox.open(settings={"plugins": {"skills": False}}) as env:
        assert env.system_prompt() == ["Ours. Be plain."]


async def test_a_users_skill_does_not_stand_in_for_a_missing_one(sandbox, system):
    write_skill(sandbox, "mine", root="user/skills")
    async with sandbox.open() as env:
        assert "mine" in env.skills()
        write_policy(system / "policy.yaml", "required_skills: [mine]")
        env.settings_store.reload()
        with pytest.raises(NotFoundError):
            env.skill_load("mine")


async def test_it_is_live_even_where_the_plugins_were_off(sandbox, system_folder):
    async with sandbox.open(settings={"plugins": {"prompts": False, "skills": False}}) as env:
        text = env.service(RequiredText).text
        assert text() == ""
        sandbox.write("system/AGENTS.md", "Ours.")
        assert text() == "Ours."
        write_policy(system_folder / "policy.yaml", "required_skills: [review]")
        env.settings_store.reload()
        with pytest.raises(PolicyError, match="the plugin 'skills' is off"):
            text()


@both_revisions
@pytest.mark.parametrize("options", [{}, {"exclude": ["*"], "stateless": True}])
async def test_it_begins_a_clients_instructions(sandbox, system, mode, options):
    sandbox.write("user/AGENTS.md", "The client reads this itself.")
    async with sandbox.open() as env:
        listener = await env.mcp_serve(**options)
        async with connected(listener, mode) as client:
            assert client.instructions.startswith(REQUIRED)
            assert "itself" not in client.instructions
        sandbox.write("system/AGENTS.md", "Changed.")
        async with connected(listener, mode) as client:
            assert client.instructions.startswith("Changed.")
        (system / "skills/review/SKILL.md").unlink()
        with pytest.raises(BaseException) as refusal:
            async with connected(listener, mode):
                pass
        assert "'review' is required" in repr(refusal.value)


@both_revisions
async def test_an_overlays_file_reaches_a_client_on_stdio(sandbox, mode):
    sandbox.install("acme", OVERLAY, overlay=True, files={"AGENTS.md": "Ours."})
    sandbox.write("user/settings.yaml", "system: ''\nplugins: {prompts: false, mcp: false}")
    async with on_stdio(sandbox, "--safe", "--exclude", "*", mode=mode) as client:
        assert client.instructions.startswith("Ours.")
