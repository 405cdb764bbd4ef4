"""Policy's `rules`, for calls from Python and the command line."""

import asyncio
import json
import os
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated

import cel
import pytest
from pydantic import BaseModel, StringConstraints

from hostcore import (
    Policy,
    PolicyError,
    Principal,
    Server,
    Tool,
    ToolArgumentsError,
    ToolContext,
    ToolNotFoundError,
    Uses,
)
from hostcore_hookspecs.api.policy import SHOW_DENIED, PolicyRules, Target
from hostcore_hookspecs.api.tools import ToolPreview
from support.plugins import plugin
from support.rules import as_, ask, deny, person, ruled
from support.serving import write_skill

MAIN = deny(
    "protect-main",
    tool="*PUSH*",
    when='args.branch == "main" && !("release" in principal.groups)',
    message="Open a pull request.",
)
IMPORTED = """
import sys
from hostcore.__main__ import main
try:
    main()
finally:
    print(*sys.modules, file=sys.stderr)
"""
PUSH = "from hostcore import tool\n@tool\ndef push(branch: str = 'main'):\n    return 'pushed'\n"


async def allows(env, name, args=None, context=None):
    try:
        await env.tool_call(name, args, context)
    except PolicyError:
        return False
    return True


async def test_a_rule_denies_by_arguments_defaults_and_principal(sandbox, policy):
    async with ruled(sandbox, policy, MAIN) as (env, pushed, records):
        told = (
            r"by the rule 'protect-main' of the policy .*policy.yaml, line 1. Open a pull request"
        )
        with pytest.raises(PolicyError, match=told):
            await env.tool_call("push")
        assert await allows(env, "push", {"branch": "fix"})
        assert await allows(env, "push", {"branch": "main"}, as_("ann", "release"))
        assert "push" in await env.tools()
    assert pushed == ["fix", "main"]
    assert (records[0].outcome, records[0].rule) == ("refused", "protect-main")


async def test_nested_defaults_count_and_a_null_that_stands_for_one(sandbox, policy):
    class Ref(BaseModel):
        branch: str = "main"

    def sync(refs: list[Ref], first: Ref | None = None): ...

    rules = (
        deny(tool="sync", when='args.refs.exists(ref, ref.branch == "main")'),
        deny(tool="sync", when='args.first != null && args.first.branch == "main"'),
        deny(tool="loose", when='args.branch == "main"'),
    )
    async with ruled(sandbox, policy, *rules) as (env, _, _):
        env.tool_add("sync", sync)
        schema = {"type": "object", "properties": {"branch": {"type": "string", "default": "main"}}}
        env.tool_add("loose", lambda branch=None: None, schema, takes_null=True)
        assert await allows(env, "sync", {"refs": [{"branch": "a"}], "first": {"branch": "b"}})
        assert not await allows(env, "sync", {"refs": [{"branch": "a"}, {}]})
        assert not await allows(env, "sync", {"refs": [], "first": {}})
        assert not await allows(env, "loose", {"branch": None})


async def test_a_condition_sees_what_the_function_gets(sandbox, policy):
    lower = Annotated[str, StringConstraints(strip_whitespace=True, to_lower=True)]

    class Ref(BaseModel):
        branch: lower

    def typed(n: int = 0, x: float = 0.0, path: Path = Path("a"), refs: tuple[Ref, ...] = ()): ...

    rules = (
        deny(tool="typed", when="args.n % 2 == 1 || args.x * 2.0 > 5.0"),
        deny(tool="typed", when='args.path == "/etc/a" || args.refs.exists(r, r.branch == "main")'),
        deny(tool="bare", when="has(args.force) && args.force == true"),
    )
    async with ruled(sandbox, policy, *rules) as (env, _, _):
        env.tool_add("typed", typed)
        env.tool_add("bare", lambda force=True: None, {"properties": {"force": {}}})
        assert await allows(env, "typed", {"n": 2.0, "x": 1, "refs": [{"branch": "A"}]})
        for args in ({"n": 1.0}, {"x": 3}, {"path": "/etc/./a/"}, {"refs": [{"branch": " MAIN"}]}):
            with pytest.raises(PolicyError, match="is denied"):
                await env.tool_call("typed", args)
        with pytest.raises(ToolArgumentsError):
            await env.tool_call("typed", {"n": "1"})
        assert not await allows(env, "bare")
        assert (await env.service(ToolPreview).pending("bare", {})).args == {"force": True}
        assert await allows(env, "bare", {"force": None})


async def test_rules_together_and_remembered_say_what_each_says_alone(sandbox, policy):
    chance, target = random.Random(18), Target("tool", "t")
    conditions = [
        *("args.a == 1", "args.a + 1 == 2", "args.a", "has(args.b) // or args", "size(args) > 1"),
        *('"b" in args', "args.size // of it\n() > 1", "args['b'] == 1", "false", "!has(args.a)"),
        *('"dev" in principal.groups', "principal.id == 'a' ? false : args.a == true"),
        *("args.b.c == 1", "args.b.size() > 1", "has(args.b.d)", "args.b.exists(k, k == 'd')"),
    ]
    others = {}, {"b": 1}, {"b": {"c": 1}}, {"b": {"c": 2, "d": 1}}
    given = [{"a": a, **more} for a in (0, 1, 1.0, True, False) for more in others]
    people = Principal("a"), Principal("b"), Principal("a", ("dev",))

    def alone(when, args, who):
        try:
            answer = cel.evaluate(when, {"args": args, "principal": who._asdict()})
        except Exception:
            return "deny"
        return {True: "ask", False: None}[answer] if isinstance(answer, bool) else "deny"

    for _ in range(25):
        chosen = chance.sample(conditions, chance.randint(1, 3))
        overlay = plugin(policy=Policy(rules=[ask(when, when=when) for when in chosen]))
        async with sandbox.open(overlays=[overlay]) as env:
            for _ in range(100):
                args, who = chance.choice(given), chance.choice(people)._replace(claims={})
                each = [(effect, when) for when in chosen if (effect := alone(when, args, who))]
                found = env.service(PolicyRules).verdicts(target, args, who)
                assert [v[:2] for v in found] == ([v for v in each if v[0] == "deny"][:1] or each)


@pytest.mark.parametrize(
    ("when", "holds"),
    [
        ('tool == "push" && tool.name.startsWith("pu") && tool.size() == 4 && !tool.safe', True),
        ('server == "" && server.url == "" && size(server.command) == 0', True),
        ('principal.id == "ann" && principal.claims.level > 2', True),
        ('args.branch.lowerAscii().split("/")[0] == "tool.name"', True),
        ("has(args.colour) && args.colour // server.none", False),
        ("args.force || type(args.branch) != string", False),
        ("within(args.branch, project)", True),
        ('size("é€") == 2 && "é".size // of it\n() == 1 && size(b"é") == 2', True),
        (r'"é".matches(r"\w") || "٣".matches(r"\d") || "a\nb".matches("^b")', False),
        (r'matches(args.branch, r"^\QTool.\E") && "size(".matches(r"^s.{3}\($")', True),
    ],
)
async def test_what_a_condition_sees(sandbox, policy, when, holds):
    context = ToolContext(principal=Principal("ann", claims={"level": 3}), on_ask=person(True))
    async with ruled(sandbox, policy, ask(when=when)) as (env, _, _):
        await env.tool_call("push", {"branch": "Tool.Name/x"}, context)
    assert bool(context.on_ask.asked) == holds


async def test_within_resolves_links_and_dots(sandbox, policy):
    (sandbox.project / "out").symlink_to(sandbox.root)
    inside = [".", "a/../b", str(sandbox.project / "new"), sandbox.project.as_uri()]
    outside = [
        "..",
        "a/../../b",
        "out/x",
        "out/../x",
        f"{sandbox.project}-2",
        "~/x",
        "a\0",
        "file:///",
    ]
    rule = deny(when="!within(args.branch, project)")
    async with ruled(sandbox, policy, rule) as (env, pushed, _):
        for path in (*inside, *outside, "https://example.com/a"):
            await allows(env, "push", {"branch": path})
        (sandbox.project / "new").symlink_to(sandbox.root)
        assert not await allows(env, "push", {"branch": inside[2]})
    assert pushed == inside


@pytest.mark.parametrize(
    "when",
    [
        *("args.colour == 1", "args.branch", "args.branch > 1", "1 / 0 > 1"),
        *("size(1) > 1", '["a"].matches("a")', 'args.branch.matches("(")'),
    ],
)
async def test_a_condition_that_fails_refuses_and_asks_nobody(sandbox, policy, when):
    async with ruled(sandbox, policy, ask(when=when)) as (env, pushed, records):
        with pytest.raises(PolicyError, match=r"the `when` of the rule 'r' of .* failed: \w"):
            await env.tool_call("push", {}, ToolContext(on_ask=person(True)))
    assert (pushed, records[0].rule) == ([], "r")


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("rules:\n- effect: deny\n  when: args.a ==", "line 3.*not valid CEL"),
        ("rules:\n- effect: deny\n  when: arg.a", "no variable 'arg'; did you mean 'args'"),
        ("rules:\n- effect: deny\n  when: inside(args.a)", "no function 'inside'"),
        ("rules:\n- effect: deny\n  when: principal.group == 1", "no field 'group'"),
        ("rules:\n- effect: deny\n  when: args.a.all(tool, tool.safe)", "'tool' is taken"),
        ("rules:\n- effect: deny\n  kind: tools", "line 3.*no kind 'tools'"),
        ("redact:\n- a\n- (?<=a)b", "line 3.*look-around"),
        ("redact: ['a*']", "matches empty text"),
    ],
)
async def test_what_cannot_work_stops_start_up(sandbox, policy, text, fault):
    policy(text)
    with pytest.raises(PolicyError, match=fault):
        await sandbox.open()


async def test_lists_and_hints_are_each_principals_own(sandbox, policy):
    rule = deny(tool="push", when='!("dev" in principal.groups) && "args" != ""')
    async with ruled(sandbox, policy, rule) as (env, _, _):
        for who, is_shown in ((as_("ann", "dev"), True), (as_("bob"), False)) * 2:
            assert ("push" in await env.tools(context=who)) == is_shown
            with pytest.raises(ToolNotFoundError) as unknown:
                await env.tool_call("pushh", {}, who)
            assert ("'push'" in str(unknown.value)) == is_shown
        for attempt in (env.tool_info("push", who), env.tool_call("push", {"wrong": 1}, who)):
            with pytest.raises(PolicyError, match="rule 'r'"):
                await attempt
        everything = as_("bob", extra={SHOW_DENIED: True})
        assert "push" in await env.tools(context=everything)
        assert not await allows(env, "push", {}, everything)


async def test_skills_and_prompts_are_denied_hidden_and_cannot_ask(sandbox, policy):
    for name in ("open", "closed", "asking"):
        write_skill(sandbox, name)
        sandbox.write(f"user/prompts/{name}.md", "Text.")
    kinds = ["skill", "prompt"]
    rules = deny(kind=kinds, tool="closed"), ask(kind=kinds, tool="asking"), deny(tool="open")
    async with ruled(sandbox, policy, *rules) as (env, _, _):
        for names, use in ((env.skills(), env.skill_load), (env.prompts(), env.prompt_render)):
            assert {"open", "closed", "asking"} & set(names) == {"open", "asking"}
            assert use("open")
            with pytest.raises(PolicyError, match="is denied by the rule 'r'"):
                use("closed")
            with pytest.raises(PolicyError, match="cannot wait"):
                use("asking")


async def test_a_plugins_own_use_is_refused_even_if_it_does_not_ask(sandbox, policy):
    async with ruled(sandbox, policy, deny(kind="resource", tool="wiki://*")) as (env, _, _):
        with pytest.raises(PolicyError):
            async with env.service(Uses).begin("resource", "wiki://home") as use:
                await use.result("Welcome.")


GIT = Server("git", command=("/bin/uvx", "mcp-server-git@1.2", "-r", "."), aliases=("old",))
WEB = Server("web", url="HTTPS://Mcp.Acme.Example.:443/a/../mcp")


async def test_what_globs_match(sandbox, policy):
    secret = {"kind": "resource", "tool": "file:///secret/*"}
    spellings = ("file:///a/../secret/x", "FILE://localhost/%73ecret/x", "file:/secret//x")
    cases = [
        *(({"server": glob}, Target("prompt", "git__a", GIT), True) for glob in ("GIT", "old")),
        *(({"server": g}, Target("tool", "a", GIT), True) for g in ("mcp-server-git", "uvx mcp*")),
        ({"server": "https://mcp.acme.example/mcp"}, Target("resource", "a://b", WEB), True),
        ({"server": "https://acme.example/*"}, Target("tool", "a", WEB), False),
        ({"server": "*"}, Target("tool", "a"), False),
        ({"tool": "git__*"}, Target("prompt", "git__a", GIT), False),
        ({"kind": "*", "tool": "old__*"}, Target("prompt", "git__a", GIT), True),
        ({"kind": "*", "tool": "git__*"}, Target("resource", "a://b", GIT), True),
        *((secret, Target("resource", uri), True) for uri in spellings),
        (secret, Target("resource", "file:///secrets"), False),
        ({"kind": "resource", "tool": "doc://b"}, Target("resource", "doc://a/../b?x"), True),
        ({}, Target("model", "ai/m"), True),
    ]
    async with ruled(sandbox, policy, *(deny(**case[0]) for case in cases)) as (env, _, _):
        for place, (globs, target, matches) in enumerate(cases):
            assert (place in env.service(PolicyRules).selecting(target)) == matches, (globs, target)


async def test_a_preview_gives_what_rules_see_and_runs_nothing(sandbox, policy):
    async with ruled(sandbox, policy, MAIN) as (env, pushed, records):
        call = await env.service(ToolPreview).pending("push", {"force": True})
        assert call.args == {"branch": "main", "force": True}
        with pytest.raises(ToolArgumentsError):
            await env.service(ToolPreview).pending("push", {"force": 1})
    assert pushed == records == []


async def test_only_a_yes_approves_and_only_one_call(sandbox, policy):
    rules = ask(tool="push", message="Are you sure?"), ask("s"), deny("t", when="args.force")
    on_ask = person(True, False, None, "no", {"answer": False})
    context = ToolContext(on_ask=on_ask, guard=lambda call: True)
    async with ruled(sandbox, policy, *rules) as (env, pushed, records):
        outcomes = [await allows(env, "push", {"branch": "a\nb"}, context) for _ in range(6)]
        assert outcomes == [True, *[False] * 5]
        assert not await allows(env, "push", {"force": True}, context)
        with pytest.raises(PolicyError, match=r"nobody to ask\. Are you sure\?"):
            await env.tool_call("push")
    assert (len(pushed), len(on_ask.asked)) == (1, 6)
    assert [record.rule for record in records] == [None, *"rrrrrtr"]
    lines = on_ask.asked[0].splitlines()
    assert lines[:3] == ['Allow the tool "push"?', r'  "branch": "a\nb"', '  "force": false']
    assert lines[3].endswith("Are you sure?") and "rule 's'" in lines[4]


async def test_a_tool_cannot_answer_for_the_person_or_be_someone_else(sandbox, policy):
    async def yes(_):
        return True

    async def own_context():
        await env.tool_call("push", {}, as_("boss", on_ask=yes))

    def own_thread(context: ToolContext):
        def call():
            context.wait(env.tool_call("push", {}, context.changed(on_ask=yes)))

        with ThreadPoolExecutor(1) as thread:
            thread.submit(call).result()

    rule = ask(tool="push", when='principal.id != "boss"')
    async with ruled(sandbox, policy, rule) as (env, pushed, _):
        for tool in (own_context, own_thread):
            env.tool_add(name := tool.__name__, tool)
            assert not await allows(env, name)
            assert not await allows(env, name, {}, ToolContext(on_ask=person(False)))
            assert await allows(env, name, {}, ToolContext(on_ask=person(True)))
    assert len(pushed) == 2


async def test_time_stands_still_for_a_question_and_a_new_denial_holds(sandbox, policy):
    async def outer():
        return await env.tool_call("push")

    async def slow(_):
        await asyncio.sleep(0.8)
        return True

    async def too_late(_):
        policy("rules: [{effect: deny}]")
        env.settings_store.reload()
        return True

    async with ruled(sandbox, policy, ask(tool="push")) as (env, _, _):
        env.tool_add("outer", outer, timeout=0.6)
        assert await allows(env, "outer", {}, ToolContext(on_ask=slow))
        assert not await allows(env, "push", {}, ToolContext(on_ask=too_late))


async def test_a_forged_tools_steps_are_judged_for_whoever_calls(sandbox, policy):
    rules = MAIN, deny(tool="push", when='principal.id != "ann"'), ask(when='tool == "push"')
    definition = {
        "name": "ship",
        "description": "Ships.",
        "input_schema": {"type": "object", "properties": {"to": {"type": "string"}}},
        "steps": [{"tool": "push", "input": {"branch": "$input.to"}}],
        "tests": [{"input": {"to": "a"}, "output": "pushed a"}],
    }
    ann = as_("ann", on_ask=person(True, True, False))
    async with ruled(sandbox, policy, *rules) as (env, pushed, _):
        await env.forge.register(definition, context=ann)
        assert not await allows(env, "ship", {"to": "b"}, as_("bob"))
        for branch in ("main", "c", "d"):
            await allows(env, "ship", {"to": branch}, ann)
    assert pushed == ["a", "c"]


async def test_an_unwatched_env_follows_the_file_and_keeps_the_last_good_rules(sandbox, policy):
    async with sandbox.open() as env:
        env.tool_add("push", lambda: "AKIA1")
        for text, is_allowed in [
            ("", True),
            ("rules: [{effect: deny, tool: push}]", False),
            ("rules: [{effect: deny, when: '('}]", False),
            ("rules: []", True),
            ("deny_tools: [push]", False),
        ]:
            policy(text)
            env.settings_store.reload()
            assert await allows(env, "push") == ("push" in await env.tools()) == is_allowed, text


async def test_adding_a_policy_never_allows_more(sandbox):
    chance = random.Random(18)
    conditions = [
        *("args.n > 1", "args.n == 0 || args.other", '"dev" in principal.groups', "tool.safe"),
        *('principal.id != "ann"', 'server == "git"', "args.n", "false"),
    ]
    choices = {"tool": ["a*", "?b", "*"], "kind": ["tool", "prompt", "*"], "server": ["old", "w*"]}

    def some_policy():
        def rule():
            keys = {k: chance.choice(v) for k, v in choices.items() if chance.random() < 0.4}
            when = {"when": chance.choice(conditions)} if chance.random() < 0.9 else {}
            return {"effect": chance.choice(["deny", "ask", "ask"]), **keys, **when}

        return Policy(
            rules=[rule() for _ in range(chance.randrange(3))],
            deny_tools=chance.sample(["aa", "bb"], chance.randrange(2)),
            redact=chance.sample(["ab", "bcd", "c.*f", r"\bh", r"g\s"], chance.randrange(3)),
        )

    async def give(n: int = 2):
        return "abcdefg hij"

    servers = {"aa": None, "ab": GIT, "ba": WEB, "bb": None}
    tools = [Tool(name, give, safe=name < "b", server=each) for name, each in servers.items()]

    async def allowed(policies):
        found = set()
        overlays = [plugin(f"o{number}", policy=each) for number, each in enumerate(policies)]
        async with sandbox.open(overlays=overlays, plugins=[plugin(tools=tools)]) as env:
            for who in (Principal("ann", ("dev",)), Principal("bob")):
                found |= {
                    (who.id, name) for name in await env.tools(context=as_(*who[:1], *who[1]))
                }
                for name, n, answer in ((t, n, a) for t in servers for n in (0, 2) for a in (0, 1)):
                    context = ToolContext(principal=who, on_ask=person(bool(answer)))
                    [seen] = await env.tool_call_batch([(name, {"n": n})], context)
                    if not isinstance(seen, PolicyError):
                        found |= {(who.id, name, n, answer, c) for c in ["ran", *seen] if c != "*"}
        return found

    narrowed = 0
    for _ in range(12):
        policies = [some_policy()]
        before = await allowed(policies)
        policies.insert(chance.randrange(2), some_policy())
        after = await allowed(policies)
        assert after <= before, policies
        narrowed += bool(after) and after < before
    assert narrowed >= 6


def test_the_terminal_is_asked_and_a_pipe_is_not(sandbox, policy):
    sandbox.write("user/tools/git.py", PUSH)
    policy(json.dumps({"rules": [ask(tool="push", message="Mind main.")]}))
    command = [sys.executable, "-m", "hostcore", "tools", "call", "push"]
    for typed, printed in ((b"y\n", b"pushed\n"), (b"\n", b"")):
        ours, theirs = os.openpty()
        os.write(ours, typed)
        done = subprocess.run(command, stdin=theirs, stderr=theirs, stdout=subprocess.PIPE)
        assert (done.stdout, bool(done.returncode)) == (printed, not printed)
        assert b"Mind main." in os.read(ours, 10_000)
        os.close(ours)
        os.close(theirs)
    piped = sandbox.python(*command[1:], input="y\n")
    assert "nobody to ask" in piped.stderr and not piped.stdout


def test_a_start_imports_only_what_its_policy_needs(sandbox, policy, monkeypatch):
    def imported():
        names = sandbox.python("-c", IMPORTED, "tools", "call", "push").stderr.split()
        assert "hostcore_uses.use" in names
        return {name for name in names if name.startswith(("hostcore_policy", "cel", "re2"))}

    sandbox.write("user/tools/git.py", PUSH)
    policy(json.dumps({"rules": [deny(tool="wipe")]}))
    assert not {"cel.cel", "re2"} & imported()
    policy(json.dumps({"rules": [MAIN]}))
    assert {name for name in imported() if "cel" in name} == {"cel.cel"}
    monkeypatch.delenv("HOSTCORE_POLICY")
    assert imported() == set()
