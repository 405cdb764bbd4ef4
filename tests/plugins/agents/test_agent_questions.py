"""Policy's rules and redaction, for an agent."""

import json
import os
import subprocess
import sys
from select import select

import pytest

from support.chat import calls
from support.rules import ask, deny, person, ruled


async def test_a_model_cannot_approve_and_reads_only_what_is_left(sandbox, serve, policy, kit):
    chat = serve(calls(push={}), calls(push={}), calls(wipe={}), "Done.")
    rules, on_ask = (ask(tool="push"), deny("no-wipe", tool="wipe")), person(False, True)
    async with ruled(sandbox, policy, *rules, redact=["pushed"], plugins=kit.plugins) as opened:
        env, pushed, records = opened
        await (await env.agent_create(allow=["*"], on_ask=on_ask)).run("Go")
    assert (pushed, kit.ran, len(on_ask.asked)) == (["main"], [], 2)
    assert "wipe" not in chat.requests[0].text
    last = chat.requests[-1].text
    assert "it was not given" in last and "******** main" in last and "pushed" not in last
    assert [r.rule for r in records if r.kind == "tool"] == ["r", None, "no-wipe"]


@pytest.mark.parametrize(("typed", "told"), [(b"y\n", "pushed"), (None, "nobody to ask")])
def test_allow_does_not_lift_a_question(sandbox, serve, policy, typed, told):
    chat = serve(calls(push={}), "Done.")
    sandbox.write(
        "user/tools/git.py", "from hostcore import tool\n@tool\ndef push(): return 'pushed'"
    )
    policy(json.dumps({"rules": [ask(tool="push", message="Mind main.")]}))
    ours, theirs = os.openpty()
    streams = {"stdin": theirs, "stderr": theirs} if typed else {"stdin": subprocess.DEVNULL}
    command, shown = [sys.executable, "-m", "hostcore", "ask", "--allow", "*", "Go"], b""
    with subprocess.Popen(command, cwd=sandbox.project, **streams) as process:
        while typed and b"[y/n]" not in shown and select([ours], [], [], 60)[0]:
            shown += os.read(ours, 1000)
        os.write(ours, typed or b"")
        assert process.wait(60) == 0
    assert told in chat.requests[-1].text
    assert (b"Mind main." in shown) == bool(typed)
    os.close(ours)
    os.close(theirs)
