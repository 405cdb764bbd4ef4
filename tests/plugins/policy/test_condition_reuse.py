"""What conditions keep between calls never answers for another caller, thing or thread."""

import random
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import product

from hostcore import Policy, Principal, Server
from hostcore_hookspecs.api.policy import PolicyRules, Target
from support.plugins import plugin
from support.rules import deny

TOOL = Target("tool", "push")


def under(sandbox, when):
    return sandbox.open(overlays=[plugin(policy=Policy(rules=[deny(when=when)]))])


async def test_a_change_of_claims_or_groups_counts_at_once(sandbox):
    async with under(
        sandbox, 'args.n < principal.claims.least || "out" in principal.groups'
    ) as env:
        verdicts, ada = env.service(PolicyRules).verdicts, Principal("ada", [], {"least": 1})
        assert not verdicts(TOOL, {"n": 1}, ada)
        ada.claims["least"] = 2
        assert verdicts(TOOL, {"n": 1}, ada) and not verdicts(TOOL, {"n": 2}, ada)
        ada.groups.append("out")
        assert verdicts(TOOL, {"n": 2}, ada)


async def test_each_thing_is_judged_as_itself(sandbox):
    when = 'args.n == 1 && (tool == "wipe" || tool.safe || server.url == "https://a.example")'
    denied = [
        Target("tool", "wipe"),
        TOOL._replace(safe=True),
        TOOL._replace(server=Server("a", "https://a.example")),
    ]
    async with under(sandbox, when) as env:
        verdicts, ada = env.service(PolicyRules).verdicts, Principal("ada")
        for allowed in (TOOL, TOOL._replace(server=Server("a", "https://b.example"))):
            assert not verdicts(allowed, {"n": 1}, ada)
        assert all(verdicts(target, {"n": 1}, ada) for target in denied)


async def test_threads_are_judged_on_their_own_arguments(sandbox, request):
    request.addfinalizer(partial(sys.setswitchinterval, sys.getswitchinterval()))
    sys.setswitchinterval(1e-6)
    async with under(sandbox, 'args.n % 2 == 1 && principal.id == "ada"') as env:
        verdicts, ada = env.service(PolicyRules).verdicts, Principal("ada")

        def wrong(first):
            numbers = range(first, first + 3000)
            return [n for n in numbers if len(verdicts(TOOL, {"n": n}, ada)) != n % 2]

        with ThreadPoolExecutor(4) as threads:
            assert not any(threads.map(wrong, range(0, 12_000, 3000)))


async def test_people_who_share_groups_and_arguments_are_each_judged_as_themselves(sandbox):
    whens = ['principal.claims.team != "a"', 'args.n == 1 && "out" in principal.groups']
    policy = Policy(rules=[deny(id=str(n), when=when) for n, when in enumerate(whens)])
    cases = list(product(("a", "b", None), (["in"], ["out"]), (0, 1))) * 3
    random.Random(1).shuffle(cases)
    async with sandbox.open(overlays=[plugin(policy=policy)]) as env:
        for team, groups, n in cases:
            person = Principal("ada", groups, {"team": team} if team else {})
            found = env.service(PolicyRules).verdicts(TOOL, {"n": n}, person)
            expected = ["0"] if team != "a" else ["1"] if n and "out" in groups else []
            assert [verdict.rule for verdict in found] == expected
