"""What the activity log keeps, and what it leaves out."""

import json
import signal
import subprocess
import sys
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hostcore import Activity, HostcoreError, Principal, ToolContext, Uses
from support import wait_until
from support.activity import MODEL, log_file, written
from support.plugins import bundle

WITH_ARGUMENTS = {"activity": {"arguments": True}}
TOKEN = "ghp_" + "aB3dE5fG7hJ9kL1mN3pQ5rS7"


def complain(**args):
    raise ValueError(f"I cannot use {args}.")


async def record_of(sandbox, args, **options):
    async with sandbox.open(**options) as env:
        env.tool_add("complain", complain)
        with suppress(HostcoreError):
            await env.tool_call("complain", args, MODEL)
    return written(sandbox)[-1]


def test_the_command_line_is_recorded_in_a_private_file(sandbox):
    sandbox.write("user/tools/mine.py", bundle())
    sandbox.run("tools", "call", "search"), sandbox.run("tools", "call", "nothing")
    sandbox.run("tools"), sandbox.run("logs")
    assert [(r["name"], r["client"], r["outcome"]) for r in written(sandbox)] == [
        ("search", "cli", "ok"),
        ("nothing", "cli", "refused"),
    ]
    assert list(written(sandbox)[0]) == ["version", *Activity._fields, "project"]
    assert log_file(sandbox).stat().st_mode & 0o777 == 0o600


async def test_a_programs_own_calls_are_not_recorded(sandbox):
    async with sandbox.open() as env:
        env.tool_add("one", lambda: 1)
        await env.tool_call("one", {})
    assert not log_file(sandbox).exists()


async def test_by_default_it_keeps_no_argument_message_or_claim(sandbox):
    async with sandbox.open() as env:
        env.tool_add("complain", complain)
        ada = Principal("ada", ["staff"], {"diagnosis": "private"})
        with suppress(HostcoreError):
            await env.tool_call("complain", {"a": "private"}, MODEL.changed(principal=ada))
    [record] = written(sandbox)
    assert "private" not in log_file(sandbox).read_text()
    assert record["principal"] == {"id": "ada", "groups": ["staff"]}
    error = record["error"]
    assert (error["type"], error["cause"], error["message"]) == (
        "ToolFailedError",
        "ValueError",
        None,
    )
    assert error["frames"][-1].endswith(" in complain")


async def test_with_the_setting_it_keeps_both(sandbox):
    record = await record_of(sandbox, {"path": "a.txt", "n": [1, 2.5]}, settings=WITH_ARGUMENTS)
    assert record["args"] == {"path": "a.txt", "n": [1, 2.5]}
    assert "I cannot use {'path': 'a.txt'" in record["error"]["message"]


@pytest.mark.parametrize(
    ("args", "secret"),
    [
        ({"password": "open sesame"}, "sesame"),
        ({"password": "it's\nsesame"}, "sesame"),
        ({"api_key": 80085123}, "80085123"),
        ({"login": {"credentials": ["ada", "sesame"]}}, "sesame"),
        ({"headers": {"X-Anything": "sesame"}}, "sesame"),
        ({"command": ["curl", "--token", "sesame"]}, "sesame"),
        ({"command": "deploy TOKEN=sesame now"}, "sesame"),
        ({"url": "https://ada:sesame@host/"}, "sesame"),
        ({"text": f"My key is {TOKEN}."}, TOKEN),
        ({TOKEN: 1}, TOKEN),
        ({"command": "mysql -u root --password sesame db"}, "sesame"),
        ({"command": "deploy --token 'open sesame'"}, "sesame"),
        ({"command": "curl -u ada:sesame host"}, "sesame"),
        ({"text": 'PASSWORD = "sesame"'}, "sesame"),
        *(({name: "sesame"}, "sesame") for name in ("pwd", "db_pass", "api_keys", "password1")),
        ({"text": "Use aB3dE5fG7h/J9kL1mN3p/Q5rS7aB3dE5f/G7hJ9kL1."}, "J9kL1mN3p"),
        ({"text": "-----BEGIN PRIVATE KEY-----\nsesame\n-----END PRIVATE KEY-----"}, "sesame"),
        ({"text": "Try from-a-url."}, "from-a-url"),
        ({"text": "x " * 495 + TOKEN}, TOKEN[:8]),
        ({"text": "Try from-a-variable."}, "from-a-variable"),
        ({"text": "Try from-the-settings."}, "from-the-settings"),
        ({"many": [*range(300)], "password": "sesame"}, "sesame"),
    ],
)
async def test_a_credential_is_masked_in_arguments_and_message(sandbox, monkeypatch, args, secret):
    monkeypatch.setenv("ACME_TOKEN", "from-a-variable")
    monkeypatch.setenv("DATABASE_URL", "postgresql://ada:from-a-url@host/db")
    endpoint = {"provider": "vllm", "url": "http://127.0.0.1:9", "auth": "from-the-settings"}
    settings = {**WITH_ARGUMENTS, "providers": {"work": endpoint}}
    record = await record_of(sandbox, args, settings=settings)
    assert record["args"] and secret not in json.dumps(record)


async def test_masking_hides_nothing_of_what_was_done(sandbox):
    args = {"command": "deploy key=sesame; rm -r /srv/data", "key": "user:7", "max_tokens": 9}
    record = await record_of(sandbox, {**args, "token": "rm"}, settings=WITH_ARGUMENTS)
    masked = {"command": "deploy key=********; rm -r /srv/data", "token": "********"}
    assert record["args"] == args | masked


async def test_a_name_brings_no_argument_or_credential_with_it(sandbox):
    async with sandbox.open() as env:
        with suppress(HostcoreError):
            await env.tool_call('echo(text="private")', {}, MODEL)
        with env.service(Uses).begin("resource", f"vault:{TOKEN}", None, MODEL):
            pass
    assert [record["name"] for record in written(sandbox)] == ["echo(…", "vault:********"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_call_that_a_signal_ends_is_recorded(sandbox, number):
    source = "import time\nfrom hostcore import tool\n@tool\ndef slow():\n"
    sandbox.write("user/tools/mine.py", f"{source} open('began', 'w'); time.sleep(60)")
    command = [sys.executable, "-m", "hostcore", "tools", "call", "slow"]
    with subprocess.Popen(command, cwd=sandbox.project) as process:
        wait_until((sandbox.project / "began").exists)
        process.send_signal(number)
    assert process.returncode == (1 if number == signal.SIGINT else -number)
    assert [record["outcome"] for record in written(sandbox)] == ["failed"]


def test_a_users_own_value_named_activity_still_opens(sandbox):
    sandbox.write("user/settings.yaml", "activity: walking")
    assert sandbox.json("config", "get", "activity") == "walking"
    sandbox.run("tools", "call", "nothing")
    assert len(sandbox.json("logs")) == 1


async def test_large_arguments_are_cut(sandbox):
    args = {"text": "word " * 1_000_000, "rows": [[n] * 100 for n in range(1000)]}
    record = await record_of(sandbox, args, settings=WITH_ARGUMENTS)
    assert record["args"]["text"] == "word " * 200 + "…"
    assert log_file(sandbox).stat().st_size < 10_000


ANYTHING = st.recursive(
    st.none() | st.floats() | st.integers() | st.binary() | st.text(st.characters()) | st.dates(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text() | st.integers(), inner),
    max_leaves=10,
)


def test_any_name_and_arguments_make_one_line_of_json(sandbox):
    def strict(word):
        raise ValueError(word)

    count = 0
    with sandbox.open_sync(settings=WITH_ARGUMENTS) as env:

        @given(st.text(st.characters()), ANYTHING)
        def call(name, value):
            nonlocal count
            count += 1
            with suppress(HostcoreError):
                env.tool_call(name, {"value": value}, ToolContext(client=name or "none"))

        call()
    lines = log_file(sandbox).read_text().splitlines()
    assert [json.loads(line, parse_constant=strict)["outcome"] for line in lines] == [
        "refused"
    ] * count


async def test_it_can_be_moved_or_switched_off_but_not_by_a_project(sandbox):
    sandbox.write("project/.hostcore/settings.yaml", "activity: {enabled: false, file: here}")
    await record_of(sandbox, {})
    await record_of(sandbox, {}, settings={"activity": {"enabled": False}})
    await record_of(sandbox, {}, settings={"activity": {"file": "~/logs/uses.jsonl"}})
    assert len(written(sandbox)) == 1
    assert json.loads((sandbox.home / "logs/uses.jsonl").read_text())["name"] == "complain"
