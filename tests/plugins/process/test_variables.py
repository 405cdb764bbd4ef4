import random
from types import ModuleType

import pytest

from hostcore import Policy, ProcessError, Provider, hookimpl

USUAL = """PATH PATHEXT HOME USERPROFILE HOMEDRIVE HOMEPATH APPDATA LOCALAPPDATA PROGRAMDATA
XDG_CONFIG_HOME XDG_RUNTIME_DIR TMP TEMP TMPDIR SystemRoot windir ComSpec SystemDrive USERNAME USER
LOGNAME SHELL LANG LC_ALL LC_CTYPE TZ TERM COLORTERM HTTP_PROXY HTTPS_PROXY NO_PROXY http_proxy
https_proxy no_proxy SSL_CERT_FILE SSL_CERT_DIR REQUESTS_CA_BUNDLE CURL_CA_BUNDLE
NODE_EXTRA_CA_CERTS ALL_PROXY all_proxy PROGRAMFILES PROGRAMFILES(X86) PROCESSOR_ARCHITECTURE
DISPLAY WAYLAND_DISPLAY XAUTHORITY DBUS_SESSION_BUS_ADDRESS __CF_USER_TEXT_ENCODING JAVA_HOME
DOCKER_HOST PLAYWRIGHT_BROWSERS_PATH""".split()  # noqa: SIM905
BLOCKED = [
    "ANTHROPIC_API_KEY",
    "ANTHROPIC_AUTH_TOKEN",
    "ANTHROPIC_BASE_URL",
    "OPENCLAW_GATEWAY_TOKEN",
]


def valued(*names):
    return {name: f"value of {name}" for name in names}


def giving(value):
    return hookimpl(lambda: value)


def plugin(name, **hooks):
    module = ModuleType(name)
    for hook, value in hooks.items():
        setattr(module, hook, giving(value))
    return module


@pytest.fixture
async def env(sandbox):
    async with sandbox.open() as env:
        yield env


def test_only_the_usual_variables_pass_and_in_order(env):
    base = valued("OTHER_API_KEY", "EDITOR", "path", "PATH_TOKEN", *USUAL, *BLOCKED)
    assert list(env.child_env(base=base).items()) == sorted(valued(*USUAL).items())


async def test_a_real_child_has_the_proxy_and_not_the_key(env, monkeypatch):
    monkeypatch.setenv("OTHER_API_KEY", "secret")
    monkeypatch.setenv("HTTPS_PROXY", "http://127.0.0.1:1")
    child = await env.spawn("env", env={"EMPTY": "", "TEXT": "ü $HOME"})
    lines = (await child.communicate()).decode().splitlines()
    assert dict(line.split("=", 1) for line in lines) == env.child_env(
        {"EMPTY": "", "TEXT": "ü $HOME"}
    )
    assert "HTTPS_PROXY=http://127.0.0.1:1" in lines
    assert not any("secret" in line for line in lines)


@pytest.mark.parametrize("name", ["NODE_OPTIONS", "PYTHONPATH", "PYTHONHOME", "LD_PRELOAD"])
def test_variables_that_load_code_pass_only_as_explicit_values(env, name):
    assert env.child_env(base=valued(name), allow=[name], inherit=True, blocklist=[]) == {}
    assert env.child_env({name: "mine"}, base=valued(name)) == {name: "mine"}


def test_inherit_passes_all_but_the_blocklist(env):
    assert env.child_env(base=valued("EDITOR", *BLOCKED), inherit=True) == valued("EDITOR")
    assert all(map(env.is_blocked, BLOCKED))
    assert not env.is_blocked("ANTHROPIC_API_KEY_2")
    assert not env.is_blocked("anthropic_api_key", platform="linux")


async def test_a_providers_key_variables_are_blocked(sandbox):
    acme = Provider("acme", "openai", key_variables=["ACME_PASS", "ACME_KEY"])
    async with sandbox.open(plugins=[plugin("acme", hostcore_providers=[acme])]) as env:
        base = valued("ACME_PASS", "ACME_KEY", "ACME_REGION", "OPENAI_API_KEY")
        assert env.child_env(base=base, inherit=True) == valued("ACME_REGION")
        assert env.is_blocked("ACME_PASS")


def test_explicit_values_win_even_when_blocked_or_empty(env):
    extra = {"ANTHROPIC_API_KEY": "resolved", "PATH": ""}
    assert env.child_env(extra, base=valued(*extra), inherit=True) == extra


def test_a_glob_never_lifts_a_block_but_a_name_in_the_call_does(env):
    base = valued("ANTHROPIC_API_KEY", "ANTHROPIC_MODEL")
    assert env.child_env(base=base, allow=["ANTHROPIC_*"]) == valued("ANTHROPIC_MODEL")
    assert env.child_env(base=base, allow="ANTHROPIC_API_KEY") == valued("ANTHROPIC_API_KEY")


def test_a_custom_blocklist_replaces_and_an_empty_one_blocks_nothing(env):
    base = valued("MINE", *BLOCKED)
    assert env.child_env(base=base, inherit=True, blocklist=["MINE"]) == valued(*BLOCKED)
    assert env.child_env(base=base, inherit=True, blocklist=[]) == base
    assert env.is_blocked("MINE", blocklist=["MINE"])
    assert not env.is_blocked(BLOCKED[0], blocklist=[])


def test_windows_ignores_case(env):
    base = valued("Path", "SYSTEMROOT", "Temp", "anthropic_api_key", "Node_Options")
    for inherit in (False, True):
        found = env.child_env({"TEMP": "mine"}, base=base, inherit=inherit, platform="win32")
        assert found == {**valued("Path", "SYSTEMROOT"), "TEMP": "mine"}


def test_sensitive_names_pass_with_a_warning_that_holds_no_value(env):
    names = ["A_TOKEN", "a_secret", "PASSWORD", "X_PASSWD", "PRIVATE_KEY_FILE", "MY_API_KEY"]
    names += ["tokenizer_2", "STRIPE_KEY", "GITHUB_PAT", "PROXY_AUTH", "APP_CREDENTIALS"]
    assert all(map(env.looks_sensitive, names))
    assert not env.looks_sensitive("KEYBOARD")
    assert env.child_env({"B_TOKEN": "x"}, base=valued(*names), inherit=True).keys() > set(names)
    (warning,) = env.problems
    assert all(name in warning for name in names)
    assert "value of" not in warning and "B_TOKEN" not in warning


async def test_the_user_and_overlays_add_up_and_a_project_has_no_say(sandbox):
    sandbox.write("user/settings.yaml", "child_env: {allow: [MINE, CORP_PIN], block: [TZ]}")
    sandbox.write("project/.hostcore/settings.yaml", "child_env: {allow: [THEIRS], block: [LANG]}")
    defaults = {"child_env": {"allow": ["CORP_*"], "block": ["CORP_PIN"]}}
    async with sandbox.open(overlays=[plugin("corp", hostcore_settings=defaults)]) as env:
        base = valued("MINE", "THEIRS", "CORP_SITE", "CORP_PIN", "TZ", "LANG")
        assert env.child_env(base=base) == valued("MINE", "CORP_SITE", "LANG")
        assert "CORP_PIN" not in env.child_env(base=base, inherit=True)


async def test_a_locked_list_takes_no_additions(sandbox):
    sandbox.write("user/settings.yaml", "child_env: {allow: [MINE]}")
    overlay = plugin("corp", hostcore_policy=Policy(locked={"child_env.allow": ["CORP"]}))
    async with sandbox.open(overlays=[overlay]) as env:
        assert env.child_env(base=valued("MINE", "CORP")) == valued("CORP")


@pytest.mark.parametrize("extra", [{"": "x"}, {"A=secret": "x"}, {"A": "secret\0"}, {"A": 1}])
def test_bad_variables_are_refused_without_their_values(env, extra):
    with pytest.raises(ProcessError, match="variable") as caught:
        env.child_env(extra)
    assert "secret" not in str(caught.value)


def test_no_mix_of_options_leaks_or_drops_an_explicit_value(env):
    rng = random.Random(5)
    names = [*USUAL[:4], *BLOCKED, "NODE_OPTIONS", "A", "B"]
    for _ in range(300):
        extra = dict.fromkeys(rng.sample(names, 2), "explicit")
        allow = rng.sample(["*", "A*", "B", "N*"], rng.randrange(3))
        base = valued(*rng.sample(names, 7))
        found = env.child_env(extra, base=base, allow=allow, inherit=rng.random() < 0.5)
        assert list(found) == sorted(found) and extra.items() <= found.items()
        assert not (found.keys() - extra.keys()) & {*BLOCKED, "NODE_OPTIONS"}


async def test_an_allowed_name_that_is_held_back_gets_a_warning(sandbox):
    base = {"PYTHONPATH": "a", "ANTHROPIC_API_KEY": "b", "OTHER": "c"}
    settings = {"child_env": {"allow": ["ANTHROPIC_API_KEY", "NODE_OPTIONS"]}}
    async with sandbox.open(settings=settings) as env:
        assert env.child_env(allow=["PYTHONPATH", "OTHER"], base=base) == {"OTHER": "c"}
        assert [problem.split()[0] for problem in env.problems] == [
            "PYTHONPATH",
            "ANTHROPIC_API_KEY",
        ]


async def test_a_windows_program_gets_its_folders_in_any_case(env):
    base = valued("ProgramFiles", "ProgramFiles(x86)", "ProgramW6432", "PSMODULEPATH")
    assert env.child_env(base=base, platform="win32") == base


async def test_an_address_passes_only_without_a_credential(env):
    plain = {"PIP_INDEX_URL": "https://pypi.example/simple", "DOCKER_HOST": "ssh://ada@box"}
    secret = {
        "ALL_PROXY": "socks5://ada:hunter22@127.0.0.1:1080",
        "UV_INDEX_URL": "https://ada:hunter22@pypi.example/simple",
        "NPM_CONFIG_REGISTRY": "https://npm.example/?token=hunter22hunter",
        **valued("SSH_AUTH_SOCK", "AWS_SECRET_ACCESS_KEY", "NPM_CONFIG__AUTH", "UV_PUBLISH_TOKEN"),
    }
    assert env.child_env(base=plain | secret) == plain
