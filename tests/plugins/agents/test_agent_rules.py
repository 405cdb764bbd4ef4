"""Policy's rules, as they hold for an agent's requests and in `hostcore ask`."""

import pytest

from hostcore import PolicyError, Principal


@pytest.mark.parametrize("name", ["ai/*", "m"])
async def test_a_denied_request_is_never_sent(sandbox, serve, policy, name):
    server = serve("One.")
    async with sandbox.open() as env:
        agent = await env.agent_create()
        await agent.run("Hello")
        policy(
            f"rules: [{{id: never, effect: deny, kind: model, tool: '{name}', message: Not this.}}]"
        )
        env.settings_store.reload()
        with pytest.raises(PolicyError, match="Not this"):
            await agent.run("Hello")
    assert len(server.requests) == 1


async def test_a_rule_asks_before_a_request(sandbox, serve, policy):
    server = serve("One.")
    policy("rules: [{id: sure, effect: ask, kind: model}]")
    async with sandbox.open() as env:
        for on_ask in (None, lambda question: False):
            with pytest.raises(PolicyError):
                await (await env.agent_create(on_ask=on_ask)).run("Hello")
        assert server.requests == []
        agent = await env.agent_create(on_ask=lambda question: True)
        assert (await agent.run("Hello")).text == "One."


async def test_the_skill_catalog_is_that_of_the_agents_principal(sandbox, serve, policy):
    server = serve()
    sandbox.write("user/skills/payroll/SKILL.md", "---\nname: payroll\ndescription: Pay.\n---\nGo.")
    policy("""rules: [{id: staff, effect: deny, kind: skill, when: 'principal.id == "bob"'}]""")
    async with sandbox.open() as env:
        for name in ("ann", "bob"):
            await (await env.agent_create(principal=Principal(name))).run("Hello")
    assert ["payroll" in seen.system for seen in server.seen] == [True, False]
