import json

import pytest


class Vault:
    """A command that prints the file `value`, and counts its runs."""

    def __init__(self, sandbox):
        self._value, self._runs = sandbox.home / "value", sandbox.home / "runs"
        self._runs.touch()
        self.command = ["sh", "-c", 'echo >> "$HOME/runs"; cat "$HOME/value"']
        self.hold("first-0123456789")

    def hold(self, value):
        self._value.write_text(f"{value}\n")

    @property
    def runs(self):
        return len(self._runs.read_text())


@pytest.fixture
def vault(sandbox):
    return Vault(sandbox)


@pytest.fixture
def settings(sandbox):
    return lambda **data: sandbox.write("user/settings.yaml", json.dumps(data))


@pytest.fixture
def holders(sandbox):
    """The names of the sandbox's files that hold a text."""
    return lambda text: sorted(
        file.name
        for file in sandbox.root.rglob("*")
        if file.is_file() and text.encode() in file.read_bytes()
    )
