"""A server for signed-in people keeps back what belongs to the account that runs it."""

import pytest

from hostcore import HostcoreError, Principal
from support.gateway import gateway, running_issuer
from support.mcp_issuer import Issuer, browser
from support.mcp_servers import Fake, configure, listening
from support.serving import connected, error_of, text_of, tool_names, write_skill


async def test_personal_skills_the_machine_and_a_servers_stderr(sandbox):
    write_skill(sandbox, "review")
    for folder in (".claude", ".agents"):
        text = "---\ndescription: Private.\n---\nPrivate.\n"
        sandbox.write(f"home/{folder}/skills/diary-{folder[1:]}/SKILL.md", text)
    configure(sandbox, up=Fake(sandbox, tools=["say", "die"]).entry())
    async with sandbox.open() as env:
        assert len(env.skills()) == 3
    async with running_issuer() as issuer, gateway(sandbox, issuer) as server:
        async with connected(server.of("alice")) as alice:
            await alice.call_tool("up__say", {"text": "alice's salary"})
        async with connected(server.of("bob")) as bob:
            assert "environment" not in await tool_names(bob)
            listed = await text_of(bob, "skill_load")
            assert "review" in listed and "diary" not in listed
            assert "Private" not in await error_of(bob, "skill_load", name="diary-claude")
            failure = await error_of(bob, "up__die")
            assert "salary" not in failure and "hostcore mcp logs up" in failure


async def test_a_login_that_is_made_while_it_serves_is_not_used(sandbox):
    async with listening(upstream := Issuer()) as upstream.origin, running_issuer() as issuer:
        configure(sandbox, s={"url": f"{upstream.origin}/mcp"})
        async with gateway(sandbox, issuer) as server, sandbox.open() as operators:
            await operators.mcp_login("s", open_url=browser)
            name = next(name for name in await operators.tools() if name.startswith("s__"))
            async with connected(server.of("bob")) as bob:
                assert name not in await tool_names(bob)
                assert "serve.shared_logins" in await error_of(bob, name)


async def test_a_login_is_shared_only_by_name(sandbox):
    def anybody(_):
        return Principal("anybody")

    async with listening(upstream := Issuer()) as upstream.origin:
        configure(sandbox, s={"url": f"{upstream.origin}/mcp"})
        async with sandbox.open() as env:
            await env.mcp_login("s", open_url=browser)
            env.mcp_app(token="the-users-own")
            with pytest.raises(HostcoreError, match=r"'s', so everybody.*serve.shared_logins"):
                env.mcp_app(authenticate=anybody)
        async with sandbox.open(settings={"serve": {"shared_logins": ["s"]}}) as env:
            env.mcp_app(authenticate=anybody)
            assert any(name.startswith("s__") for name in await env.tools())
