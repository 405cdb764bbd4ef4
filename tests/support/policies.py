"""Policy files for tests."""

import os
import textwrap

import pytest

from hostcore import paths


def write_policy(file, text):
    """Replace a policy file whole, as an administrator's tooling would."""
    draft = file.with_name(f".{file.name}")
    file.parent.mkdir(parents=True, exist_ok=True)
    draft.write_text(textwrap.dedent(text).removeprefix("\n"), encoding="utf-8")
    draft.chmod(0o644)
    draft.replace(file)
    return file


@pytest.fixture
def policy(sandbox, monkeypatch):
    """`policy(text)` writes the file of HOSTCORE_POLICY, for this process and its children.

    A running Env follows within a second or so; `env.settings_store.reload()` makes it follow now.
    """
    file = write_policy(sandbox.root / "policy.yaml", "")
    monkeypatch.setenv("HOSTCORE_POLICY", str(file))
    return lambda text: write_policy(file, text)


@pytest.fixture
def system_folder(sandbox, monkeypatch):
    """A stand-in for the system folder, in this process alone."""
    if os.name == "nt" or os.geteuid():
        pytest.skip("Only root can own a system folder.")
    folder = sandbox.root / "system"
    folder.mkdir(mode=0o755)
    monkeypatch.setattr(paths, "system_folder", lambda: folder)
    return folder
