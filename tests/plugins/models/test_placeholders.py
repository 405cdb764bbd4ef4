"""Placeholders that hostcore does not fill in are never sent."""

import random
import string

import pytest

from hostcore import EndpointError, SettingsError, masking
from support.vendors import KEY, stored

NAMED = [
    *("$WORK_KEY", "%WORK_KEY%", "${env:WORK_KEY}", "${env.WORK_KEY}", "{env:WORK_KEY}"),
    *("$env:WORK_KEY", "${{ secrets.WORK_KEY }}", "{{WORK_KEY}}", "{{ env.WORK_KEY }}"),
    *("${WORK_KEY-x}", "${WORK_KEY:?unset}", "${WORK_KEY:=x}", "${ WORK_KEY }", "${WORK_KEY"),
    *("{WORK_KEY}", "<WORK_KEY>", "sk-$WORK_KEY", "${UNSET_ONE:-$WORK_KEY}"),
]
ALONE = ["os.environ/WORK_KEY", "env:WORK_KEY", "env(WORK_KEY)", "process.env.WORK_KEY"]
UNNAMED = [
    *("${command:x}", "${input:api-key}", "${vault:x}", "${file:/run/key}", "{file:~/key}"),
    *("$(pass show work)", "`pass show work`", "!pass show work", "${A:-${B}}", "${}"),
]
REAL = [
    *("sk-ab$CD12", "pa$$word", "$2b$10$abcDEF", "$uperSecret1", "a$b", "100%AB%CD", "ab${9x"),
    *("x{y}z", "$A8F3K2J9", "!ab9", "sk-$", '{"retry": {"attempts": 3}}', "ABC_DEF"),
]


async def endpoint_with(sandbox, **entry):
    box = {"provider": "vllm", "url": "http://127.0.0.1:1/v1", "models": ["m"], "list": False}
    async with sandbox.open(settings={"providers": {"box": {**box, **entry}}}) as env:
        error = env.endpoints()["box"].error
        return error or env.connection("box/m")


@pytest.mark.parametrize("is_set", [False, True])
async def test_each_spelling_is_an_error_that_gives_the_right_one(sandbox, monkeypatch, is_set):
    if is_set:
        monkeypatch.setenv("WORK_KEY", KEY)
    for text in NAMED + ALONE + ["WORK_KEY"] * is_set:
        assert "Write ${WORK_KEY}" in str(await endpoint_with(sandbox, auth=text)), text
    for text in NAMED:
        for entry in (
            {"headers": {"X-Key": f"Bearer {text}"}},
            {"url": f"http://127.0.0.1:1/{text}"},
        ):
            assert "Write ${WORK_KEY}" in str(await endpoint_with(sandbox, **entry)), entry


async def test_commands_files_and_mappings_are_errors(sandbox):
    for auth in [*UNNAMED, {"env": "WORK_KEY"}, {"access_token": "${PATH}"}]:
        assert "${NAME}" in str(await endpoint_with(sandbox, auth=auth)), auth


async def test_a_real_key_is_sent_as_it_is(sandbox):
    chance = random.Random(0)
    alphabet = string.ascii_letters + string.digits + "$%_-" * 4
    keys = ["".join(chance.choices(alphabet, k=32)) for _ in range(100)]
    for key in REAL + keys:
        assert getattr(await endpoint_with(sandbox, auth=key), "key", None) == key


async def test_our_spellings_work_and_a_variables_value_is_never_judged(sandbox, monkeypatch):
    monkeypatch.setenv("WORK_KEY", "$OTHER_KEY")
    expected = {"${WORK_KEY}": "$OTHER_KEY", "${UNSET_ONE:-d}": "d", "$${env:X}": "${env:X}"}
    for text, key in expected.items():
        assert (await endpoint_with(sandbox, auth=text)).key == key


async def test_a_login_and_a_new_key_are_refused_before_anything_is_sent_or_saved(sandbox, serve):
    vendor = serve()
    async with sandbox.open() as env:
        with pytest.raises(EndpointError, match=r"Write \$\{WORK_KEY\}"):
            await env.login("box", url=vendor.url, token="$WORK_KEY", scope="user")
        assert (vendor.requests, stored(sandbox)) == ([], {})
        await env.login("box", url=vendor.url, token=KEY, scope="user")
        with pytest.raises(SettingsError, match=r"Write \$\{WORK_KEY\}"):
            await env.connection("box/alpha").auth_set("%WORK_KEY%")
        assert env.connection("box/alpha").key == KEY


async def test_a_key_is_masked_whatever_its_variable_is_called(sandbox, monkeypatch):
    monkeypatch.setenv("PLAIN", key := "q7Zr41mXw9Lp2Vb8Nc5T")
    await endpoint_with(sandbox, auth="${PLAIN}")
    assert masking.masked(key) == masking.MASK
