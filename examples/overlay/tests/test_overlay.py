from types import SimpleNamespace

import acme_overlay
import pytest

from hostcore import PolicyError, hookimpl, tool


@pytest.fixture
def env(sandbox):
    @tool
    def wipe_disk() -> None:
        """Erase everything."""

    sandbox.write("user/settings.yaml", "detect: true\nacme: {team: search}\n")
    bundle = SimpleNamespace(hostcore_tools=hookimpl(lambda: [wipe_disk]))
    with sandbox.open_sync(overlays=[acme_overlay], plugins=[bundle]) as env:
        yield env


def test_users_change_its_defaults(env):
    assert env.settings["acme"] == {"team": "search", "help": "https://wiki.acme.example/agents"}


def test_its_lock_holds(env):
    assert env.settings["detect"] is False
    with pytest.raises(PolicyError, match="locked by the overlay"):
        env.settings["detect"] = True


def test_a_denied_tool_is_neither_listed_nor_run(env):
    assert "wipe_disk" not in env.tools()
    with pytest.raises(PolicyError, match="deny_tools"):
        env.tool_call("wipe_disk", {})


def test_a_push_to_main_is_refused(env):
    env.tool_add("git_push", lambda branch="main": "pushed")
    assert env.tool_call("git_push", {"branch": "fix"}) == "pushed"
    with pytest.raises(PolicyError, match="Open a pull request"):
        env.tool_call("git_push", {})


def test_it_brings_its_text(env):
    assert "commit-messages" in env.skills()
    assert "review" in env.prompts()
    env.settings["system"] = ""
    [text] = env.system_prompt()
    assert "Never put credentials" in text and "imperative subject" in text


def test_its_probe_names_the_team(env):
    assert acme_overlay.workstation(env)["team"] == "search"
