"""Every credential that hostcore holds is masked, wherever it turns up."""

import json
import logging
import random
import traceback
from urllib.parse import quote

import pytest

from hostcore import HostcoreError, Setting, ToolContext, masking
from support.plugins import plugin

KEY = "q7Zk2mV9xw4Lp8Rt"
HOLDERS = [
    {"providers": {"a": {"url": "http://127.0.0.1:1", "auth": KEY}}},
    {"providers": {"a": {"url": "http://127.0.0.1:1", "auth": {"key": KEY}}}},
    {"providers": {"a": {"url": "http://127.0.0.1:1", "auth": "${ANY_NAME}"}}},
    {"providers": {"a": {"url": "http://127.0.0.1:1", "headers": {"X-Key": KEY}}}},
    {"mcp": {"s": {"command": "x", "env": {"GITHUB_TOKEN": KEY}}}},
    {"mcp": {"s": {"command": "x", "args": ["--token", KEY]}}},
    {"mcp": {"s": {"command": "x", "args": [f"--api-key={KEY}"]}}},
    {"mcp": {"s": {"url": "http://x", "headers": {"Authorization": "Bearer ${ANY_NAME}"}}}},
    {"mcp": {"s": {"url": f"http://x/?api_key={KEY}"}}},
    {"forge": {"database_url": f"postgresql://me:{KEY}@db/x"}},
    {"mine": {"db_pass": KEY, "dsn": "Server=h"}},
    {"mine": {"dsn": f"Server=h;Pwd={KEY};Db=x"}},
    {"vault": {"unseal": KEY}},
    {"providers": {"a": {"url": "http://127.0.0.1:1", "auth": f"${{UNSET:-{KEY}}}"}}},
    {"forge": {"database_url": "postgresql://me:${ANY_NAME}@db/x"}},
    {"forge": {"database_url": f"postgresql://me:%71{KEY[1:]}@db/x"}},
    {"mcp": {"s": {"url": "http://x/?api_key=${ANY_NAME}"}}},
    {"mcp": {"s": {"command": "x", "env": {"HEADERS": f'{{"Authorization":"Bearer {KEY}"}}'}}}},
    {"mcp": {"s": {"command": "x", "args": [f"--header=Authorization: Basic {KEY}"]}}},
    {"mcp": {"s": {"command": "x", "args": [f"--env=API_KEY={KEY}"]}}},
    {"mcp": {"s": {"command": "sh", "args": ["-c", f"x --verbose --token {KEY}"]}}},
    {"mcp": {"s": {"command": "x", "args": ["-u", f"bob:{KEY}"]}}},
    {"mcp": {"s": {"command": "x", "args": ["-p", KEY]}}},
    {"secrets": {"github": "${ANY_NAME}"}, "passwords": [KEY]},
]


def failing(text):
    def fail():
        """Fail."""
        try:
            raise OSError(13, "refused", text)
        except OSError as error:
            raise RuntimeError(f"bad {text}") from error

    return fail


def told(error):
    return "".join(traceback.format_exception(error)) + repr(error)


@pytest.mark.parametrize("settings", HOLDERS)
async def test_a_tools_exception_does_not_repeat_one(sandbox, monkeypatch, settings):
    own = f"{KEY}{HOLDERS.index(settings):02}"  # Other tests' Envs may not be collected yet.
    monkeypatch.setenv("ANY_NAME", own)
    settings = json.loads(json.dumps(settings).replace(KEY[1:], own[1:]))
    vault = plugin(settings_schema=[Setting("vault.unseal", secret=True)])
    async with sandbox.open(settings=settings, plugins=[vault], lazy=True) as env:
        env.tool_add("fail", failing(own))
        for context in (None, ToolContext(from_model=True)):
            with pytest.raises(HostcoreError, match=r"RuntimeError: bad \*{8}$") as caught:
                await env.tool_call("fail", {}, context)
            assert own not in told(caught.value) and "in fail" in told(caught.value)


async def test_a_checks_error_a_warning_and_a_log_do_not(sandbox, monkeypatch, caplog):
    monkeypatch.setenv("ACME_API_KEY", KEY)
    fail = failing(KEY)
    async with sandbox.open(plugins=[plugin(tool_check=lambda: fail())]) as env:
        env.tool_add("quiet", lambda: 1, description="Quiet.")
        with pytest.raises(RuntimeError, match=r"bad \*{8}") as caught:
            await env.tool_call("quiet", {})
        logging.getLogger("hostcore").error("saw %s", KEY, exc_info=ValueError(KEY))
    assert KEY not in told(caught.value) + caplog.text
    assert "saw ********" in caplog.text and "ValueError: ********" in caplog.text


def test_the_command_line_shows_none(sandbox, monkeypatch):
    monkeypatch.setenv("ACME_API_KEY", KEY)
    raising = "raise RuntimeError(os.environ['ACME_API_KEY'])"
    sandbox.write("user/plugins/early.py", f"import os\n{raising}")
    source = f"import os\nfrom hostcore import tool\n@tool\ndef fail():\n    'Fail.'\n    {raising}"
    sandbox.write("user/tools/fail.py", source)
    sandbox.write(
        "user/settings.yaml", "activity: {arguments: true}\nenvironment: {network_url: ''}"
    )
    for command in ("tools call fail --verbose", "plugins --format json", "doctor", "logs"):
        result = sandbox.run(*command.split())
        assert "RuntimeError: ********" in result.stdout + result.stderr, command
        assert KEY not in result.stdout + result.stderr, command


async def test_it_follows_changes_and_other_spellings(sandbox, monkeypatch):
    odd, later = 'p"w/ö\\1234+5', "b3Nd8Ys1Hq6Wc"
    async with sandbox.open() as env:
        assert masking.masked(f"{odd} {later}") == f"{odd} {later}"
        env.settings["password"] = odd
        monkeypatch.setenv("LATER_TOKEN", later)
        spellings = [odd, quote(odd, ""), json.dumps(odd)[1:-1], later]
        assert masking.masked(" ".join(spellings)) == " ".join(["********"] * 4)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("GOOGLE_APPLICATION_CREDENTIALS", "/srv/keys/gcp2024prod.json"),
        ("SSH_PRIVATE_KEY", "~/.ssh/id_ed25519"),
        ("POSTGRES_PASSWORD", "postgres"),
        ("OPENAI_API_KEY", "lm-studio"),
        ("TOKENIZER_NAME", "bert-base-uncased"),
        ("TOKEN_URL", "https://id.example/oauth2/token"),
        ("SORT_KEY", "customer_last_name"),
        ("MAX_TOKENS", "100000000"),
        ("COMMIT", "3f9a8b7c6d5e4f3a2b1c"),
        ("PWD", "/gone/project2024"),
        ("GOOGLE_APPLICATION_CREDENTIALS", "keys/gcp2024prod.json"),
        ("DB_PASSWORD", "prod/database/password"),
        ("KUBE_TOKEN", "/var/run/secrets/kubernetes/serviceaccount/token"),
        ("API_TOKEN", "$PRODUCTION_API_TOKEN"),
        ("AZURE_AUTH", "service-principal"),
    ],
)
async def test_an_ordinary_value_stays(sandbox, monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    server = {"command": "x", "args": ["-p", "my-package-2"], "env": {name: value}}
    async with sandbox.open(settings={"mcp": {"s": server}}, lazy=True):
        assert masking.masked(f"{value} my-package-2") == f"{value} my-package-2"


@pytest.mark.parametrize(
    ("setting", "text"),
    [
        ("postgresql://me:${DATABASE_PASSWORD}@db/x", "${DATABASE_PASSWORD}"),
        ("--token=${GITHUB_ACCESS_TOKEN}", "${GITHUB_ACCESS_TOKEN}"),
        ("Never repeat a password: confidentiality matters.", "confidentiality"),
        (["--no-auth", "customer-database"], "customer-database"),
        ("http://auth:8080/realms/master2", "8080/realms/master2"),
    ],
)
async def test_text_that_only_stands_near_a_credentials_name_stays(sandbox, setting, text):
    async with sandbox.open(settings={"mine": setting}):
        assert masking.masked(text) == text


async def test_a_vendors_key_is_known_under_any_name(sandbox):
    async with sandbox.open(settings={"remote": f"https://ghp_{KEY}Vq83LmZp@git.example/x"}):
        assert masking.masked(f"ghp_{KEY}Vq83LmZp") == "********"


def test_data_is_masked_at_any_depth_and_copied_only_then(monkeypatch):
    monkeypatch.setenv("ACME_API_KEY", KEY)
    clean = {"rows": [{"id": 1, "name": KEY[:8]}, (KEY[8:],)]}
    assert masking.masked_data(clean) is clean
    assert masking.masked_data([{KEY: (1, f"a {KEY}")}]) == [{"********": [1, "a ********"]}]


async def test_a_project_cannot_have_text_masked(sandbox):
    sandbox.write("project/.hostcore/settings.yaml", "x: http://a:curl-evil-sh-1@h")
    async with sandbox.open():
        assert masking.masked("curl-evil-sh-1") == "curl-evil-sh-1"


def test_thousands_are_all_masked_wherever_they_lie():
    chance = random.Random(7)
    secrets = [f'k"{chance.randbytes(30).hex()}'[: chance.randint(12, 60)] for _ in range(3000)]
    masking.remember(*secrets, sure=True)
    for secret in secrets:
        before, after = "-" * chance.randrange(17), "-" * chance.randrange(9)
        for spelling in (secret, json.dumps(secret)[1:-1]):
            assert masking.masked(before + spelling + after) == before + masking.MASK + after
