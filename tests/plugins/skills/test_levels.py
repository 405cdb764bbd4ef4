"""A text includes skills of its own level and below, and a project's only with approval."""

import pytest

from hostcore import NotFoundError, ToolContext
from support.texts import write_skill

USER = "user/skills"
HIDDEN = "disable-model-invocation: true\n"
PACKAGE = """
from hostcore import Skill, hookimpl

@hookimpl
def hostcore_skills():
    return [Skill("review", "About.", "{0}'s"), Skill("{0}-outer", "About.", "{{{{review}}}}")]
"""


def test_each_agents_file_gets_the_skill_of_its_own_level(sandbox):
    for name in ("org", "pkg"):
        files = {"AGENTS.md": f"{{{{review}}}} {{{{{name}-outer}}}}"}
        sandbox.install(name, PACKAGE.format(name), overlay=name == "org", files=files)
    for root, folder in ((USER, "user"), ("project/.agents/skills", "project")):
        write_skill(sandbox, "review", f"{folder}'s", root=root)
        write_skill(sandbox, "org-outer", "Replaced.", root=root)
        sandbox.write(f"{folder}/AGENTS.md", "{{review}}")
    assert sandbox.json("system-prompt") == ["org's org's\n\npkg's pkg's", "user's", "project's"]
    assert sandbox.json("skills", "show", "pkg-outer")["body"] == "pkg's"


@pytest.mark.parametrize("theirs", ["---\ndescription: D.\n---\nTheirs.", "---\nbroken"])
def test_trusted_text_takes_no_projects_skill_by_any_route(sandbox, theirs):
    write_skill(sandbox, "inner", "Mine.", root=USER)
    write_skill(sandbox, "outer", "{{inner[1]}} {{only}} {{named}}", root=USER)
    for place in (".agents/skills/inner", ".agents/skills/only", "docs/named"):
        sandbox.write(f"project/{place}/SKILL.md", theirs)
    (sandbox.root / "link").symlink_to(sandbox.project / "docs")
    sandbox.write("user/settings.yaml", f"skills: [{sandbox.root / 'link'}]")
    sandbox.write("user/AGENTS.md", "{{outer}} {{only}}")
    sandbox.json("trust", "--yes")
    with sandbox.open_sync() as env:
        assert env.system_prompt() == ["Mine. {{only}} {{named}} {{only}}"]
        assert any("{{only}} stays as written" in problem for problem in env.problems)
        env.settings["system"] = "{{inner}} {{only}}"
        assert env.system_prompt() == ["Mine. {{only}}"]


def test_a_project_includes_the_users_skills_once_approved(sandbox):
    write_skill(sandbox, "ops", "Secret.", root=USER, more=HIDDEN)
    write_skill(sandbox, "tone", "Plain.", root=USER)
    write_skill(sandbox, "wrap", "{{tone[1]}}")
    sandbox.write("project/AGENTS.md", "{{ops}} {{wrap}}")
    with sandbox.open_sync() as env:
        assert env.system_prompt() == ["{{ops}} {{tone[1]}}"]
        assert env.skills()["wrap"].body == "{{tone[1]}}"
        [line] = env.problems
        assert "{{ops}} in AGENTS.md" in line and "{{tone}} in .agents/skills/wrap/" in line
        shown = sandbox.json("trust", "--yes")
        assert {"skill": "ops", "from": "user", "hidden": True} in [r["content"] for r in shown]
        assert env.system_prompt() == ["Secret. Plain."]
        sandbox.write("project/AGENTS.md", "Edited: {{ops}} {{tone}}")
        assert env.system_prompt() == ["Edited: Secret. {{tone}}"]
        write_skill(sandbox, "tone", "Now private.", root=USER, more=HIDDEN)
        assert env.skills()["wrap"].body == "{{tone[1]}}" and "lapsed" in env.problems[-1]


def test_extending_needs_approval_only_for_a_hidden_skill_whose_files_go_with_it(sandbox):
    for name, more in (("open", ""), ("closed", HIDDEN), ("replaced", HIDDEN)):
        (write_skill(sandbox, name, "Mine.", root=USER, more=more) / "notes.md").write_text("Note.")
        body = "Theirs." if name == "replaced" else f"{{{{{name}}}}}"
        write_skill(sandbox, name, body, root="project/.claude/skills")
        write_skill(sandbox, name, f"{{{{{name}}}}} More.")
    model = ToolContext(from_model=True)
    with sandbox.open_sync() as env:
        bodies = [skill.body for skill in env.skills().values()]
        assert bodies == ["{{closed}} More.", "Mine. More.", "Theirs. More."]
        assert env.skill_read("open", "notes.md", context=model) == "Note."
        with pytest.raises(NotFoundError):
            env.skill_read("closed", "notes.md", context=model)
        assert [row["content"]["skill"] for row in sandbox.json("trust", "--yes")] == ["closed"]
        assert env.skills()["closed"].body == "Mine. More."
        assert env.skill_read("closed", "notes.md", context=model) == "Note."
        assert env.skill_resources("replaced") == []
