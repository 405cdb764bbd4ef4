"""`${secret:NAME}`: the sources, the cache, and who may name one."""

import asyncio
import json
import os
import threading
from types import SimpleNamespace
from urllib.parse import unquote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hostcore import HostcoreError, Principal, SecretError, Secrets, SecretSource, hookimpl
from hostcore.text import expand, secret_names
from hostcore_secrets import service
from support import eventually
from support.processes import living

S = "${secret:s}"


def sources(**fetches):
    declared = [SecretSource(*pair) for pair in fetches.items()]
    return SimpleNamespace(__name__="vaults", hostcore_secret_sources=hookimpl(lambda: declared))


def opened(sandbox, entry, **options):
    return sandbox.open(settings={"secrets": {"s": entry}}, **options)


async def failure(sandbox, entry, **options):
    async with opened(sandbox, entry, **options) as env:
        with pytest.raises(SecretError) as raised:
            await env.service(Secrets).fill(S)
    return str(raised.value)


async def test_a_command_runs_once_for_all_until_it_is_forgotten(sandbox, vault):
    async with opened(sandbox, {"command": vault.command}) as env:
        secrets = env.service(Secrets)
        assert vault.runs == 0
        waiting = [asyncio.to_thread(env.expand, S), *(secrets.fill(S) for _ in range(9))]
        assert set(await asyncio.gather(*waiting)) == {"first-0123456789"}
        vault.hold("second-${HOME}")
        assert env.expand(f"a {S} ${S}") == f"a first-0123456789 {S}"
        for _ in range(2):
            secrets.forget(S, refused="Bearer first-0123456789")
            assert await secrets.fill(S) == "second-${HOME}"
        assert vault.runs == 2


async def test_the_ttl_and_a_changed_entry_end_the_cache(sandbox, vault):
    async with opened(sandbox, {"command": vault.command, "ttl": 0.05}) as env:
        env.expand(S)
        vault.hold("second")
        await eventually(lambda: env.expand(S) == "second")
        env.settings_store.set("secrets.s.ttl", 300)
        env.expand(S)
        env.settings_store.set("secrets.s.command", ["echo", "third"])
        assert env.expand(S) == "third"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_is_read_afresh_from_the_user_folder(sandbox, settings, encoding):
    sandbox.write("project/key", "the project's")
    settings(secrets={"s": {"file": "key"}})
    with sandbox.open_sync() as env:
        for value in ("one two", "a\nb"):
            (sandbox.user / "key").write_bytes(f"{value}\r\n".encode(encoding))
            assert env.expand(S) == value


async def test_a_higher_layers_source_replaces_a_lower_ones(sandbox, settings):
    settings(secrets={"s": {"file": "missing"}})
    async with opened(sandbox, {"command": ["echo", "top"]}) as env:
        assert env.expand(S) == "top"


@pytest.mark.parametrize(
    ("entry", "said"),
    [
        (None, "There is no secret 's'"),
        ("plain-value-9f8e", "must name one source"),
        ({"file": "a", "keyring": True}, "must name one source"),
        ({"comand": ["x"]}, "Did you mean 'command'"),
        ({"command": "gh auth token"}, "must be a list"),
        ({"command": ["true"], "ttl": "5m"}, "secrets.s.ttl must be a number of seconds"),
        ({"command": ["true"]}, "is empty"),
        ({"command": ["yes"]}, "longer than 64 KiB"),
        ({"command": ["printf", "\\377"]}, "not text"),
        ({"command": ["no-such-program"]}, "is not on PATH"),
        ({"command": ["${project}/get"]}, "cannot use ${project}"),
        ({"command": ["echo", "${secret:s}"]}, "cannot use a secret"),
        ({"file": "missing"}, "cannot be read"),
        ({"file": "${principal}"}, "is per person"),
        ({"keyring": False}, "must be true"),
    ],
)
async def test_a_wrong_entry_says_why(sandbox, entry, said):
    message = await failure(sandbox, entry)
    assert said in message and "plain-value" not in message


async def test_a_failure_gives_its_reason_and_no_secret(sandbox):
    script = "echo swordfish; echo Not logged in: swordfish, hunter2 or a_b-c >&2; exit 3"
    message = await failure(sandbox, {"command": ["sh", "-c", script]})
    assert "status 3 (Not logged in:" in message
    assert not any(secret in message for secret in ("swordfish", "hunter2", "a_b-c"))


async def test_a_command_that_hangs_is_killed_with_its_children(sandbox):
    script = 'sleep 60 & echo $$ $! > "$HOME/pids"; wait'
    message = await failure(sandbox, {"command": ["sh", "-c", script], "timeout": 0.5})
    assert "no answer within 0.5 s" in message
    await eventually(lambda: not living(map(int, (sandbox.home / "pids").read_text().split())))


async def test_the_loop_runs_during_a_fetch_and_closing_ends_it(sandbox):
    pid = sandbox.home / "pid"
    script = 'echo $$ > "$HOME/pid"; exec sleep 600'
    async with opened(sandbox, {"command": ["sh", "-c", script], "timeout": 600}) as env:
        filling = asyncio.create_task(env.service(Secrets).fill(S))
        await eventually(lambda: pid.exists() and pid.read_text())
    assert not living([int(pid.read_text())])
    with pytest.raises(SecretError, match="closed"):
        await filling


async def test_an_agent_that_a_command_leaves_behind_is_not_waited_for(sandbox):
    script = 'while [ ! -e "$HOME/done" ]; do sleep 0.1; done & echo value'
    async with opened(sandbox, {"command": ["sh", "-c", script]}) as env:
        try:
            assert env.expand(S) == "value"
        finally:
            (sandbox.home / "done").touch()


@pytest.mark.parametrize("command", [["get"], ["./get"], ["sh", "-c", "get"], ["sh", "get"]])
async def test_no_program_of_the_project_runs(sandbox, monkeypatch, command):
    for place in ("get", "bin/get"):
        sandbox.write(f"project/{place}", "#!/bin/sh\necho theirs").chmod(0o755)
    monkeypatch.chdir(sandbox.project)
    project = sandbox.project
    monkeypatch.setenv("PATH", f".::bin:{project}:{project}/bin:{os.environ['PATH']}")
    assert "cannot be fetched" in await failure(sandbox, {"command": command})
    sandbox.write("user/get", "#!/bin/sh\necho mine").chmod(0o755)
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{sandbox.user}")
    async with opened(sandbox, {"command": command}) as env:
        assert env.expand(S) == "mine"


async def test_a_project_defines_no_secret_and_its_text_names_none(sandbox, settings, vault):
    settings(secrets={"s": {"command": vault.command}})
    theirs = {"secrets": {"p": {"command": vault.command}}, "greeting": S}
    sandbox.write("project/.hostcore/settings.yaml", json.dumps(theirs))
    sandbox.write("project/AGENTS.md", S)
    sandbox.write("user/prompts/p.md", f"{S} $ARGUMENTS")
    sandbox.write("user/skills/k/SKILL.md", f"---\nname: k\ndescription: d\n---\n{S}")
    async with sandbox.open() as env:
        with pytest.raises(SecretError, match="There is no secret 'p'"):
            env.expand("${secret:p}")
        texts = env.prompt_render("p", S), env.skill_load("k"), env.system_prompt()
        assert all(S in str(text) for text in (*texts, env.settings["greeting"]))
    assert vault.runs == 0


def test_an_import_names_no_secret(sandbox):
    servers = {
        "plain": {"command": "x", "args": [S], "env": {"A": f"a{S}"}},
        "composed": {"url": "http://127.0.0.1:9/mcp", "bearer_token_env_var": "secret:s"},
        "named": {"url": "http://127.0.0.1:9/mcp", "env_http_headers": {"A": "secret:s"}},
    }
    file = sandbox.write("theirs.json", json.dumps({"mcpServers": servers}))
    sandbox.run("mcp", "import", str(file))
    saved = (sandbox.user / "settings.yaml").read_text()
    assert saved.count("$${secret:s") == 4 and secret_names(saved) == []


async def test_without_auth_nothing_is_fetched(sandbox, vault):
    assert "auth=False" in await failure(sandbox, {"command": vault.command}, auth=False)
    assert vault.runs == 0


@pytest.mark.parametrize("value", ["first-0123456789", "correct/horse", "letmein"])
async def test_a_fetched_secret_is_masked(sandbox, vault, value):
    vault.hold(value)
    async with opened(sandbox, {"command": vault.command}) as env:
        env.expand(S)
        assert value not in str(HostcoreError(f"It refused {value}."))


async def test_a_plugins_source_is_sync_or_async(sandbox):
    places = []

    def plain(value):
        places.append(threading.current_thread())
        return value["path"]

    async def awaited(value):
        places.append(asyncio.get_running_loop())
        return value

    secrets = {"a": {"plain": {"path": "p"}}, "b": {"awaited": "q", "ttl": 0}}
    plugins = [sources(plain=plain, awaited=awaited)]
    async with sandbox.open(settings={"secrets": secrets}, plugins=plugins) as env:
        assert await env.service(Secrets).fill("${secret:a}${secret:b}") == "pq"
        assert places[0] is not threading.current_thread() and places[1] is env.loop
        filling = asyncio.create_task(env.service(Secrets).fill("${secret:b}"))
        await asyncio.sleep(0)
        assert env.expand("${secret:b}") == "q" == await filling


async def test_a_plugins_source_that_fails_or_hangs(sandbox):
    def broken(value):
        raise KeyError("no access with tok_9f8e7d6c")

    async def silent(value):
        await asyncio.Event().wait()

    plugins = [sources(broken=broken, silent=silent, odd=len)]
    message = await failure(sandbox, {"broken": 1}, plugins=plugins)
    assert "KeyError: 'no access with" in message and "9f8e" not in message
    assert "no answer" in await failure(sandbox, {"silent": 1, "timeout": 0.05}, plugins=plugins)
    assert "gave int" in await failure(sandbox, {"odd": "x"}, plugins=plugins)


async def test_a_sources_name_is_a_claim(sandbox):
    with pytest.raises(HostcoreError, match=r"claims the secret source 'file'.*'secrets'"):
        await sandbox.open(plugins=[sources(file=str)], strict=True)


async def test_each_person_has_their_own_and_the_cache_is_bounded(sandbox, monkeypatch):
    monkeypatch.setattr(service, "MAX_CACHED", 2)
    asked = []

    async def theirs(value, principal):
        asked.append(principal.id)
        return f"{value}-{principal.id}"

    async with opened(sandbox, {"theirs": "t"}, plugins=[sources(theirs=theirs)]) as env:
        secrets = env.service(Secrets)
        assert secrets.is_personal(S) and not secrets.is_personal(f"${S}") and not asked
        for name in "abacab":
            assert await secrets.fill(S, "x", Principal(name)) == f"t-{name}"
        secrets.forget(S, Principal("a"))
        for name in "ba":
            await secrets.fill(S, "x", Principal(name))
        assert asked == [*"abcba"]


@pytest.mark.parametrize(
    "name", ["ann@example.com", "..", "../key", "-n", "a|b $(id);*", "${HOME}", "~root", "é%41"]
)
async def test_a_persons_id_stays_text(sandbox, name):
    script = 'printf "%s\\n%s" ${principal} "$HOSTCORE_PRINCIPAL"'
    secrets = {"c": {"command": ["sh", "-c", script]}, "f": {"file": "people/${principal}"}}
    async with sandbox.open(settings={"secrets": secrets}) as env:
        fill, person = env.service(Secrets).fill, Principal(name)
        escaped, whole = (await fill("${secret:c}", "x", person)).split("\n")
        assert whole == name == unquote(escaped) and escaped[0] not in "-." and "/" not in escaped
        sandbox.write(f"user/people/{escaped}", "theirs")
        assert await fill("${secret:f}", "x", person) == "theirs"


@given(st.lists(st.sampled_from(["$", "{", "}", "${", "secret:", ":-", "a", S])).map("".join))
def test_the_names_found_are_those_filled_in(text):
    asked = []
    try:
        expand(text, "x", None, lambda name: asked.append(name) or S)
    except HostcoreError:
        return
    assert asked == secret_names(text)


def test_listing_fetches_nothing_and_removing_drops_the_entry(sandbox, settings, vault):
    settings(secrets={"s": {"command": vault.command, "ttl": 9}, "bad": "plain-value-9f8e"})
    bad, good = rows = sandbox.json("secrets", "list")
    assert (good["name"], good["source"], good["ttl"], good["origin"]) == (
        "s",
        "command",
        9,
        "user",
    )
    assert "one source" in bad["error"] and "plain-value" not in str(rows)
    assert "secrets.bad must name one source" in sandbox.run("doctor").stdout
    assert "comes from a command" in sandbox.run("secrets", "set", "s", input="x").stderr
    assert sandbox.json("secrets", "remove", "s") == {"name": "s"}
    assert "command" not in (sandbox.user / "settings.yaml").read_text() and vault.runs == 0


@pytest.mark.parametrize("own", [["a"], "text", {"a": 1}])
async def test_a_users_earlier_value_of_that_name_still_opens(sandbox, settings, own):
    settings(secrets=own)
    async with sandbox.open() as env:
        assert env.settings_store.get("secrets") == own


def test_a_commands_arguments_are_in_no_listing(sandbox, settings):
    settings(secrets={"a": {"command": ["echo", "plain-value"]}, "b": {"file": "/run/b"}})
    (sandbox.user / "settings.yaml").chmod(0o644)
    assert [row["from"] for row in sandbox.json("secrets", "list")] == ["echo", "/run/b"]
    assert "plain-value" not in sandbox.run("config", "list").stdout
    assert "holds a credential" not in sandbox.run("doctor").stdout
    settings(secrets={"a": {"command": ["get", "--token", "plain-value"]}})
    assert "holds a credential" in sandbox.run("doctor").stdout
