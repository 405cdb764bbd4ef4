"""An agent runs only its own skills' scripts, and only with approval."""

from support import need
from support.chat import calls
from support.texts import write_skill


async def test_limits_and_approval(sandbox, serve):
    need("bwrap")
    names, asked = ("other", "refused", "kit"), []
    for name in names:
        sandbox.write(write_skill(sandbox, name, root="user/skills") / "a.sh", f"touch {name}")
    serve(*(calls(skill_run={"name": name, "script": "a.sh"}) for name in names), "Done.")

    def approve(tool, args):
        asked.append(args["name"])
        return args["name"] != "refused"

    async with sandbox.open() as env:
        await (await env.agent_create(skills=["refused", "kit"], approve=approve)).run("Go")
    assert asked == ["refused", "kit"]
    assert [name for name in names if (sandbox.project / name).exists()] == ["kit"]
