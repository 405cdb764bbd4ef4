"""What a listing of tools costs beside many skills."""

import os

from support import need
from support.texts import write_skill


async def test_a_listing_does_not_look_through_every_skill_for_a_script(sandbox, monkeypatch):
    need("bwrap")
    walked, walk = [], os.walk
    async with sandbox.open() as env:
        write_skill(sandbox, "first", root="user/skills")
        assert "skill_run" not in await env.tools()
        for number in range(120):
            last = write_skill(sandbox, f"kit-{number:03}", root="user/skills")
        sandbox.write(last / "a.py", "")
        monkeypatch.setattr(os, "walk", lambda root: walked.append(root) or walk(root))
        assert "skill_run" in await env.tools() and len(walked) <= 50
