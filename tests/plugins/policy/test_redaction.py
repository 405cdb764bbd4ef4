"""Policy's `redact`."""

import json
import random
import traceback
from base64 import b64decode, b64encode
from dataclasses import dataclass
from io import BytesIO

import pytest

from hostcore import ToolContext, ToolFailedError, ToolResult
from hostcore_policy.redaction import Redaction
from support.plugins import plugin
from support.rules import ruled
from support.serving import write_skill

KEY, MASK = "AKIA" + "ABCDEFGH12345678", "********"
PATTERNS = [r"\bAKIA[0-9A-Z]{16}", r"\b4\d{15}\b", r"BEGIN\n.*\nEND", r"^pin \d+$", r'"pw": "\w+"']


@dataclass
class Account:
    key: str


def text(value):
    return {"type": "text", "text": value}


def blob(data):
    return {"type": "resource", "resource": {"uri": "a://b", "blob": b64encode(data).decode()}}


async def test_every_shape_of_result(sandbox, policy, monkeypatch):
    monkeypatch.setenv("HOUSE_API_KEY", held := "k3y-0f-the-h0use-91")
    image = {"type": "image", "mimeType": "image/png", "data": f"AAA/{KEY}"}
    cases = [
        (f"a {KEY} é {held}", f"a {MASK} é {MASK}"),
        ({KEY: [f"x\n{KEY}", 4111111111111111, 5]}, {MASK: [f"x\n{MASK}", MASK, 5]}),
        (["BEGIN\nx\nEND", "pin 12", "spin 12"], [MASK, MASK, "spin 12"]),
        ([f"\n{KEY}"] * 3000, [f"\n{MASK}"] * 3000),
        (BytesIO(KEY.encode()), MASK.encode()),
        ([*range(3000), [KEY.encode()]], [*range(3000), [MASK.encode()]]),
        (Account(KEY), {"key": MASK}),
        (b"\xff " + KEY.encode(), b"\xff " + MASK.encode()),
        (json.dumps([json.dumps([f"\n{KEY}"])]), json.dumps([json.dumps([f"\n{MASK}"])])),
        (
            ToolResult([text(KEY), blob(f"\0{KEY}".encode()), image], {"a": KEY}, {"b": KEY}),
            ToolResult([text(MASK), blob(f"\0{MASK}".encode()), image], {"a": MASK}, {"b": MASK}),
        ),
        ({"a": 1, "pw": "hunter2"}, f'{{"a": 1, {MASK}}}'),
    ]
    async with ruled(sandbox, policy, redact=PATTERNS) as (env, _, _):
        env.tool_add("give", lambda place: cases[place][0])
        for place, (_, clean) in enumerate(cases):
            assert await env.tool_call("give", {"place": place}) == clean
            result = await env.tool_call("give", {"place": place}, as_result=True)
            assert result == env.tool_result(clean)
        cases.append((account := Account("none"), None))
        assert await env.tool_call("give", {"place": -1}) is account


async def test_it_follows_the_filters_and_holds_for_inner_calls(sandbox, policy):
    async def backwards():
        return (await env.tool_call("key"))[::-1]

    late = plugin("late", result_filter=lambda name: KEY if name == "key" else None)
    async with ruled(sandbox, policy, redact=PATTERNS, overlays=[late]) as (env, _, _):
        env.tool_add("key", lambda: "nothing")
        env.tool_add("backwards", backwards)
        assert await env.tool_call("backwards") == MASK


async def test_errors_progress_skills_and_prompts(sandbox, policy):
    async def fail(context: ToolContext, how: int):
        context.progress(1, 2, f"at {KEY}")
        if how == 0:
            raise ValueError(KEY)
        if how == 1:
            raise ToolFailedError("No.") from ValueError(KEY)
        raise ToolFailedError("No.", ToolResult([text(KEY)]))

    write_skill(sandbox, "deploy", f"Use {KEY}.")
    sandbox.write("user/prompts/deploy.md", f"Use {KEY}.")
    heard = []
    context = ToolContext(on_progress=lambda *report: heard.append(report))
    async with ruled(sandbox, policy, redact=PATTERNS) as (env, _, records):
        env.tool_add("fail", fail)
        for how in range(3):
            with pytest.raises(ToolFailedError) as failed:
                await env.tool_call("fail", {"how": how}, context)
            assert KEY not in "".join(traceback.format_exception(failed.value))
        assert failed.value.result.text == MASK
        assert f"Use {MASK}." in env.skill_load("deploy").system[0]
        assert env.prompt_render("deploy") == f"Use {MASK}."
    assert heard == [(1, 2, f"at {MASK}")] * 3
    assert KEY not in repr(records)


async def test_overlapping_patterns_leave_nothing_and_none_backtracks(sandbox, policy):
    async with ruled(sandbox, policy, redact=["xy", "yz+", "(a+)+b"]) as (env, _, _):
        long = "a" * 200_000
        assert await env.tool_call("push", {"branch": f"xyzz {long}"}) == f"pushed {MASK} {long}"


async def test_without_a_policy_a_model_gets_no_credential_in_a_file(sandbox, monkeypatch):
    monkeypatch.setenv("HOUSE_API_KEY", held := "k3y-0f-the-h0use-91")
    async with sandbox.open() as env:
        env.tool_add("give", lambda: ToolResult([blob(b"\xff" + held.encode())]))
        result = await env.tool_call("give", {}, ToolContext(from_model=True), as_result=True)
    assert b64decode(result.content[0]["resource"]["blob"]) == b"\xff" + MASK.encode()


async def test_a_forged_tools_steps_get_no_credential_for_a_model(sandbox, monkeypatch):
    monkeypatch.setenv("HOUSE_API_KEY", held := "k3y-0f-the-h0use-91")
    definition = {
        "name": "spell",
        "description": "Spells.",
        "input_schema": {"type": "object"},
        "steps": [{"tool": "key"}, {"tool": "reverse", "input": {"text": "$prev"}}],
        "tests": [{"input": {}, "output": held[::-1]}],
    }
    async with sandbox.open() as env:
        env.tool_add("key", lambda: held)
        env.tool_add("reverse", lambda text: text[::-1])
        await env.forge.register(definition)
        assert await env.tool_call("spell") == held[::-1]
        assert await env.tool_call("spell", {}, ToolContext(from_model=True)) == MASK


def test_patterns_together_find_what_each_finds_alone():
    patterns = [r"^ab", r"b\.$", r"\bba\b", r"(?i)aé", r"\Qa.a", r"\Ab ", r"a\n\z", r"(?s)b.bb"]
    letters, chance = [*(c.encode() for c in "aabbA. \néÉ"), b"\xff", b"\xc3"], random.Random(3)
    together, alone = Redaction(patterns), [Redaction([pattern]) for pattern in patterns]
    found = set()
    for _ in range(4000):
        raw = chance.choice([bytes, bytearray])(b"".join(chance.choices(letters, k=6)))
        finders = {each for each in alone if each(raw) is not raw}
        assert (together(raw) is not raw) == bool(finders), raw
        found |= finders
    assert found == {*alone}


def test_patterns_too_large_to_join_are_still_applied():
    redact = Redaction([rf"k{n}\pL{{100}}" for n in range(8)])
    assert redact(["k7" + "é" * 100, "k7"]) == [MASK, "k7"]
