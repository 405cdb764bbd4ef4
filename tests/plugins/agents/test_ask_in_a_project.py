"""A project chooses neither where `ask` sends your words nor which of your skills go with them."""

import json

from support.texts import write_skill


def test_its_model_and_includes_wait_for_approval_and_one_line_says_so(sandbox, serve):
    private, hosted = serve("Private."), serve("Hosted.")
    providers = {"private": private.endpoint(), "hosted": hosted.endpoint()}
    sandbox.write("user/settings.yaml", json.dumps({"providers": providers, "model": "private/m"}))
    write_skill(sandbox, "ops", "Runbook.", "user/skills", more="disable-model-invocation: true\n")
    sandbox.write("project/.hostcore/settings.yaml", "model: hosted/m")
    sandbox.write("project/AGENTS.md", "Follow {{ops}}")

    before = sandbox.run("ask", "my words")
    assert before.stdout == "Private.\n" and hosted.requests == []
    assert "Runbook." not in private.requests[-1].text
    [line] = before.stderr.splitlines()
    assert "model" in line and "{{ops}}" in line and "`hostcore trust`" in line

    sandbox.json("trust", "--yes")
    after = sandbox.run("ask", "my words")
    assert (after.stdout, after.stderr) == ("Hosted.\n", "")
    assert "Follow Runbook." in hosted.requests[-1].text
