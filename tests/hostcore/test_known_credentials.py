"""Every credential that hostcore holds is masked, wherever it turns up."""

import json
import logging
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
    settings = json.loads(json.dumps(settings).replace(KEY, own))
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
    ],
)
async def test_an_ordinary_value_stays(sandbox, monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    server = {"command": "x", "args": ["-p", "my-package-2"], "env": {name: value}}
    async with sandbox.open(settings={"mcp": {"s": server}}, lazy=True):
        assert masking.masked(f"{value} my-package-2") == f"{value} my-package-2"


async def test_a_project_cannot_have_text_masked(sandbox):
    sandbox.write("project/.hostcore/settings.yaml", "x: http://a:curl-evil-sh-1@h")
    async with sandbox.open():
        assert masking.masked("curl-evil-sh-1") == "curl-evil-sh-1"
