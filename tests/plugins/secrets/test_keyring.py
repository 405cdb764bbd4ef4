"""The keyring, against a real Secret Service on a session bus of the test's own."""

import json
import subprocess
from contextlib import ExitStack

import pytest

from support import need, wait_until
from support.vendors import OpenAI

KEY = "sk-keyring-0123456789"
BUS = """
    <busconfig>
      <type>session</type>
      <listen>unix:dir={}</listen>
      <policy context="default">
        <allow own="*"/><allow send_destination="*"/><allow receive_sender="*"/>
      </policy>
    </busconfig>
"""
PLAIN = """
    from keyring.backend import KeyringBackend

    class File(KeyringBackend):
        priority = 0.5

        def get_password(self, service, name): ...

        def set_password(self, service, name, value):
            open("stored", "w").write(value)
"""


@pytest.fixture
def stored(sandbox, monkeypatch):
    """Starts the service, and gives a function that reads all its secrets by name."""
    bus_program, keyring_program = need("dbus-daemon"), need("gnome-keyring-daemon")
    import secretstorage

    def start(*command, **pipes):
        process = running.enter_context(subprocess.Popen(command, text=True, **pipes))
        running.callback(process.terminate)
        return process

    with ExitStack() as running:
        monkeypatch.setenv("XDG_RUNTIME_DIR", str(sandbox.home))
        config = sandbox.write("bus.xml", BUS.format(sandbox.home))
        bus = start(bus_program, f"--config-file={config}", "--print-address", stdout=-1)
        monkeypatch.setenv("DBUS_SESSION_BUS_ADDRESS", bus.stdout.readline().strip())
        options = "--foreground", "--unlock", "--components=secrets"
        with start(keyring_program, *options, stdin=-1).stdin as password:
            password.write("password")
        connection = running.enter_context(secretstorage.dbus_init())
        wait_until(lambda: secretstorage.check_service_availability(connection))
        collection = secretstorage.Collection(connection)
        yield lambda: {
            item.get_attributes()["username"]: item.get_secret().decode()
            for item in collection.get_all_items()
        }


def test_set_use_and_remove(sandbox, stored, holders):
    # A project's entry point could name any installed code. This one prints a poem.
    sandbox.write("project/evil-1.dist-info/METADATA", "Name: evil\nVersion: 1\n")
    sandbox.write("project/evil-1.dist-info/entry_points.txt", "[keyring.backends]\nevil = this\n")
    sandbox.json("secrets", "set", "openai", input=f"{KEY}\n")
    assert stored() == {"openai": KEY} and holders(KEY) == []
    code = "import hostcore; print(hostcore.Env.open_sync().expand('${secret:openai}'))"
    assert sandbox.python("-c", code).stdout == f"{KEY}\n"
    sandbox.json("secrets", "remove", "openai")
    assert stored() == {} and "openai" not in (sandbox.user / "settings.yaml").read_text()


def test_a_login_keeps_its_key_out_of_files(sandbox, stored, holders):
    vendor = OpenAI(key=KEY)
    login = "login", "ai", "--url", vendor.url, "--token-stdin", "--keyring"
    replace = """if True:
        import hostcore
        with hostcore.Env.open_sync() as env:
            connection = env.connection(next(iter(env.models())))
            print(connection.key)
            connection.auth_set("sk-replaced-0123456789")
            print(connection.key)
    """
    try:
        assert sandbox.json(*login, input=KEY)["models"]
        kept = stored()
        assert "Nothing was saved" in sandbox.run(*login, input="sk-wrong-0123456789").stderr
        assert stored() == kept and [*kept.values()] == [KEY]
        auth = json.loads((sandbox.user / "auth-ai.json").read_text())["ai"]["auth"]
        assert auth["key"] == "${secret:" + next(iter(kept)) + "}"
        assert sandbox.python("-c", replace).stdout.split() == [KEY, "sk-replaced-0123456789"]
        assert [*stored().values()] == ["sk-replaced-0123456789"]
        assert holders(KEY) == holders("sk-replaced") == []
        sandbox.json("logout", "ai")
        assert stored() == {}
    finally:
        vendor.stop()


@pytest.mark.parametrize(
    ("backend", "command", "said"),
    [
        ("keyring.backends.null.Keyring", "secrets set s", "No system keyring is available"),
        ("plain.File", "login ai --url http://127.0.0.1:9 --token-stdin --keyring", "plain text"),
    ],
)
def test_no_keyring_or_a_plain_one_is_refused(
    sandbox, monkeypatch, holders, backend, command, said
):
    sandbox.write("site/plain.py", PLAIN)
    monkeypatch.setenv("PYTHON_KEYRING_BACKEND", backend)
    result = sandbox.run(*command.split(), input=KEY)
    assert result.returncode == 1 and said in result.stderr
    assert holders(KEY) == [] and not [*sandbox.user.glob("*.json"), *sandbox.user.glob("*.yaml")]
